"""Whether new rows come with the doses and inputs that their predictions depend on."""

import numpy as np
import pandas as pd

from steadfit.core.data.dependence import RowDependence
from steadfit.core.errors import SteadfitError
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.curves.stages.schedule import LATE_SHARE
from steadfit.formula.inference.fits import Fits
from steadfit.formula.language.expression import ZERO
from steadfit.formula.language.processes import row_dependence
from steadfit.formula.specification import Specification

_TRIAL_SHARES = np.linspace(0, 1, 33) ** 2  # Uneven, so that every second row has another mean.


def dependence_of(spec: Specification) -> RowDependence | None:
    """Return how a formula's rows depend on each other, or None if they do not."""
    return row_dependence(spec.equation.processes, [one.observed for one in spec.each])


def mixes_rows(curve: Curve, params: Array, ranges: Array) -> bool:
    """Return whether a Python function reads other rows, as a cumulative sum does.

    It is tried at these parameters (p,), on rows that span the columns' `ranges` (columns, 2).
    """
    if curve.pointwise:
        return False
    rows = Batch.at(ranges[:, :1] + np.diff(ranges) * _TRIAL_SHARES)
    try:
        return not curve.acts_pointwise(params[None], rows)
    except Exception:  # It was written for the fitted rows and no others.
        return True


def seen_ranges(spec: Specification, batch: Batch) -> Array:
    """Return the range of each column in each group of a fit, (groups, columns, 2).

    A dose or an input acts even in a row that has no reading, so there every row counts.
    """
    if batch.context is None or (dependence := dependence_of(spec)) is None:
        return batch.ranges
    names = [*dependence.inputs, *(name for own in dependence.doses for name in own)]
    acts = np.isin(spec.curve.columns, names)
    return np.where(acts[:, None], batch.context.ranges, batch.ranges)


def dosed_groups(spec: Specification, fits: Fits) -> Array:
    """Return which groups had a dose in a row of the fitted table."""
    if not (dependence := dependence_of(spec)):
        return np.zeros(len(fits), bool)
    largest = dict(zip(spec.curve.columns, np.abs(fits.ranges).max(axis=2).T, strict=True))
    return np.broadcast_to(dependence.gives_dose(largest), len(fits))


def require_doses(spec: Specification, fits: Fits, frame: pd.DataFrame, groups: Array) -> None:
    """Refuse new rows that hold no dose, if their group had doses in the fit.

    `groups` has each row's group among the `fits`, or −1.
    """
    dependence, rates = dependence_of(spec), spec.equation.rates
    if not (dependence and dependence.doses and rates):
        return
    names = list(dict.fromkeys(name for own in dependence.doses for name in own))
    gives_dose = dependence.gives_dose(dict(zip(names, spec.matrix(frame, names).T, strict=True)))
    needs_dose = dosed_groups(spec, fits)
    # An older file records no dose that had its own row, but an empty system must have had one.
    if not (needs_dose.any() or gives_dose.any()):
        needs_dose = np.full(len(fits), all(node is ZERO for node in rates.initial))
    lacks_dose = (groups >= 0) & needs_dose[groups] & ~np.isin(groups, groups[gives_dose])
    if lacks_dose.any():
        raise SteadfitError(
            f"The table has no dose in {listed(names)} for the curve of "
            f"{counted(lacks_dose.sum(), 'row')}, and a model keeps none from its fit. Add a row "
            "for each dose, with its time and amount. For the curve without any, put one after "
            "the last time.",
            columns=names,
            rows=frame.index[lacks_dose],
        )


def latest_starts(spec: Specification, fits: Fits, time: str) -> Array:
    """Return for each group the latest time at which new rows count as beginning with the fit's."""
    begin, end = fits.ranges[:, spec.curve.columns.index(time)].T
    return np.asarray(begin + LATE_SHARE * (end - begin))


def late_rows(spec: Specification, fits: Fits, frame: pd.DataFrame, groups: Array) -> Array:
    """Return which new rows begin later than the fit did, with an input that is then held constant.

    An input that changes among such rows cannot have been constant before them, and is refused.
    """
    is_late, known = np.zeros(len(frame), bool), groups >= 0
    if dependence := dependence_of(spec):
        ranges = dict(zip(spec.curve.columns, fits.ranges.transpose(1, 2, 0), strict=True))
        begin = ranges[time := str(dependence.time)][0, groups]
        rows = pd.DataFrame(spec.matrix(frame, [time, *dependence.inputs]))
        rows = rows.groupby(spec.runs_of(frame, groups))
        (first, *lows), (_, *highs) = (rows.transform(how).to_numpy().T for how in ("min", "max"))
        begins_late = known & (first > latest_starts(spec, fits, time)[groups])
        for name, low, high in zip(dependence.inputs, lows, highs, strict=True):
            if (refused := begins_late & (low < high)).any():
                raise SteadfitError(
                    f"{quoted(name)} begins where {quoted(time)} is {number(first[refused][0])}, "
                    f"but the curve depends on it from {number(begin[refused][0])}, and a model "
                    "keeps no inputs from its fit. Add the earlier rows. To hold it constant until "
                    "then, add one with its first value.",
                    columns=[name],
                    rows=frame.index[refused],
                )
            is_late |= begins_late & (np.ptp(ranges[name], axis=0)[groups] > 0)
    return is_late
