"""What the search knows of a whole formula: its parameters' roles, its terms and its waves."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import dropwhile, takewhile
from typing import Any

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, cached_per_curve
from steadfit.formula.language.expression import Node, operands, walk
from steadfit.formula.language.symmetry import PERIODIC, Period, periods
from steadfit.formula.language.treatments import at_each_level
from steadfit.formula.search.roles import (
    PLACES,
    SUMS,
    Path,
    Role,
    assign_roles,
    candidate_roles,
    paths_of,
    size_role,
)

Block = tuple[str, ...]
Pair = tuple[Block, Block]

SWITCHES = ("lt", "le", "sign")
CORNERS = (*SWITCHES, "min", "max", "abs")
_MOST_DIRECTIONS = 3  # A periodogram in more directions would have too few cells along each.


@dataclass(frozen=True)
class Structure:
    """The analysis of a formula. Linear parameters need no start, and are left out."""

    #: The roles, in an order in which each depends only on those before it.
    roles: tuple[Role, ...]
    #: The second roles of parameters that can also scale the whole curve.
    sizes: tuple[Role, ...] = ()
    #: The parameters of each term, such as one peak's centre and width.
    blocks: tuple[Block, ...] = ()
    #: Pairs of blocks that may be able to change places.
    twins: tuple[Pair, ...] = ()
    #: The frequencies of each wave that has several, as sin(kx·x + kz·z) does.
    plane_waves: tuple[tuple[Role, ...], ...] = ()
    #: The parameters that only shift a wave.
    periods: Mapping[str, Period] = field(default_factory=dict)
    #: Whether a parameter decides a comparison, where the curve may jump.
    jumps: bool = False

    def having(self, *kinds: str) -> list[str]:
        """Return the names of the parameters that have one of these roles."""
        return [role.name for role in self.roles if role.kind in kinds]

    @cached_property
    def frequencies(self) -> list[Role]:
        """The role of each parameter that is a frequency."""
        own = [role for role in self.roles if role.kind in ("frequency", "modulation")]
        by_name = {role.name: role for wave in (*self.plane_waves, own) for role in wave}
        return list(by_name.values())


@cached_per_curve
def structure_of(curve: Curve) -> Structure:
    """Return the analysis of a curve's formula. Without an expression, every role is unknown."""
    if curve.proxy is None:
        return Structure(tuple(map(Role.unknown, curve.named(~curve.linear))))
    linear = tuple(curve.named(curve.linear))
    levels = [_analyse(one, linear) for one in at_each_level(curve.proxy, curve.treatments)]
    found = _merge(levels) if levels[1:] else levels[0]
    if curve.proxy is curve.expression:
        return found
    # A proxy lacks only a convolution's shift, and cannot place a jump.
    shifts = curve.named(~curve.linear & ~curve.among(curve.proxy.parameters))
    roles = (replace(Role.unknown(name), kind="shift", doubt=0) for name in shifts)
    return replace(found, roles=(*found.roles, *roles), jumps=False)


def _merge(levels: list[Structure]) -> Structure:
    """Return the analysis of a formula with treatments, from its analysis at each level."""
    roles: dict[str, Role] = {}
    sizes: dict[str, Role] = {}
    for one in levels:
        roles |= {role.name: role for role in one.roles if role.name not in roles}
        sizes |= {role.name: role for role in one.sizes}
    # A term with a value for each level cannot change places with one that all levels share.
    twins = dict.fromkeys(pair for one in levels for pair in one.twins)
    uses = Counter(block for pair in twins for block in pair)
    return Structure(
        tuple(roles.values()),
        tuple(sizes.values()),
        tuple(dict.fromkeys(block for one in levels for block in one.blocks)),
        tuple(pair for pair in twins if uses[pair[0]] == uses[pair[1]]),
        tuple(dict.fromkeys(wave for one in levels for wave in one.plane_waves)),
        {name: period for one in levels for name, period in one.periods.items()},
        any(one.jumps for one in levels),
    )


