"""Model selection: cross-validate all candidates on the same folds, and recommend one of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from steadfit.cascade import CascadeClassifier
from steadfit.cascade.budget import Resources
from steadfit.cascade.choice import cascade_for
from steadfit.cascade.data.dataset import Dataset, read_dataset
from steadfit.cascade.data.mixed import common_words
from steadfit.cascade.model import CascadeModel
from steadfit.cascade.pipeline import headline_scheme
from steadfit.combine.candidates import Candidate, Kind, fit_candidate
from steadfit.combine.result import Comparison
from steadfit.combine.verdicts import (
    Score,
    predictable_by_all,
    score_by_aicc,
    score_out_of_fold,
    simplest,
)
from steadfit.core.compute.threads import one_blas_thread, threads
from steadfit.core.data.cells import is_identifier, kind_of, numbers
from steadfit.core.data.columns import unused_name
from steadfit.core.data.dependence import WholeTable
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.origin import reading_findings
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, emit, note, quietly, warning
from steadfit.core.messages import setting
from steadfit.core.model import Supervised
from steadfit.core.progress import task
from steadfit.core.text import counted, quoted
from steadfit.formula import FormulaRegressor
from steadfit.formula.language.equation import parse_equation, quote_name
from steadfit.formula.problem.dose_rows import without_placeholders
from steadfit.formula.settings import name_list

# With fewer, a fold holds out three rows or less, and its error is mostly luck.
ROWS_FOR_FOLDS = 20
# The mean's AICc needs this many.
FEWEST_ROWS = 4
# What the cascade finds about the table itself holds for every candidate's score.
_ABOUT_THE_TABLE = ("leak", "duplicate_rows", "grouped_rows", "serial_rows")


def compare(
    X: Any,
    y: Any = None,
    formulas: Sequence[str] | str = (),
    *,
    classify: bool | None = None,
    group: str | Sequence[str] | None = None,
    time: str | None = None,
    categorical: Sequence[str] | None = None,
    effort: str = "good",
    cv: Any = None,
    sample: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Score the mean, a linear model, each formula, a cascade, and a cascade on the best formula.

    For a target of classes, score the classes' shares, logistic regression and a cascade.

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
    group : str or list of str, optional
        One or more columns whose groups are held out whole.
    time : str, optional
        A column of dates or numbers. Each held-out row is predicted from earlier ones alone.
    categorical : list of str, optional
        Columns whose numbers are codes.
    effort : {"fast", "good", "best"}, default "good"
        The effort of the cascades.
    cv : int, splitter or list of (train, test) positions, optional
        The folds that every candidate faces. Without this, `group` or `time`, they follow any
        repeated subjects or dates of the table, as a cascade's do.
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
    if classify and (texts or target is None):
        needs = " needs a target (" + setting("y") + "), and takes no formula."
        raise SteadfitError(setting("classify") + needs)
    if target is None and not texts:
        advice = ", or give a formula."
        raise SteadfitError("Name the column to predict with " + setting("y") + advice)
    target = parse_equation(texts[0], table.head).target if target is None else target
    table, notes = _with_readings_only(table, target, texts, group)
    cascade = cascade_for(table, target, False if texts else classify)
    cascade.set_params(effort=effort, group=group, time=time, categorical=categorical, cv=cv)
    cascade.set_params(sample=sample, random_state=random_state, n_jobs=n_jobs)

    candidates = _Candidates(table, target, cascade)
    candidates.findings += notes
    with quietly(), task("Comparing", len(texts) + 4) as advance:
        if isinstance(cascade, CascadeClassifier):
            candidates.add_classifiers(advance)
        else:
            candidates.add_regressors(texts, advance)
    comparison = candidates.comparison()
    emit(comparison.findings_)
    return comparison


def _with_readings_only(
    table: Table, target: str, texts: list[str], group: Any
) -> tuple[Table, list[Finding]]:
    """Empty the placeholders of dose rows, so that no candidate is scored on them."""
    findings = []
    for text in texts if target in table.head else ():
        with suppress(SteadfitError):  # It is reported when that candidate fails.
            equation = parse_equation(text, table.head, target)
            by = [name for name in name_list("group", group) if name in table.head]
            table, _, notes = without_placeholders(table, equation, [target], by)
            findings += notes
    return table, findings


class _Candidates:
    """Holds the rows and folds that all candidates share, and the candidates fitted so far."""

    def __init__(self, table: Table, target: str, cascade: CascadeModel) -> None:
        settings = cascade.checked_settings()
        self.table, self.fitted = table, list[Candidate]()
        #: This is None, and there are no folds, if the rows are too few.
        self.data: Dataset | None = None
        #: The new rows that the scores are for, and how the folds follow the table, if they do.
        self.new_rows, self.chosen = "new rows", None
        if not settings.classifies and (few := _rows_if_few(table, target)) is not None:
            self.positions, rows = few, table.head.take(few)
            self.inputs, self.y, self.folds = rows.drop(columns=target), rows[target], []
            message = (
                f"With {counted(len(few), 'row')}, fewer than {ROWS_FOR_FOLDS}, no rows are held "
                "out and no cascade is tried. AICc decides."
            )
            findings = rows_left_out(len(table.head), len(few), [target])
            findings.append(note("too_few_for_folds", message))
        else:
            data = read_dataset(table, target, None, None, settings)
            if settings.cv is None:
                # A column that a cascade refuses is reported when that candidate fails.
                with suppress(SteadfitError), one_blas_thread(), threads(settings.n_jobs) as pool:
                    scheme = headline_scheme(data, settings, Resources(pool))
                    if scheme.data is not data:
                        data, self.new_rows = scheme.data, scheme.rows
                        self.chosen = data.validation
            values = data.y if data.classes is None else data.classes[data.y.astype(int)]
            self.inputs, self.y = data.frame, pd.Series(values, data.frame.index, name=target)
            if data.time and data.spelling.has_labels:  # The models must take the user's own cells.
                written = data.spelling.write(data.frame[data.time])
                self.inputs = data.frame.assign(**{data.time: written})
            self.data, self.folds, findings = data, data.folds, data.findings
            self.positions = data.kept
        self.findings = [*reading_findings(table.head, table.head.columns), *findings]
        self.cascade = cascade.set_params(sample=None, random_state=settings.seed)

    def add_classifiers(self, advance: Callable[[float], None]) -> None:
        """Fit the classes' shares, logistic regression and a cascade."""
        # With every column blanked, the classes' shares are all that a model can learn.
        blank = pd.DataFrame(0.0, self.inputs.index, self.inputs.columns)
        prior, table = CascadeClassifier(), WholeTable.of(blank)
        self.fitted.append(
            fit_candidate("class shares", Kind.mean, prior, table, self.y, self.folds)
        )
        prior.findings_ = [one for one in prior.findings_ if one.code != "constant_column"]
        self._add("linear", Kind.linear, self._cascade(recipe="linear"))
        advance(2)
        self._add("cascade", Kind.cascade, self._cascade())
        advance(2)

    def add_regressors(self, texts: list[str], advance: Callable[[float], None]) -> None:
        """Fit the mean, a linear model, each formula, and cascades with and without a base."""
        codes = [*self.data.categorical, *self.data.keys] if self.data else []
        for name, column in self.inputs.items():
            if self.data and kind_of(column) == "number" and common_words(column) is not None:
                codes.append(name)  # Only a cascade can read words among numbers.
            elif name not in codes and kind_of(column) == "number":
                numbers(column)  # Refuse a stray word, which would leave only the mean to win.
        target = str(self.y.name)
        mean = f"{quote_name(target)} = {unused_name('mean', [*self.inputs, target])}"
        self._add("mean", Kind.mean, self._formula(mean))
        self._try("linear", Kind.linear, self._linear_model(has_codes=any(codes)))
        advance(2)
        for text in texts:
            self._try(text, Kind.formula, self._formula(text))
            advance(1)
        if self.data is None:
            return
        self._try("cascade", Kind.cascade, self._cascade())
        advance(1)
        if own := [score for score in self._scores() if score.candidate.kind is Kind.formula]:
            best = min(own, key=lambda score: score.error).candidate
            base = clone(best.model).set_params(n_jobs=1)  # The folds already share the cores.
            self._try(f"cascade on {best.name}", Kind.combined, self._cascade(base=base))
        advance(1)

    def comparison(self) -> Comparison:
        """Return the scores of the candidates, with the findings that bear on the choice."""
        scores = self._scores()
        findings = [*self.findings, *simplest(scores).candidate.model.findings_]
        for one in (one for one in self.fitted if one.kind is Kind.cascade):
            findings += [f for f in one.model.findings_ if f.code in _ABOUT_THE_TABLE]
        if len(unscored := self.inputs.index[~predictable_by_all(self.fitted)]):
            message = (
                f"No candidate is scored on {counted(len(unscored), 'row')} with an empty cell "
                "that a formula needs, so that all face the same rows."
            )
            findings.append(note("rows_not_compared", message, rows=unscored))
        validation = self.data.validation if self.data else None
        target = str(self.y.name)
        return Comparison.of(scores, target, len(self.y), validation, findings, self.new_rows)

    def _scores(self) -> list[Score]:
        if self.data is None:
            return score_by_aicc(self.fitted, numbers(self.y))
        return score_out_of_fold(self.fitted, self.data, self.cascade.random_state)

    def _add(self, name: str, kind: Kind, model: Supervised) -> None:
        table = WholeTable.of(self.inputs)
        if model.row_dependence_in(self.inputs, str(self.y.name)):  # A dose needs no reading.
            table = WholeTable(self.table.collect()[self.inputs.columns], self.positions)
        self.fitted.append(fit_candidate(name, kind, model, table, self.y, self.folds, self.chosen))

    def _try(self, name: str, kind: Kind, model: Supervised) -> None:
        """Add a candidate, or a warning if it cannot be fitted."""
        try:
            if kind is Kind.formula:  # fit(X, y) would take any column on its left for y's name.
                left = parse_equation(name, self.inputs, str(self.y.name)).target
                if left in self.inputs:
                    raise SteadfitError(f"It predicts {quoted(left)}, not {quoted(self.y.name)}.")
            self._add(name, kind, model)
        except SteadfitError as error:
            message = f"The candidate {quoted(name)} failed, and is not compared. " + error.message
            about: Any = {"columns": error.columns, "rows": error.rows, "cell": error.cell}
            self.findings.append(warning("candidate_failed", message, **about))

    def _cascade(self, **settings: Any) -> CascadeModel:
        return clone(self.cascade).set_params(**settings)

    def _formula(self, text: str | None) -> FormulaRegressor:
        seed, n_jobs = self.cascade.random_state, self.cascade.n_jobs
        return FormulaRegressor(text, random_state=seed, n_jobs=n_jobs)

    def _linear_model(self, has_codes: bool) -> Supervised:
        """Return the linear baseline: least squares on complete numbers, else ridge regression."""
        plain = not has_codes and all(
            kind_of(column) == "number" and column.notna().all() and not is_identifier(column)
            for _, column in self.inputs.items()
        )
        return self._formula(None) if plain or not self.data else self._cascade(recipe="linear")


def _rows_if_few(table: Table, target: str) -> np.ndarray | None:
    """Return the positions of the rows with a target, if they are too few for folds, else None."""
    present = ~np.isnan(numbers(table.head[target]))
    if table.n_rows > len(table.head) or present.sum() >= ROWS_FOR_FOLDS:
        return None
    if 0 < present.sum() < FEWEST_ROWS:
        raise SteadfitError(
            f"There are too few rows: a comparison needs at least {FEWEST_ROWS} with a target, but "
            f"got {present.sum()}."
        )
    return np.flatnonzero(present)
