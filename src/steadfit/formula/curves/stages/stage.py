"""What a curve asks of a stage."""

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
from steadfit.formula.language.processes import Convolution, ImplicitRoot, Rates

Kind = TypeVar("Kind", Rates, ImplicitRoot, Convolution)


@dataclass(frozen=True)
class Stage(ABC, Generic[Kind]):
    """Computes a process's outputs in each row, for a curve of these parameters and columns."""

    #: As a curve's.
    effort: ClassVar[int]
    search_rows: ClassVar[int] = 512

    process: Kind
    parameters: tuple[str, ...]
    columns: tuple[str, ...]

    @abstractmethod
    def job(self, batch: Batch, by: tuple[str, ...]) -> CompiledPass:
        """The pass that writes the outputs, and then their derivatives by each of `by` in turn."""

    @cached_property
    def used(self) -> frozenset[str]:
        """The parameters that the outputs depend on."""
        return frozenset[str]().union(*(node.parameters for node in self.process.nodes))

    @property
    def likeness(self) -> Node:
        """An expression that is linear in just those parameters that the outputs are."""
        return nonlinear_in(self.used)

    @property
    def accuracy(self) -> float:
        """Of the outputs, where that is coarser than rounding."""
        return 0.0

    def rough(self) -> Self:
        return self

    def finer(self) -> Self:
        return self

    def completed(self, x: Array, groups: Array) -> Array:
        return x

    def ambiguous(self, params: Array, batch: Batch) -> Array:
        return np.zeros(batch.n_rows, bool)


def nonlinear_in(names: frozenset[str]) -> Node:
    return apply("exp", reduce(add, map(parameter, sorted(names)), ZERO))


def whole_table(batch: Batch) -> tuple[Batch, Array]:
    """Every row of the batch's groups, fitted or not, and which of them each fitted row is."""
    if batch.context is None or batch.places is None:
        return batch, np.arange(batch.n_rows)
    return batch.context, batch.context.edges[batch.owners] + batch.places
