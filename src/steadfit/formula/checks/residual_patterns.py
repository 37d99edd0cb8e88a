"""Residual diagnostics: tests for autocorrelation and for a trend.

One quick screen clears most groups. The others are tested with care: heteroscedasticity looks like
a pattern, so each test is made under the likeliest variance function.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.checks.context import ENOUGH_DOF, CheckContext, Flag, flag_significant
from steadfit.formula.checks.scatter import check_heteroscedasticity
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.inference.sandwich import sizes_of_rows
from steadfit.formula.search.samples import subsample, subsample_mask
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.solvers.residuals import Residuals, SerialStats

#: The findings, warnings or notes, that say that a pattern is left in the residuals.
PATTERN_CODES = ("residual_pattern", "slight_pattern", "correlated_noise", "lack_of_fit")
_SIGNIFICANCE = 0.002
SLIGHT = 0.005  # Residuals below this share of the data's spread matter little.
_POOR = 0.02  # Only a fit that leaves this share of the variance is tested for rarer patterns.
_FAINT = 0.02  # In a tail with less than this share of the largest noise, the curve is no guide.
_CORRELATED = 0.15  # A lag-1 autocorrelation below this hardly changes a standard error.
_FAST_WAVE, _FAST_SCORE = 0.3, 5.0  # The least autocorrelation and z-score of a very short wave.
_MOST_WAVES = 3
_AR1 = setting("correlation", "ar1")
_EXPLAINED, _SWINGS = 3.2, 6  # For AR(1): the innovations' largest z-score, and least n·(1 − ρ).
_MANY_COLUMNS, _ROWS_OF_MANY, _NEIGHBOUR_ROWS = 6, 1024, 4096


def check_residual_patterns(context: CheckContext) -> Iterator[Flag]:
    """Flag groups whose residuals show a trend or autocorrelation, or else heteroscedasticity."""
    at_fit, screen = context.residuals.at_true_x, context.screen
    columns = context.spec.curve.columns
    cost, _, constant_cost, _ = at_fit.downweighted_squares
    suspect, sizes = screen.suspect, at_fit.problem.batch.sizes
    if np.count_nonzero(poor := screen.judged & (cost > _POOR * constant_cost)):
        suspect = suspect | (poor & _has_fast_wave(at_fit.serial_stats, sizes))
    (groups,) = suspect.nonzero()
    if not (len(groups) or screen.windows or context.sandwich):
        return
    # One row of p-values for each column, and one for patterns that cross the columns.
    p_values = np.ones((len(columns) + 1, len(cost)))
    if len(groups):
        p_values[:, groups] = _test_groups(context, groups, poor[groups])
    for position, (stats, close) in screen.windows.items():
        serial = _serial_correlation_test(stats, close.problem.batch.sizes, poor)
        p_values[position] = np.fmin(p_values[position], serial)
    least = np.where(screen.judged, p_values.min(axis=0), 1)
    least *= len(p_values) if len(p_values) > 2 else 1
    if least.min() < _SIGNIFICANCE:
        yield from _pattern_flags(context, least, p_values.argmin(axis=0))
    yield from check_heteroscedasticity(context, ~(least < _SIGNIFICANCE))


def _test_groups(context: CheckContext, groups: Array, poor: Array) -> Array:
    """Return the `_pattern_tests` of some groups, after scaling out how their noise is uneven."""
    at_fit, root = context.residuals.at_true_x.take(groups), context.fits.uncertainty.root[groups]
    whole, kept = at_fit.downweighted, at_fit.is_nearly_normal
    if len(whole.x) > _MANY_COLUMNS:
        kept &= subsample_mask(whole, _NEIGHBOUR_ROWS, 0)
    batch = whole.select(kept)
    trial = Evaluation(at_fit.problem.curve, whole, at_fit.params)
    derivatives = trial.derivatives.compress(kept, axis=1)
    fitted, jacobian = derivatives[0], batch.weighted(derivatives[1:])
    residuals = batch.weighted(batch.y - fitted)
    residuals /= batch.per_row(batch.group_max(np.abs(residuals)))
    root = np.nan_to_num(root / np.abs(root).max(axis=(1, 2), keepdims=True, initial=0))
    basis = np.empty(jacobian.shape)
    for own, rows in batch.by_size():
        found = root[own].mT @ jacobian.take(rows, axis=1).swapaxes(0, 1)
        found *= 1 / np.fmax(np.abs(found).max(axis=(1, 2), keepdims=True, initial=0), 1e-300)
        basis[:, rows] = found.swapaxes(0, 1)
    # A misfit where the curve is large also passes for uneven noise, but not in the screen, which
    # looks at second differences.
    uneven = context.screen.uneven[groups] & (not at_fit.loss.censoring)
    if context.sandwich and (uneven & (context.sandwich.noise.power[groups] > 0)).any():
        sizes = sizes_of_rows(context.spec, at_fit, context.fits.quality, groups)
        each = select_groups(context.sandwich.noise, groups[batch.row_groups])
        noise = np.where(batch.per_row(uneven), np.sqrt(each.relative_variance(sizes[kept])), 1)
        kept = noise > _FAINT * batch.per_row(batch.group_max(noise))
        batch = batch.select(kept)
        residuals, basis, fitted = (residuals / noise)[kept], (basis / noise)[:, kept], fitted[kept]
    return _pattern_tests(batch, residuals, basis, fitted, poor)


def _pattern_tests(
    batch: Batch, residuals: Array, basis: Array, fitted: Array, poor: Array
) -> Array:
    """Return p-values for a smooth trend or serial correlation in the residuals, whichever is less.

    The result (columns + 1, groups) has a row for the residuals sorted by each column. With several
    columns, the last row is for sorting by fitted value, and for the nearest-neighbour test.
    """
    is_steady = (batch.ranges[..., 0] == batch.ranges[..., 1]).T
    varying = np.flatnonzero(~is_steady.all(axis=1)).tolist()
    p_values, several = np.ones((len(batch.x) + 1, len(batch))), len(varying) > 1
    orders = {position: batch.sorting(position)[0] for position in varying}
    orders |= {len(batch.x): batch.order_by(fitted)} if several else {}
    enough = batch.sizes >= len(basis) + 3
    for groups, rows in batch.by_size():
        if enough[groups[0]]:
            # What a fit would leave, to first order, were its rows weighted for this noise.
            own, left = basis.take(rows, axis=1).swapaxes(0, 1), residuals[rows]
            products = own @ own.mT
            absorbed = own.mT @ covariance_roots(products, products.diagonal(0, 1, 2) > 0)[0]
            residuals[rows] = left = left - np.matvec(absorbed, np.vecmat(left, absorbed))
            for along, order in orders.items():
                ranks = np.argsort(order[rows], axis=1, kind="stable")
                p_values[along, groups] = _smooth_trend_test(ranks, left, absorbed)
    for along, order in orders.items():
        stats = SerialStats.of(batch, residuals, fitted, order)
        serial = _serial_correlation_test(stats, batch.sizes, poor)
        p_values[along] = np.fmin(p_values[along], serial)
    p_values[:-1][is_steady] = 1
    if several and poor.any():
        spatial = np.where(poor, _nearest_neighbour_test(batch, residuals), 1)
        p_values[-1] = np.fmin(p_values[-1], spatial)
    return np.where(enough, p_values, 1)


def _has_fast_wave(stats: SerialStats, n_rows: Array) -> Array:
    """Return whether the autocorrelation at lag 1 or 2 is clearly negative, as in a short wave."""
    unlike = -np.minimum(stats.serial, stats.second)
    return (unlike > _FAST_WAVE) & (unlike * np.sqrt(n_rows) > _FAST_SCORE)


def _serial_correlation_test(stats: SerialStats, n_rows: Array, poor: Array) -> Array:
    """Test whether neighbouring residuals are alike (serial correlation), and return the p-value.

    It is the lesser from two tests: of the lag-1 autocorrelation, as in Durbin–Watson, and of the
    means of blocks of consecutive rows. A `poor` fit whose residuals clearly alternate gets 0.
    """
    serial = special.betainc(n_rows / 2, n_rows / 2, np.maximum(1 - stats.serial, 0) / 2)
    slow = special.ndtr(-stats.slow) * np.log(n_rows)  # It is the best of several lengths.
    found = np.fmin(np.where(stats.serial > _CORRELATED, serial, 1), slow)
    return np.where(poor & _has_fast_wave(stats, n_rows), 0, found)


def _smooth_trend_test(ranks: Array, residuals: Array, absorbed: Array) -> Array:
    """Return the p-value of an F-test for a smooth trend, which is exact even on a dozen rows.

    The residuals are regressed on the slowest cosines of their `ranks`. `absorbed` (groups, n, p)
    is an orthonormal basis of the Jacobian, whose span the fit has already taken up. A p-value
    that cannot be significant may be given as 1.
    """
    _, n, size = absorbed.shape
    count = min(_MOST_WAVES, (n - size) // 3)
    # The formula may already follow the slowest waves, so take those that it follows least.
    slowest = np.cos(np.pi * (np.arange(n) + 0.5) / n)[ranks]
    waves = chebvander(slowest, count + min(size, _MOST_WAVES) - 1)
    scores, total = np.vecmat(residuals, waves), np.vecdot(residuals, residuals)
    shape, share = ((n - size - count) / 2, count / 2), np.vecdot(scores, scores) / (total * n / 2)
    # With a spare wave for each parameter, those taken keep their full strength of n/2. That bounds
    # the share of the residuals that they explain, and clears most groups.
    near = (size > _MOST_WAVES) | (share > 1 - special.betaincinv(*shape, _SIGNIFICANCE))
    # The residuals are already orthogonal to the Jacobian, so only the waves need projecting.
    shared = absorbed[near].mT @ (waves := waves[near])
    strengths, directions = np.linalg.eigh(waves.mT @ waves - shared.mT @ shared)
    parts = np.vecmat(scores[near], directions)[:, -count:] ** 2 / strengths[:, -count:]
    share[near] = np.where(strengths[:, -count:] > 1e-9 * n, parts, 0).sum(axis=1) / total[near]
    p_values = np.ones(len(share))
    p_values[near] = special.betainc(*shape, 1 - np.minimum(share[near], 1))
    return p_values


def _nearest_neighbour_test(batch: Batch, residuals: Array) -> Array:
    """Return the p-value of spatial autocorrelation between nearest rows, as in Moran's I.

    Each residual is multiplied by those of the two rows nearest to it in the space of the columns.
    A large sum of products shows a pattern that no single column's order would.
    """
    from scipy.spatial import KDTree  # slow to import, and seldom needed

    limit = _NEIGHBOUR_ROWS if len(batch.x) <= _MANY_COLUMNS else _ROWS_OF_MANY
    batch = subsample(replace(batch, y=residuals), limit, 0)
    low, high = batch.per_row(batch.ranges).T
    # Groups are set far apart along one more axis, so that a row's neighbours are its own.
    points = np.vstack([np.nan_to_num((batch.x - low) / (high - low)), batch.row_groups * 1e3]).T
    nearest = KDTree(points).query(points, k=3)[1].clip(max=batch.n_rows - 1)
    pairs = np.sort([np.arange(batch.n_rows).repeat(3), nearest.ravel()], axis=0)
    first, second = np.divmod(np.unique(pairs[0] * batch.n_rows + pairs[1]), batch.n_rows)
    real = (first != second) & (batch.row_groups[first] == batch.row_groups[second])
    products, row_groups = (batch.y[first] * batch.y[second])[real], batch.row_groups[first[real]]
    count, total, squares = (np.bincount(row_groups, products**k, len(batch)) for k in range(3))
    likeness = total / count / (batch.group_sum(batch.y**2) / batch.sizes)
    return np.where(likeness > _CORRELATED, special.ndtr(-total / np.sqrt(squares)), 1)


def _is_autoregressive(at_fit: Residuals) -> Array:
    """Return whether AR(1) noise explains each group's pattern: its innovations look white."""
    batch, stats = at_fit.problem.batch, at_fit.serial_stats
    if not at_fit.loss.keeps_scatter or at_fit.loss.is_likelihood:
        return np.zeros(len(batch), bool)
    rows, fitted = batch.along(0), at_fit.trial.fitted
    residuals = at_fit.weighted[rows]
    new = residuals - batch.per_row(stats.serial) * np.roll(residuals, 1)
    new[batch.edges[:-1]] = 0
    left = SerialStats.of(batch, new, fitted[rows], slice(None))
    unexplained = np.maximum(np.abs(left.serial), np.abs(left.second)) * np.sqrt(batch.sizes)
    # A smooth misfit leaves neighbours all but equal, and no noise that could drift.
    swings = (1 - stats.serial) * batch.sizes
    return (stats.serial > _CORRELATED) & (unexplained < _EXPLAINED) & (swings > _SWINGS)


