"""Tied columns: those that determine one another, as a price and the items that it adds up.

No row has one of them changed alone, so the data cannot say what that would do. Importances and
explanations therefore move them together.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.features import sample_positions

# A column is tied if others leave this share of its variance: a variance inflation factor of 20.
_UNEXPLAINED = 0.05
# Logarithms vary so widely that loose relations pass that test, so a product must be closer.
_UNEXPLAINED_LOGS = 0.01
# A column belongs to a relation if what is left would grow by this factor without it, and past 1%.
_NEEDED, _NEGLIGIBLE = 1.25, 0.01
# These bound the search to milliseconds. A date or a text is searched by its first few features.
_ROWS, _MOST_FEATURES, _FEATURES_A_COLUMN, _MOST_TERMS = 1_000, 300, 8, 16
# A relation must rest on this many rows, and on this share of them, or it may be a coincidence.
_LEAST_ROWS, _LEAST_SHARE = 20, 0.05
# One row that is this many standard deviations out in two columns would tie them by itself.
_FAR = 4.0
# A term enters if its χ² exceeds this plus 2 log(candidates), which chance does once in 200 times.
_CHI_SQUARED = 8.0
_NAMED = 3


@dataclass(frozen=True)
class Product:
    """Says that the first of the matrix's `places` is in proportion to `powers` of the others."""

    places: np.ndarray
    powers: np.ndarray
    #: The encoded value of 0 at each of the places.
    zeros: np.ndarray

    def rescale(self, X: np.ndarray, sources: np.ndarray) -> None:
        """Fit the product in X to its factors there. `sources` are the rows that it came from."""
        new, old = (rows[:, self.places] - self.zeros for rows in (X, sources))
        with np.errstate(all="ignore"):
            factor = np.prod((new[:, 1:] / old[:, 1:]) ** self.powers, axis=1)
        changed = np.isfinite(factor) & (factor != 1)
        X[changed, self.places[0]] = self.zeros[0] + (new[:, 0] * factor)[changed]


