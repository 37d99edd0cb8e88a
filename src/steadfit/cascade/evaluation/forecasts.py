"""How a forecaster did from its rolling origins: its part of a fit's record, and its findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cascade.evaluation.diagnosis import wild_row
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.forecasting.blend import quantiles
from steadfit.cascade.forecasting.forecaster import TrainedForecaster
from steadfit.cascade.forecasting.future import series_names
from steadfit.cascade.forecasting.scales import in_units, toward_mean
from steadfit.cascade.forecasting.updates import first_place
from steadfit.cascade.training.stacking import average_similarity
from steadfit.core.compute.caching import cached_property
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, quoted

#: These findings of the cascade are about its own forecasts, which a forecaster replaces.
REPLACED_FINDINGS = ("no_signal", "trend_not_followed", "worse_than_naive", "wild_row")
# The last season must be better by this factor to be worth a warning, as it often is by luck.
_WORSE = 1.25
# An error of this share of the target's standard deviation does not matter.
_NEGLIGIBLE = 0.01
# Among fewer rows, one may hold most of the error by chance.
_OUTLIER_ROWS = 30


@dataclass(frozen=True)
class ForecastErrors:
    """Scores a forecaster's tests in the user's units. `oof` is the cascade of the same table."""

    trained: TrainedForecaster
    oof: OutOfFold

    @cached_property
    def forecasts(self) -> np.ndarray:
        tests, blend = self.trained.tests, self.trained.forecaster.blend
        return blend.forecasts(tests.nodes, tests.ahead, tests.spreads, tests.scales)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each test's target, its forecast, and those of the last season and of the mean so far."""
        _, rows, tests, _, period = self.trained
        values = pd.DataFrame(rows.panel(self.trained.forecaster.layout.n_series).T)
        latest = values.ffill()
        filled = values.groupby(values.index % period).ffill().fillna(latest).to_numpy()
        steps = tests.origins - (tests.origins - rows.steps[tests.rows]) % period
        naive = filled[np.maximum(steps, 0), tests.series]
        naive = np.where(np.isnan(naive), latest.values[tests.origins, tests.series], naive)
        means = (values.sum(axis=1).cumsum() / values.count(axis=1).cumsum()).to_numpy()
        columns = rows.y[tests.rows], self.floored(quantiles(self.forecasts)), naive
        table = pd.DataFrame(dict(zip(("actual", "forecast", "naive"), columns, strict=True)))
        return table.assign(mean=means[tests.origins])

    @cached_property
    def growth(self) -> float:
        """The factor by which errors will exceed the tests', as the series grow or shrink."""
        forecaster, _, tests, _, _ = self.trained
        sizes, shifts, powers, _ = tests.scales.T
        levels = forecaster.coming_levels()[tests.series]
        before = self.table.forecast.groupby([tests.series, tests.origins]).transform("mean")
        now, then = (np.maximum(own + sizes * shifts, 1e-6 * sizes) for own in (levels, before))
        squares = (self.table.forecast - self.table.actual) ** 2 + np.finfo(float).tiny
        return float(np.sqrt(np.average((now / then) ** (2 - 2 * powers), weights=squares)))

    def by_row(self) -> np.ndarray:
        """Return one forecast of each row, or NaN, from origins whose reaches do not overlap."""
        forecaster, rows, tests, _, _ = self.trained
        found, reached = np.full((len(rows.y), self.forecasts.shape[1]), np.nan), -1
        for origin in (origins := np.unique(tests.origins)):
            if origin == origins[-1] or origins[origins > origin][0] > reached:
                own = (tests.origins == origin) & np.isnan(found[tests.rows, 0])
                found[tests.rows[own]] = self.forecasts[own]
                reached = origin + forecaster.reach
        return found

    def record(self) -> dict[str, Any]:
        """Return the entries of the fit's record that replace the cascade's own."""
        forecaster, _, tests, _, period = self.trained
        key, layout, reach = self.oof.objective.key, forecaster.layout, forecaster.reach
        scores, mean, naive = (self._scores(self.table[c]) for c in ("forecast", "mean", "naive"))
        forecasts = self.floored(in_units(toward_mean(tests.nodes, tests.scales), tests.scales))
        similarities = average_similarity(tests.nodes - tests.actual[:, None])
        weights = forecaster.blend.shares(tests.ahead).mean(axis=0)
        nodes = [
            {"name": name, "weight": float(weight), key: self._scores(own)[key]}
            | {"similarity": float(similarity), "status": "kept"}
            for name, weight, own, similarity in zip(
                forecaster.names, weights, forecasts.T, similarities, strict=True
            )
        ]
        gain = 1 - scores[key] / mean[key] if mean[key] else np.nan
        layers = [("mean", mean[key], np.nan), ("blend", scores[key], gain)]
        until = layout.calendar.times(forecaster.latest.max(keepdims=True) + reach)[0]
        until = f"{until:.10g}" if not layout.calendar.has_dates else str(until)[:16]
        origins = counted(len(np.unique(tests.origins)), "origin")
        names = series_names(layout.series, layout.keys)
        by_series = self._mean_errors(tests.series, "series")
        return {
            "validation": f"{origins}, up to {counted(reach, layout.calendar.step_name)} ahead",
            "scores": scores,
            "baselines": {"mean": mean, "seasonal_naive": naive | {"period": period}},
            "layers": [{"name": n, key: e, "gain": g, "kept": True} for n, e, g in layers],
            "nodes": sorted(nodes, key=lambda node: -node["weight"]),
            "trend": None,
            "horizon": {
                "column": layout.time,
                "until": until.removesuffix(" 00:00"),
                "growth": self.growth,
            },
            "forecast": {
                "period": period,
                "reach": reach,
                "step": layout.calendar.step_name,
                "by_horizon": self._mean_errors(tests.ahead, "ahead"),
                "by_series": [own | {"name": names[own["series"]]} for own in by_series],
            },
        }

    def findings(self) -> Iterator[Finding]:
        layout = self.trained.forecaster.layout
        if layout.keys and not self.oof.data.keys:
            message = (
                f"Each {listed(layout.keys)} has one row at each {quoted(layout.time)}, so each "
                "was forecast as a series. To name the series yourself, give "
            ) + (setting("group") + ".")
            yield note("series_found", message, columns=layout.keys)
        yield from self._last_step_left_out()
        yield from self._wild_row()
        yield from self._worse_than_naive()

    def _last_step_left_out(self) -> Iterator[Finding]:
        data, unfinished = self.oof.data, self.trained.unfinished
        if not len(unfinished):
            return
        rows, step = data.frame.index[unfinished], self.trained.forecaster.layout.calendar.step_name
        name = f"{quoted(data.target)} in the last {step} ({first_place(data.frame, unfinished)})"
        if np.abs(data.y[unfinished]).max() > np.abs(np.delete(data.y, unfinished)).max():
            message = f"{name} is many times any before, and was left out. Check it."
            yield warning("wild_row", message, columns=[data.target], rows=rows)
            return
        message = (
            f"{name} is far below what the earlier ones lead to, so that {step} was taken to be "
            "unfinished and left out. Complete or remove it. If the drop is real, forecasts are "
            "too high until new rows show it."
        )
        yield warning("unfinished_period", message, columns=[data.target], rows=rows)

    def _wild_row(self) -> Iterator[Finding]:
        squares = (self._absolute_errors.forecast**2).groupby(self.trained.tests.rows).sum()
        negligible = len(self.table) * (_NEGLIGIBLE * self.table.actual.std()) ** 2
        if len(squares) >= _OUTLIER_ROWS and squares.sum() > negligible:
            yield from wild_row(self.oof.data, squares.index.to_numpy(), squares.to_numpy())

    def _worse_than_naive(self) -> Iterator[Finding]:
        layout, period = self.trained.forecaster.layout, self.trained.period
        # Early origins had not yet seen a season recur, as the final fit has.
        ours, naive = self._absolute_errors[self.trained.tests.origins >= 2 * period].mean()
        if ours > _WORSE * naive + _NEGLIGIBLE * self.table.actual.std():
            steps = f"{counted(period, layout.calendar.step_name)} of {quoted(layout.time)}"
            message = (
                f"Repeating the last {steps} forecasts better than the model does, with "
                f"{naive / ours:.0%} of its error. Use that."
            )
            yield warning("worse_than_naive", message, columns=[layout.time])

    @cached_property
    def _absolute_errors(self) -> pd.DataFrame:
        return self.table[["forecast", "naive"]].sub(self.table.actual, axis=0).abs()

    def floored(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(values, 0) if self.oof.truth.never_negative else values

    def _scores(self, predicted: Any) -> dict[str, float]:
        weights, actual = self.oof.data.weights, self.table.actual.to_numpy()
        weights = None if weights is None else weights[self.trained.tests.rows] / weights.max()
        predicted = np.asarray(predicted)
        if self.oof.objective.key == "log_rmse":
            predicted = np.maximum(predicted, actual.min() / 2)
        return self.oof.objective.scores(self.growth * actual, self.growth * predicted, weights)

    def _mean_errors(self, groups: np.ndarray, name: str) -> list[dict[str, Any]]:
        """Return each group's mean absolute error, the last season's, and its size and tests."""
        errors = self._absolute_errors.set_axis(["mae", "naive_mae"], axis=1)
        grouped = errors.assign(size=self.table.actual.abs()).groupby(groups)
        table = grouped.mean().assign(count=grouped.size()).rename_axis(name).reset_index()
        return list(table.to_dict("records"))
