"""Findings on the clusters: their number, their stability, and degenerate or overlapping ones."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import expit

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import DROP, MIXTURE, WHERE, setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.clusters.mode_merging import lower_peaks, measure_separation
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.fitting.fit import MixtureFit
from steadfit.mixture.fitting.gaussian import EMPTY, GaussianFit
from steadfit.mixture.fitting.mixed_type import MixedTypeFit
from steadfit.mixture.search.find_clusters import SearchResult

# Below this mean Jaccard index a cluster is not to be trusted (Hennig, 2007, has 0.6 to 0.75).
_STABLE = 0.7
_FEWEST_ROWS = 5
_FEWEST_SUBJECTS = 10
# A subject's rows keep together if this share of them are in its commonest cluster.
_TOGETHER = 0.9
# A cluster is only a few subjects if this many subjects make up `_TOGETHER` of its rows.
_FEW = 3
_TINY = 4.5  # In observations.
# Rows have no spread in a direction whose variance is below this share of the widest one's. The
# component has collapsed there unless the prior or a floor holds it above the second share.
_FLAT, _HELD_OPEN = 1e-9, 1e-4
# Shared probability, as a part of the smaller component. Two equal Gaussians reach this at two
# standard deviations apart, where their two peaks become one.
_OVERLAP = 0.22
# Clusters that share this much touch. Within this many standard deviations, they have one centre.
_TOUCHING, _CONCENTRIC = 0.02, 0.5
_NARROWER = 0.5  # In log density at the peak: two spreads that plainly differ.
_LEAST_DIP = 0.12  # In log density. Gaussians laid along one skewed group leave ripples this deep.


def name_clusters(chosen: Array) -> str:
    """Return words such as "clusters 1 and 3" for the clusters at which `chosen` is true."""
    numbers = np.flatnonzero(chosen)
    return f"cluster{'s' * (len(numbers) > 1)} {listed(numbers, quote=False)}"


def ask_for(fit: MixtureFit, k: int) -> str:
    """Return advice such as "ask for 3 clusters", worded for the way that this fit was set up."""
    k = max(int(k), 1)
    if isinstance(fit, GaussianFit) and fit.start.counts:
        return f"start from only {counted(k, 'centre')}"
    return f"ask for {counted(k, 'cluster')} (" + fit.settings.mention_k(k) + ")"


def check_cluster_count(fit: MixtureFit) -> Iterator[Finding]:
    """Report doubts about the number of clusters, and other starts that give rival clusterings."""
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
    """Name the pairs of clusters that have no dip in density between them, and so form one mode."""
    encoded, resp = fit.search_result.encoded, fit.search_result.resp
    return [
        "{} with {}".format(*sorted(fit.model.cluster_of[[a, b]]))
        for a, b in combinations(range(fit.n_clusters), 2)
        if not measure_separation(encoded, resp[a], resp[b]).is_bimodal(fit.sample.n_columns)
    ]


def check_each_cluster(fit: MixedTypeFit) -> Iterator[Finding]:
    """Report clusters that are small, unstable, gone after a refit, or a few subjects' rows."""
    k, sizes, gone = fit.n_clusters, fit.assignments.sizes, np.isnan(fit.stabilities)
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
    if k > 1:
        yield from _check_repeated_subjects(fit.described, fit.scores.labels)


def check_convergence(fit: MixtureFit) -> Iterator[Finding]:
    """Warn if the final EM stopped at its limit of steps."""
    if (steps := fit.settings.max_iter) and not fit.run.converged:
        text = f"EM was still moving after {counted(steps, 'step')}. Raise " + setting("max_iter")
        other = " or " + setting("tol") if isinstance(fit, GaussianFit) else ""
        yield warning("not_converged", text + other + ".")


def _check_repeated_subjects(table: pd.DataFrame, labels: Array) -> Iterator[Finding]:
    """Warn of pseudoreplication: clusters that are only the repeated rows of a few subjects."""
    found = []
    for name in table.columns:
        codes, subjects = pd.factorize(table[name])
        if not _FEWEST_SUBJECTS <= len(subjects) <= np.count_nonzero(codes >= 0) / 2:
            continue
        # Numbers name subjects only if each one's rows come in a run, as no measurement's do.
        if is_numeric_dtype(table[name]) and np.count_nonzero(np.diff(codes)) > 2 * len(subjects):
            continue
        counts = np.zeros((labels.max() + 1, len(subjects)))
        np.add.at(counts, (labels[codes >= 0], codes[codes >= 0]), 1)
        few = np.sort(counts)[:, -_FEW:].sum(axis=1) > _TOGETHER * counts.sum(axis=1)
        few &= counts.sum(axis=1) > _FEW
        if few.any() and counts.max(axis=0).sum() > _TOGETHER * counts.sum():
            found.append((len(subjects), str(name), few))
    if found:
        n_subjects, column, few = max(found, key=lambda one: one[0])
        yield warning(
            "repeated_subjects",
            f"The rows repeat {n_subjects:,} values of {quoted(column)}, and three or fewer of "
            f"those make up {name_clusters(few)}. Repeats of one subject look like a cluster but "
            f"are not one. Keep one row for each {quoted(column)}, or average its rows.",
            columns=[column],
        )


