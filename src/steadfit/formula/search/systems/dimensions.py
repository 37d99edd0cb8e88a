"""The size of each parameter, by dimensional analysis.

Terms of a sum are comparable, a function's argument is about one, a rate is about its state over
some time, and a response is as large as its readings. In logarithms these are linear equations,
which give each parameter's size from the data's own sizes, in any units.
"""

import math
from collections import defaultdict
from functools import lru_cache

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.language.expression import ONE, ZERO, Node, parameter, walk

#: A logarithm of a size, as a multiple of each leaf's. That of ONE is a plain number.
_Form = dict[Node, float]

_ALIKE = ("add", "sub", "min", "max", "lt", "le", "atan2", "where")
_WITHOUT_SCALE = ("log", "log10", "log2", "sign")
# The relations hold only roughly, and clash. So each of several solutions trusts some of them more.
_SOLUTIONS, _BIAS = 12, 1.5


@lru_cache(maxsize=128)
def size_laws(
    pairs: tuple[tuple[Node, Node], ...], parameters: tuple[str, ...], known: tuple[Node, ...]
) -> Array:
    """Matrices (solutions, parameters, known + 1) from the known log sizes, and 1, to theirs.

    The two expressions of each pair are of about one size.
    """
    forms: dict[Node, _Form] = {}
    relations: list[_Form] = []
    for node in walk(side for pair in pairs for side in pair):
        forms[node] = _form(node, forms, relations)
    relations += [_mixed((forms[a], 1), (forms[b], -1)) for a, b in pairs if ZERO not in (a, b)]
    given, leaves = [*known, ONE], (leaf for relation in relations for leaf in relation)
    unknown = [n for n in dict.fromkeys([*map(parameter, parameters), *leaves]) if n not in given]
    left, right = (
        np.array([[relation.get(leaf, 0.0) for leaf in side] for relation in relations])
        for side in (unknown, given)
    )
    trust = np.exp(_BIAS * np.random.default_rng(0).normal(size=(_SOLUTIONS, len(relations), 1)))
    return -(np.linalg.pinv(trust * left, 1e-9) @ (trust * right))[:, : len(parameters)]


def _form(node: Node, forms: dict[Node, _Form], relations: list[_Form]) -> _Form:
    if not node.args:
        return {node: 1} if node.op != "constant" else {ONE: math.log(abs(node.value) or 1)}
    args = [forms[arg] for arg in node.args]
    if node.op in ("mul", "chain", "div"):
        return _mixed((args[0], 1), (args[1], -1 if node.op == "div" else 1))
    if node.op in ("neg", "abs", "sqrt"):
        return _mixed((args[0], 0.5 if node.op == "sqrt" else 1))
    if node.op == "pow":
        if node.args[1].op == "constant":
            return _mixed((args[0], node.args[1].value))
        relations.append(args[1])
        return {} if node.args[0].op == "constant" else args[0]
    if node.op in _ALIKE:
        sized = [forms[arg] for arg in node.args[-2:] if arg is not ZERO]
        relations += [_mixed((sized[0], 1), (other, -1)) for other in sized[1:]]
        is_ratio = node.op in ("lt", "le", "atan2")
        return {} if is_ratio else _mixed(*((form, 1 / len(sized)) for form in sized))
    relations += [] if node.op in _WITHOUT_SCALE else args
    return {}


def _mixed(*parts: tuple[_Form, float]) -> _Form:
    total: dict[Node, float] = defaultdict(float)
    for form, share in parts:
        for leaf, power in form.items():
            total[leaf] += share * power
    return total
