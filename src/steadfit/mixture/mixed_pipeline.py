"""A whole fit of a `Mixture`: from a table and the settings to its clusters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import Workers, threads
from steadfit.core.data.chunks import Arrays, Rows, sample_indices
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import require_weight, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.progress import task
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.clusters import numbering
from steadfit.mixture.clusters.mode_merging import merge_modes
from steadfit.mixture.clusters.stability import stabilities
from steadfit.mixture.data.columns import ColumnReader, read_columns, why_unusable
from steadfit.mixture.data.intake import check_sizes
from steadfit.mixture.em.census import (
    LISTED_OUTLIERS,
    OutlyingRows,
    far_limit,
    join_outliers,
    outliers_of,
    outlying_limit,
)
from steadfit.mixture.em.e_step import FramedRows
from steadfit.mixture.em.loop import EmRun, Safeguards, run_em
from steadfit.mixture.em.prior import learn_prior
from steadfit.mixture.families.choice import candidate_families
from steadfit.mixture.families.constrained_forms import MIXED_TYPE_FORMS, QUANTISED_FULL
from steadfit.mixture.families.encoding import EncodedRows
from steadfit.mixture.mixed_model import Assignment, MixedTypeModel
from steadfit.mixture.mixed_settings import DESCRIBE, MixedSettings
from steadfit.mixture.search.candidates import DOF_GRID
from steadfit.mixture.search.encoded_sample import MixedTypeSample, screened, table_sample
from steadfit.mixture.search.joint_search import JointSearch, JointSearchResult
from steadfit.mixture.search.ranking import FEWEST_ROWS
from steadfit.mixture.search.variable_selection import correlates_with_another, find_near_duplicates

# The rows that give the levels and describe the clusters, and those of them that are searched.
_DESCRIBED_ROWS, _SEARCHED_ROWS = 20_000, 5000
# The search fills empty cells, which misleads it in a column this much emptier than is usual.
_MOSTLY_EMPTY = 0.5
# A distinct row counts at most this often when a column's family is chosen.
_REPEATS = 20
_TOLERANCE = 1e-4


class ClusterCensus(NamedTuple):
    """Over all the rows: the weight that each cluster is assigned, and more."""

    sizes: Array
    log_likelihood: float
    n_incomplete: int
    outliers: OutlyingRows


@dataclass(frozen=True, eq=False)
class ClusterFit:
    """The model, and all that the findings and the summary are drawn from."""

    model: MixedTypeModel
    found: JointSearchResult
    run: EmRun
    census: ClusterCensus
    #: By cluster. NaN for one that only an earlier model had.
    stabilities: Array
    #: Other numbers of clusters that are about as good.
    rivals: list[int]
    #: Why each other column was not clustered on.
    set_aside: dict[str, str]
    #: A sample of the table with its weights, and its clustered columns as the model reads them.
    frame: pd.DataFrame
    weights: Array
    values: Array

    @property
    def n_found(self) -> int:
        """The number of clusters that these rows have."""
        return len(np.unique(self.model.cluster_of))

    @cached_property
    def assignment(self) -> Assignment:
        return self.model.assign(self.values)


def fit_mixed(
    table: Table,
    weights_name: str | None,
    settings: MixedSettings,
    earlier: Callable[[pd.DataFrame], Array] | None = None,
) -> ClusterFit:
    """`earlier` gives rows' probabilities under a model whose numbering is to be kept."""
    rng = np.random.default_rng(settings.seed)
    frame, weights = _sample(table, weights_name, settings)
    readers, set_aside = _readers(frame, settings)
    values = read_columns(readers, frame)
    sample = _searched(readers, values, weights, settings, set_aside, rng)
    # The sample's weights count observations, and a least size counts the table's rows.
    total = weights.sum() * table.n_rows / min(table.n_rows, _DESCRIBED_ROWS)
    least = settings.least_rows(total) / total * sample.weights.sum()
    with task("Searching"), threads(settings.n_jobs) as workers:
        found = _find(sample, readers, settings, least, set_aside, rng, workers)
        modes = np.arange(found.best.k)
        if settings.k is None:
            modes = merge_modes(found.encoded, found.resp, least)
        rivals = [] if settings.k else _rival_counts(found, least, modes.max() + 1)
        if settings.covariance_type == "auto":
            found = found.in_best_form()
        stable = stabilities(found.search, found.resp, found.best.mixture.tail, modes, rng, workers)
    kept, encoding = list(found.encoded.encoding.families), found.encoded.encoding
    readers, values = [readers[j] for j in kept], values[:, kept]
    encoding = replace(encoding, families=dict(enumerate(encoding.families.values())))
    with table.rows(partial(_arrays, readers, weights_name), settings.n_jobs) as rows:
        run = _finish(EncodedRows(rows, encoding, sample.unit), found, settings)
        model = MixedTypeModel(readers, encoding, run.mixture, modes, len(stable))
        census = _take_census(rows, model)
    numbers, count = numbering.number_by_size(census.sizes), model.n_clusters
    if earlier:
        before = earlier(frame)
        labels = model.assign(values).labels
        numbers = numbering.match_numbering(labels, count, before.argmax(axis=1), before.shape[1])
        count = max(before.shape[1], int(numbers.max()) + 1)
    sizes, by_number = np.zeros(count), np.full(count, np.nan)
    sizes[numbers], by_number[numbers] = census.sizes, stable
    model = replace(model, cluster_of=numbers[modes], n_clusters=count)
    census = census._replace(sizes=sizes)
    return ClusterFit(
        model, found, run, census, by_number, rivals, set_aside, frame, weights, values
    )


