"""The connection to a Dask cluster, and the running of tasks on its workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

from steadfit.core.compute.threads import Item, Result, one_blas_thread
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import quietly
from steadfit.core.text import printable

try:
    import dask
    import dask.array
    import dask.dataframe
    import distributed
except ImportError as error:
    raise SteadfitError(
        "Working on a cluster needs Dask. Install the extra steadfit[dask]: in a clone of "
        'Steadfit, run pip install ".[dask]".'
    ) from error

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Send the Dask work inside this block to the scheduler at `address`."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SteadfitError(
            f"Cannot reach a Dask scheduler at '{printable(address)}': {error}"
        ) from None
    with client:
        yield


class ClusterWorkers:
    """Runs tasks on the current Dask cluster. Making one raises ValueError if there is none."""

    def __init__(self) -> None:
        self._client = client = distributed.get_client()
        self.count = max(sum(client.nthreads().values()), 1)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        # The scheduler keeps a task, where scattered data would be lost with its worker.
        shared = self._client.submit(_unwrap, _Opaque(function), pure=False)
        # Spread the tasks, as Dask favours the worker that holds `shared`. Idle workers may steal.
        places = [name for name, count in self._client.nthreads().items() for _ in range(count)]
        submit = partial(
            self._client.submit, _run_task, shared, allow_other_workers=True, pure=False
        )
        futures = [
            submit(_Opaque(item), workers=place)
            for item, place in zip(items, cycle(places or [None]))
        ]
        return list(self._client.gather(futures))


class _Opaque:
    """Keeps Dask from looking for tasks and keys inside a value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def delayed_value(value: Any) -> Any:
    """Return a `dask.delayed` value that reaches the workers unchanged."""
    return dask.delayed(_unwrap)(_Opaque(value))


def delay_per_partition(function: Callable[[Any], Any], partitions: Iterable[Any]) -> list[Any]:
    """Return the delayed result of `function` for each partition. The function is sent once."""
    shared = delayed_value(function)
    return [dask.delayed(_apply)(shared, partition) for partition in partitions]


def _unwrap(wrapped: _Opaque) -> Any:
    return wrapped.value


def _apply(function: Callable[[Any], Any], value: Any) -> Any:
    with one_blas_thread(), quietly():
        return function(value)


def _run_task(function: Callable[[Any], Any], item: _Opaque) -> Any:
    return _apply(function, item.value)
