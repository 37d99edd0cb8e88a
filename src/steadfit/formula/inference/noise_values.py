"""The fitted values of the noise by name, in the readings' units."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.types import Array
from steadfit.formula.inference.fits import Fits
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import EVEN
from steadfit.formula.specification import Specification


@np.errstate(all="ignore")
def sizes_by_response(spec: Specification, fits: Fits) -> dict[str, tuple[Array, Array]]:
    """Return each response's sigma and floor, for a row of the usual weight in each group.

    The noise's standard deviation is sigma × hypot(floor, curve) ** power.
    """
    each = [fits.quality.of_response(k) for k in range(len(spec.responses))] or [fits.quality]
    sizes = {}
    for one, own in zip(spec.each, each, strict=True):
        values = NoiseValues.of(own.nuisance)
        scale = (values.scale if own.nuisance.size else own.noise) / values.peak**values.power
        sizes[one.observed] = scale / own.usual_weight, values.floor * values.peak
    return sizes


def named_noise(spec: Specification, fits: Fits) -> dict[str, Array]:
    """Return each value of the noise that some group has, with one entry for each group."""
    loss, values, found = spec.loss, NoiseValues.of(fits.quality.nuisance), fits.noise
    sizes = {
        f"_{name}" if spec.responses else "": own
        for name, own in sizes_by_response(spec, fits).items()
    }
    named = {f"sigma{end}": sigma for end, (sigma, _) in sizes.items() if not loss.counts}
    if loss.name == "weibull":
        named = {"shape" + name.removeprefix("sigma"): 1 / one for name, one in named.items()}
    if loss.variance is not EVEN and not (loss.is_chosen or loss.counts):
        named["power"] = np.ones(len(fits))
    drifts = (found.share > 0) & (found.autocorrelation > 0)
    optional = {
        "power": (values.power > 0, values.power),
        **{f"floor{end}": (values.floor > 0, floor) for end, (_, floor) in sizes.items()},
        "tails": (values.tails < np.inf, values.tails),
        "growth": (found.power > 0, np.sqrt(found.ratio)),
        "shared": (found.share > 0, found.share),
        "autocorrelation": (drifts, found.autocorrelation),
    }
    named |= {
        name: np.where(has, own, np.nan) for name, (has, own) in optional.items() if np.any(has)
    }
    return named | loss.named_estimates(fits.quality.nuisance)


def pooled_noise(spec: Specification, fits: Fits) -> dict[str, Any]:
    """Return the values of the noise of a single fit, or of groups that share their noise."""
    # Such groups differ only in their weights, or in lacking a response.
    named = named_noise(spec, fits)
    known = {name: np.sort(one[fits.fitted & pd.notna(one)]) for name, one in named.items()}
    return {name: one[len(one) // 2].item() if len(one) else np.nan for name, one in known.items()}
