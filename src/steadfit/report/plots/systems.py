"""The plots of a model that has several responses, or that follows a course in time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import numbers
from steadfit.formula.language.processes import ImplicitRoot, columns_in
from steadfit.report import drawing
from steadfit.report.curves import Trace, draw_curve, draw_readings, mark_bounds, reading_scale
from steadfit.report.drawing import Plot, dots
from steadfit.report.readings import Readings
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, MUTED, colour, label

_MOST_PANELS, _MOST_GROUPS = 12, 8
_CURVE_POINTS = 600


def is_drawn_by_response(model: Any) -> bool:
    equation = model.fitted.spec.equation
    return bool(equation.responses) or any(
        not isinstance(p, ImplicitRoot) for p in equation.processes
    )


@dataclass(frozen=True)
class DrawnResponse:
    """The model as one of this response alone."""

    model: Any
    readings: Readings | None

    @property
    def name(self) -> str:
        return label(self.model.fitted.spec.equation.target, 28)

    @cached_property
    def along(self) -> str | None:
        """The column that the response is drawn along, if there is just one."""
        equation = self.model.fitted.spec.equation
        names = [
            p.along for p in equation.processes if not isinstance(p, ImplicitRoot)
        ] or equation.own_columns
        return names[0] if len(set(names)) == 1 else None

    def rows_of(self, group: int) -> Readings | None:
        if not self.readings:
            return None
        own = self.model.fitted.groups_of(self.readings.frame) == group
        return self.readings.take(np.flatnonzero(own)).shown()

    def trace(self, group: int, key: Mapping[str, Any], along: str) -> Trace | None:
        """On a fine grid, beside the table's own rows where those hold inputs or doses."""
        fit, own = self.model.fitted, self.rows_of(group)
        spec, ranges = (
            fit.spec,
            dict(zip(fit.spec.curve.columns, fit.fits.ranges[group], strict=True)),
        )
        scale = Scale.of(own.x(along)) if own else Scale(*ranges[along])
        grid, rates = scale.grid(_CURVE_POINTS), spec.equation.rates
        if set(spec.equation.own_columns) == {along}:
            return Trace.of(
                self.model, along, grid, {**key, **{n: r[0] for n, r in ranges.items()}}
            )
        if not own:
            return None
        rows = own.whole[(fit.groups_of(own.whole) == group) & own.whole[along].notna().to_numpy()]
        if rates and set(columns_in(spec.equation.right, spec.equation.left)) <= {along}:
            rows = rows.assign(**{name: numbers(rows[name]) for name in ranges})
            rows = pd.concat([rows, pd.DataFrame({**key, along: grid})], ignore_index=True)
        return Trace.at(self.model, along, rows)


def response_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    fit, views = model.fitted, model.by_response
    responses = [DrawnResponse(view, Readings.of(view, table, y)) for view in views[:_MOST_PANELS]]
    keys = getattr(fit, "keys", None)
    groups = [0] if keys is None else sorted(fit.worst_first[:_MOST_GROUPS])
    fits, fit_axes = drawing.panels(len(responses), 2, 4.3 if len(responses) == 1 else 3.0)
    misses, miss_axes = drawing.panels(len(responses), 2, 2.2)
    for response, axes, below in zip(responses, fit_axes, miss_axes, strict=True):
        for number, group in enumerate(groups):
            key = {} if keys is None else keys.frame.iloc[[group]].to_dict("records")[0]
            _draw(response, (axes, below), group, key, colour(number) if key else None)
    caption = (
        "The true curve should lie in the darker band, and 95% of readings in the lighter one."
    )
    if keys is not None:
        caption = "Each group's curve, with its 95% confidence band."
        caption += f" These are the worst {len(groups)} groups." * (len(groups) < len(keys))
        for figure in (fits, misses):
            _name_groups(figure, keys.names(groups))
    caption += f" These are the first {_MOST_PANELS} responses." * (len(views) > _MOST_PANELS)
    if any(axes.has_data() for axes in fit_axes):
        yield Plot("fit", "The fit", caption, fits)
    if any(response.readings for response in responses):
        caption = (
            "They should scatter evenly about zero. A wave means that the model lacks something."
        )
        yield Plot("residuals", "Residuals", caption, misses)


def _draw(
    response: DrawnResponse,
    panels: tuple[Axes, Axes],
    group: int,
    key: Mapping[str, Any],
    color: str | None,
) -> None:
    """One group of one response. It has a `color` only among others."""
    (axes, below), along, own = panels, response.along, response.rows_of(group)
    crowd = len(response.readings or ())
    if own and response.readings and along:
        for one in panels:
            Scale.of(response.readings.x(along)).apply(one, "x", most_ticks=6)
        reading_scale(response.readings.y).apply(axes, "y", most_ticks=6)
        draw_readings(axes, own.x(along), own, color or INK, crowd)
    elif own:
        drawing.agreement(axes, own.y, own.predicted, crowd)
    if own:
        below.axhline(0, color=MUTED, linewidth=0.8)
        places, exact = own.x(along) if along else own.predicted, own.sides == 0
        dots(below, places[exact], own.residuals[exact], color or INK, crowd)
        mark_bounds(below, places, own.residuals, own.sides, color or INK)
        below.set(xlabel=label(along or f"fitted {response.name}"), ylabel=own.residual_label)
        below.set_title(response.name, size=9)
    if along is None:
        axes.set(xlabel=f"actual {response.name}", ylabel=f"fitted {response.name}")
        return
    if response.model.fitted.fits.fitted[group] and (trace := response.trace(group, key, along)):
        draw_curve(axes, trace, color or BLUE, outer=color is None)
    axes.set(xlabel=label(along), ylabel=response.name)


def _name_groups(figure: Figure, names: list[str]) -> None:
    handles = [Line2D([], [], color=colour(number), marker="o") for number in range(len(names))]
    figure.legend(handles, [label(name, 20) for name in names], loc="outside right upper")
