"""A formula parsed against a table: its two sides, its columns and its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import add

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import COLUMNS
from steadfit.core.text import folded, quoted
from steadfit.formula.language.expression import Node, column, parameter, walk
from steadfit.formula.language.processes import (
    OdeSystem,
    Process,
    columns_in,
    process_nodes,
    select_response,
)
from steadfit.formula.language.scope import Scope
from steadfit.formula.language.shapes import ShapeCall
from steadfit.formula.language.statements import names_in, parse_statements, quote_name
from steadfit.formula.language.system import Response, build_system
from steadfit.formula.language.treatments import Treatment, require_quoted_levels, treatments_in

MAX_PARAMETERS = 500


@dataclass(frozen=True)
class Equation:
    """A parsed model `left = right`.

    `inverse` undoes the left side: for log(y) it is exp(y), where the column y stands for the left
    side's value. With several `responses`, their rows are stacked, and `right` selects in each row
    the right side of that row's response.
    """

    text: str
    target: str
    left: Node
    inverse: Node
    #: This is None for a Python function that could not be traced into an expression.
    right: Node | None
    #: The columns that a prediction needs.
    columns: tuple[str, ...]
    parameters: tuple[str, ...]
    shapes: tuple[ShapeCall, ...] = ()
    #: The differential equations, roots and convolutions whose solutions `right` reads as columns.
    processes: tuple[Process, ...] = ()
    #: `right` without complex numbers or convolutions, from which starting values are guessed.
    proxy: Node | None = None
    #: Which of "real" and "imag" the response takes of a complex value.
    complex_parts: frozenset[str] = frozenset()
    responses: tuple["Equation", ...] = ()
    #: The definitions that depend on parameters alone.
    definitions: Mapping[str, Node] = field(default_factory=dict)
    #: The columns that the text names, and the states and definitions that no column matches.
    mentioned: tuple[str, ...] = ()
    unmatched: tuple[str, ...] = ()
    #: The number of trials of which the target counts the successes, if it is a proportion.
    trials: Node | None = None
    #: The `columns` that hold levels, which the expressions read as codes.
    treatments: tuple[Treatment, ...] = ()

    def __post_init__(self) -> None:
        plain = [name for one in self.treatments for name in one.parameters]
        for name in plain:
            if name in self.parameters or plain.count(name) > 1:
                raise SteadfitError(
                    f"{quoted(name)} has a value for each level of a column, so write it with "
                    "that column everywhere, and give any other parameter another name."
                )
        if len(self.parameters) > MAX_PARAMETERS:
            raise SteadfitError(
                f"The formula has {len(self.parameters):,} parameters, and the limit is "
                f"{MAX_PARAMETERS}. Choose fewer columns (" + COLUMNS + "), or use a cascade."
            )

    @property
    def variables(self) -> tuple[str, ...]:
        """Return the columns that are not treatments."""
        treatments = {one.column for one in self.treatments}
        return tuple(name for name in self.columns if name not in treatments)

    @property
    def indexed(self) -> dict[str, Treatment]:
        """Return the treatment of each parameter that has a value for each level, by plain name."""
        return {name: one for one in self.treatments for name in one.parameters}

    @property
    def widths(self) -> list[Node]:
        """Return the widths of the formula's peaks, which are positive."""
        calls = (own for call in self.shapes for own in call.by_level(self.treatments).values())
        return list(dict.fromkeys(width for call in calls for width in call.widths))

    def levels_of(self, name: str) -> list[str]:
        """Return the parameters that a name stands for: one for each level, or else itself."""
        return own.names(name) if (own := self.indexed.get(name)) else [name]

    @property
    def transformed(self) -> bool:
        return self.left.op != "column"

    @property
    def each(self) -> tuple["Equation", ...]:
        """Return the equation of each response."""
        return self.responses or (self,)

    @property
    def targets(self) -> list[str]:
        return [one.target for one in self.each]

    @property
    def rates(self) -> OdeSystem | None:
        return next((one for one in self.processes if isinstance(one, OdeSystem)), None)

    @property
    def own_columns(self) -> tuple[str, ...]:
        """Return the columns that this response reads. The other responses may read more."""
        if self.right is None:
            return self.columns
        used = columns_in(self.right, self.left, *process_nodes(self.processes))
        return tuple(name for name in self.columns if name in used)

    def as_proportion(self) -> "Equation":
        """Return the equation with a left side such as dead/total read as successes over trials.

        Its curve is then the probability, which needs no column of the trials.
        """
        if self.responses:
            each = [one.as_proportion() for one in self.responses]
            columns = tuple(n for n in self.columns if any(n in one.own_columns for one in each))
            own = tuple(replace(one, columns=columns) for one in each)
            return replace(self, columns=columns, responses=own)
        target = column(self.target)
        if self.left.op != "div" or self.left.args[0] is not target:
            return self
        bare = replace(self, left=target, inverse=target, trials=self.left.args[1])
        return replace(bare, columns=bare.own_columns)

    @property
    def anchors(self) -> dict[str, float]:
        return {one.along: one.anchor for one in self.processes if one.anchor is not None}

    def with_anchors(self, anchors: Mapping[str, float] | pd.DataFrame) -> "Equation":
        """Return the equation with the values that its solvers take from the data filled in.

        Such an *anchor* is an ODE's initial time, say, or the first guess for an implicit equation.
        `anchors` is the table to take them from, or the saved values by column name.
        """

        def with_anchor(process: Process) -> Process:
            if process.anchor is not None:
                return process
            if not isinstance(anchors, pd.DataFrame):
                return replace(process, anchor=float(anchors[process.along]))
            values = numbers(anchors[process.along])
            values = values[np.isfinite(values)]
            return replace(process, anchor=process.anchor_in(values) if len(values) else 0.0)

        responses = tuple(one.with_anchors(anchors) for one in self.responses)
        return replace(self, processes=tuple(map(with_anchor, self.processes)), responses=responses)

    def with_interpolations(self, text: str, added: Sequence[tuple[str, str]]) -> "Equation":
        """Return the equation of a longer `text`, which gives these inputs their interpolations."""
        processes = tuple(
            replace(one, stated=(*one.stated, *added)) if isinstance(one, OdeSystem) else one
            for one in self.processes
        )
        responses = tuple(one.with_interpolations(text, added) for one in self.responses)
        return replace(self, text=text, processes=processes, responses=responses)


