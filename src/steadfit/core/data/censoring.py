"""Censored readings, known only to lie beyond a limit such as a detection limit: `<0.05`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import Locator
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.core.types import Array

_BOUND = re.compile(r"\s*([<≤>≥])=?\s*([-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
#: What laboratories write in place of a reading that is out of range.
_WORDS = re.compile(
    r"(?i)\s*(?:[<>]\s*)?(?:b?l?lo[dq]|ulo[dq]|[ab]lq|bql|bdl|n\.?d\.?|ov(?:e?rflo?w|er))\s*"
)
BELOW, ABOVE = -1, 1


class Bound(NamedTuple):
    """A censored reading: a `limit`, and whether the true value lies `BELOW` or `ABOVE` it."""

    side: int
    limit: float

    @classmethod
    def of(cls, cell: object) -> "Bound | None":
        """Return the bound that a cell such as `<0.05` states, or None if it states none."""
        if not (match := _BOUND.fullmatch(cell) if isinstance(cell, str) else None):
            return None
        if _THOUSANDS.fullmatch(match[2]):
            raise SteadfitError(
                f"The limit {quoted(cell)} is ambiguous: the comma may stand before decimals or "
                "before thousands. Write it with a decimal point, or with no mark."
            )
        limit = float(match[2].replace(",", ".").replace("−", "-"))
        return cls(BELOW if match[1] in "<≤" else ABOVE, limit)

    def __str__(self) -> str:
        return f"{'<' if self.side == BELOW else '>'}{self.limit!r}"


def parse_limits(censored: Any) -> dict[str, str]:
    """Check the setting that gives each word its limit, as in {"BLQ": "<0.05"}, and return it."""
    words = dict(censored) if isinstance(censored, Mapping) else None if censored else {}
    if words is None or not all(map(Bound.of, words.values())):
        raise SteadfitError(
            setting("censored")
            + " must give each word a limit with its side, such as BLQ and '<0.05'."
        )
    return {str(word): limit for word, limit in words.items()}


def bounds_in(column: pd.Series, words: Mapping[str, str]) -> dict[Any, Bound]:
    """Return the `Bound` of each distinct censored cell. `words` maps a word to its limit."""
    if column.dtype.kind in "biufmM":
        return {}
    limits = {word.strip().casefold(): limit for word, limit in words.items()}
    found = {}
    for cell in (cell for cell in column.dropna().unique() if isinstance(cell, str)):
        if bound := Bound.of(limits.get(cell.strip().casefold(), cell)):
            found[cell] = bound
        elif _WORDS.fullmatch(cell):
            row = column.eq(cell).to_numpy(bool, na_value=False).argmax()
            rest = (
                ", which is not a number. If it marks a reading beyond a limit, give that limit, "
                "as in " + setting("censored", {cell: "<0.05"}) + ", or with > for an upper limit. "
                "If it marks an empty cell, name it with " + setting("missing") + "."
            )
            raise Locator.of(column).error(row, column.name, quoted(cell), rest)
    return found


def censored_numbers(column: pd.Series, words: Mapping[str, str]) -> tuple[Array, Array]:
    """Parse a column with censored cells such as `<0.05` into values and sides, each (n,).

    A censored cell gives its limit and `BELOW` or `ABOVE`. An exact cell gives its number and 0.
    """
    if not (bounds := bounds_in(column, words)):
        return numbers(column), np.zeros(len(column))
    cells = column.astype(object)
    hit = cells.isin(bounds).to_numpy()
    exact = cells.where(~hit)
    if not any(isinstance(cell, str) for cell in exact.unique()):
        exact.attrs = {}  # The reader's stored error was only about the censored cells.
    values, sides = numbers(exact).copy(), np.zeros(len(column))
    sides[hit], values[hit] = np.transpose([bounds[cell] for cell in cells[hit]])
    return values, sides
