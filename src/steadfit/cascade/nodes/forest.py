"""One form for the trees of LightGBM, XGBoost and scikit-learn.

A saved model then holds plain arrays that can be checked, and predicts without a booster's library.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import types

from steadfit.cascade.data.features import read_only
from steadfit.cascade.nodes.flat import MOST_SPLITS, FlatTrees
from steadfit.core.archive import checked_array
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.compiling import kernel
from steadfit.core.data.disclosure import LEAST_COUNT

LEAF = -1
_ROWS_TO_FLATTEN = 32  # With fewer, most lanes of a flat tree's block would be idle.
_BLOCK_ROWS = 1_024  # Rows that stay in cache while each tree in turn passes over them.
_LANES = 8  # Rows that descend a tree together, so that their loads overlap.


class Tree(NamedTuple):
    """Holds a tree's nodes. `value` is a leaf's output, or a split's threshold (≤ goes left)."""

    feature: np.ndarray
    value: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray


@dataclass(frozen=True)
class Forest:
    """Holds a sum of trees, with all their nodes in one array. A leaf's child is the leaf itself.

    For k classes, `answers`, of shape (nodes, k), may hold each leaf's k predictions.
    """

    roots: np.ndarray
    feature: np.ndarray
    value: np.ndarray
    children: np.ndarray  # (nodes, 2), as steps forward from the node
    missing_left: np.ndarray
    answers: np.ndarray | None = None

    def __post_init__(self) -> None:
        size = len(checked_array(self.value, (None,)))
        checked_array(self.roots, (None,), "i")
        checked_array(self.feature, (size,), "i")
        checked_array(self.missing_left, (size,), "b")
        if self.answers is not None:
            checked_array(self.answers, (size, None))
        steps = checked_array(self.children, (size, 2), "i")
        # Every step is forward and stays inside, so each descent ends.
        inside = (steps >= 0) & (steps < size - np.arange(size)[:, None])
        roots_inside = self.roots[0] == 0 and (self._sizes > 0).all()
        if not (inside.all() and roots_inside and (self.feature >= 0).all()):
            raise ValueError("a tree points outside itself")

    @classmethod
    def of(cls, trees: Sequence[Tree], factor: float = 1.0) -> "Forest":
        """Return `factor` times the sum of the trees."""
        nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        return cls.of_nodes(nodes, np.array([len(tree.value) for tree in trees]), factor)

    @classmethod
    def of_nodes(cls, nodes: Tree, sizes: np.ndarray, factor: float = 1.0) -> "Forest":
        """Return `factor` times the sum of concatenated trees, which have `sizes` nodes each."""
        feature, value, left, right, missing_left = nodes
        position = _positions(sizes)
        leaf = feature == LEAF
        steps = np.where(leaf[:, None], 0, np.column_stack([left, right]) - position[:, None])
        return cls(
            np.flatnonzero(position == 0).astype(np.int32),
            np.where(leaf, 0, feature).astype(np.int32),
            np.where(leaf, factor * value, _round_down(value)).astype(np.float32),
            steps.astype(np.int32),
            missing_left.astype(bool),
        )

    @property
    def _sizes(self) -> np.ndarray:
        return np.diff(self.roots, append=len(self.value))

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    def plus(self, other: "Forest") -> "Forest":
        """Return the forest of these trees and then the other's. Neither has `answers`."""
        roots = np.concatenate([self.roots, other.roots + len(self.value)])
        names = ("feature", "value", "children", "missing_left")
        return Forest(
            roots, *(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names)
        )

    def head(self, n_trees: int) -> "Forest":
        """Return the forest of the first `n_trees` trees."""
        return self if n_trees >= self.n_trees else self.only(np.arange(self.n_trees) < n_trees)

    def only(self, chosen: np.ndarray) -> "Forest":
        """Return the forest of the trees that a mask chooses."""
        nodes, sizes = np.repeat(chosen, self._sizes), self._sizes[chosen]
        arrays = (self.feature, self.value, self.children, self.missing_left)
        return Forest((np.cumsum(sizes) - sizes).astype(np.int32), *(a[nodes] for a in arrays))

    @cached_property
    def _width(self) -> int:
        return int(self.feature.max()) + 1

    @cached_property
    def _flat(self) -> FlatTrees | None:
        n_splits = np.add.reduceat(self.children.any(axis=1), self.roots, dtype=int)
        if self.answers is not None or n_splits.max() > MOST_SPLITS:
            return None
        return FlatTrees.of(self.roots, self.feature, self.value, self.children, self.missing_left)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the sum of the leaves that each row reaches, the same for any batch size."""
        if self._width > X.shape[1]:
            raise ValueError("a tree asks for a column that is not there")
        X = np.ascontiguousarray(X, np.float32)
        if len(X) >= _ROWS_TO_FLATTEN and self._flat:
            return self._flat.predict(X)
        answers = self.value[:, None] if self.answers is None else self.answers
        total = np.zeros((len(X), answers.shape[1]))
        nodes = (self.feature, self.value, self.children, self.missing_left)
        _add_trees(X, self.roots, *nodes, answers, total)
        return total[:, 0] if self.answers is None else total


@dataclass(frozen=True)
class ClassForests:
    """Holds a forest for each class."""

    parts: list[Forest]

    @classmethod
    def of(cls, forest: Forest, n_classes: int) -> "ClassForests":
        """Split a forest by class, where tree t belongs to class t modulo `n_classes`."""
        turns = np.arange(forest.n_trees) % n_classes
        return cls([forest.only(turns == turn) for turn in range(n_classes)])

    @property
    def n_trees(self) -> int:
        return self.parts[0].n_trees

    def head(self, n_trees: int) -> "ClassForests":
        return ClassForests([part.head(n_trees) for part in self.parts])

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([part.predict(X) for part in self.parts])


def _positions(sizes: np.ndarray) -> np.ndarray:
    """Return each node's position in its own tree."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """Return float32 thresholds that leave every float32 value on the side where it was."""
    largest = np.finfo(np.float32).max
    near = np.clip(thresholds, -largest, largest).astype(np.float32)
    return np.nextafter(near, -largest, out=near, where=near > thresholds)


