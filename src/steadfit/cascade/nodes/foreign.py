"""Any scikit-learn regressor as a node."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, Warp, warp_columns
from steadfit.cascade.nodes.base import CascadeNode, NodeFit
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import quietly
from steadfit.core.messages import setting


@dataclass(frozen=True)
class ForeignPredictor:
    """Holds the user's fitted regressor. Pickles know this class by its name and its module."""

    warp: Warp
    regressor: Any

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.ravel(self.regressor.predict(_regressor_inputs(self.warp, X))).astype(float)


@dataclass(frozen=True)
class ForeignNode(CascadeNode):
    """Fits the user's regressor, on columns that are standardised and have no empty cells."""

    regressor: Any = None

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        warp, _ = warp_columns(train, ranked=False)
        weights = train.weights if np.ptp(train.weights) > 0 else None
        X = _regressor_inputs(warp, train.X)
        fitted = fit_clone(self.regressor, X, train.y, weights, seed, "nodes")
        return NodeFit(ForeignPredictor(warp, fitted))


def _regressor_inputs(warp: Warp, X: np.ndarray) -> np.ndarray:
    """Return the transformed columns, back in the table's order."""
    order = np.argsort(np.concatenate([warp.columns, X.shape[1] + warp.gappy]))
    return warp.apply(X)[:, order].astype(float)


def fit_clone(
    regressor: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, seed: int, role: str
) -> Any:
    """Return a fitted copy of the user's regressor, seeded if the user left it unseeded."""
    copy = clone(regressor)
    unseeded = [
        name
        for name, value in copy.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    copy.set_params(**dict.fromkeys(unseeded, seed))
    weighted = weights is not None and has_fit_parameter(copy, "sample_weight")
    try:
        with quietly():
            copy.fit(X, y, **({"sample_weight": weights} if weighted else {}))
    except SteadfitError:
        raise
    except (ValueError, TypeError) as error:
        name = f"The {type(regressor).__name__} given in " + setting(role)
        raise SteadfitError(name + f" could not be fitted: {error}") from error
    return copy
