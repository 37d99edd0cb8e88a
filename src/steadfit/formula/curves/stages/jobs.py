"""How a stage's compiled pass gets its arguments: as one record of numbers and addresses."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from numba import from_dtype
from numba.extending import intrinsic

from steadfit.core.compute.compiling import c_function
from steadfit.core.compute.linking import inner
from steadfit.core.types import Array
from steadfit.formula.curves.passes import PASS, CompiledPass, call, doubles_at, integers_at


class Form:
    """The fields of a pass's record: whole numbers or the addresses of arrays, and floats."""

    def __init__(self, integers: str, floats: str = "") -> None:
        fields = [(name, np.intp) for name in integers.split()]
        self.dtype = np.dtype([*fields, *((name, float) for name in floats.split())])
        kind = from_dtype(self.dtype)

        @intrinsic
        def read(typing: Any, pointer: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                return builder.bitcast(args[0], context.get_value_type(kind))

            return kind(pointer), lower

        #: In compiled code, gives the record that a pass's context points to.
        self.read = read

    def job(self, function: Callable[..., None], **fields: Any) -> CompiledPass:
        """A field that is left out is zero."""
        values = (fields.get(name, 0) for name in self.dtype.names or ())
        record = tuple(v.ctypes.data if isinstance(v, np.ndarray) else v for v in values)
        return _bound(function, np.array([record], self.dtype), fields)


@cache
def _compiled(function: Callable[..., None]) -> Any:
    return c_function(function, PASS, vectorised=True)


def _bound(function: Callable[..., None], context: Array, kept: Any) -> CompiledPass:
    return CompiledPass((_compiled(function).address, context.ctypes.data), (context, kept))


@inner
def set_parameters(program: int, params: Any) -> None:
    """Run the part of a `Tape.for_one_row` that is the same in every row."""
    head = integers_at(program)
    call(head[0], head[1], params, 0, head[4], head[2], 0)


@inner
def run_row(program: int, row: int) -> tuple[Any, Any]:
    """Run the rest on the row at this address. Output i is then registers[places[i]]."""
    head = integers_at(program)
    call(head[0], head[1], 0, head[4], head[5], head[2], row)
    return doubles_at(head[2]), integers_at(head[3])


def in_turn(stages: Sequence[tuple[CompiledPass, Array]], last: CompiledPass) -> CompiledPass:
    """The pass that runs each stage into its own matrix, and then gives what `last` does."""
    steps = [(*job.addresses, out.ctypes.data, out.shape[1]) for job, out in stages]
    context = np.array([len(steps), *last.addresses, *chain(*steps)], np.intp)
    return _bound(_in_turn, context, (stages, last))


def _in_turn(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    for at in range(3, 3 + 4 * context[0], 4):
        call(context[at], context[at + 1], params, first, end, context[at + 2], context[at + 3])
    call(context[1], context[2], params, first, end, out, stride)


_DIFFERENCES = Form("stage context below moved by count outputs size")
_SHARE = 1e-4  # Of a parameter: far above an integrator's error, with a bend of only its square.


def differenced(
    values: CompiledPass, outputs: int, by: Array, size: int, n_rows: int
) -> CompiledPass:
    """A stage that gives only values, with central differences by the parameters at `by`."""
    stage, context = values.addresses
    return _DIFFERENCES.job(
        _differences,
        stage=stage,
        context=context,
        below=np.empty((outputs, n_rows)),
        moved=np.empty(size),
        by=by,
        count=len(by),
        outputs=outputs,
        size=size,
        values=values,
    )


_differences_of = _DIFFERENCES.read


def _differences(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    job = _differences_of(context)
    moved, below = doubles_at(job.moved), doubles_at(job.below)
    for k in range(job.count):
        index = integers_at(job.by)[k]
        step = _SHARE * (abs(params[index]) if params[index] != 0 else _SHARE)
        for i in range(job.size):
            moved[i] = params[i]
        moved[index] = params[index] + step
        call(job.stage, job.context, moved, first, end, out, stride)
        moved[index] = params[index] - step
        call(job.stage, job.context, moved, first, end, below, stride)
        for i in range(job.outputs):
            for at in range(i * stride + first, i * stride + end):
                out[(k + 1) * job.outputs * stride + at] = (out[at] - below[at]) / (2 * step)
    call(job.stage, job.context, params, first, end, out, stride)
