"""The actions of the worker that shows a table as it was read."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from steadfit.app.actions.context import Context
from steadfit.app.actions.excerpts import lines_view, rows_view
from steadfit.app.actions.views import finding_view
from steadfit.cascade.data.mixed import common_words, split_cells
from steadfit.core.data.cells import kind_of, refuse_if_ambiguous
from steadfit.core.data.censoring import bounds_in, censored_numbers
from steadfit.core.data.origin import origin_of, reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import warnings_first
from steadfit.tables.formats.workbook import sheet_names

_PAGE_ROWS, _FIRST_LINES = 100, 15
# This many rows nearly always show a third distinct value, which saves counting in all of them.
_FIRST_LOOK = 1000


def describe(request: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """Return an overview of the table: each column's kind and any error in it, and the findings."""
    upload = context.open(request["source"])
    context.known["kind"] = kind = upload.source.kind
    context.known["sheets"] = sheet_names(upload.source) if kind == "workbook" else []
    context.known["first_lines"] = lines_view(upload, 1, _FIRST_LINES)
    frame = upload.data().table.head
    origin = origin_of(frame)
    findings = warnings_first(reading_findings(frame, frame.columns))
    return {
        "n_rows": len(frame),
        "account": origin.account if origin else "",
        "columns": [_column(frame[name], context) for name in frame.columns],
        "findings": [*map(finding_view, findings)],
    }


def _column(column: pd.Series, context: Context) -> dict[str, Any]:
    kind, problem = kind_of(column), None
    try:
        if kind != "number":
            refuse_if_ambiguous(column)
        elif (words := common_words(column)) is None:
            censored_numbers(column, {})
        else:  # A cascade takes these words, but one such as BLQ still needs its limit.
            bounds_in(column, {})
            split_cells(column, words)
    except SteadfitError as error:
        problem = context.refusal_view(error)
    few = kind == "number" and column.head(_FIRST_LOOK).nunique() <= 2
    is_binary = few and column.nunique() == 2
    return {"name": column.name, "kind": kind, "is_binary": is_binary, "problem": problem}


def page_of_rows(request: Mapping[str, Any], context: Context) -> dict[str, Any]:
    frame, first = context.open(request["source"]).data().table.head, request["page"] * _PAGE_ROWS
    rows = frame.iloc[first : first + _PAGE_ROWS]
    numbers = (rows.index + 1).tolist()
    return rows_view(rows) | {"numbers": numbers, "first": first, "n_rows": len(frame)}


def original(request: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """Write the uploaded bytes for download, as a copied command needs a file for pasted cells."""
    with context.open(request["source"]).source.open() as stream:
        context.file("csv").write_bytes(stream.read())
    return {}


ACTIONS = {"describe": describe, "rows": page_of_rows, "original": original}
