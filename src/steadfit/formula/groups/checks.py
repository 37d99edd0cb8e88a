"""What is wrong with each group's fit. A finding is made once, with the groups that earn it.

A test's threshold allows for the number of groups, so that ten thousand healthy ones raise no
more false alarms than one.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.identifiability import SWITCHES, parameters_inside
from steadfit.formula.checks.lack_of_fit import FALSE_ALARMS, f_test, misfit_flags
from steadfit.formula.checks.sigmoids import sigmoid_flags
from steadfit.formula.groups.evidence import Evidence
from steadfit.formula.groups.keys import Keys
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.residuals import typical, worse_than_usual
from steadfit.formula.specification import Specification

Flags = dict[Finding, Array]

_NAMED_GROUPS = 6
_SLIGHT = 2.5e-5  # Of the data's variance. Smaller residuals matter little, whatever their shape.
_WEAK = 0.5  # A curve that leaves this share of the variance may be following noise...
_SURE = 1e-5  # ...unless chance is this unlikely to do as well, even after a search.
_FAINT = 2.0  # No lower serial score is a pattern.
_WILD = 50  # A group whose variance is this many times the usual does not follow the formula.
#: Why a group has no curve, by the code of its finding.
UNFITTED = {
    "too_few_rows": "its group had too few rows to be fitted",
    "not_finite": "its group could not be fitted",
}


def check(spec: Specification, evidence: Evidence, noisy: Array) -> Flags:
    """`noisy` marks the groups with `excess_noise` in their own fits."""
    flags = _parameters(spec, evidence) | _solving(evidence) | _residuals(spec, evidence, noisy)
    flags |= sigmoid_flags(spec.curve, evidence.params, evidence.ranges)
    return flags | misfit_flags(evidence.lack_of_fit)


def unfitted(too_few: Array, failed: Array, needed: int) -> Flags:
    few = warning(
        "too_few_rows",
        f"A fit needs at least {counted(needed, 'usable row')}, so there is none, and predictions "
        "are NaN. Add rows, or leave fewer parameters with `shared=` or `fixed=`.",
    )
    undefined = warning(
        "not_finite",
        "The formula was not finite on every row for any parameters tried, so there is no fit, and "
        "predictions are NaN. Look for a logarithm, root or division that the rows do not allow.",
    )
    return {few: too_few, undefined: failed}


def worded(flags: Flags, keys: Keys) -> Iterator[Finding]:
    """Each finding, with the first few of its groups named."""
    for finding, hit in flags.items():
        groups = np.flatnonzero(hit)
        names = [*keys.names(groups[:_NAMED_GROUPS]), *groups[_NAMED_GROUPS:]]
        where = f"{'Group' if len(groups) == 1 else 'Groups'} {listed(names, _NAMED_GROUPS)}"
        yield replace(finding, message=f"{where}: {finding.message}")


def excess_noise(evidence: Evidence) -> Array:
    """For a group that scatters wildly more than the others, by what factor in variance. Else 1."""
    spare = np.where(evidence.spare >= 1, evidence.spare, np.nan)
    variance = np.maximum(evidence.cost, evidence.rounding) / spare
    ratio = variance / typical(variance)
    unexplained = np.maximum(evidence.cost, evidence.rounding) / evidence.constant_cost
    # A larger curve may well be noisier, and with few rows the usual variance is itself uncertain.
    wild = (ratio > _WILD) & (unexplained > max(_SLIGHT, np.sqrt(_WILD) * typical(unexplained)))
    chance = special.fdtrc(spare[wild], np.nansum(spare) - spare[wild], ratio[wild] / 2)
    wild[wild] = chance < FALSE_ALARMS / len(ratio)
    return np.where(wild, ratio, 1.0)


def _parameters(spec: Specification, evidence: Evidence) -> Flags:
    names = np.array(spec.curve.parameters)
    thresholds = evidence.inert & parameters_inside(spec.curve, SWITCHES)
    inert = evidence.inert & ~thresholds

    def among(mask: Array) -> str:
        return listed(names[mask.any(axis=0)].tolist())

    masks = {
        warning(
            "confounded_parameters",
            f"The parameters {among(evidence.confounded)} cannot all be told apart, so their "
            "values are arbitrary and their errors unknown. Fix one with `fixed=`.",
        ): evidence.confounded,
        note(
            "threshold",
            f"The curve jumps at {among(thresholds)}, so any value between the same two rows fits "
            "as well, and there is no standard error. Add rows near the jump to place it better.",
        ): thresholds,
        warning(
            "no_effect",
            f"The fit does not depend on {among(inert)}, so the value is arbitrary and its error "
            "unknown. Check that the readings change at all.",
        ): inert,
        warning(
            "poorly_determined",
            f"The data sets no limit to {among(evidence.unbounded)}: values far from the fitted "
            "one do about as well. Measure a wider range, or use `shared=`.",
        ): evidence.unbounded,
    }
    return {finding: mask.sum(axis=1) > 0 for finding, mask in masks.items()} | {
        warning(
            "at_bound",
            f"{quoted(name)} is at a bound, so the bound and not the data sets it. Its error is "
            "unknown, and the others' take it as fixed. Widen `bounds=`, or fix it.",
        ): hit
        for name, hit in zip(names, (evidence.at_bound & ~evidence.inert).T, strict=True)
    }


def _solving(evidence: Evidence) -> Flags:
    return {
        warning(
            "not_converged",
            "The fit stopped short of a minimum. Give a `start=` or `bounds=`, "
            "raise `max_steps=` if it is set, or simplify the formula.",
        ): evidence.status == Status.STEP_LIMIT,
        note(
            "search_took_over",
            "The given start did not lead straight to the best fit, so the search took over. To "
            "keep to the start's own minimum, set `search=False`.",
        ): evidence.rescued,
        warning(
            "no_degrees_of_freedom",
            "There are no more rows than parameters, so the curve passes through every point and "
            "nothing shows whether it is right. Add rows, or use `shared=`.",
        ): evidence.spare <= 0,
    }


def _residuals(spec: Specification, evidence: Evidence, noisy: Array) -> Flags:
    cost, alarm = evidence.cost, FALSE_ALARMS / len(evidence.cost)
    inexact = (cost > _SLIGHT * evidence.constant_cost) & (cost > evidence.rounding)
    flat = (evidence.constant_cost <= evidence.rounding) & (evidence.n_rows > 2)
    return {
        warning(
            "no_signal",
            "The curve fits hardly better than a constant, so its parameters may describe only "
            "noise. Look at the readings (`report.write_page`).",
        ): (flat | (inexact & _no_better_than_constant(evidence))) & ~spec.curve.linear.all(),
        warning(
            "noisy_group",
            f"The readings lie over {np.sqrt(_WILD):.0f} times as far from the curve as other "
            "groups' do. Look for a wrong reading (`report.write_page`), or use a robust `loss=`.",
        ): noisy,
        warning(
            "residual_pattern",
            "The residuals follow a pattern: the formula misses part of the shape, or neighbouring "
            "rows share their noise, and the errors are too small. Look at them (`report.write_page`).",
        ): inexact & _patterned(evidence, alarm),
        warning(
            "misfit",
            f"{'The deviance' if spec.loss.sets_variance else 'χ²'} is too large for chance: the "
            "formula misses something, or the noise is larger than the fit was told, and the "
            "errors are too small. Use a loss or sigma that takes the noise from the residuals.",
        ): special.chdtrc(evidence.spare, evidence.goodness) < alarm,
    }


def _patterned(evidence: Evidence, alarm: float) -> Array:
    """In a group that also fits far worse than the rest, a fainter pattern is enough."""
    patterned, n = evidence.serial > _FAINT, evidence.n_rows
    worse = worse_than_usual(evidence.cost, evidence.constant_cost, evidence.spare)
    # The serial score is a correlation times √(n + 1), and has the shorter tails of one.
    correlation, half = (evidence.serial / np.sqrt(n + 1))[patterned], n[patterned] / 2
    chance = special.betainc(half, half, np.maximum(1 - correlation, 0) / 2)
    patterned[patterned] = chance < np.where(worse[patterned], FALSE_ALARMS, alarm)
    return patterned


def _no_better_than_constant(evidence: Evidence) -> Array:
    cost, constant, spare = evidence.cost, evidence.constant_cost, evidence.spare
    weak = cost / spare > _WEAK * constant / (evidence.n_rows - 1)
    weak &= evidence.n_rows > 2
    extra = np.maximum(evidence.n_rows - spare - 1, 1)
    weak[weak] = f_test((constant - cost)[weak], extra[weak], cost[weak], spare[weak]).p > _SURE
    return weak
