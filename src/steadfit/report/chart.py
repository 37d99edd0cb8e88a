"""A fit's plot as plain numbers, from which the report, the paper's figure and the app all draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.censoring import ABOVE
from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.formula.life_view import LifeView, failed_shares, life_conditions
from steadfit.formula.plotting import FitView, Group, Response, Trace
from steadfit.formula.readings import Readings
from steadfit.report.scales import READINGS_RATIO, Scale, is_dilution_series
from steadfit.report.style import BLUE, INK, colour, marker

#: The most curves that can be told apart by their colours.
MAX_SERIES = 10
#: The most panels that are legible on a journal's page.
MAX_PANELS = 64
# The points that a chart's curves share, enough for a narrow peak, and the fewest for one curve.
_CURVE_POINTS, _MIN_CURVE_POINTS = 600, 150
# A longer list of groups is of no use to choose from.
_MAX_GROUP_NAMES = 200
_MAX_BANDS = 5  # On a probability plot, more would be a blur.
_LEAST_SHARE = 1e-7  # A smaller share of failures is zero, but for rounding.
_PERCENTAGES = (0.001, 0.01, 0.1, 1, 2, 5, 10, 20, 50, 80, 95, 99, 99.99)


@dataclass(frozen=True)
class Series:
    """One series of a chart: a response's observed points in one group, and any fitted curve."""

    name: str
    readings: Readings
    trace: Trace | None = None
    colour: str = INK
    curve_colour: str = BLUE
    marker: str = "o"
    #: The population's curve for the same doses and covariates, in a mixed model.
    population: Trace | None = None
    group: Group = Group()  # noqa: RUF009 (It is a tuple.)
    #: Its name without the group's: the response, if there are several, and the condition.
    key: str = ""


