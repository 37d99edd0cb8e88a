"""Findings about parameters that the data does not determine."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from steadfit.core.budget import OutOfTime
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.context import LEVEL, CheckContext, Flag, flag_groups
from steadfit.formula.checks.convergence import fit_budget
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.profiles import ProfileLikelihood
from steadfit.formula.inference.rate_bounds import bounded_specifications, positive_rates
from steadfit.formula.inference.shape_measures import peaks_of
from steadfit.formula.language.statements import quote_name
from steadfit.formula.search.structure import SWITCHES, natural_sizes
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.solvers.residuals import Residuals

_HIGH_CORRELATION = 0.995
_WIDE_INTERVAL = 0.2  # An interval whose half-width is this share of the value may be open.
_UNLIMITED_ERROR = 10  # Without a profile, an error this many times the value means no limit.
_FLAT_ERROR = 1e8  # A profile steps by the error, and with one so large it finds only overflow.
_LOST = 1000  # An error so many times that of exact readings rests on limits alone.
_NEARLY_ONE = 0.05  # A power so near 1 is written as 1.
_SATURATED = warning(
    "no_degrees_of_freedom",
    "There are no more rows than parameters, so the curve passes through every point, and nothing "
    "shows whether the formula is right. Add rows, or use fewer parameters.",
)


def check_identifiability(context: CheckContext) -> Iterator[Flag]:
    """Check identifiability: flag the parameters whose values the data does not determine.

    They may be confounded with others, without effect, at a bound, highly correlated, or have a
    confidence interval with an open end. A peak whose area could be zero is flagged too. A sloppy
    model gets one finding in place of all those, but for a bound that binds.
    """
    is_sloppy = context.sloppiness.is_sloppy
    for flag in flag_groups(is_sloppy, partial(_sloppy_finding, context)):
        yield flag._replace(is_general=bool(context.shared.all()))
    if np.count_nonzero(confounded := context.fits.uncertainty.confounded & ~is_sloppy[:, None]):
        message: str = (
            f"The parameters {context.list_parameters(confounded)} cannot be told apart: a change "
            "in one can be undone by the others, so their values are arbitrary and their errors "
            "unknown. Merge them, or fix one with " + setting("fixed") + "."
        )
        yield from flag_groups(np.any(confounded, 1), warning("confounded_parameters", message))
    if np.count_nonzero(context.optimum.uncertainty.held):
        yield from _check_zero_gradients(context)
        yield from _check_bounds(context)
    yield from flag_groups(
        context.fits.quality.residual_dof + context.spec.n_stand_ins <= 0, _SATURATED
    )
    if np.count_nonzero(runaway := context.runaway):
        message = (
            f"The parameters {context.list_parameters(runaway)} run off together: the fit improves "
            "all the way to a limit of the formula, where only a combination of them matters. The "
            "curve is that limit's, but their values are arbitrary. Fit the simpler formula that "
            "the limit is, or measure over a wider range."
        )
        yield from flag_groups(np.any(runaway, axis=1), warning("poorly_determined", message))
    unbounded = _open_intervals(context)
    if np.count_nonzero(unbounded):
        message = (
            f"The data sets no limit to {context.list_parameters(unbounded)}: values far from the "
            "fitted one do about as well. Measure over a wider range, simplify the formula, or "
            "use " + setting("fixed") + "."
        )
        if not context.fits.has_profile.any():
            message += " This fit's intervals are linear, and do not show that."
        yield from flag_groups(np.any(unbounded, axis=1), warning("poorly_determined", message))
    yield from _check_correlations(context, unbounded | runaway | is_sloppy[:, None])
    for position, peak in enumerate(peaks_of(context.spec), 1):
        area = context.fits.estimates(context.spec.curve, peak.measures["area"])
        message = (
            f"The area of peak {position} is within two standard errors of zero: the peak may not "
            "be there, or cannot be told from its neighbours. Use fewer peaks, or give like peaks "
            "one width."
        )
        is_unresolved = 2 * area.stderr > np.abs(area.value)
        yield from flag_groups(is_unresolved, warning("unresolved_peak", message))


def _sloppy_finding(context: CheckContext, group: int) -> Finding:
    """Return the finding that says what a sloppy model's data does and does not determine."""
    curve, sloppiness = context.spec.curve, context.sloppiness
    lost, names = sloppiness.undetermined[group], curve.parameters
    message = f"The data does not determine {listed(curve.named(lost), len(names))}"
    if drifted := curve.named(sloppiness.drifted[group]):
        which = "which" if len(drifted) == lost.sum() else f"of which {listed(drifted, len(names))}"
        message += f", {which} drifted to a bound"
    is_held = context.optimum.uncertainty.held[group] | curve.given
    known = [quoted(name) for name in curve.named(~lost & ~is_held)]
    if products := [_product_text(powers, names) for powers in sloppiness.combinations(group)]:
        noun = "combinations" if len(products) > 1 else "combination"
        known.append(f"the {noun} {listed(products, len(names), quote=False)}")
    if known:
        message += f". Near this fit, it does determine {listed(known, len(names), quote=False)}"
    if not context.fits.has_profile[group]:
        message += ". The intervals are linear, and so only rough"
    return note(
        "sloppy_model",
        f"{message}. Large models are usually sloppy in this way: predictions under conditions "
        "like those measured may be sound, although these values are not. To pin them down, "
        "measure other states or conditions, or give known values in " + setting("fixed") + ".",
    )


