"""Which model a table calls for: the simplest that does well on the folds that all of them face."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from steadfit.cascade import CascadeClassifier, CascadeRegressor
from steadfit.cascade.checked import CheckedSettings
from steadfit.cascade.choice import cascade_for
from steadfit.cascade.data.dataset import Dataset, independent_units, read_dataset
from steadfit.cascade.data.folds import held_out_rows
from steadfit.combine.candidates import Candidate, Kind, SharedFolds
from steadfit.combine.classes import class_scores
from steadfit.combine.result import Comparison
from steadfit.combine.verdicts import Score, score_by_aicc, score_held_out, simplest
from steadfit.core.compute.threads import thread_count
from steadfit.core.data.cells import is_identifier, kind_of, numbers
from steadfit.core.data.columns import unused_name
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.origin import reading_findings
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, emit, note, quietly, warning, warnings_first
from steadfit.core.progress import task
from steadfit.core.text import counted, quoted
from steadfit.formula import FormulaRegressor
from steadfit.formula.language.equation import spelt, written_equation

# With fewer, a fold holds out three rows or less, and its error is mostly luck.
ROWS_FOR_FOLDS = 20
# The mean's AICc needs this many.
FEWEST_ROWS = 4
# What the cascade finds about the table itself holds for every candidate's score.
_ABOUT_THE_TABLE = ("leak", "duplicate_rows", "serial_rows")


def compare(
    X: Any,
    y: Any = None,
    formulas: Sequence[str] | str = (),
    *,
    classify: bool | None = None,
    group: str | None = None,
    time: str | None = None,
    categorical: Sequence[str] | None = None,
    effort: str = "good",
    cv: Any = 5,
    sample: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Score the mean, a linear model, each formula, a cascade, and a cascade on the best formula.

    For a target of text, score the classes' shares, logistic regression and a cascade.

    Parameters
    ----------
    X : table
        The rows, in any form that `CascadeRegressor.fit` takes.
    y : str or array of shape (n_rows,), optional
        The target. By default it is the left side of the first formula.
    formulas : str or list of str, optional
        The formulas to try.
    classify : bool, optional
        Whether the target is classes. By default it is, if it is text or has two values and no
        formula is given.
    group : str, optional
        A column whose groups are held out whole.
    time : str, optional
        A column of dates or numbers. Each held-out row is predicted from earlier ones alone.
    categorical : list of str, optional
        Columns whose numbers are codes.
    effort : {"fast", "good", "best"}, default "good"
        The effort of the cascades.
    cv : int, splitter or list of (train, test) positions, default 5
        The folds that every candidate faces.
    sample : int, optional
        Use at most this many rows, drawn at random.
    random_state : int, Generator, RandomState or None, default 0
        The seed of the folds and of every candidate.
    n_jobs : int, optional
        Threads to use, by default one for each core.

    Returns
    -------
    Comparison
        Each candidate's error, and the recommended model.
    """
    texts = list(dict.fromkeys([formulas] if isinstance(formulas, str) else formulas))
    table, target = with_role(open_table(X, y), y, "y")
    if classify is None and target is not None and not texts:
        classify = isinstance(cascade_for(table, target), CascadeClassifier)
    cascade: Any = (CascadeClassifier if classify else CascadeRegressor)(
        effort,
        group=group,
        time=time,
        categorical=categorical,
        cv=cv,
        sample=sample,
        random_state=random_state,
        n_jobs=n_jobs,
    )
    settings = CheckedSettings.of(cascade.get_params(deep=False))
    cascade.set_params(sample=None, random_state=settings.seed)
    if classify:
        if texts or target is None:
            raise SteadfitError("`classify=` needs a target (`y=`), and takes no formula.")
        return _of_classes(table, target, settings, cascade)
    shared, data, findings = _contest(table, target, texts, settings, n_jobs)
    _refuse_bad_cells(shared.inputs, [*data.categorical, data.group] if data else [])
    field = _Field(shared, data, cascade)
    with quietly(), task("Comparing", len(texts) + 4) as advance:
        field.enter_all(texts, advance)
    scores = field.scores()
    findings = warnings_first([*findings, *field.findings(scores)])
    emit(findings)
    validation = None if data is None else data.validation
    return Comparison(scores, str(shared.y.name), len(shared.y), validation, findings)


def _of_classes(
    table: Table, target: str, settings: CheckedSettings, cascade: CascadeClassifier
) -> Comparison:
    data = read_dataset(table, target, None, None, settings, thread_count(cascade.n_jobs))
    scores = class_scores(data, cascade)
    read = reading_findings(table.head, table.head.columns)
    findings = warnings_first([*read, *data.findings, *_findings_of(scores)])
    emit(findings, stacklevel=4)
    return Comparison(scores, target, len(data.y), data.validation, findings)


def _findings_of(scores: list[Score]) -> list[Finding]:
    findings = list(simplest(scores).candidate.model.findings_)
    for one in (score.candidate for score in scores if score.candidate.kind is Kind.cascade):
        findings += [f for f in one.model.findings_ if f.code in _ABOUT_THE_TABLE]
    return findings


