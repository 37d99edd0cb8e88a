"""Dependent rows that no column tells apart, and that so flatter the score: copies, and runs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Resources
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.evaluation.summary import SCORES
from steadfit.cascade.evaluation.validation import is_random
from steadfit.cascade.training.dependence import LEAST_ROWS
from steadfit.cascade.training.neighbours import SERIAL, blocking_cost, lag_one_autocorrelation
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import number, quoted

_LEAST_DUPLICATES = 0.01
# Full duplicates are coincidences, unless rows with equal inputs mostly agree in their target too.
_COPIED_KAPPA = 0.5
# An RMSE that is this many times the reported one is worth a warning.
_OPTIMISTIC = 1.05
_LEAST_SINGLES = 20


def dependence_findings(oof: OutOfFold, resources: Resources) -> Iterator[Finding]:
    """Yield findings on duplicate rows and, under random folds, on serial ones."""
    problem = oof.problem
    if oof.data.time or not oof.trained.steps:
        return
    yield from _duplicate_rows(oof)
    if oof.data.groups is None and is_random(problem) and len(problem.y) >= LEAST_ROWS:
        yield from _serial_rows(oof, resources)


def _duplicate_rows(oof: OutOfFold) -> Iterator[Finding]:
    """Yield a finding if rows were held out while a copy of them was learned from."""
    problem = oof.problem
    inputs = pd.util.hash_pandas_object(pd.DataFrame(problem.X, copy=False), index=False).to_numpy()
    y = problem.y if problem.y.ndim == 1 else (problem.y - problem.y.min(axis=0)).argmax(axis=1)
    codes = pd.factorize(inputs ^ pd.util.hash_array(y))[0]
    if not _are_copies(pd.factorize(inputs)[0], y, codes):
        return
    seen = np.concatenate(
        [np.isin(codes[test], codes[train], kind="table") for train, test in problem.folds]
    )
    if seen.mean() < _LEAST_DUPLICATES:
        return
    rows = oof.data.frame.index[np.unique(problem.held_out[seen])]
    cause = f"{seen.mean():.0%} of the held-out rows have a duplicate among the rows learned from"
    advice = ". Remove the duplicates, or keep them together with " + setting("group") + "."
    effect = "so the score is flattered"
    if (~seen).sum() >= _LEAST_SINGLES:
        losses, measure = oof.errors**2, SCORES[oof.objective.key]
        reported, others = (oof.objective.to_measure(own.mean()) for own in (losses, losses[~seen]))
        if others <= _OPTIMISTIC * reported and seen.mean() < 0.5:
            message = f"{cause}, which barely changes the score" + advice
            yield note("some_duplicates", message, rows=rows)
            return
        effect += f": the other rows' {measure} is {number(others, 3)}, "
        effect += f"against {number(reported, 3)} in all"
    yield warning("duplicate_rows", f"{cause}, {effect}" + advice, rows=rows)


def _are_copies(inputs: np.ndarray, y: np.ndarray, whole: np.ndarray) -> bool:
    """Return whether pairs of rows with equal inputs agree in y beyond chance, by Cohen's kappa.

    Chance is how often a paired row would agree with any row of the table. `inputs` numbers the
    rows' distinct inputs, and `whole` their distinct inputs and target.
    """
    partners, agreeing = (np.bincount(codes)[codes] - 1 for codes in (inputs, whole))
    n_pairs, targets = partners.sum(), pd.factorize(y)[0]
    by_chance = partners @ np.bincount(targets)[targets] / len(y)
    return bool(agreeing.sum() - by_chance > _COPIED_KAPPA * (n_pairs - by_chance))


def _serial_rows(oof: OutOfFold, resources: Resources) -> Iterator[Finding]:
    """Warn if autocorrelation in the table's order lets random folds flatter the score."""
    problem, time = oof.problem, setting("time")
    of_errors = lag_one_autocorrelation((oof.y - oof.predicted)[np.argsort(problem.held_out)])
    if max(lag_one_autocorrelation(problem.y), of_errors) < SERIAL:
        return
    cause = "Rows that are neighbours in the table's order are serially dependent"
    advice = "To predict later times or other groups, name a column that tells them with "
    advice += time + " or " + setting("group") + "."
    cost = blocking_cost(problem, resources)
    larger = f"a quick model's error is {cost:.0%} larger"
    if cost and of_errors < SERIAL and (key := _sort_key(oof.data.frame)):
        message = (
            f"The rows are sorted by {quoted(key)}, and the score holds for values among them: "
            f"across gaps in it {larger}. If it is a time, validate with " + time + "."
        )
        yield note("sorted_rows", message, columns=[key])
    elif cost:
        cause += f", so random folds flatter the score: {larger} when runs of rows are held out"
        yield warning("serial_rows", f"{cause} together. " + advice)
    elif of_errors >= SERIAL:
        cause += f": their errors have a correlation of {of_errors:.2f}"
        yield note("serial_errors", f"{cause}. Random folds may flatter the score. " + advice)


def _sort_key(inputs: pd.DataFrame) -> str | None:
    """Return the name of a continuous column by which the table is sorted, or None."""
    for name, column in inputs.select_dtypes("floating").items():
        in_order = column.is_monotonic_increasing or column.is_monotonic_decreasing
        if in_order and column.nunique() > len(column) / 2 and (column % 1 != 0).any():
            return str(name)
    return None
