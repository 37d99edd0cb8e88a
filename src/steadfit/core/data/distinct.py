"""Dictionary encoding of a column of text, so that each distinct text is parsed once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.arrow import TEXT
from steadfit.core.data.origin import Locator
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted

# Empty in any column. Letter case counts, as "Na" and "nan" are not the same thing.
MISSING_ANYWHERE = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N")
# Empty among numbers or dates, in any letter case. Among labels "None" or "-" may be a real one.
MISSING_AMONG_VALUES = (
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "none"),
    *("nil", "missing", "-", "--", "---", "–", "—", "−", ".", "..", "?"),
)
PADDING = " \t\n\0\x1a\u00a0\u2009\u202f\u200b\u3000\ufeff"

# With this many distinct numbers, a column may be numeric even if most cells hold "n.d.".
_MEASURED_VALUES = 5


@dataclass(frozen=True)
class Distinct:
    """A dictionary-encoded column. `codes` gives each cell's index in `texts`, or -1 if empty."""

    texts: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, cells: pa.ChunkedArray, markers: tuple[str, ...]) -> "Distinct":
        if not len(cells):
            return cls(pa.array([], pa.string()), np.empty(0, int))
        encoded = cells.dictionary_encode().combine_chunks()
        whole = cls(
            pc.utf8_trim(encoded.dictionary.cast("string"), PADDING), encoded.indices.to_numpy()
        )
        return whole.without(pc.is_in(whole.texts, pa.array(MISSING_ANYWHERE + markers)))

    def without(self, empty: pa.Array) -> "Distinct":
        keep = ~empty.to_numpy(zero_copy_only=False)
        if keep.all():
            return self
        renumbered = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1)
        return Distinct(self.texts.filter(keep), renumbered[self.codes])

    def drop_na_words(self) -> "Distinct":
        """Return the column with words such as "none" or "-" turned into empty cells."""
        return self.without(pc.is_in(pc.ascii_lower(self.texts), pa.array(MISSING_AMONG_VALUES)))

    def share(self, chosen: np.ndarray) -> float:
        """Return the share of the filled cells that hold one of the chosen texts."""
        counts = np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]
        return float(counts[chosen].sum() / counts.sum())

    def decode(self, values: np.ndarray, empty: Any) -> np.ndarray:
        """Expand `values`, one for each distinct text, to all cells. An empty cell gets `empty`."""
        return (np.append(values, empty) if (self.codes < 0).any() else values)[self.codes]

    def error(self, chosen: np.ndarray, name: str, locator: Locator, rest: str) -> SteadfitError:
        """Return an error naming the line and content of the first cell with a `chosen` text."""
        row = int(np.append(chosen, False)[self.codes].argmax())
        return locator.error(row, name, quoted(self.texts[int(self.codes[row])].as_py()), rest)

    def labels(self) -> Any:
        return pd.array(self.texts.take(pa.array(self.codes, mask=self.codes < 0)), dtype=TEXT)


def are_measurements(numeric: np.ndarray) -> bool:
    """Return whether enough distinct texts are numbers for the column to count as numeric."""
    return bool(numeric.sum() >= max(_MEASURED_VALUES, 2 * (~numeric).sum()))


def which_is_not(wanted: str, remark: str = "") -> str:
    """Return the end of the error for an unparsable cell: ", which is not a number." and advice."""
    advice = " Correct it, or name it with " + setting("missing") + " if it marks an empty cell."
    return ", which is not " + wanted + "." + remark + advice
