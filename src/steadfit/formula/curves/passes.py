"""How compiled code calls a curve: through a *pass*, a C function over a range of rows.

A pass takes (context, parameters, first row, end row, output, the output's row length). It writes
either its outputs for each row, or the sums of their products as a lower triangle. Calling it by
its address keeps the callers' compiled caches independent of it, and lets a Python function
stand in its place.
"""

from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from steadfit.core.compute.compiling import cached
from steadfit.core.types import Array

#: Gives the addresses of a pass and of its context. They hold inside the `with`, for one thread.
Pass = AbstractContextManager[tuple[int, int]]

kernel = cached(njit, nogil=True, error_model="numpy")


@intrinsic
def call_pass(typing: Any, addresses: Any, params: Any, first: Any, end: Any, out: Any) -> Any:
    """Run a pass over the rows from `first` to `end`, into the matrix `out`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.make_array(params)(context, builder, args[1])
        matrix = context.make_array(out)(context, builder, args[4])
        pass_context = builder.inttoptr(builder.extract_value(args[0], 1), vector.data.type)
        stride = builder.extract_value(matrix.shape, 1)
        operands = [pass_context, vector.data, args[2], args[3], matrix.data, stride]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = builder.inttoptr(builder.extract_value(args[0], 0), kind.as_pointer())
        builder.call(function, operands)

    return types.void(addresses, params, types.intp, types.intp, out), lower


@kernel
def run_each(addresses: tuple[int, int], rows: Array, params: Array, out: Array) -> None:
    """Run a pass on the rows from rows[i, 0] to rows[i, 1] with params[i], for each i."""
    for i in range(len(params)):
        call_pass(addresses, params[i], rows[i, 0], rows[i, 1], out)
