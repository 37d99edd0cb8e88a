"""Name resolution: whether each name in a model is a column, state, definition or parameter."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from steadfit.core.data.columns import find_column, no_such_column
from steadfit.core.errors import SteadfitError
from steadfit.core.syntax import MAX_DEPTH
from steadfit.core.text import folded, listed, nearest, quoted
from steadfit.formula.language.complex_pairs import lower_complex
from steadfit.formula.language.expression import Node, apply, column, parameter, walk
from steadfit.formula.language.parsing import Resolver, Translator
from steadfit.formula.language.processes import internal_column
from steadfit.formula.language.shapes import ShapeCall, name_parameters, shape_functions
from steadfit.formula.language.statements import (
    Statement,
    derivative_name,
    located,
    names_in,
    quote_name,
)
from steadfit.formula.language.treatments import Treatment, by_level, is_uniform

MAX_STATES = 50
_MAX_WRITTEN_OUT = 100_000  # This counts operations with every definition inlined.


class Scope:
    """The symbol table of a model, which builds the expressions of its statements.

    `given` is the name of a target that is passed apart from the table, as `y` is in `fit(X, y)`.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        table: pd.DataFrame,
        given: str | None,
        treatments: Sequence[Treatment] = (),
    ) -> None:
        self.treatments = {one.column: replace(one, parameters=()) for one in treatments}
        self.interpolations = [one for one in statements if one.kind == "interpolation"]
        statements = [one for one in statements if one.kind != "interpolation"]
        self.statements, self.table, self.given = statements, table, given
        self.is_single = len(statements) == 1
        self.shapes: list[ShapeCall] = []
        #: The table's columns that the text names.
        self.mentioned: dict[str, None] = {}
        self._columns = {folded(n): n for n in table.columns} | {n: n for n in table.columns}
        if list(table.columns) == ["x1"]:
            self._columns |= dict.fromkeys(["x", *(s.along for s in statements if s.along)], "x1")
        self._new = name_parameters([statement.right for statement in statements])
        self._taken: dict[str, Statement] = {}
        #: Each state's rate statement. A second-order state adds its derivative as a state.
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
        """Return the table's column of this name, if there is one, and record that it was named."""
        found = self._columns.get(name, self._columns.get(folded(name)))
        if found is not None:
            self.mentioned[found] = None
        return found

    def is_given(self, name: str) -> bool:
        if self.given is None or not self.is_single:
            return name == self.given
        return folded(name).casefold() == folded(self.given).casefold()

    def derived_quantities(self) -> dict[str, Node]:
        """Return the real-valued definitions that depend on parameters and treatments alone."""
        found: dict[str, Node] = {}
        for name in self.defining:
            if (
                is_uniform(self.defined[name], self.treatments.values())
                and (node := lower_complex(self.defined[name]))
                and node.parameters
            ):
                found |= by_level(name, node, list(self.treatments.values()))
        return found

    def indexed(self, name: str, treatment: str) -> Node:
        own = self._treatment(treatment, f"{name}[{treatment}]")
        if self._resolve(name, False) is not parameter(name):
            raise SteadfitError(
                f"Only a parameter can have a value for each level, and {quoted(name)} is a "
                "column, a state or a definition. Give the parameter another name."
            )
        if name not in own.parameters:
            self.treatments[own.column] = replace(own, parameters=(*own.parameters, name))
        return own.choice(name)

    def is_level(self, treatment: str, level: str) -> Node:
        own = self._treatment(treatment, f'{treatment} == "{level}"')
        cells, code = column(own.column), own.code(level)
        return apply("le", cells, code) * apply("le", code, cells)

    def _treatment(self, name: str, term: str) -> Treatment:
        if (found := self.column(name)) is None:
            raise SteadfitError(no_such_column(name, self.table, f"the treatment in {term}"))
        if not self.treatments[found].levels:
            raise SteadfitError(f"Column {quoted(found)} has no level.", columns=[found])
        return self.treatments[found]

    def build_right(self, statement: Statement, own: Mapping[str, str] | None = None) -> Node:
        """Build a statement's right side. `own` maps other names for the target to its column."""

        def resolve(name: str, backticked: bool) -> Node:
            if own and name in own:
                return column(own[name])
            return self._resolve(name, backticked)

        node = self._translate(statement.right, statement, resolve, self.shapes)
        if not self.is_single:
            _check_size(node, statement)
        return node

    def build_sides(self, statement: Statement) -> tuple[Node, Node]:
        """Return the left and the right side of a response's equation."""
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
        # Only an implicit equation has parameters on the left. Elsewhere such a name is a typo.
        is_implicit = any(counts[n] > 1 for n in counts if n in own or n not in unknown)

        def resolve(name: str, backticked: bool) -> Node:
            if name in own:
                return column(own[name])
            if name not in unknown or is_implicit:
                return self._resolve(name, backticked)
            found = find_column(name, self.table, "on the formula's left side")
            self.mentioned[found] = None
            return column(found)

        left = self._translate(statement.left, statement, resolve, [])
        texts = {name for name, one in self.treatments.items() if not one.is_numeric}
        if not left.parameters and (names := texts & {*left.names("column")}):
            raise statement.error("A treatment belongs on the formula's right side.", names)
        return left, self.build_right(statement, own)

    def _translate(
        self, side: ast.expr, statement: Statement, resolve: Resolver, calls: list[ShapeCall]
    ) -> Node:
        text, shapes = statement.text, shape_functions(calls)
        with located(statement.location):
            return Translator("formula", text, statement.backticked, resolve, shapes, self).build(
                side
            )

    def _resolve(self, name: str, backticked: bool) -> Node:
        if name in self._new:
            return parameter(name)
        if name in self.states:
            return internal_column(name)
        if name in self.defined:
            return self.defined[name]
        if (found := self.column(name)) is not None:
            if found in self.treatments and not self.treatments[found].is_numeric:
                raise SteadfitError(
                    f"Column {quoted(found)} holds levels, and not numbers. Use it as in "
                    f'a[{name}] or ({name} == "{self.treatments[found].levels[0]}").',
                    columns=[found],
                )
            return column(found)
        if not self.is_single and name == self.given:
            return column(name)
        if backticked:
            raise SteadfitError(no_such_column(name, self.table, "named in the formula"))
        return parameter(name)

    def _declare(self, statement: Statement) -> None:
        if statement.kind == "rate":
            slope = derivative_name(statement.state, statement.along)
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
            if rate.along != rates[0].along:
                raise rate.error(
                    f"{quoted(rate.text)} runs along {quoted(rate.along)}, but the first rate "
                    f"along {quoted(rates[0].along)}. All rates must have one time column."
                )
            if self.column(rate.along) is None or rate.along in self._taken:
                others = [name for name in self.table.columns if name not in self._taken]
                likely = nearest(rate.along, others) or nearest("time", others) or "Time"
                raise rate.error(
                    f"{quoted(rate.text)} needs a time column {quoted(rate.along)}, which the "
                    f"table does not have. Name the column after the d, as in "
                    f"{derivative_name(rate.state, quote_name(likely))}. "
                    f"The columns are {listed(self.table.columns, most=20)}."
                )
        return (self.column(rates[0].along) or "") if rates else ""


def topological_order(
    uses: Mapping[str, Iterable[str]], statements: Mapping[str, Statement]
) -> list[str]:
    """Return the names so that each follows the names that it uses. A cycle is an error."""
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


def _check_size(root: Node, statement: Statement) -> None:
    sizes: dict[Node, tuple[int, int]] = {}
    for node in walk([root]):
        counts, depths = zip((0, 0), *(sizes[arg] for arg in node.args), strict=True)
        sizes[node] = sum(counts) + 1, max(depths) + 1
    if sizes[root][0] > _MAX_WRITTEN_OUT or sizes[root][1] > MAX_DEPTH:
        raise statement.error(
            f"With its definitions written out, this is beyond the limit of {_MAX_WRITTEN_OUT:,} "
            f"operations, or of {MAX_DEPTH} in a chain."
        )
