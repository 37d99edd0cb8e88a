"""A chart as the numbers that the page draws."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.chunks import sample_indices
from steadfit.report.chart import Chart, Series
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, colour, label

# A browser moves this many points without a stutter. Beyond them it gets a sample, and one point
# from each cell of a grid, so that a reading that stands alone is always there to be clicked.
_MOST_POINTS, _CELLS = 2000, 40
_LONGEST_LABEL = 70


def chart_view(chart: Chart, causes: pd.Series) -> dict[str, Any]:
    alone, scales = len(chart.series) == 1, (chart.x_scale, chart.y_scale)
    total = sum(len(one.x) for one in chart.series)
    series = []
    for number, one in enumerate(chart.series):
        view = _points(_table(one), scales, len(one.x) / max(total, 1))
        view |= {"name": label(one.name), "colour": INK if alone else colour(number)}
        if trace := one.trace:
            curve = {name: _listed(values.T) for name, values in vars(trace).items()}
            view["curve"] = curve | {"colour": BLUE if alone else colour(number)}
        series.append(view)
    aside = (
        _left_out(pd.concat(map(_table, chart.left_out)), causes, scales)
        if chart.left_out
        else None
    )
    whole = _view(chart.column, chart.x_name, chart.y_name, scales, series, aside, total)
    if not chart.series[0].readings.residual_label:
        del series[0]["residual"], series[0]["outlying"]
        return whole
    return whole | {
        "residual_name": chart.series[0].readings.residual_label,
        "n_series": chart.count,
    }


def _view(
    column: str | None, x: str, y: str, scales: Any, series: Any, aside: Any, total: int
) -> dict[str, Any]:
    axes = {
        key: {"name": label(name, _LONGEST_LABEL), **vars(scale)}
        for key, name, scale in zip("xy", (x, y), scales, strict=True)
    }
    return {"column": column, **axes, "series": series, "left_out": aside, "n_points": total}


def _table(one: Series) -> pd.DataFrame:
    own = one.readings
    columns = {"x": one.x, "y": own.y, "side": own.sides, "residual": own.residuals}
    return pd.DataFrame(columns | {"outlying": own.outlying}, own.frame.index)


def _left_out(
    points: pd.DataFrame, causes: pd.Series, scales: tuple[Scale, Scale]
) -> dict[str, Any]:
    return _points(points[["x", "y"]].assign(cause=causes.loc[points.index].to_numpy()), scales, 1)


def _points(points: pd.DataFrame, scales: tuple[Scale, Scale], share: float) -> dict[str, Any]:
    """`share` is the part of the page's points that these may take."""
    if len(points) > (most := max(int(_MOST_POINTS * share), 1)):
        across, up = (_cell(points[n].to_numpy(), s) for n, s in zip("xy", scales, strict=True))
        lone = np.flatnonzero(~pd.Series(across * (_CELLS + 1) + up).duplicated())
        points = points.take(np.union1d(lone, sample_indices(len(points), most, 0)))
    columns = points.assign(row=points.index + 1).items()
    return {name: _listed(values.to_numpy()) for name, values in columns}


def _listed(values: np.ndarray) -> list[Any]:
    """With None for what JSON has no number for."""
    return list(np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist())


def _cell(values: np.ndarray, scale: Scale) -> np.ndarray:
    return np.searchsorted(scale.grid(_CELLS)[-_CELLS:], values)
