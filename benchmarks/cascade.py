"""The cascade's accuracy, coverage and speed, beside CatBoost at its defaults.

    python benchmarks/cascade.py numbers --models CatBoost good best --rows 1000 --log runs.jsonl
    python benchmarks/cascade.py classes --models CatBoost good compact --rows 1000

With --log, each result is added to a file, one that it holds is not measured again, and the report
covers them all. So a long run can be made in parts, and --tag can add another release's results.
"""

import argparse
import json
import time
import warnings
from itertools import product
from pathlib import Path

import catboost
import lightgbm  # noqa: F401  (imported here so that no fit is charged for it)
import numpy as np
import pandas as pd
from cascade_tables import CLASSES, KEPT_BACK, MAX_ROWS, NUMBERS, split
from joblib import cpu_count
from sklearn.metrics import log_loss, root_mean_squared_error

import steadfit

TIMED_ROWS = 20_000


def fitted(kind, of_classes, X, y, options):
    """`kind` is "CatBoost", an effort, or "compact"."""
    if kind == "CatBoost":
        peer = catboost.CatBoostClassifier if of_classes else catboost.CatBoostRegressor
        text = list(X.select_dtypes(exclude="number"))
        model = peer(
            cat_features=text, thread_count=options.jobs, verbose=False, allow_writing_files=False
        )
        return model.fit(X, y)
    ours = steadfit.CascadeClassifier if of_classes else steadfit.CascadeRegressor
    model = ours("good" if kind == "compact" else kind, cv=options.cv, n_jobs=options.jobs).fit(
        X, y
    )
    return model.compact() if kind == "compact" else model


def measure(name, seed, kind, options):
    X, y, X_test, y_test = split(name, seed, options.rows)
    start = time.perf_counter()
    model = fitted(kind, name in CLASSES, X, y, options)
    row = {"seconds": time.perf_counter() - start, "depth": getattr(model, "n_hidden_layers_", 0)}
    if name in CLASSES:
        row["error"] = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
    else:
        row["error"] = root_mean_squared_error(y_test, model.predict(X_test))
    many = X_test.iloc[np.arange(TIMED_ROWS) % len(X_test)]
    row["predict"], row["one"] = cpu_seconds(model, many, 3), cpu_seconds(model, X_test[:1], 30)
    if hasattr(model, "predict_set"):
        row["covered"] = model.predict_set(X_test, 0.9)[y_test[:, None] == model.classes_].mean()
    elif hasattr(model, "predict_interval"):
        row["covered"] = share_between(y_test, model.predict_interval(X_test, 0.9))
    if hasattr(model, "predict_quantiles"):
        row["band"] = share_between(y_test, model.predict_quantiles(X_test, [0.05, 0.95]))
    return row


def cpu_seconds(model, X, repeats):
    """The least CPU time, over all threads, that predicting these rows takes."""
    predict, times = getattr(model, "predict_proba", model.predict), []
    for _ in range(repeats):
        start = time.process_time()
        predict(X)
        times.append(time.process_time() - start)
    return min(times)


def share_between(y, bounds):
    return float(np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1])))


def report(runs):
    means = runs.groupby(["table", "model"]).mean().unstack()
    error, seconds = means["error"], means["seconds"]
    ratios = error.drop(columns="CatBoost").div(error["CatBoost"], axis=0)
    table = pd.concat({"/ CatBoost": ratios, "covers": means["covered"], "s": seconds}, axis=1)
    kept_back = table.index.isin(KEPT_BACK)
    table.loc["mean"], table.loc["kept back"] = table.mean(), table[kept_back].mean()
    print(table.dropna(axis=1, how="all").round(3).to_string())
    print(
        "total time / CatBoost's:",
        (seconds.sum() / (seconds.notna().T @ seconds["CatBoost"])).round(2).to_dict(),
    )
    for key, words in (("predict", "many rows"), ("one", "one row")):
        own = means[key].drop(columns="CatBoost").div(means[key]["CatBoost"], axis=0)
        print(f"time to predict {words} / CatBoost's:")
        print(own.agg(["median", "max", "idxmax"]).to_string())
    print("fits with a hidden layer:", (means["depth"] > 0).sum().to_dict())
    if "band" in means:
        print("between the 5% and 95% quantiles:", means["band"].mean().round(3).dropna().to_dict())
    for other in error.columns[error.columns.str.contains("@")]:
        own = error[other.partition("@")[0]] / error[other]
        figures = own.mean(), own[kept_back].mean(), own.max()
        print("/ {}: {:.4f}, kept back {:.4f}, at most {:.3f}".format(other, *figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help="numbers, classes, or the names of tables")
    parser.add_argument("--models", nargs="+", default=["CatBoost", "good"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rows", type=int, default=MAX_ROWS, help="the most training rows")
    parser.add_argument("--jobs", type=int, default=cpu_count())
    parser.add_argument("--cv", type=int, help="5 leaves out the cascades for subjects and dates")
    parser.add_argument("--tag", help="marks these results, as good@TAG")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", steadfit.FitWarning)
    sets = {"numbers": NUMBERS, "classes": CLASSES}
    names = [name for given in options.tables for name in sets.get(given, [given])]
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    rows = list(map(json.loads, logged))
    for name, seed, kind in product(names, options.seeds, options.models):
        key = {"table": name, "seed": seed, "model": "@".join(filter(None, [kind, options.tag]))}
        if not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure(name, seed, kind, options))
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(rows[-1]), file=log)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
