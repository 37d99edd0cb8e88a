"""How candidate mixtures are compared.

The *evidence* is the log marginal likelihood: the log probability of the rows with the parameters
integrated out. It ranks candidates that have the same number of components.

Across numbers, evidence alone adds components to any cluster that is not quite Gaussian. The
integrated completed likelihood (ICL; Biernacki, Celeux and Govaert, 2000) stops that by subtracting
the entropy of the responsibilities, but joins real clusters that touch. So this ICL subtracts only
a part of the entropy, and has a heavy penalty for a component that lies inside another.
`benchmarks/mixture.py rules` shows what each penalty is worth.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.mixture.em.e_step import Moments
from steadfit.mixture.families.gaussians import Gaussians

# Two equal round clusters then count as two from about 3 standard deviations apart.
_ENTROPY_SHARE = 0.2
# A component inside another must make each of its rows about twice as likely.
_NESTED_ROW_COST = 0.7
# A mean is inside another component at the first of these distances, and outside at the second.
_NESTED_WITHIN = (2.0, 2.8)
# The largest penalty for nesting, in log evidence, and the nested rows at which it is reached.
_NESTING_DOUBT, _DOUBTFUL_ROWS = 25.0, 100.0
_COMPONENT_COST = 3.0  # A further cluster needs odds of 20 to 1.
_MEAN_PRICE = 0.5  # BIC's penalty for each coordinate of a mean, as a multiple of log n.
# Another k is a serious rival within this much of the best ICL, which is odds of 7 to 1.
_RIVAL_SCORE = 2.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A converged fit to the sample, with its moments and its log evidence."""

    mixture: Gaussians
    moments: Moments
    evidence: float

    @property
    def k(self) -> int:
        return self.mixture.k

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, by which covariance forms are compared."""
        price = math.log(max(self.moments.total, 2))
        return price * self.mixture.n_parameters - 2 * self.moments.log_likelihood

    @cached_property
    def nested_rows(self) -> float:
        """The number of rows in components that are nested in a larger component.

        A pair is nested if either mean is within a small Mahalanobis distance of the other
        component.
        """
        separations = self.mixture.separations
        inside = np.interp(np.minimum(separations, separations.T), _NESTED_WITHIN, (1, 0))
        smaller = np.minimum.outer(self.moments.counts, self.moments.counts)
        return float((smaller * inside).sum() / 2)

    @property
    def penalised_evidence(self) -> float:
        """The log evidence, penalised for nested components. It ranks candidates of the same k.

        Only Student's t fits are penalised, as evidence is inexact where clusters are not Gaussian.
        """
        if self.mixture.dof == math.inf:
            return self.evidence
        return self.evidence - _NESTING_DOUBT * min(self.nested_rows / _DOUBTFUL_ROWS, 1)


def best_candidate(candidates: Iterable[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.penalised_evidence)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Holds the fitted candidates, and ranks them by ICL across numbers of components.

    `tail_penalty` is an extra cost for each component, charged when the clusters have heavy tails.
    """

    candidates: tuple[Candidate, ...]
    tail_penalty: float = 0.0

    @property
    def component_cost(self) -> float:
        return _COMPONENT_COST + self.tail_penalty

    def icl(self, candidate: Candidate) -> float:
        """Return the integrated completed likelihood (ICL), which compares different k.

        Here it is the log evidence minus three penalties: a share of the responsibilities' entropy,
        a cost for each component, and a cost for each row of a nested component. Higher is better.
        """
        charges = _ENTROPY_SHARE * candidate.moments.entropy + self.component_cost * candidate.k
        return candidate.evidence - charges - _NESTED_ROW_COST * candidate.nested_rows

    @property
    def best(self) -> Candidate:
        return max(self.candidates, key=self.icl)

    def scores(self) -> dict[int, float]:
        """Return the best ICL for each k that was tried, minus the highest ICL of all."""
        ranked = sorted(self.candidates, key=lambda one: (one.k, self.icl(one)))
        top = self.icl(self.best)
        return {one.k: self.icl(one) - top for one in ranked}

    def rivals(self) -> list[Candidate]:
        """Return the best candidate of each other k that scores almost as well as the best."""
        by_k = {one.k: one for one in sorted(self.candidates, key=self.icl)}
        bar = self.icl(by_k.pop(self.best.k)) - _RIVAL_SCORE
        return [one for one in by_k.values() if self.icl(one) > bar]

    def with_tail_penalty(self, candidate: Candidate) -> "Ranking":
        """Return the ranking with a higher cost for components if this candidate has heavy tails.

        The clusters are then not Gaussian, and the evidence overrates small components. So each
        component is also charged BIC's penalty for the d coordinates of its mean.
        """
        if candidate.mixture.dof == math.inf:
            return Ranking(self.candidates)
        price = _MEAN_PRICE * candidate.mixture.d * math.log(max(candidate.moments.total, 1))
        return Ranking(self.candidates, price)

    def extended(self, *candidates: Candidate) -> "Ranking":
        return Ranking(self.candidates + candidates, self.tail_penalty)
