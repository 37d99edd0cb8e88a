"""The functions that the interpreters call by address, as they have no instruction of their own."""

import ctypes
import math
import re
import sys
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address

from steadfit.core.compute.compiling import CallSite, c_function, primitive
from steadfit.formula.language.expression import SPECIAL

_C_TYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double, ctypes.c_int)


@cache
def address_of(op: str) -> int:
    """Return the address of the C function for an operation. Most are C's own, of the same name."""
    if op == "lambertw":
        return _lambertw()
    if op in SPECIAL:
        return _scipy_address(SPECIAL[op])
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    return ctypes.cast(library[op], ctypes.c_void_p).value or 0


@primitive(types.float64, lambda address, a, b: _C_TYPE(int(address))(a, b, 0))
def call_c(site: CallSite, address: Any, a: Any, b: Any) -> Any:
    """Call the C function at an address on a and b. A function of one number ignores b.

    A zero is passed too, for the flag that Cython adds to each of SciPy's functions.
    """
    kind = ir.FunctionType(a.type, [a.type, b.type, ir.IntType(32)])
    function = site.builder.inttoptr(address, kind.as_pointer())
    return site.builder.call(function, [a, b, ir.IntType(32)(0)])


def _scipy_address(name: str) -> int:
    """Return the address of the float64 version of a function in `scipy.special.cython_special`."""
    from scipy.special import cython_special

    for key, capsule in cython_special.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_\d)?{name}", key) and '"double (double,' in repr(capsule):
            return int(get_cython_function_address(cython_special.__name__, key))
    raise LookupError(name)


@partial(c_function, signature=types.float64(types.float64))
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
