"""The comparison of each level of a treatment with the first, as a ratio or a difference."""

import numpy as np

from steadfit.formula.inference.fits import Fits
from steadfit.formula.language.expression import Node, parameter
from steadfit.formula.search.structure import structure_of
from steadfit.formula.specification import Specification

_MOST_LEVELS = 12  # With more, the first level is seldom a control, and the table is long enough.
_CLEAR = 2  # A ratio needs values that are so many standard errors from zero.


def level_contrasts(spec: Specification, fits: Fits) -> dict[str, Node]:
    """Return each level's ratio to the first, by a name such as "K[drug]/K[control]".

    It is a difference for a place, a phase or a logarithm, whose zero is arbitrary, and for values
    that may be zero or have either sign.
    """
    contrasts: dict[str, Node] = {}
    for name, treatment in spec.equation.indexed.items():
        first, *others = names = treatment.names(name)
        if len(names) > _MOST_LEVELS or set(names) <= spec.fixed.keys():
            continue
        nodes = [spec.resolved(parameter(own)) for own in names]
        found = [fits.estimates(spec.curve, node) for node in nodes]
        values, errors = np.nan_to_num([[one.value, one.stderr] for one in found]).swapaxes(0, 1)
        is_clear = values * np.sign(np.median(values)) > _CLEAR * errors
        is_ratio = is_clear.all(axis=0).mean() > 0.5 and not _is_on_an_interval_scale(spec, names)
        for other, node in zip(others, nodes[1:], strict=True):
            key = f"{other}/{first}" if is_ratio else f"{other} - {first}"
            contrasts[key] = node / nodes[0] if is_ratio else node - nodes[0]
    return contrasts


def _is_on_an_interval_scale(spec: Specification, names: list[str]) -> bool:
    """Return whether parameters are places along a column, phases, or terms of an exponent."""
    structure = structure_of(spec.curve)
    for role in (role for role in structure.roles if role.name in names):
        is_place = role.kind == "position" and role.reference.varies and role.factor.op != "log"
        is_logarithm = (
            role.factor.op in ("exp", "pow") and role.name in role.factor.args[-1].parameters
        )
        if is_logarithm or (not role.carrier.varies and (is_place or role.kind == "rate")):
            return True
    return any(name in structure.periods for name in names)
