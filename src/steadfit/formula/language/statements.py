"""Splitting a model's text into statements: equations, rates, initial values, doses and inputs."""

import ast
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from steadfit.core.errors import SteadfitError
from steadfit.core.syntax import parse
from steadfit.core.text import quoted

MAX_TEXT, MAX_STATEMENTS = 50_000, 500
Kind = Literal["equation", "rate", "initial", "dose", "interpolation"]

_QUOTED = r"`(?:[^`]|``)+`"
_NAME = rf"(?:[^\W\d]\w*|{_QUOTED})"
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_SQUARED = r"(?:(?:\^|\*\*)?2|²)"
# A level in quotes. Elsewhere than after a comparison, a single quote marks a derivative.
_LEVEL = r"""(?:"[^"\n]*"|[=!]=\s*'[^'\n]*')"""
_TOKENS = re.compile(rf'{_QUOTED}|{_LEVEL}|#[^\n]*|[<>!]=|[=~;\n()]|[^`"#<>!=~;\n()]+|.')
_RATE = re.compile(rf"d({_NAME})\s*/\s*d({_NAME})\s*=(.*)", re.DOTALL)
_SECOND_RATE = re.compile(
    rf"d{_SQUARED}\s*({_NAME})\s*/\s*d([^\W\d]\w*?|{_QUOTED}){_SQUARED}\s*=(.*)", re.DOTALL
)
_DERIVATIVE = re.compile(rf"(?<!\w)(?:d({_NAME})\s*/\s*d({_NAME})|({_NAME})')|{_QUOTED}|{_LEVEL}")
_INITIAL = re.compile(rf"({_NAME})\s*\(\s*({_NUMBER})\s*\)\s*=(.*)", re.DOTALL)
_INTERPOLATION = re.compile(rf"interpolation\s*\(\s*({_NAME})\s*\)\s*=(.*)", re.DOTALL)
_DOSE = re.compile(
    rf"({_NAME})\s*\+=(.*?)(?:\sat\s+({_NUMBER}(?:\s*,\s*{_NUMBER})*))?"
    rf"(?:\severy\s+({_NUMBER})(?:\s+until\s+({_NUMBER}))?)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Statement:
    """One statement of a model, with its sides as syntax trees."""

    text: str
    #: A message about the statement begins with this, such as "Line 3: ".
    location: str
    kind: Kind
    #: Only an equation has a left side, and may lack it.
    left: ast.expr | None
    right: ast.expr
    backticked: frozenset[str]
    #: The state of a rate, initial value or dose, or the input of an interpolation. A rate also has
    #: a time column and an order.
    state: str = ""
    along: str = ""
    order: int = 1
    #: The time of an initial value, or the times of a dose, with its interval and end if repeated.
    times: tuple[float, ...] = ()
    every: float = 0.0
    until: float = math.inf

    def error(self, reason: str, columns: Collection[str] = ()) -> SteadfitError:
        """Return an error whose message begins with the statement's location."""
        return SteadfitError(self.location + reason, columns=columns)


def parse_statements(text: str, columns: Collection[str]) -> list[Statement]:
    """Parse a model's statements. A lone dy/dx is a ratio, not a rate, if dx is in `columns`."""
    if len(text) > MAX_TEXT:
        raise SteadfitError(
            f"The model has {len(text):,} characters, and the limit is {MAX_TEXT:,}."
        )
    pieces = _split(text) or [("", "")]
    if len(pieces) > MAX_STATEMENTS:
        raise SteadfitError(
            f"The model has {len(pieces):,} statements, and the limit is {MAX_STATEMENTS}."
        )
    if len(pieces) == 1:
        piece = pieces[0][1]
        ratio = re.match(rf"\s*{_NAME}\s*/\s*({_NAME})", piece)
        if not _match_rate(piece) or (ratio and ratio[1] in columns):
            return [_equation(piece, "", piece)]
    rates = filter(None, (_match_rate(piece) for _, piece in pieces))
    time_columns = {_unquote(found[1]): _unquote(found[2]) for found in rates}
    statements = []
    for location, piece in pieces:
        with located(location):
            statements.append(_parse_statement(piece.strip(), location, time_columns))
    return statements


def statement_texts(text: str) -> list[str]:
    """Return the text of each statement, without its comments."""
    return [piece.strip() for _, piece in _split(text)]


def interpolation_text(name: str, method: str) -> str:
    """Return the statement that says how an input is read between its rows."""
    return f"interpolation({quote_name(name)}) = {method}"


def derivative_name(state: str, along: str) -> str:
    return f"d{state}/d{along}"


def names_in(tree: ast.expr | None) -> list[str]:
    """Return the variables' names in a syntax tree from left to right, with repeats."""
    found, pending = [], [] if tree is None else list[ast.AST]([tree])
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            found.append(node.id)
        children = node.args if isinstance(node, ast.Call) else list(ast.iter_child_nodes(node))
        pending += reversed(children)
    return found


@contextmanager
def located(location: str) -> Iterator[None]:
    """Put a statement's location before the message of any error that the block raises."""
    try:
        yield
    except SteadfitError as error:
        raise SteadfitError(location + error.message, columns=error.columns) from None


def _split(text: str) -> list[tuple[str, str]]:
    """Return each statement's location and text. A line with no `=` continues the line before."""
    lines: list[_Line] = [_Line(1)]
    depth, number = 0, 1
    for token in _TOKENS.findall(text):
        number += token.count("\n")
        depth = 0 if token == ";" else depth + (token == "(") - (token == ")")
        if token == ";" or (token == "\n" and depth <= 0):
            lines.append(_Line(number, may_continue=token == "\n"))
        elif not token.startswith("#"):
            lines[-1].text += token
            lines[-1].is_whole |= depth == 0 and token in ("=", "~")
    pieces: list[_Line] = []
    separated = True
    for line in lines:
        separated |= not line.may_continue
        if not line.text.strip():
            continue
        if separated or (line.is_whole and pieces[-1].is_whole):
            pieces.append(line)
        else:
            pieces[-1].text += "\n" + line.text
            pieces[-1].is_whole |= line.is_whole
        separated = False
    if len({piece.line for piece in pieces}) > 1:
        return [(f"Line {piece.line}: ", piece.text) for piece in pieces]
    return [
        (f"Statement {count}: " * (len(pieces) > 1), piece.text)
        for count, piece in enumerate(pieces, 1)
    ]


@dataclass
class _Line:
    line: int
    may_continue: bool = False
    text: str = ""
    is_whole: bool = False


def _match_rate(text: str) -> re.Match[str] | None:
    return _SECOND_RATE.match(text.strip()) or _RATE.match(text.strip())


def _parse_statement(text: str, location: str, time_columns: dict[str, str]) -> Statement:
    """Parse one statement of several. `time_columns` maps each state to its time column."""

    def as_name(found: re.Match[str]) -> str:
        state = _unquote(found[1] or found[3] or "")
        if state not in time_columns or (found[2] and _unquote(found[2]) != time_columns[state]):
            return found[0]
        return quote_name(derivative_name(state, time_columns[state]))

    def about(state: str, kind: Kind, right: str, **fields: Any) -> Statement:
        parsed = parse(_DERIVATIVE.sub(as_name, right).strip(), "formula")
        if isinstance(parsed.tree, ast.Compare) and isinstance(parsed.tree.ops[0], ast.Eq):
            raise _equals_error(text)
        sides = None, parsed.tree, parsed.backticked
        return Statement(text, location, kind, *sides, _unquote(state), **fields)

    if found := _match_rate(text):
        order = 2 if found.re is _SECOND_RATE else 1
        return about(found[1], "rate", found[3], along=_unquote(found[2]), order=order)
    if found := _INTERPOLATION.match(text):
        return about(found[1], "interpolation", found[2])
    named = _DERIVATIVE.sub(as_name, text)
    if found := _INITIAL.match(named):
        return about(found[1], "initial", found[3], times=(float(found[2]),))
    if found := _DOSE.fullmatch(named):
        times = tuple(map(float, found[3].split(","))) if found[3] else ()
        every, until = float(found[4] or 0), float(found[5] or math.inf)
        if (found[4] and not 0 < every < math.inf) or re.search(r"\s(at|every|until)\s", found[2]):
            raise SteadfitError(
                "The times of a dose must be numbers, as in 'A += 100 at 0, 8' or "
                f"'A += 100 every 12 until 72', but it reads {quoted(text)}."
            )
        return about(found[1], "dose", found[2], times=times, every=every, until=until)
    return _equation(text, location, named)


def _equation(text: str, location: str, named: str) -> Statement:
    """Parse an equation from `named`, which is its `text` with each derivative as one name."""
    parsed = parse(named, "formula")
    match parsed.tree:
        case ast.Compare(left, [ast.Eq()], [right]):
            return Statement(text, location, "equation", left, right, parsed.backticked)
        case ast.Compare():
            raise _equals_error(text)
    return Statement(text, location, "equation", None, parsed.tree, parsed.backticked)


def _equals_error(text: str) -> SteadfitError:
    return SteadfitError(
        f"The formula {quoted(text)} must have a single = between its two sides. Part "
        "statements with ; or a new line. A comparison belongs inside where(x < x0, a, b)."
    )


def _unquote(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


def quote_name(name: str) -> str:
    """Return a name as a formula must write it, in backticks unless it is an identifier."""
    return name if name.isidentifier() and name != "pi" else f"`{name.replace('`', '``')}`"
