"""Expressions, as graphs of shared and immutable nodes.

Common subexpressions are one object, so derivatives grow linearly and nothing is computed twice.
Nothing is rearranged: `(x - c)/w` is evaluated as it was written, which keeps its accuracy when x
has a large offset, and lets the search for starting values see that `c` is a location.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import special

from steadfit.core.compute.caching import cached_property


def _chain(left: Any, right: Any) -> Any:
    product = left * right
    return np.where(np.isfinite(product), product, 0.0)


def _lambertw(x: Any) -> Any:
    return np.where(x >= -np.exp(-1), special.lambertw(x).real, np.nan)


_SAME_NAMES = "abs sign sqrt exp expm1 log log10 log2 log1p sin cos tan sinh cosh tanh"
#: The functions of one argument that NumPy computes, with its names for them.
NUMPY = {name: name for name in _SAME_NAMES.split()}
NUMPY |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
#: The operations that SciPy computes, in compiled code too, with its names for them.
SPECIAL = {
    "gamma": "gamma", "lgamma": "gammaln", "digamma": "psi", "erfcx": "erfcx",
    **{name: name for name in ("j0", "j1", "i0", "i1", "k0", "k1")},
}  # fmt: skip

# The meaning of each operation. Comparisons give 1 or 0.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    **{op: getattr(np, name) for op, name in NUMPY.items()},
    "atan2": np.arctan2,
    "erf": special.erf,
    "erfc": special.erfc,
    **{op: getattr(special, name) for op, name in SPECIAL.items()},
    "lambertw": _lambertw,
    "min": np.minimum,
    "max": np.maximum,
    "lt": lambda left, right: 1.0 * (left < right),
    "le": lambda left, right: 1.0 * (left <= right),
    "where": lambda condition, then, otherwise: np.where(condition > 0, then, otherwise),
    # The Faddeeva function w(x + i|y|), whose real part is the Voigt profile.
    "faddeeva_re": lambda x, y: special.wofz(x + 1j * np.abs(y)).real,
    "faddeeva_im": lambda x, y: special.wofz(x + 1j * np.abs(y)).imag,
    "chain": _chain,  # This product is zero where it would not be finite, for the chain rule.
}

_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_INTERNING = RLock()  # Two threads must not make two copies of one node.


def _binary(op: str, reflected: bool = False) -> Callable[[Node, Node | float], Node]:
    return lambda node, other: apply(op, other, node) if reflected else apply(op, node, other)


class Node:
    """An expression node: a "constant" `value`, a "parameter" or "column" `name`, or `op(*args)`.

    Make nodes with `constant`, `parameter`, `column`, `apply` and the arithmetic operators. They
    are interned (hash-consed), so `is` compares expressions. `varies` says whether it depends on a
    column.
    """

    def __init__(self, op: str, args: tuple[Node, ...], name: str, value: float) -> None:
        self.op, self.args, self.name, self.value = op, args, name, value
        self.varies: bool = op == "column"
        self.parameters = frozenset([name] if op == "parameter" else [])
        for arg in args:
            self.varies |= arg.varies
            self.parameters |= arg.parameters

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)

    def __neg__(self) -> Node:
        return apply("neg", self)

    @cached_property
    def order(self) -> list[Node]:
        """Return the nodes below this one in topological order, each after its arguments."""
        return walk(self.args)

    def names(self, kind: str) -> tuple[str, ...]:
        """Return the names of the "parameter" or the "column" leaves, from left to right."""
        return tuple(node.name for node in (*self.order, self) if node.op == kind)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a flat list, since a long sum is too deep to recurse through."""
        index = {node: i for i, node in enumerate(walk([self]))}
        return _rebuild, ([(n.op, [index[a] for a in n.args], n.name, n.value) for n in index],)


def _node(op: str, args: tuple[Node, ...] = (), name: str = "", value: float = 0.0) -> Node:
    key = (op, args, name, value.hex())
    with _INTERNING:
        return _NODES.get(key) or _NODES.setdefault(key, Node(op, args, name, value))


def _rebuild(entries: list[tuple[str, list[int], str, float]]) -> Node:
    nodes: list[Node] = []
    for op, args, name, value in entries:
        nodes.append(_node(op, tuple(nodes[i] for i in args), name, value))
    return nodes[-1]


def constant(value: float) -> Node:
    return _node("constant", value=float(value))


def parameter(name: str) -> Node:
    return _node("parameter", name=name)


def column(name: str) -> Node:
    return _node("column", name=name)


ZERO, ONE = constant(0), constant(1)
_NEUTRAL = {"add": ZERO, "sub": ZERO, "mul": ONE, "div": ONE, "pow": ONE}


def apply(op: str, *operands: Node | float) -> Node:
    """Return the node for an operation, with constant folding and x + 0 or x·1 reduced to x."""
    args = tuple([arg if isinstance(arg, Node) else constant(arg) for arg in operands])
    if args[0].op == "constant" and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(OPERATIONS[op](*(np.float64(arg.value) for arg in args)))
    neutral = _NEUTRAL.get(op)
    if args[-1] is neutral:
        return args[0]
    if args[0] is neutral and op in ("add", "mul"):
        return args[1]
    if op == "neg" and args[0].op == "neg":
        return args[0].args[0]
    return _node(op, args)


def deferred(op: str, *args: Node) -> Node:
    """Return an unevaluated node for an operation, like `real`, that is later rewritten away."""
    return _node(op, args)


def walk(roots: Iterable[Node]) -> list[Node]:
    """Return every node of the graphs once, in topological order and from left to right."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            pending.append((node, True))
            for arg in reversed(node.args):
                if arg not in done:
                    pending.append((arg, False))
    return list(done)


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Return the expression with some of its nodes replaced."""
    if not replacements:
        return root
    rebuilt = dict(replacements)
    for node in walk([root]):
        if node not in rebuilt:
            args = [rebuilt[arg] for arg in node.args]
            rebuilt[node] = apply(node.op, *args) if args else node
    return rebuilt[root]


def evaluate(root: Node, parameters: Mapping[str, Any], columns: Mapping[str, Any]) -> Any:
    """Evaluate the expression with NumPy, for parameters and columns that broadcast together."""
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in (*root.order, root):
            if node.args:
                values[node] = OPERATIONS[node.op](*(values[arg] for arg in node.args))
            elif node.op == "constant":
                values[node] = np.float64(node.value)
            else:
                values[node] = (parameters if node.op == "parameter" else columns)[node.name]
    return values[root]


def operands(node: Node, ops: tuple[str, ...]) -> list[Node]:
    """Return the operands of a run of `ops`, such as a sum's terms for ("add", "sub", "neg")."""
    found, pending = [], [node]
    while pending:
        node = pending.pop()
        if node.op in ops:
            pending.extend(reversed(node.args))
        else:
            found.append(node)
    return found


def linear_parameters(root: Node) -> tuple[str, ...]:
    """Return the linear parameters, such as a and c in a·exp(−k·x) + c, for variable projection."""
    nonlinear: set[str] = set()
    products = []
    for node in walk([root]):
        if node.op == "mul":
            products.append((node.args[0].parameters, node.args[1].parameters))
        elif node.op not in ("add", "sub", "neg"):
            inside = {"div": node.args[1:], "where": node.args[:1]}.get(node.op, node.args)
            nonlinear.update(*(arg.parameters for arg in inside))
    products = [(left, right) for left, right in products if left and right]
    chosen: list[str] = []
    for name in root.names("parameter"):
        trial = {*chosen, name}
        if name not in nonlinear and not any(a & trial and b & trial for a, b in products):
            chosen.append(name)
    return tuple(chosen)
