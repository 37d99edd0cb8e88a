"""Merging the findings of many groups, so that each is stated once, with the groups it is about.

A group gets the findings that it would if fitted alone. But among thousands, noise trips a test now
and then. So the tests get a Bonferroni correction, and the groups whose warnings are then no longer
significant are only named in one note.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from steadfit.core.errors import row_labels
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import counted, listed
from steadfit.core.types import Array
from steadfit.formula.checks.context import Flag, flag_groups
from steadfit.formula.checks.residual_patterns import SLIGHT
from steadfit.formula.fitting.batch import BatchFit
from steadfit.formula.noise.losses import Loss
from steadfit.formula.problem.rows import FEWER_PARAMETERS, FitRows, Keys
from steadfit.formula.solvers.records import assemble_groups
from steadfit.formula.solvers.residuals import ResidualSums, lower_median

_NAMED_GROUPS = 6
_EXCESS_VARIANCE = 50  # A group with this many times the usual variance does not follow the curve.
_FAMILYWISE_ERROR = 0.005  # The probability of a false alarm in the whole table.
#: What each significance test warns of, by the code of its finding.
TESTED = {
    "changing_shape": "a shape that changes",
    "life_misfit": "failures that do not follow the distribution",
    "other_distribution": "a likelier distribution",
    "prior_conflict": "rows that contradict a prior",
    "influential_outlier": "an outlier",
    "lack_of_fit": "a curve that misses the replicates' means",
    "misfit": "more scatter than the known noise",
    "residual_pattern": "a pattern in the residuals",
    "uneven_noise": "residuals that grow with the curve",
}
#: Why a group has no curve, by the code of its finding.
UNFITTED = {
    "too_few_rows": "its group had too few rows to be fitted",
    "not_finite": "its group could not be fitted",
}


def gather_groups(parts: list[BatchFit], rows: FitRows) -> BatchFit:
    """Merge the batches' results into one, with NaN for unfitted groups and each finding once."""
    count = len(rows.sizes)
    fits = assemble_groups(count, [(part.groups, part.fits) for part in parts])
    fits = replace(fits, quality=replace(fits.quality, n_rows=rows.sizes.astype(float)))
    sums = assemble_groups(count, [(part.groups, part.sums) for part in parts])
    nonnegative = assemble_groups(count, [(part.groups, part.nonnegative) for part in parts])
    flags = [
        *check_unfitted_groups(rows.sizes, fits.fitted, rows.needed),
        *(flag._replace(groups=part.groups[flag.groups]) for part in parts for flag in part.flags),
        *check_noisy_groups(sums),
    ]
    flags = merge_flags(flags, sums.worse_than_usual())
    outliers = np.sort(np.concatenate([part.outliers for part in parts]))
    return BatchFit(np.arange(count), fits, sums, nonnegative, flags, outliers)


def check_unfitted_groups(sizes: Array, fitted: Array, needed: int) -> Iterator[Flag]:
    """Flag the groups with no fit: those with under `needed` rows, or with no finite curve."""
    message = (
        f"A fit needs at least {counted(needed, 'usable row')}, so there is none, and predictions "
        "are NaN. Add rows, or "
    )
    yield from flag_groups(sizes < needed, warning("too_few_rows", message + FEWER_PARAMETERS))
    message = (
        "The formula was not finite on every row for any parameters tried, so there is no fit, and "
        "predictions are NaN. Look for a logarithm, root or division that the rows do not allow."
    )
    yield from flag_groups((sizes >= needed) & ~fitted, warning("not_finite", message))


def excess_noise(sums: ResidualSums) -> Array:
    """Return each group's residual variance over the median group's, or 1 if it is not extreme.

    A ratio is extreme if it is very large, and significant by a Bonferroni-corrected F-test.
    """
    dof = np.where(sums.residual_dof >= 1, sums.residual_dof, np.nan)
    cost = np.maximum(sums.cost, sums.rounding)
    ratio, unexplained = cost / dof / lower_median(cost / dof), cost / sums.constant_cost
    # A larger curve may well be noisier, and with few rows the usual variance is itself uncertain.
    least_unexplained = max(SLIGHT**2, np.sqrt(_EXCESS_VARIANCE) * lower_median(unexplained))
    is_noisy = (ratio > _EXCESS_VARIANCE) & (unexplained > least_unexplained)
    p_value = special.fdtrc(dof[is_noisy], np.nansum(dof) - dof[is_noisy], ratio[is_noisy] / 2)
    is_noisy[is_noisy] = p_value < _FAMILYWISE_ERROR / len(ratio)
    return np.where(is_noisy, ratio, 1.0)


