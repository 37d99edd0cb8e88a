"""Expressions are compiled to a tape, the list of instructions that the interpreter runs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.interpreter.blocks import Slot, run_blocks, run_rare
from steadfit.formula.curves.interpreter.c_functions import address_of
from steadfit.formula.curves.interpreter.instructions import LAST_COMMON, REGISTER, VECTOR, Op
from steadfit.formula.curves.interpreter.one_row import run_one_row
from steadfit.formula.curves.passes import CompiledPass
from steadfit.formula.language.expression import ONE, Node, apply, deferred, walk

_LARGEST_EXPANDED_POWER = 64  # Up to here, repeated squaring is quicker and more exact than pow.
_SECOND_PARTS = ("mul", "add", "chain")  # In each of these, the operands can change places.
_OPCODES = {op.name: op.value for op in Op}  # Looking one up in the enum is several times slower.
_HEADER = 6
_LOG_BASES = {"log10": 10, "log2": 2}
_REWRITTEN = {"div", "pow", *_LOG_BASES}  # The operations that `_lower` has a cheaper form of.


@dataclass(frozen=True)
class Tape:
    """The bytecode that computes some expressions. The first `uniform` instructions use no row."""

    code: Array  # (instructions, 5)
    uniform: int
    outputs: int
    #: The number of registers that vary by row, which come first, and the number in all.
    varying: int
    registers: int
    #: The register in which each output is computed, and the instructions before the final copies.
    places: Array
    computing: int

    @cached_property
    def _slots(self) -> tuple[int, ...]:
        """Return the interpreter's settings for this tape, from `Slot.FIRST` to `Slot.RARE`."""
        rare = run_rare() if self.code[:, 0].max() > LAST_COMMON else 0
        lines = int((self.code[:, 0] == Op["constant"].value).sum()), self.uniform, len(self.code)
        return 0, self.code.ctypes.data, *lines, self.outputs, self.varying, rare

    def bind(self, columns: Sequence[Array], *, summed: bool) -> CompiledPass:
        """Return one thread's callback that runs the tape on these contiguous float64 columns."""
        head = Slot.COLUMNS + len(columns)
        context = np.empty(head + VECTOR + self.registers * REGISTER, np.intp)
        address = context.ctypes.data
        aligned = (address + 8 * (head + VECTOR)) & -8 * VECTOR
        context[:head] = aligned, summed, *self._slots, *[one.ctypes.data for one in columns]
        return CompiledPass((run_blocks(), address), (self, context, columns))

    def for_one_row(self) -> Array:
        """Pack the tape and fresh registers into the array that `stage.run_row` runs on one row."""
        program = np.zeros(_HEADER + self.registers, np.intp)
        addresses = run_one_row(), self.code.ctypes.data, program[_HEADER:].ctypes.data
        program[:_HEADER] = *addresses, self.places.ctypes.data, self.uniform, self.computing
        return program


def record(
    outputs: Sequence[Node],
    parameters: Sequence[str],
    columns: Sequence[Node],
    *,
    by_depth: bool = False,
) -> Tape:
    """Compile expressions to a tape, which leaves the `outputs` in its first registers.

    `by_depth` suits a tape for one row: it puts like instructions together that need not wait for
    each other, at the cost of more registers.
    """
    outputs = _fuse_instructions(_lower_all(outputs))
    nodes = walk(outputs)
    uniform = sorted((n for n in nodes if not n.varies), key=lambda node: node.op != "constant")
    varying = [node for node in nodes if node.varies]
    if by_depth:
        depths: dict[Node, int] = {}
        for node in varying:
            depths[node] = 1 + max((depths.get(arg, 0) for arg in node.args), default=0)
        varying.sort(key=lambda node: (depths[node], node.op))
    registers, count = _allocate_registers(varying, outputs)
    registers |= {node: count + i for i, node in enumerate(uniform)}
    sources = {node: i for i, node in enumerate(columns)}
    positions = {name: i for i, name in enumerate(parameters)}

    def instruction(node: Node) -> list[int]:
        if node.op not in _OPCODES:
            a, b = registers[node.args[0]], registers[node.args[-1]]
            return [Op["call"], registers[node], a, b, address_of(node.op)]
        if node.op == "constant":
            operands = [int(np.float64(node.value).view(np.intp))]
        elif node.op == "parameter":
            operands = [positions[node.name]]
        else:
            operands = [registers[arg] for arg in node.args] or [sources[node]]
        return [_OPCODES[node.op], registers[node], *(operands * 3)[:3]]

    prologue, body = [*map(instruction, uniform)], [*map(instruction, varying)]
    copies: list[list[int]] = []
    for i, node in enumerate(outputs):
        if registers[node] != i:
            (copies if node.varies else prologue).append([Op["copy"], i, *[registers[node]] * 3])
    code = np.array([*prologue, *body, *copies], dtype=np.intp)
    places = np.array([registers[node] for node in outputs], np.intp)
    sizes = len(prologue), len(outputs), count, count + len(uniform)
    return Tape(code, *sizes, places, len(code) - len(copies))


