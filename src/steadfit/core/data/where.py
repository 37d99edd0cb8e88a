"""Choosing rows by a condition, which is evaluated from its syntax tree and never run as code."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from steadfit.core.data.cells import as_dates, kind_of, labels, numbers, refuse_if_ambiguous
from steadfit.core.data.columns import find_column, select
from steadfit.core.data.experiments import experiment_labels, shares_labels
from steadfit.core.errors import SteadfitError
from steadfit.core.syntax import parse
from steadfit.core.text import listed, matched_names, quoted

_KEYWORDS = ("and", "or", "not", "in")
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "ln": np.log,
    "log10": np.log10,
}
_BOOLEANS = {"true": 1.0, "false": 0.0}
# An integer of 16 digits or more may not be exact as a float, so it is passed on as text.
_LONG_NUMBER = re.compile(r"""("[^"]*"|'[^']*'|`[^`]*`)|(?<![\w.])\d{16,40}(?![\w.])""")
_WHOLE = r"-?\d{1,40}"

#: A column, the numbers worked out from columns, or a constant.
Operand: TypeAlias = pd.Series | np.ndarray | float | str
Form = Literal["number", "whole", "date", "text"]


def filter_rows(frame: pd.DataFrame, text: str) -> np.ndarray:
    """Return a mask of the rows that meet a condition such as `400 < nm < 700 and site != "n"`.

    As in SQL's three-valued logic, a comparison with an empty cell is unknown, and keeps no row.
    """
    return _evaluate(frame, text, (), unknown=False)


