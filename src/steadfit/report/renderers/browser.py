"""A chart as the JSON that the app's page draws with Plotly."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.chunks import sample_indices
from steadfit.formula.readings import Readings
from steadfit.report.chart import Chart, Series
from steadfit.report.scales import Scale
from steadfit.report.style import LONGEST_AXIS_LABEL, label

# A browser moves this many points without a stutter. Beyond them it gets a sample, and one point
# from each cell of a grid, so that a reading that stands alone is always there to be clicked.
_MAX_POINTS, _CELLS = 2000, 40


def chart_view(chart: Chart, causes: pd.Series) -> dict[str, Any]:
    """Return a chart in JSON's types. `causes` codes why each row was left out, by row label."""
    view = {
        "kind": chart.kind,
        "column": chart.column,
        "x_choices": list(chart.x_choices),
        "legend_title": label(chart.legend_title),
        "n_series": chart.n_series,
        "n_groups": chart.n_groups,
        "x": {"name": label(chart.x_name, LONGEST_AXIS_LABEL), **vars(chart.x_scale)},
        "y": {"name": label(chart.y_name, LONGEST_AXIS_LABEL), **vars(chart.y_scale)},
        "y_ticks": dict(chart.y_ticks),
        "series": [_series_view(chart, one) for one in chart.series],
        "left_out": None,
        "n_points": chart.n_readings,
    }
    if chart.left_out:
        points = pd.concat([_points(chart, one) for one in chart.left_out])
        points["cause"] = causes.loc[points.index].to_numpy()
        view["left_out"] = _points_view(chart, points, _MAX_POINTS)
    if chart.residual_name:
        view["residual_name"] = label(chart.residual_name)
    return view


def _series_view(chart: Chart, series: Series) -> dict[str, Any]:
    readings = series.readings
    marks = {"side": readings.sides}
    if chart.residual_name:
        marks |= {"residual": readings.residuals, "outlying": readings.outlying}
    points = _points(chart, readings, **marks)
    view = _points_view(chart, points, _MAX_POINTS * len(readings) // max(chart.n_readings, 1))
    if series.trace:
        curve = {name: _json_list(values.T) for name, values in series.trace._asdict().items()}
        view["curve"] = curve | {"colour": series.curve_colour}
    if typical := series.population:
        view["population"] = {"x": _json_list(typical.x), "y": _json_list(typical.y)}
    return view | {"name": label(series.name), "colour": series.colour}


def _points(chart: Chart, readings: Readings, **marks: np.ndarray) -> pd.DataFrame:
    columns = {"x": readings.x(chart.column), "y": readings.y, **marks}
    return pd.DataFrame(columns, readings.inputs.index, copy=False)


def _points_view(chart: Chart, points: pd.DataFrame, most: int) -> dict[str, Any]:
    """Return a chart's points as JSON lists by column, with row numbers counted from 1.

    Beyond `most` points, a sample is kept, plus a point in each grid cell so that outliers show.
    """
    if len(points) > most:
        across = _grid_cells(chart.x_scale, points["x"])
        up = _grid_cells(chart.y_scale, points["y"])
        one_a_cell = np.flatnonzero(~pd.Series(across * (_CELLS + 1) + up).duplicated())
        points = points.take(np.union1d(one_a_cell, sample_indices(len(points), max(most, 1), 0)))
    columns = points.assign(row=points.index + 1).items()
    return {str(name): _json_list(values.to_numpy()) for name, values in columns}


def _grid_cells(scale: Scale, values: pd.Series) -> np.ndarray:
    """Bin values along one axis, for the grid by which a crowded plot is thinned."""
    return np.ceil((_CELLS - 1) * scale.fractions(values.to_numpy()))


def _json_list(values: np.ndarray) -> list[Any]:
    """Return the values as a list, with None for those that JSON has no number for."""
    return list(np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist())