def _allocate_registers(nodes: list[Node], outputs: Sequence[Node]) -> tuple[dict[Node, int], int]:
    """Return each node's register, and the number of registers, by linear-scan register allocation.

    A register is reused after its last read, so that all stay in cache.
    """
    registers = {node: i for i, node in enumerate(outputs) if node.varies}
    last_use = {arg: node for node in nodes for arg in node.args if arg not in registers}
    count, free = len(outputs), list[int]()
    for node in nodes:
        done = [arg for arg in dict.fromkeys(node.args) if arg.varies and last_use.get(arg) is node]
        free += [registers[arg] for arg in done]
        if node not in registers:
            registers[node] = free.pop() if free else count
            count = max(count, registers[node] + 1)
    return registers, count


def _lower_all(outputs: Sequence[Node]) -> list[Node]:
    """Rewrite expressions in the operations that the interpreter has."""
    lowered: dict[Node, Node] = {}
    for node in walk(outputs):
        args = tuple([lowered[arg] for arg in node.args])
        is_unchanged = args == node.args and node.op not in _REWRITTEN
        lowered[node] = node if is_unchanged else _lower(node.op, *args)
    return [lowered[node] for node in outputs]


def _fuse_instructions(outputs: list[Node]) -> list[Node]:
    """Fuse pairs of operations, such as a product and a sum, if nothing else reads the first."""
    nodes, fused = walk(outputs), dict[Node, Node]()
    uses = Counter(chain(outputs, *(node.args for node in nodes)))
    for node in nodes:
        op, args = node.op, [fused[arg] for arg in node.args]
        for position, arg in enumerate(args if op in _SECOND_PARTS else ()):
            is_single_use = uses[node.args[position]] == 1 and arg.varies == node.varies
            if is_single_use and (both := f"{arg.op}_{op}") in _OPCODES:
                op, args = both, [*arg.args, args[1 - position]]
                break
        fused[node] = node if tuple(args) == node.args else deferred(op, *args)
    return [fused[node] for node in outputs]


def _lower(op: str, *args: Node) -> Node:
    """Return one operation in its cheapest form, such as a small power as products."""
    if op in _LOG_BASES:
        return apply("log", args[0]) / math.log(_LOG_BASES[op])
    if op == "div" and args[0].varies and not args[1].varies:
        return args[0] * (1 / args[1])
    if op == "pow" and args[1].op == "constant":
        halves = 2 * args[1].value
        if halves.is_integer() and abs(halves) <= 2 * _LARGEST_EXPANDED_POWER:
            return _expand_power(args[0], int(halves))
    if op == "pow" and args[0].op == "constant" and args[0].value > 0:
        return apply("exp", args[1] * math.log(args[0].value))
    return apply(op, *args)


def _expand_power(base: Node, halves: int) -> Node:
    """Return base ** (halves / 2), by repeated squaring."""
    if halves < 0:
        return 1 / _expand_power(base, -halves)
    result = apply("sqrt", base) if halves % 2 else ONE
    for bit in reversed(f"{halves // 2:b}"):
        result = result * base if bit == "1" else result
        base = base * base
    return result
