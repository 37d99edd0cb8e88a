"""The covariance of a fit's noise, chosen by restricted likelihood (REML) on the linearised curve.

The variance may follow the curve's size. A share of the noise may be common to the replicates at
one place, and drift from place to place as a first-order autoregression. A Kalman filter whitens
such noise in one pass, so each candidate costs time in proportion to the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.compiling import kernel, optimise_for_size
from steadfit.core.types import Array

#: How a row follows the one before it in a series.
SAME_PLACE, NEXT_PLACE, NEW_SERIES = 0, 1, 2
#: The variance is linear in the curve's size, as for counts, or in its square.
POWERS = np.array([1.0, 2.0])

# What a parameter must take off the deviance. Even noise pays the first price by chance in about
# one fit of 60. The second is for a refinement of what was found, and for noise that shrinks.
PRICE, _SECOND_PRICE = 4.5, 3.0
# The columns of a candidate: its place in `POWERS`, the log of the ratio of the variances at the
# curve's top and bottom, the logit of the common share, and the log of the drift's length.
_POWER, _RATIO, _SHARE, _LENGTH = range(4)
EVEN = np.array([0, 0, -np.inf, -np.inf])
# These coarse grids are refined by halving their steps. A larger ratio would be lost to rounding.
_RATIO_STEP = 3.0
_VARIANCE_GRID = np.array(list(product(range(len(POWERS)), np.arange(-4.5, 22, _RATIO_STEP))))
_LOGIT_SHARES, _SHARE_STEP = np.array([-3.5, -1.5, 0.5, 2.5, 4.5, np.inf]), 2.0
_SHORTEST, _LENGTH_STEP, _HALVINGS = -0.5, 1.0, 3
_SLIGHT = 0.3  # A smaller log ratio of variances moves no interval's coverage by a point.
_AS_LIKELY = 6.0  # A deviance within this of the best is not ruled out at the 1% level.
_FEWEST_LENGTHS = 6  # A drift that the places span fewer times cannot be told from the curve.


class NoiseCovariance(NamedTuple):
    """The noise that was found in each group. All zeros stand for even, independent noise."""

    #: The variance is linear in this power of the curve's size, and changes by the factor `ratio`
    #: between the sizes `low` and `high`. Its mean over the fitted rows is `mean` times the first.
    power: Array
    ratio: Array
    low: Array
    high: Array
    mean: Array
    #: The share of the variance that replicates have in common.
    share: Array
    #: The correlation of that common part from one place to the next.
    autocorrelation: Array
    #: The noise's standard deviation over the given sigma, if it was found to be larger.
    excess: Array

    @classmethod
    def even(cls, count: int) -> Self:
        return cls(*np.zeros((len(cls._fields), count)))

    @np.errstate(all="ignore")
    def relative_variance(self, sizes: Array) -> Array:
        """Return the variance where the curve has these sizes, over the fitted rows' mean variance.

        Beyond the sizes that were fitted, it does not fall below the least that was seen.
        """
        rise = rise_of(sizes, self.low, self.high, self.power)
        variance = np.maximum(1 + (self.ratio - 1) * rise, np.minimum(self.ratio, 1))
        return np.where(self.power > 0, variance / self.mean, 1)


def rise_of(sizes: Array, low: Array, high: Array, power: Array) -> Array:
    """Return a power of the sizes, on a scale that is 0 up to `low` and 1 at `high`."""
    floor = (low / high) ** power
    return np.maximum((sizes / high) ** power - floor, 0) / (1 - floor)


@dataclass(frozen=True)
class LinearisedFit:
    """Some groups' fits as linear models, with their rows in the order in which noise may drift."""

    #: The weighted Jacobian in an orthonormal basis, and last the weighted residual: (n, p + 1).
    rows: Array
    rises: Array  # (powers, n): `rise_of` each row, for each of `POWERS`
    order: Array  # (n,)
    links: Array  # (n,): how each row in that order follows the one before
    spans: Array  # (groups, 2): each group's first row and end
    #: Whether the groups have one noise, as in a fit with shared parameters.
    is_pooled: bool = False

    def take(self, groups: Array) -> Self:
        own = self.rows, self.rises, self.order, self.links
        return type(self)(*own, self.spans[groups], self.is_pooled)

    @cached_property
    def n_places(self) -> Array:
        counts = np.append(0, np.cumsum(self.links != SAME_PLACE))
        return counts[self.spans[:, 1]] - counts[self.spans[:, 0]]

    @cached_property
    def longest(self) -> Array:
        """The log of the longest drift that each group's places can show."""
        places = np.full(len(self.spans), self.n_places.max()) if self.is_pooled else self.n_places
        return np.log(np.maximum(places / _FEWEST_LENGTHS, 1))

    def evaluate(self, candidates: Array) -> tuple[Array, Array]:
        """Return the restricted deviance and the variance (groups, k) of candidates (groups, k, 4).

        The variance is that of a row at the bottom of the curve.
        """
        out = self.whitened_sums(natural(candidates))
        volume, squares, dof = out.sum(1, keepdims=True) + 0 * out if self.is_pooled else out
        deviance = volume + dof * np.log(squares / dof)
        return np.where(np.isfinite(deviance), deviance, np.inf), squares / dof

    def whitened_sums(self, noises: Array) -> Array:
        """Return the `_whitened_sums` (3, groups, k) of `natural` candidates (groups, k, 4)."""
        out = np.empty((3, *noises.shape[:2]))
        _whitened_sums(*self._arguments(noises), out)
        return out

    def meat(self, chosen: Array) -> tuple[Array, Array]:
        """Return the sandwich's middle, BᵀVB (groups, p, p), for the basis B and the noise V.

        Also return the design effect: the factor by which correlation raises a mean's variance.
        """
        size = self.rows.shape[1]
        out = np.zeros((len(chosen), size, size))
        _correlated_products(*self._arguments(natural(chosen[:, None])), out)
        out += out.mT
        return out[:, :-1, :-1], out[:, -1, -1] / np.diff(self.spans)[:, 0]

    def _arguments(self, noises: Array) -> tuple[Array, ...]:
        return self.rows, self.rises, self.order, self.links, self.spans, noises


