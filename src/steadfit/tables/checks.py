"""Numbers that read without trouble but are probably not data: markers and totals."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from steadfit.core.findings import Finding, warning
from steadfit.core.text import counted, quoted

_NINES = re.compile(r"-?9{2,}(\.9+)?|-9\.9+|-?8{4,}|-?3276[78]|65535|-?(1|9\.9+)e\+[23]\d")
_ROUND_NEGATIVE = re.compile(r"-1|-9|-[1-9]00+")
# A marker stands this many typical steps away from the nearest other value.
_GAP_IN_STEPS = 5
# Fewer rows add up to the last one by chance too often.
_ROWS_TO_TOTAL = 4


def marker_findings(frame: pd.DataFrame) -> Iterator[tuple[str, Finding]]:
    """Warn of an extreme value such as -999 that stands apart from the rest of its column."""
    for name, values in _numeric_columns(frame):
        for extreme in {np.fmin.reduce(values), np.fmax.reduce(values)}:
            if _is_marker(float(extreme), values):
                text = f"{extreme:.10g}"
                message = (
                    f"Column {quoted(name)} has {text} in "
                    f"{counted(int((values == extreme).sum()), 'row')}, far from its other values. "
                    f"If that marks a missing value, say so with missing= (--missing {text})."
                )
                yield name, warning("missing_marker", message)


def _is_marker(value: float, values: np.ndarray) -> bool:
    text = f"{value:.10g}"
    nines = _NINES.fullmatch(text)
    if not nines and not _ROUND_NEGATIVE.fullmatch(text):
        return False
    others = np.unique(values[np.isfinite(values) & (values != value)])
    if len(others) < 3:
        return False
    gap, span = np.abs(others - value).min(), others[-1] - others[0]
    if value > 0:
        return bool(gap > 2 * max(span, abs(others[-1])))
    repeated = (values == value).sum() > 1
    if others[0] >= 0 and (nines or repeated):
        return bool(gap > _GAP_IN_STEPS * np.median(np.diff(others)) and (value < -1 or others[0]))
    return bool(gap > span and (nines or (repeated and value <= -100)))


def totals_finding(frame: pd.DataFrame, place: str) -> Iterator[tuple[str, Finding]]:
    """Warn of a last row without a label that holds the sums of the rows above it."""
    if len(frame) <= _ROWS_TO_TOTAL:
        return
    closed = [(name, values) for name, values in _numeric_columns(frame) if _closes(values)]
    sums = [name for name, values in closed if _ends_in_sum(values)]
    if sums and (2 * len(sums) > len(closed) or frame.iloc[-1].isna().any()):
        message = (
            f"The last row ({place}) holds the sum of the rows above it in column "
            f"{quoted(sums[0])}, so it looks like a row of totals. It was kept. Leave it out "
            "with rows= (--rows)."
        )
        yield from ((name, warning("totals_row", message)) for name in sums)


def _closes(values: np.ndarray) -> bool:
    return bool(np.isfinite(values[-1]) and values[-1] != 0)


def _ends_in_sum(values: np.ndarray) -> bool:
    above = values[:-1]
    with np.errstate(all="ignore"):
        # Totals are often shown with fewer digits than the rows.
        agrees = abs(np.nansum(above, dtype=float) - values[-1]) <= 2e-4 * abs(values[-1])
    return bool(agrees and np.count_nonzero(np.nan_to_num(above)) >= _ROWS_TO_TOTAL)


def _numeric_columns(frame: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    for name, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "if" and len(column):
            yield name, column.to_numpy()
