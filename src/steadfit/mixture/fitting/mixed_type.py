"""Mixed-type clustering: sample, choose families, search, merge modes, then run EM on all rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment

from steadfit.core.compute.threads import threads
from steadfit.core.data.chunks import Arrays, read_only, sample_indices
from steadfit.core.data.columns import find_column
from steadfit.core.data.targets import require_weight, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import DROP, setting
from steadfit.core.progress import task
from steadfit.core.settings import seed_of
from steadfit.core.types import Array
from steadfit.mixture.clusters.mode_merging import merge_modes, rival_mode_counts
from steadfit.mixture.clusters.stability import bootstrap_stability
from steadfit.mixture.data.columns import ColumnReader, choose_readers, read_columns
from steadfit.mixture.data.intake import Intake, check_magnitudes, check_row_count
from steadfit.mixture.em.assignments import Assignments, far_limit, outlying_limit
from steadfit.mixture.em.e_step import RowScores, StandardisedRows
from steadfit.mixture.em.loop import EmRun, Regularisation, run_em
from steadfit.mixture.em.prior import learn_prior
from steadfit.mixture.families.encoding import ColumnEncoding
from steadfit.mixture.families.gaussians import Standardiser
from steadfit.mixture.fitting.fit import MixtureFit
from steadfit.mixture.result import MixedTypeModel
from steadfit.mixture.search.choose_families import candidate_families
from steadfit.mixture.search.encoded_sample import MixedTypeSample
from steadfit.mixture.search.joint_search import JointSearch, JointSearchResult
from steadfit.mixture.search.sample import check_distinct_rows, screen_measurements
from steadfit.mixture.search.variable_selection import correlates_with_another
from steadfit.mixture.settings import MixtureSettings

MAX_COLUMNS = 2000
# The rows that give the levels and describe the clusters, and those of them that are searched.
_DESCRIBED_ROWS, _SEARCHED_ROWS = 20_000, 5000
# The search fills empty cells, which misleads it in a column this much emptier than is usual.
_MOSTLY_EMPTY = 0.5
# A distinct row counts at most this often when a column's family is chosen.
_REPEATS = 20
_TOLERANCE = 1e-4  # In mean log-likelihood, for each column.


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedTypeFit(MixtureFit):
    settings: MixtureSettings
    search_result: JointSearchResult
    model: MixedTypeModel
    #: Each cluster's bootstrap stability. It is NaN for one that only an earlier model had.
    stabilities: Array
    #: The sampled rows that describe the clusters, with their weights, their clustered columns as
    #: floats, and their scores under the model.
    described: pd.DataFrame
    weights: Array
    values: Array
    scores: RowScores


def fit_mixed_types(
    intake: Intake, settings: MixtureSettings, earlier: Callable[[pd.DataFrame], Array] | None
) -> MixedTypeFit:
    """Cluster a table of numbers, ratings and categories.

    For a warm start, `earlier` is the previous model's `predict_proba`, so that clusters that are
    found again keep their numbers.
    """
    table, families = intake.table, _requested_families(intake, settings)
    rng = np.random.default_rng(seed := seed_of(settings.random_state))
    settings = replace(settings, families=families, random_state=seed)
    described, weights = _described_rows(intake, settings)
    readers, set_aside = choose_readers(described, families, weights)
    values = read_columns(readers, described)
    sample, unsupported = _search_sample(readers, values, weights, settings, rng)
    # The sample's weights count observations, and a least size counts the table's rows.
    total = weights.sum() * table.n_rows / min(table.n_rows, _DESCRIBED_ROWS)
    least = settings.least_rows(total) / total * sample.weights.sum()
    with task("Searching"), threads(settings.n_jobs) as workers:
        search = JointSearch(settings, rng, workers, sample, least)
        found, unselected = search.find_components([reader.name for reader in readers])
        modes, rivals = np.arange(found.best.k), []
        if settings.k is None:
            modes = merge_modes(found.encoded, found.resp, least)
            rivals = sorted(rival_mode_counts(found, least) - {modes.max() + 1})
        if settings.covariance_type == "auto":
            found = found.select_form_by_bic()
        stabilities = bootstrap_stability(found, modes, rng, workers)
    kept = list(found.families)
    readers, values = [readers[j] for j in kept], values[:, kept]
    encoding = replace(found.encoded.encoding, families=dict(enumerate(found.families.values())))
    with table.rows(partial(_arrays, readers, intake.weights), settings.n_jobs) as rows:
        # Each pass encodes anew, as the categories' statistics would take several times the memory.
        encode = partial(_encode_chunk, encoding, sample.unit)
        data = StandardisedRows(rows, Standardiser.identity(encoding.d), encode=encode)
        run = _run_final_em(data, found, settings.max_iter)
        model = MixedTypeModel(readers, encoding, run.mixture, modes, len(stabilities))
        limit = outlying_limit(encoding.d, rows.n_rows, run.mixture.dof)
        assignments, n_incomplete = rows.sum(partial(_assign_chunk, model, limit))
    numbers, count = number_by_size(assignments.sizes), model.n_clusters
    if earlier:
        numbers, count = match_numbering(model.score_rows(values).labels, count, earlier(described))
    sizes, shared, by_number = np.zeros(count), np.zeros((count, count)), np.full(count, np.nan)
    sizes[numbers], by_number[numbers] = assignments.sizes, stabilities
    shared[np.ix_(numbers, numbers)] = assignments.shared
    model = replace(model, cluster_of=numbers[modes], n_clusters=count)
    return MixedTypeFit(
        intake=intake,
        settings=settings,
        columns=[reader.name for reader in readers],
        set_aside=set_aside | unsupported | unselected,
        sample=found.encoded.sample,
        search_result=found,
        run=run,
        assignments=assignments._replace(sizes=sizes, shared=shared),
        n_incomplete=n_incomplete,
        n_rows=table.n_rows,
        n_clusters=len(numbers),
        rivals=rivals,
        model=model,
        stabilities=by_number,
        described=described,
        weights=weights,
        values=values,
        scores=model.score_rows(values),
    )


def _requested_families(intake: Intake, settings: MixtureSettings) -> dict[str, str]:
    """Return the user's families by column, with "describe" for columns left out of `columns`."""
    if (d := len(intake.given)) > MAX_COLUMNS:
        cause = f"This mixture takes at most {MAX_COLUMNS:,} columns, not {d:,}."
        raise SteadfitError(cause + " Choose fewer (" + DROP + ").")
    head, chosen = intake.table.head[intake.given], set(intake.chosen or intake.given)
    families = {name: "describe" for name in intake.given if name not in chosen}
    for name, family in (settings.families or {}).items():
        families[find_column(str(name), head, setting("families"))] = family
    return families


