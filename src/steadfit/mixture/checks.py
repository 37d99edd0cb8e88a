"""What a fit has to say about itself."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.checked import CheckedSettings
from steadfit.mixture.clusters.description import other_traits
from steadfit.mixture.data.survey import ColumnSurvey
from steadfit.mixture.em.census import OutlyingRows
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.pipeline import EMPTY, GaussianFit
from steadfit.mixture.search.sample import SearchSample

_MOST_MATCHES = 4
_TINY = 4.5  # In observations.
# Rows have no spread in a direction whose variance is below this share of the widest one's. The
# component has collapsed there unless the prior or a floor holds it above the second share.
_FLAT, _HELD_OPEN = 1e-9, 1e-4
_INFLATION = 1e5  # A variance inflation factor that leaves only rounding unexplained.
# Shared probability, as a part of the smaller component. Two equal Gaussians reach this at two
# standard deviations apart, where their two peaks become one.
_OVERLAP = 0.22
# Clusters that share this much touch. Within this many standard deviations, they have one centre.
_TOUCHING, _CONCENTRIC = 0.02, 0.5
_NARROWER = 0.5  # In log density at the peak: two spreads that plainly differ.
_LEAST_DIP = 0.12  # In log density. Gaussians laid along one skewed group leave ripples this deep.
# More than this share of outlying rows, and more than a few, is a sign of the wrong model.
_OUTLYING_SHARE, _FEW_OUTLIERS = 0.03, 5


def diagnose(
    fit: GaussianFit,
    columns: ColumnSurvey,
    settings: CheckedSettings,
    names: Sequence[str],
    place_of: Callable[[int], str],
) -> Iterator[Finding]:
    """`place_of` names a row of the table by its position."""
    yield from _about_columns(fit, columns, names)
    yield from _about_components(fit, settings)
    yield from _about_overlap(fit, settings)
    yield from _about_count(fit, settings)
    n_far, more = fit.census.n_far * settings.search, f"`n_components={fit.mixture.k + 1}`"
    yield from about_outliers(fit.census.outliers, columns.n_rows, n_far, more, place_of)
    if settings.max_iter and not fit.run.converged:
        yield warning(
            "not_converged",
            f"EM was still moving after {counted(settings.max_iter, 'step')}. Raise `max_iter=` "
            "or `tol=`.",
        )


def _names(names: Sequence[str], chosen: Array) -> str:
    return listed(name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen)


def _clusters(chosen: Array) -> str:
    numbers = np.flatnonzero(chosen)
    return f"cluster{'s' * (len(numbers) > 1)} {listed(numbers, quote=False)}"


def _fewer(fit: GaussianFit, settings: CheckedSettings, by: int) -> str:
    """How to do without this many clusters, whether k was given, chosen or implied."""
    k = max(fit.mixture.k - by, 1)
    if settings.given.present:
        return f"start from only {counted(k, 'centre')}"
    return f"ask for {counted(k, 'cluster')} (`n_components={k}`)"


def _about_columns(
    fit: GaussianFit, columns: ColumnSurvey, names: Sequence[str]
) -> Iterator[Finding]:
    empty, redundancy = np.isnan(columns.low), fit.redundancy
    if empty.any():
        yield note(
            "empty_column",
            f"There is no value in {_names(names, empty)}, so the clusters owe nothing to it. "
            "Leave it out (`DataFrame.drop`).",
        )
    if (constant := redundancy.constant & ~empty).any():
        rare = " in all but rare rows" if (columns.low < columns.high)[constant].any() else ""
        yield note(
            "constant_column",
            f"The value of {_names(names, constant)} is constant{rare}, so the clusters owe "
            "nothing to it. Leave it out (`DataFrame.drop`).",
        )
    if (collinear := _collinear(fit)).any():
        yield note(
            "collinear_column",
            f"{_names(names, collinear)} can be computed from earlier columns (it is "
            "collinear with them), so it adds no information. Leave it out (`DataFrame.drop`).",
        )
    yield from about_rows(0 if empty.any() else columns.incomplete, fit.sample)
    rows, d = fit.sample.total / fit.mixture.k, len(redundancy.kept)
    if rows <= d:
        yield note(
            "few_rows",
            f"With about {rows:.0f} distinct rows a cluster and {counted(d, 'column')}, the data "
            "cannot settle each cluster's shape. Rely on the centres, or use fewer columns.",
        )


def about_rows(n_incomplete: int, sample: SearchSample) -> Iterator[Finding]:
    if n_incomplete:
        yield note(
            "empty_cells",
            f"There are empty cells in {counted(n_incomplete, 'row')}. Such a row is fitted and "
            "assigned by the cells that it has.",
        )
    if sample.histogram:
        yield note(
            "weights_are_shares",
            "The weights look like a histogram's shares, and were taken to stand for about "
            f"{sample.total:,.0f} readings. If you know how many there were, give counts.",
        )


def _about_components(fit: GaussianFit, settings: CheckedSettings) -> Iterator[Finding]:
    rows = fit.run.moments.counts / min(fit.sample.unit, 1.0)
    empty = rows < EMPTY
    collapsed = _collapsed(fit, settings) & ~empty
    tiny = (rows < _TINY) & ~empty & ~collapsed
    if empty.any():
        yield warning(
            "empty_component",
            f"No row belongs to {_clusters(empty)}. To do without, "
            f"{_fewer(fit, settings, empty.sum())}.",
        )
    if collapsed.any():
        rest = f"{_fewer(fit, settings, collapsed.sum())}, or " if len(rows) > 1 else ""
        yield warning(
            "collapsed_component",
            f"The rows of {_clusters(collapsed)} have collapsed onto a point or a flat slice, as "
            "repeated rows, rounded values or too few rows cause. The density there means "
            f"little. If that matters, {rest}leave out the repeated rows (`DataFrame.query`) or "
            "the columns that they share (`DataFrame.drop`).",
        )
    if tiny.any():
        yield warning(
            "tiny_component",
            f"Fewer than 5 rows make up {_clusters(tiny)}, which may be outliers and not a "
            f"cluster. Correct or leave out those rows, and {_fewer(fit, settings, tiny.sum())}.",
        )


def _collapsed(fit: GaussianFit, settings: CheckedSettings) -> Array:
    """Whether each component's rows lie at one point, or flat where the other rows do not."""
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
    return point | (flat & (unheld | settings.textbook))


