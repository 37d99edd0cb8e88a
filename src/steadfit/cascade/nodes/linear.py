"""Ridge regression, on the columns as they are or on a broken line in each."""

from dataclasses import dataclass

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, Warp, warp_columns
from steadfit.cascade.nodes.base import CascadeNode, FoldTrial

# For each row. With less, columns that agree only in the training rows get huge opposite slopes.
_PENALTIES = np.geomspace(1e-4, 1e3, 29)
# So few coefficients gain nothing from more rows than make this many cells.
_MOST_CELLS, _LEAST_ROWS = 500_000, 2_000
_BENT_COLUMNS = 32
# A bend is this much smaller than a slope, and so is penalised more.
_BEND_SIZE = 0.3
# Plain generalised cross-validation overfits small tables (Kim and Gu, 2004).
_FREEDOM_COST = 1.4


@dataclass(frozen=True)
class BrokenLines:
    warp: Warp
    bent: np.ndarray
    bends: np.ndarray
    coefficients: np.ndarray
    intercept: float

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (
            _basis(self.warp.apply(X), self.bent, self.bends) @ self.coefficients + self.intercept
        )


@dataclass(frozen=True)
class Ridge(CascadeNode):
    bends: int = 0

    def fit(
        self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget
    ) -> FoldTrial:
        limit = max(_MOST_CELLS // train.X.shape[1], _LEAST_ROWS)
        warp, rows = warp_columns(train.at_most(limit, seed), ranked=False)
        bent, bends = _bends(rows.X[:, :_BENT_COLUMNS], self.bends)
        coefficients, intercept = _ridge(_basis(rows.X, bent, bends), rows.y, rows.weights)
        return FoldTrial(BrokenLines(warp, bent, bends, coefficients, intercept))


def _bends(X: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The column and the position of each bend: at quantiles, inside the column's range."""
    if count == 0:
        return np.empty(0, dtype=int), np.empty(0)
    quantiles = np.quantile(X, np.linspace(0, 1, count + 2), axis=0, method="lower").T
    inner = [np.unique(positions)[1:-1] for positions in quantiles]
    return np.repeat(np.arange(len(inner)), list(map(len, inner))), np.concatenate(inner)


def _basis(X: np.ndarray, bent: np.ndarray, bends: np.ndarray) -> np.ndarray:
    return np.hstack([X, _BEND_SIZE * np.abs(X[:, bent] - bends)], dtype=float)


def _ridge(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Coefficients and intercept, with the penalty chosen by generalised cross-validation."""
    x_mean, y_mean = weights @ X / weights.sum(), np.average(y, weights=weights)
    root = np.sqrt(weights)
    X, y = (X - x_mean) * root[:, None], (y - y_mean) * root
    sizes, axes = np.linalg.eigh(X.T @ X)
    sizes, along = np.maximum(sizes, 0), axes.T @ (y @ X)
    shrunk = 1 / (sizes + len(y) * _PENALTIES[:, None])
    unexplained = y @ y - (shrunk * (2 - sizes * shrunk)) @ along**2
    freedom = len(y) - 1 - _FREEDOM_COST * shrunk @ sizes
    score = np.where(freedom > 0, unexplained / np.maximum(freedom, 1e-9) ** 2, np.inf)
    coefficients = axes @ (shrunk[score.argmin()] * along)
    return coefficients, float(y_mean - x_mean @ coefficients)