# It is compiled on import, and so never eats into a time limit.
@kernel(eager=True)
def _add_trees(
    X: Annotated[np.ndarray, read_only(types.float32, 2)],
    roots: Annotated[np.ndarray, read_only(types.int32, 1)],
    feature: Annotated[np.ndarray, read_only(types.int32, 1)],
    value: Annotated[np.ndarray, read_only(types.float32, 1)],
    children: Annotated[np.ndarray, read_only(types.int32, 2)],
    missing_left: Annotated[np.ndarray, read_only(types.boolean, 1)],
    answers: Annotated[np.ndarray, read_only(types.float32, 2)],
    total: Annotated[np.ndarray, types.float64[:, ::1]],
) -> None:
    """Add the `answers` of the leaf that each row reaches in each tree to `total`."""
    at = np.empty(_LANES, np.uint32)
    for block in range(0, len(X), _BLOCK_ROWS):
        end = min(block + _BLOCK_ROWS, len(X))
        for root in roots:
            for first in range(block, end, _LANES):
                lanes = min(_LANES, end - first)
                at[:] = root
                moved = 1
                while moved:
                    moved = 0
                    for lane in range(lanes):
                        node = at[lane]
                        x = X[np.uint64(first + lane), np.uint32(feature[node])]
                        right = (x > value[node]) | ((x != x) & (not missing_left[node]))
                        step = children[node, np.uint8(right)]
                        at[lane] = node + step
                        moved |= step
                for lane in range(lanes):
                    for k in range(total.shape[1]):
                        total[first + lane, k] += answers[at[lane], k]


