"""Choosing the number of components.

Evidence alone adds components to any cluster that is not quite Gaussian. Subtracting the whole
entropy of the memberships, as the integrated completed likelihood does (Biernacki, Celeux and
Govaert, 2000), stops that, but joins real clusters that touch. So the score charges only a part of
the entropy, and charges heavily for a component that lies inside another.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.mixture.search.candidates import CandidateMixture, MixtureSearch, best_of

# The numbers of components that are scored on each side of the best.
_NEIGHBOURS = 3
# Many clusters on a grid look like one until most are resolved, so k is doubled at least this far.
_LEAST_PROBE = 32
_ROWS_A_PROBED_COMPONENT = 8
# Two equal round clusters then count as two from about 3 standard deviations apart.
_ENTROPY_SHARE = 0.2
# A component inside another must make each of its rows about twice as likely.
_NESTED_ROW_COST = 0.7
# Another k is a serious rival within this much of the best score, which is odds of 7 to 1.
RIVAL_SCORE = 2.0
_COMPONENT_COST = 3.0  # A further cluster needs odds of 20 to 1.


@dataclass(frozen=True, eq=False)
class CountScan:
    """Every candidate that was fitted, and what each component costs in their scores."""

    candidates: tuple[CandidateMixture, ...]
    component_cost: float = _COMPONENT_COST

    def criterion(self, candidate: CandidateMixture) -> float:
        charges = _ENTROPY_SHARE * candidate.moments.entropy + self.component_cost * candidate.k
        return candidate.evidence - charges - _NESTED_ROW_COST * candidate.nested_rows

    @property
    def best(self) -> CandidateMixture:
        return max(self.candidates, key=self.criterion)

    def scores(self) -> dict[int, float]:
        """The best score for each k that was tried, less the best of all."""
        ranked = sorted(self.candidates, key=lambda one: (one.k, self.criterion(one)))
        top = self.criterion(self.best)
        return {one.k: self.criterion(one) - top for one in ranked}

    def rivals(self) -> list[CandidateMixture]:
        """The best candidate of each other k that scores almost as well as the best of all."""
        by_k = {one.k: one for one in sorted(self.candidates, key=self.criterion)}
        bar = self.criterion(by_k.pop(self.best.k)) - RIVAL_SCORE
        return [one for one in by_k.values() if self.criterion(one) > bar]

    def charged_for(self, candidate: CandidateMixture) -> "CountScan":
        """With a higher cost for components, if this candidate's heavy tails show that the clusters
        are not Gaussian. Evidence then flatters small ones, so each mean pays BIC's price again."""
        if candidate.mixture.tail == math.inf:
            return CountScan(self.candidates)
        price = 0.5 * candidate.mixture.d * math.log(max(candidate.moments.total, 1))
        return CountScan(self.candidates, _COMPONENT_COST + price)

    def including(self, *candidates: CandidateMixture) -> "CountScan":
        return CountScan(self.candidates + candidates, self.component_cost)


def scan_counts(
    search: MixtureSearch,
    most: int,
    rng: Generator,
    workers: Workers,
    least_probe: int = _LEAST_PROBE,
    known: Sequence[CandidateMixture] = (),
) -> CountScan:
    """Fresh starts at k = 2, 4, 8... find the region, and splits and merges the best k in it."""
    scan = CountScan((search.single(), *known))
    k, largest = 2, min(most, len(search.sample.points) // _ROWS_A_PROBED_COMPONENT)
    while k <= largest and k <= max(least_probe, 2 * scan.best.k):
        scan = scan.including(search.retail(best_of(search.starts(k, 2, rng, workers))))
        k *= 2
    # Only a good fit tells whether the tails are heavy, so the cost may change once.
    scan = _climb(search, scan.charged_for(scan.best), most)
    revised = scan.charged_for(scan.best)
    return scan if revised.component_cost == scan.component_cost else _climb(search, revised, most)


def _climb(search: MixtureSearch, scan: CountScan, most: int) -> CountScan:
    """Walk outward from the best candidate and improve it, until neither finds a better one."""
    walked: set[CandidateMixture] = set()
    improved: set[int] = set()
    while True:
        best = scan.best
        if best not in walked:
            walked.add(best)
            scan = scan.including(*_walk(search, best, most, scan.criterion))
        elif best.k not in improved:
            improved.add(best.k)
            scan = scan.including(search.improve(best))
        else:
            return scan


def _walk(
    search: MixtureSearch,
    origin: CandidateMixture,
    most: int,
    score: Callable[[CandidateMixture], float],
) -> Iterator[CandidateMixture]:
    """Candidates with fewer and then with more components, until a few in a row are no better."""
    for step, end in ((search.smaller, 1), (search.larger, most)):
        current, peak, misses = origin, score(origin), 0
        while misses < _NEIGHBOURS and current.k != end and (options := list(step(current, 2))):
            current = max(options, key=score)
            if misses == 0:
                current = max(current, search.retail(current), key=score)
            yield current
            misses = 0 if score(current) > peak else misses + 1
            peak = max(peak, score(current))
        if peak > score(origin):
            return
