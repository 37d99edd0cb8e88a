"""A Parquet file, or a folder of them, a batch of rows at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from steadfit.core.errors import SteadfitError
from steadfit.core.origin import Origin
from steadfit.core.text import counted, listed, quoted
from steadfit.tables.checks import marker_findings
from steadfit.tables.columns import marker_values
from steadfit.tables.source import Source

# Cells in a part: 16 MB of floats.
PART_CELLS = 1 << 21
_READ_BUFFER = 1 << 20
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


class ParquetParts:
    """Files with the same columns. A folder called `site=north` adds the column `site`."""

    def __init__(self, source: Source, markers: tuple[str, ...]) -> None:
        self._source, self._markers = source, markers
        self._files = _files_in(source)
        schemas, self.n_rows = [], 0
        for file in self._files:
            with _opened(file) as reader:
                schemas.append(self._with_folders(reader.schema_arrow.empty_table(), file).schema)
                self.n_rows += reader.metadata.num_rows
        self._schema = _common_schema(schemas, self._files)
        self.n_cells = self.n_rows * len(self._schema)

    def tables(self) -> Iterator[pa.Table]:
        rows = max(1, PART_CELLS // max(1, len(self._schema)))
        for file in self._files:
            with _opened(file) as reader:
                for batch in reader.iter_batches(rows, use_threads=False):
                    table = self._with_folders(pa.Table.from_batches([batch]), file)
                    yield table.select(self._schema.names).cast(self._schema)

    def as_typed(self, table: pa.Table, first_row: int) -> pd.DataFrame:
        """The cells with Arrow's own types, to be written out again."""
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        return frame.set_axis(pd.RangeIndex(first_row, first_row + len(table)))

    def frame(self, table: pa.Table, first_row: int) -> pd.DataFrame:
        fields = [
            f.with_type(pa.float64()) if pa.types.is_decimal(f.type) else f for f in table.schema
        ]
        frame = table.cast(pa.schema(fields)).to_pandas(date_as_object=False, use_threads=False)
        frame.index = pd.RangeIndex(first_row, first_row + len(table))
        account = "Parquet" + (f", {counted(len(self._files), 'file')}" if self._files[1:] else "")
        if self._markers:
            frame = frame.apply(self._without_markers)
            account += f", {listed(self._markers)} as empty"
        runs = [[first_row, first_row + 1]]
        findings = list(marker_findings(frame))
        return Origin(self._source.name, account, runs, "row", findings).attach(frame)

    def _without_markers(self, column: pd.Series) -> pd.Series:
        numeric = column.dtype.kind in "iuf"
        marked = column.isin(marker_values(self._markers) if numeric else self._markers)
        return column.mask(marked) if marked.any() else column

    def _with_folders(self, table: pa.Table, file: Source) -> pa.Table:
        """The table's own columns, without a stored pandas index, and those of its folders."""
        table = table.drop_columns([n for n in table.column_names if n.startswith(_INDEX_NAMES)])
        if isinstance(file.content, Path) and file is not self._source:
            for folder in file.content.relative_to(str(self._source.content)).parent.parts:
                key, is_pair, value = map(unquote, folder.partition("="))
                if is_pair and key not in table.column_names:
                    table = table.append_column(key, pa.repeat(_folder_value(value), len(table)))
        return table.replace_schema_metadata()


def _folder_value(text: str) -> pa.Scalar:
    if text == "__HIVE_DEFAULT_PARTITION__":
        return pa.scalar(None)
    return pa.scalar(int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else text)


def _files_in(source: Source) -> list[Source]:
    """The files of a folder in the order of their numbers, without hidden ones like _SUCCESS."""
    folder = source.content
    if not isinstance(folder, Path) or not folder.is_dir():
        return [source]
    paths = [
        path
        for path in folder.rglob("*")
        if not path.is_dir() and not any(p[0] in "._" for p in path.relative_to(folder).parts)
    ]
    if not paths:
        raise SteadfitError(f"The folder {source.name} holds no Parquet files.")
    return [Source(str(path), path) for path in sorted(paths, key=_natural_order)]


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path))


@contextmanager
def _opened(file: Source) -> Iterator[pq.ParquetFile]:
    content = pa.BufferReader(file.content) if isinstance(file.content, bytes) else file.content
    try:
        with pq.ParquetFile(
            content, buffer_size=_READ_BUFFER, pre_buffer=False, page_checksum_verification=True
        ) as reader:
            yield reader
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise SteadfitError(
            f"{file.name} is damaged, or is not a Parquet file ({reason}). "
            "Replace it, or move it away."
        ) from None


def _common_schema(schemas: list[pa.Schema], files: list[Source]) -> pa.Schema:
    """The columns that all files share, where one file's integers may be another's floats."""
    common = schemas[0]
    if len(set(common.names)) < len(common.names):
        raise SteadfitError(f"{files[0].name} has two columns of one name. Rename one of them.")
    for schema, file in zip(schemas[1:], files[1:], strict=True):
        differs = f"{file.name} has other columns than {files[0].name}"
        if odd := set(schema.names) ^ set(common.names):
            raise SteadfitError(f"{differs}: only one of them has {listed(sorted(odd))}.")
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException:
            name = next(f.name for f in common if f.type != schema.field(f.name).type)
            raise SteadfitError(
                f"{differs}: {quoted(name)} is {schema.field(name).type} in it, "
                f"and not {common.field(name).type}."
            ) from None
    return common
