"""New starts from the best fits so far: a term redrawn, shaken, or split from its twin."""

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.search.dice import Dice
from steadfit.formula.search.roles import PLACES
from steadfit.formula.search.starts import Sampler

_FROM_BEST = 0.6  # The share of starts whose parent is the best fit.


def vary(
    sampler: Sampler, fits: Array, costs: Array, groups: Array, dice: Dice
) -> tuple[Array, Array, Array]:
    """For each new start: its parent, which parameters to redraw, and which only to shake.

    `fits` (groups, k, p) and their `costs` come best first. `groups` gives each start's group.
    """
    curve, structure = sampler.problem.curve, sampler.structure
    filled = np.isfinite(costs).sum(axis=1)[groups]
    parents = fits[groups, np.where(dice.uniform() < _FROM_BEST, 0, dice.below(filled))]
    singles = np.eye(len(curve.parameters), dtype=bool)[~curve.linear]
    blocks = np.array([curve.among(block) for block in structure.blocks] or singles)

    def any_of(masks: Array, chance: float) -> Array:
        return masks[dice.below(len(masks))] & (dice.uniform() < chance)[:, None]

    chosen = any_of(blocks, 0.7) | any_of(blocks, 0.2) | any_of(singles, 0.3)
    chosen |= any_of(singles, 1) & ~chosen.any(axis=1, keepdims=True)
    move = dice.uniform()
    chosen[(move < 0.15) | (filled == 0)] = True
    shaken = chosen & ((move > 0.85) & (filled > 0))[:, None]
    if structure.twins:
        # One term joins its twin, and the two are shaken apart: this splits a merged peak.
        splitting = np.flatnonzero((move > 0.65) & (move <= 0.85) & (filled > 0))
        pairs = dice.below(2 * len(structure.twins))[splitting]
        for pair in np.unique(pairs):
            rows, twins = splitting[pairs == pair, None], structure.twins[pair // 2]
            source, target = ([curve.parameters.index(n) for n in block] for block in twins)
            source, target = (source, target) if pair % 2 else (target, source)
            parents[rows, target] = parents[rows, source]
            chosen[rows] = shaken[rows] = curve.among([*twins[0], *twins[1]])
    return parents, chosen & ~shaken, shaken


def shake(sampler: Sampler, params: Array, groups: Array, chosen: Array, dice: Dice) -> Array:
    """Move the chosen parameters a little: a place towards a fresh draw, and a size by a factor."""
    rows = np.flatnonzero(chosen.any(axis=1))
    old, chosen, dice = params[rows], chosen[rows], dice.part(0, rows)
    is_place = sampler.problem.curve.among(sampler.structure.having(*PLACES))
    fresh = sampler.redraw(old, groups[rows], chosen & is_place, dice.part(1))
    amount = dice.normal(params.shape[1]) * (0.5 * 0.02 ** dice.uniform())[:, None]
    moved = np.where(is_place, old + (fresh - old) * amount, old * np.exp(2 * amount))
    params[rows] = np.where(chosen, moved, old)
    return params
