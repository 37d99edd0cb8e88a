"""How unlikely a row's values are together, beyond how unlikely each is alone."""

from typing import NamedTuple

import numpy as np

from steadfit.core.data.chunks import CHUNK_ROWS


class Density(NamedTuple):
    """A Gaussian mixture of k components over d columns."""

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d)


def surprise(density: Density, values: np.ndarray) -> np.ndarray:
    """log p(xⱼ) − log p(xⱼ | the row's other cells), shape (n, d), and 0 for an empty cell.

    This is the negative pointwise mutual information. Unlike the row's joint density, it is not
    diluted by other columns, is not raised by a value that is merely rare, and names the culprits.
    """
    result = np.zeros(values.shape)
    for rows, columns in _rows_by_pattern(~np.isnan(values)):
        if len(columns) < 2:
            continue
        weights, means, covariances = density
        marginal = Density(weights, means[:, columns], covariances[:, columns][:, :, columns])
        for start in range(0, len(rows), CHUNK_ROWS):
            block = np.ix_(rows[start : start + CHUNK_ROWS], columns)
            result[block] = _complete_surprise(marginal, values[block])
    return result


def _rows_by_pattern(present: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows that share a pattern of filled cells, and the columns that they fill."""
    if present.all():
        return [(np.arange(len(present)), np.arange(present.shape[1]))]
    pattern = np.unique(np.packbits(present, axis=1), axis=0, return_inverse=True)[1]
    groups = np.split(np.argsort(pattern, kind="stable"), np.cumsum(np.bincount(pattern))[:-1])
    return [(rows, np.flatnonzero(present[rows[0]])) for rows in groups]


def _complete_surprise(density: Density, values: np.ndarray) -> np.ndarray:
    """Arrays are (k, n, d). The powers of 2π cancel, and are left out."""
    weights, means, covariances = density
    precisions = np.linalg.inv(covariances)
    offsets = values - means[:, None]
    pulls = offsets @ precisions
    log_weights = np.log(weights)[:, None, None]
    joint = log_weights - 0.5 * (
        np.einsum("knd,knd->kn", offsets, pulls)[..., None]
        + np.linalg.slogdet(covariances)[1][:, None, None]
    )
    # Within a component, xⱼ given the rest has variance 1 / Pⱼⱼ and lies pullⱼ / Pⱼⱼ off its mean.
    sharpness = np.diagonal(precisions, axis1=1, axis2=2)[:, None]
    others = joint + 0.5 * (pulls**2 / sharpness - np.log(sharpness))
    variances = np.diagonal(covariances, axis1=1, axis2=2)[:, None]
    alone = log_weights - 0.5 * (offsets**2 / variances + np.log(variances))
    return _log_sum(alone) + _log_sum(others) - _log_sum(joint)


def _log_sum(terms: np.ndarray) -> np.ndarray:
    """Over the components. SciPy's logsumexp, with its care for signs, is five times as slow."""
    largest = terms.max(axis=0)
    return largest + np.log(np.exp(terms - largest).sum(axis=0))
