"""The stage that convolves a signal with an instrument response, on the table's own even grid."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from steadfit.core.compute.compiling import inner
from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.passes import CompiledPass, call, pass_function
from steadfit.formula.curves.stages.fourier import fft_convolve, padded_length, twiddle_factors
from steadfit.formula.curves.stages.stage import (
    Stage,
    bind_job,
    job_layout,
    nonlinear_in,
    run_row,
    set_parameters,
    whole_table,
)
from steadfit.formula.curves.tape import Tape, record
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, column, evaluate
from steadfit.formula.language.processes import Convolution, columns_in

_MOST_DIRECT_ROWS = 1000  # For more rows, an FFT of the whole grid is quicker than a sum for each.
_BLOCK = 1024  # The direct sums take so many delays at a time, which stay in the cache.
_UNEVEN = 0.3  # A time may lie this share of a step off the grid, as rounded times do.

_LAYOUT = job_layout(
    "signal context shift count edges row_groups ranks steps response values width shifted "
    "n twiddles spectra"
)


class _Grid(NamedTuple):
    """The even time grid of each group, with the instrument response on it."""

    delays: Array
    #: The measured response, scaled so that each group's sums to one.
    response: Array
    edges: Array
    steps: Array  # (groups,)
    #: Where each fitted row stands in its group.
    ranks: Array


@dataclass(frozen=True)
class Convolutions(Stage[Convolution]):
    """Computes the convolution of a model signal with a measured instrument response.

    The integral is taken on the table's even time grid by the trapezoid rule: directly for a few
    rows, and by the fast Fourier transform for many.
    """

    search_rows: ClassVar[int] = 400

    @property
    def linearity_proxy(self) -> Node:
        return self.process.signal * nonlinear_in(self.process.shift.parameters)

    def job(self, batch: Batch, by: tuple[str, ...]) -> CompiledPass:
        grid = batch.cached((self.process, self.columns), partial(self._grid, batch))
        signal, shift = _tapes(self.process, self.parameters, by)
        binding = signal.bind([grid.delays], summed=False)
        address, context = binding.addresses
        longest = int(np.diff(grid.edges).max())
        size = padded_length(longest) if batch.sizes.max() > _MOST_DIRECT_ROWS else 1
        return bind_job(
            _convolve,
            _LAYOUT,
            signal=address,
            context=context,
            shift=shift.for_one_row(),
            count=len(by),
            row_groups=batch.row_groups,
            **grid._asdict(),
            values=np.empty((1 + len(by), len(grid.delays))),
            width=len(grid.delays),
            shifted=np.empty(2 * longest),
            twiddles=twiddle_factors(size),
            spectra=np.empty(2 * size),
            tapes=(binding, shift),
        )

    def _grid(self, batch: Batch) -> _Grid:
        table, rows = whole_table(batch)
        along, instrument = self.process.along, self.process.response
        order, ranks = table.sorting(self.columns.index(along))
        columns = dict(zip(self.columns, table.x[:, order], strict=True))
        time, (first, end) = columns[along], table.spans.T
        steps = (time[end - 1] - time[first]) / np.maximum(table.sizes - 1, 1)
        delays = (np.arange(table.n_rows) - table.per_row(first)) * table.per_row(steps)
        off_grid = np.abs(time - table.per_row(time[first]) - delays)
        if not (off_grid < _UNEVEN * table.per_row(steps)).all():
            raise SteadfitError(
                "convolve needs the whole grid: two rows or more, evenly spaced in "
                f"{quoted(along)}, each with a value for {listed(columns_in(instrument))}. "
                "Give all the rows of one curve. A model takes several curves only if it is fitted "
                "with "
                + setting("by")
                + ", and a part of one if with "
                + setting("fit_range")
                + ".",
                columns=[along, *columns_in(instrument)],
            )
        response = evaluate(instrument, {}, columns)
        if not ((totals := table.group_sum(response)) > 0).all():
            raise SteadfitError(
                f"The response {listed(columns_in(instrument))} must have a positive sum.",
                columns=columns_in(instrument),
            )
        own = ranks[rows] - first[batch.row_groups]
        return _Grid(delays, response / table.per_row(totals), table.edges, steps, own)


@lru_cache(maxsize=128)
def _tapes(
    process: Convolution, parameters: tuple[str, ...], by: tuple[str, ...]
) -> tuple[Tape, Tape]:
    signal, shift = (
        record([node, *gradient(node, by)], parameters, [column(process.along)])
        for node in (process.signal, process.shift)
    )
    return signal, shift


@inner(fastmath={"reassoc", "contract"})
def _dot(left: int, right: int, length: int) -> float:
    signal, response, total = doubles_at(left), doubles_at(right), 0.0
    for i in range(length):
        total += signal[i] * response[i]
    return total


@inner
def _shift_response(response: Any, n: int, shift: float, shifted: Any) -> None:
    """Write the response delayed by `shift` grid steps, and its derivative by the shift.

    Values between grid points come from cubic interpolation (Catmull–Rom). Both results are written
    backwards into `shifted`, so that a convolution is a plain dot product.
    """
    whole = math.floor(-shift) if abs(shift) < n else 2 * n
    u = -shift - np.floor(-shift)
    for i in range(n):
        at = i + whole
        a = response[at - 1] if 0 <= at - 1 < n else 0.0
        b = response[at] if 0 <= at < n else 0.0
        c = response[at + 1] if 0 <= at + 1 < n else 0.0
        d = response[at + 2] if 0 <= at + 2 < n else 0.0
        first, second, third = (c - a) / 2, a - 2.5 * b + 2 * c - d / 2, (d - a) / 2 + 1.5 * (b - c)
        shifted[n - 1 - i] = b + u * (first + u * (second + u * third))
        shifted[2 * n - 1 - i] = -(first + u * (2 * second + 3 * u * third))


@inner
def _add_convolution(
    job: Any, signal: int, kernel: int, weight: float, first: int, end: int, out: Any, at: int
) -> None:
    """Add a multiple of a signal's convolution with a reversed kernel to out[at + row]."""
    ranks, n, whole = integers_at(job.ranks), job.n, doubles_at(job.spectra)
    if end - first > _MOST_DIRECT_ROWS:
        fft_convolve(signal, kernel, n, job.twiddles, job.spectra)
        for row in range(first, end):
            out[at + row] += weight * whole[ranks[row]]
        return
    for delay in range(0, n, _BLOCK):
        for row in range(first, end):
            lag = ranks[row] - delay
            total = _dot(signal + 8 * delay, kernel + 8 * (n - 1 - lag), min(lag + 1, _BLOCK))
            out[at + row] += weight * total


@pass_function
def _convolve(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Write one group's convolution, and its derivative by each parameter."""
    job = record_at(context, _LAYOUT)
    group = integers_at(job.row_groups)[first]
    begin, step = integers_at(job.edges)[group], doubles_at(job.steps)[group]
    n = job.n = integers_at(job.edges)[group + 1] - begin
    call(job.signal, job.context, params, begin, begin + n, job.values, job.width)
    set_parameters(job.shift, params)
    shift, places = run_row(job.shift, 0)
    response = doubles_at(job.response + 8 * begin)
    _shift_response(response, n, shift[places[0]] / step, doubles_at(job.shifted))
    for k in range(job.count + 1):
        values = job.values + 8 * (k * job.width + begin)
        shifting, at = shift[places[k]] / step if k else 0.0, k * stride
        doubles_at(values)[0] /= 2  # The trapezoid rule counts the term at zero delay half.
        for row in range(first, end):
            out[at + row] = 0.0
        _add_convolution(job, values, job.shifted, 1.0, first, end, out, at)
        if shifting != 0:
            slopes = job.shifted + 8 * n
            _add_convolution(job, job.values + 8 * begin, slopes, shifting, first, end, out, at)
