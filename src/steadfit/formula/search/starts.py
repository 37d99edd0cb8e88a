"""Random starting values that suit each parameter's role and each group's own data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.curve import OBSERVED
from steadfit.formula.language.expression import Node, evaluate
from steadfit.formula.search.counter_rng import CounterRng
from steadfit.formula.search.periodogram import Periodogram, draw_wave_vectors
from steadfit.formula.search.roles import FACTOR, Role
from steadfit.formula.search.structure import Structure, structure_of
from steadfit.formula.solvers.least_squares import LeastSquares

_POSITIVE_SHARE = 0.8  # People write formulas so that most parameters come out positive.
_BLIND, _BLIND_IN_DOUBT = 0.05, 0.5  # The share of draws that ignore a clear or a guessed role.
_RESIZED = 0.4  # The share of draws in which one parameter then puts the curve through a point.
_JOINT = 0.7  # The share of a plane wave's draws that take its frequencies from one periodogram.
_WIDE_SHARE = 0.15  # The share of scales that are drawn from a far wider range than usual.
# The shares of a location's draws inside and outside the data's range. Other draws are sizes.
_PLACES = {"position": (0.85, 0.08), "offset": (0.4, 0.15), "edge": (0.08, 0.42)}


@dataclass(frozen=True)
class Sampler:
    """Draws random starting values on the data's own scales, to suit each parameter's role.

    A location, such as a peak's centre, is drawn mostly where the current `residuals` are large.
    """

    problem: LeastSquares
    residuals: Array
    #: Whether some draws ignore the roles, in case one was misread.
    explores: bool

    def redraw(self, params: Array, groups: Array, chosen: Array, rng: CounterRng) -> Array:
        """Return a copy of `params` (m, p), for `groups` (m,), with `chosen` entries redrawn."""
        params, structure, curve = params.copy(), self.structure, self.problem.curve
        wanted, names = curve.by_name(chosen), count()
        for role in structure.roles:
            self._fill(params, groups, role, wanted[role.name], rng.substream(next(names)))
        for wave in structure.plane_waves:
            whole = np.all([wanted[role.name] for role in wave], axis=0)
            rows = np.flatnonzero(whole & (rng.uniform() < _JOINT))
            stream = rng.substream(next(names), rows)
            probe = _Probe(self, wave[0], params[rows], groups[rows], stream)
            for role, values in zip(wave, _draw_plane_wave(probe, wave), strict=True):
                self._set(params, rows, values, probe.part(slice(None), role))
        turn = rng.integers(len(structure.sizes) / _RESIZED)
        for i, role in enumerate(structure.sizes):
            resized = wanted[role.name] & (turn == i)
            self._fill(params, groups, role, resized, rng.substream(next(names)))
        return params

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.problem.curve)

    @cached_property
    def sortings(self) -> list[tuple[Array, Array]]:
        batch = self.problem.batch
        return [batch.sorting(position) for position in range(max(len(batch.x), 1))]

    @cached_property
    def cumulative_misfit(self) -> Array:
        """The cumulative distribution for sampling rows, weighted towards large residuals.

        It runs from g to g + 1 over the rows of group g, so that one array serves every group.
        """
        batch = self.problem.batch
        squares = self.residuals**2
        shares = np.nan_to_num(squares / batch.per_row(batch.group_sum(squares)))
        shares += batch.per_row(0.5 / batch.sizes)
        return np.cumsum(shares / batch.per_row(batch.group_sum(shares)))

    def _fill(
        self, params: Array, groups: Array, role: Role, wanted: Array, rng: CounterRng
    ) -> None:
        rows = wanted.nonzero()[0]
        if len(rows) == 0:
            return
        probe = _Probe(self, role, params[rows], groups[rows], rng.substream(0, rows))
        values = np.array(_draw(probe))
        if self.explores and role.kind not in ("unknown", "shift"):
            blind = np.flatnonzero(probe.uniform() < (_BLIND_IN_DOUBT if role.is_guess else _BLIND))
            values[blind] = _draw_unknown(probe.part(blind, Role.unknown(role.name)))
        self._set(params, rows, values, probe)

    def _set(self, params: Array, rows: Array, values: Array, probe: "_Probe") -> None:
        curve = self.problem.curve
        index = curve.parameters.index(probe.role.name)
        lower, upper = curve.lower[index], curve.upper[index]
        if not ((lower <= values) & (values <= upper)).all():
            shares = probe.uniform() if np.isfinite(upper - lower) else probe.log_uniform(0.01, 1)
            values = bring_within_bounds(values, lower, upper, shares)
        params[rows, index] = np.where(np.isfinite(values), values, params[rows, index])


class _Probe:
    """Measures the data at random rows, to draw m starting values for one parameter."""

    def __init__(
        self, sampler: Sampler, role: Role, params: Array, groups: Array, rng: CounterRng
    ) -> None:
        self.sampler, self.role, self.groups, self.rng = sampler, role, groups, rng
        self.batch, curve = sampler.problem.batch, sampler.problem.curve
        self._rows, self.uniform = params, rng.uniform
        self.params = curve.by_name(params)
        self.columns = dict(zip(curve.columns, self.batch.x, strict=True))
        self.first, self.sizes = self.batch.edges[groups], self.batch.sizes[groups]
        along = (*role.carrier.names("column"), *role.reference.names("column"))
        self.order, self.ranks = sampler.sortings[curve.columns.index(along[0]) if along else 0]

    def part(self, draws: Array | slice, role: Role | None = None) -> "_Probe":
        rng = self.rng.substream(role is None, draws)
        return _Probe(self.sampler, role or self.role, self._rows[draws], self.groups[draws], rng)

    def series(self, roles: Sequence[Role]) -> Iterator[tuple[Array, Array, slice, CounterRng]]:
        """Yield, for each group, what is needed to draw frequencies from its periodogram.

        That is the indices of the group's draws, the time variable that each of the `roles`
        multiplies, the slice of the group's rows, and a random generator.
        """
        # Draws arrive group by group.
        cuts = np.flatnonzero(np.diff(self.groups)) + 1
        for draws in filter(len, np.split(np.arange(len(self.groups)), cuts)):
            rows = slice(*self.batch.spans[self.groups[draws[0]]])
            params = {name: values[draws[0]] for name, values in self.params.items()}
            columns = {name: values[rows] for name, values in self.columns.items()}
            times = np.array([evaluate(role.carrier, params, columns) for role in roles])
            yield draws, times, rows, self.rng.substream(2, draws)

    def log_uniform(self, low: float, high: float) -> Array:
        """Draw log-uniformly from `low` to `high`, and now and then from much further out."""
        reach = np.where(self.uniform() < _WIDE_SHARE, 3.0, 1.0)
        return np.sqrt(low * high) * np.exp(np.log(high / low) * reach * (self.uniform() - 0.5))

    def any_rank(self) -> Array:
        return self.first + self.rng.integers(self.sizes)

    def misfit_rank(self) -> Array:
        rows = np.searchsorted(self.sampler.cumulative_misfit, self.groups + self.uniform())
        return self.ranks[np.clip(rows, self.first, self.first + self.sizes - 1)]

    def at(self, node: Node, ranks: Array) -> Any:
        """Evaluate an expression at one row per draw, given by its rank in the sorted column."""
        columns = self.columns | {OBSERVED.name: self.batch.y}
        rows = self.order[ranks] if node.varies else ranks
        return evaluate(node, self.params, {n: columns[n][rows] for n in node.names("column")})

    def size(self, node: Node, changes: float) -> Any:
        """Draw a typical magnitude of an expression over the rows, one for each draw.

        With probability `changes` it is the change between two random rows, and otherwise the value
        at one. For a polynomial such as (x − m)², the change is taken of its root and then raised
        again.
        """
        if not node.varies:
            return np.abs(self.at(node, self.first))
        distance = ((self.sizes - 1) ** np.sqrt(self.uniform())).astype(np.intp)
        start = self.first + self.rng.integers(self.sizes - distance)
        order = max(_polynomial_order(node), 1)
        here, there = (np.abs(self.at(node, start + d)) ** (1 / order) for d in (0, distance))
        change = np.abs(there - here)
        level = np.where((self.uniform() < 0.5) & (here > 0), here, there)
        return np.where((self.uniform() < changes) & (change > 0), change, level) ** order

    def solve(self, factor: Array) -> Array:
        """Solve for the parameter, so that its expression, such as 1/tau, equals `factor`."""
        solved = evaluate(self.role.solved, self.params | {FACTOR.name: factor}, {})
        return np.broadcast_to(solved, self.groups.shape)

    def solve_size(self, size: Array) -> Array:
        """Return parameter values that give its multiplier, such as 1/w², the magnitude `size`.

        Where either sign would do, the greater value is usually chosen.
        """
        factor = size ** (1 / self.role.degree)
        plus, minus = self.solve(factor), self.solve(-factor)
        usual = self.uniform() < _POSITIVE_SHARE
        return np.where(((plus >= minus) == usual) | np.isnan(minus), plus, minus)


@lru_cache(maxsize=512)
def _polynomial_order(node: Node) -> float:
    orders: dict[Node, float] = {}
    for part in (*node.order, node):
        inner = [orders[arg] for arg in part.args]
        if part.op == "mul":
            orders[part] = sum(inner)
        elif part.op == "pow" and part.args[1].op == "constant":
            orders[part] = inner[0] * part.args[1].value
        elif part.op in ("add", "sub", "neg", "abs", "div"):
            orders[part] = inner[0] - inner[1] if part.op == "div" else max(inner)
        else:
            orders[part] = float(part.varies)
    return orders[node]


def _draw(probe: _Probe) -> Array:
    """Draw values for a parameter in the way that suits its role."""
    role = probe.role
    match role.kind:
        case "position" | "offset" | "edge":
            return _draw_place(probe)
        case "balance":
            return _draw_balance(probe)
        case "frequency" | "modulation":
            return _draw_frequency(probe)
        case "share":
            share = np.where(probe.uniform() < 0.5, probe.uniform(), probe.log_uniform(0.003, 3))
            return probe.solve(probe.at(role.reference, probe.first) * share)
        case "rate":
            return probe.solve_size(probe.log_uniform(0.3, 5) / probe.size(role.carrier, 0.8))
        case "base":
            rate = probe.log_uniform(0.3, 5) / probe.size(role.carrier, 0.8)
            return probe.solve(np.exp(np.where(probe.uniform() < 0.5, rate, -rate)))
        case "exponent" | "depth":
            return probe.solve_size(probe.log_uniform(0.4, 4) / probe.size(role.carrier, 0))
        case "size":
            ranks = np.where(probe.uniform() < 0.5, probe.misfit_rank(), probe.any_rank())
            return np.broadcast_to(probe.at(role.solved, ranks), ranks.shape)
        case "shift":
            return np.zeros(len(probe.groups))
    return _draw_unknown(probe)


def _draw_place(probe: _Probe) -> Array:
    """Draw starts for a location parameter, such as a peak's centre.

    A draw lies near a large residual, or beyond the data's range, or is a typical size of x.
    """
    role, last = probe.role, probe.first + probe.sizes - 1

    def cancelling(ranks: Array) -> Array:
        ratio = probe.at(role.reference, ranks) / probe.at(role.carrier, ranks)
        return np.sign(ratio) * np.abs(ratio) ** (1 / role.degree)

    rank, share = probe.misfit_rank(), probe.uniform()
    beside = np.clip(rank + np.where(probe.uniform() < 0.5, -1, 1), probe.first, last)
    inside = share * cancelling(rank) + (1 - share) * cancelling(beside)
    low, high = cancelling(probe.first), cancelling(last)
    beyond = (high - low) * probe.log_uniform(0.01, 3)
    outside = np.where(probe.uniform() < 0.5, low - beyond, high + beyond)
    among, around = _PLACES[role.kind]
    choice = probe.uniform()
    placed = np.array(probe.solve(np.where(choice < among, inside, outside)))
    sized = np.flatnonzero(choice > among + around)
    placed[sized] = _draw_balance(probe.part(sized))
    return placed


def _draw_balance(probe: _Probe) -> Array:
    # An expression with a parameter in it, such as (x − m)², is measured by its changes.
    reference, carrier = (
        probe.size(node, 0.8 if node.parameters else 0.1)
        for node in (probe.role.reference, probe.role.carrier)
    )
    return probe.solve_size(reference / carrier * probe.log_uniform(0.1, 10))


def _draw_frequency(probe: _Probe) -> Array:
    angular, draw = np.empty(len(probe.groups)), Periodogram.draw_peaks
    values = probe.sampler.residuals
    # What is left of a modulated wave, once some side bands are fitted, has lost its carrier.
    if probe.sampler.structure.having("modulation"):
        values, is_inner = probe.batch.y, probe.role.kind == "modulation"
        draw = Periodogram.draw_modulations if is_inner else Periodogram.draw_carriers
    for draws, times, rows, rng in probe.series([probe.role]):
        periodogram = Periodogram.of(times[0], values[rows])
        angular[draws] = draw(periodogram, rng) if periodogram else np.nan
    factor = angular ** (1 / probe.role.degree)
    return np.fmax(probe.solve(factor), probe.solve(-factor))


def _draw_plane_wave(probe: _Probe, roles: Sequence[Role]) -> Iterator[Array]:
    angular = np.empty((len(roles), len(probe.groups)))
    for draws, times, rows, rng in probe.series(roles):
        residuals = probe.sampler.residuals[rows]
        angular[:, draws] = draw_wave_vectors(times, residuals, rng, probe.sampler.explores)
    for role, values in zip(roles, angular, strict=True):
        factor = np.sign(values) * np.abs(values) ** (1 / role.degree)
        yield probe.part(slice(None), role).solve(factor)


def _draw_unknown(probe: _Probe) -> Array:
    """Draw starts for a parameter of unknown role, from the sizes of x, y, Δx and their ratios."""
    batch, ones = probe.batch, np.ones(len(probe.groups))
    y = batch.y[probe.order[probe.misfit_rank()]]
    scales = [ones, ones, y]
    places = y
    if len(batch.x):
        which = probe.rng.integers(len(batch.x))
        places = batch.x[which, probe.order[probe.misfit_rank()]]
        change = places - batch.x[which, probe.any_rank()]
        scales += [places, change, change / 10, 1 / places, 1 / change, 10 / change, y / change]
    scale = np.abs(np.choose(probe.rng.integers(len(scales)), scales))
    sized = probe.solve_size(scale * probe.log_uniform(0.2, 5))
    return np.where(probe.uniform() < 0.2, places, sized)


def bring_within_bounds(values: Array, lower: Array, upper: Array, shares: Array) -> Array:
    """Replace each value outside the bounds by its negative or, failing that, by a point inside.

    `shares` places that point, as a fraction of the interval, or of the overshoot of a lone bound.
    """
    bound = np.where(np.isfinite(lower), lower, upper)
    away = np.where(np.isfinite(lower), 1, -1) * np.abs(values - bound) * shares
    other = np.where(np.isfinite(upper - lower), lower + (upper - lower) * shares, bound + away)
    for candidate in (-values, values):
        other = np.where((lower <= candidate) & (candidate <= upper), candidate, other)
    return other
