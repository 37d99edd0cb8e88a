"""A fitted formula as a Python module, a C file or an Excel formula."""

import json
import keyword
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from xlsxwriter.utility import xl_col_to_name

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.text import printable
from steadfit.core.types import Array
from steadfit.formula.curves.interpreter.elementary import FADDEEVA_SCALE, FADDEEVA_SERIES
from steadfit.formula.export import systems
from steadfit.formula.export.languages import EXCEL, EXCEL_LENGTH, PYTHON, C, export_advice
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.history import dependence_of, dosed_groups, latest_starts
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import (
    SPECIAL,
    ZERO,
    Node,
    column,
    constant,
    evaluate,
    parameter,
    substitute,
    walk,
)
from steadfit.formula.language.processes import process_nodes, row_dependence
from steadfit.formula.language.treatments import Treatment, specialise
from steadfit.formula.model import FormulaModel

_EXCEL_LEVELS = 56  # Excel nests 64 calls, and the curve needs some.
# The exported Python code uses these names, so no column or parameter may take them.
_MODULE_NAMES = ["np", "special", "float", "group", "PARAMETERS", "__debug__", "results"]
_PYTHON_RESERVED = [
    *keyword.kwlist,
    *_MODULE_NAMES,
    "INITIAL_TIME",
    "LATEST_START",
    "LEVELS",
    *systems.RESERVED,
]


@dataclass(frozen=True)
class Program:
    """An equation to export, with its parameters' values for one fit or for each group."""

    equation: Equation
    values: Array  # (groups, parameters), in the equation's order
    #: The columns that tell the groups apart, and each group's labels in them.
    by: Sequence[str] = ()
    keys: Sequence[tuple[str, ...]] = ()
    #: Whether a table with no dose is refused, as every fitted curve had one.
    needs_doses: bool = False
    #: For each group, the latest time at which the rows of an input that changes may begin.
    latest_starts: Sequence[float] = ()

    @classmethod
    def of(cls, model: FormulaModel) -> Self:
        fit, equation = model.fitted, model.fitted.spec.equation
        values = np.column_stack([fit.estimates[name].value for name in equation.parameters])
        by, keys = (fit.keys.by, list(fit.keys.labels)) if isinstance(fit, GroupedFit) else ((), ())
        needs_doses = dosed_groups(fit.spec, fit.fits)[fit.fits.fitted].all()
        time = found.time if (found := dependence_of(fit.spec)) and found.inputs else None
        latest = latest_starts(fit.spec, fit.fits, time).tolist() if time else ()
        return cls(equation, values, by, keys, bool(needs_doses), latest)

    @cached_property
    def prediction(self) -> Node:
        equation = self.equation
        if equation.right is None:
            raise SteadfitError("This model is a Python function, which has no formula to export.")
        return substitute(equation.inverse, {column(equation.target): equation.right})

    @property
    def each(self) -> list[Self]:
        """Return a separate single-response `Program` for each column that the model predicts."""
        return [replace(self, equation=one) for one in self.equation.each]

    @property
    def treatments(self) -> list[Treatment]:
        return [one for one in self.equation.treatments if one.column in self.equation.columns]

    def uses(self, *ops: str) -> bool:
        inner = process_nodes(self.equation.processes)
        return any(node.op in ops for node in walk([self.prediction, *inner]))

    def require_explicit(self, language: str) -> None:
        if self.equation.processes:
            raise SteadfitError(
                f"{language} cannot hold this model, which needs a solver. "
                + export_advice("python")
                + ", or apply it with `steadfit predict`."
            )

    def names(self, prefixes: tuple[str, str], reserved: Sequence[str]) -> dict[Node, str]:
        """Return a distinct plain identifier for each column, parameter and process output."""
        leaves = [*map(column, self.equation.columns), *map(parameter, self.equation.parameters)]
        leaves += [node for process in self.equation.processes for node in process.outputs]
        names: dict[Node, str] = {}
        for leaf in leaves:
            word = re.sub(r"[^A-Za-z0-9]+", "_", leaf.name).strip("_") or leaf.op
            word = prefixes[leaf.op == "parameter"] + word
            if re.fullmatch(r"\d.*|t\d+", word):
                word = f"{leaf.op}_{word}"
            names[leaf] = unused_name(word, [*reserved, *names.values()])
        return names


