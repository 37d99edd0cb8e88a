"""Writing a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steadfit.core.errors import SteadfitError
from steadfit.core.text import printable

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise an error if `path` cannot be written, so that a job fails before it does its work."""
    with _draft(path):
        pass


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Write atomically: yield a temporary path, and rename it to `path` if the block succeeds."""
    with _draft(path) as (draft, target):
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def _draft(path: PathLike) -> Iterator[tuple[Path, Path]]:
    refusal = f"Cannot write '{printable(str(path))}'"
    try:
        target = Path(path).resolve()
        if not target.parent.is_dir():
            raise SteadfitError(f"{refusal}: its folder does not exist.")
        if target.exists() and not target.is_file():
            raise SteadfitError(f"{refusal}: it is a folder or a device, not a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise SteadfitError(f"{refusal}: it is read-only.")
        # Beside the target, as a rename is atomic only within one file system.
        draft = target.with_name(f".steadfit-{os.urandom(6).hex()}.draft")
        draft.touch(exist_ok=False)
        try:
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SteadfitError(f"{refusal}: {error.strerror or error}.") from error
