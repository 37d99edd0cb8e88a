"""Measure the fits of differential, implicit, complex and convolved models.

    python benchmarks/systems.py cops|search|coverage|speed|growth [--seed N] [--draws N]

`cops` needs STEADFIT_DATA, and the package copasi-basico for its peer.
"""

import argparse
import json
import os
import re
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from systems_problems import FORMS, SYSTEMS, scipy_fit

from steadfit import FormulaRegressor, fit_groups

warnings.simplefilter("ignore")
DRAWS = {name: system.draw for name, system in SYSTEMS.items()} | FORMS
SAME = 1e-4  # Of the cost.


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def drawn(name, seed, number):
    return DRAWS[name](np.random.default_rng([seed, [*DRAWS].index(name), number]))


def warm_up():
    for name in ("chain", *FORMS):
        one = drawn(name, 0, 0)
        FormulaRegressor(one.text, start=one.truth, search=False).fit(one.table)


def in_parallel(function, cases):
    warm_up()
    with ProcessPoolExecutor(2, initializer=warm_up) as pool:
        return pd.DataFrame(pool.map(function, *zip(*cases, strict=True), chunksize=2))


def searched(seed, name, number):
    """Compare a fit from the text alone with SciPy's from the truth, under the same weights."""
    one = drawn(name, seed, number)
    fit, seconds = timed(FormulaRegressor(one.text, n_jobs=1).fit, one.table)
    levels = {name: own["noise"] for name, own in fit.summary().get("responses", {}).items()}
    weighted, truth = replace(one, noise=levels or one.noise), [*one.truth.values()]
    residuals = (
        fit.predict(one.table).reshape(len(one.table), -1) - one.table[[*one.noise]].to_numpy()
    )
    cost = ((residuals / [*weighted.noise.values()]) ** 2).sum()
    # The convolution's sum differs a little from the exact integral that SciPy fits.
    slack = 0.002 if name == "two lifetimes" else SAME
    reached = cost <= scipy_fit(weighted, truth, **_options(name)) * (1 + slack)
    # A poor fit must not pass by calling one response noise.
    reached &= ((residuals / [*one.noise.values()]) ** 2).sum() < 1.1 * (
        one.residuals(truth) ** 2
    ).sum()
    warned = any(finding.severity == "warning" for finding in fit.findings_)
    return {"name": name, "reached": reached, "warned": warned, "seconds": seconds}


def _options(name):
    return {"tolerance": 1e-9} if name in SYSTEMS else {}


def search(seed, draws):
    cases = [(name, number) for number in range(draws or 20) for name in DRAWS]
    found = in_parallel(partial(searched, seed), cases)
    found["silent"], found["alarm"] = ~found.reached & ~found.warned, found.reached & found.warned
    print(
        "| Model | Reached | Missed with no warning | Reached, but warned | Median s | Longest s |"
    )
    systems = ("All systems", found[found.name.isin(SYSTEMS)])
    for name, own in [*found.groupby("name", sort=False), systems]:
        counts = f"{own.reached.sum()} of {len(own)} | {own.silent.sum()} | {own.alarm.sum()}"
        print(f"| {name} | {counts} | {own.seconds.median():.2f} | {own.seconds.max():.2f} |")


CLOSED = "A = A0*exp(-k1*t); B = A0*k1/(k1 - k2)*(exp(-k2*t) - exp(-k1*t))"


def covered(seed, name, number):
    one = drawn(name, seed, number)
    settings = {"start": one.truth, "search": False, "n_jobs": 1}
    fit = FormulaRegressor(one.text, **settings).fit(one.table)
    inside = [low <= one.truth[key] <= high for key, (low, high) in fit.intervals().items()]
    found = {"name": name, "covers": np.mean(inside)}
    if name == "chain":
        exact = FormulaRegressor(CLOSED, **settings).fit(one.table)
        for part in ("params_", "stderr_"):
            ours, theirs = getattr(fit, part), getattr(exact, part)
            found[part] = max(abs(ours[key] / theirs[key] - 1) for key in ours)
    return found


def coverage(seed, draws):
    names = ("chain", "two compartments", "SIR")
    cases = [(name, number) for number in range(draws or 500) for name in names]
    found = in_parallel(partial(covered, seed), cases)
    print(found.groupby("name").covers.mean().map("{:.1%}".format).to_string())
    print("Against the closed form, at most:", found[["params_", "stderr_"]].max().to_dict())


