"""A chart as the numbers that the page draws."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.app.actions.formula_settings import ChosenRows
from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import censored_numbers
from steadfit.core.data.chunks import sample_indices
from steadfit.report.curves import reading_scale
from steadfit.report.paper.chart import Chart, Series, chosen_scale
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, colour, label

# A browser moves this many points without a stutter. Beyond them it gets a sample, and one point
# from each cell of a grid, so that a reading that stands alone is always there to be clicked.
_MOST_POINTS, _CELLS = 2000, 40
_LONGEST_LABEL = 70


def fit_view(chart: Chart, rows: ChosenRows) -> dict[str, Any]:
    alone, scales = len(chart.series) == 1, (chart.x_scale, chart.y_scale)
    total = sum(len(one.x) for one in chart.series)
    series = []
    for number, one in enumerate(chart.series):
        view = _points(_table(one), scales, len(one.x) / total)
        view |= {"name": label(one.name), "colour": INK if alone else colour(number)}
        if trace := one.trace:
            curve = {name: _listed(values.T) for name, values in vars(trace).items()}
            view["curve"] = curve | {"colour": BLUE if alone else colour(number)}
        series.append(view)
    aside = (
        _left_out(pd.concat(map(_table, chart.left_out)), rows, scales) if chart.left_out else None
    )
    return _view(chart.column, chart.x_name, chart.y_name, scales, series, aside, total) | {
        "residual_name": chart.series[0].readings.residual_label,
        "n_series": chart.count,
    }


def readings_view(
    rows: ChosenRows, x: str, y: str, log_x: bool | None, log_y: bool | None
) -> dict[str, Any]:
    """The readings alone, before there is a formula."""
    x, y = rows.data.column(x, "along x"), rows.data.column(y, "along y")

    def placed(frame: pd.DataFrame) -> pd.DataFrame:
        values, sides = censored_numbers(frame[y], {})
        columns = {"x": numbers(frame[x]), "y": values, "side": sides}
        return pd.DataFrame(columns, frame.index).dropna()

    kept, aside = placed(rows.data.table.head), placed(rows.left_out.rows)
    along, up = (np.concatenate([kept[name], aside[name]]) for name in "xy")
    scales = chosen_scale(along, log_x, Scale.of(along)), chosen_scale(up, log_y, reading_scale(up))
    series = [_points(kept, scales, 1) | {"name": "", "colour": INK}]
    return _view(x, x, y, scales, series, _left_out(aside, rows, scales), len(kept))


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
    points: pd.DataFrame, rows: ChosenRows, scales: tuple[Scale, Scale]
) -> dict[str, Any]:
    causes = rows.left_out.causes.loc[points.index].to_numpy()
    return _points(points[["x", "y"]].assign(cause=causes), scales, 1)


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