def _sample(table: Table, name: str | None, settings: MixedSettings) -> tuple[pd.DataFrame, Array]:
    """Some of the rows that have weight, and their weights."""
    frame = table.sample(_DESCRIBED_ROWS, settings.seed)
    weights = np.ones(len(frame)) if name is None else weights_of(frame[name])
    require_weight(weights.sum())
    frame = frame.drop(columns=name or [])[weights > 0]
    if len(frame) < (fewest := max(settings.k or 1, 2)):
        raise SteadfitError(
            f"Too few rows: the table has {counted(len(frame), 'sample')} (rows), but "
            f"{counted(settings.k or 1, 'cluster')} cannot be fitted to fewer than {fewest}."
        )
    return frame, weights[weights > 0]


def _readers(
    frame: pd.DataFrame, settings: MixedSettings
) -> tuple[list[ColumnReader], dict[str, str]]:
    """The columns that may be clustered on, and why each of the others may not."""
    reasons = {}
    for name in frame.columns:
        requested = settings.families.get(name)
        reason = "only describes" if requested == DESCRIBE else why_unusable(frame[name])
        if reason and (requested in (None, DESCRIBE) or reason in ("date", "empty")):
            reasons[name] = reason
    if len(reasons) == frame.shape[1]:
        # Rows that are all alike are one group, and that is an answer.
        reasons = {name: reason for name, reason in reasons.items() if reason != "constant"}
    if len(reasons) == frame.shape[1]:
        columns = listed((f"{quoted(name)} ({why})" for name, why in reasons.items()), quote=False)
        raise SteadfitError(
            f"Clusters need measurements or categories, but the table has only {columns}. To use "
            "an ID as a measurement, give it a family (`families=`)."
        )
    return [ColumnReader.of(frame[name]) for name in frame.columns if name not in reasons], reasons


def _searched(
    readers: list[ColumnReader],
    values: Array,
    weights: Array,
    settings: MixedSettings,
    set_aside: dict[str, str],
    rng: Generator,
) -> MixedTypeSample:
    """The rows to search. The columns that they cannot support are added to `set_aside`."""
    names = [reader.name for reader in readers]
    check_sizes(names, np.nanmin(values, axis=0), np.nanmax(values, axis=0))
    rows = sample_indices(len(values), _SEARCHED_ROWS, settings.seed)
    measured = [j for j, reader in enumerate(readers) if reader.levels is None]
    values, weights = screened(values[rows], weights[rows], measured, settings.k or 1)
    if len(values) < (settings.k or 1):
        raise SteadfitError(
            f"The table has only {counted(len(values), 'distinct row')}, too few for "
            f"{settings.k} clusters. Ask for `n_clusters={len(values)}` or fewer."
        )
    seen = [column[~np.isnan(column)] for column in values.T]
    varying = [j for j, column in enumerate(seen) if len(np.unique(column)) > 1]
    usual = np.median([len(seen[j]) for j in varying] or 0)
    options = {}
    for j, name in enumerate(names):
        requested = settings.families.get(name)
        if (varying and j not in varying) or not len(seen[j]):
            set_aside[name] = "constant"
        elif len(seen[j]) < _MOSTLY_EMPTY * usual and not requested:
            set_aside[name] = "mostly empty"
        else:
            repeats = np.ceil(weights[~np.isnan(values[:, j])] / weights.min()).clip(max=_REPEATS)
            is_correlated = partial(correlates_with_another, values, j, measured)
            options[j] = candidate_families(
                readers[j], seen[j].repeat(repeats.astype(int)), requested, is_correlated
            )
    return table_sample(values, weights, options, len(rows), rng)


