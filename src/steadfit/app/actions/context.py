"""An action's context: the uploaded tables, and the folder in which it may write a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steadfit.app.actions.excerpts import excerpt
from steadfit.app.actions.sources import Upload
from steadfit.app.actions.views import message_view
from steadfit.app.uploads import UploadStore
from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice

_SUFFIXES = ("csv", "xlsx", "html", "tex", "png", "svg", "pdf", "steadfit")


@dataclass
class Context:
    uploads: UploadStore
    folder: Path
    #: What the page is told even if the job is then refused, such as the formula's parameters.
    known: dict[str, Any] = field(default_factory=dict)
    _opened: Upload | None = None

    def open(self, source: Mapping[str, Any]) -> Upload:
        self._opened = Upload.of(source, self.uploads)
        return self._opened

    def file(self, suffix: str) -> Path:
        """Return where to write the job's one file, for the page to download."""
        check_choice("The file's format", suffix, _SUFFIXES)
        self.folder.mkdir(exist_ok=True)
        return self.folder / f"file.{suffix}"

    def refusal_view(self, error: SteadfitError) -> dict[str, Any]:
        """Return an error's message for the page, with the table's rows around the faulty cell."""
        cells = self._opened and error.cell and excerpt(self._opened, error.cell)
        return message_view(error.message) | {"excerpt": cells}
