"""Kernel ridge regression under a learned metric: the mean of a sparse Gaussian process.

Its inducing points are means of several rows, so that the model holds no row of the table. A fit
costs the cube of the rows, so a large table is halved until each region is small enough, and each
region has a fit of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.linalg import lapack, solve_triangular

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, Warp, sample_positions, warp_columns
from steadfit.cascade.nodes.base import CascadeNode, NodeFit, Predictor
from steadfit.cascade.nodes.forest import Forest
from steadfit.cascade.nodes.metric import Metric, learn_metric
from steadfit.cascade.nodes.radial import RadialBasis, microaggregate, similar_subjects
from steadfit.cascade.nodes.trees import Booster
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import with_spare_threads

# From this many rows on, a metric cannot overfit enough to flatter other folds that reuse it.
_ROWS_TO_SHARE_A_METRIC = 2_000
# Such a metric is learned only once, and from more neighbourhoods, so it gets more steps.
_SHARED_STEPS = 3
# An inducing point is the mean of so many different rows. With fewer it would give them away.
_GROUP_ROWS = (32, 16, 8, 4)
# Fewer points than this save little time.
_FEW_POINTS = 160
# The points may miss this much of each part's variance, as a share of the noise's.
_SMOOTH_TOLERANCE, _ROUGH_TOLERANCE = 0.07, 0.15
# If the smallest groups miss more than this, each gives points either side of its mean in one
# column. In a small region that is cheap, so it is done in two, and sooner for the smooth part.
_FAR_OFF, _SMALL_REGION = 0.9, 1_000
# Those points lie this many of the group's standard deviations from its mean.
_SMOOTH_STEP, _ROUGH_STEP = 1.5, 1.0
_PROBES = 256  # The rows on which the missed variance is measured.
# This share of the rough part that is missed counts as noise, or repeated rows are overfitted.
_MISSED_AS_NOISE = 0.25
_JITTER = 1e-5  # With this added, single precision can nearly always factorise a kernel matrix.
_PANEL = 128  # Columns factorised at a time.


@dataclass(frozen=True)
class Region:
    """Holds inducing points and their coefficients: the smooth part's, and then the rough part's.

    In an older file `n_smooth` is None, and both parts share the training rows as their points.
    """

    X: np.ndarray
    coefficients: np.ndarray
    n_smooth: int | None = None

    def bases(self, metric: Metric) -> list[RadialBasis]:
        """Return the two parts, laid out for prediction."""
        if self.n_smooth is None:
            parts = [(self.X, size * self.coefficients) for size in metric.sizes[:2]]
        else:
            own = np.s_[: self.n_smooth], np.s_[self.n_smooth :]
            parts = [(self.X[part], self.coefficients[part]) for part in own]
        return [
            RadialBasis.of(points, metric.scales[k], k == 0, coefficients)
            for k, (points, coefficients) in enumerate(parts)
        ]


@dataclass(frozen=True)
class KernelMachine:
    """Predicts by the kernel ridge fit of the region that a row falls in, plus any `trees`.

    `cuts` is a binary tree of hyperplanes in heap order, each a normal and then an offset.
    """

    warp: Warp
    metric: Metric
    cuts: np.ndarray
    regions: list[Region]
    trees: Forest | None = None

    @cached_property
    def _bases(self) -> list[list[RadialBasis]]:
        return [region.bases(self.metric) for region in self.regions]

    def predict(self, X: np.ndarray) -> np.ndarray:
        predicted = self._predict_warped(self.warp.apply(X))
        return predicted + self.trees.predict(X) if self.trees else predicted

    def _predict_warped(self, X: np.ndarray) -> np.ndarray:
        if len(self.regions) == 1:
            return self._predict_in(0, X)
        at = np.zeros(len(X), dtype=int)
        for _ in range(len(self.cuts).bit_length()):
            at = 2 * at + 1 + ((X * self.cuts[at, :-1]).sum(axis=1) > self.cuts[at, -1])
        at -= len(self.cuts)
        parts = [self._predict_in(region, X[at == region]) for region in range(len(self.regions))]
        return np.concatenate(parts)[np.argsort(np.argsort(at, kind="stable"))]

    def _predict_in(self, region: int, X: np.ndarray) -> np.ndarray:
        smooth, rough = self._bases[region]
        return smooth.predict(X) + rough.predict(X)


@dataclass(frozen=True)
class KernelRidge(CascadeNode):
    """Learns a kernel's length scales, and then fits kernel ridge regression in each region."""

    steps: int = 80
    region_rows: int = 3_000
    #: The inducing points grow with the rows, so this bounds the size of the model.
    most_rows: int = 100_000
    ranked: bool = True
    #: It learns the residuals, which hold the steps and the detail that inducing points miss.
    booster: Booster | None = None
    #: Earlier fits' warps and learned metrics, which later fits may reuse.
    known: tuple[tuple[Warp, Metric], ...] = ()

    relative_cost = 2

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        warp, rows = warp_columns(train.at_most(self.most_rows, seed), self.ranked)
        shared = len(rows) >= _ROWS_TO_SHARE_A_METRIC
        if self.known and (shared or held_out is None):
            metric = self._known_metric(warp)
        else:
            metric = learn_metric(rows, self.steps * (_SHARED_STEPS if shared else 1), seed, budget)
        cuts, parts = _split_into_regions(rows.X, metric, self.region_rows)
        pooled = _pool_subjects(rows, train.families[[*warp.columns, *warp.gappy]], metric)
        regions = [
            _fit_region(rows.take(own), _distinct(pooled.take(own)), metric, budget)
            for own in parts
        ]
        machine = KernelMachine(warp, metric, cuts, regions)
        if self.booster is None:
            return NodeFit(machine)
        some = train.at_most(self.most_rows, seed)
        return _boost_residuals(machine, self.booster, some, held_out, seed, budget)

    def tuned_from(self, predictors: Sequence[Predictor]) -> CascadeNode:
        machines = cast(Sequence[KernelMachine], predictors)
        booster = self.booster and self.booster.tuned_from([m.trees for m in machines if m.trees])
        return replace(self, booster=booster, known=tuple((m.warp, m.metric) for m in machines))

    def _known_metric(self, warp: Warp) -> Metric:
        """Return the median of earlier fits' hyperparameters, in the column order of `warp`."""
        scales = []
        for earlier, metric in self.known:
            by_key = dict(zip(_column_keys(earlier), metric.scales.T, strict=True))
            scales.append([by_key.get(key, np.zeros(2)) for key in _column_keys(warp)])
        sizes = [metric.sizes for _, metric in self.known]
        return Metric(np.median(scales, axis=0).T, np.median(sizes, axis=0))


