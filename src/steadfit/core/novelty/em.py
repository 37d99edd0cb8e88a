"""A small Gaussian mixture, fitted by expectation-maximisation (EM) in plain NumPy.

`steadfit.mixture` has the full method. This module needs no Numba, so a formula saves quickly.
"""

from typing import NamedTuple

import numpy as np

_MAX_EM_STEPS, _EM_TOLERANCE = 20, 1e-3
_K_MEANS_STEPS, _SEEDING_DRAWS = 10, 3
# Added to each standardised variance, so that collinear columns are not flagged for their rounding.
_RIDGE = 1e-4
# The mean and covariance of fewer rows would all but give those rows away to a model file's reader.
_MIN_COMPONENT_ROWS = 4.5


class Density(NamedTuple):
    """A Gaussian mixture of k components over d columns."""

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d)


class _Gaps(NamedTuple):
    """A group of n rows that each have m empty cells, which the E-step handles as one batch."""

    rows: np.ndarray  # (n,)
    patterns: np.ndarray  # (p, m): each distinct set of empty columns
    pattern_of_row: np.ndarray  # (n,)


def fit_gaussian_mixture(values: np.ndarray, k: int) -> Density:
    """Fit up to k full-covariance Gaussians to standardised rows (n, d). NaN is an empty cell.

    EM starts from a k-means partition, and stops when the log-likelihood settles or the steps run
    out. Tiny components are then dropped, and each column's quantisation variance is added.
    """
    empty = np.isnan(values)
    filled, gaps = np.where(empty, 0.0, values), _group_gaps(empty)
    # Scale by standard deviation, or else a column of rare spikes would attract most centres.
    spread = filled.std(axis=0)
    cells = _k_means(filled / np.where(spread > 0, spread, 1.0), k)
    start = np.zeros((len(cells), values.shape[1]))
    density = _m_step(start, np.repeat(filled[None], len(cells), axis=0), cells, [])
    previous = -np.inf
    for _ in range(_MAX_EM_STEPS):
        density, log_likelihood, _ = _em_step(density, filled, gaps)
        if abs(log_likelihood - previous) < _EM_TOLERANCE:
            break
        previous = log_likelihood
    kept = density.weights * len(values) > _MIN_COMPONENT_ROWS
    weights, means, covariances = (field[kept] for field in density)
    # A value rounded to a step has a variance of step² / 12, even where a component saw one value.
    steps = np.array([_rounding_step(column) for column in values.T])
    return Density(weights / weights.sum(), means, covariances + np.diag(steps**2 / 12))


def singles_out_subjects(density: Density, values: np.ndarray, subjects: np.ndarray) -> bool:
    """Return whether a component describes so few subjects that it would give their values away.

    Its effective number of subjects is the inverse of the sum of their squared shares of it.
    """
    empty, codes = np.isnan(values), np.unique(subjects, return_inverse=True)[1]
    responsibilities = _em_step(density, np.where(empty, 0.0, values), _group_gaps(empty))[2]
    shares = np.array([np.bincount(codes, own) / own.sum() for own in responsibilities])
    return bool(1 / (shares**2).sum(axis=1).max() < _MIN_COMPONENT_ROWS)


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Return the log-sum-exp over axis 0, without overflow. SciPy's is five times as slow."""
    largest = terms.max(axis=0)
    return largest + np.log(np.exp(terms - largest).sum(axis=0))


def _rounding_step(column: np.ndarray) -> float:
    gaps = np.diff(np.unique(column[~np.isnan(column)]))
    return float(np.median(gaps)) if len(gaps) else 1.0


def _group_gaps(empty: np.ndarray) -> list[_Gaps]:
    counts, groups = empty.sum(axis=1), []
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        columns = np.nonzero(empty[rows])[1].reshape(-1, count)
        patterns, pattern_of_row = np.unique(columns, axis=0, return_inverse=True)
        groups.append(_Gaps(rows, patterns, pattern_of_row.ravel()))
    return groups


