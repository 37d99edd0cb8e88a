"""Raw pointers for kernels. Passing one costs far less than passing an array."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import from_dtype, types

from steadfit.core.compute.compiling import CallSite, primitive
from steadfit.core.types import Array


@dataclass
class Pointer:
    """Stands for a pointer when a kernel runs as plain Python."""

    address: int
    dtype: np.dtype[Any]

    def view(self, start: int, count: int) -> Array:
        """Return `count` items from `start` on, as an array that shares their memory."""
        size = self.dtype.itemsize
        memory = (ctypes.c_char * (count * size)).from_address(self.address + int(start) * size)
        return np.frombuffer(memoryview(memory), self.dtype)

    def __getitem__(self, index: int) -> Any:
        return self.view(index, 1)[0]

    def __setitem__(self, index: int, value: Any) -> None:
        self.view(index, 1)[0] = value

    def __index__(self) -> int:
        return self.address


def _define_pointer(dtype: np.dtype[Any]) -> Any:
    @primitive(types.CPointer(from_dtype(dtype)), lambda address: Pointer(int(address), dtype))
    def pointer_at(site: CallSite, address: Any) -> Any:
        """Return a pointer to the numbers at an address, which is a whole number."""
        kind = site.context.get_value_type(site.signature.return_type)
        return site.builder.inttoptr(address, kind)

    return pointer_at


doubles_at, integers_at, flags_at = (
    _define_pointer(np.dtype(kind)) for kind in (np.float64, np.intp, np.uint8)
)


@primitive(
    lambda pointer, layout: layout.dtype,
    lambda pointer, layout: Pointer(pointer.address, np.dtype((np.record, layout)))[0],
)
def record_at(site: CallSite, pointer: Any, layout: Any) -> Any:
    """Return the writable record of the structured dtype `layout` that lies at a pointer."""
    return site.builder.bitcast(pointer, site.context.get_value_type(site.signature.return_type))
