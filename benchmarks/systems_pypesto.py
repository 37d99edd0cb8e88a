"""The peer of `systems_published.py`: a pyPESTO multistart with Fides, on models compiled by AMICI.

The objective is the one that the benchmark scores, so the peer has no noise levels to search for.
It is built straight on AMICI's results, which takes less time than going through PEtab's tables.
"""

import logging
import multiprocessing
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import amici
import numpy as np
import pypesto
from amici.importers.antimony import antimony2amici
from amici.sim import sundials
from pypesto.optimize import FidesOptimizer, minimize

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "steadfit-amici"
RELATIVE, ABSOLUTE = 1e-8, 1e-8  # The tolerances of the multistart.
_INDICATOR = re.compile(r"\((\w+)==(\d+)\)")
logging.disable(logging.ERROR)  # Each failed integration is logged.


def as_antimony(problem):
    """Return a model in Antimony, its responses' formulas, and its inputs' values in each row."""
    table, text = problem.table, _INDICATOR.sub(r"\1_is_\2", problem.text)
    inputs = {f"{a}_is_{b}": table[a] == int(b) for a, b in _INDICATOR.findall(problem.text)}
    lines, responses = [f"{name} = 1" for name in problem.published], {}
    for left, right in (line.split(" = ") for line in text.splitlines()):
        right = re.sub(r"\bt\b", "time", right)
        inputs |= {name: table[name] for name in re.findall(r"\w+", right) if name in table}
        if state := re.fullmatch(r"d(\w+)/dt", left):
            lines += [f"species {state[1]}", f"{state[1]}' = {right}"]
        elif left.endswith("(0)"):
            lines.append(f"{left[:-3]} = {right}")
        elif (name := re.sub(r".*\(|\)", "", left)) in problem.scale:
            responses[name] = right
        else:
            lines.append(f"{left} := {right}")
    return "\n".join([*lines, *(f"{name} = 1" for name in inputs)]), responses, inputs


class Peer:
    """A problem for AMICI, with each parameter on a log scale unless its lower bound is zero."""

    def __init__(self, problem, relative=RELATIVE, absolute=ABSOLUTE):
        text, responses, inputs = as_antimony(problem)
        folder = CACHE / f"{problem.source}-{amici.__version__}"
        if not any(folder.glob("*/*.so")):
            channels = [amici.MeasurementChannel(n, formula=one) for n, one in responses.items()]
            antimony2amici(
                text,
                model_name=problem.source,
                output_dir=folder,
                fixed_parameters=[*inputs],
                observation_model=channels,
            )
        self.model = amici.import_model_module(problem.source, folder).get_model()
        names = self.model.get_free_parameter_ids()
        values = np.array([[*problem.bounds[name], problem.published[name]] for name in names])
        is_log, scales = values[:, 0] > 0, sundials.ParameterScaling
        values[is_log] = np.log10(values[is_log])
        self.lower, self.upper, self.published = values.T
        self.model.set_parameter_scale(
            sundials.parameter_scaling_from_int_vector(
                [int(scales.log10 if one else scales.none) for one in is_log]
            )
        )
        self.solver = self.model.create_solver()
        self.solver.set_relative_tolerance(relative)
        self.solver.set_absolute_tolerance(absolute)
        self.solver.set_sensitivity_method(sundials.SensitivityMethod.forward)
        self.solver.set_sensitivity_order(sundials.SensitivityOrder.first)
        self.solver.set_return_data_reporting_mode(sundials.RDataReporting.observables_likelihood)
        self.runs, order = [], []
        for _, rows in problem.table.sort_values("t").groupby("run"):
            run = sundials.ExpData(self.model.get())
            run.set_timepoints(rows["t"].to_numpy(float))
            fixed = self.model.get_fixed_parameter_ids()
            run.fixed_parameters = [float(inputs[name][rows.index[0]]) for name in fixed]
            self.runs.append(run)
            order += [*rows.index]
        names, self.known_sigma = self.model.get_observable_ids(), problem.known_sigma
        self.readings = problem.readings().loc[order, [*names]].to_numpy()
        self.weights = problem.weights().loc[order, [*names]].to_numpy()

    def solve(self, x):
        """Return AMICI's results for each run, with forward sensitivities."""
        self.model.set_free_parameters(x)
        return sundials.run_simulations(self.model, self.solver, self.runs)

    def predict(self):
        """Return the value of each reading, at the published parameters."""
        return np.concatenate([one["y"] for one in self.solve(self.published)])[self.weights > 0]

    def objective(self, x):
        """Return the objective, its gradient and its Gauss–Newton Hessian."""
        results = self.solve(x)
        if any(one.status for one in results):
            return np.inf, np.full(len(x), np.nan), np.full((len(x), len(x)), np.nan)
        y, slopes = (np.concatenate([one[key] for one in results]) for key in ("y", "sy"))
        residuals = np.where(self.weights > 0, (y - self.readings) * self.weights, 0)
        squares, counts = (residuals**2).sum(axis=0), (self.weights > 0).sum(axis=0)
        if self.known_sigma:
            value, spread = squares.sum() / 2, 1
        else:
            value, spread = counts @ np.log(squares / counts) / 2, np.sqrt(squares / counts)
        jacobian = (slopes.transpose(1, 0, 2) * (self.weights / spread)).reshape(len(x), -1)
        return value, jacobian @ (residuals / spread).ravel(), jacobian @ jacobian.T


class _Finished(BaseException):
    """Ends a multistart. pyPESTO would catch an `Exception`, and go on to the next start."""


def _multistart(problem, target, limit, seed, ready, found, results):
    peer, best, starts = Peer(problem), [np.inf, limit], 0

    def objective(x):
        value, *slopes = peer.objective(x)
        seconds = time.perf_counter() - began
        if value < best[0] and seconds < limit:
            best[:] = value, seconds if value <= target else limit
        if value <= target or seconds > limit or found.is_set():
            found.set()
            raise _Finished
        return value, *slopes

    task = pypesto.Problem(pypesto.Objective(objective, True, True), peer.lower, peer.upper)
    np.random.seed(seed)  # noqa: NPY002 - pyPESTO draws its starts from the global generator.
    optimizer = FidesOptimizer(verbose=logging.ERROR)
    ready.wait()
    began = time.perf_counter()
    with suppress(_Finished), np.errstate(all="ignore"):
        while True:
            starts += 1
            minimize(task, optimizer, n_starts=1, progress_bar=False)
    results.put((*best, starts))


def multistart(problem, target, limit, seed, cores):
    """Run starts on each core until one meets the target. Return (objective, seconds, starts).

    The clock starts once every process has loaded the model, and stops at the first evaluation that
    meets the target, or at the limit.
    """
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(cores), context.Event(), context.Queue()
    workers = [
        context.Process(target=_multistart, args=(problem, target, limit, [seed, core], *shared))
        for core in range(cores)
    ]
    for worker in workers:
        worker.start()
    values, seconds, starts = zip(
        *(shared[2].get(timeout=limit + 300) for _ in workers), strict=True
    )
    for worker in workers:
        worker.join()
    return min(values), min(seconds), sum(starts)
