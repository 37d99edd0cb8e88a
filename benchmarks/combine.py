"""What the models do together: flags for unfamiliar rows, and what `compare` recommends.

python benchmarks/combine.py flags     # false alarms and time on uci/, in STEADFIT_DATA
python benchmarks/combine.py pattern   # rows in range, but off a correlation of 0.99
python benchmarks/combine.py compare [formula|cascade|noise]
"""

import os
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from steadfit import CascadeRegressor, FitWarning, FormulaRegressor, compare

SEEDS = 20
SATURATION, DECAY = "y = a*x/(b+x)", "y = c + a*exp(-x/tau)"


def flags():
    warm_up = simulated("noise", 0)
    warm_up.loc[0, "x"] = np.nan  # Empty cells have kernels of their own.
    CascadeRegressor("fast").fit(warm_up, "y").predict_table(warm_up)  # compiles
    print("set          flagged, mean and worst of 5 splits   cascade  mixture")
    for path in sorted(Path(os.environ["STEADFIT_DATA"], "uci").glob("*.csv")):
        table = pd.read_csv(path)
        shares = []
        for seed in range(5):
            train, test = train_test_split(table, test_size=0.3, random_state=seed)
            # The flags depend on the inputs alone, so only the timed split needs the trees.
            started = time.perf_counter()
            model = CascadeRegressor("fast", recipe="linear" if seed else "default")
            model.fit(train, "target")
            fitted = time.perf_counter()
            model.predict_table(test[:1])  # The first call fits the mixture.
            if seed == 0:
                seconds = fitted - started, time.perf_counter() - fitted
            shares.append(model.predict_table(test)["unfamiliar"].mean())
        print(
            f"{path.stem:12} {np.mean(shares):7.2%} {max(shares):7.2%} {seconds[0]:28.2f} s"
            f"{seconds[1]:7.2f} s"
        )


def pattern():
    conditional_sd = np.sqrt(1 - 0.99**2)
    for n_rows, n_columns in [(200, 2), (2000, 2), (2000, 10), (2000, 30), (20_000, 60)]:
        caught = total = 0
        for seed in range(5):
            rng = np.random.default_rng(seed)
            train, odd = rng.normal(size=(n_rows, n_columns)), rng.normal(size=(500, n_columns))
            train[:, 1] = 0.99 * train[:, 0] + conditional_sd * train[:, 1]
            odd[:, 1] = 0.99 * odd[:, 0] + 6 * conditional_sd * rng.choice([-1, 1], 500)
            odd = odd[((odd > train.min(axis=0)) & (odd < train.max(axis=0))).all(axis=1)]
            model = FormulaRegressor().fit(train, train.sum(axis=1) + rng.normal(size=n_rows))
            caught += model.predict_table(odd)["unfamiliar"].sum()
            total += len(odd)
        print(f"{n_rows:6} rows of {n_columns:2} columns: {caught} of {total} flagged")


def simulated(truth, seed):
    """Between 60 and 400 rows, in random units."""
    rng = np.random.default_rng(seed)
    n = rng.integers(60, 400)
    x, z = rng.uniform(0.1, 10, (2, n))
    signal = {
        "formula": 5 * x / (1.5 + x),
        "cascade": np.sin(x) + (z > 5) * x / 5,
        "noise": np.zeros(n),
    }[truth]
    unit_x, unit_y = 10.0 ** rng.integers(-4, 5, 2)
    return pd.DataFrame({"x": x * unit_x, "z": z, "y": (signal + rng.normal(0, 0.15, n)) * unit_y})


def recommendations(*truths):
    right = {"formula": SATURATION, "cascade": "cascade", "noise": "mean"}
    for truth in truths or right:
        chosen = Counter(
            compare(simulated(truth, seed), "y", [DECAY, SATURATION]).recommended
            for seed in range(SEEDS)
        )
        print(f"{truth}: right in {chosen[right[truth]]} of {SEEDS}  {dict(chosen)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FitWarning)
    {"flags": flags, "pattern": pattern, "compare": recommendations}[sys.argv[1]](*sys.argv[2:])
