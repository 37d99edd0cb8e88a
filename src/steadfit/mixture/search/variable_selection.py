"""Variable selection (feature selection): finding columns that copy another or carry no groups."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.special import entr
from scipy.stats import rankdata

from steadfit.core.types import Array
from steadfit.mixture.families.encoding import transform_columns
from steadfit.mixture.families.family import (
    CategoricalFamily,
    Family,
    IndependentFamily,
    TransformedFamily,
    transformed_among,
)
from steadfit.mixture.search.encoded_sample import MixedTypeSample

# Two measurements are copies from this rank correlation, in this many rows.
_SAME_RANKS, _FEWEST_ROWS = 0.999, 20
# A category is a copy if its mutual information with a column exceeds `_COPY` of its entropy.
# `_PRIVATE_COPY` is enough if no third column has `_THIRD_PART` as much mutual information with it.
_COPY, _PRIVATE_COPY, _THIRD_PART = 0.9, 0.2, 1 / 3
_CORRELATED = 0.7  # A rank correlation that explains half of a column.
_BINS, _MOST_COMPARED = 8, 100
_ROWS_A_COLUMN = 4


def find_near_duplicates(table: MixedTypeSample) -> dict[int, int]:
    """Return a map from each near-duplicate column to the column that it repeats.

    Numbers are compared by rank correlation, and categories by mutual information. A component
    treats categories as independent, so two related ones would force a cluster for each level.
    """
    if len(table.values) < _FEWEST_ROWS:
        return {}
    transformed = [j for j, own in table.options.items() if isinstance(own[0], TransformedFamily)]
    copies: dict[int, int] = {}
    if len(transformed) > 1:
        alike = np.abs(np.corrcoef(rankdata(table.filled[:, transformed], axis=0).T)) > _SAME_RANKS
        for later, earlier in np.argwhere(np.tril(alike, -1)):
            copies.setdefault(transformed[later], transformed[earlier])
    rest = [j for j in table.options if j not in copies][:_MOST_COMPARED]
    categories = [j for j in rest if isinstance(table.options[j][0], CategoricalFamily)]
    if not categories:
        return copies
    codes = {j: _discretise(table.filled[:, j], j in categories) for j in rest}
    shared = {
        a: {b: _mutual_information(codes[a], codes[b], table.weights) for b in rest}
        for a in categories
    }
    for a in reversed(categories):
        others = [b for b in rest if b != a and b not in copies]
        if not others:
            break
        b = max(others, key=shared[a].__getitem__)
        third = max((shared[a][c] for c in others if c != b), default=0.0)
        private = shared[a][b] > max(_PRIVATE_COPY * shared[a][a], third / _THIRD_PART)
        if shared[a][b] > _COPY * shared[a][a] or (private and len(others) > 1):
            copies[a] = b
    return copies


def correlates_with_another(values: Array, j: int, measured: list[int]) -> bool:
    """Return whether column j, where it is above zero, has a high rank correlation with another."""
    amounts = pd.DataFrame(values[values[:, j] > 0]).rank()
    others = amounts[[other for other in measured if other != j]]
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant has no correlation
        correlations = others.corrwith(amounts[j]).abs()
    return len(amounts) >= _FEWEST_ROWS and bool((correlations > _CORRELATED).any())


def _discretise(values: Array, categorical: bool) -> Array:
    """Return small whole numbers for a column's levels or quantiles, and -1 for an empty cell."""
    seen = values[~np.isnan(values)]
    edges = seen if categorical else np.quantile(seen, np.linspace(0, 1, _BINS + 1)[1:])
    return np.where(np.isnan(values), -1, np.searchsorted(np.unique(edges), values))


def _mutual_information(a: Array, b: Array, weights: Array) -> float:
    """Return the mutual information of two columns of codes, less its bias by chance."""
    both, width = (a >= 0) & (b >= 0), b.max() + 1
    joint = np.bincount(a[both] * width + b[both], weights[both], (a.max() + 1) * width)
    joint = joint.reshape(-1, width) / max(total := joint.sum(), 1e-300)
    rows, columns = joint.sum(axis=1), joint.sum(axis=0)
    chance = (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1) / max(2 * total, 1)
    return float(entr(rows).sum() + entr(columns).sum() - entr(joint).sum() - chance * (a is not b))


def informative_columns(
    table: MixedTypeSample, families: dict[int, Family], resp: Array, forced: Collection[int]
) -> list[int]:
    """Select the columns in which the groups differ, by Bayes factor, and the `forced` columns.

    A column is kept if its evidence is higher with a distribution for each group than with one for
    all rows. The groups are given by their responsibilities `resp` (k, n).
    """
    resp = resp * table.weights
    resp = resp[resp.sum(axis=1) > 1e-6]
    gains: dict[int, float] = {}
    for j, family in families.items():
        if isinstance(family, IndependentFamily):
            stat_sums = resp @ family.statistics(table.values[:, j])
            gains[j] = family.evidence(stat_sums) - family.evidence(stat_sums.sum(axis=0)[None])
    if transformed := transformed_among(families):
        scores = transform_columns(transformed, table.filled)
        resolutions = [table.resolution(j, family) for j, family in transformed.items()]
        gains |= zip(transformed, _bic_gains(scores, resolutions, resp), strict=True)
    return [j for j in families if gains[j] > 0 or j in forced]


def _bic_gains(scores: Array, resolutions: Sequence[float], resp: Array) -> Array:
    """Return each column's log Bayes factor, by BIC, for a difference between the groups.

    Groups may differ in the column's mean, its mean and variance, or its mean given other columns.
    """
    spreads = scores.std(axis=0).clip(min=1e-300)
    scores = (scores - scores.mean(axis=0)) / spreads
    quantisation = (resolutions / spreads) ** 2 / 6 + 1e-10
    counts, weights, (n, d) = resp.sum(axis=1), resp.sum(axis=0), scores.shape
    total, means = counts.sum(), resp @ scores / counts[:, None]
    price = (len(counts) - 1) * math.log(max(total, 2)) / 2
    offsets = means - counts @ means / total
    own = (resp @ scores**2 / counts[:, None] - means**2).clip(0) + quantisation
    within, between = counts @ own / total, counts @ offsets**2 / total
    gain = total / 2 * np.log1p(between / within) - price
    steadied = (counts[:, None] * own + 2 * within) / (counts[:, None] + 2)
    gain += (counts @ np.log(within / steadied) / 2 - price).clip(0)
    if n >= _ROWS_A_COLUMN * d:
        centred = scores - weights @ scores / total
        whole = (centred.T * weights) @ centred / total + np.diag(quantisation)
        inside = whole - (offsets.T * counts) @ offsets / total
        ratios = np.linalg.inv(inside).diagonal() / np.linalg.inv(whole).diagonal()
        gain = np.maximum(gain, (total - d) / 2 * np.log(ratios) - price)
    return gain
