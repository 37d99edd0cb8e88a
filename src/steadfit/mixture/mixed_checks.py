"""What a `Mixture` has to say about its clusters."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.checks import about_outliers, about_rows
from steadfit.mixture.clusters.mode_merging import measure_separation
from steadfit.mixture.clusters.subjects import repeated_subjects
from steadfit.mixture.data.columns import MOST_UNKNOWN
from steadfit.mixture.families.independent import CategoricalFamily
from steadfit.mixture.mixed_model import MixedTypeModel
from steadfit.mixture.mixed_pipeline import ClusterFit
from steadfit.mixture.mixed_settings import MixedSettings
from steadfit.mixture.search.find_clusters import SearchResult

# Below this mean Jaccard index a cluster is not to be trusted (Hennig, 2007, has 0.6 to 0.75).
_STABLE = 0.7
_FEWEST_ROWS = 5
_COLUMNS_NAMED = 20


def diagnose_mixed(
    fit: ClusterFit, settings: MixedSettings, n_rows: int, place_of: Callable[[int], str]
) -> Iterator[Finding]:
    """`place_of` names a row of the table by its position."""
    yield from _about_columns(fit)
    yield from about_rows(fit.census.n_incomplete, fit.found.encoded.sample)
    yield from _about_given_count(fit) if settings.k else _about_chosen_count(fit, settings)
    yield from _about_clusters(fit, settings)
    yield from _about_subjects(fit)
    more = f"`n_clusters={fit.n_found + 1}`"
    yield from about_outliers(fit.census.outliers, n_rows, 0, more, place_of)
    if not fit.run.converged:
        steps = counted(settings.max_iter, "step")
        yield warning("not_converged", f"EM was still moving after {steps}. Raise `max_iter=`.")


def _clusters(numbers: list[int]) -> str:
    return f"cluster{'s' * (len(numbers) > 1)} {listed(numbers, quote=False)}"


def _ask_for(k: int) -> str:
    return f"ask for {counted(max(k, 1), 'cluster')} (`n_clusters={max(k, 1)}`)"


def _about_columns(fit: ClusterFit) -> Iterator[Finding]:
    reasons = {name: why for name, why in fit.set_aside.items() if why != "only describes"}
    if reasons:
        columns = (f"{quoted(name)} ({why})" for name, why in reasons.items())
        yield note(
            "columns_set_aside",
            f"The clusters owe nothing to {listed(columns, _COLUMNS_NAMED, quote=False)}. To "
            "cluster on such a column of numbers or categories, give it a family (`families=`).",
        )


def _about_chosen_count(fit: ClusterFit, settings: MixedSettings) -> Iterator[Finding]:
    k, components = fit.n_found, fit.model.components.k
    if k == 1 and components == 1:
        yield note(
            "no_clusters",
            "There is no sign of any clusters: one group describes the rows best. Try other "
            "columns.",
        )
    elif k == 1 and not settings.min_cluster_size:
        yield note(
            "continuum",
            f"The rows form a continuum. It takes {components} components to describe them, but "
            "the rows do not thin out between those. To divide them anyway, "
            f"{_ask_for(components)}.",
        )
    if fit.rivals:
        yield warning(
            "unclear_k",
            f"The number of clusters is unclear: k = {listed(fit.rivals, quote=False)} is almost "
            f"as good as k = {k}. Choose with `n_clusters=`.",
        )
    elif components == settings.max_clusters > 1:
        yield warning(
            "unclear_k",
            f"The search stopped at the most components allowed, {components}. Raise "
            "`max_clusters=`.",
        )


def _about_given_count(fit: ClusterFit) -> Iterator[Finding]:
    found, k = fit.found, fit.n_found
    search = SearchResult(found.search, found.best, found.ranking)
    sample, resp, number = found.encoded.sample, found.resp, fit.model.cluster_of
    if k > 1 and not search.has_groups():
        yield warning(
            "no_clusters",
            f"There is no sign of any clusters: one group describes the rows as well as {k} do, so "
            "this division is arbitrary. Try other columns.",
        )
    elif pairs := [
        "{} with {}".format(*sorted(number[[a, b]]))
        for a, b in combinations(range(k), 2)
        if not measure_separation(found.encoded, resp[a], resp[b]).is_bimodal(sample.n_columns)
    ]:
        yield warning(
            "continuum",
            f"The rows do not thin out between some clusters ({listed(pairs, quote=False)}), or "
            "only one category parts them, so they are slices of one group. For natural groups, "
            "try `n_clusters='auto'`.",
        )
    elif rival := search.better_count():
        yield note(
            "other_k",
            f"The rows are described clearly better by {counted(rival, 'component')} than by {k}. "
            "Try `n_clusters='auto'`.",
        )


def _about_clusters(fit: ClusterFit, settings: MixedSettings) -> Iterator[Finding]:
    sizes, gone = fit.census.sizes, np.isnan(fit.stabilities)
    least = settings.least_rows(sizes.sum()) or _FEWEST_ROWS * min(fit.found.encoded.sample.unit, 1)
    small = (sizes < least) & ~gone & (fit.n_found > 1)
    if gone.any():
        yield note(
            "cluster_gone",
            f"These rows have nothing like {_clusters(np.flatnonzero(gone).tolist())} of the "
            "earlier model. Its number stays unused, so that the others keep theirs.",
        )
    if numbers := np.flatnonzero(small).tolist():
        yield warning(
            "small_cluster",
            f"Fewer than {least:,.4g} rows make up {_clusters(numbers)}, which may be outliers. "
            f"Correct or leave out those rows, and {_ask_for(fit.n_found - len(numbers))}.",
        )
    if numbers := np.flatnonzero((fit.stabilities < _STABLE) & ~small).tolist():
        yield warning(
            "unstable_cluster",
            f"When the rows are resampled, {_clusters(numbers)} often comes out differently "
            f"(stability {np.nanmin(fit.stabilities):.2f}). Rely on the others, or "
            f"{_ask_for(fit.n_found - (len(numbers) + 1) // 2)}.",
        )


def _about_subjects(fit: ClusterFit) -> Iterator[Finding]:
    if fit.n_found > 1 and (found := repeated_subjects(fit.frame, fit.assignment.labels)):
        yield warning(
            "repeated_subjects",
            f"The rows repeat {found.n_subjects:,} values of {quoted(found.column)}, and three or "
            f"fewer of those make up {_clusters(found.clusters)}. Repeats of one subject look like "
            f"a cluster but are not one. Keep one row for each {quoted(found.column)}, or average "
            "its rows.",
        )


def about_new_rows(model: MixedTypeModel, frame: pd.DataFrame, values: Array) -> list[Finding]:
    """On cells that are filled in the frame, but in which the model knows no level."""
    unknown = []
    for j, reader in enumerate(model.readers):
        family, column = model.encoding.families[j], frame[reader.name]
        known = ~np.isnan(values[:, j])
        if isinstance(family, CategoricalFamily):
            known = np.isin(values[:, j], family.levels)
        if (lost := ~known & column.notna().to_numpy()).sum() > MOST_UNKNOWN * len(frame):
            example = quoted(column.iloc[lost.argmax()])
            unknown.append(
                warning(
                    "unknown_level",
                    f"In {counted(lost.sum(), 'row')}, {quoted(reader.name)} has a value that the "
                    f"model does not know, such as {example}. They were assigned by their other "
                    "cells. Correct the spelling, or fit again.",
                )
            )
    return unknown
