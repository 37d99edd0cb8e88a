"""From a model's statements to its responses, and the processes that they draw on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed, nearest, quoted
from steadfit.formula.language.complex_pairs import UNIT, lower_complex, real_proxy
from steadfit.formula.language.expression import Node, column, parameter, substitute, walk
from steadfit.formula.language.inverses import invert_left_side
from steadfit.formula.language.processes import (
    Convolution,
    Dose,
    ImplicitRoot,
    Process,
    Rates,
    columns_in,
    display_name,
    internal_column,
    is_hidden,
)
from steadfit.formula.language.scope import Scope, topological_order
from steadfit.formula.language.shapes import Use
from steadfit.formula.language.statements import (
    Statement,
    derivative_name,
    located,
    names_in,
    read_statements,
)


@dataclass(frozen=True)
class Response:
    statement: Statement
    target: str
    left: Node
    right: Node
    #: The right side before its complex values and convolutions were worked out.
    sketch: Node | None = None

    @property
    def inverse(self) -> Node:
        with located(self.statement.location):
            return invert_left_side(self.statement.text, self.left, self.target)


@dataclass(frozen=True)
class System:
    responses: tuple[Response, ...]
    processes: tuple[Process, ...]
    parameters: tuple[str, ...]
    #: Those that depend on parameters alone.
    definitions: Mapping[str, Node]
    shapes: tuple[Use, ...]
    #: The columns that the text names, and the states and definitions that no column matches.
    mentioned: tuple[str, ...]
    unmatched: tuple[str, ...]


def parse_system(text: str, table: pd.DataFrame, given: str | None) -> System:
    statements = read_statements(text, table.columns)
    names = Scope(statements, table, given)
    responses = _responses(statements, names)
    rates = _rates(statements, names)
    responses, processes, values = _resolve_responses(responses)
    if rates:
        rates = rates.changed(partial(_with_values, values))
    written = _parameters_in_order(statements, responses, processes, names, rates)
    if rates and (rates := _drop_unused_states(rates, [response.right for response in responses])):
        processes = [rates, *processes]
    _check_nesting(processes)
    nodes = [node for process in processes for node in process.nodes]
    parameters = [*written, *(node.name for node in walk(nodes) if node.op == "parameter")]
    real = {name: lower_complex(node) for name, node in names.defined.items() if not node.varies}
    unmatched = [*names.states, *names.defining]
    return System(
        tuple(responses),
        tuple(processes),
        tuple(dict.fromkeys(parameters)),
        {name: node for name in names.defining if (node := real.get(name)) and node.parameters},
        tuple(names.shapes),
        tuple(names.mentioned),
        tuple(name for name in unmatched if name not in {one.target for one in responses}),
    )


def _responses(statements: Sequence[Statement], names: Scope) -> list[Response]:
    responses, defining = [], {id(statement) for statement in names.defining.values()}
    for statement in statements:
        if statement.kind == "equation" and id(statement) not in defining:
            responses.append(_response(statement, names, *names.build_sides(statement)))
        for state in (name for name, own in names.states.items() if own is statement):
            if found := names.column(state) or (names.is_given(state) and names.given):
                responses.append(Response(statement, found, column(found), internal_column(state)))
    if not responses:
        responses.append(_implied_response(statements, names))
    for target, count in Counter(response.target for response in responses).items():
        if count > 1:
            first, second, *_ = (one.statement for one in responses if one.target == target)
            raise second.error(
                f"{quoted(target)} is defined twice, by {quoted(first.text)} and by "
                f"{quoted(second.text)}. Take one out."
            )
    return responses


def _response(statement: Statement, names: Scope, left: Node, right: Node) -> Response:
    """The target is the name on the left that the table lacks, or else the first of its own."""
    on_left, on_right = columns_in(left), columns_in(right)
    if not on_left:
        raise statement.error(
            f"The left side of {quoted(statement.text)} must name the column to predict."
        )
    counts = Counter(map(names.column, names_in(statement.left)))
    target = min(
        on_left,
        key=lambda name: (
            not names.is_given(name),
            name in names.table.columns,
            counts[name] < 2 if left.parameters else name in on_right,
        ),
    )
    real = _real(statement, right)
    is_plain = real is right and not any(node.op == "convolve" for node in walk([right]))
    return Response(
        statement, target, _real(statement, left), real, None if is_plain else real_proxy(right)
    )


def _implied_response(statements: Sequence[Statement], names: Scope) -> Response:
    """A target that comes apart from the table is the last definition, or the only state."""
    used = {name for statement in statements for name in names_in(statement.right)}
    last = [n for n, one in names.defining.items() if one.kind == "equation" and n not in used]
    last = [name for name in last if names.defined[name].varies]
    states = [name for name, rate in names.states.items() if name == rate.state]
    if names.given is not None and last:
        return _response(names.defining[last[-1]], names, column(last[-1]), names.defined[last[-1]])
    if names.given is not None and len(states) == 1:
        return Response(
            names.states[states[0]], states[0], column(states[0]), internal_column(states[0])
        )
    candidates, columns = (
        [*last, *states],
        [n for n in names.table.columns if n != names.time_column],
    )
    close = [(name, found) for name in candidates if (found := nearest(name, columns))]
    hint = "".join(
        f" Did you mean {quoted(found)} for {quoted(name)}?" for name, found in close[:1]
    )
    raise SteadfitError(
        f"The model has no response: none of {listed(candidates or names.defining)} is a column."
        f"{hint} Name a state after its column, or add a statement such as 'signal = a*A'. The "
        f"columns are {listed(names.table.columns, most=20)}."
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


def _rates(statements: Sequence[Statement], names: Scope) -> Rates | None:
    initial: dict[str, Statement] = {}
    for statement in (one for one in statements if one.kind in ("initial", "dose")):
        if statement.state not in names.states:
            raise statement.error(
                f"{quoted(statement.text)} is about {quoted(statement.state)}, which has no rate. "
                f"The states are {listed(names.states) or 'none'}."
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
    if not names.states:
        return None
    taken = {*names.table.columns, *(n for one in statements for n in names_in(one.right))}
    rates, values = [], []
    for state, rate in names.states.items():
        slope = derivative_name(state, rate.time_column)
        if slope in names.states:
            rates.append(internal_column(slope))
        else:
            rates.append(_real(rate, names.defined.get(slope) or names.build_right(rate)))
        if state in initial:
            values.append(_amount(initial[state], names))
        else:
            word = state if state == rate.state else f"d{rate.state}"
            taken.add(name := unused_name(f"{word}{'_' * word[-1].isdigit()}0", taken))
            values.append(parameter(name))
    doses = [_dose(statement, names) for statement in statements if statement.kind == "dose"]
    origin = next((statement.times[0] for statement in initial.values()), None)
    states = tuple(map(internal_column, names.states))
    return Rates(names.time_column, states, tuple(rates), tuple(values), tuple(doses), origin)


def _amount(statement: Statement, names: Scope) -> Node:
    node = _real(statement, names.build_right(statement))
    if states := [display_name(leaf) for leaf in walk([node]) if is_hidden(leaf)]:
        raise statement.error(
            f"{quoted(statement.text)} uses the state {listed(states)}, but may hold only "
            "parameters, columns and numbers. Give that value a name, as in 'A(0) = A0'."
        )
    return node


def _dose(statement: Statement, names: Scope) -> Dose:
    amount = _amount(statement, names)
    dose = Dose(
        internal_column(statement.state), amount, statement.times, statement.every, statement.until
    )
    if dose.by_row and not amount.varies:
        raise statement.error(
            f"{quoted(statement.text)} does not say when. Name a column of amounts, or add times, "
            "as in 'at 0, 8' or 'every 12'."
        )
    return dose


def _resolve_responses(
    responses: list[Response],
) -> tuple[list[Response], list[Process], dict[Node, Node]]:
    """With each response's own value wherever another names it, and the processes drawn out."""
    by_target = {response.target: response for response in responses}
    uses = {name: set(columns_in(one.right)) - {name} for name, one in by_target.items()}
    values: dict[Node, Node] = {}
    processes: list[Process] = []
    for target in topological_order(uses, {name: one.statement for name, one in by_target.items()}):
        response, y = by_target[target], column(target)
        right = _with_values(values, _extract_convolutions(response, processes))
        if y in walk([right]) or response.left.parameters:
            unknown = {y: internal_column(target)}
            processes.append(
                ImplicitRoot(target, substitute(response.left, unknown), substitute(right, unknown))
            )
            response = Response(response.statement, target, y, internal_column(target))
        else:
            sketch = response.sketch and _with_values(values, response.sketch)
            response = replace(response, right=right, sketch=sketch)
        by_target[target] = response
        if len(responses) > 1 or not is_hidden(response.right):
            values[y] = substitute(response.inverse, {y: response.right})
    return list(by_target.values()), processes, values


