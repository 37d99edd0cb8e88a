"""Which kind of table an estimator has been handed."""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from steadfit.core.columns import as_frame, has_names
from steadfit.core.errors import SteadfitError
from steadfit.core.sources import FrameTable, StreamedTable, Table
from steadfit.core.text import listed

Method = TypeVar("Method", bound=Callable[..., Any])

# A part of about 32 MB keeps the reader busy and the process small.
_CELLS_IN_A_PART = 4_000_000


def open_table(X: Any) -> Table:
    """A DataFrame, an array, a PyArrow dataset, or a Dask DataFrame or array, as a `Table`."""
    if isinstance(X, Table):
        return X
    if _is_dask(X):
        from steadfit.core.distributed import DaskTable

        return DaskTable.of(X)
    if _is_dataset(X):
        return StreamedTable(partial(dataset_parts, X))
    return FrameTable(as_frame(X), has_names(X))


def by_parts(method: Method) -> Method:
    """Let a row-by-row method such as `predict` take a table that is not in memory.

    A Dask table gives a Dask result, which is computed when it is asked for.
    """

    @wraps(method)
    def over_parts(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        def of_part(part: Any) -> Any:
            return method(self, part, *args, **kwargs)

        if _is_dask(X):
            from steadfit.core.distributed import map_partitions

            return map_partitions(X, of_part)
        if not (_is_dataset(X) or isinstance(X, Table)):
            return of_part(X)
        table = open_table(X)
        results = [of_part(part if table.named else part.to_numpy()) for part in table.parts()]
        return (pd.concat if isinstance(results[0], pd.DataFrame) else np.concatenate)(results)

    return cast(Method, over_parts)


def dataset_parts(dataset: Any) -> Iterator[pd.DataFrame]:
    """A PyArrow dataset's rows in parts of bounded size, indexed by their number in the whole."""
    import pyarrow as pa

    start = 0
    for fragment in dataset.get_fragments():
        name = getattr(fragment, "path", "in memory")
        try:
            for batch in _batches(dataset, fragment, name):
                part = batch.to_pandas(ignore_metadata=True, date_as_object=False)
                yield part.set_axis(pd.RangeIndex(start, start + len(part)))
                start += len(part)
        except (pa.ArrowException, OSError) as error:
            raise SteadfitError(f"The part '{name}' cannot be read: {error}") from None


def _batches(dataset: Any, fragment: Any, name: str) -> Iterator[Any]:
    import pyarrow.dataset as ds

    # PyArrow would fill a missing column with empty cells, and drop an extra one, unasked.
    held = {*fragment.physical_schema.names, *ds.get_partition_keys(fragment.partition_expression)}
    if different := sorted(held ^ set(dataset.schema.names)):
        raise SteadfitError(
            f"The part '{name}' has other columns than the rest: it differs in {listed(different)}."
        )
    options = {}
    if isinstance(fragment, ds.ParquetFileFragment):
        # By default a whole file's columns are fetched ahead of the batch that needs them.
        options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True, buffer_size=2**20
        )
    return fragment.to_batches(
        schema=dataset.schema,
        filter=dataset._scan_options.get("filter"),  # what Dataset.filter() asked for
        batch_size=max(_CELLS_IN_A_PART // len(held), 1),
        batch_readahead=1,
        **options,
    )


# Both are told by their methods, so that neither library is imported for a plain array.
def _is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def _is_dataset(X: Any) -> bool:
    return hasattr(type(X), "get_fragments")
