"""A compact model's arithmetic, traced once for both the C and the ONNX export.

A `ProgramTerm` is a symbolic value. NumPy's functions on it add steps to a `ProgramWriter`, so the
link and calendar code that predicts in Python also generates the exported program.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from steadfit.cascade.data.dates import calendar_parts
from steadfit.cascade.data.encoding import CategoryColumn, Column, DateColumn, MixedColumn
from steadfit.cascade.data.subjects import SubjectColumn
from steadfit.cascade.data.words import TextColumn
from steadfit.cascade.data.years import YearColumn, season_of
from steadfit.cascade.model import CascadeModel
from steadfit.cascade.nodes.forest import Forest
from steadfit.cascade.objectives.classification import SMOOTHING, MulticlassObjective
from steadfit.cascade.serving.distillation import student_parts
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import DROP, setting
from steadfit.core.text import quoted

_DAY = 86_400


class ProgramWriter(Protocol):
    """Writes a program in some language. Each method adds a step, and returns its name."""

    def number(self, column: str, meaning: str) -> str:
        """Add a numeric input, which is NaN where it is empty."""

    def code(self, column: str, codes: dict[str, int], unseen: int) -> str:
        """Add a category column as a text input, and a step that maps its label to a code."""

    def look_up(self, table: np.ndarray, code: str) -> str: ...

    def apply(self, function: str, *arguments: str | float) -> str:
        """Add a call of a NumPy function, of `single` (to float32) or of `filled` (NaN to 0)."""

    def forest(self, forest: Forest, features: Sequence[str]) -> str: ...


class ProgramTerm(NDArrayOperatorsMixin):
    """Is a symbolic scalar. NumPy arithmetic on it emits steps of the exported program."""

    def __init__(self, writer: ProgramWriter, name: str) -> None:
        self.writer, self.name = writer, name

    def __array_ufunc__(self, function: Any, method: str, *arguments: Any) -> "ProgramTerm":
        return self.through(function.__name__, *arguments)

    def through(self, function: str, *arguments: Any) -> "ProgramTerm":
        given = [a.name if isinstance(a, ProgramTerm) else float(a) for a in arguments or (self,)]
        return ProgramTerm(self.writer, self.writer.apply(function, *given))


def require_exportable(model: CascadeModel) -> FittedCascade:
    """Return the fitted cascade to export. Refuse one that is not compact, or has a base model."""
    if "compact" not in model.summary():
        raise SteadfitError(
            "Only a compact cascade can be exported. Fit it again with " + setting("compact") + "."
        )
    if model.fitted.base:
        raise SteadfitError(
            "A model on a base cannot be exported. Fit it without " + setting("base") + "."
        )
    return model.fitted


def write_model(fit: FittedCascade, writer: ProgramWriter) -> list[str]:
    """Write a compact model's steps, and return the names of its prediction or probabilities."""
    X = [term for column in fit.encoding.columns for term in _encode_column(column, writer)]
    values, *others = (_write_case(own, X, writer) for own in fit.by_case)
    for case, own in zip(fit.cases, others, strict=True):
        applies = _exceeds(X[case.column], case.above, fit.encoding.levels[case.column])
        values = [applies * new + (1 - applies) * old for new, old in zip(own, values, strict=True)]
    if fit.exposure:
        values[0] = values[0] * ProgramTerm(writer, writer.number(fit.exposure, "the exposure"))
    return [(np.maximum(value, 0) if fit.never_negative else value).name for value in values]


def _exceeds(term: Any, limit: float, n_codes: int) -> Any:
    """Return a term that is 1 where a code or a number is above the limit, and otherwise 0."""
    if n_codes:
        return ProgramTerm(term.writer, term.writer.look_up(np.arange(n_codes) > limit, term.name))
    return np.minimum(np.maximum(0 - np.floor((limit - term).through("filled")), 0), 1)


