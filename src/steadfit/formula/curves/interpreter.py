"""The compiled interpreter that runs a tape over rows of data.

Compiling each formula would cost a large part of a second, and could not be cached. This kernel is
compiled once for all formulas. Each instruction is a loop of vector operations over a block of
rows, so the cost of decoding it is shared among them.
"""

import math
from enum import IntEnum, auto
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.extending import intrinsic

from steadfit.core.compute.compiling import c_function
from steadfit.core.compute.simd import (
    STRIP_VECTORS,
    VECTOR_BYTES,
    exp,
    filled,
    if_less,
    lane_sum,
    log,
    store,
    strip,
    vector,
)

VECTOR = VECTOR_BYTES // 8
STRIP = VECTOR * STRIP_VECTORS
BLOCK = 128  # Rows at a time: the registers of a typical formula then fit the first-level cache.
REGISTER = BLOCK + VECTOR  # The padding keeps registers out of each other's cache sets.
TILE = 4  # Products summed at once, to hide the latency of an addition.

_DOUBLES = types.CPointer(types.float64)
PASS = types.void(
    types.CPointer(types.intp), _DOUBLES, types.intp, types.intp, _DOUBLES, types.intp
)

inner = njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Slot(IntEnum):
    """The entries of a pass's context. The addresses of the data's columns come last."""

    CODE = 0  # The address of the instructions: (operation, target, three operands).
    UNIFORM = auto()  # How many come first, and run once because they do not depend on the row.
    LENGTH = auto()
    REGISTERS = auto()  # Their address. The outputs are the first registers.
    OUTPUTS = auto()
    VARYING = auto()  # The registers from this one on hold one value for all rows.
    SUMMED = auto()  # Whether to give the sums of products of the outputs, or their rows.
    COLUMNS = auto()


Op = IntEnum(
    "Op",
    "parameter column copy add sub mul div neg chain abs sign min max lt le where exp log pow "
    "sin cos faddeeva_re faddeeva_im "
    "sqrt expm1 log1p tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc "
    "lambertw call",  # The last calls the C function whose address is its third operand.
)

_SMALLEST = float(np.finfo(float).tiny)
_LEAST_STEP = math.ulp(0.0)
_EXP_RANGE = (-708.0, 709.4)  # Where e**x is a normal number with room for its series.
_ROUNDER = 1.5 * 2.0**52  # Adding this and taking it away rounds to a whole number.
# π in three parts, the first two short enough that their multiples are exact.
_PI_PARTS = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))


def _weideman_series(terms: int) -> tuple[float, tuple[float, ...]]:
    """The scale and coefficients of Weideman's (1994) rational series for the Faddeeva function."""
    scale = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * math.pi / (2 * terms)
    t = scale * np.tan(angles / 2)
    samples = np.exp(-(t**2)) * (scale**2 + t**2)
    return scale, tuple(
        float(samples @ np.cos(n * angles)) / (4 * terms) for n in range(terms, 0, -1)
    )


FADDEEVA_SCALE, FADDEEVA_SERIES = _weideman_series(40)  # Forty terms reach rounding error.


