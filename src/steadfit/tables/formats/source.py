"""Where a table's bytes come from, and what kind of file they are."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from steadfit.core.errors import SteadfitError

PathOrFile = str | os.PathLike[str] | BinaryIO

_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}


@dataclass(frozen=True)
class Source:
    """Bytes that can be read more than once: a file, or what a pipe held."""

    name: str
    content: Path | bytes

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @property
    def kind(self) -> str:
        """'gzip', 'parquet', 'workbook' or 'text', by the first bytes and not by the name."""
        with self.open() as stream:
            start = stream.read(4)
        return next((kind for sign, kind in _SIGNATURES.items() if start.startswith(sign)), "text")

    @contextmanager
    def open(self, *, unpack: bool = False) -> Iterator[BinaryIO]:
        content = self.content
        try:
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as raw:
                yield cast(BinaryIO, gzip.GzipFile(fileobj=raw) if unpack else raw)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise SteadfitError(f"{self.name} is a damaged gzip file ({error}).") from None
        except OSError as error:
            raise _unreadable(self.name, error) from None


def as_source(given: PathOrFile | Source) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, str | os.PathLike):
        return _standard_input() if given == "-" else _from_path(Path(given).expanduser())
    content = given.read() if hasattr(given, "read") else None
    if not isinstance(content, bytes):
        raise SteadfitError(
            "A table is read from a path, from '-' for standard input, or from a file opened in "
            f"binary mode ('rb'), not from a {type(given).__name__}."
        )
    return Source(str(getattr(given, "name", "the input")), content)


def _standard_input() -> Source:
    return Source("standard input", sys.stdin.buffer.read())


def _from_path(path: Path) -> Source:
    try:
        if path.is_file() or path.is_dir():
            return Source(str(path), path)
        return Source(str(path), path.read_bytes())  # a pipe gives its bytes only once
    except OSError as error:
        raise _unreadable(str(path), error) from None


def _unreadable(name: str, error: OSError) -> SteadfitError:
    if isinstance(error, FileNotFoundError):
        return SteadfitError(f"The file {name} does not exist. Check its name and folder.")
    return SteadfitError(f"Cannot read {name}: {error.strerror or error}.")
