"""The search for the best fit, for every group of a batch at once.

Each round draws many starts, scores them with their linear parameters projected out, and runs
Levenberg–Marquardt from the most promising. The first round draws whole starts. Later rounds
redraw a part of one of the best fits so far, such as one peak, near the rows that it misses. A
group is done when several rounds have brought nothing better. If its residuals still show a
pattern, the search begins afresh, in case its few best fits all share one mistake.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.patterns import serial_scores
from steadfit.formula.search.aliases import waves_of
from steadfit.formula.search.roles import PLACES, Structure, structure_of
from steadfit.formula.search.starts import Sampler
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import Problem

_KEPT = 6  # Distinct fits kept for each group, as parents and as rivals to the best.
_FROM_BEST = 0.6  # The share of later starts whose parent is the best fit.
_PROGRESS = 1e-4  # A smaller relative gain does not prolong the search.
_DISTINCT = 1e-5  # Fits whose costs are closer than this are taken for the same.
_PATTERNED = 3.0  # A serial score above this suggests that a better fit remains to be found.
_WIDER = 5  # Times the draws, in a fresh attempt. Scoring costs little beside solving.
_ALIASED = 0.51  # Turns from row to row. A fit at exactly half a turn must not be lost.
_LOOSE_TOLERANCE = 1e-8  # Enough to rank fits.
_JUMP_ROUNDS = 8  # A jump has no slope, so only draws can move it. It counts as this many more.
_HARDEST, _MOST_ROUNDS = 12, 20  # Limits on that count of parameters, and on the rounds for each.


@dataclass(frozen=True)
class Effort:
    """How hard to look. Rounds are counted for each nonlinear parameter beyond the first."""

    starts: int  # solved in each round
    draws: int  # scored for each start
    steps: int  # of the solver, for each start
    patience: float  # rounds without progress before giving up
    stubbornness: float  # the same, while the residuals show a pattern
    attempts: int = 1  # fresh beginnings, while they still do
    polished: int = 1  # how many of the best fits are solved to full accuracy


#: For one table, where a tenth of a second is nothing beside a wrong answer.
THOROUGH = Effort(
    starts=16, draws=24, steps=40, patience=0.8, stubbornness=2, attempts=4, polished=_KEPT
)
#: For thousands of groups: one round, and more only for a group whose residuals show a pattern.
QUICK = Effort(starts=2, draws=8, steps=30, patience=0, stubbornness=2.5)


class Candidates(NamedTuple):
    """Distinct fits of each group, best first. Places that are not filled cost inf."""

    params: Array  # (groups, k, p)
    cost: Array  # (groups, k)
    status: Array  # (groups, k)

    def take(self, groups: Array) -> "Candidates":
        return Candidates(*(field[groups] for field in self))

    def put(self, groups: Array, new: "Candidates") -> None:
        for field, values in zip(self, new, strict=True):
            field[groups] = values


def read_structure(curve: Curve) -> Structure:
    if curve.expression is not None:
        return structure_of(curve.expression)
    return Structure.unknown([curve.parameters[i] for i in np.flatnonzero(~curve.linear)])


def search(
    problem: Problem, seed: int, effort: Effort = THOROUGH, hint: Array | None = None
) -> Candidates:
    """The best fits found. `hint` (p,) or (groups, p) holds starting values, with NaN for none."""
    curve, count = problem.curve, len(problem.batch.sizes)
    structure, rng = read_structure(curve), np.random.default_rng(seed)
    hints = np.broadcast_to(np.nan if hint is None else hint, (count, len(curve.parameters)))
    with np.errstate(all="ignore"):
        found, doubtful = _attempt(problem, structure, effort, hints, rng)
        wider = replace(effort, draws=effort.draws * _WIDER)
        for _ in range(min(effort.attempts, len(structure.roles)) - 1):
            if len(groups := np.flatnonzero(doubtful)) == 0:
                break
            part, before = problem.take(groups), found.take(groups)
            fresh, still = _attempt(part, structure, wider, np.nan * hints[groups], rng)
            found.put(groups, _merged(before, fresh))
            # The same best fit twice over means that the pattern is the formula's own fault.
            again = np.abs(fresh.cost[:, 0] / before.cost[:, 0] - 1) < _PROGRESS
            doubtful[groups] = still & ~again
        return _polished(problem, found, effort.polished)


def _attempt(
    problem: Problem, structure: Structure, effort: Effort, hints: Array, rng: np.random.Generator
) -> tuple[Candidates, Array]:
    """Rounds from nothing until progress stops. Also gives the groups that remain doubtful."""
    count = len(hints)
    found = Candidates(
        np.repeat(np.where(np.isnan(hints), ~problem.curve.linear, hints)[:, None], _KEPT, axis=1),
        np.full((count, _KEPT), np.inf),
        np.full((count, _KEPT), Status.INVALID, np.int8),
    )
    difficulty = np.clip(len(structure.roles) - 1 + _JUMP_ROUNDS * structure.jumps, 1, _HARDEST)
    active = np.arange(count if structure.roles else 0)
    idle, doubtful = np.zeros(count), np.zeros(count, bool)
    residuals, waves = _unexplained(problem, found), waves_of(problem, structure, hints)
    for number in range(_MOST_ROUNDS * difficulty):
        if len(active) == 0:
            break
        part, before = problem.take(active), found.take(active)
        sampler = Sampler(part, structure, residuals, rng, second_guess=number > 0)
        fresh = _round(sampler, before, effort, hints[active] if number == 0 else None)
        for wave in waves:
            turns = wave.turns(
                fresh.params.reshape(fresh.cost.size, -1), np.repeat(active, effort.starts)
            )
            fresh.cost[turns.reshape(fresh.cost.shape) > _ALIASED] = np.inf
        after = _merged(before, fresh)
        found.put(active, after)
        cost = after.cost[:, 0]
        idle[active] = np.where(cost < before.cost[:, 0] * (1 - _PROGRESS), 0, idle[active] + 1)
        residuals, inexact = _unexplained(part, after), cost > part.rounding_cost
        patterned = serial_scores(part.batch, residuals) > _PATTERNED
        doubtful[active] = inexact & (patterned | (cost == np.inf))
        allowed = difficulty * np.where(doubtful[active], effort.stubbornness, effort.patience)
        going = inexact & (idle[active] < allowed)
        active, residuals = active[going], residuals[part.batch.per_row(going)]
    return found, doubtful


def _unexplained(problem: Problem, found: Candidates) -> Array:
    """The residuals of each group's best fit, or of its mean while it has none."""
    batch, solved = problem.batch, np.isfinite(found.cost[:, 0])
    if solved.all():
        return problem.residuals(found.params[:, 0])
    centred = batch.weighted(batch.y - batch.per_row(batch.per_group(batch.y) / batch.sizes))
    if not solved.any():
        return centred
    return np.where(batch.per_row(solved), problem.residuals(found.params[:, 0]), centred)