def natural(candidates: Array) -> Array:
    """Return candidates (..., 4) as the power's place, the ratio, the share and the correlation."""
    values = np.array(candidates, order="C")
    values[..., _RATIO] = np.exp(candidates[..., _RATIO])
    values[..., _SHARE] = special.expit(candidates[..., _SHARE])
    values[..., _LENGTH] = np.exp(-np.exp(-candidates[..., _LENGTH]))
    return values


def _price_of(candidates: Array) -> Array:
    """Return the penalty on the deviance of candidates (..., 4), for their parameters."""
    ratio, share, length = (candidates[..., column] for column in (_RATIO, _SHARE, _LENGTH))
    firsts = 1.0 * (ratio != 0) + (share > -np.inf)
    seconds = 1.0 * (ratio < 0) + (np.isfinite(share) & np.isfinite(length))
    is_slight = (ratio != 0) & (np.abs(ratio) < _SLIGHT)
    return np.where(is_slight, np.inf, PRICE * firsts + _SECOND_PRICE * seconds)


def choose_noise(layouts: Sequence[LinearisedFit], correlated: Array) -> tuple[Array, Array]:
    """Return each group's likeliest noise (groups, 4), and the number of the layout that it is for.

    The `layouts` have the same rows in different orders. `correlated` (layouts, groups) marks where
    a correlation is worth looking for.
    """
    chosen = np.tile(EVEN, (correlated.shape[1], 1))
    if layouts[0].is_pooled and not correlated.any() and _is_clearly_even(layouts[0]):
        return chosen, np.zeros(len(chosen), np.intp)
    chosen, least = _choose_variance_function(layouts[0], chosen)
    numbers = np.zeros(len(chosen), np.intp)
    for number, layout in enumerate(layouts):
        if len(groups := correlated[number].nonzero()[0]):
            found = _choose_correlation(layout.take(groups), chosen[groups])[0]
            groups, found = (one[found[:, _SHARE] > -np.inf] for one in (groups, found))
        if len(groups):
            # Noise that drifts can pass for uneven noise, or hide it.
            found, score = _choose_variance_function(layout.take(groups), found)
            score += 2 * math.log(len(layouts))  # The best of several orders gains more by chance.
            groups, found, score = (one[score < least[groups]] for one in (groups, found, score))
            chosen[groups], least[groups], numbers[groups] = found, score, number
    return chosen, numbers


