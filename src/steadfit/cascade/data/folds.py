"""Cross-validation folds: random and stratified, by group, or forward in time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import check_count

N_FOLDS = 5
MAX_FOLDS = 100
# The first fold trains on half of the times, so that its error is a guide to the final model's.
_FIRST_FORECAST = 0.5
LEAST_TIMES = 4
#: Each of so many folds reaches a quarter of the span ahead. Shorter ones flatter a lasting model.
FORWARD_FOLDS = 2
_LEAST_TRAINING_ROWS = 2


class Fold(NamedTuple):
    """Holds the positions of the rows to learn from, and of those to predict."""

    train: np.ndarray
    test: np.ndarray


def make_folds(
    n_rows: int,
    n_folds: int = N_FOLDS,
    *,
    groups: Any = None,
    times: Any = None,
    classes: np.ndarray | None = None,
    seed: int = 0,
) -> list[Fold]:
    """Return k-fold cross-validation folds: forward in `times`, else by `groups`, else random.

    Group k-fold holds each group out whole. Random folds are stratified by the `classes`, so each
    has a like share of every class. Too few rows, groups or times give fewer than `n_folds`.
    """
    check_count(setting("cv"), n_folds, least=2, most=MAX_FOLDS)
    if times is not None:
        return _forward_chaining_folds(pd.factorize(pd.Series(times), sort=True)[0], n_folds)
    codes = np.arange(n_rows)
    if groups is not None:
        codes = pd.factorize(pd.Series(groups), use_na_sentinel=False)[0]
    if codes.max() == 0:
        raise SteadfitError(
            setting("group") + " needs at least two groups, to hold one of them out."
        )
    by_class = groups is None and classes is not None
    sizes = classes if by_class else np.bincount(codes)
    return leave_each_out(_deal_to_folds(sizes, n_folds, seed)[codes])


def _deal_to_folds(sizes: Any, n_folds: int, seed: int) -> np.ndarray:
    """Assign each group to a fold, largest first in snake order, so that folds have even sizes.

    For stratified folds, `sizes` is each row's class number, so each class is spread evenly.
    """
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    order = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    turns = np.concatenate([np.arange(n_folds), np.arange(n_folds)[::-1]])
    return turns[np.argsort(order) % len(turns)]


def _forward_chaining_folds(ranks: np.ndarray, n_folds: int) -> list[Fold]:
    """Return folds for time series cross-validation by forward chaining (a rolling origin).

    The later half of the distinct times is cut into spans, each predicted from all earlier rows.
    """
    n_times = ranks.max() + 1
    if n_times < LEAST_TIMES:
        raise SteadfitError(
            setting("time") + f" needs at least {LEAST_TIMES} different times to validate "
            f"forward, but there are {n_times}."
        )
    later = np.arange(int(_FIRST_FORECAST * n_times), n_times)
    return [
        Fold(np.flatnonzero(ranks < span[0]), np.flatnonzero(np.isin(ranks, span)))
        for span in np.array_split(later, min(n_folds, len(later)))
    ]


def given_folds(cv: Any, y: np.ndarray, groups: Any, kept: np.ndarray, n_given: int) -> list[Fold]:
    """Return the user's folds as positions among the `kept` rows.

    A splitter is given only the kept rows. Explicit positions refer to all `n_given` rows.
    """
    if hasattr(cv, "split") and not isinstance(cv, str):
        try:
            return [Fold(*pair) for pair in cv.split(y[:, None], y, groups)]
        except ValueError as error:
            raise SteadfitError(setting("cv") + f" cannot split these rows: {error}") from None
    position = np.full(n_given, -1)
    position[kept] = np.arange(len(kept))
    try:
        pairs = [(position[np.asarray(train)], position[np.asarray(test)]) for train, test in cv]
    except (TypeError, ValueError, IndexError):
        raise SteadfitError(
            setting("cv") + " must be a number of folds, a scikit-learn splitter, or a list of "
            f"(train, test) row positions below {n_given:,}."
        ) from None
    return [Fold(train[train >= 0], test[test >= 0]) for train, test in pairs]


def require_usable(folds: Sequence[Fold]) -> list[Fold]:
    """Return the folds that hold out any row, and refuse one that tests on its training rows."""
    filled = [fold for fold in folds if len(fold.test)]
    if not filled or min(len(fold.train) for fold in filled) < _LEAST_TRAINING_ROWS:
        raise SteadfitError(
            f"Each fold needs rows to hold out and at least {_LEAST_TRAINING_ROWS} to learn from. "
            "Change " + setting("cv") + ", " + setting("group") + " or " + setting("time") + "."
        )
    if any(np.isin(fold.test, fold.train, kind="table").any() for fold in filled):
        raise SteadfitError(
            "A fold of " + setting("cv") + " holds out rows that it also learns from."
        )
    return filled


def held_out_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return each fold's test rows, end to end. Every held-out array here has this order."""
    return np.concatenate([fold.test for fold in folds])


def leave_each_out(labels: np.ndarray) -> list[Fold]:
    """Return one fold for each distinct label, which holds out the rows that have it."""
    return [
        Fold(np.flatnonzero(labels != label), np.flatnonzero(labels == label))
        for label in np.unique(labels)
    ]
