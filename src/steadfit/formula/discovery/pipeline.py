"""The steps from a table and a target to ranked formulas."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import is_named_identifier, kind_of, matrix
from steadfit.core.data.chunks import sample_indices
from steadfit.core.data.columns import find_column
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, emit, note, quietly, warnings_first
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.settings import seed_of
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.discovery.candidates import (
    Candidate,
    rank_candidates,
    search_again,
    select_candidates,
)
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.peaks import PeakSearch
from steadfit.formula.discovery.result import Discovery, RankedFormula, Ranking
from steadfit.formula.discovery.settings import DiscoverySettings
from steadfit.formula.discovery.symbolic_regression import SymbolicRegression
from steadfit.formula.discovery.verdicts import (
    is_as_good,
    lack_of_fit_findings,
    largest_disagreement,
    pseudoreplication_findings,
    ranking_findings,
)
from steadfit.formula.estimators import FormulaRegressor
from steadfit.formula.language.statements import quote_name

FEWEST_ROWS, MOST_COLUMNS = 5, 8
#: The most rows for symbolic regression, and the most for counting peaks and ranking candidates.
SEARCH_ROWS, RANKING_ROWS = 500, 10_000
_SMALLEST, _LARGEST = 1e-100, 1e100
# The share of the time limit, and the most seconds, that are reserved for ranking and the last fit.
_RESERVE, _LONGEST_RESERVE = 0.2, 1.0


def discover(
    X: Any,
    y: Any,
    *,
    columns: Sequence[str] | str | None = None,
    peaks: str | None = None,
    time_limit: float = 10,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Discovery:
    """Find the formulas that best explain a column, and rank them by description length.

    Parameters
    ----------
    X : DataFrame, array-like, PyArrow dataset or Dask table
        The rows.
    y : str or array-like of shape (n,)
        The name of the column to explain, or its values.
    columns : list of str, optional
        The columns that a formula may use, at most 8. By default, all that hold numbers.
    peaks : {"gaussian", "lorentzian", "voigt"}, optional
        Look only for a sum of such peaks along one column, and choose their number and baseline.
    time_limit : float, default 10
        The seconds that the search may take. A search that finishes in time is reproducible.
    random_state : int, Generator, RandomState or None, default 0
        The seed for the starting values of named laws, and for sampling a large table.
    n_jobs : int, optional
        Threads to use, by default one for each core.

    Returns
    -------
    Discovery
        The ranked formulas as `table`, and the first of them, fitted, as `best`.

    Examples
    --------
    >>> found = discover(table, "period", columns=["length", "gravity"])
    >>> found.table, found.best.params_
    """
    settings = DiscoverySettings(
        peaks=peaks, time_limit=time_limit, random_state=seed_of(random_state), n_jobs=n_jobs
    )
    table, name = with_role(open_table(X, y), y, "y")
    if name is None:
        raise SteadfitError("Name the column to explain with " + setting("y") + ".")
    inputs, readings, findings = _read_columns(table, name, columns, settings.random_state)
    _check_columns(name, readings, inputs, settings)
    x, taken = np.array(list(inputs.values())), list(table.head.columns)
    seconds = settings.time_limit - min(_RESERVE * settings.time_limit, _LONGEST_RESERVE)
    rows = _search_rows(x, readings, settings.random_state)
    with threads(settings.n_jobs) as pool, task("Searching"), np.errstate(all="ignore"):
        search: SymbolicRegression | PeakSearch
        if settings.peaks:
            search = PeakSearch(settings.peaks, x[0], Target.homoscedastic(readings), pool, seconds)
            search.run()
            candidates = list(search.candidates(next(iter(inputs)), taken))
        else:
            sample = Target.homoscedastic(readings[rows])
            search = SymbolicRegression(x[:, rows], sample, pool, settings.random_state, seconds)
            search.run()
            candidates = list(select_candidates(search, list(inputs), taken))
            some = dict(zip(inputs, search.x, strict=True))
            if not search.timed_out:
                seed = settings.random_state
                candidates = [search_again(one, some, search.target, seed) for one in candidates]
        ranking, target = _rank_on_all_rows(candidates, inputs, readings, search.target)
        best, curve = ranking[0], ranking[0].at(inputs)
        entries = [_ranked_formula(one, best, name, inputs, target) for one in ranking]
        ranks = [rank for rank, one in enumerate(entries, 1) if one.verdict != "worse"]
        disagreement = largest_disagreement([ranking[rank - 1] for rank in ranks], inputs, target)
        findings += ranking_findings(name, best, ranks, disagreement, search.n_tried)
        findings += pseudoreplication_findings(ranking, inputs, target)
        if not target.is_exact(best.cost):
            findings += lack_of_fit_findings(x[:, rows], (target.weight * (readings - curve))[rows])
        is_relative = target.floor < math.inf and _is_relative(target, curve)
    if search.timed_out:
        findings.append(_timeout_note(settings.time_limit))
    model = _fit_best(entries[0], table, is_relative, settings)
    # The best formula's own count of empty cells would repeat the search's.
    own = [one for one in model.findings_ if one.code != "rows_left_out"]
    findings = warnings_first([*findings, *own])
    emit(findings)
    ranges = {column: (values.min(), values.max()) for column, values in inputs.items()}
    found = Ranking(name, ranges, entries, disagreement, search.n_tried, not search.timed_out)
    return Discovery(model, findings, found)


def _read_columns(
    table: Table, target: str, wanted: Sequence[str] | str | None, seed: int
) -> tuple[dict[str, Array], Array, list[Finding]]:
    """Return the columns that vary, the readings and the findings, for the complete rows."""
    head, findings = table.head, list[Finding]()
    if wanted is None:
        others = [name for name in head.columns if name != target]
        numeric = [name for name in others if kind_of(head[name]) in ("number", "boolean")]
        names = [name for name in numeric if not is_named_identifier(head[name])]
        findings += _unused_columns(others, numeric, "there are no numbers")
        findings += _unused_columns(numeric, names, "the numbers only name the rows")
    else:
        given = [wanted] if isinstance(wanted, str) else wanted
        found = dict.fromkeys(find_column(name, head, setting("columns")) for name in given)
        names = [name for name in found if name != target]
    frame = head if table.in_memory else table.sample(RANKING_ROWS, seed)
    cells = matrix(frame, [target, *names])
    empty = np.isnan(cells)
    incomplete = [name for name, gaps in zip([target, *names], empty.T, strict=True) if gaps.any()]
    cells = cells[~empty.any(axis=1)]
    findings += rows_left_out(len(frame), len(cells), incomplete)
    if len(cells) < FEWEST_ROWS:
        raise SteadfitError(
            f"There are too few rows: a search for a formula needs at least {FEWEST_ROWS}, but got "
            f"{len(cells)}."
        )
    sample = cells[sample_indices(len(cells), RANKING_ROWS, seed)]
    readings, *columns = np.ascontiguousarray(sample.T)
    inputs = {name: values for name, values in zip(names, columns, strict=True) if np.ptp(values)}
    findings += _unused_columns(names, inputs, "every row is the same")
    return inputs, readings, findings


def _unused_columns(offered: list[str], used: Collection[str], reason: str) -> list[Finding]:
    names = [name for name in offered if name not in used]
    message = f"The search leaves out {listed(names)}, where {reason}."
    return [note("columns_not_searched", message, columns=names)] if names else []


def _check_columns(
    target: str, readings: Array, inputs: dict[str, Array], settings: DiscoverySettings
) -> None:
    if not inputs:
        raise SteadfitError(
            f"A formula for {quoted(target)} needs another column of numbers that are not all the "
            "same, and there is none.",
            columns=[target],
        )
    if len(inputs) > MOST_COLUMNS:
        raise SteadfitError(
            f"There are {counted(len(inputs), 'column')} to search, and the limit is "
            f"{MOST_COLUMNS}. Choose the likeliest with " + setting("columns") + ".",
            columns=inputs,
        )
    for name, values in {target: readings, **inputs}.items():
        if (size := np.abs(values).max()) and not _SMALLEST <= size <= _LARGEST:
            raise SteadfitError(
                f"The values of {quoted(name)} are of size {number(size, 1)}, and the limits for a "
                f"search are {_SMALLEST:g} and {_LARGEST:g}. Give them in other units.",
                columns=[name],
            )
    if settings.peaks and len(inputs) > 1:
        message = f"Peaks lie along one column, not {listed(inputs)}. Choose it with "
        raise SteadfitError(message + setting("columns") + ".", columns=inputs)


def _search_rows(x: Array, readings: Array, seed: int) -> Array:
    """Return a sample of rows that includes each column's extremes and its value nearest zero."""
    both = np.vstack([x, readings])
    ends = [*both.argmin(axis=1), *both.argmax(axis=1), *np.abs(x).argmin(axis=1)]
    return np.union1d(sample_indices(len(readings), SEARCH_ROWS, seed), ends)


