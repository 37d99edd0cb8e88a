"""What each name in a model stands for: a column, a state, a definition or a parameter."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from steadfit.core.data.columns import find_column, no_such_column
from steadfit.core.errors import SteadfitError
from steadfit.core.syntax import MAX_DEPTH
from steadfit.core.text import folded, listed, nearest, quoted
from steadfit.formula.language.expression import Node, column, parameter, walk
from steadfit.formula.language.parsing import translate_side
from steadfit.formula.language.processes import internal_column
from steadfit.formula.language.shapes import Use, name_parameters
from steadfit.formula.language.statements import (
    Statement,
    derivative_name,
    located,
    names_in,
    spelt,
)

MAX_STATES = 50
_MAX_WRITTEN_OUT = 100_000  # Operations, were each definition copied to where it is used.


class Scope:
    """Builds the sides of a model's statements.

    `given` is the name of a target that comes apart from the table, as `y` does in `fit(X, y)`.
    """

    def __init__(self, statements: Sequence[Statement], table: pd.DataFrame, given: str | None):
        self.table, self.given, self.is_single = table, given, len(statements) == 1
        self.shapes: list[Use] = []
        #: The table's columns that the text names.
        self.mentioned: dict[str, None] = {}
        self._columns = {folded(n): n for n in table.columns} | {n: n for n in table.columns}
        if list(table.columns) == ["x1"]:
            self._columns |= dict.fromkeys(
                ["x", *(s.time_column for s in statements if s.time_column)], "x1"
            )
        self._new = name_parameters([statement.right for statement in statements])
        self._taken: dict[str, Statement] = {}
        #: Each state's rate statement. A state of the second order brings its slope as another.
        self.states: dict[str, Statement] = {}
        self.defining: dict[str, Statement] = {}
        for statement in statements:
            self._declare(statement)
        self.time_column = self._time_column([s for s in statements if s.kind == "rate"])
        self.defined: dict[str, Node] = {}
        uses = {name: names_in(statement.right) for name, statement in self.defining.items()}
        for name in topological_order(uses, self.defining):
            self.defined[name] = self.build_right(self.defining[name])

    def column(self, name: str) -> str | None:
        """The table's column that is spelt so."""
        found = self._columns.get(name, self._columns.get(folded(name)))
        if found is not None:
            self.mentioned[found] = None
        return found

    def is_given(self, name: str) -> bool:
        if self.given is None or not self.is_single:
            return name == self.given
        return folded(name).casefold() == folded(self.given).casefold()

    def build_right(self, statement: Statement, own: Mapping[str, str] | None = None) -> Node:
        """`own` holds the names that the left side gave to a target that the table lacks."""

        def resolve(name: str, backticked: bool) -> Node:
            if own and name in own:
                return column(own[name])
            return self._resolve(name, backticked)

        with located(statement.location):
            node = translate_side(statement.right, statement, resolve, self.shapes)
            if not self.is_single:
                _check_size(node)
        return node

    def build_sides(self, statement: Statement) -> tuple[Node, Node]:
        """The two sides of a response."""
        if statement.left is None:
            if self.given is None:
                raise statement.error(
                    f"The formula {quoted(statement.text)} does not say what it predicts. Put that "
                    "column on the left, as in 'y = a*x + b'."
                )
            return column(self.given), self.build_right(statement)
        counts = Counter(name for name in names_in(statement.left) if name != "pi")
        unknown = [n for n in counts if self.column(n) is None and n not in self.defined]
        own = {n: self.given for n in counts if self.given and self.is_given(n) and n in unknown}
        if self.given is not None and not own and len(unknown) == 1:
            own = {unknown[0]: unknown[0]}  # The left side may call the target by any name.
        # Only an implicit equation has parameters on the left. Elsewhere such a name is a slip.
        is_implicit = any(counts[n] > 1 for n in counts if n in own or n not in unknown)

        def resolve(name: str, backticked: bool) -> Node:
            if name in own:
                return column(own[name])
            if name not in unknown or is_implicit:
                return self._resolve(name, backticked)
            found = find_column(name, self.table, "on the formula's left side")
            self.mentioned[found] = None
            return column(found)

        with located(statement.location):
            left = translate_side(statement.left, statement, resolve, [])
        return left, self.build_right(statement, own)

    def _resolve(self, name: str, backticked: bool) -> Node:
        if name in self._new:
            return parameter(name)
        if name in self.states:
            return internal_column(name)
        if name in self.defined:
            return self.defined[name]
        if (found := self.column(name)) is not None:
            return column(found)
        if not self.is_single and name == self.given:
            return column(name)
        if backticked:
            raise SteadfitError(no_such_column(name, self.table, "named in the formula"))
        return parameter(name)

    def _declare(self, statement: Statement) -> None:
        if statement.kind == "rate":
            slope = derivative_name(statement.state, statement.time_column)
            self._claim(statement.state, statement)
            self.states[statement.state] = statement
            (self.states if statement.order == 2 else self.defining)[slope] = statement
        elif isinstance(statement.left, ast.Name):
            name = statement.left.id
            self._claim(name, statement)
            if not (self.is_single or self.column(name) is not None or self.is_given(name)):
                self.defining[name] = statement

    def _claim(self, name: str, statement: Statement) -> None:
        if (first := self._taken.setdefault(name, statement)) is not statement:
            raise statement.error(
                f"{quoted(name)} is defined twice, by {quoted(first.text)} and by "
                f"{quoted(statement.text)}. Take one out, or rename it."
            )

    def _time_column(self, rates: list[Statement]) -> str:
        if len(self.states) > MAX_STATES:
            raise SteadfitError(
                f"The model has {len(self.states)} states, and the limit is {MAX_STATES}. One of "
                "the second order counts twice."
            )
        for rate in rates:
            if rate.time_column != rates[0].time_column:
                raise rate.error(
                    f"{quoted(rate.text)} runs along {quoted(rate.time_column)}, but the first rate "
                    f"along {quoted(rates[0].time_column)}. All rates must have one time column."
                )
            if self.column(rate.time_column) is None or rate.time_column in self._taken:
                others = [name for name in self.table.columns if name not in self._taken]
                likely = nearest(rate.time_column, others) or nearest("time", others) or "Time"
                raise rate.error(
                    f"{quoted(rate.text)} needs a time column {quoted(rate.time_column)}, which the "
                    f"table does not have. Name the column after the d, as in "
                    f"{derivative_name(rate.state, spelt(likely))}. "
                    f"The columns are {listed(self.table.columns, most=20)}."
                )
        return (self.column(rates[0].time_column) or "") if rates else ""


def topological_order(
    uses: Mapping[str, Iterable[str]], statements: Mapping[str, Statement]
) -> list[str]:
    """The names, each after those of them that it uses."""
    graph = {name: [other for other in used if other in uses] for name, used in uses.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise statements[cycle[0]].error(
            f"The definition of {quoted(cycle[0])} is circular: "
            f"{' needs '.join(map(quoted, cycle[:8]))}. Only a response, which is a column, may "
            "stand on both sides of its own equation."
        ) from None


def _check_size(root: Node) -> None:
    sizes: dict[Node, tuple[int, int]] = {}
    for node in walk([root]):
        counts, depths = zip((0, 0), *(sizes[arg] for arg in node.args), strict=True)
        sizes[node] = sum(counts) + 1, max(depths) + 1
    if sizes[root][0] > _MAX_WRITTEN_OUT or sizes[root][1] > MAX_DEPTH:
        raise SteadfitError(
            f"With its definitions written out, this is beyond the limit of {_MAX_WRITTEN_OUT:,} "
            f"operations, or of {MAX_DEPTH} in a chain."
        )
