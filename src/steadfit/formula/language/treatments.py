"""Treatments: columns whose levels choose a parameter's value, as `state` does in `Vm[state]`.

A treatment is lowered as it is parsed. Its column is read as numbers, a code for each level, and
`Vm[state]` becomes a choice by that code among ordinary parameters, such as `Vm[treated]`.
"""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import distinct_labels, is_empty, label
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed, nearest, quoted
from steadfit.core.types import Array
from steadfit.formula.language.expression import (
    ZERO,
    Node,
    apply,
    column,
    constant,
    parameter,
    walk,
)

_QUOTED = r"`(?:[^`]|``)+`"
_LEVEL = rf"""\s*(?:"[^"]*"|'[^']*'|{_QUOTED})\s*|[^\]]*"""
_INDEXED = re.compile(rf"{_QUOTED}|(?P<name>[^\W\d]\w*)\s*\[(?P<level>{_LEVEL})\]")
_TRUTH = {"true": 1.0, "false": 0.0}
_MOST_CELLS = 2000  # Each is a quantity with its own interval, and they multiply by treatment.


@dataclass(frozen=True)
class Treatment:
    """A column of levels. The first level is the reference, with which the others are compared."""

    column: str
    levels: tuple[str, ...]
    #: The parameters that have a value for each level, by their plain names.
    parameters: tuple[str, ...] = ()
    #: Whether the fit is by groups that each have a single level, as subjects in a trial's arms do.
    between_groups: bool = False
    #: Whether each level is a run of the rate equations of its own, from the initial values.
    has_own_runs: bool = False
    #: The table's other levels, which had no usable row, and so have no curve.
    unfitted: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, cells: pd.Series) -> Self:
        """Return a column's levels: numbers and categories in order, text as it first appears."""
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.drop_duplicates().sort_values()
        labels = distinct_labels(cells[~is_empty(cells)])[1]
        found = cls(name, tuple(dict.fromkeys(map(str.strip, labels))))
        return cls(name, tuple(found.levels[i] for i in found.codes.argsort()))

    @cached_property
    def is_numeric(self) -> bool:
        """Return whether each level is a number of its own, as 1.1 beside 1.10 is not."""
        values = _as_numbers(self.levels)
        return len(np.unique(values[np.isfinite(values)])) == len(values)

    @cached_property
    def codes(self) -> Array:
        """Return the rising numbers that stand for the levels. A number stands for itself."""
        return (
            _as_numbers(self.levels)
            if self.is_numeric
            else np.arange(len(self.levels), dtype=float)
        )

    def names(self, name: str) -> list[str]:
        """Return the name of a parameter at each level."""
        return [f"{name}[{level}]" for level in self.levels]

    def positions(self, cells: pd.Series) -> Array:
        """Return each cell's position among the levels, or −1 if it is empty or has another."""
        found, texts = distinct_labels(cells)
        texts = [text.strip() for text in texts]
        known, own = (self.codes, _as_numbers(texts)) if self.is_numeric else (self.levels, texts)
        return np.append(pd.Index(known).get_indexer(own), -1)[found]

    def encode(self, cells: pd.Series) -> Array:
        """Return each cell's code, or NaN if it has none of the levels."""
        return np.append(self.codes, np.nan)[self.positions(cells)]

    def decode(self, codes: Array) -> Array:
        """Return the level of each code, or None."""
        return np.array([*self.levels, None], object)[pd.Index(self.codes).get_indexer(codes)]

    def is_unfitted(self, cells: pd.Series) -> Array:
        return replace(self, levels=self.unfitted).positions(cells) >= 0

    def require_known(self, cells: pd.Series) -> None:
        """Refuse cells that have a level which the fitted table did not."""
        other = cells[self.positions(cells) < 0]
        if len(other := other[~(self.is_unfitted(other) | is_empty(other))]):
            raise self._no_level(label(other.iloc[0]), other.index)

    def choice(self, name: str) -> Node:
        """Return the expression that has, in each row, the parameter of that row's level."""

        def among(first: int, end: int) -> Node:
            if end - first == 1:
                return parameter(f"{name}[{self.levels[first]}]")
            middle = (first + end) // 2
            is_early = apply("lt", column(self.column), self.codes[middle - 1 : middle + 1].mean())
            return apply("where", is_early, among(first, middle), among(middle, end))

        node = among(0, len(self.levels))
        # A lone level must read the column too, so that a new row of another level is refused.
        return node if node.varies else apply("where", column(self.column), node, node)

    def code(self, level: str) -> Node:
        if np.isnan(code := self.encode(pd.Series([level]))[0]):
            raise self._no_level(level)
        return constant(code)

    def _no_level(self, level: str, rows: Iterable[object] = ()) -> SteadfitError:
        close = nearest(level, self.levels)
        hint = f" Did you mean {quoted(close)}?" if close else ""
        return SteadfitError(
            f"No fitted row has the level {quoted(level)} of {quoted(self.column)}.{hint} The "
            f"levels are {listed(self.levels)}.",
            columns=[self.column],
            rows=list(rows),
        )


