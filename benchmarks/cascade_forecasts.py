"""Forecasts of real series from several origins, beside the last season's and statsforecast's.

python benchmarks/cascade_forecasts.py --peer-python PYTHON [--tables tuning|kept-back|all|NAME ...]
python benchmarks/cascade_forecasts.py --peer-python PYTHON --speed

statsforecast needs an older pandas, so it runs in an interpreter of its own, which the variable
STATSFORECAST_PYTHON may also name. Its forecasts are made once, and kept in the folder `--cache`.
"""

import argparse
import hashlib
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from forecast_tables import KEPT_BACK, NAMES, STEPS, origins, step_of
from joblib import cpu_count

from steadfit import CascadeRegressor, FitWarning

PEERS = ("AutoETS", "AutoTheta", "AutoARIMA")
NAIVE = "last season"
SETS = {"all": NAMES, "kept-back": KEPT_BACK, "tuning": [n for n in NAMES if n not in KEPT_BACK]}


def filled(past, step):
    """Return the series as columns, with gaps interpolated, as the peers take none."""
    return past.pivot(index="time", columns="series", values="y").asfreq(step).interpolate()


def run_peer(peer, wide, season, horizon, options, jobs=1):
    """Return a peer's forecasts of each column, with their `step` and the `seconds` they took."""
    history = wide.reset_index(drop=True).rename_axis(index="ds", columns="unique_id")
    history = history.unstack().dropna().rename("y").reset_index()
    text = history.to_csv(index=False)
    key = hashlib.sha256(f"{season} {horizon} {jobs} {text}".encode()).hexdigest()[:16]
    if not (kept := options.cache / f"{peer}-{key}.csv").exists():
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder) / "history.csv").write_text(text)
            script = Path(__file__).with_name("forecast_peers.py")
            command = [options.peer_python, script, peer, season, horizon, jobs, source, kept]
            subprocess.run(list(map(str, command)), check=True)
    forecasts = pd.read_csv(kept)
    return forecasts.assign(step=forecasts.groupby("unique_id").cumcount() + 1)


def rival_forecasts(name, options):
    """Return the rows after every origin, with the forecasts of the peers and the last season."""
    season, horizon = STEPS[step_of(name)]
    wides, parts = {}, []
    for origin, (past, later) in enumerate(origins(name)):
        wides[origin] = wide = filled(past, step_of(name))
        slots = len(wide) - season + (later.step - 1) % season
        naive = wide.bfill().to_numpy()[slots, wide.columns.get_indexer(later.series)]
        parts.append(later.assign(origin=origin, **{NAIVE: naive}))
    rows = pd.concat(parts, ignore_index=True)
    every = pd.concat([wide.add_prefix(f"{origin} ") for origin, wide in wides.items()], axis=1)
    keys = pd.MultiIndex.from_arrays([rows.origin.astype(str) + " " + rows.series, rows.step])
    for peer in options.peers:
        forecasts = run_peer(peer, every, season, horizon, options).set_index(["unique_id", "step"])
        rows[peer] = forecasts.forecast.reindex(keys).to_numpy()
    return rows


def our_forecasts(name, effort):
    parts = []
    for past, later in origins(name):
        group = "series" if past.series.nunique() > 1 else None
        columns = [*filter(None, [group]), "time"]
        model = CascadeRegressor(effort, time="time", group=group).fit(past[columns], past.y)
        parts.append(model.predict_table(later[columns]))
    return pd.concat(parts, ignore_index=True)


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def measure(name, options):
    """Return our absolute error over each rival's, as a geometric mean over the series, and the
    share of the rows that 90% intervals cover in the first and last third of the horizon."""
    rows, began = rival_forecasts(name, options), time.process_time()
    rows = rows.join(our_forecasts(name, options.effort))
    rivals = [NAIVE, *options.peers]
    errors = rows[["prediction", *rivals]].sub(rows.y, axis=0).abs().groupby(rows.series).mean()
    covered = rows.y.between(rows.lower, rows.upper)
    third = np.ceil(3 * rows.step / STEPS[step_of(name)][1])
    return {
        **{rival: geometric_mean(errors.prediction / errors[rival]) for rival in rivals},
        "covered, first third": covered[third == 1].mean(),
        "covered, last third": covered[third == 3].mean(),
        "CPU seconds": time.process_time() - began,
    }


def accuracy(names, options):
    results = pd.DataFrame({name: measure(name, options) for name in names}).T
    ratios = results[[NAIVE, *options.peers]]
    overall = results.mean().to_dict() | geometric_mean(ratios).to_dict()
    print(pd.concat([results, pd.DataFrame(overall, ["mean"])]).round(3).to_string())
    worst = ratios.filter([NAIVE, "AutoETS"]).max(axis=1)
    print(f"worst against the better of the last season and AutoETS: {worst.max():.2f}")


def monthly_series(count, seed=0):
    """Return ten years of series that differ in size, trend, season and noise, as columns."""
    rng, month = np.random.default_rng(seed), np.arange(120)[:, None]
    walk = rng.normal(rng.normal(0, 0.004, count), 0.02, (120, count)).cumsum(axis=0)
    season = rng.uniform(0, 0.3, count) * np.sin(np.pi * month / 6 + rng.uniform(0, 7, count))
    noise = rng.normal(0, rng.uniform(0.02, 0.15, count), (120, count))
    values = np.exp(rng.normal(5, 2, count) + walk + season + noise)
    times = pd.date_range("2010-01", periods=120, freq="MS", name="time")
    return pd.DataFrame(values, times).add_prefix("s").rename_axis(columns="series")


def speed(options):
    """Print the time to fit and to forecast 18 months. The first, small run only compiles."""
    for count in (10, 1_000, 10_000):
        wide = monthly_series(count)
        table = wide.unstack().rename("y").reset_index()
        months = pd.date_range("2020-01", periods=18, freq="MS", name="time")
        later = pd.MultiIndex.from_product([wide.columns, months]).to_frame(index=False)
        began = time.perf_counter()
        CascadeRegressor(options.effort, time="time", group="series").fit(table, "y").predict(later)
        print(f"{count:,} series: {time.perf_counter() - began:.1f} s")
    peer = run_peer("AutoETS", monthly_series(1_000), 12, 18, options, cpu_count())
    print(f"AutoETS, 1,000 series: {peer.seconds[0]:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=os.environ.get("STATSFORECAST_PYTHON", "python"))
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "forecasts")
    parser.add_argument("--tables", nargs="+", default=["all"], choices=[*SETS, *NAMES])
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--effort", default="good")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", FitWarning)
    if options.speed:
        speed(options)
    else:
        accuracy([name for own in options.tables for name in SETS.get(own, [own])], options)
