"""Choosing each column's transform, given the rows' clusters.

The transforms are those under which the clusters are likeliest to be Gaussian. Each column is
judged by what the other columns leave unexplained, so that related columns stay in a straight line.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.core.types import Array
from steadfit.mixture.families.family import Family, TransformedFamily
from steadfit.mixture.search.encoded_sample import MixedTypeSample

# A cluster's variance is drawn toward the pooled one by this many rows.
_POOLING_ROWS = 10.0
# With fewer rows than this for each column, each column is judged alone.
_ROWS_A_COLUMN = 4
_SWEEPS, _MOST_JOINT_COLUMNS = 2, 40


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
    """Return the likeliest family of each column. `robust_weights` discount rows in a t's tails."""
    families = {j: table.options[j][0] for j in columns}
    transformed = [j for j, family in families.items() if isinstance(family, TransformedFamily)]
    if not transformed:
        return families
    members = (labels == np.unique(labels)[:, None]).astype(float)
    counts = members @ table.weights
    options = [
        _transforms_of(table, j, members, table.weights * robust_weights) for j in transformed
    ]
    chosen = [_best_transform(own, own.deviations, members, counts) for own in options]
    if 1 < len(transformed) <= min(len(labels) / _ROWS_A_COLUMN, _MOST_JOINT_COLUMNS):
        # One column cannot leave a straight line alone, so all start plain, or all as logarithms.
        starts = [
            chosen,
            [0] * len(transformed),
            [min(len(own.quantisation) - 1, 1) for own in options],
        ]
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
    """Return the transform with the highest profile likelihood, given its `residuals`."""
    squares = members @ residuals**2
    pooled = squares.sum(axis=0) / counts.sum()
    variances = (squares + _POOLING_ROWS * pooled) / (counts[:, None] + _POOLING_ROWS)
    return int(
        np.argmax(options.log_jacobians - counts @ np.log(variances + options.quantisation) / 2)
    )


def _scatter(options: list[_Transforms], chosen: list[int], total: float) -> tuple[Array, Array]:
    pairs = list(zip(options, chosen, strict=True))
    deviations = np.array([own.deviations[:, c] for own, c in pairs])
    return deviations, deviations @ deviations.T + total * np.diag(
        [o.quantisation[c] for o, c in pairs]
    )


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
    return float(
        log_jacobian - total * np.linalg.slogdet(_scatter(options, chosen, total)[1])[1] / 2
    )
