"""The choice of each group's noise model by penalised likelihood."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note
from steadfit.core.text import number
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Trial
from steadfit.formula.noise.adaptive import Adaptive
from steadfit.formula.noise.losses import Likelihood, Remark
from steadfit.formula.noise.robust import huber_variance

_PRICE = 4.0  # What one more noise parameter adds to the deviance. Chance gains that 1 time in 20.
_SMALLEST = 1e-12  # The curve counts as at least this share of its peak, so weights are finite.
_SCALE_STEPS = 8
_ROWS_SPENT = 8  # The rows that a noise parameter costs. With 2, some intervals covered only 92%.


class _Law(NamedTuple):
    """Noise of size hypot(floor, curve / peak) ** power, with Student's t tails of `tails` dof."""

    kind: str
    floor: float = 0.0
    power: float = 0.0
    tails: float = math.inf
    #: Its number of parameters beside the scale. Choosing a model with none counts as half of one.
    price: float = 1.0


_LAWS = (
    _Law("even", price=0),
    _Law("proportional", power=1, price=0.5),
    *(_Law("even plus proportional", floor, 1) for floor in np.geomspace(0.003, 1, 15)),
    *(_Law("a power of the curve", 0, tenths / 10) for tenths in range(2, 21) if tenths != 10),
    *(_Law("heavy tails", tails=tails) for tails in (1, 2, 3, 5, 8)),
)
_FLOORS, _POWERS, _TAILS, _PRICES = np.array([law[1:] for law in _LAWS]).T