def _rank_on_all_rows(
    candidates: list[Candidate], inputs: dict[str, Array], readings: Array, sample: Target
) -> tuple[list[Candidate], Target]:
    """Return the ranking on all rows, and its target, weighted for the likelier noise.

    The search chose its noise by one formula's residuals. Where those were only that formula's
    rounding error, another can fit far better under constant noise.
    """
    even, curve = Target.homoscedastic(readings), candidates[0].at(inputs)
    targets = [even]
    if sample.floor < math.inf and np.isfinite(curve).all():
        targets.insert(0, even.with_noise_floor(sample.floor, curve))
    rankings = [(rank_candidates(candidates, inputs, target), target) for target in targets]
    return min(rankings, key=lambda pair: pair[0][0].score)


def _is_relative(target: Target, curve: Array) -> bool:
    """Return whether noise in proportion to the curve is likelier than constant noise."""
    kinds = target.proportional(curve), Target.homoscedastic(target.y)
    relative, even = (kind.deviance(kind.cost(curve)) for kind in kinds)
    return relative < even


def _ranked_formula(
    one: Candidate, best: Candidate, name: str, inputs: dict[str, Array], target: Target
) -> RankedFormula:
    n_rows = len(target.y)
    rmse = math.sqrt(np.mean((target.y - one.at(inputs)) ** 2))
    bic = target.deviance(one.cost) + len(one.params) * math.log(n_rows)
    verdict = "best" if one is best else "as good" if is_as_good(one, best, target) else "worse"
    return RankedFormula(one, f"{quote_name(name)} = {one.right}", rmse, bic, verdict)


def _timeout_note(time_limit: float) -> Finding:
    return note(
        "search_cut_short",
        f"The search was still going after {number(time_limit)} s, so another run may rank other "
        "formulas. Raise " + setting("time_limit") + " to let it finish.",
    )


def _fit_best(
    best: RankedFormula, table: Table, is_relative: bool, settings: DiscoverySettings
) -> FormulaRegressor:
    """Fit the best formula to all rows, starting from the minimum that the search found."""
    model = FormulaRegressor(best.formula, start=dict(best.candidate.params), search=False)
    model.set_params(random_state=settings.random_state, n_jobs=settings.n_jobs)
    with quietly():
        if is_relative:
            with suppress(SteadfitError):  # A reading may be zero, or of the wrong sign.
                return model.set_params(loss="relative").fit(table)
        model.set_params(loss=None).fit(table)
        # The formulas were ranked by least squares, even if the target is always 0 or 1.
        return (
            model.set_params(loss="squared").fit(table) if model.fitted.spec.loss.counts else model
        )
