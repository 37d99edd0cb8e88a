"""Messages and summaries as the plain data that the page shows."""

from typing import Any

from steadfit.core.findings import Finding
from steadfit.core.messages import Mention, Message
from steadfit.core.summary import Grid, Section, Summary, cell_text
from steadfit.core.text import printable

_MOST_ROWS = 100


def message_view(message: str) -> dict[str, Any]:
    """Split a message into plain text and named settings, which the page offers as controls."""
    return {"parts": [*map(_part_view, Message(message).parts)]}


def _part_view(part: str | Mention) -> Any:
    if isinstance(part, str):
        return printable(part)
    return {"text": printable(part.text.strip("`")), "setting": part.name, "value": part.value}


def finding_view(finding: Finding) -> dict[str, Any]:
    return {"code": finding.code, "severity": finding.severity, **message_view(finding.message)}


def summary_view(summary: Summary) -> dict[str, Any]:
    sections = [one for one in summary.sections if not isinstance(one, Grid) or one.rows]
    return {
        "answer": printable(summary.opening),
        "title": summary.title,
        "findings": [*map(finding_view, summary.findings)],
        "sections": [section_view(one) for one in sections if not one.workings],
        "workings": [section_view(one) for one in sections if one.workings],
    }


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