def _described_rows(intake: Intake, settings: MixtureSettings) -> tuple[pd.DataFrame, Array]:
    """Sample the rows from which clusters are described. Return them and their positive weights."""
    rows = intake.table.sample(_DESCRIBED_ROWS, settings.random_state)
    weights = _row_weights(rows, intake.weights)
    require_weight(weights.sum())
    check_row_count(int(np.count_nonzero(weights)), settings.k or 1)
    return rows.drop(columns=intake.weights or [])[weights > 0], weights[weights > 0]


def _search_sample(
    readers: list[ColumnReader],
    values: Array,
    weights: Array,
    settings: MixtureSettings,
    rng: Generator,
) -> tuple[MixedTypeSample, dict[str, str]]:
    """Return the sample to search, and the reason for each column too constant or empty to use."""
    names = [reader.name for reader in readers]
    check_magnitudes(names, np.nanmin(values, axis=0), np.nanmax(values, axis=0))
    rows = sample_indices(len(values), _SEARCHED_ROWS, settings.random_state)
    measured = [j for j, reader in enumerate(readers) if reader.levels is None]
    values, weights = screen_measurements(values[rows], weights[rows], measured, settings.k or 1)
    check_distinct_rows(len(values), settings)
    seen = [column[~np.isnan(column)] for column in values.T]
    varying = [j for j, column in enumerate(seen) if len(np.unique(column)) > 1]
    usual = np.median([len(seen[j]) for j in varying] or 0)
    options, set_aside = {}, {}
    for j, name in enumerate(names):
        requested = (settings.families or {}).get(name)
        if (varying and j not in varying) or not len(seen[j]):
            set_aside[name] = "constant"
        elif len(seen[j]) < _MOSTLY_EMPTY * usual and not requested:
            set_aside[name] = "mostly empty"
        else:
            repeats = np.ceil(weights[~np.isnan(values[:, j])] / weights.min()).clip(max=_REPEATS)
            repeated = seen[j].repeat(repeats.astype(int))
            is_correlated = partial(correlates_with_another, values, j, measured)
            options[j] = candidate_families(readers[j], repeated, requested, is_correlated)
    return MixedTypeSample.of(values, weights, options, len(rows), rng), set_aside


