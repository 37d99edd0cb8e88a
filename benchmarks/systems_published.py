"""Fit and score five published models of cell biology, from the PEtab collection.

    python benchmarks/systems_published.py fit|race|solve [MODEL ...] [--seeds N [N ...]]

`fit` gives each model its bounds and no start. `race` times that beside pyPESTO with AMICI, and
`solve` times one integration beside AMICI's. All need STEADFIT_DATA.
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
from statistics import geometric_mean, median
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from steadfit import FormulaRegressor, fit_groups
from steadfit.formula.problem.inputs import read_inputs
from steadfit.formula.problem.rows import read_rows
from steadfit.formula.search.joint import JointCurve
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.solvers.least_squares import LeastSquares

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

    @property
    def sigma(self):
        return {name: f"sd_{name}" for name in self.scale} if self.known_sigma else None

    def fit(self, **settings):
        settings |= {"bounds": self.bounds, "sigma": self.sigma}
        if self.table["run"].nunique() == 1:
            return FormulaRegressor(self.text, **settings).fit(self.table)
        return fit_groups(self.text, self.table, "run", [*self.published], **settings)

    def readings(self):
        """Return each response on the scale on which it is fitted."""
        return pd.DataFrame({n: SCALES[scale](self.table[n]) for n, scale in self.scale.items()})

    def weights(self):
        """Return each reading's weight, which is zero for an empty cell."""
        sigmas = self.table[[f"sd_{n}" for n in self.scale]].to_numpy() if self.known_sigma else 1
        return (self.readings().notna() / sigmas).fillna(0)

    def score(self, model):
        """Return χ²/2 if the noise is known, or else Σ n/2·log(mean square) over the responses."""
        predicted, total = model.predict(self.table).reshape(len(self.table), -1), 0.0
        readings, weights = self.readings(), self.weights()
        for name, values in zip(model.fitted.spec.equation.targets, predicted.T, strict=True):
            residuals = (readings[name] - SCALES[self.scale[name]](values)) * weights[name]
            squares = residuals[weights[name] > 0].to_numpy() ** 2
            total += (
                squares.sum() / 2 if self.known_sigma else len(squares) / 2 * np.log(squares.mean())
            )
        return total

    def rows(self):
        """Return the curve, the rows of all runs, and the published values for each run."""
        settings = FormulaSettings(formula=self.text, by="run", sigma=self.sigma)
        inputs = read_inputs(settings, self.table, None, None)
        with read_rows(inputs, 1, 0) as rows:
            values = [self.published[name] for name in inputs.spec.curve.parameters]
            return inputs.spec.curve, rows.batch, np.tile(values, (len(rows.batch), 1))


class Run(NamedTuple):
    objective: float
    seconds: float
    #: When the search first held parameters that reach the published objective.
    first_seconds: float
    cpu: float = np.nan
    warnings: str = ""


def first_reached(problem, history):
    """Return the time of the first (seconds, parameters) that reach the objective, or infinity."""
    curve, batch, published = problem.rows()
    responses = (
        np.zeros(batch.n_rows, int) if batch.responses is None else batch.responses.astype(int)
    )

    def objective(params):
        squares = batch.weighted(batch.y - curve.values(params, batch)) ** 2
        sums, counts = np.bincount(responses, squares), np.bincount(responses)
        return sums.sum() / 2 if problem.known_sigma else counts @ np.log(sums / counts) / 2

    assert abs(objective(published) - problem.objective) < 0.01
    for seconds, named in history:
        values = [named.get(name, np.nan) for name in curve.parameters]
        if objective(np.tile(values, (len(batch), 1))) <= problem.objective + CLOSE:
            return seconds
    return np.inf


def fitted(name, seed, cores):
    """Fit a model, noting the best result of each call of the solver, to be scored afterwards."""
    problem, history, solve = Problem.named(name), [], LeastSquares.solve

    def noting(self, *arguments, **keywords):
        found = solve(self, *arguments, **keywords)
        if np.isfinite(found.cost).any():
            curve, best = self.curve, found.params[np.nanargmin(found.cost)]
            if isinstance(curve, JointCurve):  # Its own names are only numbers.
                curve, best = curve.inner, best[curve.places[0]]
            history.append((time.perf_counter() - began, curve.by_name(best)))
        return found

    with patch.object(LeastSquares, "solve", noting):
        began, cpu = time.perf_counter(), time.process_time()
        model = problem.fit(random_state=seed, n_jobs=cores)
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    codes = {finding.code for finding in model.findings_ if finding.severity == "warning"}
    first = min(first_reached(problem, history), seconds)
    return Run(problem.score(model), seconds, first, cpu, ", ".join(sorted(codes)))


