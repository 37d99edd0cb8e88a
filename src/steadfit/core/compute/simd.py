"""Explicit vectors for Numba kernels.

Left to itself, LLVM does not keep a tile of sums in registers. The `Lanes` type is a plain LLVM
vector, which every processor's back end splits into whatever registers it has. It supports
`+ - * /`, with scalars broadcast, and a product that feeds a sum is fused.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
STRIP_VECTORS = 4  # Four independent sums hide the latency of a fused multiply-add.

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """The Numba type of `count` numbers that are worked on together."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def constant_vector(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _broadcast(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, constant_vector(ir.VectorType(_INT32, count), 0))


def _first_lanes(kinds: Sequence[Any]) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _operands(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The arguments as vectors of one type, with scalars broadcast."""
    lanes = _first_lanes(kinds)
    return [
        value
        if isinstance(kind, Lanes)
        else _broadcast(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **flags)


def _suffix(lanes: Lanes) -> str:
    return f"v{lanes.count}f{lanes.dtype.bitwidth}"


def _define_arithmetic(symbols: Sequence[Callable[..., Any]], instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = _operands(context, builder, signature.args, args)
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for symbol in symbols:
        type_callable(symbol)(lambda context: lambda left, right: _first_lanes((left, right)))
        for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(symbol, *pair)(lower)


_define_arithmetic((operator.add, operator.iadd), "fadd")
_define_arithmetic((operator.sub,), "fsub")
_define_arithmetic((operator.mul,), "fmul")
_define_arithmetic((operator.truediv,), "fdiv")


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """The address of `array[row, column]`, which are the first three arguments.

    For a pointer in place of the array, it is that of `array[row + column]`.
    """
    index = [context.cast(builder, args[n], signature.args[n], types.intp) for n in (1, 2)]
    if isinstance(signature.args[0], types.CPointer):
        pointer = builder.gep(args[0], [builder.add(*index)])
    else:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, index)
    return builder.bitcast(pointer, pointee.as_pointer())


def _define_load(size: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
        lanes = Lanes(array.dtype, 8 * size // array.dtype.bitwidth)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(lanes)
            return builder.load(_address(context, builder, signature, args, kind), align=1)

        return lanes(array, row, column), lower

    return load


# Each reads along a row from `array[row, column]`, with no bounds check.
vector = _define_load(VECTOR_BYTES)
strip = _define_load(VECTOR_BYTES * STRIP_VECTORS)


@intrinsic
def lanes_in(typing: Any, array: Any) -> Any:
    """How many of an array's numbers fill a vector. Unlike its `itemsize`, this is a constant."""
    count = 8 * VECTOR_BYTES // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load_like(typing: Any, array: Any, row: Any, column: Any, like: Any) -> Any:
    """The same, for as many lanes as `like` has."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, args[3].type), align=1)

    return (like(array, row, column, like), lower) if array.dtype == like.dtype else None


def _read_down(context: Any, builder: Any, signature: Any, args: Any, columns: int) -> list[Any]:
    """A vector for each of some adjacent columns. Plain loads beat a gather instruction."""
    array = signature.args[0]
    piece = ir.VectorType(context.get_value_type(array.dtype), columns)
    top = _address(context, builder, signature, args, piece.element)
    stride = builder.extract_value(context.make_array(array)(context, builder, args[0]).shape, 1)
    count = 8 * VECTOR_BYTES // array.dtype.bitwidth
    rows = (builder.gep(top, [builder.mul(stride, stride.type(row))]) for row in range(count))
    pieces = [builder.load(builder.bitcast(row, piece.as_pointer()), align=1) for row in rows]
    # Even rows are joined, and odd ones, so that the last shuffles stay within 128 bits.
    even, odd = (_joined(builder, pieces[first::2]) for first in (0, 1))
    places = [row // 2 * columns + row % 2 * even.type.count for row in range(count)]
    return [_shuffled(builder, even, odd, [at + j for at in places]) for j in range(columns)]


def _shuffled(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(places))(list(places)))


def _joined(builder: Any, pieces: Sequence[Any]) -> Any:
    if (half := len(pieces) // 2) == 0:
        return pieces[0]
    first, second = _joined(builder, pieces[:half]), _joined(builder, pieces[half:])
    return _shuffled(builder, first, second, range(2 * first.type.count))


def _define_read_down(columns: int) -> Any:
    @intrinsic
    def read(typing: Any, array: Any, row: Any, column: Any) -> Any:
        lanes = Lanes(array.dtype, 8 * VECTOR_BYTES // array.dtype.bitwidth)
        result = types.UniTuple(lanes, columns) if columns > 1 else lanes

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vectors = _read_down(context, builder, signature, args, columns)
            return context.make_tuple(builder, result, vectors) if columns > 1 else vectors[0]

        return (result(array, row, column), lower) if array.layout == "C" else None

    return read


# Each reads down a C-ordered array from `array[row, column]`: one column, or that and the next.
vector_down, pair_down = _define_read_down(1), _define_read_down(2)


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write along a row from `array[row, column]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args, args[3].type), align=1)

    return (types.void(array, row, column, lanes), lower) if array.dtype == lanes.dtype else None


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Ask for `array[row, column]` ahead of its use. A place beyond the array does no harm."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 2, 1)))

    return types.void(array, row, column), lower


@intrinsic
def add_into(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Add to a row of float64 totals, from `array[row, column]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), lanes.count)
        address = _address(context, builder, signature, args, kind)
        total = builder.fadd(builder.load(address, align=1), builder.fpext(args[3], kind))
        builder.store(total, address, align=1)

    return types.void(array, row, column, lanes), lower


@intrinsic
def lanes_less(typing: Any, left: Any, right: Any) -> Any:
    """A whole number with a bit for each lane, which is set where `left < right`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        less = builder.fcmp_ordered("<", *_operands(context, builder, signature.args, args))
        return builder.zext(builder.bitcast(less, ir.IntType(less.type.count)), ir.IntType(64))

    return types.int64(left, right), lower


@intrinsic
def first_lane(typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return bits(bits), lower


@intrinsic
def filled(typing: Any, like: Any, value: Any) -> Any:
    """`value` in every lane of a vector of the same type as `like`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _operands(context, builder, signature.args, args)[1]

    return like(like, value), lower


@intrinsic
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise`, lane by lane. NaN is not less than anything."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, yes, no = _operands(context, builder, signature.args, args)
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _first_lanes((left, right))(left, right, then, otherwise), lower


@intrinsic
def lane_sum(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        name = f"llvm.vector.reduce.fadd.{_suffix(lanes)}"
        return _call(builder, name, element, element(0.0), args[0], fastmath=("reassoc",))

    return lanes.dtype(lanes), lower


@intrinsic
def fold(typing: Any, lanes: Any) -> Any:
    """The sum of a strip's vectors, as one vector."""
    part = Lanes(lanes.dtype, lanes.count // STRIP_VECTORS)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spans = (range(at, at + part.count) for at in range(0, lanes.count, part.count))
        parts = [_shuffled(builder, args[0], args[0], span) for span in spans]
        return reduce(lambda a, b: builder.fadd(a, b, flags=("contract",)), parts)

    return part(lanes), lower


@intrinsic
def rounded(typing: Any, lanes: Any) -> Any:
    """A product that is not to be fused with a sum, so that x·x − x·x is exactly zero."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.arithmetic.fence.{_suffix(lanes)}", args[0].type, args[0])

    return lanes(lanes), lower


@intrinsic
def sqrt(typing: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.sqrt.{_suffix(lanes)}", args[0].type, args[0])

    return lanes(lanes), lower
