"""Several files, or a workbook's sheets, as one table with a column that tells them apart."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from steadfit.cli.data import Data, open_data
from steadfit.cli.options import Reading
from steadfit.core.data.columns import unused_name
from steadfit.core.data.origin import Origin, origin_of, place
from steadfit.core.data.sources import FrameTable
from steadfit.core.errors import SteadfitError
from steadfit.core.text import counted, listed, quoted


@contextmanager
def open_tables(
    sources: Sequence[str], reading: Reading, all_sheets: bool
) -> Iterator[tuple[Data, str | None]]:
    """Also gives the name of that column, or None for a single table."""
    if len(sources) == 1 and not all_sheets:
        with open_data(sources[0], reading) as data:
            yield data, None
        return
    if all_sheets and reading.sheet is not None:
        raise SteadfitError("Give --sheet or --all-sheets, not both.")
    if len(set(sources)) < len(sources):
        raise SteadfitError("A file is named twice. Give each one once.")
    stems = [Path(source).stem for source in sources]
    frames = {}
    for source, stem in zip(
        sources, stems if len(set(stems)) == len(stems) else sources, strict=True
    ):
        for sheet in _sheets(source) if all_sheets else [reading.sheet]:
            key = "/".join([stem] * (len(sources) > 1) + [str(sheet)] * all_sheets)
            with open_data(source, replace(reading, sheet=sheet)) as data:
                frames[key] = data.table.collect()
    name = unused_name(
        "sheet" if all_sheets else "file", (n for one in frames.values() for n in one)
    )
    yield Data(FrameTable(_joined(frames, name))), name


def _sheets(source: str) -> list[str]:
    """Those that are visible."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(source) as book:
            return [
                sheet.name
                for sheet in book.sheets_metadata
                if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
    except (CalamineError, OSError):
        raise SteadfitError(
            f"--all-sheets needs a workbook, and {quoted(source)} cannot be opened as one."
        ) from None


def _joined(frames: dict[str, pd.DataFrame], name: str) -> pd.DataFrame:
    """A row's label says where it stands, and what the reader found of each table is kept."""
    origins = {key: origin_of(frame) or Origin(key) for key, frame in frames.items()}
    whole = pd.concat(frames.values(), ignore_index=True)
    whole.insert(0, name, pd.array([key for key, one in frames.items() for _ in one.index], "str"))
    whole.index = pd.Index(
        f"{place(one, label).split()[-1]} of {key}"
        for key, one in frames.items()
        for label in one.index
    )
    findings = [
        (column, replace(finding, message=f"In {quoted(key)}: {finding.message}"))
        for key, origin in origins.items()
        for column, finding in origin.findings
    ]
    refusals = {column: why for one in origins.values() for column, why in one.refusals.items()}
    account = f"{counted(len(whole), 'row')} from {listed(frames)}"
    return Origin(listed(frames), account, findings=findings, refusals=refusals).attach(whole)
