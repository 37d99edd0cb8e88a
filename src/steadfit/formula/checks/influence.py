"""Outliers that sway a least-squares fit, found by deleting the worst rows one at a time.

The test is that of the externally studentised residual, with a Bonferroni correction. As in the
generalised ESD test, the last significant deletion counts, so one outlier cannot hide another.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, warning
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import listed, with_uncertainty
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag
from steadfit.formula.curves.batch import Batch
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.replicates import f_test
from steadfit.formula.inference.sandwich import sizes_of_rows
from steadfit.formula.inference.screening import EXACT
from steadfit.formula.noise.losses import SQUARED, Loss
from steadfit.formula.search.strategy import THOROUGH_GROUPS
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions, covariance_roots
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.solvers.residuals import Residuals, SerialStats, lower_median

SIGNIFICANCE, SUSPECT = 0.001, 0.1  # Rows are deleted for as long as they reach the second level.
MOST_DELETED, LEAST_DOF = 3, 3
# A group is tested if one squared residual is this many variances, or this share of the cost. A row
# of high leverage pulls the curve to itself, and passes only the second test.
_LARGE, _LARGE_SHARE = 12.0, 0.3
# Outliers are common in this share of the groups, and a group is noisy at this times the usual.
_COMMON, _NOISY = 0.01, 4.0
FEW_DOF = 12  # With fewer degrees of freedom, leverage hides an outlier from that screen.
_RARE = 0.02  # So many groups of a batch reach the full test by chance.
# Variance functions, as σ = floor + slope·|curve|/its peak. One is ruled out if its restricted
# deviance exceeds the least by `_UNLIKELY`.
VARIANCES, _UNLIKELY = ((1, 0), (0.3, 1), (0.05, 1), (1e-3, 1), (1.1, -1)), 6.0
# An outlier matters if it moves a value by a standard error, or widens the errors by this factor.
_WIDER = 1.25
# Residuals whose neighbours are this alike, with the rows and without, show a misfit or a drift.
_SMOOTH = 0.5
_MOST_VALUES, _STEPS = 6, 10


def check_influential_outliers(context: CheckContext) -> Iterator[Flag]:
    """Flag the rows that lie far from the curve and sway it, and give the values without them."""
    at_fit = context.residuals
    if context.samples.stream or not is_squared(at_fit.loss) or at_fit.params.size == 0:
        return
    # The screen reads the fit itself, in which limits keep the curve from bending to an outlier.
    if len(groups := _screen(context)) == 0:
        return
    if not _is_least_squares(context):
        context, groups = _as_least_squares(context, groups)
        if len(groups) == 0:
            return
    at_fit, dof = context.residuals, context.fits.quality.residual_dof
    problem, flags = at_fit.problem.take(groups), dict[int, Flag]()
    fit = select_groups(at_fit.normal_equations, groups)
    for count in range(1, MOST_DELETED + 1):
        left = dof[groups] - count
        rows, gain = worst_rows(problem, fit)
        chosen = np.flatnonzero(
            (deletion_p_values(problem.batch.sizes, gain, fit.cost - gain, left) < SUSPECT)
            & (left >= LEAST_DOF)
        )
        if len(chosen) == 0:
            break
        weights = problem.batch.weighted(np.ones(problem.batch.n_rows))
        weights[rows] = 0
        problem = problem.on(problem.batch.reweighted(weights)).take(chosen)
        groups, before = groups[chosen], fit.cost[chosen]
        fit = problem.solve(fit.params[chosen], curvature=True)
        p_values = deletion_p_values(problem.batch.sizes, before - fit.cost, fit.cost, left[chosen])
        if len(found := np.flatnonzero(p_values < SIGNIFICANCE)):
            whole, rest = at_fit.problem.take(groups[found]), problem.take(found)
            without = Residuals.at(whole, at_fit.loss, fit.params[found])
            sizes = sizes_of_rows(context.spec, without, context.fits.quality, groups[found])
            found = found[_outlie_any_noise(without, rest, sizes, left[chosen][found], count)]
        for at in found[:, None]:
            if flag := _flag(context, groups[at], problem.batch.take(at), select_groups(fit, at)):
                flags[groups[at[0]]] = flag._replace(p_value=p_values[at[0]], level=SIGNIFICANCE)
    yield from flags.values()


def is_squared(loss: Loss) -> bool:
    """Return whether an outlier counts by its square, but for any limits or errors in x."""
    is_plain = loss.is_plain or replace(loss, censoring=None, x_errors=None).is_plain
    return is_plain and not loss.is_life


def _is_least_squares(context: CheckContext) -> bool:
    """Return whether each group was fitted alone, by plain least squares."""
    return context.spec.loss.is_plain and not np.count_nonzero(context.shared | context.random)


def _as_least_squares(context: CheckContext, groups: Array) -> tuple[CheckContext, Array]:
    """Fit these `groups` alone by least squares, and return those with rows enough for a test.

    A limit stays, as a reading, only if the curve breaks it by more than the noise. The truth then
    lies further from the curve still.
    """
    at_fit, quality = context.residuals, context.fits.quality
    found = at_fit.loss.standardise(at_fit.trial)
    rows, sides = found.rows, at_fit.loss.sides(found.rows)
    if sides is not None:
        rows = rows.select((sides == 0) | (sides * found.z > 1))
    problem, params = at_fit.problem.on(rows), at_fit.params.copy()
    quality = replace(quality, residual_dof=rows.sizes - params.shape[1])
    if len(groups := groups[quality.residual_dof[groups] > LEAST_DOF]):
        params[groups] = problem.solve(params[groups], groups).params
    residuals, fits = Residuals.at(problem, SQUARED, params), replace(context.fits, quality=quality)
    return replace(context, residuals=residuals, fits=fits), groups


def _screen(context: CheckContext) -> Array:
    """Return the groups whose largest residual calls for the full test."""
    at_fit, dof = context.residuals, context.fits.quality.residual_dof
    cost, largest = at_fit.squares.cost, at_fit.serial_stats.largest
    suspect = largest > cost * np.minimum(_LARGE / dof, _LARGE_SHARE)
    if np.count_nonzero(suspect):
        suspect &= (cost > EXACT * at_fit.problem.rounding_cost) & (dof > LEAST_DOF)
    (groups,) = (suspect & ~context.stopped_early).nonzero()
    if len(cost) <= THOROUGH_GROUPS:
        return groups
    if context.random.any():  # A population's noise is known from all its groups.
        groups = groups[largest[groups] > _LARGE * context.fits.uncertainty.variance[groups]]
    # Among many groups a faint outlier is chance, unless such outliers are common.
    sizes, gain = at_fit.problem.batch.sizes[groups], largest[groups]
    p_values = deletion_p_values(sizes, gain, cost[groups] - gain, dof[groups] - 1)
    if np.count_nonzero(p_values < SIGNIFICANCE) > _COMMON * len(cost):
        return groups
    is_noisy = (cost / dof)[groups] > _NOISY * lower_median(cost / dof)
    return groups[is_noisy | (dof[groups] < FEW_DOF) | (p_values < _RARE / len(cost))]


def worst_rows(problem: LeastSquares, fit: Solutions) -> tuple[Array, Array]:
    """Return the row of each group whose deletion would lower the cost most, and by how much."""
    batch, trial = problem.batch, problem.trial(fit.params)
    fitted, slopes = trial.derivatives[0], trial.derivatives[1:]
    root, _ = covariance_roots(fit.curvature)
    basis = np.einsum("pn,npk->nk", batch.weighted(slopes), batch.per_row(root))
    freedom = 1 - np.einsum("nk,nk->n", basis, basis)
    # A row that alone sets a parameter has no residual to judge it by.
    gains = np.where(freedom > 1e-6, batch.weighted(batch.y - fitted) ** 2 / freedom, 0)
    most = batch.group_max(gains)
    return batch.group_max(np.arange(batch.n_rows) * (gains == batch.per_row(most))), most


def deletion_p_values(n_rows: Array | int, gain: Array, cost: Array, dof: Array | int) -> Array:
    """Return the chance that noise alone lets some row's deletion gain so much, leaving `cost`."""
    return n_rows * special.fdtrc(1, dof, gain * dof / np.maximum(cost, 0))


