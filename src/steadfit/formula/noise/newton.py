"""Newton's method for many small minimisations at once, with derivatives by finite differences."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from steadfit.core.types import Array

_DIFFERENCE = 1e-4  # This step balances rounding against truncation in a second difference.
_GAIN = 1e-9  # A step that promises less leaves the minimum right to about ten digits.
_LONGEST_STEP, _MOST_STEPS = 2.0, 40
_ROUNDING = 1e-13
_HOPE = 4.0  # A convex function's minimum is taken to lie within so many of Newton's steps.
_CREEPING = 0.7  # Steps that shrink no faster than this are on a plateau, and are lengthened.


def minimise(
    function: Callable[[Array], Array], start: Array, low: Array, high: Array, to_beat: Any = np.inf
) -> tuple[Array, Array]:
    """Return the minima (..., k) of a deviance within bounds, and its values there.

    The k variables must each be on a scale of about 1. `function` takes points with one more axis
    in front, (m, ..., k), and gives its values (m, ...). A search ends early if it clearly cannot
    reach the value `to_beat`, which is safe only for a convex function.
    """
    size, unit = start.shape[-1], np.eye(start.shape[-1])
    pairs = list(combinations(range(size), 2))
    offsets = np.vstack([np.zeros(size), unit, -unit, *(unit[i] + unit[j] for i, j in pairs)])
    stencil = np.expand_dims(_DIFFERENCE * offsets, tuple(range(1, start.ndim)))
    point, step = np.clip(start, low, high), np.zeros(start.shape)
    least = np.full((*start.shape[:-1], 1), np.inf)
    going = np.ones(least.shape, bool)
    for _ in range(_MOST_STEPS):
        tried = np.clip(point + step, low, high)
        values = np.moveaxis(function(tried + stencil), 0, -1)
        better = going & (values[..., :1] <= least + _ROUNDING * np.abs(least))
        point, least = np.where(better, tried, point), np.where(better, values[..., :1], least)
        gradient, hessian = _derivatives(values, size, pairs)
        free = ~np.where(gradient > 0, tried <= low, tried >= high)
        proposed = _newton_step(gradient * free, hessian * free[..., None] * free[..., None, :])
        proposed *= np.where(_dot(proposed, step) > _CREEPING * _dot(step, step), 2, 1)
        step = np.where(better, proposed, np.where(going, step / 4, step))
        gain = np.abs(_dot(np.where(better, gradient, step), step))
        going &= (gain > _GAIN) & ~(better & (least - _HOPE * gain > np.expand_dims(to_beat, -1)))
        if not going.any():
            break
    return np.clip(point + step * ~going, low, high), least[..., 0]


def _dot(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=-1, keepdims=True)


def _derivatives(values: Array, size: int, pairs: list[tuple[int, int]]) -> tuple[Array, Array]:
    """Return the gradient and the Hessian, from the values at the points of the stencil."""
    rises = values[..., 1:] - values[..., :1]
    rises = np.where(np.isfinite(rises).all(axis=-1, keepdims=True), rises, 0)
    ahead, behind = rises[..., :size], rises[..., size : 2 * size]
    hessian = np.eye(size) * (ahead + behind)[..., None]
    for place, (i, j) in enumerate(pairs, 2 * size):
        hessian[..., i, j] = hessian[..., j, i] = rises[..., place] - ahead[..., i] - ahead[..., j]
    return (ahead - behind) / (2 * _DIFFERENCE), hessian / _DIFFERENCE**2


def _newton_step(gradient: Array, hessian: Array) -> Array:
    """Return Newton's step, made to go downhill and no further than the longest step."""
    curvatures, directions = np.linalg.eigh(hessian)
    slopes = np.vecmat(gradient, directions)
    curvatures = np.maximum(np.abs(curvatures), np.abs(slopes) / _LONGEST_STEP + _GAIN)
    return -np.matvec(directions, slopes / curvatures)
