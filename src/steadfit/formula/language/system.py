"""Assembling a model's statements into responses, and the ODEs, roots and convolutions in them."""

import ast
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed, nearest, quoted
from steadfit.formula.language.complex_pairs import UNIT, lower_complex, real_proxy
from steadfit.formula.language.expression import Node, column, parameter, substitute, walk
from steadfit.formula.language.inverses import solve_for
from steadfit.formula.language.processes import (
    INTERPOLATIONS,
    Convolution,
    Dose,
    ImplicitRoot,
    OdeSystem,
    Process,
    columns_in,
    display_name,
    internal_column,
    is_internal,
    process_nodes,
)
from steadfit.formula.language.scope import Scope, topological_order
from steadfit.formula.language.shapes import numbered_name
from steadfit.formula.language.statements import (
    Statement,
    derivative_name,
    located,
    names_in,
    quote_name,
)


@dataclass(frozen=True)
class Response:
    """The equation of one measured column, with the statement that it came from."""

    statement: Statement
    target: str
    left: Node
    right: Node
    #: The right side without complex numbers or convolutions, or None if it has neither.
    proxy: Node | None = None
    #: Which of "real" and "imag" it takes of a complex value.
    complex_parts: frozenset[str] = frozenset()

    @property
    def inverse(self) -> Node:
        """Return the inverse of the left side: for log(y), exp(y) with y as that side's value."""
        y, name = column(self.target), quote_name(self.target)
        if (solved := solve_for(self.left, y, y, unique=True)) is None:
            raise self.statement.error(
                f"The left side of {quoted(self.statement.text)} cannot be inverted, so "
                f"{quoted(self.target)} could not be predicted. Write the formula as {name} = ..., "
                f"or use a left side that only rises or only falls, such as log({name}).",
                [self.target],
            )
        return solved


def build_system(scope: Scope) -> tuple[list[Response], list[Process], tuple[str, ...]]:
    """Return a model's responses, the processes that they need, and its parameters in order."""
    responses, rates = _responses(scope), _ode_system(scope)
    responses, processes, values = _resolve_responses(responses)
    rates = rates and rates.map_nodes(partial(substitute, replacements=values))
    stated = _interpolations(scope, rates.inputs if rates else ())
    if rates:
        steps = {name: "previous" for name in scope.treatments if name in rates.inputs}
        runs = tuple(name for name, one in scope.treatments.items() if one.has_own_runs)
        rates = replace(rates, stated=tuple((steps | dict(stated)).items()), runs=runs)
        processes.insert(0, rates)
    written = _parameters_in_order(scope, responses, processes)
    if rates:
        processes[:1] = _drop_unused_states(rates, [response.right for response in responses])
    for process in processes:
        _check_nesting(process)
    implied = (node.name for node in walk(process_nodes(processes)) if node.op == "parameter")
    return responses, processes, tuple(dict.fromkeys([*written, *implied]))


def _responses(scope: Scope) -> list[Response]:
    responses, defining = [], {id(statement) for statement in scope.defining.values()}
    for statement in scope.statements:
        if statement.kind == "equation" and id(statement) not in defining:
            responses.append(_response(statement, scope, *scope.build_sides(statement)))
        for state in (name for name, own in scope.states.items() if own is statement):
            if found := scope.column(state) or (scope.is_given(state) and scope.given):
                responses.append(Response(statement, found, column(found), internal_column(state)))
    if not responses:
        responses.append(_implied_response(scope))
    for target, count in Counter(response.target for response in responses).items():
        if count > 1:
            first, second, *_ = (one.statement for one in responses if one.target == target)
            raise second.error(
                f"{quoted(target)} is defined twice, by {quoted(first.text)} and by "
                f"{quoted(second.text)}. Take one out.",
                [target],
            )
    return responses


def _response(statement: Statement, scope: Scope, left: Node, right: Node) -> Response:
    """Return an equation as a `Response`, choosing which column on its left side is predicted.

    The `y` of `fit(X, y)` is preferred, then a name that the table lacks, and then a column that is
    not on the right side or, if the left side has parameters, that appears twice on the left.
    """
    on_left, on_right = columns_in(left), columns_in(right)
    if not on_left:
        raise statement.error(
            f"The left side of {quoted(statement.text)} must name the column to predict."
        )
    counts = Counter(map(scope.column, names_in(statement.left)))
    target = min(
        on_left,
        key=lambda name: (
            not scope.is_given(name),
            name in scope.table.columns,
            counts[name] < 2 if left.parameters else name in on_right,
        ),
    )
    real = _real(statement, right)
    is_plain = real is right and not any(node.op == "convolve" for node in walk([right]))
    proxy = None if is_plain else real_proxy(right)
    parts = frozenset(node.op for node in walk([right])) & {"real", "imag"}
    return Response(statement, target, _real(statement, left), real, proxy, parts)


