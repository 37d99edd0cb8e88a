"""Finds the repeated subjects and the dates in a table, which make random folds flatter a score.

A column is a candidate by its name and its pattern of values. A quick model then shows whether it
matters, so a table with no candidate costs no training. If a time limit leaves no time for that
model, the candidate counts: a score that is too cautious does less harm than one that flatters.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.encoding import DateColumn, Encoding, MixedColumn, NumberColumn
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.folds import FORWARD_FOLDS, LEAST_TIMES, N_FOLDS, Fold, make_folds
from steadfit.cascade.data.repeats import Repeats
from steadfit.cascade.data.words import TextColumn
from steadfit.cascade.data.years import YearColumn
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.cascade.training.neighbours import SERIAL, blocking_cost, lag_one_autocorrelation
from steadfit.cascade.training.offsets import PROBE, PROBE_FOLDS, PROBE_ROWS
from steadfit.core.data.cells import kind_of, numbers

LEAST_ROWS = 60
# Dependence that adds a smaller share to the loss changes the RMSE by 4%, which the luck of the
# folds does too. It must also pass a test, in standard errors or as a probability.
_LEAST_SHARE, _LEAST_Z, _MOST_P = 0.08, 2.5, 1e-3
_MOST_TRIED = 2

_SUBJECTS = "subject|subj|patient|participant|person|individual|customer|client|user"
_KEY_NAME = re.compile(rf"(?i:(^|[\s_.-])(id|({_SUBJECTS})(id)?)$|^id[\s_.-])|[a-z]I[dD]$")
_OCCASION_NAME = re.compile(
    r"(?i)(^|[\s_.-])(t|time|hour|day|week|month|quarter|year|yr|date|period|age|visit|occasion"
    r"|wave|session|trial)s?($|[\s_.-])"
)
# A key has at least this many values, and this many rows for each.
LEAST_SUBJECTS, _LEAST_REPEATS = 10, 1.5
# Without a telling name or a panel's layout, a key determines this many other columns. A column
# that differs from its commonest value in fewer than `_VARIED` of the rows is fixed by any key.
_FIXED_COLUMNS, _VARIED = 2, 0.05
# So many labels name things more often than kinds, and count as one such column.
_MANY_LABELS = 100
# In a panel no subject has an occasion twice. That tells something if chance would give this many
# such pairs, and nearly none occurs.
_PAIRS_BY_CHANCE, _PAIRS_IN_A_PANEL = 10, 0.02
# Keys usually stand among the first columns. A large table's sample has at least so many subjects.
_KEY_COLUMNS, _SAMPLED_SUBJECTS = 100, 100

_YEAR_NAME = re.compile(r"(?i)year|yr|date")
_STEP_NAME = re.compile(r"(?i)day|week|month|quarter|period")
# A count of steps with more values than this is no weekday, day of the month or week of the year.
_LONGEST_CYCLE = 53
_CALENDAR_YEARS = (1600, 2100)
# Chance alone gives a column a few percent of the importance.
_IDLE_SHARE = 0.05


class Dependence(NamedTuple):
    """Names a column, and the share of a quick model's loss that random folds would hide."""

    column: str
    share: float = 0.0  # If it was not measured.


def find_subject(
    data: Dataset, encoding: Encoding, problem: LearningProblem, resources: Resources
) -> Dependence | None:
    """Return the column that tells which rows belong to one subject, such as a patient, if any.

    It counts if the errors of a new subject's rows resemble each other, as a model that knew the
    subject would remove that part.
    """
    keys = sorted(_candidate_keys(data, encoding, problem), key=lambda key: -key[0])
    for _, name, rows, subjects in keys[:_MOST_TRIED]:
        trial = problem.part(rows, make_folds(len(rows), PROBE_FOLDS, groups=subjects))
        trial = replace(trial, units=subjects[trial.held_out])
        is_label = bool(_KEY_NAME.search(name)) or name in encoding.categories
        if is_label and name in encoding.places:  # Subjects may be numbered by their outcome.
            trial = trial.without(encoding.places[name])
        if (predicted := _probe(trial, resources)) is None:
            return Dependence(name) if is_label else None
        share, p_value = _intraclass_correlation(
            trial.remainder - predicted, subjects[trial.held_out]
        )
        if share < _LEAST_SHARE or p_value > _MOST_P:
            continue
        if is_label or not _is_measurement(name, encoding, trial, predicted, resources):
            return Dependence(name, share)
    return None


