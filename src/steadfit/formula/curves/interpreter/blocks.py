"""The vectorised bytecode interpreter, which evaluates a formula on a block of rows at a time.

Each instruction loops over the block in *strips* of a few SIMD vectors, so the cost of decoding it
is shared among the rows. A register that holds one value for all rows has it in its first strip.
"""

import math
from enum import IntEnum, auto
from typing import Any

from steadfit.core.compute.compiling import inlined, optimise_for_size, spliced
from steadfit.core.compute.pointers import doubles_at, integers_at
from steadfit.core.compute.simd import (
    filled,
    if_less,
    lane_sum,
    prefetch,
    rounded,
    sqrt,
    store,
    strip,
    vector,
)
from steadfit.formula.curves.interpreter.c_functions import call_c
from steadfit.formula.curves.interpreter.elementary import absolute, exp, faddeeva, log, power, sine
from steadfit.formula.curves.interpreter.instructions import (
    BLOCK,
    LAST_COMMON,
    REGISTER,
    STRIP,
    VECTOR,
    WORDS,
    Op,
)
from steadfit.formula.curves.passes import call, pass_function

_LEAST_STEP = math.ulp(0.0)
_CACHE_LINE = 8  # In numbers.
_TILE = 3  # Nine sums at once hide the latency of an addition, and still fit in registers.


class Slot(IntEnum):
    """The layout of the integer array that tells `run_blocks` where its code and data are."""

    REGISTERS = 0  # Their address. The outputs are the first registers.
    SUMMED = auto()  # Whether to give the sums of products of the outputs, or their rows.
    FIRST = auto()  # The instruction to start at, which after one pass is past the constants.
    CODE = auto()  # The address of the instructions.
    CONSTANTS = auto()  # The number of instructions that set constants, which come first.
    UNIFORM = auto()  # The number that do not depend on the row, including the constants.
    LENGTH = auto()
    OUTPUTS = auto()
    VARYING = auto()  # The registers from this one on hold one value for all rows.
    RARE = auto()  # The address of `run_rare`, if the tape needs it.
    COLUMNS = auto()


@inlined
def _evaluate_op(op: int, a: Any, b: Any, c: Any) -> Any:
    """Apply one of the common operations to SIMD vectors of its operands."""
    if op == Op.mul or op == Op.mul_mul:
        return a * b if op == Op.mul else a * b * c
    if op == Op.chain or op == Op.mul_chain:
        product = a * b if op == Op.chain else a * b * c
        return if_less(product * 0.0, 1.0, product, 0.0)
    if op == Op.add or op == Op.mul_add:
        return a + b if op == Op.add else rounded(a * b) + c
    if op == Op.sub or op == Op.sub_mul:
        return a - b if op == Op.sub else (a - b) * c
    if op == Op.neg:
        return -1.0 * a
    if op == Op.exp:
        return exp(a)
    if op == Op.log:
        return log(a)
    if op == Op.pow:
        return power(a, b)
    return a / b if op == Op.div else a


@inlined
def _run_instruction(op: int, line: Any, work: Any, varying: int, width: int) -> None:
    """Run one instruction over `width` rows. An operand that is the same in all rows is reused."""
    target, a, b, c = line[1] * REGISTER, line[2] * REGISTER, line[3] * REGISTER, line[4] * REGISTER
    steps = STRIP * (line[2] < varying), STRIP * (line[3] < varying), STRIP * (line[4] < varying)
    for i in range(0, width, STRIP):
        result = _evaluate_op(op, strip(work, a, 0), strip(work, b, 0), strip(work, c, 0))
        store(work, target, i, result)
        a, b, c = a + steps[0], b + steps[1], c + steps[2]


