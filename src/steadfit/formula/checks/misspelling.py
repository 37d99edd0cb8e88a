"""Names in a formula that became parameters, though they were probably meant as something else."""

from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import folded, listed, nearest, quoted
from steadfit.core.types import Array
from steadfit.formula.inference.fits import Fits
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import parameter, walk
from steadfit.formula.language.processes import process_nodes
from steadfit.formula.language.statements import quote_name
from steadfit.formula.specification import Specification

# A name is taken for a misspelling, with no other evidence, only if it is this long and this near.
_LONG_NAME, _CLOSE = 4, 0.8
_NAME_IT = "name it in " + setting("start") + "."
EULERS_NUMBER = note(
    "e_is_a_constant", "'e' was fixed at Euler's number. To fit it as a parameter, " + _NAME_IT
)


def _similarity(first: str, second: str) -> float:
    first, second = folded(first).casefold(), folded(second).casefold()
    transposed = len(first) >= _LONG_NAME and sorted(first) == sorted(second)
    return max(SequenceMatcher(None, first, second).ratio(), _CLOSE * transposed)


def _suggestions(names: Collection[str], columns: Sequence[str]) -> dict[str, str]:
    """Return the column that each name may be a misspelling of, with the closest matches first."""
    if not columns:
        return {}
    found = {name: close for name in names if (close := nearest(name, columns))}
    # A numbered name, as temp0 beside the column temp, is no slip.
    found = {name: close for name, close in found.items() if name.rstrip("_0123456789") != close}
    return dict(sorted(found.items(), key=lambda pair: -_similarity(*pair)))


def require_a_column(equation: Equation, columns: Sequence[str]) -> None:
    """Refuse a right side in which no name is a column, unless it is a plain constant."""
    if equation.right is None or equation.right.varies:
        return
    suggestions = _suggestions(equation.parameters, columns)
    if suggestions or len(equation.parameters) > 1:
        hint = "".join(
            f" Did you mean {quoted(quote_name(close))} for {quoted(name)}?"
            for name, close in list(suggestions.items())[:1]
        )
        raise SteadfitError(
            f"No name on the right side of {quoted(equation.text)} is a column.{hint} The columns "
            f"are {listed(columns, most=20) or 'only the one to predict'}.",
            columns=suggestions.values(),
        )


def is_eulers_number(spec: Specification, fits: Fits) -> bool:
    """Return whether the formula's `e` is Euler's number, as in a·e^(−k·x).

    That is so if it has no start or bound, is only raised to powers, and cannot be told from the
    other parameters. So fixing it leaves the curve as it is.
    """
    curve, equation, e = spec.curve, spec.equation, parameter("e")
    if "e" not in curve.parameters or equation.right is None or spec.signature:
        return False
    nodes = walk([equation.right, *process_nodes(equation.processes)])
    is_base = all(node.op == "pow" and node.args[0] is e for node in nodes if e in node.args)
    confounded = fits.uncertainty.confounded[fits.fitted].all(axis=0)
    return is_base and "e" in curve.named(_undeclared(spec) & confounded)


def _undeclared(spec: Specification) -> Array:
    """Return a mask (p,) of the formula's parameters that have no start and no bounds."""
    curve = spec.curve
    unbounded = np.isinf(curve.lower) & np.isinf(curve.upper)
    return curve.among(spec.equation.parameters) & unbounded & np.isnan(spec.start)


def check_names(spec: Specification, fits: Fits, columns: Sequence[str]) -> list[Finding]:
    """Look for one of the table's `columns` that was misspelt, and so was fitted as a parameter."""
    if not isinstance(spec.settings.formula, str):
        return []
    curve, confounded, undeclared = spec.curve, fits.uncertainty.confounded, _undeclared(spec)
    columns = [name for name in columns if name not in spec.equation.targets]
    if np.count_nonzero(confounded):
        everywhere = confounded[fits.fitted].all(axis=0)
        _refuse_misspelling(curve.named(undeclared & everywhere), columns)
    return list(_name_findings(spec.equation, curve.named(undeclared), columns))


def _refuse_misspelling(undetermined: Collection[str], columns: Sequence[str]) -> None:
    """Refuse a parameter that the data cannot determine, if it is nearly a column's name."""
    for name, close in _suggestions(undetermined, columns).items():
        raise SteadfitError(
            f"{quoted(name)} is not a column, and as a parameter it cannot be determined. Did you "
            f"mean {quoted(quote_name(close))}? If it is a parameter, " + _NAME_IT,
            columns=[close],
        )


def _name_findings(
    equation: Equation, undeclared: Collection[str], columns: Sequence[str]
) -> Iterator[Finding]:
    """Yield findings on names that resemble an unused column, and on `e` fitted as a parameter.

    `undeclared` lists the parameters that have no start and no bounds.
    """
    unused = [name for name in columns if name not in equation.columns]
    for name, close in _suggestions(undeclared, unused).items():
        if len(name) >= _LONG_NAME and _similarity(name, close) >= _CLOSE:
            yield warning(
                "possible_misspelling",
                f"{quoted(name)} is not a column, so it was fitted as a parameter. Did you mean "
                f"{quoted(quote_name(close))}? If not, " + _NAME_IT,
                columns=[close],
            )
    unused = [name for name in unused if name not in (*equation.mentioned, *equation.targets)]
    for name, close in _suggestions(equation.unmatched, unused).items():
        if _similarity(name, close) >= _CLOSE:
            yield note(
                "unfitted_column",
                f"{quoted(name)} is not a column, so it was not fitted to {quoted(close)}. If it "
                "should be, spell it as the column is.",
                columns=[close],
            )
    nodes = walk([equation.right]) if equation.right and "e" in undeclared else []
    if any(node.op == "pow" and node.args[0] is parameter("e") for node in nodes):
        yield note(
            "e_is_a_parameter",
            "'e' was fitted as a parameter, since the data determines it. For Euler's number, "
            "write exp(...).",
        )
