"""R-hat and the effective size of Markov chains, by ranks as in Vehtari and others (2021)."""

import numpy as np
from scipy import fft, special

from steadfit.core.types import Array


def diagnose(chains: Array) -> tuple[Array, Array]:
    """Return each coordinate's split R-hat and effective size, for chains (d, chains, steps)."""
    half = chains.shape[2] // 2
    split = np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)
    # The distances from the median show chains that agree in place but not in spread.
    folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
    scores = _normal_scores(split)
    return np.maximum(_r_hat(scores), _r_hat(_normal_scores(folded))), _effective_size(scores)


def _normal_scores(chains: Array) -> Array:
    flat = chains.reshape(len(chains), -1)
    ranks = np.array([np.sort(one).searchsorted(one) for one in flat])
    return special.ndtri((ranks + 0.625) / (flat.shape[1] + 0.25)).reshape(chains.shape)


def _variances(chains: Array) -> tuple[Array, Array]:
    """Return the mean variance within a chain, and the estimate of the whole variance."""
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / chains.shape[2]) + chains.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(chains: Array) -> Array:
    within, whole = _variances(chains)
    return np.sqrt(whole / within)


def _effective_size(chains: Array) -> Array:
    """Return the draws over their autocorrelation time, by Geyer's initial monotone sequence."""
    (_, count, steps), (within, whole) = chains.shape, _variances(chains)
    spectra = np.abs(fft.rfft(chains - chains.mean(axis=2, keepdims=True), 2 * steps)) ** 2
    covariances = fft.irfft(spectra.mean(axis=1))[:, : steps - steps % 2] / steps
    correlations = 1 - (within[:, None] - covariances) / whole[:, None]
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    return count * steps / np.maximum(2 * np.maximum(pairs, 0).sum(axis=1) - 1, 1)
