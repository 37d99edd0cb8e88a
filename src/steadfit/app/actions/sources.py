"""A table that was uploaded to the app, read as the command would read it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import pandas as pd

from steadfit.app.actions.scripts import Script, call, filled_in
from steadfit.app.uploads import UploadStore
from steadfit.core.data.dependence import RowDependence
from steadfit.core.data.sources import FrameTable
from steadfit.core.errors import SteadfitError
from steadfit.core.settings.fields import SettingTexts
from steadfit.core.text import printable
from steadfit.tables import ReadOptions, TableFile, open_file
from steadfit.tables.formats.source import Source
from steadfit.workflow.flags import as_texts, command_words
from steadfit.workflow.read import Data


@dataclass(frozen=True)
class Upload:
    """An uploaded file, with the name that the user knows it by, and how to read it."""

    source: Source
    options: dict[str, Any]
    where: str | None

    @classmethod
    def of(cls, asked: Mapping[str, Any], uploads: UploadStore) -> Self:
        reading = asked.get("reading", {})
        options = filled_in(reading, *ReadOptions.declared())
        source = Source(printable(asked["name"]), uploads.path(asked["table"]))
        return cls(source, options, reading.get("where") or None)

    def whole(self) -> tuple[TableFile, pd.DataFrame]:
        return _read(self.source, json.dumps(self.options))

    def data(self) -> Data:
        file, frame = self.whole()
        return Data(FrameTable(frame), file).filter(self.where)

    def script(
        self,
        before: list[str],
        after: list[str],
        texts: SettingTexts,
        dependence: RowDependence | None = None,
    ) -> Script:
        """Start the command line and the Python that repeat a job, with the reading of this table.

        The command is the words `before`, the table's name, the words `after`, and the flags for
        reading and for the settings `texts`. `dependence` is the model's.
        """
        name = self.source.name
        name = f"./{name}" if name.startswith(("-", "~")) else name
        reading = self.options | ({"where": self.where} if self.where else {})
        flags = command_words({name: as_texts(one) for name, one in reading.items()} | dict(texts))
        script = Script([*before, name, *after, *flags], [])
        script.add(call("table = read_table", [repr(name)], self.options), "read_table")
        if self.where and dependence and dependence.time:
            arguments = map(repr, [self.where, dependence.time, list(dependence.readings)])
            line = call(
                "table = filter_readings", ["table", *arguments], dependence.filter_keywords
            )
            script.add(line, "filter_readings", module="steadfit.tables")
        elif self.where:
            line = f"table = table[filter_rows(table, {self.where!r})]"
            script.add(line, "filter_rows", module="steadfit.tables")
        return script


# Two tables are cached: the one that is fitted, and the one that its model is applied to.
@lru_cache(maxsize=2)
def _read(source: Source, options: str) -> tuple[TableFile, pd.DataFrame]:
    file = open_file(source, ReadOptions(**json.loads(options)))
    if file.is_large:
        raise SteadfitError(
            f"Unpacked, {source.name} is too large for the app. The other commands can stream it."
        )
    return file, file.frame()