def find_needed_label(
    encoding: Encoding, problem: LearningProblem, resources: Resources
) -> Dependence | None:
    """Return the subjects' label if it predicts more than their traits do, as it does where they
    are alike on average, but each has a slope of its own."""
    if not ((repeats := problem.repeats) and repeats.label):
        return None
    rows = rows_of_some_subjects(repeats.subjects, problem.seed)
    trial = problem.part(rows, make_folds(len(rows), PROBE_FOLDS, seed=problem.seed))
    without, labelled = (_probe(own, resources) for own in (trial.without(repeats.label), trial))
    if without is None or labelled is None:
        return None
    gain = trial.gain(trial.errors(without), trial.errors(labelled))
    name = encoding.names_at(repeats.label)[0]
    return Dependence(name, gain.share) if gain.is_significant(_LEAST_SHARE, _LEAST_Z) else None


def find_batches(
    data: Dataset, encoding: Encoding, problem: LearningProblem, resources: Resources
) -> Dependence | None:
    """Return a column that divides the table into runs of rows, if neighbouring rows are so alike
    that random folds flatter the score. Such runs, as of batches or seasons, count as subjects."""
    if lag_one_autocorrelation(problem.y) < SERIAL:
        return None
    runs = {}
    for name in encoding.names[:_KEY_COLUMNS]:
        if name in data.monotone or _OCCASION_NAME.search(name):
            continue
        own = _repeated_labels(data.frame[name], fractions=False, least=N_FOLDS)
        if own is None or (np.diff(own) < 0).any():
            continue
        # Unless neighbours are alike within its runs too, the table is merely sorted by it.
        if lag_one_autocorrelation(_less_own_mean(problem.y, own)) >= SERIAL:
            runs[name] = own
    if not (runs and (cost := blocking_cost(problem, resources))):
        return None
    name = max(runs, key=lambda name: runs[name].max())
    rows = sample_positions(len(problem.y), PROBE_ROWS, problem.seed)
    trial = problem.part(rows, make_folds(len(rows), PROBE_FOLDS, groups=runs[name][rows]))
    if name not in encoding.categories:
        predicted = _probe(trial, resources)
        if predicted is None or _is_measurement(name, encoding, trial, predicted, resources):
            return None
    return Dependence(name, 1 - (1 + cost) ** -2)


def known_subjects(data: Dataset, name: str | None) -> np.ndarray | None:
    """Return each row's subject by the column `name`, or else by the groups if they are many."""
    if name:
        return subject_numbers(data.frame[name])
    return None if data.groups is None or data.groups.max() + 1 < LEAST_SUBJECTS else data.groups


def find_repeats(
    data: Dataset, encoding: Encoding, problem: LearningProblem, name: str | None
) -> Repeats:
    """Return which rows are copies or one subject's, whether or not that matters to the target.

    A table without its column of subjects may show them by a measurement that each one keeps.
    """
    if known_subjects(data, name) is None:
        keys = _candidate_keys(data, encoding, problem, fractions=True)
        name = max(keys, key=lambda key: key[0], default=(0, None))[1]
    own = name or data.group or ""
    is_label = own in encoding.categories or (own in encoding.places and _KEY_NAME.search(own))
    X = problem.X.copy() if problem.text_scores else problem.X
    for text in (column.name for column in encoding.columns if isinstance(column, TextColumn)):
        # Its scores are cross-fitted, and so differ between copies.
        X[:, encoding.places[text]] = pd.factorize(data.frame[text])[0][:, None]
    label: Any = encoding.places[own] if is_label else []
    return Repeats.of(X, known_subjects(data, name), label, problem.levels)


