"""The comparison of each level of a treatment with the first, as a ratio or a difference."""

import numpy as np

from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.shape_measures import doses
from steadfit.formula.language.expression import Node, parameter, walk
from steadfit.formula.language.processes import process_nodes
from steadfit.formula.language.treatments import contrast_name, is_uniform
from steadfit.formula.search.structure import structure_of
from steadfit.formula.specification import Specification

_MOST_LEVELS = 12  # With more, the first level is seldom a control, and the table is long enough.
_CLEAR = 2  # A ratio needs values that are so many standard errors from zero.


def level_contrasts(spec: Specification, fits: Fits) -> dict[str, Node]:
    """Return each level's ratio to the first, by a name such as "K[drug]/K[control]".

    It is a difference for a place, a phase or a logarithm, whose zero is arbitrary, and for values
    that may be zero or have either sign.
    """
    contrasts = {name: parameter(name) for name in spec.contrasts}
    for name, treatment in spec.equation.indexed.items():
        names = treatment.names(name)
        is_settled = set(names) <= spec.fixed.keys() or names[0] in spec.contrasts.values()
        if is_settled or len(names) > _MOST_LEVELS:
            continue
        nodes = {own: spec.resolved(parameter(own)) for own in names}
        found = {own: fits.estimates(spec.curve, node) for own, node in nodes.items()}
        values, errors = np.nan_to_num([one[:2] for one in found.values()]).swapaxes(0, 1)
        is_clear = values * np.sign(np.median(values)) > _CLEAR * errors
        is_clear |= nodes[names[0]] in doses(spec)  # However vague a dose is, it is above zero.
        is_ratio = is_clear.all(axis=0).mean() > 0.5 and not _is_on_an_interval_scale(spec, names)
        # A level that the rows do not determine is no reference for the others.
        first = min(names, key=lambda own: np.isnan(found[own].stderr).all())
        for other in (own for own in names if own != first):
            above, below = nodes[other], nodes[first]
            key = contrast_name(other, first, is_ratio)
            contrasts[key] = above / below if is_ratio else above - below
    return contrasts


def _is_on_an_interval_scale(spec: Specification, names: list[str]) -> bool:
    """Return whether parameters are places along a column, phases, or terms of a logarithm."""
    equation, structure = spec.equation, structure_of(spec.curve)
    if equation.transformed and spec.curve.linear[spec.curve.among(names)].all():
        return True
    for node in walk([*filter(None, [equation.right]), *process_nodes(equation.processes)]):
        is_power = node.op == "exp" or (node.op == "pow" and node.args[0].op == "constant")
        if is_power and names[0] in node.parameters and is_uniform(node, equation.treatments):
            return True
    for role in (role for role in structure.roles if role.name in names):
        is_place = role.kind == "position" and role.reference.varies and role.factor.op != "log"
        if not role.carrier.varies and (is_place or role.kind == "rate"):
            return True
    return any(name in structure.periods for name in names)
