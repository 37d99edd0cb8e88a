"""Turns the arguments of `fit` into the training rows and their cross-validation folds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import psutil
from pandas.api import types
from scipy.sparse import issparse

from steadfit.cascade.data.dates import days, hours, is_date, is_time_of_day, zone_of
from steadfit.cascade.data.folds import (
    N_FOLDS,
    Fold,
    given_folds,
    held_out_rows,
    make_folds,
    require_usable,
)
from steadfit.cascade.data.periods import Spelling
from steadfit.cascade.data.words import text_size
from steadfit.cascade.settings import LEAST_ROWS, CascadeSettings, as_list
from steadfit.core.compute.threads import thread_count
from steadfit.core.data.cells import MOST_CODES, is_coded, labels, numbers, refuse_if_ambiguous
from steadfit.core.data.chunks import sample_indices
from steadfit.core.data.columns import find_column
from steadfit.core.data.dependence import WholeTable
from steadfit.core.data.inputs import with_role
from steadfit.core.data.origin import cell_at, place
from steadfit.core.data.sources import Table
from steadfit.core.data.spelling import merge_classes
from steadfit.core.data.targets import NO_TARGET, require_weight, rows_left_out, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import WHERE, setting
from steadfit.core.model import Model
from steadfit.core.novelty import match_labels
from steadfit.core.text import counted, listed, quoted

# These peaks were measured. A cell is held as read and as encoded, and each thread copies a fold.
_BYTES_A_CELL, _BYTES_A_CELL_AND_THREAD, _BYTES_A_ROW = 24, 10, 700
# One second of a time limit can bin and boost so many cells. More would leave no time to learn.
_CELLS_A_SECOND, _LEAST_TIMED_ROWS = 500_000, 5_000
# A character of free text costs about one cell. Counted as three, words take a third of the time.
_CELLS_A_CHARACTER, _LEAST_TIMED_TEXTS = 3, 1_000
# With more cells a second than this, the time is better spent on two folds, if they are large.
_CELLS_A_SECOND_FOR_ALL_FOLDS, _ROWS_FOR_TWO_FOLDS = 100_000, 1_000
# From this many rows on, a "fast" fit takes two folds: nearly as good, at a quarter of the cost.
_ROWS_FOR_HALVES = 100_000
# Forecast errors are autocorrelated, so only this many stretches of time count as independent.
_TIME_BLOCKS = 30


# Boosting grows a tree for each class in every round.
MAX_CLASSES = 100


@dataclass(frozen=True)
class Dataset:
    """Holds a fit's training rows and folds. `kept` has the rows' positions in the user's table."""

    frame: pd.DataFrame
    named: bool
    target: str
    y: np.ndarray
    weights: np.ndarray | None
    categorical: list[str]
    #: The columns that together name each row's group or series, and that group's number.
    keys: list[str]
    groups: np.ndarray | None
    time: str | None
    times: np.ndarray | None
    folds: list[Fold]
    kept: np.ndarray
    n_given: int
    findings: list[Finding]
    #: How the folds were made, in words.
    validation: str
    #: The class labels, if the target is classes. `y` then holds positions in this array.
    classes: np.ndarray | None
    #: The column to which the target is in proportion.
    exposure: str | None
    #: 1 or −1 for each column with which the prediction may only rise or only fall.
    monotone: dict[str, int]
    #: Every row of the user's table, if the base reads doses or inputs from other rows.
    whole: WholeTable | None = None
    #: How the user writes times. In `frame`, labels of periods have become dates.
    spelling: Spelling = field(default_factory=Spelling)
    #: With a time, the rows that have no target and come after all that have one.
    later: pd.DataFrame | None = None

    @property
    def group(self) -> str | None:
        """The column that names the groups, if one column does."""
        return self.keys[0] if len(self.keys) == 1 else None

    @property
    def exposures(self) -> np.ndarray | None:
        return numbers(self.frame[self.exposure]) if self.exposure else None


def dense(X: Any) -> Any:
    """Return a sparse matrix as an array if memory allows, and any other table as it is."""
    if not issparse(X):
        return X
    needed, free = math.prod(X.shape) * _BYTES_A_CELL, psutil.virtual_memory().available
    if needed > free:
        raise SteadfitError(
            f"A cascade fills in the zeros of a sparse matrix, for which this one needs about "
            f"{needed / 2**30:.3g} GiB, and {free / 2**30:.3g} GiB are free. Give fewer rows, or "
            "give categories as text, without encoding them."
        )
    return X.toarray()


