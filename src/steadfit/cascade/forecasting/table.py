"""A forecast for some horizon, as the result that the command, the app and a report show."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadfit.cascade.forecasting.future import Future, time_texts
from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import labels
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.summary import Facts, Grid, Section, Summary
from steadfit.core.text import counted

# More rows on a page would push the plot out of sight.
_PAGE_ROWS = 24


@dataclass(frozen=True)
class ForecastTable:
    """Holds what a `model` forecasts, with its warnings, for a caller that shows them itself."""

    model: Any
    horizon: int
    level: float
    #: The rows that were predicted, with dates for times.
    rows: pd.DataFrame
    #: Their keys, their times as the user writes them, the predictions and the two bounds.
    table: pd.DataFrame
    findings: list[Finding]

    def summary(self) -> Summary:
        """Return the model's summary, with the forecast before the rest."""
        return self._summary

    @cached_property
    def _summary(self) -> Summary:
        known: Future = self.model.future
        own, table = self.model.summary(), self.table
        times, count = time_texts(table[known.time]), len(table) // self.horizon
        steps = counted(self.horizon, known.calendar.step_name)
        span = " to ".join(dict.fromkeys([times[0], times[-1]]))
        whose = f" of {counted(count, 'series', 'series')}" if known.keys else ""
        answer = f"{own.answer} Here is the forecast{whose} for {steps}, {span}."
        table = table.assign(**{known.time: times})
        shown = table[:_PAGE_ROWS]
        shown = shown.assign(**{key: labels(shown[key]).fillna("") for key in known.keys})
        title = f"Forecast, with {100 * self.level:g}% intervals"
        cells = shown.to_numpy(object).tolist()
        grid = Grid(title, list(table), cells, more_rows=len(table) - len(shown))
        filled = {
            "as constant in a series": [n for n in known.series if n not in table],
            "from the time": [rule.name for rule in known.rules],
        }
        facts = Facts("Columns filled in", {how: ", ".join(n) for how, n in filled.items() if n})
        data = {**own, "rows": table.to_dict("records")}
        sections: list[Section] = [grid, *([facts] if facts.items else []), *own.sections]
        findings = [*own.findings, *self.findings]
        if (reach := own.get("forecast", {}).get("reach", self.horizon)) < self.horizon:
            tested = counted(reach, known.calendar.step_name)
            message = f"Forecasts were tested only up to {tested} ahead. Trust later ones less, or "
            message += "shorten " + setting("horizon") + "."
            findings.append(note("beyond_tests", message))
        return Summary(own.title, findings, data, sections, answer)
