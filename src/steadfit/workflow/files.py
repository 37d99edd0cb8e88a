"""The files that a job reads and writes, and the guard that keeps one from replacing another."""

import os
import stat
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, get_args

from steadfit import report, tables
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, check_writable
from steadfit.core.settings import Setting
from steadfit.core.settings.fields import SettingTexts
from steadfit.core.settings.kinds import Text
from steadfit.core.text import folded, printable
from steadfit.report.names import PlotName

#: In place of a table's name, this means standard input or output.
STANDARD_STREAM = "-"


@dataclass(frozen=True)
class InputFile(Text):
    """The name of a file to read."""

    names_file = True


@dataclass(frozen=True)
class OutputFile(Text):
    """The name of a file to write, which is checked for being writable before the job starts."""

    metavar: str = field(default="FILE", kw_only=True)

    def parse(self, name: str, text: str, table: Any) -> Any:
        return Path(text)

    def check(self, name: str, value: Any) -> None:
        check_writable(value)


@dataclass(frozen=True)
class OutputTable(OutputFile):
    """The name of a table to write, in the format that its ending gives."""

    metavar: str = field(default="TABLE", kw_only=True)

    def check(self, name: str, value: Any) -> None:
        tables.check_output(value)


class FigureFile(OutputFile):
    """The name of a paper's figure to write."""

    def check(self, name: str, value: Any) -> None:
        report.figure_format(value)
        check_writable(value)


class PaperTableFile(OutputFile):
    """The name of a paper's table to write."""

    def check(self, name: str, value: Any) -> None:
        report.table_format(value)
        check_writable(value)


class OutputFolder(OutputFile):
    """The name of a folder to write plots into. It is made if it does not exist."""

    def check(self, name: str, value: Any) -> None:
        check_writable(value / "plot" if value.is_dir() else value)


def refuse_overwriting(
    inputs: Iterable[PathLike], declared: Mapping[str, Setting], texts: SettingTexts, ending: str
) -> None:
    """Refuse a job in which an output would replace an input or another output.

    It checks the `inputs`, and every file that `texts` gives for one of the `declared` settings.
    `ending` is the extension of the plots. Files are compared by identity, as one file may have
    many names: through links, or in another letter case on Windows or a Mac.
    """
    given = [(one, str(texts[name])) for name, one in declared.items() if name in texts]
    read = [*map(str, inputs), *(text for one, text in given if one.kind.names_file)]
    written = [(one, Path(text)) for one, text in given if isinstance(one.kind, OutputFile)]
    for one, folder in list(written):
        if isinstance(one.kind, OutputFolder):  # Which plots a fit will have is not known yet.
            written += [(one, folder / f"{name}{ending}") for name in get_args(PlotName)]
    streamed = [
        p for one, p in written if isinstance(one.kind, OutputTable) and str(p) == STANDARD_STREAM
    ]
    printed = _stream_identity(sys.stdout)
    if not written and printed is None:
        return
    inputs_taken = {identity for name in read for identity in _input_identities(name)} - {None}
    if printed in inputs_taken or len(streamed) > 1:
        raise _clash(Path(STANDARD_STREAM), "standard output goes to an input, or has two tables")
    taken = inputs_taken | {printed}
    for path in (path for _, path in written if path not in streamed):
        if (identity := _identity(path)) in taken:
            raise _clash(path, "this command already reads or writes that file")
        taken.add(identity)
        if inputs_taken & {*map(_identity, _real(path).parents)}:
            raise _clash(path, "it would become a part of the folder that this command reads")


def _clash(path: Path, why: str) -> SteadfitError:
    return SteadfitError(f"Cannot write '{printable(str(path))}': {why}. Choose another name.")


def _input_identities(name: str) -> Iterator[Hashable]:
    """Yield a key that identifies each file an input reads: itself, a folder's files, or stdin."""
    if name == STANDARD_STREAM:
        yield _stream_identity(sys.stdin)
    # A table's reader expands a leading ~, and the other readers do not.
    for path in {Path(name), Path(os.path.expanduser(name))}:  # noqa: PTH111
        if os.path.exists(path):  # noqa: PTH110
            yield _identity(path)
            yield from map(_identity, path.rglob("*"))


def _stream_identity(stream: IO[str]) -> Hashable:
    """Return the device and inode of the file that a stream is redirected to or from, or None."""
    with suppress(OSError, ValueError, AttributeError):
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            return status.st_dev, status.st_ino
    return None


def _identity(path: Path) -> Hashable:
    """Return a value that is the same for all names of one file.

    A file that does not exist yet is known by its folder and its name in any letter case, which is
    safe on every file system.
    """
    path = _real(path)
    with suppress(OSError, ValueError):
        return (status := path.stat()).st_dev, status.st_ino
    return path if path == path.parent else (_identity(path.parent), folded(path.name).casefold())


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
