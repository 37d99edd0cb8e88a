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
    """Return exp(−iπj/h) at place h + j, for each j below each power of two h below `size`."""
    halves = 2 ** np.arange(size.bit_length() - 1)
    return np.exp(-1j * np.pi * np.concatenate([[0], *(np.arange(h) / h for h in halves)]))


@inner
def _forward(vector: int, size: int, twiddles: int) -> None:
    """Transform in place, by decimation in frequency."""
    re, im, w = doubles_at(vector), doubles_at(vector + 8 * size), doubles_at(twiddles)
    half = size // 2
    while half:
        for start in range(0, size, 2 * half):
            for j in range(half):
                a, b = start + j, start + j + half
                cos, sin = w[2 * (half + j)], w[2 * (half + j) + 1]
                x, y = re[a] - re[b], im[a] - im[b]
                re[a], im[a] = re[a] + re[b], im[a] + im[b]
                re[b], im[b] = x * cos - y * sin, x * sin + y * cos
        half //= 2


@inner
def _inverse(vector: int, size: int, twiddles: int) -> None:
    """Undo `_forward` but for a factor `size`, by decimation in time."""
    re, im, w = doubles_at(vector), doubles_at(vector + 8 * size), doubles_at(twiddles)
    half = 1
    while half < size:
        for start in range(0, size, 2 * half):
            for j in range(half):
                a, b = start + j, start + j + half
                cos, sin = w[2 * (half + j)], w[2 * (half + j) + 1]
                x, y = re[b] * cos + im[b] * sin, im[b] * cos - re[b] * sin
                re[a], im[a], re[b], im[b] = re[a] + x, im[a] + y, re[a] - x, im[a] - y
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
    _forward(work, size, twiddles)
    for i in range(size):
        re[i], im[i] = re[i] * re[i] - im[i] * im[i], 2 * re[i] * im[i]
    _inverse(work, size, twiddles)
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
