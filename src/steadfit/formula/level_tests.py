"""Whether a treatment matters: the fit is made again with one value for all of its levels."""

from contextlib import suppress

import numpy as np

from steadfit.core.budget import OutOfTime
from steadfit.core.errors import SteadfitError
from steadfit.formula.attempt import Attempt, deviance_of, solve, with_settings
from steadfit.formula.checks.convergence import fit_budget
from steadfit.formula.fitting.batch import examine, minimise
from steadfit.formula.inference.fits import Estimates, Fits
from steadfit.formula.inference.nested_tests import NestedTest, nested_test, wald_test
from steadfit.formula.language.expression import parameter
from steadfit.formula.language.statements import quote_name
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.roles import assign_roles
from steadfit.formula.problem.rows import read_rows


def level_tests(attempt: Attempt, seed: int) -> dict[str, NestedTest]:
    """Return the test of each parameter that has a value for each level, by its plain name.

    There is none where the settings forbid equal values, or if the time runs out.
    """
    tests, budget = {}, fit_budget(attempt.spec)
    is_optimum = not (attempt.spec.settings.descends or attempt.spec.priors)
    for name in attempt.spec.equation.indexed if is_optimum else ():
        with suppress(SteadfitError, OutOfTime):
            budget.check()
            if (test := _test(attempt, name, seed)) and test.p >= 0 and not budget.expired():
                tests[name] = test
    return tests


def _test(attempt: Attempt, name: str, seed: int) -> NestedTest | None:
    spec, fits, equation = attempt.spec, attempt.found.fits, attempt.spec.equation
    first, *others = levels = equation.levels_of(name)
    ties = [f"{quote_name(other)} = {quote_name(first)}" for other in others]
    tied = with_settings(attempt.inputs, constraints=[*(spec.settings.constraints or ()), *ties])
    if population := attempt.solution.population:
        tied = with_settings(
            tied, effects="correlated" if population.is_correlated else "independent"
        )
    if (df := len(spec.start) - len(tied.spec.start)) <= 0:
        return None
    found = {
        n: fits.estimates(spec.curve, spec.resolved(parameter(n))) for n in equation.parameters
    }
    values, _, slopes = (
        np.array(x)[:, fits.fitted.argmax()] for x in zip(*map(found.get, levels), strict=True)
    )
    if spec.loss.is_robust and not population:
        is_shared = not tied.by or not slopes[:, ~assign_roles(spec).shared].any()
        return (
            wald_test(fits, slopes[1:] - slopes[0], values[1:] - values[0]) if is_shared else None
        )
    other = solve(tied, assign_roles(tied.spec), seed) if tied.by else None
    smaller = other.found.fits if other else _nearest_fit(tied, found, levels, seed)
    if smaller is None or not np.array_equal(smaller.fitted, fits.fitted):
        return None
    if other and population:
        rise = deviance_of(other.solution) - deviance_of(attempt.solution)
        if not (equation.indexed[name].between_groups and first in spec.contrasts.values()):
            return NestedTest.of(rise, df)
        # Only the groups' scatter bears on it. For balanced groups, this is the exact F-test.
        dof = (count := fits.fitted.sum()) - len(levels)
        return NestedTest.of(np.expm1(rise / count) * dof, df, dof)
    # A level without effect, as at a control's dose of zero, gives up no degree of freedom.
    gained = np.nansum(smaller.quality.residual_dof - fits.quality.residual_dof)
    return nested_test(spec, smaller, fits, slopes[1:] - slopes[0], max(round(gained), 0) or df)


def _nearest_fit(
    tied: FitInputs, found: dict[str, Estimates], levels: list[str], seed: int
) -> Fits | None:
    """Fit from the values `found`, with no search: a p-value is in doubt only if this is near."""
    start = {name: float(one.value[0]) for name, one in found.items()}
    start |= dict.fromkeys(levels, float(np.median([start[name] for name in levels])))
    tied = with_settings(tied, start=start, search=False)
    with read_rows(tied, 1, seed) as rows:
        assert rows.samples is not None
        fit = examine(minimise(tied.spec, rows.samples, seed), checks=())
    return fit.fits if fit else None
