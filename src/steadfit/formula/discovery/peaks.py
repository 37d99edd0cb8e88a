"""Choosing the number of peaks in a spectrum, and its baseline, by stepwise selection.

Peaks are added one at a time, each where the residuals are largest or by splitting an earlier one.
Then a local search tries one peak more or fewer, on each baseline.
"""

import math
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from steadfit.core.compute.threads import Threads
from steadfit.core.data.columns import unused_name
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.discovery.candidates import Candidate
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.language.shapes import SHAPES, numbered_name
from steadfit.formula.language.statements import quote_name
from steadfit.formula.solvers.least_squares import LeastSquares

MOST_PEAKS = 24
_PEAK_COMPLEXITY = 2.0  # Each peak adds this to the score, as it could lie anywhere.
_PATIENCE = 2  # Stop after this many useless peaks in a row, as two may help only together.
_WIDEST, _WIDTHS = 0.3, 7  # A peak that is wider than this share of the range is a baseline.
_SHOWN = 6


class Baseline(NamedTuple):
    name: str
    text: str
    parameters: tuple[str, ...]
    complexity: float


_NONE, _LEVEL, _LINE, _PARABOLA, _DECAY = _BASELINES = (
    Baseline("no baseline", "", (), 0),
    Baseline("a level baseline", "{0}", ("c0",), 0),
    Baseline("a sloping baseline", "{0} + {1}*{x}", ("c0", "c1"), 1),
    Baseline("a curved baseline", "{0} + {1}*{x} + {2}*{x}^2", ("c0", "c1", "c2"), 2),
    Baseline("an exponential baseline", "{0}*exp({1}*{x})", ("c0", "rate"), 3),
)


class PeakFit(NamedTuple):
    baseline: Baseline
    sign: int
    level: Array  # The baseline's parameters.
    peaks: Array  # (count, parameters): the height, the centre and the widths
    curve: Array
    score: float


