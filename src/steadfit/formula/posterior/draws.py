"""A fit's posterior as a table of draws, with warnings where the chains cannot be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from steadfit.core.compute.caching import cached_property
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.settings import check_count, seed_of
from steadfit.core.summary import Grid
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.fitting.posterior_mode import unknown_places
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.rate_bounds import bound_at_zero, positive_rates
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import ZERO, Node, apply, evaluate, parameter, substitute
from steadfit.formula.language.priors import VALUE
from steadfit.formula.noise.life import NOISE_SCALE
from steadfit.formula.posterior.chains import CHAINS, MIXED, Chains, run_chains
from steadfit.formula.posterior.likelihoods import Likelihood, likelihood_of
from steadfit.formula.result import FormulaFit, table_of, with_noise_levels
from steadfit.formula.search.samples import SAMPLE_ROWS
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.specification import Specification

_ENOUGH = 400  # Fewer effective draws leave a 95% interval's ends rough (Vehtari and others, 2021).
# A round's most steps, and its most steps times the work of one chain's step: about half a minute.
_MOST_STEPS, _MOST_WORK = 20_000, 2e7
_MOST_UNKNOWNS, _MOST_CELLS = 100, 20_000_000
_EXACT = 1e3  # A variance below so many times the rounding error's is no noise.
_QUANTILES = (0.025, 0.5, 0.975)


class Posterior(NamedTuple):
    """The draws, the worst R-hat and effective size of what was drawn, and any warnings."""

    draws: pd.DataFrame
    r_hat: float
    effective_size: float
    findings: list[Finding]

    def quantiles(self) -> dict[str, list[float]]:
        """Return each column's median, between the ends of its 95% credible interval."""
        return {name: np.quantile(one, _QUANTILES).tolist() for name, one in self.draws.items()}

    def data(self) -> dict[str, Any]:
        checks = {"r_hat": self.r_hat, "effective_size": self.effective_size}
        return {"levels": _QUANTILES, "quantiles": self.quantiles(), **checks}

    def grid(self) -> Grid:
        rows = [[name, *(number(one, 4) for one in own)] for name, own in self.quantiles().items()]
        title = f"Posterior (R-hat {self.r_hat:.2f}, effective size {self.effective_size:,.0f})"
        return Grid(title, ["name", "2.5%", "median", "97.5%"], rows, screen_rows=30)


@np.errstate(all="ignore")
def draw_posterior(fit: FormulaFit, draws: int) -> Posterior:
    """Return draws of every quantity that is not fixed. A group's own are named as in `k[A]`."""
    most_draws = _MOST_CELLS // (len(fit.fits) * (len(fit.nodes) + 1))
    check_count(setting("draws"), draws, 1, max(most_draws, 1))
    rng = np.random.default_rng(seed_of(fit.spec.settings.random_state))
    columns, names, found = list[tuple[str, Array]](), list[str](), list[Chains]()
    with task("Drawing from the posterior"):
        for density in _densities(fit):
            work = density.rows.n_rows * density.spec.curve.row_cost
            start, is_free = density.approximation(), density.is_unlimited
            most = 0 if is_free.any() else int(min(_MOST_STEPS, _MOST_WORK / work))
            chains = run_chains(density.deviance, *start, draws, most, rng)
            found.append(chains._replace(runs_off=chains.runs_off | is_free))
            columns += density.columns(chains.draws, fit.nodes)
            names += density.names
    r_hat, effective, runs_off = (np.concatenate(one) for one in list(zip(*found, strict=True))[1:])
    findings = _findings(np.array(names), r_hat, effective, runs_off, draws)
    return Posterior(table_of(columns), r_hat.max(), min(effective.min(), draws), findings)


def _findings(
    names: Array, r_hat: Array, effective: Array, runs_off: Array, draws: int
) -> list[Finding]:
    advice = " Say what you know in " + setting("priors") + ", or simplify the formula."
    if runs_off.any():
        message = (
            f"The draws of {listed(names[runs_off].tolist())} run off, as the rows set no "
            "limit. The posterior is improper or nearly so, and the draws mean nothing."
        )
        return [warning("improper_posterior", message + advice)]
    if not (is_poor := ~((r_hat < MIXED) & (effective > min(_ENOUGH, draws / 2)))).any():
        return []
    message = (
        f"The chains of {listed(names[is_poor].tolist())} have not mixed: R-hat is "
        f"{r_hat.max():.2f} and the effective size {effective.min():,.0f}. The draws may miss part "
        "of the posterior, or it may be improper."
    )
    return [warning("chains_not_mixed", message + advice)]


