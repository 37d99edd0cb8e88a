"""The search for the best fit, for every group of a batch at once.

Each round draws many starts, scores them with their linear parameters projected out, and runs
Levenberg–Marquardt from the most promising. The first round draws whole starts. Later rounds
redraw a part of one of the best fits so far, such as one peak, near the rows that it misses. A
group is done when most of its first starts agree, or when several rounds have brought nothing
better. If its residuals still show a pattern, the search begins afresh, in case its few best fits
all share one mistake.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.search.aliases import waves_of
from steadfit.formula.search.dice import Dice
from steadfit.formula.search.starts import Sampler
from steadfit.formula.search.structure import Structure, structure_of, telling
from steadfit.formula.search.variations import shake, vary
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import signs_by_column

_KEPT = 6  # Distinct fits kept for each group, as parents and as rivals to the best.
_PROGRESS = 1e-4  # A smaller relative gain does not prolong the search.
_DISTINCT = 1e-5  # Fits whose costs are closer than this are taken for the same...
_UNLIKE = 0.02  # ...unless the product of their nonlinear parameters differs by this share.
_PATTERNED = 3.0  # A serial score above this suggests that a better fit remains to be found.
_POOR = 0.5  # So does a fit in several columns that leaves this share of the data unexplained.
_AGREED = 0.7  # The share of first starts that must reach the best fit for the search to end there.
_WIDER = 5  # Times the draws, in a fresh attempt. Scoring costs little beside solving.
_ALIASED = 0.51  # Turns from row to row. A fit at exactly half a turn must not be lost.
_LOOSE_TOLERANCE = 1e-8  # Enough to rank fits.
_WAY_STEPS, _WAY_TOLERANCE = 15, 1e-4  # An easier problem need only point the way.
_JUMP_ROUNDS = 8  # A jump has no slope, so only draws can move it. It counts as this many more.
_HARDEST, _MOST_ROUNDS = 12, 20  # Limits on that count of parameters, and on the rounds for each.


@dataclass(frozen=True)
class Diligence:
    """How hard to look. Rounds are counted for each nonlinear parameter beyond the first."""

    starts: int  # solved in each round
    draws: int  # scored for each start
    steps: int  # of the solver, for each start
    patience: float  # rounds without progress before giving up
    stubbornness: float  # the same, while the residuals show a pattern
    attempts: int = 1  # fresh beginnings, while they still do
    #: Whether each group meets the same random numbers, and so ends as it would alone. In a short
    #: search, one unlucky throw would then fail them all.
    as_if_alone: bool = False


#: For one table, where a tenth of a second is nothing beside a wrong answer.
THOROUGH = Diligence(
    starts=16, draws=24, steps=40, patience=0.8, stubbornness=2, attempts=4, as_if_alone=True
)


class Shortlist(NamedTuple):
    """Distinct fits of each group, best first. Places that are not filled cost inf.

    The last place is for a fit that costs the same as the best, but has other values.
    """

    params: Array  # (groups, k, p)
    cost: Array  # (groups, k)
    status: Array  # (groups, k)

    def take(self, groups: Array) -> "Shortlist":
        return Shortlist(*(values[groups] for values in self))

    def put(self, groups: Array, new: "Shortlist") -> None:
        for values, fresh in zip(self, new, strict=True):
            values[groups] = fresh


def search(problem: LeastSquares, seed: int, diligence: Diligence, hint: Array) -> Shortlist:
    """The best fits found. `hint` (p,) or (groups, p) holds starting values, with NaN for none."""
    problem = replace(problem, curve=problem.curve.rough())
    structure = structure_of(problem.curve)
    hints = np.full((len(problem.batch), len(problem.curve.parameters)), hint)
    found, doubtful = _attempt(problem, structure, diligence, hints, (seed, 0))
    for number in range(1, min(diligence.attempts, len(structure.roles))):
        if len(groups := np.flatnonzero(doubtful)) == 0:
            break
        part, before = problem.take(groups), found.take(groups)
        wider = replace(diligence, draws=diligence.draws * _WIDER)
        fresh, still = _attempt(part, structure, wider, np.nan * hints[groups], (seed, number))
        found.put(groups, _best(problem.curve, before, fresh))
        # The same best fit twice over means that the pattern is the formula's own fault.
        again = np.abs(fresh.cost[:, 0] / before.cost[:, 0] - 1) < _PROGRESS
        doubtful[groups] = still & ~again
    return found


def _attempt(
    problem: LeastSquares,
    structure: Structure,
    diligence: Diligence,
    hints: Array,
    key: tuple[int, ...],
) -> tuple[Shortlist, Array]:
    """Rounds from nothing until progress stops. Also gives the groups that remain doubtful."""
    count, curve = len(hints), problem.curve
    found = Shortlist(
        np.repeat(np.where(np.isnan(hints), ~curve.linear, hints)[:, None], _KEPT + 1, axis=1),
        np.full((count, _KEPT + 1), np.inf),
        np.full((count, _KEPT + 1), Status.INVALID, np.int8),
    )
    difficulty = min(max(len(structure.roles) - 1 + _JUMP_ROUNDS * structure.jumps, 1), _HARDEST)
    active = np.arange(count if structure.roles else 0)
    idle, doubtful = np.zeros(count), np.zeros(count, bool)
    centred, waves = _centred(problem.batch), waves_of(problem, structure, hints)
    residuals, constant_cost = centred, problem.batch.per_group(centred**2)
    for number in range(_MOST_ROUNDS * difficulty):
        if len(active) == 0:
            break
        part, before = problem.take(active), found.take(active)
        sampler = _sampler(part, structure, residuals, second_guess=number + key[1] > 0)
        fresh = _round(
            sampler, before, diligence, None if number else hints[active], (*key, number)
        )
        for wave in waves:
            turns = wave.turns(
                fresh.params.reshape(fresh.cost.size, -1), active.repeat(diligence.starts)
            )
            fresh.cost[turns.reshape(fresh.cost.shape) > _ALIASED] = np.inf
        after = _best(curve, before, fresh)
        found.put(active, after)
        cost = after.cost[:, 0]
        idle[active] = np.where(cost < before.cost[:, 0] * (1 - _PROGRESS), 0, idle[active] + 1)
        residuals, suspect = _unexplained(part, after, constant_cost[active])
        inexact = cost > part.rounding_cost
        doubtful[active] = suspect = inexact & suspect
        going = idle[active] < difficulty * np.where(
            suspect, diligence.stubbornness, diligence.patience
        )
        if number == 0 and not structure.jumps:
            going &= suspect | ((fresh.cost <= cost[:, None] * (1 + _DISTINCT)).mean(1) < _AGREED)
        going &= inexact
        active, residuals = active[going], residuals[part.batch.per_row(going)]
    return found, doubtful


def _sampler(
    problem: LeastSquares, structure: Structure, residuals: Array, second_guess: bool
) -> Sampler:
    if problem.curve.sketch is not None:
        return Sampler(problem, structure, residuals, second_guess)
    from steadfit.formula.search.systems.samplers import sampler_for  # slow to import

    return sampler_for(problem, structure, residuals, second_guess)


def _centred(batch: Batch) -> Array:
    return batch.weighted(batch.y - batch.per_row(batch.per_group(batch.y) / batch.sizes))


def _unexplained(
    problem: LeastSquares, found: Shortlist, constant_cost: Array
) -> tuple[Array, Array]:
    """The residuals of each group's best fit, or of its mean, and whether they are suspect."""
    batch, trial, cost = problem.batch, problem.trial(found.params[:, 0]), found.cost[:, 0]
    suspect, residuals = cost == np.inf, trial.misses
    if suspect.any():
        residuals = np.where(batch.per_row(suspect), _centred(batch), residuals)
    for signs in signs_by_column(batch, residuals, trial.fitted):
        suspect |= signs.serial * np.sqrt(batch.sizes + 1) > _PATTERNED
    if len(batch.x) > 1:  # A pattern across columns may not show along any one of them.
        suspect |= cost > _POOR * constant_cost
    return residuals, suspect


