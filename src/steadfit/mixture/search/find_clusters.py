"""The search of a sample from start to end, and its passes for clusters that the sample missed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.core.types import Array
from steadfit.mixture.data.neighbours import neighbour_distances
from steadfit.mixture.em.assignments import far_limit, find_outliers, outlying_limit
from steadfit.mixture.em.e_step import StandardisedRows
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.model_selection import LEAST_PROBE, select_component_count
from steadfit.mixture.search.ranking import Candidate, Ranking, best_candidate
from steadfit.mixture.search.sample import (
    DENSITY_NEIGHBOUR,
    FARTHEST,
    SearchSample,
    distinct_rows,
    neighbour_spacing,
)
from steadfit.mixture.search.seeding import initial_partition
from steadfit.mixture.search.split_merge import scale_splits
from steadfit.mixture.settings import CommonSettings, GaussianSettings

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
    """The best fit that a search found, and the ranking of all that it tried."""

    search: MixtureSearch
    best: Candidate
    ranking: Ranking

    @property
    def resp(self) -> Array:
        """The responsibilities (k, n) of the best fit's components for the sample's points."""
        return self.search.sample.responsibilities(self.best.mixture)

    def beats_one_gaussian(self) -> bool:
        """Return whether the best fit's evidence, penalised for its k, exceeds one Gaussian's.

        A single Student's t is not the baseline, as its tails would absorb small outlying groups.
        """
        cost = self.ranking.component_cost * (self.best.k - 1)
        return self.best.evidence - cost > self.search.one_gaussian.evidence

    def better_count(self) -> int | None:
        """Return another k whose ICL is clearly higher and whose evidence is too, or else None."""
        rival, icl = self.ranking.best, self.ranking.icl
        own = max(icl(one) for one in self.ranking.candidates if one.k == self.best.k)
        clear = icl(rival) - own > _BETTER_SCORE + _BETTER_A_ROW * self.search.sample.total
        return rival.k if clear and rival.evidence > self.best.evidence + _CLOSE else None

    def disagreement(self) -> float | None:
        """Return how far the best fit agrees with an equally good rival, as an adjusted Rand index.

        The rival is the fit of the same k that differs most. Return None if all such fits agree.
        """
        best, sample = self.best, self.search.sample
        bar = best.penalised_evidence - _CLOSE - _CLOSE_A_ROW * sample.total
        same_k = (one for one in self.ranking.candidates if one.k == best.k)
        rivals = (one for one in same_k if one.penalised_evidence > bar)
        least = min((_rand_index_between(sample, best, one) for one in rivals), default=1.0)
        return least if least < _SAME_CLUSTERS else None


@dataclass(frozen=True, eq=False)
class SearchDriver:
    """Runs the search for the best mixture of a sample, for `Mixture` and `GaussianMixture`."""

    settings: CommonSettings
    rng: Generator
    workers: Workers

    def run(
        self,
        search: MixtureSearch,
        k: int | None,
        n_starts: int,
        known: Iterable[Candidate],
        least_probe: int = LEAST_PROBE,
    ) -> SearchResult:
        """Search for k components from `n_starts` starts, or choose k too if it is None.

        The `known` candidates, which were fitted earlier, compete with those that the search fits.
        """
        rng, workers = self.rng, self.workers
        if k is None:
            most = min(self.settings.max_k, len(search.sample.points))
            ranking = select_component_count(search, most, rng, workers, least_probe, known)
            return SearchResult(search, ranking.best, ranking)
        if k == 1:
            return SearchResult(search, single := search.fit_single(), Ranking((single,)))
        starts = search.multistart(k, n_starts, rng, workers)
        return _improve_best_starts(search, starts + [one for one in known if one.k == k])


def _improve_best_starts(search: MixtureSearch, starts: list[Candidate]) -> SearchResult:
    """Run split-and-merge EM from the best start, and from the best that clusters differently.

    The result's ranking also holds fits with 1, k − 1 and k + 1 components, for the diagnostics.
    """
    single, sample = search.fit_single(), search.sample
    first, *rest = sorted(starts, key=lambda start: -start.penalised_evidence)
    ends = [search.split_and_merge(first)]
    unlike = (one for one in rest if _rand_index_between(sample, ends[0], one) < _SAME_CLUSTERS)
    if (other := next(unlike, None)) is not None:
        ends.append(search.split_and_merge(other))
    best = best_candidate(ends)
    fewer = single if best.k == 2 else best_candidate(search.fit_merges(best, 1))
    as_good = fewer.penalised_evidence > best.penalised_evidence - _CLOSE
    if as_good and fewer.mixture.dof < math.inf == search.dof_grid[-1]:
        # Student's t made one component needless, but Gaussians may need it to fit the tails.
        plain = search.fit_em(best.moments, math.inf)
        splits = scale_splits(sample, fewer.mixture, fewer.moments)
        nested = (search.fit_em(one, math.inf, tol=0) for one in splits)  # EM creeps on overlaps.
        if (concentric := best_candidate([plain, *nested])) is not plain:
            best, ends = concentric, [concentric]
    ranking = Ranking((single, *ends, fewer, *search.fit_splits(best, 1)))
    return SearchResult(search, best, ranking.with_tail_penalty(best))


def _rand_index_between(sample: SearchSample, first: Candidate, second: Candidate) -> float:
    if first is second:
        return 1.0
    stride = math.ceil(len(sample.points) / _ROWS_COMPARED)
    labels = (sample.scores(one.mixture).labels[::stride] for one in (first, second))
    return adjusted_rand_index(*labels)


def adjusted_rand_index(ours: Array, theirs: Array) -> float:
    """Return the agreement of two labellings: 1 if they are the same, and about 0 by chance.

    scikit-learn has this too, but its checks of its input would be a sixth of a small fit.
    """
    parts = ours * (theirs.max() + 1) + theirs, ours, theirs, np.zeros_like(ours)
    both, one, other, pairs = (float(n @ (n - 1)) for n in map(np.bincount, parts))
    chance = one * other / max(pairs, 1)
    return 1.0 if one == other == both else (both - chance) / ((one + other) / 2 - chance)


class GaussianSearch(SearchDriver):
    """`GaussianMixture`'s search, which adds the user's starts and seeks clusters in outliers."""

    settings: GaussianSettings

    def find_clusters(self, data: StandardisedRows, search: MixtureSearch) -> SearchResult:
        """Search the sample, and again whenever the table has a cluster that the sample missed."""
        k = self.settings.k
        found = self._search(search, k)
        for _ in range(_OUTLIER_PASSES if search.sample.partial else 0):
            if (sample := _add_missed_clusters(data, found)) is None:
                break
            found = self._search(replace(search, sample=sample), k)
        return found if k is None else self._discard_outlier_clumps(found)

    def _search(self, search: MixtureSearch, k: int | None) -> SearchResult:
        return self.run(search, k, _OWN_STARTS, self._seeded_starts(search, k) if k else ())

    def _seeded_starts(self, search: MixtureSearch, k: int) -> Iterator[Candidate]:
        """Yield the `n_init` starts that the user's seeding gives."""
        sample, settings = search.sample, self.settings

        def start(rng: Generator) -> Candidate:
            cells = initial_partition(sample.data, sample, settings, k, search.form, rng)
            return search.fit_partition(cells)

        yield from self.workers.map(start, self.rng.spawn(settings.n_init))

    def _discard_outlier_clumps(self, found: SearchResult) -> SearchResult:
        """Search again without any tiny, far clump of rows that has taken up a component.

        The clump is left out only if one more component plainly improves the fit to the other rows.
        """
        sample, mixture = found.search.sample, found.best.mixture
        labels = sample.scores(mixture).labels
        sizes = np.bincount(labels, sample.weights * sample.drawn, mixture.k)
        large = sizes >= min(_CLUMP_SHARE, 0.2 / mixture.k) * sizes.sum()
        clumps = ~large & (mixture.separations[large].min(axis=0) ** 2 > far_limit(mixture.d))
        if not clumps.any() or np.count_nonzero(~clumps[labels]) < mixture.k:
            return found
        search = replace(found.search, sample=sample.select_rows(~clumps[labels]))
        fewer = self._search(search, int((~clumps).sum())).best
        rival = self._search(search, fewer.k + 1).best
        gain = rival.evidence - fewer.evidence
        plain = rival.moments.entropy - fewer.moments.entropy < _PLAIN_ENTROPY * gain
        if plain and gain > _PLAIN_GAIN * search.sample.total:
            return self._search(search, mixture.k)
        return found


def _add_missed_clusters(data: StandardisedRows, found: SearchResult) -> SearchSample | None:
    """Look for small clusters that the sample missed, as dense clumps among the table's outliers.

    Return the sample with the clumps' rows added, or None if there are too few such rows.
    """
    sample, mixture = found.search.sample, replace(found.best.mixture, dof=math.inf)
    rows = np.sort(find_outliers(data, mixture, _MOST_OUTLIERS).rows)
    far = sample.scaler.standardise(data.rows.take(rows)[0])
    far = far[(np.abs(far) < FARTHEST).all(axis=1)]  # This also drops rows with empty cells.
    if len(far) <= DENSITY_NEIGHBOUR:
        return None
    explained = sample.scores(mixture).nearest <= outlying_limit(mixture.d, data.rows.n_rows)
    spacing = neighbour_spacing(far := distinct_rows(far, np.ones(len(far)))[0])
    clumped = spacing < neighbour_distances(far, sample.points[explained], 1)[:, 0] / 2
    clumped &= neighbour_distances(far, sample.points, 1)[:, 0] > 0
    if clumped.sum() <= DENSITY_NEIGHBOUR:
        return None
    return sample.with_points(far[clumped], spacing[clumped])
