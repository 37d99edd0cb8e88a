"""Measures how far rows resemble their neighbours in the table's order."""

from itertools import pairwise

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.folds import leave_each_out
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate, paired_gain
from steadfit.cascade.training.offsets import PROBE, PROBE_FOLDS, PROBE_ROWS
from steadfit.core.metrics import root_mean_square

SERIAL = 0.3  # A lag-one autocorrelation this high is tested with blocked folds.
_BLOCKS = 30
# Holding out runs of rows also costs a little where they are merely sorted by an input. Dependence
# costs more: this share of the error, and this share of the target's variance.
_BLOCK_COST, _BLOCK_COST_OF_VARIANCE, _BLOCK_Z = 0.15, 0.015, 2.0


def lag_one_autocorrelation(values: np.ndarray) -> float:
    centred = values - values.mean(axis=0)
    return float(np.vdot(centred[1:], centred[:-1]) / (np.vdot(centred, centred) or 1.0))


def _contiguous_blocks(y: np.ndarray) -> np.ndarray:
    """Number runs of rows for blocked cross-validation, cutting them where y jumps the most."""
    edges = (np.arange(_BLOCKS) + 0.5) * (len(y) - 1) // _BLOCKS
    jumps = np.abs(np.diff(y.reshape(len(y), -1), axis=0)).sum(axis=1)
    ends = [first + jumps[first:last].argmax() for first, last in pairwise(edges.astype(int))]
    return np.searchsorted(ends, np.arange(len(y)))


def blocking_cost(problem: LearningProblem, resources: Resources) -> float:
    """Return the share by which blocked folds raise a quick learner's RMSE, or 0 if unclear."""
    rows = np.arange(len(problem.y))[-PROBE_ROWS:]
    blocks, errors = _contiguous_blocks(problem.y[rows]), []
    for labels in (blocks, np.random.default_rng(problem.seed).permutation(blocks)):
        trial = problem.part(rows, leave_each_out(labels % PROBE_FOLDS))
        if not (probes := cross_validate(trial, [PROBE], resources)):
            return 0.0
        errors.append(trial.errors(probes[0].predicted)[np.argsort(trial.held_out)])
    in_blocks, at_random = errors
    optimism = paired_gain(in_blocks, at_random, np.ones(len(rows)), blocks)
    added = optimism.share * np.mean(in_blocks**2)
    clear = optimism.share > _BLOCK_COST and optimism.z_score > _BLOCK_Z
    if not clear or added < _BLOCK_COST_OF_VARIANCE * _constant_loss(problem, rows):
        return 0.0
    return root_mean_square(in_blocks) / (root_mean_square(at_random) or 1e-12) - 1


def _constant_loss(problem: LearningProblem, rows: np.ndarray) -> float:
    """Return the loss of the best constant, which for squared error is the variance."""
    y, objective = problem.y[rows], problem.objective
    constant = np.broadcast_to(objective.best_constant(y, np.ones(len(y))), y.shape)
    return float(objective.losses(y, constant).mean())
