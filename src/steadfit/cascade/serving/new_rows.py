"""Checks of new rows: emptied or rescaled columns, extrapolation, covariate shift and coverage."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.cascade.data.dataset import codes_among, is_labelled
from steadfit.cascade.data.dates import zone_of
from steadfit.cascade.data.encoding import (
    SELDOM_EMPTY,
    CategoryColumn,
    Column,
    DateColumn,
    Encoding,
    NumberColumn,
)
from steadfit.cascade.evaluation.summary import score_grid
from steadfit.cascade.objectives.regression import SquaredObjective
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.core.data.cells import labels, numbers
from steadfit.core.data.disclosure import stored_label
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import DROP, setting
from steadfit.core.novelty import match_labels, outside
from steadfit.core.summary import Facts, Section, Summary
from steadfit.core.text import counted, listed, matched_names, number, quoted

# A column with less of the importance cannot put the predictions far out.
_MAIN_SHARE = 0.1
# If this share of the cells that used to be filled is empty, 90% intervals cover about 80%.
_EMPTIER = 0.25
# If three values in four are this many times too small, the unit has changed, whatever the skew.
_OTHER_UNIT, _SMALL_SHARE, _VALUES_TO_TELL = 30, 0.75, 5

# A shift of these shares of the rows gets a note or a warning. One district's houses get a note.
_SOME_SHIFT, _SHIFT = 0.1, 0.4
_NAMED_SHIFT = 0.1
# Coverage may fall this far below its level, and this many standard errors more.
_SHORTFALL, _COVERAGE_Z = 0.05, 3.0
_MOST_SCORED = 1_000_000


def column_warnings(
    encoding: Encoding, importance: Mapping[str, float], frame: pd.DataFrame
) -> Iterator[Finding]:
    """Warn of important columns that have become empty, or are in another unit.

    The messages hold no counts, so that a warning repeated by several chunks is shown only once.
    """
    for column in encoding.columns:
        if (importance[column.name] or 0) >= _MAIN_SHARE:
            yield from _emptied_warning(column, cells := frame[column.name])
            if isinstance(column, NumberColumn) and not column.time_of_day:
                yield from _rescaled_warning(column, numbers(cells))


def _emptied_warning(column: Column, cells: pd.Series) -> Iterator[Finding]:
    """Warn if far more cells are empty than in training, by a binomial test."""
    empty = np.count_nonzero(cells.array.isna())
    many = empty > (column.empty + _EMPTIER * (1 - column.empty)) * len(cells)
    if many and stats.binom.sf(empty - 1, len(cells), column.empty) <= SELDOM_EMPTY:
        message = (
            f"{quoted(column.name)} is empty far more often than in training, and the model relies "
            "on it, so those rows' predictions are poor and their intervals too narrow. Fill it, "
            "or fit again without it (" + DROP + ")."
        )
        yield warning("column_emptied", message, columns=[column.name])


def _rescaled_warning(column: NumberColumn, values: np.ndarray) -> Iterator[Finding]:
    """Warn of a likely change of units: most values are far smaller than they were in training."""
    usual = abs(column.standard.centre) if column.size is None else column.size
    sizes = np.abs(values[np.abs(values) > 0])
    if len(sizes) >= _VALUES_TO_TELL and np.mean(sizes < usual / _OTHER_UNIT) >= _SMALL_SHARE:
        message = (
            f"Most values of {quoted(column.name)} are over {_OTHER_UNIT} times smaller than in "
            f"training, where {number(usual, 3)} was typical. If they are in another unit, such "
            "as thousands, convert them."
        )
        yield warning("column_rescaled", message, columns=[column.name])


def column_notes(encoding: Encoding, frame: pd.DataFrame) -> Iterator[Finding]:
    """Yield notes on labels and time zones that are written otherwise than in training."""
    for column in encoding.columns:
        if isinstance(column, CategoryColumn):
            yield from _respelt_note(column, frame[column.name])
        elif isinstance(column, DateColumn) and "hour" in column.parts:
            yield from _zone_note(column, frame[column.name])


def _respelt_note(column: CategoryColumn, cells: pd.Series) -> Iterator[Finding]:
    distinct = cells.dropna().drop_duplicates()
    stored = [stored_label(text, column.salt) for text in labels(distinct)]
    if stored != match_labels(distinct, column.seen, column.salt).tolist():
        message = (
            f"Some labels of {quoted(column.name)} differ from those in training only in letter "
            "case, spacing or the spelling of a date, and were taken to be the same."
        )
        yield note("labels_matched", message, columns=[column.name])


def _zone_note(column: DateColumn, cells: pd.Series) -> Iterator[Finding]:
    first = cells.dropna().iloc[:1]
    if first.empty or (zone_of(first, column.order or "dmy") is None) == (column.zone is None):
        return
    name = quoted(column.name)
    message = (
        f"{name} names no time zone, so it was taken to be in {column.zone}, as in training. If it "
        "is not, add its zone."
        if column.zone
        else f"{name} names a time zone, but the model knows none, so the zone was ignored. Give "
        "times without one, by the clock of the training rows."
    )
    yield note("zone_assumed", message, columns=[column.name])


def extrapolation_warnings(
    measures: Sequence[NumberColumn], frame: pd.DataFrame, is_flat: bool = True
) -> list[Finding]:
    """Warn of the first column in which most new rows lie outside the training range."""
    for column in measures:
        low, high = column.span
        beyond = outside(numbers(frame[column.name]), low, high)
        if 2 * beyond.sum() > len(frame):
            message = (
                f"{quoted(column.name)} is outside the range seen ({number(low)} to "
                f"{number(high)}) in {beyond.sum():,} of {counted(len(frame), 'row')}, and "
            )
            if is_flat:
                message += "a cascade is flat out there. To carry a trend on, fit with "
                message += setting("time") + " or " + setting("base") + "."
            else:
                message += "the forecast carries its effect on, which nothing has tested."
            rows = frame.index[beyond]
            return [warning("flat_beyond_data", message, columns=[column.name], rows=rows)]
    return []


class FileCheck:
    """Checks a file of new rows, chunk by chunk, for data drift, error and interval coverage."""

    def __init__(self, model: Any, level: float | None) -> None:
        self._fit: FittedCascade = model.fitted
        self._record, self._level = model.summary(), level or model.default_level
        dates = [c.name for c in self._fit.encoding.columns if isinstance(c, DateColumn)]
        times = {*dates, self._record["time"], *self._fit.case_columns}  # These are meant to move.
        self._profiles = [p for p in self._fit.profiles if p.name not in times]
        self._counts = [np.zeros_like(profile.counts) for profile in self._profiles]
        self._findings: dict[Finding, None] = {}
        #: For each scored row: whether it was covered, its target, and the prediction.
        self._scored: list[np.ndarray] = []
        #: The numbers of the cases that those rows belong to.
        self._cases: set[int] = set()

    def add(self, part: pd.DataFrame, inputs: pd.DataFrame, results: pd.DataFrame) -> None:
        """Tally one chunk of the file, given its model `inputs` and its predictions, `results`."""
        encoding = self._fit.encoding
        importance = self._fit.ties.reliance(self._record["importance"])
        found = [*column_warnings(encoding, importance, inputs), *column_notes(encoding, inputs)]
        columns = {column.name: column for column in encoding.columns}
        for profile, counts in zip(self._profiles, self._counts, strict=True):
            cells = columns[profile.name].encode(inputs[profile.name])[0]
            counts += profile.histogram(cells.astype(np.float32))
        target = matched_names([self._record["target"], *inputs], part.columns)
        if (name := target.get(self._record["target"])) and self._n_scored < _MOST_SCORED:
            try:
                rows, scored = self._score_rows(part[name], results)
                self._scored.append(rows[scored])
                if self._fit.cases:
                    self._cases.update(self._fit.case_numbers(encoding.matrix(inputs))[scored])
            except SteadfitError as error:  # The target is not needed to predict.
                message = "Not every row was scored. " + error.message
                found.append(note("target_not_scored", message, columns=[name], cell=error.cell))
        self._findings |= dict.fromkeys(found)

    @property
    def _n_scored(self) -> int:
        return sum(map(len, self._scored))

    def _score_rows(
        self, target: pd.Series, results: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's [inside its interval or set, target, prediction], and which count."""
        if classes := self._record.get("classes"):
            codes = codes_among(target, np.array(classes, dtype=object))
            probabilities = results[[f"p({name})" for name in classes]].to_numpy()
            own = zip(codes, results["plausible"], strict=True)
            covered = [k >= 0 and f" | {classes[k]} | " in f" | {text} | " for k, text in own]
            return np.column_stack([covered, codes, probabilities]), is_labelled(target)
        actual = numbers(target)
        covered = (results["lower"].to_numpy() <= actual) & (actual <= results["upper"].to_numpy())
        allowed = cast(SquaredObjective, self._fit.objective).domain[1](actual)
        scored = allowed & results["prediction"].notna().to_numpy()
        return np.column_stack([covered, actual, results["prediction"]]), scored

    def added_to(self, summary: Summary) -> Summary:
        """Return the summary plus the whole file's findings, covariate shift and scores."""
        summary = summary.extended(self._findings)
        if self._profiles and self._counts[0].any():
            summary = self._with_covariate_shift(summary)
        return self._with_scores(summary) if self._n_scored else summary

    def _with_covariate_shift(self, summary: Summary) -> Summary:
        """Add the covariate shift: the columns' drift from training, weighted by importance."""
        shifts = {p.name: p.shift(c) for p, c in zip(self._profiles, self._counts, strict=True)}
        parts = {c: shift * (self._record["importance"][c] or 0) for c, shift in shifts.items()}
        total, findings = sum(parts.values()), []
        ranked = sorted(parts, key=parts.__getitem__, reverse=True)
        named = [name for name in ranked if parts[name] >= _NAMED_SHIFT * total]
        cause = f"The values of {listed(named, most=3)} are spread otherwise than in training"
        cause += f" (a shift of {total:.0%})"
        if total >= _SHIFT:
            advice = "Check their units and meaning, or fit again on rows like these."
            message = f"{cause}, so the score may not hold. {advice}"
            findings = [warning("columns_shifted", message, columns=named)]
        elif total >= _SOME_SHIFT:
            advice = "That is to be expected if these rows were chosen by them."
            findings = [note("some_shift", f"{cause}. {advice}", columns=named)]
        facts = Facts("", {"Shift from the training rows": f"{total:.0%}"})
        return summary.extended(findings, {"shift": total, "shift_by_column": shifts}, [facts])

    def _held_out_scores(self) -> dict[str, Any]:
        """Return the scores in training for each kind of row that was scored here."""
        if not self._cases:
            return {"held out in training": self._record["scores"]}
        cases = (self._record["cases"][number] for number in sorted(self._cases))
        return {f"in training, for {case['rows']}": case["scores"] for case in cases}

    def _with_scores(self, summary: Summary) -> Summary:
        """Add the error on the rows that have a target, and the intervals' or sets' coverage."""
        table, level, of_classes = np.vstack(self._scored), self._level, "classes" in self._record
        coverage, n = float(table[:, 0].mean()), len(table)
        what = f"{100 * level:g}% {'sets' if of_classes else 'intervals'}"
        data: dict[str, Any] = {"n_scored": n, "coverage": coverage}
        sections: list[Section] = [Facts("", {f"Covered by the {what}": f"{coverage:.1%}"})]
        known = table[table[:, 1] >= 0] if of_classes else table  # A new class has no probability.
        if len(known):
            predicted = known[:, 2:] if of_classes else known[:, 2]
            data["scores"] = self._fit.objective.scores(known[:, 1], predicted, None)
            models = {"these rows": data["scores"], **self._held_out_scores()}
            sections.insert(0, score_grid(f"Error on {counted(len(known), 'row')}", models))
        if coverage >= level - _SHORTFALL - _COVERAGE_Z * np.sqrt(level * (1 - level) / n):
            return summary.extended([], data, sections)
        message = (
            f"The {what} hold the target in only {coverage:.0%} of {counted(n, 'row')}, so the "
            "model does not suit these rows. Fit again on rows like them."
        )
        return summary.extended([warning("low_coverage", message)], data, sections)
