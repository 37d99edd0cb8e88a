"""Errors that hold for the noise that is there: the sandwich covariance of a least-squares fit.

The values stay those of least squares. Cheap statistics clear most groups, which keep the textbook
errors. For the others, `noise_covariance.py` finds the noise.
"""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Stream
from steadfit.formula.curves.curve import Curve, Evaluation
from steadfit.formula.inference import noise_covariance as reml
from steadfit.formula.inference.covariance import Uncertainty, lengths
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import OF_RESPONSE, Quality, curve_sizes
from steadfit.formula.inference.noise_covariance import LinearisedFit, NoiseCovariance
from steadfit.formula.inference.replicates import find_replicates
from steadfit.formula.inference.screening import Screen
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import map_fields, replace_groups, select_groups
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_LOWEST = 2  # So many rows below the rest could be lucky, and must not set the least variance.
_MOST_WORK = 5e6  # Beyond this many rows × parameters², REML is too slow, and no better than ML.
_POOLED_ROWS, _BINS = 8192, 2048  # Either gives a variance to within about 3%.
_UNEVEN_COST = 2.0  # A variance function divides the degrees of freedom by this.
_LEAST_DOF = 3.0
_SIGMA_LEVEL = 0.005  # The significance level at which a given sigma is found to be too small.


class Sandwich(NamedTuple):
    """The noise of each group, and what follows from it for the errors."""

    noise: NoiseCovariance
    #: The covariance is root·meat·rootᵀ, where root·rootᵀ = (JᵀJ)⁻¹. It has shape (groups, p, p).
    meat: Array
    variance: Array  # The mean variance of a weighted residual.
    dof: Array
    #: How much the variance function lowers the deviance.
    gain: Array
    #: Whether the correlation may just as well be a part of the shape that the formula misses.
    may_be_shape: Array

    @property
    def applies(self) -> Array:
        is_found = (self.noise.power > 0) | (self.noise.share > 0)
        return is_found & (self.variance > 0) & np.isfinite(self.meat).all(axis=(1, 2))

    def widen(self, textbook: Uncertainty) -> Uncertainty:
        """Return the textbook covariance, with the sandwich in its place where that applies."""
        (groups,) = self.applies.nonzero()
        unit = textbook.root[groups] / np.sqrt(textbook.variance[groups])[:, None, None]
        meat = self.meat[groups] / self.variance[groups, None, None]
        # Whatever compares sums of squares then allows for the same noise, on average.
        inflation = np.linalg.trace(meat) / np.maximum(unit.any(axis=1).sum(axis=1), 1)
        variance = self.variance[groups] * np.where(inflation > 0, inflation, 1)
        root = unit @ _square_root(meat) * np.sqrt(self.variance[groups])[:, None, None]
        plain = unit * np.sqrt(variance)[:, None, None]
        own = {"root": root, "textbook_root": plain, "variance": variance, "dof": self.dof[groups]}
        own = {key: replace_groups(groups, getattr(textbook, key), new) for key, new in own.items()}
        return replace(textbook, **own)


