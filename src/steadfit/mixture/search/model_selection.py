"""Model selection: the number of components by ICL, and the form of the covariances by BIC."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.core.types import Array
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.parameters import MAX_COVARIANCE_CELLS
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.ranking import Candidate, Ranking, best_candidate
from steadfit.mixture.search.sample import SearchSample

# The numbers of components that are scored on each side of the best.
_NEIGHBOURS = 3
#: Many clusters on a grid look like one until most are resolved, so k is doubled at least this far.
LEAST_PROBE = 32
_ROWS_A_PROBED_COMPONENT = 8
# A correlation matrix is ill-conditioned when an eigenvalue is below this.
_LEAST_EIGENVALUE = 1e-8


def select_component_count(
    search: MixtureSearch,
    most: int,
    rng: Generator,
    workers: Workers,
    least_probe: int,
    known: Iterable[Candidate],
) -> Ranking:
    """Choose the number of components by ICL: return a ranking of fits with k up to `most`.

    Fresh starts at k = 2, 4, 8... find roughly the right k, and hill climbing by splits and merges
    refines it. The `known` candidates, which were fitted earlier, are ranked too.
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
    """Hill-climb on ICL, and return the ranking with every fit that was tried.

    From the best candidate it tries neighbouring k, and then split-and-merge EM at the same k,
    until neither finds a better candidate.
    """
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
    search: MixtureSearch, origin: Candidate, most: int, score: Callable[[Candidate], float]
) -> Iterator[Candidate]:
    """Yield fits from successive merges and then, if no merge scored better, successive splits.

    Each direction stops once a few fits in a row fail to raise the best score.
    """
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


def select_form_by_bic(
    sample: SearchSample, starts: list[Gaussians], forms: list[CovarianceForm]
) -> tuple[list[Gaussians], dict[str, float]]:
    """Choose the covariance form by refitting the first start in each form and comparing BIC.

    Return all the starts refitted in the best form, and each form's BIC minus the lowest. Full and
    tied forms are skipped if they are too large, short of rows or ill-conditioned, unless no form
    would remain.
    """

    def in_form(form: CovarianceForm, start: Gaussians) -> Candidate:
        cells = sample.data.moments(start, partition=form)
        return MixtureSearch(sample, form).fit_partition(cells, math.inf)

    counts = sample.data.moments(starts[0]).counts
    supported = [form for form in forms if _has_rows_for(form, counts, starts[0].d)] or forms
    fits = [in_form(form, starts[0]) for form in supported]
    fits = [fit for fit in fits if _is_well_conditioned(fit.mixture)] or fits
    bics = [fit.bic for fit in fits]
    best = fits[int(np.argmin(bics))].mixture
    scores = {fit.mixture.form.name: bic - min(bics) for fit, bic in zip(fits, bics, strict=True)}
    return [best, *(in_form(best.form, start).mixture for start in starts[1:])], scores


def _has_rows_for(form: CovarianceForm, counts: Array, d: int) -> bool:
    rows = counts.sum() - len(counts) if form.shared else counts.min() - 1
    return not form.dense or (rows > d and len(counts) * d * d <= MAX_COVARIANCE_CELLS)


def _is_well_conditioned(mixture: Gaussians) -> bool:
    if not mixture.form.dense:
        return True
    correlations = mixture.covariances / mixture.form.outer(np.sqrt(mixture.variances))
    return bool(np.linalg.eigvalsh(correlations).min() > _LEAST_EIGENVALUE)
