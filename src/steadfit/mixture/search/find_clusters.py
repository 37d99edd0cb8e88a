"""The whole search for a table's clusters, including those too small to show in a sample."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.core.types import Array
from steadfit.mixture.checked import CheckedSettings
from steadfit.mixture.data.neighbours import neighbour_distances
from steadfit.mixture.em.census import far_limit, find_outliers, outlying_limit
from steadfit.mixture.em.e_step import FramedRows
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.choose_k import select_component_count
from steadfit.mixture.search.ranking import CandidateMixture, Ranking, best_candidate
from steadfit.mixture.search.sample import DENSITY_NEIGHBOUR, SearchSample, distinct_rows
from steadfit.mixture.search.starts import initial_partition

_OWN_STARTS = 5  # Beside the user's. Moves mend a poor start more cheaply than further starts do.
# The most rows that one pass brings in for being far from every cluster, and the most such passes.
_MOST_OUTLIERS, _OUTLIER_PASSES = 1000, 3
# Two fits are the same clustering above this adjusted Rand index, on at most this many rows.
_SAME_CLUSTERS, _ROWS_COMPARED = 0.8, 1000
# A rival is as good as the best within this much log evidence, and this much more a row.
_CLOSE, _CLOSE_A_ROW = 2.0, 1e-3
# A given k is worth a remark when its neighbour scores this much more, in all and for each row.
_BETTER_SCORE, _BETTER_A_ROW = 10.0, 0.05
# A far component below this share may be outliers, if other clusters plainly need its place: a
# split must gain this much a row, and leave so little entropy for each unit of gain.
_CLUMP_SHARE, _PLAIN_GAIN, _PLAIN_ENTROPY = 0.03, 0.05, 0.1


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The best fit that a search found, and all the others."""

    search: MixtureSearch
    best: CandidateMixture
    ranking: Ranking

    def has_groups(self) -> bool:
        """Whether the best fit beats one Gaussian. One group with heavy tails is no rival, as it
        explains away any small groups at its sides."""
        cost = self.ranking.component_cost * (self.best.k - 1)
        return self.best.evidence - cost > self.search.one_gaussian.evidence

    def better_count(self) -> int | None:
        """Another k that scores clearly better, by its evidence and not merely by less overlap."""
        rival, icl = self.ranking.best, self.ranking.icl
        own = max(icl(one) for one in self.ranking.candidates if one.k == self.best.k)
        clear = icl(rival) - own > _BETTER_SCORE + _BETTER_A_ROW * self.search.sample.total
        return rival.k if clear and rival.evidence > self.best.evidence + _CLOSE else None

    def disagreement(self) -> float | None:
        """The adjusted Rand index of another clustering that fits as well, if there is one."""
        bar = self.best.penalised_evidence - _CLOSE - _CLOSE_A_ROW * self.search.sample.total
        rivals = (one for one in self.ranking.candidates if one.k == self.best.k)
        indices = (
            _rand_index_between(self.search, self.best, one)
            for one in rivals
            if one.penalised_evidence > bar
        )
        least = min(indices, default=1.0)
        return least if least < _SAME_CLUSTERS else None


def find_clusters(
    data: FramedRows,
    search: MixtureSearch,
    settings: CheckedSettings,
    rng: Generator,
    workers: Workers,
) -> SearchResult:
    """Search the sample, and again whenever the table has a cluster that the sample missed."""
    found = _search(search, settings, rng, workers)
    for _ in range(_OUTLIER_PASSES if found.search.sample.partial else 0):
        if (sample := _add_missed_clusters(data, found)) is None:
            break
        found = _search(replace(search, sample=sample), settings, rng, workers)
    return found if settings.k is None else _discard_outlier_clumps(found, settings, rng, workers)


def _search(
    search: MixtureSearch, settings: CheckedSettings, rng: Generator, workers: Workers
) -> SearchResult:
    k, sample = settings.k, search.sample
    if k is None:
        ranking = select_component_count(
            search, min(settings.max_components, len(sample.points)), rng, workers
        )
        return SearchResult(search, ranking.best, ranking)
    if k == 1:
        return improve_best_starts(search, [search.one_gaussian])
    own = search.starts(k, _OWN_STARTS, rng, workers)
    seeded = workers.map(
        lambda child: search.fit_partition(
            initial_partition(sample.data, sample, settings, k, search.form, child)
        ),
        rng.spawn(settings.n_init),
    )
    return improve_best_starts(search, own + seeded)


