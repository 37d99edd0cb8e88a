"""A sample of a table's own values, which the search sees through one choice of families after
another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.data.neighbours import fill_gaps, neighbour_distances
from steadfit.mixture.data.resolution import local_spread, resolution
from steadfit.mixture.families.encoding import ColumnEncoding, transform_columns
from steadfit.mixture.families.factors import CommonFactors
from steadfit.mixture.families.family import Family, IndependentFamily, TransformedFamily
from steadfit.mixture.families.gaussians import Frame
from steadfit.mixture.families.transformed import OrdinalFamily
from steadfit.mixture.search.sample import (
    DENSITY_NEIGHBOUR,
    SearchSample,
    count_observations,
    distinct_rows,
    find_isolated,
    robust_standardiser,
)

# No score is trusted beyond this share of its spread. A column that others all but determine would
# otherwise decide the clusters by the shape of its tiny remainder.
_FINEST_STEP = 0.1


@dataclass(frozen=True, eq=False)
class EncodedSample:
    """The sample under one encoding. `log_jacobian` makes its evidence comparable with that of
    another view of the same columns."""

    encoding: ColumnEncoding
    sample: SearchSample
    log_jacobian: float

    @cached_property
    def discrete(self) -> list[slice]:
        """Where each rating and each tallied column lies among the sample's features."""
        encoding, d = self.encoding, self.encoding.d
        transformed = (
            [] if encoding.factors or self.sample.n_columns <= 2 else encoding.transformed.values()
        )
        ratings = [
            slice(j, j + 1) for j, one in enumerate(transformed) if isinstance(one, OrdinalFamily)
        ]
        return ratings + [slice(d + s.start, d + s.stop) for _, s in self.sample.tallied.spans()]


@dataclass(frozen=True, eq=False)
class MixedTypeSample:
    """Distinct rows (n, columns), of which `filled` has no empty cell in a scored column."""

    values: Array
    filled: Array
    #: As in a `SearchSample`.
    weights: Array
    unit: float
    histogram: bool
    #: By the position of each column that may be clustered on, the families that it may follow.
    options: dict[int, Sequence[Family]]

    @cached_property
    def _value_counts(self) -> dict[int, tuple[Array, Array, float]]:
        ties = {}
        for j in self.options:
            column = self.values[:, j]
            distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            ties[j] = distinct, counts, resolution(column)
        return ties

    def step(self, j: int, family: TransformedFamily) -> float:
        """The resolution of column j's scores."""
        return family.step(*self._value_counts[j])

    def log_jacobian(self, j: int, family: Family) -> float:
        """Less the price of the family's fitted parameters."""
        price = getattr(family, "n_fitted", 0) * math.log(max(self.weights.sum(), 1))
        return float(self.weights @ family.log_jacobian(self.filled[:, j])) - price

    def encode(self, families: dict[int, Family], factored: bool) -> EncodedSample:
        transformed = {j: one for j, one in families.items() if isinstance(one, TransformedFamily)}
        scores = transform_columns(transformed, self.filled)
        spreads = scores.std(axis=0)
        frame = Frame(
            np.arange(len(transformed)), scores.mean(axis=0), 1 / (spreads + (spreads == 0))
        )
        scores = frame.standardise(scores)
        resolutions = np.array([self.step(j, one) for j, one in transformed.items()]) * frame.scale
        factors = CommonFactors.of(scores) if factored and len(transformed) > 1 else None
        encoding = ColumnEncoding(families, frame, factors)
        points = read_only(encoding.points(scores))
        log_jacobian = sum(self.log_jacobian(j, one) for j, one in transformed.items())
        log_jacobian += self.weights.sum() * frame.log_jacobian
        if factors:
            resolutions = np.sqrt(resolutions**2 @ factors.loadings**2) / factors.spreads
            log_jacobian += self.weights @ factors.residual_log_density(scores)
        if transformed and len(points) > 1:
            resolutions = np.maximum(resolutions, _FINEST_STEP * local_spread(points).clip(1e-6, 1))
        else:
            resolutions = np.ones(encoding.d)
        yes = np.ones(len(points), bool)
        sample = SearchSample(
            frame=Frame.identity(encoding.d),
            points=points,
            weights=self.weights,
            unit=self.unit,
            resolutions=resolutions,
            spacing=neighbour_distances(points, points, DENSITY_NEIGHBOUR + 1)[:, -1],
            complete=yes,
            drawn=yes,
            partial=False,
            histogram=self.histogram,
            dtype=np.float64,
            tallied=encoding.tallied_columns,
            statistics=encoding.statistics(self.values),
        )
        return EncodedSample(encoding, sample, float(log_jacobian))


def screened(values: Array, weights: Array, measured: list[int], k: int) -> tuple[Array, Array]:
    """The distinct rows and their weights, without those that lie far from all others in the
    `measured` columns, if k remain."""
    values, weights = distinct_rows(values, weights)
    if measured and len(values) > 1:
        x = values[:, measured]
        points = np.nan_to_num(robust_standardiser(x).standardise(x)).clip(-1e100, 1e100)
        kept = ~find_isolated(points, weights)[0]
        # A column that varies only in such rows would be left with nothing to fit.
        varies = np.fmax.reduce(values[kept], initial=np.nan) > np.fmin.reduce(
            values[kept], initial=np.nan
        )
        if kept.sum() >= k and varies.any():
            return values[kept], weights[kept]
    return values, weights


def table_sample(
    values: Array, weights: Array, options: dict[int, Sequence[Family]], n_rows: int, rng: Generator
) -> MixedTypeSample:
    """From `screened` rows, which stand for `n_rows` of the table."""
    first = {j: own[0] for j, own in options.items()}
    transformed = [j for j, one in first.items() if isinstance(one, TransformedFamily)]
    x, filled = values[:, transformed], values.copy()
    frame = robust_standardiser(x)
    points = frame.standardise(x).clip(-1e100, 1e100)
    if np.isnan(x).any():
        # Categories help to find the nearest row, and chance parts rows that are equally near.
        hints = [
            f.statistics(values[:, j]) for j, f in first.items() if isinstance(f, IndependentFamily)
        ]
        points = fill_gaps(np.hstack([points, *hints, rng.random((len(x), 1))]))[
            :, : len(transformed)
        ]
        filled[:, transformed] = np.where(np.isnan(x), points / frame.scale + frame.shift, x)
    resolutions = np.array([resolution(column) for column in x.T]) * frame.scale
    heavy = np.zeros(len(x), bool)
    counted, unit, histogram = count_observations(
        points, resolutions, weights, heavy, len(x) == n_rows
    )
    return MixedTypeSample(values, filled, read_only(counted), unit, histogram, options)
