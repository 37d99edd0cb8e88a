"""A whole fit: from a table's rows and the settings to a mixture in the user's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import threads
from steadfit.core.data.chunks import Rows
from steadfit.core.errors import SteadfitError
from steadfit.core.progress import task
from steadfit.core.text import counted
from steadfit.mixture.checked import CheckedSettings
from steadfit.mixture.data.survey import ColumnSurvey
from steadfit.mixture.em.census import Census, far_limit, take_census
from steadfit.mixture.em.e_step import FramedRows, Moments
from steadfit.mixture.em.loop import EmRun, Safeguards, maximise, run_em
from steadfit.mixture.em.prior import Prior, learn_prior
from steadfit.mixture.families.covariance_forms import FORMS, SPHERICAL, CovarianceForm
from steadfit.mixture.families.gaussians import Frame, Gaussians
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.choose_form import choose_form
from steadfit.mixture.search.find_clusters import SearchResult, find_clusters
from steadfit.mixture.search.redundancy import Redundancy, adapt_form, find_redundancy
from steadfit.mixture.search.sample import SearchSample, draw_sample, sample_size
from steadfit.mixture.search.starts import (
    apply_starting_values,
    count_from_threshold,
    initial_partition,
)

#: A component with fewer observations than this is empty.
EMPTY = 0.5
# Plain EM from given centres needs its sample only to standardise the columns.
_FRAME_ROWS = 1000
# Without a floor from the user, a standard deviation is at least this many roundings of a value.
_LEAST_ROUNDINGS = 100.0


@dataclass(frozen=True, eq=False)
class GaussianFit:
    """The model in the user's units, and all that the findings and the summary are drawn from."""

    mixture: Gaussians
    #: Each step's mean log-likelihood, in the user's units.
    history: list[float]
    #: In the sample's frame, with the components in the model's order.
    run: EmRun
    sample: SearchSample
    redundancy: Redundancy
    census: Census
    search_result: SearchResult | None
    #: The BIC of each form that was compared, less the lowest.
    form_scores: dict[str, float]

    @property
    def k_scores(self) -> dict[int, float]:
        """The score of each k that was tried, less the best."""
        if self.search_result is None:
            return {}
        scores = self.search_result.ranking.scores()
        scores[self.mixture.k] = scores.pop(self.search_result.best.k)
        return dict(sorted(scores.items()))


@dataclass(frozen=True, eq=False)
class _FitInputs:
    data: FramedRows
    sample: SearchSample
    settings: CheckedSettings

    def limit(self, start: Gaussians) -> float:
        """The squared distance from every component at which a row is left out."""
        if not self.settings.search:
            return math.inf
        if not self.settings.given.present:
            return far_limit(start.d)
        # Given values may be far from the data, and must not shut out the rows of the sample.
        nearest = self.sample.scores(start).nearest
        return max(far_limit(start.d), 2 * float(nearest.max()))

    def guards(self, form: CovarianceForm, moments: Moments) -> Safeguards:
        """For the final EM, from the moments of the sample."""
        settings, sample, k = self.settings, self.sample, len(moments.counts)
        if settings.prior_strength is None:
            prior = learn_prior(form, moments.blurred(form, sample.blur))[0]
            prior = prior.for_model(len(sample.resolutions), sample.unit)
        else:
            prior = Prior(np.full(k, float(settings.prior_strength)), settings.prior_strength)
        squares = sample.frame.scale**2
        roundings = 1.0 if settings.var_floor else _LEAST_ROUNDINGS
        floor = np.maximum(settings.var_floor * squares, (roundings * self.data.epsilon) ** 2)
        if not settings.textbook:
            floor = np.maximum(floor, sample.resolutions**2 / 12)
        return Safeguards(prior, settings.reg_covar * squares, floor)


