"""Working with Arrow's arrays: searching their text, and converting them exactly to pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

#: The type of text, which pandas calls "str" from version 3 on.
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
#: Whole numbers beyond this lose digits as floats.
EXACT_INTEGERS = 2**53


def to_frame(
    table: pa.Table | pa.RecordBatch, first_row: int = 0, split: bool = False
) -> pd.DataFrame:
    """Convert Arrow data to a DataFrame whose index starts at `first_row`.

    `split` is Arrow's `split_blocks`, which saves a copy but may leave the arrays read-only.
    """
    columns = list(map(_without_decimals, table.columns))
    plain = pa.table(columns, names=table.column_names)
    texts = dict.fromkeys([pa.string(), pa.large_string()], TEXT)
    frame = plain.to_pandas(
        types_mapper=texts.get, date_as_object=False, split_blocks=split, use_threads=False
    )
    for position, column in enumerate(columns):
        # To make room for NaN, pandas has turned whole numbers with empty cells into floats.
        if column.null_count and pa.types.is_integer(column.type) and _is_long(column):
            nullable = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
            frame.isetitem(position, nullable.__from_arrow__(column))
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(table)))


def without_arrow_dtype(column: pd.Series) -> pd.Series:
    """Return the column with any `ArrowDtype` converted to the matching ordinary pandas dtype."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    converted = to_frame(pa.table({"": pa.array(column)}))[""].set_axis(column.index)
    converted.name, converted.attrs = column.name, column.attrs
    return converted


def _without_decimals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_decimal(column.type):
        return column
    # Arrow's own cast multiplies by a power of ten, which turns 1.15 into 1.1500000000000001.
    texts = column.cast(pa.string())
    floats = texts.cast(pa.float64())
    if column.type.scale or not _is_long(floats):
        return floats
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:  # too many digits for any number, so they are codes
        return texts


def _is_long(numbers: pa.ChunkedArray) -> bool:
    return any(abs(end or 0) >= EXACT_INTEGERS for end in pc.min_max(numbers).as_py().values())


def bytes_of(texts: pa.Array) -> pa.Buffer:
    """Return the UTF-8 bytes of all the texts in an array as one buffer, without a copy."""
    _, offsets, content = texts.buffers()
    width = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    first, last = np.frombuffer(offsets, width)[[texts.offset, texts.offset + len(texts)]]
    return content.slice(first, last - first) if content else pa.py_buffer(b"")


def contains(texts: pa.Array | pa.ChunkedArray, signs: bytes) -> bool:
    """Return whether any text holds one of the ASCII characters `signs`, faster than a regex."""
    chunks = texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]
    contents = (bytes_of(chunk).to_pybytes() for chunk in chunks if len(chunk))
    return any(sign in content for content in contents for sign in signs)


def matches(texts: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return a mask of the texts that match a regular expression in full."""
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))
