"""Where each section of a summary stands on the page, and how a wide table is made to fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rich.cells import cell_len

from steadfit.core.summary import Facts, Grid, Section, cell_text

# A longer table goes below the plots, so that they are not pushed out of sight.
_LEADING_ROWS = 12
# So do the sections that a plot repeats.
_PLOTTED = ("Layers", "Input nodes", "Importance", "Score by", "Columns that explain")
# The characters that fit across a printed page, and the gap between columns.
_PAGE_WIDTH, _GAP = 112, 3
# A table shows fewer rows if it would have more cells than this, which keeps the page small.
_MOST_CELLS = 20_000


@dataclass(frozen=True)
class Arrangement:
    """The sections above the plots, and those below."""

    leading: list[Section]
    details: list[Section]


def arranged(own: Iterable[Section], extra: Iterable[Section]) -> Arrangement:
    """`own` are the summary's sections. The `extra` ones open the details."""
    leading: list[Section] = []
    details = [piece for section in extra for piece in _pieces(section)]
    for section in own:
        pieces = _pieces(section)
        (leading if _leads(section, len(pieces)) else details).extend(pieces)
    return Arrangement(leading, details)


def _leads(section: Section, pieces: int) -> bool:
    if section.title.startswith(_PLOTTED):
        return False
    if isinstance(section, Facts):
        return not section.workings
    return not section.workings and (len(section.rows) + 1) * pieces <= _LEADING_ROWS + 1


def _pieces(section: Section) -> list[Section]:
    if isinstance(section, Grid):
        return [*_narrow_grids(section)] if section.rows else []
    # The page's heading says how the file was read, and a plot has all of its own facts.
    repeated = list(section.items) in ([], ["Read"]) or section.title.startswith(_PLOTTED)
    return [] if repeated else [section]


def _narrow_grids(grid: Grid) -> list[Grid]:
    """Tables that each fit the page's width, and each repeat the first column."""
    shown = min(grid.page_rows, max(1, _MOST_CELLS // len(grid.columns)))
    widths = [
        _GAP + max(cell_len(cell_text(cell)) for cell in column)
        for column in zip(grid.columns, *grid.rows[:shown], strict=False)
    ]
    blocks = [[0]]
    for position in range(1, len(widths)):
        if blocks[-1][1:] and sum(widths[i] for i in [*blocks[-1], position]) > _PAGE_WIDTH:
            blocks.append([0])
        blocks[-1].append(position)
    return [
        replace(
            grid,
            title="" if number else grid.title,
            columns=[grid.columns[i] for i in block],
            rows=[[row[i] for i in block] for row in grid.rows],
            page_rows=shown,
        )
        for number, block in enumerate(blocks)
    ]
