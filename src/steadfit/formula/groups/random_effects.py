"""A mixed fit with no start: where it begins, and how it climbs its likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.groups.laplace import (
    CLOSE_ENOUGH,
    SETTLED_GAIN,
    Bowls,
    Marginal,
    Modes,
    Variation,
)
from steadfit.formula.groups.shared import one_curve, sampled
from steadfit.formula.search.equivalents import Equivalents
from steadfit.formula.search.strategy import find_minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.records import of_groups, patched
from steadfit.formula.solvers.residuals import Residuals, typical
from steadfit.formula.specification import Specification

_PILOTS, _STEPS = 16, 300
_POOR = 4  # Times the pilots' variance: a group that fits no better may be in another minimum.
_WELL_SET = 3  # Rows for each parameter, above which the pilots' own fits can be trusted.
_TRIAL_STEPS = 4  # After which two ways to assign like terms are compared.
_TIE, _DEVIANCE = 0.1, attrgetter("deviance")


class MixedFit(NamedTuple):
    modes: Modes
    variance: float
    residuals: Residuals
    converged: bool


class _Beginning(NamedTuple):
    marginal: Marginal
    modes: Modes

    @property
    def deviance(self) -> float:
        """The units of the groups' own parameters differ from try to try, and must not count."""
        units = self.marginal.units[self.marginal.variation.own]
        in_units = 2 * len(self.modes.penalty) * np.log(units).sum()
        return float(self.marginal.deviance(self.modes) - in_units)

    def advanced(self) -> "_Beginning":
        modes = self.modes
        for _ in range(_TRIAL_STEPS):
            modes = self.marginal.improved(modes)[0]
        return self._replace(modes=modes)


def fit_mixed(
    spec: Specification, problem: LeastSquares, variation: Variation, seed: int
) -> MixedFit:
    """Another loss than least squares is reweighted at each group's own curve."""
    marginal, modes = _best_beginning(spec, problem, variation, seed)
    is_plain, curve, gain = spec.loss.is_plain, problem.curve, np.inf
    for _ in range(_STEPS):
        if not is_plain:
            marginal, modes = _reweighted(spec, problem, marginal, modes)
        before, promised = modes, gain
        modes, gain = marginal.improved(modes)
        is_steady = max(gain, promised) < SETTLED_GAIN or abs(gain - promised) < 0.1 * gain
        if modes is before and (is_plain or is_steady):
            break
    params = np.clip(variation.params(modes.bowls.values), curve.lower, curve.upper)
    variance, trial = marginal.variance(modes), problem.trial(params)
    loss = spec.loss.in_a_population(trial, variance)[0]
    return MixedFit(modes, variance, Residuals(problem, loss, trial), gain < CLOSE_ENOUGH)


def _reweighted(
    spec: Specification, problem: LeastSquares, marginal: Marginal, modes: Modes
) -> tuple[Marginal, Modes]:
    variation, variance = marginal.variation, marginal.variance(modes)
    trial = problem.trial(variation.params(modes.bowls.values))
    loss, excess, n_rows = spec.loss.in_a_population(trial, variance)
    n_rows -= variation.own.sum() * len(problem.batch)
    working = problem.on(loss.working(trial))
    marginal = replace(marginal, problem=working, n_rows=marginal.n_rows and n_rows, excess=excess)
    bowls = marginal.bowls(modes.bowls.values)
    return marginal, marginal.modes(modes.mean, modes.ratios, bowls, variance)


def _best_beginning(
    spec: Specification, problem: LeastSquares, variation: Variation, seed: int
) -> _Beginning:
    """From the middle of a few groups' own fits or, for small groups, one curve through all.

    Terms that can change places in one curve cannot here, if only one of them varies.
    """
    batch, size = problem.batch, len(spec.start)
    n_rows = None if spec.variance_known else batch.n_rows - variation.own.sum() * len(batch)
    working = problem.on(spec.loss.first_working(batch))
    marginal = Marginal(working, variation, np.ones(size), n_rows)
    offers, exchanged, poor = np.empty((0, size)), list[Array](), 0.0
    if len(large := np.flatnonzero(batch.sizes > size)):
        chosen = large[:: len(large) // _PILOTS + 1]
        own, pilots = problem.take(chosen), working.take(chosen)
        offers = find_minima(spec, sampled(own, seed), own, seed, True).fits.params
        poor = _POOR * typical(pilots.measure(offers).cost / (pilots.batch.sizes - size))
        exchanged = [] if spec.has_start else [*_exchanges(pilots, offers)]
    means = [_middle(offers)] if len(offers) else []
    if np.median(batch.sizes) <= _WELL_SET * size or poor == np.inf or not means:
        means += one_curve(spec, problem, seed)
    tries = [
        _begun(marginal, mean, offers, poor)
        for mean in means or [np.nan_to_num(spec.start, nan=1.0)]
    ]
    best = min(tries, key=_DEVIANCE)
    if best.deviance == np.inf:
        raise SteadfitError(
            "No population was found for which the formula is finite in every group. Give a "
            "`start=`, or fit without `random=`."
        )
    rivals = [best]
    for others in exchanged:
        other = _begun(marginal, _middle(others), others, poor)
        # An exchange between parameters that vary alike changes only the names.
        if all(_TIE < abs(other.deviance - one.deviance) < np.inf for one in rivals):
            rivals.append(other)
    if len(rivals) == 1:
        return best
    best, *rivals = (one.advanced() for one in rivals)
    return min(
        [best, *(one for one in rivals if one.deviance < best.deviance - _TIE)], key=_DEVIANCE
    )


def _exchanges(pilots: LeastSquares, offers: Array) -> Iterator[Array]:
    solved = pilots.solve(offers)
    for _, groups, moved in Equivalents.of(pilots).alternatives(solved.params, solved.cost):
        if 2 * len(groups) >= len(offers):
            yield moved


def _middle(offers: Array) -> Array:
    return np.quantile(offers, 0.5, axis=0, method="lower")


def _begun(marginal: Marginal, params: Array, offers: Array, poor: float) -> _Beginning:
    """A group whose mean square stays above `poor` is offered each pilot's values."""
    variation, sizes = marginal.variation, marginal.problem.batch.sizes
    mean = variation.values(params)
    bowls = marginal.bowls(np.tile(mean, (len(sizes), 1)))
    stiffness = np.einsum("gii->i", bowls.curvature) / len(sizes) + 1e-300
    variance = 1.0 if marginal.n_rows is None else typical(bowls.cost / sizes)
    marginal = replace(marginal, units=stiffness**-0.5)

    def near(bowls: Bowls) -> Modes:
        """With a spread that the rows can overrule, and that reaches the groups' starts."""
        reach = np.median((bowls.values - mean) ** 2, axis=0) / variance
        ratios = np.maximum(100 / stiffness, reach) * variation.random
        return marginal.modes(mean, ratios, bowls, variance)

    modes = near(bowls)
    bowls, astray = modes.bowls, np.flatnonzero(~(modes.bowls.cost < poor * sizes))
    others = np.where(variation.shared, mean, variation.values(offers))
    for values in others[np.isfinite(others).all(axis=1)] if len(astray) else ():
        offered = marginal.bowls(np.tile(values, (len(astray), 1)), astray)
        # An offer must do clearly better, as it may be a poorly determined group's.
        if len(better := np.flatnonzero(offered.cost < bowls.cost[astray] / 2)):
            bowls = patched(astray[better], bowls, of_groups(offered, better))
    return _Beginning(marginal, modes if bowls is modes.bowls else near(bowls))
