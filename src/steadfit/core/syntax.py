"""A user's formula or filter as a syntax tree. Nothing is ever evaluated as Python."""

import ast
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass

from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted

MAX_LENGTH = 10_000
MAX_BRACKETS = 40
# A sum of n terms is a tree n deep. This leaves room on Python's stack to walk it.
MAX_DEPTH = 200

_TOKEN = re.compile(
    r"""
      (?P<imaginary>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?j(?!\w))
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>[^\W\d]\w*)
    | `(?P<quoted>(?:[^`]|``)+)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|[<>=!]=|[-+*/%^<>=(),\[\]&|~−×·÷≤≥≠])
    | (?P<space>\s+)
    | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)
# `^` is replaced before parsing, because Python gives it the precedence of a bitwise operator.
_SPELLINGS = {
    "^": "**", "=": "==", "−": "-", "×": "*", "·": "*", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!=",
}  # fmt: skip


@dataclass(frozen=True)
class Parsed:
    """A syntax tree in which names are as the user typed them, `=` is `==`, and numbers are floats.

    The caller must refuse every kind of node that it does not support.
    """

    tree: ast.expr
    #: The names that stood in backticks.
    backticked: frozenset[str]


def parse(text: str, what: str, keywords: Collection[str] = ()) -> Parsed:
    """Parse text to a syntax tree, in which every word but the `keywords` is a variable's name.

    `what` is "formula" or "filter", for errors. A formula may also have R's `~` for `=`.
    """
    if not isinstance(text, str) or not text.strip():
        raise SteadfitError(f"The {what} must be text that is not empty.")
    if len(text) > MAX_LENGTH:
        raise SteadfitError(
            f"The {what} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}."
        )
    tokens = [match for match in _TOKEN.finditer(text) if match.lastgroup != "space"]
    names: dict[str, str] = {}
    try:
        _check_tokens(tokens, keywords)
        source = " ".join(_python_token(token, keywords, names) for token in tokens)
        # R separates a formula's sides with a tilde. Before a value, a tilde still means "not".
        source = re.sub(r"(?<=[\d)]) ~", " ==", source) if what == "formula" else source
        tree = _parse_tree(source)
    except SyntaxError as error:
        raise SteadfitError(f"Cannot read the {what} {quoted(text)}: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names[node.id]
    in_backticks = (token["quoted"].replace("``", "`") for token in tokens if token["quoted"])
    return Parsed(tree, frozenset(in_backticks))


def _check_tokens(tokens: list[re.Match[str]], keywords: Collection[str]) -> None:
    """Raise a SyntaxError for each usual slip, for which Python's own message would not help."""
    depth = 0
    previous = ""  # the token before, if it ended a value
    for token in tokens:
        if token["other"]:
            raise SyntaxError(
                f"{quoted(token[0])} is not allowed at character {token.start() + 1}. Put a name "
                "with such characters in backticks, as in `CO(GT)`"
            )
        is_value = not token["symbol"] and token[0].lower() not in keywords
        if previous and is_value:
            raise SyntaxError(
                f"an operator such as * is missing between {quoted(previous)} and "
                f"{quoted(token[0])}. Put a name with spaces in backticks"
            )
        previous = token[0] if is_value or token[0] in ")]" else ""
        depth += (token[0] in "([") - (token[0] in ")]")
        if depth > MAX_BRACKETS:
            raise SyntaxError(f"its brackets nest deeper than the limit of {MAX_BRACKETS}")
    if depth:
        raise SyntaxError("a bracket is never " + ("closed" if depth > 0 else "opened"))
    if not previous:
        raise SyntaxError(f"something is missing after {quoted(tokens[-1][0])}")


def _python_token(token: re.Match[str], keywords: Collection[str], names: dict[str, str]) -> str:
    if token["imaginary"]:
        return repr(float(token[0][:-1])).replace("inf", "1e999") + "j"
    if token["number"]:
        return token[0] + "." if token[0].isdigit() else token[0]
    if token["text"]:
        return repr(token[0][1:-1])
    if token["symbol"]:
        return _SPELLINGS.get(token[0], token[0])
    if token[0].lower() in keywords:
        return token[0].lower()
    # A placeholder lets `lambda` be a name, and stops Python from normalising `µ`.
    placeholder = f"_{len(names)}"
    names[placeholder] = token["name"] or token["quoted"].replace("``", "`")
    return placeholder


def _parse_tree(source: str) -> ast.expr:
    too_deep = SyntaxError(f"it chains more than the limit of {MAX_DEPTH} operations")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep from None
    except SyntaxError:
        raise SyntaxError("an operator, comma or bracket is out of place") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree
