"""The interpreter that runs a tape on one row, as an integrator or a root finder needs it."""

import math
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inlined, optimise_for_size, spliced
from steadfit.core.compute.pointers import doubles_at
from steadfit.formula.curves.interpreter.c_functions import call_c
from steadfit.formula.curves.interpreter.elementary import faddeeva
from steadfit.formula.curves.interpreter.instructions import LAST_COMMON, WORDS, Op
from steadfit.formula.curves.passes import pass_function


@inlined
def _arithmetic(op: int, a: float, b: float, c: float) -> float:
    if op <= Op.mul:
        return a + b if op == Op.add else a - b if op == Op.sub else a * b
    if op == Op.mul_mul:
        return a * b * c
    if op == Op.sub_mul:
        return (a - b) * c
    if op == Op.mul_add:
        return a * b + c
    product = a * b if op == Op.chain else a * b * c
    return product if math.isfinite(product) else 0.0


@spliced
def _scalar_selection(op: int, a: float, b: float, c: float) -> float:
    if op == Op.where:
        return b if a > 0 else c
    if op == Op.abs:
        return abs(a)
    if op == Op.sign:
        return np.sign(a)
    if op <= Op.max:
        return np.minimum(a, b) if op == Op.min else np.maximum(a, b)
    return 1.0 * (a < b if op == Op.lt else a <= b)


@spliced
def _elementary(op: int, a: float, b: float) -> float:
    if op == Op.exp:
        return np.exp(a)
    if op == Op.log:
        return np.log(a)
    if op == Op.pow:
        return a**b
    if op == Op.sqrt:
        return np.sqrt(a)
    return np.sin(a) if op == Op.sin else np.cos(a)


@inlined
def _run_alike(op: int, code: Any, at: int, last: int, work: Any) -> int:
    """Run the instructions from `at` for as long as they are `op`, and return where they end."""
    while at < last and code[at] == op:
        a, b, c = work[code[at + 2]], work[code[at + 3]], work[code[at + 4]]
        work[code[at + 1]] = _arithmetic(op, a, b, c)
        at += WORDS
    return at


@pass_function
def run_one_row(code: Any, params: Any, first: int, end: int, work: Any, row: int) -> None:
    """Run the instructions from `first` to `end`, on the row at the address `row`."""
    optimise_for_size()
    at, last = WORDS * first, WORDS * end
    while True:
        # Each common operation gets a loop of its own, which has no branch to choose one.
        at = _run_alike(Op.add.value, code, at, last, work)
        at = _run_alike(Op.chain.value, code, at, last, work)
        at = _run_alike(Op.mul.value, code, at, last, work)
        at = _run_alike(Op.mul_mul.value, code, at, last, work)
        at = _run_alike(Op.sub.value, code, at, last, work)
        if at >= last:
            return
        op, a, b, c = code[at], code[at + 2], code[at + 3], code[at + 4]
        if Op.add <= op <= Op.mul or Op.chain <= op <= Op.mul_chain:
            value = _arithmetic(op, work[a], work[b], work[c])
        elif op == Op.constant:
            value = np.intp(a).view(np.float64)
        elif op <= Op.column:
            value = params[a] if op == Op.parameter else doubles_at(row)[a]
        elif op <= Op.neg:
            value = work[a] / work[b] if op == Op.div else -work[a] if op == Op.neg else work[a]
        elif LAST_COMMON < op <= Op.where:
            value = _scalar_selection(op, work[a], work[b], work[c])
        elif op <= Op.sqrt:
            value = _elementary(op, work[a], work[b])
        elif op == Op.call:
            value = call_c(c, work[a], work[b])
        else:
            value = faddeeva(work[a], abs(work[b]), op == Op.faddeeva_im)
        work[code[at + 1]] = value
        at += WORDS