def _boost_residuals(
    machine: KernelMachine,
    booster: Booster,
    train: NodeRows,
    held_out: NodeRows | None,
    seed: int,
    budget: Budget,
) -> NodeFit:
    """Return the machine with trees that are fitted to its residuals, and their stages."""
    train = replace(train, y=train.y - machine.predict(train.X))
    if held_out is not None:
        start = machine.predict(held_out.X)
        held_out = replace(held_out, y=held_out.y - start)
    fit: Any = booster.fit(train, held_out, seed, budget)
    return NodeFit(
        replace(machine, trees=fit.predictor),
        None if held_out is None else start + fit.stages,
        partial(_at_stage, machine, fit.at_stage),
        fit.timed_out,
    )


def _at_stage(machine: KernelMachine, trees_at: Any, stage: int) -> KernelMachine:
    return replace(machine, trees=trees_at(stage))


def _column_keys(warp: Warp) -> list[int]:
    return [*warp.columns, *(-1 - warp.gappy)]


def _pool_subjects(rows: NodeRows, families: np.ndarray, metric: Metric) -> NodeRows:
    """Return the rows with whatever a subject keeps replaced by its mean over similar subjects."""
    if rows.repeats is None or not (fixed := rows.repeats.fixed.take(families, mode="wrap")).any():
        return rows
    X, own = rows.X.copy(), rows.X[:, fixed]
    near = similar_subjects(own, metric.joint_scales[fixed], rows.repeats.subjects)
    X[:, fixed] = own[near].mean(axis=1)
    return replace(rows, X=X)


def _distinct(rows: NodeRows) -> np.ndarray:
    """Return X without copies, which may differ in a category's cross-fitted mean."""
    return np.unique(rows.X[rows.repeats.distinct()] if rows.repeats else rows.X, axis=0)


