"""The time that a fit has left, and the workers that share it and report their progress."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from steadfit.core.compute.threads import Item, Result, Threads, Workers, stop_if_cancelled

# Wall-clock time, because a deadline may be sent to another machine.
clock = time.time

# The number of tasks is not known in advance, so each fills this share of the bar that is left.
_STEP = 0.025


class OutOfTime(Exception):
    """A node's time ran out before it had anything to predict with."""


@dataclass(frozen=True)
class Budget:
    """Holds a fit's deadline. Checking it, as long loops do, also lets Ctrl-C end the fit."""

    end: float = math.inf

    @property
    def limited(self) -> bool:
        return self.end < math.inf

    def left(self) -> float:
        return max(self.end - clock(), 0.0)

    def within(self, seconds: float) -> "Budget":
        """Return this budget, cut to end no more than `seconds` from now."""
        return Budget(min(self.end, clock() + seconds))

    def share(self, fraction: float) -> "Budget":
        """Return the first `fraction` of the time that is left."""
        return self.within(fraction * self.left())

    def expired(self) -> bool:
        stop_if_cancelled()
        return clock() >= self.end

    def check(self) -> None:
        if self.expired():
            raise OutOfTime


@dataclass(frozen=True)
class Resources:
    """The workers and the time that one step of a fit may use."""

    workers: Workers
    budget: Budget = Budget()

    def share(self, fraction: float) -> "Resources":
        """Return the same workers, with the first `fraction` of the time that is left."""
        return Resources(self.workers, self.budget.share(fraction))


@dataclass
class CountingWorkers:
    """Runs tasks on the `workers`, and advances a progress bar as they finish."""

    workers: Workers
    advance: Callable[[float], None]
    count: int
    left: float = 1.0

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        def counted(item: Item) -> Result:
            result = function(item)
            self._finished(1)
            return result

        if isinstance(self.workers, Threads):
            return self.workers.map(counted, items)
        results = self.workers.map(function, items)  # A bar cannot travel to a cluster.
        self._finished(len(items))
        return results

    def _finished(self, n_tasks: int) -> None:
        before, self.left = self.left, self.left * (1 - _STEP) ** n_tasks
        self.advance(before - self.left)
