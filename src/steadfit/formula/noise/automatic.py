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
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.adaptive import AdaptiveLoss
from steadfit.formula.noise.losses import GroupFinding, Likelihood
from steadfit.formula.noise.robust import huber_variance

# The penalty on the deviance for each noise parameter: about the 95% point of χ² with 1 dof.
_PENALTY = 4.0
_SMALLEST = 1e-12  # The curve counts as at least this share of its peak, so weights are finite.
_SCALE_STEPS = 8
_ROWS_SPENT = 8  # The rows that a noise parameter costs. With 2, some intervals covered only 92%.


class _NoiseModel(NamedTuple):
    """A candidate noise model: a variance function, with normal or Student's t errors.

    The standard deviation is proportional to hypot(floor, curve / peak) ** power, where the peak is
    the largest fitted value in size. `tails` is t's degrees of freedom, or inf for normal errors.
    """

    kind: str
    floor: float = 0.0
    power: float = 0.0
    tails: float = math.inf
    #: Its number of parameters beside the scale. Choosing a model with none counts as half of one.
    n_parameters: float = 1.0


_MODELS = (
    _NoiseModel("even", n_parameters=0),
    _NoiseModel("proportional", power=1, n_parameters=0.5),
    *(_NoiseModel("even plus proportional", floor, 1) for floor in np.geomspace(0.003, 1, 15)),
    *(_NoiseModel("a power of the curve", power=k / 10) for k in range(2, 21) if k != 10),
    *(_NoiseModel("heavy tails", tails=tails) for tails in (1, 2, 3, 5, 8)),
)
_FLOORS, _POWERS, _TAILS, _N_PARAMETERS = np.array([model[1:] for model in _MODELS]).T


