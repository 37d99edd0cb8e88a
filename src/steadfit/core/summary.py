"""A model's summary, as plain data from which text, JSON and HTML are rendered."""

import html
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rich.cells import cell_len

from steadfit.core.findings import Finding, warnings_first
from steadfit.core.text import counted, number, printable, with_uncertainty

TEXT_WIDTH = 100


@dataclass(frozen=True)
class Estimate:
    """A value that is shown rounded to its standard error."""

    value: float
    error: float


Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Facts:
    """A section of a summary that lists labelled values, such as "RMSE" and its figure."""

    title: str
    items: Mapping[str, Cell]
    #: Whether it tells how the answer was reached. A terminal shows that only under --verbose, and
    #: a report at its end.
    workings: bool = False
    #: Whether a plot shows all of it, so that a report need not.
    plotted: bool = False


@dataclass(frozen=True)
class Grid:
    """A table in a summary. Text shows `screen_rows` rows (0 hides it), and HTML `page_rows`."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    screen_rows: int = 12
    page_rows: int = 400
    #: Rows beyond `rows` that are only counted, as no page would show them.
    more_rows: int = 0
    #: Whether it tells how the answer was reached, as for `Facts`.
    workings: bool = False


Section = Facts | Grid


class Summary(dict[str, Any]):
    """A dict of plain data, fit for JSON, which displays as text or as HTML.

    It opens with the `answer`: what the user asked, in a plain sentence or two and in their units.
    The `title` names the model, and the sections give the figures.
    """

    answer = ""  # A summary that was pickled before version 0.2 has none.

    def __init__(
        self,
        title: str,
        findings: Iterable[Finding],
        data: Mapping[str, Any],
        sections: Sequence[Section],
        answer: str = "",
    ) -> None:
        self.title, self.answer = title, answer
        self.findings = warnings_first(findings)
        self.sections = list(sections)
        super().__init__({"answer": answer} if answer else {}, **plain(data))
        self["findings"] = plain([finding.as_dict() for finding in self.findings])

    @property
    def opening(self) -> str:
        """Return the answer, and a pointer to the warnings if there are any."""
        count = sum(finding.severity == "warning" for finding in self.findings)
        if not (self.answer and count):
            return self.answer
        return f"{self.answer} Read the warning{'s' * (count > 1)} before you rely on this."

    def extended(
        self,
        findings: Iterable[Finding] = (),
        data: Mapping[str, Any] | None = None,
        sections: Sequence[Section] = (),
    ) -> "Summary":
        """Return a copy with more findings, data and sections."""
        return Summary(
            self.title,
            [*self.findings, *findings],
            {**self, **(data or {})},
            [*self.sections, *sections],
            self.answer,
        )

    def reworded(self, reword: Callable[[Finding], Finding]) -> "Summary":
        """Return a copy of the summary with `reword` applied to each note and warning."""
        return Summary(self.title, map(reword, self.findings), self, self.sections, self.answer)

    def text(self, width: int = TEXT_WIDTH, verbose: bool = False) -> str:
        """Render the summary as text. `verbose` adds the sections on how the answer was reached.

        The findings come last, where the eye rests in a terminal.
        """
        sections = [one for one in self._workings_last() if verbose or not one.workings]
        findings = [
            textwrap.fill(str(finding), width, subsequent_indent="  ", break_on_hyphens=False)
            for finding in self.findings
        ]
        blocks = [
            textwrap.fill(printable(self.opening), width, break_on_hyphens=False),
            printable(self.title),
            *(_section_text(section, width) for section in sections),
            "\n".join(findings) or "No findings.",
        ]
        return "\n\n".join(filter(None, blocks))

    def _workings_last(self) -> list[Section]:
        return sorted(self.sections, key=lambda section: section.workings)

    def __repr__(self) -> str:
        return self.text()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text())

    def _repr_html_(self) -> str:
        findings = "".join(
            f"<li><b>{finding.severity}</b>: {_escaped(finding.message)}</li>"
            for finding in self.findings
        )
        sections = "".join(map(section_html, self._workings_last()))
        heading = f"<h3>{_escaped(self.title)}</h3><p>{_escaped(self.opening)}</p>"
        return f"<div>{heading}<ul>{findings}</ul>{sections}</div>"


def plain(value: Any) -> Any:
    """Return the value in JSON's own types. A number that is not finite becomes None."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def cell_text(cell: Cell) -> str:
    """Format a summary's value for display: rounded, as `value ± error`, or as yes or no."""
    if cell is None:
        return ""
    if isinstance(cell, Estimate):
        return with_uncertainty(cell.value, cell.error)
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, Integral):
        return f"{cell:,}"
    return number(float(cell)) if isinstance(cell, Real) else printable(str(cell))


