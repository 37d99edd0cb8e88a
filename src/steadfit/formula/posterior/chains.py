"""Metropolis–Hastings chains that step together, so that one call evaluates a point of each.

They run in rounds. A round's proposals are learned from the round before and then held, so the last
round, which alone is kept, is a true Markov chain. Steps alternate between a jump that ignores the
current point, and differential evolution (ter Braak and Vrugt, 2008), which follows any shape.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.posterior.diagnostics import diagnose

CHAINS = 64
#: Chains whose R-hat is below this have mixed.
MIXED = 1.05
_FIRST_STEPS, _WARM_UPS, _GROWTH = 40, 2, 3
_KEPT = 256  # A longer round keeps only so many states of each chain, unless more are wanted.
_TAILS = 5  # The jumps follow Student's t, as they must reach further than the posterior does.
_TRIES, _SAMPLE = 60, 1000
_FAR = 30  # By this factor from its unit, asinh is as good as a logarithm or a line.
# A point this many times a parameter's size from the fit has run off, and the second is a wall.
_RUN_OFF, _WALL = 1e9, 1e12

#: From points (chains, d) to minus twice the log of their density.
Deviance = Callable[[Array], Array]


class Chains(NamedTuple):
    """The draws (draws, d), chain by chain, and how far each coordinate's can be trusted."""

    draws: Array
    r_hat: Array
    effective_size: Array
    runs_off: Array


