"""Tables larger than memory, and Dask. Each part writes its tables to a temporary folder.

python benchmarks/scale.py memory      # the commands on 3 and 30 million rows (Linux)
python benchmarks/scale.py streaming   # streaming from Parquet, beside reading and fitting
python benchmarks/scale.py workers     # a second worker, beside a second independent fit
python benchmarks/scale.py scheduling  # what Dask adds to each partition of each pass
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset as ds

from steadfit import FitWarning, FormulaRegressor, GaussianMixture, Mixture, load

# The timed fits stop after a set number of steps, and say so.
warnings.simplefilter("ignore", FitWarning)

COLUMNS = list("abcdefgh")
MEANS = np.random.default_rng(0).uniform(-6, 6, (4, 8))
FORMULA = "h = top*exp(-(a - centre)^2/(2*width^2)) + slope*b"
FILE_ROWS = 750_000
COMMANDS = {
    "cluster": ["cluster", "-k", 4],
    "gaussian": ["cluster", "-k", 4, "--family", "gaussian"],
    "formula": ["formula", FORMULA],
}


def write_table(folder, n_rows, law=False):
    """Four clusters, one after another. With `law`, the last column follows FORMULA."""
    folder.mkdir()
    for part in range(n_rows // FILE_ROWS):
        rng = np.random.default_rng(part)
        values = rng.normal(size=(FILE_ROWS, 8)) + MEANS[4 * part * FILE_ROWS // n_rows]
        if law:
            values[:, 7] = 3 * np.exp(-((values[:, 0] - 1) ** 2) / 8) + 0.5 * values[:, 1]
            values[:, 7] += rng.normal(0, 0.2, FILE_ROWS)
        pd.DataFrame(values, columns=COLUMNS).to_parquet(folder / f"{part:03}.parquet")
    return folder


def command(*arguments):
    """The JSON that a command prints, its seconds, and its peak resident memory in MiB."""
    started = time.perf_counter()
    line = [Path(sys.executable).with_name("steadfit"), *map(str, arguments), "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    return json.loads(printed), time.perf_counter() - started, peak


def memory(scratch, *only):
    model, out = scratch / "model", scratch / "out.parquet"
    for name in only or COMMANDS:
        small = write_table(scratch / f"{name}-small", 3_000_000, law=name == "formula")
        large = write_table(scratch / f"{name}-large", 30_000_000, law=name == "formula")
        verb, *fit = COMMANDS[name]
        command(verb, small, *fit)  # compiles
        for n_rows, folder in [("3M", small), ("30M", large)]:
            result, seconds, peak = command(verb, folder, *fit, "--save", model)
            print(f"{name} {n_rows}: {seconds:.1f} s, {peak:.0f} MiB, {accuracy(result, model)}")
            _, seconds, peak = command("predict", model, folder, "--out", out)
            print(f"  predict {n_rows}: {seconds:.1f} s, {peak:.0f} MiB", flush=True)


def accuracy(result, path):
    if "params" in result:
        return result["params"]
    if result["model"] == "clusters":
        return f"shares within {np.abs(load(path).weights_ - 1 / 4).max():.4f}"
    errors = np.abs(load(path).means_[:, None] - MEANS).max(axis=2).min(axis=0)
    return f"means within {errors.max():.4f}"


def best_of(runs, function):
    def once():
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    once()
    return min(once() for _ in range(runs))


def streaming(scratch):
    models = {
        "cluster": Mixture(4),
        "gaussian": GaussianMixture(4),
        "formula": FormulaRegressor(FORMULA),
    }
    for name, model in models.items():
        folder = write_table(scratch / name, 6_000_000, law=name == "formula")
        loaded = best_of(3, lambda m=model, f=folder: m.fit(pd.read_parquet(f)))
        streamed = best_of(3, lambda m=model, f=folder: m.fit(ds.dataset(f)))
        print(f"{name}: read and fit {loaded:.2f} s, streamed {streamed:.2f} s, ", end="")
        print(f"ratio {streamed / loaded:.2f}")


STEPS, WORKER_ROWS, WIDTH, COMPONENTS = 10, 4_000_000, 16, 16


def textbook_em():
    means = np.random.default_rng(0).normal(size=(COMPONENTS, WIDTH))
    return GaussianMixture(
        COMPONENTS,
        means_init=means,
        weights_init=np.full(COMPONENTS, 1 / COMPONENTS),
        precisions_init=np.array([np.eye(WIDTH)] * COMPONENTS),
        search=False,
        prior_strength=0,
        tol=0,
        n_jobs=1,
    )


def independent_fit(barrier):
    values = np.random.default_rng(0).normal(size=(WORKER_ROWS, WIDTH))
    textbook_em().fit(values[:10_000])
    barrier.wait()
    return seconds_for(values, STEPS)


@contextmanager
def spread_table(n_workers, n_rows, partition_rows):
    """Random rows held by a cluster of one-thread workers on this machine."""
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster):
        X = da.random.default_rng(0).normal(size=(n_rows, WIDTH), chunks=(partition_rows, WIDTH))
        wait(X := X.persist())
        textbook_em().set_params(max_iter=1).fit(X)  # loads the kernels on each worker
        yield X


def seconds_for(X, steps):
    started = time.perf_counter()
    textbook_em().set_params(max_iter=steps).fit(X)
    return time.perf_counter() - started


def workers(scratch):
    alone, spread, spawn = {}, {}, get_context("spawn")
    for count in (1, 2):
        with spawn.Manager() as manager, ProcessPoolExecutor(count, spawn) as pool:
            alone[count] = max(pool.map(independent_fit, [manager.Barrier(count)] * count))
        with spread_table(count, WORKER_ROWS, 500_000) as X:
            spread[count] = seconds_for(X, STEPS)
    possible, gained = 2 * alone[1] / alone[2], spread[1] / spread[2]
    print(f"one fit {alone[1]:.2f} s, two at once {alone[2]:.2f} s: speed-up {possible:.2f}")
    print(f"one worker {spread[1]:.2f} s, two {spread[2]:.2f} s: speed-up {gained:.2f}")
    print(f"share of the possible speed-up: {gained / possible:.0%}")
    print(f"one worker, a row and step: {spread[1] / STEPS / WORKER_ROWS * 1e9:.0f} ns")


def scheduling(scratch):
    with spread_table(2, 10_000, 100) as X:
        extra = seconds_for(X, 11) - seconds_for(X, 1)
    print(f"scheduling, a partition and step: {extra / 10 / X.npartitions * 1e3:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        parts = {part.__name__: part for part in (memory, streaming, workers, scheduling)}
        parts[sys.argv[1]](Path(temporary), *sys.argv[2:])
