"""Kernel ridge regression under a learned metric: the mean of a Gaussian process.

An exact fit costs the cube of the rows, so a large table is halved until each region is small
enough, and each region has a fit of its own.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy.linalg import solve_triangular

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, Warp, warp_columns
from steadfit.cascade.nodes.base import CascadeNode, NodeFit, Predictor
from steadfit.cascade.nodes.metric import JITTER, Metric, PackedRows, learn_metric
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import with_spare_threads

# The model keeps its rows, so this bounds its size.
_MOST_ROWS = 100_000
# From this many rows on, a metric cannot overfit enough to flatter other folds that reuse it.
_ROWS_TO_SHARE_A_METRIC = 2_000
# Such a metric is learned only once, and from more neighbourhoods, so it gets more steps.
_SHARED_STEPS = 3
_PANEL, _BLOCK = 256, 512  # Columns factorised at a time, and the rows of them that a thread takes.
_TILE_CELLS = 32_768  # Kernel values computed at a time, which stay in cache.


@dataclass(frozen=True)
class Region:
    """Holds the training rows of one region, and their dual coefficients."""

    X: np.ndarray
    coefficients: np.ndarray


@dataclass(frozen=True)
class KernelMachine:
    """Predicts by the kernel ridge fit of the region that a row falls in.

    `cuts` is a binary tree of hyperplanes in heap order, each a normal and then an offset.
    """

    warp: Warp
    metric: Metric
    cuts: np.ndarray
    regions: list[Region]

    @cached_property
    def _packed(self) -> list[PackedRows]:
        return [PackedRows.of(r.X, r.coefficients, self.metric) for r in self.regions]

    def predict(self, X: np.ndarray) -> np.ndarray:
        X, shape = self.warp.apply(X), (len(X), *self.regions[0].coefficients.shape[1:])
        if len(self.regions) == 1:
            return self._packed[0].sums(X).reshape(shape)
        at = np.zeros(len(X), dtype=int)
        for _ in range(len(self.cuts).bit_length()):
            at = 2 * at + 1 + ((X * self.cuts[at, :-1]).sum(axis=1) > self.cuts[at, -1])
        predicted = np.empty(shape)
        for leaf in np.unique(at):
            sums = self._packed[leaf - len(self.cuts)].sums(X[at == leaf])
            predicted[at == leaf] = sums.reshape(-1, *shape[1:])
        return predicted


@dataclass(frozen=True)
class KernelRidge(CascadeNode):
    """Learns a kernel's length scales, and then fits kernel ridge regression in each region."""

    steps: int = 80
    region_rows: int = 6_000
    ranked: bool = True
    #: An earlier fit's warp and learned metric, if the metric is to be reused.
    known: tuple[Warp, Metric] | None = None

    relative_cost = 2

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        warp, rows = warp_columns(train.at_most(_MOST_ROWS, seed), self.ranked)
        steps = self.steps * (_SHARED_STEPS if len(rows) >= _ROWS_TO_SHARE_A_METRIC else 1)
        metric = self._known_metric(warp) or learn_metric(rows, steps, seed, budget)
        cuts, parts = _split_into_regions(rows, metric, self.region_rows)
        regions = [Region(part.X, _dual_coefficients(part, metric, budget)) for part in parts]
        return NodeFit(KernelMachine(warp, metric, cuts, regions))

    def tuned_from(self, predictor: Predictor) -> CascadeNode:
        machine = cast(KernelMachine, predictor)
        if sum(len(region.X) for region in machine.regions) < _ROWS_TO_SHARE_A_METRIC:
            return self
        return replace(self, known=(machine.warp, machine.metric))

    def _known_metric(self, warp: Warp) -> Metric | None:
        """Reuse an earlier fit's kernel hyperparameters, reordered to the columns of `warp`."""
        if self.known is None:
            return None
        earlier, metric = self.known
        scales = dict(zip(_column_keys(earlier), metric.scales.T, strict=True))
        ordered = [scales.get(key, np.zeros(2)) for key in _column_keys(warp)]
        return Metric(np.transpose(ordered), metric.sizes)


def _column_keys(warp: Warp) -> list[int]:
    return [*warp.columns, *(-1 - warp.gappy)]


def _split_into_regions(
    rows: NodeRows, metric: Metric, most: int
) -> tuple[np.ndarray, list[NodeRows]]:
    """Return hyperplanes, and the regions of at most `most` rows that they cut the rows into.

    Each cut is at the median of the first principal component, under the kernel's scales.
    """
    scales = np.sqrt(metric.sizes[:2] @ metric.scales**2)
    cuts, parts = [], [rows]
    while len(parts[-1]) > most:
        halves = []
        for part in parts:
            scaled = (part.X - part.X.mean(axis=0)) * scales
            normal = np.linalg.eigh(scaled.T @ scaled)[1][:, -1] * scales
            position = part.X @ normal
            low, high = np.split(np.argsort(position, kind="stable"), [len(part) // 2])
            cuts.append([*normal, (position[low[-1]] + position[high[0]]) / 2])
            halves += [part.take(low), part.take(high)]
        parts = halves
    return np.array(cuts).reshape(-1, rows.X.shape[1] + 1), parts


def _dual_coefficients(
    rows: NodeRows, metric: Metric, budget: Budget, jitter: float = JITTER
) -> np.ndarray:
    """Solve kernel ridge regression for (K + noise)⁻¹ y, adding jitter until Cholesky succeeds."""
    try:
        factor = _blocked_cholesky(rows, metric, metric.noise(rows.weights, jitter), budget)
    except np.linalg.LinAlgError:
        return _dual_coefficients(rows, metric, budget, 10 * jitter)
    half = solve_triangular(factor, np.float32(rows.y), lower=True, check_finite=False)
    return solve_triangular(factor, half, lower=True, trans="T", check_finite=False).astype(float)


def _blocked_cholesky(
    rows: NodeRows, metric: Metric, noise: np.ndarray, budget: Budget
) -> np.ndarray:
    """Return the lower Cholesky factor of the kernel plus noise, a panel of columns at a time.

    SciPy's Cholesky holds the GIL throughout, so folds could neither run in parallel nor stop.
    """
    n = len(rows)
    left, right = metric.sides(rows.X)
    factor = np.zeros((n, n), dtype=np.float32)

    def schur_complement(block: slice, own: slice) -> np.ndarray:
        """Return the kernel's block (`block`, `own`) less the part that is already factorised."""
        part = factor[block, : own.start] @ factor[own, : own.start].T
        height = max(_TILE_CELLS // part.shape[1], 16)
        for tile in (slice(top, top + height) for top in range(0, len(part), height)):
            part[tile] = metric.kernel(left[:, block][:, tile], right[:, own]) - part[tile]
        return part

    def fill(own: slice, inverse: np.ndarray, block: slice) -> None:
        factor[block, own] = schur_complement(block, own) @ inverse.T

    for start in range(0, n, _PANEL):
        budget.check()
        own = slice(start, start + _PANEL)
        corner = np.linalg.cholesky(schur_complement(own, own) + np.diag(noise[own]))
        factor[own, own] = corner
        inverse = solve_triangular(corner, np.eye(len(corner)), lower=True, check_finite=False)
        below = [slice(top, top + _BLOCK) for top in range(own.stop, n, _BLOCK)]
        with_spare_threads(partial(fill, own, inverse.astype(np.float32)), below)
    return factor