def _find(
    sample: MixedTypeSample,
    readers: list[ColumnReader],
    settings: MixedSettings,
    least: float,
    set_aside: dict[str, str],
    rng: Generator,
    workers: Workers,
) -> JointSearchResult:
    """The columns that it does without are added to `set_aside`."""
    names = [reader.name for reader in readers]
    held = [
        j for j in sample.options if names[j] in settings.families or not settings.select_columns
    ]
    copies = {j: other for j, other in find_near_duplicates(sample).items() if j not in held}
    columns = [j for j in sample.options if j not in copies]
    search = JointSearch(
        sample,
        form=MIXED_TYPE_FORMS.get(settings.covariance_type, QUANTISED_FULL),
        dof_grid=tuple(filter(settings.allows_tail, DOF_GRID)),
        # Where k is free, a small component may stay, since it can join a larger one's cluster.
        fewest_rows=max(least if settings.k else 0, FEWEST_ROWS),
        factored=settings.covariance_type == "factor",
        most=settings.max_clusters,
        rng=rng,
        workers=workers,
    )
    found = search.find(columns, settings.k, held)
    set_aside |= {names[j]: f"repeats {quoted(names[other])}" for j, other in copies.items()}
    set_aside |= {
        names[j]: "no groups" for j in columns if j not in found.encoded.encoding.families
    }
    return found


def _rival_counts(found: JointSearchResult, least: float, count: int) -> list[int]:
    """The other numbers of clusters that candidates nearly as good as the best one give."""
    sample = found.encoded.sample
    resp = (sample.scores(one.mixture, True).by_component.T for one in found.ranking.rivals())
    return sorted({int(merge_modes(found.encoded, own, least).max()) + 1 for own in resp} - {count})


def _arrays(readers: list[ColumnReader], weights: str | None, frame: pd.DataFrame) -> Arrays:
    values = read_columns(readers, frame)
    return values, np.ones(len(frame)) if weights is None else weights_of(frame[weights])


def _finish(rows: Rows, found: JointSearchResult, settings: MixedSettings) -> EmRun:
    """EM on all the rows."""
    sample, start = found.encoded.sample, found.best.mixture
    prior = learn_prior(start.form, found.best.moments)[0]
    guards = Safeguards(prior, 0.0, 0.0, sample.blur, sample.tallied)
    # A t gives far rows almost no weight, but their squares must still be safe to add.
    limit = far_limit(start.d) if start.tail == math.inf else 1e12
    data, start = FramedRows(rows, sample.frame), replace(start, blur=sample.blur)
    with task("Fitting"):
        return run_em(data, start, guards, _TOLERANCE * sample.n_columns, settings.max_iter, limit)


def _take_census(rows: Rows, model: MixedTypeModel) -> ClusterCensus:
    limit = outlying_limit(model.encoding.d, rows.n_rows, model.components.tail)
    return rows.sum(partial(_census_of_chunk, model, limit), _join_censuses)


def _census_of_chunk(
    model: MixedTypeModel, limit: float, values: Array, weights: Array
) -> ClusterCensus:
    assignment, used = model.assign(values), weights > 0
    return ClusterCensus(
        np.bincount(assignment.labels, weights, model.n_clusters),
        float(weights[used] @ assignment.log_density[used]),
        int(np.isnan(values[used]).any(axis=1).sum()),
        outliers_of(assignment.nearest, weights, limit, LISTED_OUTLIERS),
    )


def _join_censuses(a: ClusterCensus, b: ClusterCensus) -> ClusterCensus:
    return ClusterCensus(
        a.sizes + b.sizes,
        a.log_likelihood + b.log_likelihood,
        a.n_incomplete + b.n_incomplete,
        join_outliers(LISTED_OUTLIERS, a.outliers, b.outliers),
    )
