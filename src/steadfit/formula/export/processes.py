"""Python code that solves a model's rate equations or implicit equation with SciPy."""

from collections.abc import Mapping

from steadfit.core.errors import SteadfitError
from steadfit.formula.export.languages import PYTHON
from steadfit.formula.language.expression import Node, column
from steadfit.formula.language.processes import ImplicitRoot, OdeSystem, Process, columns_in

#: The names that these lines use for themselves.
RESERVED = ["integrate", "optimize", "rates", "gap", "now", "states", "order", "solved", "ends"]


def python_lines(process: Process, names: Mapping[Node, str]) -> list[str]:
    """Return the lines that compute a process's outputs, into the variables that `names` gives."""
    if isinstance(process, ImplicitRoot):
        return _root(process, names)
    if isinstance(process, OdeSystem) and not process.doses:
        return _rates(process, names)
    raise SteadfitError(
        "A model with doses or a convolution cannot be exported, since its value in a row "
        "depends on the whole table. Apply it with `steadfit predict`."
    )


def assignment_lines(name: str, node: Node, names: Mapping[Node, str]) -> list[str]:
    steps, code = PYTHON.print_expression(node, names)
    return [f"{variable} = {value}" for variable, value in (steps | {name: code}).items()]


def _root(root: ImplicitRoot, names: Mapping[Node, str]) -> list[str]:
    unknown, gap = names[root.outputs[0]], root.left - root.right
    zeros = " + ".join(f"0*{names[column(name)]}" for name in columns_in(gap)) or "0"
    return [
        f"def gap({unknown}):",
        *(f"    {line}" for line in assignment_lines("solved", gap, names)),
        "    return solved",
        f"ends = {PYTHON.number(root.anchor or 1.0)} + {zeros}",
        f"{unknown} = optimize.newton(gap, ends, x1=ends*1.0001, maxiter=1000, "
        f"tol={1e-12 * abs(root.anchor or 1.0):.1e})",
    ]


def _rates(rates: OdeSystem, names: Mapping[Node, str]) -> list[str]:
    time, origin = names[column(rates.along)], PYTHON.number(rates.anchor or 0.0)
    states = ", ".join(names[state] for state in rates.outputs)
    inputs = [column(name) for name in columns_in(*rates.nodes) if name != rates.along]

    def function(head: str, nodes: tuple[Node, ...]) -> list[str]:
        at_now = {
            leaf: f"np.interp(now, {time}[order], np.resize({names[leaf]}, len(order))[order])"
            for leaf in inputs
        }
        own = {**names, **at_now, column(rates.along): "now"}
        body = [
            line for i, n in enumerate(nodes) for line in assignment_lines(f"solved[{i}]", n, own)
        ]
        lines = [f"[{states}] = states", f"solved = np.empty({len(nodes)})", *body, "return solved"]
        return [f"def {head}(now, states):", *(f"    {line}" for line in lines)]

    return [
        f"{time} = np.atleast_1d({time})",
        f"order = np.argsort({time})",
        *function("rates", rates.rates),
        *function("ends", rates.initial),
        f"states = ends({origin}, np.zeros({len(rates.outputs)}))",
        f"solved = integrate.solve_ivp(rates, ({origin}, np.nanmax({time})), states, 'LSODA', "
        "dense_output=True, rtol=1e-10, atol=1e-14*(np.abs(states).max() or 1e-6))",
        f"[{states}] = np.where({time} >= {origin}, solved.sol({time}), np.nan)",
    ]