def read_dataset(
    table: Table, y: Any, sample_weight: Any, groups: Any, settings: CascadeSettings
) -> Dataset:
    """Return the usable rows and their folds. Target, weights and groups are names or arrays."""
    if y is None:
        raise SteadfitError(NO_TARGET)
    if groups is not None and settings.group is not None:
        raise SteadfitError(
            "Give either " + setting("group") + " or " + setting("groups") + ", not both."
        )
    table, target = with_role(table, y, "y")
    table, weight = with_role(table, sample_weight, "sample_weight")
    table, given_group = with_role(table, groups, "groups")
    assert target is not None
    inputs = table.head.drop(columns=list(filter(None, {target, weight, given_group})))
    for name in (settings.time, *as_list(settings.group)):
        if name is not None and name in table.head.index.names and name not in inputs:
            fault = "is in the table's index. Make it a column, with `reset_index()`."
            raise SteadfitError(f"{quoted(name)} {fault}")
    if inputs.shape[1] == 0:
        raise SteadfitError(f"The table has {quoted(target)}, but no column to predict it from.")
    resolve = partial(_resolve_column, inputs)
    keys = list(dict.fromkeys(resolve(name, "group") for name in as_list(settings.group)))
    time = settings.time and resolve(settings.time, "time")
    exposure = settings.exposure and resolve(settings.exposure, "exposure")
    categorical = [resolve(name, "categorical") for name in as_list(settings.categorical)]
    monotone = {resolve(name, "monotone"): way for name, way in settings.directions.items()}
    others = {exposure: "the exposure"} | dict.fromkeys(keys, "a group")
    if time and (other := "categorical" if time in categorical else others.get(time)):
        raise SteadfitError(f"{quoted(time)} cannot be both the time and {other}.", columns=[time])

    frame, positions, findings = _load_rows(table, settings)
    spelling = Spelling.of(frame[time]) if time else Spelling()
    if spelling.has_labels and spelling.dtype and (settings.base is not None or time in monotone):
        spelling = Spelling()  # These need the numbers themselves.
    frame = spelling.with_dates(frame, time)
    roles = (time, *keys, exposure, *categorical)
    coded = [n for n in inputs if n not in roles and is_coded(frame[n])]
    findings += [_coded_note(frame[name]) for name in coded]
    of_classes = settings.classifies
    present = is_labelled(frame[target]) if of_classes else ~np.isnan(numbers(frame[target]))
    times = times_of(frame[time]) if time else None
    is_later = np.zeros(len(frame), dtype=bool)
    if times is not None and (present & ~np.isnan(times)).any():
        is_later = times > np.nanmax(times[present])
    later = frame[is_later] if time else None
    for needed in (times, numbers(frame[exposure]) if exposure else None):
        present = present if needed is None else present & ~np.isnan(needed)
    required = [target, *filter(None, [time, exposure])]
    findings += rows_left_out(len(frame) - is_later.sum(), present.sum(), required)
    rows, weights, more = _weighted_rows(frame, np.flatnonzero(present), weight)
    if len(rows) < LEAST_ROWS:
        raise SteadfitError(
            f"There are too few rows: a cascade needs at least {LEAST_ROWS} with a target, but got "
            f"{counted(len(rows), 'row')} (n_samples={len(rows)}). "
            + ("Each class needs several." if of_classes else "Try a formula.")
        )
    if len(rows) < len(frame):
        frame, times = frame.iloc[rows], None if times is None else times[rows]
    answers, merged = merge_classes(frame[target]) if of_classes else (frame[target], [])
    values, classes = class_codes(answers) if of_classes else (numbers(answers), None)
    if exposure:
        require_all(frame[exposure], numbers(frame[exposure]) > 0, "An exposure is above zero")
    kept = positions[rows]
    codes = group_codes(frame, [given_group] if given_group else keys)
    if settings.has_own_folds:
        folds = require_usable(given_folds(settings.cv, values, codes, kept, table.n_rows))
    else:
        folds = choose_folds(settings, values, codes, times, frame.size)
    how = "at random" if codes is None else f"by {' and '.join(keys) or 'group'}"
    how = f"forward in {time}" if time else how
    needs_all = isinstance(settings.base, Model) and settings.base.row_dependence_in(inputs, target)
    return Dataset(
        frame[inputs.columns],
        table.named,
        target,
        values,
        weights,
        categorical + coded,
        keys,
        codes,
        time,
        times,
        folds,
        kept,
        table.n_rows,
        findings + more + merged,
        f"{counted(len(folds), 'fold')}, {'as given' if settings.has_own_folds else how}",
        classes,
        exposure,
        monotone,
        whole=WholeTable(table.collect()[inputs.columns], kept) if needs_all else None,
        spelling=spelling,
        later=later,
    )


