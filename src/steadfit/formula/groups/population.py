"""The population of a mixed-effects model: its fixed effects and its variance components."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.checks.priors import CONFLICT_LEVEL, prior_conflict
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import Coupling
from steadfit.formula.groups.laplace import MixedEffectsFit
from steadfit.formula.groups.variance_components import correlations, square_root
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.fits import Fits, Quantity
from steadfit.formula.inference.goodness import Totals
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, evaluate, walk
from steadfit.formula.noise.life import NOISE_SCALE, is_positive
from steadfit.formula.noise.losses import Likelihood
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import assemble_groups, select_groups
from steadfit.formula.specification import Specification

_MOST_INFLATION = 1e11  # Beyond this variance inflation factor, the means are not determined.
_PRODUCTS = ("parameter", "mul", "div", "neg", "pow", "sqrt")
_DISTANT = 3  # Another branch lies this many standard errors away, in some parameter.
_NO_DOF = 0.5  # Fewer residual degrees of freedom, in all groups together, are none.
_NO_SPREAD = 1e-4  # A spread below this share of one group's standard error is none.
UNDETERMINED = warning(
    "confounded_parameters",
    "The population's values cannot be told apart within rounding error, so they may be wrong and "
    "have no errors. If a column lies far from zero, as a Unix time does, subtract a typical value "
    "from it. Otherwise fix a parameter, or simplify the formula.",
)


class PopulationResult(NamedTuple):
    """What a summary or a paper's table says of a population."""

    #: The typical values of the random and shared parameters, and what is derived from them.
    estimates: dict[str, Quantity]
    derived: dict[str, Quantity]
    #: Each random parameter's standard deviation between groups: in the logarithm, for the `logs`.
    between: dict[str, float]
    logs: list[str]
    #: The correlations between groups, and whether they were estimated or taken as zero.
    correlation: pd.DataFrame
    is_correlated: bool
    noise: dict[str, Any]
    #: These are NaN if each group has a parameter of its own.
    loglik: float
    aic: float


@dataclass(frozen=True)
class Population:
    """A mixed model's estimates (p,) for the population: fixed effects and spreads between groups.

    A parameter that is neither random nor shared gets the median and the standard deviation of the
    groups' values.
    """

    params: Array
    #: Their covariance is root·rootᵀ.
    root: Array
    #: The standard deviation between groups: of the logarithm, for a log-normal parameter.
    between: Array
    #: The correlations (p, p) between groups, and whether they were estimated or taken as zero.
    correlation: Array
    is_correlated: bool
    dof: Array
    #: Minus twice the log-likelihood, or NaN if each group has a parameter of its own.
    deviance: float

    @classmethod
    def of(cls, spec: Specification, fit: MixedEffectsFit, roles: ParameterRoles) -> Self:
        """Return the fixed effects with their covariance, the spreads and the deviance of a fit."""
        modes, own, at_fit, design = fit.modes, roles.own, fit.residuals, fit.marginal.design
        root, inflation = covariance_roots(fit.marginal.information(modes)[None], ~own[None])
        params = np.where(own, np.median(at_fit.params, axis=0), roles.params(modes.mean))
        root = roles.slopes(params)[:, None] * root[0] * np.sqrt(fit.variance)
        covariance = design @ modes.variance_ratios @ design.T * fit.variance
        between = np.where(own, at_fit.params.std(axis=0), np.sqrt(np.diag(covariance).clip(0)))
        count, n_rows = len(at_fit.params), at_fit.problem.batch.n_rows
        within = max(n_rows - count * modes.scale.shape[1], count - 1)
        dof = np.where(between > 0, count - 1.0, within)
        for name, treatment in spec.equation.indexed.items():
            first, *others = treatment.names(name)
            if treatment.between_groups and first in spec.contrasts.values():
                # Only the groups' scatter bears on their levels, as in a t-test of two samples.
                contrasts = [key for key, base in spec.contrasts.items() if base == first]
                dof[spec.curve.among([first, *contrasts])] = max(count - 1 - len(others), 1)
        deviance = marginal_deviance(spec, fit) - fit.marginal.prior_at(modes)[0]
        deviance = math.nan if own.any() else deviance
        root = root if inflation[0] < _MOST_INFLATION else root * np.nan
        is_correlated = fit.marginal.is_correlated
        return cls(params, root, between, correlations(covariance), is_correlated, dof, deviance)

    @np.errstate(all="ignore")
    def quantity(
        self, curve: Curve, roles: ParameterRoles, node: Node, level: float, fits: Fits
    ) -> Quantity:
        """Return an expression of the population's values, with its error by the delta method.

        It may hold the noise's scale, which all the groups' `fits` share. The interval is symmetric
        in the logarithm for a product or ratio of log-normal parameters.
        """
        named, used = curve.by_name(self.params[None]), curve.among(node.parameters)
        nodes, first = (
            (node, *gradient(node, [NOISE_SCALE, *curve.named(used)])),
            fits.fitted.argmax(),
        )
        scale = {NOISE_SCALE.name: fits.quality.noise[first]}
        value, by_scale, *slopes = (np.asarray(evaluate(one, named, scale)).item() for one in nodes)
        stderr = float(lengths(np.array([slopes]) @ self.root[used])[0])
        if node.varies:  # It is a life or a shape, and so holds the noise's scale.
            with_scale = np.dot(slopes, np.nanmean(fits.scale_covariance, axis=0)[:-1][used])
            stderr = float(fits.with_scale_error(stderr, with_scale, by_scale, first))
        dof = self.dof[used].min(initial=np.inf)
        reach = special.stdtrit(dof, (1 + level) / 2) * stderr * np.array([-1, 1])
        is_product = all(one.op in _PRODUCTS for one in walk([node]) if one.parameters)
        is_factor = is_positive(node) if node.varies else is_product and roles.logs[used].any()
        ends = np.sort(value * np.exp(reach / value)) if is_factor else value + reach
        return Quantity(value, stderr, *ends.tolist())

    def with_new_group(self, fits: Fits, roles: ParameterRoles) -> Fits:
        """Return the groups' fits, followed by that of a new group drawn from the population."""
        fitted, count = np.flatnonzero(fits.fitted), len(fits)
        new = select_groups(fits, fitted[:1])
        spread = (self.between * roles.slopes(self.params))[:, None] * square_root(self.correlation)
        root = np.linalg.qr(np.hstack([np.nan_to_num(self.root), spread]).T).R.T
        low, high = fits.ranges[fitted].T
        ranges = np.column_stack([low.min(axis=1), high.max(axis=1)])
        uncertainty = replace(new.uncertainty, root=root[None], dof=self.dof.min(keepdims=True))
        new = replace(new, params=self.params[None], ranges=ranges[None], uncertainty=uncertainty)
        return assemble_groups(count + 1, [(np.arange(count), fits), (np.array([count]), new)])