def _candidate_keys(
    data: Dataset, encoding: Encoding, problem: LearningProblem, fractions: bool = False
) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
    """Yield each likely key's evidence and name, a sample of rows, and their subjects' numbers."""
    names = encoding.names[:_KEY_COLUMNS]
    places = [encoding.places[name][0] for name in names]
    dates = {column.name for column in encoding.columns if isinstance(column, DateColumn)}
    timing = [name in dates or bool(_OCCASION_NAME.search(name)) for name in names]
    worded = [own.name for own in encoding.columns if isinstance(own, TextColumn | MixedColumn)]
    excluded = {*data.monotone, data.exposure, *np.compress(timing, names)}
    excluded |= {name for name in worded if not _KEY_NAME.search(name)}
    for name in data.frame.columns[:_KEY_COLUMNS]:
        if name in excluded or (subjects := _repeated_labels(data.frame[name], fractions)) is None:
            continue
        rows = rows_of_some_subjects(subjects, problem.seed)
        _, first, subjects = np.unique(subjects[rows], return_index=True, return_inverse=True)
        X = np.nan_to_num(problem.X[np.ix_(rows, places)], nan=np.inf)
        others = np.not_equal(names, name) & (X[first[subjects]] == X).all(axis=0)
        if data.frame[name].dtype.kind in "iuf":  # Its square or logarithm makes it no key.
            ordered = X[first[np.argsort(numbers(data.frame[name].iloc[rows[first]]))]]
            rises, falls = ordered[1:] > ordered[:-1], ordered[1:] < ordered[:-1]
            others &= ~(rises.all(axis=0) | falls.all(axis=0))
        varied = (np.mean(own != np.sort(own)[len(own) // 2]) for own in X.T[others])
        evidence = sum(int(share > _VARIED) for share in varied)
        evidence += name in encoding.categories and len(first) >= _MANY_LABELS
        evidence += _FIXED_COLUMNS * bool(_KEY_NAME.search(name))
        evidence += _FIXED_COLUMNS * any(_is_panel(subjects, own) for own in X.T[timing])
        if evidence >= _FIXED_COLUMNS:
            yield evidence, name, rows, subjects


def _repeated_labels(
    column: pd.Series, fractions: bool, least: int = LEAST_SUBJECTS
) -> np.ndarray | None:
    """Return each row's subject, if the column holds many labels or numbers that repeat."""
    first = column.iloc[:PROBE_ROWS]
    if (
        first.dtype.kind == "f"
        and (first.dropna() % 1 != 0).any()
        and (not fractions or first.is_unique)
    ):
        return None
    subjects = subject_numbers(column)
    repeats = least <= subjects.max() + 1 <= len(subjects) / _LEAST_REPEATS
    return subjects if repeats and kind_of(first) in ("number", "text") else None


def subject_numbers(column: pd.Series) -> np.ndarray:
    """Return a number for each row's subject. A row with an empty cell is a subject of its own."""
    subjects = pd.factorize(column)[0]
    return np.where(subjects < 0, subjects.max() + np.cumsum(subjects < 0), subjects)


def rows_of_some_subjects(subjects: np.ndarray, seed: int) -> np.ndarray:
    """Sample subjects and not rows, among which a large table's subjects would seldom repeat."""
    count = subjects.max() + 1
    wanted = max(count * PROBE_ROWS // len(subjects), _SAMPLED_SUBJECTS)
    rows = np.flatnonzero(np.isin(subjects, sample_positions(count, wanted, seed), kind="table"))
    return rows[sample_positions(len(rows), PROBE_ROWS, seed)]


def _is_panel(subjects: np.ndarray, occasions: np.ndarray) -> bool:
    """Return whether subjects have each occasion only once, which chance would not bring about."""
    occasions = pd.factorize(occasions)[0]
    both = subjects * (occasions.max() + 1) + occasions
    pairs = [_count_pairs(codes) for codes in (subjects, occasions, both, np.zeros_like(both))]
    by_chance = pairs[0] * pairs[1] / pairs[3]
    return by_chance >= _PAIRS_BY_CHANCE and pairs[2] <= _PAIRS_IN_A_PANEL * by_chance


def _count_pairs(codes: np.ndarray) -> float:
    counts = np.bincount(pd.factorize(codes)[0])
    return float(counts @ (counts - 1) / 2)


def _intraclass_correlation(errors: np.ndarray, subjects: np.ndarray) -> tuple[float, float]:
    """Return the share of the errors' variance that is between subjects, by one-way ANOVA, and the
    p-value of its F-test."""
    errors = (errors - errors.mean(axis=0)).reshape(len(errors), -1)
    sizes, n = np.bincount(subjects), len(errors)
    explained = sum(np.sum(np.bincount(subjects, own) ** 2 / sizes) for own in errors.T)
    between = explained / (len(sizes) - 1)
    within = max((np.sum(errors**2) - explained) / max(n - len(sizes), 1), 1e-12)
    size = (n - sizes @ sizes / n) / (len(sizes) - 1)
    share = (between - within) / (between + (size - 1) * within)
    return float(share), float(stats.f.sf(between / within, len(sizes) - 1, max(n - len(sizes), 1)))


def _is_measurement(
    name: str,
    encoding: Encoding,
    trial: LearningProblem,
    predicted: np.ndarray,
    resources: Resources,
) -> bool:
    """Return whether a column's numbers help to predict values of it that were held out, as a dose
    does. Taking it for mere labels would lose that."""
    if name not in encoding.places:
        return False
    without = _probe(trial.without(encoding.places[name]), resources)
    if without is None:
        return True
    gain = trial.gain(trial.errors(without), trial.errors(predicted))
    return gain.is_significant(_LEAST_SHARE, _LEAST_Z)


def find_time(
    data: Dataset,
    encoding: Encoding,
    problem: LearningProblem,
    subject: Dependence | None,
    resources: Resources,
) -> Dependence | None:
    """Return the column of dates or years along which the rows or their errors change, if any."""
    rows = sample_positions(len(problem.y), PROBE_ROWS, problem.seed)
    at_random = None
    for name in islice(_candidate_times(data, encoding), _MOST_TRIED):
        times = problem.X[rows, encoding.places[name][0]]
        if pd.Series(times).nunique() < LEAST_TIMES:
            continue
        folds = make_folds(len(rows), FORWARD_FOLDS, times=times)
        if not _are_large_enough(folds):
            continue
        # Random thirds train on about as many rows as the forward folds do.
        shuffled = problem.part(rows, make_folds(len(rows), PROBE_FOLDS, seed=problem.seed))
        at_random = _probe(shuffled, resources) if at_random is None else at_random
        forward = problem.part(rows, folds)
        if at_random is None or (predicted := _probe(forward, resources)) is None:
            return Dependence(name)
        within = shuffled.errors(at_random)[np.argsort(shuffled.held_out)][forward.held_out]
        gain = forward.gain(forward.errors(predicted), within)
        if gain.is_significant(_LEAST_SHARE, _LEAST_Z) or _moves_with(times, problem.y[rows]):
            return Dependence(name, gain.share)
        if subject:  # In many short series, their differences may drown a change that all share.
            own = subject_numbers(data.frame[subject.column])[rows]
            short = len(np.unique(times)) < len(np.unique(own))
            if short and _moves_with(times, _less_own_mean(problem.y[rows], own)):
                return Dependence(name, gain.share)
    return None


def _less_own_mean(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return y - pd.DataFrame(y).groupby(groups).transform("mean").to_numpy().reshape(y.shape)


def _moves_with(times: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the target rises or falls with time, which a few errors cannot show."""
    dated = ~np.isnan(times)
    if y.ndim > 1 or np.ptp(y[dated]) == 0:
        return False
    correlation, p_value = stats.spearmanr(times[dated], y[dated])
    return bool(correlation**2 > _LEAST_SHARE and p_value < _MOST_P)


def _candidate_times(data: Dataset, encoding: Encoding) -> Iterator[str]:
    """Yield the columns of dates, and then those of numbers that tell the time, finest first."""
    yield from (column.name for column in encoding.columns if isinstance(column, DateColumn))
    names = [column.name for column in encoding.measures(None) if _tells_time(column, data)]
    yield from sorted(names, key=lambda name: -data.frame[name].nunique())


def _tells_time(column: NumberColumn, data: Dataset) -> bool:
    """Return whether a column holds years or counts steps of time, unlike a duration or a cycle."""
    if column.name in data.monotone:  # Two models would not keep the promise where they meet.
        return False
    if _STEP_NAME.fullmatch(column.name):
        return bool(data.frame[column.name].nunique() > _LONGEST_CYCLE)
    in_years = _spans_years(column)
    return bool(_YEAR_NAME.fullmatch(column.name) or (column.name.lower() == "time" and in_years))


def calendar_years(data: Dataset, encoding: Encoding) -> list[str]:
    """Return the columns of numbers that tell the time in years."""
    columns = [own for own in encoding.measures(None) if own.name not in data.monotone]
    timing = [own for own in columns if own.name == data.time or _tells_time(own, data)]
    return [own.name for own in timing if _spans_years(own)]


def is_idle_time(column: NumberColumn, share: float) -> bool:
    """Return whether a column holds years or steps of time, and its `share` of the importance is
    too small for later ones to put a prediction in doubt. Decimal years count as dates do."""
    named = _YEAR_NAME.fullmatch(column.name) or _STEP_NAME.fullmatch(column.name)
    idle = share < _IDLE_SHARE and bool(named or _spans_years(column))
    return idle or isinstance(column, YearColumn)


def _spans_years(column: NumberColumn) -> bool:
    return _CALENDAR_YEARS[0] <= column.span[0] and column.span[1] <= _CALENDAR_YEARS[1]


def _are_large_enough(folds: Sequence[Fold]) -> bool:
    return min(len(folds[0].train), sum(len(fold.test) for fold in folds)) >= LEAST_ROWS // 3


def _probe(problem: LearningProblem, resources: Resources) -> np.ndarray | None:
    """Return a quick model's out-of-fold predictions, or None if the time ran out."""
    probes = cross_validate(problem, [PROBE], resources)
    return next((own.predicted for own in probes if not own.timed_out), None)
