"""Pointwise mutual information (PMI) between each cell and the rest of its row."""

import numpy as np

from steadfit.core.data.chunks import CHUNK_ROWS
from steadfit.core.novelty.em import Density, log_sum_exp


def negative_pmi(density: Density, values: np.ndarray) -> np.ndarray:
    """Return log p(xⱼ) − log p(xⱼ | the row's other cells), shape (n, d), and 0 for an empty cell.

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
            result[block] = _negative_pmi_of_complete_rows(marginal, values[block])
    return result


def _rows_by_pattern(present: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the rows that share each pattern of filled cells, and the columns that they fill."""
    if present.all():
        return [(np.arange(len(present)), np.arange(present.shape[1]))]
    pattern = np.unique(np.packbits(present, axis=1), axis=0, return_inverse=True)[1]
    groups = np.split(np.argsort(pattern, kind="stable"), np.cumsum(np.bincount(pattern))[:-1])
    return [(rows, np.flatnonzero(present[rows[0]])) for rows in groups]


def _negative_pmi_of_complete_rows(density: Density, values: np.ndarray) -> np.ndarray:
    """Return `negative_pmi` for rows with no empty cell. The powers of 2π cancel."""
    weights, means, covariances = density
    precisions = np.linalg.inv(covariances)
    deviations = values - means[:, None]  # (k, n, d)
    gradients = deviations @ precisions
    log_weights = np.log(weights)[:, None, None]
    joint = log_weights - 0.5 * (
        np.einsum("knd,knd->kn", deviations, gradients)[..., None]
        + np.linalg.slogdet(covariances)[1][:, None, None]
    )
    # In a component, xⱼ given the rest has variance 1 / Pⱼⱼ and residual gradientⱼ / Pⱼⱼ.
    conditional_precisions = np.diagonal(precisions, axis1=1, axis2=2)[:, None]
    others = joint + 0.5 * (gradients**2 / conditional_precisions - np.log(conditional_precisions))
    variances = np.diagonal(covariances, axis1=1, axis2=2)[:, None]
    marginal = log_weights - 0.5 * (deviations**2 / variances + np.log(variances))
    return log_sum_exp(marginal) + log_sum_exp(others) - log_sum_exp(joint)