def _split_into_regions(
    X: np.ndarray, metric: Metric, most: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return hyperplanes, and the positions of the at most `most` rows in each of their regions.

    Each cut is at the median of the first principal component, under the kernel's scales.
    """
    scales, cuts, parts = metric.joint_scales, [], [np.arange(len(X))]
    while len(parts[-1]) > most:
        halves = []
        for part in parts:
            scaled = (X[part] - X[part].mean(axis=0)) * scales
            normal = np.linalg.eigh(scaled.T @ scaled)[1][:, -1] * scales
            position = X[part] @ normal
            low, high = np.split(np.argsort(position, kind="stable"), [len(part) // 2])
            cuts.append([*normal, (position[low[-1]] + position[high[0]]) / 2])
            halves += [part[low], part[high]]
        parts = halves
    return np.array(cuts).reshape(-1, X.shape[1] + 1), parts


def _fit_region(
    rows: NodeRows, distinct: np.ndarray, metric: Metric, budget: Budget, jitter: float = _JITTER
) -> Region:
    """Fit a sparse Gaussian process by the subset of regressors, with more jitter if that fails.

    It is ridge regression on the kernels between the rows and the inducing points, with the points'
    own kernel matrix as the penalty. Those points are means of the `distinct` rows.
    """
    sizes = metric.sizes
    smooth, rough = (_KernelPart(metric.scales[k], k == 0, budget, jitter) for k in (0, 1))
    try:
        near, missed = rough.inducing_points(distinct, sizes[2] / sizes[1])
        broad, _ = smooth.inducing_points(distinct, (sizes[2] + missed * sizes[1]) / sizes[0])
        noise = metric.noise(rows.weights) + _MISSED_AS_NOISE * missed * sizes[1]
        # The smooth kernels are nearly collinear, and single precision needs them whitened.
        factor, whitened = smooth.nystroem(broad, rows.X)
        basis = RadialBasis.of(near, rough.scales, smooth=False)
        blocks = [whitened, basis.matrix(rows.X)]
        penalties = np.eye(len(broad)) / sizes[0], basis.matrix(near) / sizes[1]
        slopes = _solve_ridge(blocks, penalties, rows.y, noise, budget, jitter)
    except np.linalg.LinAlgError:
        return _fit_region(rows, distinct, metric, budget, 10 * jitter)
    slopes[: len(broad)] = _back_substitute(factor, slopes[: len(broad)])
    return Region(np.vstack([broad, near]), slopes, len(broad))


class _KernelPart(NamedTuple):
    """Approximates the smooth or the rough part of the kernel from inducing points."""

    scales: np.ndarray
    smooth: bool
    budget: Budget
    jitter: float

    def inducing_points(self, X: np.ndarray, noise: float) -> tuple[np.ndarray, float]:
        """Return inducing points, and the share of this part's variance that they miss.

        They are the means of the largest groups of rows that miss little beside the `noise`, which
        is a share of the same variance.
        """
        probes = X[sample_positions(len(X), _PROBES)]
        sizes = [size for size in _GROUP_ROWS if len(X) >= size * _FEW_POINTS] or _GROUP_ROWS[-1:]
        for size in sizes:
            means, spreads = microaggregate(X, self.scales, size)
            features = self.nystroem(means, probes)[1]
            missed = max(1 - float(np.square(features).sum(axis=1).mean()), 0)
            if missed <= noise * (_SMOOTH_TOLERANCE if self.smooth else _ROUGH_TOLERANCE):
                return means, missed
        small = len(X) <= _SMALL_REGION
        if missed < _FAR_OFF * noise and not (small and self.smooth):
            return means, missed
        widest = np.argsort(-spreads * self.scales)[:, : 2 if small else 1]
        axes = np.eye(X.shape[1], dtype=bool)[widest.T]
        steps = axes * spreads * (_SMOOTH_STEP if self.smooth else _ROUGH_STEP)
        points = np.unique(np.vstack([*(means - steps), *(means + steps)]), axis=0)
        return points, missed * len(means) / len(points)  # Measuring it would cost more.

    def nystroem(self, points: np.ndarray, X: np.ndarray) -> list[np.ndarray]:
        """Return the Cholesky factor of the points' kernel matrix, and X's Nyström features."""
        matrix = RadialBasis.of(points, self.scales, self.smooth).matrix(np.vstack([points, X]))
        matrix[np.diag_indices(len(points))] += self.jitter
        return np.split(_blocked_cholesky(matrix, self.budget), [len(points)])


def _solve_ridge(
    blocks: list[np.ndarray],
    penalties: Sequence[np.ndarray],
    y: np.ndarray,
    noise: np.ndarray,
    budget: Budget,
    jitter: float,
) -> np.ndarray:
    """Return the slopes of ridge regression on blocks of columns, each with its penalty matrix."""
    # The target comes last, so that factorising also does its forward substitution.
    X = np.hstack([*blocks, y.reshape(len(y), -1)], dtype=np.float32)
    X *= np.float32(noise[:, None] ** -0.5)
    first, width = len(penalties[0]), sum(map(len, penalties))
    gram = np.zeros((X.shape[1], width), dtype=np.float32)
    gram[:first, :first], gram[first:width, first:] = penalties

    def fill(own: slice) -> None:
        budget.check()
        gram[own.start :, own] += X[:, own.start :].T @ X[:, own]

    with_spare_threads(fill, _panels(width))
    gram[np.diag_indices(width)] *= 1 + jitter
    factor, half = np.split(_blocked_cholesky(gram, budget), [width])
    return _back_substitute(factor, half.T).reshape(width, *y.shape[1:])


def _back_substitute(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    return solve_triangular(lower, right, lower=True, trans="T", check_finite=False)


def _panels(width: int) -> list[slice]:
    return [slice(start, min(start + _PANEL, width)) for start in range(0, width, _PANEL)]


def _blocked_cholesky(matrix: np.ndarray, budget: Budget) -> np.ndarray:
    """Overwrite the lower triangle of a matrix's top square by its Cholesky factor L, and any rows
    B below the square by B L⁻ᵀ. Return the matrix.

    SciPy's Cholesky holds the GIL throughout, so folds could neither run in parallel nor stop.
    """
    for own in _panels(matrix.shape[1]):
        budget.check()
        done, below = matrix[own.start :, : own.start], matrix[own.stop :, own]
        matrix[own.start :, own] -= done @ done[: own.stop - own.start].T
        # The corner's inverse is large, and its product would cancel badly in single precision.
        matrix[own, own] = corner = np.linalg.cholesky(matrix[own, own].astype(float))
        below[:] = below @ lapack.dtrtri(corner, lower=True)[0].T
    return matrix