def _densities(fit: FormulaFit) -> Iterator["_Density"]:
    """Yield the posterior of each separate group, or the one of a single or a joint fit."""
    spec, groups = fit.spec, np.flatnonzero(fit.fits.fitted)
    labels, shared = [""], spec.curve.among(())
    if isinstance(fit, GroupedFit):
        labels, shared = [f"[{name}]" for name in fit.keys.names(groups)], fit.roles.shared
        if fit.population:
            raise SteadfitError(
                "A posterior is not offered for " + setting("random") + " parameters."
            )
    rows = fit.fitted_rows or (fit.rows if fit.fits.has_profile[groups].all() else None)
    if rows is None:
        raise SteadfitError(
            "A posterior needs the rows, which a saved model does not hold. Fit again, and draw "
            "from that fit."
        )
    fits = select_groups(fit.fits, groups)
    n_rows = fits.quality.n_rows
    if (n_rows.sum() if shared.any() else n_rows.max()) > SAMPLE_ROWS:
        raise SteadfitError(
            f"A posterior is offered for up to {SAMPLE_ROWS:,} rows that are fitted together. With "
            "more it is usually all but normal, with the fit's own errors."
        )
    rows = with_noise_levels(spec, fits, rows, bool(shared.any()))
    rounding = LeastSquares(spec.curve, rows).rounding_cost
    if not (fits.uncertainty.variance > _EXACT * rounding * (not spec.variance_known)).all():
        raise SteadfitError(
            "The rows are too few or too exact to show their noise, so there is no posterior. Add "
            + ("failures." if spec.loss.is_life else "rows, or give " + setting("sigma") + ".")
        )
    rates = fit.nonnegative[groups] | positive_rates(spec, fits.params)
    for own in [np.arange(len(groups))] if shared.any() else np.arange(len(groups))[:, None]:
        bounded = bound_at_zero(spec, np.all(rates[own], axis=0))
        yield _Density(
            bounded, select_groups(fits, own), rows.take(own), shared, [labels[g] for g in own]
        )


