"""The Python code that solves a model's rate equations, implicit equations and convolutions."""

import inspect
from collections.abc import Iterable, Mapping, Sequence

from steadfit.formula.curves.stages.schedule import LATE_SHARE
from steadfit.formula.export import solvers
from steadfit.formula.export.languages import PYTHON
from steadfit.formula.language.expression import Node, column
from steadfit.formula.language.processes import (
    Convolution,
    Dose,
    ImplicitRoot,
    OdeSystem,
    Process,
    columns_in,
)

Names = Mapping[Node, str]

_SOLVERS = {
    OdeSystem: (
        solvers.interpolate,
        solvers.fill_gaps,
        solvers.require_early_rows,
        solvers.repeat_times,
        solvers.require_dose,
        solvers.solve_rates,
        solvers.advance,
    ),
    ImplicitRoot: (solvers.find_root,),
    Convolution: (solvers.require_early_rows, solvers.convolve),
}
IMPORTS = [
    "import warnings",
    "from typing import Any",
    "from scipy import integrate, optimize, signal",
]
#: The names that this code defines where `predict` would see them.
RESERVED = [
    *(function.__name__ for own in _SOLVERS.values() for function in own),
    *["rates", "amounts", "switches", "tests", "doses", "gap", "curve", "terms"],
]


def solver_sources(processes: Iterable[Process]) -> list[str]:
    """Return the source of each function that these processes need."""
    functions = dict.fromkeys(one for process in processes for one in _SOLVERS[type(process)])
    return ["\n\n" + inspect.getsource(one).rstrip() for one in functions]


def solver_lines(process: Process, names: Names) -> list[str]:
    """Return the lines of `predict` that compute a process's outputs."""
    if isinstance(process, OdeSystem):
        return _ode_lines(process, names)
    output = names[process.outputs[0]]
    if isinstance(process, ImplicitRoot):
        row = [column(name) for name in columns_in(*process.nodes)]
        arguments = ", ".join(
            ["gap", PYTHON.number(process.anchor or 1.0), *map(names.__getitem__, row)]
        )
        return [
            *_function("gap", [*row, *process.outputs], process.left - process.right, names),
            f"{output} = np.vectorize(find_root, [float])({arguments})",
        ]
    time = column(process.along)
    return [
        *_function("curve", [time], process.signal, names),
        *_list_lines([process.response, process.shift], names),
        f"{output} = convolve(curve, {names[time]}, *terms)",
    ]


def _ode_lines(system: OdeSystem, names: Names) -> list[str]:
    row = [column(name) for name in columns_in(*system.nodes)]
    time, columns = names[row[0]], ", ".join(names[leaf] for leaf in row)
    inputs = {names[column(name)]: system.interpolation(name) for name in system.inputs}
    marks = [name for name in map(names.__getitem__, row) if name not in (time, *inputs)]
    states, origin = ", ".join(names[state] for state in system.outputs), system.anchor or 0.0

    def when(dose: Dose) -> str:
        if dose.by_row:
            sets = system.dose_markers(dose)
            return " | ".join(" & ".join(f"({names[column(n)]} != 0)" for n in own) for own in sets)
        times, until = list(dose.times or [origin]), PYTHON.number(dose.until)
        return f"repeat_times({times}, {dose.every}, {until}, {time})" if dose.every else str(times)

    begin = "INITIAL_TIME" if system.needs_early_inputs else f"np.nanmin({time}).clip(INITIAL_TIME)"
    tests = [*system.nonlinear_tests, *system.state_tests]
    doses = (f"({system.outputs.index(dose.state)}, {when(dose)})" for dose in system.doses)
    return [
        f"[{columns}] = np.broadcast_arrays(np.atleast_1d({time}), {columns})[1:]",
        *(
            f"{name} = fill_gaps({time}, {name}, {method!r}, {begin}, {LATE_SHARE})"
            for name, method in inputs.items()
        ),
        *(f"{name} = np.nan_to_num({name})" for name in marks),
        *_function("rates", [*row, *system.outputs], system.rates, names),
        *_function("amounts", row, [*system.initial, *(d.amount for d in system.doses)], names),
        *_function("switches", row, system.switches, names),
        *_function("tests", [*row, *system.outputs], tests, names),
        f"doses = [{', '.join(doses)}]",
        f"[{states}] = solve_rates(",
        f"    (rates, amounts, switches, tests), doses, INITIAL_TIME, [{columns}],",
        f"    {[system.interpolation(leaf.name) for leaf in row]},",
        ")",
    ]


def _function(
    name: str, arguments: Sequence[Node], result: Node | Sequence[Node], names: Names
) -> list[str]:
    """Return the lines of a function that gives one expression, or a list of them."""
    is_one = isinstance(result, Node)
    body = _list_lines([result] if isinstance(result, Node) else result, names)
    head = f"def {name}({', '.join(names[leaf] for leaf in arguments)}):"
    return [head, *(f"    {line}" for line in [*body, "return terms" + "[0]" * is_one])]


def _list_lines(nodes: Iterable[Node], names: Names) -> list[str]:
    """Return the lines that put the values of these expressions in the list `terms`."""
    lines = ["terms = []"]
    for node in nodes:
        steps, code = PYTHON.print_expression(node, names)
        lines += [*(f"{step} = {value}" for step, value in steps.items()), f"terms.append({code})"]
    return lines
