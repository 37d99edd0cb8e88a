"""Checks for numbers that parse but are probably not data: missing-value markers and totals."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.origin import Locator
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import setting
from steadfit.core.text import counted, quoted

_NINES = re.compile(r"-?9{2,}(\.9+)?|-9\.9+|-?8{4,}|-?3276[78]|65535|-?(1|9\.9+)e\+[23]\d")
_ROUND_NEGATIVE = re.compile(r"-1|-9|-[1-9]00+")
# A marker stands this many typical steps away from the nearest other value.
_GAP_IN_STEPS = 5
_SAMPLE_ROWS = 2000
# Fewer rows add up to the last one by chance too often.
_ROWS_TO_TOTAL = 4


def marker_findings(
    columns: Mapping[str, np.ndarray], locator: Locator
) -> Iterator[tuple[str, Finding]]:
    """Warn of each extreme value, such as -999, that looks like a sentinel for a missing value."""
    for name, values in columns.items():
        for extreme in {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}:
            if not _is_marker(extreme, values):
                continue
            text, rows = f"{extreme:.10g}", np.flatnonzero(values == extreme)
            marker = int(text) if text.lstrip("-").isdigit() else float(text)
            message = (
                f"Column {quoted(name)} has {text} in {counted(len(rows), 'row')}, far from its "
                "other values. If that marks a missing value, say so with "
            )
            message += setting("missing", marker) + "."
            labels, cell = (locator.labels[int(row)] for row in rows), locator.cell(rows[0], name)
            yield name, warning("missing_marker", message, columns=[name], rows=labels, cell=cell)


def _is_marker(value: float, values: np.ndarray) -> bool:
    text = f"{value:.10g}"
    nines = _NINES.fullmatch(text)
    if not nines and not _ROUND_NEGATIVE.fullmatch(text):
        return False
    # Test a sample first: if the value is not isolated there, the whole column need not be sorted.
    samples = (values[:: len(values) // _SAMPLE_ROWS + 1], values)
    return all(_is_isolated(value, sample, values, bool(nines)) for sample in samples)


def _is_isolated(value: float, sample: np.ndarray, values: np.ndarray, nines: bool) -> bool:
    """Return whether an extreme value lies too far from the sample's others to be a measurement."""
    others = np.sort(pd.unique(sample[np.isfinite(sample) & (sample != value)]))
    if len(others) < 3:
        return len(sample) < len(values)
    gap, span = np.abs(others - value).min(), others[-1] - others[0]
    if value > 0:
        return bool(gap > 2 * max(span, abs(others[-1])))
    repeated = (values == value).sum() > 1
    if others[0] >= 0 and (nines or repeated):
        return bool(gap > _GAP_IN_STEPS * np.median(np.diff(others)) and (value < -1 or others[0]))
    return bool(gap > span and (nines or (repeated and value <= -100)))


def totals_finding(
    columns: Mapping[str, np.ndarray], locator: Locator
) -> Iterator[tuple[str, Finding]]:
    """Warn of a last row without a label that holds the sums of the rows above it."""
    nonzero_last = [name for name, values in columns.items() if 0 < abs(values[-1]) < np.inf]
    sums = [name for name in nonzero_last if _ends_in_sum(columns[name])]
    has_gap = any(np.isnan(values[-1]) for values in columns.values())
    if sums and (has_gap or 2 * len(sums) > len(nonzero_last)):
        message = (
            f"The last row ({locator.place(-1)}) holds the sum of the rows above it in column "
            f"{quoted(sums[0])}, so it looks like a row of totals. It was kept. Leave it out "
            "with " + setting("rows") + "."
        )
        cell = locator.cell(-1, sums[0])
        finding = warning("totals_row", message, columns=sums, rows=[cell.row], cell=cell)
        yield from ((name, finding) for name in sums)


def _ends_in_sum(values: np.ndarray) -> bool:
    above = values[:-1]
    first = above[:_SAMPLE_ROWS]
    if np.count_nonzero(np.abs(first) > abs(values[-1])) > _SAMPLE_ROWS // 100:
        return False  # the sum of a long column is seldom one of its smaller values
    with np.errstate(all="ignore"):
        # Totals are often shown with fewer digits than the rows.
        agrees = abs(np.nansum(above, dtype=float) - values[-1]) <= 2e-4 * abs(values[-1])
    return bool(agrees and np.count_nonzero(np.nan_to_num(above)) >= _ROWS_TO_TOTAL)


def numeric_columns(table: pd.DataFrame | Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        name: np.asarray(column)
        for name, column in table.items()
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "if" and len(column)
    }
