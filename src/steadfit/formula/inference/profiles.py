"""Profile-likelihood intervals: how far a quantity can move while the parameters are refitted."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from steadfit.core.budget import UNLIMITED, Budget
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve, TapeCurve
from steadfit.formula.inference.covariance import Uncertainty, lengths
from steadfit.formula.language.expression import ZERO, Node, column, operands, parameter
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.solvers.irls import Minima, reweighted_least_squares
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.penalised import minimise_penalised
from steadfit.formula.solvers.residuals import Residuals

# Ends are sought in half-widths of the linear interval, each try at most this much further out.
_GROWTH, _FARTHEST = 2.5, 1000
# Beyond `_FAR` half-widths, a profile is flat if a step gains under `_LEVEL` of the rise left.
_FAR, _LEVEL = 4, 0.01
_ACCURACY = 1e-5  # An end is found to within this share of the quantile.
# Each refit of rate equations with more parameters than this is dear, so two digits must do.
_FEW_PARAMETERS, _ROUGH_ACCURACY = 4, 0.01
# Their ends are bracketed as if at least so many half-widths out. A score beyond this is a jump.
_NEAREST, _JUMP = 0.3, 0.25
_TRIES = 60
_FACTORS = "mul", "div", "where"  # The last chooses among the levels of a treatment.
# A penalty's weight, against the data's own. A stiffer one would slow the solver on a curved path.
_STIFFNESS = 10.0
_STEPS, _REWEIGHTINGS = 50, 100
_SETTLED = 1e-6  # A refit has ended when a step gains less than this many variances.


class Target(Protocol):
    """What is profiled: a parameter, or an expression of the parameters."""

    #: The least and greatest value that it may take.
    bounds: tuple[float, float]

    def at(self, params: Array) -> tuple[Array, Array]:
        """Return its values (m,) and gradients (m, p) at the parameters (m, p)."""

    def refit(self, fit: Residuals, groups: Array, starts: Array, values: Array) -> Array:
        """Return the best parameters of these groups among those that give it these `values`."""


class ProfileLikelihood:
    """The profile likelihood of a batch of fits. `shared` (p,) parameters are not moved.

    One quantity is held at a trial value and the parameters are fitted again. Its interval ends
    where the cost has risen by t² residual variances, or the deviance by t². Where the errors are a
    sandwich's, t² is scaled by the quantity's variance over its textbook variance.

    A loss that is a likelihood is profiled as it is. Any other loss is profiled as weighted least
    squares, with the IRLS weights held at their values in the fit.

    Once the `budget` has run out, `OutOfTime` is raised, as hurried refits would give false ends.
    """

    def __init__(
        self, fit: Residuals, uncertainty: Uncertainty, shared: Array, budget: Budget = UNLIMITED
    ) -> None:
        objective = (fit.problem, fit.loss) if fit.loss.is_likelihood else (fit.working, SQUARED)
        self.fit = fit = Residuals.at(*objective, fit.params)
        self.uncertainty, self.shared, self.budget = uncertainty, shared, budget
        self.least_cost = fit.cost if fit.loss.is_plain else fit.loss.deviance(fit.likelihood, True)

    def interval(self, node: Node, level: float) -> Array:
        """Return the intervals (groups, 2) of a parameter or of an expression of parameters.

        An end that the data leaves open is ±inf or a bound.
        """
        curve, groups = self.fit.problem.curve, np.arange(len(self.fit.params))
        target: Target
        if node.op == "parameter":
            target = self._parameter(curve.parameters.index(node.name))
        else:
            target = _Expression(curve, node, self.fit.params, self.uncertainty)
        ends = self._interval(target, groups, level, True)
        return np.exp(ends) if isinstance(target, _Logarithm) else ends

    def _parameter(self, index: int) -> "_Parameter":
        curve = self.fit.problem.curve
        logged = (node.args[0] for node in curve.nodes if node.op == "log")
        factors = curve.among([leaf.name for one in logged for leaf in operands(one, _FACTORS)])
        is_factor = self.fit.loss.is_life and factors[index] and self.fit.params[:, index].min() > 0
        return (_Logarithm if is_factor else _Parameter)(curve, index, self.shared)

    def is_open(self, index: int, groups: Array, level: float) -> Array:
        """Return whether a parameter's interval is unbounded, which is quicker than finding it."""
        target, curve = self._parameter(index), self.fit.problem.curve
        if np.isfinite([curve.lower[index], curve.upper[index]]).all():
            return np.zeros(len(groups), bool)
        return np.any(np.isinf(self._interval(target, groups, level, False)), axis=1)

    @np.errstate(all="ignore")
    def _interval(self, target: Target, groups: Array, level: float, exact: bool) -> Array:
        uncertainty, (value, slopes) = self.uncertainty, target.at(self.fit.params)
        half = uncertainty.quantile(level) * uncertainty.delta_method(slopes)
        ends = (value[:, None] + np.outer(half, [-1, 1]))[groups]
        loadings = np.vecmat(slopes, uncertainty.textbook_root)
        textbook = lengths(loadings)
        # This is the quantile, scaled by how far the cost's curvature misjudges the error.
        t = half / textbook
        # This is how the parameters follow a move of one half-width, to first order.
        direction = np.matvec(uncertainty.textbook_root, loadings / textbook[:, None])
        direction *= t[:, None] * ~self.shared
        # Rounding would swamp the rise in cost of a fit that is all but exact.
        inexact = 1e6 * self.fit.problem.rounding_cost < uncertainty.variance
        chosen = np.flatnonzero((inexact & np.isfinite(half) & (half > 0))[groups])
        own = groups[chosen]
        for side, sign in enumerate((-1, 1)) if len(own) else ():
            line = value[own], sign * half[own], sign * direction[own]
            ends[chosen, side] = self._ends(target, own, *line, t[own], exact)
        return np.where(np.isinf(ends), target.bounds, ends)

    def _ends(
        self,
        target: Target,
        groups: Array,
        value: Array,
        half: Array,
        direction: Array,
        t: Array,
        exact: bool,
    ) -> Array:
        """Return one end of each group's interval, by the secant method.

        The method is applied to the square root of the rise in cost, which is nearly linear. `half`
        is the Wald interval's half-width, whose sign picks the end, and `t` is that root's value at
        the end. Unless `exact`, the search stops at any point beyond the end, which shows that it
        is finite.
        """
        bound = target.bounds[int(half[0] > 0)]
        limit = np.minimum((bound - value) / half, _FARTHEST)
        ends, active = np.full(len(groups), bound), np.arange(len(groups))
        best, inner = self.fit.params[groups], np.zeros(len(groups))
        outer = np.full(len(groups), np.inf)
        last, last_score, reach = inner.copy(), inner - 1, np.minimum(1.0 if exact else 1.5, limit)
        curve = self.fit.problem.curve
        accuracy, nearest = (_ROUGH_ACCURACY, _NEAREST) if _is_dear(curve) else (_ACCURACY, 0)
        for _ in range(_TRIES):
            starts = best[active] + direction[active] * (reach - inner[active])[:, None]
            if _is_dear(curve):  # A straight line soon leaves their curved valleys.
                starts = best[active] * np.clip(np.nan_to_num(starts / best[active]), 0.5, 2)
            aim = value[active] + reach * half[active]
            params, rise = self._rise(target, groups[active], starts, best[active], aim, t[active])
            score = np.fmin(np.sqrt(np.maximum(rise, 0)) / t[active], 3) - 1
            inside = score < 0
            best[active[inside]], inner[active[inside]] = params[inside], reach[inside]
            outer[active[~inside]] = reach[~inside]
            low, high = inner[active], outer[active]
            secant = reach - score * (reach - last) / (score - last_score)
            otherwise = np.where(np.isinf(high), np.inf, (low + high) / 2)
            further = np.where((low < secant) & (secant < high), secant, otherwise)
            farthest = np.minimum(_GROWTH * np.where(np.isinf(high), reach, high), limit[active])
            further = np.minimum(further, farthest)
            is_far = (reach >= _FAR) & (reach > 2 * last)
            is_flat = is_far & (abs(score - last_score) < -_LEVEL * score)
            is_open = inside & np.isinf(high) & (is_flat | (reach >= limit[active]))
            # An expression may stop short of its aim, at a limit of its own or at a bound.
            place = target.at(params)[0]
            has_followed = (place - value[active]) / half[active] > reach / 2
            ends[active] = np.where(is_open & (has_followed | np.isfinite(bound)), bound, place)
            is_bracketed = high - low <= accuracy * np.maximum(low, nearest)
            if curve.has_history:  # A jump in their profile is a refit that failed, and no end.
                jumped = active[is_bracketed & (np.abs(score) > _JUMP) & (high < 1)]
                ends[jumped] = (value + half * np.minimum(limit, 1))[jumped]
            # The profile of a divisor, such as a volume, may stay low all the way to its pole.
            zero = -value[active] / half[active]
            ends[active[is_bracketed & (low <= zero) & (zero <= high)]] = 0
            going = ~is_open & (np.abs(score) > accuracy) & ~is_bracketed
            going &= inside | exact
            last, last_score = reach[going], score[going]
            active, reach = active[going], further[going]
            if len(active) == 0:
                break
        return ends

    def _rise(
        self, target: Target, groups: Array, starts: Array, inside: Array, aim: Array, t: Array
    ) -> tuple[Array, Array]:
        """Refit with the target held at `aim`, and return the fits and their rise in deviance."""
        self.budget.check()
        params = target.refit(self.fit, groups, starts, aim)
        rise = self._excess(groups, params)
        # A first-order start can overshoot, so a fit well beyond the end is retried from `inside`.
        if len(again := np.flatnonzero(~(rise < 1.1 * t**2))):
            other = target.refit(self.fit, groups[again], inside[again], aim[again])
            other_rise = self._excess(groups[again], other)
            better = other_rise < rise[again]
            params[again[better]], rise[again[better]] = other[better], other_rise[better]
        return params, rise

    def _excess(self, groups: Array, params: Array) -> Array:
        """Return by how much the deviance at these parameters exceeds that of the fit."""
        fit, least = self.fit, self.least_cost[groups]
        if fit.loss.is_plain:
            cost = fit.problem.solve(params, groups, project=False, max_steps=0).cost
            return (cost - least) / self.uncertainty.variance[groups]
        moved = Residuals.at(fit.problem.take(groups), fit.loss, params)
        deviance = fit.loss.deviance(moved.likelihood, True)
        rise = np.where(np.isnan(deviance), np.inf, deviance) - least
        if fit.loss.is_known or fit.loss.counts or not fit.loss.censoring:
            return rise
        # A sandwich's t² is for a sum of squares. With its scale refitted, the deviance is n times
        # the logarithm of that, and might never rise so far.
        n_exact = moved.problem.batch.group_sum(fit.loss.is_exact(moved.problem.batch) * 1.0)
        is_sandwich = (self.uncertainty.root != self.uncertainty.textbook_root).any(axis=(1, 2))
        return np.where(is_sandwich[groups], n_exact * np.expm1(rise / n_exact), rise)


