"""What the cascade's regressor and classifier share: fitting, new rows, explaining and saving."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Budget, CountingWorkers, Resources
from steadfit.cascade.data.dataset import dense, read_dataset
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.periods import Spelling
from steadfit.cascade.data.repeats import Repeats
from steadfit.cascade.data.words import TextColumn
from steadfit.cascade.evaluation.summary import summarise
from steadfit.cascade.forecasting.future import Future
from steadfit.cascade.forecasting.updates import examine, require_same_calendar
from steadfit.cascade.pipeline import train
from steadfit.cascade.serving.anonymity import anonymous_base
from steadfit.cascade.serving.background import MATCHED_ROWS, TypicalRows, typical_rows
from steadfit.cascade.serving.distillation import DistillationSet, distil
from steadfit.cascade.serving.effects import PartialDependence, partial_dependence
from steadfit.cascade.serving.held_out import HeldOutBins
from steadfit.cascade.serving.inspection import shapley_values
from steadfit.cascade.serving.new_rows import column_warnings, extrapolation_warnings
from steadfit.cascade.serving.one_row import encode_one_row, is_one_row
from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade
from steadfit.cascade.settings import CascadeSettings, as_list
from steadfit.cascade.state import from_state, to_state
from steadfit.core.archive import State, checked_array
from steadfit.core.compute.threads import one_blas_thread, threads
from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import unused_name
from steadfit.core.data.dependence import RowDependence
from steadfit.core.data.disclosure import anonymous_finding
from steadfit.core.data.inputs import open_table
from steadfit.core.data.origin import reading_findings
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.estimator import Estimator
from steadfit.core.findings import Finding, emit, warning
from steadfit.core.messages import setting
from steadfit.core.model import Model, Supervised, named_column
from steadfit.core.novelty import RangeDetector
from steadfit.core.progress import task
from steadfit.core.summary import Summary
from steadfit.core.text import counted

_PLOTTED_ROWS = 2_000
# In a column with one of these notes, the reader's note on similar labels is untrue.
_ANY_SPELLING = ("labels_merged", "free_text", "numbers_and_words")
# These attributes may hold training rows, so not even a subclass is pickled with them as they are.
_WITH_ROWS = {"_fit", "_typical", "_pairs", "_distillation", "_held_out_rows"}
_WITH_ROWS |= {"held_out_", "base_", "findings_"}


@dataclass(eq=False, repr=False)
class CascadeModel(Supervised, Estimator):
    """Fits, applies and saves a cascade. It is the base of the regressor and the classifier."""

    effort: str = "good"
    _: KW_ONLY
    recipe: str = "default"
    monotone: Mapping[str | int, int] | None = None
    categorical: Sequence[str | int] | None = None
    group: str | Sequence[str] | None = None
    time: str | None = None
    cv: Any = None
    time_limit: float | None = None
    sample: int | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    archive_version = 8
    default_level = 0.9
    _settings_class = CascadeSettings
    #: The name of the attribute that holds the training rows' out-of-fold predictions.
    _oof_name: ClassVar[str]
    _held_out_rows = None

    def checked_settings(self) -> CascadeSettings:
        """Return the settings as the frozen value that the next fit reads, or refuse them."""
        names = {field.name for field in fields(CascadeSettings)} & vars(self).keys()
        return self._settings_class(**{name: getattr(self, name) for name in names})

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
        settings = self.checked_settings()
        budget = Budget().within(settings.time_limit or np.inf)
        table = open_table(dense(X), y)
        data = read_dataset(table, y, sample_weight, groups, settings)
        with one_blas_thread(), table.workers(self.n_jobs) as pool, task("Training", 1) as advance:
            workers = CountingWorkers(pool, advance, pool.count)
            result = train(data, settings, Resources(workers, budget))
            advance(1.0)

        fit = result.fit
        data = replace(data, keys=fit.forecaster.layout.keys) if fit.forecaster else data
        wanted = {*fit.encoding.names, *fit.raw_columns, *(data.keys if fit.forecaster else ())}
        used = [name for name in data.frame.columns if name in wanted]
        self._remember_columns(data.frame.columns, used, data.named)
        # A later time or a new subject alone does not make a row unfamiliar.
        settled, judged = fit.judged(result.record["importance"]).without_words(data.frame)
        judged = judged[[*(own.name for own in settled.measures(data.time)), *settled.categories]]
        owners = result.repeats.owners if result.repeats else None
        self._learn_inputs(RangeDetector.of(judged, settled.categories), judged, owners)
        self._labels, self._spelling = data.classes, data.spelling
        self._future = None
        if data.time and data.classes is None:
            tidy = replace(data, frame=fit.encoding.with_usual_spellings(data.frame))
            private = [own.name for own in fit.encoding.columns if isinstance(own, TextColumn)]
            if own := result.repeats:
                private += fit.encoding.names_at([*own.label, *own.aliases, *own.traits])
            self._future = Future.of(tidy, used, private)
        # Neither a model file nor a pickle holds these rows.
        some = sample_positions(len(data.y), MATCHED_ROWS)
        sample, repeats = data.frame[used].take(some), result.repeats and result.repeats.take(some)
        self._typical = _defer_typical_rows(fit, result.record, sample, repeats=repeats)
        self._distillation: DistillationSet | None = result.distillation
        self._held_out_rows = result.held_out_rows
        setattr(self, self._oof_name, result.held_out)
        pairs = np.column_stack([data.y, result.held_out[data.kept]])
        self._set_fit(fit, result.record, pairs[~np.isnan(pairs[:, 1])])
        read = reading_findings(table.head, [*used, data.target])
        merged = {c for own in result.findings if own.code in _ANY_SPELLING for c in own.columns}
        read = [own for own in read if own.code != "similar_labels" or own.columns[0] not in merged]
        self._report([*read, *result.findings])
        return self

    def _update(self, X: Any, y: Any) -> list[Finding]:
        fit = self.fitted
        if fit.forecaster is None:
            raise SteadfitError(
                "Only a forecast of series can be brought up to date. That takes 8 or more regular "
                "times (5 for five or more series), a row for each series and time, and the "
                "default recipe. Fit this model again with the new rows."
            )
        frame, name = self.select_inputs(X), self._record["target"] if y is None else y
        given = named_column(X, name, "the target") if isinstance(name, str) else name
        values = numbers(as_column(given, len(frame), "y"))
        known = ~np.isnan(values) & frame[fit.forecaster.layout.time].notna().to_numpy()
        frame, later, values = frame[known], frame[~known], values[known]
        require_same_calendar(fit.forecaster, frame)
        rows, target = fit.encode(frame), self._record["target"]
        kept, found = examine(fit.forecaster, frame, rows.X, values, rows.forecasts, target)
        future = self._future and self._future.updated(frame, later)
        frame = frame[kept]
        forecaster, revises = fit.forecaster.updated(frame, rows.X[kept], values[kept])
        self._fit, self._future = replace(fit, forecaster=forecaster), future
        if revises.any():
            message = (
                f"Left out {counted(revises.sum(), 'row')} that would change a series' past, as "
                "only later rows bring a model up to date. To use them, fit again."
            )
            found.append(warning("past_revised", message, rows=frame.index[revises]))
        return found

    def compact(self) -> Self:
        """Distil this cascade into one small model that answers as it does.

        It predicts many times faster, and can be exported. Its summary says how much accuracy it
        gave up, on rows that neither it nor its teacher had seen.

        Returns
        -------
        CascadeRegressor or CascadeClassifier
            A new model with the same methods. This one is unchanged.

        Raises
        ------
        SteadfitError
            If this model came from a file or a pickle, which does not hold the rows to teach on.
        """
        self._require_fit()
        small = copy(self)
        if "compact" in self._record:
            return small
        if self._distillation is None:
            raise SteadfitError(
                "A model file does not hold the rows that a compact model is taught on, and nor "
                "does a pickle. Fit again, and make it compact before it is saved."
            )
        if not self._fit.encoding.columns:
            raise SteadfitError("The model uses no column, so there is nothing to make compact.")
        with threads(self.n_jobs) as workers:
            small._set_fit(*distil(self._fit, self._record, self._distillation, workers))
        small._distillation, small.findings_ = None, list(self.findings_)
        if self._fit.forecaster:
            message = (
                "A compact model knows the calendar and one trend, but not where each series "
                "stands now, so its forecasts are worse. To keep them, leave out "
            ) + (setting("compact") + ".")
            small.findings_.insert(0, warning("compact_forecast", message))
            emit(small.findings_[:1], stacklevel=3)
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
        base = self.fitted.base
        return summarise(self._record, base.regressor if base else None, self.findings_)

    @property
    def fitted(self) -> FittedCascade:
        """The frozen value that the model predicts from."""
        self._require_fit()
        return self._fit

    @property
    def row_dependence(self) -> RowDependence | None:
        base = self.fitted.base
        return base.regressor.row_dependence if base and isinstance(base.regressor, Model) else None

    def row_dependence_in(self, head: pd.DataFrame, target: str | None) -> RowDependence | None:
        base = getattr(self, "base", None)
        return base.row_dependence_in(head, target) if isinstance(base, Model) else None

    def missing_history(self, frame: pd.DataFrame) -> np.ndarray | None:
        if self.row_dependence is None or (base := self._fit.base) is None:
            return None
        return base.regressor.missing_history(frame[base.columns])

    def partial_dependence(self, X: Any, output: int = 0) -> list[PartialDependence]:
        """Return the partial dependence on each main column. `output` picks a class, if any.

        It sets a column to each value in all rows, so it misleads where columns depend on one
        another. The report's plot of effects does not.
        """
        frame = self.select_inputs(X)
        if self.row_dependence:  # Made-up rows would be doses and inputs to each other.
            return []
        importance, traits = self._record["importance"], self._record.get("traits", ())
        return list(partial_dependence(self._fit, importance, frame, output, traits))

    def select_inputs(self, X: Any) -> pd.DataFrame:
        if is_one_row(X):
            X = pd.DataFrame([dict(X.items())], [X.name or 0] if isinstance(X, pd.Series) else None)
        return self._spelling.with_dates(super().select_inputs(dense(X)), self._record["time"])

    def held_out_table(self, X: Any, level: float | None = None) -> pd.DataFrame:
        """Return `predict_table`, with each training row predicted by models that never saw it.

        Parameters
        ----------
        X : DataFrame
            Rows of the table that was given to `fit`, which are known by their index and inputs.
        level : float, optional
            The level of the intervals or sets, by default 0.9.

        Returns
        -------
        DataFrame
            A training row that no fold held out, as early in a forecast, has empty results.
        """
        table = self.predict_table(X, level)
        if self._held_out_rows is None:
            raise SteadfitError("A loaded model does not hold its held-out predictions. Fit again.")
        rows = self._fit.encode(self.select_inputs(X))
        columns_for = partial(self._columns_for, level=level or self.default_level)
        return self._held_out_rows.written_into(table, rows, columns_for)

    def _reasons(self, frame: pd.DataFrame) -> np.ndarray:
        judged = self._fit.settled.without_words(frame)[1]
        if forecaster := self._fit.forecaster:  # A series that it knows is familiar, however short.
            is_new, keys = forecaster.layout.numbers(frame) < 0, forecaster.layout.keys
            judged = judged.assign(**{key: judged[key].where(is_new) for key in keys})
        return self._fit.marked(super()._reasons(judged), frame)

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        emit(column_warnings(self._fit.encoding, self._reliance, frame), stacklevel=6)
        return self._columns_for(self._fit.encode(frame), level)

    def _columns_for(self, rows: EncodedRows, level: float) -> dict[str, np.ndarray]:
        """Return the columns of `predict_table` that hold the prediction and its uncertainty."""
        raise NotImplementedError

    def _predict(self, X: Any, scores: np.ndarray | None = None) -> np.ndarray:
        """Predict X, with a bound for each conformal score. Warn of columns unlike training's."""
        fit = self.fitted
        if row := encode_one_row(fit, X, self._given_columns):
            for cell in row.unusual:
                if cell not in self._cell_warnings:
                    self._cell_warnings[cell] = self._warnings(pd.DataFrame([dict([cell])]))
                emit(self._cell_warnings[cell], stacklevel=6)
            return fit.predict_chunk(row.encoded, scores)
        frame = self.select_inputs(X)
        emit(self._warnings(frame), stacklevel=6)
        self._warn_of_missing_history(frame, stacklevel=6)
        return fit.predict(fit.encode(frame), self.n_jobs, scores)

    def _warnings(self, frame: pd.DataFrame) -> list[Finding]:
        """Return the warnings on some or all of the columns of new rows."""
        found = list(column_warnings(self._fit.encoding.only(frame), self._reliance, frame))
        if self._fit.base:  # Going beyond the data is what a base is for.
            return found
        timed = {rule.name for rule in self._future.rules} if self._future else set()
        settled = self._fit.settled.only((self._judged - timed) & {*frame})
        settled, judged = settled.without_words(frame)
        measures = settled.measures(self._record["time"])
        return found + extrapolation_warnings(measures, judged, not self._fit.forecaster)

    def _explain(self, X: Any, output: int | None) -> pd.DataFrame:
        frame = self.select_inputs(X)
        if self.row_dependence:
            raise SteadfitError(
                "A prediction cannot be shared out among its own row's columns, as the "
                + setting("base")
                + " reads other rows too. Use `feature_importances_`."
            )
        fit = self._fit if self._fit.typical else replace(self._fit, typical=self._typical())
        with threads(self.n_jobs) as workers:
            baseline, values = shapley_values(fit, frame, output, workers)
        columns = {name: values.get(name, 0.0) for name in self._given_columns}
        return pd.DataFrame({unused_name("baseline", columns): baseline, **columns}, frame.index)

    def _set_fit(self, fit: FittedCascade, record: dict[str, Any], pairs: np.ndarray) -> None:
        """Store a fit. Each of the `pairs` is a held-out row's actual value and prediction.

        A loaded model has no pairs, and only their bins.
        """
        self._fit = fit
        self._record: dict[str, Any] = record
        self._cell_warnings: dict[tuple[str, float | None], list[Finding]] = {}
        self._pairs = pairs[sample_positions(len(pairs), _PLOTTED_ROWS)]
        if len(pairs):
            self.held_out_bins_ = HeldOutBins.of(pairs)
        importance = record["importance"]
        self._reliance = fit.ties.reliance(importance)
        self._judged = set(fit.judged(importance).names)  # A subclass would pickle an encoding.
        self.feature_importances_ = np.array([importance.get(c, 0.0) for c in self._given_columns])

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if not isinstance(self.cv, Integral):  # Folds belong to one table, and the fit is done.
            settings["cv"] = None
        if self.categorical is not None:
            settings["categorical"] = as_list(self.categorical)
        if not isinstance(self.group, str | None):
            settings["group"] = as_list(self.group)
        return settings

    def _learned_state(self) -> State:
        state = super()._learned_state()
        findings = [anonymous_finding(own, self._given_columns) for own in self.findings_]
        judge = state["judge"].sealed()
        return state | {"findings": [own.to_state() for own in findings], "judge": judge}

    def _fitted_state(self) -> State:
        base = self._fit.base and anonymous_base(self._fit.base)
        fit = replace(self._fit, base=base, typical=self._typical())
        # An export looks each label up by its text.
        if "compact" not in self._record or base or fit.encoding.worded:
            fit = replace(fit, encoding=fit.encoding.sealed())
        own: State = {"account": self._record, "classes": self._labels}
        own["spelling"] = to_state(self._spelling)
        own["future"] = self._future and self._future.to_state()
        return {"fit": to_state(fit), "bins": to_state(self.held_out_bins_), **own}

    def _is_attached(self, name: str) -> bool:
        return name not in (*_WITH_ROWS, self._oof_name) and super()._is_attached(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return a copy that still has the rows, as it stays in this process, unlike a pickle."""
        duplicate = memo[id(self)] = copy(self)
        duplicate.__dict__.update(deepcopy(vars(self), memo))
        return duplicate

    def _restore(self, state: State, version: int) -> None:
        fit, self._labels = from_state(state["fit"]), state.get("classes")
        self._typical = lambda: fit.typical
        self._spelling = from_state(state.get("spelling")) or Spelling()
        self._future = state.get("future") and Future.from_state(state["future"])
        if version < 5:  # It holds held-out rows, and its typical rows are real.
            pairs = checked_array(state["held_out"], (None, None))
            if real := fit.typical:
                raw = pd.DataFrame(dict(zip(fit.raw_columns, real.cells, strict=True)))
                self._typical = _defer_typical_rows(fit, state["account"], raw, real.X)
        else:
            self.held_out_bins_ = from_state(state["bins"])
            pairs = np.empty((0, 1 + len(self.held_out_bins_.predicted)))
        self._set_fit(fit, state["account"], pairs)
        self._distillation = from_state(state.get("lesson"))
        if state.get("oof") is not None:
            setattr(self, self._oof_name, state["oof"])
        # Pieces that do not fit together fail here, and not in the middle of the user's work.
        row = np.zeros((1, len(fit.encoding.levels)), dtype=np.float32)
        self._columns_for(EncodedRows(row, None, np.ones(1) if fit.exposure else None), 0.9)
        if fit.forecaster:
            fit.forecaster.coming_levels()
        summarise(self._record, None, [])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


def _defer_typical_rows(
    fit: FittedCascade,
    record: State,
    frame: pd.DataFrame,
    X: np.ndarray | None = None,
    repeats: Repeats | None = None,
) -> Callable[[], TypicalRows | None]:
    """Return a function that makes typical rows from real ones, once they are needed."""

    @cache
    def synthesise() -> TypicalRows:
        matrix, raw = fit.encoding.matrix(frame) if X is None else X, frame[fit.raw_columns]
        cascade = fit.by_case[-1 if record.get("traits") else 0].cascade
        model = fit.encoding, fit.ties, record["importance"], cascade.predict
        with one_blas_thread():
            return typical_rows(matrix, raw, *model, repeats)

    return synthesise