def _pattern_flags(context: CheckContext, p_values: Array, along: Array) -> Iterator[Flag]:
    """Yield a warning for each significant pattern, or a note if it is tiny or is only noise."""
    at_fit, noise = context.residuals.at_true_x, context.fits.noise
    columns = context.spec.curve.columns
    cost, _, constant_cost, _ = at_fit.downweighted_squares
    share, drifts = np.sqrt(cost / constant_cost), _is_autoregressive(at_fit)
    if window := context.screen.windows.get(0):  # A sample leaves out a row's neighbours.
        drifts |= _is_autoregressive(window[1])
    has_replicates = ~np.isnan(context.fits.quality.lack_of_fit.p)
    is_drift = context.is_noise & (noise.autocorrelation > 0) & (drifts | has_replicates)
    # What replicates share makes neighbours alike, and `check_lack_of_fit` reports that.
    # Some losses have no such test, and a few places cannot rule out a missing term.
    is_shared = context.is_noise & (noise.autocorrelation == 0)
    is_shared &= has_replicates | (context.fits.uncertainty.dof >= ENOUGH_DOF)
    p_values = np.where(is_shared, 1, p_values)

    def make_finding(group: int) -> Finding:
        named = context.spec.equation.variables[along[group] : along[group] + 1]
        way = f"along {listed(named)}" if named else f"across {listed(columns)}"
        seen, is_allowed = f"The residuals follow a pattern {way}", noise.share[group] > 0
        if is_drift[group]:
            message = f"{seen}. It looks like noise that drifts, and the errors allow for that. "
            message += "If the noise cannot drift, the formula lacks a term."
            return note("correlated_noise", message, columns=named or columns)
        if share[group] < SLIGHT:
            message = (
                f"{seen}, though they are only {share[group]:.2%} of the data's spread. The "
                "formula is close but not exact, so take the errors as lower limits."
            )
            return note("slight_pattern", message, columns=named or columns)
        effect = "allow only for the second" if is_allowed else "are too small"
        message = (
            f"{seen}: the formula misses part of the shape, or neighbouring rows share their "
            f"noise. The errors {effect}. Look at the residuals (" + REPORT + "), and add what is "
            "missing."
        )
        if drifts[group] and not context.spec.finds_noise:
            message += " It looks like drift, which " + _AR1 + " allows for."
        return warning("residual_pattern", message, columns=named or columns)

    return flag_significant(p_values, _SIGNIFICANCE, make_finding)