def check_degenerate_components(fit: GaussianFit) -> Iterator[Finding]:
    """Name the components that are empty, singular or made of too few rows."""
    k, d = fit.n_clusters, len(fit.redundancy.kept)
    if (each := fit.sample.total / k) <= d:
        yield note(
            "few_rows",
            f"With about {each:.0f} distinct rows a cluster and {counted(d, 'column')}, the data "
            "cannot settle each cluster's shape. Rely on the centres, or use fewer columns.",
        )
    rows = fit.run.moments.counts / min(fit.sample.unit, 1.0)
    if (empty := rows < EMPTY).any():
        text = f"No row belongs to {name_clusters(empty)}. To do without, "
        yield warning("empty_component", text + ask_for(fit, k - empty.sum()) + ".")
    if (collapsed := _singular_components(fit) & ~empty).any():
        advice = ask_for(fit, k - collapsed.sum()) + ", or " if k > 1 else ""
        advice += "leave out the repeated rows (" + WHERE + ") or the columns that they share ("
        yield warning(
            "collapsed_component",
            f"The rows of {name_clusters(collapsed)} have collapsed onto a point or a flat slice, "
            "as repeated rows, rounded values or too few rows cause. The density there means "
            "little. If that matters, " + advice + DROP + ").",
        )
    if (tiny := (rows < _TINY) & ~empty & ~collapsed).any():
        yield warning(
            "tiny_component",
            f"Fewer than 5 rows make up {name_clusters(tiny)}, which may be outliers and not a "
            "cluster. Correct or leave out those rows, and " + ask_for(fit, k - tiny.sum()) + ".",
        )


def _singular_components(fit: GaussianFit) -> Array:
    """Return whether each component has collapsed onto a point or a lower-dimensional subspace."""
    mixture, moments = fit.run.mixture, fit.run.moments
    form = mixture.form
    varying = np.flatnonzero(~fit.redundancy.constant[fit.redundancy.kept])
    if len(varying) == 0:
        return np.ones(mixture.k, bool)
    observed = form.constrain(moments.scatter / form.by_component(moments.counts), moments.counts)
    observed, held = (form.select(each, varying) for each in (observed, mixture.covariances))
    noise = (10 * np.finfo(fit.sample.dtype).eps) ** 2
    point = (form.variances(observed) <= _FLAT * form.variances(held) + noise).all(axis=1)
    factor = form.factors(np.tensordot(mixture.weights, held, axes=1))
    seen, kept = (form.spectra(each, factor)[0].reshape(mixture.k, -1) for each in (observed, held))
    flat = seen.min(axis=1) < _FLAT * seen.max(axis=1)
    unheld = kept.min(axis=1) < _HELD_OPEN * kept.max(axis=1)
    return point | (flat & (unheld | fit.settings.textbook))


def check_overlap(fit: GaussianFit) -> Iterator[Finding]:
    """Name the pairs of components that form one mode, share a centre or share many rows."""
    k, shared = fit.n_clusters, np.triu(fit.assignments.shared, 1)
    sizes = fit.assignments.shared.sum(axis=1)
    real, smaller = sizes / min(fit.sample.unit, 1.0) >= _TINY, np.minimum.outer(sizes, sizes)
    both = np.outer(real, real)
    peaks = fit.mixture.log_peaks - np.log(sizes.clip(min=1e-300))
    contrast = np.abs(np.subtract.outer(peaks, peaks))
    # A tight cluster inside a broad one shares many rows, but is plainly a cluster of its own.
    overlap = both & (shared > _OVERLAP * smaller) & (contrast < np.log(10))
    apart = np.minimum(fit.mixture.separations, fit.mixture.separations.T) > _CONCENTRIC
    shoulders = np.argwhere(both & (shared > _TOUCHING * smaller) & apart & ~overlap)
    if pairs := [
        f"{a} with {b}" for a, b in shoulders if _ridgeline_is_unimodal(fit.run.mixture, a, b)
    ]:
        yield warning(
            "one_peak",
            f"The density has no real dip between some clusters ({listed(pairs, quote=False)}), "
            "so they may be parts of one skewed group. Take the logarithm of skewed columns, use "
            + (MIXTURE + " in place of Gaussians, or " + ask_for(fit, k - len(pairs)) + "."),
        )
    concentric = overlap & ~apart & (contrast > _NARROWER)
    if pairs := [f"{a} with {b}" for a, b in np.argwhere(concentric)]:
        yield note(
            "one_centre",
            f"Some clusters share a centre and differ in spread ({listed(pairs, quote=False)}). "
            "A row near that centre could belong to either, so use the probabilities.",
        )
    if pairs := [f"{a} with {b}" for a, b in np.argwhere(overlap & ~concentric)]:
        yield warning(
            "overlapping_components",
            f"Clusters overlap heavily ({listed(pairs, quote=False)}), so many rows could belong "
            "to either. Use the probabilities and not the labels, or "
            + (ask_for(fit, k - len(pairs)) + "."),
        )


def _ridgeline_is_unimodal(mixture: Gaussians, a: int, b: int) -> bool:
    """Return whether the density of two components has no real dip between their means.

    All their modes lie on one curve between the means, the ridgeline (Ray and Lindsay, 2005).
    """
    pair, form = mixture.take(np.array([a, b])), mixture.form
    precisions = form.precisions(pair.factors)
    blends = expit(np.outer(np.linspace(-8, 8, 65), [-1, 1]))
    blended = np.tensordot(blends, precisions, axes=1)
    sums = blends @ form.whiten(precisions, pair.means[:, None])[:, 0]
    ridge = np.linalg.solve(blended, sums[..., None])[..., 0] if form.dense else sums / blended
    distances = (form.whiten(pair.factors, ridge - pair.means[:, None]) ** 2).sum(axis=-1)
    height = np.logaddexp(*(pair.log_peaks[:, None] - distances / 2))
    return bool((lower_peaks(height) - height).max() < _LEAST_DIP)
