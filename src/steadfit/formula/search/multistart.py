"""Multistart: the global search for the best fit, for every group of a batch at once.

Each round draws many starts, scores them by variable projection, and runs Levenberg–Marquardt from
the most promising. The first round draws whole starts. Later rounds mutate a part of one of the
best fits so far, such as one peak, near the rows that it misses. A group is done when most of its
first starts agree, or when several rounds have brought nothing better. If its residuals still show
a pattern, the search restarts, in case its few best fits all share one mistake.

Rate equations are dear to solve, and their fits differ by trifles along flat valleys. So only a
gain that matters beside the noise is progress, a start that lags far behind the best is abandoned,
and the search ends once enough independent starts have reached the best fit.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from steadfit.core.progress import show_status
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.search.counter_rng import CounterRng, Key
from steadfit.formula.search.equivalents import waves_of
from steadfit.formula.search.roles import PLACES
from steadfit.formula.search.starts import Sampler
from steadfit.formula.search.structure import distinguishing_parameters, structure_of
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells
from steadfit.formula.solvers.records import replace_groups, select_groups
from steadfit.formula.solvers.residuals import SerialStats

_KEPT = 6  # Distinct fits kept for each group, as parents and as rivals to the best.
_FROM_BEST = 0.6  # The share of starts whose parent is the best fit.
_PROGRESS = 1e-4  # A smaller relative gain does not prolong the search.
_DISTINCT = 1e-5  # Fits whose costs are closer than this are taken for the same...
_UNLIKE = 0.02  # ...unless the product of their nonlinear parameters differs by this share.
_PATTERNED = 3.0  # A serial score above this suggests that a better fit remains to be found.
_POOR = 0.5  # So does a fit in several columns that leaves this share of the data unexplained.
# A modulated wave that leaves this share may lack side bands, which look like noise.
_SIDE_BANDS = 0.1
_AGREED = 0.7  # The share of first starts that must reach the best fit for the search to end there.
_WIDER = 5  # A formula's restart scores so many times the draws, as that costs little.
_ALIASED = 0.51  # More cycles a row than this is an alias. A fit at exactly a half must be kept.
_LOOSE_TOLERANCE = 1e-8  # This is enough to rank fits.
# A surrogate need only point the way.
_SURROGATE_LIMITS: dict[str, Any] = {"max_steps": 15, "tolerance": 1e-4, "explores": True}
_JUMP_ROUNDS = 8  # Only draws can move a jump, so it counts as this many more parameters.
# For rate equations, in residual variances: fits this close are as good, and these are the same.
_TIED_VARIANCES, _SAME_VARIANCES = 1.0, 0.02
# After so many independent starts reach the best fit, a better one with a quarter of its chance
# is missed one time in twenty.
_CONFIRMATIONS = 12
# Their most rounds without progress: before a restart does more, and once the rounds are spent.
_MOST_PATIENCE, _LAST_PATIENCE = 12, 3
_FRESH, _JITTERED = 0.5, 0.25  # The shares of their starts that redraw or perturb every parameter.
_HARDEST, _MOST_ROUNDS = 12, 20  # Limits on that count of parameters, and on the rounds for each.


@dataclass(frozen=True)
class SearchBudget:
    """How much a search may spend. Patience is scaled by the number of nonlinear parameters."""

    starts: int  # The starts that are solved in each round.
    draws: int  # The draws that are scored for each start.
    steps: int  # The solver's steps for each start.
    patience: float  # The rounds without progress before giving up.
    doubt_patience: float  # The patience while the residuals show a pattern.
    attempts: int = 1  # The most runs from scratch, while they still show one.
    #: Whether each group meets the same random numbers, and so ends as it would alone. In a short
    #: search, one unlucky draw would then fail them all.
    as_if_alone: bool = False
    #: After so many rounds of rate equations, a search goes on only for as long as it gains.
    rounds: float = np.inf
    shows_status: bool = False


#: This suits one table, where a tenth of a second is nothing beside a wrong answer.
THOROUGH = SearchBudget(
    starts=16, draws=24, steps=40, patience=0.8, doubt_patience=2, attempts=4, as_if_alone=True
)


class Shortlist(NamedTuple):
    """The best distinct fits of each group, in order of cost. An empty entry costs inf.

    The last entry is reserved for a fit with the same cost as the best but different parameters.
    """

    params: Array  # (groups, k, p)
    cost: Array  # (groups, k)


@dataclass
class _Tally:
    """What a search has spent and found, over all its attempts."""

    rounds: int = 0
    least_cost: float = np.inf

    def add_round(self, cost: Array, budget: SearchBudget) -> None:
        self.rounds, self.least_cost = self.rounds + 1, min(self.least_cost, cost[0])
        if budget.shows_status:
            starts = self.rounds * budget.starts
            show_status(f"best cost {self.least_cost:.5g} after {starts} starts")


def search(problem: LeastSquares, seed: int, budget: SearchBudget, hint: Array) -> Shortlist:
    """Run the multistart global optimisation, and return each group's best distinct minima.

    Local fits begin from many random starts, as any one may stop in a poor local minimum. `hint`
    (p,) or (groups, p) holds known starting values, with NaN for none.
    """
    problem = replace(problem, curve=problem.curve.loosen_tolerance())
    hints = np.full((len(problem.batch), len(problem.curve.parameters)), hint)
    is_modulated = bool(structure_of(problem.curve).having("modulation"))
    budget, tally = replace(budget, shows_status=False) if len(hints) > 1 else budget, _Tally()
    found, doubtful = _run_rounds(problem, budget, hints, (seed, 0), tally)
    for number in range(1, min(budget.attempts, len(structure_of(problem.curve).roles))):
        if len(groups := np.flatnonzero(doubtful)) == 0 or problem.is_late:
            break
        part, before = problem.take(groups), select_groups(found, groups)
        wider = replace(budget, draws=budget.draws * (1 if part.curve.has_history else _WIDER))
        fresh, still = _run_rounds(part, wider, np.nan * hints[groups], (seed, number), tally)
        found = replace_groups(groups, found, _best_distinct(part, before, fresh))
        # The same best fit twice over means that the pattern is the formula's own fault, except
        # that a modulated wave's strongest side band draws many searches.
        again = np.abs(fresh.cost[:, 0] / before.cost[:, 0] - 1) < _least_progress(part)
        doubtful[groups] = still & (~again | is_modulated)
    return found


def _least_progress(problem: LeastSquares) -> Array | float:
    """Return the least share of each group's cost whose gain is worth more search."""
    return _TIED_VARIANCES / problem.batch.sizes if problem.curve.has_history else _PROGRESS


