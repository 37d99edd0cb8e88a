"""A formula tied to a table: which names are columns, and how to get back from the left side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import pandas as pd

from steadfit.core.data.columns import find_column, no_such_column
from steadfit.core.errors import SteadfitError
from steadfit.core.text import folded, quoted
from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    column,
    linear_parameters,
    parameter,
    substitute,
    walk,
)
from steadfit.formula.language.inverses import undo
from steadfit.formula.language.parsing import read_equation
from steadfit.formula.language.shapes import Use

MAX_PARAMETERS = 500


@dataclass(frozen=True)
class Equation:
    """`left = right`. In `inverse`, which gives the target, its column stands for the left side."""

    text: str
    target: str
    left: Node
    inverse: Node
    #: None for a Python function that could not be read as an expression.
    right: Node | None
    #: The columns that a prediction needs.
    columns: tuple[str, ...]
    parameters: tuple[str, ...]
    shapes: tuple[Use, ...] = ()

    def __post_init__(self) -> None:
        if len(self.parameters) > MAX_PARAMETERS:
            raise SteadfitError(
                f"The formula has {len(self.parameters):,} parameters, and the limit is "
                f"{MAX_PARAMETERS}. Choose fewer columns (`DataFrame.filter`), or use a cascade."
            )

    @property
    def transformed(self) -> bool:
        return self.left.op != "column"

    @classmethod
    def explicit(cls, text: str, target: str, right: Node) -> "Equation":
        """The equation `target = right`."""
        y = column(target)
        return cls(text, target, y, y, right, right.names("column"), right.names("parameter"))


def written_equation(text: str, table: pd.DataFrame, given: str | None = None) -> Equation:
    """Read a formula against a table's columns.

    `given` is the name of a target that comes apart from the table, as `y` does in `fit(X, y)`.
    The left side may call that target by any name.
    """
    known = {folded(name): name for name in table.columns} | {name: name for name in table.columns}
    if list(table.columns) == ["x1"]:
        known["x"] = "x1"

    def on_right(name: str, backticked: bool) -> Node:
        found = known.get(name, known.get(folded(name)))
        if found is None and backticked:
            raise SteadfitError(no_such_column(name, table, "named in the formula"))
        return parameter(name) if found is None else column(found)

    def on_left(name: str, backticked: bool) -> Node:
        if given is None:
            return column(find_column(name, table, "on the formula's left side"))
        found = known.get(name, known.get(folded(name)))
        is_given = folded(name).casefold() == folded(given).casefold()
        return column(found or (given if is_given else name))

    left, right, shapes = read_equation(text, on_left, on_right)
    if left is None:
        if given is None:
            raise SteadfitError(
                f"The formula {quoted(text)} does not say what it predicts. Put that column on the "
                "left, as in 'y = a*x + b'."
            )
        left = column(given)
    target = _target(text, left, right, table)
    others = [name for name in left.names("column") if name != target]
    columns = tuple(dict.fromkeys([*right.names("column"), *others]))
    inverse = _inverse(text, left, target)
    parameters = right.names("parameter")
    return Equation(text, target, left, inverse, right, columns, parameters, tuple(shapes))


def names_on_each_side(text: str, table: pd.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names that a formula holds, each spelt as the table's column is if there is one."""
    known = {folded(name): name for name in table.columns}

    def resolve(name: str, backticked: bool) -> Node:
        return column(known.get(folded(name), name))

    left, right, _ = read_equation(text, resolve, resolve)
    return left.names("column") if left else (), right.names("column")


def linear_equation(target: str, columns: Sequence[str], intercept: bool) -> Equation:
    """The model that is linear in all `columns`. The coefficient of `x` is called `b_x`."""
    terms = {"intercept": parameter("intercept")} if intercept else {}
    for name in columns:
        terms[f"{spelt(f'b_{name}')}*{spelt(name)}"] = parameter(f"b_{name}") * column(name)
    if not terms:
        raise SteadfitError("There is no column of numbers to fit a linear model to.")
    text = f"{spelt(target)} = {' + '.join(terms)}"
    return Equation.explicit(text, target, reduce(add, terms.values()))


def spelt(name: str) -> str:
    """A name as it must be written in a formula."""
    return name if name.isidentifier() and name != "pi" else f"`{name.replace('`', '``')}`"


def _target(text: str, left: Node, right: Node, table: pd.DataFrame) -> str:
    """The name on the left that the table lacks, or else the first that is not on the right."""
    on_right = {*right.names("column"), *right.parameters}
    names = [name for name in left.names("column") if name not in on_right]
    if not names:
        raise SteadfitError(
            f"The left side of {quoted(text)} must name the column to predict, and the right side "
            "may not use that column."
        )
    target = min(names, key=lambda name: name in table.columns)
    for name in left.names("column"):
        if name != target and name not in table.columns:
            raise SteadfitError(no_such_column(name, table, "on the formula's left side"))
    return target


def _inverse(text: str, left: Node, target: str) -> Node:
    """Peel the left side's operations off the target, one at a time."""
    y = column(target)
    node, value = left, y
    while node is not y:
        inside = [i for i, arg in enumerate(node.args) if y in walk([arg])]
        if len(inside) > 1:
            solved = _solve_ratio(node, y, value)
            node = y
        else:
            (index,) = inside
            other = node.args[-1 - index]
            folds = node.op == "pow" and index == 0 and other.value % 2 == 0
            solved = None if folds or other is ZERO else undo(node.op, index, value, other)
            node = node.args[index]
        if solved is None:
            raise SteadfitError(
                f"The left side of {quoted(text)} cannot be inverted, so {quoted(target)} could "
                f"not be predicted. Write the formula as {spelt(target)} = ..., or use a left side "
                f"that only rises or only falls, such as log({spelt(target)})."
            )
        value = solved
    return value


def _solve_ratio(node: Node, y: Node, value: Node) -> Node | None:
    """Solve (a·y + b) / (c·y + d) = value, which the odds y / (1 − y) need."""
    if node.op != "div":
        return None
    if not all(linear_parameters(substitute(arg, {y: parameter("y")})) for arg in node.args):
        return None
    b, d = (substitute(arg, {y: ZERO}) for arg in node.args)
    top, bottom = (substitute(arg, {y: ONE}) for arg in node.args)
    if (top - b) * d - (bottom - d) * b is ZERO:
        return None
    return (value * d - b) / (top - b - value * (bottom - d))
