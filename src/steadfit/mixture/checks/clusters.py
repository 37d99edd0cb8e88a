"""Findings on the number of clusters, on how far each can be trusted, and on convergence."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.clusters.mode_merging import measure_separation
from steadfit.mixture.clusters.subjects import repeated_subjects
from steadfit.mixture.fitting.fit import MixtureFit
from steadfit.mixture.fitting.gaussian import GaussianFit
from steadfit.mixture.fitting.mixed_type import MixedTypeFit
from steadfit.mixture.search.find_clusters import SearchResult

# Below this mean Jaccard index a cluster is not to be trusted (Hennig, 2007, has 0.6 to 0.75).
_STABLE = 0.7
_FEWEST_ROWS = 5


def name_clusters(chosen: Array) -> str:
    """Return words such as "clusters 1 and 3" for the clusters at which `chosen` is true."""
    numbers = np.flatnonzero(chosen)
    return f"cluster{'s' * (len(numbers) > 1)} {listed(numbers, quote=False)}"


def ask_for(fit: MixtureFit, k: int) -> str:
    """Return the advice that gives k clusters, whether their number was set, chosen or implied."""
    k = max(int(k), 1)
    if isinstance(fit, GaussianFit) and fit.start.counts:
        return f"start from only {counted(k, 'centre')}"
    return f"ask for {counted(k, 'cluster')} (" + fit.settings.mention_k(k) + ")"


def check_cluster_count(fit: MixtureFit) -> Iterator[Finding]:
    """Say if the search doubts the number of clusters, or found other clusters as good."""
    if (found := fit.search_result) is None:
        return
    yield from _check_given_count(fit, found) if fit.settings.k else _check_chosen_count(fit)
    if isinstance(fit, GaussianFit) and (index := found.disagreement()) is not None:
        yield warning(
            "starts_disagree",
            f"Another start led to different clusters (adjusted Rand index {index:.2f}) that fit "
            "about as well. Compare a few values of "
            + (setting("random_state") + ", or try another k."),
        )


def _check_chosen_count(fit: MixtureFit) -> Iterator[Finding]:
    settings, k, components = fit.settings, fit.n_clusters, fit.run.mixture.k
    gaussian = isinstance(fit, GaussianFit)
    if components == 1:
        yield note(
            "no_clusters",
            "There is no sign of any clusters: one group describes the rows best. Try other "
            + ("columns, or the logarithm of skewed ones." if gaussian else "columns."),
        )
    elif k == 1 and isinstance(fit, MixedTypeFit) and not fit.settings.min_cluster_size:
        yield note(
            "continuum",
            f"The rows form a continuum. It takes {components} components to describe them, but "
            "the rows do not thin out between those. To divide them anyway, "
            + (ask_for(fit, components) + "."),
        )
    if fit.rivals:
        yield warning(
            "unclear_k",
            f"The number of clusters is unclear: k = {listed(fit.rivals, quote=False)} scores "
            f"almost as well as k = {k}. Choose with " + settings.mention_k() + ".",
        )
    elif components == settings.max_k and (gaussian or components > 1):
        text = f"The search stopped at the most components allowed, {components}. Raise "
        yield warning("unclear_k", text + setting(settings.max_k_name) + ".")


def _check_given_count(fit: MixtureFit, found: SearchResult) -> Iterator[Finding]:
    k, auto = fit.n_clusters, fit.settings.mention_k("auto") + "."
    if k > 1 and not found.beats_one_gaussian():
        yield warning(
            "no_clusters",
            f"There is no sign of any clusters: one group describes the rows as well as {k} do, so "
            "this division is arbitrary. Try other columns.",
        )
    elif isinstance(fit, MixedTypeFit) and (pairs := _unimodal_pairs(fit)):
        yield warning(
            "continuum",
            f"The rows do not thin out between some clusters ({listed(pairs, quote=False)}), or "
            "only one category parts them, so they are slices of one group. For natural groups, "
            "try " + auto,
        )
    elif rival := found.better_count():
        better = counted(rival, "cluster" if isinstance(fit, GaussianFit) else "component")
        text = f"The rows are described clearly better by {better} than by {k}. Try "
        yield note("other_k", text + auto)


def _unimodal_pairs(fit: MixedTypeFit) -> list[str]:
    """Name the pairs of clusters that mode merging would have joined."""
    encoded, resp = fit.search_result.encoded, fit.search_result.resp
    return [
        "{} with {}".format(*sorted(fit.model.cluster_of[[a, b]]))
        for a, b in combinations(range(fit.n_clusters), 2)
        if not measure_separation(encoded, resp[a], resp[b]).is_bimodal(fit.sample.n_columns)
    ]


def check_each_cluster(fit: MixedTypeFit) -> Iterator[Finding]:
    """Name the clusters that are gone since an earlier fit, small, unstable or a few subjects."""
    k, sizes, gone = fit.n_clusters, fit.totals.sizes, np.isnan(fit.stabilities)
    least = fit.settings.least_rows(sizes.sum()) or _FEWEST_ROWS * min(fit.sample.unit, 1)
    if gone.any():
        yield note(
            "cluster_gone",
            f"These rows have nothing like {name_clusters(gone)} of the earlier model. Its number "
            "stays unused, so that the others keep theirs.",
        )
    if (small := (sizes < least) & ~gone & (k > 1)).any():
        yield warning(
            "small_cluster",
            f"Fewer than {least:,.4g} rows make up {name_clusters(small)}, which may be outliers. "
            "Correct or leave out those rows, and " + ask_for(fit, k - small.sum()) + ".",
        )
    if (unstable := (fit.stabilities < _STABLE) & ~small).any():
        yield warning(
            "unstable_cluster",
            f"When the rows are resampled, {name_clusters(unstable)} often comes out differently "
            f"(stability {np.nanmin(fit.stabilities):.2f}). Rely on the others, or "
            + (ask_for(fit, k - (unstable.sum() + 1) // 2) + "."),
        )
    if k > 1 and (found := repeated_subjects(fit.described, fit.scores.labels)):
        yield warning(
            "repeated_subjects",
            f"The rows repeat {found.n_subjects:,} values of {quoted(found.column)}, and three or "
            f"fewer of those make up {name_clusters(found.clusters)}. Repeats of one subject look "
            f"like a cluster but are not one. Keep one row for each {quoted(found.column)}, or "
            "average its rows.",
            columns=[found.column],
        )


def check_convergence(fit: MixtureFit) -> Iterator[Finding]:
    """Warn if the final EM stopped at its limit of steps."""
    if (steps := fit.settings.max_iter) and not fit.run.converged:
        text = f"EM was still moving after {counted(steps, 'step')}. Raise " + setting("max_iter")
        other = " or " + setting("tol") if isinstance(fit, GaussianFit) else ""
        yield warning("not_converged", text + other + ".")
