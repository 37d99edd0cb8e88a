"""Writing a saved model in a form that needs no Steadfit."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.files import atomic_write
from steadfit.core.messages import setting
from steadfit.core.settings import Settings, declare
from steadfit.core.settings.kinds import Text
from steadfit.core.text import listed, printable, quoted
from steadfit.workflow.files import OutputFile

_FORMATS = {
    "formula": ("python", "c", "excel"),
    "groups": ("python", "c", "excel"),
    "cascade": ("onnx", "c"),
    "classifier": ("onnx", "c"),
    "mixture": ("json", "armadillo"),
}
_BINARY = {"onnx": "An ONNX file", "armadillo": "An Armadillo file"}


@dataclass(frozen=True, kw_only=True)
class Exporting(Settings):
    """The format to export to, and the file to write."""

    to: str | None = declare(
        None,
        Text(metavar="FORMAT"),
        "Format",
        "python, c or excel for a formula, onnx or c for a compact cascade, and json or armadillo "
        "for a mixture of Gaussians.",
    )
    out: Path | None = declare(None, OutputFile(), "File", "Write there, not to standard output.")


def export_model(model: Any, to: str, out: Path | None) -> tuple[str, list[str]]:
    """Export a model in the format `to`, and return the exported text and remarks on its use.

    If `out` names a file, the export is written there, and the returned text is empty.
    """
    _check_format(model.archive_kind, to, out)
    if to == "armadillo":
        model.to_armadillo(out)
        order = listed(model.used_columns, len(model.used_columns))
        return "", [f"The file's dimensions are, in order, {order}."]
    remarks: list[str] = []
    if to == "json":
        content = model.to_json().encode()
    elif "onnx" in _FORMATS[model.archive_kind]:
        content = _export_cascade(model, to)
    else:
        content, remarks = _export_formula(model, to)
    if out is None:
        return content.decode(), remarks
    with atomic_write(out) as draft:
        draft.write_bytes(content)
    return "", remarks


def _check_format(kind: str, to: str, out: Path | None) -> None:
    if kind not in _FORMATS:
        raise SteadfitError(
            "Only a mixture of plain Gaussians can be exported. Fit it again with "
            + setting("families", "gaussian")
            + ", or apply it with `steadfit predict`."
        )
    if to not in _FORMATS[kind]:
        *some, last = _FORMATS[kind]
        choices = f" {', '.join(some)} or {last}"
        but = f", but not to {printable(to)}." if to else "."
        raise SteadfitError("This model can be exported " + setting("to") + choices + but)
    if to in _BINARY and out is None:
        raise SteadfitError(
            f"{_BINARY[to]} is binary, so give it a name with " + setting("out", "FILE") + "."
        )
    if out and out.suffix.lower() in (".xlsx", ".xls"):
        raise SteadfitError(
            f"An export is text to paste, and '{printable(out.name)}' would not open as a "
            "workbook. Leave out " + setting("out") + ", or name a .txt file."
        )


def _export_cascade(model: Any, to: str) -> bytes:
    if to == "c":
        from steadfit.cascade.export.c import c_source

        return c_source(model).encode()
    if find_spec("onnx") is None:
        raise SteadfitError('ONNX needs another package. Install it with: pip install "onnx>=1.17"')
    from steadfit.cascade.export.onnx import onnx_model

    return onnx_model(model)


def _export_formula(model: Any, to: str) -> tuple[bytes, list[str]]:
    from steadfit.formula.export import WRITERS, Program, excel_cells

    program = Program.of(model)
    content = WRITERS[to](program).encode()
    if to != "excel":
        return content, []
    if program.by:
        return content, ["Paste this at cell A1, and fill in the empty cells."]
    return content, [
        f"Cell {cell} holds {quoted(name)}." for name, cell in excel_cells(program).items()
    ]