def python_source(program: Program) -> str:
    """Return a module whose `predict` takes numbers or arrays, in the order of its `COLUMNS`."""
    equation, names = program.equation, program.names(("", ""), _PYTHON_RESERVED)
    inputs = [names[column(name)] for name in equation.columns]
    parameters = [names[parameter(name)] for name in equation.parameters]
    rows = [f"[{', '.join(map(PYTHON.number, row))}]" for row in program.values]
    levels = {
        one.column: {
            c if one.is_numeric else n: c
            for n, c in zip(one.levels, one.codes.tolist(), strict=True)
        }
        for one in program.treatments
    }
    latest = list(map(PYTHON.number, program.latest_starts))
    body = [
        f"[{', '.join(parameters)}] = np.array(PARAMETERS{'[group]' if program.by else ''})",
        *_level_lines(program, names),
        *(f"{name} = np.asarray({name}, dtype=float)" for name in inputs),
        *(line for process in equation.processes for line in systems.solver_lines(process, names)),
        *["require_dose(doses)"] * program.needs_doses,
        *_late_row_checks(program, names),
        *_python_results(program, names),
    ]
    lines = [
        '"""A formula fitted by Steadfit."""',
        "",
        "import numpy as np",
        *systems.IMPORTS * bool(equation.processes),
        *["from scipy import special"]
        * program.uses("erf", "erfc", "faddeeva_re", "lambertw", *SPECIAL),
        "",
        f"FORMULA = {equation.text!a}",
        *[f"BY = {tuple(program.by)!a}"] * bool(program.by),
        f"COLUMNS = {equation.columns!a}",
        *[f"LEVELS = {levels!a}"] * bool(levels),
        *[f"RESPONSES = {tuple(equation.targets)!a}"] * bool(equation.responses),
        "PARAMETERS = " + _by_group(program, rows),
        *(["LATEST_START = " + _by_group(program, latest)] if latest else []),
        *_initial_time_lines(equation),
        "\n",
        '@np.errstate(all="ignore")',
        f"def predict({', '.join(['group'] * bool(program.by) + inputs)}):",
        *(f"    {line}" for line in body),
        *systems.solver_sources(equation.processes),
    ]
    return "\n".join(lines) + "\n"


def _level_lines(program: Program, names: dict[Node, str]) -> list[str]:
    """Return the code that turns levels into codes. An unknown level raises a KeyError."""
    lines = []
    for one in program.treatments:
        name = names[column(one.column)]
        lines.append(f"{name} = np.vectorize(LEVELS[{one.column!a}].__getitem__, [float])({name})")
        if one.has_own_runs:
            message = f"Each level of {one.column} is a run of its own, so give one at a time."
            lines += [f"if np.ptp({name}):", f"    raise ValueError({message!a})"]
    return lines


def _by_group(program: Program, values: Sequence[str]) -> str:
    """Return the code of a single fit's value, or of a dictionary with each group's."""
    if not program.by:
        return values[0]
    keys = (ascii(key if len(key) > 1 else key[0]) for key in program.keys)
    entries = (f"    {key}: {value}," for key, value in zip(keys, values, strict=True))
    return "\n".join(["{", *entries, "}"])


def _late_row_checks(program: Program, names: dict[Node, str]) -> list[str]:
    if not (program.latest_starts and (found := row_dependence(program.equation.processes, ()))):
        return []
    time, latest = names[column(str(found.time))], "LATEST_START" + "[group]" * bool(program.by)
    return [f"require_early_rows({time}, {names[column(one)]}, {latest})" for one in found.inputs]


def _initial_time_lines(equation: Equation) -> list[str]:
    if (rates := equation.rates) is None:
        return []
    which = ", ".join(map(ascii, rates.initial_parameters)) or "the initial values"
    return [f"INITIAL_TIME = {PYTHON.number(rates.anchor or 0.0)}  # The time of {which}."]