def _outlie_any_noise(
    fit: Residuals, rest: LeastSquares, sizes: Array, dof: Array, count: int
) -> Array:
    """Return where `count` deleted rows are outliers under every noise that the rest allow.

    Where the noise grows with the curve, the highest readings would otherwise pass for outliers.
    """
    whole, params = fit.problem, fit.params
    batch, kept = whole.batch, rest.batch.weighted(np.ones(whole.batch.n_rows)) > 0
    # The rest say nothing of how the noise changes below their own levels, as among limits.
    lowest = -batch.group_max(np.where(kept, -sizes, -np.inf))
    level = np.maximum(sizes, batch.per_row(lowest)) / batch.per_row(batch.group_max(sizes))
    deviances, p_values = [], []
    for floor, slope in VARIANCES:
        weight = batch.weighted(1 / (floor + slope * level))
        before, after = (
            whole.on(batch.reweighted(own)).solve(params, max_steps=_STEPS, curvature=True)
            for own in (weight, weight * kept)
        )
        root, _ = covariance_roots(after.curvature)
        scales = np.log(
            root.diagonal(0, 1, 2), where=root.diagonal(0, 1, 2) > 0, out=np.zeros(params.shape)
        )
        volume = scales.sum(axis=1) + batch.group_sum(np.log(weight) * kept)
        deviances.append(dof * np.log(after.cost) - 2 * volume)
        p_value = f_test(before.cost - after.cost, np.array(count), after.cost, dof).p
        p_values.append(p_value * special.comb(batch.sizes, count))
    is_unlikely = np.array(deviances) > np.fmin.reduce(deviances) + _UNLIKELY
    return np.all(is_unlikely | ~(np.array(p_values) >= SIGNIFICANCE), axis=0)


