"""What the cascade's regressor and classifier share: fitting, new rows, explaining and saving."""

from copy import copy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from steadfit.cascade.budget import Budget
from steadfit.cascade.checked import CheckedSettings
from steadfit.cascade.data.dataset import Dataset, dense, read_dataset
from steadfit.cascade.data.features import some_rows
from steadfit.cascade.evaluation.summary import summarise
from steadfit.cascade.pipeline import train
from steadfit.cascade.progress import with_progress
from steadfit.cascade.serving.distillation import DistillationSet, distil
from steadfit.cascade.serving.new_rows import column_warnings, extrapolation_warnings
from steadfit.cascade.serving.one_row import encode_one_row, is_one_row
from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade
from steadfit.cascade.serving.shapley import shapley_values
from steadfit.cascade.state import from_state, to_state
from steadfit.core.archive import State, checked_array
from steadfit.core.compute.threads import one_blas_thread, thread_count, threads
from steadfit.core.data.columns import unused_name
from steadfit.core.data.inputs import open_table
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.estimator import Estimator
from steadfit.core.familiar import RangeJudge
from steadfit.core.findings import emit
from steadfit.core.model import Supervised
from steadfit.core.summary import Summary

_PLOTTED_ROWS = 2_000


class CascadeModel(Supervised, Estimator):
    """A subclass has the settings, and the methods that give predictions their form."""

    default_level = 0.9
    #: The attribute for the training rows' held-out predictions.
    _oof_name: ClassVar[str]

    cv: Any
    categorical: Any
    n_jobs: int | None
    #: What `compact` teaches from. Only a model that was fitted here, or pickled, has it.
    _distillation: DistillationSet | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the cascade, and score it on held-out rows.

        Parameters
        ----------
        X : table
            A DataFrame, an array, a sparse matrix, a dict of columns, a PyArrow dataset or a Dask
            table.
        y : str or array of shape (n_rows,)
            The target: the name of a column of X, or one value a row.
        sample_weight : str or array of shape (n_rows,), optional
            How much each row counts, in the fit and in the score.
        groups : str or array of shape (n_rows,), optional
            Rows with one label are held out together. A splitter in `cv` is given them too.

        Returns
        -------
        CascadeRegressor or CascadeClassifier
            This model, fitted.
        """
        settings = CheckedSettings.of(self.get_params(deep=False))
        budget = Budget.of(settings.time_limit)
        table = open_table(dense(X), y)
        data = read_dataset(table, y, sample_weight, groups, settings, thread_count(self.n_jobs))
        with one_blas_thread(), table.workers(self.n_jobs) as pool, with_progress(pool) as workers:
            result = train(data, settings, workers, budget)

        fit = result.fit
        wanted = {*fit.encoding.names, *fit.raw_columns}
        used = [name for name in data.frame.columns if name in wanted]
        self._remember_columns(data.frame.columns, used, data.named)
        self._judge, self._distillation = _range_judge(fit, data), result.distillation
        self._labels = data.classes
        setattr(self, self._oof_name, result.held_out)
        pairs = np.column_stack([data.y, result.held_out[data.kept]])
        self._set_fit(fit, result.record, pairs[~np.isnan(pairs[:, 1])])
        self._report([*reading_findings(table.head, [*used, data.target]), *result.findings])
        return self

    def compact(self) -> Self:
        """Teach one small model to answer as this cascade does.

        It predicts many times faster, and can be exported. Its summary says how much accuracy it
        gave up, on rows that neither it nor its teacher had seen.

        Returns
        -------
        CascadeRegressor or CascadeClassifier
            A new model with the same methods. This one is unchanged.

        Raises
        ------
        SteadfitError
            If this model was opened from a file, which does not hold the rows to teach on.
        """
        check_is_fitted(self)
        small = copy(self)
        if "compact" in self._record:
            return small
        if self._distillation is None:
            raise SteadfitError(
                "A model file does not hold the rows that a compact model is taught on. Fit "
                "again, and make it compact before it is saved."
            )
        if not self._fit.encoding.columns:
            raise SteadfitError("The model uses no column, so there is nothing to make compact.")
        with threads(self.n_jobs) as workers:
            small._set_fit(*distil(self._fit, self._record, self._distillation, workers))
        small._distillation, small.findings_ = None, list(self.findings_)
        if hasattr(small, self._oof_name):
            delattr(small, self._oof_name)
        return small

    def summary(self) -> Summary:
        """Describe the fit.

        Returns
        -------
        Summary
            The held-out error beside the baselines', the layers, the nodes and the importances.
        """
        check_is_fitted(self)
        base = self._fit.base
        return summarise(self._record, base.regressor if base else None, self.findings_)

    @property
    def fitted(self) -> FittedCascade:
        return self._fit

    def select_inputs(self, X: Any) -> pd.DataFrame:
        if is_one_row(X):
            X = pd.DataFrame([dict(X.items())], [X.name or 0] if isinstance(X, pd.Series) else None)
        return super().select_inputs(dense(X) if issparse(X) else X)

    def _warn_of_columns(self, frame: pd.DataFrame, stacklevel: int = 7) -> None:
        emit(column_warnings(self._fit.encoding, self._record["importance"], frame), stacklevel)

    def _predict(self, X: Any, score_quantiles: np.ndarray | None = None) -> np.ndarray:
        """`FittedCascade.predict` for any input, with the warnings that it calls for."""
        fit = self._checked_fit()
        if row := encode_one_row(fit, X, self._given_columns):
            return fit.predict_chunk(row, score_quantiles)
        frame = self.select_inputs(X)
        self._warn_of_columns(frame)
        if fit.base is None:  # Going beyond the data is what a base is for.
            emit(extrapolation_warnings(fit.encoding.measures(self._record["time"]), frame), 6)
        return self._predict_frame(frame, score_quantiles)

    def _checked_fit(self) -> FittedCascade:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own test is slow beside one row
            check_is_fitted(self)
        return self._fit

    def _predict_frame(
        self, frame: pd.DataFrame, score_quantiles: np.ndarray | None = None
    ) -> np.ndarray:
        with threads(self.n_jobs) as workers:
            return self._fit.predict(self._fit.encode(frame), workers, score_quantiles)

    def _explain(self, X: Any, output: int | None) -> pd.DataFrame:
        frame = self.select_inputs(X)
        with threads(self.n_jobs) as workers:
            baseline, shares = shapley_values(self._fit, frame, output, workers)
        columns = {name: shares.get(name, 0.0) for name in self._given_columns}
        return pd.DataFrame({unused_name("baseline", columns): baseline, **columns}, frame.index)

    def _set_fit(self, fit: FittedCascade, record: dict[str, Any], pairs: np.ndarray) -> None:
        """`pairs` has the actual value and then the prediction, for rows that were held out."""
        self._fit, self._record = fit, record
        self._pairs = pairs[some_rows(len(pairs), _PLOTTED_ROWS)]
        shares = record["importance"]
        self.feature_importances_ = np.array([shares.get(c, 0.0) for c in self._given_columns])

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if not isinstance(self.cv, Integral):  # Folds belong to one table, and the fit is done.
            settings["cv"] = None
        if self.categorical is not None:
            settings["categorical"] = CheckedSettings.of(settings).categorical
        return settings

    def _fitted_state(self) -> State:
        own = {"account": self._record, "held_out": self._pairs, "classes": self._labels}
        return {"fit": to_state(self._fit), **own}

    def _pickled_extras(self) -> State:
        return {"oof": getattr(self, self._oof_name, None), "lesson": to_state(self._distillation)}

    def _restore(self, state: State, version: int) -> None:
        fit, self._labels = from_state(state["fit"]), state.get("classes")
        self._set_fit(fit, state["account"], checked_array(state["held_out"], (None, None)))
        self._distillation = from_state(state.get("lesson"))
        if state.get("oof") is not None:
            setattr(self, self._oof_name, state["oof"])
        # Pieces that do not fit together fail here, and not in the middle of the user's work.
        row = np.zeros((1, len(fit.encoding.levels)), dtype=np.float32)
        self._try_out(EncodedRows(row, None, np.ones(1) if fit.exposure else None))
        summarise(self._record, None, [])

    def _try_out(self, row: EncodedRows) -> None:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


def _range_judge(fit: FittedCascade, data: Dataset) -> RangeJudge:
    """Of the numbers and categories that the model uses. A later time alone is not unfamiliar."""
    categories = fit.encoding.categories
    measures = [column.name for column in fit.encoding.measures(data.time)]
    return RangeJudge.of(data.frame[[*measures, *categories]], categories)
