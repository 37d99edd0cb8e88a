"""Checks that the data covers a sigmoid's halfway point (EC50) and its plateaus.

A sigmoid is recognised in the formula, so a Hill or logistic curve counts however it is written. It
is a division by `level + term`, where the term runs from zero to infinity along one column.
"""

from collections.abc import Iterator

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import warning
from steadfit.core.messages import setting
from steadfit.core.text import number, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, flag_groups
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve, cached_per_curve
from steadfit.formula.language.expression import Node, evaluate, substitute, walk
from steadfit.formula.language.statements import quote_name
from steadfit.formula.language.treatments import at_each_level
from steadfit.formula.specification import Specification

_REACHED = 0.8  # Data that ends short of this share of the way leaves the plateau to extrapolation.
_FAR = 1e30  # How far the term is from the level on a plateau.
_NEGLIGIBLE = 1e-9


def refuse_negative_doses(spec: Specification, batch: Batch) -> None:
    """Refuse a named Hill curve if every group has a negative dose, as logarithms of doses do."""
    for call in spec.equation.shapes:
        dose = call.variable
        if call.name not in ("hill", "logistic5") or dose.parameters or spec.is_system:
            continue
        values = evaluate(dose, {}, dict(zip(spec.curve.columns, batch.x, strict=True)))
        if dose.varies and batch.group_max(values < 0).all():
            x = quote_name(dose.name) if dose.op == "column" else "x"
            raise SteadfitError(
                f"{call.name} takes a dose, which cannot be negative, but it is given values down "
                f"to {number(np.nanmin(values))}. If they are logarithms of doses, undo the "
                f"logarithm: write {call.name}(10^{x}), or {call.name}(exp({x})). For a quantity "
                f"that is negative throughout, write {call.name}(-{x}).",
                columns=dose.names("column"),
            )


def check_sigmoid_coverage(context: CheckContext) -> Iterator[Flag]:
    """Flag a sigmoid whose EC50, or one of whose plateaus, lies beyond the data."""
    curve, fits = context.spec.curve, context.fits
    for root, level, term in _find_sigmoids(curve):
        named = curve.by_name(fits.params)
        ends = dict(zip(curve.columns, fits.ranges.transpose(1, 2, 0), strict=True))
        (name,) = term.names("column")
        share = evaluate(level / (level + term), named, ends)
        least, most = share.min(axis=0), share.max(axis=0)
        message = (
            f"The curve's halfway point (EC50) lies outside the measured values of {quoted(name)}, "
            "so it is an extrapolation. Measure on both sides of it."
        )
        outside = (least > 0.5) | (most < 0.5)
        yield from flag_groups(outside, warning("ec50_outside", message, columns=[name]))
        if ((most < _REACHED) | (least > 1 - _REACHED)).any():
            at_one, at_zero = _free_plateaus(root, level, term, named, ends)
            short = (at_one & (most < _REACHED)) | (at_zero & (least > 1 - _REACHED))
            message = (
                f"The data ends less than {_REACHED:.0%} of the way to a plateau, so that plateau "
                "and the halfway point (EC50) are poorly known. Measure a wider range of "
                f"{quoted(name)}, or give the plateau with " + setting("fixed") + "."
            )
            yield from flag_groups(short, warning("plateau_not_reached", message, columns=[name]))


@cached_per_curve
def _find_sigmoids(curve: Curve) -> list[tuple[Node, Node, Node]]:
    """Find the formula's sigmoids, such as 1/(1 + exp(−k·x)), by their denominators.

    Return the curve at a treatment's level, and the two summands of a denominator in it: the
    constant, and the term that varies with x.
    """
    found = []
    roots = at_each_level(curve.expression, curve.treatments) if curve.expression else []
    for root, node in ((one, node) for one in roots for node in walk([one])):
        if node.op == "div" and node.args[1].op == "add":
            level, term = sorted(node.args[1].args, key=lambda arg: arg.varies)
            if not level.varies and _is_steep(term) and _is_monotonic(term):
                found.append((root, level, term))
    return found


def _is_steep(term: Node) -> bool:
    """Return whether a term in a denominator has the form that it has in a sigmoid.

    That is an exponential or a power with a parameter in its exponent, or a power of a ratio such
    as dose/ec50. The (x − c)² in the denominator of a Lorentzian peak is neither.
    """
    if term.op not in ("exp", "pow"):
        return False
    base = term.args[0]
    is_dose = base.op == "div" and any(arg.op == "column" for arg in base.args)
    return bool(term.args[-1].parameters) or is_dose


def _is_monotonic(term: Node) -> bool:
    """Return whether the term depends on one column only, and through monotonic operations."""
    varying = [node for node in term.order if node.varies]
    keeping = ("column", "add", "sub", "mul", "div", "neg", "log", "log10", "log2")
    return len(term.names("column")) == 1 and all(
        node.op in keeping and sum(arg.varies for arg in node.args) <= 1 for node in varying
    )


def _free_plateaus(
    root: Node, level: Node, term: Node, named: dict[str, Array], ends: dict[str, Array]
) -> Array:
    """Return whether each of a sigmoid's two plateaus depends on fitted parameters, (2, groups).

    The first plateau is the curve where `term` is zero, and the second where it is infinite.
    """
    plateaus = [substitute(root, {term: level * far}) for far in (1 / _FAR, _FAR)]
    nudged = {name: values * 1.01 for name, values in named.items()}
    shape = next(iter(ends.values())).shape
    before, after = (
        np.array([np.broadcast_to(evaluate(node, values, ends), shape)[0] for node in plateaus])
        for values in (named, nudged)
    )
    return np.abs(after - before) > _NEGLIGIBLE * np.abs(before[0] - before[1])
