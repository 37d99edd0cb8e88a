"""A column in the form from which it is written."""

import pandas as pd
import pyarrow as pa

from steadfit.core.data.cells import labels


def to_arrow(column: pd.Series) -> pa.Array:
    """Return a column as an Arrow array, with NaN as null. Numbers mixed with words become text."""
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        values = pa.array(labels(column))
    if values.null_count == len(values) and column.dtype == float:
        return pa.nulls(len(values))  # an empty part says nothing of the column's type
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
