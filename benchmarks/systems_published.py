"""Fit and score five published models of cell biology, from the PEtab collection.

    python benchmarks/systems_published.py fit|solve [MODEL ...] [--seeds N] [--limit SECONDS]

`fit` gives each model its bounds and no start. `solve` times one integration at the published
values. Both need STEADFIT_DATA.
"""

import argparse
import json
import multiprocessing
import os
import time
import timeit
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit import FormulaRegressor, fit_groups
from steadfit.formula.problem.inputs import read_inputs
from steadfit.formula.problem.rows import read_rows
from steadfit.formula.settings import FormulaSettings

warnings.simplefilter("ignore")
FOLDER = Path(os.environ["STEADFIT_DATA"]) / "published"
PROBLEMS = json.loads((FOLDER / "problems.json").read_text())
SCALES = {"lin": np.asarray, "log": np.log, "log10": np.log10}
CLOSE = 2  # A fit has reached the published objective if it is at most this much higher.


@dataclass
class Problem:
    """A model with its table. Each run is an experiment, and all share every parameter."""

    text: str
    table: pd.DataFrame
    source: str
    known_sigma: bool
    scale: dict
    objective: float
    published: dict
    bounds: dict

    @classmethod
    def named(cls, name):
        text, table = (FOLDER / f"{name}.txt").read_text(), pd.read_csv(FOLDER / f"{name}.csv")
        return cls(text, table, **PROBLEMS[name])

    def fit(self, **settings):
        settings |= {"bounds": self.bounds}
        if self.known_sigma:
            settings["sigma"] = {name: f"sd_{name}" for name in self.scale}
        if self.table["run"].nunique() == 1:
            return FormulaRegressor(self.text, **settings).fit(self.table)
        return fit_groups(self.text, self.table, "run", [*self.published], **settings)

    def score(self, model):
        """Return χ²/2 if the noise is known, or else Σ n/2·log(mean square) over the responses."""
        predicted, total = model.predict(self.table).reshape(len(self.table), -1), 0.0
        for name, values in zip(model.fitted.spec.equation.targets, predicted.T, strict=True):
            rows, scale = self.table[name].notna(), SCALES[self.scale[name]]
            residuals = np.asarray(scale(self.table[name][rows]) - scale(values[rows]))
            if self.known_sigma:
                total += np.sum((residuals / self.table[f"sd_{name}"][rows].to_numpy()) ** 2) / 2
            else:
                total += rows.sum() / 2 * np.log(np.mean(residuals**2))
        return total

    def rows(self):
        """Return the curve, the rows of all runs, and the published values for each run."""
        inputs = read_inputs(FormulaSettings(formula=self.text, by="run"), self.table, None, None)
        with read_rows(inputs, 1, 0) as rows:
            values = [self.published[name] for name in inputs.spec.curve.parameters]
            return inputs.spec.curve, rows.batch, np.tile(values, (len(rows.batch), 1))


def fitted(name, seed):
    problem, began, cpu = Problem.named(name), time.perf_counter(), time.process_time()
    model = problem.fit(random_state=seed)
    seconds = time.perf_counter() - began, time.process_time() - cpu
    codes = {finding.code for finding in model.findings_ if finding.severity == "warning"}
    return problem.score(model), *seconds, ", ".join(sorted(codes))


def warm_up():
    t = np.linspace(0, 5, 20)
    FormulaRegressor("dy/dt = -k*y").fit(
        pd.DataFrame({"t": t, "y": np.exp(-t) + np.cos(9 * t) / 99})
    )


def fit(names, seeds, limit):
    """Fit each model in a process of its own, which is ended at the limit."""
    print("| Model | Seed | Published | Objective | Reached | Seconds | CPU seconds | Warnings |")
    for name in names:
        for seed in range(seeds):
            published = PROBLEMS[name]["objective"]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(warm_up)
                try:
                    score, seconds, cpu, codes = pool.apply_async(fitted, (name, seed)).get(limit)
                    reached = "yes" if score <= published + CLOSE else "no"
                    cells = f"{score:.3f} | {reached} | {seconds:.1f} | {cpu:.1f} | {codes}"
                except multiprocessing.TimeoutError:
                    cells = f"| no | over {limit:g} | |"
            print(f"| {name} | {seed} | {published} | {cells} |", flush=True)


def solve(names):
    """Time one solve of all runs, at the tolerance of the search and at that of the final fit."""
    print("| Model | Tolerance | Values, ms | With sensitivities, ms | Error |")
    for name in names:
        curve, batch, params = Problem.named(name).rows()
        exact = curve.tighten_tolerance().values(params, batch)
        for own in (curve.loosen_tolerance(), curve):
            cells = [
                f"{100 * min(timeit.repeat(job, timer=time.process_time, repeat=5, number=10)):.2f}"
                for job in (
                    partial(own.values, params, batch),
                    partial(own.derivatives, params, batch),
                )
            ]
            error = np.abs(own.values(params, batch) - exact).max() / np.abs(exact).max()
            print(f"| {name} | {own.accuracy:g} | {' | '.join(cells)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fit", "solve"])
    parser.add_argument("models", nargs="*", default=[*PROBLEMS])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--limit", type=float, default=60)
    arguments = parser.parse_args()
    if arguments.part == "fit":
        fit(arguments.models, arguments.seeds, arguments.limit)
    else:
        solve(arguments.models)
