"""Whether new rows come with the doses and inputs that their predictions depend on."""

import numpy as np
import pandas as pd

from steadfit.core.data.cells import matrix
from steadfit.core.data.dependence import LATE_START, NO_DOSES, RowDependence
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.inference.fits import Fits
from steadfit.formula.language.processes import row_dependence
from steadfit.formula.specification import Specification

_LATE = 0.05  # A new table may begin this share of the fitted span later, as sampling times vary.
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


def missing_history(
    spec: Specification, dependence: RowDependence, fits: Fits, frame: pd.DataFrame, groups: Array
) -> Array | None:
    """Return why each new row lacks the rows that it depends on, or "". None means no row does.

    `groups` has each row's group among the `fits`, or −1.
    """
    names, time = spec.curve.columns, str(dependence.time)
    cells = dict(zip(names, matrix(frame, names).T, strict=True))
    low, high = (dict(zip(names, ends, strict=True)) for ends in fits.ranges.T)
    known = groups >= 0
    reasons = np.full(len(fits), "", dtype=object)
    for name in dependence.inputs:
        first, given = np.full(len(fits), np.nan), known & ~np.isnan(cells[name])
        np.fmin.at(first, groups[given], cells[time][given])
        is_late = first - low[time] > _LATE * (high[time] - low[time])
        reasons[is_late & (high[name] > low[name])] = LATE_START
    if dependence.doses:
        was_dosed = dependence.gives_dose({n: np.fmax(-low[n], high[n]) for n in names})
        # A placebo group needs no dose. An older model file does not record which groups had one.
        needs_dose = was_dosed | ~was_dosed.any()
        needs_dose[groups[known & dependence.gives_dose(cells)]] = False
        reasons[needs_dose] = NO_DOSES
    reasons = np.where(known, reasons[groups], "")
    return reasons if (reasons != "").any() else None
