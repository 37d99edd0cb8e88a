"""Forecasts by statsforecast, for `cascade_forecasts.py`, which runs this in its interpreter.

python benchmarks/forecast_peers.py MODEL SEASON HORIZON JOBS HISTORY.csv FORECASTS.csv
"""

import sys
import time
import warnings

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import MSTL, AutoARIMA, AutoETS, AutoTheta

# A seasonal ARIMA with a longer season takes minutes, so the season is first taken out by STL.
LONGEST_ARIMA_SEASON = 12


def peer(name, season):
    if name != "AutoARIMA":
        return {"AutoETS": AutoETS, "AutoTheta": AutoTheta}[name](season_length=season)
    if season > LONGEST_ARIMA_SEASON:
        return MSTL(season, trend_forecaster=AutoARIMA(approximation=True), alias=name)
    return AutoARIMA(season_length=season, approximation=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, season, horizon, jobs, source, target = sys.argv[1:]
    history, began = pd.read_csv(source), time.perf_counter()
    models = StatsForecast([peer(name, int(season))], freq=1, n_jobs=int(jobs))
    forecasts = models.forecast(df=history, h=int(horizon)).rename(columns={name: "forecast"})
    forecasts.assign(seconds=time.perf_counter() - began).to_csv(target, index=False)
