"""Rows that are not independent, so that holding them out at random flatters the score."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.encoding import DateColumn, Encoding
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.folds import leave_each_out
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.evaluation.summary import SCORES
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate, paired_gain
from steadfit.cascade.training.offsets import PROBE, PROBE_ROWS, find_time_axis
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.metrics import root_mean_square
from steadfit.core.text import number, quoted

_LEAST_DUPLICATES = 0.01
# Full duplicates are coincidences, unless rows with equal inputs mostly agree in their target too.
_COPIED_KAPPA = 0.5
# An RMSE that is this many times the reported one is worth a warning.
_OPTIMISTIC = 1.05
_LEAST_ROWS, _LEAST_SINGLES = 60, 20
_SERIAL = 0.3  # A lag-one autocorrelation this high is tested with blocked folds.
_BLOCKS, _PROBE_FOLDS = 30, 3
# Holding out runs of rows also costs a little where they are merely sorted by an input. Dependence
# costs more: this share of the error, and this share of the target's variance.
_BLOCK_COST, _BLOCK_COST_OF_VARIANCE, _BLOCK_Z = 0.15, 0.015, 2.0
_KEY_NAME = re.compile(r"(?i:(^|[\s_.-])(id|subject|patient|participant)$)|[a-z]I[dD]$")
# A key has at least this many values, and determines this many other columns. Only the first
# columns are searched, as keys usually stand there.
_LEAST_GROUPS, _FIXED_COLUMNS, _KEY_COLUMNS, _VARIED = 10, 2, 100, 0.05
# Knowing the group nearly always helps a little. It is a warning if most of the R² goes.
_LEAST_SCORE, _SCORE_KEPT = 0.05, 0.5


def dependence_findings(oof: OutOfFold, resources: Resources) -> Iterator[Finding]:
    """Yield findings on duplicate rows and, under random folds, on grouped or serial ones."""
    problem = oof.problem
    if oof.data.time or not oof.trained.steps:
        return
    yield from _duplicate_rows(oof)
    scattered = all(np.ptp(fold.test) >= len(fold.test) for fold in problem.folds)
    at_random = oof.data.groups is None and problem.partitioned and scattered
    if at_random and len(problem.y) >= _LEAST_ROWS:
        yield from _grouped_rows(problem, oof.encoding, resources)
        yield from islice(_serial_rows(oof, resources), 1)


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
    """Warn if autocorrelation, in date or table order, lets random folds flatter the score."""
    problem, time = oof.problem, setting("time")
    orders: list[tuple[list[str], np.ndarray]] = [([], np.arange(len(problem.y)))]
    if date := find_time_axis(oof.encoding, None):
        orders.insert(0, ([date.name], np.argsort(problem.X[:, date.column], kind="stable")))
    residuals = (oof.y - oof.predicted)[np.argsort(problem.held_out)]
    advice = "To predict later times or other groups, validate with "
    advice += time + " or " + setting("group") + "."
    for columns, order in orders:
        of_errors = _lag_one_autocorrelation(residuals[order])
        if max(_lag_one_autocorrelation(problem.y[order]), of_errors) < _SERIAL:
            continue
        name = f"the order of {quoted(*columns)}" if columns else "the table's order"
        cause = f"Rows that are neighbours in {name} are serially dependent"
        rows = order[-PROBE_ROWS:]
        blocks = _contiguous_blocks(problem.y[rows])
        rmse = _blocked_and_random_rmse(problem, rows, blocks, resources)
        cost = rmse[0] / (rmse[1] or np.inf) - 1 if rmse else 0.0
        larger = f"a quick model's error is {cost:.0%} larger"
        if cost and not date and of_errors < _SERIAL and (key := _sort_key(oof.data.frame)):
            message = (
                f"The rows are sorted by {quoted(key)}, and the score holds for values among them: "
                f"across gaps in it {larger}. If it is a time, validate with " + time + "."
            )
            yield note("sorted_rows", message, columns=[key])
        elif cost:
            cause += f", so random folds flatter the score: {larger} when runs of rows are held out"
            yield warning("serial_rows", f"{cause} together. " + advice, columns=columns)
        elif of_errors >= _SERIAL:
            cause += f": their errors have a correlation of {of_errors:.2f}"
            message = f"{cause}. Random folds may flatter the score. " + advice
            yield note("serial_errors", message, columns=columns)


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
        trial = problem.part(rows, leave_each_out(labels % _PROBE_FOLDS))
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


def _grouped_rows(
    problem: LearningProblem, encoding: Encoding, resources: Resources
) -> Iterator[Finding]:
    """Warn if rows belong to entities, such as patients, and the score collapses on new ones."""
    rows = sample_positions(len(problem.y), PROBE_ROWS, problem.seed)
    if not (found := _find_group_key(problem.X[rows], encoding)):
        return
    name, groups = found
    if not (errors := _blocked_and_random_rmse(problem, rows, groups, resources)):
        return
    by_group, at_random = 1 - np.square(errors) / _constant_loss(problem, rows)
    if at_random >= _LEAST_SCORE and by_group <= _SCORE_KEPT * at_random:
        message = (
            f"Rows that share a value of {quoted(name)} belong together, and the score holds only "
            f"for values already seen: a quick model's R² falls from {at_random:.2f} to "
            f"{by_group:.2f} on new ones. To predict those, validate with "
        )
        yield warning("grouped_rows", message + setting("group", name) + ".", columns=[name])


def _find_group_key(X: np.ndarray, encoding: Encoding) -> tuple[str, np.ndarray] | None:
    """Return the column that most looks like an entity's key, and each row's group number.

    Such a key repeats, and either its name says so, or other columns are constant within it.
    """
    names = [column.name for column in encoding.columns if not isinstance(column, DateColumn)]
    X = np.nan_to_num(X[:, [encoding.places[name][0] for name in names]], nan=np.inf)
    X, best, most = X[:, :_KEY_COLUMNS], None, 0
    # A column that nearly always has one value is constant within any groups.
    commonest = np.quantile(X, 0.5, axis=0, method="lower")
    varied = np.mean(np.not_equal(X, commonest), axis=0) > _VARIED
    for name, column in zip(names, X.T, strict=False):
        _, first, groups = np.unique(column, return_index=True, return_inverse=True)
        if not _LEAST_GROUPS <= len(first) <= len(X) / 2:
            continue
        fixed = int((np.equal(X, X[first[groups]]).all(axis=0) & varied).sum())
        evidence = fixed + _FIXED_COLUMNS * bool(_KEY_NAME.search(name))
        if evidence > max(most, _FIXED_COLUMNS):
            best, most = (name, groups), evidence
    return best
