"""The pieces that the plots are made of."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text

from steadfit.core.data.chunks import sample_indices
from steadfit.core.text import counted
from steadfit.report.names import PlotName
from steadfit.report.style import BLUE, INK, label

# In inches. A plot is as wide as the page's text, or half of that.
FULL, HALF = 8.6, 4.2
# More points than this add nothing that the eye can see.
MAX_POINTS = 20_000
# Beyond this many in a plot, points are drawn as an image, whose size does not grow with them.
_VECTOR_POINTS = 2500
_EXTREME_POINTS = 50


@dataclass(frozen=True)
class Plot:
    """A figure with its title and caption. `name` is its key in `figures`, and its file's stem."""

    name: PlotName
    title: str
    caption: str
    figure: Figure

    def __post_init__(self) -> None:
        # Names must not be read as mathematics, even when the figure is drawn in another style.
        for text in self.figure.findobj(Text):
            text.set_parse_math(False)

    @property
    def is_wide(self) -> bool:
        return bool(self.figure.get_figwidth() > HALF)


def prefix_titles(prefix: str, items: Iterable[Any]) -> list[Any]:
    """Return plots or sections with a prefix on each title, as in "Best formula: the fit"."""
    titles = ((one, f"{prefix}: {one.title[:1].lower()}{one.title[1:]}") for one in items)
    return [replace(one, title=title.removesuffix(": ")) for one, title in titles]


def new_figure(width: float = FULL, height: float = 3.4) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def new_panels(
    count: int,
    across: int = 3,
    height: float = 2.2,
    share_y: bool = False,
    width: float = FULL,
    share_x: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels, in rows that are `height` inches high."""
    rows = math.ceil(count / across)
    across = math.ceil(count / rows)
    figure = Figure((width, rows * height + 0.2), layout="constrained")
    grid = figure.subplots(rows, across, sharex=share_x, sharey=share_y, squeeze=False).ravel()
    for unused in grid[count:]:
        unused.remove()
    for axes in grid[max(count - across, 0) : count]:  # No panel lies below these.
        axes.tick_params(labelbottom=True)
    if across > 1 or width < FULL:
        for axes in grid[:count]:
            axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    return figure, list(grid[:count])


def sample_rows(*columns: np.ndarray) -> np.ndarray:
    """Return the positions of the rows to draw: a sample that keeps each column's extremes."""
    size = len(columns[0])
    if size <= MAX_POINTS:
        return np.arange(size)
    kept = [sample_indices(size, MAX_POINTS, 0)]
    for values in columns:
        for ordered in (values, -values):
            kept.append(np.argpartition(ordered, _EXTREME_POINTS)[:_EXTREME_POINTS])
    return np.unique(np.concatenate(kept))


def sampling_note(shown: int, total: int) -> str:
    """Return the sentence that a caption needs if only some rows are shown."""
    if shown >= total:
        return ""
    return f" Shown are {shown:,} of {counted(total, 'row')}: a sample, and the most extreme."


def draw_points(axes: Axes, x: Any, y: Any, color: str = INK, crowd: int = 0, **style: Any) -> Any:
    """Draw points, smaller and fainter as `crowd`, the figure's number of points, grows."""
    crowd = max(crowd, len(x))
    size = np.interp(np.log10(crowd + 1), [1.5, 4.3], [4.5, 2.0])
    alpha = float(np.interp(np.log10(crowd + 1), [1.7, 4.3], [0.85, 0.3]))
    look = {"marker": "o", "markersize": size, "alpha": alpha, "markeredgewidth": 0, **style}
    return axes.plot(x, y, ls="", color=color, rasterized=crowd > _VECTOR_POINTS, **look)[0]


def draw_rings(axes: Axes, x: Any, y: Any, color: str, text: str) -> None:
    axes.plot(x, y, "o", color=color, markersize=8, fillstyle="none", mew=0.9, label=text)


def add_legend_above(figure: Figure, axes: Axes) -> None:
    """Put the legend of these axes above the figure, with each label once."""
    entries = {text: handle for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        legend = figure.legend(
            entries.values(), entries, loc="outside upper left", ncols=5, columnspacing=1.2
        )
        for handle in filter(None, legend.legend_handles):
            handle.set_alpha(None)


def tick_times(axes: Axes, x: np.ndarray, max_ticks: int) -> None:
    """Give the horizontal axis a few short labels, if its positions `x` are dates."""
    if x.dtype.kind == "M":
        locator = AutoDateLocator(minticks=max_ticks // 2, maxticks=max_ticks + 2)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def label_rows(axes: Axes, names: Sequence[str], most: int = 24) -> None:
    """Name the positions 0, 1, 2... of the vertical axis, from the top down."""
    axes.set_yticks(range(len(names)), [label(name, most) for name in names], color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params("y", length=0)
    axes.grid(False, axis="y")


def draw_intervals(
    axes: Axes, values: Any, lower: Any, upper: Any, colours: Any = BLUE, in_view: Any = ...
) -> None:
    """Draw a forest plot: a row for each estimate, with a point on its confidence interval.

    The axis spans all estimates, and the intervals of the rows `in_view`. Other intervals are cut.
    """
    rows = np.arange(len(values))
    ends = np.concatenate([values, np.asarray(lower)[in_view], np.asarray(upper)[in_view]])
    axes.scatter(values, rows, 22, colours, zorder=3)
    if len(ends := ends[np.isfinite(ends)]):
        axes.update_datalim([(ends.min(), 0), (ends.max(), 0)])
        axes.autoscale_view()
    left, right = axes.get_xlim()
    axes.hlines(rows, np.clip(lower, left, right), np.clip(upper, left, right), colours, lw=1.4)
    axes.set_xlim(left, right)
