"""The likelihood of a fit's rows at many points at once, with the noise's parameters as unknowns.

The noise's size has Jeffreys' prior, which is flat in its logarithm. Its other parameters are flat.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.inference import noise_covariance as reml
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.noise_values import named_noise
from steadfit.formula.inference.sandwich import arrangements, sizes_of_rows
from steadfit.formula.noise.losses import Loss
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.posterior.chains import CHAINS
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.records import map_fields
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_LOG_RATIOS = -10.0, 22.0  # The range of the log of the ratio of variances along the curve.
_MOST_CORRELATION = 0.999


class Unknown(NamedTuple):
    """A parameter of the noise, with its fitted value, its rough error and its range."""

    centre: float
    error: float
    low: float = -math.inf
    high: float = math.inf


class Likelihood(Protocol):
    """Both methods take each of the `unknowns` by name, with one value for each chain or draw."""

    @property
    def unknowns(self) -> dict[str, Unknown]: ...

    def deviance(self, trial: Evaluation, noise: dict[str, Array]) -> Array:
        """Return minus twice each group's log-likelihood, on the rows repeated for each chain."""

    def named(self, noise: dict[str, Array]) -> dict[str, Array]:
        """Return the values under the names, and in the units, that `noise_` gives them."""


def likelihood_of(spec: Specification, fits: Fits, rows: Batch) -> Likelihood:
    """Return the likelihood of one group or of a joint fit, with any noise that was found."""
    own = LossLikelihood.of(spec, fits, rows)
    is_found = (fits.noise.power > 0).any() or (fits.noise.share > 0).any()
    return FoundLikelihood.of(own, rows) if is_found and spec.loss.is_plain else own


@dataclass(frozen=True)
class LossLikelihood:
    """The likelihood that a loss states. An unknown "size k" is the log of a factor in a scale."""

    spec: Specification
    fits: Fits
    loss: Loss
    unknowns: dict[str, Unknown]
    #: The deviance is divided by this, where counts scatter more than their distribution allows.
    temperature: float

    @classmethod
    def of(cls, spec: Specification, fits: Fits, rows: Batch) -> Self:
        loss, quality, errors = spec.loss, fits.quality, fits.uncertainty
        values = (
            NoiseValues.of(quality.nuisance)
            if quality.nuisance.size
            else NoiseValues(quality.noise)
        )
        error, unknowns = (2 * rows.n_rows) ** -0.5, {}
        if loss.counts and not loss.counts.has_dispersion:
            unknowns["excess"] = Unknown(float(values.inverse_theta[0]) ** 0.5, error, 0.0)
        elif not loss.independent_counts and (not loss.is_known or fits.noise.excess.any()):
            count = len(spec.responses) if spec.has_own_levels else 1
            unknowns |= {f"size {k}": Unknown(0.0, error * count**0.5) for k in range(count)}
        if loss.correlation:
            low = 0.0 if loss.correlation.lags(rows).is_uneven.any() else -_MOST_CORRELATION
            unknowns["autocorrelation"] = Unknown(
                values.correlation[0], error, low, _MOST_CORRELATION
            )
        # Noise that was found beside a loss of its own widens the posterior as it does the errors.
        widening = np.fmax.reduce(
            lengths(errors.root) / lengths(errors.textbook_root), None, initial=1
        )
        return cls(
            spec, fits, replace(loss, values=values.take(np.zeros(1, int))), unknowns, widening**2
        )

    def scales(self, batch: Batch, noise: dict[str, Array]) -> Array:
        """Return the noise's scale in each row."""
        logs = np.array([one for name, one in noise.items() if name.startswith("size")])
        which = np.asarray(batch.responses, np.intp) if len(logs) > 1 else 0
        chains = batch.row_groups // len(self.fits)
        return self.loss.values.scale * (np.exp(logs)[which, chains] if len(logs) else np.ones(1))

    def deviance(self, trial: Evaluation, noise: dict[str, Array]) -> Array:
        batch, count = trial.batch, len(self.fits)
        values = self.loss.values._replace(scale=self.scales(batch, noise))
        if "excess" in noise:
            values = values._replace(inverse_theta=noise["excess"].repeat(count) ** 2)
        if "autocorrelation" in noise:
            values = values._replace(correlation=noise["autocorrelation"].repeat(count))
        loss = replace(self.loss, values=values)
        if not loss.x_errors:
            return _deviance(loss, trial) / self.temperature
        # Errors in x make a steep curve noisier. If that counted against it, slopes would shrink.
        held = replace(trial, params=np.tile(self.fits.params, (CHAINS, 1)))
        loss = replace(loss, adapted=held)
        rise = batch.group_sum((loss.cost(trial) - loss.cost(held)) / values.scale**2)
        # They may explain all the scatter, so the size needs a prior that is flat in itself.
        sizes = sum((one for name, one in noise.items() if "size" in name), np.zeros(CHAINS))
        return (_deviance(loss, held) + rise) / self.temperature - 2 * sizes.repeat(count) / count

    def named(self, noise: dict[str, Array]) -> dict[str, Array]:
        fitted = named_noise(self.spec, self.fits)
        sizes = [name for name in fitted if name.startswith(("sigma", "shape", "dispersion"))]
        found = {}
        for k, name in enumerate(sizes if "size 0" in noise else ()):
            power = {"sigma": 1, "shape": -1}.get(name[:5], 2)
            factor = np.exp(power * noise.get(f"size {k}", noise["size 0"]))
            found[name] = np.nanmedian(fitted[name]) * factor
        if "excess" in noise:
            found["theta"] = noise["excess"] ** -2
        return found | {name: noise[name] for name in noise.keys() & {"autocorrelation"}}


