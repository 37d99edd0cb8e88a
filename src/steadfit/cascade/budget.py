"""The workers that share a fit's time and report their progress."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from steadfit.core.budget import Budget as Budget
from steadfit.core.budget import OutOfTime as OutOfTime
from steadfit.core.compute.threads import Item, Result, Threads, Workers

# The number of tasks is not known in advance, so each fills this share of the bar that is left.
_STEP = 0.025


@dataclass(frozen=True)
class Resources:
    """The workers and the time that one step of a fit may use."""

    workers: Workers
    budget: Budget = field(default_factory=Budget)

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