def _python_results(program: Program, names: dict[Node, str]) -> list[str]:
    """Return the code that returns the prediction, with several responses on the last axis."""
    lines = ["results = []"] * bool(program.equation.responses)
    for one in program.each:
        steps, result = PYTHON.print_expression(one.prediction, names)
        lines += [f"{variable} = {code}" for variable, code in steps.items()]
        # A comparison with NaN gives a number, so a missing input is made to give NaN here.
        empty = " | ".join(f"np.isnan({names[column(name)]})" for name in one.equation.own_columns)
        result = f"np.where({empty}, np.nan, {result})[()]" if empty else result
        if not program.equation.responses:
            return [*lines, f"return {result}"]
        lines.append(f"results.append({result})")
    return [*lines, "return np.stack(np.broadcast_arrays(*results), axis=-1)"]


def c_source(program: Program) -> str:
    """Return C99 source that is also valid C++. Prefixes keep its names clear of any keyword."""
    program.require_explicit(C.name)
    equation, names = program.equation, program.names(("x_", "p_"), ())
    inputs = {names[column(name)]: name for name in equation.columns}
    table, values = [], list(map(C.number, program.values[0]))
    if program.by:
        values = [f"PARAMETERS[group][{i}]" for i in range(len(values))]
        table = [f"static const double PARAMETERS[{len(program.keys)}][{len(values)}] = {{"]
        for group, (key, row) in enumerate(zip(program.keys, program.values, strict=True)):
            label = _c_comment(", ".join(key))
            table.append(f"    {{{', '.join(map(C.number, row))}}}, /* group {group}: {label} */")
        table.append("};\n")
    known = dict(zip((names[parameter(n)] for n in equation.parameters), values, strict=True))
    arguments = ["int group"] * bool(program.by) + [f"double {name}" for name in inputs]
    lines = [
        f"/* Fitted by Steadfit: {_c_comment(equation.text)} */",
        "#include <math.h>\n",
        *[_c_faddeeva()] * program.uses("faddeeva_re"),
        *table,
        *(f"/* {name} is the column {_c_comment(text)}. */" for name, text in inputs.items()),
    ]
    unknown = []
    for treatment in program.treatments:
        name, codes = names[column(treatment.column)], list(map(C.number, treatment.codes))
        pairs = zip(codes, map(_c_comment, treatment.levels), strict=True)
        lines += [f"/* {name} is {code} for the level {level}. */" for code, level in pairs]
        unknown.append(f"if ({' && '.join(f'{name} != {code}' for code in codes)}) return NAN;")
    for number, one in enumerate(program.each, 1):
        steps, result = C.print_expression(one.prediction, names)
        leaves = set(walk([one.prediction]))
        unused = [names[leaf] for leaf in names if leaf not in leaves]
        suffix = f"_{number}" * bool(equation.responses)
        checks = [f"(void){n};" if n in unused else f"if (isnan({n})) return NAN;" for n in inputs]
        values = [f"const double {n} = {v};" for n, v in (known | steps).items() if n not in unused]
        lines += [f"\n/* The response {_c_comment(one.equation.target)}. */"] * bool(suffix)
        lines += [f"double predict{suffix}({', '.join(arguments) or 'void'})", "{"]
        lines += [
            *(f"    {line}" for line in [*checks, *unknown, *values, f"return {result};"]),
            "}",
        ]
    return "\n".join(lines) + "\n"


def _c_comment(text: str) -> str:
    """Return the user's text as one line of ASCII that can neither open nor close a comment."""
    return re.sub(r"(?<=\*)/|/(?=\*)|(?<=\?)\?", r" \g<0> ", json.dumps(text))


