"""`steadfit export`, for a compact model."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steadfit.cli.flags import finding_in_flags
from steadfit.core.errors import SteadfitError
from steadfit.core.files import atomic_write


def export_cascade(model: Any, to: str, out: Path | None) -> None:
    """`to` is "c" or "onnx"."""
    summary = model.summary()
    if "compact" not in summary:
        raise SteadfitError(
            "Only a compact cascade can be exported. Fit it again with --compact, or apply it with "
            "`steadfit predict`."
        )
    content = _onnx(model, summary, out) if to == "onnx" else _c(model, summary)
    for finding in model.findings_:
        if finding.severity == "warning":
            print(finding_in_flags(finding), file=sys.stderr)
    if out is None:
        print(content.decode(), end="")
        return
    with atomic_write(out) as draft:
        draft.write_bytes(content)


def _c(model: Any, summary: dict[str, Any]) -> bytes:
    from steadfit.cascade.export.c import c_source

    outputs = [f"p({name})" for name in summary.get("classes", ())] or [summary["target"]]
    return c_source(model.fitted, outputs).encode()


def _onnx(model: Any, summary: dict[str, Any], out: Path | None) -> bytes:
    if out is None:
        raise SteadfitError("An ONNX file is binary, so give it a name with --out FILE.")
    if find_spec("onnx") is None:
        raise SteadfitError("--to onnx needs another package: pip install 'steadfit[onnx]'.")
    from steadfit.cascade.export.onnx import onnx_model

    return onnx_model(model.fitted, summary.get("classes"))
