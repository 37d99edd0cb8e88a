"""The order of like peaks, which are numbered from the left.

Peaks that are treated alike can be sorted after the fit. Once one has its own start, bound or fixed
value, another order is another fit, and the curve carries the order that is meant.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import combinations
from operator import itemgetter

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
    """Return the sets of peaks that could change places, each in the order that is meant.

    That is the order of their numbers, or of their centres' starts. If there are only starts, no
    setting can land on another peak, and the order nearest to the whole start is kept.
    """
    curve, settings, alike = spec.curve, spec.settings, defaultdict(list)
    tied = {name for node in spec.eliminated.values() for name in node.parameters}
    is_restricted = bool(settings.fixed or settings.bounds or settings.constraints)
    for kind, call in _interchangeable_peaks(spec.equation):
        centre = call.arguments[1].name
        if centre in curve.parameters and centre not in {*spec.by_group, *tied}:
            start = spec.start[curve.parameters.index(centre)]
            if np.isnan(start) or is_restricted:
                alike[kind, np.isnan(start)].append((np.nan_to_num(start), call))
    ranked = (sorted(pairs, key=itemgetter(0)) for pairs in alike.values() if len(pairs) > 1)
    return tuple(tuple(call for _, call in pairs) for pairs in ranked)


def has_placed_centres(spec: Specification) -> bool:
    """Return whether a start, or a bound that its like peaks lack, says where some peak is."""
    curve = spec.curve
    bounds = np.column_stack([curve.lower, curve.upper])
    return any(
        np.isfinite(spec.start[at]).any() or len(np.unique(bounds[at], axis=0)) > 1
        for at in (_centres(curve, calls) for calls in curve.ordered_peaks)
    )


def _centres(curve: Curve, calls: tuple[ShapeCall, ...]) -> list[int]:
    return [curve.parameters.index(call.arguments[1].name) for call in calls]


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


def _overshoot(curve: Curve, pair: tuple[ShapeCall, ...], centres: Array) -> Array:
    """Return how far the first of two centres (2, m) is past the second.

    It is zero where their bounds allow no exchange, since the bounds then say which peak is which.
    """
    first, second = _centres(curve, pair)
    can_exchange = (centres[1] >= curve.lower[first]) & (centres[0] <= curve.upper[second])
    return (centres[0] - centres[1]) * can_exchange


def count_inversions(curve: Curve, params: Array) -> Array:
    """Return how many pairs of peaks are out of order, for each row of parameters (m, p)."""
    count = np.zeros(len(params))
    for calls in curve.ordered_peaks:
        _, centres, *rest = _arguments(curve, calls, params)
        widths = np.sum(rest[: len(calls[0].widths)], axis=0)
        for i, j in combinations(range(len(calls)), 2):
            overshoot = _overshoot(curve, (calls[i], calls[j]), centres[[i, j]])
            count += overshoot > _CONCENTRIC * np.minimum(widths[i], widths[j])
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
        for i, j in combinations(range(len(calls)), 2):
            is_past = _overshoot(curve, (calls[i], calls[j]), values[1, [i, j]]) > 0
            values[:, [i, j]] = np.where(is_past, values[:, [j, i]], values[:, [i, j]])
        for call, own in zip(calls, values.swapaxes(0, 1), strict=True):
            for node, value in zip(call.arguments, own, strict=True):
                moved[:, curve.among([node.name])] = value[:, None]
    return moved