def _c_faddeeva() -> str:
    series = textwrap.indent(textwrap.fill(", ".join(map(repr, FADDEEVA_SERIES)), 88), " " * 8)
    return f"""\
/* The real part of the Faddeeva function w(x + i|y|), by Weideman's (1994) series. */
static double faddeeva_re(double x, double y)
{{
    static const double series[{len(FADDEEVA_SERIES)}] = {{
{series}}};
    const double scale = {FADDEEVA_SCALE!r}, along = scale + fabs(y);
    const double u_re = along/(along*along + x*x), u_im = x/(along*along + x*x);
    const double z_re = 2*scale*u_re - 1, z_im = 2*scale*u_im;
    double p_re = 0, p_im = 0;
    for (int i = 0; i < {len(FADDEEVA_SERIES)}; i++) {{
        const double next = p_re*z_re - p_im*z_im + series[i];
        p_im = p_re*z_im + p_im*z_re;
        p_re = next;
    }}
    const double q_re = 2*(p_re*u_re - p_im*u_im) + {np.pi**-0.5!r};
    const double q_im = 2*(p_re*u_im + p_im*u_re);
    return q_re*u_re - q_im*u_im;
}}
"""


def excel_source(program: Program) -> str:
    """Return an Excel formula that reads A2, B2..., or for groups a table to paste at A1."""
    program.require_explicit(EXCEL.name)
    if not program.by:
        return "\t".join(_excel_formula(one, 0) for one in program.each) + "\n"
    equation = program.equation
    rows = [list(map(_excel_text, [*program.by, *equation.columns, *equation.targets]))]
    for group, key in enumerate(program.keys):
        blanks = [""] * len(equation.columns)
        formulas = (_excel_formula(one, group) for one in program.each)
        rows.append([*map(_excel_text, key), *blanks, *formulas])
    return "".join("\t".join(row) + "\n" for row in rows)


def excel_cells(program: Program, group: int = 0) -> dict[str, str]:
    """Return the cell from which a group's formula reads each column."""
    columns = enumerate(program.equation.columns, len(program.by))
    return {name: f"{xl_col_to_name(position)}{group + 2}" for position, name in columns}


def _excel_formula(program: Program, group: int) -> str:
    if np.isnan(program.values[group]).any():
        return f"={EXCEL.nan}"
    values = zip(program.equation.parameters, program.values[group], strict=True)
    curve = substitute(program.prediction, {parameter(n): constant(v) for n, v in values})
    cells = {column(name): cell for name, cell in excel_cells(program, group).items()}
    return "=" + _excel_by_level(curve, cells, program.treatments)


def _excel_by_level(curve: Node, cells: dict[Node, str], treatments: list[Treatment]) -> str:
    """Return a formula that chooses the curve of the level in each treatment's cell."""
    if not treatments:
        return _excel_curve(curve, cells)
    (one, *others), code = treatments, EXCEL.nan
    cell = cells[leaf := column(one.column)]
    for level, value in reversed([*zip(one.levels, one.codes, strict=True)]):
        text = printable(level).replace('"', '""')
        test = f"{cell}+0={EXCEL.number(value)}" if one.is_numeric else f'EXACT({cell},"{text}")'
        own = _excel_by_level(specialise(curve, {leaf: constant(value)}), cells, others)
        code = f"IF({test},{own},{code})"
    if len(code) > EXCEL_LENGTH or len(one.levels) > _EXCEL_LEVELS:
        raise SteadfitError(
            "A cell cannot hold so many levels. " + export_advice("python", "c") + "."
        )
    return code


def _excel_curve(curve: Node, cells: dict[Node, str]) -> str:
    code = EXCEL.print_expression(curve, cells)[1]
    # Excel has no infinity, which a Hill curve needs at x = 0, so such a value is written out.
    for leaf, cell in cells.items():
        at_zero = substitute(curve, {leaf: ZERO})
        if at_zero.op == "constant" and np.isfinite(at_zero.value):
            inner = [evaluate(node, {}, {leaf.name: np.float64(0)}) for node in curve.order]
            if np.isinf(inner).any():
                code = f"IF({cell}=0,{EXCEL.number(at_zero.value)},{code})"
    return code.replace(" ", "")


def _excel_text(text: str) -> str:
    """Escape the user's text, so that it is read neither as a formula nor as a quoted cell."""
    return re.sub(r'^(?=\s*[=+\-@"])', "'", printable(text))


WRITERS: dict[str, Callable[[Program], str]] = {
    "python": python_source,
    "c": c_source,
    "excel": excel_source,
}
