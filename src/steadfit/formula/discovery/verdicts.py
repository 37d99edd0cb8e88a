"""What the ranking means: which formulas the data cannot tell apart, and if the best lacks fit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import WHERE
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.discovery.candidates import Candidate
from steadfit.formula.discovery.description_length import RidgeSmoother, Target

#: A formula whose score is within this of the best has odds of at least 1 to 20.
AS_GOOD = 6.0
#: How far past the data the formulas are compared, as a share of each column's range.
BEYOND = 0.25
# A smoother is clearly better if it leaves under this share of squared error, and gains this much
# in deviance.
_CLEARLY, _CLEAR_GAIN = 0.8, 16.0
_PLACES = 1024


class Disagreement(NamedTuple):
    """The point at which rival formulas differ most, and their least and greatest value there."""

    place: dict[str, float]
    low: float
    high: float
    #: The difference `high` − `low`, in standard deviations of one reading.
    noises: float


Parting = Disagreement  # Pickles of version 0.1 use this name.


def is_as_good(one: Candidate, best: Candidate, target: Target) -> bool:
    """Return whether a formula is within `AS_GOOD` of the best, by score or by fit and size."""
    extra = (len(one.params) - len(best.params)) * target.parameter_penalty
    by_fit = target.deviance(one.cost) - target.deviance(best.cost) + extra
    return one.score - best.score < AS_GOOD or (bool(best.complexity) and by_fit < AS_GOOD)


def extended_range(values: Array) -> tuple[float, float]:
    """Return a column's range extended at both ends, but not across zero if it keeps one sign."""
    low, high = float(values.min()), float(values.max())
    lower, upper = low - BEYOND * (high - low), high + BEYOND * (high - low)
    return max(lower, low / 2) if low >= 0 else lower, min(upper, high / 2) if high <= 0 else upper


def largest_disagreement(
    rivals: Sequence[Candidate], columns: Mapping[str, Array], target: Target
) -> Disagreement | None:
    """Return the point where the `rivals` differ most relative to the noise, to measure next.

    Points of a Halton sequence are tried, to a little beyond the data. The best rival comes first.
    """
    used = [name for name in columns if any(name in r.expression.names("column") for r in rivals)]
    if len(rivals) < 2 or not used:
        return None
    ends = np.array([extended_range(columns[name]) for name in used])
    shares = np.vstack([qmc.Halton(len(used), scramble=False).random(_PLACES), np.ones(len(used))])
    places = dict(zip(used, (ends[:, 0] + shares * (ends[:, 1] - ends[:, 0])).T, strict=True))
    curves, best = np.array([one.at(places) for one in rivals]), rivals[0]
    noise = np.full(len(shares), math.sqrt(target.variance(best.cost, len(best.params))))
    if target.floor < math.inf:
        usual = np.exp(np.log(np.hypot(best.at(columns), target.floor)).mean())
        noise *= np.hypot(curves[0], target.floor) / usual
    apart = np.ptp(curves, axis=0) / noise
    if not np.isfinite(apart).any():
        return None
    at = int(np.where(np.isfinite(apart), apart, -1).argmax())
    place = {name: float(values[at]) for name, values in places.items()}
    low, high = float(curves[:, at].min()), float(curves[:, at].max())
    return Disagreement(place, low, high, float(apart[at]))