def _run_rounds(
    problem: LeastSquares, budget: SearchBudget, hints: Array, key: Key, tally: _Tally
) -> tuple[Shortlist, Array]:
    """Run rounds of random starts, from scratch, until each group stops improving.

    Return the best fits, and a mask of the groups whose residuals still suggest a better minimum.
    """
    count, curve, structure = len(hints), problem.curve, structure_of(problem.curve)
    found = Shortlist(
        np.repeat(np.where(np.isnan(hints), ~curve.linear, hints)[:, None], _KEPT + 1, axis=1),
        np.full((count, _KEPT + 1), np.inf),
    )
    difficulty = min(max(len(structure.roles) - 1 + _JUMP_ROUNDS * structure.jumps, 1), _HARDEST)
    active = np.arange(count if structure.roles else 0)
    stalled, confirmed, doubtful = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    centred, waves = _centred_readings(problem.batch), waves_of(problem, hints)
    residuals, constant_cost = centred, problem.batch.group_sum(centred**2)
    for number in range(_MOST_ROUNDS * difficulty):
        if len(active) == 0 or (number and problem.is_late):
            break
        part, before = problem.take(active), select_groups(found, active)
        sampler = _make_sampler(part, residuals, explores=number + key[1] > 0)
        own_hints = None if number else hints[active]
        fresh, is_independent = _run_round(sampler, before, budget, own_hints, (*key, number))
        for wave in waves:
            solved = fresh.params.reshape(fresh.cost.size, -1)
            turns = wave.turns(solved, active.repeat(budget.starts))
            fresh.cost[turns.reshape(fresh.cost.shape) > _ALIASED] = np.inf
        after = _best_distinct(part, before, fresh)
        found = replace_groups(active, found, after)
        cost, least = after.cost[:, 0], _least_progress(part)
        tally.add_round(cost, budget)
        has_progressed = cost < before.cost[:, 0] * (1 - least)
        stalled[active] = np.where(has_progressed, 0, stalled[active] + 1)
        residuals, suspect = _best_residuals(part, after, constant_cost[active])
        inexact = cost > part.rounding_cost
        # Many starts agree on a plateau too, where the curves are flat.
        is_flat = curve.has_history and cost > _POOR * _flat_cost(part.batch)
        doubtful[active] = suspect = inexact & (suspect | is_flat)
        patience = np.where(suspect, budget.doubt_patience, budget.patience)
        going = stalled[active] < difficulty * patience
        if number == 0 and not structure.jumps:
            going &= suspect | ((fresh.cost <= cost[:, None] * (1 + _DISTINCT)).mean(1) < _AGREED)
        if curve.has_history:
            hits = (is_independent & (fresh.cost < (cost * (1 + least))[:, None])).sum(axis=1)
            confirmed[active] = np.where(has_progressed, 0, confirmed[active]) + hits
            is_sure = (confirmed[active] >= _CONFIRMATIONS) & ~np.asarray(is_flat)
            is_spent = tally.rounds >= budget.rounds
            going &= ~is_sure & (stalled[active] < (_LAST_PATIENCE if is_spent else _MOST_PATIENCE))
            doubtful[active] &= ~(is_sure | is_spent)
        going &= inexact
        active, residuals = active[going], residuals[part.batch.per_row(going)]
    return found, doubtful


