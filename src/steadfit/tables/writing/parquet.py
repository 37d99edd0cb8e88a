"""Writing Parquet a part at a time. A column's type is promoted if a later part needs that."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from steadfit.core.data.cells import to_arrow


class ParquetWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: pq.ParquetWriter | None = None

    def write(self, frame: pd.DataFrame) -> None:
        table = pa.table({str(name): to_arrow(column) for name, column in frame.items()})
        if self._writer is None:
            self._writer = self._start(table.schema)
        elif table.schema != self._writer.schema:
            pairs = zip(self._writer.schema, table.columns, strict=True)
            schema = pa.schema([_promote_type(field, column) for field, column in pairs])
            if schema != self._writer.schema:
                self._writer = self._rewrite_with(schema)
            table = table.cast(schema, safe=False)
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _start(self, schema: pa.Schema) -> pq.ParquetWriter:
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        return pq.ParquetWriter(self._path, schema, use_dictionary=repeating)

    def _rewrite_with(self, schema: pa.Schema) -> pq.ParquetWriter:
        """Rewrite the file so far with wider types, as when integers are followed by floats."""
        self.close()
        earlier = self._path.replace(self._path.with_suffix(".earlier"))
        try:
            writer = self._start(schema)
            with pq.ParquetFile(earlier) as reader:
                for group in range(reader.num_row_groups):
                    writer.write_table(reader.read_row_group(group).cast(schema, safe=False))
        finally:
            earlier.unlink()
        return writer


def _promote_type(field: pa.Field, column: pa.ChunkedArray) -> pa.Field:
    both = [pa.schema([field]), pa.schema([field.with_type(column.type)])]
    try:
        return pa.unify_schemas(both, promote_options="permissive").field(0)
    except pa.ArrowException:
        return field.with_type(pa.large_string())