def _implied_response(scope: Scope) -> Response:
    """Return what to fit to the `y` of `fit(X, y)` when no statement's left side is a column.

    It is the last definition that no statement uses, or else the only state.
    """
    used = {name for statement in scope.statements for name in names_in(statement.right)}
    last = [n for n, one in scope.defining.items() if one.kind == "equation" and n not in used]
    last = [name for name in last if scope.defined[name].varies]
    states = [name for name, rate in scope.states.items() if name == rate.state]
    if scope.given is not None and last:
        return _response(scope.defining[last[-1]], scope, column(last[-1]), scope.defined[last[-1]])
    if scope.given is not None and len(states) == 1:
        (state,) = states
        return Response(scope.states[state], state, column(state), internal_column(state))
    candidates = [*last, *states]
    columns = [name for name in scope.table.columns if name != scope.time_column]
    close = [(name, found) for name in candidates if (found := nearest(name, columns))]
    hint = f" Did you mean {quoted(close[0][1])} for {quoted(close[0][0])}?" if close else ""
    raise SteadfitError(
        f"The model has no response: none of {listed(candidates or scope.defining)} is a column."
        f"{hint} Name a state after its column, or add a statement such as 'signal = a*A'. The "
        f"columns are {listed(scope.table.columns, most=20)}."
    )


def _real(statement: Statement, node: Node) -> Node:
    with located(statement.location):
        real = lower_complex(node)
    if real is None:
        raise statement.error(
            f"{quoted(statement.text)} has a complex value. Take its real(...), imag(...), "
            "abs(...) or arg(...). To multiply by a column j, write 2*j."
        )
    return real


def _ode_system(scope: Scope) -> OdeSystem | None:
    """Return the rate equations as a first-order system. A missing initial value is fitted."""
    initial: dict[str, Statement] = {}
    for statement in (one for one in scope.statements if one.kind in ("initial", "dose")):
        if statement.state not in scope.states:
            raise statement.error(
                f"{quoted(statement.text)} is about {quoted(statement.state)}, which has no rate. "
                f"The states are {listed(scope.states) or 'none'}."
            )
        if statement.kind == "initial":
            first = next(iter(initial.values()), statement)
            if initial.setdefault(statement.state, statement) is not statement:
                raise statement.error(f"{quoted(statement.state)} has two initial values.")
            if statement.times != first.times:
                raise statement.error(
                    f"{quoted(statement.text)} and {quoted(first.text)} are at different times. "
                    "Give every initial value at one time."
                )
    if not scope.states:
        return None
    taken = {*scope.table.columns, *(n for one in scope.statements for n in names_in(one.right))}
    rates, values = [], []
    for state, rate in scope.states.items():
        slope = derivative_name(state, rate.along)
        if slope in scope.states:
            rates.append(internal_column(slope))
        else:
            rates.append(_real(rate, scope.defined.get(slope) or scope.build_right(rate)))
        if state in initial:
            values.append(_amount(initial[state], scope))
        else:
            word = state if state == rate.state else f"d{rate.state}"
            taken.add(name := unused_name(numbered_name(word, 0), taken))
            values.append(parameter(name))
    doses = [_dose(statement, scope) for statement in scope.statements if statement.kind == "dose"]
    origin = next((statement.times[0] for statement in initial.values()), None)
    states = tuple(map(internal_column, scope.states))
    return OdeSystem(scope.time_column, states, tuple(rates), tuple(values), tuple(doses), origin)