def _pointer_to(kind: Any) -> Any:
    @intrinsic
    def pointer(typing: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(address), lower

    return pointer


doubles_at, integers_at = _pointer_to(types.float64), _pointer_to(types.intp)


@intrinsic
def _special(typing: Any, address: Any, x: Any) -> Any:
    """Call one of SciPy's compiled functions, which take a flag of Cython's after the number."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), ir.IntType(32)])
        function = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(function, [args[1], ir.IntType(32)(0)])

    return types.float64(address, x), lower


@inner
def _abs(x: Any) -> Any:
    return if_less(x, 0.0, 0.0 - x, x)


@inner
def _round(x: Any) -> Any:
    return (x + _ROUNDER) - _ROUNDER


@inner
def _odd(whole: Any) -> Any:
    """1 for an odd number and 0 for an even one."""
    return _abs(whole - 2.0 * _round(0.5 * whole))


@inner
def _exp(x: Any) -> Any:
    low, high = _EXP_RANGE
    return if_less(x, low, 0.0, if_less(x, high, exp(x), x + math.inf))


@inner
def _log(x: Any) -> Any:
    large = if_less(x, math.inf, log(x), x)
    return if_less(x, _SMALLEST, if_less(x, 0.0, math.nan, filled(x, -math.inf)), large)


@inner
def _power(base: Any, exponent: Any) -> Any:
    size = if_less(_abs(exponent), _SMALLEST, 1.0, _exp(exponent * _log(_abs(base))))
    whole = _round(exponent)
    sign = if_less(0.0, _abs(exponent - whole), math.nan, 1.0 - 2.0 * _odd(whole))
    return if_less(base, 0.0, sign * size, size)


@inner
def _sine(x: Any, shift: float) -> Any:
    """sin(x + shift·π), by a Taylor series about the nearest zero."""
    turns = _round(x * (1 / math.pi) + shift)
    multiple = turns - shift
    rest = x - multiple * _PI_PARTS[0] - multiple * _PI_PARTS[1] - multiple * _PI_PARTS[2]
    square, total = rest * rest, filled(x, 0.0)
    for coefficient in _SINE_SERIES:
        total = total * square + coefficient
    return if_less(square, 4.0, total * rest * (1.0 - 2.0 * _odd(turns)), math.nan)


@inner
def _faddeeva(x: Any, y: Any, imaginary: bool) -> Any:
    """w(z) = (2p(Z)u + 1/√π)u, where u = 1/(L − iz), Z = 2Lu − 1 and z = x + i|y|."""
    along = FADDEEVA_SCALE + _abs(y)
    inverse = 1.0 / (along * along + x * x)
    u_re, u_im = along * inverse, x * inverse
    z_re, z_im = 2 * FADDEEVA_SCALE * u_re - 1.0, 2 * FADDEEVA_SCALE * u_im
    # A real polynomial at a complex point needs only its remainder by a real quadratic.
    trace, norm = 2.0 * z_re, z_re * z_re + z_im * z_im
    high = low = filled(x, 0.0)
    for coefficient in FADDEEVA_SERIES:
        high, low = trace * high + low, coefficient - norm * high
    p_re, p_im = z_re * high + low, z_im * high
    q_re = 2.0 * (p_re * u_re - p_im * u_im) + 1 / math.sqrt(math.pi)
    q_im = 2.0 * (p_re * u_im + p_im * u_re)
    return q_re * u_im + q_im * u_re if imaginary else q_re * u_re - q_im * u_im


@inner
def _arithmetic(op: int, a: Any, b: Any) -> Any:
    if op == Op.mul:
        return a * b
    if op == Op.chain:
        product = a * b
        return if_less(product * 0.0, 1.0, product, 0.0)
    if op == Op.add:
        return a + b
    if op == Op.sub:
        return a - b
    if op == Op.neg:
        return -1.0 * a
    return a / b if op == Op.div else a


@inner
def _selection(op: int, a: Any, b: Any, c: Any) -> Any:
    if op == Op.where:
        return if_less(0.0, a, b, c)
    if op == Op.abs:
        return _abs(a)
    if op == Op.sign:
        return if_less(a, 0.0, -1.0, if_less(0.0, a, 1.0, a))
    if op == Op.lt:
        return if_less(a, b, 1.0, 0.0)
    if op == Op.le:
        return if_less(a - b, _LEAST_STEP, 1.0, 0.0)
    low, high = (a, b) if op == Op.min else (b, a)
    return if_less(low, high, a, if_less(high, low, b, 0.5 * (a + b)))  # The mean keeps a NaN.


@inner
def _series(op: int, a: Any, b: Any) -> Any:
    if op == Op.exp:
        return _exp(a)
    if op == Op.log:
        return _log(a)
    if op == Op.pow:
        return _power(a, b)
    if op <= Op.cos:
        return _sine(a, 0.5 * (op == Op.cos))
    return _faddeeva(a, b, op == Op.faddeeva_im)


@inner
def _circular(op: int, a: float, b: float) -> float:
    if op == Op.tan:
        return math.tan(a)
    if op == Op.asin:
        return math.asin(a)
    if op == Op.acos:
        return math.acos(a)
    return math.atan(a) if op == Op.atan else math.atan2(a, b)


@inner
def _lambertw(x: float) -> float:
    """Fritsch's iteration, whose error shrinks as its fourth power."""
    rise = math.sqrt(2 * (math.e * x + 1))
    if x == 0 or x == math.inf or not rise > 0:
        return x if rise > 0 else rise - 1
    w = math.log1p(x) if x > -0.25 else rise - 1 - rise * rise / 3
    for _ in range(4):
        z = math.log(x / w) - w
        q = 2 * (1 + w) * (1 + w + 2 * z / 3)
        w *= 1 + z / (1 + w) * (q - z) / (q - 2 * z)
    return w


@inner
def _library(op: int, a: float, b: float) -> float:
    """The rarer functions, one number at a time."""
    if op == Op.expm1:
        return math.expm1(a)
    if op == Op.log1p:
        return math.log1p(a)
    if op <= Op.atan2:
        return _circular(op, a, b)
    if op == Op.sinh:
        return math.sinh(a)
    if op == Op.cosh:
        return math.cosh(a)
    if op == Op.tanh:
        return math.tanh(a)
    if op == Op.asinh:
        return math.asinh(a)
    if op == Op.acosh:
        return math.acosh(a)
    if op == Op.atanh:
        return math.atanh(a)
    if op == Op.lambertw:
        return _lambertw(a)
    return math.erf(a) if op == Op.erf else math.erfc(a)


@inner
def _read_column(source: Any, first: int, count: int, width: int, work: Any, target: int) -> None:
    """Copy `count` rows into a register, and repeat the last so that the padding is harmless."""
    rows = carray(source, (1, 0))
    whole = count - count % VECTOR
    for i in range(0, whole, VECTOR):
        store(work, target, i, vector(rows, 0, first + i))
    last = filled(vector(work, target, 0), source[first + count - 1])
    for i in range(whole, width, VECTOR):
        store(work, target, i, last)
    for i in range(whole, count):
        work[target, i] = source[first + i]


@inner
def _execute(line: Any, work: Any, varying: int, width: int) -> None:
    """Run one instruction over `width` rows. A mask of zero holds a uniform operand in place."""
    op, target, a, b, c = line
    mask_a, mask_b, mask_c = -int(a < varying), -int(b < varying), -int(c < varying)
    if op <= Op.chain:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            store(work, target, i, _arithmetic(op, left, right))
    elif op <= Op.where:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            store(work, target, i, _selection(op, left, right, strip(work, c, i & mask_c)))
    elif op <= Op.faddeeva_im:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            store(work, target, i, _series(op, left, right))
    else:
        _execute_singly(line, work, width, mask_a, mask_b)


@inner
def _execute_singly(line: Any, work: Any, width: int, mask_a: int, mask_b: int) -> None:
    op, target, a, b, c = line
    if op == Op.sqrt:
        for i in range(width):
            work[target, i] = math.sqrt(work[a, i])
    elif op == Op.call:
        for i in range(width):
            work[target, i] = _special(c, work[a, i])
    else:
        for i in range(width):
            work[target, i] = _library(op, work[a, i & mask_a], work[b, i & mask_b])


@inner
def _add_products(work: Any, outputs: int, count: int, out: Any, stride: int) -> None:
    """Add the products of each pair of outputs to the lower triangle of `out`."""
    zero = filled(vector(work, 0, 0), 0.0)
    for row in range(outputs):
        if count % VECTOR:
            store(work, row, count, zero)
        for first in range(0, row + 1, TILE):
            s0 = s1 = s2 = s3 = zero
            for i in range(0, count, VECTOR):
                left = vector(work, row, i)
                s0 += left * vector(work, first, i)
                s1 += left * vector(work, first + 1, i)
                s2 += left * vector(work, first + 2, i)
                s3 += left * vector(work, first + 3, i)
            at = row * stride + first
            out[at] += lane_sum(s0)
            if first + 1 <= row:
                out[at + 1] += lane_sum(s1)
            if first + 2 <= row:
                out[at + 2] += lane_sum(s2)
            if first + 3 <= row:
                out[at + 3] += lane_sum(s3)


@inner
def _run_block(context: Any, params: Any, work: Any, lines: Any, first: int, count: int) -> None:
    code, varying = integers_at(context[Slot.CODE.value]), context[Slot.VARYING.value]
    padded = (count + STRIP - 1) // STRIP * STRIP
    for at in range(5 * lines[0], 5 * lines[1], 5):
        op, target, a = code[at], code[at + 1], code[at + 2]
        width = padded if target < varying else STRIP
        if op == Op.parameter:
            store(work, target, 0, filled(strip(work, target, 0), params[a]))
        elif op == Op.column:
            source = doubles_at(context[Slot.COLUMNS.value + a])
            _read_column(source, first, count, width, work, np.uintp(target))
        else:
            line = (
                op,
                np.uintp(target),
                np.uintp(a),
                np.uintp(code[at + 3]),
                np.uintp(code[at + 4]),
            )
            _execute(line, work, np.uintp(varying), width)


def _run(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Run a tape over the rows from `first` to `end`, as the `context` describes."""
    work = carray(doubles_at(context[Slot.REGISTERS.value]), (0, REGISTER))
    outputs, summed = context[Slot.OUTPUTS.value], context[Slot.SUMMED.value]
    uniform, length = context[Slot.UNIFORM.value], context[Slot.LENGTH.value]
    if summed:
        for i in range(outputs * stride):
            out[i] = 0.0
    for start in range(first, end, BLOCK):
        count = min(BLOCK, end - start)
        _run_block(context, params, work, (0 if start == first else uniform, length), start, count)
        if summed:
            _add_products(work, outputs, count, out, stride)
        else:
            for row in range(outputs):
                for i in range(count):
                    out[row * stride + start + i] = work[row, i]


@cache
def compiled_pass() -> Any:
    """The interpreter as a C function, compiled or read from the cache on first use."""
    return c_function(_run, PASS)


@inner
def _one_selection(op: int, a: float, b: float, c: float) -> float:
    if op == Op.where:
        return b if a > 0 else c
    if op == Op.abs:
        return abs(a)
    if op == Op.sign:
        return np.sign(a)
    if op <= Op.max:
        return np.minimum(a, b) if op == Op.min else np.maximum(a, b)
    return 1.0 * (a < b if op == Op.lt else a <= b)


@inner
def _one_function(op: int, a: float, b: float, room: Any) -> float:
    if op == Op.exp:
        return math.exp(a)
    if op == Op.log:
        return math.log(a)
    if op == Op.pow:
        return a**b
    if op <= Op.cos:
        return math.sin(a) if op == Op.sin else math.cos(a)
    if op <= Op.faddeeva_im:
        lanes = vector(room, 0, 0)
        found = _faddeeva(filled(lanes, a), filled(lanes, b), op == Op.faddeeva_im)
        return lane_sum(found) / VECTOR
    return math.sqrt(a) if op == Op.sqrt else _library(op, a, b)


def _run_row(code: Any, params: Any, first: int, end: int, work: Any, row: int) -> None:
    """Run the instructions from `first` to `end` on one row, with one number in each register."""
    for at in range(5 * first, 5 * end, 5):
        op, a, b, c = code[at], code[at + 2], code[at + 3], code[at + 4]
        if op == Op.mul:
            value = work[a] * work[b]
        elif op == Op.add:
            value = work[a] + work[b]
        elif op == Op.sub:
            value = work[a] - work[b]
        elif op == Op.chain:
            value = work[a] * work[b]
            value = value if math.isfinite(value) else 0.0
        elif op <= Op.column:
            value = params[a] if op == Op.parameter else doubles_at(row)[a]
        elif op <= Op.neg:
            value = work[a] / work[b] if op == Op.div else -work[a]
        elif op <= Op.where:
            value = _one_selection(op, work[a], work[b], work[c])
        elif op == Op.call:
            value = _special(c, work[a])
        else:
            value = _one_function(op, work[a], work[b], carray(work, (1, VECTOR)))
        work[code[at + 1]] = value


@cache
def compiled_row() -> Any:
    """The same for one row at a time, as an integrator needs it. `row` is an address."""
    return c_function(_run_row, PASS)
