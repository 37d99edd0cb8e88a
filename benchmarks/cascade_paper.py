"""The cascade paper's four experiments, for the published recipe and for the default one.

python benchmarks/cascade_paper.py [--experiments accuracy nodes depth threads] [--tables bike]
"""

import argparse
import time
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from cascade_tables import UCI, split
from joblib import cpu_count
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from steadfit import CascadeRegressor, FitWarning
from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.training.cross_validation import Gain
from steadfit.cascade.training.default_recipe import HiddenLayers
from steadfit.cascade.training.paper_recipe import PaperRecipe
from steadfit.core.compute.threads import threads

SPLITS = {"boston": 3, "diabetes": 3}  # One split says little of so small a table.
NODE_COUNTS, SUBSPACE_COUNTS = (2, 4, 16), (2, 8)
PAPER_DEPTHS, DEFAULT_DEPTHS = (1, 2, 4, 8), (0, 1, 2)
STACKED_DEPTHS = (3, 6, 9)  # The paper stacks "several XGBoosts" and does not say which.
# The published recipe uses folds only to report its error, which is not wanted here.
TOKEN_FOLD = [(np.arange(20), np.arange(20, 40))]


def paper(jobs, **settings):
    return CascadeRegressor(recipe="paper", cv=TOKEN_FOLD, n_jobs=jobs, **settings)


def numeric(name, seed):
    X, y, X_test, y_test = split(name, seed)
    both = pd.get_dummies(pd.concat([X, X_test])).to_numpy(np.float32)
    return both[: len(y)], y, both[len(y) :], y_test


def r2(model, X, y, X_test, y_test):
    return model.fit(X, y).score(X_test, y_test)


def stacking(X, y, X_test, y_test, jobs):
    """R² with XGBoost, and with GBRT, on top of the same XGBoosts."""
    nodes = [XGBRegressor(max_depth=depth, n_jobs=jobs) for depth in STACKED_DEPTHS]
    held_out = np.column_stack([cross_val_predict(node, X, y) for node in nodes])
    new = np.column_stack([node.fit(X, y).predict(X_test) for node in nodes])
    tops = {"XGBoost": XGBRegressor(n_jobs=jobs), "GBRT": GradientBoostingRegressor(random_state=0)}
    return {f"stacked by {name}": r2(top, held_out, y, new, y_test) for name, top in tops.items()}


def accuracy(name, jobs):
    """1. Test R² beside a decision tree, XGBoost and stacking."""
    runs = [
        {
            "decision tree": r2(DecisionTreeRegressor(random_state=0), *numeric(name, seed)),
            "XGBoost": r2(XGBRegressor(n_jobs=jobs), *numeric(name, seed)),
            **stacking(*numeric(name, seed), jobs),
            "paper": r2(paper(jobs), *split(name, seed)),
            "default": r2(CascadeRegressor(n_jobs=jobs), *split(name, seed)),
        }
        for seed in range(SPLITS.get(name, 1))
    ]
    return pd.DataFrame(runs).mean()


def nodes(name, jobs):
    """2. Test R² by the number of input nodes on random subspaces."""
    data = split(name, 0)
    return {f"paper, {n}": r2(paper(jobs, n_nodes=n), *data) for n in NODE_COUNTS} | {
        f"default (fast), {n}": r2(CascadeRegressor("fast", n_nodes=n, n_jobs=jobs), *data)
        for n in SUBSPACE_COUNTS
    }


def depth(name, jobs):
    """3. Test R² at forced depths, and the depth that each recipe chooses."""
    X, y, *_ = data = split(name, 0)
    found = {f"paper, {k}": r2(paper(jobs, epsilon=0, max_layers=k), *data) for k in PAPER_DEPTHS}
    chosen = paper(jobs)
    found |= {"paper, by ε": r2(chosen, *data), "paper chooses": chosen.n_hidden_layers_}
    # No setting makes the default recipe keep a layer that does not help, so its tests are lifted.
    with (
        mock.patch.object(Gain, "is_significant", return_value=True),
        mock.patch.object(HiddenLayers, "_confirmed_depth", return_value=max(DEFAULT_DEPTHS)),
    ):
        for k in DEFAULT_DEPTHS:
            forced = CascadeRegressor("fast", max_layers=k, n_jobs=jobs)
            found[f"default (fast), {k}"] = r2(forced, *data)
    found["default chooses"] = CascadeRegressor("fast", n_jobs=jobs).fit(X, y).n_hidden_layers_
    return found


def speed_up(work, jobs):
    """The time of `work(1)` over that of `work(jobs)`, each the quicker of two runs."""
    seconds = {1: [], jobs: []}
    for count in (1, jobs) * 2:
        start = time.perf_counter()
        work(count)
        seconds[count].append(time.perf_counter() - start)
    return min(seconds[1]) / min(seconds[jobs])


def threading(name, jobs):
    """4. How many times as fast the input layer is on all threads as on one."""
    X, y, *_ = numeric(name, 0)
    rows = NodeRows(X, (y - y.mean()) / y.std(), np.ones(len(y)), np.arange(X.shape[1]))

    def published(count):
        with threads(count) as workers:
            PaperRecipe("paper", workers=workers).input_layer(rows, 0, Budget())

    def default(count):
        CascadeRegressor("fast", max_layers=0, n_jobs=count).fit(X, y)

    return {"paper": speed_up(published, jobs), "default (fast)": speed_up(default, jobs)}


EXPERIMENTS = {"accuracy": accuracy, "nodes": nodes, "depth": depth, "threads": threading}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--tables", nargs="+", choices=UCI, default=UCI)
    parser.add_argument("--jobs", type=int, default=cpu_count())
    options = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    for experiment in map(EXPERIMENTS.get, options.experiments):
        results = {name: pd.Series(experiment(name, options.jobs)) for name in options.tables}
        print(f"\n{experiment.__doc__}\n{pd.DataFrame(results).round(3).to_string()}")


if __name__ == "__main__":
    main()
