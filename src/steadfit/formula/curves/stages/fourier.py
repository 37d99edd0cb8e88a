"""Convolution by a radix-2 fast Fourier transform, for compiled code, which cannot call SciPy's.

A vector of complex numbers is given by its address, and has its real parts before its imaginary
ones. A spectrum is left in bit-reversed order, which a product of two does not mind.
"""

import math
from functools import lru_cache

import numpy as np

from steadfit.core.compute.compiling import inner
from steadfit.core.compute.pointers import doubles_at
from steadfit.core.types import Array

_ROUNDING = 1e-15  # The transform's error, as a share of the product of the two vectors' lengths.


def padded_length(n: int) -> int:
    """Return the least power of two at which a convolution of n values does not wrap around."""
    return 1 << (2 * n - 1).bit_length()


@lru_cache(maxsize=4)
def twiddle_factors(size: int) -> Array:
    """Return exp(−iπj/h) for each j below each power of two h below `size`, from place 2h on."""
    angles = (
        np.pi * np.arange(1 << power) / (1 << power) for power in range(size.bit_length() - 1)
    )
    return np.concatenate([[0, 0], *(np.r_[np.cos(own), -np.sin(own)] for own in angles)])


@inner
def _butterflies(
    vector: int, size: int, twiddles: int, at: int, half: int, is_forward: bool
) -> None:
    """Combine the two halves of the block that begins at place `at`."""
    first, second = vector + 8 * at, vector + 8 * (at + half)
    a_re, a_im = doubles_at(first), doubles_at(first + 8 * size)
    b_re, b_im = doubles_at(second), doubles_at(second + 8 * size)
    cos, sin = doubles_at(twiddles + 16 * half), doubles_at(twiddles + 24 * half)
    for j in range(half if is_forward else 0):
        x, y = a_re[j] - b_re[j], a_im[j] - b_im[j]
        a_re[j], a_im[j] = a_re[j] + b_re[j], a_im[j] + b_im[j]
        b_re[j], b_im[j] = x * cos[j] - y * sin[j], x * sin[j] + y * cos[j]
    for j in range(0 if is_forward else half):
        x, y = b_re[j] * cos[j] + b_im[j] * sin[j], b_im[j] * cos[j] - b_re[j] * sin[j]
        a_re[j], a_im[j], b_re[j], b_im[j] = a_re[j] + x, a_im[j] + y, a_re[j] - x, a_im[j] - y


@inner
def _convolve_with_itself(vector: int, size: int, twiddles: int) -> None:
    """Transform, square and transform back in place, which also multiplies by `size`.

    The blocks are taken depth first, so that all but the largest are worked on within the cache.
    """
    re, im = doubles_at(vector), doubles_at(vector + 8 * size)
    for at in range(0, size, 2):
        half = (at & -at if at else size) // 2
        while half:
            _butterflies(vector, size, twiddles, at, half, True)
            half //= 2
        for i in range(at, at + 2):
            re[i], im[i] = re[i] * re[i] - im[i] * im[i], 2 * re[i] * im[i]
        end, half = at + 2, 1
        while half < end & -end:
            _butterflies(vector, size, twiddles, end - 2 * half, half, False)
            half *= 2


@inner
def fft_convolve(signal: int, kernel: int, n: int, twiddles: int, work: int) -> None:
    """Write to `work` the first n terms of the convolution of n values with a reversed kernel.

    `work` has room for twice the `padded_length`. With both scaled to a length of one, the
    convolution of s + ik with itself has twice the result as its imaginary part.
    """
    size = 1
    while size < 2 * n:
        size *= 2
    left, right = doubles_at(signal), doubles_at(kernel)
    re, im = doubles_at(work), doubles_at(work + 8 * size)
    left_size, right_size = _length(signal, n), _length(kernel, n)
    for i in range(size):
        re[i] = left[i] / left_size if i < n else 0.0
        im[i] = right[n - 1 - i] / right_size if i < n else 0.0
    _convolve_with_itself(work, size, twiddles)
    scale, total = left_size * right_size / (2 * size), 0.0
    for i in range(n):
        total += im[i]
    # What is lost in rounding takes the sign of the whole, so that a rate of counts stays positive.
    noise = math.copysign(_ROUNDING * 2 * size, total)
    for i in range(n):
        re[i] = scale * (noise if abs(im[i]) < abs(noise) else im[i])


@inner
def _length(vector: int, n: int) -> float:
    """Return the Euclidean length of n real values, or a tiny number if they are all zero."""
    values, largest, squares = doubles_at(vector), 1e-300, 0.0
    for i in range(n):
        largest = max(largest, abs(values[i]))
    for i in range(n):
        squares += (values[i] / largest) ** 2
    return largest * math.sqrt(max(squares, 1.0))
