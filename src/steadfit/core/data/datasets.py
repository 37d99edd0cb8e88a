"""A PyArrow dataset in parts of bounded size, each indexed by its rows' numbers in the whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from steadfit.core.data.arrow import to_frame
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed

# A part of about 16 MB keeps the reader busy and the process small.
_CELLS_IN_A_PART = 2_000_000


def dataset_parts(dataset: Any) -> Iterator[pd.DataFrame]:
    """Yield the dataset's rows in order, and refuse a file that is damaged or has other columns."""
    size = max(_CELLS_IN_A_PART // max(len(dataset.schema), 1), 1)
    start = 0
    for fragment in _fragments(dataset):
        options = {"batch_size": size, "batch_readahead": 1, "fragment_readahead": 1}
        if fragment is not dataset:
            options["schema"] = dataset.schema
        if isinstance(getattr(fragment, "format", None), ds.ParquetFileFormat):
            # By default a whole file's columns are fetched ahead of the batch that needs them.
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
                pre_buffer=False, use_buffered_stream=True, buffer_size=2**20
            )
        with _explain_errors(fragment):
            for batch in fragment.to_batches(**options):
                yield to_frame(batch, start, split=True)
                start += batch.num_rows


def _fragments(dataset: Any) -> Iterator[Any]:
    try:
        fragments = dataset.get_fragments()
    except ValueError:  # a filtered dataset hides its files, and is read as one
        yield dataset
        return
    for fragment in fragments:
        with _explain_errors(fragment):
            held = {*fragment.physical_schema.names}
        held.update(ds.get_partition_keys(fragment.partition_expression))
        # PyArrow would fill a missing column with empty cells, and drop an extra one, unasked.
        if different := sorted(held ^ {*dataset.schema.names}):
            raise SteadfitError(
                f"{_name(fragment)} has other columns than the rest: it differs in "
                f"{listed(different)}.",
                columns=different,
            )
        yield fragment


@contextmanager
def _explain_errors(fragment: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SteadfitError(f"{_name(fragment)} cannot be read: {error}") from None


def _name(fragment: Any) -> str:
    return f"The part '{fragment.path}'" if hasattr(fragment, "path") else "The dataset"
