"""A sample of mixed-type columns, which the search encodes under one set of families at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.data.intake import column_resolutions, local_spread, resolution
from steadfit.mixture.families.encoding import ColumnEncoding, CommonFactors, transform_columns
from steadfit.mixture.families.family import (
    Family,
    IndependentFamily,
    OrdinalFamily,
    TransformedFamily,
    transformed_among,
)
from steadfit.mixture.families.gaussians import Standardiser
from steadfit.mixture.search.sample import (
    SearchSample,
    count_observations,
    impute_nearest,
    neighbour_spacing,
    robust_standardiser,
)

# No score is trusted beyond this share of its spread. A column that others all but determine would
# otherwise decide the clusters by the shape of its tiny remainder.
_FINEST_STEP = 0.1


@dataclass(frozen=True, eq=False)
class EncodedSample:
    """A mixed-type sample encoded for EM, under one choice of each column's family.

    Adding `log_jacobian` to a fit's log evidence makes it comparable across such choices.
    """

    encoding: ColumnEncoding
    sample: SearchSample
    log_jacobian: float

    @cached_property
    def discrete(self) -> list[slice]:
        """The slices of the sample's features that hold a rating or an independent column."""
        d, families = self.encoding.d, self.encoding.transformed.values()
        ratings = [slice(j, j + 1) for j, f in enumerate(families) if isinstance(f, OrdinalFamily)]
        if self.encoding.factors or self.sample.n_columns <= 2:
            ratings = []
        spans = self.sample.independent.spans()
        return ratings + [slice(d + span.start, d + span.stop) for _, span in spans]


@dataclass(frozen=True, eq=False)
class MixedTypeSample:
    """Holds a sample's distinct rows (n, columns), before any family is chosen.

    `values` are as they were read. `filled` has the transformed columns' empty cells imputed.
    """

    values: Array
    filled: Array
    #: These three mean the same as in a `SearchSample`.
    weights: Array
    unit: float
    histogram: bool
    #: By the position of each column that may be clustered on, the families that it may follow.
    options: dict[int, Sequence[Family]]

    @classmethod
    def of(
        cls,
        values: Array,
        weights: Array,
        options: dict[int, Sequence[Family]],
        n_rows: int,
        rng: Generator,
    ) -> Self:
        """Build the sample from distinct rows: impute empty cells, and turn weights into counts.

        `n_rows` is how many rows were drawn, before repeats and outliers were removed.
        """
        first = {j: own[0] for j, own in options.items()}
        transformed = list(transformed_among(first))
        x, filled, hints = values[:, transformed], values.copy(), []
        if np.isnan(x).any():
            # Categories help to find the nearest row, and chance parts rows that are equally near.
            others = ((j, f) for j, f in first.items() if isinstance(f, IndependentFamily))
            hints = [*(f.statistics(values[:, j]) for j, f in others), rng.random((len(x), 1))]
        points, filled[:, transformed] = impute_nearest(x, scaler := robust_standardiser(x), *hints)
        resolutions = column_resolutions(x) * scaler.scale
        counts = count_observations(points, resolutions, weights, len(x) == n_rows)
        return cls(values, filled, *counts, options)

    @cached_property
    def _value_counts(self) -> dict[int, tuple[Array, Array, float]]:
        seen = {j: self.values[~np.isnan(self.values[:, j]), j] for j in self.options}
        return {j: (*np.unique(x, return_counts=True), resolution(x)) for j, x in seen.items()}

    def resolution(self, j: int, family: TransformedFamily) -> float:
        """Return the rounding step of column j's scores under this family."""
        return family.resolution(*self._value_counts[j])

    def log_jacobian(self, j: int, family: TransformedFamily) -> float:
        """Return the summed log Jacobian of column j's transform, minus log n per parameter."""
        price = family.n_fitted * math.log(max(self.weights.sum(), 1))
        return float(self.weights @ family.log_jacobian(self.filled[:, j])) - price

    def encode(self, families: dict[int, Family], factored: bool) -> EncodedSample:
        """Encode the sample for EM under these families, as common factors if `factored`."""
        transformed = transformed_among(families)
        scores = transform_columns(transformed, self.filled)
        spreads = scores.std(axis=0)
        scale = 1 / (spreads + (spreads == 0))
        scaler = Standardiser(np.arange(len(scale)), scores.mean(axis=0), scale)
        scores = scaler.standardise(scores)
        resolutions = np.array([self.resolution(j, f) for j, f in transformed.items()]) * scale
        factors = CommonFactors.of(scores) if factored and len(transformed) > 1 else None
        encoding = ColumnEncoding(families, scaler, factors)
        points = read_only(encoding.points(scores))
        log_jacobian = sum(self.log_jacobian(j, one) for j, one in transformed.items())
        log_jacobian += self.weights.sum() * scaler.log_jacobian
        if factors:
            resolutions = np.sqrt(resolutions**2 @ factors.loadings**2) / factors.spreads
            log_jacobian += self.weights @ factors.residual_log_density(scores)
        if transformed and len(points) > 1:
            resolutions = np.maximum(resolutions, _FINEST_STEP * local_spread(points).clip(1e-6, 1))
        else:
            resolutions = np.ones(encoding.d)
        everywhere = np.ones(len(points), bool)
        sample = SearchSample(
            Standardiser.identity(encoding.d),
            points,
            self.weights,
            self.unit,
            self.histogram,
            resolutions,
            spacing=neighbour_spacing(points),
            complete=everywhere,
            drawn=everywhere,
            independent=encoding.independent_columns,
            statistics=encoding.statistics(self.values),
        )
        return EncodedSample(encoding, sample, float(log_jacobian))
