"""Makes the rows of a forecast: each series at each later time, with the columns that are known."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.periods import Spelling
from steadfit.cascade.forecasting.calendar import Calendar, find_calendar
from steadfit.cascade.forecasting.series import series_codes
from steadfit.cascade.forecasting.time_rules import TimeRule, find_rules, is_fixed_by, time_fields
from steadfit.core.archive import State
from steadfit.core.data.cells import label, labels
from steadfit.core.data.columns import as_frame, select
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import DROP, Mention, Message, setting
from steadfit.core.novelty import match_labels
from steadfit.core.text import counted, listed, matched_names, number, printable, quoted

# A series may report this many steps late, or a week late, before it counts as ended.
_LATE_STEPS = 3
# More rows than this would not fit in memory, and are a slip in the horizon.
_MOST_ROWS = 20_000_000
# Up to so many rows a step are one, with a few duplicates.
ONE_ROW = 1.1
_LAST_YEAR = 9999


@dataclass(frozen=True)
class Future:
    """Holds what a table says of its later rows. In its own tables the `time` is a step."""

    calendar: Calendar
    spelling: Spelling
    time: str
    keys: list[str]
    target: str
    #: A row a series: its keys, the columns that never change within it, and its last time.
    series: pd.DataFrame
    #: For each series, the most steps between two of its rows.
    gaps: np.ndarray
    rules: list[TimeRule]
    #: The other columns, each with whether the table had empty cells in it.
    unknown: dict[str, bool]
    #: The rows with an empty target that come after all others.
    planned: pd.DataFrame
    #: The mean number of rows at a step of a series, where it has any.
    rows_a_step: float
    #: The columns that a model's file must not hold, such as a series' traits beside its name.
    private: list[str]

    @classmethod
    def of(cls, data: Dataset, used: Sequence[str], private: Collection[str]) -> Self | None:
        """Learn the future of the `used` columns. Return None if the times lie on no grid.

        The `private` ones name or describe a subject, or are free text.
        """
        time = str(data.time)
        calendar = find_calendar(data.frame[time])
        # A base or a constraint may have kept 202212 as a number, after which no step is 202301.
        if calendar is None or Spelling.of(data.frame[time]).has_labels:
            return None
        others = [name for name in used if name not in (time, *data.keys)]
        rows = _stepped(data.frame[[*data.keys, time, *others]], time, calendar)
        codes = series_codes(rows, data.keys)
        constant = [name for name in others if is_fixed_by(codes, rows[name])]
        rest = [name for name in others if name not in constant]
        rules = find_rules(rows[rest], rows[time].to_numpy(), calendar)
        timed = {rule.name for rule in rules}
        unknown = {name: bool(rows[name].isna().any()) for name in rest if name not in timed}
        series, gaps = _last_rows(rows[[*data.keys, time, *constant]], data.keys, time)
        roles = calendar, data.spelling, time, data.keys, data.target
        crowd = len(rows) / rows.groupby([codes, time]).ngroups
        # Rows that share a step are records, such as sales, and no plan for a series.
        hidden = [name for name in unknown if name in private or crowd > ONE_ROW]
        hidden = [*constant, *hidden] if data.keys else hidden
        future = cls(*roles, series, gaps, rules, unknown, rows[:0], crowd, hidden)
        return future.updated(data.frame[:0], data.later)

    def updated(self, seen: pd.DataFrame, later: pd.DataFrame | None) -> Self:
        """Return the future after more rows, with a target (`seen`) and without (`later`)."""
        future, columns = self, self.planned.columns
        if len(seen):
            rows = _joined([self.series, self._as_own(seen[self.series.columns])])
            series, gaps = _last_rows(rows, self.keys, self.time)
            gaps[: len(self.gaps)] = np.maximum(gaps[: len(self.gaps)], self.gaps)
            future = replace(self, series=series, gaps=gaps)
        more = [] if later is None else [self._as_own(later[columns])]
        planned = _joined([self.planned, *more])
        planned = planned.drop_duplicates([*self.keys, self.time], keep="last")
        return replace(future, planned=planned[planned[self.time] > future.last_step])

    @property
    def last_step(self) -> int:
        return int(self.series[self.time].max())

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.planned, *self.unknown]))

    def _as_own(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return rows with steps for times, and with known series spelt as they were."""
        rows = _stepped(frame, self.time, self.calendar)
        for key in {*self.keys} & {*rows}:
            matched = match_labels(rows[key], list(labels(self.series[key]).dropna().unique()))
            if (differs := matched.notna() & (matched != labels(rows[key]))).any():
                rows[key] = rows[key].astype(object).mask(differs, matched)
        return rows

    def read(self, table: Any) -> pd.DataFrame:
        """Return those columns of a user's table that are the model's, under the model's names."""
        frame = as_frame(table)
        names = list(matched_names([*self.columns, self.target], frame.columns))
        if not {*names} - {self.target}:
            fault = f"The table has none of the model's columns, which are {listed(self.columns)}."
            raise SteadfitError(fault)
        return self.spelling.with_dates(select(frame, names), self.time)

    def rows(
        self, horizon: int, given: pd.DataFrame | None, needed: Collection[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the rows of the next `horizon` steps, and the last row of each series that ended.

        `given` has later values of some columns, for whichever of the keys and the time it has.
        Of the unknown columns, a known series takes only the `needed` ones.
        """
        plans = [self.planned] + ([] if given is None else [self._as_own(given)])
        series, ended = self._live_series(plans)
        if len(series) * horizon > _MOST_ROWS:
            fault = f" asks for {len(series) * horizon:,} rows, and the most is {_MOST_ROWS:,}."
            raise SteadfitError(setting("horizon") + fault)
        if self.calendar.has_dates and self.calendar.year_at(self.last_step + horizon) > _LAST_YEAR:
            raise SteadfitError(setting("horizon") + f" reaches beyond the year {_LAST_YEAR}.")
        steps = np.tile(self.last_step + np.arange(1.0, horizon + 1), len(series))
        rows = series.loc[places := series.index.repeat(horizon)].reset_index(drop=True)
        rows = rows.assign(**{self.time: steps}, **dict.fromkeys(self.unknown, np.nan))
        known = {name: (places < len(self.series)) & (name not in needed) for name in self.unknown}
        fields = time_fields(self.calendar, steps) if self.rules else {}
        for rule in self.rules:
            rows[rule.name], known[rule.name] = rule.apply(fields)
        for plan in filter(len, plans):
            self._fill(rows, known, plan)
        if missing := [name for name, own in known.items() if not own.all()]:
            raise self._unknown_future(missing, rows[~known[missing[0]]], len(rows))
        return self._dated(rows.infer_objects()), self._dated(ended)

    def _live_series(self, plans: list[pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Split the series into those that go on and those that ended. Any in a plan goes on."""
        named = [plan for plan in plans if {*self.keys} <= {*plan}] if self.keys else []
        every = _joined([self.series, *named])[self.series.columns]
        codes = series_codes(every, self.keys)
        series = every.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
        week = self.calendar.seasons[-2:-1]
        patience = np.maximum(self.gaps, max(_LATE_STEPS, *week, 0))
        is_live = np.isin(series.index, codes[len(self.series) :])
        is_live[: len(self.series)] |= self.last_step - self.series[self.time] <= patience
        return series[is_live], series[~is_live]

    def _fill(self, rows: pd.DataFrame, known: dict[str, np.ndarray], plan: pd.DataFrame) -> None:
        """Write the cells of a plan into the `rows` that it is about, and mark them as `known`."""
        on = [name for name in (*self.keys, self.time) if name in plan]
        names = [name for name in self.columns if name in plan and name not in on]
        plan = plan[[*on, *names]].drop_duplicates()
        theirs, ours = np.split(series_codes(_joined([plan[on], rows[on]]), on), [len(plan)])
        if len(np.unique(theirs)) < len(theirs):
            lacking = [name for name in (*self.keys, self.time) if name not in on]
            raise SteadfitError(
                setting("future") + f" gives several values of {listed(names, last='or')} for one "
                f"series and {self.calendar.step_name}. "
                + (f"Add {listed(lacking)} to it." if lacking else "Keep one row for each.")
            )
        places = pd.Index(theirs).get_indexer(ours)
        for name in names:
            cells = plan[name].to_numpy()[places]
            found = (places >= 0) & (pd.notna(cells) | self.unknown.get(name, False))
            rows[name] = pd.Series(cells).where(found, rows.get(name))
            if name in known:
                known[name] |= found

    def _unknown_future(self, names: list[str], rows: pd.DataFrame, total: int) -> SteadfitError:
        first = self._dated(rows[:1])
        place = f"{self.time} {time_texts(self.spelling.write(first[self.time]))[0]}"
        place += f" of {series_names(first, self.keys)[0]}" if self.keys else ""
        where = f" ({quoted(names[0])} is first missing for {place})" * (len(rows) < total)
        needs = f"The forecast needs the future values of {listed(names, most=20)}{where}. "
        if {*names}.isdisjoint(self.planned):
            fault = "A model's file does not hold them, as they may be private. Give them with "
            return SteadfitError(needs + fault + setting("future") + ".", columns=names)
        if self.rows_a_step > ONE_ROW:
            needs += "If one of them tells series apart, add it to " + setting("group") + ". "
        return SteadfitError(
            needs + f"Give their values in later rows of the table, with {quoted(self.target)} "
            "empty, or in a table of their own ("
            + setting("future")
            + "). If they are not known in advance, fit without them ("
            + Message(Mention("drop", names, DROP))
            + ").",
            columns=names,
        )

    def warnings(self, ended: pd.DataFrame) -> Iterator[Finding]:
        """Yield warnings of rows that share a step, and of the series that `rows` left out."""
        if self.rows_a_step > ONE_ROW:
            step, target = self.calendar.step_name, quoted(self.target)
            message: str = (
                f"The table has about {number(self.rows_a_step, 2)} rows for each {step}"
                f"{' of a series' * bool(self.keys)}, so the forecast is of one row's {target}, "
                f"and not of their total. For totals, sum the rows of each {step} first. If a "
                "column tells them apart, add it to " + setting("group") + "."
            )
            yield warning("rows_share_a_step", message, columns=[self.time])
        if ended.empty:
            return
        pairs = series_names(ended, self.keys), time_texts(self.spelling.write(ended[self.time]))
        lasts = [f"{name} (last in {time})" for name, time in zip(*pairs, strict=True)]
        message = (
            f"No forecast was made for {counted(len(ended), 'series', 'series')} that ended before "
            f"the table does: {listed(lasts, 5, quote=False)}. "
            f"To forecast such a series, give it a later row with {quoted(self.target)} empty. If "
            "its missing rows mean zero, add them."
        )
        yield warning("series_ended", message, columns=self.keys)

    def _dated(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{self.time: self.calendar.times(rows[self.time]).array})

    def to_state(self) -> State:
        """Return the state without the `private` columns, which so become unknown."""
        state: State = dict(vars(self), rules=[asdict(rule) for rule in self.rules])
        state["unknown"] = dict.fromkeys(self.private, True) | self.unknown
        for name in ("series", "planned"):
            kept = state[name].drop(columns=self.private, errors="ignore")
            state[name] = {key: column.to_numpy() for key, column in kept.items()}
        return state | {"calendar": asdict(self.calendar), "spelling": asdict(self.spelling)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        parts: State = {name: pd.DataFrame(state[name]) for name in ("series", "planned")}
        parts["rules"] = [TimeRule(**rule) for rule in state["rules"]]
        parts["calendar"] = Calendar(**state["calendar"])
        parts["spelling"] = Spelling(**state["spelling"])
        return cls(**state | parts)


def series_names(rows: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Return the name of each row's series, such as "north / tea"."""
    cells = rows[list(keys)].astype(object).fillna("(empty)").to_numpy()
    return [printable(" / ".join(map(label, own))) for own in cells]


def time_texts(times: pd.Series) -> list[str]:
    """Return the times as text, with no time of day if none of them has one."""
    return list((times.round(3) if times.dtype.kind == "f" else times).astype(str))


def _stepped(frame: pd.DataFrame, time: str, calendar: Calendar) -> pd.DataFrame:
    """Return the rows with steps for times, and with cells of the types that a file can hold."""
    plain = {name: _plain_cells(column) for name, column in frame.items() if name != time}
    return pd.DataFrame(plain | ({time: calendar.steps(frame[time])} if time in frame else {}))


def _plain_cells(column: pd.Series) -> np.ndarray:
    cells = column.to_numpy()
    if cells.dtype.kind != "O":
        return cells
    codes, distinct = pd.factorize(column)
    plain = [own if isinstance(own, str | Real | np.bool_) else str(own) for own in distinct]
    return np.array([*plain, None], dtype=object)[codes]


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Stack tables. One with no rows would only spoil the columns' types."""
    return pd.concat([own for own in tables if len(own.index)] or tables[:1], ignore_index=True)


def _last_rows(rows: pd.DataFrame, keys: list[str], time: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return each series' latest row and its longest gap, in the order of their first rows."""
    codes = series_codes(rows, keys)
    order = np.lexsort((rows[time], codes))
    by_series = rows[time].iloc[order].reset_index(drop=True).groupby(codes[order])
    gaps = by_series.diff().fillna(0).groupby(codes[order]).max().to_numpy(copy=True)
    return rows.iloc[order[by_series.tail(1).index]].reset_index(drop=True), gaps