def _as_numbers(texts: Sequence[str]) -> Array:
    """Return labels as numbers, or NaN for a word or for a code such as 007."""

    def read(text: str) -> float:
        is_number = re.fullmatch(r"[-+]?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", text)
        return float(text) if is_number else _TRUTH.get(text.lower(), np.nan)

    return np.array([read(text) for text in texts], float)


def level_test(tree: ast.AST) -> tuple[str, str] | None:
    """Return the column and the level of a test such as drug == "B", or None for other syntax."""
    match tree:
        case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(str(level))]):
            return name, level
        case ast.Compare(ast.Constant(str(level)), [ast.Eq() | ast.NotEq()], [ast.Name(name)]):
            return name, level
    return None


def treatments_in(trees: Iterable[ast.expr]) -> dict[str, list[str]]:
    """Return the names that some syntax uses as treatments, each with the levels that it quotes."""
    found: dict[str, list[str]] = {}
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name):
            found.setdefault(node.slice.id, [])
        elif test := level_test(node):
            found.setdefault(test[0], []).append(test[1])
    return found


def require_quoted_levels(trees: Iterable[ast.expr], table: pd.DataFrame) -> None:
    """Refuse a test such as drug == B, in which the level B would be taken for a parameter."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Name(level)]):
                if name in table and level not in table and table[name].isin([level]).any():
                    cause = f"{quoted(level)} is a level of {quoted(name)}, so put it in quotes"
                    raise SteadfitError(f'{cause}: "{level}".', columns=[name])


def contrast_name(name: str, reference: str, is_ratio: bool) -> str:
    return f"{name}/{reference}" if is_ratio else f"{name} - {reference}"


def plain_name(text: str) -> str:
    """Return a name such as Vm["high dose"] as results spell it, without the quotes."""
    if not ((found := _INDEXED.fullmatch(text.strip())) and found["name"]):
        return text
    level = found["level"].strip()
    is_quoted = len(level) > 1 and level[0] == level[-1] and level[0] in "\"'`"
    return f"{found['name']}[{level[1:-1] if is_quoted else level}]"


def backtick_levels(text: str) -> str:
    """Return a quantity or a constraint with each name such as Vm[high dose] in backticks."""

    def backticked(found: re.Match[str]) -> str:
        return f"`{plain_name(found[0]).replace('`', '``')}`" if found["name"] else found[0]

    return _INDEXED.sub(backticked, text) if isinstance(text, str) else text


def stem(name: str) -> str:
    """Return a parameter's name without its level: Vm for Vm[treated]."""
    return name.partition("[")[0]


def specialise(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Substitute nodes, and drop each branch or term that can then play no part."""
    rebuilt = dict(replacements)

    def rebuild(node: Node) -> Node:
        if node in rebuilt or not node.args:
            return rebuilt.get(node, node)
        first, *rest = node.args
        if node.op == "where" and (test := rebuild(first)).op == "constant":
            return rebuilt.setdefault(node, rebuild(rest[test.value <= 0]))
        args = [rebuild(arg) for arg in node.args]
        if node.op == "where" and args[1] is args[2]:
            return rebuilt.setdefault(node, args[1])
        is_zero = node.op == "mul" and ZERO in args
        return rebuilt.setdefault(node, ZERO if is_zero else apply(node.op, *args))

    return rebuild(root) if replacements else root


def cells_of(roots: Iterable[Node], treatments: Sequence[Treatment]) -> dict[str, dict[Node, Node]]:
    """Return each combination of the levels that some expressions read, to `specialise` them.

    A key is the suffix of a name there, such as "[treated]". Without a treatment it is empty.
    """
    nodes = set(walk(roots)) if treatments else ()
    read = [one for one in treatments if column(one.column) in nodes]
    if (count := math.prod(len(one.levels) for one in read)) > _MOST_CELLS:
        raise SteadfitError(
            f"A definition, shape or constraint would have a value for each of {count:,} sets of "
            f"levels of {listed(one.column for one in read)}, and the limit is {_MOST_CELLS:,}. "
            "Write that part out in the formula itself."
        )
    cells = {}
    for cell in product(*(zip(one.levels, one.codes, strict=True) for one in read)):
        suffix = f"[{', '.join(level for level, _ in cell)}]" if cell else ""
        pairs = zip(read, cell, strict=True)
        cells[suffix] = {column(one.column): constant(code) for one, (_, code) in pairs}
    return cells


def by_level(name: str, node: Node, treatments: Sequence[Treatment]) -> dict[str, Node]:
    """Return a named quantity at each level that it depends on, as half_life[treated] is."""
    cells = cells_of([node], treatments)
    return {name + key: specialise(node, cell) for key, cell in cells.items()}


def is_uniform(node: Node, treatments: Iterable[Treatment]) -> bool:
    """Return whether an expression is the same in all rows that have the same levels."""
    return not node.varies or set(node.names("column")) <= {one.column for one in treatments}


def at_each_level(root: Node, treatments: Sequence[Treatment]) -> list[Node]:
    """Return an expression at each level of each treatment, with any others at their reference."""
    first = {column(one.column): constant(one.codes[0]) for one in treatments}
    cells = (first | {column(one.column): constant(c)} for one in treatments for c in one.codes)
    return list(dict.fromkeys(specialise(root, cell) for cell in cells)) or [root]
