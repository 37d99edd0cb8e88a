"""Opening whatever kind of table an estimator has been handed."""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.core.data.arrow import to_frame
from steadfit.core.data.columns import as_frame, find_column, has_names, unused_name
from steadfit.core.data.sources import FrameTable, StreamedTable, Table
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed

Method = TypeVar("Method", bound=Callable[..., Any])
# A part of about 16 MB keeps the reader busy and the process small.
_CELLS_IN_A_PART = 2_000_000


def open_table(X: Any, y: Any = None) -> Table:
    """Return a DataFrame, array, PyArrow dataset, or Dask DataFrame or array as a `Table`.

    The length of `y` tells whether a tuple of arrays holds rows or columns.
    """
    if isinstance(X, Table):
        return X
    if _is_dask(X):
        from steadfit.core.data.dask_tables import DaskTable

        return DaskTable.of(X)
    if _is_dataset(X):
        return StreamedTable(partial(_dataset_parts, X))
    n_rows = len(y) if isinstance(X, tuple) and np.ndim(y) else None
    return FrameTable(as_frame(X, n_rows), has_names(X))


def with_role(table: Table, values: Any, role: str) -> tuple[Table, str | None]:
    """Make a per-row argument of `fit`, such as `y`, a column. Return the table and its name.

    `values` is one value a row, the name of a column that the table has, or None. `role` is the
    argument's name, such as "y" or "sample_weight".
    """
    if values is None:
        return table, None
    if isinstance(values, str):
        return table, find_column(values, table.head, role)
    own = values.name if isinstance(values, pd.Series) else None
    name = own if isinstance(own, str) and own not in table.head else unused_name(role, table.head)
    return table.with_column(name, values, role), name


def by_parts(method: Method) -> Method:
    """Decorate a row-wise method such as `predict`, so that it takes a table a part at a time.

    A model that has a `row_dependence` gets the whole table at once. A Dask table gives a Dask
    result.
    """

    @wraps(method)
    def over_parts(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        def of_part(part: Any) -> Any:
            return method(self, part, *args, **kwargs)

        if not (_is_dask(X) or _is_dataset(X) or isinstance(X, Table)):
            return of_part(X)
        at_once = self.row_dependence is not None
        if _is_dask(X):
            from steadfit.core.data.dask_tables import map_partitions

            return map_partitions(X, of_part, at_once)
        table = open_table(X)
        parts = [table.collect()] if at_once else table.parts()
        results = [of_part(part if table.named else part.to_numpy()) for part in parts]
        return (pd.concat if isinstance(results[0], pd.DataFrame) else np.concatenate)(results)

    return cast(Method, over_parts)


# These two tests look for a method and not a class, to spare a plain array the slow imports.
def _is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def _is_dataset(X: Any) -> bool:
    return hasattr(type(X), "get_fragments")


def _dataset_parts(dataset: Any) -> Iterator[pd.DataFrame]:
    """Yield a PyArrow dataset's rows in order. Refuse a damaged file, or one with other columns."""
    import pyarrow.dataset as ds  # slow to import, except for a user who has a dataset

    size = max(_CELLS_IN_A_PART // max(len(dataset.schema), 1), 1)
    start = 0
    try:
        fragments = dataset.get_fragments()
    except ValueError:  # a filtered dataset hides its files, and is read as one
        fragments = [dataset]
    for fragment in fragments:
        options = {"batch_size": size, "batch_readahead": 1, "fragment_readahead": 1}
        name = f"The part '{fragment.path}'" if hasattr(fragment, "path") else "The dataset"
        if isinstance(getattr(fragment, "format", None), ds.ParquetFileFormat):
            # By default a whole file's columns are fetched ahead of the batch that needs them.
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
                pre_buffer=False, use_buffered_stream=True, buffer_size=2**20
            )
        try:
            if fragment is not dataset:
                keys = ds.get_partition_keys(fragment.partition_expression)
                _require_columns(name, {*fragment.physical_schema.names, *keys}, dataset.schema)
                options["schema"] = dataset.schema
            for batch in fragment.to_batches(**options):
                yield to_frame(batch, start, split=True)
                start += batch.num_rows
        except (pa.ArrowException, OSError) as error:
            raise SteadfitError(f"{name} cannot be read: {error}") from None


def _require_columns(name: str, held: set[str], schema: pa.Schema) -> None:
    # PyArrow would fill a missing column with empty cells, and drop an extra one, unasked.
    if different := sorted(held ^ {*schema.names}):
        raise SteadfitError(
            f"{name} has other columns than the rest: it differs in {listed(different)}.",
            columns=different,
        )