def warm_up():
    """Load the compiled code, by fitting a model that is none of the five."""
    t = np.tile(np.linspace(0, 5, 20), 2)
    table = pd.DataFrame({"t": t, "y": np.exp(-t) + np.cos(9 * t) / 99, "run": np.arange(40) // 20})
    FormulaRegressor("dy/dt = -k*y").fit(table)
    fit_groups("dy/dt = -k*y", table, "run", ["k", "y0"])


def fits(name, seeds, limit, cores):
    """Yield a model's fit for each seed, from a process that is ended at the limit."""
    left = [*seeds]
    while left:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(warm_up)
            try:
                while left:
                    yield pool.apply_async(fitted, (name, left.pop(0), cores)).get(limit)
            except multiprocessing.TimeoutError:
                timed_out = Run(np.nan, limit, limit)
            else:
                return
        yield timed_out


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def fit(names, seeds, limit, cores):
    """Show each fit, and count those that reach the published objective in time."""
    show("Model", "Seed", "Published", "Objective", "Reached", "Seconds", "CPU seconds", "Warnings")
    for name in names:
        published, times, count = PROBLEMS[name]["objective"], [], 0
        for seed, run in zip(seeds, fits(name, seeds, limit, cores), strict=True):
            reached = run.objective <= published + CLOSE
            cells = "yes" if reached else "no", f"{run.seconds:.1f}", f"{run.cpu:.1f}", run.warnings
            show(name, seed, published, f"{run.objective:.3f}", *cells)
            times, count = [*times, run.seconds], count + reached
        spread = f"median {median(times):.1f} s, longest {max(times):.1f} s"
        print(f"{name}: {count} of {len(seeds)} reached, {spread}", flush=True)


def race(names, seeds, limit, cores):
    """Time each side to the published objective. A run that misses it counts as the limit."""
    from systems_pypesto import Peer, multistart

    columns = "Steadfit reaches, s", "Steadfit ends, s", "pyPESTO reaches, s"
    show("Model", "Seed", *columns, "Steadfit's objective", "pyPESTO's", "Its starts")
    times = {name: [] for name in names}
    for name in names:
        problem = Problem.named(name)
        peer, target = Peer(problem), problem.objective + CLOSE
        assert abs(peer.objective(peer.published)[0] - problem.objective) < 0.01
        for seed, run in zip(seeds, fits(name, seeds, limit, cores), strict=True):
            theirs, seconds, starts = multistart(problem, target, limit, seed, cores)
            ours = (run.first_seconds, run.seconds) if run.objective <= target else (limit, limit)
            times[name].append([*ours, seconds])
            cells = (_seconds(one, limit) for one in times[name][-1])
            show(name, seed, *cells, f"{run.objective:.3f}", f"{theirs:.3f}", starts)
    print("\nMedians. Where pyPESTO is at the limit, a ratio is a lower bound.")
    show("Model", *columns, "Ratio, to reaching", "Ratio, to ending")
    medians = np.array([np.median(own, axis=0) for own in times.values()])
    ratios = medians[:, 2:] / medians[:, :2]
    for name, own, gains in zip(names, medians, ratios, strict=True):
        show(name, *(_seconds(one, limit) for one in own), *(f"{one:.1f}" for one in gains))
    show("Geometric mean", "", "", "", *(f"{geometric_mean(own):.1f}" for own in ratios.T))
    show("Models that are slower", "", "", "", *(ratios < 1).sum(axis=0))


def _seconds(seconds, limit):
    return f"{seconds:.2f}" if seconds < limit else f"over {limit:g}"


def solve(names):
    """Time one solve of all runs with sensitivities, at the search's tolerance and the fit's.

    An error is the largest among the readings, as a share of the largest value.
    """
    from systems_pypesto import Peer

    show("Model", "Tolerance", "Steadfit, ms", "Error", "AMICI, ms", "Error", "Ratio")
    for name in names:
        problem = Problem.named(name)
        curve, batch, params = problem.rows()
        exact = curve.tighten_tolerance().values(params, batch)
        finest = Peer(problem, 1e-12, 1e-14)
        finest.solver.set_max_steps(10**6)
        their_exact = finest.predict()
        for own in (curve.loosen_tolerance(), curve):
            peer = Peer(problem, own.accuracy, own.accuracy)
            jobs = partial(own.derivatives, params, batch), partial(peer.solve, peer.published)
            rounds = [
                [timeit.timeit(job, timer=time.process_time, number=5) for job in jobs]
                for _ in range(9)
            ]
            ours, theirs = 1e3 * np.min(rounds, axis=0) / 5
            error = np.abs(own.values(params, batch) - exact).max() / np.abs(exact).max()
            their_error = np.abs(peer.predict() - their_exact).max() / np.abs(their_exact).max()
            cells = f"{ours:.2f}", f"{error:.0e}", f"{theirs:.2f}", f"{their_error:.0e}"
            show(name, f"{own.accuracy:g}", *cells, f"{theirs / ours:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fit", "race", "solve"])
    parser.add_argument("models", nargs="*", default=[*PROBLEMS])
    parser.add_argument("--seeds", type=int, nargs="+", help="0 to 9 to fit, and 0 to 2 to race")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each run")
    parser.add_argument("--cores", type=int, default=2)
    given = parser.parse_args()
    if given.part == "solve":
        solve(given.models)
    else:
        part, count = {"fit": (fit, 10), "race": (race, 3)}[given.part]
        part(given.models, given.seeds or range(count), given.limit, given.cores)
