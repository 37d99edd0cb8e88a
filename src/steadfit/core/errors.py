"""The one error and the one warning that Steadfit raises."""

from collections.abc import Hashable, Iterable
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

from steadfit.core.messages import Message

#: A finding or an error lists at most so many of the rows that it is about.
MAX_LISTED_ROWS = 1000


class Cell(NamedTuple):
    """The place in a table that a message is about. A part that is not known is None."""

    #: The row's index label.
    row: int | str | None = None
    column: str | None = None
    #: The line of the file that the row was read from, counted from 1.
    line: int | None = None


def row_labels(rows: Iterable[Hashable]) -> tuple[int | str, ...]:
    """Return up to `MAX_LISTED_ROWS` index labels as integers or text, which JSON can hold."""
    first = islice(rows, MAX_LISTED_ROWS)
    return tuple(int(row) if isinstance(row, Integral) else str(row) for row in first)


class SteadfitError(ValueError):
    """Input that cannot be fitted. The message names the cause and the remedy.

    It is a `ValueError`. The command prints its message and exits with status 2.

    Attributes
    ----------
    message : str
        The cause, and what to do next. Its wording may change.
    settings, columns, rows, cell
        What it is about, as in a `Finding`.
    """

    def __init__(
        self,
        message: str,
        *,
        columns: Iterable[str] = (),
        rows: Iterable[Hashable] = (),
        cell: Cell | None = None,
    ) -> None:
        super().__init__(str(message))
        self.message, self.cell = Message(message), cell
        self.columns, self.rows = tuple(columns), row_labels(rows)
        if cell is not None:
            self.columns = self.columns or (() if cell.column is None else (cell.column,))
            self.rows = self.rows or (() if cell.row is None else (cell.row,))

    @property
    def settings(self) -> dict[str, Any]:
        return self.message.settings


class CellTypeError(SteadfitError, TypeError):
    """A cell that is neither text nor a number, for which scikit-learn expects a TypeError."""


class FitWarning(UserWarning):
    """The answer may be wrong. The same text is among the model's `findings_`.

    It is a `UserWarning`, so ``warnings.simplefilter("error", FitWarning)`` stops a program at the
    first doubtful fit.
    """