def _is_dear(curve: Curve) -> bool:
    return curve.has_history and len(curve.parameters) > _FEW_PARAMETERS


def linear_model_interval(
    curve: Curve, params: Array, uncertainty: Uncertainty, node: Node, level: float
) -> Array:
    """Return the profile intervals (groups, 2) of an expression of a linear model's parameters.

    For a ratio they are Fieller's. The cost is quadratic, so p rows with the same covariance stand
    in for the table.
    """
    names, size = curve.parameters, params.shape[1]
    stderr = lengths(uncertainty.root)
    scale = np.where(stderr > 0, stderr, np.inf)
    design = np.linalg.pinv(uncertainty.root / scale[..., None]) / scale[:, None]
    design *= np.sqrt(uncertainty.variance)[:, None, None]
    edges = size * np.arange(len(params) + 1)
    rows = Batch.of(design.reshape(-1, size).T, np.matvec(design, params).ravel(), None, edges)
    columns = [f"\0{name}" for name in names]
    terms = (parameter(name) * column(own) for name, own in zip(names, columns, strict=True))
    fit = Residuals.at(
        LeastSquares(TapeCurve(sum(terms, ZERO), names, columns), rows), SQUARED, params
    )
    uncertainty = replace(uncertainty, textbook_root=uncertainty.root)
    return ProfileLikelihood(fit, uncertainty, curve.among(())).interval(node, level)