def _product_text(powers: dict[int, float], names: tuple[str, ...]) -> str:
    """Return a product of powers of parameters as a formula, such as "k1/k2^0.5"."""
    text = ""
    for index, power in sorted(powers.items(), key=lambda item: item[1] < 0):
        size = f"{abs(power):.2g}" if abs(abs(power) - 1) > _NEARLY_ONE else ""
        text += f"{'*' if power > 0 else '/'}{quote_name(names[index])}{size and '^'}{size}"
    return text[1:]


def _check_zero_gradients(context: CheckContext) -> Iterator[Flag]:
    """Flag the parameters with zero gradient: the position of a step, or one with no effect."""
    inert, at_fit = context.optimum.inert & ~context.spec.curve.given, context.residuals
    inert &= ~context.sloppiness.undetermined
    thresholds = inert & context.spec.curve.inside(SWITCHES)
    # A step beyond the data has no effect: moving it to infinity leaves the curve unchanged.
    for index in np.flatnonzero(np.any(thresholds, axis=0)):
        for end in (-1e300, 1e300):
            far = at_fit.moved(np.where(np.arange(inert.shape[1]) == index, end, at_fit.params))
            changed = far.trial.fitted != at_fit.trial.fitted
            thresholds[:, index] &= at_fit.problem.batch.group_max(changed)
    message = (
        f"The curve jumps at {context.list_parameters(thresholds)}, so any value between the same "
        "two rows fits as well, and there is no standard error. Add rows near the jump to place it "
        "better."
    )
    yield from flag_groups(np.any(thresholds, axis=1), note("threshold", message))
    message = (
        f"The fit does not depend on {context.list_parameters(inert & ~thresholds)}, so the value "
        "is arbitrary and its error unknown. Take it out of the formula, or add rows where it "
        "matters."
    )
    yield from flag_groups(np.any(inert & ~thresholds, axis=1), warning("no_effect", message))


def _check_bounds(context: CheckContext) -> Iterator[Flag]:
    """Flag the parameters that lie on a bound or on an active constraint."""
    curve, optimum = context.spec.curve, context.optimum
    for side, bounds in [("lower", curve.lower), ("upper", curve.upper)]:
        hit = (optimum.params == bounds) & ~optimum.inert & ~context.sloppiness.drifted
        for index in np.flatnonzero(hit.any(axis=0)):
            name = curve.parameters[index]
            if name in context.spec.equation.parameters or name.isidentifier():
                prior = context.spec.priors.get(name)
                source = "priors" if prior and bounds[index] in prior.support else "bounds"
                message = (
                    f"{quoted(name)} is at its {side} bound of {number(bounds[index])}, so the "
                    "bound and not the data sets it. Its error is unknown, and the others' take it "
                    "as fixed. Widen " + setting(source) + ", or fix it."
                )
            else:  # It stands for a constraint, and is named by that constraint's text.
                message = (
                    f"The fit lies on the limit of {quoted(name)}, so that and not the data sets "
                    "it. Errors that depend on it are unknown, and the others take it as exact. "
                    "Loosen " + setting("constraints") + ", or make it an equality."
                )
            yield from flag_groups(hit[:, index], warning("at_bound", message))