def natural_sizes(curve: Curve, params: Array, ranges: Array) -> Array:
    """Return the scale (groups, p) against which a parameter's standard error counts as large.

    It is the parameter's magnitude, except that a location gets half the range of its column.
    Linear parameters, phases and shifts get inf, as no error in them makes the fit far from linear.
    """
    structure, sizes = structure_of(curve), np.abs(params)
    for role in structure.roles:
        (leaf,) = operands(role.reference, ("neg",))
        if role.kind in PLACES and leaf.op == "column" and role.factor.op == "parameter":
            low, high = ranges[:, curve.columns.index(leaf.name)].T
            sizes[:, curve.parameters.index(role.name)] = (high - low) / 2
    sizeless = curve.linear | curve.among([*structure.periods, *structure.having("shift")])
    return sizes + np.where(sizeless, np.inf, 0.0)


@cached_per_curve
def distinguishing_parameters(curve: Curve) -> Array:
    """Return a mask of the nonlinear non-phase parameters, which tell equal-cost fits apart."""
    return ~(curve.linear | curve.among(structure_of(curve).periods))


@lru_cache(maxsize=128)
def _analyse(root: Node, linear: tuple[str, ...]) -> Structure:
    paths = {name: found for name, found in paths_of(root).items() if name not in linear}
    roles = assign_roles(paths)
    sizes = [size_role(name, found[0], paths.keys() - {name}) for name, found in paths.items()]
    return Structure(
        roles,
        tuple(role for role in sizes if not role.is_guess),
        *_blocks(root, roles),
        _plane_waves(paths),
        periods(root),
        any(node.op in SWITCHES and node.parameters for node in walk([root])),
    )


def _plane_waves(paths: Mapping[str, list[Path]]) -> tuple[tuple[Role, ...], ...]:
    """Find sets of frequencies to be drawn jointly, as in sin(a·x + b·y) or sin(a·x)·sin(b·y)."""
    waves: dict[Node, dict[Any, Role]] = defaultdict(dict)
    for name, found in paths.items():
        for path in found:
            nodes = list(dropwhile(lambda n: n.op not in PERIODIC, (node for node, _ in path)))
            for role in candidate_roles(name, path, ()):
                if role.kind == "frequency" and not role.is_guess:
                    waves[nodes[0]][role.carrier] = role
                    for product in list(takewhile(lambda node: node.op == "mul", nodes[1:]))[-1:]:
                        waves[product][role.carrier.names("column")] = role
    distinct = ({role.name: role for role in wave.values()} for wave in waves.values())
    by_names = {frozenset(wave): tuple(wave.values()) for wave in distinct}
    return tuple(wave for wave in by_names.values() if 1 < len(wave) <= _MOST_DIRECTIONS)


def _blocks(root: Node, roles: tuple[Role, ...]) -> tuple[tuple[Block, ...], tuple[Pair, ...]]:
    """Group the nonlinear parameters by term, and pair terms that can swap, such as two peaks."""
    kinds = {role.name: role.kind for role in roles}
    # Like terms are sorted by their first parameter, so a frequency or a position goes first.
    rank = {name: ("frequency", "position", kind).index(kind) for name, kind in kinds.items()}
    blocks: dict[Block, None] = {}
    twins: dict[Pair, None] = {}
    for parts in _sums_and_products(root):
        named = [[name for name in part.names("parameter") if name in kinds] for part in parts]
        named = [sorted(names, key=rank.__getitem__) for names in named if names]
        for i, first in enumerate(named):
            blocks[tuple(first)] = None
            for second in named[i + 1 :]:
                ours = tuple(name for name in first if name not in second)
                theirs = tuple(name for name in second if name not in first)
                if ours and [kinds[n] for n in ours] == [kinds[n] for n in theirs]:
                    twins[ours, theirs] = None
    return tuple(blocks), tuple(twins)


def _sums_and_products(root: Node) -> list[list[Node]]:
    """Return the operands of each whole sum and product that depends on the row."""
    runs, seen, pending = [], set(), [root]
    while pending:
        node = pending.pop()
        if node in seen or not (node.varies and node.parameters):
            continue
        seen.add(node)
        ops = (*SUMS, "neg") if node.op in SUMS else ("mul", "div")
        parts = operands(node, ops) if node.op in ops else list(node.args)
        if node.op in ops:
            runs.append([part for part in parts if part.varies])
        pending += parts
    return runs
