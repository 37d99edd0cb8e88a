"""A table's usable rows, sorted into groups. A table without `by` is one group."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import Workers, threads
from steadfit.core.data.cells import as_dates, is_empty, label, labels
from steadfit.core.data.sources import FrameTable, Table
from steadfit.core.data.targets import require_weight, rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, nearest, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Observations
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.search.samples import SAMPLE_ROWS, Samples, subsample
from steadfit.formula.specification import Specification, group_name

# A chunk is long, so that threads seldom wait for Python, but its Jacobian has a bounded size.
_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 2**21
# Comparing two keys takes some 20 µs, so guessing at typos stays within a fifth of a second.
_MOST_TYPOS, _MOST_KEYS_SEARCHED = 5, 2000
_FIXED = setting("fixed")
#: What to do about a group that has fewer rows than parameters.
FEWER_PARAMETERS = "leave fewer parameters with " + setting("shared") + " or " + _FIXED + "."


@dataclass(frozen=True)
class Keys:
    """The groups' keys: a table with a row for each group, and the columns named in `by`."""

    frame: pd.DataFrame

    @classmethod
    def of(cls, table: pd.DataFrame, by: Sequence[str]) -> tuple[Self, Array]:
        """Return the groups, and each row's number among them, or −1 where a key is empty.

        Text is ordered as it first appears, which keeps A2 before A10. Other keys are sorted.
        """
        (codes, values), *others = (_factorise(table[name]) for name in by)
        if not others:
            return cls(pd.DataFrame({by[0]: values})), codes
        levels = [values, *(distinct for _, distinct in others)]
        each = pd.DataFrame(dict(enumerate([codes, *(numbers for numbers, _ in others)])))
        grouped = each[(each >= 0).all(axis=1)].groupby(list(each.columns))
        found = grouped.size().index
        columns = {name: levels[i].take(found.get_level_values(i)) for i, name in enumerate(by)}
        codes = grouped.ngroup().reindex(each.index, fill_value=-1).to_numpy()
        return cls(pd.DataFrame(columns)), codes

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def by(self) -> list[str]:
        return list(self.frame.columns)

    @cached_property
    def labels(self) -> pd.MultiIndex:
        return _as_labels(self.frame)

    def names(self, groups: Sequence[int] | Array) -> list[str]:
        """Return what these groups are called in a message or a plot."""
        parts = (map(label, column.take(groups)) for _, column in self.frame.items())
        return ["/".join(key) for key in zip(*parts, strict=True)]

    def find(self, table: pd.DataFrame) -> Array:
        """Return each row's group, or −1 for one that is not known."""
        dated = [name for name, own in self.frame.items() if own.dtype.kind == "M"]
        keys = table[self.by].assign(**{name: as_dates(table[name]) for name in dated})
        return self.labels.get_indexer(_as_labels(keys))

    def guess_keys(self, table: pd.DataFrame) -> Array:
        """Return the name of the group that each row's unknown key is probably a typo of, or "".

        Only text is guessed at, and only a few keys, as many unknown ones are new groups.
        """
        unknown, codes = self.of(table, self.by)
        is_text = any(dtype.kind == "O" for dtype in self.frame.dtypes)
        if not is_text or len(unknown) > _MOST_TYPOS or len(self) > _MOST_KEYS_SEARCHED:
            return np.full(len(table), "")
        known = self.names(range(len(self)))
        guesses = [nearest(name, known) or "" for name in unknown.names(range(len(unknown)))]
        return np.array([*guesses, ""])[codes]

    def position(self, key: Any, source: str) -> int:
        """Return the number of the group with this `key`. An error names the setting `source`."""
        wanted, names = group_name(key), self.names(range(len(self)))
        if wanted in names:
            return names.index(wanted)
        close = nearest(wanted, names)
        hint = f" Did you mean {quoted(close)}?" if close else ""
        raise SteadfitError(
            setting(source) + f" names {quoted(wanted)}, which is not a group.{hint} The groups "
            f"are {listed(names)}.",
            columns=self.by,
        )

    def to_state(self) -> dict[str, Array | list[str]]:
        return {
            name: values if (values := column.to_numpy()).dtype != object else list(labels(column))
            for name, column in self.frame.items()
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        keys = cls(pd.DataFrame(state))
        if not keys.labels.is_unique:
            raise ValueError("a group is there twice")
        return keys


def _factorise(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return each row's code, or −1 for an empty cell, and the distinct keys."""
    if column.dtype == object:
        column = labels(column)
    if isinstance(column.dtype, np.dtype):  # Keys mostly come in runs, so look up only the first.
        values = column.to_numpy()
        starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
        codes, distinct = pd.factorize(column.take(starts), sort=True)
        # Narrow codes spare a long table the time that fresh memory takes.
        codes = codes.astype(np.min_scalar_type(-len(distinct) - 1))
        return np.repeat(codes, np.diff(starts, append=len(values))), distinct
    return pd.factorize(column, sort=not isinstance(column.dtype, pd.StringDtype))


def _as_labels(frame: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([labels(column) for _, column in frame.items()])


class FitRows(NamedTuple):
    """The rows of the groups that can be fitted."""

    #: If the table is in memory, the batch's labels are positions of its rows.
    table: Table
    batch: Batch
    groups: Array  # The numbers of the batch's groups among all.
    sizes: Array  # The usable rows of every group, fitted or not.
    findings: list[Finding]
    keys: Keys | None = None
    #: The rows that a group needs, and what opens the threads or the cluster that fit the groups.
    needed: int = 1
    workers: Callable[[int | None], AbstractContextManager[Workers]] = threads
    #: Only a single fit has samples. If its table is streamed, `batch` is the large sample.
    samples: Samples | None = None

    @property
    def largest_group(self) -> Batch:
        """Return the rows of the largest group or, without groups, the search's sample of rows."""
        if self.samples:
            return self.samples.small
        return self.batch.take(self.batch.sizes.argmax(axis=0, keepdims=True))

    def samples_of(self, spec: Specification, group: int, seed: int) -> Samples:
        """Return a small subsample of a group's rows to search on, and a large one to check on."""
        if self.samples:
            return self.samples
        own = self.batch.take(np.flatnonzero(self.groups == group))
        return Samples.of_batch(subsample(own, SAMPLE_ROWS, seed), spec.curve, seed)

    def index_labels(self, labels: Array) -> list[Any]:
        """Convert row positions to the table's index labels. A streamed table's are unchanged."""
        in_memory = self.table.in_memory and len(labels)
        return (self.table.head.index[labels] if in_memory else labels).tolist()


def is_streamed(spec: Specification, n_rows: int) -> bool:
    """Return whether a table in memory is so long that it is fitted as a stream.

    The search then runs on a sample, and sums over all rows are taken chunk by chunk.
    """
    return n_rows > SAMPLE_ROWS and spec.curve.pointwise and spec.loss.streams and not spec.priors


def chunk_rows(spec: Specification) -> int:
    return min(_CHUNK_ROWS, _CHUNK_CELLS // (len(spec.start) + 1))


@contextmanager
def read_rows(inputs: FitInputs, needed: int, seed: int) -> Iterator[FitRows]:
    """Yield the usable rows, sorted into groups. A group with under `needed` rows is not fitted.

    A large table is opened as a stream, which closes when the `with` block ends.
    """
    spec, table = inputs.spec, inputs.table
    if inputs.by:
        yield _read_groups(inputs, max(needed - spec.n_stand_ins, 1))
        return
    if spec.by_group:
        cause = f"{listed(spec.by_group)} has a value for each group, so give "
        raise SteadfitError(cause + setting("by") + ".")
    if spec.is_system:
        whole = table.collect()
        table = FrameTable(spec.fill_inputs(whole, np.zeros(len(whole), np.intp)), table.named)
    if table.in_memory and not is_streamed(spec, len(table.head)):
        frame, rows = table.head, spec.prepare(table.head, by_position=True)
        findings = _count_lost_rows(inputs, frame, len(rows.y))
        _require_enough_rows(spec, len(rows.y))
        batch = _copy_as_batch(rows)
        if not spec.curve.pointwise:
            batch = batch.with_context(spec.grid(frame), np.zeros(len(frame), np.intp))
        yield _one_group(table, Samples.of_batch(batch, spec.curve, seed), findings)
        return
    prepare = partial(spec.prepare, by_position=table.in_memory)
    with table.rows(prepare, spec.n_jobs, chunk_rows(spec)) as stream:
        if table.in_memory:
            findings = _count_lost_rows(inputs, table.head, stream.n_rows)
        else:
            columns = [*spec.needed_columns, *filter(None, [spec.noise.weight])]
            findings = rows_left_out(stream.n_read, stream.n_rows, columns)
        _require_enough_rows(spec, stream.n_rows)
        if spec.loss.streams and not spec.priors:
            samples = Samples.of_rows(stream, spec.curve, seed)
        else:
            batch = Observations(*stream.sample(stream.n_rows)).batch()
            samples = Samples.of_batch(batch, spec.curve, seed)
        yield _one_group(table, samples, findings)


def _one_group(table: Table, samples: Samples, findings: list[Finding]) -> FitRows:
    groups, sizes = np.zeros(1, np.intp), np.array([samples.every_row.n_rows])
    return FitRows(table, samples.large, groups, sizes, findings, samples=samples)


def _require_enough_rows(spec: Specification, n_rows: int) -> None:
    if spec.settings.formula is not None and n_rows < len(spec.start) - spec.n_stand_ins:
        raise SteadfitError(
            f"The formula has {counted(len(spec.start), 'parameter')} to fit, but the table has "
            f"only {counted(n_rows, 'usable row')}. Give more rows, or fix some with "
            + _FIXED
            + "."
        )


def _copy_as_batch(rows: Observations, edges: Array | None = None) -> Batch:
    """Return the rows as a solver's `Batch`, copied so that edits of the table cannot change it."""
    return rows._replace(x=rows.x.copy("F"), y=rows.y.copy()).batch(edges)


def _read_groups(inputs: FitInputs, needed: int) -> FitRows:
    """Collect the columns that the fit uses in memory, and sort their rows by group."""
    spec, table, by = inputs.spec, inputs.table, inputs.by
    used = list(dict.fromkeys([*by, *spec.needed_columns, *spec.noise.columns]))
    frame = table.head if table.in_memory else table.map_parts(itemgetter(used)).collect()
    keys, codes = Keys.of(frame, by)
    if spec.settings.reference is not None:
        keys.position(spec.settings.reference, "reference")
    frame = spec.fill_inputs(frame, codes)
    batch, groups, sizes = _sort_into_groups(spec, frame, codes, len(keys), needed)
    findings = _count_lost_rows(inputs, frame, int(sizes.sum()))
    if len(groups) == 0:
        advice = "Check " + setting("by") + ", or " + FEWER_PARAMETERS
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit in each group, but no group of "
            f"{listed(by)} has more than {counted(sizes.max(), 'usable row')}. " + advice,
            columns=by,
        )
    if spec.by_group:
        batch = replace(batch, starts=_values_by_group(spec, keys)[groups])
    return FitRows(FrameTable(frame), batch, groups, sizes, findings, keys, needed, table.workers)


def _sort_into_groups(
    spec: Specification, frame: pd.DataFrame, codes: Array, count: int, needed: int
) -> tuple[Batch, Array, Array]:
    """Sort the usable rows by group, and drop the groups that have fewer than `needed` rows.

    `codes` gives each row's group among `count`, or −1. Return the batch, the numbers of the groups
    in it, and the count of usable rows in every group.
    """
    if codes.min() < 0:
        keyed = np.flatnonzero(codes >= 0)
        rows = spec.prepare(frame.take(keyed), by_position=True)
        rows = rows._replace(label=keyed[rows.label])
    else:
        rows = spec.prepare(frame, by_position=True)
    is_whole = len(rows.y) == len(codes) and not (spec.responses or spec.loss.is_life)
    row_groups = codes if is_whole else codes[rows.label]
    # Rows mostly come in runs of one group.
    runs = np.append(0, np.flatnonzero(row_groups[1:] != row_groups[:-1]) + 1)[: len(row_groups)]
    lengths = np.diff(runs, append=len(row_groups))
    sizes = np.bincount(row_groups[runs], lengths, count).astype(np.intp)
    in_order = (np.diff(row_groups[runs]) > 0).all()
    groups = np.flatnonzero(sizes >= needed)
    if not in_order or sizes[groups].sum() < len(row_groups):
        order = np.flatnonzero(sizes[row_groups] >= needed)
        small = row_groups[order].astype(np.min_scalar_type(count))  # 16 bits sort in linear time.
        rows = rows.take(order[small.argsort(kind="stable")])
    batch = _copy_as_batch(rows, np.append(0, sizes[groups].cumsum()))
    if not spec.curve.pointwise and len(groups):
        numbers = np.full(count + 1, -1)
        numbers[groups] = np.arange(len(groups))
        batch = batch.with_context(spec.grid(frame), numbers[codes])
    return batch, groups, sizes


def _values_by_group(spec: Specification, keys: Keys) -> Array:
    """Return each group's starting and fixed values (groups, p), with NaN where it has none."""
    values = np.full((len(keys), len(spec.start)), np.nan)
    for name, own in spec.by_group.items():
        index = spec.curve.parameters.index(name)
        source = "fixed" if spec.curve.given[index] else "start"
        values[[keys.position(key, source) for key in own], index] = list(own.values())
        if spec.curve.given[index] and len(lacking := np.flatnonzero(np.isnan(values[:, index]))):
            raise SteadfitError(
                _FIXED + f" gives {quoted(name)} no value for {listed(keys.names(lacking))}. Give "
                "one for every group."
            )
    return values


def _count_lost_rows(inputs: FitInputs, frame: pd.DataFrame, n_usable: int) -> list[Finding]:
    """Return a note on the rows dropped for an empty cell, or refuse a table with no usable row.

    Rows that the user left out, by a weight of zero, `fit_range` or `leave_out`, do not count. Nor
    does every empty cell, as a system's row may rightly hold only one response, or only a dose.
    """
    spec = inputs.spec
    if n_usable == len(frame) * len(spec.each):
        return []
    if not (wanted := spec.in_range(frame)).any():
        ranged = list(spec.settings.fit_range or ())
        message = "No row lies within " + setting("fit_range") + f" for {listed(ranged)}."
        raise SteadfitError(message, columns=ranged)
    wanted[inputs.emptied] = False
    empty = {name: frame[name].isna().to_numpy() for name in inputs.by}
    empty |= {name: is_empty(frame[name]) for name in spec.needed_columns}
    may_hold_only_inputs = spec.equation.processes and len(spec.curve.columns) > 1
    lost, complete, has_reading = np.zeros((3, len(frame)), bool)
    for one in spec.each:
        readings = wanted & ~empty[one.observed]
        rows_left_out(len(frame), int(readings.sum()), [one.observed])  # It refuses a count of 0.
        unread = set(spec.curve.columns) - set(one.equation.own_columns) if spec.is_system else ()
        needed = [*inputs.by, *(name for name in one.needed_columns if name not in unread)]
        has_gap = np.any([empty[name] for name in needed], axis=0)
        lost |= readings & has_gap
        complete |= readings & ~has_gap
        has_reading |= readings
    if not may_hold_only_inputs:
        lost |= wanted & ~has_reading
    for name in inputs.by:  # A row with no key is lost to its group even as a dose or an input.
        lost |= empty[name]
    columns = [name for name, cells in empty.items() if (cells & lost).any()]
    findings = rows_left_out(len(frame), int((~lost).sum()) if complete.any() else 0, columns)
    require_weight(n_usable)
    return findings