class PeakSearch:
    """A stepwise search for peaks along `x`, with the best fit for each baseline and count."""

    def __init__(
        self, shape: str, x: Array, target: Target, threads: Threads, seconds: float
    ) -> None:
        self.shape, self.x, self.target, self.threads = shape, x, target, threads
        self.fits: dict[tuple[Baseline, int], PeakFit] = {}
        self.timed_out, self._deadline = False, math.inf
        self._order, self._span = x.argsort(kind="stable"), float(np.ptp(x))
        self._spacing = float(np.median(np.diff(np.unique(x))))
        self._parameters = SHAPES[shape].parameters
        self._no_peaks = np.empty((0, len(self._parameters)))
        # The first fit may have to compile the solver, and the clock starts after it.
        self._fit(_LEVEL, 1, np.zeros(1), [self._no_peaks])
        self._deadline = time.monotonic() + seconds

    @property
    def best(self) -> PeakFit:
        return min(self.fits.values(), key=lambda fit: fit.score)

    @property
    def n_tried(self) -> int:
        return len(self.fits)

    def run(self) -> None:
        line = self._fit(_LINE, 1, np.zeros(2), [self._no_peaks])
        if line is None:
            return
        sign = 1 if np.sum((self.target.y - line.curve) ** 3) >= 0 else -1
        self._add_peaks(line._replace(sign=sign), MOST_PEAKS)
        self._add_peaks(line._replace(sign=-sign), len(self.best.peaks))
        self._local_search()
        if (target := self.target.select_noise_model(self.best.curve)) is not self.target:
            best, self.target, self.fits = self.best, target, {}
            self._fit(_LEVEL, 1, np.zeros(1), [self._no_peaks])
            self._fit(best.baseline, best.sign, best.level, [best.peaks])
            self._local_search()

    def candidates(self, name: str, taken: Collection[str]) -> Iterator[Candidate]:
        """Yield the best fits, the best with each number of peaks, and the constant."""
        fits = sorted(self.fits.values(), key=lambda fit: fit.score)
        by_count = {len(fit.peaks): fit for fit in reversed(fits)}
        for fit in [*fits[:_SHOWN], *by_count.values(), self.fits[_LEVEL, 0]]:
            peaks = fit.peaks[fit.peaks[:, 1].argsort()]
            values = np.append(fit.level, peaks)
            yield self._candidate(fit.baseline, values, len(peaks), name, taken)

    def _out_of_time(self) -> bool:
        self.timed_out |= time.monotonic() > self._deadline
        return self.timed_out

    def _add_peaks(self, fit: PeakFit, most: int) -> None:
        least, idle = fit.score, 0
        while len(fit.peaks) < most and idle < _PATIENCE and (larger := self._add_peak(fit)):
            idle = 0 if larger.score < least else idle + 1
            fit, least = larger, min(least, larger.score)
            # Peaks of the wrong sign soon fall far behind those of the right one.
            rival = self.fits[fit.baseline, len(fit.peaks)]
            if fit.score > rival.score + len(self.x) / 2:
                return

    def _local_search(self) -> None:
        before = math.inf
        while (best := self.best).score < before - 0.5 and not self._out_of_time():
            before = best.score
            others = [self._with_baseline(baseline, best) for baseline in _BASELINES]
            for rank, fit in enumerate(sorted(filter(None, others), key=lambda fit: fit.score)):
                if rank < 2 or fit.baseline is _PARABOLA:
                    fewer = [np.delete(fit.peaks, i, axis=0) for i in range(len(fit.peaks))]
                    self._fit(fit.baseline, fit.sign, fit.level, fewer)
                if rank < 1:
                    self._add_peak(fit)

    def _with_baseline(self, baseline: Baseline, fit: PeakFit) -> PeakFit | None:
        level = fit.level if baseline is fit.baseline else np.zeros(len(baseline.parameters))
        if baseline is _DECAY and fit.baseline is not _DECAY:
            ends = np.polynomial.polynomial.polyval([self.x.min(), self.x.max()], [*fit.level, 0])
            level[1] = np.nan_to_num(np.log(np.abs(ends[1] / ends[0]))).clip(-4, 4) / self._span
        return self._fit(baseline, fit.sign, level, [fit.peaks])

    def _add_peak(self, fit: PeakFit) -> PeakFit | None:
        if self._out_of_time() or len(fit.peaks) >= MOST_PEAKS:
            return None
        residuals = (fit.sign * self.target.weight * (self.target.y - fit.curve))[self._order]
        n_widths, starts = fit.peaks.shape[1] - 2, []
        for rows in np.geomspace(1, max(len(residuals) / 10, 1), _WIDTHS):
            smoothed = gaussian_filter1d(residuals, rows, mode="constant")
            place = self.x[self._order[smoothed.argmax()]]
            widths = [rows * self._span / len(residuals) / n_widths] * n_widths
            starts.append(np.vstack([fit.peaks, [0, place, *widths]]))
        for i, (height, centre, *widths) in enumerate(fit.peaks):
            narrower = np.multiply(widths, 0.7)
            halves = [[height, centre + side * 0.7 * sum(widths), *narrower] for side in (-1, 1)]
            starts.append(np.vstack([np.delete(fit.peaks, i, axis=0), *halves]))
        return self._fit(fit.baseline, fit.sign, fit.level, starts)

    def _fit(
        self, baseline: Baseline, sign: int, level: Array, starts: list[Array]
    ) -> PeakFit | None:
        """Fit a baseline and peaks from several starts, and record and return the best fit.

        `level` starts the baseline, `sign` is that of the heights, and each start has a row a peak.
        """
        params = np.array([np.append(level, peaks) for peaks in starts])
        if not params.size or params.shape[1] > len(self.x) - 2:
            return None
        count, n_widths = len(starts[0]), starts[0].shape[1] - 2
        formula = self._candidate(baseline, params[0], count, "x", ["x"])
        widths = [(self._spacing / 2 / n_widths**4, _WIDEST * self._span)] * n_widths
        one = [sorted([0, sign * np.inf]), (self.x.min(), self.x.max()), *widths]
        bounds = np.array([(-np.inf, np.inf)] * len(level) + one * count)
        curve = TapeCurve(formula.expression, list(formula.params), ["x"], bounds)
        batch = Batch.of(self.x[None], self.target.y, self.target.weight)
        problem = LeastSquares(curve, batch, self.threads)
        rough = problem.solve(params, np.zeros(len(params), int), max_steps=12, tolerance=1e-4)
        solved = problem.solve(rough.params[[rough.cost.argmin()]], max_steps=60, tolerance=1e-6)
        if not solved.cost[0] < np.inf:
            return None
        found, fitted = solved.params[0], problem.trial(solved.params).fitted
        score = self.target.description_length(solved.cost[0], len(found), formula.complexity)
        peaks = found[len(level) :].reshape(starts[0].shape)
        fit = PeakFit(baseline, sign, found[: len(level)], peaks, fitted, score)
        if (baseline, count) not in self.fits or score < self.fits[baseline, count].score:
            self.fits[baseline, count] = fit
        return fit

    def _candidate(
        self, baseline: Baseline, values: Array, count: int, column: str, taken: Collection[str]
    ) -> Candidate:
        names = [unused_name(name, taken) for name in baseline.parameters]
        x, background, terms = quote_name(column), names.copy(), []
        for number in range(1, count + 1):
            own = [unused_name(numbered_name(name, number), taken) for name in self._parameters]
            terms.append(f"{self.shape}({x}, {', '.join(own)})")
            names += own
        right = " + ".join(filter(None, [*terms, baseline.text.format(*background, x=x)]))
        law = f"{count or 'no'} peak{'s' * (count != 1)} on {baseline.name}"
        params = dict(zip(names, values.tolist(), strict=True))
        complexity = baseline.complexity + count * _PEAK_COMPLEXITY
        return Candidate(right, params, complexity, law, n_peaks=count)
