"""The cascade as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from steadfit.cascade.data.classes import codes_among, is_labelled
from steadfit.cascade.model import CascadeModel
from steadfit.cascade.objectives.conformal import ConformalSets
from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade
from steadfit.core.data.arrow import TEXT
from steadfit.core.data.inputs import by_parts
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.model import named_column
from steadfit.core.settings import check_level
from steadfit.core.text import listed, quoted


class CascadeClassifier(ClassifierMixin, CascadeModel):
    """Predicts a row's class and how likely each is, with no tuning, and measures its own error.

    The nodes of `CascadeRegressor` are trained and blended for the least log loss, and their
    probabilities are then calibrated on held-out rows.

    Parameters
    ----------
    effort : {"fast", "good", "best"}, default "good"
        How many nodes are trained, and how finely.
    recipe : {"default", "linear"}, default "default"
        "linear" is logistic regression alone, as a baseline that takes the same tables.
    monotone : dict, optional
        For two classes. As a column with 1 rises, the probability of the second class never falls.
        With -1 it never rises.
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
    random_state : int, Generator, RandomState or None, default 0
        The seed of the folds and of every node.
    n_jobs : int, optional
        Threads to use, by default one for each core. The result does not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in order.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each input column's share of the log loss that shuffling adds on held-out rows.
    oof_proba_ : ndarray of shape (n_rows, n_classes)
        Each training row's probabilities by models that never saw it, or NaN. It is not saved.
    held_out_ : DataFrame
        `actual`, `predicted` and each class's probability, for at most 2,000 of those rows.
    findings_ : list of Finding
        What the fit has to say about itself, with the warnings first.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if the table had any.
    """

    archive_kind = "classifier"
    _oof_name = "oof_proba_"

    def __init__(
        self,
        effort: str = "good",
        *,
        recipe: str = "default",
        monotone: Mapping[str | int, int] | None = None,
        categorical: Sequence[str | int] | None = None,
        group: str | None = None,
        time: str | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        sample: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.effort = effort
        self.recipe = recipe
        self.monotone = monotone
        self.categorical = categorical
        self.group = group
        self.time = time
        self.cv = cv
        self.time_limit = time_limit
        self.sample = sample
        self.random_state = random_state
        self.n_jobs = n_jobs

    @by_parts
    def predict(self, X: Any) -> np.ndarray:
        """Predict the most likely class.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            One of `classes_` for each row.
        """
        chosen = self._predict(X).argmax(axis=1)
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
        """Predict a set of plausible classes.

        Parameters
        ----------
        X : table, dict or Series
            New rows, or one. Columns are matched by name, if they have names.
        level : float, default 0.9
            The share of new rows whose class should be in their set. If the model is right more
            often than that, the rows that it is least sure of get an empty set.

        Returns
        -------
        ndarray of bool, shape (n_rows, n_classes)
            Whether each of `classes_` is in the row's set.
        """
        check_level(level)
        return self._plausible(self._predict(X), level)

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
            Shapley value. A row adds up to its probability.
        """
        self._checked_fit()
        if of is None:
            return self._explain(X, 1 if len(self.classes_) == 2 else None)
        if (code := int(codes_among(pd.Series([of]), self.classes_)[0])) < 0:
            raise SteadfitError(f"of= must be one of {listed(self._names)}, not {quoted(of)}.")
        return self._explain(X, code)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of rows whose class is predicted.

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
        chosen = self.predict_proba(X).argmax(axis=1)
        actual, weights = (
            named_column(X, given, role) if isinstance(given, str) else given
            for given, role in ((y, "the target"), (sample_weight, "`sample_weight=`"))
        )
        actual = as_column(actual, len(chosen), "y")
        counts = is_labelled(actual) * (1.0 if weights is None else np.asarray(weights, float))
        return float(np.average(codes_among(actual, self.classes_) == chosen, weights=counts))

    @property
    def _names(self) -> list[str]:
        return list(self._record["classes"])

    def _plausible(self, probabilities: np.ndarray, level: float) -> np.ndarray:
        return probabilities >= cast(ConformalSets, self._fit.intervals).threshold(level)

    def _columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        return {f"p({name})": own for name, own in zip(self._names, probabilities.T, strict=True)}

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        self._warn_of_columns(frame)
        probabilities = self._predict_frame(frame)
        sets, own = np.unique(self._plausible(probabilities, level), axis=0, return_inverse=True)
        texts = [" | ".join(np.compress(chosen, self._names)) for chosen in sets]
        return {
            "prediction": self.classes_[probabilities.argmax(axis=1)],
            **self._columns(probabilities),
            "plausible": pd.array(texts, dtype=TEXT)[own.ravel()],
        }

    def _set_fit(self, fit: FittedCascade, record: dict[str, Any], pairs: np.ndarray) -> None:
        super()._set_fit(fit, record, pairs)
        self.classes_ = np.asarray(self._labels)
        codes, probabilities = self._pairs[:, 0].astype(int), self._pairs[:, 1:]
        own = {
            "actual": self.classes_[codes],
            "predicted": self.classes_[probabilities.argmax(axis=1)],
        }
        self.held_out_ = pd.DataFrame(own | self._columns(probabilities))

    def _try_out(self, row: EncodedRows) -> None:
        self._columns(self._plausible(self._fit.predict_chunk(row), self.default_level))
