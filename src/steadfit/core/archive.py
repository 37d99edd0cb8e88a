"""The model file: a zip of one JSON tree and the plain arrays and bytes that it points to."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.text import printable, quoted

FORMAT_VERSION = 1
MANIFEST = "steadfit.json"
MAX_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 128 * 2**20
MAX_MEMBERS = 50_000

State = dict[str, Any]


@runtime_checkable
class Part(Protocol):
    """A model, or a piece of one, that can be serialised to a model file and restored."""

    archive_kind: ClassVar[str]
    archive_version: ClassVar[int]

    def to_state(self) -> State:
        """Return what to save: nested containers of scalars, arrays, bytes and other `Part`s."""

    @classmethod
    def from_state(cls, state: State, version: int) -> Self:
        """Restore what `to_state` returned. Any exception reports the file as damaged."""


#: Gives the class for a kind of part, or None for a kind that is not known.
Resolve = Callable[[str], type[Part] | None]


class _UnsupportedFileError(SteadfitError):
    """A file that is whole, but is not one that this release can open."""


def write_archive(path: PathLike, root: Part) -> None:
    members: dict[str, bytes] = {}
    tree = {"format": "steadfit", "version": FORMAT_VERSION, "model": _encode(root, members)}
    members = {MANIFEST: json.dumps(tree, allow_nan=False).encode(), **members}
    if excess := _exceeded_limit({name: len(content) for name, content in members.items()}):
        raise SteadfitError(f"The model is too large to save: {excess}.")
    with atomic_write(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def read_archive(path: PathLike, resolve: Resolve) -> Any:
    """Load the model in a file. `resolve` maps each stored kind to a class that may be built."""
    name = f"'{printable(str(path))}'"
    try:
        file = Path(path).open("rb")  # noqa: SIM115  (its errors are not those of the content)
    except OSError as error:
        raise SteadfitError(f"Cannot open the model {name}: {error.strerror}.") from None
    with file:
        try:
            if file.read(2) != b"PK":
                raise _UnsupportedFileError(
                    "is not a Steadfit model, such as saving a fit would write"
                )
            with zipfile.ZipFile(file) as archive:
                return _Reader(archive, resolve).model()
        except _UnsupportedFileError as refusal:
            raise SteadfitError(f"{name} {refusal}.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise SteadfitError(f"{name} is damaged: it was cut short or altered.") from None
        except Exception as error:  # `from_state` may raise anything on altered state
            detail = printable(str(error).partition("\n")[0][:200])
            raise SteadfitError(
                f"{name} is damaged: it holds no valid model ({detail})."
            ) from error


def checked_array(value: Any, shape: tuple[int | None, ...], kind: str = "f") -> np.ndarray:
    """Return a loaded array, if it has this shape (None for any length) and NumPy kind."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != kind or value.ndim != len(shape):
        raise ValueError("an array has the wrong type")
    if any(wanted not in (None, found) for wanted, found in zip(shape, value.shape, strict=True)):
        raise ValueError("an array has the wrong shape")
    return value


def _exceeded_limit(sizes: Mapping[str, int]) -> str | None:
    if sum(sizes.values()) > MAX_BYTES:
        return f"it unpacks to more than the limit of {MAX_BYTES // 2**30} GiB"
    if sizes.get(MANIFEST, 0) > MAX_MANIFEST_BYTES:
        return f"its description exceeds the limit of {MAX_MANIFEST_BYTES // 2**20} MiB"
    if len(sizes) > MAX_MEMBERS:
        return f"it has more than the limit of {MAX_MEMBERS:,} pieces"
    return None


def _encode(value: Any, members: dict[str, bytes]) -> Any:
    """Serialise a value for JSON, tagging other types by $ keys. Arrays are put in `members`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | bytes):
        return _store_member(value, members)
    if isinstance(value, list | tuple):
        items = [_encode(item, members) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, members) for key, item in value.items()}
        return {"$pairs": _encode([list(pair) for pair in value.items()], members)}
    if isinstance(value, Part):
        state = _encode(value.to_state(), members)
        return {"$part": value.archive_kind, "version": value.archive_version, "state": state}
    raise SteadfitError(
        f"This model cannot be saved, because it holds a {type(value).__name__}, and a model file "
        "holds no code. Use pickle if you trust the file's readers and writers."
    )


def _store_member(value: np.ndarray | bytes, members: dict[str, bytes]) -> Any:
    if isinstance(value, bytes):
        members[name := f"{len(members)}.bin"] = value
        return {"$bytes": name}
    if value.dtype.hasobject:
        return {"$objects": _encode(value.tolist(), members)}
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    members[name := f"{len(members)}.npy"] = buffer.getvalue()
    return {"$array": name}


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, resolve: Resolve) -> None:
        self._archive = archive
        self._resolve = resolve
        self._unread = {member.filename: member.file_size for member in archive.infolist()}

    def model(self) -> Any:
        if excess := _exceeded_limit(self._unread):
            raise _UnsupportedFileError(f"is too large: {excess}")
        tree = json.loads(self._member(MANIFEST)) if MANIFEST in self._unread else {}
        if tree.get("format") != "steadfit":
            raise _UnsupportedFileError("is a zip file, but not a Steadfit model")
        _require_known(tree["version"], FORMAT_VERSION, "its format")
        return self._part(tree["model"])

    def _member(self, name: str) -> bytes:
        # Each member is read once, up to its stated size, so the size limit also bounds the memory.
        size = self._unread.pop(name)
        with self._archive.open(name) as member:
            return member.read(size)

    def _part(self, node: Mapping[str, Any]) -> Part:
        kind = node["$part"]
        part = self._resolve(kind)
        if part is None:
            raise _UnsupportedFileError(
                f"holds an unknown kind of model, {quoted(kind)}. It may need a newer Steadfit"
            )
        _require_known(node["version"], part.archive_version, f"its {kind}")
        return part.from_state(self._decode(node["state"]), node["version"])

    def _decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self._decode(item) for item in node]
            case {"$part": _}:
                return self._part(node)
            case {"$array": name}:
                return np.lib.format.read_array(io.BytesIO(self._member(name)), allow_pickle=False)
            case {"$bytes": name}:
                return self._member(name)
            case {"$float": text}:
                return float(text)
            case {"$tuple": items}:
                return tuple(self._decode(items))
            case {"$objects": items}:
                return np.array(self._decode(items), dtype=object)
            case {"$pairs": pairs}:
                return dict(self._decode(pairs))
            case dict():
                return {key: self._decode(item) for key, item in node.items()}
        return node


def _require_known(version: int, newest: int, what: str) -> None:
    if version > newest:
        raise _UnsupportedFileError(
            f"was saved by a newer Steadfit: {what} is version {version}, and this release reads "
            f"up to {newest}. Upgrade Steadfit to open it"
        )