def _make_sampler(problem: LeastSquares, residuals: Array, explores: bool) -> Sampler:
    if problem.curve.proxy is None:
        # These are slow to import, and a plain formula never needs them.
        from steadfit.formula.curves.systems import SystemCurve
        from steadfit.formula.search.dimensional_analysis import SystemSampler
        from steadfit.formula.search.joint import JointCurve, JointSampler

        if isinstance(problem.curve, JointCurve):
            return JointSampler(problem, residuals, explores, problem.curve)
        if isinstance(problem.curve, SystemCurve):
            return SystemSampler(problem, residuals, explores, problem.curve)
    return Sampler(problem, residuals, explores)


def _centred_readings(batch: Batch) -> Array:
    return batch.weighted(batch.y - batch.per_row(batch.group_sum(batch.y) / batch.sizes))


def _flat_cost(batch: Batch) -> Array:
    """Return each group's cost with a constant for each response."""
    which = np.zeros(batch.n_rows) if batch.responses is None else batch.responses
    cells = ResponseCells(replace(batch, responses=which), int(which.max()) + 1)
    return np.nansum(cells.spread(batch.weighted(np.ones(batch.n_rows))), axis=1)


def _best_residuals(
    problem: LeastSquares, found: Shortlist, constant_cost: Array
) -> tuple[Array, Array]:
    """Return the residuals of each group's best fit, and a mask of the groups that look misfitted.

    A group with no valid fit yet gets its residuals about the mean.
    """
    batch, trial, cost = problem.batch, problem.trial(found.params[:, 0]), found.cost[:, 0]
    suspect, residuals = cost == np.inf, trial.residuals
    if suspect.any():
        residuals = np.where(batch.per_row(suspect), _centred_readings(batch), residuals)
    for position in range(len(batch.x)):
        signs = SerialStats.of(batch, residuals, trial.fitted, batch.along(position))
        suspect |= signs.serial * np.sqrt(batch.sizes + 1) > _PATTERNED
    if len(batch.x) > 1:  # A pattern across columns may not show along any one of them.
        suspect |= cost > _POOR * constant_cost
    if structure_of(problem.curve).having("modulation"):
        suspect |= cost > _SIDE_BANDS * constant_cost
    return residuals, suspect


