"""The stage that solves an implicit equation in each row, by Newton's method."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from steadfit.core.compute.compiling import inner
from steadfit.core.compute.pointers import doubles_at, record_at
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.passes import CompiledPass, pass_function, run_each
from steadfit.formula.curves.stages.stage import (
    Stage,
    bind_job,
    job_layout,
    run_row,
    set_parameters,
)
from steadfit.formula.curves.tape import Tape, record
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import column
from steadfit.formula.language.processes import ImplicitRoot

_LAYOUT = job_layout("residual slopes count x n_columns guesses point tries", "scale")
_STEPS, _HALVINGS = 300, 40  # From the steep side of an exponential, a step gains only a factor e.
_STEP_TOLERANCE = 1e-9  # Relative to the root. The last step then squares this error.
# Where Newton's method fails from a guess, it tries these multiples of it.
_RETRIES = np.array([1, 0.5, 2, 0.1, 10, 0.01, 100, -1, 1e-4, 1e4, -100])
# Other roots are sought from these multiples of the usual reading, for this many rows.
_PROBES = np.outer([1, -1], 2.0 ** np.arange(-12, 13, 1.5)).ravel()
_PROBED_ROWS = 2000


@dataclass(frozen=True)
class Roots(Stage[ImplicitRoot]):
    """Root finding for an implicit equation, by Newton's method from each row's reading of y."""

    search_rows: ClassVar[int] = 256

    @property
    def accuracy(self) -> float:
        return 1e-13

    def job(self, batch: Batch, by: tuple[str, ...]) -> CompiledPass:
        usual = self.process.anchor or 1.0
        return self._job(batch, by, np.where(batch.y == 0, usual, batch.y), len(_RETRIES))

    def has_several_roots(self, params: Array, batch: Batch) -> Array:
        """Return a mask of the probed rows in which different guesses reach different roots."""
        kept = np.arange(batch.n_rows) % (batch.n_rows // _PROBED_ROWS + 1) == 0
        kept[batch.edges[:-1]] = True
        probed, usual = batch.select(kept), self.process.anchor or 1.0
        found = np.empty((len(_PROBES) + 1, 1, probed.n_rows))
        guesses = [probed.y, *(np.full(probed.n_rows, usual * probe) for probe in _PROBES)]
        for guess, out in zip(guesses, found, strict=True):
            job = self._job(probed, (), guess, 1)
            run_each(job.addresses, probed.spans, np.ascontiguousarray(params), out)
        low, high = np.fmin.reduce(found[:, 0]), np.fmax.reduce(found[:, 0])
        kept[kept] = high - low > 1e-5 * (np.abs(high) + abs(usual))
        return kept

    def _job(self, batch: Batch, by: tuple[str, ...], guesses: Array, tries: int) -> CompiledPass:
        tapes = _tapes(self.process, self.parameters, self.columns, by)
        return bind_job(
            _solve_rows,
            _LAYOUT,
            residual=tapes[0].for_one_row(),
            slopes=tapes[1].for_one_row(),
            count=len(by),
            x=batch.x,
            n_columns=len(self.columns),
            guesses=np.ascontiguousarray(guesses),
            point=np.zeros(len(self.columns) + 1),
            tries=tries,
            scale=abs(self.process.anchor or 1.0),
            tapes=tapes,
        )


@lru_cache(maxsize=128)
def _tapes(
    root: ImplicitRoot, parameters: tuple[str, ...], columns: tuple[str, ...], by: tuple[str, ...]
) -> tuple[Tape, Tape]:
    """Return two tapes: of F and ∂F/∂y, and of ∂F/∂y and ∂F/∂p, for the equation F(y) = 0."""
    residual, row = root.left - root.right, [*map(column, columns), *root.outputs]
    slope, *by_parameter = gradient(residual, [*root.outputs, *by])
    return (
        record([residual, slope], parameters, row),
        record([slope, *by_parameter], parameters, row),
    )


@inner
def _residual(job: Any, y: float) -> tuple[float, float]:
    doubles_at(job.point)[job.n_columns] = y
    values, places = run_row(job.residual, job.point)
    return values[places[0]], values[places[1]]


@inner
def _damped_newton(job: Any, y: float) -> float:
    """Return the root that Newton's method with step halving reaches from y, or NaN."""
    residual, slope = _residual(job, y)
    last = math.inf
    for _ in range(_STEPS):
        step = -residual / slope if residual != 0 else 0.0
        if not math.isfinite(step):
            break
        # Beside a pole the steps are short too, but they grow.
        if abs(step) <= _STEP_TOLERANCE * (abs(y) + 1e-3 * job.scale) and (
            abs(step) < 0.6 * last < math.inf or abs(step) <= 1e-15 * abs(y)
        ):
            return y + step
        before, last = abs(residual), abs(step)
        for _ in range(_HALVINGS):
            residual, slope = _residual(job, y + step)
            if abs(residual) < before:
                break
            if last <= _STEP_TOLERANCE * (abs(y) + 1e-3 * job.scale) and abs(residual) < math.inf:
                return y  # Only rounding is left.
            step /= 2
        else:
            break
        y += step
    return math.nan


@pass_function
def _solve_rows(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Write each row's root, and its derivatives by the implicit function theorem."""
    job = record_at(context, _LAYOUT)
    set_parameters(job.residual, params)
    set_parameters(job.slopes, params)
    point = doubles_at(job.point)
    for row in range(first, end):
        for c in range(job.n_columns):
            point[c] = doubles_at(job.x)[c * stride + row]
        for attempt in range(job.tries):
            out[row] = _damped_newton(job, doubles_at(job.guesses)[row] * _RETRIES[attempt])
            if not math.isnan(out[row]):
                break
        if job.count:
            point[job.n_columns] = out[row]
            values, places = run_row(job.slopes, job.point)
            for k in range(1, job.count + 1):
                out[k * stride + row] = -values[places[k]] / values[places[0]]
