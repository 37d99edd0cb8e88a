"""`steadfit export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from steadfit.cli.commands.export_cascade import export_cascade
from steadfit.cli.flags import finding_in_flags
from steadfit.cli.options import ModelArgument
from steadfit.core.errors import SteadfitError
from steadfit.core.files import atomic_write
from steadfit.core.text import listed, printable, quoted


class Format(StrEnum):
    python = "python"
    c = "c"
    excel = "excel"
    json = "json"
    armadillo = "armadillo"
    onnx = "onnx"


_OF_A_FORMULA = (Format.python, Format.c, Format.excel)
_FORMATS = {
    "formula": _OF_A_FORMULA,
    "groups": _OF_A_FORMULA,
    "cascade": (Format.onnx, Format.c),
    "classifier": (Format.onnx, Format.c),
    "mixture": (Format.json, Format.armadillo),
}


def export(
    saved: ModelArgument,
    to: Annotated[
        Format,
        typer.Option(
            case_sensitive=False,
            metavar="FORMAT",
            help="python, c or excel for a formula, onnx or c for a compact cascade, and json or "
            "armadillo for a mixture.",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write there, not to standard output.")
    ] = None,
) -> None:
    """Write a saved model in a form that needs no Steadfit.

    Example: steadfit export assay.steadfit --to python --out assay.py
    """
    from steadfit.loading import load

    if out and out.resolve() == saved.resolve():
        raise SteadfitError("--out names the model's own file. Choose another name.")
    model = load(saved)
    _check(model.archive_kind, to, out)
    if Format.onnx in _FORMATS[model.archive_kind]:
        export_cascade(model, to, out)
        return
    if to == Format.armadillo:
        model.to_armadillo(out)
        order = listed(model.used_columns, len(model.used_columns))
        print(f"The file's dimensions are, in order, {order}.", file=sys.stderr)
        return
    text = model.to_json() if to == Format.json else _source(model, to)
    if out is None:
        print(text, end="")
        return
    with atomic_write(out) as draft:
        draft.write_text(text, encoding="utf-8")


def _check(kind: str, to: Format, out: Path | None) -> None:
    if kind not in _FORMATS:
        raise SteadfitError(f"A {kind} cannot be exported. Apply it with `steadfit predict`.")
    if to not in _FORMATS[kind]:
        choices = listed(_FORMATS[kind], quote=False).replace(" and ", " or ")
        raise SteadfitError(f"This model can be exported --to {choices}, but not to {to}.")
    if to == Format.armadillo and out is None:
        raise SteadfitError("An Armadillo file is binary, so give it a name with --out FILE.")
    if out and out.suffix.lower() in (".xlsx", ".xls"):
        raise SteadfitError(
            f"An export is text to paste, and '{printable(out.name)}' would not open as a "
            "workbook. Leave out --out, or name a .txt file."
        )


def _source(model: Any, to: Format) -> str:
    """A formula's code. What the user should know before relying on it goes to standard error."""
    from steadfit.formula.export import WRITERS, Program, excel_cells

    program = Program.of(model)
    text = WRITERS[to](program)
    for finding in model.findings_:
        if finding.severity == "warning":
            print(finding_in_flags(finding), file=sys.stderr)
    if to == Format.excel and program.by:
        print("Paste this at cell A1, and fill in the empty cells.", file=sys.stderr)
    elif to == Format.excel:
        for name, cell in excel_cells(program).items():
            print(f"Cell {cell} holds {quoted(name)}.", file=sys.stderr)
    return text
