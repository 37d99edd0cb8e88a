"""The cascade as a scikit-learn regressor and as a classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from steadfit.cascade.data.dataset import codes_among, is_labelled, read_dataset
from steadfit.cascade.forecasting.future import Future
from steadfit.cascade.forecasting.table import ForecastTable
from steadfit.cascade.model import CascadeModel
from steadfit.cascade.objectives.classification import MulticlassObjective
from steadfit.cascade.pipeline import require_future
from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade
from steadfit.cascade.settings import ClassifierSettings
from steadfit.core.data.arrow import TEXT
from steadfit.core.data.columns import unused_name
from steadfit.core.data.inputs import by_parts, open_table
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.estimator import RegressionEstimator
from steadfit.core.findings import Finding, emit, quietly
from steadfit.core.messages import setting
from steadfit.core.model import named_column
from steadfit.core.settings import check_count, check_level
from steadfit.core.text import listed, quoted


@dataclass(eq=False, repr=False, kw_only=True)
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
    group : str or list of str, optional
        One or more columns, such as the patient, whose groups are held out whole. With `time`,
        each group is a series that goes on.
    time : str, optional
        A column of dates or numbers. Each held-out row is predicted from earlier ones alone.
    cv : int, splitter or list of (train, test) positions, optional
        The number of folds, or the folds themselves. Without this, `group` or `time`, the table's
        repeated subjects and dates are found, and held out as well as random rows.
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
        Each input column's share of the error that shuffling adds on held-out rows. Tied columns
        divide one share evenly.
    oof_prediction_ : ndarray of shape (n_rows,)
        Each training row's prediction by models that never saw it, or NaN. It is not saved.
    held_out_ : DataFrame
        `actual` and `predicted` for at most 2,000 of those rows. In a loaded model it is empty.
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

    loss: str = "squared"
    exposure: str | None = None
    base: Any = None
    nodes: Sequence[Any] | None = None
    allow_negative: bool = False
    n_nodes: int | None = None
    subspace: int | None = None
    epsilon: float | None = None
    max_layers: int | None = None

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
        """Predict a range for the target, which is a conformal prediction interval.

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
        return _around_prediction(self._predict(X, _tails(level)))[:, 1:]

    @by_parts
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> np.ndarray:
        """Predict the values that the target will stay below, with given probabilities.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.
        quantiles : list of float, default (0.1, 0.5, 0.9)
            The probabilities, each between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            In the order given. A higher probability never has a lower value.
        """
        levels = np.atleast_1d(quantiles)
        numeric = levels.ndim == 1 and levels.dtype.kind == "f" and len(levels)
        if not numeric or not ((levels > 0) & (levels < 1)).all():
            raise SteadfitError(
                "The quantiles must be numbers between 0 and 1, such as [0.1, 0.5, 0.9], not "
                f"{quoted(quantiles)}."
            )
        return self._predict(X, levels.astype(float))[:, 1:]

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
            Shapley value, in the target's units. A row adds up to its prediction. Tied columns
            divide one value evenly.
        """
        return self._explain(X, 0)

    def forecast(self, horizon: int, future: Any = None, level: float = 0.9) -> pd.DataFrame:
        """Forecast each series for the steps after the table's last time. It needs `time`.

        Parameters
        ----------
        horizon : int
            How many steps to forecast, such as months if the table is monthly.
        future : table, optional
            Later values of columns such as a price, with any of the time and the `group` columns
            to say where they hold. The training table's later rows with an empty target do the
            same. A column that is constant in a series, or follows from the time, needs neither.
        level : float, default 0.9
            The share of the values that should lie between their bounds.

        Returns
        -------
        DataFrame
            A row for each series and step: the `group` columns, the time as the table wrote it,
            `prediction`, `lower` and `upper`. A series that has ended is left out, with a warning.
        """
        result = self.forecast_table(horizon, future, level)
        emit(result.findings)
        return result.table

    def forecast_table(self, horizon: int, future: Any = None, level: float = 0.9) -> ForecastTable:
        """Return what `forecast` does as a result with a summary, which a report can be made of."""
        known = self.future
        check_count(setting("horizon"), horizon)
        check_level(level)
        forecaster = self._fit.forecaster
        needed = forecaster.layout.others if forecaster else known.unknown
        rows, ended = known.rows(horizon, None if future is None else known.read(future), needed)
        with quietly():
            results = self._prediction_columns(self.select_inputs(rows), level)
        table = rows[known.keys].assign(**{known.time: known.spelling.write(rows[known.time])})
        for name in ("prediction", "lower", "upper"):
            table[unused_name(name, table)] = results[name]
        asked = rows[[name for name in known.unknown if name in needed]]
        findings = [*known.warnings(ended), *self._warnings(asked)]
        return ForecastTable(self, horizon, level, rows, table, findings)

    def require_future(
        self, horizon: int, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> None:
        """Refuse now the arguments of `fit` whose table alone will not give that forecast."""
        settings = self.checked_settings()
        data = read_dataset(open_table(X, y), y, sample_weight, groups, settings)
        require_future(data, settings, horizon)

    @property
    def future(self) -> Future:
        """What is known of the rows to forecast: the series, their calendar and their columns."""
        self._require_fit()
        if self._future:
            return self._future
        if not self.fitted_settings_["time"]:
            fault = "A forecast needs a model that was fitted with " + setting("time")
            raise SteadfitError(fault + ", the column of dates or steps.")
        time = self._record["time"]
        raise SteadfitError(
            f"The model knows of no regular step in {quoted(time)}, as its times lie on no grid or "
            "an earlier Steadfit saved it. Predict rows with the times that you want. Or fit "
            "again, with a row for each hour, day, week or month.",
            columns=[time],
        )

    def update(self, X: Any, y: Any = None) -> Self:
        """Bring a forecast of series up to date with new rows, without training again.

        Parameters
        ----------
        X : table
            Rows that follow those that the model has. They may begin new series.
        y : str or array of shape (n_rows,), optional
            The target, which is by default the column of the same name as in `fit`.

        Returns
        -------
        CascadeRegressor
            This model, whose forecasts now start from the new rows. Its scores are unchanged.
        """
        emit(self._update(X, y))
        return self

    def take_rows(self, X: Any) -> list[Finding]:
        """Do what `update` does, and return its warnings, for a caller that shows them itself."""
        return self._update(X, None)

    def _columns_for(self, rows: EncodedRows, level: float) -> dict[str, np.ndarray]:
        columns = _around_prediction(self._fit.predict(rows, self.n_jobs, _tails(level))).T
        return dict(zip(("prediction", "lower", "upper"), columns, strict=True))

    def _set_fit(self, fit: FittedCascade, record: dict[str, Any], pairs: np.ndarray) -> None:
        super()._set_fit(fit, record, pairs)
        self.base_ = fit.base.regressor if fit.base else None
        self.n_hidden_layers_ = int(record["n_hidden_layers"])
        self.held_out_ = pd.DataFrame(self._pairs, columns=["actual", "predicted"])


def _tails(level: float) -> np.ndarray:
    return np.array([(1 - level) / 2, (1 + level) / 2])


def _around_prediction(values: np.ndarray) -> np.ndarray:
    """Return rows of a prediction and its two bounds, which are widened to include it."""
    predicted, lower, upper = values.T
    return np.column_stack([predicted, np.minimum(lower, predicted), np.maximum(upper, predicted)])


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeClassifier(ClassifierMixin, CascadeModel):
    """Predicts a row's class and how likely each is, with no tuning, and measures its own error.

    The nodes of `CascadeRegressor` are trained and blended for the least log loss, and their
    probabilities are then calibrated on held-out rows.

    Parameters
    ----------
    effort : {"fast", "good", "best"}, default "good"
        How many nodes are trained, and how finely.
    costs : dict, optional
        The cost of missing each class, which is 1 for one that is not named. `predict` then gives
        the answer that costs least on average. The probabilities do not change.
    recipe : {"default", "linear"}, default "default"
        "linear" is logistic regression alone, as a baseline that takes the same tables.
    monotone : dict, optional
        For two classes. As a column with 1 rises, the probability of the second class never falls.
        With -1 it never rises.
    categorical : list of str or int, optional
        The names or positions of columns whose numbers are codes.
    group : str or list of str, optional
        One or more columns, such as the patient, whose groups are held out whole. With `time`,
        each group is a series that goes on.
    time : str, optional
        A column of dates or numbers. Each held-out row is predicted from earlier ones alone.
    cv : int, splitter or list of (train, test) positions, optional
        The number of folds, or the folds themselves. Without this, `group` or `time`, the table's
        repeated subjects and dates are found, and held out as well as random rows.
    time_limit : float, optional
        Seconds after which the fit returns the best model that it has.
    sample : int, optional
        Train on at most this many rows, drawn at random.
    random_state : int, Generator, RandomState or None, default 0
        The seed of the folds and of every node.
    n_jobs : int, optional
        Threads to use, by default one for each core. The result does not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in order.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each input column's share of the log loss that shuffling adds on held-out rows. Tied
        columns divide one share evenly.
    oof_proba_ : ndarray of shape (n_rows, n_classes)
        Each training row's probabilities by models that never saw it, or NaN. It is not saved.
    held_out_ : DataFrame
        `actual`, `predicted` and each class's probability, for at most 2,000 of those rows. In a
        loaded model it is empty.
    findings_ : list of Finding
        What the fit has to say about itself, with the warnings first.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if the table had any.
    """

    archive_kind = "classifier"
    _oof_name = "oof_proba_"
    _settings_class = ClassifierSettings

    costs: Mapping[Any, float] | None = None

    @by_parts
    def predict(self, X: Any) -> np.ndarray:
        """Predict the most likely class or, with `costs`, the answer that costs least.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            One of `classes_` for each row.
        """
        chosen = self._decide(self._predict(X))
        return self.classes_[chosen]

    @by_parts
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict how likely each class is.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Probabilities in the order of `classes_`, which add up to 1 in each row.
        """
        return self._predict(X)

    @by_parts
    def predict_set(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Predict a set of plausible classes, which is a conformal prediction set.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.
        level : float, default 0.9
            The share of each class's new rows whose set should hold it. No set is empty.

        Returns
        -------
        ndarray of bool, shape (n_rows, n_classes)
            Whether each of `classes_` is in the row's set.
        """
        check_level(level)
        return np.hsplit(self._predict(X, np.array([level])), 2)[1].astype(bool)

    @by_parts
    def explain(self, X: Any, of: Any = None) -> pd.DataFrame:
        """Share out each row's probability among its columns.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.
        of : label, optional
            The class whose probability is explained. By default it is the second of two classes,
            and of more, the one that is predicted for the row.

        Returns
        -------
        DataFrame
            `baseline`, the probability for typical training rows, and then each input column's
            Shapley value. A row adds up to its probability. Tied columns divide one value evenly.
        """
        self._require_fit()
        if of is None:
            return self._explain(X, 1 if len(self.classes_) == 2 else None)
        if (code := int(codes_among(pd.Series([of]), self.classes_)[0])) < 0:
            raise SteadfitError(
                setting("of") + f" must be one of {listed(self._names)}, not {quoted(of)}."
            )
        return self._explain(X, code)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, which is the share of rows whose class is predicted.

        Parameters
        ----------
        X : table
            The rows to predict.
        y : array-like of shape (n_rows,) or str
            Their classes, or the name of that column in X. A row without one does not count.
        sample_weight : array-like of shape (n_rows,) or str, optional
            A weight for each row, or the name of their column in X.

        Returns
        -------
        float
            From 0 to 1.
        """
        chosen = self._decide(self.predict_proba(X))
        actual, weights = (
            named_column(X, given, role) if isinstance(given, str) else given
            for given, role in ((y, "the target"), (sample_weight, setting("sample_weight")))
        )
        actual = as_column(actual, len(chosen), "y")
        counts = is_labelled(actual) * (1.0 if weights is None else np.asarray(weights, float))
        return float(np.average(codes_among(actual, self.classes_) == chosen, weights=counts))

    @property
    def _names(self) -> list[str]:
        return list(self._record["classes"])

    def _decide(self, probabilities: np.ndarray) -> np.ndarray:
        return cast(MulticlassObjective, self._fit.objective).decide(probabilities)

    def _probability_columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        return {f"p({name})": own for name, own in zip(self._names, probabilities.T, strict=True)}

    def _columns_for(self, rows: EncodedRows, level: float) -> dict[str, np.ndarray]:
        values = self._fit.predict(rows, self.n_jobs, np.array([level]))
        probabilities, members = np.hsplit(values, 2)
        sets, own = np.unique(members, axis=0, return_inverse=True)
        texts = [" | ".join(np.compress(chosen, self._names)) for chosen in sets]
        return {
            "prediction": self.classes_[self._decide(probabilities)],
            **self._probability_columns(probabilities),
            "plausible": pd.array(texts, dtype=TEXT)[own.ravel()],
        }

    def _set_fit(self, fit: FittedCascade, record: dict[str, Any], pairs: np.ndarray) -> None:
        super()._set_fit(fit, record, pairs)
        self.classes_ = np.asarray(self._labels)
        codes, probabilities = self._pairs[:, 0].astype(int), self._pairs[:, 1:]
        own = {
            "actual": self.classes_[codes],
            "predicted": self.classes_[self._decide(probabilities)],
        }
        self.held_out_ = pd.DataFrame(own | self._probability_columns(probabilities))