def section_html(section: Section) -> str:
    """Return a section as an HTML fragment, in which all text is escaped."""
    if isinstance(section, Facts):
        head, rest = "", ""
        body = "".join(
            f"<tr><th>{_escaped(label)}</th><td>{_escaped(value)}</td></tr>"
            for label, value in section.items.items()
        )
    else:
        head = f"<thead>{_row_html('th', section.columns)}</thead>"
        body = "".join(_row_html("td", row) for row in section.rows[: section.page_rows])
        rest = "".join(f"<p>{line}</p>" for line in _left_out(section, section.page_rows))
    title = f"<h4>{_escaped(section.title)}</h4>" if section.title else ""
    kind = type(section).__name__.lower()
    return f'{title}<table class="{kind}">{head}<tbody>{body}</tbody></table>{rest}'


def _escaped(cell: Cell) -> str:
    # The span stops a notebook from typesetting what lies between two dollar signs.
    return html.escape(cell_text(cell)).replace("$", "<span>$</span>")


def _row_html(tag: str, cells: Sequence[Cell]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in cells) + "</tr>"


def _left_out(grid: Grid, shown: int) -> list[str]:
    rest = max(len(grid.rows) - shown, 0) + grid.more_rows
    return [f"... and {counted(rest, 'more row')}"] if rest > 0 else []


def _section_text(section: Section, width: int) -> str:
    if isinstance(section, Facts):
        lines = _facts_lines(section, width - 2)
    else:
        lines = _grid_lines(section, width - 2) if section.rows and section.screen_rows else []
    if not lines:
        return ""
    title = [printable(section.title)] if section.title else []
    return "\n".join([*title, *(f"  {line}".rstrip() for line in lines)])


def _facts_lines(facts: Facts, width: int) -> list[str]:
    """Return facts side by side, so that a dozen of them take two or three lines."""
    lines: list[str] = []
    for label, value in facts.items.items():
        fact = f"{printable(label)}: {cell_text(value)}"
        if lines and cell_len(lines[-1]) + 3 + cell_len(fact) <= width:
            lines[-1] += f"   {fact}"
        else:
            lines += textwrap.wrap(fact, width, subsequent_indent="  ", break_long_words=False)
    return lines


def _grid_lines(grid: Grid, width: int) -> list[str]:
    rows = grid.rows[: grid.screen_rows]
    lines = [""] * (len(rows) + 1)
    rest = _left_out(grid, grid.screen_rows)
    for index, name in enumerate(grid.columns):
        column = _aligned(name, [row[index] for row in rows])
        if index > 1 and cell_len(lines[0] + column[0]) > width:
            hidden = counted(len(grid.columns) - index, "more column")
            return [*lines, *rest, f"... and {hidden}, which the JSON and the report give"]
        lines = [f"{line}{cell}  " for line, cell in zip(lines, column, strict=True)]
    return [*lines, *rest]


def _aligned(name: str, cells: Sequence[Cell]) -> list[str]:
    """Return a column padded to one width: words to the left, numbers to the right."""
    texts = [printable(name), *map(cell_text, cells)]
    widest = max(map(cell_len, texts))
    if any(isinstance(cell, str) for cell in cells):
        return [text + " " * (widest - cell_len(text)) for text in texts]
    return [" " * (widest - cell_len(text)) + text for text in texts]
