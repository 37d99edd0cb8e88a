"""The fit of a Gaussian mixture: sample, search, choose the form, then run EM on all the rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import matrix
from steadfit.core.data.chunks import Arrays
from steadfit.core.data.columns import has_names
from steadfit.core.data.targets import weights_of
from steadfit.core.progress import task
from steadfit.core.settings import seed_of
from steadfit.mixture.data.intake import (
    ColumnSurvey,
    FloatType,
    Intake,
    chunk_rows,
    float_type,
    select_measurements,
    survey_columns,
)
from steadfit.mixture.em.assignments import Assignments, count_assignments, far_limit
from steadfit.mixture.em.e_step import Moments, StandardisedRows
from steadfit.mixture.em.loop import EmRun, Regularisation, m_step, run_em
from steadfit.mixture.em.prior import Prior, learn_prior
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians, Standardiser
from steadfit.mixture.fitting.fit import MixtureFit
from steadfit.mixture.parameters import StartingValues, resolve_start
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.find_clusters import GaussianSearch, SearchResult
from steadfit.mixture.search.model_selection import select_form_by_bic
from steadfit.mixture.search.redundancy import Redundancy, adapt_form, find_redundancy
from steadfit.mixture.search.sample import (
    SearchSample,
    check_distinct_rows,
    draw_sample,
    sample_size,
)
from steadfit.mixture.search.seeding import count_from_threshold, initial_partition
from steadfit.mixture.settings import GaussianSettings

#: A component with fewer observations than this is empty.
EMPTY = 0.5
# Plain EM from given centres needs its sample only to standardise the columns.
_STANDARDISING_ROWS = 1000
# Without a floor from the user, a standard deviation is at least this many roundings of a value.
_LEAST_ROUNDINGS = 100.0


class WarmStart(NamedTuple):
    """Holds the model that a warm start resumes, its column names and its mean log-likelihood."""

    mixture: Gaussians | None = None
    columns: list[str] | None = None
    log_likelihood: float = -math.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianFit(MixtureFit):
    settings: GaussianSettings
    start: StartingValues
    #: The model, and each step's mean log-likelihood, in the user's units.
    mixture: Gaussians
    history: list[float]
    #: Those of the fitted columns that look like IDs.
    ids: list[str]
    survey: ColumnSurvey
    redundancy: Redundancy
    #: The BIC of each form that was compared, less the lowest.
    form_scores: dict[str, float]

    @property
    def k_scores(self) -> dict[int, float]:
        """The ICL of each k that was tried, minus the highest."""
        if self.search_result is None:
            return {}
        scores = self.search_result.ranking.scores()
        scores[self.mixture.k] = scores.pop(self.search_result.best.k)
        return dict(sorted(scores.items()))


def fit_gaussians(intake: Intake, settings: GaussianSettings, warm: WarmStart) -> GaussianFit:
    """Fit a mixture of Gaussians to the table's columns of numbers."""
    columns, left_out, ids = select_measurements(intake, warm.columns, _start_width(settings, warm))
    settings, start = resolve_start(settings, columns, warm.mixture)
    rng = np.random.default_rng(seed := seed_of(settings.random_state))
    prepare = partial(_arrays, columns, intake.weights, float_type(intake.table.head[columns]))
    with intake.table.rows(prepare, settings.n_jobs, chunk_rows(len(columns))) as rows:
        ranges = survey_columns(rows, columns, settings.k or 1)
        from_centres = settings.textbook and start.means is not None
        size = _STANDARDISING_ROWS if from_centres else sample_size(settings.k or 1)
        sample = draw_sample(rows, ranges.n_rows, size, settings.k or 1, settings.search, seed)
        redundancy = find_redundancy(sample, ranges, settings, start.form)
        sample = sample.select_columns(redundancy.kept)
        if settings.maxmin_threshold is not None:
            seeding = settings.init_params if "maxmin" in settings.init_params else "maxmin"
            k = count_from_threshold(sample, settings)
            settings = replace(settings, n_components=k, init_params=seeding)
        data = StandardisedRows(rows, sample.scaler, sample.dtype)
        problem, found, starts = _Problem(data, sample, settings, start).find_starts(rng)
        form_scores: dict[str, float] = {}
        if settings.covariance_type == "auto":
            forms = [adapt_form(form, sample) for form in redundancy.possible_forms()]
            starts, form_scores = select_form_by_bic(problem.sample, starts, forms)
        offset = sample.scaler.log_jacobian + redundancy.log_density
        runs = [problem.run_final_em(one, warm.log_likelihood - offset) for one in starts]
        best = max(runs, key=lambda run: run.history[-1:])
        run, mixture, assignments = problem.assign_rows(best, redundancy, sort=found is not None)
    rivals = {one.k for one in found.ranking.rivals()} if found and not settings.k else set()
    return GaussianFit(
        intake=intake,
        settings=settings,
        columns=columns,
        set_aside=left_out,
        sample=problem.sample,
        search_result=found,
        run=run,
        assignments=assignments,
        n_incomplete=ranges.incomplete,
        n_rows=ranges.n_rows,
        n_clusters=mixture.k,
        rivals=sorted(rivals - {mixture.k}),
        start=start,
        mixture=mixture,
        history=[value + offset for value in run.history],
        ids=ids,
        survey=ranges,
        redundancy=redundancy,
        form_scores=form_scores,
    )


def _start_width(settings: GaussianSettings, warm: WarmStart) -> int | None:
    """Return the starting values' number of columns, or None if they are absent or named."""
    if warm.mixture is not None:
        return None if warm.columns else warm.mixture.d
    values = settings.precisions_init if settings.means_init is None else settings.means_init
    try:
        return None if has_names(values) else np.shape(values)[-1]
    except (ValueError, IndexError):  # There are none, or they are refused later.
        return None