def _flag(context: CheckContext, group: Array, rest: Batch, fit: Solutions) -> Flag | None:
    """Return the flag of one group, whose deleted rows have no weight in `rest`, if they matter."""
    assert rest.weight is not None
    at_fit, (deleted,) = context.residuals.take(group), (rest.weight == 0).nonzero()
    curve, dof = context.spec.curve, context.fits.quality.residual_dof[group]
    before, after = at_fit.squares.cost / dof, fit.cost / (dof - len(deleted))
    variance = np.maximum(after, 1) if context.spec.variance_known else after
    held = context.fits.uncertainty.held[group] | context.fits.uncertainty.confounded[group]
    errors = lengths(covariance_roots(fit.curvature, ~held)[0])[0] * np.sqrt(variance)
    shifts = np.where(held, 0, np.abs(fit.params - at_fit.params) / errors)[0]
    if not (shifts.max() > 1 or before > _WIDER**2 * variance):
        return None
    if at_fit.serial_stats.serial[0] > _SMOOTH:
        fitted = curve.values(fit.params, rest)
        if SerialStats.of(rest, rest.weighted(rest.y - fitted), fitted).serial[0] > _SMOOTH:
            return None
    shown = np.sort(np.argsort(-shifts)[: min(np.count_nonzero(~held), _MOST_VALUES)])
    values = (
        f"{curve.parameters[i]} = {with_uncertainty(fit.params[0, i], errors[i])}" for i in shown
    )
    # Values that only stand in for those of a new fit are not quoted.
    text = listed(values, _MOST_VALUES, quote=False) * _is_least_squares(context)
    labels = deleted if rest.labels is None else rest.labels[deleted]
    return Flag(outlier_warning(len(deleted), text), group, True, labels=labels)


def outlier_warning(count: int, values: str = "") -> Finding:
    """Return the finding on so many rows, to follow their names, with any `values` without them."""
    lies, it = ("lie", "them") if count > 1 else ("lies", "it")
    effect = (
        f"Without {it}, the fit gives {values}" if values else f"The fit would differ without {it}"
    )
    message = (
        f"{lies} far from the curve, by the scatter of the rest. {effect}. Check {it}. If a "
        "reading is wrong, leave it out ("
        + WHERE
        + "). If the noise has such tails, use "
        + setting("loss", "cauchy")
        + "."
    )
    return warning("influential_outlier", message)
