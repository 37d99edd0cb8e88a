"""How much of each cluster is found again in resampled rows (Hennig, 2007)."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.ranking import best_candidate

_RESAMPLES = 10


def stabilities(
    search: MixtureSearch,
    resp: Array,
    tail: float,
    modes: Array,
    rng: Generator,
    workers: Workers,
) -> Array:
    """Each hump's mean Jaccard index with its match in a bootstrap sample: 1 if it always comes
    back whole. `resp` (k, n) are the points' memberships in the components."""
    sample, count = search.sample, modes.max() + 1
    if count == 1:
        return np.ones(1)
    labels = np.argmax((modes == np.arange(count)[:, None]) @ resp, axis=0)

    def refit(child: Generator) -> Array:
        drawn = child.poisson(sample.weights) + 1e-9
        again = replace(search, sample=replace(sample, weights=read_only(drawn)))
        # EM stays near where it starts, so a fresh start gets the chance to do better.
        fresh = again.fit_em(again.start(len(resp), False, child).moments, tail)
        found = sample.scores(
            best_candidate([again.fit_responsibilities(resp, tail), fresh]).mixture
        ).labels
        overlaps = np.zeros((len(resp), count))
        np.add.at(overlaps, (found, labels), sample.weights)
        owners = overlaps.argmax(axis=1) == np.arange(count)[:, None]
        both = (owners @ overlaps).diagonal()
        return both / (overlaps.sum(axis=0) + owners @ overlaps.sum(axis=1) - both).clip(1e-9)

    return np.mean(workers.map(refit, rng.spawn(_RESAMPLES)), axis=0)