def _k_means(points: np.ndarray, k: int) -> np.ndarray:
    """Cluster the points by k-means, and return 0/1 memberships (k, n), without empty clusters.

    Greedy k-means++ seeds each centre as the best of a few points drawn by squared distance.
    Lloyd's algorithm then alternates assigning the points and moving each centre to its mean.
    """
    rng, norms = np.random.default_rng(0), (points**2).sum(axis=1)

    def squared_distances(centres: np.ndarray) -> np.ndarray:
        return np.abs((centres**2).sum(axis=1)[:, None] - 2 * centres @ points.T + norms)

    centres = points[rng.integers(len(points), size=1)]
    for _ in range(k - 1):
        nearest = squared_distances(centres).min(axis=0)
        odds = np.cumsum(nearest)
        drawn = points[np.searchsorted(odds, rng.random(_SEEDING_DRAWS) * odds[-1])]
        best = np.minimum(squared_distances(drawn), nearest).sum(axis=1).argmin()
        centres = np.vstack([centres, drawn[best]])
    for _ in range(_K_MEANS_STEPS if k > 1 else 1):
        labels = squared_distances(centres).argmin(axis=0)
        members = (labels == np.flatnonzero(np.bincount(labels))[:, None]).astype(float)
        centres = members @ points / members.sum(axis=1)[:, None]
    return members


def _em_step(
    density: Density, filled: np.ndarray, gaps: list[_Gaps]
) -> tuple[Density, float, np.ndarray]:
    """Return the next mixture, and the old one's mean log-likelihood and responsibilities (k, n).

    The E-step finds each component's responsibility for each row, and `_m_step` refits to them.
    Within each component, an empty cell takes its conditional mean given the rest of its row
    (Ghahramani and Jordan, 1994). The log-likelihood omits a constant.
    """
    weights, means, covariances = density
    precisions = np.linalg.inv(covariances)
    deviations = filled - means[:, None]  # (k, n, d)
    log_joint = np.zeros(deviations.shape[:2])
    conditionals = []
    for group in gaps:
        rows, patterns, pattern_of_row = group
        block = precisions[:, patterns[:, :, None], patterns[:, None]]  # (k, p, m, m)
        conditional, columns = np.linalg.inv(block), patterns[pattern_of_row]
        gradients = np.take_along_axis(deviations[:, rows] @ precisions, columns[None], axis=2)
        shifts = np.einsum("knij,knj->kni", conditional[:, pattern_of_row], gradients)
        deviations[:, rows[:, None], columns] -= shifts
        log_joint[:, rows] -= 0.5 * np.linalg.slogdet(block)[1][:, pattern_of_row]
        conditionals.append((group, conditional))
    log_joint += (np.log(weights) - 0.5 * np.linalg.slogdet(covariances)[1])[:, None]
    log_joint -= 0.5 * np.einsum("knd,knd->kn", deviations @ precisions, deviations)
    log_density = log_sum_exp(log_joint)
    # The floor keeps a component from emptying, and the products clear of slow subnormal numbers.
    responsibilities = np.exp(np.maximum(log_joint - log_density, -100))
    refitted = _m_step(means, deviations, responsibilities, conditionals)
    return refitted, float(log_density.mean()), responsibilities


def _m_step(
    means: np.ndarray,
    deviations: np.ndarray,
    responsibilities: np.ndarray,
    conditionals: list[tuple[_Gaps, np.ndarray]],
) -> Density:
    """Return the mixture refitted by responsibility-weighted means and covariances: the M-step.

    `deviations` (k, n, d) are the rows less the current `means`, and are overwritten. The
    conditional covariances of the empty cells are added, as imputing would shrink the spread.
    """
    counts, d = responsibilities.sum(axis=1), means.shape[1]
    shares = responsibilities / counts[:, None]
    shifts = shares[:, None] @ deviations  # (k, 1, d)
    deviations *= np.sqrt(shares)[..., None]
    covariances = deviations.mT @ deviations - shifts.mT @ shifts + _RIDGE * np.eye(d)
    for (rows, patterns, pattern_of_row), conditional in conditionals:
        entries = (patterns[:, :, None] * d + patterns[:, None]).ravel()
        for covariance, share, blocks in zip(covariances, shares, conditional, strict=True):
            weighted = np.bincount(pattern_of_row, share[rows])[:, None, None] * blocks
            covariance += np.bincount(entries, weighted.ravel(), d * d).reshape(d, d)
    return Density(counts / counts.sum(), means + shifts[:, 0], covariances)
