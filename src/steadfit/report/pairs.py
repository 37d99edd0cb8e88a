"""A posterior's draws as a triangle of pairs, which is also called a corner plot."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import as_frame
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.report.drawing import draw_points, sample_rows
from steadfit.report.paper import figure_format, finish_figure
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, label, plot_style

_MAX_COLUMNS, _BINS = 8, 36
# The axes span these quantiles, as a few far draws would squeeze the rest into a corner.
_IN_VIEW = (0.001, 0.999)
_LOG_RATIO = 30  # Draws that crowd at one end and span this factor get a logarithmic axis.


def pairs_figure(draws: Any, path: PathLike | None = None) -> Figure:
    """Draw each pair of a posterior's quantities, below the histogram of each one.

    The lines on a histogram mark the median and the central 95% interval.

    Parameters
    ----------
    draws : DataFrame
        What `posterior` returns, or some of its columns. The first 8 that vary are drawn.
    path : str or path-like, optional
        A file to write, ending in .png, .svg or .pdf.

    Returns
    -------
    Figure
        A Matplotlib figure, which is not registered with pyplot.
    """
    if path is not None:
        figure_format(path)
    columns = {str(name): numbers(cells) for name, cells in as_frame(draws).items()}
    varying = [name for name, own in columns.items() if len(np.unique(own[~np.isnan(own)])) > 1]
    if not (names := varying[:_MAX_COLUMNS]):
        raise SteadfitError("The pairs need draws that vary, as `posterior` returns them.")
    values, size = [columns[name] for name in names], min(1.6 + 1.2 * len(names), 7.2)
    scales = [_scale(own) for own in values]
    with plot_style({"axes.grid": False, "xtick.labelsize": 7, "ytick.labelsize": 7}):
        figure = Figure((size, size), layout="constrained")
        grid = figure.subplots(len(names), len(names), sharex="col", squeeze=False)
        for at, (name, scale) in enumerate(zip(names, scales, strict=True)):
            _set_axis(grid[at, at], "x", scale)
            _draw_marginal(grid[at, at], values[at], scale)
            text, letters = label(name, 40), 9 if len(names) < 5 else 7
            if len(text) * len(names) > 80:
                text = text.replace("[", "\n[")
            grid[-1, at].set_xlabel(text, size=letters)
            grid[-1, at].tick_params("x", labelrotation=45 * (len(names) > 3))
            grid[at, 0].set_ylabel(text if at else "", size=letters)
        for across, down in combinations(range(len(names)), 2):
            grid[across, down].remove()
            axes, rows = grid[down, across], sample_rows(values[across], values[down])
            x, y = values[across][rows], values[down][rows]
            draw_points(axes, x, y, BLUE, len(x) * len(names), markersize=1.5, alpha=0.15)
            _set_axis(axes, "y", scales[down])
            axes.tick_params(labelleft=not across)
        if len(names) < len(varying):
            figure.suptitle(f"The first {len(names)} of {len(varying):,} quantities", size=8.5)
        figure.align_labels()
    return finish_figure(figure, path)


def _scale(values: np.ndarray) -> Scale:
    low, high = np.nanquantile(values, _IN_VIEW)
    in_view = values[(values >= low) & (values <= high)] if low < high else values
    return Scale.of(in_view, None if low > 0 else False, _LOG_RATIO)


def _set_axis(axes: Axes, which: Any, scale: Scale) -> None:
    axes.locator_params(which, nbins=4)
    scale.apply(axes, which, max_ticks=4)
    axes.set(**{f"{which}lim": (scale.low, scale.high)})


def _draw_marginal(axes: Axes, values: np.ndarray, scale: Scale) -> None:
    counts, edges = np.histogram(values, scale.grid(_BINS + 1))
    axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.45)
    for share, style in [(0.025, ":"), (0.5, "-"), (0.975, ":")]:
        axes.axvline(float(np.nanquantile(values, share)), color=INK, linewidth=0.8, ls=style)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
