"""The store of uploaded tables, and the .steadwork file that saves them with the page's state."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.files import atomic_write

#: The command streams a larger file, which the page could not follow.
MAX_UPLOAD = 128 << 20
MAX_STORED = 2 << 30
#: The most bytes in a request that holds settings and no table.
MAX_SETTINGS = 1 << 20
WORK_SUFFIX = ".steadwork"
_WORK_FORMAT, _WORK_ENTRY = 2, "work.json"
_KEY = re.compile("[0-9a-f]{64}")


def too_large(what: str) -> SteadfitError:
    return SteadfitError(
        f"{what} is larger than the app's limit of {MAX_UPLOAD >> 20} MB. The other commands have "
        "no such limit."
    )


class UploadStore:
    """A folder in which each table is known by the digest of its bytes, never by a name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, content: bytes) -> str:
        key = hashlib.sha256(content).hexdigest()
        if not (path := self.folder / key).exists():
            held = sum(one.stat().st_size for one in self.folder.iterdir() if _is_key(one.name))
            if held + len(content) > MAX_STORED:
                raise SteadfitError(
                    f"The app holds up to {MAX_STORED >> 30} GB of tables. Save your work, and "
                    "start the app again."
                )
            with atomic_write(path) as draft:
                draft.write_bytes(content)
        return key

    def path(self, key: object) -> Path:
        if not (_is_key(key) and (path := self.folder / str(key)).exists()):
            raise SteadfitError("The app does not have that table. Open it again.")
        return path

    def pack_work(self, state: Any, keys: list[str]) -> bytes:
        """Return the page's state and the tables that it names, as a zip file."""
        paths = [self.path(key) for key in dict.fromkeys(keys)]
        if sum(path.stat().st_size for path in paths) > MAX_UPLOAD - MAX_SETTINGS:
            raise too_large("This work, with its tables,")
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(_WORK_ENTRY, json.dumps({"format": _WORK_FORMAT, "state": state}))
            for path in paths:
                archive.write(path, path.name)
        return content.getvalue()

    def unpack_work(self, content: bytes) -> Any:
        """Store the tables of a file from `pack_work`, and return the page's state."""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                entries = archive.infolist()
                if sum(entry.file_size for entry in entries) > MAX_UPLOAD:
                    raise too_large("Unpacked, this work")
                work = json.loads(_read_entry(archive, archive.getinfo(_WORK_ENTRY)))
                if work["format"] > _WORK_FORMAT:
                    raise SteadfitError("A newer Steadfit saved this work. Upgrade to open it.")
                for entry in entries:
                    if _is_key(entry.filename):
                        self.add(_read_entry(archive, entry))
                self.path(work["state"]["source"]["table"])
                return _from_format_1(work["state"]) if work["format"] == 1 else work["state"]
        except SteadfitError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
            AttributeError,
        ):
            raise SteadfitError("This file is damaged, or the app did not save it.") from None


def _from_format_1(state: Any) -> Any:
    """Upgrade the state of work saved in format 1, by writing out the defaults of that format.

    In format 1, a parameter with no role was fitted for each group, and a numeric target was never
    classified.
    """
    formula = state.get("formula", {})
    if formula.get("by") or formula.get("wide"):
        for parameter in formula.get("parameters", {}).values():
            parameter.setdefault("role", "own")
    started = state.get("started", {}).get("predict", {})
    for settings in (state.get("predict", {}), started.get("settings", {})):
        if "target" in settings:
            settings.setdefault("classify", False)
        if settings.get("effort") == "good":
            del settings["effort"]
    return state


def _is_key(name: object) -> bool:
    return isinstance(name, str) and _KEY.fullmatch(name) is not None


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)  # A zip bomb declares less than it holds.