def filter_readings(
    frame: pd.DataFrame,
    text: str,
    time: str,
    readings: Sequence[str],
    *,
    doses: Sequence[str] = (),
    inputs: Sequence[str] = (),
    by: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the rows that meet a condition, with the other rows of their experiments.

    Those hold the `doses` and `inputs`, and stay with their `readings` emptied, unless they fail a
    test of an input. Experiments are told apart by the columns `by`, and by any column of the
    condition that changes where the `time` starts again, or has a name such as id or subject.
    """

    def found(names: Sequence[str]) -> pd.DataFrame:
        return frame[list(matched_names(names, frame.columns).values())]

    passes, tested = filter_rows(frame, text), found(_names_in(_parse(text)))
    clock = _numbers_or_nan(select(frame, [time])[time])
    amounts = [_numbers_or_nan(column) for _, column in found(doses).items()]
    has_dose = np.abs(amounts).reshape(len(amounts), len(frame)) > 0
    has_input = found(inputs).notna().to_numpy().T
    has_reading = found(readings).notna().any(axis=1).to_numpy()
    others = tested.drop(columns=[*found([time, *readings])], errors="ignore")
    experiments = experiment_labels(clock, has_reading, has_dose, has_input, found(by), others)
    stays = shares_labels(experiments, passes)
    stays &= _evaluate(frame, text, set(tested) - set(found(inputs)), unknown=True)
    stays |= _evaluate(frame, text, set(tested) - set(others), unknown=True)
    # The condition may be there to drop a stray word.
    strays = {
        name: column.where(passes | ~np.isnan(values))
        for name, column in tested.items()
        if column.dtype == object and not np.isnan(values := _numbers_or_nan(column)).all()
    }
    emptied = {name: column.where(passes) for name, column in found(readings).items()}
    return frame.assign(**strays | emptied)[stays]


def _numbers_or_nan(column: pd.Series) -> np.ndarray:
    with suppress(SteadfitError):
        return numbers(column)
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def _parse(text: str) -> ast.expr:
    source = _LONG_NUMBER.sub(lambda match: match[1] or f"'{match[0]}'", text)
    return parse(source, "filter", _KEYWORDS).tree


def _names_in(*nodes: ast.expr) -> list[str]:
    return [one.id for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name)]


def _evaluate(frame: pd.DataFrame, text: str, ignored: Collection[str], unknown: bool) -> Any:
    """Return a condition's value in each row, with `unknown` where it has none.

    A comparison that names one of the `ignored` columns is unknown in every row.
    """
    with np.errstate(all="ignore"):
        values = _Filter(frame, text, ignored).condition(_parse(text))
    return np.array(values.to_numpy(bool, na_value=unknown))


@dataclass(frozen=True)
class _Filter:
    frame: pd.DataFrame
    text: str
    ignored: Collection[str]

    def condition(self, node: ast.expr) -> pd.arrays.BooleanArray:
        match node:
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, map(self.condition, values))
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                join = operator.and_ if isinstance(op, ast.BitAnd) else operator.or_
                return join(self.condition(left), self.condition(right))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self.condition(operand)
            case ast.Compare(left, ops, rights):
                links = map(self.comparison, [left, *rights], ops, rights)
                return reduce(operator.and_, links)
            case ast.Call(ast.Name("empty"), [ast.Name(name)], []):
                is_empty = self.column(name).isna().to_numpy()
                return self.boolean_array(is_empty, self.is_ignored(node))
            case ast.Name(name) if kind_of(column := self.column(name)) in ("boolean", "empty"):
                flags = pd.array(column, dtype="boolean")
                return self.boolean_array(flags.fillna(False), flags.isna() | self.is_ignored(node))
        raise self.error("each part must be a comparison, such as x > 0")

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> pd.arrays.BooleanArray:
        if isinstance(op, ast.In | ast.NotIn):
            choices = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
            each = (self.comparison(left, ast.Eq(), choice) for choice in choices)
            found = reduce(operator.or_, each, self.boolean_array(False, False))
            return found if isinstance(op, ast.In) else ~found
        operands = [self.operand(left), self.operand(right)]
        form = self.common_form(operands, op)
        first, second = (self.convert(operand, form) for operand in operands)
        unknown = pd.isna(first) | pd.isna(second) | self.is_ignored(left, right)
        return self.boolean_array(_COMPARISONS[type(op)](first, second), unknown)

    def is_ignored(self, *nodes: ast.expr) -> bool:
        found = matched_names(_names_in(*nodes), self.frame.columns) if self.ignored else {}
        return any(name in self.ignored for name in found.values())

    def operand(self, node: ast.expr) -> Operand:
        match node:
            case ast.Constant(float() | str() as value):
                return value
            case ast.Name(name) if name.lower() in _BOOLEANS and name not in self.frame.columns:
                return _BOOLEANS[name.lower()]
            case ast.Name(name):
                return self.column(name)
            case ast.UnaryOp(ast.USub(), ast.Constant(str() as digits)) if digits.isdigit():
                return f"-{digits}"
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                return self.number(operand) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self.number(left), self.number(right))
            case ast.BinOp(_, ast.BitAnd() | ast.BitOr()):
                raise self.error("join comparisons with 'and' or 'or', or put each in brackets")
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self.number(argument))
            case ast.Call():
                raise self.error(
                    f"the functions are {listed([*_FUNCTIONS, 'empty'], quote=False)}, each of "
                    "one value. Put a name with brackets in backticks, as in `CO(GT)`"
                )
        raise self.error("only columns, numbers, quoted text and arithmetic can be compared")

    def column(self, name: str) -> pd.Series:
        try:
            return self.frame[find_column(name, self.frame.columns, "in the filter")]
        except SteadfitError as error:
            raise SteadfitError(
                error.message + " Put text in quotes, as in site = 'north'.", columns=error.columns
            ) from None

    def number(self, node: ast.expr) -> Any:
        return self.convert(self.operand(node), "number")

    def common_form(self, operands: list[Operand], op: ast.cmpop) -> Form:
        """Return how the two sides are compared: as floats, integers, dates or text."""
        columns = [operand for operand in operands if isinstance(operand, pd.Series)]
        for column in columns:
            refuse_if_ambiguous(column)
        kinds = {kind_of(column) for column in columns}
        # Numbers such as 20240131 may be dates, and are compared as numbers all the same.
        if "date" in kinds and not all(column.dtype.kind in "iuf" for column in columns):
            return "date"
        if "text" not in kinds and all(map(_is_whole, operands)):
            return "whole"
        texts = [operand for operand in operands if isinstance(operand, str)]
        equality = isinstance(op, ast.Eq | ast.NotEq)
        # A test such as x != "n.d." must work on numbers with that stray word, to drop its rows.
        stray = equality and any(column.dtype == object for column in columns)
        if texts and (kinds <= {"text", "empty"} or stray):
            return "text"
        return "text" if len(columns) == 2 and kinds <= {"text", "empty"} else "number"

    def convert(self, operand: Operand, form: Form) -> Any:
        if form == "date":
            return self.as_dates(operand)
        if form == "whole":
            return _exact_integers(operand)
        if isinstance(operand, pd.Series):
            return labels(operand).array if form == "text" else numbers(operand)
        if not isinstance(operand, str) or form == "text":
            return operand
        if operand.lower() in _BOOLEANS:
            return _BOOLEANS[operand.lower()]
        try:
            return float(numbers(pd.Series([operand]))[0] if ":" in operand else operand)
        except ValueError:
            raise self.error(f"{quoted(operand)} stands where a number is needed") from None

    def as_dates(self, operand: Operand) -> Any:
        if isinstance(operand, pd.Series) and kind_of(operand) in ("date", "empty"):
            return as_dates(operand).dt.tz_localize(None).to_numpy()
        if isinstance(operand, str):
            with suppress(SteadfitError):
                if (found := as_dates(pd.Series([operand]))).notna().all():
                    return self.as_dates(found)[0]
        raise self.error("compare a date with one in quotes, year first, as in '2020-03-31'")

    def boolean_array(self, values: Any, unknown: Any) -> pd.arrays.BooleanArray:
        rows = len(self.frame)
        return pd.arrays.BooleanArray(np.full(rows, values, bool), np.full(rows, unknown, bool))

    def error(self, reason: str) -> SteadfitError:
        return SteadfitError(f"Cannot use the filter {quoted(self.text)}: {reason}.")


def _is_whole(operand: Operand) -> bool:
    if not isinstance(operand, pd.Series):
        return isinstance(operand, str) and re.fullmatch(_WHOLE, operand) is not None
    if isinstance(operand.dtype, pd.StringDtype):
        return bool(operand.dropna().str.fullmatch(_WHOLE).all())
    return operand.dtype.kind in "iu"


def _exact_integers(operand: Any) -> Any:
    """Return whole numbers with all their digits, and NaN for empty cells."""
    if isinstance(operand, str):
        return int(operand)
    if isinstance(operand.dtype, np.dtype):
        return operand.to_numpy()
    return np.array([np.nan if pd.isna(cell) else int(cell) for cell in operand], dtype=object)