def is_even(chosen: Array) -> Array:
    """Return which candidates (groups, 4) are even, independent noise."""
    return (chosen[:, _RATIO] == 0) & (chosen[:, _SHARE] == -np.inf)


def _is_clearly_even(fit: LinearisedFit) -> bool:
    """Return whether a score test clears pooled noise of every variance function.

    The deviance is taken for a parabola about even noise, if there are rows enough to curve it.
    """
    candidates = np.tile(EVEN, (len(fit.spans), 1 + 2 * len(POWERS), 1))
    candidates[:, 1:, [_POWER, _RATIO]] = list(product(range(len(POWERS)), (-_SLIGHT, _SLIGHT)))
    deviances = fit.evaluate(candidates)[0][0]
    below, above = (deviances[1:] - deviances[0]).reshape(-1, 2).T
    curvature = above + below
    return bool(((curvature > 1) & ((above - below) ** 2 < 8 * curvature * _SECOND_PRICE)).all())


def _choose_variance_function(fit: LinearisedFit, chosen: Array) -> tuple[Array, Array]:
    return _search(fit, chosen, [_POWER, _RATIO], _VARIANCE_GRID, np.array([[0, _RATIO_STEP]]))


def _choose_correlation(fit: LinearisedFit, chosen: Array) -> tuple[Array, Array]:
    lengths = np.arange(_SHORTEST, fit.longest.max() + _LENGTH_STEP, _LENGTH_STEP)
    grid = np.array(list(product(_LOGIT_SHARES, [-np.inf, *lengths])))
    steps = np.array([(1, 0), (0, 1), (1, -1)]) * [_SHARE_STEP, _LENGTH_STEP]
    return _search(fit, chosen, [_SHARE, _LENGTH], grid, steps)


def slow_drift_fits(fit: LinearisedFit, chosen: Array) -> Array:
    """Return whether a drift too slow to tell from the curve is about as likely as `chosen`.

    It must also be clearly likelier than no drift, as a few places rule out neither.
    """
    candidates = chosen[:, None].repeat(2 * len(_LOGIT_SHARES) + 1, axis=1)
    candidates[:, 1:, _SHARE] = _LOGIT_SHARES.repeat(2)
    candidates[:, 1::2, _LENGTH], candidates[:, 2::2, _LENGTH] = fit.longest[:, None], -np.inf
    deviances = fit.evaluate(candidates)[0]
    own, slow = deviances[:, 0], deviances[:, 1::2].min(axis=1)
    none = np.where(chosen[:, _LENGTH] == -np.inf, own, deviances[:, 2::2].min(axis=1))
    return (slow < own + _AS_LIKELY) & (slow < none - PRICE)


def _search(
    fit: LinearisedFit, chosen: Array, columns: list[int], grid: Array, steps: Array
) -> tuple[Array, Array]:
    """Minimise the penalised deviance over two `columns`, by a grid and then a pattern search.

    Return `chosen` (groups, 4) with those columns changed, and that deviance. Where the best values
    are not worth their price, the columns get those of even noise.
    """
    groups = np.arange(len(chosen))

    def best_of(values: Array) -> tuple[Array, Array]:
        candidates = chosen[:, None].repeat(values.shape[-2], axis=1)
        candidates[..., columns] = values
        candidates[..., _LENGTH] = np.minimum(candidates[..., _LENGTH], fit.longest[:, None])
        scores = fit.evaluate(candidates)[0] + _price_of(candidates)
        return candidates[groups, scores.argmin(axis=1)], scores.min(axis=1)

    (even, to_beat), (best, score) = best_of(EVEN[None, columns]), best_of(grid)
    moves = np.concatenate([0 * steps[:1], steps, -steps])
    for halving in range(1, _HALVINGS + 1):
        best, score = best_of(best[:, None, columns] + moves / 2**halving)
    return np.where((score < to_beat)[:, None], best, even), np.minimum(score, to_beat)


