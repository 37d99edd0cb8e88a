"""The exponential and logarithm of SIMD vectors, by series, since LLVM vectorises neither."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from steadfit.core.compute.compiling import CallSite, primitive
from steadfit.core.compute.simd import Lanes, constant_vector, lanes_type

# Terms of each series that reach full precision, by the width of the float in bits.
_EXP_TERMS = {32: 8, 64: 13}
_QUICK_EXP_TERMS = {32: 7, 64: 10}  # In float64 the relative error is then 3e-14.
_LOG_TERMS = {32: 5, 64: 11}


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    result = constant_vector(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _multiply_add(builder, result, x, constant_vector(x.type, coefficient))
    return result


def _float_layout(lanes: Lanes) -> tuple[Any, int, int]:
    """Return the integer vector type of this size, the mantissa's bits and the exponent's bias."""
    info = np.finfo(lanes.dtype.name)
    return ir.VectorType(ir.IntType(info.bits), lanes.count), info.nmant, info.maxexp - 1


def _taylor_series(bits: int) -> list[float]:
    return [1 / math.factorial(n) for n in range(_EXP_TERMS[bits])]


def _economised_series(bits: int) -> list[float]:
    """Return a short polynomial for e**x on |x| ≤ log(2)/2, by Chebyshev economisation."""
    taylor, reach = np.polynomial.Polynomial(_taylor_series(64)[1:]), math.log(2) / 2
    series = taylor.convert((-reach, reach), np.polynomial.Chebyshev)
    shorter = series.truncate(_QUICK_EXP_TERMS[bits] - 1).convert(kind=np.polynomial.Polynomial)
    return [1.0, *map(float, shorter.coef)]


def _define_exp(series: Callable[[int], list[float]]) -> Any:
    @primitive(lanes_type, np.exp)
    def exp(site: CallSite, x: Any) -> Any:
        """Return e**x by range reduction to 2**n·e**r. It must not overflow or be subnormal."""
        builder, lanes = site.builder, site.signature.return_type
        integers, mantissa, bias = _float_layout(lanes)
        # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
        rounder = constant_vector(x.type, 1.5 * 2.0**mantissa + bias)
        rounded = _multiply_add(builder, x, constant_vector(x.type, 1 / math.log(2)), rounder)
        whole = builder.fsub(rounded, rounder)
        rest = _multiply_add(builder, whole, constant_vector(x.type, -math.log(2)), x)
        terms = series(lanes.dtype.bitwidth)
        power = builder.shl(builder.bitcast(rounded, integers), constant_vector(integers, mantissa))
        return builder.fmul(_polynomial(builder, rest, terms), builder.bitcast(power, x.type))

    return exp


exp, quick_exp = _define_exp(_taylor_series), _define_exp(_economised_series)


@primitive(lanes_type, np.log)
def log(site: CallSite, x: Any) -> Any:
    """Return log x for a positive normal x = 2**n·m, as n log 2 + 2 atanh((m − 1) / (m + 1))."""
    builder, lanes = site.builder, site.signature.return_type
    integers, mantissa, _ = _float_layout(lanes)
    bits, places = builder.bitcast(x, integers), constant_vector(integers, mantissa)
    root_half = builder.bitcast(constant_vector(x.type, math.sqrt(0.5)), integers)
    whole = builder.ashr(builder.sub(bits, root_half), places)
    m = builder.bitcast(builder.sub(bits, builder.shl(whole, places)), x.type)
    one = constant_vector(x.type, 1.0)
    ratio = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    terms = [2 / (2 * n + 1) for n in range(_LOG_TERMS[lanes.dtype.bitwidth])]
    rest = builder.fmul(ratio, _polynomial(builder, builder.fmul(ratio, ratio), terms))
    log_two = constant_vector(x.type, math.log(2))
    return _multiply_add(builder, builder.sitofp(whole, x.type), log_two, rest)