@spliced
def _dispatch(op: int, line: Any, work: Any, varying: int, width: int) -> None:
    """Run one instruction. The commonest are passed as constants, so their loops hold no branch."""
    if op == Op.mul:
        _run_instruction(Op.mul.value, line, work, varying, width)
    elif op == Op.chain:
        _run_instruction(Op.chain.value, line, work, varying, width)
    elif op == Op.add:
        _run_instruction(Op.add.value, line, work, varying, width)
    elif op == Op.sub:
        _run_instruction(Op.sub.value, line, work, varying, width)
    elif op == Op.copy:
        _run_instruction(Op.copy.value, line, work, varying, width)
    elif op == Op.mul_mul:
        _run_instruction(Op.mul_mul.value, line, work, varying, width)
    elif op == Op.sub_mul:
        _run_instruction(Op.sub_mul.value, line, work, varying, width)
    elif op == Op.mul_add:
        _run_instruction(Op.mul_add.value, line, work, varying, width)
    elif op == Op.mul_chain:
        _run_instruction(Op.mul_chain.value, line, work, varying, width)
    else:
        _run_instruction(op, line, work, varying, width)


@inlined
def _copy(source: Any, first: int, count: int, target: Any, at: int) -> None:
    optimise_for_size()
    whole = count & -VECTOR
    for i in range(0, whole, VECTOR):
        store(target, at, i, vector(source, first, i))
    for i in range(whole, count):
        target[at + i] = source[first + i]


@spliced
def _run_block(context: Any, params: Any, work: Any, line: int, first: int, count: int) -> None:
    """Run the instructions from `line` on, over `count` rows."""
    address, varying = context[Slot.CODE.value], context[Slot.VARYING.value]
    code, padded = integers_at(address), (count + STRIP - 1) & -STRIP
    for at in range(WORDS * line, WORDS * context[Slot.LENGTH.value], WORDS):
        op, target, a = code[at], code[at + 1], code[at + 2]
        width = padded if target < varying else STRIP
        if op > LAST_COMMON:
            call(context[Slot.RARE.value], code, work, at, width, work, varying)
        elif op > Op.column:
            _dispatch(op, integers_at(address + 8 * at), work, varying, width)
        elif op == Op.column:
            source = doubles_at(context[Slot.COLUMNS.value + a])
            if count < padded:  # The last row is repeated, so that the padding is harmless.
                last = filled(strip(work, 0, 0), source[first + count - 1])
                store(work, target * REGISTER, padded - STRIP, last)
            _copy(source, first, count, work, target * REGISTER)
            for i in range(0, count, _CACHE_LINE):
                prefetch(source, first + BLOCK, i)
        else:
            value = params[a] if op == Op.parameter else doubles_at(address)[at + 2]
            store(work, target * REGISTER, 0, filled(strip(work, 0, 0), value))


@inlined
def _load_three(work: Any, at: int, offsets: tuple[int, int]) -> tuple[Any, Any, Any]:
    return vector(work, at, 0), vector(work, at, offsets[0]), vector(work, at, offsets[1])


@inlined
def _add_row(out: Any, stride: int, row: int, first: int, a: Any, b: Any, c: Any) -> None:
    """Reduce three SIMD accumulators, and add those in the lower triangle to a row of `out`."""
    at = row * stride + first
    out[at] += lane_sum(a)
    if first + 1 <= row:
        out[at + 1] += lane_sum(b)
    if first + 2 <= row:
        out[at + 2] += lane_sum(c)