def _run_round(
    sampler: Sampler, found: Shortlist, budget: SearchBudget, hints: Array | None, key: Key
) -> tuple[Shortlist, Array]:
    """Draw, score and solve one round of starts. `hints` is None after the first round.

    Return the fits, and a mask (groups, starts) of those whose starts owe nothing to earlier fits.
    """
    problem, count = sampler.problem, len(found.cost)
    starts, draws, linear = budget.starts, budget.draws, problem.curve.linear
    groups, each = np.arange(count).repeat(starts), np.arange(count * starts).repeat(draws)
    period = starts if budget.as_if_alone else len(groups)
    places = np.arange(len(groups)) % period
    rng = CounterRng.of((*key, 0), np.arange(len(each)) % (period * draws))
    if hints is None:
        planner = CounterRng.of((*key, 1), places)
        parents, chosen, perturbed = _plan_mutations(sampler, found, groups, planner)
    else:
        # A complete hint is used by one start, and a partial hint by every second start.
        parents, unhinted = found.params[groups, 0], np.isnan(hints)[groups]
        every = np.where(unhinted[:, ~linear].any(axis=1), 2, starts)
        chosen, perturbed = unhinted | (places % every > 0)[:, None], None
    parents, row_groups = np.where(linear, 0.0, parents), groups[each]
    drawn = sampler.redraw(parents[each], row_groups, chosen[each], rng.substream(0))
    if perturbed is not None and perturbed.any():
        drawn = _perturb(sampler, drawn, row_groups, perturbed[each], rng.substream(1))
    best = _fit_surrogates(problem, drawn.reshape(len(groups), draws, -1), groups, places)
    target = found.cost[groups, 0] if problem.curve.has_history else np.inf
    params, cost, *_ = problem.solve(
        best,
        groups,
        max_steps=budget.steps,
        tolerance=_LOOSE_TOLERANCE,
        target=target,
        explores=True,
    )
    fits = Shortlist(params.reshape(count, starts, -1), cost.reshape(count, starts))
    return fits, chosen[:, ~linear].all(axis=1).reshape(count, starts)


