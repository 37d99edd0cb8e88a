"""Explicit SIMD (single instruction, multiple data) vectors for Numba kernels.

Left to itself, LLVM does not keep a tile of sums in registers. The `Lanes` type is a plain LLVM
vector, which every processor's back end splits into whatever registers it has. It supports
`+ - * /`, with scalars broadcast, and a product that feeds a sum is fused. A *strip* is a `Lanes`
that is STRIP_VECTORS registers long.

Loads and stores check no bounds. They address `array[row, column]` in a C-ordered matrix, or
`array[row + column]` if `array` is a pointer.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from steadfit.core.compute.compiling import CallSite, primitive
from steadfit.core.compute.pointers import Pointer

_features = config.CPU_FEATURES
if _features is None:
    with suppress(RuntimeError):  # LLVM cannot list every processor's features.
        _features = binding.get_host_cpu_features().flatten()
VECTOR_BYTES = 64 if "+avx512f" in (_features or "") else 32
STRIP_VECTORS = 4  # Four independent sums hide the latency of a fused multiply-add.

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """The Numba type of a SIMD vector of `count` numbers, each of which is called a lane."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


class _PythonLanes(np.ndarray):
    """Stands for `Lanes` in plain Python. As in compiled code, `+=` makes a new value."""

    __iadd__: Any = np.ndarray.__add__


def _python_lanes(values: Any) -> Any:
    return np.array(values).view(_PythonLanes)


def _python_memory(array: Any, row: int, column: int, count: int) -> Any:
    """Return a view of `count` numbers from `array[row, column]`, even past the row's end."""
    if isinstance(array, Pointer):
        return array.view(row + column, count)
    start = int(row) * array.shape[1] + int(column)
    return Pointer(array.ctypes.data, array.dtype).view(start, count)


def _python_load(array: Any, row: int, column: int, count: int) -> Any:
    return _python_lanes(_python_memory(array, row, column, count))


def _python_store(array: Any, row: int, column: int, lanes: Any) -> None:
    _python_memory(array, row, column, len(lanes))[:] = lanes


def _python_add_into(array: Any, row: int, column: int, lanes: Any) -> None:
    _python_memory(array, row, column, len(lanes))[:] += lanes


def _python_down(array: Any, row: int, column: int) -> Any:
    rows = range(row, row + lanes_in(array))
    return _python_lanes([_python_load(array, one, column, 1)[0] for one in rows])


