"""Encodes a time in decimal years, such as 2010.25."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import Encoding, NumberColumn
from steadfit.core.data.cells import numbers

# A year is rounded to so many steps, so that a month has one value in all years, and a January that
# was computed as 2010.99999 is not taken for a December.
_STEPS = 1_000
# A season that is seen only once would just restate the time.
_LEAST_YEARS = 1.25


@dataclass(frozen=True)
class YearColumn(NumberColumn):
    """Encodes decimal years as a number, and as the season, which a date would also give."""

    @property
    def levels(self) -> list[int]:
        return [0, 0, 0]

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        return [*super().encode(column), *season_of(numbers(column))]

    def encode_one(self, cell: Any) -> list[float] | None:
        number = super().encode_one(cell)
        return number and [*number, *season_of(float(cell))]


def season_of(years: Any) -> list[Any]:
    """Return the share of its year that has passed, from −1 to 1, and a cosine of that share."""
    rounded = np.rint(years * _STEPS) / _STEPS
    share = rounded - np.floor(rounded)
    return [2 * share - 1, np.cos(2 * np.pi * share)]


def with_seasons(encoding: Encoding, frame: pd.DataFrame, years: Collection[str]) -> Encoding:
    """Return the encoding with a season for each of the columns of `years` in which one recurs."""
    seasonal = {name for name in years if _has_seasons(numbers(frame[name]))}
    return Encoding(
        [YearColumn(**vars(own)) if own.name in seasonal else own for own in encoding.columns]
    )


def _has_seasons(years: np.ndarray) -> bool:
    years = years[~np.isnan(years)]
    return bool(np.ptp(years) >= _LEAST_YEARS and np.ptp(season_of(years)[0]) > 0)