class Automatic(Adaptive):
    """A loss that takes the likeliest of the candidate noise models for each group.

    Its noise parameters are the model's number, the curve's peak, and the noise's scale there.
    """

    name = "auto"

    def estimated(self, trial: Trial, weighted: Batch) -> Array:
        total, peak = partial(self.total, weighted), weighted.largest(np.abs(trial.fitted)) + 1e-300
        peak = peak.max() + 0 * peak if self.is_pooled else peak
        sizes = np.maximum(np.abs(trial.fitted) / weighted.per_row(peak), _SMALLEST)
        # A reading that is exact by definition, as at a dose's time, says nothing of the noise.
        noisy = trial.misses != 0
        count, largest = total(noisy * 1.0), np.abs(np.nan_to_num(trial.misses)).max() + 1e-300
        squares, deviances, scales = (trial.misses / largest) ** 2, [], []
        for law in _LAWS:
            logs = law.power * np.log(law.floor**2 + sizes**2) * noisy
            own = squares * np.exp(-logs)
            variance = total(own) / count
            if law.tails < math.inf:
                variance = self._student_variance(weighted, own, law.tails, count)
            own /= weighted.per_row(variance)
            deviance = total(noisy * _deviance(own, law.tails) + logs)
            deviances.append(deviance + count * np.log(variance))
            scales.append(np.sqrt(variance) * largest)
        chosen = np.argmin(np.nan_to_num(deviances, nan=np.inf) + _PRICE * _PRICES[:, None], axis=0)
        return np.column_stack([chosen, peak, np.array(scales)[chosen, np.arange(len(chosen))]])

    def _student_variance(self, batch: Batch, squares: Array, tails: float, count: Array) -> Array:
        """Return the squared scale of Student's t, by EM from the outlier-proof geometric mean."""
        variance = 2 * np.exp(self.total(batch, np.log(np.where(squares > 0, squares, 1))) / count)
        for _ in range(_SCALE_STEPS):
            terms = (tails + 1) * squares / (tails + squares / batch.per_row(variance))
            variance = self.total(batch, terms) / count
        return variance

    def _laws(self) -> Array:
        return np.nan_to_num(self.found[:, 0]).astype(np.intp)

    def scatter(self, fitted: Array) -> Array:
        """Return the noise's relative size, for one set of noise parameters or one for each row."""
        laws, sizes = self._laws(), np.maximum(np.abs(fitted) / self.found[:, 1], _SMALLEST)
        return np.hypot(_FLOORS[laws], sizes) ** _POWERS[laws]

    def _standardised(self, trial: Trial) -> tuple[Array, Array, Array]:
        """Return each row's weight, its weighted residual r, and r² / (scale² · tails)."""
        batch, by_row = trial.batch, self.having(trial.batch.per_row(self.found))
        weight = batch.weighted(1 / by_row.scatter(self.anchored(trial).fitted))
        misses = weight * (batch.y - trial.fitted)
        bends = np.nan_to_num((misses / by_row.found[:, 2]) ** 2 / _TAILS[by_row._laws()])
        return weight, misses, bends

    def cost(self, trial: Trial) -> Array:
        _, misses, bends = self._standardised(trial)
        return misses**2 * np.where(bends > 0, np.log1p(bends) / bends, 1)

    def working(self, trial: Trial) -> Batch:
        weight, _, bends = self._standardised(trial)
        return trial.batch.reweighted(weight / np.sqrt(1 + bends))

    def knows_variance(self, sigma_is_given: bool) -> bool:
        return False

    def sums(self, trial: Trial) -> Array:
        _, misses, bends = self._standardised(trial)
        say = 1 / (1 + bends)
        return trial.batch.per_group(np.array([(misses * say) ** 2, say, (2 * say - 1) * say]))

    def variance(self, squares: Array, sums: Array, n_rows: Array, spare: Array) -> Array:
        """Return Huber's variance, inflated as the weights were fitted to the same rows."""
        inflation = 1 + _ROWS_SPENT * _PRICES[self._laws()] / spare
        return huber_variance(sums, n_rows, spare) * inflation

    def noise(self, variance: Array) -> Array:
        is_normal = np.isinf(_TAILS[self._laws()])
        return np.where(is_normal | np.isnan(variance), np.sqrt(variance), self.found[:, 2])

    def log_factors(self, trial: Trial, working: Batch) -> Array:
        weight, misses, _ = self._standardised(trial)
        scale, tails = map(trial.batch.per_row, (self.found[:, 2], _TAILS[self._laws()]))
        logs = np.log(weight / scale) - _deviance((misses / scale) ** 2, tails) / 2
        return trial.batch.per_group(np.where(misses == 0, 0, logs))

    def deviance(self, totals: Likelihood, is_known: bool) -> Array:
        return -2 * totals.log_factors

    def counted_estimates(self, found: Array) -> float:
        counts = np.floor(_PRICES[self.having(found)._laws()])
        return float(counts[0] if self.is_pooled else counts.sum())

    def band(self, fitted: Array, curve_variance: Array, noise: Array, quantile: Any) -> Array:
        tails, level = _TAILS[self._laws()], special.ndtr(quantile)
        widening = np.where(tails < np.inf, special.stdtrit(tails, level) / quantile, 1)
        return super().band(fitted, curve_variance, noise * widening**2, quantile)

    def drawn(self, misses: Array, fitted: Array) -> tuple[Array, str]:
        return misses / self.scatter(fitted) / self.found[:, 2], "residual / its noise"

    def described(self, found: Array) -> dict[str, Array]:
        return {"noise_model": np.array([_LAWS[law].kind for law in self.having(found)._laws()])}

    def remarks(self, trial: Trial) -> Iterator[Remark]:
        kinds = self.described(self.found)["noise_model"]
        for kind in np.unique(kinds):
            yield kinds == kind, self._worded

    def _worded(self, group: int) -> Finding:
        law, (_, peak, scale) = _LAWS[self._laws()[group]], self.found[group]
        share = f"{100 * scale / peak:.2g}% of the curve"
        size = {
            "even": f"a standard deviation of {number(scale, 2)}",
            "proportional": share,
            "even plus proportional": f"{number(scale * law.floor, 2)} and {share}, in quadrature",
            "a power of the curve": f"{number(scale / peak**law.power, 2)} × curve^{law.power:g}",
            "heavy tails": f"Student's t of {law.tails:g} dof, with a scale of {number(scale, 2)}",
        }[law.kind]
        return note("noise_chosen", f"The likeliest kind of noise is {law.kind}: {size}.")


def _deviance(squares: Array, tails: Any) -> Array:
    """Return minus twice the normal or t log density of standardised residuals, from squares."""
    constant = np.log(tails) + 2 * special.betaln(0.5, tails / 2)
    heavy = (tails + 1) * np.log1p(squares / tails) + constant
    return np.where(np.isinf(tails), squares + math.log(2 * math.pi), heavy)