def _round(
    sampler: Sampler,
    found: Shortlist,
    diligence: Diligence,
    hints: Array | None,
    key: tuple[int, ...],
) -> Shortlist:
    """Draw, score and solve. `hints` is None after the first round."""
    problem, count = sampler.problem, len(found.cost)
    starts, draws, linear = diligence.starts, diligence.draws, problem.curve.linear
    groups, each = np.arange(count).repeat(starts), np.arange(count * starts).repeat(draws)
    period = starts if diligence.as_if_alone else len(groups)
    places = np.arange(len(groups)) % period
    dice = Dice.of((*key, 0), np.arange(len(each)) % (period * draws))
    if hints is None:
        parents, chosen, shaken = vary(
            sampler, found.params, found.cost[:, :_KEPT], groups, Dice.of((*key, 1), places)
        )
    else:
        # A whole hint needs one start. A part of one is kept by every other start.
        parents, unhinted = found.params[groups, 0], np.isnan(hints)[groups]
        every = np.where(unhinted[:, ~linear].any(axis=1), 2, starts)
        chosen, shaken = unhinted | (places % every > 0)[:, None], None
    parents, owners = np.where(linear, 0.0, parents), groups[each]
    drawn = sampler.redraw(parents[each], owners, chosen[each], dice.part(0))
    if shaken is not None and shaken.any():
        drawn = shake(sampler, drawn, owners, shaken[each], dice.part(1))
    chosen = _approached(problem, drawn.reshape(len(groups), draws, -1), groups, places)
    solved = problem.solve(chosen, groups, max_steps=diligence.steps, tolerance=_LOOSE_TOLERANCE)
    return Shortlist(*(values.reshape(count, starts, *values.shape[1:]) for values in solved[:3]))


