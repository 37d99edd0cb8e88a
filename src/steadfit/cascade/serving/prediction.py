"""The whole of a fitted model: what it remembers of its training rows, and how it predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from steadfit.cascade.data.dataset import require_all
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.evaluation.out_of_fold import OutOfFold, scale_and_clip
from steadfit.cascade.nodes.base import Cascade
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.training.conformal import ConformalIntervals, ConformalSets, with_exposure
from steadfit.cascade.training.offsets import Base, Trend
from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import labels, numbers

_BINS = 10
_PROFILED_COLUMNS, _POOL_ROWS = 30, 5_000
_TYPICAL_ROWS = 128
_PAIRED_COLUMNS, _FAR = 5, 4.0

_CHUNK_ROWS = 2_048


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
        """Return the drift of the histogram `counts`: its total variation distance from the
        training histogram, less the distance that sampling noise alone would give."""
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
    """Holds the background rows for Shapley values, ordered so that any prefix is representative.

    `cells` has the unencoded columns that a base or an exposure reads.
    """

    X: np.ndarray
    cells: list[np.ndarray]


def typical_rows(
    oof: OutOfFold, profiles: list[ColumnProfile], importance: Mapping[str, float], raw: list[str]
) -> TypicalRows:
    """Return background rows for Shapley values, chosen by herding (Welling, 2009).

    Herding greedily adds the held-out row that best keeps the chosen rows' mean prediction,
    histograms and moments close to those of all rows. It needs fewer rows than a random sample.
    """
    X, held_out, predicted = oof.problem.X, oof.problem.held_out, oof.predicted
    some = sample_positions(len(held_out), _POOL_ROWS)
    pool, moments, main = held_out[some], [_standardise(predicted[some].reshape(len(some), -1))], []
    for profile in profiles:
        cells = X[pool, oof.encoding.places[profile.name][0]][:, None]
        # A column that counts for little is still matched a little, as its share is reported too.
        size = np.sqrt(np.nan_to_num(importance[profile.name]) + 1 / _PROFILED_COLUMNS)
        main.append(size * _standardise(np.nan_to_num(cells)))
        moments += [size * np.hstack([cells > profile.edges, np.isnan(cells)]), main[-1]]
    moments += [a * b for a, b in combinations(main[:_PAIRED_COLUMNS], 2)]
    deviations = np.hstack(moments)
    deviations -= deviations.mean(axis=0)
    sizes, total, chosen = (deviations**2).sum(axis=1), np.zeros(deviations.shape[1]), []
    for _ in range(min(_TYPICAL_ROWS, len(pool))):
        chosen.append(best := np.argmin(sizes + 2 * (deviations @ total)))
        total, sizes[best] = total + deviations[best], np.inf
    rows = pool[chosen]
    return TypicalRows(X[rows], [storable_cells(oof.data.frame[c].iloc[rows]) for c in raw])


def _standardise(values: np.ndarray) -> np.ndarray:
    values = np.float64(values) - values.mean(axis=0)
    return np.clip(values / (values.std() or 1.0), -_FAR, _FAR)


def storable_cells(column: pd.Series) -> np.ndarray:
    """Return a column in a form that a model file can hold."""
    values = np.asarray(column)
    return values if values.dtype != object else labels(column).to_numpy(object, na_value=None)


class EncodedRows(NamedTuple):
    """Holds rows as the nodes take them, with the base's prediction and the exposure of each."""

    X: np.ndarray
    offset: np.ndarray | None = None
    exposures: np.ndarray | None = None


@dataclass(frozen=True)
class FittedCascade:
    """Holds a whole fitted model: any base or trend, plus the cascade that fits its residuals."""

    encoding: Encoding
    objective: Objective
    base: Base | None
    trend: Trend | None
    cascade: Cascade
    intervals: ConformalIntervals | ConformalSets
    never_negative: bool
    exposure: str | None = None
    profiles: Sequence[ColumnProfile] = ()
    typical: TypicalRows | None = None

    @property
    def raw_columns(self) -> list[str]:
        """The names of the columns that are read unencoded: the base model's, and the exposure."""
        return [*(self.base.columns if self.base else ()), *filter(None, [self.exposure])]

    def encode(self, frame: pd.DataFrame, X: np.ndarray | None = None) -> EncodedRows:
        """Return the frame's rows, ready to be predicted. `X` is its matrix, if that is known."""
        offset = exposures = None
        if self.base:
            offset = self.objective.target.apply(self.base.predict(frame))
        if self.exposure:
            exposures = numbers(frame[self.exposure])
            require_all(frame[self.exposure], ~(exposures < 0), "An exposure is zero or more")
        return EncodedRows(self.encoding.matrix(frame) if X is None else X, offset, exposures)

    def predict(
        self, rows: EncodedRows, n_jobs: int | None, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """Predict the rows in chunks on parallel threads. `predict_chunk` describes the result."""
        starts = range(0, max(len(rows.X), 1), _CHUNK_ROWS)
        chunks = [
            EncodedRows._make(None if own is None else own[k : k + _CHUNK_ROWS] for own in rows)
            for k in starts
        ]
        with threads(n_jobs) as workers:
            return np.concatenate(workers.map(partial(self.predict_chunk, scores=scores), chunks))

    def predict_chunk(self, rows: EncodedRows, scores: np.ndarray | None = None) -> np.ndarray:
        """Return predictions (n,) or probabilities (n, k), in the target's units.

        Given conformal `scores`, each row has its prediction and then one bound for each score.
        """
        X, offset, exposures = rows
        predicted = self.cascade.predict(X)
        if offset is not None:
            predicted += offset
        if self.trend:
            predicted += self.trend.predict(X)
        if scores is None:
            values = self.objective.in_units(predicted)
        else:
            intervals = cast(ConformalIntervals, self.intervals)
            bounds = intervals.bounds(with_exposure(X, exposures), predicted, scores)
            values = self.objective.bounds_in_units(predicted, bounds)
        return scale_and_clip(values, exposures, self.never_negative)


def is_one_row(X: Any) -> bool:
    """Return whether X is a dict of single cells, or a Series whose index names them."""
    if isinstance(X, pd.Series):
        return all(isinstance(name, str) for name in X.index)
    return type(X) is dict and not any(map(pd.api.types.is_list_like, X.values()))


def encode_one_row(fit: FittedCascade, X: Any, given: Sequence[str]) -> EncodedRows | None:
    """Encode a single row without pandas, as the fast path for serving one row at a time.

    Return None if X is not one row, or needs the parsing or warnings of the usual table path.
    """
    if fit.raw_columns or (cells := _cells(X, given)) is None:
        return None
    values: list[float] = []
    for column in fit.encoding.columns:
        if column.name not in cells or (own := column.encode_one(cells[column.name])) is None:
            return None
        values += own
    return EncodedRows(np.array([values], dtype=np.float32))


def _cells(X: Any, given: Sequence[str]) -> Mapping[str, Any] | None:
    if isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy()[0].tolist(), strict=True))
    if isinstance(X, np.ndarray) and X.shape == (1, len(given)):
        return dict(zip(given, X.tolist()[0], strict=True))
    return dict(X.items()) if is_one_row(X) else None
