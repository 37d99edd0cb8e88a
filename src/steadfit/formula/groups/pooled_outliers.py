"""Outliers in a joint fit whose groups are too short to show them alone.

A row is judged by the scatter of all groups. A gross outlier drags the shared parameters until it
fits, so it is also sought with them at the median of the groups' own values.
"""

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.checks import influence
from steadfit.formula.checks.context import Flag
from steadfit.formula.groups.schur import minimise_jointly
from steadfit.formula.groups.separate import Solution
from steadfit.formula.inference.screening import EXACT
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.search.strategy import THOROUGH_GROUPS
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.specification import Specification

# An outlier that makes most of the cost is itself the cause of these findings.
_SYMPTOMS = ("no_signal", "groups_differ", "groups_may_differ", "residual_pattern", "lack_of_fit")
_STEPS = 20
_ROUGH = 1e-3  # This share of the cost is enough to find a suspect, whose test is then exact.


def with_pooled_outliers(
    solution: Solution, spec: Specification, rows: FitRows, shared: Array
) -> Solution:
    """Return a joint fit, of these `shared` (p,) parameters, with its short groups' outliers."""
    (part,), size = solution.parts, len(shared)
    batch = rows.batch.take(rows.groups.searchsorted(part.groups))
    is_short = batch.sizes - size < influence.FEW_DOF
    for flag in part.flags:
        is_short[flag.groups] &= flag.finding.code != "influential_outlier"
    if not (influence.is_squared(spec.loss) and is_short.any()) or spec.responses:
        return solution
    weights = batch.weighted(np.ones(batch.n_rows))
    if (sides := spec.loss.sides(batch)) is not None:  # A limit that the curve breaks is a reading.
        weights = weights * (sides * (batch.y - spec.curve.values(part.fits.params, batch)) >= 0)
    problem = LeastSquares(spec.curve, batch.reweighted(weights), None, spec.settings.deadline)
    dof = np.count_nonzero(weights) - len(batch) * (~shared).sum() - shared.sum()
    deleted, share = _delete_outliers(problem, part.fits.params, shared, is_short, dof)
    if not deleted:
        return solution
    assert batch.labels is not None
    owners, flags = batch.row_groups[deleted], list[Flag]()
    for group in np.unique(owners)[:, None]:
        labels = batch.labels[deleted][owners == group]
        flags.append(Flag(influence.outlier_warning(len(labels)), group, True, labels=labels))
    symptoms = _SYMPTOMS * (share > 0.5)
    flags += [flag for flag in part.flags if flag.finding.code not in symptoms]
    findings = [finding for finding in solution.findings if finding.code not in symptoms]
    return solution._replace(parts=[part._replace(flags=flags)], findings=findings)


def _delete_outliers(
    problem: LeastSquares, params: Array, shared: Array, is_short: Array, dof: int
) -> tuple[list[int], float]:
    """Delete the worst rows in turn. Return the outliers, and their share of the cost."""
    batch, deleted, found = problem.batch, list[int](), (list[int](), 0.0)
    costs: list[float] = []
    for left in range(dof - 1, influence.LEAST_DOF - 1, -1)[: influence.MOST_DELETED]:
        if not (suspects := _suspects(problem, params, shared, is_short, left)):
            break
        if not costs:  # A mixed fit or one with limits is not the least-squares fit.
            costs = [min(_refit(problem, start, shared)[0] for _, start in suspects)]
        tries = [
            (*_refit(rest := _without(problem, row), start, shared), rest, row)
            for row, start in suspects
        ]
        cost, params, problem, row = min(tries, key=lambda one: one[0])
        deleted.append(row)
        p_value = batch.n_rows * _greatest_p_value(problem, params, row, costs[-1] - cost, left)
        if p_value < influence.SIGNIFICANCE:
            found = list(deleted), 1 - cost / costs[0]
        costs.append(cost)
    return found


def _suspects(
    problem: LeastSquares, params: Array, shared: Array, is_short: Array, dof: int
) -> list[tuple[int, Array]]:
    """Return the worst row at the fit and at robust shared values, with those, if it stands out."""
    starts, found, is_few = [params], [], len(params) <= THOROUGH_GROUPS
    # Among many groups, an outlier can neither drag the shared values nor hide another.
    level = influence.SUSPECT if is_few else influence.SIGNIFICANCE
    if shared.any() and is_few:
        separate = problem.solve(params, max_steps=_STEPS, explores=True).params
        starts.append(np.where(shared, np.median(separate, axis=0), params))
    for start in starts:
        fit = problem.solve(start, held=shared, max_steps=_STEPS, tolerance=_ROUGH, curvature=True)
        rows, gains = influence.worst_rows(
            problem, fit._replace(curvature=fit.curvature * np.outer(~shared, ~shared))
        )
        worst = np.nan_to_num(gains * is_short).argmax()
        rest = max(fit.cost.sum() - gains[worst], EXACT * problem.rounding_cost.sum())
        if influence.deletion_p_values(problem.batch.n_rows, gains[worst], rest, dof) < level:
            found.append((int(rows[worst]), fit.params))
    return found


def _without(problem: LeastSquares, row: int) -> LeastSquares:
    batch = problem.batch
    return problem.on(batch.reweighted(batch.weighted(np.arange(batch.n_rows) != row)))


def _refit(problem: LeastSquares, start: Array, shared: Array) -> tuple[float, Array]:
    fit = (
        minimise_jointly(problem, SQUARED, shared, start) if shared.any() else problem.solve(start)
    )
    return float(problem.measure(fit.params).cost.sum()), fit.params


def _greatest_p_value(rest: LeastSquares, params: Array, row: int, gain: float, dof: int) -> float:
    """Return the chance of a row's `gain`, even if the noise grows with the curve or by group."""
    batch, trial = rest.batch, rest.trial(params)
    level, group = np.abs(trial.fitted) / np.abs(trial.fitted).max(), batch.row_groups[row]
    ratios = []
    for floor, slope in influence.VARIANCES[:3]:
        variances = (floor + slope * level) ** 2
        squares = batch.group_sum(trial.residuals**2 / variances)
        own = squares[group] / max(batch.sizes[group] - 2, 1)
        ratios.append(gain / variances[row] / max(squares.sum() / dof, own))
    return float(special.fdtrc(1, dof, max(min(ratios), 0)))