def lightgbm_forest(booster: Any) -> Forest:
    """Convert a LightGBM booster with numeric splits. All trees are read at once, for speed."""
    # Arrow parses without the interpreter's lock, which the other folds need at every round.
    text = booster.model_to_string().partition("end of trees")[0]
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()

    def field(name: str, dtype: type) -> np.ndarray:
        own = lines.filter(pc.starts_with(lines, f"{name}="))
        words = pc.split_pattern(pc.utf8_slice_codeunits(own, len(name) + 1), " ").flatten()
        numbers = words.filter(pc.not_equal(words, ""))  # A tree of one leaf has no splits.
        return np.asarray(numbers.cast(pa.from_numpy_dtype(dtype)).to_numpy())

    n_splits = field("num_leaves", int) - 1
    sizes = 2 * n_splits + 1
    is_split = _positions(sizes) < np.repeat(n_splits, sizes)
    first_leaf = np.repeat(n_splits, n_splits)

    def by_node(of_splits: np.ndarray, of_leaves: Any = LEAF) -> np.ndarray:
        values = np.empty(len(is_split), dtype=of_splits.dtype)
        values[is_split], values[~is_split] = of_splits, of_leaves
        return values

    def child(name: str) -> np.ndarray:  # LightGBM calls leaf k "−k − 1"
        index = field(name, int)
        return by_node(np.where(index < 0, first_leaf + ~index, index))

    # Bit 1 sends empty cells left. If bit 3 is unset, training saw none, and they count as zero.
    decision, thresholds = field("decision_type", int), field("threshold", float)
    nodes = Tree(
        by_node(field("split_feature", int)),
        by_node(thresholds, field("leaf_value", float)),
        child("left_child"),
        child("right_child"),
        by_node(np.where(decision & 8, decision & 2, thresholds >= 0)),
    )
    # LightGBM keeps to its least leaf size only by an estimate from the loss's curvature.
    small = by_node(np.full(len(decision), LEAST_COUNT), field("leaf_count", int)) < LEAST_COUNT
    return Forest.of_nodes(*_without_leaves(nodes, sizes, small))


def _without_leaves(nodes: Tree, sizes: np.ndarray, small: np.ndarray) -> tuple[Tree, np.ndarray]:
    """Return concatenated trees and their sizes, with each split that has a `small` leaf replaced
    by its other child. A tree's splits must come before its leaves, and parents before children."""
    starts, own = np.cumsum(sizes) - sizes, np.arange(len(small))
    is_split, first = nodes.feature != LEAF, np.repeat(starts, sizes)
    left, right = (np.where(is_split, first + side, own) for side in (nodes.left, nodes.right))
    cut = is_split & (small[left] | small[right])
    heir, kept = np.where(cut, np.where(small[left], right, left), own), ~cut
    kept[(left + right - heir)[cut]] = False
    while cut[heir].any():
        heir = heir[heir]
    before = np.cumsum(kept) - kept
    place = before[heir] - before[first]
    pruned = nodes._replace(left=place[left], right=place[right])
    return Tree(*(part[kept] for part in pruned)), np.add.reduceat(kept, starts, dtype=int)


def xgboost_forest(booster: Any, columns: np.ndarray) -> Forest:
    """Convert an XGBoost regressor that started from zero and was shown only these `columns`."""
    trees, learner = [], json.loads(booster.save_raw("json"))["learner"]
    for tree in learner["gradient_booster"]["model"]["trees"]:
        left, stored = np.array(tree["left_children"]), np.float32(tree["split_conditions"])
        feature = np.where(left < 0, LEAF, columns[tree["split_indices"]])
        value = np.where(left < 0, stored, np.nextafter(stored, np.float32(-np.inf)))  # It tests <.
        right, missing_left = np.array(tree["right_children"]), np.array(tree["default_left"])
        trees.append(Tree(feature, value, left, right, missing_left))
    return Forest.of(trees)


def sklearn_tree(estimator: Any, fill: np.ndarray) -> Tree:
    """Convert a scikit-learn tree that was shown `fill` in place of each column's empty cells."""
    tree = estimator.tree_
    leaf = tree.children_left < 0
    feature = np.where(leaf, LEAF, tree.feature)
    value = np.where(leaf, tree.value[:, 0, 0], tree.threshold)
    return Tree(feature, value, tree.children_left, tree.children_right, fill[feature] <= value)


def fill_missing(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return X with NaN set below its column's minimum, and each column's fill value."""
    empty = np.isnan(X)
    fill = np.where(empty.any(axis=0), np.fmin.reduce(X, axis=0, initial=0) - 1, 0)
    return np.where(empty, fill, X), fill
