"""Many small fits, from a DataFrame to the table of results, beside a loop of curve_fit.

python benchmarks/groups.py speed      # 10,000 peaks of 64 points, with a start and without
python benchmarks/groups.py shared     # how the time grows with the groups
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

from steadfit import fit_groups

FORMULA = "y = a*exp(-0.5*((x - m)/s)^2) + b"
START = {"a": 5.0, "m": 5.0, "s": 1.0, "b": 0.5}
REPEATS = 5


def peak(x, a, m, s, b):
    return a * np.exp(-0.5 * ((x - m) / s) ** 2) + b


def peaks(count, reach, widths=(0.7, 1.3), seed=0):
    """Peaks whose centres lie up to `reach` from the start's, on 64 points from 0 to 10."""
    rng = np.random.default_rng(seed)
    low, high = [2, 5 - reach, widths[0], 0], [8, 5 + reach, widths[1], 1]
    truth = rng.uniform(low, high, (count, 4))
    x = np.linspace(0, 10, 64)
    y = peak(x, *truth.T[..., None]) + rng.normal(0, 0.1, (count, len(x)))
    columns = {"group": np.repeat(np.arange(count), len(x)), "x": np.tile(x, count), "y": y.ravel()}
    return pd.DataFrame(columns), truth


def curve_fit_loop(table, starts):
    """The same table as ours. The columns are taken out of pandas once, which favours the loop."""
    x, y, rows = table["x"].to_numpy(), table["y"].to_numpy(), []
    for (key, members), start in zip(table.groupby("group").indices.items(), starts, strict=True):
        try:
            params, covariance = curve_fit(peak, x[members], y[members], start)
        except RuntimeError:
            params, covariance = np.full(4, np.nan), np.full((4, 4), np.nan)
        rss = np.sum((y[members] - peak(x[members], *params)) ** 2)
        rows.append([key, *params, *np.sqrt(np.diag(covariance)), rss])
    return pd.DataFrame(rows, columns=["group", *START, *(f"{n}_stderr" for n in START), "rss"])


def timed(function, repeats=REPEATS):
    """The median time, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return float(np.median(times)), result


def speed():
    for reach in (1, 3):
        table, truth = peaks(10_000, reach)
        best = curve_fit_loop(table, truth)["rss"]
        starts = [[*START.values()]] * len(truth)
        peer, result = timed(lambda t=table, s=starts: curve_fit_loop(t, s), 3)
        runs = {"curve_fit loop": (peer, result)}
        for name, start in {"a start": START, "no start": None}.items():
            for n_jobs in (None, 1):
                runs[f"fit_groups, {name}, {'one thread' if n_jobs else 'all cores'}"] = timed(
                    lambda t=table, s=start, n=n_jobs: (
                        fit_groups(FORMULA, t, "group", start=s, n_jobs=n).table
                    )
                )
        print(f"\nCentres within {reach} of the start's")
        for name, (seconds, result) in runs.items():
            missed = (~(result["rss"] <= best * (1 + 1e-6))).sum()
            print(f"{name:36} {seconds * 1000:7.0f} ms {peer / seconds:6.1f}x  {missed:5} missed")


def shared():
    for count in (1_000, 10_000, 100_000):
        table, _ = peaks(count, reach=1, widths=(1, 1))
        seconds, fits = timed(
            lambda t=table: fit_groups(FORMULA, t, "group", shared=["s"], start=START), 3
        )
        width = f"{fits.table['s'][0]:.5f} ± {fits.table['s_stderr'][0]:.5f}"
        print(
            f"{count:7,} groups {seconds:7.2f} s {seconds / count * 1e6:5.0f} µs each, s = {width}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "shared"])
    part = parser.parse_args().part
    warnings.simplefilter("ignore")
    warm_up, _ = timed(lambda: fit_groups(FORMULA, peaks(200, 1)[0], "group"), 1)
    print(f"The first call, which loads or compiles the kernels: {warm_up:.2f} s")
    {"speed": speed, "shared": shared}[part]()