def _deviance(loss: Loss, trial: Evaluation) -> Array:
    if not loss.is_gaussian:
        return -2 * loss.log_factors(trial, trial.batch)
    found = loss.standardise(trial)
    logs = np.log(found.rows.weighted(1 / found.values.scale))
    return trial.batch.group_sum(found.z**2 - 2 * logs)


@dataclass(frozen=True)
class FoundLikelihood:
    """The likelihood of normal noise that grows with the curve, or is shared, or drifts.

    The variance follows the fitted curve, as it did when this noise was found.
    """

    even: LossLikelihood
    layout: reml.LinearisedFit
    unknowns: dict[str, Unknown]
    #: The place of the variance function in `POWERS`, and the mean rise of the rows by it.
    power: int
    rise: float

    @classmethod
    def of(cls, even: LossLikelihood, rows: Batch) -> "FoundLikelihood":
        spec, fits, groups = even.spec, even.fits, np.arange(len(rows))
        found = map_fields(np.nanmax, fits.noise)
        at_fit = Residuals.at(LeastSquares(spec.curve, rows), spec.loss, fits.params)
        sizes = sizes_of_rows(spec, at_fit, fits.quality, groups)
        rises = np.nan_to_num(reml.rise_of(sizes, found.low, found.high, reml.POWERS[:, None]))
        power = int(reml.POWERS.searchsorted(found.power))
        repeated, columns = rows.repeated(CHAINS), len(rows.x)
        layouts = [
            reml.LinearisedFit(np.empty(0), np.tile(rises, CHAINS), order, links, repeated.spans)
            for order, links in arrangements(repeated, columns + (columns > 1))
        ]
        unknowns = {"size 0": Unknown(0.0, (2 * rows.n_rows) ** -0.5)} | even.unknowns
        if found.power:
            unknowns["growth"] = Unknown(math.log(found.ratio), 1.0, *_LOG_RATIOS)
        if found.share:
            unknowns["shared"] = Unknown(min(found.share, 0.99), 0.05, 0.0, 1.0)
        if found.share and found.autocorrelation:
            slowest = max(math.exp(-math.exp(-layouts[0].longest.max())), found.autocorrelation)
            unknowns["autocorrelation"] = Unknown(found.autocorrelation, 0.05, 0.0, slowest)
        trial = Evaluation(spec.curve, repeated, np.tile(fits.params, (CHAINS, 1)))
        centres = {name: np.full(CHAINS, one.centre) for name, one in unknowns.items()}
        each = (cls(even, layout, unknowns, power, rises[power].mean()) for layout in layouts)
        return min(each, key=lambda one: one.deviance(trial, centres).sum())

    def deviance(self, trial: Evaluation, noise: dict[str, Array]) -> Array:
        batch, none = trial.batch, np.zeros(CHAINS)
        ratio = np.exp(noise.get("growth", none))
        scales = self.even.scales(batch, noise)
        own = [
            none + self.power,
            ratio,
            noise.get("shared", none),
            noise.get("autocorrelation", none),
        ]
        noises = np.column_stack(own).repeat(len(self.even.fits), axis=0)
        layout = replace(self.layout, rows=(trial.residuals / scales)[:, None])
        volume, squares, _ = layout.whitened_sums(noises[:, None])[..., 0]
        mean = 1 + (noises[:, 1] - 1) * self.rise  # The scale is that of the mean variance.
        deviance = volume + squares * mean - batch.sizes * np.log(mean)
        return deviance + 2 * batch.group_sum(np.log(scales))

    def named(self, noise: dict[str, Array]) -> dict[str, Array]:
        own = {name: np.exp(one / 2) if name == "growth" else one for name, one in noise.items()}
        return self.even.named(noise) | {
            n: one for n, one in own.items() if not n.startswith("size")
        }
