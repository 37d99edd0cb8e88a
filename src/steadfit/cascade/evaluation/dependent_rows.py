"""Dependent rows that no column tells apart, and that so flatter the score: copies, and runs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.folds import leave_each_out
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.evaluation.summary import SCORES
from steadfit.cascade.evaluation.validation import is_random
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate, paired_gain
from steadfit.cascade.training.dependence import LEAST_ROWS
from steadfit.cascade.training.offsets import PROBE, PROBE_FOLDS, PROBE_ROWS
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.metrics import root_mean_square
from steadfit.core.text import number, quoted

_LEAST_DUPLICATES = 0.01
# Full duplicates are coincidences, unless rows with equal inputs mostly agree in their target too.
_COPIED_KAPPA = 0.5
# An RMSE that is this many times the reported one is worth a warning.
_OPTIMISTIC = 1.05
_LEAST_SINGLES = 20
_SERIAL = 0.3  # A lag-one autocorrelation this high is tested with blocked folds.
_BLOCKS = 30
# Holding out runs of rows also costs a little where they are merely sorted by an input. Dependence
# costs more: this share of the error, and this share of the target's variance.
_BLOCK_COST, _BLOCK_COST_OF_VARIANCE, _BLOCK_Z = 0.15, 0.015, 2.0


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
    of_errors = _lag_one_autocorrelation((oof.y - oof.predicted)[np.argsort(problem.held_out)])
    if max(_lag_one_autocorrelation(problem.y), of_errors) < _SERIAL:
        return
    cause = "Rows that are neighbours in the table's order are serially dependent"
    advice = "To predict later times or other groups, name a column that tells them with "
    advice += time + " or " + setting("group") + "."
    rows = np.arange(len(problem.y))[-PROBE_ROWS:]
    rmse = _blocked_and_random_rmse(problem, rows, _contiguous_blocks(problem.y[rows]), resources)
    cost = rmse[0] / (rmse[1] or np.inf) - 1 if rmse else 0.0
    larger = f"a quick model's error is {cost:.0%} larger"
    if cost and of_errors < _SERIAL and (key := _sort_key(oof.data.frame)):
        message = (
            f"The rows are sorted by {quoted(key)}, and the score holds for values among them: "
            f"across gaps in it {larger}. If it is a time, validate with " + time + "."
        )
        yield note("sorted_rows", message, columns=[key])
    elif cost:
        cause += f", so random folds flatter the score: {larger} when runs of rows are held out"
        yield warning("serial_rows", f"{cause} together. " + advice)
    elif of_errors >= _SERIAL:
        cause += f": their errors have a correlation of {of_errors:.2f}"
        yield note("serial_errors", f"{cause}. Random folds may flatter the score. " + advice)


def _sort_key(inputs: pd.DataFrame) -> str | None:
    """Return the name of a continuous column by which the table is sorted, or None."""
    for name, column in inputs.select_dtypes("floating").items():
        in_order = column.is_monotonic_increasing or column.is_monotonic_decreasing
        if in_order and column.nunique() > len(column) / 2 and (column % 1 != 0).any():
            return str(name)
    return None


def _lag_one_autocorrelation(values: np.ndarray) -> float:
    centred = values - values.mean(axis=0)
    return float(np.vdot(centred[1:], centred[:-1]) / (np.vdot(centred, centred) or 1.0))


def _contiguous_blocks(y: np.ndarray) -> np.ndarray:
    """Number runs of rows for blocked cross-validation, cutting them where y jumps the most."""
    edges = (np.arange(_BLOCKS) + 0.5) * (len(y) - 1) // _BLOCKS
    jumps = np.abs(np.diff(y.reshape(len(y), -1), axis=0)).sum(axis=1)
    ends = [first + jumps[first:last].argmax() for first, last in pairwise(edges.astype(int))]
    return np.searchsorted(ends, np.arange(len(y)))


def _blocked_and_random_rmse(
    problem: LearningProblem, rows: np.ndarray, blocks: np.ndarray, resources: Resources
) -> tuple[float, float] | None:
    """Return a quick learner's RMSE under blocked and random folds, if they clearly differ."""
    errors = []
    for labels in (blocks, np.random.default_rng(problem.seed).permutation(blocks)):
        trial = problem.part(rows, leave_each_out(labels % PROBE_FOLDS))
        if not (probes := cross_validate(trial, [PROBE], resources)):
            return None
        errors.append(trial.errors(probes[0].predicted)[np.argsort(trial.held_out)])
    in_blocks, at_random = errors
    optimism = paired_gain(in_blocks, at_random, np.ones(len(rows)), blocks)
    added = optimism.share * np.mean(in_blocks**2)
    clear = optimism.share > _BLOCK_COST and optimism.z_score > _BLOCK_Z
    if not clear or added < _BLOCK_COST_OF_VARIANCE * _constant_loss(problem, rows):
        return None
    return root_mean_square(in_blocks), root_mean_square(at_random)


def _constant_loss(problem: LearningProblem, rows: np.ndarray) -> float:
    """Return the loss of the best constant, which for squared error is the variance."""
    y, objective = problem.y[rows], problem.objective
    constant = np.broadcast_to(objective.best_constant(y, np.ones(len(y))), y.shape)
    return float(objective.losses(y, constant).mean())
