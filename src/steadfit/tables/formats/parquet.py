"""A Parquet file, or a folder of them, a batch of rows at a time."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from steadfit.core.data.arrow import to_frame
from steadfit.core.data.origin import Locator, Origin
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.text import counted, listed, quoted
from steadfit.tables.conversion.checks import marker_findings, numeric_columns
from steadfit.tables.conversion.columns import marker_values
from steadfit.tables.formats.source import Source

# Cells in a part: 16 MB of floats.
PART_CELLS = 1 << 21
# Each task on a cluster costs about a millisecond, so a worker takes 128 MB at a time.
PIECE_CELLS = 1 << 24
_READ_BUFFER = 1 << 20
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True)
class _File:
    source: Source
    #: The Hive partition keys that the file's folders give, as in `site=north`.
    keys: dict[str, pa.Scalar]

    def add_implied_columns(self, table: pa.Table, first_row: int = 0) -> pa.Table:
        """Add columns for the partition keys and a named pandas index. Drop an unnamed index."""
        for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
            # A RangeIndex is stored only as its start, stop and step.
            if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
                steps = np.arange(first_row, first_row + len(table))
                values = index["start"] + index["step"] * steps
                table = table.append_column(str(index["name"]), [values])
        table = table.drop_columns([n for n in table.column_names if n.startswith(_INDEX_NAMES)])
        for key, value in self.keys.items():
            if key not in table.column_names:
                table = table.append_column(key, pa.repeat(value, len(table)))
        return table.replace_schema_metadata()

    def tables(self, schema: pa.Schema, groups: range | None = None) -> Iterator[pa.Table]:
        rows = max(1, PART_CELLS // len(schema))
        with _open_parquet(self.source) as reader:
            before = map(reader.metadata.row_group, range(groups.start if groups else 0))
            first_row = sum(group.num_rows for group in before)
            for batch in reader.iter_batches(rows, groups, use_threads=False):
                table = self.add_implied_columns(pa.Table.from_batches([batch]), first_row)
                first_row += len(table)
                yield table.select(schema.names).cast(schema)

    def read(
        self, convert: Callable[..., pd.DataFrame], schema: pa.Schema, groups: range, first_row: int
    ) -> pd.DataFrame:
        return convert(pa.concat_tables(self.tables(schema, groups)), first_row)


def _to_frame(
    origin: Origin, markers: tuple[str, ...], table: pa.Table, first_row: int
) -> pd.DataFrame:
    """Convert a batch to a DataFrame, emptying missing-value `markers` and warning of others."""

    def without_markers(column: pd.Series) -> pd.Series:
        marked = column.isin(marker_values(markers) if column.dtype.kind in "iuf" else markers)
        return column.mask(marked) if marked.any() else column

    frame = to_frame(table, first_row)
    if markers:
        frame = frame.apply(without_markers)
    findings = marker_findings(numeric_columns(frame), Locator(frame.index, origin))
    return replace(origin, findings=list(findings)).attach(frame)


class ParquetFiles:
    """Parquet files as a `TableFile`. Their schemas are checked to agree before a row is read."""

    def __init__(self, source: Source, markers: tuple[str, ...], large_cells: int) -> None:
        self._files = _files_in(source)
        schemas, self._group_rows = [], []
        for file in self._files:
            with _open_parquet(file.source) as reader:
                schemas.append(file.add_implied_columns(reader.schema_arrow.empty_table()).schema)
                groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                self._group_rows.append([group.num_rows for group in groups])
        self._schema = _common_schema(schemas, [file.source for file in self._files])
        n_rows = sum(map(sum, self._group_rows))
        self.is_large = n_rows * len(self._schema) > large_cells
        if not (n_rows and self._schema.names):
            raise SteadfitError(f"{source.name} is empty: it has no rows of data.")
        files = [counted(len(self._files), "file")] if self._files[1:] else []
        marked = [f"{listed(markers)} as empty"] if markers else []
        shape = f"{counted(n_rows, 'row')} of {counted(len(self._schema), 'column')}"
        account = ", ".join(["Parquet", *files, *marked, shape])
        # It is sent to workers, so it holds nothing large.
        self._convert = partial(_to_frame, Origin(source.name, account, [[0, 1]], "row"), markers)

    def frame(self) -> pd.DataFrame:
        return self._convert(pa.concat_tables(table for table, _ in self._batches()), 0)

    def cells(self, out: PathLike) -> pd.DataFrame:
        whole = pa.concat_tables(table for table, _ in self._batches())
        return whole.to_pandas(types_mapper=pd.ArrowDtype)

    def parts(self) -> Iterator[pd.DataFrame]:
        return starmap(self._convert, self._batches())

    def parts_with_cells(self, out: PathLike) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        for table, first_row in self._batches():
            frame = self._convert(table, first_row)
            yield frame, table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(frame.index)

    def _batches(self) -> Iterator[tuple[pa.Table, int]]:
        """Yield each batch of rows, with the label of its first row."""
        first_row = 0
        for file in self._files:
            for table in file.tables(self._schema):
                yield table, first_row
                first_row += len(table)

    def readers(self) -> list[Callable[[], pd.DataFrame]]:
        """Return a function for each run of row groups, with which a Dask worker can read it."""
        readers: list[Callable[[], pd.DataFrame]] = []
        first_row = 0
        for file, sizes in zip(self._files, self._group_rows, strict=True):
            if isinstance(file.source.content, bytes):
                return []
            start = rows = 0
            for stop, size in enumerate(sizes, 1):
                rows += size
                if rows and (stop == len(sizes) or rows * len(self._schema) >= PIECE_CELLS):
                    piece = self._schema, range(start, stop), first_row
                    readers.append(partial(file.read, self._convert, *piece))
                    start, first_row, rows = stop, first_row + rows, 0
        return readers


def _folder_keys(folders: tuple[str, ...]) -> dict[str, pa.Scalar]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): _folder_value(unquote(value)) for key, value in pairs}


def _folder_value(text: str) -> pa.Scalar:
    if text == "__HIVE_DEFAULT_PARTITION__":
        return pa.scalar(None)
    return pa.scalar(int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else text)


def _files_in(source: Source) -> list[_File]:
    """Return a folder's files in natural order, without hidden ones such as _SUCCESS."""
    folder = source.content
    if not isinstance(folder, Path):
        return [_File(source, {})]
    if not folder.is_dir():
        return [_File(Source(source.name, folder.absolute()), {})]
    paths = [
        path
        for path in folder.rglob("*")
        if not path.is_dir() and not any(p[0] in "._" for p in path.relative_to(folder).parts)
    ]
    if not paths:
        raise SteadfitError(f"The folder {source.name} holds no Parquet files.")
    return [
        _File(Source(str(path), path.absolute()), _folder_keys(path.relative_to(folder).parts[:-1]))
        for path in sorted(paths, key=_natural_order)
    ]


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path))