def _with_values(values: Mapping[Node, Node], node: Node) -> Node:
    return substitute(node, values) if values else node


def _extract_convolutions(response: Response, processes: list[Process]) -> Node:
    """The right side with a hidden column for each convolution, which is added to `processes`."""
    outputs = {}
    for node in walk([response.right]) if response.sketch else ():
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
                processes.append(
                    Convolution(columns_in(signal)[0], (outputs[node],), signal, kernel, shift)
                )
                continue
            raise response.statement.error(
                f"In {quoted(response.statement.text)}, convolve's {fault}, as in "
                "convolve(a*exp(-t/tau), irf)."
            )
    return _with_values(outputs, response.right)


def _parameters_in_order(
    statements: Sequence[Statement],
    responses: list[Response],
    processes: list[Process],
    names: Scope,
    rates: Rates | None,
) -> list[str]:
    """The parameters that the text names, in its order."""
    if names.is_single and not (processes or rates or responses[0].sketch):
        return list(responses[0].right.names("parameter"))
    roots = [*names.defined.values(), *(response.right for response in responses)]
    roots += [node for process in (*processes, *filter(None, [rates])) for node in process.nodes]
    found = frozenset[str]().union(*(root.parameters for root in roots)) - {UNIT.name}
    sides = (side for statement in statements for side in (statement.left, statement.right))
    return [name for side in sides for name in names_in(side) if name in found]


def _drop_unused_states(rates: Rates, roots: Iterable[Node]) -> Rates | None:
    """Without the states that these expressions do not depend on, such as a chain's last."""
    rate_of, needed = dict(zip(rates.outputs, rates.rates, strict=True)), set[Node]()
    while new := {node for node in walk(roots) if node in rate_of} - needed:
        needed |= new
        roots = [rate_of[state] for state in new]
    rows = zip(rates.outputs, rates.rates, rates.initial, strict=True)
    if not (kept := [row for row in rows if row[0] in needed]):
        return None
    outputs, slopes, initial = zip(*kept, strict=True)
    doses = tuple(dose for dose in rates.doses if dose.state in needed)
    return replace(rates, outputs=outputs, rates=slopes, initial=initial, doses=doses)


def _check_nesting(processes: list[Process]) -> None:
    for process in processes:
        for node in walk(process.nodes):
            if node.op == "convolve" or (is_hidden(node) and node not in process.outputs):
                raise SteadfitError(
                    "A rate, an implicit equation and a convolution cannot stand inside each "
                    f"other, as {quoted(display_name(node) or 'convolve')} does here."
                )
