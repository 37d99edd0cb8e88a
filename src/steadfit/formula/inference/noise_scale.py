"""The covariance of the parameters with the noise's scale, where limits or skew correlate them.

The errors are then those of the observed information of both together, as in R's survreg.
"""

from dataclasses import replace

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.solvers.residuals import Residuals


def with_scale_estimated(
    fit: Residuals, uncertainty: Uncertainty, shared: Array
) -> tuple[Uncertainty, Array]:
    """Widen the covariance for unit noise, which took the scale as known, for its being estimated.

    Also return the covariances (groups, p + 1) of the scale's logarithm with each parameter, and
    then with itself. They have no columns unless the fit is of life data.
    """
    loss, root = fit.loss, uncertainty.root
    if not loss.censoring or loss.is_known:
        return uncertainty, np.empty((len(root), 0))
    cross, own = fit.scale_information
    # To first order, the parameters move by root·loadings·scale for a unit of the scale's log.
    loadings = np.nan_to_num(np.vecmat(cross, root))
    if shared.any():  # The other groups pull on this one through the shared parameters.
        pulls = np.matvec(root[:, shared], loadings)
        sizes = np.linalg.norm(root[:, shared], axis=2) + np.finfo(float).tiny
        back = np.linalg.pinv(np.nan_to_num(root[:, shared] / sizes[..., None]))
        loadings = loadings + np.matvec(back, np.nan_to_num((pulls.sum(axis=0) - pulls) / sizes))
    left = own - np.nan_to_num(np.vecdot(cross, np.matvec(root, loadings)))
    left = np.full(len(left), left.sum()) if loss.is_pooled else left
    variance = np.where(left > 0, 1 / left, np.nan)
    moves = np.matvec(root, loadings)
    # This is the square root of a rank-one update.
    factor = np.nan_to_num(variance / (1 + np.sqrt(1 + variance * np.vecdot(loadings, loadings))))
    root = root + factor[:, None, None] * moves[..., None] * loadings[:, None]
    with_scale = -moves * (variance * loss.values.scale)[:, None]
    covariances = np.column_stack([with_scale, variance])[:, : None if loss.is_life else 0]
    return replace(uncertainty, root=root, textbook_root=root), covariances