@contextmanager
def _open_parquet(file: Source) -> Iterator[pq.ParquetFile]:
    content = pa.BufferReader(file.content) if isinstance(file.content, bytes) else file.content
    # This registers pandas' extension types with Arrow. Otherwise the period 2024-01 reads as 648.
    pa.array(pd.array([], "period[M]"))
    try:
        with pq.ParquetFile(
            content,
            buffer_size=_READ_BUFFER,
            pre_buffer=False,
            page_checksum_verification=True,
            # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
            coerce_int96_timestamp_unit="us",
        ) as reader:
            yield reader
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise SteadfitError(
            f"{file.name} is damaged, or is not a Parquet file ({reason}). "
            "Replace it, or move it away."
        ) from None


def _common_schema(schemas: list[pa.Schema], files: list[Source]) -> pa.Schema:
    """Return the schema that fits every file, with integers promoted to floats where needed."""
    common = schemas[0]
    if len(set(common.names)) < len(common.names):
        raise SteadfitError(f"{files[0].name} has two columns of one name. Rename one of them.")
    for schema, file in zip(schemas[1:], files[1:], strict=True):
        differs = f"{file.name} has other columns than {files[0].name}"
        if odd := set(schema.names) ^ set(common.names):
            raise SteadfitError(
                f"{differs}: only one of them has {listed(sorted(odd))}.", columns=sorted(odd)
            )
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException:
            name = next(f.name for f in common if f.type != schema.field(f.name).type)
            raise SteadfitError(
                f"{differs}: {quoted(name)} is {schema.field(name).type} in it, "
                f"and not {common.field(name).type}.",
                columns=[name],
            ) from None
    return common
