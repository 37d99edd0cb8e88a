"""Workers that count finished tasks for a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from steadfit.core.compute.threads import Item, Result, Threads, Workers
from steadfit.core.progress import task

# How many tasks a fit has depends on what they find, so each fills this share of what is left.
_STEP = 0.025


@dataclass
class _CountingWorkers:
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


@contextmanager
def with_progress(workers: Workers) -> Iterator[Workers]:
    with task("Training", total=1.0) as advance:
        yield _CountingWorkers(workers, advance, workers.count)
        advance(1.0)
