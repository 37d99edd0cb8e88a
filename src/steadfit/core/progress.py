"""Progress bars for long work, shown only when they are asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_wanted = ContextVar("progress_wanted", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Show a progress bar on standard error for long work inside a `with` block.

    Parameters
    ----------
    shown : bool, default True
        With False, bars are hidden, even inside a block that shows them.

    Yields
    ------
    None
    """
    token = _wanted.set(shown)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Give `advance(amount)`, which any thread may call. Tasks inside a task show nothing."""
    if not _wanted.get():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # Off a terminal nothing is redrawn, so the finished bar is the only sign of progress.
    bar = Progress(console=console, transient=console.is_terminal, redirect_stdout=False)
    with bar, show_progress(False):
        handle = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(handle, amount)
