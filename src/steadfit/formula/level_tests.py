"""Whether a treatment matters: the fit is made again with one value for all of its levels."""

import numpy as np

from steadfit.formula.attempt import Attempt, deviance_of, solve_again
from steadfit.formula.inference.nested_tests import NestedTest, nested_test
from steadfit.formula.language.expression import parameter
from steadfit.formula.language.statements import quote_name


def level_tests(attempt: Attempt, seed: int) -> dict[str, NestedTest]:
    """Return the test of each parameter that has a value for each level, by its plain name."""
    tests = {name: _test(attempt, name, seed) for name in attempt.spec.equation.indexed}
    return {name: test for name, test in tests.items() if test and test.p >= 0}


def _test(attempt: Attempt, name: str, seed: int) -> NestedTest | None:
    spec, fits, equation = attempt.spec, attempt.found.fits, attempt.spec.equation
    first, *others = levels = equation.levels_of(name)
    if not others or spec.settings.descends:
        return None
    found = {
        n: fits.estimates(spec.curve, spec.resolved(parameter(n))) for n in equation.parameters
    }
    ties = [f"{quote_name(other)} = {quote_name(first)}" for other in others]
    changes: dict[str, object] = {"constraints": [*(spec.settings.constraints or ()), *ties]}
    if not attempt.rows.keys:  # A p-value is in doubt only if the smaller fit is near this one.
        start = {own: float(one.value[0]) for own, one in found.items()}
        start |= dict.fromkeys(levels, float(np.median([start[own] for own in levels])))
        changes |= {"start": start, "search": False}
    tied = solve_again(None, seed, attempt, **changes)
    if tied is None or (df := len(spec.start) - len(tied.spec.start)) == 0:
        return None
    if attempt.solution.population:
        rise = deviance_of(tied.solution) - deviance_of(attempt.solution)
        if not (equation.indexed[name].between_groups and first in spec.contrasts.values()):
            return NestedTest.of(rise, df)
        # Only the groups' scatter bears on it. For balanced groups, this is the exact F-test.
        dof = (count := fits.fitted.sum()) - len(levels)
        return NestedTest.of(np.expm1(rise / count) * dof, df, dof)
    gained = np.nansum(tied.found.fits.quality.residual_dof - fits.quality.residual_dof)
    slopes = np.array([found[own].slopes[fits.fitted.argmax()] for own in levels])
    return nested_test(spec, tied.found.fits, fits, slopes[1:] - slopes[0], max(round(gained), df))
