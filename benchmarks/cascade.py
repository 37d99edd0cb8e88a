"""The cascade's accuracy, intervals and fit time, beside CatBoost and XGBoost at their defaults.

    python benchmarks/cascade.py uci --efforts fast good best --seeds 0 1 2 3 4
    python benchmarks/cascade.py more --efforts good

With --log, each result is added to a file and the report covers all that the file holds, so a long
run can be made in parts.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import catboost
import lightgbm  # noqa: F401  (imported here so that no fit is charged for it)
import numpy as np
import pandas as pd
import xgboost
from cascade_tables import MORE, UCI, split
from joblib import cpu_count

from steadfit import CascadeRegressor, FitWarning


def timed_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def rmse(y, predicted):
    return float(np.sqrt(np.mean((y - predicted) ** 2)))


def measure(name, seed, efforts, jobs):
    """One row for each effort, with the peers' figures on the same split."""
    X, y, X_test, y_test = split(name, seed)
    text = list(X.select_dtypes(exclude="number"))
    peer = catboost.CatBoostRegressor(
        cat_features=text, thread_count=jobs, verbose=False, allow_writing_files=False
    )
    peers = {
        "catboost_seconds": timed_fit(peer, X, y),
        "catboost": rmse(y_test, peer.predict(X_test)),
    }
    coded = pd.concat([X, X_test]).astype(dict.fromkeys(text, "category"))
    other = xgboost.XGBRegressor(enable_categorical=True, n_jobs=jobs).fit(coded[: len(X)], y)
    peers["xgboost"] = rmse(y_test, other.predict(coded[len(X) :]))
    for effort in efforts:
        model = CascadeRegressor(effort, n_jobs=jobs)
        seconds = timed_fit(model, X, y)
        lower, upper = model.predict_interval(X_test, level=0.9).T
        yield {
            "table": name,
            "seed": seed,
            "effort": effort,
            "seconds": seconds,
            "rmse": rmse(y_test, model.predict(X_test)),
            "reported": model.summary()["scores"]["rmse"],
            "coverage": float(np.mean((lower <= y_test) & (y_test <= upper))),
            "depth": model.n_hidden_layers_,
            **peers,
        }


def report(results):
    for effort, runs in results.groupby("effort", sort=False):
        ratios = pd.DataFrame(
            {
                "RMSE / CatBoost": runs.rmse / runs.catboost,
                "RMSE / XGBoost": runs.rmse / runs.xgboost,
                "90% coverage": runs.coverage,
                "reported / test RMSE": runs.reported / runs.rmse,
                "hidden layers": runs.depth,
                "seconds": runs.seconds,
                "CatBoost seconds": runs.catboost_seconds,
            }
        )
        by_table = ratios.groupby(runs.table, sort=False).mean()
        by_table.loc["mean"] = by_table.mean()
        print(f"\neffort={effort}, {runs.seed.nunique()} seeds\n{by_table.round(3).to_string()}")
        print(f"total time / CatBoost's: {runs.seconds.sum() / runs.catboost_seconds.sum():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help="uci, more, or the names of tables")
    parser.add_argument("--efforts", nargs="+", default=["good"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--jobs", type=int, default=cpu_count())
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    sets = {"uci": UCI, "more": MORE}
    rows = [
        row
        for seed in options.seeds
        for given in options.tables
        for name in sets.get(given, [given])
        for row in measure(name, seed, options.efforts, options.jobs)
    ]
    if options.log:
        with options.log.open("a") as log:
            log.writelines(json.dumps(row) + "\n" for row in rows)
        rows = map(json.loads, options.log.read_text().splitlines())
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