def parse_equation(
    text: str,
    table: pd.DataFrame,
    given: str | None = None,
    treatments: tuple[Treatment, ...] | None = None,
) -> Equation:
    """Parse a formula, in which a name is a column if the table has it, and else a parameter.

    `given` is the name of a target that is passed apart from the table, as `y` is in `fit(X, y)`.
    The left side may call that target by any name. Unless `treatments` are given, their levels are
    those in `table` and those that the text quotes, as the table may be only a stream's first rows.
    """
    if treatments is None:
        treatments = _provisional_treatments(text, table)
    try:
        return _parse_cached(text, tuple(table.columns.tolist()), given, treatments)
    except SteadfitError:  # With the real table, the error can also say how the file was read.
        return _parse(text, table, given, treatments)


def _provisional_treatments(text: str, table: pd.DataFrame) -> tuple[Treatment, ...]:
    if not (set(text) & set("[\"'!") or "==" in text):
        return ()
    statements = parse_statements(text, table.columns)
    sides = [side for one in statements for side in (one.left, one.right) if side]
    require_quoted_levels(sides, table)
    known, found = {folded(n): n for n in table.columns} | {n: n for n in table.columns}, {}
    for name, levels in treatments_in(sides).items():
        if (own := known.get(name, known.get(folded(name)))) is not None:
            cells = [*table[own].dropna().unique(), *levels]
            found[own] = Treatment.of(own, pd.Series(cells or ["0"], dtype=object))
    return tuple(found.values())


