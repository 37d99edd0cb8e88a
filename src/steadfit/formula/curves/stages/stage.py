"""The base class of the stages, and what their compiled passes share.

A stage's pass gets its arguments as a *job*, which is one record of numbers and addresses.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.compiling import inner
from steadfit.core.compute.pointers import doubles_at, integers_at
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.passes import CompiledPass, call, pass_function
from steadfit.formula.language.expression import ZERO, Node, apply, parameter
from steadfit.formula.language.processes import Convolution, ImplicitRoot, OdeSystem

Kind = TypeVar("Kind", OdeSystem, ImplicitRoot, Convolution)


@dataclass(frozen=True)
class Stage(ABC, Generic[Kind]):
    """Solves an ODE, implicit equation or convolution in each row, for a formula to read."""

    #: The most rows that the search is given.
    search_rows: ClassVar[int] = 512

    process: Kind
    parameters: tuple[str, ...]
    columns: tuple[str, ...]

    @abstractmethod
    def job(self, batch: Batch, by: tuple[str, ...]) -> CompiledPass:
        """Return the callback that computes each row's outputs and their derivatives by `by`."""

    @cached_property
    def used(self) -> frozenset[str]:
        """Return the parameters that the outputs depend on."""
        return frozenset[str]().union(*(node.parameters for node in self.process.nodes))

    @property
    def linearity_proxy(self) -> Node:
        """Return a stand-in expression that is linear in the same parameters as the outputs."""
        return nonlinear_in(self.used)

    @property
    def accuracy(self) -> float:
        """Return the outputs' relative error, or zero if they are exact to rounding."""
        return 0.0


def nonlinear_in(names: frozenset[str]) -> Node:
    """Return an expression that depends on all these parameters, and is linear in none."""
    return apply("exp", reduce(add, map(parameter, sorted(names)), ZERO))


def whole_table(batch: Batch) -> tuple[Batch, Array]:
    """Return every row of the batch's groups, fitted or not, and each fitted row's position."""
    if batch.context is None or batch.context_rows is None:
        return batch, np.arange(batch.n_rows)
    return batch.context, batch.context.edges[batch.row_groups] + batch.context_rows


def job_layout(integers: str, floats: str = "") -> np.dtype[Any]:
    """Return the dtype of a record with these fields. An integer may be an array's address."""
    fields = [(name, np.intp) for name in integers.split()]
    return np.dtype([*fields, *((name, float) for name in floats.split())])


def bind_job(function: Callable[[], int], layout: np.dtype[Any], **fields: Any) -> CompiledPass:
    """Pack a compiled callback's arguments into a C struct, where a missing field is zero."""
    values = (fields.get(name, 0) for name in layout.names or ())
    record = tuple(v.ctypes.data if isinstance(v, np.ndarray) else v for v in values)
    context = np.array([record], layout)
    return CompiledPass((function(), context.ctypes.data), (context, fields))


@inner
def set_parameters(program: int, params: Any) -> None:
    """Load the parameters into a one-row program, and compute all that depends on them alone."""
    head = integers_at(program)
    call(head[0], head[1], params, 0, head[4], head[2], 0)


@inner
def run_row(program: int, row: int) -> tuple[Any, Any]:
    """Run a one-row tape on the row at this address, and return (registers, places).

    The tape's output i is registers[places[i]].
    """
    head = integers_at(program)
    call(head[0], head[1], 0, head[4], head[5], head[2], row)
    return doubles_at(head[2]), integers_at(head[3])


def chain_stages(stages: Sequence[tuple[CompiledPass, Array]], last: CompiledPass) -> CompiledPass:
    """Return one callback that runs each stage, such as an ODE solve, and then `last`."""
    steps = [(*job.addresses, out.ctypes.data, out.shape[1]) for job, out in stages]
    context = np.array([len(steps), *last.addresses, *chain(*steps)], np.intp)
    return CompiledPass((_run_chain(), context.ctypes.data), (context, stages, last))


@pass_function
def _run_chain(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    for at in range(3, 3 + 4 * context[0], 4):
        call(context[at], context[at + 1], params, first, end, context[at + 2], context[at + 3])
    call(context[1], context[2], params, first, end, out, stride)
