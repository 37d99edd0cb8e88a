"""Reshaping from wide to long: from one column a sample to one row a reading."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.core.data.cells import is_elapsed, kind_of, numbers
from steadfit.core.data.columns import find_column
from steadfit.core.data.origin import Origin, origin_of
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import note
from steadfit.core.text import listed, quoted
from steadfit.tables.layout.cell_types import CellType, cell_type
from steadfit.tables.layout.rows import line_runs


def to_long(
    frame: pd.DataFrame, keep: Sequence[str], name_column: str, value_column: str
) -> pd.DataFrame:
    """Melt (unpivot) a wide table to long format, stacking the numeric columns not in `keep`.

    `name_column` says which column a reading came from, and `value_column` holds it. Columns of
    labels or times are kept too, and columns with the same heading are replicates of a sample.
    """
    named = [find_column(name, frame.columns, "to keep beside the readings") for name in keep]
    kinds = {name: kind_of(frame[name]) for name in frame.columns if name not in named}
    readings = [name for name, kind in kinds.items() if _holds_readings(frame[name], kind)]
    kept = [name for name in frame.columns if name not in readings and kinds.get(name) != "empty"]
    if not readings:
        raise SteadfitError(
            "A wide table needs columns of readings, but there is no column of numbers besides "
            f"{listed(named)}."
        )
    for name in (name_column, value_column):
        if name in kept or name_column == value_column:
            raise SteadfitError(
                f"The readings cannot be stacked as {quoted(name)}, as that column exists already.",
                columns=[name],
            )
    origin = origin_of(frame)
    headings = origin.replicates if origin else {}
    rows = np.tile(np.arange(len(frame)), len(readings))
    long = frame[kept].take(rows).reset_index(drop=True)
    long[name_column] = np.repeat([headings.get(name, name) for name in readings], len(frame))
    long[value_column] = np.concatenate([numbers(frame[name]) for name in readings])
    long.attrs = {}
    if origin:
        empty = [name for name, kind in kinds.items() if kind == "empty"]
        _stacked_origin(origin, frame.index, readings, value_column, empty).attach(long)
    return long


def _holds_readings(column: pd.Series, kind: str) -> bool:
    """Return whether to stack a column: it has numbers, even unreadable ones, which then raise."""
    if kind != "text":
        return kind == "number" and not is_elapsed(column)
    origin = origin_of(column)
    refused = origin is not None and column.name in origin.refusals
    return refused and any(cell_type(str(cell)) is CellType.NUMBER for cell in column.dropna())


def _stacked_origin(
    origin: Origin, labels: pd.Index, readings: list[str], value_column: str, empty: list[str]
) -> Origin:
    lines = np.tile([origin.line_of(label) or 0 for label in labels], len(readings))
    # A finding keeps its line of the file, but loses its row labels, which were the wide table's.
    findings = [
        (
            value_column if name in readings else name,
            replace(finding, rows=(), cell=finding.cell and finding.cell._replace(row=None)),
        )
        for name, finding in origin.findings
        if finding.code != "repeated_name"
    ]
    if empty:
        message = f"There are no readings in {listed(empty)}."
        findings.append((None, note("empty_sample", message, columns=empty)))
    account = f"{origin.account}, {len(readings)} columns stacked as {quoted(value_column)}"
    return replace(origin, account=account, line_runs=line_runs(lines, 0), findings=findings)
