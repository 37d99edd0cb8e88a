"""A kernel whose distances are learned by marginal likelihood.

The kernel is the sum of a smooth Matérn 3/2 part and a rough exponential part. Each has its own
scale for every column, so one can follow a broad law while the other follows close neighbours.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.nodes.radial import FARTHEST

# The least noise, as a share of the kernel's size, that single precision can factorise.
JITTER = 2e-4
# Nearer than this, two rows are the same, and the rough part has no slope.
_SAME = 2e-3
# Of three batches one is drawn at random, to see the broad shape, and two are neighbourhoods.
_BATCH, _BATCH_CYCLE = 192, 3
_ROWS_FOR_NEIGHBOURS = 20_000
# The precision of a normal prior that draws each kernel part's log scales toward their mean.
_SCALE_PRIOR = 0.5
_FIRST_SCALES, _FIRST_SIZES = (0.6, 1.2), (1.0, 0.135, 0.135)
_RATE, _LAST_RATE, _BETA_1, _BETA_2, _ADAM_EPSILON = 0.2, 0.02, 0.8, 0.95, 1e-2
_LOG_LIMIT = 9.0


@dataclass(frozen=True)
class Metric:
    """Holds a kernel's hyperparameters: its inverse length scales and its variances."""

    scales: np.ndarray  # (2, d): the smooth part's, then the rough part's
    sizes: np.ndarray  # the variances of the smooth part, the rough part and the noise

    @property
    def joint_scales(self) -> np.ndarray:
        """One scale for each column, in which each part counts by its variance."""
        return np.sqrt(self.sizes[:2] @ self.scales**2)

    def noise(self, weights: np.ndarray, jitter: float = JITTER) -> np.ndarray:
        return self.sizes[2] / np.maximum(weights, 1e-12) + jitter * self.sizes[:2].sum()

    def sides(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return factors L and R (2, n, d + 2), where L Rᵀ is the squared distances between rows
        under the length scales of the smooth and of the rough kernel."""
        scaled = X * self.scales[:, None, :]
        norms = np.einsum("pij,pij->pi", scaled, scaled)[..., None]
        ones = np.ones_like(norms)
        return np.dstack([scaled, norms, ones]), np.dstack([-2 * scaled, ones, norms])


def _distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # The products cancel for near neighbours, so they are taken in double precision.
    squared = (left @ right.transpose(0, 2, 1)).astype(np.float32)
    return np.sqrt(squared.clip(0, FARTHEST**2, out=squared), out=squared)


def learn_metric(rows: NodeRows, steps: int, seed: int, budget: Budget) -> Metric:
    """Learn the kernel's variances and length scales (automatic relevance determination).

    They maximise the Gaussian process's marginal likelihood. That costs the cube of the rows, so
    Adam climbs it on mini-batches, mostly of a random row's nearest neighbours (Chen et al., 2020).
    """
    rng = np.random.default_rng(seed)
    rows = rows.at_most(_ROWS_FOR_NEIGHBOURS, seed)
    count = rows.families.max() + 1
    logs = np.log([*np.repeat(_FIRST_SCALES, count) / np.sqrt(count), *_FIRST_SIZES])
    mean, square = np.zeros_like(logs), np.zeros_like(logs)
    for step, rate in enumerate(np.linspace(_RATE, _LAST_RATE, steps), start=1):
        budget.check()
        metric = _metric_of(logs, rows.families)
        some = _draw_batch(rows, metric, step % _BATCH_CYCLE != 1, rng)
        by_scale, by_size = likelihood_gradient(metric, some)
        log_scales = logs[:-3].reshape(2, count)
        deviations = log_scales - log_scales.mean(axis=1, keepdims=True)
        by_family = [np.bincount(rows.families, part) for part in by_scale]
        gradient = np.append(by_family - _SCALE_PRIOR * len(some) / len(rows) * deviations, by_size)
        mean += (1 - _BETA_1) * (gradient - mean)
        square += (1 - _BETA_2) * (gradient**2 - square)
        size = np.sqrt(square / (1 - _BETA_2**step)) + _ADAM_EPSILON
        logs = np.clip(logs + rate * mean / (1 - _BETA_1**step) / size, -_LOG_LIMIT, _LOG_LIMIT)
    return _metric_of(logs, rows.families)


def _metric_of(logs: np.ndarray, families: np.ndarray) -> Metric:
    values = np.exp(logs)
    return Metric(values[:-3].reshape(2, -1)[:, families], values[-3:])


def _draw_batch(rows: NodeRows, metric: Metric, near: bool, rng: np.random.Generator) -> NodeRows:
    if len(rows) <= _BATCH:
        return rows
    if not near:
        return rows.take(rng.choice(len(rows), _BATCH, replace=False))
    offsets = rows.X - rows.X[rng.integers(len(rows))]
    distances = np.square(offsets, out=offsets) @ np.float32(metric.scales[rng.integers(2)] ** 2)
    return rows.take(np.argpartition(distances, _BATCH)[:_BATCH])


def likelihood_gradient(metric: Metric, rows: NodeRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the log marginal likelihood's gradient by the logs of `scales` and of `sizes`."""
    left, right = metric.sides(rows.X - rows.X.mean(axis=0))
    distances = _distances(left, right)
    decay = np.exp(np.log(metric.sizes[:2], dtype=np.float32)[:, None, None] - distances)
    smooth, rough = (1 + distances[0]) * decay[0], decay[1]
    covariance = smooth + rough
    covariance.flat[:: len(rows) + 1] += metric.noise(rows.weights)
    factor, failed = lapack.spotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:  # Only more noise can help.
        return np.zeros_like(metric.scales), np.array([0.0, 0.0, 1.0])
    root = lapack.strtri(factor, lower=True, overwrite_c=True)[0]
    precision = root.T @ root
    solved = precision @ rows.y.astype(np.float32).reshape(len(rows), -1)
    sensitivity = solved @ solved.T / solved.shape[1] - precision
    by_noise = sensitivity.diagonal() @ metric.noise(rows.weights, jitter=0)
    by_size = np.array([np.vdot(sensitivity, smooth), np.vdot(sensitivity, rough), by_noise]) / 2

    # Each part's derivative by the distance, over the distance.
    decay[1] *= (distances[1] > _SAME) / np.maximum(distances[1], _SAME)
    decay *= sensitivity
    scaled = left[..., :-2].astype(np.float32)
    by_scale = (scaled * (decay @ scaled - decay.sum(axis=2)[..., None] * scaled)).sum(axis=1)
    return by_scale, by_size