def _round(sampler: Sampler, found: Candidates, effort: Effort, hints: Array | None) -> Candidates:
    """Draw, score and solve. `hints` is None after the first round."""
    problem, count = sampler.problem, len(found.cost)
    groups = np.repeat(np.arange(count), effort.starts)
    if hints is None:
        parents, chosen, shaken = _variations(sampler, found, groups)
    else:
        parents = found.params[groups, 0]
        keeps_hint = np.arange(len(groups)) % 2 == 0
        chosen = np.isnan(hints[groups]) | ~keeps_hint[:, None]
        shaken = np.zeros_like(chosen)
    parents = np.where(problem.curve.linear, 0.0, parents)
    each = np.repeat(np.arange(len(groups)), effort.draws)
    draws = sampler.redraw(parents[each], groups[each], chosen[each])
    if shaken.any():
        draws = _shake(sampler, draws, groups[each], shaken[each])
    scored = problem.solve(draws, groups[each], max_steps=0)
    winners = scored.cost.reshape(-1, effort.draws).argmin(axis=1)
    starts = scored.params[np.arange(len(groups)) * effort.draws + winners]
    solved = problem.solve(starts, groups, max_steps=effort.steps, tolerance=_LOOSE_TOLERANCE)
    fresh = (field.reshape(count, effort.starts, *field.shape[1:]) for field in solved[:3])
    return Candidates(*fresh)


