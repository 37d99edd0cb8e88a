"""Forecasting a horizon, with a model that was just fitted or with one that was saved."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings.fields import SettingTexts, parse_settings
from steadfit.workflow.files import STANDARD_STREAM
from steadfit.workflow.read import Data, read_data
from steadfit.workflow.settings import Outputs
from steadfit.workflow.tasks import Applying, Forecasting

if TYPE_CHECKING:
    from steadfit.cascade.forecasting.table import ForecastTable

# The flags for reading the main table that also suit a table of future values.
_SHARED_READING = ("date_order", "missing")


def require_forecaster(model: Any, asking: str) -> None:
    if not hasattr(model, "forecast_table"):
        needs = " needs a cascade that predicts a number, and was fitted with "
        raise SteadfitError(asking + needs + setting("time") + ".")


def forecast_of(model: Any, data: Data | None, texts: SettingTexts) -> "ForecastTable":
    """Return the forecast that the settings ask for. `data` shows how to write its times."""
    if (source := Forecasting.parse(texts).future) is None:
        return _forecast(model, None, data, texts)
    reading = {name: texts[name] for name in _SHARED_READING if name in texts}
    with read_data([source], reading) as future:
        return _forecast(model, future.table.collect(), data or future, texts)


def forecast_saved(model: Any, source: str | None, texts: SettingTexts) -> "ForecastTable":
    """Return a saved model's forecast. The table `source`, if any, has its future values."""
    if clash := [name for name in Applying.declared() if texts.get(name)]:
        raise SteadfitError(setting(clash[0]) + " cannot go with " + setting("horizon") + ".")
    if source is None:
        return forecast_of(model, None, texts)
    if "future" in texts:
        raise SteadfitError("Give a table or " + setting("future") + ", not both.")
    with read_data([source], texts) as future:
        return _forecast(model, future.table.collect(), future, texts)


def _forecast(model: Any, future: Any, data: Data | None, texts: SettingTexts) -> "ForecastTable":
    require_forecaster(model, setting("horizon"))
    level = parse_settings(Outputs.only("level"), texts, None)
    made: ForecastTable = model.forecast_table(Forecasting.parse(texts).horizon, future, **level)
    time = model.future.time
    if not (data and data.file and data.table.in_memory and time in data.table.head):
        return made
    # The reader has turned a text file's times into dates, so their spelling is in its cells alone.
    read, times = data.table.head[time], made.table[time]
    cells = data.file.cells(Path(str(texts.get("out", STANDARD_STREAM)))).loc[read.index, time]
    if not (times.dtype.kind == read.dtype.kind == "M" and cells.dtype.kind == "O"):
        return made
    written = model.future.spelling.matching(cells, read).write(times)
    return replace(made, table=made.table.assign(**{time: written}))