def _square_root(matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT


def exceeds_sigma(chi2: Array, dof: Array) -> Array:
    """Return where the χ² test finds more scatter than a given sigma allows."""
    return (special.chdtrc(dof, chi2) < _SIGMA_LEVEL) & (dof > 0)


def with_errors_that_hold(fits: Fits, sandwich: Sandwich | None, is_pooled: bool) -> Fits:
    """Return the fits with errors and bands that allow for the noise that was found."""
    uncertainty, quality = fits.uncertainty, fits.quality
    noise, deviation = fits.noise, quality.noise
    if sandwich is not None and (applies := sandwich.applies).any():
        # A given sigma may hold errors that residuals cannot show, so the noise is never less.
        shortfall = np.where(applies & (quality.chi2 >= 0), np.maximum(1 / sandwich.variance, 1), 1)
        meat, variance = sandwich.meat * shortfall[:, None, None], sandwich.variance * shortfall
        sandwich = sandwich._replace(meat=meat, variance=variance)
        uncertainty = sandwich.widen(uncertainty)
        noise = map_fields(lambda values: np.where(applies, values, 0), sandwich.noise)
        deviation = np.where(applies, np.sqrt(sandwich.variance), deviation)
    if not np.isnan(quality.chi2).all():
        chi2, dof = quality.chi2, quality.residual_dof
        if is_pooled:
            chi2, dof = np.full(len(fits), chi2.sum()), np.full(len(fits), dof.sum())
        too_small = exceeds_sigma(chi2, dof)
        if len(groups := (too_small & (noise.power == 0) & (noise.share == 0)).nonzero()[0]):
            scaled = select_groups(uncertainty, groups).estimated((chi2 / dof)[groups], dof[groups])
            uncertainty = replace_groups(groups, uncertainty, scaled)
            deviation = replace_groups(groups, deviation, np.sqrt(scaled.variance))
        if too_small.any():
            noise = noise._replace(excess=np.where(too_small, deviation, 0))
    if noise is fits.noise:
        return fits
    if quality.nuisance.size:  # This is not least squares, so a profile keeps the fit's own scale.
        own = fits.uncertainty
        uncertainty = replace(uncertainty, variance=own.variance, textbook_root=own.textbook_root)
    quality = replace(quality, noise=deviation)
    return replace(fits, uncertainty=uncertainty, quality=quality, noise=noise)


def find_sandwich(
    spec: Specification,
    at_fit: Residuals,
    fits: Fits,
    screen: Screen,
    shared: Array | None,
    stream: Stream | None,
) -> Sandwich | None:
    """Find the noise of the groups that the `screen` did not clear, or None if all are even.

    `shared` (p,) marks the shared parameters of a joint fit, whose groups have one noise.
    """
    (groups,) = (screen.uneven | screen.correlated.any(axis=0)).nonzero()
    if len(groups) == 0:
        return None
    count, size = fits.params.shape
    whole, errors = at_fit.take(groups), fits.uncertainty
    at_fit = whole.away_from_limits()
    batch = at_fit.downweighted
    root = np.nan_to_num(errors.root[groups] / np.sqrt(errors.variance[groups])[:, None, None])
    derivatives = Evaluation(spec.curve, batch, at_fit.params).derivatives
    rows = _linearise(batch, derivatives, root)
    sizes = sizes_of_rows(spec, at_fit, fits.quality, groups)
    rises, low, high = _rises(batch, sizes, rows[:, -1], shared is not None)
    own = rows
    if shared is not None:  # A group's residuals have lost only its own parameters' directions.
        free = ~errors.held & ~errors.confounded & ~shared
        own_root = covariance_roots(at_fit.normal_equations.curvature, free)[0]
        own = _linearise(batch, derivatives, own_root)
    elif batch.sizes.max() * size**2 > _MOST_WORK:
        own = np.ascontiguousarray(rows[:, -1:])
    layouts = [
        LinearisedFit(own, rises, order, links, batch.spans, shared is not None)
        for order, links in arrangements(at_fit.problem.batch, len(screen.correlated))
    ]
    found = _fit_noise(layouts, rows, screen.correlated[:, groups])
    if found is None and stream and screen.window_correlations:
        found = _sandwich_of(layouts[0], rows, reml.EVEN[None])
    if found is None:
        return None
    found = found._replace(noise=found.noise._replace(low=low, high=high))
    if at_fit is not whole and not stream:
        found = found._replace(meat=_add_rows_near_limits(found.meat, root, at_fit, whole))
    if shared is not None:
        found = found._replace(meat=_add_other_groups(found.meat, root, shared))
    if stream:
        # The sample's own curvature is divided out, so that even noise gets the textbook errors.
        inverse = _square_root(np.linalg.pinv(rows[None, :, :-1].mT @ rows[:, :-1], hermitian=True))
        found = found._replace(meat=inverse @ found.meat @ inverse)
        found = _on_all_rows(found, spec.curve, at_fit, root, screen, stream)
    if len(groups) == count:
        return found
    blank = np.zeros((count, size, size)), *np.zeros((3, count)), np.zeros(count, bool)
    return replace_groups(groups, Sandwich(NoiseCovariance.even(count), *blank), found)


def _add_rows_near_limits(meat: Array, root: Array, kept: Residuals, whole: Residuals) -> Array:
    """Add the meat of the rows that were not `kept`, at the mean design effect of the others."""
    seen, total = (root.mT @ one.normal_equations.curvature @ root for one in (kept, whole))
    effect = np.nan_to_num(np.linalg.trace(meat) / np.linalg.trace(seen))
    return meat + effect[:, None, None] * (total - seen)


def _linearise(batch: Batch, derivatives: Array, root: Array) -> Array:
    """Return the weighted Jacobian times each group's `root`, and the residuals, as (n, p + 1)."""
    rows, jacobian = np.empty(derivatives.shape[::-1]), batch.weighted(derivatives[1:]).T
    for groups, own in batch.by_size():
        rows[own, :-1] = np.nan_to_num(jacobian[own], posinf=0, neginf=0) @ root[groups]
    rows[:, -1] = batch.weighted(batch.y - derivatives[0])
    return rows


def sizes_of_rows(spec: Specification, at_fit: Residuals, quality: Quality, groups: Array) -> Array:
    """Return the `curve_sizes` of the rows of `at_fit`, which has these `groups` of `quality`."""
    batch, fitted = at_fit.problem.batch, at_fit.trial.fitted
    if batch.responses is None:
        return curve_sizes(spec, fitted, batch.x, batch.per_row(quality.curve_unit[groups]))
    units, sizes = (
        quality.by_response[groups, :, OF_RESPONSE.index("curve_unit")],
        np.ones(len(fitted)),
    )
    for number, own in enumerate(spec.responses):
        rows = batch.responses == number
        sizes[rows] = curve_sizes(
            own, fitted[rows], batch.x[:, rows], units[batch.row_groups[rows], number]
        )
    return sizes


def _rises(batch: Batch, sizes: Array, residuals: Array, is_pooled: bool) -> tuple[Array, ...]:
    """Return the rows' `LinearisedFit.rises`, and each group's bottom and top size."""
    whole = Batch.at(batch.x) if is_pooled else batch
    # A reading that is exact by definition, as at the time of a dose, says nothing of the noise.
    sizes = np.where(residuals == 0, whole.per_row(whole.group_sum(sizes) / whole.sizes), sizes)
    low, high = np.empty((2, len(whole)))
    for groups, rows in whole.by_size():
        lowest = min(_LOWEST, rows.shape[1] - 1)
        low[groups] = np.partition(sizes[rows], lowest)[:, lowest]
        high[groups] = sizes[rows].max(axis=1)
    rises = reml.rise_of(sizes, whole.per_row(low), whole.per_row(high), reml.POWERS[:, None])
    return np.nan_to_num(rises), *(np.broadcast_to(end, len(batch)) for end in (low, high))


def arrangements(batch: Batch, count: int) -> Iterator[tuple[Array, Array]]:
    """Yield `count` orders of the rows, with their links, as `Screen.correlated` numbers them."""
    for position in range(count):
        if position == count - 1 and count > 1:
            order, moves = find_replicates(batch)
            order = np.arange(batch.n_rows)[order]
        else:
            order = batch.sorting(position)[0]
            moves = np.diff(batch.x[position, order], prepend=np.nan) != 0
        links = np.where(moves, reml.NEXT_PLACE, reml.SAME_PLACE)
        if batch.responses is not None:
            links[np.diff(batch.responses[order], prepend=-1) != 0] = reml.NEW_SERIES
        links[batch.edges[:-1]] = reml.NEW_SERIES
        yield order, links


def _fit_noise(layouts: list[LinearisedFit], rows: Array, correlated: Array) -> Sandwich | None:
    """Return the sandwich of each group's likeliest noise, or None if all are even and independent.

    `rows` has the basis in which the meat is wanted. See `choose_noise` for the other arguments.
    """
    count = correlated.shape[1]
    if layouts[0].is_pooled:  # Some of the groups are enough to show the noise of all.
        some = np.arange(0, count, -(-len(rows) // _POOLED_ROWS))
        found = reml.choose_noise([one.take(some) for one in layouts], correlated[:, some])
        chosen, numbers = (values[:1].repeat(count, axis=0) for values in found)
    else:
        chosen, numbers = reml.choose_noise(layouts, correlated)
    if reml.is_even(chosen).all():
        return None
    each = {number: (numbers == number).nonzero()[0] for number in set(numbers.tolist())}
    parts = [_sandwich_of(layouts[k].take(own), rows, chosen[own]) for k, own in each.items()]
    joined = map_fields(lambda *values: np.concatenate(values), *parts)
    return select_groups(joined, np.concatenate([*each.values()]).argsort())


def _sandwich_of(fit: LinearisedFit, rows: Array, chosen: Array) -> Sandwich:
    """Return the sandwich for the `chosen` noise (groups, 4) of each group."""
    flat = chosen * [1, 0, 1, 1]
    deviances, variances = fit.evaluate(np.stack([chosen, flat], axis=1))
    meat, design_effect = replace(fit, rows=rows).meat(chosen)
    which, ratio, share, correlation = reml.natural(chosen).T
    which, (first, end) = which.astype(np.intp), fit.spans.T
    totals = np.pad(fit.rises.cumsum(axis=1), [(0, 0), (1, 0)])
    rank = np.count_nonzero(meat.diagonal(0, 1, 2), axis=1)
    sums = np.array([totals[which, end] - totals[which, first], end - first, fit.n_places, rank])
    rise, n_rows, n_places, rank = sums.sum(1, keepdims=True) + 0 * sums if fit.is_pooled else sums
    mean = 1 + (ratio - 1) * rise / n_rows
    # For a first-order autoregression, the second is Satterthwaite's n·(1 − ρ)/(3 + ρ).
    dof = np.where(share > 0, n_places, n_rows) - rank
    dof = np.where(correlation > 0, np.minimum(dof, (n_rows - rank) / (2 * design_effect + 1)), dof)
    dof = np.where(ratio != 1, np.minimum(dof, (n_rows - rank) / _UNEVEN_COST), dof)
    power, unknown = np.where(ratio != 1, reml.POWERS[which], 0), np.zeros(len(chosen))
    noise = NoiseCovariance(power, ratio, unknown, unknown, mean, share, correlation, unknown)
    return Sandwich(
        noise,
        meat * variances[:, :1, None],
        variances[:, 0] * mean,
        np.maximum(dof, np.minimum(_LEAST_DOF, n_rows - rank)),
        deviances[:, 1] - deviances[:, 0],
        reml.slow_drift_fits(fit, chosen) if share.any() else share > 0,
    )


def _add_other_groups(meat: Array, root: Array, shared: Array) -> Array:
    """Add to each group's meat the noise that reaches it from the others, through `shared` (p,)."""
    of_shared = root[:, shared]
    of_shared = np.nan_to_num(of_shared / lengths(of_shared).max(axis=0)[:, None])
    each, back = of_shared @ meat @ of_shared.mT, np.linalg.pinv(of_shared)
    return meat + back @ (each.sum(axis=0) - each) @ back.mT


def _on_all_rows(
    found: Sandwich, curve: Curve, at_fit: Residuals, root: Array, screen: Screen, stream: Stream
) -> Sandwich:
    """Turn the sandwich of a stream's sample into that of all its rows.

    A sample hides what neighbouring rows share. So if they share anything, all rows are summed in
    narrow bins. Noise that is common within a bin then shows as a larger scatter of the bins.
    """
    sample, noise = at_fit.problem.batch, found.noise
    thinning = stream.n_rows / sample.n_rows
    serial = max(screen.window_correlations.values(), default=0)
    if serial and (noise.share[0] == 0 or noise.autocorrelation[0] > 0):
        noise = noise._replace(share=np.ones(1), autocorrelation=np.full(1, serial))
    elif noise.share[0] > 0:
        noise = noise._replace(autocorrelation=noise.autocorrelation ** (1 / thinning))
    else:
        return found._replace(dof=found.dof * thinning)
    position = int(screen.correlated[:, 0].argmax()) % len(sample.x)
    cuts = np.unique(np.quantile(sample.x[position], np.arange(1, _BINS) / _BINS, method="lower"))
    sums = stream.sum(partial(_bin_sums, curve, at_fit.params, root, position, cuts), operator.add)
    counts, sums = sums[sums[:, 0] > 0, :1], sums[sums[:, 0] > 0, 1:]
    rows, bins = np.ascontiguousarray(sums[:, 1:] / np.sqrt(counts)), Batch.at(counts.T)
    sizes = sums[:, 0] / counts[:, 0]
    rises = np.nan_to_num(reml.rise_of(sizes, sizes.min(), sizes.max(), reml.POWERS[:, None]))
    links = np.where(np.arange(len(rows)) > 0, reml.NEXT_PLACE, reml.NEW_SERIES)
    layout = LinearisedFit(rows, rises, np.arange(len(rows)), links, bins.spans)
    coarse = _fit_noise([layout], rows, np.ones((1, 1), bool))
    coarse = coarse or _sandwich_of(layout, rows, reml.EVEN[None])
    if not coarse.variance[0] > 0:  # There are no more bins than parameters.
        return found
    return found._replace(noise=noise, meat=coarse.meat, dof=coarse.dof)


@np.errstate(all="ignore")
def _bin_sums(
    curve: Curve, params: Array, root: Array, position: int, cuts: Array, chunk: Batch
) -> Array:
    """Return each bin's count, and its sums of the curve's size and of the linearised rows."""
    derivatives, bins = curve.derivatives(params, chunk), cuts.searchsorted(chunk.x[position])
    terms = [np.ones(chunk.n_rows), np.abs(derivatives[0]), *_linearise(chunk, derivatives, root).T]
    return np.column_stack([np.bincount(bins, term, len(cuts) + 1) for term in terms])
