"""What every Steadfit model does in the same way: findings, columns, display and saving."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cache
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from steadfit.core.archive import State, write_archive
from steadfit.core.data.arrow import TEXT
from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import as_frame, find_column, has_names, select
from steadfit.core.data.dependence import RowDependence
from steadfit.core.data.inputs import by_parts, open_table
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.findings import Finding, emit, warning, warnings_first
from steadfit.core.messages import setting
from steadfit.core.novelty import RangeDetector, reason_counts, unfamiliar_findings
from steadfit.core.novelty.detector import (
    LazyDetector,
    NoveltyDetector,
    defer_detector,
    pack_detector,
    unpack_detector,
)
from steadfit.core.settings import check_level
from steadfit.core.summary import Summary
from steadfit.core.text import counted

_LATE_START = "the inputs begin at a later time than they did in the fit"


class Model:
    """The base of every model. Its `fit` must call `_remember_columns`, and end with `_report`."""

    archive_kind: ClassVar[str]
    archive_version: ClassVar[int] = 5

    findings_: list[Finding]
    n_features_in_: int
    #: The input columns that were given to `fit`, and the subset that the model uses.
    _given_columns: list[str]
    _used_columns: list[str]
    _named: bool
    #: The constructor's arguments as they were at the fit. `set_params` changes only the next fit.
    fitted_settings_: State

    @property
    def used_columns(self) -> list[str]:
        """The columns that a prediction needs."""
        return self._used_columns

    @property
    def row_dependence(self) -> RowDependence | None:
        """How a row's result depends on other rows, or None if a table may be split at will."""
        return None

    def row_dependence_in(self, head: pd.DataFrame, target: str | None) -> RowDependence | None:
        """Return the `row_dependence` of a fit to a table with these columns, before that fit."""
        return None

    def summary(self) -> Summary:
        """Return the fit's results and findings.

        Returns
        -------
        Summary
            A dict of plain data, fit for JSON, which prints as text in a terminal and as tables
            in a notebook.
        """
        raise NotImplementedError

    def predict_table(self, X: Any) -> pd.DataFrame:
        """Return a table of the model's results, with one row for each row of X."""
        raise NotImplementedError

    def _fitted_state(self) -> State:
        """Return all that the subclass learned in `fit`, as an archive's plain state."""
        raise NotImplementedError

    def _pickled_extras(self) -> State:
        """Return state that a pickle keeps but a saved file must not, such as training rows."""
        return {}

    def _restore(self, state: State, version: int) -> None:
        """Restore what `_fitted_state` returned. Settings, columns and findings are already set."""
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the fitted model to a file that `steadfit.load` opens.

        Parameters
        ----------
        path : str or path-like
            The file to write. It appears only when it is complete.

        Raises
        ------
        SteadfitError
            If the file cannot be written, or the model holds code, such as a Python function.
        """
        self._require_fit()
        write_archive(path, self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "findings_")

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    @classmethod
    @cache
    def _argument_names(cls) -> list[str]:
        parameters = signature(cls).parameters.values()
        return sorted(one.name for one in parameters if one.kind != one.VAR_KEYWORD)

    def _arguments(self) -> State:
        """Return the constructor's arguments as they are now."""
        return {name: getattr(self, name) for name in self._argument_names()}

    def _as_fitted(self) -> Self:
        """Return a shallow copy with the settings of the fit, undoing any later `set_params`."""
        duplicate = copy(self)
        vars(duplicate).update(self.fitted_settings_)
        return duplicate

    def _remember_columns(self, given: Sequence[str], used: Sequence[str], named: bool) -> None:
        self._given_columns, self._used_columns, self._named = list(given), list(used), named
        self.n_features_in_ = len(given)
        if named:
            self.feature_names_in_ = np.array(given, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _remember_settings(self) -> None:
        """Record the fit's settings in `fitted_settings_`, copying the mutable values."""
        self.fitted_settings_ = self._arguments()
        for name, value in self.fitted_settings_.items():
            if isinstance(value, dict | list | np.ndarray) or hasattr(value, "set_params"):
                self.fitted_settings_[name] = copy(value)

    def _report(self, findings: Iterable[Finding]) -> None:
        """Store the findings, which marks the model as fitted, and emit the warnings."""
        self._remember_settings()
        self.findings_ = warnings_first(findings)
        emit(self.findings_, stacklevel=4)

    def select_inputs(self, X: Any) -> pd.DataFrame:
        """Return the columns that the model uses, by name if X has names, or else by position."""
        self._require_fit()
        frame = as_frame(X, n_columns=self.n_features_in_)
        if has_names(X) and (self._named or set(self.used_columns) <= set(frame.columns)):
            return select(frame, self.used_columns, self._given_columns)
        for names in (self._given_columns, self.used_columns if self._named else []):
            if frame.shape[1] == len(names):
                return select(frame.set_axis(names, axis=1), self.used_columns)
        raise SteadfitError(
            f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
            f"{self.n_features_in_} features as input."
        )

    def _saved_settings(self) -> State:
        """Return the constructor's arguments, with None in place of a random generator."""
        settings = self._arguments()
        if isinstance(settings.get("random_state"), np.random.RandomState | np.random.Generator):
            settings["random_state"] = None
        return settings

    def to_state(self) -> State:
        if not self.__sklearn_is_fitted__():  # An unfitted model may be another model's `base`.
            return {"settings": self._saved_settings()}
        model = self._as_fitted()
        return {"settings": model._saved_settings(), **model._learned_state()}

    def _learned_state(self) -> State:
        return {
            "columns": {
                "given": self._given_columns,
                "used": self.used_columns,
                "named": self._named,
            },
            "findings": [finding.to_state() for finding in self.findings_],
            "fit": self._fitted_state(),
        }

    @classmethod
    def from_state(cls, state: State, version: int) -> Self:
        model = cls(**state["settings"])
        if "fit" in state:
            model._remember_columns(**state["columns"])
            model._remember_settings()
            model.findings_ = [Finding.from_state(finding) for finding in state["findings"]]
            model._restore(state["fit"], version)
        return model

    def __getstate__(self) -> State:
        """Return the archive's state, so that a pickle still opens after internal classes change.

        Unlike an archive, a pickle also keeps the current settings and any attached attributes.
        """
        learned: State = {}
        if self.__sklearn_is_fitted__():
            model = self._as_fitted()
            learned = model._learned_state() | {"settings": self.fitted_settings_}
            learned["fit"] |= model._pickled_extras()
        parts = {"judge": pack_detector(learned.pop("judge"))} if "judge" in learned else {}
        settings = self._arguments()
        return {
            "archive_version": self.archive_version,
            "state": learned,
            "parts": parts,
            "settings": settings,
            "attached": {
                name: value
                for name, value in vars(self).items()
                if name not in settings and self._is_attached(name)
            },
        }

    def __setstate__(self, pickled: State) -> None:
        if pickled["archive_version"] > self.archive_version:
            raise SteadfitError("This pickle was made by a newer Steadfit. Upgrade to open it.")
        parts = {key: unpack_detector(*packed) for key, packed in pickled["parts"].items()}
        state = {"settings": pickled["settings"], **pickled["state"], **parts}
        self.__dict__.update(vars(self.from_state(state, pickled["archive_version"])))
        self.__dict__.update(pickled["settings"] | pickled["attached"])

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def _is_attached(self, name: str) -> bool:
        """Return whether to pickle an attribute as is: a user's, subclass's or scikit-learn's."""
        subclassed = not type(self).__module__.startswith("steadfit.")
        ours = name.startswith("_") or name.endswith("_")
        return subclassed or not ours or name.startswith(("_sklearn", "_metadata_request"))


class Supervised(Model):
    """A model that predicts a target column. A subclass's `fit` also calls `_learn_inputs`."""

    #: The level of `lower` and `upper` in `predict_table`.
    default_level: ClassVar[float] = 0.95

    _novelty: LazyDetector

    @property
    def novelty_detector(self) -> NoveltyDetector:
        """The detector of rows that are unlike the training rows. It is fitted on first use."""
        return self._novelty.get()

    def _learn_inputs(
        self,
        ranges: RangeDetector | Callable[[], RangeDetector],
        inputs: np.ndarray | pd.DataFrame,
        subjects: np.ndarray | None = None,
    ) -> None:
        """Keep a sample of the inputs, so that the novelty detector can be fitted on first use.

        `ranges` checks each column alone; a function that returns it is called on first use.
        `inputs` holds the training rows: a frame with the `numeric_columns` of `ranges`, or an
        array (n, d) of just those columns. The sample is dropped once the detector is fitted.
        `subjects` gives one number to the rows that repeat each other.
        """
        self._novelty = defer_detector(ranges, inputs, getattr(self, "n_jobs", None), subjects)

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        """Return the prediction and uncertainty columns for a frame from `select_inputs`."""
        raise NotImplementedError

    def _reasons(self, frame: pd.DataFrame) -> np.ndarray:
        """Return why each row of a frame from `select_inputs` is unfamiliar, or "" if it is not."""
        return self.novelty_detector.reasons(frame)

    def missing_history(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Return which rows from `select_inputs` lack earlier inputs, or None if none can.

        Rows that lack their doses are refused.
        """
        return None

    def _warn_of_missing_history(self, frame: pd.DataFrame, stacklevel: int) -> None:
        if (is_late := self.missing_history(frame)) is not None and is_late.any():
            message = (
                f"The prediction of {counted(is_late.sum(), 'row')} may be wrong, as {_LATE_START}"
                ", and a model keeps no inputs from its fit. Add the earlier rows."
            )
            emit([warning("late_start", message, rows=frame.index[is_late])], stacklevel + 1)

    @by_parts
    def predict_table(self, X: Any, level: float | None = None) -> pd.DataFrame:
        """Return each row's prediction, with its interval and whether to trust it.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            The rows. Named columns are found by name, in any order.
        level : float, optional
            The share of new observations that the intervals should hold. By default, 0.95 for a
            formula and 0.9 for a cascade.

        Returns
        -------
        DataFrame
            The columns `prediction`, `lower` and `upper`; `unfamiliar`, which is true for a row
            unlike the training rows; and `unfamiliar_reason`, which says in what way. In place of
            the bounds, a classifier gives each class's probability and the `plausible` classes.
        """
        frame = self.select_inputs(X)
        level = self.default_level if level is None else level
        check_level(level)
        table = pd.DataFrame(self._prediction_columns(frame, level), index=frame.index)
        reasons = self._reasons(frame)
        if (is_late := self.missing_history(frame)) is not None:
            reasons = np.where(is_late, _LATE_START, reasons)
        table["unfamiliar"] = reasons != ""
        table["unfamiliar_reason"] = pd.array(reasons, dtype=TEXT)
        emit(unfamiliar_findings(reason_counts(table["unfamiliar_reason"]), len(table)), 4)
        return table

    def _learned_state(self) -> State:
        return super()._learned_state() | {"judge": self.novelty_detector}

    @classmethod
    def from_state(cls, state: State, version: int) -> Self:
        model = super().from_state(state, version)
        if "fit" in state:
            if not isinstance(state["judge"], NoveltyDetector):
                raise ValueError("the record of the training rows is missing")
            model._novelty = LazyDetector(state["judge"])
        return model


class Regressor(Supervised):
    """A model that predicts a numeric target."""

    predict: Callable[..., Any]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the target's variance that the predictions explain.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            The rows to predict.
        y : array-like of shape (n,) or str
            The observed values, or the name of their column in X. As in `fit`, a row with an
            empty cell in that column does not count.
        sample_weight : array-like of shape (n,) or str, optional
            A weight for each row, or the name of their column in X.

        Returns
        -------
        float
            1 for perfect predictions, 0 for those no better than the mean, and less for worse.
        """
        from sklearn.metrics import r2_score  # slow to import, and seldom needed

        predicted = np.asarray(self.predict(X))
        if isinstance(sample_weight, str):
            sample_weight = numbers(named_column(X, sample_weight, setting("sample_weight")))
        if isinstance(y, str):
            y = numbers(named_column(X, y, "the target"))
            counts = ~np.isnan(y)
            y, predicted = y[counts], predicted[counts]
            sample_weight = None if sample_weight is None else np.asarray(sample_weight)[counts]
        if n_missing := np.isnan(predicted).sum():
            raise SteadfitError(
                f"There is no prediction for {counted(n_missing, 'row')}, so there is no score. "
                "Leave out the rows in which `predict` gives NaN."
            )
        return float(r2_score(y, predicted, sample_weight=sample_weight))


def named_column(X: Any, name: str, role: str) -> pd.Series:
    """Return a whole column of any table. `role`, such as "the target", is for an error."""
    table = open_table(X)
    found = find_column(name, table.head, role)
    return pd.concat([part[found] for part in table.parts()])
