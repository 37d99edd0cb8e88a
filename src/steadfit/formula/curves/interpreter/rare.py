"""The operations that few formulas have. They are compiled apart, when a tape first needs one."""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from steadfit.core.compute.compiling import CallSite, inlined, primitive, spliced
from steadfit.core.compute.simd import if_less, sqrt, store, strip
from steadfit.formula.curves.interpreter.elementary import absolute, faddeeva, sine
from steadfit.formula.curves.interpreter.instructions import REGISTER, STRIP, Op
from steadfit.formula.curves.passes import pass_function

_LEAST_STEP = math.ulp(0.0)

_SCIPY_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)


@primitive(types.float64, lambda address, x: _SCIPY_FUNCTION(int(address))(x, 0))
def call_special(site: CallSite, address: Any, x: Any) -> Any:
    """Call one of SciPy's compiled functions, which take a flag of Cython's after the number."""
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), ir.IntType(32)])
    function = site.builder.inttoptr(address, kind.as_pointer())
    return site.builder.call(function, [x, ir.IntType(32)(0)])


@spliced
def _selection(op: int, a: Any, b: Any, c: Any) -> Any:
    if op == Op.where:
        return if_less(0.0, a, b, c)
    if op == Op.abs:
        return absolute(a)
    if op == Op.sign:
        return if_less(a, 0.0, -1.0, if_less(0.0, a, 1.0, a))
    if op == Op.lt:
        return if_less(a, b, 1.0, 0.0)
    if op == Op.le:
        return if_less(a - b, _LEAST_STEP, 1.0, 0.0)
    low, high = (a, b) if op == Op.min else (b, a)
    return if_less(low, high, a, if_less(high, low, b, 0.5 * (a + b)))  # The mean keeps a NaN.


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
    if op == Op.sqrt:
        return np.sqrt(a)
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


@pass_function
def run_rare(code: Any, work: Any, at: int, width: int, unused: Any, varying: int) -> None:
    """Run the instruction at `code[at]` over `width` rows. A mask holds a uniform operand still."""
    op, target, a, b, c = code[at], code[at + 1], code[at + 2], code[at + 3], code[at + 4]
    mask_a, mask_b, mask_c = -1 * (a < varying), -1 * (b < varying), -1 * (c < varying)
    target, a, b = target * REGISTER, a * REGISTER, b * REGISTER
    if op <= Op.where:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            third = strip(work, c * REGISTER, i & mask_c)
            store(work, target, i, _selection(op, left, right, third))
    elif op <= Op.cos:
        for i in range(0, width, STRIP):
            store(work, target, i, sine(strip(work, a, i), 0.5 * (op == Op.cos)))
    elif op <= Op.faddeeva_im:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            store(work, target, i, faddeeva(left, right, op == Op.faddeeva_im))
    elif op == Op.sqrt:
        for i in range(0, width, STRIP):
            store(work, target, i, sqrt(strip(work, a, i)))
    elif op == Op.call:
        for i in range(width):
            work[target + i] = call_special(c, work[a + i])
    else:
        for i in range(width):
            work[target + i] = scalar_function(op, work[a + (i & mask_a)], work[b + (i & mask_b)])
