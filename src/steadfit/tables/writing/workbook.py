"""A table as a workbook, in which text is never a formula or a link."""

import datetime
import math
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xlsxwriter

from steadfit.core.data.arrow import without_arrow_dtype
from steadfit.core.data.dates import elapsed_text
from steadfit.core.errors import Cell, SteadfitError

MAX_ROWS, MAX_COLUMNS, MAX_TEXT = 1_048_576, 16_384, 32_767
# A spreadsheet keeps 15 digits.
_SHEET_INTEGER = 10**15


class SheetWriter:
    def __init__(self, path: Path) -> None:
        self._book = xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True})
        self._sheet = self._book.add_worksheet()
        self._day = self._book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = self._book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._elapsed = self._book.add_format({"num_format": "[h]:mm:ss"})
        self._rows = 0

    def write(self, frame: pd.DataFrame) -> None:
        if max(self._rows, 1) + len(frame) > MAX_ROWS or frame.shape[1] > MAX_COLUMNS:
            raise SteadfitError(
                f"A workbook holds at most {MAX_ROWS - 1:,} rows and {MAX_COLUMNS:,} "
                "columns. Write .csv or .parquet instead."
            )
        if not self._rows:
            self._write_header(frame)
        for row in zip(*(_cells(column) for _, column in frame.items()), strict=True):
            for position, cell in enumerate(row):
                self._write_cell(position, cell.item() if isinstance(cell, np.generic) else cell)
            self._rows += 1

    def close(self) -> None:
        try:
            self._book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None

    def _write_header(self, frame: pd.DataFrame) -> None:
        self._sheet.set_row(0, None, self._book.add_format({"bold": True}))
        self._sheet.freeze_panes(1, 0)
        for position, (name, column) in enumerate(frame.items()):
            # A date in too narrow a column shows as ####.
            width = max(len(str(name)) + 2, 19 if column.dtype.kind == "M" else 11)
            self._sheet.set_column(position, position, min(width, 40))
            self._write_text(position, str(name))
        self._rows = 1

    def _write_cell(self, position: int, cell: Any) -> None:
        sheet, row = self._sheet, self._rows
        if pd.isna(cell) is True:
            return
        if isinstance(cell, bool):
            sheet.write_boolean(row, position, cell)
        elif _is_sheet_number(cell):
            sheet.write_number(row, position, cell)
        elif _is_sheet_date(cell):
            moment = pd.Timestamp(cell)
            style = self._day if moment == moment.normalize() else self._moment
            sheet.write_datetime(row, position, moment, style)
        elif isinstance(cell, datetime.timedelta):
            sheet.write_number(row, position, cell.total_seconds() / 86_400, self._elapsed)
        else:
            self._write_text(position, str(cell))

    def _write_text(self, position: int, text: str) -> None:
        if len(text) > MAX_TEXT:
            raise SteadfitError(
                f"Row {self._rows} has a text longer than the {MAX_TEXT:,} characters that a "
                "workbook's cell holds. Write .csv or .parquet instead.",
                cell=Cell(self._rows - 1 if self._rows else None),
            )
        if text.startswith("<r>"):  # XlsxWriter would copy it into the sheet as markup
            self._sheet.write_rich_string(self._rows, position, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(self._rows, position, text)


def _cells(column: pd.Series) -> pd.Series:
    """Return a column to write. Durations become text if any is negative or finer than 1 ms."""
    if column.dtype.kind not in "iu" and column.dtype.type is not Decimal:
        column = without_arrow_dtype(column)
    if column.dtype.kind == "m":
        filled = column.dropna()
        below_milliseconds = filled.dt.microseconds % 1000 + filled.dt.nanoseconds
        if (filled.dt.days < 0).any() or below_milliseconds.any():
            return column.map(elapsed_text, na_action="ignore")
    return column


def _is_sheet_number(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < _SHEET_INTEGER
    if isinstance(cell, Decimal):
        return cell.is_finite() and Decimal(f"{cell:.15g}") == cell
    return isinstance(cell, float) and math.isfinite(cell)


def _is_sheet_date(cell: Any) -> bool:
    """Return whether a sheet can hold a date: after 1900, with no zone, in whole milliseconds."""
    if not isinstance(cell, datetime.date) or cell.year <= 1900:
        return False
    moment = pd.Timestamp(cell)
    return moment.tz is None and not (moment.microsecond % 1000 or moment.nanosecond)
