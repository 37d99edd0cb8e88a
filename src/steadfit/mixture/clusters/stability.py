"""Bootstrap stability: how much of each cluster is found again in resamples (Hennig, 2007)."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.search.find_clusters import SearchResult
from steadfit.mixture.search.ranking import best_candidate

_RESAMPLES = 10


def bootstrap_stability(
    found: SearchResult, modes: Array, rng: Generator, workers: Workers
) -> Array:
    """Return each cluster's bootstrap stability, which is 1 if it always comes back whole.

    The mixture is refitted to Poisson resamples of the rows. A cluster's stability is its mean
    Jaccard index with the refitted components that lie mostly in it. `modes` holds each component's
    cluster.
    """
    search, sample, count = found.search, found.search.sample, modes.max() + 1
    if count == 1:
        return np.ones(1)
    resp, dof = found.resp, found.best.mixture.dof
    labels = np.argmax((modes == np.arange(count)[:, None]) @ resp, axis=0)

    def refit(child: Generator) -> Array:
        drawn = child.poisson(sample.weights) + 1e-9
        again = replace(search, sample=replace(sample, weights=read_only(drawn)))
        # EM stays near where it starts, so a fresh start gets the chance to do better.
        fresh = again.fit_em(again.fit_k_means(len(resp), False, child).moments, dof)
        best = best_candidate([again.fit_responsibilities(resp, dof), fresh])
        overlaps = np.zeros((len(resp), count))
        np.add.at(overlaps, (sample.scores(best.mixture).labels, labels), sample.weights)
        owners = overlaps.argmax(axis=1) == np.arange(count)[:, None]
        both = (owners @ overlaps).diagonal()
        return both / (overlaps.sum(axis=0) + owners @ overlaps.sum(axis=1) - both).clip(1e-9)

    return np.mean(workers.map(refit, rng.spawn(_RESAMPLES)), axis=0)