@dataclass(frozen=True)
class _Proposals:
    """Coordinates in which a pool of points is nearly standard normal, and the pool in them.

    They begin with asinh(point / unit), which the unit makes a line, a logarithm or in between.
    That evens out skew and heavy tails, and straightens the ridge of a product.
    """

    unit: Array
    mean: Array
    root: Array
    pool: Array

    @classmethod
    def of(cls, points: Array) -> Self:
        """Return the coordinates whose units, of a few tried, make the points likeliest."""
        some = points[:: 1 + len(points) // _SAMPLE]
        low, high = np.quantile(some, [0.1, 0.9], axis=0)
        spread = np.where(high > low, high - low, 1)
        has_one_sign = (some > 0).all(axis=0) | (some < 0).all(axis=0)
        units = np.where(has_one_sign, np.abs(some).min(axis=0) / _FAR, spread)

        def misfit(units: Array) -> float:
            volume = np.log(np.abs(_root(np.arcsinh(some / units)).diagonal())).sum()
            return volume + np.log(np.hypot(some, units)).mean(axis=0).sum()

        for own in np.eye(len(units), dtype=bool):
            others = (
                np.where(own, one, units)
                for one in (spread, _FAR * np.abs(some).max(axis=0) + spread)
            )
            units = min(units, *others, key=misfit)
        bent = np.arcsinh(points / units)
        mean, root = bent.mean(axis=0), _root(bent)
        return cls(units, mean, root, np.linalg.solve(root.T, (bent - mean).T).T)

    def forward(self, points: Array) -> Array:
        return np.linalg.solve(self.root.T, (np.arcsinh(points / self.unit) - self.mean).T).T

    def back(self, places: Array) -> Array:
        return self.unit * np.sinh(self.mean + places @ self.root)

    def volume(self, points: Array) -> Array:
        """Return twice the log of the Jacobian of `back`, up to a constant."""
        return np.log1p((points / self.unit) ** 2).sum(axis=1)

    def propose(self, places: Array, jumps: bool, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new places, and what the proposal's asymmetry adds to their deviance."""
        count, size = places.shape
        if jumps:
            new = rng.standard_normal((count, size)) / np.sqrt(
                rng.chisquare(_TAILS, (count, 1)) / _TAILS
            )
            before, after = (np.log1p(np.vecdot(one, one) / _TAILS) for one in (places, new))
            return new, (_TAILS + size) * (before - after)
        first, second = self.pool[rng.integers(len(self.pool), size=(2, count))]
        # The best factor for a normal posterior is 1.7/√d. A curved one needs shorter steps too.
        factors = 2.4 / np.sqrt(size) * rng.random((count, 1)) ** 2
        return places + factors * (first - second), np.zeros(count)


def _root(points: Array) -> Array:
    """Return a triangular root of the points' covariance, by QR to keep a narrow ridge's digits."""
    least = np.diag(1e-10 * points.std(axis=0) + np.finfo(float).eps)
    rows = (points - points.mean(axis=0)) / np.sqrt(len(points))
    return np.asarray(np.linalg.qr(np.vstack([rows, least]), "r"))


def run_chains(
    deviance: Deviance,
    centre: Array,
    root: Array,
    draws: int,
    most_steps: int,
    rng: np.random.Generator,
) -> Chains:
    """Draw from a density, given its mode `centre` (d,) and a square root of its rough covariance.

    The rounds lengthen until one is worth `draws` independent draws, or has taken `most_steps`.
    """
    size, wanted = np.abs(centre) + np.linalg.norm(root, axis=1), -(-draws // CHAINS)

    def walled(points: Array) -> Array:
        is_inside = (np.abs(points - centre) < _WALL * size).all(axis=1)
        found = deviance(np.where(is_inside[:, None], points, centre))
        return np.where(is_inside & np.isfinite(found), found, np.inf)

    points, steps = _starts(walled, centre, root, rng), _FIRST_STEPS
    pool = np.vstack([_starts(walled, centre, root, rng) for _ in range(1 + len(centre) // 4)])
    for _ in range(_WARM_UPS + len(centre) // 4):
        states = _run_round(walled, _Proposals.of(pool), points, steps, steps, rng)
        points, pool = states[-1], np.concatenate(states[steps // 2 :])
    steps, most_steps = max(5 * wanted, 4 * _FIRST_STEPS), max(most_steps, 4 * wanted)
    while True:
        states = _run_round(walled, _Proposals.of(pool), points, steps, max(_KEPT, wanted), rng)
        points, pool = states[-1], np.concatenate(states)
        (r_hat, effective), far = diagnose(states.T), np.abs(pool - centre) > _RUN_OFF * size
        if far.any() or steps >= most_steps or (effective.min() >= draws and r_hat.max() < MIXED):
            break
        growth = np.clip(np.nan_to_num(1.3 * draws / effective.min()), 1.5, _GROWTH)
        steps = min(int(steps * growth), most_steps)
    kept = states[np.linspace(len(states) - 1, 0, wanted, endpoint=False).astype(int)[::-1]]
    found = np.concatenate(kept.swapaxes(0, 1))[:draws]
    return Chains(found, r_hat, effective, far.any(axis=0))


def _starts(deviance: Deviance, centre: Array, root: Array, rng: np.random.Generator) -> Array:
    """Return a point for each chain from the normal approximation, nearer in where it fails."""
    points, lacking = np.tile(centre, (CHAINS, 1)), np.ones(CHAINS, bool)
    limit = deviance(points) + 2 * len(centre) + 20
    for attempt in range(_TRIES):
        drawn = centre + 0.7**attempt * rng.standard_normal((CHAINS, root.shape[1])) @ root.T
        is_found = lacking & (deviance(drawn) < limit)
        points[is_found], lacking = drawn[is_found], lacking & ~is_found
        if not lacking.any():
            break
    return points


def _run_round(
    deviance: Deviance,
    proposals: _Proposals,
    points: Array,
    steps: int,
    most: int,
    rng: np.random.Generator,
) -> Array:
    """Step the chains from `points`, and return at least `most` of their states, or all."""
    places, costs = proposals.forward(points), deviance(points) - proposals.volume(points)
    states, spacing = [], max(steps // most, 1)
    for step in range(steps):
        new, asymmetry = proposals.propose(places, step % 2 == 0, rng)
        tried = proposals.back(new)
        own = deviance(tried) - proposals.volume(tried)
        moves = own + asymmetry - costs < 2 * rng.standard_exponential(len(points))
        places, points = (
            np.where(moves[:, None], new, places),
            np.where(moves[:, None], tried, points),
        )
        costs = np.where(moves, own, costs)
        if step % spacing == 0:
            states.append(points)
    return np.array(states)
