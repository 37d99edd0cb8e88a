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
from steadfit.formula.checks.evidence import Flag, flagged
from steadfit.formula.groups.keys import Keys
from steadfit.formula.solvers.residuals import Leftover, typical

_NAMED_GROUPS = 6
_WILD = 50  # A group whose variance is this many times the usual does not follow the formula.
_SLIGHT = 2.5e-5  # Of the data's variance. Smaller residuals matter little.
_CHANCE = 0.005  # Of a false alarm in the whole table.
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
    yield from flagged(too_few, warning("too_few_rows", message))
    message = (
        "The formula was not finite on every row for any parameters tried, so there is no fit, and "
        "predictions are NaN. Look for a logarithm, root or division that the rows do not allow."
    )
    yield from flagged(failed, warning("not_finite", message))


def excess_noise(leftover: Leftover) -> Array:
    """For a group that scatters wildly more than the others, by what factor in variance. Else 1."""
    spare = np.where(leftover.spare >= 1, leftover.spare, np.nan)
    cost = np.maximum(leftover.cost, leftover.rounding)
    ratio, unexplained = cost / spare / typical(cost / spare), cost / leftover.constant_cost
    # A larger curve may well be noisier, and with few rows the usual variance is itself uncertain.
    wild = (ratio > _WILD) & (unexplained > max(_SLIGHT, np.sqrt(_WILD) * typical(unexplained)))
    chance = special.fdtrc(spare[wild], np.nansum(spare) - spare[wild], ratio[wild] / 2)
    wild[wild] = chance < _CHANCE / len(ratio)
    return np.where(wild, ratio, 1.0)


def noisy_flags(excess: Array) -> Iterator[Flag]:
    message = (
        f"The readings lie over {np.sqrt(_WILD):.0f} times as far from the curve as other groups' "
        "do. Look for a wrong reading (`report.write_page`), or use a robust `loss=`."
    )
    return flagged(excess > 1, warning("noisy_group", message))


def gathered(flags: Iterable[Flag], is_odd: Array) -> list[Flag]:
    """One flag for each finding. `is_odd` marks the groups that fit far worse than the rest."""
    alike: dict[Any, list[Flag]] = {}
    for flag in flags:
        finding = flag.finding
        alike.setdefault(
            (finding.code, finding.severity) if flag.is_particular else finding, []
        ).append(flag)
    found, excused = [], list[Flag]()
    for same in alike.values():
        count, level = len(is_odd), same[0].level
        sure = np.array([one.chance <= level / count or is_odd[one.groups[0]] for one in same])
        # Too many groups for chance are evidence together.
        sure |= special.bdtrc((~sure).sum() - 1, count, level) < _CHANCE
        found += [_merged(list(compress(same, sure)))] if sure.any() else []
        excused += [one for one in compress(same, ~sure) if one.finding.severity == "warning"]
    if excused:
        codes = listed(dict.fromkeys(flag.finding.code for flag in excused), quote=False)
        message = f"Alone they would be warned of {codes}, but among so many that is chance."
        found.append(Flag(note("chance_alarms", message), _merged(excused).groups))
    return found


def _merged(flags: list[Flag]) -> Flag:
    return flags[0]._replace(groups=np.unique(np.concatenate([flag.groups for flag in flags])))


def worded(flag: Flag, keys: Keys) -> Finding:
    """The finding, with the first few of its groups named."""
    groups = flag.groups
    names = [*keys.names(groups[:_NAMED_GROUPS]), *groups[_NAMED_GROUPS:]]
    where = f"{'Group' if len(groups) == 1 else 'Groups'} {listed(names, _NAMED_GROUPS)}"
    if flag.is_particular and len(groups) > 1:
        where += " (figures for the first)"
    return replace(flag.finding, message=f"{where}: {flag.finding.message}")