def _collinear(fit: GaussianFit) -> Array:
    """The columns that follow from earlier ones exactly or, within the clusters, very nearly."""
    mixture, collinear = fit.run.mixture, fit.redundancy.dependent.copy()
    form, pooled = mixture.form, np.tensordot(mixture.weights, mixture.covariances, axes=1)
    inflation = form.variances(pooled) * form.variances(form.factors(pooled)) ** 2
    collinear[fit.redundancy.kept] |= (inflation > _INFLATION) & (fit.sample.total > 2 * mixture.d)
    return collinear


def _about_overlap(fit: GaussianFit, settings: CheckedSettings) -> Iterator[Finding]:
    shared = fit.census.shared
    sizes = shared.sum(axis=1)
    real = sizes / min(fit.sample.unit, 1.0) >= _TINY
    overlap = np.triu(shared, 1) > _OVERLAP * np.minimum.outer(sizes, sizes)
    # A tight cluster inside a broad one shares many rows, but is plainly a cluster of its own.
    peaks = fit.mixture.log_peaks - np.log(sizes.clip(min=1e-300))
    alike = np.abs(np.subtract.outer(peaks, peaks)) < np.log(10)
    touching = np.triu(shared, 1) > _TOUCHING * np.minimum.outer(sizes, sizes)
    apart = np.minimum(fit.mixture.separations, fit.mixture.separations.T) > _CONCENTRIC
    both = np.outer(real, real)
    shoulders = np.argwhere(touching & apart & both & ~(overlap & alike))
    if pairs := [f"{a} with {b}" for a, b in shoulders if _one_peak(fit.run.mixture, a, b)]:
        yield warning(
            "one_peak",
            f"The density has no real dip between some clusters ({listed(pairs, quote=False)}), "
            "so they may be parts of one skewed group. Take the logarithm of skewed columns, use "
            f"`Mixture`, or {_fewer(fit, settings, len(pairs))}.",
        )
    layered = (
        overlap & alike & both & ~apart & (np.abs(np.subtract.outer(peaks, peaks)) > _NARROWER)
    )
    if pairs := [f"{a} with {b}" for a, b in np.argwhere(layered)]:
        yield note(
            "one_centre",
            f"Some clusters share a centre and differ in spread ({listed(pairs, quote=False)}). "
            "A row near that centre could belong to either, so use the probabilities.",
        )
    if pairs := [f"{a} with {b}" for a, b in np.argwhere(overlap & alike & both & ~layered)]:
        yield warning(
            "overlapping_components",
            f"Clusters overlap heavily ({listed(pairs, quote=False)}), so many rows could belong "
            "to either. Use the probabilities and not the labels, or "
            f"{_fewer(fit, settings, len(pairs))}.",
        )


