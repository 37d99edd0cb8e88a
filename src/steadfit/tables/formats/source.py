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
        """The format, 'gzip', 'parquet', 'workbook' or 'text', as the first bytes show it."""
        with self.open() as stream:
            start = stream.read(4)
        return next((kind for sign, kind in _SIGNATURES.items() if start.startswith(sign)), "text")

    @contextmanager
    def open(self, *, unpack: bool = False) -> Iterator[BinaryIO]:
        content = self.content
        with (
            _explain_read_errors(self.name),
            io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as raw,
        ):
            yield cast(BinaryIO, gzip.GzipFile(fileobj=raw) if unpack else raw)


def as_source(given: PathOrFile | Source) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, str | os.PathLike):
        if given == "-":
            return Source("standard input", sys.stdin.buffer.read())
        path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's would raise for a name like ~a.csv)
        with _explain_read_errors(str(path)):  # A pipe gives its bytes only once, so they are kept.
            return Source(str(path), path if path.is_file() or path.is_dir() else path.read_bytes())
    content = given.read() if hasattr(given, "read") else None
    if not isinstance(content, bytes):
        raise SteadfitError(
            "A table is read from a path, from '-' for standard input, or from a file opened in "
            f"binary mode ('rb'), not from a {type(given).__name__}."
        )
    return Source(str(getattr(given, "name", "the input")), content)


@contextmanager
def _explain_read_errors(name: str) -> Iterator[None]:
    """Turn a failure to read the file into an error that names it."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SteadfitError(f"{name} is a damaged gzip file ({error}).") from None
    except FileNotFoundError:
        raise SteadfitError(f"The file {name} does not exist. Check its name and folder.") from None
    except OSError as error:
        raise SteadfitError(f"Cannot read {name}: {error.strerror or error}.") from None