@lru_cache(maxsize=128)
def _parse_cached(
    text: str, columns: tuple[str, ...], given: str | None, treatments: tuple[Treatment, ...]
) -> Equation:
    return _parse(text, pd.DataFrame(columns=columns), given, treatments)


def _parse(
    text: str, table: pd.DataFrame, given: str | None, treatments: tuple[Treatment, ...]
) -> Equation:
    scope = Scope(parse_statements(text, table.columns), table, given, treatments)
    responses, processes, parameters = build_system(scope)
    found = columns_in(*process_nodes(processes), *(one.right for one in responses))
    others = [name for one in responses for name in columns_in(one.left) if name != one.target]
    columns, targets = tuple(dict.fromkeys([*found, *others])), {one.target for one in responses}
    # Treatments come last, so that rows which are sorted by all columns run level by level.
    columns = tuple(sorted(columns, key=scope.treatments.__contains__))
    shapes = [call for call in scope.shapes if set(call.variable.names("column")) <= set(columns)]
    definitions = scope.derived_quantities()

    def equation_of(response: Response) -> Equation:
        nodes = set(walk([response.right]))
        return Equation(
            text,
            response.target,
            response.left,
            response.inverse,
            response.right,
            columns,
            parameters,
            shapes=tuple(call for call in shapes if call.node in nodes),
            processes=tuple(process for process in processes if nodes & set(process.outputs)),
            proxy=response.proxy,
            complex_parts=response.complex_parts,
            definitions=definitions,
            mentioned=tuple(scope.mentioned),
            unmatched=tuple(n for n in (*scope.states, *scope.defining) if n not in targets),
            treatments=tuple(one for name, one in scope.treatments.items() if name in columns),
        )

    first, *rest = each = tuple(map(equation_of, responses))
    if not rest:
        return first
    return replace(
        first,
        left=column(first.target),
        inverse=column(first.target),
        right=select_response([one.right for one in responses]),
        proxy=select_response(list(dict.fromkeys(one.proxy or one.right for one in responses))),
        shapes=tuple(dict.fromkeys(call for one in each for call in one.shapes)),
        processes=tuple(processes),
        responses=each,
    )


def names_on_each_side(text: str, table: pd.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names on a formula's left and right sides, spelt as the table spells them.

    With several statements, the left names are those of the last equation. If there is no equation
    but ODEs, or the last one defines a name that others use, they are the ODEs' states.
    """
    known = {folded(name): name for name in table.columns}
    statements = [s for s in parse_statements(text, table.columns) if s.kind != "interpolation"]
    lefts = [names_in(statement.left) for statement in statements if statement.left]
    states = [statement.state for statement in statements if statement.kind == "rate"]
    right = [name for one in statements for name in (one.along, *names_in(one.right)) if name]
    left = lefts[-1] if lefts and not (states and lefts[-1][0] in right) else states
    if len(statements) > 1 or states:
        right = [name for name in right if name not in {*left, *states}]
    first, second = (
        tuple(dict.fromkeys(known.get(folded(name), name) for name in side if name != "pi"))
        for side in (left, right)
    )
    return first, second


def linear_equation(target: str, columns: Sequence[str], intercept: bool) -> Equation:
    """Return the multiple linear regression on `columns`. The coefficient of `x` is `b_x`."""
    terms = {"intercept": parameter("intercept")} if intercept else {}
    for name in columns:
        slope = f"b_{name}"
        terms[f"{quote_name(slope)}*{quote_name(name)}"] = parameter(slope) * column(name)
    if not terms:
        raise SteadfitError("There is no column of numbers to fit a linear model to.")
    text = f"{quote_name(target)} = {' + '.join(terms)}"
    y, right = column(target), reduce(add, terms.values())
    return Equation(text, target, y, y, right, right.names("column"), right.names("parameter"))