def _open_intervals(context: CheckContext) -> Array:
    """Return the parameters (groups, p) whose profile-likelihood interval has an open end."""
    fits, shared = context.fits, context.shared
    sizes = natural_sizes(context.spec.curve, fits.params, fits.ranges)
    if context.spec.loss.censoring:  # Limits can leave even a linear parameter open at one end.
        root, _ = covariance_roots(context.residuals.problem.measure(fits.params).curvature)
        if_exact = lengths(root) * np.sqrt(fits.uncertainty.variance)[:, None]
        sizes = np.where(context.spec.curve.linear & (if_exact > 0), _LOST * if_exact, sizes)
    if not np.count_nonzero(loose := context.half_widths > _WIDE_INTERVAL * sizes):
        return loose
    # The population sets a limit where a group's rows do not.
    loose &= ~context.stopped_early[:, None] & ~context.random & ~context.runaway
    loose &= ~context.sloppiness.is_sloppy[:, None] & ~context.spec.curve.among(context.spec.priors)
    unbounded = loose & (fits.uncertainty.stderr > _UNLIMITED_ERROR * sizes)
    vanishing = loose & (context.half_widths > sizes)
    if len(groups := np.flatnonzero(vanishing.any(axis=1))):
        # An amplitude makes up for a rate that may be zero, as in a·(1 − exp(−k·x)) on a line.
        amplitudes = context.spec.curve.linear & ~context.random
        tied = np.abs(select_groups(fits.uncertainty, groups).correlation) > _HIGH_CORRELATION
        loose[groups] |= (tied & vanishing[groups, None]).any(axis=2) & amplitudes
    if context.samples.stream is None and loose.any() and not context.spec.priors:
        with suppress(OutOfTime):  # A fit that ends after its time limit is warned of as a whole.
            for index, groups, is_open in _profiled_ends(context, loose & ~shared):
                unbounded[groups, index] = is_open
    if (flat := loose & (fits.uncertainty.stderr > _FLAT_ERROR * sizes)).any():
        # Any error is large beside a value that is as good as zero.
        problem, params = context.residuals.problem, context.residuals.params
        fitted, zeroed = (problem.curve.values(p, problem.batch) for p in (params, params * ~flat))
        flat &= problem.batch.group_max(~np.isclose(zeroed, fitted, atol=0))[:, None]
    return unbounded | flat


def _profiled_ends(context: CheckContext, loose: Array) -> Iterator[tuple[int, Array, Array]]:
    """Yield each `loose` (groups, p) parameter's index, its groups, and which have an open end."""
    at_fit, fits, held = context.residuals, context.fits, context.shared | context.random
    rates = positive_rates(context.spec, fits.params)
    for spec, members in bounded_specifications(context.spec, rates):
        bounded = at_fit
        if spec is not context.spec:
            problem = replace(at_fit.problem, curve=spec.curve)
            bounded = Residuals.at(problem, at_fit.loss, at_fit.params)
        profile = ProfileLikelihood(bounded, fits.uncertainty, held, fit_budget(spec))
        for index in np.flatnonzero(loose[members].any(axis=0)).tolist():
            groups = members[loose[members, index]]
            yield index, groups, profile.is_open(index, groups, LEVEL)


def _check_correlations(context: CheckContext, unbounded: Array) -> Iterator[Flag]:
    """Flag a group's most correlated pair of parameters, if the correlation is very high.

    A group is skipped if any of its parameters is marked as `unbounded`.
    """
    uncertainty = context.fits.uncertainty
    # A correlation r implies a variance inflation factor of at least 1/(1 − r²): a quick screen.
    inflation = (uncertainty.stderr * uncertainty.scale) ** 2 / uncertainty.variance[:, None]
    if not np.count_nonzero(inflation > 1 / (1 - _HIGH_CORRELATION**2)):
        return iter(())
    correlation = uncertainty.correlation
    strength = np.abs(correlation) * (1 - np.eye(correlation.shape[1]))

    def make_finding(group: int) -> Finding:
        pair = np.unravel_index(np.nanargmax(strength[group]), strength[group].shape)
        names = [context.spec.curve.parameters[index] for index in pair]
        return note(
            "correlated_parameters",
            f"{listed(names)} are highly correlated ({correlation[group][pair]:.4f}). Their errors "
            "allow for it, but use " + setting("derived") + " for the error of what combines them.",
        )

    is_high = np.any(strength > _HIGH_CORRELATION, axis=(1, 2))
    return flag_groups(is_high & ~np.any(unbounded, axis=1), make_finding)
