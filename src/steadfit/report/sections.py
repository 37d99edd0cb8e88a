"""Where each section of a summary stands on the page, and how a wide table is made to fit."""

from collections.abc import Iterable
from dataclasses import replace

from rich.cells import cell_len

from steadfit.core.summary import Grid, Section, cell_text

# A longer table goes below the plots, so that they are not pushed out of sight.
_LEADING_ROWS = 12
# The characters that fit across a printed page, and the gap between columns.
_PAGE_WIDTH, _GAP = 112, 3
# A table shows fewer rows if it would have more cells than this, which keeps the page small.
_MAX_CELLS = 20_000


def split_sections(
    own: Iterable[Section], extra: Iterable[Section]
) -> tuple[list[Section], list[Section], list[Section]]:
    """Return the results above the plots, the details below them, and the workings at the end.

    `own` are the summary's sections. The `extra` ones are never results.
    """
    results: list[Section] = []
    details: list[Section] = []
    workings: list[Section] = []
    for section in extra:
        (workings if section.workings else details).extend(_page_blocks(section))
    for section in own:
        blocks = _page_blocks(section)
        lines = (len(section.rows) + 1) * len(blocks) if isinstance(section, Grid) else 0
        place = details if lines > _LEADING_ROWS + 1 else results
        (workings if section.workings else place).extend(blocks)
    return results, details, workings


def _page_blocks(section: Section) -> list[Section]:
    """Return what the page shows of a section: nothing if it is empty or a plot repeats it."""
    if isinstance(section, Grid):
        return [*_split_grid(section)] if section.rows else []
    return [section] if section.items and not section.plotted else []


def _split_grid(grid: Grid) -> list[Grid]:
    """Split a table into tables that each fit the page's width, and repeat the first column."""
    shown = min(grid.page_rows, max(1, _MAX_CELLS // len(grid.columns)))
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