@dataclass(frozen=True)
class Ties:
    """Holds the groups of tied columns, each led by the one that is most like the target.

    A total that is a rate times a duration would chain the rate's group to the duration. So it
    joins only one of them, and is one of the `products`, which are rescaled when rows are mixed.
    """

    groups: Sequence[list[str]] = ()
    products: Sequence[Product] = ()

    def partition(self, names: Iterable[str]) -> list[list[str]]:
        """Return the groups that the names belong to, in which a free column is alone."""
        found = {name: tuple(group) for group in self.groups for name in group}
        return list(map(list, dict.fromkeys(found.get(name, (name,)) for name in names)))

    def splice(self, chosen: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return rows with the `chosen` cells from `first`, and the others from `second`."""
        X = np.where(chosen, first, second)
        for product in self.products:
            product.rescale(X, np.where(chosen[..., product.places[:1]], first, second))
        return X

    def reliance(self, importance: Mapping[str, float]) -> dict[str, float]:
        """Return each column's importance, where a tied column has that of its whole group."""
        sizes = {name: len(group) for group in self.groups for name in group}
        # A column that was not measured has NaN, or in a summary None.
        shares = np.nan_to_num(np.array(list(importance.values()), float)).tolist()
        return {c: sizes.get(c, 1) * share for c, share in zip(importance, shares, strict=True)}


NO_TIES = Ties()


def merge_tied(shares: Any, groups: Sequence[list[str]]) -> dict[str, Any]:
    """Return shares by column, in which each group has one sum, named as in "rate + total"."""
    merged = {}
    for group in Ties(groups).partition(shares):
        named = group if len(group) <= _NAMED else [group[0], f"{len(group) - 1} tied columns"]
        merged[" + ".join(named)] = sum(shares[name] for name in group)
    return merged


def find_ties(X: np.ndarray, y: np.ndarray, encoding: Encoding) -> Ties:
    """Find the columns that rank the rows alike, and those that are sums or products of others."""
    rows = sample_positions(len(X), _ROWS)
    features, owners = _features(X[rows], encoding)
    if len(set(owners)) < 2:
        return NO_TIES
    ranks = pd.DataFrame(np.column_stack([features, y[rows]])).rank().to_numpy()
    squares = _correlations(ranks)[: len(owners)] ** 2
    links = np.eye(len(encoding.columns), dtype=bool)
    first, second = np.nonzero(squares[:, : len(owners)] >= 1 - _UNEXPLAINED)
    links[owners[first], owners[second]] = True
    for members, _ in _relations(features, owners, links, _UNEXPLAINED):
        links[np.ix_(owners[members], owners[members])] = True
    products = list(_products(X[rows], encoding, links))

    likeness = np.zeros(len(links))
    np.maximum.at(likeness, owners, squares[:, len(owners) :].max(axis=1))
    order = np.argsort(-likeness, kind="stable")
    labels = connected_components(links, directed=False)[1][order]
    tied = np.flatnonzero(np.bincount(labels) > 1)
    return Ties([[encoding.names[k] for k in order[labels == own]] for own in tied], products)


def _features(X: np.ndarray, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and the common labels' indicators, and the position of each's column."""
    features = [np.empty((len(X), 0))]
    owners: list[int] = []
    for owner, places in enumerate(encoding.places.values()):
        for place in places[:_FEATURES_A_COLUMN] if len(owners) < _MOST_FEATURES else ():
            cells = X[:, [place]]
            values, counts = np.unique(cells, return_counts=True)
            if counts.max() <= (1 - _LEAST_SHARE) * len(X):
                common = values[counts >= _LEAST_SHARE * len(X)]
                features.append(cells == common if encoding.levels[place] else cells)
                owners += [owner] * features[-1].shape[1]
    return np.hstack(features), np.array(owners, dtype=int)


def _products(X: np.ndarray, encoding: Encoding, links: np.ndarray) -> Iterator[Product]:
    """Link the columns that are sums of others in logarithms. Yield those that bridge groups."""
    columns = [column for column in encoding.measures(None) if column.span[0] >= 0]
    columns = columns[:_MOST_FEATURES]
    if len(columns) < 2:
        return
    places = np.array([encoding.places[column.name][0] for column in columns])
    zeros = np.hstack([column.standard.apply(np.zeros(1)) for column in columns], dtype=np.float32)
    logs = np.log(np.where(X[:, places] > zeros, X[:, places] - zeros, np.nan), dtype=float)
    # A product varies more than its factors, so it is tried before them.
    order = np.argsort(-_means((logs - _means(logs)) ** 2), kind="stable")
    owners = pd.Index(encoding.names).get_indexer([columns[k].name for k in order])
    for members, powers in _relations(logs[:, order], owners, links, _UNEXPLAINED_LOGS):
        joined = owners[members]
        free = joined[links[joined].sum(axis=1) == 1]
        if 1 < len(free) < len(joined):
            joined = free
            yield Product(places[order[members]], powers, zeros[order[members]])
        links[np.ix_(joined, joined)] = True


def _relations(
    values: np.ndarray, owners: np.ndarray, links: np.ndarray, unexplained: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions of a feature and of those that it is a linear function of, and their
    slopes. A column that has `links` by then is not tried again."""
    deviations = values - _means(values)
    values = np.where(deviations**2 > _FAR**2 * _means(deviations**2), np.nan, deviations)
    correlations = _correlations(values)
    for target, owner in enumerate(owners):
        if links[owner].sum() > 1:
            continue
        terms = _select_forward(correlations, target, owners != owner, len(values), unexplained)
        if terms and (relation := _eliminate_backward(values, [target, *terms], unexplained)):
            yield relation


def _means(values: np.ndarray) -> np.ndarray:
    """Return each column's mean without its empty cells. `nanmean` would warn if all are empty."""
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _correlations(values: np.ndarray) -> np.ndarray:
    """Return each pair of columns' correlation in the rows that have both, or 0 for too few."""
    present = np.isfinite(values).astype(float)
    filled = np.where(present, values, 0.0)
    counts, sums = present.T @ present, filled.T @ present
    squares = (filled**2).T @ present
    with np.errstate(all="ignore"):
        variances = squares - sums**2 / counts
        found = (filled.T @ filled - sums * sums.T / counts) / np.sqrt(variances * variances.T)
    varies = variances > 1e-9 * squares
    return np.where(varies & varies.T & (counts >= _LEAST_ROWS), found, 0.0)


def _select_forward(
    correlations: np.ndarray, target: int, allowed: np.ndarray, n_rows: int, unexplained: float
) -> list[int]:
    """Return the terms that forward selection takes, if they seem to determine the target."""
    least_gain = -np.expm1(-(_CHI_SQUARED + 2 * np.log(len(allowed))) / n_rows)
    shared, left = correlations[target].copy(), np.ones(len(allowed))
    terms: list[int] = []
    basis = np.empty((0, len(allowed)))
    while len(terms) < _MOST_TERMS and left[target] > _NEGLIGIBLE:
        gains = np.where(allowed & (left > _NEGLIGIBLE), shared**2 / left.clip(_NEGLIGIBLE), 0)
        if gains[best := int(gains.argmax())] < least_gain * left[target]:
            break
        direction = (correlations[best] - basis[:, best] @ basis) / np.sqrt(left[best])
        shared, left = shared - direction[target] * direction, left - direction**2
        basis = np.vstack([basis, direction])
        terms.append(best)
    # Correlations over different rows do not quite agree, so the complete rows have the last word.
    return terms if left[target] <= 2 * unexplained else []


def _eliminate_backward(
    values: np.ndarray, members: list[int], unexplained: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the members that the first is a function of, and their slopes, if it is one."""
    rows = values[:, members]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < _LEAST_ROWS + len(members) or not np.ptp(rows, axis=0).all():
        return None
    correlations = np.corrcoef(rows, rowvar=False) + 1e-9 * np.eye(len(members))
    kept = np.arange(len(members))
    while True:
        precision = np.linalg.inv(correlations[np.ix_(kept[1:], kept[1:])])
        slopes = precision @ correlations[0, kept[1:]]
        left = 1 - slopes @ correlations[0, kept[1:]]
        without = left + slopes**2 / precision.diagonal()
        if without.min() > np.clip(_NEEDED * left, _NEGLIGIBLE, unexplained):
            sizes = rows.std(axis=0)[kept]
            relation = np.array(members)[kept], slopes * sizes[0] / sizes[1:]
            return relation if left <= unexplained else None
        kept = np.delete(kept, 1 + without.argmin())