def fit_mixture(
    rows: Rows,
    columns: ColumnSurvey,
    settings: CheckedSettings,
    previous: float = -math.inf,
    on_step: Callable[[int, float], None] | None = None,
) -> GaussianFit:
    """`previous` is the mean log-likelihood at the end of a fit that this one continues."""
    rng = np.random.default_rng(settings.seed)
    k = settings.k or 1
    size = _FRAME_ROWS if settings.textbook and settings.given.means is not None else sample_size(k)
    sample = draw_sample(rows, columns.n_rows, size, k, settings.search, settings.seed)
    redundancy = _redundancy(sample, columns, settings)
    sample = sample.of_columns(redundancy.kept)
    if settings.maxmin_threshold is not None:
        seeding = settings.seeding if "maxmin" in settings.seeding else "maxmin"
        settings = replace(settings, k=count_from_threshold(sample, settings), seeding=seeding)
    problem = _FitInputs(FramedRows(rows, sample.frame, sample.dtype), sample, settings)
    search_result = None
    if settings.search and not settings.given.present:
        search_result = _discover(problem, rng)
        problem = replace(problem, sample=search_result.search.sample)
        starts = [search_result.search.fit_em(search_result.best.moments, math.inf).mixture]
    else:
        starts = _plain_starts(problem, rng)
    form_scores: dict[str, float] = {}
    if settings.choose_form:
        forms = _forms_on_offer(redundancy, sample)
        starts, form_scores = choose_form(problem.sample, starts, forms)
    offset = sample.frame.log_jacobian + redundancy.log_density
    runs = [_finish(problem, start, previous - offset, on_step) for start in starts]
    run = max(runs, key=lambda run: run.history[-1:])
    while True:
        run = _renumbered(run) if search_result else run
        mixture = redundancy.restore(run.mixture)
        frame = Frame.for_mixture(mixture, sample.dtype)
        census = take_census(FramedRows(rows, frame, sample.dtype), frame.transform(mixture))
        used = (census.sizes > 0) & (run.moments.counts >= EMPTY * min(sample.unit, 1.0))
        if settings.k or used.all() or not used.any():
            break
        # The sample called for a component that the whole table has no rows for.
        run = _finish(problem, run.mixture.take(used), -math.inf, on_step)
    history = [value + offset for value in run.history]
    return GaussianFit(
        mixture, history, run, problem.sample, redundancy, census, search_result, form_scores
    )


def _redundancy(
    sample: SearchSample, columns: ColumnSurvey, settings: CheckedSettings
) -> Redundancy:
    # A spherical covariance has no room for a column with a variance of its own.
    drop = not settings.textbook and settings.form is not SPHERICAL
    least_variance = max(settings.var_floor, settings.reg_covar)
    return find_redundancy(sample, columns, drop, drop and settings.form.dense, least_variance)


def _forms_on_offer(redundancy: Redundancy, sample: SearchSample) -> list[CovarianceForm]:
    """Those that can hold the columns that were set aside."""
    aside = redundancy.noise > 0
    return [
        adapt_form(form, sample)
        for form in FORMS.values()
        if (form.dense or not (aside & redundancy.dependent).any())
        and not (form is SPHERICAL and aside.any())
    ]


def _discover(problem: _FitInputs, rng: Generator) -> SearchResult:
    sample, settings = problem.sample, problem.settings
    if len(sample.points) < (settings.k or 1):
        where = "A sample of the table" if sample.partial else "The table"
        raise SteadfitError(
            f"{where} has only {counted(len(sample.points), 'distinct row')}, too few for "
            f"{settings.k} clusters. Ask for `n_components={len(sample.points)}` or fewer."
        )
    search = MixtureSearch(sample, adapt_form(settings.form, sample))
    with task("Searching"), threads(settings.n_jobs) as workers:
        return find_clusters(problem.data, search, settings, rng, workers)


def _plain_starts(problem: _FitInputs, rng: Generator) -> list[Gaussians]:
    """One start for each of `n_init`, or just one if the centres are given."""
    sample, settings, given = problem.sample, problem.settings, problem.settings.given
    form, frame = adapt_form(settings.form, sample), sample.frame
    if given.weights is not None and given.means is not None and given.covariances is not None:
        whole = frame.transform(
            Gaussians(settings.form, given.weights, given.means, given.covariances)
        )
        if settings.kmeans_steps == 0:
            return [replace(whole, form=form)]
    # Only the sample is free of the far outliers, which would drag a centre away.
    data = sample.data if settings.search else problem.data
    starts = []
    for child in rng.spawn(settings.n_init if given.means is None else 1):
        cells = initial_partition(data, sample, settings, settings.k or 1, form, child)
        start = maximise(form, cells, problem.guards(form, cells))
        starts.append(apply_starting_values(start, given, frame))
    return starts


def _finish(
    problem: _FitInputs,
    start: Gaussians,
    previous: float,
    on_step: Callable[[int, float], None] | None,
) -> EmRun:
    """EM on all the rows."""
    settings = problem.settings
    guards = problem.guards(start.form, problem.sample.data.moments(start))
    limit = problem.limit(start)
    with task("Fitting"):
        return run_em(
            problem.data, start, guards, settings.tol, settings.max_iter, limit, previous, on_step
        )


def _renumbered(run: EmRun) -> EmRun:
    """With the components in the order of their means: by the first column, then the second."""
    order = np.lexsort(run.mixture.means.round(6).T[::-1])
    return replace(run, mixture=run.mixture.take(order), moments=run.moments.take(order))