def check_noisy_groups(sums: ResidualSums) -> Iterator[Flag]:
    """Flag the groups that scatter far more than the others."""
    cause = (
        f"The readings lie over {np.sqrt(_EXCESS_VARIANCE):.0f} times as far from the curve as "
        "other groups' do."
    )
    advice = " Look for a wrong reading (" + REPORT + "), or make " + setting("loss") + " robust."
    return flag_groups(excess_noise(sums) > 1, warning("noisy_group", cause + advice))


def merge_flags(flags: Iterable[Flag], is_odd: Array) -> list[Flag]:
    """Return one flag for each finding, after a Bonferroni correction for multiple testing.

    Warnings that lose their significance are gathered in one note. A group in the mask `is_odd`
    fits far worse than the others, and keeps its findings whatever the correction says.
    """
    alike: dict[Any, list[Flag]] = {}
    for flag in flags:
        finding = flag.finding
        key = (finding.code, finding.severity) if flag.has_figures else finding
        alike.setdefault(key, []).append(flag)
    found, false_alarms, count = [], list[Flag](), len(is_odd)
    for same in alike.values():
        level = same[0].level
        real = np.array([one.p_value <= level / count or is_odd[one.groups[0]] for one in same])
        # By a binomial test, more groups than chance would flag are evidence together.
        real |= special.bdtrc((~real).sum() - 1, count, level) < _FAMILYWISE_ERROR
        found += [_union(list(compress(same, real)))] if real.any() else []
        false_alarms += [one for one in compress(same, ~real) if one.finding.severity == "warning"]
    if false_alarms:
        faults = " or ".join(dict.fromkeys(TESTED[flag.finding.code] for flag in false_alarms))
        message = f"A single fit would warn of {faults}, but in {count:,} groups that is chance."
        found.append(Flag(note("chance_alarms", message), _union(false_alarms).groups))
    return found


def _union(flags: list[Flag]) -> Flag:
    first = min(flags, key=lambda flag: flag.groups[0])
    return first._replace(groups=np.unique(np.concatenate([flag.groups for flag in flags])))


def warned_groups(flags: Iterable[Flag], count: int) -> dict[str, Array]:
    """Return a mask (count,) of the groups that have each warning, by its code."""
    warned: dict[str, Array] = {}
    for finding, groups, *_ in flags:
        if finding.severity == "warning":
            warned.setdefault(finding.code, np.zeros(count, bool))[groups] = True
    return warned


def locate_finding(flag: Flag, loss: Loss, rows: FitRows) -> Finding:
    """Return the flag's finding with its groups named and, if it is about censoring, its rows."""
    finding, batch = flag.finding, rows.batch
    if rows.keys and not (flag.is_general and len(flag.groups) == len(rows.groups)):
        finding = _name_groups(flag, rows.keys)
    if finding.code not in ("censored_readings", "mostly_censored") or batch.labels is None:
        return finding
    censored = batch.per_row(np.isin(rows.groups, flag.groups)) & ~loss.is_exact(batch)
    return replace(finding, rows=row_labels(rows.index_labels(np.unique(batch.labels[censored]))))


def _name_groups(flag: Flag, keys: Keys) -> Finding:
    """Return the flag's finding, with the first few of its groups named."""
    groups = flag.groups
    names = [*keys.names(groups[:_NAMED_GROUPS]), *groups[_NAMED_GROUPS:]]
    where = f"{'Group' if len(groups) == 1 else 'Groups'} {listed(names, _NAMED_GROUPS)}"
    if flag.has_figures and len(groups) > 1:
        where += " (figures for the first)"
    return replace(flag.finding, message=f"{where}: " + flag.finding.message)
