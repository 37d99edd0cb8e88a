"""Progress bars for long work, shown only when they are asked for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol


class Advance(Protocol):
    """Moves a task's bar on by an `amount`, and may replace the words after its description."""

    def __call__(self, amount: float, /, status: str | None = None) -> None: ...


#: Shows one task for the length of a block, given its description and its total if that is known.
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("progress_display", default=None)
_shown_task: ContextVar[Advance | None] = ContextVar("shown_task", default=None)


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
    with use_display(_bar if shown else None):
        yield


@contextmanager
def use_display(display: Display | None) -> Iterator[None]:
    """Show the progress of every `task` inside the block on `display`, or hide it if None."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Advance]:
    """Show a task's progress, unless it is nested, and yield a thread-safe `advance(amount)`."""
    if (display := _display.get()) is None:
        yield lambda amount, status=None: None
        return
    with display(description, total) as advance, use_display(None):
        token = _shown_task.set(advance)
        try:
            yield advance
        finally:
            _shown_task.reset(token)


def show_status(status: str) -> None:
    """Say how the work stands, such as its best result so far, on the task that is being shown."""
    if advance := _shown_task.get():
        advance(0, status)


@contextmanager
def _bar(description: str, total: float | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # Off a terminal nothing is redrawn, so the finished bar is the only sign of progress.
    bar = Progress(console=console, transient=console.is_terminal, redirect_stdout=False)
    with bar:
        handle = bar.add_task(description, total=total)

        def advance(amount: float, status: str | None = None) -> None:
            bar.update(handle, advance=amount, description=status and f"{description}: {status}")

        yield advance
