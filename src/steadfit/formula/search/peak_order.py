"""The order of like peaks, which are numbered from the left.

Peaks that are treated alike can be sorted after the fit. Once one has its own start, bound or fixed
value, another order is another fit, and the curve carries the order that is meant.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import combinations

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, cached_per_curve
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import Node, evaluate, walk
from steadfit.formula.language.shapes import ShapeCall
from steadfit.formula.specification import Specification

# Peaks whose centres are within this share of the narrower's width are told apart only by width.
_CONCENTRIC = 0.5

Peaks = tuple[tuple[ShapeCall, ...], ...]


def with_peak_order(spec: Specification) -> Specification:
    """Return the specification with its curve's `ordered_peaks`, if any setting may name a peak."""
    settings = spec.settings
    if not (settings.start or settings.fixed or settings.bounds or settings.constraints):
        return spec
    peaks = tuple(
        tuple(replace(call, arguments=tuple(map(spec.resolved, call.arguments))) for call in calls)
        for calls in like_peaks(spec)
    )
    return replace(spec, curve=ordered(spec.curve, peaks)) if peaks else spec


@cached_per_curve
def ordered(curve: Curve, peaks: Peaks) -> Curve:
    curve = copy(curve)
    curve.ordered_peaks = peaks
    return curve


def like_peaks(spec: Specification) -> Peaks:
    """Return the sets of peaks that could change places, and whose centres have like settings.

    A setting of one centre says where that peak is, so it needs no place in the order.
    """
    curve, alike = spec.curve, defaultdict(list)
    tied = {name for node in spec.eliminated.values() for name in node.parameters}
    for kind, call in _interchangeable_peaks(spec.equation):
        centre = call.arguments[1].name
        if centre in curve.parameters and centre not in {*spec.by_group, *tied}:
            at = curve.parameters.index(centre)
            alike[kind, curve.lower[at], curve.upper[at], str(spec.start[at])].append(call)
    return tuple(tuple(calls) for calls in alike.values() if len(calls) > 1)


def _interchangeable_peaks(equation: Equation) -> Iterator[tuple[tuple[object, ...], ShapeCall]]:
    """Yield each peak that has a centre of its own, with a key that its like peaks share."""
    peaks = [call for call in dict.fromkeys(equation.shapes) if call.kind == "peak"]
    uses = Counter(node for call in peaks for node in walk(call.arguments))
    for call in peaks:
        assert equation.right is not None
        (factor,) = gradient(equation.right, [call.node])
        # A parameter that only this peak uses could be exchanged for another's.
        shared: list[Node | None] = [
            None if node.op == "parameter" and uses[node] == 1 else node for node in call.arguments
        ]
        if shared[1] is None and not any(node.varies for node in call.arguments):
            yield (call.name, call.variable, factor if factor.varies else None, *shared), call


def _arguments(curve: Curve, calls: tuple[ShapeCall, ...], params: Array) -> Array:
    """Return the peaks' heights, centres, positive widths and so on: (arguments, peaks, m)."""
    named, blank = curve.by_name(params), np.zeros(len(params))
    values = [[evaluate(node, named, {}) + blank for node in call.arguments] for call in calls]
    found, widths = np.swapaxes(values, 0, 1), slice(2, 2 + len(calls[0].widths))
    found[widths] = np.abs(found[widths])
    return found


def count_inversions(curve: Curve, params: Array) -> Array:
    """Return how many pairs of peaks are out of order, for each row of parameters (m, p)."""
    count = np.zeros(len(params))
    for calls in curve.ordered_peaks:
        _, centres, *rest = _arguments(curve, calls, params)
        widths = np.sum(rest[: len(calls[0].widths)], axis=0)
        for i, j in combinations(range(len(calls)), 2):
            count += centres[i] - centres[j] > _CONCENTRIC * np.minimum(widths[i], widths[j])
    return count


def has_both_signs(curve: Curve, params: Array) -> Array:
    """Return which rows of parameters (m, p) have like peaks that point both up and down."""
    heights = [_arguments(curve, calls, params)[0] for calls in curve.ordered_peaks]
    return np.any([own.min(axis=0) * own.max(axis=0) < 0 for own in heights], axis=0)


def sort_peaks(curve: Curve, params: Array) -> Array:
    """Return the parameters (m, p) with the peaks in order. What is fixed or tied stays put."""
    moved = params.copy()
    for calls in curve.ordered_peaks:
        values = _arguments(curve, calls, params)
        values = np.take_along_axis(values, values[1].argsort(axis=0)[None], axis=1)
        for call, own in zip(calls, values.swapaxes(0, 1), strict=True):
            for node, value in zip(call.arguments, own, strict=True):
                moved[:, curve.among([node.name])] = value[:, None]
    return moved
