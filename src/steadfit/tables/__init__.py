"""Files to DataFrames and back."""

from steadfit.tables.options import ReadOptions
from steadfit.tables.plate import plate_table, read_plate
from steadfit.tables.reader import TableFile, open_file, read_table
from steadfit.tables.where import filter_rows
from steadfit.tables.wide import to_long
from steadfit.tables.writing.writer import check_output, open_writer

__all__ = [
    "ReadOptions",
    "TableFile",
    "check_output",
    "filter_rows",
    "open_file",
    "open_writer",
    "plate_table",
    "read_plate",
    "read_table",
    "to_long",
]
