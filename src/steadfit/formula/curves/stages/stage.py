"""The interface that every stage gives its curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.passes import CompiledPass
from steadfit.formula.language.expression import ZERO, Node, apply, parameter
from steadfit.formula.language.processes import Convolution, ImplicitRoot, OdeSystem

Kind = TypeVar("Kind", OdeSystem, ImplicitRoot, Convolution)


@dataclass(frozen=True)
class Stage(ABC, Generic[Kind]):
    """Computes a process's outputs in each row, for a curve of these parameters and columns."""

    #: A row's cost beside that of a plain formula, and the most rows that the search is given.
    row_cost: ClassVar[int]
    search_rows: ClassVar[int] = 512

    process: Kind
    parameters: tuple[str, ...]
    columns: tuple[str, ...]

    @abstractmethod
    def job(self, batch: Batch, by: tuple[str, ...]) -> CompiledPass:
        """Return the pass that writes the outputs, and then their derivatives by each of `by`."""

    @cached_property
    def used(self) -> frozenset[str]:
        """Return the parameters that the outputs depend on."""
        return frozenset[str]().union(*(node.parameters for node in self.process.nodes))

    @property
    def linearity_proxy(self) -> Node:
        """Return an expression that is linear in exactly those parameters that the outputs are."""
        return nonlinear_in(self.used)

    @property
    def accuracy(self) -> float:
        """Return the outputs' relative error, or zero if they are exact to rounding."""
        return 0.0

    def loosen_tolerance(self) -> Self:
        """Return a cheaper and less accurate stage, for the search."""
        return self

    def tighten_tolerance(self) -> Self:
        """Return a more accurate stage, against which this one can be checked."""
        return self

    def fill_inputs(self, x: Array, groups: Array) -> Array:
        """Return the columns `x` with the empty cells that the stage can do without filled in."""
        return x

    def has_several_roots(self, params: Array, batch: Batch) -> Array:
        """Return a mask of the rows in which the outputs have more than one solution."""
        return np.zeros(batch.n_rows, bool)


def nonlinear_in(names: frozenset[str]) -> Node:
    """Return an expression that depends on all these parameters, and is linear in none."""
    return apply("exp", reduce(add, map(parameter, sorted(names)), ZERO))


def whole_table(batch: Batch) -> tuple[Batch, Array]:
    """Return every row of the batch's groups, fitted or not, and each fitted row's position."""
    if batch.context is None or batch.context_rows is None:
        return batch, np.arange(batch.n_rows)
    return batch.context, batch.context.edges[batch.row_groups] + batch.context_rows
