"""Residual diagnostics: tests for autocorrelation, for a trend and for heteroscedasticity.

One quick screen clears most groups. The others are tested with care: heteroscedasticity looks like
a pattern, so each test is made under the likeliest variance function.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, flag_significant
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.search.samples import subsample, subsample_mask
from steadfit.formula.search.strategy import THOROUGH_GROUPS
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.residuals import Residuals, SerialStats

_SIGNIFICANCE = 0.002
_SLIGHT = 0.005  # Residuals below this share of the data's spread matter little.
_EXACT = 1e10  # A cost below this multiple of the rounding cost is only rounding error.
_POOR = 0.02  # Only a fit that leaves this share of the variance is tested for rarer patterns.
_FAINT = 0.02  # In a tail with less than this share of the largest noise, the curve is no guide.
_CORRELATED = 0.15  # A lag-1 autocorrelation below this hardly changes a standard error.
_FAST_WAVE, _FAST_SCORE = 0.3, 5.0  # The least autocorrelation and z-score of a very short wave.
_MOST_WAVES = 3
_AR1 = setting("correlation", "ar1")
_EXPLAINED, _SWINGS = 3.2, 6  # For AR(1): the innovations' largest z-score, and least n·(1 − ρ).
# A group gets the full tests if a `SerialStats` score (serial, slow, growth) exceeds `_SCORES`, or
# if it has under `_FEW_ROWS` rows. Among many groups the thresholds rise by `_MARGIN`, unless more
# than the share `_COMMON` of the groups exceed even those.
_SCORES, _MARGIN, _COMMON, _FEW_ROWS = np.array([[1.8], [0.8], [1.5]]), 1.2, 0.02, 24
_MANY_COLUMNS, _ROWS_OF_MANY, _NEIGHBOUR_ROWS = 6, 1024, 4096
# Variance functions, as σ = (floor + curve / its peak) ** power. The first is constant.
_GROWTHS = ((1, 0), (1e-3, 0.5), (0.3, 1), (0.05, 1), (1e-3, 1))
_LIKELIER = 4.0  # Twice the gain in log-likelihood that it takes to prefer one of them.
_GROWTH_LEVEL = 0.001
_LOWEST = 2  # This many of the smallest fitted values are raised to the next smallest.
_MATERIAL = 1.1  # An error that is too small by this factor leaves 95% intervals covering 92%.


def check_residual_patterns(context: CheckContext) -> Iterator[Flag]:
    """Flag groups whose residuals show a trend or autocorrelation, or else heteroscedasticity."""
    at_fit, curve = context.residuals, context.spec.curve
    cost, _, constant_cost, _ = at_fit.downweighted_squares
    judged = (cost > _EXACT * at_fit.working.rounding_cost) & ~context.stopped_early
    if not (curve.columns and np.count_nonzero(judged)):
        return
    poor, dense_windows = cost > _POOR * constant_cost, context.samples.dense_windows()
    suspect, growing = _screen(at_fit, poor)
    (groups,) = (judged & suspect).nonzero()
    if not (len(groups) or dense_windows):
        return
    # One row of p-values for each column, and one for patterns that cross the columns.
    p_values = np.ones((len(curve.columns) + 1, len(cost)))
    gain, excess = np.zeros((2, len(cost)))
    if len(groups):
        part, root = at_fit.take(groups), context.fits.uncertainty.root[groups]
        found = _test_groups(part, root, poor[groups], growing[groups])
        p_values[:, groups], gain[groups], excess[groups] = found
    for position, rows in dense_windows.items():
        trial = Evaluation(curve, rows, at_fit.params)
        close = Residuals(at_fit.problem.on(rows), at_fit.loss, trial)
        residuals = close.downweighted.weighted(close.downweighted.y - close.working_fitted)
        stats = SerialStats.of(rows, residuals, close.trial.fitted, rows.along(position))
        serial = _serial_correlation_test(stats, rows.sizes, poor)
        p_values[position] = np.fmin(p_values[position], serial)
    least = np.where(judged, p_values.min(axis=0), 1) * (len(p_values) if len(p_values) > 2 else 1)
    if least.min() < _SIGNIFICANCE:
        along, share = p_values.argmin(axis=0), np.sqrt(cost / constant_cost)
        yield from _pattern_flags(curve.columns, least, along, share, _is_autoregressive(at_fit))
    if gain.any():
        yield from check_heteroscedasticity(np.where(least < _SIGNIFICANCE, 0, gain), excess)


def _screen(at_fit: Residuals, poor: Array) -> tuple[Array, Array]:
    """Screen the residuals with cheap statistics, so that most groups skip the full tests.

    Return masks of the groups that need those tests, and of those that may be heteroscedastic.
    `poor` marks the fits that leave much variance unexplained.
    """
    batch, stats = at_fit.problem.batch, at_fit.serial_stats
    unclear = (batch.sizes < _FEW_ROWS) | (len(batch.x) > 1)
    scores = np.array([stats.serial * np.sqrt(batch.sizes + 1), stats.slow, stats.growth])
    are_many = len(batch) > THOROUGH_GROUPS
    is_rare = are_many and (scores > _SCORES + _MARGIN).mean(axis=1).max() <= _COMMON
    serial, slow, growing = scores > (_SCORES + _MARGIN if is_rare else _SCORES)
    suspect = unclear | serial | slow | growing
    if np.count_nonzero(poor):
        suspect |= poor & _has_fast_wave(stats, batch.sizes)
    return suspect, unclear | growing


def _test_groups(
    at_fit: Residuals, root: Array, poor: Array, growing: Array
) -> tuple[Array, Array, Array]:
    """Test the residuals for patterns, after scaling out any growth of the noise with the curve.

    `growing` marks the groups that may be heteroscedastic, and `root` is a square root of the
    parameters' covariance. Return the p-values of `_pattern_tests`, and the likelihood-ratio
    statistic (gain) and understatement of the errors (excess) from `_fit_variance_function`.
    """
    whole, kept = at_fit.downweighted, at_fit.loss.nearly_normal(at_fit.trial)
    if len(whole.x) > _MANY_COLUMNS:
        kept &= subsample_mask(whole, _NEIGHBOUR_ROWS, 0)
    batch = whole.select(kept)
    trial = Evaluation(at_fit.problem.curve, whole, at_fit.params)
    derivatives = trial.derivatives.compress(kept, axis=1)
    fitted, jacobian = derivatives[0], batch.weighted(derivatives[1:])
    residuals = batch.weighted(batch.y - fitted)
    residuals /= batch.per_row(batch.group_max(np.abs(residuals)))
    root = np.nan_to_num(root / np.abs(root).max(axis=(1, 2), keepdims=True, initial=0))
    basis, noise = np.empty(jacobian.shape), np.ones(batch.n_rows)
    gain, excess = np.zeros((2, len(batch)))
    growing &= (batch.sizes > len(jacobian) + 2) & (not at_fit.loss.is_likelihood)
    for groups, rows in batch.by_size():
        found = root[groups].mT @ jacobian.take(rows, axis=1).swapaxes(0, 1)
        found *= 1 / np.fmax(np.abs(found).max(axis=(1, 2), keepdims=True, initial=0), 1e-300)
        basis[:, rows] = found.swapaxes(0, 1)
        if (own := growing[groups]).any():
            groups, rows = groups[own], rows[own]
            uneven = _fit_variance_function(residuals[rows], found[own], fitted[rows], root[groups])
            noise[rows], gain[groups], excess[groups] = uneven
    if gain.any():
        kept = noise > _FAINT * batch.per_row(batch.group_max(noise))
        batch = batch.select(kept)
        residuals, basis, fitted = (residuals / noise)[kept], (basis / noise)[:, kept], fitted[kept]
    return _pattern_tests(batch, residuals, basis, fitted, poor), gain, excess


def _pattern_tests(
    batch: Batch, residuals: Array, basis: Array, fitted: Array, poor: Array
) -> Array:
    """Return p-values for a smooth trend or serial correlation in the residuals, whichever is less.

    The result (columns + 1, groups) has a row for the residuals sorted by each column. With several
    columns, the last row is for sorting by fitted value, and for the nearest-neighbour test.
    """
    p_values, several = np.ones((len(batch.x) + 1, len(batch))), len(batch.x) > 1
    orders = [batch.sorting(position)[0] for position in range(len(batch.x))]
    orders += [batch.order_by(fitted)] if several else []
    enough = batch.sizes >= len(basis) + 3
    for groups, rows in batch.by_size():
        if enough[groups[0]]:
            # What a fit would leave, to first order, were its rows weighted for this noise.
            own, left = basis.take(rows, axis=1).swapaxes(0, 1), residuals[rows]
            products = own @ own.mT
            absorbed = own.mT @ covariance_roots(products, products.diagonal(0, 1, 2) > 0)[0]
            residuals[rows] = left = left - np.matvec(absorbed, np.vecmat(left, absorbed))
            for along, order in enumerate(orders):
                ranks = np.argsort(order[rows], axis=1, kind="stable")
                p_values[along, groups] = _smooth_trend_test(ranks, left, absorbed)
    for along, order in enumerate(orders):
        stats = SerialStats.of(batch, residuals, fitted, order)
        serial = _serial_correlation_test(stats, batch.sizes, poor)
        p_values[along] = np.fmin(p_values[along], serial)
    p_values[:-1][(batch.ranges[..., 0] == batch.ranges[..., 1]).T] = 1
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
    is an orthonormal basis of the Jacobian, whose span the fit has already taken up.
    """
    _, n, size = absorbed.shape
    count = min(_MOST_WAVES, (n - size) // 3)
    # The formula may already follow the slowest waves, so take those that it follows least.
    slowest = np.cos(np.pi * (np.arange(n) + 0.5) / n)[ranks]
    waves = chebvander(slowest, count + min(size, _MOST_WAVES) - 1)
    # The residuals are already orthogonal to the Jacobian, so only the waves need projecting.
    shared = absorbed.mT @ waves
    strengths, directions = np.linalg.eigh(waves.mT @ waves - shared.mT @ shared)
    parts = (residuals[:, None] @ waves @ directions)[:, 0, -count:] ** 2 / strengths[:, -count:]
    explained = np.where(strengths[:, -count:] > 1e-9 * n, parts, 0).sum(axis=1)
    share = np.minimum(explained / (residuals**2).sum(axis=1), 1)
    return special.betainc((n - size - count) / 2, count / 2, 1 - share)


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


def _pattern_flags(
    columns: Sequence[str], p_values: Array, along: Array, share: Array, drifts: Array
) -> Iterator[Flag]:
    """Yield a warning for each significant pattern, or a note if the residuals are tiny."""

    def make_finding(group: int) -> Finding:
        named = columns[along[group] : along[group] + 1]
        way = f"along {listed(named)}" if named else f"across {listed(columns)}"
        seen = f"The residuals follow a pattern {way}"
        if share[group] < _SLIGHT:
            message = (
                f"{seen}, though they are only {share[group]:.2%} of the data's spread. The "
                "formula is close but not exact, so take the errors as lower limits."
            )
            return note("slight_pattern", message, columns=named or columns)
        message = (
            f"{seen}: the formula misses part of the shape, or neighbouring rows share their "
            "noise, and the errors are too small. Look at the residuals (" + REPORT + "), and add "
            "what is missing."
        )
        if drifts[group]:
            message += " It looks like drift, which " + _AR1 + " allows for."
        return warning("residual_pattern", message, columns=named or columns)

    return flag_significant(p_values, _SIGNIFICANCE, make_finding)


def _fit_variance_function(
    residuals: Array, basis: Array, fitted: Array, root: Array
) -> tuple[Array, Array, Array]:
    """Choose among a few variance functions by restricted likelihood (REML), for groups of n rows.

    `basis` (groups, p, n) is (weighted Jacobian · `root`)ᵀ. Return each row's relative standard
    deviation (groups, n), each group's gain and its excess. The gain is twice the rise in
    restricted log-likelihood over constant variance. The excess is the largest factor by which
    assuming constant variance understates a standard error.
    """
    sizes = np.abs(fitted) / np.fmax(np.abs(fitted).max(axis=1, keepdims=True), 1e-300)
    # One lucky row where the curve is nearly nothing must not decide, nor a reading that is
    # zero by definition, as at the time of a dose.
    least = np.partition(sizes, _LOWEST, axis=1)[:, _LOWEST, None]
    usual = sizes.mean(axis=1, keepdims=True)
    sizes = np.where(residuals == 0, usual, np.maximum(sizes, least))
    unused, size = ~basis.any(axis=2), basis.shape[1]
    rank = size - unused.sum(axis=1)
    dof, whole = sizes.shape[1] - rank, np.concatenate([basis, residuals[:, None]], axis=1)
    noises = np.array([(floor + sizes) ** power for floor, power in _GROWTHS])
    products = np.array([whole * (1 / noise**2)[:, None] @ whole.mT for noise in noises])
    products[..., range(size), range(size)] += unused
    volume, both = (np.linalg.slogdet(m)[1] for m in (products[..., :size, :size], products))
    deviances = dof * (both - volume) + volume + 2 * np.log(noises).sum(axis=2)
    gains = np.nan_to_num(deviances[0] - deviances, posinf=0)
    best = np.where(gains.max(axis=0) > _LIKELIER, gains.argmax(axis=0), 0)
    noise = noises[best, np.arange(len(best))]
    # Compare the sandwich estimate of the errors with the one that assumes constant variance.
    even, uneven = products[0, :, :size, :size], basis * noise[:, None] ** 2 @ basis.mT
    even[:, range(size), range(size)] -= unused
    absorbed = rank * np.linalg.trace(uneven) / np.linalg.trace(even)
    claimed = np.sqrt((np.vecdot(noise, noise) - absorbed) / dof)
    unit = root / lengths(root)[..., None]
    ratios = np.sqrt(np.vecdot(unit @ uneven, unit) / np.vecdot(unit @ even, unit))
    return noise, gains.max(axis=0), np.fmax.reduce(ratios, axis=1, initial=0) / claimed


def check_heteroscedasticity(gain: Array, excess: Array) -> Iterator[Flag]:
    """Flag noise that grows with the curve, by a likelihood-ratio test against constant variance.

    `gain` and `excess` come from `_fit_variance_function`. The finding is a warning if a standard
    error is materially too small, and otherwise a note.
    """
    # The best of a few fixed alternatives passes a likelihood ratio about a tenth as often as
    # Markov's bound on one of them allows.
    p_values, material = 0.1 * np.exp(-gain / 2), excess > _MATERIAL
    advice = (
        "Use " + setting("loss", "auto") + ", which finds how, or give " + setting("sigma") + "."
    )

    def make_finding(group: int) -> Finding:
        return warning(
            "uneven_noise",
            "The residuals grow with the curve, so the errors are too small, by a factor of up to "
            f"{excess[group]:.1f}. " + advice,
        )

    yield from flag_significant(np.where(material, p_values, 1), _GROWTH_LEVEL, make_finding)
    message = "The residuals grow with the curve. The errors hold, but the bands do not. " + advice
    harmless = note("uneven_noise", message)
    yield from flag_significant(np.where(material, 1, p_values), _GROWTH_LEVEL, harmless)
