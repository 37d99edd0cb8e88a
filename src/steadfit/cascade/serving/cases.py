"""Rows that random folds say nothing about: new subjects, later dates and unexpected gaps."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import Encoding, MixedColumn
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.nodes.base import Cascade
from steadfit.cascade.training.conformal import ConformalIntervals, ConformalSets
from steadfit.cascade.training.offsets import Trend
from steadfit.core.data.cells import labels

# Gaps in this share of the training rows are usual, and in this many their cost has been learned.
_USUAL_SHARE, _ROWS_TO_LEARN = 0.01, 30
# A gap that adds a smaller share to the squared error changes no interval by more than 5%.
_LEAST_HARM = 0.1


@dataclass(frozen=True)
class Case:
    """Holds the model of the rows whose feature `column` exceeds `above`.

    These are new subjects, whose code is above every known one, or times after the last.
    """

    column: int
    above: float
    trend: Trend | None
    cascade: Cascade
    intervals: ConformalIntervals | ConformalSets


@dataclass(frozen=True)
class Gaps:
    """Holds the variance that a gap adds to a row's error, in columns that seldom had one.

    A gap is an empty cell or an unseen label. The variance is the part of the predictions' that
    the column accounts for, as the model must guess all of that part.
    """

    names: list[str]
    variances: np.ndarray

    @classmethod
    def of(cls, oof: OutOfFold, importance: Mapping[str, float], skipped: Collection[str]) -> Self:
        base, offset = oof.offsets.base, oof.problem.offset
        learned = _variance(oof.predicted - offset if base else oof.predicted)
        added = {name: learned * np.nan_to_num(share) for name, share in importance.items()}
        for name in added.keys() & (base.columns if base else ()):
            added[name] += _variance(offset)
        least = _LEAST_HARM * _variance(oof.y - oof.predicted)
        usual = min(_USUAL_SHARE * len(oof.problem.X), _ROWS_TO_LEARN)
        names = [
            name
            for name, variance in added.items()
            if variance > least
            and name not in skipped
            and _has_gap(oof.encoding, name, oof.problem.X).sum() < usual
        ]
        return cls(names, np.array([added[name] for name in names]))

    def variance(self, encoding: Encoding, X: np.ndarray) -> np.ndarray:
        """Return the variance that each encoded row's gaps add, in standardised units."""
        total = np.zeros(len(X))
        for name, variance in zip(self.names, self.variances, strict=True):
            total += variance * _has_gap(encoding, name, X)
        return total

    def causes(self, encoding: Encoding, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the rows that have such a gap, by the reason to distrust them.

        An unseen category is left to the novelty detector.
        """
        causes = {}
        for name in self.names:
            causes[f"{name} is empty"] = empty = _is_empty(frame[name])
            if isinstance((own := encoding.only([name])).columns[0], MixedColumn):
                unknown = _has_gap(own, name, own.matrix(frame)) & ~empty
                causes[f"{name} has neither a number nor a word that was seen"] = unknown
        return causes


def _variance(values: np.ndarray) -> float:
    return float(values.var(axis=0).sum())


def _is_empty(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "O":  # A blank text is an empty cell, as it is in a file.
        return np.asarray(labels(column).fillna("").str.strip() == "", dtype=bool)
    return np.asarray(column.isna())


def _has_gap(encoding: Encoding, name: str, X: np.ndarray) -> np.ndarray:
    """Return which rows have neither a number nor a known label in a column."""
    places, levels = encoding.places[name][:2], encoding.levels
    labelled = places[levels[places] > 0]
    gap = (X[:, labelled] >= levels[labelled] - 2).all(axis=1)
    return np.asarray(gap if levels[places[0]] else gap & np.isnan(X[:, places[0]]))
