"""The interpreter that runs a tape on one row, as an integrator or a root finder needs it."""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from steadfit.core.compute.compiling import CallSite, inlined, primitive, spliced
from steadfit.core.compute.pointers import doubles_at, integers_at
from steadfit.core.compute.simd import filled, lane_sum, vector
from steadfit.formula.curves.interpreter.elementary import faddeeva
from steadfit.formula.curves.interpreter.instructions import (
    LAST_COMMON,
    LAST_ELEMENTARY,
    VECTOR,
    WORDS,
    Op,
)
from steadfit.formula.curves.passes import call, pass_function

_SCIPY_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)


@primitive(types.float64, lambda address, x: _SCIPY_FUNCTION(int(address))(x, 0))
def call_special(site: CallSite, address: Any, x: Any) -> Any:
    """Call the `scipy.special` C function at an address on x, with Cython's extra flag as 0."""
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), ir.IntType(32)])
    function = site.builder.inttoptr(address, kind.as_pointer())
    return site.builder.call(function, [x, ir.IntType(32)(0)])


@spliced
def _trigonometric(op: int, a: float, b: float) -> float:
    if op == Op.tan:
        return np.tan(a)
    if op == Op.asin:
        return np.arcsin(a)
    if op == Op.acos:
        return np.arccos(a)
    return np.arctan(a) if op == Op.atan else np.arctan2(a, b)


@spliced
def _lambertw(x: float) -> float:
    """Return Lambert's W by Fritsch's iteration, whose error shrinks as its fourth power."""
    rise = np.sqrt(2 * (math.e * x + 1))
    if x == 0 or x == math.inf or not rise > 0:
        return x if rise > 0 else rise - 1
    w = np.log1p(x) if x > -0.25 else rise - 1 - rise * rise / 3
    for _ in range(4):
        z = np.log(x / w) - w
        q = 2 * (1 + w) * (1 + w + 2 * z / 3)
        w *= 1 + z / (1 + w) * (q - z) / (q - 2 * z)
    return w


@inlined
def scalar_function(op: int, a: float, b: float) -> float:
    """Apply one of the functions that have no SIMD form."""
    if op == Op.expm1:
        return np.expm1(a)
    if op == Op.log1p:
        return np.log1p(a)
    if op <= Op.atan2:
        return _trigonometric(op, a, b)
    if op == Op.sinh:
        return np.sinh(a)
    if op == Op.cosh:
        return np.cosh(a)
    if op == Op.tanh:
        return np.tanh(a)
    if op == Op.asinh:
        return np.arcsinh(a)
    if op == Op.acosh:
        return np.arccosh(a)
    if op == Op.atanh:
        return np.arctanh(a)
    if op == Op.lambertw:
        return _lambertw(a)
    return math.erf(a) if op == Op.erf else math.erfc(a)


@spliced
def _scalar_product(op: int, a: float, b: float, c: float) -> float:
    if op == Op.mul_mul:
        return a * b * c
    if op == Op.sub_mul:
        return (a - b) * c
    if op == Op.mul_add:
        return a * b + c
    product = a * b if op == Op.chain else a * b * c
    return product if math.isfinite(product) else 0.0


@spliced
def _scalar_selection(op: int, a: float, b: float, c: float) -> float:
    if op == Op.where:
        return b if a > 0 else c
    if op == Op.abs:
        return abs(a)
    if op == Op.sign:
        return np.sign(a)
    if op <= Op.max:
        return np.minimum(a, b) if op == Op.min else np.maximum(a, b)
    return 1.0 * (a < b if op == Op.lt else a <= b)


@spliced
def _elementary(op: int, a: float, b: float) -> float:
    if op == Op.exp:
        return np.exp(a)
    if op == Op.log:
        return np.log(a)
    if op == Op.pow:
        return a**b
    if op == Op.sqrt:
        return np.sqrt(a)
    return np.sin(a) if op == Op.sin else np.cos(a)


@pass_function
def run_rare_on_row(code: Any, work: Any, at: int, op: int, unused: Any, row: int) -> None:
    """Run the instruction at `code[at]` on one row, for an operation past `LAST_ELEMENTARY`."""
    a, b = work[code[at + 2]], work[code[at + 3]]
    if op <= Op.faddeeva_im:
        lanes = vector(work, 0, 0)
        found = faddeeva(filled(lanes, a), filled(lanes, b), op == Op.faddeeva_im)
        work[code[at + 1]] = lane_sum(found) / VECTOR
    else:
        work[code[at + 1]] = scalar_function(op, a, b)


@pass_function
def run_one_row(head: Any, params: Any, first: int, end: int, work: Any, row: int) -> None:
    """Run a `Tape.for_one_row` from instruction `first` to `end`, on the row at address `row`."""
    code = integers_at(head[1])
    for at in range(WORDS * first, WORDS * end, WORDS):
        op, a, b, c = code[at], code[at + 2], code[at + 3], code[at + 4]
        if op == Op.mul:
            value = work[a] * work[b]
        elif op == Op.add:
            value = work[a] + work[b]
        elif op == Op.sub:
            value = work[a] - work[b]
        elif Op.chain <= op <= Op.mul_chain:
            value = _scalar_product(op, work[a], work[b], work[c])
        elif op == Op.constant:
            value = np.intp(a).view(np.float64)
        elif op <= Op.column:
            value = params[a] if op == Op.parameter else doubles_at(row)[a]
        elif op <= Op.neg:
            value = work[a] / work[b] if op == Op.div else -work[a]
        elif LAST_COMMON < op <= Op.where:
            value = _scalar_selection(op, work[a], work[b], work[c])
        elif op <= LAST_ELEMENTARY:
            value = _elementary(op, work[a], work[b])
        elif op == Op.call:
            value = call_special(c, work[a])
        else:
            call(head[6], code, work, at, op, work, row)
            continue
        work[code[at + 1]] = value