def _interpolations(scope: Scope, inputs: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Return each input whose interpolation the text states, with its method."""
    stated: dict[str, str] = {}
    for one in scope.interpolations:
        if (name := scope.column(one.state) or one.state) not in inputs:
            raise one.error(
                f"{quoted(one.text)} is about {quoted(name)}, which is not a column that a rate "
                f"reads. The inputs are {listed(inputs) or 'none'}."
            )
        if (method := ast.unparse(one.right)) not in INTERPOLATIONS:
            raise one.error(f"{quoted(one.text)} must end in one of {listed(INTERPOLATIONS)}.")
        if stated.setdefault(name, method) != method:
            raise one.error(f"{quoted(name)} has two interpolations. Take one out.")
    return tuple(stated.items())


def _amount(statement: Statement, scope: Scope) -> Node:
    node = _real(statement, scope.build_right(statement))
    if states := [display_name(leaf) for leaf in walk([node]) if is_internal(leaf)]:
        raise statement.error(
            f"{quoted(statement.text)} uses the state {listed(states)}, but may hold only "
            "parameters, columns and numbers. Give that value a name, as in 'A(0) = A0'."
        )
    return node


def _dose(one: Statement, scope: Scope) -> Dose:
    dose = Dose(internal_column(one.state), _amount(one, scope), one.times, one.every, one.until)
    if dose.by_row and not dose.amount.varies:
        raise one.error(
            f"{quoted(one.text)} does not say when. Name a column of amounts, or add times, "
            "as in 'at 0, 8' or 'every 12'."
        )
    return dose


def _resolve_responses(
    responses: list[Response],
) -> tuple[list[Response], list[Process], dict[Node, Node]]:
    """Inline each response where another names it, and extract implicit roots and convolutions.

    Return the responses, the extracted processes, and the expression that predicts each target.
    """
    by_target = {response.target: response for response in responses}
    uses = {name: set(columns_in(one.right)) - {name} for name, one in by_target.items()}
    values: dict[Node, Node] = {}
    processes: list[Process] = []
    for target in topological_order(uses, {name: one.statement for name, one in by_target.items()}):
        response, y = by_target[target], column(target)
        right = substitute(_extract_convolutions(response, processes), values)
        if y in walk([right]) or response.left.parameters:
            unknown = {y: internal_column(target)}
            sides = substitute(response.left, unknown), substitute(right, unknown)
            processes.append(ImplicitRoot(target, *sides))
            response = Response(response.statement, target, y, internal_column(target))
        else:
            proxy = response.proxy and substitute(response.proxy, values)
            response = replace(response, right=right, proxy=proxy)
        by_target[target] = response
        if len(responses) > 1 or not is_internal(response.right):
            values[y] = substitute(response.inverse, {y: response.right})
    return list(by_target.values()), processes, values


def _extract_convolutions(response: Response, processes: list[Process]) -> Node:
    """Return the right side with each convolution moved to `processes` as an internal column."""
    outputs = {}
    for node in walk([response.right]) if response.proxy else ():
        if node.op == "convolve":
            signal, kernel, shift = node.args
            if len(signal.names("column")) != 1 or not columns_in(signal):
                fault = "first argument must be a function of one column, the time"
            elif kernel.parameters or not kernel.varies:
                fault = "second argument must be the column of the measured response"
            elif shift.varies or any(inner.op == "convolve" for inner in node.order):
                fault = "shift must not depend on a column, and one cannot hold another"
            else:
                outputs[node] = internal_column(f"convolution {len(processes) + 1}")
                along = columns_in(signal)[0]
                processes.append(Convolution(along, (outputs[node],), signal, kernel, shift))
                continue
            raise response.statement.error(
                f"In {quoted(response.statement.text)}, convolve's {fault}, as in "
                "convolve(a*exp(-t/tau), irf)."
            )
    return substitute(response.right, outputs)


def _parameters_in_order(
    scope: Scope, responses: list[Response], processes: list[Process]
) -> list[str]:
    """Return the parameters that the text names, in the order of the text."""
    if scope.is_single and not (processes or responses[0].proxy):
        return list(responses[0].right.names("parameter"))
    roots = [*scope.defined.values(), *(one.right for one in responses), *process_nodes(processes)]
    found = frozenset[str]().union(*(root.parameters for root in roots)) - {UNIT.name}
    sides = (side for one in scope.statements for side in (one.left, one.right))
    levels = {name: one.names(name) for one in scope.treatments.values() for name in one.parameters}
    names = (name for side in sides for name in names_in(side))
    return [own for name in names for own in (name, *levels.get(name, ())) if own in found]


def _drop_unused_states(rates: OdeSystem, roots: Iterable[Node]) -> list[OdeSystem]:
    """Drop the ODE states that the expressions `roots` do not need. Return [system], or []."""
    rate_of, needed = dict(zip(rates.outputs, rates.rates, strict=True)), set[Node]()
    while new := {node for node in walk(roots) if node in rate_of} - needed:
        needed |= new
        roots = [rate_of[state] for state in new]
    rows = zip(rates.outputs, rates.rates, rates.initial, strict=True)
    if not (kept := [row for row in rows if row[0] in needed]):
        return []
    outputs, slopes, initial = zip(*kept, strict=True)
    doses = tuple(dose for dose in rates.doses if dose.state in needed)
    return [replace(rates, outputs=outputs, rates=slopes, initial=initial, doses=doses)]


def _check_nesting(process: Process) -> None:
    for node in walk(process.nodes):
        if node.op == "convolve" or (is_internal(node) and node not in process.outputs):
            raise SteadfitError(
                "A rate, an implicit equation and a convolution cannot stand inside each "
                f"other, as {quoted(display_name(node) or 'convolve')} does here."
            )
