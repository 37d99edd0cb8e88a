"""Noise that grows with the curve, though the fit took it to be even."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.types import Array
from steadfit.formula.checks.evidence import Flag, improbable
from steadfit.formula.inference.uncertainty import lengths

# Ways for noise to grow, as (floor + curve / its peak) ** power. The first is not at all.
_GROWTHS = np.array([(1, 0), (1e-3, 0.5), (0.3, 1), (0.05, 1), (1e-3, 1)])
_LIKELIER = 4.0  # Twice the gain in log-likelihood that it takes to prefer one of them.
_CHANCE = 0.001
_LOWEST = 2  # So many rows are taken to be no quieter than the next.
_MATERIAL = 1.1  # An error that is too small by this factor leaves 95% intervals covering 92%.


class Unevenness(NamedTuple):
    """The likeliest growth of each group's noise."""

    noise: Array  # (groups, n): each row's, relative to the others'
    #: Twice its gain in restricted log-likelihood over even noise.
    gain: Array
    #: The most that it would enlarge a standard error by.
    excess: Array

    @classmethod
    def of(cls, misses: Array, basis: Array, fitted: Array, root: Array) -> Self:
        """For groups of n rows. `basis` (groups, n, p) is the weighted Jacobian times `root`."""
        sizes = np.abs(fitted) / np.fmax(np.abs(fitted).max(axis=1, keepdims=True), 1e-300)
        # One lucky row where the curve is nearly nothing must not decide, nor a reading that is
        # zero by definition, as at the time of a dose.
        least = np.partition(sizes, _LOWEST, axis=1)[:, _LOWEST, None]
        sizes = np.where(misses == 0, sizes.mean(axis=1, keepdims=True), np.maximum(sizes, least))
        unused, size = ~basis.any(axis=1), basis.shape[2]
        rank = size - unused.sum(axis=1)
        spare, whole = sizes.shape[1] - rank, np.dstack([basis, misses])
        noises = (_GROWTHS[:, 0, None, None] + sizes) ** _GROWTHS[:, 1, None, None]
        deviances = np.empty(noises.shape[:2])
        for law, noise in enumerate(noises):
            scaled = whole / noise[..., None]
            products = scaled.mT @ scaled
            products[:, range(size), range(size)] += unused
            volume, both = (np.linalg.slogdet(m)[1] for m in (products[:, :size, :size], products))
            deviances[law] = spare * (both - volume) + volume + 2 * np.log(noise).sum(axis=1)
        gains = np.nan_to_num(deviances[0] - deviances, posinf=0)
        best = np.where(gains.max(axis=0) > _LIKELIER, gains.argmax(axis=0), 0)
        noise = noises[best, np.arange(len(best))]
        # The sandwich that gives the true errors, against what even noise would have claimed.
        even, uneven = (basis * weight[..., None] for weight in (np.ones_like(noise), noise))
        absorbed = rank * (uneven**2).sum(axis=(1, 2)) / (even**2).sum(axis=(1, 2))
        claimed = np.sqrt(((noise**2).sum(axis=1) - absorbed) / spare)
        unit = (root / lengths(root)[..., None]).mT
        ratios = lengths((uneven @ unit).mT) / lengths((even @ unit).mT)
        return cls(noise, gains.max(axis=0), np.fmax.reduce(ratios, axis=1, initial=0) / claimed)


def uneven_flags(gain: Array, excess: Array) -> Iterator[Flag]:
    # The best of a few fixed alternatives passes a likelihood ratio about a tenth as often as
    # Markov's bound on one of them allows.
    chances, material = 0.1 * np.exp(-gain / 2), excess > _MATERIAL
    advice = "Use `loss='auto'`, which finds how, or give `sigma=`."

    def worded(group: int) -> Finding:
        return warning(
            "uneven_noise",
            "The residuals grow with the curve, so the errors are too small, by a factor of up to "
            f"{excess[group]:.1f}. {advice}",
        )

    yield from improbable(np.where(material, chances, 1), _CHANCE, worded)
    message = f"The residuals grow with the curve. The errors hold, but the bands do not. {advice}"
    yield from improbable(np.where(material, 1, chances), _CHANCE, note("uneven_noise", message))
