"""The summary's line on the noise that a fit found, and that its errors allow for."""

import numpy as np

from steadfit.core.text import listed, number
from steadfit.formula.result import FormulaFit


def describe_noise(fit: FormulaFit) -> str:
    """Return a phrase on the noise, or "" if the user chose its kind."""
    noise, spec, count = fit.fits.noise, fit.spec, int(fit.fits.fitted.sum())
    if not spec.chooses_errors or np.isnan(fit.fits.quality.noise).all():
        return ""
    drifts = (noise.share > 0) & (noise.autocorrelation > 0)
    kinds = {
        "larger than sigma says": noise.excess > 0,
        "grows with the curve": (noise.power > 0) & (noise.ratio > 1),
        "shrinks as the curve grows": (noise.power > 0) & (noise.ratio < 1),
        "drifts": drifts,
        "partly shared by replicates": (noise.share > 0) & ~drifts,
    }
    if not any(hit.any() for hit in kinds.values()):
        size = "no larger than sigma says" if spec.variance_known else "even"
        return f"{size} and independent, as far as the rows show"
    if len(fit.fits) == 1 or spec.settings.shared:
        fold = np.fmax.reduce(np.abs(np.log(np.where(noise.power > 0, noise.ratio, 1)))) / 2
        share, serial = np.nanmax(noise.share), np.nanmax(noise.share * noise.autocorrelation)
        times = f"about {float(f'{np.exp(fold):.2g}'):,g}-fold"
        excess = f"{number(np.nanmax(noise.excess), 2)}-fold"
        figures = [excess, times, times, f"correlation {serial:.2f}", f"correlation {share:.2f}"]
    else:
        figures = [f"in {hit.sum():,} of {count:,} groups" for hit in kinds.values()]
    pairs = zip(kinds.items(), figures, strict=True)
    found = [f"{kind} ({figure})" for (kind, hit), figure in pairs if hit.any()]
    return f"{listed(found, quote=False)}; the errors allow for it"
