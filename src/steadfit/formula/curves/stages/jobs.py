"""A stage's compiled pass gets its arguments as a *job*: one record of numbers and addresses."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inner
from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.core.types import Array
from steadfit.formula.curves.passes import CompiledPass, call, pass_function


def job_layout(integers: str, floats: str = "") -> np.dtype[Any]:
    """Return the dtype of a record with these fields. An integer may be an array's address."""
    fields = [(name, np.intp) for name in integers.split()]
    return np.dtype([*fields, *((name, float) for name in floats.split())])


def bind_job(function: Callable[[], int], layout: np.dtype[Any], **fields: Any) -> CompiledPass:
    """Bind a `pass_function` to a record of these fields. One that is left out is zero."""
    values = (fields.get(name, 0) for name in layout.names or ())
    record = tuple(v.ctypes.data if isinstance(v, np.ndarray) else v for v in values)
    context = np.array([record], layout)
    return CompiledPass((function(), context.ctypes.data), (context, fields))


@inner
def set_parameters(program: int, params: Any) -> None:
    """Run the part of a `Tape.for_one_row` that is the same in every row."""
    head = integers_at(program)
    call(head[0], head[1], params, 0, head[4], head[2], 0)


@inner
def run_row(program: int, row: int) -> tuple[Any, Any]:
    """Run a program on the row at this address. Output i is then registers[places[i]]."""
    head = integers_at(program)
    call(head[0], head[1], 0, head[4], head[5], head[2], row)
    return doubles_at(head[2]), integers_at(head[3])


def chain_stages(stages: Sequence[tuple[CompiledPass, Array]], last: CompiledPass) -> CompiledPass:
    """Return the pass that runs each stage into its own matrix, and then runs `last`."""
    steps = [(*job.addresses, out.ctypes.data, out.shape[1]) for job, out in stages]
    context = np.array([len(steps), *last.addresses, *chain(*steps)], np.intp)
    return CompiledPass((_run_chain(), context.ctypes.data), (context, stages, last))


@pass_function
def _run_chain(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    for at in range(3, 3 + 4 * context[0], 4):
        call(context[at], context[at + 1], params, first, end, context[at + 2], context[at + 3])
    call(context[1], context[2], params, first, end, out, stride)


_DIFFERENCES = job_layout("stage context below moved by count outputs n_parameters")
_RELATIVE_STEP = 1e-4  # It is far above an integrator's error, and its square is negligible.


def central_differences(
    values: CompiledPass, outputs: int, by: Array, size: int, n_rows: int
) -> CompiledPass:
    """Return a pass that adds to `values` its central differences by the parameters at `by`."""
    stage, context = values.addresses
    return bind_job(
        _differences,
        _DIFFERENCES,
        stage=stage,
        context=context,
        below=np.empty((outputs, n_rows)),
        moved=np.empty(size),
        by=by,
        count=len(by),
        outputs=outputs,
        n_parameters=size,
        values=values,
    )


@pass_function
def _differences(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    job = record_at(context, _DIFFERENCES)
    moved, below = doubles_at(job.moved), doubles_at(job.below)
    for k in range(job.count):
        index = integers_at(job.by)[k]
        step = _RELATIVE_STEP * (abs(params[index]) if params[index] != 0 else _RELATIVE_STEP)
        for i in range(job.n_parameters):
            moved[i] = params[i]
        moved[index] = params[index] + step
        call(job.stage, job.context, moved, first, end, out, stride)
        moved[index] = params[index] - step
        call(job.stage, job.context, moved, first, end, below, stride)
        for i in range(job.outputs):
            for at in range(i * stride + first, i * stride + end):
                out[(k + 1) * job.outputs * stride + at] = (out[at] - below[at]) / (2 * step)
    call(job.stage, job.context, params, first, end, out, stride)
