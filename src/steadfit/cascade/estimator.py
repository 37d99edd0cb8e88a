"""The cascade as a scikit-learn regressor."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.dataset import Dataset, read_dataset
from steadfit.cascade.data.features import some_rows
from steadfit.cascade.evaluation.summary import summarise
from steadfit.cascade.pipeline import train
from steadfit.cascade.progress import with_progress
from steadfit.cascade.serving.new_rows import beyond_the_data, column_warnings
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.serving.state import from_state, to_state
from steadfit.cascade.settings import CascadeSettings
from steadfit.core.archive import State, checked_array
from steadfit.core.compute.threads import one_blas_thread, thread_count, threads
from steadfit.core.data.inputs import by_parts, open_table
from steadfit.core.data.origin import reading_findings
from steadfit.core.familiar import RangeJudge
from steadfit.core.findings import emit
from steadfit.core.model import Regressor
from steadfit.core.settings import check_level
from steadfit.core.summary import Summary

_PLOTTED_ROWS = 2_000


class CascadeRegressor(Regressor):
    """Predicts a column from the others, with no tuning, and measures its own error.

    Boosted trees, extra trees, and linear and kernel models are trained on folds and blended.
    Hidden layers then boost what the blend leaves over, for as long as held-out error falls.

    Parameters
    ----------
    effort : {"fast", "good", "best"}, default "good"
        How many nodes are trained, and how finely.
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
        The most hidden layers: by default 3, or 10 in the published recipe.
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
    archive_version = 2
    default_level = 0.9

    def __init__(
        self,
        effort: str = "good",
        *,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the cascade, and score it on held-out rows.

        Parameters
        ----------
        X : table
            A DataFrame, an array, a dict of columns, a PyArrow dataset or a Dask table.
        y : str or array of shape (n_rows,)
            The target: the name of a column of X, or one value a row.
        sample_weight : str or array of shape (n_rows,), optional
            How much each row counts, in the fit and in the score.
        groups : str or array of shape (n_rows,), optional
            Rows with one label are held out together. A splitter in `cv` is given them too.

        Returns
        -------
        CascadeRegressor
            This model, fitted.
        """
        settings = CascadeSettings.of(self.get_params(deep=False))
        budget = Budget.of(settings.time_limit)
        table = open_table(X, y)
        data = read_dataset(table, y, sample_weight, groups, settings, thread_count(self.n_jobs))
        with one_blas_thread(), table.workers(self.n_jobs) as pool, with_progress(pool) as workers:
            result = train(data, settings, workers, budget)

        fit = result.fit
        wanted = {*fit.encoding.names, *(fit.base.columns if fit.base else ())}
        used = [name for name in data.frame.columns if name in wanted]
        self._remember_columns(data.frame.columns, used, data.named)
        self._judge = _range_judge(fit, data)
        self.oof_prediction_ = result.held_out
        pairs = np.column_stack([data.y, result.held_out[data.kept]])
        pairs = pairs[~np.isnan(pairs[:, 1])]
        self._keep(fit, result.account, pairs[some_rows(len(pairs), _PLOTTED_ROWS)])
        self._report([*reading_findings(table.head, [*used, data.target]), *result.findings])
        return self

    @by_parts
    def predict(self, X: Any) -> np.ndarray:
        """Predict the target.

        Parameters
        ----------
        X : table
            New rows. Columns are matched by name, if they have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            One prediction for each row.
        """
        return self._predict(self._checked(X), None)[:, 0]

    @by_parts
    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Predict a range for the target.

        Parameters
        ----------
        X : table
            New rows. Columns are matched by name, if they have names.
        level : float, default 0.9
            The share of new rows whose target should lie between its bounds.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            Each row's lower and upper bound.
        """
        check_level(level)
        return self._predict(self._checked(X), level)[:, 1:]

    def summary(self) -> Summary:
        """Describe the fit.

        Returns
        -------
        Summary
            The held-out error beside the baselines', the layers, the nodes and the importances.
        """
        check_is_fitted(self)
        return summarise(self._account, self.base_, self.findings_)

    @property
    def fitted(self) -> FittedCascade:
        return self._fit

    def _warn_of_columns(self, frame: pd.DataFrame) -> None:
        emit(column_warnings(self._fit.encoding, self._account["importance"], frame), 7)

    def _checked(self, X: Any) -> pd.DataFrame:
        frame = self.select_inputs(X)
        self._warn_of_columns(frame)
        if self.base_ is None:  # Going beyond the data is what a base is for.
            emit(beyond_the_data(self._fit.encoding.measures(self._account["time"]), frame), 6)
        return frame

    def _predict(self, frame: pd.DataFrame, level: float | None) -> np.ndarray:
        with threads(self.n_jobs) as workers:
            return self._fit.predict(frame, workers, level)

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        self._warn_of_columns(frame)
        columns = self._predict(frame, level).T
        return dict(zip(("prediction", "lower", "upper"), columns, strict=True))

    def _keep(self, fit: FittedCascade, account: dict[str, Any], held_out: np.ndarray) -> None:
        self._fit, self._account = fit, account
        self.base_ = fit.base.regressor if fit.base else None
        self.n_hidden_layers_ = int(account["n_hidden_layers"])
        self.held_out_ = pd.DataFrame(held_out, columns=["actual", "predicted"])
        shares = account["importance"]
        self.feature_importances_ = np.array([shares.get(c, 0.0) for c in self._given_columns])

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if not isinstance(self.cv, Integral):  # Folds belong to one table, and the fit is done.
            settings["cv"] = None
        if self.categorical is not None:
            settings["categorical"] = CascadeSettings.of(settings).categorical
        return settings

    def _fitted_state(self) -> State:
        held_out = self.held_out_.to_numpy()
        return {"fit": to_state(self._fit), "account": self._account, "held_out": held_out}

    def _pickled_extras(self) -> State:
        return {"oof": self.oof_prediction_} if hasattr(self, "oof_prediction_") else {}

    def _restore(self, state: State, version: int) -> None:
        fit = from_state(state["fit"])
        self._keep(fit, state["account"], checked_array(state["held_out"], (None, 2)))
        if "oof" in state:
            self.oof_prediction_ = state["oof"]
        # Pieces that do not fit together fail here, and not in the middle of the user's work.
        fit.of_chunk(self.default_level, (np.zeros((1, len(fit.encoding.levels))), np.zeros(1)))
        summarise(self._account, self.base_, [])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def _range_judge(fit: FittedCascade, data: Dataset) -> RangeJudge:
    """Of the numbers and categories that the model uses. A later time alone is not unfamiliar."""
    categories = fit.encoding.categories
    measures = [column.name for column in fit.encoding.measures(data.time)]
    return RangeJudge.of(data.frame[[*measures, *categories]], categories)
