"""How compiled code calls a curve: through a *pass*, a C function over a range of rows.

A pass takes (context, parameters, first row, end row, output, the output's row length). It writes
either its outputs for each row, or the sums of their products as a lower triangle. Calling it by
its address keeps the callers' compiled caches independent of it, and lets a Python function
stand in its place.
"""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from steadfit.core.compute.compiling import kernel
from steadfit.core.types import Array

_DOUBLES = types.CPointer(types.float64)
PASS = types.void(
    types.CPointer(types.intp), _DOUBLES, types.intp, types.intp, _DOUBLES, types.intp
)

#: Gives the addresses of a pass and of its context. They hold inside the `with`, for one thread.
Pass = AbstractContextManager[tuple[int, int]]


class CompiledPass(NamedTuple):
    """A `Pass` that needs no Python. It keeps alive all that its context points to."""

    addresses: tuple[int, int]
    kept: Any

    def __enter__(self) -> tuple[int, int]:
        return self.addresses

    def __exit__(self, *error: object) -> None:
        pass

    def __reduce__(self) -> NoReturn:
        raise TypeError("A pass's addresses do not hold for a copy.")


def _pointer_to(kind: Any) -> Any:
    @intrinsic
    def pointer(typing: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(address), lower

    return pointer


doubles_at, integers_at, flags_at = map(_pointer_to, (types.float64, types.intp, types.uint8))


@intrinsic
def call(typing: Any, address: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Call the pass at an address. Each argument is a pointer or a whole number."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args[1:]])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    arguments = (types.unliteral(kind) for kind in (address, a, b, c, d, e, f))
    return types.void(*arguments), lower


@kernel
def run_each(addresses: tuple[int, int], rows: Array, params: Array, out: Array) -> None:
    """Run a pass on the rows from rows[i, 0] to rows[i, 1] with params[i], for each i."""
    address, context = addresses
    for i in range(len(params)):
        own = params[i].ctypes.data
        call(address, context, own, rows[i, 0], rows[i, 1], out.ctypes.data, out.shape[1])