@dataclass(frozen=True)
class Chart:
    """Readings, curves and residuals on one pair of axes, as numbers that any library can draw."""

    #: The column along the horizontal axis, or None if the fitted values lie along it.
    column: str | None
    y_name: str
    x_scale: Scale
    y_scale: Scale
    series: list[Series]
    #: The readings that were left out of the fit, for each response that has some.
    left_out: Sequence[Readings] = ()
    #: What the residuals are called. It is empty if there is no fit.
    residual_name: str = ""
    #: The columns whose values name the series: those of the groups, and those of the conditions.
    by: Sequence[str] = ()
    conditions: Sequence[str] = ()
    #: How many series the fit has, of which `series` may hold only some.
    n_series: int = 1
    n_groups: int = 1
    n_responses: int = 1
    group_names: list[str] = field(default_factory=list)
    #: The columns that `x` can choose.
    x_choices: Sequence[str] = ()
    #: Only a "curve" has a column that the formula reads on its horizontal axis.
    kind: Literal["curve", "nyquist", "probability"] = "curve"
    #: For a Nyquist plot: the chart of the curves, which has the residuals.
    curves: "Chart | None" = None
    #: For a probability plot: where each label stands on the vertical axis.
    y_ticks: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Any,
        table: pd.DataFrame | None,
        y: np.ndarray | None = None,
        *,
        x: str | None = None,
        response: str | None = None,
        left_out: pd.DataFrame | None = None,
        log_x: bool | None = None,
        log_y: bool | None = None,
        for_panels: bool = False,
    ) -> Self:
        """Return the chart of a fitted formula: a series for each response, group and condition.

        Of many groups it has the worst few or, `for_panels`, a fair sample.
        """
        fit = FitView.of(model, table, y, x)
        named = {one.name: one for one in fit.responses}
        names = [find_column(response, named, "among the responses")] if response else named
        if not (responses := [named[name] for name in names if named[name].readings]):
            message = "A figure needs the readings, in the table or as " + setting("y") + "."
            raise SteadfitError(message)
        most = max(MAX_SERIES // len(responses), 1)
        groups = sorted(fit.typical_groups(MAX_PANELS) if for_panels else fit.worst_groups(most))
        excluded = list(filter(None, (one.left_out_readings(left_out) for one in responses)))
        chart = cls.of_responses(responses, groups, excluded, log_x=log_x, log_y=log_y)
        chart = replace(
            chart if for_panels else chart.legible(),
            n_series=len(chart.series) + len(responses) * (fit.n_groups - len(groups)),
            n_groups=fit.n_groups,
            group_names=[one.name for one in fit.first_groups(_MAX_GROUP_NAMES) if fit.is_grouped],
        )
        return (
            chart if x else chart.as_nyquist(responses) or chart.as_probability(responses) or chart
        )

    @classmethod
    def of_responses(
        cls,
        responses: Sequence[Response],
        groups: Sequence[Group],
        left_out: Sequence[Readings] = (),
        *,
        log_x: bool | None = None,
        log_y: bool | None = None,
        n_points: int = _CURVE_POINTS,
    ) -> Self:
        """Chart each curve of these responses and groups. `n_points` sets the resolution."""
        first, several = responses[0], len(responses) > 1
        column = first.column if all(one.column == first.column for one in responses) else None
        parts = [(one, own) for one in responses for group in groups for own in one.strata(group)]
        readings = [stratum.readings for _, stratum in parts]
        if log_x is None and column and not first.is_course:
            log_x = is_dilution_series([one.x(column) for one in readings]) or None
        if first.is_life:
            log_x, log_y = (log_x if column else log_x is not False), log_y is not False
        x_scale, y_scale = _scales([*readings, *left_out], column, log_x, log_y)
        # A time course may jump at each dose, which a coarse grid would blur.
        size = n_points if first.is_system else max(n_points // len(groups), _MIN_CURVE_POINTS)
        series = []
        for response, stratum in parts:
            group, own, trace, typical = stratum.group, stratum.readings, None, None
            if column:
                x = own.x(column) if own else response.fitted_range(group.number, column)
                trace, typical = response.traces(stratum, Scale.of(x, x_scale.is_log).grid(size))
            key = _joined(response.name * several, stratum.name)
            name = _joined(response.name * several, group.name, stratum.name)
            series.append(Series(name, own, trace, population=typical, group=group, key=key))
        return cls(
            column,
            _joined(*(one.name for one in responses)) if several else first.axis_name,
            x_scale,
            y_scale,
            _coloured(series, [one.name for one in series]),
            left_out,
            first.residual_name,
            first.by,
            first.conditions,
            n_series=len(series),
            n_responses=len(responses),
            x_choices=list(dict.fromkeys(name for one in responses for name in one.columns)),
        )

    @classmethod
    def of_residuals(cls, response: Response) -> Self:
        """Return the chart for a residual plot: all the response's rows as one series, no curve."""
        column, readings = response.column, response.readings
        log_x = is_dilution_series([readings.x(column)]) if column else response.is_life
        scales, series = _scales([readings], column, log_x or None), [Series("", readings)]
        return cls(column, response.name, *scales, series, residual_name=response.residual_name)

    @classmethod
    def of_readings(
        cls,
        table: pd.DataFrame,
        x: str,
        y: str,
        *,
        left_out: pd.DataFrame | None = None,
        log_x: bool | None = None,
        log_y: bool | None = None,
    ) -> Self:
        """Return the chart of two columns of a table, before there is a fit."""
        x, y = find_column(x, table, "along x"), find_column(y, table, "along y")
        both = (Readings.unfitted(one, one[y], {}) for one in (table, left_out) if one is not None)
        kept, *excluded = (one.take(~np.isnan(one.x(x) + one.y)) for one in both)
        return cls(x, y, *_scales([kept, *excluded], x, log_x, log_y), [Series("", kept)], excluded)

    def legible(self) -> Self:
        """Return the chart with only as many series as their colours tell apart."""
        return replace(self, series=self.series[:MAX_SERIES])

    def panels(self) -> dict[str, Self]:
        """Return a chart for each group, by its name, or for each series if there are no groups."""
        if not self.by:
            return {one.name: replace(self, series=_coloured([one], [""])) for one in self.series}
        named = [replace(one, name=one.key) for one in map(_without_bands, self.series)]
        series, panels = _coloured(named, [one.key for one in named]), {}
        for number, name in dict(one.group[:2] for one in series).items():
            own = [one for one in series if one.group.number == number]
            left_out = [one.take(one.groups == number) for one in self.left_out]
            panels[name] = replace(self, series=own, left_out=left_out, by=())
        return panels

    def as_nyquist(self, responses: Sequence[Response]) -> Self | None:
        """Return the imaginary response against the real one, or None if they are not such a pair.

        An imaginary part that is mostly negative, as an impedance's is, is drawn negated.
        """
        parts = {"".join(one.complex_parts): one for one in responses}
        if len(responses) != 2 or parts.keys() != {"real", "imag"} or self.column is None:
            return None
        real, imag = parts["real"], parts["imag"]
        sign, series = -1 if np.median(imag.readings.y) < 0 else 1, []
        named = {one.name: one for one in self.series}
        for name, up in named.items():
            rest = name.removeprefix(imag.name)
            if rest == name or not (across := named.get(real.name + rest)):
                continue
            rows = _row_labels(across.readings).get_indexer(_row_labels(up.readings))
            both, x = up.readings.take(rows >= 0), across.readings.y[rows[rows >= 0]]
            both = replace(both, inputs=both.inputs.assign(**{real.name: x}), y=sign * both.y)
            trace = None
            if across.trace and up.trace:
                y = np.interp(across.trace.x, up.trace.x, up.trace.y, np.nan, np.nan)
                trace = Trace.plain(across.trace.y, sign * y)
            key = up.key.removeprefix(imag.name).removeprefix(", ")
            series.append(Series(rest.removeprefix(", "), both, trace, group=up.group, key=key))
        if not any(one.readings for one in series):
            return None
        x_scale, y_scale = _scales([one.readings for one in series], real.name, False, False)
        return replace(
            self,
            column=real.name,
            y_name="−" * (sign < 0) + imag.name,
            x_scale=x_scale,
            y_scale=y_scale,
            series=_coloured(series, [one.name for one in series]),
            left_out=(),
            residual_name="",
            n_series=self.n_series // 2,
            n_responses=1,
            kind="nyquist",
            curves=self,
        )

    def as_probability(self, responses: Sequence[Response]) -> Self | None:
        """Return the probability plot of life data, or None for another fit."""
        (response, *others), name = responses, responses[0].name
        if others or not (response.is_life and response.readings):
            return None
        life, (columns, sets) = LifeView(response.fit), life_conditions(response)
        if is_pooled := not sets:
            name, sets = f"{name}, standardised", {"": life.standardised(response.readings)}
        found = {text: failed_shares(one.y, one.sides) for text, one in sets.items()}
        seen = np.concatenate(list(found.values()))
        seen = seen[(seen > _LEAST_SHARE) & (seen < 1 - _LEAST_SHARE)]
        ends = min(0.01, seen.min(initial=1) / 1.5), max(0.99, (1 + seen.max(initial=0)) / 2)
        shares = special.expit(np.linspace(special.logit(ends[0]), special.logit(ends[1]), 40))
        z, series = life.z(shares), []
        margin = z[-1] + 0.06 * np.ptp(z)  # Survivors have no share, and stand above the scale.
        for text, own in sets.items():
            survived = own.sides == ABOVE
            heights = np.where(survived, margin, life.z(np.clip(found[text], *ends)))
            points = replace(own, inputs=own.inputs.assign(**{name: own.y}), y=heights)
            trace = Trace.plain(np.exp(z), z) if is_pooled else life.line(own, shares)
            trace = Trace.plain(trace.x, trace.y) if len(sets) > _MAX_BANDS else trace
            series.append(Series(f"{text} ({(~survived).sum()}/{len(own)} failed)", points, trace))
        lines = [one.trace.x[np.isfinite(one.trace.y)] for one in series if one.trace]
        ticks = {f"{n:g}": float(life.z(np.array(n / 100))) for n in _PERCENTAGES}
        return type(self)(
            name,
            f"failed, % ({life.name} scale)",
            Scale.of(np.concatenate([*lines, *(one.y for one in sets.values())]), log=True),
            Scale(z[0], margin),
            _coloured(series, list(sets)),
            conditions=columns,
            group_names=self.group_names,
            x_choices=self.x_choices,
            kind="probability",
            y_ticks={text: at for text, at in ticks.items() if z[0] - 1e-6 < at < z[-1] + 1e-6},
        )

    @property
    def legend_title(self) -> str:
        title = _joined("/".join(self.by), "/".join(self.conditions))
        return f"response, {title}" if title and self.n_responses > 1 else title

    @property
    def x_name(self) -> str:
        return self.column or f"fitted {self.y_name}"

    @property
    def n_readings(self) -> int:
        return sum(len(one.readings) for one in self.series)


def _without_bands(series: Series) -> Series:
    """Return a subject's series without the bands that would hide its population's curve."""
    if series.population and series.trace:
        return replace(series, trace=Trace.plain(series.trace.x, series.trace.y))
    return series


def _row_labels(readings: Readings) -> pd.Index:
    """Return the rows' labels, each with a count that tells apart those that repeat."""
    labels = readings.inputs.index.to_flat_index().to_series()
    return pd.MultiIndex.from_arrays([labels.array, labels.groupby(level=0).cumcount().array])


def _joined(*names: str) -> str:
    return ", ".join(filter(None, names))


def _coloured(series: Sequence[Series], keys: Sequence[str]) -> list[Series]:
    """Return the series with a colour for each distinct key, or in ink if there is only one."""
    distinct = list(dict.fromkeys(keys))
    if len(distinct) == 1:
        return [replace(one, colour=INK, curve_colour=BLUE, marker=marker(0)) for one in series]
    return [
        replace(one, colour=colour(number), curve_colour=colour(number), marker=marker(number))
        for one, number in zip(series, map(distinct.index, keys), strict=True)
    ]


def _scales(
    readings: Sequence[Readings],
    column: str | None,
    log_x: bool | None = None,
    log_y: bool | None = None,
) -> tuple[Scale, Scale]:
    x = np.concatenate([one.x(column) for one in readings])
    y = np.concatenate([one.y for one in readings])
    if column:
        return Scale.of(x, log_x), Scale.of(y, log_y, READINGS_RATIO)
    # Fitted values share the readings' scale, so that a perfect fit is a straight line.
    both = np.concatenate([x, y])
    return Scale.of(both, log_x, READINGS_RATIO), Scale.of(both, log_y, READINGS_RATIO)