class _Parameter:
    """One parameter, which the solver can hold at a value."""

    def __init__(self, curve: Curve, index: int, shared: Array) -> None:
        self.index, self.bounds = index, (curve.lower[index], curve.upper[index])
        self.own = np.arange(len(shared)) == index
        self.held = shared | self.own

    def at(self, params: Array) -> tuple[Array, Array]:
        return params[:, self.index], np.ones(params.shape) * self.own

    def refit(self, fit: Residuals, groups: Array, starts: Array, values: Array) -> Array:
        starts = np.where(self.own, values[:, None], starts)
        is_dear = _is_dear(fit.problem.curve)
        solved = fit.working.solve(
            starts, groups, held=self.held, tolerance=1e-6 if is_dear else 1e-10, explores=is_dear
        )
        if fit.loss.is_plain:
            return solved.params
        start = Minima.of(solved.params, solved.status)
        return reweighted_least_squares(fit.problem.take(groups), fit.loss, start, self.held).params


class _Logarithm(_Parameter):
    """The logarithm of a factor in a life, such as A in A·volts^n, whose interval spans decades."""

    @np.errstate(all="ignore")
    def __init__(self, curve: Curve, index: int, shared: Array) -> None:
        super().__init__(curve, index, shared)
        self.bounds = np.log(max(self.bounds[0], 0)), np.log(self.bounds[1])

    def at(self, params: Array) -> tuple[Array, Array]:
        values, slopes = super().at(params)
        return np.log(values), slopes / values[:, None]

    def refit(self, fit: Residuals, groups: Array, starts: Array, values: Array) -> Array:
        return super().refit(fit, groups, starts, np.exp(values))