def _row_weights(part: pd.DataFrame, name: str | None) -> Array:
    return np.ones(len(part)) if name is None else weights_of(part[name])


def _arrays(readers: list[ColumnReader], weights: str | None, part: pd.DataFrame) -> Arrays:
    return read_columns(readers, part), _row_weights(part, weights)


def _encode_chunk(encoding: ColumnEncoding, unit: float, values: Array, weights: Array) -> Arrays:
    return encoding.encode(values), read_only(weights / unit)


def _run_final_em(data: StandardisedRows, found: JointSearchResult, max_iter: int) -> EmRun:
    """Run EM on all the rows, from the search's best fit."""
    sample = found.encoded.sample
    start = replace(found.best.mixture, quantisation=sample.quantisation)
    prior = learn_prior(start.form, found.best.moments)[0]
    regulariser = Regularisation(prior, 0.0, 0.0, sample.quantisation, sample.independent)
    # A t gives far rows almost no weight, but their squares must still be safe to add.
    limit = far_limit(start.d) if start.dof == math.inf else 1e12
    with task("Fitting"):
        return run_em(data, start, regulariser, _TOLERANCE * sample.n_columns, max_iter, limit)


def _assign_chunk(
    model: MixedTypeModel, limit: float, values: Array, weights: Array
) -> tuple[Assignments, int]:
    """Return a chunk's assignments, and how many of its rows have an empty cell."""
    n_incomplete = int(np.isnan(values[weights > 0]).any(axis=1).sum())
    return Assignments.of(model.score_rows(values), weights, model.encoding.d, limit), n_incomplete


def number_by_size(sizes: Array) -> Array:
    """Return each cluster's number, with 0 for the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable"))


def match_numbering(labels: Array, count: int, probabilities: Array) -> tuple[Array, int]:
    """Undo label switching: give `count` clusters an earlier model's numbers, and a new count.

    `labels` are the rows' new clusters, and `probabilities` come from the earlier model. A linear
    assignment (the problem of the Hungarian algorithm) pairs the clusters so that they share the
    most rows. Unpaired clusters get new numbers.
    """
    earlier, earlier_count = probabilities.argmax(axis=1), probabilities.shape[1]
    overlaps = np.zeros((count, earlier_count))
    np.add.at(overlaps, (labels, earlier), 1)
    ours, theirs = linear_sum_assignment(overlaps, maximize=True)
    matched = overlaps[ours, theirs] > 0
    numbers = np.full(count, -1)
    numbers[ours[matched]] = theirs[matched]
    numbers[numbers < 0] = earlier_count + number_by_size(overlaps.sum(axis=1)[numbers < 0])
    return numbers, max(earlier_count, int(numbers.max()) + 1)
