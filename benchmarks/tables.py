"""Reading and writing tables, beside pandas.

python benchmarks/tables.py read [SHAPE...]   a 100 MB CSV of each shape, beside pandas.read_csv
python benchmarks/tables.py write             a million rows, beside DataFrame.to_csv
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from steadfit.tables import open_writer, read_table

SIZE = 100_000_000
REPEATS = 5


def shapes(rows):
    """For each shape, a function that makes that many rows of it."""
    random = np.random.default_rng(0)

    def floats(columns, digits):
        return pd.DataFrame(random.normal(size=(rows, columns)).round(digits)).add_prefix("x")

    def mixed():
        return floats(4, 4).assign(
            id=[f"S{number:08}" for number in random.integers(10**8, size=rows)],
            time=pd.date_range("2020-01-01", periods=rows, freq="min"),
            site=random.choice(["north", "south", "east, far", "west"], rows),
            count=random.poisson(40, rows),
        )

    return {
        "full floats": lambda: floats(8, 17),
        "short floats": lambda: floats(8, 3),
        "integers": lambda: pd.DataFrame(random.integers(1000, size=(rows, 8))).add_prefix("n"),
        "empty cells": lambda: floats(8, 5).mask(random.random((rows, 8)) < 0.05),
        "mixed": mixed,
        "1,000 columns": lambda: floats(1000, 4),
    }


def save_shape(name, path):
    trial = len(shapes(500)[name]().to_csv(index=False)) / 500
    with open_writer(path) as writer:
        writer.write(shapes(int(SIZE / trial))[name]())


def best_times(*jobs):
    """The shortest time of each job, taking turns so that all meet the same conditions."""

    def timed(job):
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return np.min([[timed(job) for job in jobs] for _ in range(REPEATS)], axis=0)


def read(path, names):
    print("| Shape | MB | Steadfit | pandas | Ratio |\n| --- | --- | --- | --- | --- |")
    for name in names or shapes(1):
        save_shape(name, path)
        compare(name, path)
        if name == "mixed":
            compare("mixed, pandas also parsing the dates", path, parse_dates=["time"])


def compare(name, path, **keywords):
    ours, theirs = best_times(lambda: read_table(path), lambda: pd.read_csv(path, **keywords))
    size = path.stat().st_size / 1e6
    print(f"| {name} | {size:.0f} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |")


def write(path, _):
    table = shapes(1_000_000)["mixed"]()

    def with_steadfit():
        with open_writer(path) as writer:
            writer.write(table)

    ours, theirs = best_times(with_steadfit, lambda: table.to_csv(path, index=False))
    print(f"A million mixed rows: Steadfit {ours:.2f} s, pandas {theirs:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:2] not in (["read"], ["write"]):
        sys.exit(__doc__)
    with TemporaryDirectory() as folder:
        {"read": read, "write": write}[sys.argv[1]](Path(folder) / "table.csv", sys.argv[2:])