def group_codes(frame: pd.DataFrame, keys: Sequence[str]) -> np.ndarray | None:
    """Number the groups that the columns `keys` tell apart, in the order of their first rows."""
    codes = None
    for key in keys:
        own, distinct = pd.factorize(labels(frame[key]), use_na_sentinel=False)
        codes = own if codes is None else pd.factorize(codes * len(distinct) + own)[0]
    return codes


def require_all(column: pd.Series, allowed: np.ndarray, rule: str) -> None:
    """Raise an error that states the `rule` and names the first cell that is not `allowed`."""
    if not allowed.all():
        row = int(allowed.argmin())
        at = column.index[row]
        fault = f", but {quoted(column.name)} is {column.iloc[row]} at {place(column, at)}."
        message = rule + fault + " Correct it, or leave such rows out (" + WHERE + ")."
        cell = cell_at(column, at, column.name)
        raise SteadfitError(message, rows=column.index[~allowed], cell=cell)


def independent_units(data: Dataset) -> np.ndarray:
    """Group the held-out rows for clustered standard errors: by time block, group, or singly."""
    rows = held_out_rows(data.folds)
    if data.times is not None:
        rank = np.unique(data.times[rows], return_inverse=True)[1]
        return rank * _TIME_BLOCKS // (rank.max() + 1)
    return rows if data.groups is None else data.groups[rows]


def _resolve_column(inputs: pd.DataFrame, name: Any, role: str) -> str:
    """Return the column that the setting `role` gives by its name or its position."""
    if isinstance(name, Integral) and 0 <= int(name) < inputs.shape[1]:
        return str(inputs.columns[name])
    return find_column(name, inputs, setting(role))


def _coded_note(column: pd.Series) -> Finding:
    return note(
        "codes_as_category",
        f"{quoted(column.name)} mixes words and a few whole numbers "
        f"({listed(sorted(labels(column).dropna().unique()), most=MOST_CODES)}), so it was taken "
        "as a category. If a word marks an empty cell, name it with " + setting("missing") + ".",
        columns=[column.name],
    )


def times_of(column: pd.Series) -> np.ndarray:
    """Return dates as days, times of day as hours, and numbers as they are."""
    if is_date(column):
        return days(column, zone_of(column))
    return hours(column) if is_time_of_day(column) else numbers(column)


def _load_rows(
    table: Table, settings: CascadeSettings
) -> tuple[pd.DataFrame, np.ndarray, list[Finding]]:
    """Return all rows or a sample of them, their positions in the table, and any note."""
    n_rows, width = table.n_rows, table.head.shape[1]
    limit, cause = settings.sample or n_rows, "as " + setting("sample") + " asks"
    if settings.time_limit is not None:
        text = _CELLS_A_CHARACTER * text_size(table.head)
        least = _LEAST_TIMED_TEXTS if text else _LEAST_TIMED_ROWS
        in_time = max(int(settings.time_limit * _CELLS_A_SECOND / (width + text)), least)
        if in_time < limit:
            limit, cause = in_time, "as " + setting("time_limit") + " leaves no time for more"
    _require_memory(min(limit, n_rows), width, thread_count(settings.n_jobs))
    if n_rows <= limit:
        return table.collect(), np.arange(n_rows), []
    message = f"Used {limit:,} of {n_rows:,} rows, drawn at random, " + cause + "."
    positions = sample_indices(n_rows, limit, settings.seed)
    return table.sample(limit, settings.seed), positions, [note("rows_sampled", message)]