@kernel
def _whitened_sums(
    rows: Array, rises: Array, order: Array, links: Array, spans: Array, noises: Array, out: Array
) -> None:
    """Whiten each group's rows by a Kalman filter, under each of its `noises` (groups, k, 4).

    `out` (3, groups, k) gets log |V| + log |BᵀV⁻¹B|, the generalised residual sum of squares, and
    its degrees of freedom.
    """
    optimise_for_size()
    size = rows.shape[1]
    state, innovation, products = np.empty(size), np.empty(size), np.empty((size, size))
    for group in range(len(spans)):
        for k in range(noises.shape[1]):
            power, ratio = int(noises[group, k, _POWER]), noises[group, k, _RATIO]
            share, correlation = noises[group, k, _SHARE], noises[group, k, _LENGTH]
            for a in range(size):
                state[a] = 0.0
                for b in range(a + 1):
                    products[a, b] = 0.0
            volume, running, doubt = 0.0, 1.0, 0.0
            for at in range(spans[group, 0], spans[group, 1]):
                row, link = order[at], links[at]
                phi = 1.0 if link == SAME_PLACE else correlation if link == NEXT_PLACE else 0.0
                doubt = phi * phi * doubt + share * (1 - phi * phi)
                variance, total = 1 + (ratio - 1) * rises[power, row], doubt + 1 - share
                shrink, precision = 1 / np.sqrt(variance), 1 / total
                for a in range(size):
                    innovation[a] = rows[row, a] * shrink - phi * state[a]
                    state[a] = phi * state[a] + doubt * precision * innovation[a]
                    for b in range(a + 1):
                        products[a, b] += innovation[a] * precision * innovation[b]
                doubt -= doubt * doubt * precision
                running *= variance * total  # A logarithm for each row would double the time.
                if not 1e-200 < running < 1e200:
                    volume, running = volume + np.log(running), 1.0
            dof = spans[group, 1] - spans[group, 0]
            for a in range(size - 1):
                pivot = products[a, a]
                if pivot != 0:
                    volume, dof = volume + np.log(pivot), dof - 1
                    for b in range(a + 1, size):
                        for c in range(a + 1, b + 1):
                            products[b, c] -= products[b, a] * products[c, a] / pivot
            out[0, group, k], out[2, group, k] = volume + np.log(running), dof
            out[1, group, k] = products[size - 1, size - 1]


@kernel
def _correlated_products(
    rows: Array, rises: Array, order: Array, links: Array, spans: Array, noises: Array, out: Array
) -> None:
    """Add to `out` (groups, p + 1, p + 1) a matrix that, plus its transpose, is BᵀVB.

    The last column is taken to be ones, with no variance function, so it gives the sum of all the
    correlations.
    """
    optimise_for_size()
    size = rows.shape[1]
    earlier, own = np.empty(size), np.empty(size)
    for group in range(len(spans)):
        power, ratio = int(noises[group, 0, _POWER]), noises[group, 0, _RATIO]
        share, correlation = noises[group, 0, _SHARE], noises[group, 0, _LENGTH]
        for at in range(spans[group, 0], spans[group, 1]):
            row, link = order[at], links[at]
            phi = 1.0 if link == SAME_PLACE else correlation
            deviation = math.sqrt(1 + (ratio - 1) * rises[power, row])
            for a in range(size):
                earlier[a] = 0.0 if link == NEW_SERIES else phi * (earlier[a] + own[a])
                own[a] = rows[row, a] * deviation if a < size - 1 else 1.0
            for a in range(size):
                for b in range(size):
                    out[group, a, b] += own[a] * (own[b] / 2 + share * earlier[b])