def improve_best_starts(search: MixtureSearch, starts: list[CandidateMixture]) -> SearchResult:
    """Improve the best of these starts, which have one k, and the best that is unlike it."""
    single, k = search.single(), starts[0].k
    if k == 1:
        return SearchResult(search, single, Ranking((single,)))
    starts = sorted(starts, key=lambda start: -start.penalised_evidence)
    ends = [search.split_and_merge(starts[0])]
    unlike = (
        start
        for start in starts[1:]
        if _rand_index_between(search, ends[0], start) < _SAME_CLUSTERS
    )
    if (other := next(unlike, None)) is not None:
        ends.append(search.split_and_merge(other))
    best = best_candidate(ends)
    fewer = single if k == 2 else best_candidate(search.fit_merges(best, 1))
    if (
        fewer.mixture.tail < math.inf == search.dof_grid[-1]
        and fewer.penalised_evidence > best.penalised_evidence - _CLOSE
    ):
        # Heavy tails left a component with nothing to do, but the model's Gaussians have none.
        plain = search.fit_em(best.moments, math.inf)
        if (layered := best_candidate([plain, *search.fit_scale_splits(fewer)])) is not plain:
            best, ends = layered, [layered]
    ranking = Ranking((single, *ends, fewer, *search.fit_splits(best, 1)))
    return SearchResult(search, best, ranking.with_tail_penalty(best))


def _rand_index_between(
    search: MixtureSearch, first: CandidateMixture, second: CandidateMixture
) -> float:
    """The adjusted Rand index of two candidates' clusterings of the sample."""
    if first is second:
        return 1.0
    stride = math.ceil(len(search.sample.points) / _ROWS_COMPARED)
    labels = (search.sample.scores(one.mixture).labels[::stride] for one in (first, second))
    return adjusted_rand_index(*labels)


def adjusted_rand_index(ours: Array, theirs: Array) -> float:
    """The adjusted one. scikit-learn's checks of its input would be a sixth of a small fit."""
    parts = ours * (theirs.max() + 1) + theirs, ours, theirs, np.zeros_like(ours)
    both, one, other, pairs = (float(n @ (n - 1)) for n in map(np.bincount, parts))
    chance = one * other / max(pairs, 1)
    return 1.0 if one == other == both else (both - chance) / ((one + other) / 2 - chance)


def _add_missed_clusters(data: FramedRows, found: SearchResult) -> SearchSample | None:
    """The sample with the table's unexplained rows that clump together, if there are any."""
    sample, mixture = found.search.sample, replace(found.best.mixture, tail=math.inf)
    rows = np.sort(find_outliers(data, mixture, _MOST_OUTLIERS).rows)
    outliers = sample.frame.standardise(data.rows.take(rows)[0])
    outliers = outliers[(np.abs(outliers) < 1e100).all(axis=1)]  # complete, and safe to square
    if len(outliers) <= DENSITY_NEIGHBOUR:
        return None
    nearest = sample.scores(mixture).nearest
    explained = nearest <= outlying_limit(mixture.d, data.rows.n_rows)
    outliers = distinct_rows(outliers, np.ones(len(outliers)))[0]
    spacing = neighbour_distances(outliers, outliers, DENSITY_NEIGHBOUR + 1)[:, -1]
    clumped = spacing < neighbour_distances(outliers, sample.points[explained], 1)[:, 0] / 2
    clumped &= neighbour_distances(outliers, sample.points, 1)[:, 0] > 0
    if clumped.sum() <= DENSITY_NEIGHBOUR:
        return None
    return sample.with_points(outliers[clumped], spacing[clumped])


def _discard_outlier_clumps(
    found: SearchResult, settings: CheckedSettings, rng: Generator, workers: Workers
) -> SearchResult:
    """Take a component back from a far clump of rows, if that parts two real clusters."""
    sample, mixture = found.search.sample, found.best.mixture
    labels = sample.scores(mixture).labels
    shares = np.bincount(labels, sample.weights * sample.drawn, mixture.k)
    large = shares >= min(_CLUMP_SHARE, 0.2 / mixture.k) * shares.sum()
    far = mixture.separations[large].min(axis=0) ** 2 > far_limit(mixture.d)
    clumps = far & ~large
    if not clumps.any():
        return found
    search = replace(found.search, sample=sample.of_rows(~clumps[labels]))
    if len(search.sample.points) < mixture.k:
        return found
    fewer = _search(search, replace(settings, k=int((~clumps).sum())), rng, workers).best
    rival = _search(search, replace(settings, k=fewer.k + 1), rng, workers).best
    gain = rival.evidence - fewer.evidence
    plain = rival.moments.entropy - fewer.moments.entropy < _PLAIN_ENTROPY * gain
    if plain and gain > _PLAIN_GAIN * search.sample.total:
        return _search(search, settings, rng, workers)
    return found
