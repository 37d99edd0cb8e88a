"""The cascade as a scikit-learn regressor."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from steadfit.cascade.model import CascadeModel
from steadfit.cascade.objectives.conformal import ConformalIntervals
from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade
from steadfit.core.data.inputs import by_parts
from steadfit.core.errors import SteadfitError
from steadfit.core.estimator import RegressionEstimator
from steadfit.core.settings import check_level
from steadfit.core.text import quoted


class CascadeRegressor(RegressionEstimator, CascadeModel):
    """Predicts a column from the others, with no tuning, and measures its own error.

    Boosted trees, extra trees, and linear and kernel models are trained on folds and blended.

    Parameters
    ----------
    effort : {"fast", "good", "best"}, default "good"
        How many nodes are trained, and how finely.
    loss : {"squared", "absolute", "relative", "poisson", "tweedie"}, default "squared"
        What is minimised. "absolute" predicts the median. "relative" is the squared error of
        logarithms. "poisson" is for counts, and "tweedie" for costs that are often zero.
    exposure : str, optional
        For "poisson" and "tweedie", a column, such as years insured, to which the target is in
        proportion.
    monotone : dict, optional
        As a column with 1 rises, no prediction, bound or quantile ever falls. With -1 none rises.
    recipe : {"default", "paper", "linear"}, default "default"
        "paper" is the published algorithm of Qu, Chen, Li and Wang. "linear" is the linear node
        alone, as a baseline that takes the same tables.
    base : regressor, optional
        Fitted inside each fold, such as a `FormulaRegressor`. The cascade learns the remainder.
    nodes : list of regressors, optional
        More input nodes. A model that holds a foreign regressor cannot be saved.
    categorical : list of str or int, optional
        The names or positions of columns whose numbers are codes.
    group : str, optional
        A column, such as the patient, whose groups are held out whole.
    time : str, optional
        A column of dates or numbers. Each held-out row is predicted from earlier ones alone.
    cv : int, splitter or list of (train, test) positions, optional
        The number of folds, or the folds themselves. By default 5, or 2 for a large "fast" fit.
    time_limit : float, optional
        Seconds after which the fit returns the best model that it has.
    sample : int, optional
        Train on at most this many rows, drawn at random.
    allow_negative : bool, default False
        Allow negative predictions and bounds for a target that was never negative.
    n_nodes : int, optional
        The number of input nodes on random subspaces. By default it follows the effort.
    subspace : int, optional
        How many columns each of those sees: by default half, or √d in the published recipe.
    epsilon : float, optional
        The published recipe stops when two hidden layers differ by at most this (0.015).
    max_layers : int, optional
        The most hidden layers: by default none, or 10 in the published recipe.
    random_state : int, Generator, RandomState or None, default 0
        The seed of the folds and of every node.
    n_jobs : int, optional
        Threads to use, by default one for each core. The result does not depend on it.

    Attributes
    ----------
    n_hidden_layers_ : int
        How many hidden layers were kept.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each input column's share of the error that shuffling adds on held-out rows.
    oof_prediction_ : ndarray of shape (n_rows,)
        Each training row's prediction by models that never saw it, or NaN. It is not saved.
    held_out_ : DataFrame
        `actual` and `predicted` for at most 2,000 of those rows.
    base_ : regressor or None
        The base, fitted to all rows.
    findings_ : list of Finding
        What the fit has to say about itself, with the warnings first.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if the table had any.
    """

    archive_kind = "cascade"
    _oof_name = "oof_prediction_"

    def __init__(
        self,
        effort: str = "good",
        *,
        loss: str = "squared",
        exposure: str | None = None,
        monotone: Mapping[str | int, int] | None = None,
        recipe: str = "default",
        base: Any = None,
        nodes: Sequence[Any] | None = None,
        categorical: Sequence[str | int] | None = None,
        group: str | None = None,
        time: str | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        sample: int | None = None,
        allow_negative: bool = False,
        n_nodes: int | None = None,
        subspace: int | None = None,
        epsilon: float | None = None,
        max_layers: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.effort = effort
        self.loss = loss
        self.exposure = exposure
        self.monotone = monotone
        self.recipe = recipe
        self.base = base
        self.nodes = nodes
        self.categorical = categorical
        self.group = group
        self.time = time
        self.cv = cv
        self.time_limit = time_limit
        self.sample = sample
        self.allow_negative = allow_negative
        self.n_nodes = n_nodes
        self.subspace = subspace
        self.epsilon = epsilon
        self.max_layers = max_layers
        self.random_state = random_state
        self.n_jobs = n_jobs

    @by_parts
    def predict(self, X: Any) -> np.ndarray:
        """Predict the target.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            One prediction for each row.
        """
        return self._predict(X)

    @by_parts
    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Predict a range for the target.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.
        level : float, default 0.9
            The share of new rows whose target should lie between its bounds.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            Each row's lower and upper bound.
        """
        check_level(level)
        return self._predict(X, self._intervals.interval_scores(level))[:, 1:]

    @by_parts
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> np.ndarray:
        """Predict the values that the target will stay below, with given chances.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.
        quantiles : list of float, default (0.1, 0.5, 0.9)
            The chances, each between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            In the order given. A higher chance never has a lower value.
        """
        shares = np.atleast_1d(quantiles)
        numeric = shares.ndim == 1 and shares.dtype.kind == "f" and len(shares)
        if not numeric or not ((shares > 0) & (shares < 1)).all():
            raise SteadfitError(
                "The quantiles must be numbers between 0 and 1, such as [0.1, 0.5, 0.9], not "
                f"{quoted(quantiles)}."
            )
        return self._predict(X, self._intervals.score_quantiles(shares.tolist()))[:, 1:]

    @by_parts
    def explain(self, X: Any) -> pd.DataFrame:
        """Share out each row's prediction among its columns.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.

        Returns
        -------
        DataFrame
            `baseline`, the mean prediction for typical training rows, and then each input column's
            Shapley value, in the target's units. A row adds up to its prediction.
        """
        return self._explain(X, 0)

    @property
    def _intervals(self) -> ConformalIntervals:
        return cast(ConformalIntervals, self._checked_fit().intervals)

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        self._warn_of_columns(frame)
        columns = self._predict_frame(frame, self._intervals.interval_scores(level)).T
        return dict(zip(("prediction", "lower", "upper"), columns, strict=True))

    def _set_fit(self, fit: FittedCascade, record: dict[str, Any], pairs: np.ndarray) -> None:
        super()._set_fit(fit, record, pairs)
        self.base_ = fit.base.regressor if fit.base else None
        self.n_hidden_layers_ = int(record["n_hidden_layers"])
        self.held_out_ = pd.DataFrame(self._pairs, columns=["actual", "predicted"])

    def _try_out(self, row: EncodedRows) -> None:
        self._fit.predict_chunk(row, self._intervals.interval_scores(self.default_level))