@dataclass(frozen=True)
class _Density:
    """The posterior of some groups. A point holds the curves' unknowns, and then the noise's."""

    spec: Specification
    fits: Fits
    rows: Batch
    shared: Array
    #: What follows the name of each group's own quantities.
    labels: list[str]

    @cached_property
    def _likelihood(self) -> Likelihood:
        return likelihood_of(self.spec, self.fits, self.rows)

    @cached_property
    def _repeated(self) -> Batch:
        return self.rows.repeated(CHAINS)

    @cached_property
    def _places(self) -> Array:
        """The place in a point (groups, free) of each parameter that is not fixed by group."""
        return unknown_places(self.shared[~self.spec.curve.given], len(self.fits))

    @cached_property
    def _unknowns(self) -> tuple[Array, Array]:
        """The first group that has each of the curves' unknowns, and the parameter that it is."""
        groups, free = np.divmod(
            np.unique(self._places, return_index=True)[1], self._places.shape[1]
        )
        return groups, np.flatnonzero(~self.spec.curve.given)[free]

    @property
    def names(self) -> list[str]:
        parameters, pairs = self.spec.curve.parameters, zip(*self._unknowns, strict=True)
        own = [parameters[j] + self.labels[g] * (not self.shared[j]) for g, j in pairs]
        return own + ["the noise"] * len(self._likelihood.unknowns)

    @cached_property
    def _box(self) -> Array:
        curve, own = self.spec.curve, self._unknowns[1]
        of_noise = np.reshape([one[2:] for one in self._likelihood.unknowns.values()], (-1, 2))
        return np.hstack([[curve.lower[own], curve.upper[own]], of_noise.T])

    @property
    def is_unlimited(self) -> Array:
        """Return the unknowns that neither the rows, a prior nor two bounds determine."""
        is_lost = self.fits.uncertainty.confounded & ~self.spec.curve.among(self.spec.priors)
        is_lost = np.append(is_lost[self._unknowns], np.zeros(len(self._likelihood.unknowns), bool))
        is_open = is_lost & np.isinf(self._box).any(axis=0)
        return is_open & np.array_equal(is_open, is_lost) & (not self.spec.inequalities)

    def approximation(self) -> tuple[Array, Array]:
        """Return the fit as a point, and a square root of a covariance that has full rank."""
        errors, (groups, own) = self.fits.uncertainty, self._unknowns
        if len(own) > _MOST_UNKNOWNS:
            raise SteadfitError(
                f"A posterior is offered for up to {_MOST_UNKNOWNS} parameters that are fitted "
                f"together, and this fit has {len(own):,}."
            )
        centre, noise = self.fits.params[groups, own], self._likelihood.unknowns.values()
        if not (len(own) or noise):
            raise SteadfitError("Every value is fixed, so there is nothing to draw.")
        root = np.nan_to_num(block_diag(*errors.root)[groups * len(self.shared) + own])
        # A parameter that is at a bound or undetermined has no error, and must still be moved.
        guess = np.fmin(
            np.sqrt(errors.variance[groups]) / errors.scale[groups, own],
            np.where(centre, np.abs(centre), np.nan),
        )
        root = np.hstack([root, np.diag(guess * np.isnan(errors.stderr[groups, own]))])
        centre = np.append(centre, [one.centre for one in noise])
        return np.clip(centre, *self._box), block_diag(root, np.diag([one.error for one in noise]))

    def _split(self, points: Array) -> tuple[Array, dict[str, Array]]:
        """Return the parameters (points, groups, p) and the noise's unknowns."""
        params = np.tile(self.fits.params, (len(points), 1, 1))
        params[..., ~self.spec.curve.given] = points[:, self._places]
        noise = points.T[len(self._unknowns[0]) :]
        return params, dict(zip(self._likelihood.unknowns, noise, strict=True))

    @cached_property
    def _prior(self) -> Node:
        """Minus twice the log of a group's prior density, with its share of the shared ones'."""
        spec, total = self.spec, ZERO
        for name, prior in spec.priors.items():
            node = spec.resolved(parameter(name))
            cost = substitute(prior.cost + 2 * apply("log", prior.stretch), {VALUE: node})
            total += cost / (len(self.fits) if self._is_common(node) else 1)
        return total

    def _is_common(self, node: Node) -> bool:
        return bool(self.shared.any()) and node.parameters <= {*self.spec.curve.named(self.shared)}

    def _log_volume(self, params: Array) -> Array | float:
        """Return the log of the Jacobian that keeps priors on the formula's own parameters.

        A constraint such as a·b < 1 has the solver move a·b in place of a.
        """
        spec = self.spec
        added = [name for name in spec.curve.parameters if name not in spec.equation.parameters]
        nodes = [node for node in spec.eliminated.values() if node.parameters & {*added}]
        if not nodes:
            return 0.0
        named, blank = spec.curve.by_name(params), np.zeros(len(params))
        slopes = np.array(
            [[evaluate(one, named, {}) + blank for one in gradient(node, added)] for node in nodes]
        ).T
        share = 1 / len(self.fits) if all(map(self._is_common, nodes)) else 1
        return share * np.linalg.slogdet(slopes @ slopes.mT)[1] / 2

    def deviance(self, points: Array) -> Array:
        """Return minus twice the log of the posterior density at a point of each chain."""
        inside = np.clip(points, *self._box)
        params, noise = self._split(inside)
        params, curve = np.concatenate(params), self.spec.curve
        trial = Evaluation(curve, self._repeated, params)
        each = self._likelihood.deviance(trial, noise) - 2 * self._log_volume(params)
        each += evaluate(self._prior, curve.by_name(params), {})
        return np.where(
            (inside == points).all(axis=1), each.reshape(CHAINS, -1).sum(axis=1), np.inf
        )

    def columns(self, points: Array, nodes: dict[str, Node]) -> Iterator[tuple[str, Array]]:
        """Yield the draws of each of these quantities that is not fixed, and of the noise."""
        (params, noise), curve = self._split(points), self.spec.curve
        scale = {NOISE_SCALE.name: self.fits.quality.noise[0] * np.exp(noise.get("size 0", 0))}
        for name, node in nodes.items():
            if node.varies or node.parameters.difference(curve.named(curve.given)):
                for group, label in enumerate([""] if self._is_common(node) else self.labels):
                    yield name + label, evaluate(node, curve.by_name(params[:, group]), scale)
        label = "" if self.shared.any() else self.labels[0]
        for name, values in self._likelihood.named(noise).items():
            if not (name in nodes and nodes[name].varies):  # A life's shape is a derived quantity.
                yield name + label, values
