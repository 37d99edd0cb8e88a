"""The population of a mixed-effects model: its fixed effects and its variance components."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import Coupling
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.mixed_effects import MixedEffectsFit
from steadfit.formula.inference.fits import Fits, Quantity
from steadfit.formula.inference.uncertainty import lengths
from steadfit.formula.noise.losses import Likelihood
from steadfit.formula.problem.specify import shared_names
from steadfit.formula.settings import name_list
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import assemble_groups, select_groups
from steadfit.formula.specification import Specification, known_parameter

_LOGARITHM = re.compile(r"\s*(?:log|ln)\((.*)\)\s*")
_MOST_INFLATION = 1e11  # Beyond this variance inflation factor, the means are not determined.
_NO_SPREAD = 1e-4  # A spread below this share of one group's standard error is none.


def assign_roles(spec: Specification) -> ParameterRoles:
    """Return which parameters are random, shared or each group's own.

    A random one is log-normal if it is named as log(p), or has a lower bound of zero.
    """
    if not spec.curve.parameters:
        raise SteadfitError("Every parameter is fixed, so the groups have nothing to fit.")
    curve, shared, source = spec.curve, _shared_parameters(spec), setting("random")
    matches = [(n, _LOGARITHM.fullmatch(n)) for n in name_list("random", spec.settings.random)]
    names = {
        known_parameter(match[1] if match else name, spec.equation, source): match
        for name, match in matches
    }
    if clash := [name for name in names if name in spec.fixed or name in curve.named(shared)]:
        raise SteadfitError(
            source + f" names {listed(clash)}, which is also shared or fixed. Choose one."
        )
    if names and not spec.loss.allows_random_effects:
        raise SteadfitError(
            source + " cannot be combined with " + spec.loss.title + ", since a group's own values "
            "would absorb what that estimates. Leave one of them out."
        )
    random, logs = curve.among(names), curve.among([name for name in names if names[name]])
    return ParameterRoles(random, shared, logs | (random & (curve.lower == 0)))


def _shared_parameters(spec: Specification) -> Array:
    """Return a mask (p,). By default, rate equations share all but their initial values."""
    equation, settings, given = spec.equation, spec.settings, spec.curve.named(spec.curve.given)
    names = [
        known_parameter(n, equation, setting("shared")) for n in shared_names(equation, settings)
    ]
    is_default = settings.shared is None and settings.random is None and not settings.parallel
    if is_default and (rates := equation.rates) and equation.right:
        initial = frozenset[str]().union(*(node.parameters for node in rates.initial))
        own = initial.difference(*(node.parameters for node in (*rates.rates, equation.right)))
        names = [name for name in equation.parameters if name not in own and name not in given]
    if clash := [name for name in given if name in names]:
        raise SteadfitError(f"{listed(clash)} is both shared and fixed for each group. Choose one.")
    for name, expression in spec.eliminated.items():
        if name in names:  # What a constraint put in its place is shared instead.
            if others := expression.parameters & set(equation.parameters) - set(names):
                raise SteadfitError(
                    f"A constraint ties {quoted(name)} to {listed(sorted(others))}, so share "
                    "those too."
                )
            names += expression.parameters
    return spec.curve.among(names)


@dataclass(frozen=True)
class Population:
    """The population's values (p,). A parameter of each group's own has their median and spread."""

    params: Array
    #: Their covariance is root·rootᵀ.
    root: Array
    #: The standard deviation between groups: of the logarithm, for a log-normal parameter.
    between: Array
    dof: Array
    #: Minus twice the log-likelihood, or NaN under a loss that does not give it.
    deviance: float

    @classmethod
    def of(cls, spec: Specification, fit: MixedEffectsFit, roles: ParameterRoles) -> Self:
        """Return the fixed effects with their covariance, the spreads and the deviance of a fit."""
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
        """Return each random and shared parameter with its error and interval."""
        stderr = lengths(self.root)
        reach = np.outer(special.stdtrit(self.dof, (1 + level) / 2) * stderr, [-1, 1])
        value = self.params[:, None]
        with np.errstate(all="ignore"):
            ends = np.where(roles.logs[:, None], value * np.exp(reach / value), value + reach)
        rows = np.column_stack([self.params, stderr, ends])[~roles.own].tolist()
        return {
            name: Quantity(*row) for name, row in zip(curve.named(~roles.own), rows, strict=True)
        }

    def with_new_group(self, fits: Fits, roles: ParameterRoles) -> Fits:
        """Return the groups' fits, followed by that of a new group drawn from the population."""
        fitted, count = np.flatnonzero(fits.fitted), len(fits)
        new = select_groups(fits, fitted[:1])
        spread = np.diag(self.between * roles.slopes(self.params))
        root = np.linalg.qr(np.hstack([np.nan_to_num(self.root), spread]).T).R.T
        ranges = np.column_stack(
            [fits.ranges[fitted, :, 0].min(0), fits.ranges[fitted, :, 1].max(0)]
        )
        uncertainty = replace(new.uncertainty, root=root[None], dof=self.dof.min(keepdims=True))
        new = replace(new, params=self.params[None], ranges=ranges[None], uncertainty=uncertainty)
        return assemble_groups(count + 1, [(np.arange(count), fits), (np.array([count]), new)])


def population_coupling(fit: MixedEffectsFit, roles: ParameterRoles) -> Coupling:
    """Return the prior that the other groups and the population put on each group's values."""
    modes, batch = fit.modes, fit.residuals.problem.batch
    known = ~roles.own
    others = (modes.information.sum(axis=0) - modes.information) * known * known[:, None]
    scale = modes.scale * roles.random
    penalised = others * scale * scale[:, None] + np.eye(len(scale))
    root = scale[:, None] * covariance_roots(penalised, np.ones(others.shape[:2], bool))[0]
    prior = others - others @ root @ root.mT @ others
    slopes = roles.slopes(fit.residuals.params)
    spent = np.einsum("gij,gji->g", modes.covariance, modes.quadratics.hessian)
    prior = prior / slopes[:, None] / slopes[..., None]
    return Coupling(roles.shared, prior, roles.random, fit.variance, batch.sizes - spent)


def spread_findings(curve: Curve, fit: MixedEffectsFit, roles: ParameterRoles) -> list[Finding]:
    """Return a note on random parameters whose variance is estimated as zero (a singular fit)."""
    hessian_diagonal = np.einsum("gii->gi", fit.modes.quadratics.hessian).max(axis=0)
    if not (
        names := curve.named(
            roles.random & (fit.modes.variance_ratios * hessian_diagonal < _NO_SPREAD**2)
        )
    ):
        return []
    advice = "Move it from " + setting("random") + " to " + setting("shared") + "."
    message = (
        f"The spread of {listed(names)} between groups collapses to zero: the groups differ in it "
        "no more than their noise explains. " + advice
    )
    return [note("no_spread", message)]
