"""The thread pool that runs independent tasks, and the limit on BLAS's own threads."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import cache
from numbers import Integral
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from steadfit.core.compute.caching import cached_property
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Running(threading.local):
    """Holds each thread's cancellation flag, and its pool if that pool has idle threads."""

    cancelled: threading.Event | None = None
    spare: "Threads | None" = None


_running = _Running()


class Workers(Protocol):
    """A pool of threads or Dask workers that runs tasks in parallel. Dask pickles each task."""

    @property
    def count(self) -> int: ...

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `function` to each item, keeping order. Data bound by `partial` is sent once."""


class Threads:
    """Runs tasks on the calling thread and `count - 1` others, which share one queue."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._pool: ThreadPoolExecutor | None = None

    @cached_property
    def count(self) -> int:
        return thread_count(self._n_jobs)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()

    def _submit(self, work: Callable[[], None]) -> Future[None]:
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1)  # A small fit needs none.
        return self._pool.submit(work)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: list[Any] = [None] * len(items)
        waiting = iter(range(len(items)))
        cancelled = threading.Event()
        errors: dict[int, BaseException] = {}
        spare = self if len(items) < self.count else None

        def work() -> None:
            outer = _running.cancelled, _running.spare
            _running.cancelled, _running.spare = cancelled, spare
            try:
                for index in waiting:
                    if cancelled.is_set():
                        return
                    results[index] = function(items[index])
            except CancelledError:
                pass
            except Exception as error:
                errors[index] = error
                cancelled.set()
            finally:
                _running.cancelled, _running.spare = outer

        others = [self._submit(work) for _ in range(min(self.count, len(items)) - 1)]
        try:
            work()
            for other in others:
                if not other.cancel():
                    other.result()
        except BaseException:
            cancelled.set()
            wait(others)
            raise
        if errors:
            raise errors[min(errors)]
        return results


def stop_if_cancelled() -> None:
    """End a long task early, once the user has interrupted its `map` or another task has failed."""
    if _running.cancelled is not None and _running.cancelled.is_set():
        raise CancelledError


def with_spare_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a function from within a task, on the pool's idle threads if there are any."""
    if _running.spare is None:
        return [function(item) for item in items]
    return _running.spare.map(function, items)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Threads]:
    """Yield a pool that closes with the block, so that no thread outlives a fit or meets a fork."""
    if n_jobs is not None:
        thread_count(n_jobs)
    with one_blas_thread(), closing(Threads(n_jobs)) as pool:
        yield pool


def thread_count(n_jobs: int | None) -> int:
    """Return the threads that `n_jobs` asks for: None or -1 is every core, -2 all but one."""
    if n_jobs is None:
        return _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise SteadfitError(
            setting("n_jobs") + f" must be a number of threads or -1, not {n_jobs!r}."
        )
    return int(n_jobs) if n_jobs > 0 else max(_cores() + 1 + int(n_jobs), 1)


@cache
def _cores() -> int:
    from joblib import cpu_count  # slow to import, and a small fit does not ask

    return int(cpu_count())


@cache
def _blas_libraries(with_scipys: bool) -> list[Any]:
    """Return the loaded BLAS libraries. `with_scipys` renews the cache once SciPy adds its own."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasLimit:
    """Counts the fits that hold BLAS to one thread, since that limit is process-wide."""

    lock = threading.Lock()
    holders = 0
    before: Sequence[tuple[Any, int]] = ()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the block, to avoid oversubscription and changes in rounding."""
    with _BlasLimit.lock:
        if _BlasLimit.holders == 0:
            libraries = _blas_libraries("scipy.linalg" in sys.modules)
            _BlasLimit.before = [(one, one.get_num_threads()) for one in libraries]
            for library in libraries:
                library.set_num_threads(1)
        _BlasLimit.holders += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.holders -= 1
            for library, count in () if _BlasLimit.holders else _BlasLimit.before:
                library.set_num_threads(count)