def _contest(
    table: Table,
    target: str | None,
    texts: list[str],
    settings: CheckedSettings,
    n_jobs: int | None,
) -> tuple[SharedFolds, Dataset | None, list[Finding]]:
    """The rows with a target, and their folds if they are enough."""
    if target is None:
        if not texts:
            raise SteadfitError("Name the column to predict with `y=`, or give a formula.")
        target = written_equation(texts[0], table.head).target
    read = reading_findings(table.head, table.head.columns)
    present = ~np.isnan(numbers(table.head[target]))
    if table.n_rows > len(table.head) or present.sum() >= ROWS_FOR_FOLDS:
        data = read_dataset(table, target, None, None, settings, thread_count(n_jobs))
        values = pd.Series(data.y, index=data.frame.index, name=target)
        return SharedFolds(data.frame, values, data.folds), data, [*read, *data.findings]
    frame = table.head[present]
    left_out = rows_left_out(len(present), len(frame), [target])
    if len(frame) < FEWEST_ROWS:
        raise SteadfitError(
            f"There are too few rows: a comparison needs at least {FEWEST_ROWS} with a target, but "
            f"got {len(frame)}."
        )
    few = note(
        "too_few_for_folds",
        f"With {counted(len(frame), 'row')}, fewer than {ROWS_FOR_FOLDS}, no rows are held out and "
        "no cascade is tried. AICc decides.",
    )
    return SharedFolds(frame.drop(columns=target), frame[target], []), None, [*read, *left_out, few]


def _refuse_bad_cells(inputs: pd.DataFrame, labels: Sequence[str | None]) -> None:
    """A stray word is the table's fault. Left to the candidates, it would let the mean win."""
    for name, column in inputs.items():
        if name not in labels and kind_of(column) == "number":
            numbers(column)


class _Field:
    """The candidates that have been entered so far, and the findings of those that failed."""

    def __init__(
        self, shared: SharedFolds, data: Dataset | None, cascade: CascadeRegressor
    ) -> None:
        self._contest, self._data = shared, data
        self._cascade = cascade.set_params(cv=shared.folds)
        self._candidates: list[Candidate] = []
        self._failures: list[Finding] = []

    def enter_all(self, texts: list[str], advance: Callable[[float], None]) -> None:
        inputs, target = self._contest.inputs, str(self._contest.y.name)
        mean = f"{spelt(target)} = {unused_name('mean', [*inputs, target])}"
        self._candidates.append(self._contest.formula("mean", Kind.mean, self._formula(mean)))
        self._enter("linear", Kind.linear, self._linear)
        advance(2)
        for text in texts:
            self._enter(text, Kind.formula, lambda text=text: self._users_formula(text))
            advance(1)
        if self._data is None:
            return
        self._enter("cascade", Kind.cascade, lambda: clone(self._cascade))
        advance(1)
        if own := [score for score in self.scores() if score.candidate.kind is Kind.formula]:
            best = min(own, key=lambda score: score.error).candidate
            base = clone(best.model).set_params(n_jobs=1)  # the folds already share the cores
            on_formula = clone(self._cascade).set_params(base=base)
            self._enter(f"cascade on {best.name}", Kind.combined, lambda: on_formula)
        advance(1)

    def scores(self) -> list[Score]:
        y = numbers(self._contest.y)
        if self._data is None:
            return score_by_aicc(self._candidates, y)
        rows = held_out_rows(self._data.folds)
        shared = self._shared_rows()[rows]
        if not shared.any():
            raise SteadfitError(
                "No held-out row has a value in every column that the formulas use."
            )
        units = independent_units(self._data)[shared]
        return score_held_out(self._candidates, y, rows[shared], units, self._cascade.random_state)

    def findings(self, scores: list[Score]) -> list[Finding]:
        findings = [*self._failures, *_findings_of(scores)]
        if unscored := int((~self._shared_rows()).sum()):
            message = (
                f"No candidate is scored on {counted(unscored, 'row')} with an empty cell that a "
                "formula needs, so that all face the same rows."
            )
            findings.append(note("rows_not_compared", message))
        return findings

    def _enter(self, name: str, kind: Kind, build: Callable[..., Any]) -> None:
        try:
            model = build()
            is_cascade = isinstance(model, CascadeRegressor)
            fit = self._contest.cascade if is_cascade else self._contest.formula
            self._candidates.append(fit(name, kind, model))
        except SteadfitError as error:
            message = f"The candidate {quoted(name)} failed, and is not compared. {error}"
            self._failures.append(warning("candidate_failed", message))

    def _shared_rows(self) -> np.ndarray:
        return np.logical_and.reduce([one.predictable for one in self._candidates])

    def _formula(self, text: str | None) -> FormulaRegressor:
        seed, n_jobs = self._cascade.random_state, self._cascade.n_jobs
        return FormulaRegressor(text, random_state=seed, n_jobs=n_jobs)

    def _users_formula(self, text: str) -> FormulaRegressor:
        # fit(X, y) would take another column on the left for a name of y.
        inputs, target = self._contest.inputs, str(self._contest.y.name)
        predicted = written_equation(text, inputs, target).target
        if predicted in inputs:
            raise SteadfitError(f"It predicts {quoted(predicted)}, not {quoted(target)}.")
        return self._formula(text)

    def _linear(self) -> FormulaRegressor | CascadeRegressor:
        """Least squares where every column is a measurement, and else a cascade's linear node."""
        inputs, data = self._contest.inputs, self._data
        plain = all(
            kind_of(column) == "number" and column.notna().all() and not is_identifier(column)
            for _, column in inputs.items()
        )
        if data is None or (plain and not data.categorical and not data.group):
            return self._formula(None)
        return clone(self._cascade).set_params(recipe="linear")