class _Expression:
    """An expression of the parameters, which a quadratic penalty draws towards a value.

    It stops a little short of that value. But the penalty acts as a Lagrange multiplier does, so
    the fit lies exactly on the profile, at the value that it does reach.
    """

    bounds = -np.inf, np.inf

    def __init__(self, curve: Curve, node: Node, params: Array, uncertainty: Uncertainty) -> None:
        self.tape = TapeCurve(node, curve.parameters, (), given=curve.named(curve.given))
        self.variance, self.free = uncertainty.variance, ~curve.given
        stderr = lengths(np.vecmat(self.at(params)[1], uncertainty.textbook_root))
        with np.errstate(all="ignore"):
            self.weight = _STIFFNESS * np.sqrt(self.variance) / stderr

    def at(self, params: Array) -> tuple[Array, Array]:
        points = Batch.at(np.empty((0, len(params))), np.arange(len(params) + 1))
        found = self.tape.derivatives(params, points)
        return found[0], found[1:].T

    def refit(self, fit: Residuals, groups: Array, starts: Array, values: Array) -> Array:
        params = self._solve(fit.working.take(groups), groups, starts, values)
        for _ in range(0 if fit.loss.is_plain else _REWEIGHTINGS):
            working = Residuals.at(fit.problem.take(groups), fit.loss, params).working
            before, params = params, self._solve(working, groups, params, values)
            if np.array_equal(before, params):
                break
        return params

    def _solve(self, problem: LeastSquares, groups: Array, starts: Array, values: Array) -> Array:
        """Minimise the sum of squares and the penalty, by Levenberg–Marquardt within the bounds."""
        curve, weight, variance = problem.curve, self.weight[groups], self.variance[groups]

        def linearise(params: Array, own: Array) -> list[Array]:
            found = problem.measure(params, own)
            value, slopes = self.at(found.params)
            miss, slopes = weight[own] * (values[own] - value), weight[own, None] * slopes
            curvature = found.curvature + slopes[:, None] * slopes[..., None]
            gradient = found.gradient + slopes * miss[:, None]
            return [found.params, found.cost + miss**2, gradient, curvature]

        box, least_gain = np.array([curve.lower, curve.upper]), _SETTLED * variance
        return minimise_penalised(linearise, starts, box, self.free, least_gain, _STEPS)[0][0]
