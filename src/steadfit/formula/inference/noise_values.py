"""The fitted values of the noise by name, in the readings' units."""

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.inference.fits import Fits
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import EVEN
from steadfit.formula.specification import Specification


@np.errstate(all="ignore")
def sigmas_by_response(spec: Specification, fits: Fits) -> dict[str, Array]:
    """Return the factor in each response's noise, for a row of the usual weight in each group.

    The standard deviation is that factor times hypot(floor, curve) ** power.
    """
    quality, values = fits.quality, NoiseValues.of(fits.quality.nuisance)
    each = [quality.of_response(k) for k in range(len(spec.responses))] or [quality]
    scale = (values.scale if quality.nuisance.size else quality.noise) / values.peak**values.power
    return {
        one.observed: scale / own.usual_weight for one, own in zip(spec.each, each, strict=True)
    }


def named_noise(spec: Specification, fits: Fits) -> dict[str, Array]:
    """Return each value of the noise that some group has, with one entry for each group."""
    loss, values, found = spec.loss, NoiseValues.of(fits.quality.nuisance), fits.noise
    named = {
        f"sigma_{name}" if spec.responses else "sigma": sigma
        for name, sigma in sigmas_by_response(spec, fits).items()
        if not loss.counts
    }
    if loss.variance is not EVEN and not (loss.is_chosen or loss.counts):
        named["power"] = np.ones(len(fits))
    drifts = (found.share > 0) & (found.autocorrelation > 0)
    optional = {
        "power": (values.power > 0, values.power),
        "floor": (values.floor > 0, values.floor * values.peak),
        "tails": (values.tails < np.inf, values.tails),
        "growth": (found.power > 0, np.sqrt(found.ratio)),
        "shared": (found.share > 0, found.share),
        "autocorrelation": (drifts, found.autocorrelation),
    }
    named |= {
        name: np.where(has, own, np.nan) for name, (has, own) in optional.items() if np.any(has)
    }
    return named | loss.named_estimates(fits.quality.nuisance)
