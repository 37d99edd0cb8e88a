"""What a model remembers of its training rows: each column's spread, and a few typical rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.features import sample_positions
from steadfit.core.data.cells import labels

_BINS = 10
_PROFILED_COLUMNS, _POOL_ROWS = 30, 5_000
TYPICAL_ROWS = 128
_PAIRED_COLUMNS, _FAR = 5, 4.0


@dataclass(frozen=True)
class ColumnProfile:
    """Holds a histogram of one column's training values. The last bin counts empty cells."""

    name: str
    edges: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, name: str, cells: np.ndarray, n_codes: int) -> Self:
        if n_codes:  # The commonest labels, all others, and the codes for empty and unseen.
            edges = np.unique([*range(min(n_codes - 1, _BINS)), n_codes - 3, n_codes - 2])
        else:
            shares = np.linspace(0, 1, _BINS + 1)[1:-1]
            edges = np.unique(np.nanquantile(cells, shares, method="lower"))
        return cls(name, edges, cls(name, edges, edges).histogram(cells))

    def histogram(self, cells: np.ndarray) -> np.ndarray:
        bins = np.where(np.isnan(cells), len(self.edges) + 1, np.searchsorted(self.edges, cells))
        return np.bincount(bins, minlength=len(self.edges) + 2)

    def shift(self, counts: np.ndarray) -> float:
        """Return the total variation distance to new `counts`, less what sampling explains."""
        old, new = self.counts / self.counts.sum(), counts / counts.sum()
        variance = old * (1 - old) * (1 / self.counts.sum() + 1 / counts.sum())
        sampling_noise = np.sqrt(2 * variance / np.pi).sum() + 2 * np.sqrt(variance.sum())
        return float(np.sqrt(max(np.abs(new - old).sum() ** 2 - sampling_noise**2, 0)) / 2)


def profile_columns(
    X: np.ndarray, encoding: Encoding, importance: Mapping[str, float]
) -> list[ColumnProfile]:
    """Return the histograms of the most important columns, in order of importance."""
    places = {name: encoding.places[name][0] for name in list(importance)[:_PROFILED_COLUMNS]}
    return [ColumnProfile.of(name, X[:, at], encoding.levels[at]) for name, at in places.items()]


@dataclass(frozen=True)
class TypicalRows:
    """Holds the background rows for Shapley values. Any first few of them are representative.

    `cells` has the columns that a base or an exposure reads from the table itself.
    """

    X: np.ndarray
    cells: list[np.ndarray]


def typical_rows(
    X: np.ndarray,
    held_out: np.ndarray,
    predicted: np.ndarray,
    encoding: Encoding,
    profiles: list[ColumnProfile],
    importance: Mapping[str, float],
    read: pd.DataFrame,
) -> TypicalRows:
    """Choose background rows by herding (Welling, 2009), so that their moments match all rows'.

    They are chosen among the rows `held_out`, for which the model has `predicted`.
    """
    some = sample_positions(len(held_out), _POOL_ROWS)
    pool, moments, main = held_out[some], [_standardise(predicted[some].reshape(len(some), -1))], []
    for profile in profiles:
        cells = X[pool, encoding.places[profile.name][0]][:, None]
        # A column that counts for little is still matched a little, as its share is reported too.
        size = np.sqrt(np.nan_to_num(importance[profile.name]) + 1 / _PROFILED_COLUMNS)
        main.append(size * _standardise(np.nan_to_num(cells)))
        moments += [size * np.hstack([cells > profile.edges, np.isnan(cells)]), main[-1]]
    moments += [a * b for a, b in combinations(main[:_PAIRED_COLUMNS], 2)]
    deviations = np.hstack(moments)
    deviations -= deviations.mean(axis=0)
    sizes, total, chosen = (deviations**2).sum(axis=1), np.zeros(deviations.shape[1]), []
    for _ in range(min(TYPICAL_ROWS, len(pool))):
        chosen.append(best := np.argmin(sizes + 2 * (deviations @ total)))
        total, sizes[best] = total + deviations[best], np.inf
    rows = pool[chosen]
    return TypicalRows(X[rows], [storable_cells(column.iloc[rows]) for _, column in read.items()])


def _standardise(values: np.ndarray) -> np.ndarray:
    values = np.float64(values) - values.mean(axis=0)
    return np.clip(values / (values.std() or 1.0), -_FAR, _FAR)


def storable_cells(column: pd.Series) -> np.ndarray:
    """Return a column in a form that a model file can hold."""
    values = np.asarray(column)
    return values if values.dtype != object else labels(column).to_numpy(object, na_value=None)
