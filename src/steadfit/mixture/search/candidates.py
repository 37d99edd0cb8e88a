"""The search for the best mixture of a sample: several starts, then split-and-merge moves.

Two things keep it on the real clusters rather than merely the highest likelihood. Candidates are
compared by their evidence under the learned prior. And their components are Student's t wherever
that fits better, so that nothing is gained by spending a component on another's heavy tails.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import Workers, stop_if_cancelled
from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments
from steadfit.mixture.em.loop import Regularisation, m_step
from steadfit.mixture.em.prior import learn_prior, occam_factor
from steadfit.mixture.families.covariance_forms import DIAGONAL, CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians, Standardiser
from steadfit.mixture.search import split_merge
from steadfit.mixture.search.ranking import Candidate
from steadfit.mixture.search.sample import SearchSample
from steadfit.mixture.search.seeding import k_means, k_means_plus_plus
from steadfit.mixture.search.steps import make_steps

FEWEST_ROWS = 3.0  # A component of fewer rows is no cluster.
_MISSING_ROW_COST = 10.0  # In evidence, for each row that a component has too few.
# Degrees of freedom, from very heavy tails to none. Starts use the first, as it is the safest.
DOF_GRID = (4.0, 12.0, math.inf)
# EM on a candidate stops at this gain in log-likelihood for each cell, or after this many steps.
_TOLERANCE, _MOST_STEPS = 1e-4, 60
_STEPS_BETWEEN_PRIORS = 6  # Learning the prior costs about as much as a step or two.
_K_MEANS_STEPS = 10
# A move must gain this much log evidence for each column and for each row. Less is within the error
# of the evidence and the slack of EM.
_LEAST_GAIN_A_COLUMN, _LEAST_GAIN_A_ROW = 3.0, 5e-4
_SPLITS_TRIED, _MERGES_TRIED = 3, 2
# With fewer cells × components, a fit's time is in Python, where threads get in each other's way.
_SHARED_WORK = 50_000


@dataclass(frozen=True, eq=False)
class MixtureSearch:
    """Fits candidate mixtures of one covariance form to a sample, by EM, splits and merges."""

    sample: SearchSample
    form: CovarianceForm
    dof_grid: tuple[float, ...] = DOF_GRID
    fewest_rows: float = FEWEST_ROWS

    @cached_property
    def _overall_moments(self) -> Moments:
        return self.sample.moments_of(np.ones((1, len(self.sample.points))), self.form)

    def fit_em(self, moments: Moments, dof: float, tol: float = _TOLERANCE) -> Candidate:
        """Run EM from these moments, and learn the prior anew every few steps."""
        sample, previous = self.sample, -math.inf
        steps = make_steps(sample, self.form, moments, dof)
        settled = tol * moments.total * sample.n_columns
        for step in range(_MOST_STEPS):
            stop_if_cancelled()
            if step % _STEPS_BETWEEN_PRIORS == 0:
                prior = learn_prior(self.form, steps.moments)[0]
            if abs((log_likelihood := steps.step(prior)) - previous) < settled:
                break
            previous = log_likelihood
        mixture, moments = steps.mixture, steps.moments
        return Candidate(mixture, moments, self._evidence(mixture, moments))

    def _evidence(self, mixture: Gaussians, moments: Moments) -> float:
        """Return the log evidence, less a penalty for components of too few rows."""
        evidence = moments.log_likelihood + occam_factor(mixture, moments)
        if moments.stat_sums is not None:
            fitted = (moments.stat_sums * mixture.natural_params).sum()
            evidence += self.sample.independent.evidence(moments.stat_sums) - fitted
        return evidence - _MISSING_ROW_COST * np.maximum(self.fewest_rows - moments.counts, 0).sum()

    @cached_property
    def one_gaussian(self) -> Candidate:
        return self.fit_em(self._overall_moments, math.inf)

    def fit_single(self) -> Candidate:
        """Return the best fit that has one component."""
        if math.inf in self.dof_grid:
            return self.select_dof(self.one_gaussian)
        return self.select_dof(self.fit_em(self._overall_moments, self.dof_grid[-1]))

    def fit_partition(self, cells: Moments, dof: float | None = None) -> Candidate:
        """Run EM from the moments of a hard partition of the points."""
        moments = cells.add_quantisation_variance(self.form, self.sample.quantisation)
        return self.fit_em(moments, dof or self.dof_grid[0])

    def fit_k_means(self, k: int, whitened: bool, rng: Generator) -> Candidate:
        """Seed k centres by k-means++, refine them by k-means, and run EM from that partition.

        Distances are in standardised columns. If `whitened`, the columns are also decorrelated,
        which finds long clusters that lie side by side.
        """
        sample, data, form = self.sample, self.sample.data, self.form
        points, metric = sample.features, np.ones(sample.features.shape[1])
        if whitened and form.dense:
            prior = learn_prior(form, self._overall_moments)[0]
            regulariser = Regularisation(prior, 1e-9, 0.0, None, sample.independent)
            whole = m_step(form, self._overall_moments, regulariser)
            points, metric = sample.points, whole.covariances[0]
        else:
            data, form = replace(data, scaler=Standardiser.identity(len(metric))), DIAGONAL
        rows = k_means_plus_plus(form.whiten(form.factors(metric), points), sample.weights, k, rng)
        centres = Gaussians.around(points[rows], form, metric)
        if sample.statistics is None:
            return self.fit_partition(k_means(data, centres, _K_MEANS_STEPS, self.form))
        centres = replace(centres, means=k_means(data, centres, _K_MEANS_STEPS, form).means)
        labels = data.scorer(centres).scores(sample.features).labels
        return self.fit_responsibilities(labels == np.arange(k)[:, None])

    def fit_responsibilities(self, resp: Array, dof: float | None = None) -> Candidate:
        """Run EM from responsibilities (k, n), under which a component may have no points."""
        moments = self.sample.moments_of(resp + 1e-12, self.form)
        return self.fit_em(moments, dof or self.dof_grid[0])

    def multistart(self, k: int, count: int, rng: Generator, workers: Workers) -> list[Candidate]:
        """Run multistart EM: return `count` fits, each a random restart from new k-means++ seeds.

        Restarts help because EM finds only a local optimum. Every third start uses whitened
        columns.
        """
        tasks = [(k, n % 3 == 1, child) for n, child in enumerate(rng.spawn(count))]
        if k * self.sample.features.size < _SHARED_WORK:
            return [self.fit_k_means(*task) for task in tasks]
        return workers.map(lambda task: self.fit_k_means(*task), tasks)

    def select_dof(self, candidate: Candidate) -> Candidate:
        """Refit the candidate with the Student's t degrees of freedom that have most evidence."""
        position = self.dof_grid.index(candidate.mixture.dof)
        for others in (self.dof_grid[position + 1 :], self.dof_grid[:position][::-1]):
            best = candidate
            for dof in others:
                rival = self.fit_em(best.moments, dof)
                if rival.evidence <= best.evidence:
                    break
                best = rival
            if best is not candidate:
                return best
        return candidate

    def fit_splits(self, candidate: Candidate, count: int) -> Iterable[Candidate]:
        for moments in split_merge.splits(self.sample, candidate.mixture, candidate.moments, count):
            yield self.fit_em(moments, candidate.mixture.dof)

    def fit_merges(self, candidate: Candidate, count: int) -> Iterable[Candidate]:
        for moments in split_merge.merges(candidate.mixture, candidate.moments, count):
            yield self.fit_em(moments, candidate.mixture.dof)

    def split_and_merge(self, candidate: Candidate) -> Candidate:
        """Run split-and-merge EM, which escapes local optima while keeping k the same.

        A move splits one component and then merges two, with EM after each. The first move that
        clearly gains evidence is taken, until none of the moves tried does.
        """
        margin = _LEAST_GAIN_A_COLUMN * candidate.mixture.d + _LEAST_GAIN_A_ROW * self.sample.total
        candidate, bar = self.select_dof(candidate), -math.inf
        while candidate.k > 1:
            rivals = (
                rival
                for larger in self.fit_splits(candidate, _SPLITS_TRIED)
                for rival in self.fit_merges(larger, _MERGES_TRIED)
            )
            # A change of tails can lower the score. The bar never falls, so the search must end.
            bar = max(bar, candidate.penalised_evidence) + margin
            better = next((one for one in rivals if one.penalised_evidence > bar), None)
            if better is None:
                break
            candidate, bar = self.select_dof(better), better.penalised_evidence
        return candidate