def _one_peak(mixture: Gaussians, a: int, b: int) -> bool:
    """Whether two components together have no real dip between their modes.

    All their modes lie on one curve between the means, the ridgeline (Ray and Lindsay, 2005).
    """
    pair, form = mixture.take(np.array([a, b])), mixture.form
    precisions = form.precisions(pair.factors)
    blends = expit(np.outer(np.linspace(-8, 8, 65), [-1, 1]))
    blended = np.tensordot(blends, precisions, axes=1)
    robust_weights = blends @ form.whiten(precisions, pair.means[:, None])[:, 0]
    ridge = (
        np.linalg.solve(blended, robust_weights[..., None])[..., 0]
        if form.dense
        else robust_weights / blended
    )
    distances = (form.whiten(pair.factors, ridge - pair.means[:, None]) ** 2).sum(axis=-1)
    height = np.logaddexp(*(pair.log_peaks[:, None] - distances / 2))
    rims = np.minimum(np.maximum.accumulate(height), np.maximum.accumulate(height[::-1])[::-1])
    return bool((rims - height).max() < _LEAST_DIP)


def _about_count(fit: GaussianFit, settings: CheckedSettings) -> Iterator[Finding]:
    if fit.search_result is None:
        return
    k = fit.mixture.k
    if settings.k is None:
        rivals = sorted({one.k for one in fit.search_result.ranking.rivals()} - {k})
        yield from _about_chosen_count(k, settings, rivals)
    elif k > 1 and not fit.search_result.has_groups():
        yield warning(
            "no_clusters",
            f"There is no sign of any clusters: one group describes the rows as well as {k} do, so "
            "this division is arbitrary. Try other columns.",
        )
    elif rival := fit.search_result.better_count():
        yield note(
            "other_k",
            f"The rows are described clearly better by {counted(rival, 'cluster')} than by {k}. "
            "Try `n_components='auto'`.",
        )
    if (index := fit.search_result.disagreement()) is not None:
        yield warning(
            "starts_disagree",
            f"Another start led to different clusters (adjusted Rand index {index:.2f}) that fit "
            "about as well. Compare a few values of `random_state=`, or try another k.",
        )


def _about_chosen_count(k: int, settings: CheckedSettings, rivals: list[int]) -> Iterator[Finding]:
    if k == 1:
        yield note(
            "no_clusters",
            "There is no sign of any clusters: one group describes the rows best. Try other "
            "columns, or the logarithm of skewed ones.",
        )
    if rivals:
        yield warning(
            "unclear_k",
            f"The number of clusters is unclear: k = {listed(rivals, quote=False)} scores almost "
            f"as well as k = {k}. Choose with `n_components=`.",
        )
    elif k == settings.max_components:
        yield warning(
            "unclear_k",
            f"The best number of clusters was the largest allowed, {k}. Raise `max_components=`.",
        )


def about_outliers(
    outliers: OutlyingRows, n_rows: int, n_far: int, more: str, place_of: Callable[[int], str]
) -> Iterator[Finding]:
    """The fit left out `n_far` of them. `more` is the setting that asks for another cluster."""
    if outliers.found == 0:
        return
    where = listed((place_of(int(row)) for row in outliers.rows[:5]), quote=False)
    text = f"Found {counted(outliers.found, 'outlying row')}, far from every cluster"
    text += f": {where}." if outliers.found <= 5 else f". The farthest are {where}."
    if n_far:
        text += f" The fit left out {counted(n_far, 'extreme outlier')}."
    text += " Outliers still get the likeliest cluster, and a low log_density. Check their values"
    if outliers.found > max(_OUTLYING_SHARE * n_rows, _FEW_OUTLIERS):
        yield warning("outlying_rows", f"{text}. If they lie together, ask for {more}.")
    else:
        yield note("outlying_rows", f"{text}.")


def left_out(kinds: dict[str, str]) -> list[Finding]:
    """The note on the columns that were not used, from what each one holds."""
    if not kinds:
        return []
    columns = listed((f"{quoted(name)} ({kind})" for name, kind in kinds.items()), 20, quote=False)
    advice = " To cluster on categories too, use `Mixture`." if "text" in kinds.values() else ""
    return [
        note("columns_left_out", f"Left out {columns}: clusters are made of measurements.{advice}")
    ]


def about_other_columns(others: pd.DataFrame, labels_of: Callable[[Array], Array]) -> list[Finding]:
    """What the columns that were left out say of the clusters. `labels_of` takes row positions."""
    found = [f"in cluster {c}, {own[0]}" for c, own in other_traits(others, labels_of).items()]
    if not found:
        return []
    text = "; ".join(found[:_MOST_MATCHES])
    return [note("other_columns_agree", f"Columns that were left out follow the clusters: {text}.")]


def identifiers_used(names: Sequence[str]) -> list[Finding]:
    if not names:
        return []
    advice = "If it is no measurement, leave it out (`DataFrame.drop`)."
    return [note("identifier_used", f"{listed(names)} looks like an ID, but was used. {advice}")]