def _approached(problem: LeastSquares, drawn: Array, groups: Array, places: Array) -> Array:
    """The best of each start's draws (starts, draws, p), brought along one of the curve's ways."""
    ways, (_, draws, size) = problem.curve.approaches(problem.batch), drawn.shape
    starts = np.empty((len(groups), size))
    for number, way in enumerate(ways):
        if len(own := np.flatnonzero(places % len(ways) == number)) == 0:
            continue
        easier = [LeastSquares(*stand_in, problem.threads) for stand_in in way]
        judge = easier[0] if easier else problem
        scored = judge.solve(drawn[own].reshape(-1, size), groups[own].repeat(draws), max_steps=0)
        best = scored.cost.reshape(-1, draws).argmin(axis=1) + np.arange(len(own)) * draws
        params = scored.params[best]
        for one in easier:
            params = one.solve(
                params, groups[own], max_steps=_WAY_STEPS, tolerance=_WAY_TOLERANCE
            ).params
        starts[own] = params
    return starts


def _best(curve: Curve, *lists: Shortlist) -> Shortlist:
    """The best few distinct fits of each group, and the equal fit that is least like the best."""
    params, cost, status = (np.concatenate(values, axis=1) for values in zip(*lists, strict=True))
    rows = np.arange(len(cost))[:, None]
    order = cost.argsort(axis=1, kind="stable")
    cost = cost[rows, order]
    # A product does not change when parameters only swap names or signs.
    logs = np.log(np.abs(params[:, :, telling(curve)].prod(axis=2)))[rows, order]
    unlike = np.abs(logs - logs[:, :1])
    unlike[~((cost <= cost[:, :1] * (1 + _DISTINCT)) & (unlike > _UNLIKE))] = 0
    equal = unlike.argmax(axis=1, keepdims=True)
    equal_cost = np.where(equal > 0, cost[:, :1], np.inf)
    cost[:, 1:][cost[:, 1:] <= cost[:, :-1] * (1 + _DISTINCT)] = np.inf
    kept = cost.argsort(axis=1, kind="stable")[:, :_KEPT]
    order = order[rows, np.hstack([kept, equal])]
    return Shortlist(
        params[rows, order], np.hstack([cost[rows, kept], equal_cost]), status[rows, order]
    )
