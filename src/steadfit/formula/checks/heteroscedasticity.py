"""Heteroscedasticity: noise that grows with the curve, though the fit took it to be even."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.checks.context import Flag, flag_significant
from steadfit.formula.inference.uncertainty import lengths

# Variance functions, as σ = (floor + curve / its peak) ** power. The first is constant.
_GROWTHS = ((1, 0), (1e-3, 0.5), (0.3, 1), (0.05, 1), (1e-3, 1))
_LIKELIER = 4.0  # Twice the gain in log-likelihood that it takes to prefer one of them.
_SIGNIFICANCE = 0.001
_LOWEST = 2  # So many rows are taken to be no quieter than the next.
_MATERIAL = 1.1  # An error that is too small by this factor leaves 95% intervals covering 92%.


class NoiseGrowth(NamedTuple):
    """The likeliest of a few variance functions for each group's residuals."""

    noise: Array  # (groups, n): each row's, relative to the others'
    #: Twice its gain in restricted log-likelihood over even noise.
    gain: Array
    #: The most that it would enlarge a standard error by.
    excess: Array

    @classmethod
    def of(cls, residuals: Array, basis: Array, fitted: Array, root: Array) -> Self:
        """Compare the variance functions by restricted likelihood (REML), for groups of n rows.

        `basis` (groups, p, n) is (weighted Jacobian · `root`)ᵀ.
        """
        sizes = np.abs(fitted) / np.fmax(np.abs(fitted).max(axis=1, keepdims=True), 1e-300)
        # One lucky row where the curve is nearly nothing must not decide, nor a reading that is
        # zero by definition, as at the time of a dose.
        least = np.partition(sizes, _LOWEST, axis=1)[:, _LOWEST, None]
        sizes = np.where(
            residuals == 0, sizes.mean(axis=1, keepdims=True), np.maximum(sizes, least)
        )
        unused, size = ~basis.any(axis=2), basis.shape[1]
        rank = size - unused.sum(axis=1)
        dof, whole = sizes.shape[1] - rank, np.concatenate([basis, residuals[:, None]], axis=1)
        noises, room = np.empty((len(_GROWTHS), *sizes.shape)), np.empty(whole.shape)
        products = np.empty((len(_GROWTHS), len(whole), size + 1, size + 1))
        for law, (floor, power) in enumerate(_GROWTHS):
            noises[law] = noise = (floor + sizes) ** power
            products[law] = np.multiply(whole, (1 / noise**2)[:, None], room) @ whole.mT
        products[..., range(size), range(size)] += unused
        volume, both = (np.linalg.slogdet(m)[1] for m in (products[..., :size, :size], products))
        deviances = dof * (both - volume) + volume + 2 * np.log(noises).sum(axis=2)
        gains = np.nan_to_num(deviances[0] - deviances, posinf=0)
        best = np.where(gains.max(axis=0) > _LIKELIER, gains.argmax(axis=0), 0)
        groups = np.arange(len(best))
        noise = noises[best, groups]
        # The sandwich that gives the true errors, against what even noise would have claimed.
        even, uneven = products[0, :, :size, :size], basis * noise[:, None] ** 2 @ basis.mT
        even[:, range(size), range(size)] -= unused
        absorbed = rank * np.linalg.trace(uneven) / np.linalg.trace(even)
        claimed = np.sqrt((np.vecdot(noise, noise) - absorbed) / dof)
        unit = root / lengths(root)[..., None]
        ratios = np.sqrt(np.vecdot(unit @ uneven, unit) / np.vecdot(unit @ even, unit))
        return cls(noise, gains.max(axis=0), np.fmax.reduce(ratios, axis=1, initial=0) / claimed)


def check_heteroscedasticity(gain: Array, excess: Array) -> Iterator[Flag]:
    """Flag noise that grows, with a warning if it makes a standard error materially too small."""
    # The best of a few fixed alternatives passes a likelihood ratio about a tenth as often as
    # Markov's bound on one of them allows.
    p_values, material = 0.1 * np.exp(-gain / 2), excess > _MATERIAL
    advice = (
        "Use " + setting("loss", "auto") + ", which finds how, or give " + setting("sigma") + "."
    )

    def make_finding(group: int) -> Finding:
        return warning(
            "uneven_noise",
            "The residuals grow with the curve, so the errors are too small, by a factor of up to "
            f"{excess[group]:.1f}. " + advice,
        )

    yield from flag_significant(np.where(material, p_values, 1), _SIGNIFICANCE, make_finding)
    message = "The residuals grow with the curve. The errors hold, but the bands do not. " + advice
    yield from flag_significant(
        np.where(material, 1, p_values), _SIGNIFICANCE, note("uneven_noise", message)
    )
