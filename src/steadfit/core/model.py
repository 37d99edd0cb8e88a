"""What every Steadfit model does in the same way: findings, columns, display and saving."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State, write_archive
from steadfit.core.data.columns import as_frame, has_names, select
from steadfit.core.data.inputs import by_parts
from steadfit.core.errors import SteadfitError
from steadfit.core.familiar import Judge, reason_counts, unfamiliar_findings
from steadfit.core.files import PathLike
from steadfit.core.findings import Finding, emit, warnings_first
from steadfit.core.settings import check_level
from steadfit.core.summary import Summary


class Model(BaseEstimator):
    """A subclass's `fit` calls `_remember_columns`, and ends with `_report`."""

    archive_kind: ClassVar[str]
    archive_version: ClassVar[int] = 1

    findings_: list[Finding]
    n_features_in_: int
    #: The columns given to `fit`, without the target, and those of them that the model uses.
    _given_columns: list[str]
    used_columns: list[str]
    _named: bool

    def summary(self) -> Summary:
        """The fit's results as plain data, which prints well in a terminal and a notebook."""
        raise NotImplementedError

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The results as columns, one row for each row of X."""
        raise NotImplementedError

    def _fitted_state(self) -> State:
        """All that the subclass learned in `fit`, as an archive's plain state."""
        raise NotImplementedError

    def _restore(self, state: State, version: int) -> None:
        """The inverse of `_fitted_state`. The settings, columns and findings are already set."""
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the fitted model to a file that `steadfit.load` opens."""
        check_is_fitted(self)
        write_archive(path, self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "findings_")

    def _remember_columns(self, given: Sequence[str], used: Sequence[str], named: bool) -> None:
        self._given_columns, self.used_columns, self._named = list(given), list(used), named
        self.n_features_in_ = len(given)
        if named:
            self.feature_names_in_ = np.array(given, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _report(self, findings: Iterable[Finding]) -> None:
        """Store the findings, which marks the model as fitted, and emit the warnings."""
        self.findings_ = warnings_first(findings)
        emit(self.findings_, stacklevel=4)

    def select_inputs(self, X: Any) -> pd.DataFrame:
        """The columns that the model uses: by name where both tables have names."""
        check_is_fitted(self)
        frame = as_frame(X)
        if has_names(X) and (self._named or set(self.used_columns) <= set(frame.columns)):
            return select(frame, self.used_columns)
        for names in (self._given_columns, self.used_columns if self._named else []):
            if frame.shape[1] == len(names):
                return select(frame.set_axis(names, axis=1), self.used_columns)
        raise SteadfitError(
            f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
            f"{self.n_features_in_} features as input."
        )

    def _saved_settings(self) -> State:
        """The constructor's arguments. A generator's state is not kept: the fit is done."""
        settings = self.get_params(deep=False)
        if isinstance(settings.get("random_state"), np.random.RandomState | np.random.Generator):
            settings["random_state"] = None
        return settings

    def _to_state(self) -> State:
        state = {"settings": self._saved_settings()}
        if not self.__sklearn_is_fitted__():  # a setting of another model, such as its base
            return state
        return {
            **state,
            "columns": {
                "given": self._given_columns,
                "used": self.used_columns,
                "named": self._named,
            },
            "findings": [asdict(finding) for finding in self.findings_],
            "fit": self._fitted_state(),
        }

    @classmethod
    def _from_state(cls, state: State, version: int) -> Self:
        model = cls(**state["settings"])
        if "fit" in state:
            model._remember_columns(**state["columns"])
            model.findings_ = [Finding(**finding) for finding in state["findings"]]
            model._restore(state["fit"], version)
        return model

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return dict(super()._repr_mimebundle_(**options))
        summary = self.summary()
        return {"text/plain": summary.text(), "text/html": summary._repr_html_()}


class Regressor(RegressorMixin, Model):
    """A model of one column. A subclass's `fit` also sets `_judge`, usually a `RangeJudge`."""

    #: The level of `lower` and `upper` in `predict_table`.
    default_level: ClassVar[float] = 0.95

    _judge: Judge

    @property
    def judge(self) -> Judge:
        """What tells rows like the training rows from others. For the packages above a model."""
        return self._judge

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        """`prediction`, `lower` and `upper` for a frame from `select_inputs`. It emits nothing."""
        raise NotImplementedError

    def _reasons(self, frame: pd.DataFrame) -> np.ndarray:
        """Why each row of a frame from `select_inputs` is unfamiliar, or "" if it is not."""
        return self._judge.reasons(frame)

    @by_parts
    def predict_table(self, X: Any, level: float | None = None) -> pd.DataFrame:
        """`prediction`, `lower`, `upper`, `unfamiliar` and `unfamiliar_reason` for each row."""
        frame = self.select_inputs(X)
        level = self.default_level if level is None else level
        check_level(level)
        table = pd.DataFrame(self._prediction_columns(frame, level), index=frame.index)
        reasons = self._reasons(frame)
        table["unfamiliar"] = reasons != ""
        table["unfamiliar_reason"] = pd.array(reasons, dtype="str")
        emit(unfamiliar_findings(reason_counts(table["unfamiliar_reason"]), len(table)), 4)
        return table

    def _to_state(self) -> State:
        state = super()._to_state()
        return {**state, "judge": self._judge} if "fit" in state else state

    @classmethod
    def _from_state(cls, state: State, version: int) -> Self:
        model = super()._from_state(state, version)
        if "fit" in state:
            if not hasattr(state["judge"], "reasons"):
                raise ValueError("the record of the training rows is missing")
            model._judge = state["judge"]
        return model
