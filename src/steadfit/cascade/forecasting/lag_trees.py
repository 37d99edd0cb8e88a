"""Boosted trees over all series, which see recent values and those of the last seasons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.forecasting.panel import Observations, differences, known_mean, or_typical
from steadfit.cascade.nodes.base import Predictor
from steadfit.cascade.nodes.trees import Booster

_BOOSTER = Booster("lag trees", rate=0.1, leaves=16, split_share=0.6, refit_rounds=70)
# Each target is learned from so many origins, within a limit on the examples.
_ORIGINS_A_TARGET, _MOST_EXAMPLES = 6, 30_000
_TARGETS_A_LEAF = 15
# This share of the targets is clipped at each end, so that no outlier fills a leaf.
_CLIPPED = 0.005
_LEAST_WIDTH = 3


@dataclass(frozen=True)
class LagTrees:
    """Predicts how far a series will be from its recent mean, in units of its `sizes`."""

    periods: Sequence[int]
    sizes: np.ndarray
    trees: Predictor | None = None

    by_series: ClassVar = ("sizes",)

    @classmethod
    def of(
        cls,
        rows: Observations,
        steady: np.ndarray,
        filled: np.ndarray,
        periods: Sequence[int],
        reach: int,
        seed: int,
    ) -> Self:
        """Learn the `rows` from origins up to `reach` steps before them.

        `steady` has what each row's season and effects add, and `filled` the series without those.
        """
        values = rows.panel(len(filled))
        model = cls(
            periods, or_typical(known_mean(np.abs(differences(values, min(periods or [1])))))
        )
        rng, count = np.random.default_rng(seed), _ORIGINS_A_TARGET * len(rows.y)
        order = np.lexsort((rows.steps, rows.series))
        chosen = order[rng.permutation(count)[:_MOST_EXAMPLES] % len(order)]
        ahead = rng.integers(1, reach + 1, len(chosen))
        starts = np.isnan(values).argmin(axis=1)[rows.series[chosen]]
        usable = rows.steps[chosen] - ahead >= starts + _LEAST_WIDTH
        chosen, ahead = chosen[usable], ahead[usable]
        if not len(chosen):
            return model
        some = rows.take(chosen)
        level, X = model.features(filled, some, some.steps - ahead, ahead, steady[chosen])
        y = (some.y - level) / model.sizes[some.series]
        y = np.clip(y, *np.quantile(y, [_CLIPPED, 1 - _CLIPPED])).astype(np.float32)
        leaf_rows = round(_TARGETS_A_LEAF * max(len(y) / len(rows.y), _ORIGINS_A_TARGET / 2))
        train = NodeRows(X, y, np.ones(len(y)), np.arange(X.shape[1]))
        fit = replace(_BOOSTER, leaf_rows=leaf_rows).fit(train, None, seed, Budget())
        return replace(model, trees=fit.predictor)

    def predict(
        self, recent: np.ndarray, rows: Observations, ahead: np.ndarray, steady: np.ndarray
    ) -> np.ndarray:
        origins = np.full(len(ahead), recent.shape[1] - 1)
        level, X = self.features(recent, rows, origins, ahead, steady)
        return level + self.sizes[rows.series] * self.trees.predict(X) if self.trees else level

    def features(
        self,
        filled: np.ndarray,
        rows: Observations,
        origins: np.ndarray,
        ahead: np.ndarray,
        steady: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's recent mean and its features, from `filled` up to its origin alone."""
        series, width = rows.series, max(min(self.periods or [1]), _LEAST_WIDTH)
        sums = np.pad(filled.cumsum(axis=1), ((0, 0), (1, 0)))

        def mean(length: int, back: np.ndarray | int = 0) -> np.ndarray:
            end = np.maximum(origins - back, 0) + 1
            start = np.maximum(end - length, 0)
            return np.asarray((sums[series, end] - sums[series, start]) / (end - start))

        level = mean(width)
        means = [mean(1), mean(2), mean(width // 2 + 2), mean(width, width), mean(3 * width)]
        gaps = [own - level for own in means]
        for m in self.periods:
            first, second = (mean(1, -ahead % m + k * m) - mean(m, k * m) for k in (0, 1))
            gaps += [first, (first + second) / 2, mean(m) - level, mean(1) - mean(1, m)]
        scaled = np.array([*gaps, steady]) / self.sizes[series]
        phases = [rows.steps % m for m in self.periods]
        X = np.column_stack([*np.round(scaled, 4), ahead, *phases, rows.X])
        return level, np.ascontiguousarray(X, dtype=np.float32)