def _write_case(fit: FittedCascade, X: list[Any], writer: ProgramWriter) -> list[Any]:
    """Write one student's steps, and return its probabilities, or its value or rate."""
    categories, forests, link = student_parts(fit.cascade)
    features = [term.name for term in X]
    for column, means in zip(categories.columns, categories.means, strict=True):
        features[column] = writer.look_up(means, X[column].name)
    for column, code in categories.indicators:
        marks = np.arange(fit.encoding.levels[column]) == code
        features.append(writer.look_up(marks, X[column].name))
    for column, means in zip(categories.more_columns, categories.more_means, strict=True):
        features.append(writer.look_up(means, X[column].name))
    scores: list[Any] = [ProgramTerm(writer, writer.forest(forest, features)) for forest in forests]
    if isinstance(fit.objective, MulticlassObjective):
        return _softmax(scores, fit.objective.target.centre)

    predicted: Any = link.undo(scores[0])
    if trend := fit.trend:
        predicted = trend.apply(trend.at(X[trend.column].through("filled")), predicted)
    return [fit.objective.in_units(predicted)]


def _softmax(scores: list[Any], prior: Any) -> list[Any]:
    if len(scores) == 1:
        scores, prior = [scores[0] * 0, scores[0]], [1 - prior, prior]
    odds = [np.exp(score) for score in scores]
    total = sum(odds[1:], odds[0])
    return [
        (1 - SMOOTHING) * own / total + SMOOTHING * p for own, p in zip(odds, prior, strict=True)
    ]


def _encode_column(column: Column, writer: ProgramWriter) -> list[Any]:
    if isinstance(column, CategoryColumn):
        codes = {"": len(column.seen)} | column.codes
        code = ProgramTerm(writer, writer.code(column.name, codes, len(column.seen) + 1))
        if not isinstance(column, SubjectColumn):
            return [code]
        place = ProgramTerm(writer, writer.look_up(column.place_of_code, code.name))
        return [code, place.through("single")]
    if isinstance(column, TextColumn | MixedColumn):
        what = "free text" if isinstance(column, TextColumn) else "words among numbers"
        raise SteadfitError(
            f"An exported model cannot read {what}, as in {quoted(column.name)}. Fit again without "
            "that column (" + DROP + "), or name it in " + setting("categorical") + ".",
            columns=[column.name],
        )
    if isinstance(column, DateColumn):
        meaning = f"days since 1970-01-01, by the clock of {column.zone or 'the training rows'}"
    else:
        meaning = "hours since midnight" if column.time_of_day else "a number"
    value = ProgramTerm(writer, writer.number(column.name, meaning))
    terms = [(value - column.standard.centre) / column.standard.scale]
    if isinstance(column, DateColumn):
        terms += calendar_parts(_calendar_fields(value), column.parts, column.special)
    if isinstance(column, YearColumn):
        terms += season_of(value)
    return [term.through("single") for term in terms]


def _calendar_fields(days: Any) -> SimpleNamespace:
    """Return the hour, weekday, month and so on of days since 1970, by arithmetic alone."""

    def whole(value: Any, step: float) -> Any:
        return np.floor(value / step)

    def leap_days(years: Any) -> Any:
        return whole(years, 4) - whole(years, 100) + whole(years, 400)

    seconds = np.rint(days * _DAY)
    day = whole(seconds, _DAY)
    minutes = whole(seconds - _DAY * day, 60)
    since = day + 719_468  # Days since 1 March of year 0, so that a leap day ends its year.
    guess = whole(since + 2, 365.2425)  # at most a year too late
    year = guess + whole(since - 365 * guess - leap_days(guess), 400)
    in_year = since - 365 * year - leap_days(year)
    month = whole(5 * in_year + 2, 153)
    winter = whole(month, 10)
    before_march = 59 + leap_days(year) - leap_days(year - 1)
    return SimpleNamespace(
        hour=(hour := whole(minutes, 60)),
        minute=minutes - 60 * hour,
        day_of_week=day + 3 - 7 * whole(day + 3, 7),
        day=in_year - whole(153 * month + 2, 5) + 1,
        month=month + 3 - 12 * winter,
        day_of_year=in_year + 1 + before_march - winter * (306 + before_march),
    )
