"""Which families a column may follow, from what its values look like."""

from collections.abc import Callable, Sequence

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.mixture.data.columns import MOST_LEVELS, ColumnReader
from steadfit.mixture.families.family import Family
from steadfit.mixture.families.independent import CategoricalFamily, ZeroInflatedFamily
from steadfit.mixture.families.transformed import (
    BoundedFamily,
    CountFamily,
    GaussianFamily,
    OrdinalFamily,
    SkewedFamily,
    StudentFamily,
)

_MEASURED: tuple[type[Family], ...] = GaussianFamily, SkewedFamily, BoundedFamily
_OTHERS: tuple[type[Family], ...] = StudentFamily, CountFamily, OrdinalFamily
_INDEPENDENT: tuple[type[Family], ...] = CategoricalFamily, ZeroInflatedFamily
FAMILIES = {family.name: family for family in (*_MEASURED, *_OTHERS, *_INDEPENDENT)}

# The most levels of a rating, if its values could be counts and otherwise, and the rows for each.
_RATING_LEVELS, _ROWS_A_LEVEL = (7, 12), 4
# Whole numbers are counts if they start at 0 or 1, and half of those above 0 are below this.
_SMALL_COUNT = 20
# An amount is zero-inflated from this share of zeros.
_MANY_ZEROS = 0.15


def candidate_families(
    column: ColumnReader, values: Array, requested: str | None, is_correlated: Callable[[], bool]
) -> Sequence[Family]:
    """Return the families that the search may choose among for these values, its start first.

    `is_correlated` tells whether its amounts follow another column. The zero-inflated family
    could not hold that correlation, so such a column is taken as a measurement.
    """
    if requested is not None:
        _check_family(column, values, requested)
    kinds = _plausible_families(column, values) if requested is None else [FAMILIES[requested]]
    if requested is None and ZeroInflatedFamily in kinds and is_correlated():
        kinds = _MEASURED
    return [option for kind in kinds for option in kind.options(values)]


def _plausible_families(column: ColumnReader, values: Array) -> Sequence[type[Family]]:
    """Return the kinds of family that suit a column's levels, signs and zeros."""
    levels = len(np.unique(values))
    if column.levels is not None:
        return [OrdinalFamily if column.ordered and levels > 2 else CategoricalFamily]
    counts = values.min() in (0, 1) and _is_whole(values)
    if levels <= min(_RATING_LEVELS[not counts], len(values) / _ROWS_A_LEVEL):
        return [OrdinalFamily if levels > 2 else CategoricalFamily]
    if levels <= 2:
        return [GaussianFamily]
    if counts and np.median(values[values > 0]) < _SMALL_COUNT:
        return [CountFamily, BoundedFamily]
    if values.min() == 0 and np.mean(values == 0) >= _MANY_ZEROS:
        return [ZeroInflatedFamily]
    return _MEASURED


def _is_whole(values: Array) -> bool:
    return bool((values % 1 == 0).all())


def _check_family(column: ColumnReader, values: Array, requested: str) -> None:
    levels, problem = len(np.unique(values)), None
    if column.levels is not None and requested != "categorical":
        if not (requested == "ordinal" and column.ordered):
            problem = "text that is not an ordered pandas category"
    elif requested == "categorical" and levels > MOST_LEVELS:
        problem = f"more than {MOST_LEVELS} different values"
    elif requested in ("count", "zero_inflated") and values.min() < 0:
        problem = "negative values"
    elif requested == "count" and not _is_whole(values):
        problem = "fractions"
    elif levels == 1:
        problem = "only one value"
    if problem:
        cause = (
            f"Column {quoted(column.name)} cannot be {quoted(requested)}, as it holds {problem}."
        )
        advice = " Leave it out of " + setting("families") + "."
        raise SteadfitError(cause + advice, columns=[column.name])