def ranking_findings(
    target: str, best: Candidate, ranks: Sequence[int], gap: Disagreement | None, n_tried: int
) -> Iterator[Finding]:
    """Yield notes that no formula beat a constant, or on selection bias and tied formulas.

    `ranks` lists the places of the tied formulas, and `gap` is where they differ most.
    """
    if not best.complexity:
        yield note(
            "no_formula",
            f"No formula beats a constant by more than the best of {n_tried:,} would by luck. If "
            f"{quoted(target)} does depend on these columns, it will take more rows, a wider range "
            "or less noise to show it.",
            columns=[target],
        )
        return
    yield note(
        "formula_chosen",
        f"The formula was chosen among {n_tried:,} on these same rows, and its errors "
        "do not count that choice. Test it on new rows before you rely on them.",
    )
    if gap:
        place = ", ".join(f"{name} = {number(value, 3)}" for name, value in gap.place.items())
        advice = (
            f"They differ most at {place}, where they give from {number(gap.low)} to "
            f"{number(gap.high)}, or {number(gap.noises, 2)} times the noise: measure "
            "there next."
            if gap.noises >= 1
            else "They agree within the noise even a little beyond the data, so any will do there."
        )
        formulas = listed(ranks, quote=False)
        message = f"The data cannot tell formulas {formulas} apart. {advice}"
        yield note("rival_formulas", message, columns=gap.place)


def pseudoreplication_findings(
    ranking: Sequence[Candidate], columns: Mapping[str, Array], target: Target
) -> Iterator[Finding]:
    """Warn of pseudoreplication: the best formula wins only by counting replicates as independent.

    Where a column's values repeat, each smaller formula is compared with the best again, as if rows
    with one value shared an error (a random effect). The constant formula and columns of two values
    are skipped, since the doubt is about a curve's shape.
    """
    best, doubts = ranking[0], []
    for name in best.expression.names("column"):
        values, levels = np.unique(columns[name], return_inverse=True)
        if not 2 < len(values) <= len(levels) / 2:
            continue
        for rank, one in enumerate(ranking, 1):
            if one.complexity and one.n_parameters < best.n_parameters:
                lead = _lead_with_shared_errors(best, one, levels, columns, target)
                doubts.append((lead, rank, name, len(values)))
    if doubts and min(doubts)[0] < 0:
        _, rank, name, count = min(doubts)
        yield warning(
            "few_distinct_values",
            f"The best formula beats the shorter formula {rank} only by following the {count} "
            f"distinct values of {quoted(name)}, and may not hold between them. If rows with "
            "one value share an error, as readings of one sample do, its extra terms may fit only "
            f"that error. Use formula {rank}, or average such readings and search again.",
            columns=[name],
        )


def _lead_with_shared_errors(
    best: Candidate, smaller: Candidate, levels: Array, columns: Mapping[str, Array], target: Target
) -> float:
    """Return by how much `best` outscores `smaller`, if the rows of each level share an error.

    As in a split-plot analysis of variance, the sums of squares between and within levels each
    count by their own degrees of freedom. The error may be an offset or a factor, and the lesser
    of the two leads is returned.
    """
    curves, n_levels = [smaller.at(columns), best.at(columns)], levels.max() + 1
    extra = best.n_parameters - smaller.n_parameters
    dof = np.array([max(n_levels - extra - 1, 0), len(levels) - n_levels])
    gains = []
    for shape in 1.0, curves[1]:
        before, after = (target.split_cost(curve, levels, shape) for curve in curves)
        gains.append(dof @ np.log(before / after))
    penalties = [target.penalty(one.n_parameters, one.complexity) for one in (smaller, best)]
    return float(min(gains) + penalties[0] - penalties[1])


def lack_of_fit_findings(x: Array, residuals: Array) -> Iterator[Finding]:
    """Yield a warning if a smoother predicts much of the best formula's residuals."""
    unexplained_share, n_rows = RidgeSmoother(x).unexplained_share(residuals), len(residuals)
    if unexplained_share < min(_CLEARLY, math.exp(-_CLEAR_GAIN / n_rows)):
        gain = 1 - math.sqrt(unexplained_share)
        yield warning(
            "flexible_model_better",
            f"A flexible model predicts held-out rows with {gain:.0%} less "
            f"error than the best formula, on {counted(n_rows, 'row')}. So no formula that was "
            "tried is the whole law, or neighbouring rows share their noise. Search a narrower "
            "range (" + WHERE + "), or for predictions alone use a cascade.",
        )
