"""Messages and summaries as the page shows them."""

import ast
import re
from contextlib import suppress
from typing import Any

from steadfit.core.summary import Facts, Grid, Section, Summary, cell_text, plain
from steadfit.core.text import printable

# How every message below the command names a setting.
_SETTING = re.compile(r"`(Mixture|(?:DataFrame|report)\.\w+|[a-z_]+=[^`\n]*)`")
_MOST_ROWS = 100


def message_view(message: str) -> dict[str, Any]:
    """Text, and between it each setting that is named, for the page to offer as a control."""
    pieces = _SETTING.split(printable(message))
    return {"parts": [_setting(text) if i % 2 else text for i, text in enumerate(pieces)]}


def _setting(text: str) -> dict[str, Any]:
    name, _, written = text.partition("=")
    part: dict[str, Any] = {"text": text, "setting": name}
    with suppress(ValueError, SyntaxError, TypeError):
        part["value"] = plain(ast.literal_eval(written))
    return part


def summary_view(summary: Summary) -> dict[str, Any]:
    findings = [
        {"code": one.code, "severity": one.severity, **message_view(one.message)}
        for one in summary.findings
    ]
    shown = [
        one for one in summary.sections if not one.workings and (isinstance(one, Facts) or one.rows)
    ]
    return {"title": summary.title, "findings": findings, "sections": [*map(section_view, shown)]}


def section_view(section: Section) -> dict[str, Any]:
    if not isinstance(section, Grid):
        facts = [[cell_text(name), cell_text(value)] for name, value in section.items.items()]
        return {"title": cell_text(section.title), "facts": facts}
    rows = section.rows[:_MOST_ROWS]
    return {
        "title": cell_text(section.title),
        "columns": [*map(cell_text, section.columns)],
        "rows": [[*map(cell_text, row)] for row in rows],
        "more": len(section.rows) - len(rows) + section.more_rows,
    }
