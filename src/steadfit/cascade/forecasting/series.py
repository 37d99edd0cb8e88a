"""Reads a table's rows as series: which series each belongs to, at which step, with what else."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cascade.data.dataset import Dataset, group_codes
from steadfit.cascade.data.encoding import DateColumn, Encoding, NumberColumn
from steadfit.cascade.data.words import TextColumn
from steadfit.cascade.forecasting.calendar import Calendar, find_calendar
from steadfit.cascade.forecasting.panel import Observations
from steadfit.cascade.forecasting.shared_trend import LEAST_SERIES
from steadfit.cascade.forecasting.time_rules import find_rules, is_fixed_by
from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import labels
from steadfit.core.novelty import match_labels

# A table is a set of series if this share of its rows have a series and a step to themselves, and
# fill this share of their series' spans, and this share of the whole grid.
_LEAST_DISTINCT, _LEAST_FILLED, _LEAST_OF_GRID = 0.9, 0.4, 0.03
_LEAST_STEPS, _LEAST_LENGTH = 8, 4
# Series that are enough to borrow from each other need only so many steps.
_LEAST_SHARED_STEPS = 5
_MOST_FOUND_KEYS = 3
_SEASONAL_CYCLES = ("none", "weekday", "hour", "month")
# The cascade sees every column. The other nodes see so many terms, and so many labels of a column.
_MOST_TERMS, _MOST_LABELS = 40, 8


@dataclass(frozen=True)
class SeriesLayout:
    """Names the columns that tell a row's series and step, and the other columns that count."""

    time: str
    calendar: Calendar
    keys: list[str]
    #: For each of the `keys`, its cell in each series.
    cells: list[np.ndarray]
    #: The other columns that change within a series, whose future values a forecast needs.
    others: list[str]
    #: The columns that never change within a series, and that the cascade reads for a known one.
    traits: list[str]
    #: Pairs of a feature of the encoded matrix, and the code that it is compared with, or −1.
    terms: np.ndarray
    #: What 0 is encoded as in each of the first terms, which are the numbers.
    zeros: Sequence[float] = ()

    @classmethod
    def of(cls, data: Dataset, encoding: Encoding, unseen: Collection[str]) -> Self | None:
        """Return the layout of a table of series, or None for any other table, such as one of
        sales or flights. Without `group`, the categories that tell series apart are found.

        `unseen` are the traits that the cascade of known subjects does not read.
        """
        if (calendar := find_calendar(column := data.frame[data.time])) is None:
            return None
        steps = calendar.steps(column).astype(int)
        frame = encoding.with_usual_spellings(data.frame)
        keys = data.keys or _find_keys(frame, steps, encoding.categories)
        if not _are_series(codes := series_codes(frame, keys), steps):
            return None
        names = encoding.only({*encoding.names} - {data.time, *keys, *unseen}).names
        traits = [name for name in names if is_fixed_by(codes, frame[name])]
        # The seasons and the trend already hold what a year or a weekday's name would tell.
        rules = find_rules(frame[names], steps, calendar)
        idle = {*traits, *(rule.name for rule in rules if rule.cycle in _SEASONAL_CYCLES)}
        others = [name for name in names if name not in idle]
        layout = cls(str(data.time), calendar, keys, [], others, traits, *_terms(encoding, others))
        return layout._with_cells(frame[keys])

    @property
    def n_series(self) -> int:
        return len(self.cells[0]) if self.keys else 1

    @property
    def series(self) -> pd.DataFrame:
        """A row for each series, with its keys. A single series has a row and no column."""
        return pd.DataFrame(dict(zip(self.keys, self.cells, strict=True)), range(self.n_series))

    def observations(self, frame: pd.DataFrame, X: np.ndarray, y: np.ndarray) -> Observations:
        """Return the rows of a frame and its matrix. An unknown series or step is −1."""
        steps = np.nan_to_num(self.calendar.steps(frame[self.time]), nan=-1).astype(int)
        places, codes = self.terms.T
        terms = np.where(codes < 0, X[:, places], X[:, places] == codes)
        return Observations(self.numbers(frame), steps, terms, y)

    def with_series_of(self, frame: pd.DataFrame) -> Self:
        """Return the layout with any new series of these rows after the known ones."""
        new = frame.loc[self.numbers(frame) < 0, self.keys]
        return self._with_cells(pd.concat([self.series, new]), sort=False) if len(new) else self

    def _with_cells(self, keyed: pd.DataFrame, sort: bool = True) -> Self:
        if not self.keys:
            return self
        firsts = keyed[~pd.Series(series_codes(keyed, self.keys)).duplicated().to_numpy()]
        cells = [
            own.to_numpy() if own.to_numpy().dtype.kind in "biuf" else _texts(own)
            for _, own in firsts.items()
        ]
        order = np.lexsort([pd.Series(own).rank() for own in cells[::-1]]) if sort else np.s_[:]
        return replace(self, cells=[own[order] for own in cells])

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([labels(own).fillna("") for _, own in self.series.items()])

    def numbers(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the number of each row's series, or −1 for an unknown one."""
        if not self.keys:
            return np.zeros(len(frame), dtype=int)
        pairs = zip(self.keys, self._index.levels, strict=True)
        found = [match_labels(frame[key], list(known)).fillna("") for key, known in pairs]
        return np.asarray(self._index.get_indexer(pd.MultiIndex.from_arrays(found)))


def series_codes(rows: pd.DataFrame, keys: Sequence[str]) -> np.ndarray:
    """Number the series in the order of their first rows. Without keys, all rows are one."""
    codes = group_codes(rows, keys)
    return np.zeros(len(rows), dtype=int) if codes is None else codes


def _texts(column: pd.Series) -> np.ndarray:
    return np.asarray(labels(column).fillna("").to_numpy(object))


def _distinct_share(series: np.ndarray, steps: np.ndarray) -> float:
    return len(pd.unique(series * (np.ptp(steps) + 1) + steps)) / len(steps)


def _find_keys(frame: pd.DataFrame, steps: np.ndarray, categories: Sequence[str]) -> list[str]:
    """Return the fewest categories that leave about one row at each step, chosen greedily."""
    keys: list[str] = []
    share = _distinct_share(np.zeros_like(steps), steps)
    while share < _LEAST_DISTINCT and len(keys) < min(len(categories), _MOST_FOUND_KEYS):
        codes = {c: series_codes(frame, [*keys, c]) for c in categories if c not in keys}
        ranks = {c: (_distinct_share(own, steps), -own.max()) for c, own in codes.items()}
        keys.append(max(ranks, key=ranks.__getitem__))
        share = ranks[keys[-1]][0]
    return keys


def _are_series(series: np.ndarray, steps: np.ndarray) -> bool:
    spans = pd.Series(steps).groupby(series).agg(["min", "max", "size"])
    return bool(
        steps.min() >= 0
        and _distinct_share(series, steps) >= _LEAST_DISTINCT
        and len(np.unique(steps))
        >= (_LEAST_STEPS if len(spans) < LEAST_SERIES else _LEAST_SHARED_STEPS)
        and len(steps) >= _LEAST_LENGTH * len(spans)
        and len(steps) >= _LEAST_FILLED * (spans["max"] - spans["min"] + 1).sum()
        and len(steps) >= _LEAST_OF_GRID * len(spans) * steps.max()
    )


def _terms(encoding: Encoding, others: Sequence[str]) -> tuple[np.ndarray, list[float]]:
    """Return the numbers among the other columns, and then their labels but the commonest.

    Also return what each number's 0 is encoded as.
    """
    plain = [c for c in encoding.only(others).columns if not isinstance(c, DateColumn | TextColumn)]
    places = [int(encoding.places[column.name][0]) for column in plain]
    terms = [(at, -1) for at in places if not encoding.levels[at]]
    zeros = [
        float(own.standard.apply(np.zeros(1))[0]) if isinstance(own, NumberColumn) else 0.0
        for own in plain
        if not own.levels[0]
    ]
    for at in places:
        terms += [(at, code) for code in range(1, min(encoding.levels[at] - 2, _MOST_LABELS))]
    return np.array(terms[:_MOST_TERMS], dtype=int).reshape(-1, 2), zeros[:_MOST_TERMS]