@spliced
def _add_products(work: Any, outputs: int, count: int, out: Any, stride: int) -> None:
    """Add the Gram matrix of the outputs over `count` rows to the lower triangle of `out`."""
    zero = filled(vector(work, 0, 0), 0.0)
    for row in range(outputs if count % VECTOR else 0):
        store(work, row * REGISTER, count, zero)
    for row in range(0, outputs, _TILE):
        # Past the last output, a tile reads its own first row again.
        down = REGISTER * (row + 1 < outputs), 2 * REGISTER * (row + 2 < outputs)
        for first in range(0, row + 1, _TILE):
            along = down if first == row else (REGISTER, 2 * REGISTER)
            a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = zero
            for i in range(0, count, VECTOR):
                a, b, c = _load_three(work, row * REGISTER + i, down)
                u, v, w = _load_three(work, first * REGISTER + i, along)
                a0, a1, a2 = a0 + a * u, a1 + a * v, a2 + a * w
                b0, b1, b2 = b0 + b * u, b1 + b * v, b2 + b * w
                c0, c1, c2 = c0 + c * u, c1 + c * v, c2 + c * w
            _add_row(out, stride, row, first, a0, a1, a2)
            if row + 1 < outputs:
                _add_row(out, stride, row + 1, first, b0, b1, b2)
            if row + 2 < outputs:
                _add_row(out, stride, row + 2, first, c0, c1, c2)


@pass_function
def run_blocks(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Evaluate a formula's bytecode on the rows from `first` to `end`, a block at a time.

    `out` gets each row's outputs, or their Gram matrix if the `context` asks for sums.
    """
    optimise_for_size()
    work = doubles_at(context[Slot.REGISTERS.value])
    outputs, summed = context[Slot.OUTPUTS.value], context[Slot.SUMMED.value]
    for i in range(outputs * stride if summed else 0):
        out[i] = 0.0
    for start in range(first, end, BLOCK):
        count = BLOCK if start + BLOCK < end else end - start
        line = context[Slot.UNIFORM.value if start > first else Slot.FIRST.value]
        _run_block(context, params, work, line, start, count)
        context[Slot.FIRST.value] = context[Slot.CONSTANTS.value]
        if summed:
            _add_products(work, outputs, count, out, stride)
        else:
            for row in range(outputs):
                _copy(work, row * REGISTER, count, out, row * stride + start)


@spliced
def _selection(op: int, a: Any, b: Any, c: Any) -> Any:
    if op == Op.where:
        return if_less(0.0, a, b, c)
    if op == Op.abs:
        return absolute(a)
    if op == Op.sign:
        return if_less(a, 0.0, -1.0, if_less(0.0, a, 1.0, a))
    if op == Op.lt:
        return if_less(a, b, 1.0, 0.0)
    if op == Op.le:
        return if_less(a - b, _LEAST_STEP, 1.0, 0.0)
    low, high = (a, b) if op == Op.min else (b, a)
    return if_less(low, high, a, if_less(high, low, b, 0.5 * (a + b)))  # The mean keeps a NaN.


@pass_function
def run_rare(code: Any, work: Any, at: int, width: int, unused: Any, varying: int) -> None:
    """Run a less common instruction, such as `sin` or `where`, at `code[at]` on `width` rows."""
    # A mask of zero makes every row read the first strip of an operand that does not vary by row.
    op, target, a, b, c = code[at], code[at + 1], code[at + 2], code[at + 3], code[at + 4]
    mask_a, mask_b, mask_c = -1 * (a < varying), -1 * (b < varying), -1 * (c < varying)
    target, a, b = target * REGISTER, a * REGISTER, b * REGISTER
    if op <= Op.where:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            third = strip(work, c * REGISTER, i & mask_c)
            store(work, target, i, _selection(op, left, right, third))
    elif op <= Op.cos:
        for i in range(0, width, STRIP):
            store(work, target, i, sine(strip(work, a, i), 0.5 * (op == Op.cos)))
    elif op == Op.sqrt:
        for i in range(0, width, STRIP):
            store(work, target, i, sqrt(strip(work, a, i)))
    elif op <= Op.faddeeva_im:
        for i in range(0, width, STRIP):
            left, right = strip(work, a, i & mask_a), strip(work, b, i & mask_b)
            store(work, target, i, faddeeva(left, absolute(right), op == Op.faddeeva_im))
    else:
        for i in range(width):
            work[target + i] = call_c(c, work[a + (i & mask_a)], work[b + (i & mask_b)])
