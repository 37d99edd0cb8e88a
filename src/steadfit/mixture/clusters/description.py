"""Each cluster in the user's own columns, units and words: its profile, traits and rule."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import sample_indices
from steadfit.core.data.disclosure import LEAST_COUNT, observation_counts, pooled_quantiles
from steadfit.core.errors import SteadfitError
from steadfit.core.text import number
from steadfit.core.types import Array
from steadfit.mixture.data.columns import ColumnReader, why_unusable

# The most columns of each kind that are described. In a wider table, the most distinctive are.
_MOST_COLUMNS = 40
_ROWS_FOR_TRAITS = 5000
# A trait has at least this contrast, which is at least this many standard errors.
_LEAST_CONTRAST, _SIGNIFICANT = 0.3, 3.5
_MOST_TRAITS = 3
_MOST_CONDITIONS = 3
_CONDITION_COST = 0.02  # What a further condition must add to the F1 score.


@dataclass(frozen=True, eq=False)
class DescribedColumn:
    """A column's values in the rows that describe the clusters, and those rows' weights."""

    reader: ColumnReader
    values: Array
    weights: Array

    @cached_property
    def _seen(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def counts(self) -> Array:
        """How many observations each row stands for."""
        return observation_counts(self.weights)

    @cached_property
    def _ranks(self) -> Array:
        """Each row's rank among the values, scaled to lie from 0 to 1. An empty cell has 0."""
        ranks = rankdata(self.values, nan_policy="omit")
        return np.nan_to_num((ranks - 0.5) / self._seen.sum())

    def profile(self, rows: Array) -> dict[str, Any]:
        """Describe the masked `rows` by median and quartiles, or by commonest level and its share.

        Their `contrast` with the other rows runs from -1 to 1. For numbers it is Cliff's delta: the
        chance that a row inside is higher than a row outside, minus the chance that it is lower.
        For categories it is the largest excess of a level's share inside over its share outside.
        Values and levels that too few of the rows have are not described, as they are those rows'.
        """
        inside, outside = (self.weights * (side & self._seen) for side in (rows, ~rows))
        kinds = np.zeros(len(rows)) if self.reader.levels is None else np.nan_to_num(self.values)
        common = np.bincount(kinds.astype(int), self.counts * (inside > 0)) >= LEAST_COUNT
        if not common.any():
            return {"typical": None, "contrast": 0.0, "trait": None}
        n, others = np.count_nonzero(inside), np.count_nonzero(outside) or 1
        outside = outside if self.counts @ (outside > 0) >= LEAST_COUNT else inside
        if self.reader.levels is None:
            profile = self._profile_numbers(inside, outside)
        else:
            profile = self._profile_levels(inside, outside, common)
        error = np.sqrt((1 / n + 1 / others) / 3)
        if abs(profile["contrast"]) < max(_LEAST_CONTRAST, _SIGNIFICANT * error):
            profile["trait"] = None
        return profile

    def _profile_numbers(self, inside: Array, outside: Array) -> dict[str, Any]:
        low, median, high = self._quantiles(inside, [0.25, 0.5, 0.75])
        (usual,) = self._quantiles(outside, [0.5])
        contrast = 2 * self._ranks @ (inside / inside.sum() - outside / outside.sum())
        figures = f"median {number(median)} against {number(usual)}"
        if median == usual:
            own, other = (np.nansum(self.values * side) / side.sum() for side in (inside, outside))
            figures = f"mean {number(own, 3)} against {number(other, 3)}"
        trait = f"{'high' if contrast > 0 else 'low'} {self.reader.name} ({figures})"
        return {"typical": median, "quartiles": [low, high], "contrast": contrast, "trait": trait}

    def _quantiles(self, weights: Array, levels: list[float]) -> Array:
        return pooled_quantiles(self.values[weights > 0], levels, weights[weights > 0])

    def _profile_levels(self, inside: Array, outside: Array, common: Array) -> dict[str, Any]:
        codes = np.nan_to_num(self.values).astype(int)
        own, other = (np.bincount(codes, side) / side.sum() for side in (inside, outside))
        level = int(np.where(common, own - other + 1e-9 * own, -np.inf).argmax())
        commonest = (own * common).argmax()
        has = self.values == level
        trait = (
            f"{self.reader.name} is {self.reader.value(level)} ({own[level]:.0%} of the cluster, "
            f"and {np.count_nonzero(inside[has]):,} of the {has.sum():,} such rows)"
        )
        return {
            "typical": self.reader.value(commonest),
            "share": own[commonest],
            "level": self.reader.value(level),
            "level_share": own[level],
            "contrast": own[level] - other[level],
            "trait": trait,
        }


