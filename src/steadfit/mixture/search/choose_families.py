"""Choosing each column's family: the candidates that its values allow, and then its transform.

The chosen transforms make the clusters most nearly Gaussian. Each column is judged by its residuals
from a regression on the others, so that linear relations between columns are kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.mixture.data.columns import MOST_LEVELS, ColumnReader
from steadfit.mixture.families.family import (
    FAMILIES,
    BoundedFamily,
    CategoricalFamily,
    CountFamily,
    Family,
    GaussianFamily,
    OrdinalFamily,
    SkewedFamily,
    TransformedFamily,
    ZeroInflatedFamily,
    transformed_among,
)
from steadfit.mixture.search.encoded_sample import MixedTypeSample

_MEASURED: tuple[type[Family], ...] = GaussianFamily, SkewedFamily, BoundedFamily
# The most levels of a rating (if it could be a count, and if not), and the least rows per level.
_RATING_LEVELS, _ROWS_A_LEVEL = (7, 12), 4
# Whole numbers are counts if they start at 0 or 1, and half of those above 0 are below this.
_SMALL_COUNT = 20
# An amount is zero-inflated from this share of zeros.
_MANY_ZEROS = 0.15
# A cluster's variance is drawn toward the pooled one by this many rows.
_POOLING_ROWS = 10.0
# With fewer rows than this for each column, each column is judged alone.
_ROWS_A_COLUMN = 4
_SWEEPS, _MOST_JOINT_COLUMNS = 2, 40


def candidate_families(
    column: ColumnReader, values: Array, requested: str | None, is_correlated: Callable[[], bool]
) -> Sequence[Family]:
    """Return the families that the search may choose among for a column, with the default first.

    `is_correlated` tells whether the positive values correlate with another column. The
    zero-inflated family cannot model that, so such a column gets the continuous families instead.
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
        cause = f"Column {quoted(column.name)} cannot be {quoted(requested)}, as it holds {problem}"
        advice = ". Leave it out of " + setting("families") + "."
        raise SteadfitError(cause + advice, columns=[column.name])


@dataclass(frozen=True, eq=False)
class _Transforms:
    """One column under each of its candidate transforms."""

    #: The rows' weighted deviations from their clusters' means (n, transforms).
    deviations: Array
    quantisation: Array
    log_jacobians: Array


def fit_transforms(
    table: MixedTypeSample,
    columns: Sequence[int],
    labels: Array,
    robust_weights: Array | float = 1.0,
) -> dict[int, Family]:
    """Choose each column's transform by maximum likelihood, given the rows' cluster `labels`.

    Each column is chosen alone and then, given enough rows and not too many columns, jointly by
    coordinate ascent. Return the families by column. `robust_weights` discount a t's far rows.
    """
    families = {j: table.options[j][0] for j in columns}
    if not (transformed := transformed_among(families)):
        return families
    members = (labels == np.unique(labels)[:, None]).astype(float)
    counts = members @ table.weights
    weights = table.weights * robust_weights
    options = [_transforms_of(table, j, members, weights) for j in transformed]
    chosen = [_best_transform(own, own.deviations, members, counts) for own in options]
    if 1 < len(transformed) <= min(len(labels) / _ROWS_A_COLUMN, _MOST_JOINT_COLUMNS):
        # Changing one column alone breaks a linear relation, so also start all plain, and all logs.
        logarithms = [min(len(own.quantisation) - 1, 1) for own in options]
        starts = [chosen, [0] * len(transformed), logarithms]
        ends = [_coordinate_ascent(options, list(start), members, counts) for start in starts]
        chosen = max(ends, key=lambda end: _log_likelihood(options, end, counts.sum()))
    return families | {j: table.options[j][c] for j, c in zip(transformed, chosen, strict=True)}


def _transforms_of(table: MixedTypeSample, j: int, members: Array, weights: Array) -> _Transforms:
    families = [family for family in table.options[j] if isinstance(family, TransformedFamily)]
    scores = np.array([family.scores(table.filled[:, j]) for family in families]).T
    spreads = scores.std(axis=0).clip(min=1e-300)
    means = (members * weights) @ scores / (members @ weights)[:, None]
    resolutions = np.array([table.resolution(j, family) for family in families]) / spreads
    log_jacobians = np.array([table.log_jacobian(j, family) for family in families])
    return _Transforms(
        (scores - members.T @ means) / spreads * np.sqrt(weights)[:, None],
        resolutions**2 / 6 + 1e-10,
        log_jacobians - table.weights.sum() * np.log(spreads),
    )


def _best_transform(options: _Transforms, residuals: Array, members: Array, counts: Array) -> int:
    """Return the index of the transform whose `residuals` have the highest profile likelihood."""
    squares = members @ residuals**2
    pooled = squares.sum(axis=0) / counts.sum()
    variances = (squares + _POOLING_ROWS * pooled) / (counts[:, None] + _POOLING_ROWS)
    log_variances = np.log(variances + options.quantisation)
    return int(np.argmax(options.log_jacobians - counts @ log_variances / 2))


def _scatter(options: list[_Transforms], chosen: list[int], total: float) -> tuple[Array, Array]:
    pairs = list(zip(options, chosen, strict=True))
    deviations = np.array([own.deviations[:, c] for own, c in pairs])
    quantisation = np.diag([own.quantisation[c] for own, c in pairs])
    return deviations, deviations @ deviations.T + total * quantisation


def _coordinate_ascent(
    options: list[_Transforms], chosen: list[int], members: Array, counts: Array
) -> list[int]:
    """Choose each column's transform in turn, by its residuals from the other columns."""
    for _ in range(_SWEEPS):
        for j, own in enumerate(options):
            others = options[:j] + options[j + 1 :], chosen[:j] + chosen[j + 1 :]
            deviations, scatter = _scatter(*others, counts.sum())
            explained = deviations.T @ np.linalg.solve(scatter, deviations @ own.deviations)
            chosen[j] = _best_transform(own, own.deviations - explained, members, counts)
    return chosen


def _log_likelihood(options: list[_Transforms], chosen: list[int], total: float) -> float:
    log_jacobian = sum(own.log_jacobians[c] for own, c in zip(options, chosen, strict=True))
    _, scatter = _scatter(options, chosen, total)
    return float(log_jacobian - total * np.linalg.slogdet(scatter)[1] / 2)