def _require_memory(n_rows: int, width: int, n_threads: int) -> None:
    per_row = _BYTES_A_ROW + width * (_BYTES_A_CELL + _BYTES_A_CELL_AND_THREAD * n_threads)
    needed, free = n_rows * per_row, psutil.virtual_memory().available
    if needed > free:
        fitting = round(float(f"{0.8 * free / per_row:.2g}"))
        raise SteadfitError(
            f"A cascade trains in memory. {counted(n_rows, 'row')} of {counted(width, 'column')} "
            f"need about {needed / 2**30:.3g} GiB, and {free / 2**30:.3g} GiB are free. Train on "
            "a random sample with " + setting("sample", fitting) + "."
        )


def _weighted_rows(
    frame: pd.DataFrame, rows: np.ndarray, column: str | None
) -> tuple[np.ndarray, np.ndarray | None, list[Finding]]:
    """Return the `rows` that have a positive weight, their weights, and a note on any others."""
    if column is None:
        return rows, None, []
    weights = weights_of(frame[column].iloc[rows])
    require_weight(weights.max())
    if (positive := weights > 0).all():
        return rows, weights, []
    left_out = f"Left out {counted(int((~positive).sum()), 'row')} with a weight of zero."
    found = note("zero_weights", left_out, columns=[column], rows=frame.index[rows[~positive]])
    return rows[positive], weights[positive], [found]


def choose_folds(
    settings: CascadeSettings, y: np.ndarray, groups: Any, times: Any, n_cells: int
) -> list[Fold]:
    """Return the number of folds in `cv`, or else five, or two if rows are many or time short."""
    halves = settings.effort == "fast" and times is None and len(y) >= _ROWS_FOR_HALVES
    n_folds = (2 if halves else N_FOLDS) if settings.cv is None else settings.cv
    classes = y if settings.classifies else None
    folds = require_usable(
        make_folds(len(y), n_folds, groups=groups, times=times, classes=classes, seed=settings.seed)
    )
    tight = n_cells > (settings.time_limit or math.inf) * _CELLS_A_SECOND_FOR_ALL_FOLDS
    enough_rows = len(folds[-1].test) >= _ROWS_FOR_TWO_FOLDS
    return folds[-2:] if settings.cv is None and tight and enough_rows else folds


def is_labelled(column: pd.Series) -> np.ndarray:
    return np.asarray(labels(column).str.strip().fillna("") != "")


def codes_among(column: pd.Series, classes: np.ndarray) -> np.ndarray:
    """Return each row's position among the known classes, or −1."""
    names = labels(pd.Series(classes)).tolist()
    return np.asarray(pd.Index(names, dtype="str").get_indexer(match_labels(column, names)))


def class_costs(costs: Mapping[Any, float], data: Dataset) -> np.ndarray:
    """Return the cost of missing each class, which is 1 for a class that `costs` does not name."""
    classes = np.asarray(data.classes)
    by_class = np.ones(len(classes))
    for name, cost in costs.items():
        if (code := codes_among(pd.Series([name]), classes)[0]) < 0:
            raise SteadfitError(
                setting("costs") + f" names {quoted(name)}, but the classes of "
                f"{quoted(data.target)} are {listed(labels(pd.Series(classes)))}.",
                columns=[data.target],
            )
        by_class[code] = cost
    return by_class


def class_codes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class as a number, and the classes in order. No cell may be empty."""
    refuse_if_ambiguous(column)
    name = quoted(column.name)
    values = pd.Series(np.asarray(column, dtype=object)).infer_objects()
    fractional = values.dtype.kind in "fc" and (numbers(column) % 1).any()
    if values.dtype.kind not in "biuf" and types.infer_dtype(values) != "string":
        values = labels(values)
    classes, codes = np.unique(values.to_numpy(), return_inverse=True)
    if fractional and len(classes) > 2:
        fault = f"Unknown label type: {name} is continuous, and not a set of classes"
        raise SteadfitError(f"{fault}. Predict it as a number.", columns=[column.name])
    if len(classes) < 2:
        fault = f"{name} has only one class, {quoted(str(classes[0]))}"
        raise SteadfitError(f"{fault}, so there is nothing to tell apart.", columns=[column.name])
    if len(classes) > MAX_CLASSES:
        fault = f"{name} has {len(classes):,} different values, and the limit is {MAX_CLASSES}"
        advice = "Merge the rare ones, or choose another target."
        raise SteadfitError(f"{fault} classes. {advice}", columns=[column.name])
    return codes.astype(float), classes
