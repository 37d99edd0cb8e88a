"""Findings on Gaussian components that are degenerate or that overlap."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import DROP, MIXTURE, WHERE
from steadfit.core.text import counted, listed
from steadfit.core.types import Array
from steadfit.mixture.checks.clusters import ask_for, name_clusters
from steadfit.mixture.clusters.mode_merging import lower_peaks
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.fitting.gaussian import EMPTY, GaussianFit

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
    """Return whether each component's rows lie at one point, or flat where other rows do not."""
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
