"""The findings of many groups: each is made once, with the groups that earn it.

A group earns the findings that it would alone. But among thousands, noise trips a test now and
then, and those groups are only named in one note.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, listed
from steadfit.core.types import Array
from steadfit.formula.checks.context import Flag, flag_groups
from steadfit.formula.groups.keys import Keys
from steadfit.formula.solvers.residuals import Leftover, typical

_NAMED_GROUPS = 6
_EXCESS_VARIANCE = (
    50  # A group whose variance is this many times the usual does not follow the formula.
)
_SLIGHT = 2.5e-5  # Of the data's variance. Smaller residuals matter little.
_FAMILYWISE_ERROR = 0.005  # Of a false alarm in the whole table.
#: Why a group has no curve, by the code of its finding.
UNFITTED = {
    "too_few_rows": "its group had too few rows to be fitted",
    "not_finite": "its group could not be fitted",
}


def unfitted_flags(too_few: Array, failed: Array, needed: int) -> Iterator[Flag]:
    message = (
        f"A fit needs at least {counted(needed, 'usable row')}, so there is none, and predictions "
        "are NaN. Add rows, or leave fewer parameters with `shared=` or `fixed=`."
    )
    yield from flag_groups(too_few, warning("too_few_rows", message))
    message = (
        "The formula was not finite on every row for any parameters tried, so there is no fit, and "
        "predictions are NaN. Look for a logarithm, root or division that the rows do not allow."
    )
    yield from flag_groups(failed, warning("not_finite", message))


def excess_noise(leftover: Leftover) -> Array:
    """For a group that scatters wildly more than the others, by what factor in variance. Else 1."""
    dof = np.where(leftover.spare >= 1, leftover.spare, np.nan)
    cost = np.maximum(leftover.cost, leftover.rounding)
    ratio, unexplained = cost / dof / typical(cost / dof), cost / leftover.constant_cost
    # A larger curve may well be noisier, and with few rows the usual variance is itself uncertain.
    is_noisy = (ratio > _EXCESS_VARIANCE) & (
        unexplained > max(_SLIGHT, np.sqrt(_EXCESS_VARIANCE) * typical(unexplained))
    )
    p_value = special.fdtrc(dof[is_noisy], np.nansum(dof) - dof[is_noisy], ratio[is_noisy] / 2)
    is_noisy[is_noisy] = p_value < _FAMILYWISE_ERROR / len(ratio)
    return np.where(is_noisy, ratio, 1.0)


def noisy_flags(excess: Array) -> Iterator[Flag]:
    message = (
        f"The readings lie over {np.sqrt(_EXCESS_VARIANCE):.0f} times as far from the curve as other groups' "
        "do. Look for a wrong reading (`report.write_page`), or use a robust `loss=`."
    )
    return flag_groups(excess > 1, warning("noisy_group", message))


def merge_flags(flags: Iterable[Flag], is_odd: Array) -> list[Flag]:
    """One flag for each finding. `is_odd` marks the groups that fit far worse than the rest."""
    alike: dict[Any, list[Flag]] = {}
    for flag in flags:
        finding = flag.finding
        alike.setdefault(
            (finding.code, finding.severity) if flag.has_figures else finding, []
        ).append(flag)
    found, false_alarms = [], list[Flag]()
    for same in alike.values():
        count, level = len(is_odd), same[0].level
        significant = np.array(
            [one.p_value <= level / count or is_odd[one.groups[0]] for one in same]
        )
        # Too many groups for chance are evidence together.
        significant |= special.bdtrc((~significant).sum() - 1, count, level) < _FAMILYWISE_ERROR
        found += [_union(list(compress(same, significant)))] if significant.any() else []
        false_alarms += [
            one for one in compress(same, ~significant) if one.finding.severity == "warning"
        ]
    if false_alarms:
        codes = listed(dict.fromkeys(flag.finding.code for flag in false_alarms), quote=False)
        message = f"Alone they would be warned of {codes}, but among so many that is chance."
        found.append(Flag(note("chance_alarms", message), _union(false_alarms).groups))
    return found


def _union(flags: list[Flag]) -> Flag:
    return flags[0]._replace(groups=np.unique(np.concatenate([flag.groups for flag in flags])))


def name_groups(flag: Flag, keys: Keys) -> Finding:
    """The finding, with the first few of its groups named."""
    groups = flag.groups
    names = [*keys.names(groups[:_NAMED_GROUPS]), *groups[_NAMED_GROUPS:]]
    where = f"{'Group' if len(groups) == 1 else 'Groups'} {listed(names, _NAMED_GROUPS)}"
    if flag.has_figures and len(groups) > 1:
        where += " (figures for the first)"
    return replace(flag.finding, message=f"{where}: {flag.finding.message}")
