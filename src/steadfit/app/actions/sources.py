"""A table of the page's, read as the command would read it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import pandas as pd

from steadfit.app.actions.scripts import Script, call, flags, given
from steadfit.app.shelf import Shelf
from steadfit.cli.data import Data
from steadfit.core.data.sources import FrameTable
from steadfit.core.errors import SteadfitError
from steadfit.core.text import printable, quoted
from steadfit.tables import ReadOptions, TableFile, filter_rows, open_file
from steadfit.tables.formats.source import Source


@dataclass(frozen=True)
class Upload:
    """Bytes on the shelf, under the name that the user knows them by, and how to read them."""

    source: Source
    options: dict[str, Any]
    where: str | None

    @classmethod
    def of(cls, asked: Mapping[str, Any], shelf: Shelf) -> Self:
        reading = asked.get("reading", {})
        options = given(reading, *(one.name for one in fields(ReadOptions)))
        source = Source(printable(asked["name"]), shelf.path(asked["table"]))
        return cls(source, options, reading.get("where") or None)

    def whole(self) -> tuple[TableFile, pd.DataFrame]:
        return _read(self.source, json.dumps(self.options))

    def data(self) -> Data:
        file, frame = self.whole()
        if self.where:
            frame = frame[filter_rows(frame, self.where)]
            if frame.empty:
                raise SteadfitError(
                    f"No row passes the test {quoted(self.where)} (`DataFrame.query`)."
                )
        return Data(FrameTable(frame), file, self.where)

    def script(self, before: list[str], after: list[str]) -> Script:
        """A script that reads the table. In the command, its name stands between these words."""
        name = self.source.name
        name = f"./{name}" if name.startswith(("-", "~")) else name
        where = {"where": self.where} if self.where else {}
        script = Script([*before, name, *after, *flags(self.options | where)], [])
        script.add(call("table = read_table", [repr(name)], self.options), "read_table")
        if self.where:
            line = f"table = table[filter_rows(table, {self.where!r})]"
            script.add(line, "filter_rows", module="steadfit.tables")
        return script

    @property
    def stem(self) -> str:
        return Path(self.source.name).stem


# The table that is fitted, and the one that its model is applied to.
@lru_cache(maxsize=2)
def _read(source: Source, options: str) -> tuple[TableFile, pd.DataFrame]:
    file = open_file(source, ReadOptions(**json.loads(options)))
    if file.is_large:
        raise SteadfitError(
            f"Unpacked, {source.name} is too large for the app. The other commands can stream it."
        )
    return file, file.frame()