def _plan_mutations(
    sampler: Sampler, found: Shortlist, groups: Array, rng: CounterRng
) -> tuple[Array, ...]:
    """Return each new start's parent fit, and masks of the parameters to redraw and to perturb.

    Most starts redraw one term of a good fit. Others redraw everything, perturb a term, or copy a
    term onto a like term and perturb both. `groups` gives each start's group.
    """
    curve, structure = sampler.problem.curve, sampler.structure
    filled = np.isfinite(found.cost[:, :_KEPT]).sum(axis=1)[groups]
    parents = found.params[groups, np.where(rng.uniform() < _FROM_BEST, 0, rng.integers(filled))]
    singles = np.eye(len(curve.parameters), dtype=bool)[~curve.linear]
    blocks = np.array([curve.among(block) for block in structure.blocks] or singles)

    def any_of(masks: Array, probability: float) -> Array:
        return masks[rng.integers(len(masks))] & (rng.uniform() < probability)[:, None]

    chosen = any_of(blocks, 0.7) | any_of(blocks, 0.2) | any_of(singles, 0.3)
    chosen |= any_of(singles, 1) & ~chosen.any(axis=1, keepdims=True)
    move = rng.uniform()
    chosen[(move < 0.15) | (filled == 0)] = True
    perturbed = chosen & ((move > 0.85) & (filled > 0))[:, None]
    if curve.has_history:  # Its parameters act together, so a part is seldom right by itself.
        chosen[(move < _FRESH) | (move > 1 - _JITTERED)] = True
        perturbed = chosen & ((move > 1 - _JITTERED) & (filled > 0))[:, None]
    if structure.twins:
        # One term joins its twin, and the two are perturbed apart, which splits a merged peak.
        splitting = np.flatnonzero((move > 0.65) & (move <= 0.85) & (filled > 0))
        pairs = rng.integers(2 * len(structure.twins))[splitting]
        for pair in np.unique(pairs):
            rows, twins = splitting[pairs == pair, None], structure.twins[pair // 2]
            source, target = ([curve.parameters.index(n) for n in block] for block in twins)
            source, target = (source, target) if pair % 2 else (target, source)
            parents[rows, target] = parents[rows, source]
            chosen[rows] = perturbed[rows] = curve.among([*twins[0], *twins[1]])
    return parents, chosen & ~perturbed, perturbed


def _perturb(
    sampler: Sampler, params: Array, groups: Array, chosen: Array, rng: CounterRng
) -> Array:
    """Jitter the chosen parameters: locations along the line to a new draw, others by a factor."""
    rows = np.flatnonzero(chosen.any(axis=1))
    old, chosen, rng = params[rows], chosen[rows], rng.substream(0, rows)
    is_place = sampler.problem.curve.among(sampler.structure.having(*PLACES))
    fresh = sampler.redraw(old, groups[rows], chosen & is_place, rng.substream(1))
    amount = rng.normal(params.shape[1]) * (0.5 * 0.02 ** rng.uniform())[:, None]
    moved = np.where(is_place, old + (fresh - old) * amount, old * np.exp(2 * amount))
    params[rows] = np.where(chosen, moved, old)
    return params


def _fit_surrogates(problem: LeastSquares, drawn: Array, groups: Array, places: Array) -> Array:
    """Pick each start as the cheapest of its draws (starts, draws, p), and refine by continuation.

    Continuation fits a sequence of easier problems, each from the last one's solution. The starts
    take turns among the curve's sequences, such as multiple shooting. A plain formula has none.
    """
    paths, (_, draws, size) = problem.curve.continuation_paths(problem.batch), drawn.shape
    starts = np.empty((len(groups), size))
    for number, path in enumerate(paths):
        if len(own := np.flatnonzero(places % len(paths) == number)) == 0:
            continue
        surrogates = [replace(problem, curve=curve, batch=batch) for curve, batch in path]
        scorer = surrogates[0] if surrogates else problem
        scored = scorer.solve(drawn[own].reshape(-1, size), groups[own].repeat(draws), max_steps=0)
        best = scored.cost.reshape(-1, draws).argmin(axis=1) + np.arange(len(own)) * draws
        params = scored.params[best]
        for one in surrogates:
            params = one.solve(params, groups[own], **_SURROGATE_LIMITS).params
        starts[own] = params
    return starts


def _best_distinct(problem: LeastSquares, *lists: Shortlist) -> Shortlist:
    """Merge shortlists, keeping each group's best few fits of distinct cost.

    The last entry gets the fit that ties with the best in cost and differs most in its parameters.
    """
    params, cost = (np.concatenate(values, axis=1) for values in zip(*lists, strict=True))
    curve, rows, sizes = problem.curve, np.arange(len(cost))[:, None], problem.batch.sizes[:, None]
    same = 1 + (_SAME_VARIANCES / sizes if curve.has_history else _DISTINCT)
    order = cost.argsort(axis=1, kind="stable")
    cost = cost[rows, order]
    # A product does not change when parameters only swap names or signs.
    logs = np.log(np.abs(params[:, :, distinguishing_parameters(curve)].prod(axis=2)))[rows, order]
    unlike = np.abs(logs - logs[:, :1])
    unlike[~((cost <= cost[:, :1] * same) & (unlike > _UNLIKE))] = 0
    equal = unlike.argmax(axis=1, keepdims=True)
    equal_cost = np.where(equal > 0, cost[:, :1], np.inf)
    cost[:, 1:][cost[:, 1:] <= cost[:, :-1] * same] = np.inf
    kept = cost.argsort(axis=1, kind="stable")[:, :_KEPT]
    order = order[rows, np.hstack([kept, equal])]
    cost = np.hstack([cost[rows, kept], equal_cost])
    return Shortlist(params[rows, order], cost)
