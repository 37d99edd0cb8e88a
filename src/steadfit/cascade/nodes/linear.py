"""Ridge regression or a penalised GLM, on the plain columns or on a linear spline in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.optimize import lsq_linear

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, Warp, warp_columns
from steadfit.cascade.nodes.base import CascadeNode, NodeFit, Predictor
from steadfit.cascade.objectives.base import Objective

# These ridge penalties are per row. With less, nearly collinear columns get huge opposite slopes.
_PENALTIES = np.geomspace(1e-4, 1e3, 29)
# Rows are sampled down to this many cells, as a linear model gains nothing from more.
_MOST_CELLS, _LEAST_ROWS = 500_000, 2_000
_SPLINE_COLUMNS = 32
# A hinge is this much smaller than a slope, and so is penalised more.
_HINGE_SCALE = 0.3
# Plain generalised cross-validation overfits small tables (Kim and Gu, 2004).
_GCV_INFLATION = 1.4
# For a GLM the held-out rows choose among these penalties. Each fit is warm-started, and so needs
# few Newton steps. No step may move a linear predictor by more than `_LONGEST_STEP`.
_PATH = np.geomspace(0.3, 3e-6, 11)
_NEWTON_STEPS, _LONGEST_STEP = 2, 5.0


@dataclass(frozen=True)
class LinearSpline:
    """Predicts by a linear model, plus a hinge at `knot_at[i]` in each column `knotted[i]`."""

    warp: Warp
    knotted: np.ndarray
    knot_at: np.ndarray
    coefficients: np.ndarray
    intercept: Any
    #: Its place on the path of penalties, if it was fitted under a link.
    stage: int = 0

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = self.warp.apply(X)
        slopes, bends = self.coefficients[: X.shape[1]], self.coefficients[X.shape[1] :]
        return X @ slopes + _hinges(X, self.knotted, self.knot_at) @ bends + self.intercept


@dataclass(frozen=True)
class Ridge(CascadeNode):
    """Fits ridge regression, or under an `objective` a penalised generalised linear model (GLM),
    such as logistic regression. With `n_knots` it is an additive model of linear splines."""

    n_knots: int = 0
    #: For a GLM, the position in the path of penalties that a fit without held-out rows uses.
    refit_stage: int = len(_PATH) // 2

    takes_objective = True
    supports_monotone = True

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        limit = max(_MOST_CELLS // train.X.shape[1], _LEAST_ROWS)
        warp, rows = warp_columns(train.at_most(limit, seed), ranked=False)
        knotted, knot_at = _place_knots(rows.X[:, :_SPLINE_COLUMNS], self.n_knots)
        signs = np.zeros(rows.X.shape[1]) if rows.directions is None else rows.directions
        free = signs[knotted] == 0  # A knot might turn a monotone column back.
        knotted, knot_at = knotted[free], knot_at[free]
        basis = np.hstack([rows.X, _hinges(rows.X, knotted, knot_at)], dtype=float)
        signs = np.pad(signs, (0, len(knotted)))
        if self.objective is None:
            return NodeFit(LinearSpline(warp, knotted, knot_at, *_ridge_by_gcv(basis, rows, signs)))

        fits: list[LinearSpline] = []
        stages, losses, link = [], [], cast(Any, self.objective.link)
        for stage, found in enumerate(_irls_path(basis, rows, signs, self.objective)):
            budget.check()
            fits.append(LinearSpline(warp, knotted, knot_at, *found, stage))
            if held_out is None:
                if stage == self.refit_stage:
                    return NodeFit(fits[-1])
                continue
            stages.append(fits[-1].predict(held_out.X))
            by_row = self.objective.losses(held_out.y, link.undo(stages[-1]))
            losses.append(held_out.weights @ by_row)
            if stage - np.argmin(losses) >= 2:
                break
        return NodeFit(fits[-1], np.array(stages), fits.__getitem__)

    def tuned_from(self, predictors: Sequence[Predictor]) -> CascadeNode:
        return replace(self, refit_stage=cast(LinearSpline, predictors[-1]).stage)


def _place_knots(X: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the column and the position of each knot, at quantiles inside the column's range."""
    if count == 0:
        return np.empty(0, dtype=int), np.empty(0)
    quantiles = np.quantile(X, np.linspace(0, 1, count + 2), axis=0, method="lower").T
    inner = [np.unique(positions)[1:-1] for positions in quantiles]
    return np.repeat(np.arange(len(inner)), list(map(len, inner))), np.concatenate(inner)


