"""A formula tied to a table: which names are columns, and how to get back from the left side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import add

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.text import folded
from steadfit.formula.language.expression import Node, column, parameter, walk
from steadfit.formula.language.processes import Process, Rates, columns_in, stacked
from steadfit.formula.language.shapes import Use
from steadfit.formula.language.statements import names_in, read_statements, spelt
from steadfit.formula.language.system import Response, System, parse_system

__all__ = ["Equation", "linear_equation", "names_on_each_side", "spelt", "written_equation"]

MAX_PARAMETERS = 500


@dataclass(frozen=True)
class Equation:
    """`left = right`. In `inverse`, which gives the target, its column stands for the left side.

    With several `responses`, their readings are stacked, and `right` is that of each row's own.
    """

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
    #: What gives the hidden columns in `right`.
    processes: tuple[Process, ...] = ()
    #: A plainer likeness of a right side that is complex or convolved.
    sketch: Node | None = None
    responses: tuple["Equation", ...] = ()
    #: The definitions that depend on parameters alone.
    definitions: Mapping[str, Node] = field(default_factory=dict)
    #: The columns that the text names, and the states and definitions that no column matches.
    mentioned: tuple[str, ...] = ()
    unmatched: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.parameters) > MAX_PARAMETERS:
            raise SteadfitError(
                f"The formula has {len(self.parameters):,} parameters, and the limit is "
                f"{MAX_PARAMETERS}. Choose fewer columns (`DataFrame.filter`), or use a cascade."
            )

    @property
    def transformed(self) -> bool:
        return self.left.op != "column"

    @property
    def each(self) -> tuple["Equation", ...]:
        """The equation of each response."""
        return self.responses or (self,)

    @property
    def targets(self) -> list[str]:
        return [one.target for one in self.each]

    @property
    def rates(self) -> Rates | None:
        return next((one for one in self.processes if isinstance(one, Rates)), None)

    @property
    def own_columns(self) -> tuple[str, ...]:
        """The columns that this response reads, where others may need more."""
        if self.right is None:
            return self.columns
        inner = (node for process in self.processes for node in process.nodes)
        used = columns_in(self.right, self.left, *inner)
        return tuple(name for name in self.columns if name in used)

    @property
    def anchors(self) -> dict[str, float]:
        return {one.along: one.anchor for one in self.processes if one.anchor is not None}

    def anchored(self, anchors: Mapping[str, float] | pd.DataFrame) -> "Equation":
        """With what its processes take from the table, or took from it before it was saved."""

        def with_anchor(process: Process) -> Process:
            if process.anchor is not None:
                return process
            if not isinstance(anchors, pd.DataFrame):
                return replace(process, anchor=float(anchors[process.along]))
            values = numbers(anchors[process.along])
            values = values[np.isfinite(values)]
            return replace(process, anchor=process.anchor_in(values) if len(values) else 0.0)

        if not self.processes:
            return self
        responses = tuple(one.anchored(anchors) for one in self.responses)
        return replace(self, processes=tuple(map(with_anchor, self.processes)), responses=responses)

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
    try:
        return _parse_cached(text, tuple(table.columns.tolist()), given)
    except SteadfitError:  # The table itself lets the refusal say more, such as how it was read.
        return _parse(text, table, given)


@lru_cache(maxsize=128)
def _parse_cached(text: str, columns: tuple[str, ...], given: str | None) -> Equation:
    return _parse(text, pd.DataFrame(columns=columns), given)


def _parse(text: str, table: pd.DataFrame, given: str | None) -> Equation:
    system = parse_system(text, table, given)
    inner = [node for process in system.processes for node in process.nodes]
    found = columns_in(*inner, *(response.right for response in system.responses))
    others = [n for one in system.responses for n in columns_in(one.left) if n != one.target]
    columns = tuple(dict.fromkeys([*found, *others]))
    first, *rest = each = [_equation(text, system, one, columns) for one in system.responses]
    if not rest:
        return first
    y, sketches = column(first.target), [one.sketch or one.right for one in system.responses]
    return replace(
        first,
        left=y,
        inverse=y,
        right=stacked([response.right for response in system.responses]),
        sketch=stacked(list(dict.fromkeys(sketches))),
        shapes=tuple(dict.fromkeys(use for one in each for use in one.shapes)),
        processes=system.processes,
        responses=tuple(each),
    )


def _equation(text: str, system: System, response: Response, columns: tuple[str, ...]) -> Equation:
    nodes = set(walk([response.right]))
    shapes = (use for use in system.shapes if use.node in nodes)
    return Equation(
        text,
        response.target,
        response.left,
        response.inverse,
        response.right,
        columns,
        system.parameters,
        tuple(use for use in shapes if set(use.variable.names("column")) <= set(columns)),
        tuple(process for process in system.processes if nodes & set(process.outputs)),
        response.sketch,
        (),
        system.definitions,
        system.mentioned,
        system.unmatched,
    )


def names_on_each_side(text: str, table: pd.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names that a formula holds, each spelt as the table's column is if there is one.

    Of several statements, the left side is that of the last equation, or else the states.
    """
    known = {folded(name): name for name in table.columns}
    statements = read_statements(text, table.columns)
    lefts = [names_in(statement.left) for statement in statements if statement.left]
    states = [statement.state for statement in statements if statement.kind == "rate"]
    right = [name for one in statements for name in (one.time_column, *names_in(one.right)) if name]
    left = lefts[-1] if lefts and not (states and lefts[-1][0] in right) else states
    if len(statements) > 1 or states:
        right = [name for name in right if name not in {*left, *states}]
    first, second = (
        tuple(dict.fromkeys(known.get(folded(name), name) for name in side if name != "pi"))
        for side in (left, right)
    )
    return first, second


def linear_equation(target: str, columns: Sequence[str], intercept: bool) -> Equation:
    """The model that is linear in all `columns`. The coefficient of `x` is called `b_x`."""
    terms = {"intercept": parameter("intercept")} if intercept else {}
    for name in columns:
        terms[f"{spelt(f'b_{name}')}*{spelt(name)}"] = parameter(f"b_{name}") * column(name)
    if not terms:
        raise SteadfitError("There is no column of numbers to fit a linear model to.")
    text = f"{spelt(target)} = {' + '.join(terms)}"
    return Equation.explicit(text, target, reduce(add, terms.values()))
