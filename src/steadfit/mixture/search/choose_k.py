"""Model selection: choosing the number of components by ICL."""

from collections.abc import Callable, Iterable, Iterator

from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.ranking import Candidate, Ranking, best_candidate

# The numbers of components that are scored on each side of the best.
_NEIGHBOURS = 3
#: Many clusters on a grid look like one until most are resolved, so k is doubled at least this far.
LEAST_PROBE = 32
_ROWS_A_PROBED_COMPONENT = 8


def select_component_count(
    search: MixtureSearch,
    most: int,
    rng: Generator,
    workers: Workers,
    least_probe: int,
    known: Iterable[Candidate],
) -> Ranking:
    """Return a ranking of fits with up to `most` components, among them the `known` ones.

    Fresh starts at k = 2, 4, 8... find the region, and splits and merges find the best k in it.
    """
    ranking = Ranking((search.fit_single(), *known))
    k, largest = 2, min(most, len(search.sample.points) // _ROWS_A_PROBED_COMPONENT)
    while k <= largest and k <= max(least_probe, 2 * ranking.best.k):
        best = best_candidate(search.multistart(k, 2, rng, workers))
        ranking = ranking.extended(search.select_dof(best))
        k *= 2
    # Only a good fit tells whether the tails are heavy, so the cost may change once.
    ranking = _hill_climb(search, ranking.with_tail_penalty(ranking.best), most)
    revised = ranking.with_tail_penalty(ranking.best)
    unchanged = revised.component_cost == ranking.component_cost
    return ranking if unchanged else _hill_climb(search, revised, most)


def _hill_climb(search: MixtureSearch, ranking: Ranking, most: int) -> Ranking:
    """Walk outward from the best candidate and improve it, until neither finds a better one."""
    walked: set[Candidate] = set()
    improved: set[int] = set()
    while True:
        best = ranking.best
        if best not in walked:
            walked.add(best)
            ranking = ranking.extended(*_walk_neighbours(search, best, most, ranking.icl))
        elif best.k not in improved:
            improved.add(best.k)
            ranking = ranking.extended(search.split_and_merge(best))
        else:
            return ranking


def _walk_neighbours(
    search: MixtureSearch,
    origin: Candidate,
    most: int,
    score: Callable[[Candidate], float],
) -> Iterator[Candidate]:
    """Yield fits with fewer and then with more components, until a few in a row are no better."""
    for step, end in ((search.fit_merges, 1), (search.fit_splits, most)):
        current, peak, failures = origin, score(origin), 0
        while failures < _NEIGHBOURS and current.k != end and (options := list(step(current, 2))):
            current = max(options, key=score)
            if failures == 0:
                current = max(current, search.select_dof(current), key=score)
            yield current
            failures = 0 if score(current) > peak else failures + 1
            peak = max(peak, score(current))
        if peak > score(origin):
            return