def _variations(sampler: Sampler, found: Candidates, groups: Array) -> tuple[Array, Array, Array]:
    """For each new start: its parent, which parameters to redraw, and which only to shake."""
    rng, curve, structure = sampler.rng, sampler.problem.curve, sampler.structure
    count, names = len(groups), np.array(curve.parameters)
    filled = np.isfinite(found.cost).sum(axis=1)[groups]
    rank = np.where(rng.random(count) < _FROM_BEST, 0, rng.random(count) * filled)
    parents = found.params[groups, rank.astype(np.intp)]
    singles = np.eye(len(names), dtype=bool)[~curve.linear]
    blocks = np.array([np.isin(names, block) for block in structure.blocks] or singles)

    def any_of(masks: Array, chance: float) -> Array:
        return masks[rng.integers(len(masks), size=count)] & (rng.random((count, 1)) < chance)

    chosen = any_of(blocks, 0.7) | any_of(blocks, 0.2) | any_of(singles, 0.3)
    chosen |= any_of(singles, 1) & ~chosen.any(axis=1, keepdims=True)
    move = rng.random(count)
    chosen[(move < 0.15) | (filled == 0)] = True
    shaken = chosen & ((move > 0.85) & (filled > 0))[:, None]
    if structure.twins:
        # One term joins its twin, and the two are shaken apart: this splits a merged peak.
        splitting = np.flatnonzero((move > 0.65) & (move <= 0.85) & (filled > 0))
        pairs = rng.integers(2 * len(structure.twins), size=len(splitting))
        for pair in np.unique(pairs):
            rows, twins = splitting[pairs == pair, None], structure.twins[pair // 2]
            source, target = ([curve.parameters.index(n) for n in block] for block in twins)
            source, target = (source, target) if pair % 2 else (target, source)
            parents[rows, target] = parents[rows, source]
            chosen[rows] = shaken[rows] = np.isin(names, [*twins[0], *twins[1]])
    return parents, chosen & ~shaken, shaken


def _shake(sampler: Sampler, params: Array, groups: Array, chosen: Array) -> Array:
    """Move the chosen parameters a little: a place towards a fresh draw, and a size by a factor."""
    rng, names = sampler.rng, sampler.problem.curve.parameters
    places = [role.name for role in sampler.structure.roles if role.kind in PLACES]
    is_place = np.isin(names, places)
    fresh = sampler.redraw(params, groups, chosen & is_place)
    amount = rng.normal(size=params.shape) * 0.5 * 0.02 ** rng.random((len(params), 1))
    moved = np.where(is_place, params + (fresh - params) * amount, params * np.exp(2 * amount))
    return np.where(chosen, moved, params)


def _merged(first: Candidates, second: Candidates) -> Candidates:
    return _best(Candidates(*(np.hstack(pair) for pair in zip(first, second, strict=True))))


def _best(found: Candidates) -> Candidates:
    """The best few distinct fits of each group."""
    rows = np.arange(len(found.cost))[:, None]
    order = np.argsort(found.cost, axis=1, kind="stable")
    cost = found.cost[rows, order]
    cost[:, 1:][cost[:, 1:] <= cost[:, :-1] * (1 + _DISTINCT)] = np.inf
    kept = np.argsort(cost, axis=1, kind="stable")[:, :_KEPT]
    order = order[rows, kept]
    return Candidates(found.params[rows, order], cost[rows, kept], found.status[rows, order])


def _polished(problem: Problem, found: Candidates, depth: int) -> Candidates:
    """Solve each group's first `depth` candidates to full accuracy."""
    wanted = np.isfinite(found.cost[:, :depth])
    wanted[:, 0] = True
    groups, ranks = np.nonzero(wanted)
    solved = problem.solve(found.params[groups, ranks], groups, max_steps=500)
    for field, values in zip(found, solved[:3], strict=True):
        field[groups, ranks] = values
    return _best(found)