def describe_clusters(
    readers: Sequence[ColumnReader],
    values: Array,
    others: pd.DataFrame,
    weights: Array,
    members: Array,
) -> list[dict[str, Any]]:
    """Describe each cluster by its distinctive columns, a typical row and a decision rule.

    `members` (k, n) masks each cluster's rows. `values` holds the clustered columns, and `others`
    the table's other columns. The typical row is made of each column's median or commonest level.
    """
    clustered = [DescribedColumn(reader, values[:, j], weights) for j, reader in enumerate(readers)]
    own, own_profiles = _most_contrasting(clustered, members)
    _, other_profiles = _most_contrasting(list(describable_columns(others, weights)), members)
    finder, described = RuleFinder(own), []
    for rows, profiles, further in zip(members, own_profiles, other_profiles, strict=True):
        typical = {name: profile["typical"] for name, profile in profiles.items()}
        described.append(
            {
                "stands_out": traits(list(profiles.values())),
                "also": traits(list(further.values())),
                "typical_row": typical if rows.any() else None,
                "rule": finder.rule(rows),
                "profile": {
                    name: {key: value for key, value in profile.items() if key != "trait"}
                    for name, profile in (profiles | further).items()
                },
            }
        )
    return described


def _most_contrasting(
    columns: Sequence[DescribedColumn], members: Array
) -> tuple[list[DescribedColumn], list[dict[str, dict[str, Any]]]]:
    """Return the columns in which clusters differ most, in order, and each cluster's profiles."""
    profiles = {column: [column.profile(rows) for rows in members] for column in columns}
    strength = {column: sum(one["contrast"] ** 2 for one in profiles[column]) for column in columns}
    kept = sorted(columns, key=lambda column: -strength[column])[:_MOST_COLUMNS]
    return kept, [
        {column.reader.name: profiles[column][c] for column in kept} for c in range(len(members))
    ]


def other_traits(table: pd.DataFrame, labels_of: Callable[[Array], Array]) -> dict[int, list[str]]:
    """Return, by cluster, the traits that set it apart in columns that were not clustered on.

    `labels_of` returns the clusters of the rows at given positions in the table.
    """
    rows = sample_indices(len(table), _ROWS_FOR_TRAITS, 0)
    columns = list(describable_columns(table.take(rows), np.ones(len(rows))))
    labels = labels_of(rows) if columns else np.empty(0)
    found = {c: traits([one.profile(labels == c) for one in columns]) for c in np.unique(labels)}
    return {int(c): own for c, own in found.items() if own}


def describable_columns(table: pd.DataFrame, weights: Array) -> Iterator[DescribedColumn]:
    """Yield the table's columns of measurements and of categories."""
    for name in table.columns:
        try:
            if why_unusable(table[name]) is None:
                reader = ColumnReader.of(table[name], weights)
                yield DescribedColumn(reader, reader.read(table[name]), weights)
        except SteadfitError:
            continue  # A stray word in a column that is not clustered on must not stop the fit.


def traits(profiles: list[dict[str, Any]]) -> list[str]:
    """Return the strongest few of a cluster's traits, in words."""
    ranked = sorted(profiles, key=lambda profile: -abs(profile["contrast"]))
    return [profile["trait"] for profile in ranked if profile["trait"]][:_MOST_TRAITS]


class _Condition(NamedTuple):
    text: str
    holds: Array


class RuleFinder:
    """Finds a decision rule, such as "age > 40 and plan is basic", that picks a cluster's rows.

    The rule is the path with the best penalised F1 score in a shallow decision tree. The tree is
    given ranks in place of numbers, because it rounds its input to float32.
    """

    def __init__(self, columns: Sequence[DescribedColumn]) -> None:
        self._weights, self._counts = columns[0].weights, columns[0].counts
        self._features: list[tuple[DescribedColumn, int | None]] = [
            (column, level)
            for column in columns
            for level in (range(len(column.reader.levels)) if column.reader.levels else [None])
        ]
        features = [
            rankdata(column.values, nan_policy="omit") if level is None else column.values == level
            for column, level in self._features
        ]
        self._table = np.transpose(features).astype(np.float32)

    def rule(self, rows: Array) -> dict[str, Any] | None:
        """Return the rule for these rows, or None if no rule tells them from the others.

        Its `accuracy` is the share of all rows that it gets right, its `precision` the share of
        those it picks that are in the cluster, and its `recall` the share of the cluster it picks.
        """
        if min(self._counts @ rows, self._counts @ ~rows) < LEAST_COUNT:  # It would outline them.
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
        """Return the conditions for the left and right branches of a tree's split.

        An empty cell meets neither, unless the split is on whether the cell is empty.
        """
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
        """Return a tree path's F1 score minus a cost for each condition, and the path as a rule."""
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