def marginal_deviance(spec: Specification, fit: MixedEffectsFit) -> float:
    """Return minus twice the Laplace approximation of the marginal log-likelihood.

    It includes the cost of any priors. If groups have parameters of their own, it holds a constant
    that only differences cancel.
    """
    loss, totals = fit.residuals.loss, Totals.of(spec, fit.residuals)
    penalty = fit.modes.penalty.sum()
    cost, squares = totals.cost.sum() + penalty, totals.squares.sum() + penalty
    sums = Likelihood(totals.n_rows.sum(), cost, squares, totals.log_factors.sum())
    deviance = loss.deviance(sums, spec.variance_known) + fit.modes.log_determinant.sum()
    deviance += fit.marginal.prior_at(fit.modes)[0]
    return float(deviance if loss.is_gaussian else deviance + penalty / fit.variance)


def population_coupling(fit: MixedEffectsFit, roles: ParameterRoles) -> Coupling:
    """Return the information that the other groups and the population give on each group's values.

    Added to a group's own Hessian as a prior precision, it gives that group's covariance.
    """
    modes, batch = fit.modes, fit.residuals.problem.batch
    known = ~roles.own
    others = (fit.marginal.information(modes) - modes.information) * known * known[:, None]
    scale = modes.scale[:, modes.n_own :]
    root = scale @ covariance_roots(scale.T @ others @ scale + np.eye(scale.shape[1]))[0]
    prior = others - (absorbed := others @ root) @ absorbed.mT.copy()
    slopes = roles.slopes(fit.residuals.params)
    prior = np.nan_to_num(prior / slopes[:, None] / slopes[..., None], posinf=0, neginf=0)
    return Coupling(roles.shared, prior, roles.random, fit.variance, batch.sizes - modes.used_dof)


def branch_findings(
    spec: Specification, fit: MixedEffectsFit, others: Iterable[MixedEffectsFit]
) -> list[Finding]:
    """Return a note on the first of the other fits that has distant values."""
    roles = fit.marginal.roles
    ours = Population.of(spec, fit, roles)
    for other in others:
        theirs = roles.params(other.modes.mean)
        distant = ~roles.own & (np.abs(theirs - ours.params) > _DISTANT * lengths(ours.root))
        if distant.any():
            pairs = zip(spec.curve.named(distant), theirs[distant], strict=True)
            values = listed((f"{name} = {number(value)}" for name, value in pairs), quote=False)
            gain = (marginal_deviance(spec, fit) - marginal_deviance(spec, other)) / 2
            message = (
                f"A population with {values} gives much the same curves, and its log-likelihood "
                f"differs by {gain:+.1f}. If that one is meant, give it in "
                + setting("start")
                + "."
            )
            return [note("equivalent_solutions", message)]
    return []


def spread_findings(curve: Curve, fit: MixedEffectsFit, roles: ParameterRoles) -> list[Finding]:
    """Return a note on random parameters whose variance is estimated as zero (a singular fit)."""
    hessian_diagonal = np.einsum("gii->gi", fit.modes.quadratics.hessian).max(axis=0)
    is_zero = (fit.modes.scale**2).sum(axis=1) * hessian_diagonal < _NO_SPREAD**2
    if not (names := curve.named(roles.random & is_zero)):
        return []
    message = (
        f"The spread of {listed(names)} between groups collapses to zero: the groups differ in it "
        "no more than their noise explains, so it has one value in all."
    )
    return [note("no_spread", message)]


def prior_findings(spec: Specification, fit: MixedEffectsFit) -> list[Finding]:
    """Return a warning if the deviance would fall far without the priors, by a scoring step."""
    if not spec.priors:
        return []
    cost, pull, _ = fit.marginal.prior_at(fit.modes)
    free = ~fit.marginal.roles.own
    (root,), _ = covariance_roots(fit.modes.information.sum(axis=0)[None], free[None])
    rise = cost + fit.variance * np.sum((pull @ root) ** 2)
    return [prior_conflict(spec)] if special.chdtrc(len(spec.priors), rise) < CONFLICT_LEVEL else []


def noise_findings(fit: MixedEffectsFit) -> list[Finding]:
    """Return a warning if the groups' own values leave no degree of freedom for the noise."""
    if (
        fit.marginal.n_rows is None
        or fit.residuals.problem.batch.n_rows - fit.modes.used_dof.sum() > _NO_DOF
    ):
        return []
    message = (
        "Each group's curve passes through its readings, so the noise cannot be told from the "
        "spread between groups. The spreads may be too large, and the groups' errors too small. "
        "Give " + setting("sigma") + ", or move a parameter to " + setting("shared") + "."
    )
    return [warning("no_noise", message)]
