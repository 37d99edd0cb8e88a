"""The cascade's time limit, its use of a second core, a million rows, and prediction.

python benchmarks/cascade_speed.py [startup] [limit] [cores] [scale] [predict] [row] [wide]
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import catboost
import lightgbm  # noqa: F401  (imported here so that no fit is charged for it)
import numpy as np
import pandas as pd
from cascade import cpu_seconds
from cascade_tables import split
from sklearn.datasets import make_friedman1

from steadfit import CascadeRegressor, FitWarning

warnings.simplefilter("ignore", FitWarning)


def friedman(n_rows, seed=0):
    """Twenty columns, of which five matter. The noise has a standard deviation of 1."""
    return make_friedman1(n_rows, 20, noise=1.0, random_state=seed)


def timed(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def fresh_processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def new_rows_rmse(model):
    X, y = friedman(10_000, seed=1)
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def startup():
    """Importing the cascade compiles its kernels, or loads them from Numba's cache."""
    line = [sys.executable, "-c", "from steadfit import CascadeRegressor"]
    with tempfile.TemporaryDirectory() as cache:
        run = partial(subprocess.check_call, env={**os.environ, "NUMBA_CACHE_DIR": cache})
        for label in ("empty cache", "cached"):
            print(f"{label}: importing takes {timed(run, line)[0]:.1f} s")


def limit():
    cases = [(50_000, "fast", 0.5), (50_000, "good", 2), (50_000, "best", 2), (50_000, "best", 10)]
    for n_rows, effort, seconds in [*cases, (1_000_000, "good", 5)]:
        taken, model = timed(CascadeRegressor(effort, time_limit=seconds).fit, *friedman(n_rows))
        print(
            f"{n_rows:>9,} rows, {effort}, limit {seconds:>3} s: took {taken:.2f} s, "
            f"test RMSE {new_rows_rmse(model):.3f}"
        )


def fit_table(name, effort, jobs):
    X, y, X_test, _ = split(name, 0)
    seconds, model = timed(CascadeRegressor(effort, n_jobs=jobs).fit, X, y)
    return seconds, model.predict(X_test)


def cores():
    """Two independent one-thread fits show what a second core can give on this machine."""
    with fresh_processes(2) as pool:
        list(pool.map(fit_table, ["wine"] * 2, ["fast"] * 2, [1, 1]))
        for name, effort in [("bike", "fast"), ("bike", "good"), ("wine", "good")]:
            runs = []
            for _ in range(5):
                one, expected = pool.submit(fit_table, name, effort, 1).result()
                two, predicted = pool.submit(fit_table, name, effort, 2).result()
                pair = pool.map(fit_table, [name] * 2, [effort] * 2, [1, 1])
                runs.append((one, two, np.mean([seconds for seconds, _ in pair])))
            # A shared machine's speed drifts, so times are compared within a round.
            one, two, each_of_pair = np.transpose(runs)
            shares = np.sort((one / two) / (2 * one / each_of_pair))
            print(
                f"{name}, {effort}: median speed-up {np.median(one / two):.2f}. As a share of the "
                f"possible, {np.median(shares):.0%} ({shares[0]:.0%} to {shares[-1]:.0%}). "
                f"Same predictions: {(predicted == expected).all()}"
            )


def fit_large(n_rows):
    seconds, model = timed(CascadeRegressor("fast").fit, *friedman(n_rows))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, new_rows_rmse(model)


def scale():
    times = []
    for n_rows in (100_000, 1_000_000):
        with fresh_processes(1) as pool:
            seconds, peak, rmse = pool.submit(fit_large, n_rows).result()
        times.append(seconds)
        print(f"{n_rows:>9,} rows: {seconds:.1f} s, peak {peak:.2f} GiB, test RMSE {rmse:.3f}")
    print(f"ten times the rows take {times[1] / times[0]:.1f} times as long")


def predict():
    X, y, X_test, y_test = split("bike", 0)
    many, one = pd.concat([X_test] * 20), X_test[:1]
    models = {
        "CatBoost": catboost.CatBoostRegressor(verbose=False, allow_writing_files=False).fit(X, y),
        "good": CascadeRegressor().fit(X, y),
    }
    if hasattr(CascadeRegressor, "compact"):  # The same script times the first release.
        seconds, models["compact"] = timed(models["good"].compact)
        print(f"compact() takes {seconds:.1f} s")
        print(
            f"explaining 1,000 rows takes {timed(models['good'].explain, X_test[:1000])[0]:.1f} s"
        )
    for name, model in models.items():
        rate = len(many) / min(timed(model.predict, many)[0] for _ in range(2))
        single = np.median([timed(model.predict, one)[0] for _ in range(101)])
        error = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            (model.save_model if name == "CatBoost" else model.save)(str(path))
            size = path.stat().st_size / 1e6
        print(
            f"{name:>8}: {rate:>9,.0f} rows/s, one row in {1e3 * single:.2f} ms, {size:.1f} MB, "
            f"RMSE {error:.2f}"
        )


def row():
    """One row with each kind of unusual cell. CatBoost is given the date as a number."""
    X, y, X_test, _ = split("sacramento", 0)
    dates = pd.date_range("2020-01-01", periods=len(X)).strftime("%Y-%m-%d")
    ours = CascadeRegressor(cv=5).fit(X.assign(sold=dates), y)
    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    peer = catboost.CatBoostRegressor(cat_features=["city", "zip", "type"], **quiet)
    peer.fit(X.assign(sold=range(len(X))), y)
    changes = {
        "ordinary": {},
        "new label": {"city": "Elsewhere"},
        "empty cell": {"sqft": np.nan},
        "out of range": {"sqft": 90_000},
        "date in words": {"sold": "4 March 2020"},
    }
    for name, cells in changes.items():
        one = X_test[:1].assign(**{"sold": dates[9]} | cells)
        own, theirs = cpu_seconds(ours, one, 100), cpu_seconds(peer, one.assign(sold=9), 100)
        print(f"{name:>13}: {1e3 * own:.2f} ms, {own / theirs:.2f} of CatBoost's time")


def wide():
    X, y = make_friedman1(4_000, 1_000, noise=1.0, random_state=0)
    seconds, model = timed(CascadeRegressor().fit, X[:2_000], y[:2_000])
    error = np.sqrt(np.mean((model.predict(X[2_000:]) - y[2_000:]) ** 2))
    print(f"2,000 rows of 1,000 columns: {seconds:.1f} s, test RMSE {error:.3f}")


PARTS = {part.__name__: part for part in (startup, limit, cores, scale, predict, row, wide)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    for part in parser.parse_args().parts or PARTS:
        PARTS[part]()