def _arrays(names: list[str], weights: str | None, dtype: FloatType, part: pd.DataFrame) -> Arrays:
    x = matrix(part if list(part.columns) == names else part[names], names, dtype)
    return (x,) if weights is None else (x, weights_of(part[weights]))


@dataclass(frozen=True, eq=False)
class _Problem:
    """One Gaussian fit's inputs: the standardised table, its sample, the settings and the start."""

    data: StandardisedRows
    sample: SearchSample
    settings: GaussianSettings
    start: StartingValues

    def find_starts(
        self, rng: Generator
    ) -> tuple["_Problem", SearchResult | None, list[Gaussians]]:
        """Find the mixtures from which the final EM starts, by the search or by plain seeding.

        Return this problem with any rows that the search added to its sample, the search's result
        (None if there was no search), and the starting mixtures.
        """
        sample, settings = self.sample, self.settings
        form = adapt_form(self.start.form, sample)
        if self.start.counts or not settings.search:
            return self, None, self._plain_starts(form, rng)
        check_distinct_rows(len(sample.points), settings, sample.partial)
        with task("Searching"), threads(settings.n_jobs) as workers:
            driver = GaussianSearch(settings, rng, workers)
            found = driver.find_clusters(self.data, MixtureSearch(sample, form))
        best = found.search.fit_em(found.best.moments, math.inf).mixture
        return replace(self, sample=found.search.sample), found, [best]

    def _plain_starts(self, form: CovarianceForm, rng: Generator) -> list[Gaussians]:
        """Return `n_init` seeded starts, or one if means are given. Each keeps any given values."""
        sample, settings, scaler = self.sample, self.settings, self.sample.scaler
        _, weights, means, covariances = self.start
        given: dict[str, Any] = {} if weights is None else {"weights": weights}
        if covariances is not None:
            given["covariances"] = scaler.transform_covariances(form, covariances)
        if means is not None and len(given) == 2 and not settings.kmeans_steps:
            return [Gaussians(form, means=scaler.standardise(means), **given)]
        # Only the sample is free of the far outliers, which would drag a centre away.
        data = sample.data if settings.search else self.data
        starts = []
        for child in rng.spawn(settings.n_init if means is None else 1):
            cells = initial_partition(data, sample, settings, settings.k or 1, form, child, means)
            starts.append(replace(m_step(form, cells, self._regularisation(form, cells)), **given))
        return starts

    def _regularisation(self, form: CovarianceForm, moments: Moments) -> Regularisation:
        """Return the prior and the variance floors of the final EM, from the sample's moments."""
        settings, sample, strength = self.settings, self.sample, self.settings.prior_strength
        if isinstance(strength, str):
            moments = moments.add_quantisation_variance(form, sample.quantisation)
            prior = learn_prior(form, moments)[0].for_model(len(sample.resolutions), sample.unit)
        else:
            prior = Prior(np.full(len(moments.counts), float(strength)), strength)
        squares = sample.scaler.scale**2
        roundings = 1.0 if settings.var_floor else _LEAST_ROUNDINGS
        floor = np.maximum(settings.var_floor * squares, (roundings * self.data.epsilon) ** 2)
        if not settings.textbook:
            floor = np.maximum(floor, sample.resolutions**2 / 12)
        return Regularisation(prior, settings.reg_covar * squares, floor)

    def run_final_em(self, start: Gaussians, previous: float = -math.inf) -> EmRun:
        """Run EM on all the rows. `previous` is the mean log-likelihood of a run to continue."""
        settings = self.settings
        regulariser = self._regularisation(start.form, self.sample.data.moments(start))
        limit = far_limit(start.d) if settings.search else math.inf
        if settings.search and self.start.counts:
            # Given values may be far from the data, and must not shut out the rows of the sample.
            limit = max(limit, 2 * float(self.sample.scores(start).nearest.max()))
        tol, steps = settings.tol, settings.max_iter
        with task("Fitting"):
            return run_em(
                self.data, start, regulariser, tol, steps, limit, previous, self._print_step
            )

    def _print_step(self, step: int, change: float) -> None:
        verbose = self.settings.verbose
        if verbose and step % self.settings.verbose_interval == 0:
            print(f"  Iteration {step}" + (f"\t ll change {change:.5f}" if verbose > 1 else ""))

    def assign_rows(
        self, run: EmRun, redundancy: Redundancy, sort: bool
    ) -> tuple[EmRun, Gaussians, Assignments]:
        """Assign the rows. Return the EM run, its mixture in the user's units, and the assignments.

        With `sort`, components are numbered by their means. If k was not given, any component that
        gets none of the table's rows is dropped, and EM is run again.
        """
        if sort:
            order = np.lexsort(run.mixture.means.round(6).T[::-1])
            run = replace(run, mixture=run.mixture.take(order), moments=run.moments.take(order))
        mixture, dtype = redundancy.restore(run.mixture), self.sample.dtype
        scaler = Standardiser.for_mixture(mixture, dtype)
        data = StandardisedRows(self.data.rows, scaler, dtype)
        assignments = count_assignments(data, scaler.transform(mixture))
        used = (assignments.sizes > 0) & (run.moments.counts >= EMPTY * min(self.sample.unit, 1.0))
        if self.settings.k or used.all() or not used.any():
            return run, mixture, assignments
        return self.assign_rows(self.run_final_em(run.mixture.take(used)), redundancy, sort)
