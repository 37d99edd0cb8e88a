"""A formula's parameters as a rounded table, for LaTeX or a word processor."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.messages import WHERE, setting
from steadfit.core.settings import check_choice
from steadfit.core.summary import Cell, Estimate, Grid, cell_text
from steadfit.core.text import folded, quoted
from steadfit.report.contents import ReportContents

_FORMATS = {".tex": "latex", ".html": "html"}
_EXPONENT = re.compile(r"(?<=[\d)])e\+?(-?)0*(\d+)")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    # After the end of a row, LaTeX would take these two for its options.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "−": "$-$",
    "²": "$^2$",
}
# The Greek letters that LaTeX has commands for. The others look like Latin ones.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# A word processor keeps only the styles that stand on the cells themselves.
_RULE = "1px solid black"


def paper_table(model: Any, format: str = "latex") -> str:
    """Return a formula's parameters and derived quantities, each rounded to its standard error.

    Parameters
    ----------
    model : FormulaRegressor or GroupFits
        A fitted formula, of up to 400 groups.
    format : {"latex", "html"}, default "latex"
        LaTeX, which needs the package booktabs, or a page that a word processor opens or pastes.

    Returns
    -------
    str
        One table for each table of estimates in the model's summary.
    """
    check_choice(setting("format"), format, tuple(_FORMATS.values()))
    contents = ReportContents.of(model, None, None)
    if contents.kind not in ("formula", "groups"):
        raise SteadfitError("A table of parameters needs a fitted formula.")
    grids = [
        one for one in contents.summary.sections if isinstance(one, Grid) and _has_estimates(one)
    ]
    if long := next((grid for grid in grids if grid.more_rows), None):
        raise SteadfitError(
            f"A table for a paper holds up to {len(long.rows)} groups. Choose some with "
            + WHERE
            + "."
        )
    if format == "latex":
        return "\n".join(map(_latex_table, grids))
    return '<!DOCTYPE html>\n<meta charset="utf-8">\n' + "".join(map(_html_table, grids))


def table_format(path: PathLike) -> str:
    """Return "latex" or "html", as a file's name asks for."""
    if (format := _FORMATS.get(Path(path).suffix.lower())) is None:
        raise SteadfitError(
            f"Cannot tell what kind of table to write to {quoted(path)}. End its name with .tex, "
            "or with .html for a word processor."
        )
    return format


def write_paper_table(path: PathLike, model: Any) -> None:
    with atomic_write(path) as draft:
        draft.write_text(paper_table(model, table_format(path)), encoding="utf-8")


def _has_estimates(grid: Grid) -> bool:
    return any(isinstance(cell, Estimate) or cell == "fixed" for row in grid.rows for cell in row)


def _typeset(row: Sequence[Cell], escape: Callable[[str], str], power: str) -> list[str]:
    """Return a row's name, and its numbers with their signs and powers of ten set as in print."""
    name, *values = map(cell_text, row)
    cells = [escape(name)]
    for value in values:
        pieces = _EXPONENT.split(value)
        text = escape(pieces[0].replace("-", "−"))
        for sign, digits, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            text += power.format(sign + digits) + escape(rest.replace("-", "−"))
        cells.append(text)
    return cells


def _latex_table(grid: Grid) -> str:
    rows = [_typeset(row, _escape_latex, r"$\times 10^{{{}}}$") for row in grid.rows]
    head, *body = (
        " & ".join(row) + r" \\" for row in [list(map(_escape_latex, grid.columns)), *rows]
    )
    lines = [
        f"% {cell_text(grid.title)}",
        r"\begin{tabular}{l" + "r" * (len(grid.columns) - 1) + "}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(letter) or _greek_command(letter) for letter in cell_text(text))


def _greek_command(letter: str) -> str:
    if (plain := folded(letter)) not in set(_GREEK):
        return letter
    name = unicodedata.name(plain).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.title() if plain.isupper() else name}$"


def _html_table(grid: Grid) -> str:
    head = [html.escape(cell_text(name)) for name in grid.columns]
    *body, last = (_typeset(row, html.escape, " × 10<sup>{}</sup>") for row in grid.rows)
    rows = [
        _html_row("th", head, f"border-top:{_RULE};border-bottom:{_RULE}"),
        *(_html_row("td", row, "") for row in body),
        _html_row("td", last, f"border-bottom:{_RULE}"),
    ]
    title = html.escape(cell_text(grid.title))
    return f'<p>{title}</p>\n<table style="border-collapse:collapse">\n{"".join(rows)}</table>\n'


def _html_row(tag: str, cells: Sequence[str], rules: str) -> str:
    sides = ["left"] + ["right"] * (len(cells) - 1)
    texts = (
        f'<{tag} style="padding:2pt 8pt;text-align:{side};{rules}">{cell}</{tag}>'
        for side, cell in zip(sides, cells, strict=True)
    )
    return f"<tr>{''.join(texts)}</tr>\n"
