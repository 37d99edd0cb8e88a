"""Elementary functions of SIMD vectors, with NumPy's answers at the ends of their domains."""

import math
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inlined
from steadfit.core.compute.simd import filled, if_less
from steadfit.core.compute.simd_math import exp as normal_exp
from steadfit.core.compute.simd_math import log as normal_log

_SMALLEST = float(np.finfo(float).tiny)
_EXP_RANGE = (-708.0, 709.4)  # Where e**x is a normal number with room for its series.
_ROUNDER = 1.5 * 2.0**52  # Adding this and taking it away rounds to a whole number.
# π in three parts, the first two short enough that their multiples are exact.
_PI_PARTS = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))


def _weideman_series(terms: int) -> tuple[float, tuple[float, ...]]:
    """Return the scale and coefficients of Weideman's (1994) series for the Faddeeva function."""
    scale = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * math.pi / (2 * terms)
    t = scale * np.tan(angles / 2)
    samples = np.exp(-(t**2)) * (scale**2 + t**2)
    return scale, tuple(
        float(samples @ np.cos(n * angles)) / (4 * terms) for n in range(terms, 0, -1)
    )


FADDEEVA_SCALE, FADDEEVA_SERIES = _weideman_series(40)  # Forty terms reach rounding error.


@inlined
def absolute(x: Any) -> Any:
    return if_less(x, 0.0, 0.0 - x, x)


@inlined
def _round(x: Any) -> Any:
    return (x + _ROUNDER) - _ROUNDER


@inlined
def _odd(whole: Any) -> Any:
    """Return 1 for an odd number and 0 for an even one."""
    return absolute(whole - 2.0 * _round(0.5 * whole))


@inlined
def exp(x: Any) -> Any:
    low, high = _EXP_RANGE
    return if_less(x, low, 0.0, if_less(x, high, normal_exp(x), x + math.inf))


@inlined
def log(x: Any) -> Any:
    large = if_less(x, math.inf, normal_log(x), x)
    return if_less(x, _SMALLEST, if_less(x, 0.0, math.nan, filled(x, -math.inf)), large)


@inlined
def power(base: Any, exponent: Any) -> Any:
    size = if_less(absolute(exponent), _SMALLEST, 1.0, exp(exponent * log(absolute(base))))
    whole = _round(exponent)
    sign = if_less(0.0, absolute(exponent - whole), math.nan, 1.0 - 2.0 * _odd(whole))
    return if_less(base, 0.0, sign * size, size)


@inlined
def sine(x: Any, shift: float) -> Any:
    """Return sin(x + shift·π), by a Taylor series about the nearest zero."""
    turns = _round(x * (1 / math.pi) + shift)
    multiple = turns - shift
    rest = x - multiple * _PI_PARTS[0] - multiple * _PI_PARTS[1] - multiple * _PI_PARTS[2]
    square, total = rest * rest, filled(x, 0.0)
    for coefficient in _SINE_SERIES:
        total = total * square + coefficient
    return if_less(square, 4.0, total * rest * (1.0 - 2.0 * _odd(turns)), math.nan)


@inlined
def faddeeva(x: Any, y: Any, imaginary: bool) -> Any:
    """Return the real or imaginary part of the Faddeeva function w(z), at z = x + iy, y ≥ 0.

    Weideman's form is w = (2p(Z)u + 1/√π)u, where u = 1/(L − iz) and Z = 2Lu − 1. It is only
    arithmetic, so x and y may also be single numbers.
    """
    along = FADDEEVA_SCALE + y
    inverse = 1.0 / (along * along + x * x)
    u_re, u_im = along * inverse, x * inverse
    z_re, z_im = 2 * FADDEEVA_SCALE * u_re - 1.0, 2 * FADDEEVA_SCALE * u_im
    # A real polynomial at a complex point needs only its remainder by a real quadratic.
    trace, norm = 2.0 * z_re, z_re * z_re + z_im * z_im
    high = low = 0.0 * x
    for coefficient in FADDEEVA_SERIES:
        high, low = trace * high + low, coefficient - norm * high
    p_re, p_im = z_re * high + low, z_im * high
    q_re = 2.0 * (p_re * u_re - p_im * u_im) + 1 / math.sqrt(math.pi)
    q_im = 2.0 * (p_re * u_im + p_im * u_re)
    return q_re * u_im + q_im * u_re if imaginary else q_re * u_re - q_im * u_im
