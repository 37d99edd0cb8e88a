"""A short rule that picks out a cluster's rows, taken from a small decision tree."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from steadfit.core.types import Array
from steadfit.mixture.clusters.profiles import DescribedColumn

_MOST_CONDITIONS = 3
_CONDITION_COST = 0.02  # What a further condition must add to the F1 score.


class _Condition(NamedTuple):
    text: str
    holds: Array


class RuleFinder:
    """Finds rules by decision trees, which see each number as its rank as they hold float32."""

    def __init__(self, columns: Sequence[DescribedColumn]) -> None:
        self._weights = columns[0].weights
        self._features: list[tuple[DescribedColumn, int | None]] = [
            (column, level)
            for column in columns
            for level in (range(len(column.reader.levels)) if column.reader.levels else [None])
        ]
        self._table = np.transpose(
            [
                rankdata(column.values, nan_policy="omit")
                if level is None
                else column.values == level
                for column, level in self._features
            ]
        ).astype(np.float32)

    def rule(self, rows: Array) -> dict[str, Any] | None:
        """Return the rule for these rows, or None if no rule tells them from the others.

        Its `accuracy` is the share of all rows that it gets right, its `precision` the share of
        those it picks that are in the cluster, and its `recall` the share of the cluster it picks.
        """
        if rows.all() or not rows.any():
            return None
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        tree = DecisionTreeClassifier(max_depth=_MOST_CONDITIONS, random_state=0)
        tree.fit(self._table, rows, self._weights / self._weights.mean())
        scored = (self._score_path(path, rows) for path in self._paths(tree.tree_, 0, []))
        return max(scored, key=lambda pair: pair[0], default=(0, None))[1]

    def _paths(self, tree: Any, node: int, path: list[_Condition]) -> Iterator[list[_Condition]]:
        if tree.feature[node] < 0:
            return
        children = tree.children_left[node], tree.children_right[node]
        conditions = self._conditions(tree.feature[node], tree.threshold[node])
        for child, condition in zip(children, conditions, strict=True):
            yield [*path, condition]
            yield from self._paths(tree, child, [*path, condition])

    def _conditions(self, feature: int, threshold: float) -> tuple[_Condition, _Condition]:
        """Return a split's two conditions. An empty cell meets neither, unless that is the test."""
        column, level = self._features[feature]
        name, values, ranks = column.reader.name, column.values, self._table[:, feature]
        if level is not None:
            levels, is_level = column.reader.levels or (), values == level
            other = levels[1 - level] if len(levels) == 2 else f"not {levels[level]}"
            return (
                _Condition(f"{name} is {other}", ~is_level & ~np.isnan(values)),
                _Condition(f"{name} is {levels[level]}", is_level),
            )
        if not (ranks > threshold).any():
            empty = np.isnan(values)
            return _Condition(f"{name} is filled", ~empty), _Condition(f"{name} is empty", empty)
        text = _roundest_between(values[ranks <= threshold].max(), values[ranks > threshold].min())
        return (
            _Condition(f"{name} <= {text}", values <= float(text)),
            _Condition(f"{name} > {text}", values > float(text)),
        )

    def _score_path(self, path: list[_Condition], rows: Array) -> tuple[float, dict[str, Any]]:
        """Return the rule of a path, after its F1 score less the cost of its conditions."""
        picked, weights = np.logical_and.reduce([one.holds for one in path]), self._weights
        hits, n_picked, n_rows = weights @ (picked & rows), weights @ picked, weights @ rows
        rule = {
            "text": " and ".join(one.text for one in path),
            "accuracy": weights @ (picked == rows) / weights.sum(),
            "precision": hits / n_picked if n_picked else 0.0,
            "recall": hits / n_rows,
        }
        return 2 * hits / (n_picked + n_rows) - _CONDITION_COST * len(path), rule


def _roundest_between(low: float, high: float) -> str:
    """Return a number with few digits that is at least `low` and less than `high`."""
    for digits in range(17):
        for value in ((low + high) / 2, low):
            if low <= (rounded := float(f"{value:.{digits}e}")) < high:
                return f"{rounded:.{max(digits + 1, 9)}g}"
    return repr(float(low))