def lanes_type(*kinds: Any) -> Any:
    """Return the first of these Numba types that is a `Lanes`, or None."""
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _vector_type(array: Any, vectors: int = 1) -> Lanes:
    return Lanes(array.dtype, 8 * VECTOR_BYTES * vectors // array.dtype.bitwidth)


def constant_vector(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _shuffle(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(places))(list(places)))


def _broadcast(site: CallSite, *values: Any) -> list[Any]:
    """Return a call's arguments as vectors of one type, with each scalar in every lane."""
    (context, builder, signature), vectors = site, []
    lanes = lanes_type(*signature.args)
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    for kind, value in zip(signature.args, values, strict=True):
        if not isinstance(kind, Lanes):
            scalar = context.cast(builder, value, kind, lanes.dtype)
            first = builder.insert_element(empty, scalar, _INT32(0))
            value = _shuffle(builder, first, empty, [0] * lanes.count)
        vectors.append(value)
    return vectors


def _call_llvm(site: CallSite, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    """Call one of LLVM's intrinsics. A {} in its name stands for the type of the `Lanes`."""
    if lanes := lanes_type(*site.signature.args):
        name = name.format(f"v{lanes.count}f{lanes.dtype.bitwidth}")
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return site.builder.call(site.builder.module.declare_intrinsic(name, fnty=kind), args, **flags)


def _define_arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = _broadcast(CallSite(context, builder, signature), *args)
        return getattr(builder, instruction)(left, right, flags=("contract",))

    type_callable(symbol)(lambda context: lambda left, right: lanes_type(left, right))
    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *pair)(lower)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.iadd, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


def _address(site: CallSite, place: Sequence[Any], pointee: Any, down: int = 0) -> Any:
    """Return a pointer to `array[row + down, column]`, where `place` is (array, row, column)."""
    context, builder, signature = site
    data, kind = place[0], signature.args[0]
    row, column = (context.cast(builder, place[n], signature.args[n], types.intp) for n in (1, 2))
    if not isinstance(kind, types.CPointer):
        assert kind.layout == "C" and kind.ndim == 2
        array = cgutils.create_struct_proxy(kind)(context, builder, value=data)
        data, stride = array.data, builder.extract_value(array.shape, 1)
        row = builder.mul(builder.add(row, row.type(down)), stride)
    return builder.bitcast(builder.gep(data, [builder.add(row, column)]), pointee.as_pointer())


@primitive(types.intp, lambda array: VECTOR_BYTES // array.dtype.itemsize)
def lanes_in(site: CallSite, array: Any) -> Any:
    """Return the SIMD width, in numbers, for the array's dtype, as a compile-time constant."""
    return site.context.get_constant(types.intp, _vector_type(site.signature.args[0]).count)


def _define_load(vectors: int) -> Any:
    @primitive(
        lambda array, row, column: _vector_type(array, vectors),
        lambda array, row, column: _python_load(array, row, column, vectors * lanes_in(array)),
    )
    def load(site: CallSite, array: Any, row: Any, column: Any) -> Any:
        """Return the lanes that lie along a row from `array[row, column]`."""
        kind = site.context.get_value_type(site.signature.return_type)
        return site.builder.load(_address(site, (array, row, column), kind), align=1)

    return load


vector, strip = _define_load(1), _define_load(STRIP_VECTORS)


@primitive(
    lambda array, row, column, like: like if array.dtype == like.dtype else None,
    lambda array, row, column, like: _python_load(array, row, column, len(like)),
)
def load_like(site: CallSite, array: Any, row: Any, column: Any, like: Any) -> Any:
    """Load a SIMD vector as long as `like` from consecutive numbers at `array[row, column]`."""
    return site.builder.load(_address(site, (array, row, column), like.type), align=1)


def _read_down(site: CallSite, place: Sequence[Any], columns: int) -> list[Any]:
    """Load a SIMD vector from each of `columns` adjacent columns, by shuffles and not a gather."""
    builder, lanes = site.builder, _vector_type(site.signature.args[0])
    piece = ir.VectorType(site.context.get_value_type(lanes.dtype), columns)
    rows = range(lanes.count)
    pieces = [builder.load(_address(site, place, piece, row), align=1) for row in rows]
    # Even rows are joined, and odd ones, so that the last shuffles stay within 128 bits.
    even, odd = (_concatenate(builder, pieces[first::2]) for first in (0, 1))
    places = [row // 2 * columns + row % 2 * even.type.count for row in rows]
    return [_shuffle(builder, even, odd, [at + j for at in places]) for j in range(columns)]


def _concatenate(builder: Any, pieces: Sequence[Any]) -> Any:
    if (half := len(pieces) // 2) == 0:
        return pieces[0]
    first, second = _concatenate(builder, pieces[:half]), _concatenate(builder, pieces[half:])
    return _shuffle(builder, first, second, range(2 * first.type.count))


@primitive(lambda array, row, column: _vector_type(array), _python_down)
def vector_down(site: CallSite, array: Any, row: Any, column: Any) -> Any:
    """Load a SIMD vector from one column of a matrix: `array[row : row + width, column]`."""
    return _read_down(site, (array, row, column), 1)[0]


@primitive(
    lambda array, row, column: types.UniTuple(_vector_type(array), 2),
    lambda array, row, column: tuple(_python_down(array, row, column + j) for j in (0, 1)),
)
def pair_down(site: CallSite, array: Any, row: Any, column: Any) -> Any:
    """Load two SIMD vectors, from `array[row:, column]` and from `array[row:, column + 1]`."""
    pair = _read_down(site, (array, row, column), 2)
    return site.context.make_tuple(site.builder, site.signature.return_type, pair)


@primitive(
    lambda array, row, column, lanes: types.void if array.dtype == lanes.dtype else None,
    _python_store,
)
def store(site: CallSite, array: Any, row: Any, column: Any, lanes: Any) -> None:
    """Write lanes along a row from `array[row, column]`."""
    site.builder.store(lanes, _address(site, (array, row, column), lanes.type), align=1)


@primitive(types.void, _python_add_into)
def add_into(site: CallSite, array: Any, row: Any, column: Any, lanes: Any) -> None:
    """Add lanes to a row of float64 totals, from `array[row, column]`."""
    builder, kind = site.builder, ir.VectorType(ir.DoubleType(), lanes.type.count)
    address = _address(site, (array, row, column), kind)
    total = builder.fadd(builder.load(address, align=1), builder.fpext(lanes, kind))
    builder.store(total, address, align=1)


@primitive(types.void, lambda array, row, column: None)
def prefetch(site: CallSite, array: Any, row: Any, column: Any) -> None:
    """Prefetch `array[row, column]` into the CPU's cache. An index out of bounds does no harm."""
    address = _address(site, (array, row, column), ir.IntType(8))
    _call_llvm(site, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 2, 1)))


@primitive(types.int64, lambda left, right: sum(1 << int(i) for i in np.flatnonzero(left < right)))
def lanes_less(site: CallSite, left: Any, right: Any) -> Any:
    """Return a mask with a bit for each lane, which is set where `left < right`."""
    less = site.builder.fcmp_ordered("<", *_broadcast(site, left, right))
    bits = site.builder.bitcast(less, ir.IntType(less.type.count))
    return site.builder.zext(bits, ir.IntType(64))


@primitive(types.int64, lambda mask: (mask & -mask).bit_length() - 1)
def first_lane(site: CallSite, mask: Any) -> Any:
    """Return the position of a mask's lowest bit that is set."""
    return site.builder.cttz(mask, ir.IntType(1)(1))


@primitive(lanes_type, lambda like, value: np.full_like(like, np.asarray(value)))
def filled(site: CallSite, like: Any, value: Any) -> Any:
    """Return lanes of the type of `like`, with `value` in each."""
    return _broadcast(site, like, value)[1]


@primitive(
    lanes_type, lambda left, right, *choices: _python_lanes(np.where(left < right, *choices))
)
def if_less(site: CallSite, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if left < right else otherwise`, lane by lane. A NaN compares as false."""
    left, right, then, otherwise = _broadcast(site, left, right, then, otherwise)
    return site.builder.select(site.builder.fcmp_ordered("<", left, right), then, otherwise)


@primitive(lambda lanes: lanes.dtype, lambda lanes: np.asarray(lanes).sum())
def lane_sum(site: CallSite, lanes: Any) -> Any:
    """Return the sum of the lanes, taken in any order."""
    name, element = "llvm.vector.reduce.fadd.{}", lanes.type.element
    return _call_llvm(site, name, element, element(0.0), lanes, fastmath=("reassoc",))


@primitive(_vector_type, lambda lanes: lanes.reshape(STRIP_VECTORS, -1).sum(axis=0))
def fold(site: CallSite, lanes: Any) -> Any:
    """Add the STRIP_VECTORS register-wide pieces of a long SIMD vector, to give one piece."""
    count = site.signature.return_type.count
    spans = (range(at, at + count) for at in range(0, lanes.type.count, count))
    parts = [_shuffle(site.builder, lanes, lanes, span) for span in spans]
    return reduce(lambda a, b: site.builder.fadd(a, b, flags=("contract",)), parts)


@primitive(lanes_type, lambda lanes: lanes)
def rounded(site: CallSite, lanes: Any) -> Any:
    """Round a product now, barring a fused multiply-add, so that x·x − x·x is exactly zero."""
    return _call_llvm(site, "llvm.arithmetic.fence.{}", lanes.type, lanes)


@primitive(lanes_type, np.sqrt)
def sqrt(site: CallSite, lanes: Any) -> Any:
    return _call_llvm(site, "llvm.sqrt.{}", lanes.type, lanes)