def _hinges(X: np.ndarray, knotted: np.ndarray, knot_at: np.ndarray) -> np.ndarray:
    hinges = X.take(knotted, axis=1)  # New arrays of this size cost more than their arithmetic.
    hinges -= knot_at
    return np.multiply(np.abs(hinges, out=hinges), _HINGE_SCALE, out=hinges)


def _ridge_by_gcv(X: np.ndarray, rows: NodeRows, signs: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit ridge regression, and return its coefficients and intercept. The penalty is chosen by
    generalised cross-validation, a closed-form approximation of the leave-one-out error."""
    y, weights = rows.y, rows.weights
    x_mean, y_mean = weights @ X / weights.sum(), np.average(y, weights=weights)
    root = np.sqrt(weights)
    X, y = (X - x_mean) * root[:, None], (y - y_mean) * root
    eigenvalues, eigenvectors = np.linalg.eigh(X.T @ X)
    eigenvalues, projections = np.maximum(eigenvalues, 0), eigenvectors.T @ (y @ X)
    shrunk = 1 / (eigenvalues + len(y) * _PENALTIES[:, None])
    unexplained = y @ y - (shrunk * (2 - eigenvalues * shrunk)) @ projections**2
    residual_df = len(y) - 1 - _GCV_INFLATION * shrunk @ eigenvalues
    score = np.where(residual_df > 0, unexplained / np.maximum(residual_df, 1e-9) ** 2, np.inf)
    coefficients = eigenvectors @ (shrunk[score.argmin()] * projections)
    if signs.any():
        penalised = (eigenvectors / shrunk[score.argmin()]) @ eigenvectors.T
        coefficients = _solve_with_signs(penalised, y @ X, signs)
    return coefficients, float(y_mean - x_mean @ coefficients)


def _irls_path(
    X: np.ndarray, rows: NodeRows, signs: np.ndarray, objective: Objective
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield a GLM's coefficients and intercept at each ridge penalty, from strong to weak.

    Each fit takes a few steps of iteratively reweighted least squares (IRLS) from the previous fit.
    With several classes, each step updates one class.
    """
    link, shape = cast(Any, objective.link), rows.y.shape
    X, signs = np.column_stack([X, np.ones(len(X))]), np.append(signs, 0)
    found = np.zeros((X.shape[1], rows.y[0].size))
    found[-1] = link.apply(np.zeros_like(rows.y[0]))
    scores = X @ found
    for penalty in _PATH:
        ridge = np.diag(np.append(np.full(len(found) - 1, penalty), _PATH[-1]) * len(X))
        for k in [*range(found.shape[1])] * _NEWTON_STEPS:
            gradient, curvature = (
                rows.weights * part.reshape(len(X), -1)[:, k]
                for part in objective.derivatives(rows.y, link.undo(scores.reshape(shape)))
            )
            scaled = X * np.sqrt(curvature)[:, None]
            right_side = (curvature * scores[:, k] - gradient) @ X
            step = _solve_with_signs(scaled.T @ scaled + ridge, right_side, signs) - found[:, k]
            found[:, k] += step / max(np.abs(X @ step).max() / _LONGEST_STEP, 1)
            scores[:, k] = X @ found[:, k]
        fit = found.reshape(-1, *shape[1:]).copy()
        yield fit[:-1], fit[-1]


def _solve_with_signs(matrix: np.ndarray, right: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Solve normal equations under monotone constraints: coefficients keep any nonzero `signs`."""
    if not signs.any():
        return np.linalg.solve(matrix, right)
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    lower = np.linalg.cholesky(matrix)
    return np.clip(lsq_linear(lower.T, np.linalg.solve(lower, right), bounds, "bvls").x, *bounds)
