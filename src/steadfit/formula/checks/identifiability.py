"""Findings about parameters that the data does not determine."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.evidence import LEVEL, Evidence, Flag, flagged
from steadfit.formula.inference.profiles import Profile
from steadfit.formula.inference.shape_measures import peaks_of
from steadfit.formula.search.structure import SWITCHES, natural_sizes

_HIGH_CORRELATION = 0.995
_LOOSE = 0.2  # An interval whose half-width is this share of the value may have an open end.
_HOPELESS = 10  # Without a profile, an error this many times the value is taken for no limit.


def identifiability_flags(evidence: Evidence) -> Iterator[Flag]:
    confounded, optimum = evidence.fits.uncertainty.confounded, evidence.optimum
    if np.count_nonzero(confounded):
        message = (
            f"The parameters {evidence.among(confounded)} cannot be told apart: a change in one "
            "can be undone by the others, so their values are arbitrary and their errors unknown. "
            "Merge them, or fix one with `fixed=`."
        )
        yield from flagged(np.any(confounded, axis=1), warning("confounded_parameters", message))
    if np.count_nonzero(optimum.inert):
        yield from _without_slope(evidence)
    if np.count_nonzero(optimum.at_bound):
        yield from _at_bounds(evidence)
    message = (
        "There are no more rows than parameters, so the curve passes through every point, and "
        "nothing shows whether the formula is right. Add rows, or use fewer parameters."
    )
    yield from flagged(evidence.fits.quality.spare <= 0, warning("no_degrees_of_freedom", message))
    unbounded = _unbounded(evidence)
    if np.count_nonzero(unbounded):
        message = (
            f"The data sets no limit to {evidence.among(unbounded)}: values far from the fitted "
            "one do about as well. Measure over a wider range, simplify the formula, or use "
            "`fixed=`."
        )
        yield from flagged(np.any(unbounded, axis=1), warning("poorly_determined", message))
    yield from _correlations(evidence, unbounded)
    for position, peak in enumerate(peaks_of(evidence.spec), 1):
        area = evidence.fits.estimates(evidence.spec.curve, peak.measures["area"])
        message = (
            f"The area of peak {position} is within two standard errors of zero: the peak may not "
            "be there, or cannot be told from its neighbours. Use fewer peaks, or give like peaks "
            "one width."
        )
        yield from flagged(
            2 * area.stderr > np.abs(area.value), warning("unresolved_peak", message)
        )


def _without_slope(evidence: Evidence) -> Iterator[Flag]:
    inert, here = evidence.optimum.inert & ~evidence.spec.curve.given, evidence.residuals
    thresholds = inert & evidence.spec.curve.inside(SWITCHES)
    # A jump beyond the rows is none: it can be moved away for ever, and the curve stays.
    for index in np.flatnonzero(np.any(thresholds, axis=0)):
        for end in (-1e300, 1e300):
            far = here.moved(np.where(np.arange(inert.shape[1]) == index, end, here.params))
            thresholds[:, index] &= here.problem.batch.largest(
                far.trial.fitted != here.trial.fitted
            )
    message = (
        f"The curve jumps at {evidence.among(thresholds)}, so any value between the same two rows "
        "fits as well, and there is no standard error. Add rows near the jump to place it better."
    )
    yield from flagged(np.any(thresholds, axis=1), note("threshold", message))
    message = (
        f"The fit does not depend on {evidence.among(inert & ~thresholds)}, so the value is "
        "arbitrary and its error unknown. Take it out of the formula, or add rows where it matters."
    )
    yield from flagged(np.any(inert & ~thresholds, axis=1), warning("no_effect", message))


def _at_bounds(evidence: Evidence) -> Iterator[Flag]:
    curve, optimum = evidence.spec.curve, evidence.optimum
    for side, bounds in [("lower", curve.lower), ("upper", curve.upper)]:
        hit = (optimum.params == bounds) & ~optimum.inert
        for index in np.flatnonzero(hit.any(axis=0)):
            message = (
                f"{quoted(curve.parameters[index])} is at its {side} bound of "
                f"{number(bounds[index])}, so the bound and not the data sets it. Its error is "
                "unknown, and the others' take it as fixed. Widen `bounds=`, or fix it."
            )
            if (
                name := curve.parameters[index]
            ) not in evidence.spec.equation.parameters and not name.isidentifier():
                message = (
                    f"The fit lies on the limit of {quoted(name)}, so that and not the data sets "
                    "it. Errors that depend on it are unknown, and the others take it as exact. "
                    "Loosen `constraints=`, or make it an equality."
                )
            yield from flagged(hit[:, index], warning("at_bound", message))


def _unbounded(evidence: Evidence) -> Array:
    """The parameters (groups, p) whose interval has an open end."""
    fits, shared = evidence.fits, evidence.shared
    sizes = natural_sizes(evidence.spec.curve, fits.params, fits.ranges)
    if not np.count_nonzero(loose := evidence.half_widths > _LOOSE * sizes):
        return loose
    # The population sets a limit where a group's rows do not.
    loose &= ~evidence.cut_off[:, None] & ~evidence.random
    unbounded = loose & (fits.uncertainty.stderr > _HOPELESS * sizes)
    if evidence.samples.stream is None and loose.any():
        profile = Profile.of(evidence.residuals, fits.uncertainty, shared | evidence.random)
        for index in np.flatnonzero(loose.any(axis=0) & ~shared):
            groups = np.flatnonzero(loose[:, index])
            unbounded[groups, index] = profile.is_open(int(index), groups, LEVEL)
    return unbounded


def _correlations(evidence: Evidence, unbounded: Array) -> Iterator[Flag]:
    uncertainty = evidence.fits.uncertainty
    # No two are so alike unless correlation has inflated a variance by at least this much.
    inflation = (uncertainty.stderr * uncertainty.scale) ** 2 / uncertainty.variance[:, None]
    if not np.count_nonzero(inflation > 1 / (1 - _HIGH_CORRELATION**2)):
        return iter(())
    correlation = uncertainty.correlation
    strength = np.abs(correlation) * (1 - np.eye(correlation.shape[1]))

    def worded(group: int) -> Finding:
        pair = np.unravel_index(np.nanargmax(strength[group]), strength[group].shape)
        names = [evidence.spec.curve.parameters[index] for index in pair]
        return note(
            "correlated_parameters",
            f"{listed(names)} are highly correlated ({correlation[group][pair]:.4f}). Their errors "
            "allow for it, but use `derived=` for the error of anything that combines them.",
        )

    is_high = np.any(strength > _HIGH_CORRELATION, axis=(1, 2))
    return flagged(is_high & ~np.any(unbounded, axis=1), worded)
