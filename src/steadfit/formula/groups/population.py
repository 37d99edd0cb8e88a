"""What a mixed fit says of the population that its groups were drawn from."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import Coupling
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.mixed_effects import MixedEffectsFit
from steadfit.formula.inference.fits import Fits, Quantity
from steadfit.formula.inference.uncertainty import lengths
from steadfit.formula.noise.losses import Likelihood
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import of_groups, placed
from steadfit.formula.specification import Specification, known_parameter

_LOGARITHM = re.compile(r"\s*(?:log|ln)\((.*)\)\s*")
_MOST_INFLATION = 1e11  # Of a variance by correlation. Beyond it, the means are not determined.
_NO_SPREAD = 1e-4  # Of the error of one group's value: a smaller spread is none.


def assign_roles(spec: Specification, random: Sequence[str], shared: Array) -> ParameterRoles:
    """A parameter varies by a factor if it is named as log(p), or has a lower bound of zero."""
    curve, matches = spec.curve, [(name, _LOGARITHM.fullmatch(name)) for name in random]
    names = {
        known_parameter(match[1] if match else name, spec.equation, "`random=`"): match
        for name, match in matches
    }
    if clash := [name for name in names if name in spec.fixed or name in curve.named(shared)]:
        raise SteadfitError(
            f"`random=` names {listed(clash)}, which is also shared or fixed. Choose one."
        )
    if names and not spec.loss.mixes:
        raise SteadfitError(
            f"`random=` cannot be combined with {spec.loss.title}, since a group's own values "
            "would absorb what that estimates. Leave one of them out."
        )
    logs = curve.among([name for name, match in names.items() if match])
    return ParameterRoles(
        curve.among(names), shared, logs | (curve.among(names) & (curve.lower == 0))
    )


@dataclass(frozen=True)
class Population:
    """Arrays along the free parameters. Each group's own ones have their median and spread here."""

    params: Array
    #: Their covariance is root·rootᵀ.
    root: Array
    #: The standard deviation between groups: of the logarithm, for one that varies by a factor.
    between: Array
    dof: Array
    #: Minus twice the log-likelihood, or NaN under a loss that does not give it.
    deviance: float

    @classmethod
    def of(cls, spec: Specification, fit: MixedEffectsFit, roles: ParameterRoles) -> Self:
        modes, own, at_fit = fit.modes, roles.own, fit.residuals
        root, inflation = covariance_roots(modes.information.sum(axis=0)[None], ~own[None])
        params = np.where(own, np.median(at_fit.params, axis=0), roles.params(modes.mean))
        root = roles.slopes(params)[:, None] * root[0] * np.sqrt(fit.variance)
        between = np.where(
            own, at_fit.params.std(axis=0), np.sqrt(modes.variance_ratios * fit.variance)
        )
        count, n_rows = len(at_fit.params), at_fit.problem.batch.n_rows
        dof = np.where(
            between > 0, count - 1, max(n_rows - count * (~roles.shared).sum(), count - 1)
        )
        totals = Likelihood(*(np.sum(values) for values in at_fit.likelihood))
        penalty = modes.penalty.sum()
        totals = totals._replace(cost=totals.cost + penalty, squares=totals.squares + penalty)
        deviance = at_fit.loss.deviance(totals, spec.variance_known) + modes.log_determinant.sum()
        is_whole = not (
            own.any()
            or spec.equation.transformed
            or (at_fit.loss.is_likelihood and not spec.variance_known)
        )
        root = root if inflation[0] < _MOST_INFLATION else root * np.nan
        return cls(params, root, between, dof * 1.0, float(deviance) if is_whole else math.nan)

    def quantities(self, curve: Curve, roles: ParameterRoles, level: float) -> dict[str, Quantity]:
        """The random and the shared parameters."""
        stderr = lengths(self.root)
        reach = np.outer(special.stdtrit(self.dof, (1 + level) / 2) * stderr, [-1, 1])
        value = self.params[:, None]
        with np.errstate(all="ignore"):
            ends = np.where(roles.logs[:, None], value * np.exp(reach / value), value + reach)
        rows = np.column_stack([self.params, stderr, ends])[~roles.own].tolist()
        return {
            name: Quantity(*row) for name, row in zip(curve.named(~roles.own), rows, strict=True)
        }

    def beside(self, fits: Fits, roles: ParameterRoles) -> Fits:
        """The groups' fits, and after them that of a new group drawn from the population."""
        fitted, count = np.flatnonzero(fits.fitted), len(fits)
        new = of_groups(fits, fitted[:1])
        spread = np.diag(self.between * roles.slopes(self.params))
        root = np.linalg.qr(np.hstack([np.nan_to_num(self.root), spread]).T).R.T
        ranges = np.column_stack(
            [fits.ranges[fitted, :, 0].min(0), fits.ranges[fitted, :, 1].max(0)]
        )
        uncertainty = replace(new.uncertainty, root=root[None], dof=self.dof.min(keepdims=True))
        new = replace(new, params=self.params[None], ranges=ranges[None], uncertainty=uncertainty)
        return placed(count + 1, [(np.arange(count), fits), (np.array([count]), new)])


def population_coupling(fit: MixedEffectsFit, roles: ParameterRoles) -> Coupling:
    """What the other groups say of where one group's values lie, and the noise of them all."""
    modes, batch = fit.modes, fit.residuals.problem.batch
    known = ~roles.own
    others = (modes.information.sum(axis=0) - modes.information) * known * known[:, None]
    scale = modes.scale * roles.random
    root = (
        scale[:, None]
        * covariance_roots(
            others * scale * scale[:, None] + np.eye(len(scale)), np.ones(others.shape[:2], bool)
        )[0]
    )
    prior = others - others @ root @ root.mT @ others
    slopes = roles.slopes(fit.residuals.params)
    spent = np.einsum("gij,gji->g", modes.covariance, modes.quadratics.hessian)
    prior = prior / slopes[:, None] / slopes[..., None]
    return Coupling(roles.shared, prior, roles.random, fit.variance, batch.sizes - spent)


def spread_findings(curve: Curve, fit: MixedEffectsFit, roles: ParameterRoles) -> list[Finding]:
    hessian_diagonal = np.einsum("gii->gi", fit.modes.quadratics.hessian).max(axis=0)
    if not (
        names := curve.named(
            roles.random & (fit.modes.variance_ratios * hessian_diagonal < _NO_SPREAD**2)
        )
    ):
        return []
    message = (
        f"The spread of {listed(names)} between groups collapses to zero: the groups differ in it "
        "no more than their noise explains. Move it from `random=` to `shared=`."
    )
    return [note("no_spread", message)]
