"""The population of a mixed-effects model: its fixed effects and its variance components."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import Coupling
from steadfit.formula.groups.laplace import MixedEffectsFit
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.fits import Fits, Quantity
from steadfit.formula.inference.goodness import Totals
from steadfit.formula.noise.losses import Likelihood
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import assemble_groups, select_groups
from steadfit.formula.specification import Specification

_MOST_INFLATION = 1e11  # Beyond this variance inflation factor, the means are not determined.
_NO_SPREAD = 1e-4  # A spread below this share of one group's standard error is none.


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
    dof: Array
    #: Minus twice the log-likelihood, or NaN if each group has a parameter of its own.
    deviance: float

    @classmethod
    def of(cls, spec: Specification, fit: MixedEffectsFit, roles: ParameterRoles) -> Self:
        """Return the fixed effects with their covariance, the spreads and the deviance of a fit."""
        modes, own, at_fit = fit.modes, roles.own, fit.residuals
        root, inflation = covariance_roots(modes.information.sum(axis=0)[None], ~own[None])
        params = np.where(own, np.median(at_fit.params, axis=0), roles.params(modes.mean))
        root = roles.slopes(params)[:, None] * root[0] * np.sqrt(fit.variance)
        spreads = np.sqrt(modes.variance_ratios * fit.variance)
        between = np.where(own, at_fit.params.std(axis=0), spreads)
        count, n_rows = len(at_fit.params), at_fit.problem.batch.n_rows
        within = max(n_rows - count * (~roles.shared).sum(), count - 1)
        dof = np.where(between > 0, count - 1, within)
        deviance = math.nan if own.any() else _marginal_deviance(spec, fit)
        root = root if inflation[0] < _MOST_INFLATION else root * np.nan
        return cls(params, root, between, dof * 1.0, deviance)

    def quantities(self, curve: Curve, roles: ParameterRoles, level: float) -> dict[str, Quantity]:
        """Return each random and shared parameter with its error and interval."""
        stderr = lengths(self.root)
        reach = np.outer(special.stdtrit(self.dof, (1 + level) / 2) * stderr, [-1, 1])
        value = self.params[:, None]
        with np.errstate(all="ignore"):
            ends = np.where(roles.logs[:, None], value * np.exp(reach / value), value + reach)
        rows = np.column_stack([self.params, stderr, ends])[~roles.own].tolist()
        return dict(zip(curve.named(~roles.own), map(Quantity._make, rows), strict=True))

    def with_new_group(self, fits: Fits, roles: ParameterRoles) -> Fits:
        """Return the groups' fits, followed by that of a new group drawn from the population."""
        fitted, count = np.flatnonzero(fits.fitted), len(fits)
        new = select_groups(fits, fitted[:1])
        spread = np.diag(self.between * roles.slopes(self.params))
        root = np.linalg.qr(np.hstack([np.nan_to_num(self.root), spread]).T).R.T
        low, high = fits.ranges[fitted].T
        ranges = np.column_stack([low.min(axis=1), high.max(axis=1)])
        uncertainty = replace(new.uncertainty, root=root[None], dof=self.dof.min(keepdims=True))
        new = replace(new, params=self.params[None], ranges=ranges[None], uncertainty=uncertainty)
        return assemble_groups(count + 1, [(np.arange(count), fits), (np.array([count]), new)])


def _marginal_deviance(spec: Specification, fit: MixedEffectsFit) -> float:
    """Return minus twice the Laplace approximation of the marginal log-likelihood."""
    loss, totals = fit.residuals.loss, Totals.of(spec, fit.residuals)
    penalty = fit.modes.penalty.sum()
    cost, squares = totals.cost.sum() + penalty, totals.squares.sum() + penalty
    sums = Likelihood(totals.n_rows.sum(), cost, squares, totals.log_factors.sum())
    deviance = loss.deviance(sums, spec.variance_known) + fit.modes.log_determinant.sum()
    return float(deviance if loss.is_gaussian else deviance + penalty / fit.variance)


def population_coupling(fit: MixedEffectsFit, roles: ParameterRoles) -> Coupling:
    """Return the information that the other groups and the population give on each group's values.

    Added to a group's own Hessian as a prior precision, it gives that group's covariance.
    """
    modes, batch = fit.modes, fit.residuals.problem.batch
    known = ~roles.own
    others = (modes.information.sum(axis=0) - modes.information) * known * known[:, None]
    scale = modes.scale * roles.random
    penalised = others * scale * scale[:, None] + np.eye(len(scale))
    root = scale[:, None] * covariance_roots(penalised, np.ones(others.shape[:2], bool))[0]
    prior = others - others @ root @ root.mT @ others
    slopes = roles.slopes(fit.residuals.params)
    prior = prior / slopes[:, None] / slopes[..., None]
    return Coupling(roles.shared, prior, roles.random, fit.variance, batch.sizes - modes.used_dof)


def spread_findings(curve: Curve, fit: MixedEffectsFit, roles: ParameterRoles) -> list[Finding]:
    """Return a note on random parameters whose variance is estimated as zero (a singular fit)."""
    hessian_diagonal = np.einsum("gii->gi", fit.modes.quadratics.hessian).max(axis=0)
    is_zero = fit.modes.variance_ratios * hessian_diagonal < _NO_SPREAD**2
    if not (names := curve.named(roles.random & is_zero)):
        return []
    message = (
        f"The spread of {listed(names)} between groups collapses to zero: the groups differ in it "
        "no more than their noise explains, so it has one value in all."
    )
    return [note("no_spread", message)]
