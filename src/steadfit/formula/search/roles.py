"""Infers each parameter's role from its place in the formula.

A formula's own arithmetic fixes its parameters' units. Terms of a sum are comparable, a function's
argument changes by about one across the data, and the whole is about the size of y. Following a
parameter up to the first such *anchor* gives a relation

    carrier(x) · factor ** degree ≈ reference(x)

where `factor` is the largest expression around the parameter that is the same in all rows. The
search solves this relation at random rows, so its starts suit the data in any units.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from steadfit.formula.curves.curve import OBSERVED
from steadfit.formula.language.expression import ONE, ZERO, Node, apply, operands, parameter, walk
from steadfit.formula.language.inverses import invert_operation
from steadfit.formula.language.symmetry import PERIODIC

Kind = Literal[
    "position",  # m in x − m: a place among the rows
    "offset",  # b in x + b: a place, or a size like that of x
    "edge",  # c in sqrt(x − c) or 1/(x + c): a place outside the rows, or a size
    "balance",  # b in 1 + b·x: what makes two terms comparable
    "share",  # f in 1 − f: a part of another constant
    "rate",  # k in exp(−k·x), and a peak's width
    "frequency",  # w in sin(w·x)
    "modulation",  # w in sin(… + b·sin(w·x))
    "depth",  # b there: a few radians
    "exponent",  # n in x**n
    "base",  # r in r**x
    "size",  # what makes the curve pass through a point
    "shift",  # a convolution's shift of the measured response, which is about zero
    "unknown",
]
#: The operations above a parameter, from the bottom up, each with the argument that holds it.
Path = tuple[tuple[Node, int], ...]

FACTOR = parameter("\0factor")  # Stands for the factor's value in `Role.solved`.
PLACES = ("position", "offset")
SUMS = ("add", "sub")

_LOGARITHMS = ("log", "log10", "log2")
_COMPARISONS = ("lt", "le", "min", "max")
_MOST_PATHS = 8  # A parameter's later appearances add nothing.
# A role's doubt grows by these for ignoring a term, guessing at a factor, or having no anchor.
_DROPPED_TERM, _INDIRECT, _GUESSED, _HOPELESS = 1, 3, 4, 1000
_doubt = attrgetter("doubt")


@dataclass(frozen=True)
class Role:
    """What a parameter does in a formula, such as a rate or a position, and so how large it is.

    Its size follows from carrier · factor ** degree ≈ reference. For k in exp(−k·x), the `factor`
    is k, the `carrier` that multiplies it is −x, and the `reference` is 1. `doubt` scores the
    guesses that were needed to read the role.
    """

    name: str
    kind: Kind
    factor: Node
    #: The parameter, given FACTOR. For a size, it is given the row's OBSERVED value instead.
    solved: Node
    carrier: Node = ONE
    degree: float = 1
    reference: Node = ONE
    doubt: int = 0

    @classmethod
    def unknown(cls, name: str) -> "Role":
        return cls(name, "unknown", parameter(name), FACTOR, doubt=_HOPELESS)

    @property
    def is_guess(self) -> bool:
        return self.doubt >= _GUESSED


def paths_of(root: Node) -> dict[str, list[Path]]:
    """Map each parameter to the chains of operations from its occurrences up to the root."""
    above: dict[Node, list[Path]] = defaultdict(list, {root: [()]})
    for node in reversed(walk([root])):
        for index, arg in enumerate(node.args):
            if arg.parameters:
                longer = [((node, index), *path) for path in above[node]]
                above[arg] = [*longer, *above[arg]][:_MOST_PATHS]
    return {name: above[parameter(name)] for name in root.names("parameter")}


def assign_roles(paths: dict[str, list[Path]]) -> tuple[Role, ...]:
    """Infer what each parameter is, such as a rate or a position, from its place in the formula.

    The least doubtful roles are settled first, since a known parameter helps to size the others.
    """
    roles: dict[str, Role] = {}
    while len(roles) < len(paths):
        best = [
            min((role for path in found for role in candidate_roles(name, path, roles)), key=_doubt)
            for name, found in paths.items()
            if name not in roles
        ]
        clearest = min(best, key=_doubt)
        roles |= {role.name: role for role in best if role.doubt == 0 or role is clearest}
    return tuple(roles.values())


def _other_operand(step: tuple[Node, int]) -> Node:
    node, index = step
    return node.args[-1 - index]


def _is_known(node: Node, known: Collection[str]) -> bool:
    return all(name in known for name in node.parameters)


def _is_pure_number(node: Node) -> bool:
    """Return whether an expression has no units, so that 1 is a fair guess at its size."""
    if node.op in SUMS:
        return any(map(_is_pure_number, operands(node, SUMS)))
    if node.op in ("mul", "div", "neg", "pow", "sqrt", "abs"):
        return all(map(_is_pure_number, node.args[: 1 if node.op == "pow" else 2]))
    return node.op not in ("parameter", "column")


def candidate_roles(name: str, path: Path, known: Collection[str]) -> list[Role]:
    """Return the roles that one appearance of a parameter suggests."""
    depth = sum(not node.varies for node, _ in path)
    found = [Role.unknown(name), size_role(name, path, known)]
    role = _factor_role(name, path[:depth], known)
    if role and (anchored := _anchored_role(role, path[depth:], known)):
        found.append(anchored)
    for i, step in enumerate(path[:depth]):
        in_sum = step[0].op in SUMS and _is_known(_other_operand(step), known)
        if in_sum and (role := _factor_role(name, path[:i], known)):
            doubt = role.doubt + _INDIRECT
            found.append(replace(role, kind="share", reference=_other_operand(step), doubt=doubt))
    return found


def _solve(path: Path, value: Node, known: Collection[str]) -> tuple[Node | None, int]:
    """Solve for a parameter, given the `value` of the expression that `path` builds around it.

    Return the solution, or None if an operation has no inverse, and a score of doubt that grows
    with each unknown operand that had to be taken as 0 or 1.
    """
    doubt = 0
    for node, index in reversed(path):
        other = _other_operand((node, index))
        if node.op == "abs" or (node.op == "where" and index > 0):
            continue
        if len(node.args) == 2 and not _is_known(other, known):
            doubt += _DROPPED_TERM if node.op in SUMS or _is_pure_number(other) else _GUESSED
            other = ZERO if node.op in SUMS else ONE
        if node.op in ("exp", "pow") and index == len(node.args) - 1:
            value = apply("abs", value)
        solved = invert_operation(node.op, index, value, other)
        if solved is None:
            return None, _HOPELESS
        value = solved
    return value, doubt


def size_role(name: str, path: Path, known: Collection[str]) -> Role:
    """Return the role that starts a parameter by solving formula = y for it at one data row."""
    solved, doubt = _solve(path, OBSERVED, known)
    through_function = any(node.op not in ("mul", "div", "neg", "where", *SUMS) for node, _ in path)
    doubt += _DROPPED_TERM + through_function
    return Role(name, "size", parameter(name), solved or ONE, doubt=doubt)


def _factor_role(name: str, path: Path, known: Collection[str]) -> Role | None:
    solved, doubt = _solve(path, FACTOR, known)
    factor = path[-1][0] if path else parameter(name)
    return Role(name, "unknown", factor, solved, doubt=doubt) if solved else None


def _anchored_role(role: Role, path: Path, known: Collection[str]) -> Role | None:
    """Infer a parameter's role from the first operation around it that fixes its scale.

    For example, subtraction from x makes it a position, exp a rate, and sin a frequency.
    """
    for height, (node, index) in enumerate(path):
        other = _other_operand((node, index))
        is_known = _is_known(other, known)
        is_phase = _enters_periodic(path[height:])
        if node.op in (*SUMS, *PERIODIC) and is_phase and _is_wave(role.carrier):
            return replace(role, kind="depth")
        if node.op in SUMS and is_known and not (is_phase and _is_wave(other)):
            reference = other if node.op == "sub" else -other
            return replace(role, kind=_kind_in_sum(role, path[height:]), reference=reference)
        if node.op in _COMPARISONS and is_known and not role.carrier.varies:
            return replace(role, kind="position", reference=other)
        if node.op == "pow" and (index == 1 or other.op != "constant"):
            return _power_role(role, node, index)
        if node.op in _LOGARITHMS:
            return replace(role, kind="position")
        climbed = _climb(role, node, index, is_known)
        if climbed is None:
            if node.op not in PERIODIC or not role.carrier.varies:
                return replace(role, kind="rate")
            is_inner = _enters_periodic(path[height + 1 :])
            return replace(role, kind="modulation" if is_inner else "frequency")
        role = climbed
    return None


def _is_wave(node: Node) -> bool:
    return any(part.op in PERIODIC and part.varies and part.parameters for part in walk([node]))


def _enters_periodic(path: Path) -> bool:
    """Return whether the path leads into a periodic function."""
    return any(node.op in PERIODIC for node, _ in path)


def _climb(role: Role, node: Node, index: int, is_known: bool) -> Role | None:
    """Carry the estimate of a parameter's size one step up the expression, to the operation `node`.

    Return None if `node` is a function such as exp, whose argument must be of order one.
    """
    other = _other_operand((node, index))
    if node.op in ("mul", "div"):
        args = [other if is_known else ONE]
        args.insert(index, role.carrier)
        degree = -role.degree if node.op == "div" and index else role.degree
        doubt = role.doubt + (0 if is_known else _GUESSED)
        return replace(role, carrier=apply(node.op, *args), degree=degree, doubt=doubt)
    if node.op in ("pow", "sqrt"):
        power = other.value if node.op == "pow" else 0.5
        size = apply("abs", role.carrier) ** power
        return replace(role, carrier=size, degree=role.degree * power or 1)
    if node.op in (*SUMS, *_COMPARISONS):
        doubt = _DROPPED_TERM if role.carrier.varies else _GUESSED + _INDIRECT
        role = replace(role, doubt=role.doubt + doubt)
    elif node.op not in ("neg", "abs", "where"):
        return None
    flips = node.op == "neg" or (node.op == "sub" and index == 1)
    return replace(role, carrier=-role.carrier) if flips else role


def _power_role(role: Role, node: Node, index: int) -> Role:
    base, exponent = node.args
    if index == 1:
        return replace(role, kind="exponent" if base.varies else "rate")
    if base.varies:
        return replace(role, kind="balance")
    doubt = role.doubt + bool(exponent.parameters)
    return replace(role, kind="base", carrier=exponent, doubt=doubt)


def _kind_in_sum(role: Role, path: Path) -> Kind:
    is_difference = path[0][0].op == "sub"
    never_cancels = role.factor.op in ("pow", "exp", "abs") and not is_difference
    if never_cancels or abs(role.degree) != 1:
        return "balance"
    if _must_not_vanish(path[1:]) and (is_difference or not role.carrier.varies):
        return "edge"
    if role.carrier.varies:
        return "balance"
    return "position" if is_difference else "offset"


def _must_not_vanish(path: Path) -> bool:
    """Return whether the path leads into a denominator, a root or a logarithm."""
    for node, index in path:
        if node.op == "pow":
            exponent = node.args[1].value
            return index == 0 and not (exponent > 0 and exponent.is_integer())
        if node.op not in ("mul", "neg", *SUMS) and (node.op, index) != ("div", 0):
            return node.op in ("div", "sqrt", *_LOGARITHMS)
    return False