class AutomaticNoise(AdaptiveLoss):
    """A loss that chooses each group's noise model from a list, by penalised likelihood.

    Its noise parameters are the model's index, the curve's peak, and the noise's scale at the peak.
    """

    name = "auto"

    def estimate_noise(self, trial: Evaluation, weighted: Batch) -> Array:
        """Fit each candidate noise model to the residuals by maximum likelihood, and choose one.

        The choice has the least deviance, after a penalty for each parameter as in AIC.
        """
        total = partial(self.total, weighted)
        peak = weighted.group_max(np.abs(trial.fitted)) + 1e-300
        peak = peak.max() + 0 * peak if self.is_pooled else peak
        sizes = np.maximum(np.abs(trial.fitted) / weighted.per_row(peak), _SMALLEST)
        # A reading that is exact by definition, as at a dose's time, says nothing of the noise.
        noisy = trial.residuals != 0
        count, largest = total(noisy * 1.0), np.abs(np.nan_to_num(trial.residuals)).max() + 1e-300
        squares, deviances, scales = (trial.residuals / largest) ** 2, [], []
        for model in _MODELS:
            logs = model.power * np.log(model.floor**2 + sizes**2) * noisy
            own = squares * np.exp(-logs)
            variance = total(own) / count
            if model.tails < math.inf:
                variance = self._student_variance(weighted, own, model.tails, count)
            own /= weighted.per_row(variance)
            deviance = total(noisy * _deviance(own, model.tails) + logs)
            deviances.append(deviance + count * np.log(variance))
            scales.append(np.sqrt(variance) * largest)
        penalised = np.nan_to_num(deviances, nan=np.inf) + _PENALTY * _N_PARAMETERS[:, None]
        chosen = penalised.argmin(axis=0)
        return np.column_stack([chosen, peak, np.array(scales)[chosen, np.arange(len(chosen))]])

    def _student_variance(self, batch: Batch, squares: Array, tails: float, count: Array) -> Array:
        """Return the squared scale of Student's t, by EM started at the squares' geometric mean."""
        variance = 2 * np.exp(self.total(batch, np.log(np.where(squares > 0, squares, 1))) / count)
        for _ in range(_SCALE_STEPS):
            terms = (tails + 1) * squares / (tails + squares / batch.per_row(variance))
            variance = self.total(batch, terms) / count
        return variance

    def _chosen(self) -> Array:
        return np.nan_to_num(self.nuisance[:, 0]).astype(np.intp)

    def relative_sd(self, fitted: Array) -> Array:
        """Return the chosen model's standard deviation at these fitted values, up to its scale."""
        sizes = np.maximum(np.abs(fitted) / self.nuisance[:, 1], _SMALLEST)
        return np.hypot(_FLOORS[self._chosen()], sizes) ** _POWERS[self._chosen()]

    def _standardise(self, trial: Evaluation) -> tuple[Array, Array, Array]:
        """Return each row's weight, its weighted residual r, and r² / (scale² · tails)."""
        batch, by_row = trial.batch, self.with_estimates(trial.batch.per_row(self.nuisance))
        weight = batch.weighted(1 / by_row.relative_sd(self.adapted_trial(trial).fitted))
        residuals = weight * (batch.y - trial.fitted)
        ratios = np.nan_to_num((residuals / by_row.nuisance[:, 2]) ** 2 / _TAILS[by_row._chosen()])
        return weight, residuals, ratios

    def cost(self, trial: Evaluation) -> Array:
        _, residuals, ratios = self._standardise(trial)
        return residuals**2 * np.where(ratios > 0, np.log1p(ratios) / ratios, 1)

    def working(self, trial: Evaluation) -> Batch:
        weight, _, ratios = self._standardise(trial)
        return trial.batch.reweighted(weight / np.sqrt(1 + ratios))

    def knows_variance(self, sigma_is_given: bool) -> bool:
        return False

    def variance_sums(self, trial: Evaluation) -> Array:
        _, residuals, ratios = self._standardise(trial)
        weight = 1 / (1 + ratios)
        terms = [(residuals * weight) ** 2, weight, (2 * weight - 1) * weight]
        return trial.batch.group_sum(np.array(terms))

    def variance(self, squares: Array, sums: Array, n_rows: Array, residual_dof: Array) -> Array:
        """Return `huber_variance`, inflated to allow for choosing the noise model on these rows."""
        inflation = 1 + _ROWS_SPENT * _N_PARAMETERS[self._chosen()] / residual_dof
        return huber_variance(sums, n_rows, residual_dof) * inflation

    def noise_sd(self, variance: Array) -> Array:
        is_normal = np.isinf(_TAILS[self._chosen()])
        return np.where(is_normal | np.isnan(variance), np.sqrt(variance), self.nuisance[:, 2])

    def log_factors(self, trial: Evaluation, working: Batch) -> Array:
        weight, residuals, _ = self._standardise(trial)
        scale, tails = map(trial.batch.per_row, (self.nuisance[:, 2], _TAILS[self._chosen()]))
        logs = np.log(weight / scale) - _deviance((residuals / scale) ** 2, tails) / 2
        return trial.batch.group_sum(np.where(residuals == 0, 0, logs))

    def deviance(self, totals: Likelihood, is_known: bool) -> Array:
        return -2 * totals.log_factors

    def count_noise_parameters(self, nuisance: Array) -> float:
        return float(np.floor(_N_PARAMETERS[self.with_estimates(nuisance)._chosen()]).sum())

    def band(self, fitted: Array, curve_variance: Array, noise: Array, quantile: Any) -> Array:
        tails, level = _TAILS[self._chosen()], special.ndtr(quantile)
        widening = np.where(tails < np.inf, special.stdtrit(tails, level) / quantile, 1)
        return super().band(fitted, curve_variance, noise * widening**2, quantile)

    def scale_residuals(self, residuals: Array, fitted: Array) -> tuple[Array, str, str]:
        scaled = residuals / self.relative_sd(fitted) / self.nuisance[:, 2]
        return scaled, "residual / its noise", ""

    def named_estimates(self, nuisance: Array) -> dict[str, Array]:
        chosen = self.with_estimates(nuisance)._chosen()
        return {"noise_model": np.array([_MODELS[model].kind for model in chosen])}

    def findings(self, trial: Evaluation) -> Iterator[GroupFinding]:
        kinds = self.named_estimates(self.nuisance)["noise_model"]
        for kind in np.unique(kinds):
            yield kinds == kind, self._describe_choice

    def _describe_choice(self, group: int) -> Finding:
        kind, floor, power, tails, _ = _MODELS[self._chosen()[group]]
        _, peak, scale = self.nuisance[group]
        share = f"{100 * scale / peak:.2g}% of the curve"
        size = {
            "even": f"a standard deviation of {number(scale, 2)}",
            "proportional": share,
            "even plus proportional": f"{number(scale * floor, 2)} and {share}, in quadrature",
            "a power of the curve": f"{number(scale / peak**power, 2)} × curve^{power:g}",
            "heavy tails": f"Student's t of {tails:g} dof, with a scale of {number(scale, 2)}",
        }[kind]
        return note("noise_chosen", f"The likeliest kind of noise is {kind}: {size}.")


def _deviance(squares: Array, tails: Any) -> Array:
    """Return minus twice the normal or t log density, given squared standardised residuals."""
    constant = np.log(tails) + 2 * special.betaln(0.5, tails / 2)
    heavy = (tails + 1) * np.log1p(squares / tails) + constant
    return np.where(np.isinf(tails), squares + math.log(2 * math.pi), heavy)