def speed(seed, draws):
    """Time fits on one thread from 5% beside the truth, with known noise and tolerance 1e-8."""
    warm_up()
    print("| System | Steadfit, ms | RK45, ms | Ratio | LSODA, ms | Ratio | Same minimum |")
    ratios = []
    for name in SYSTEMS:
        rows = []
        for number in range(draws or 3):
            one, signs = drawn(name, seed, number), np.random.default_rng([seed, number])
            start = {key: value * 1.05 ** signs.choice([-1, 1]) for key, value in one.truth.items()}
            model = FormulaRegressor(one.text, start=start, search=False, sigma=one.noise, n_jobs=1)
            fit, ours = timed(model.fit, one.table)
            costs, theirs = zip(
                *(
                    timed(scipy_fit, one, [*start.values()], tolerance=1e-8, method=method)
                    for method in ("RK45", "LSODA")
                ),
                strict=True,
            )
            cost = (one.residuals([fit.params_[key] for key in start]) ** 2).sum()
            rows.append([ours, *theirs, cost <= min(costs) * (1 + SAME)])
        ours, usual, quick, _ = np.median(rows, axis=0) * 1e3
        ratios.append([usual / ours, quick / ours])
        times = (
            f"{ours:.1f} | {usual:.0f} | {usual / ours:.0f}× | {quick:.0f} | {quick / ours:.0f}×"
        )
        print(f"| {name} | {times} | {sum(row[3] for row in rows)} of {len(rows)} |", flush=True)
    print("Median ratios:", np.median(ratios, axis=0).round(1))


def convolution_job(n_rows, rng):
    t = np.linspace(0, 20, n_rows)
    y = 1000 * stats.exponnorm.pdf(t, 2 / 0.3, 3.07, 0.3) + rng.normal(4, 1, n_rows)
    table = pd.DataFrame({"t": t, "irf": stats.norm.pdf(t, 3, 0.3), "y": y})
    return partial(FormulaRegressor("y = convolve(a*exp(-t/tau), irf) + b", n_jobs=1).fit, table)


def gaps_job(n_groups, rng):
    t = np.tile(np.arange(8.0), n_groups)
    table = pd.DataFrame({"run": np.arange(len(t)) // 8, "t": t, "y": rng.normal(t, 0.1)})
    table["u"] = np.where(t % 2, np.nan, 1 + t)
    settings = {"shared": [], "start": {"k": 1}, "search": False, "n_jobs": 1}
    fits = fit_groups("dy/dt = k*(u - y); y(0) = 0", table, "run", **settings)
    return partial(fits.predict, table)


def growth(seed, draws):
    """Time each job at one size and at ten times that, by the least CPU time of a few runs."""
    print("| Job | Size | Seconds | At ten times the size | Ratio |")
    for name, make, sizes in (
        ("Fit a convolution, by rows", convolution_job, (3200, 4000, 10_000)),
        ("Predict with gaps in an input, by groups", gaps_job, (2000,)),
    ):
        for size in sizes:
            jobs = (make(n, np.random.default_rng(seed)) for n in (size, 10 * size))
            small, large = (
                min(timeit.repeat(job, timer=time.process_time, repeat=draws or 3, number=1))
                for job in jobs
            )
            print(f"| {name} | {size:,} | {small:.2f} | {large:.2f} | {large / small:.1f} |")


def copasi_fit(text, table, parameters, method):
    """Return COPASI's cost and time, with every weight and start 1, and bounds of 1e-6 and 1e3."""
    import basico

    statements = dict(piece.replace(" ", "").split("=") for piece in text.split(";"))
    states = [left[1:-3] for left in statements if left.endswith("/dt")]
    quote_name = partial(re.sub, r"[A-Za-z]\w*", r"Values[\g<0>]")
    basico.new_model(name="peer")
    definitions = [left for left in statements if left.isidentifier()]
    for name in [*parameters, *definitions, *states]:
        basico.add_parameter(name, initial_value=float(statements.get(f"{name}(0)", 1)))
    for name in definitions:
        basico.set_parameters(
            name, exact=True, type="assignment", expression=quote_name(statements[name])
        )
    for name in states:
        basico.set_parameters(
            name, exact=True, type="ode", expression=quote_name(statements[f"d{name}/dt"])
        )
    with tempfile.TemporaryDirectory() as folder:
        data = table.rename(columns={"t": "Time"} | {name: f"Values[{name}]" for name in states})
        basico.add_experiment("run", data, data_dir=folder)
        mapping = basico.get_experiment("run").getObjectMap()
        for position in range(1, data.shape[1]):
            mapping.setScale(position, 1.0)
        limits = {"lower": 1e-6, "upper": 1e3, "start": 1}
        basico.set_fit_parameters(
            [{"name": f"Values[{n}].InitialValue", **limits} for n in parameters]
        )
        _, seconds = timed(basico.run_parameter_estimation, method=method, update_model=True)
        return basico.get_fit_statistic()["obj"], seconds


def cops(seed, draws):
    warm_up()
    folder = Path(os.environ["STEADFIT_DATA"]) / "kinetics"
    print("| Problem | Published | Steadfit | COPASI, Levenberg-Marquardt | COPASI, evolution |")
    for name, problem in json.loads((folder / "problems.json").read_text()).items():
        text, table = problem["system"], pd.read_csv(folder / f"{name}.csv")
        fit, seconds = timed(FormulaRegressor(text, sigma=1, n_jobs=1).fit, table)
        methods = ("Levenberg - Marquardt", "Evolution Strategy (SRES)")
        found = [(fit.rss_, seconds), *(copasi_fit(text, table, fit.params_, m) for m in methods)]
        cells = " | ".join(f"{rss:.5g} in {seconds:.2f} s" for rss, seconds in found)
        print(f"| {name} | {problem['rss']} | {cells} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cops, search, coverage, speed, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--draws", type=int)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.seed, arguments.draws)
