"""Reasons to doubt a cascade or its score."""

from collections.abc import Mapping

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.checked import CheckedSettings
from steadfit.cascade.data.features import some_rows
from steadfit.cascade.evaluation.classes import class_leaks, rare_classes
from steadfit.cascade.evaluation.dependent_rows import (
    duplicate_findings,
    group_findings,
    serial_findings,
)
from steadfit.cascade.evaluation.forecasts import trend_findings
from steadfit.cascade.evaluation.leaks import leak_findings, leak_warning
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.objectives.blending import paired_gain
from steadfit.cascade.training.offsets import find_time_axis
from steadfit.cascade.training.trend import split_by_fold
from steadfit.core.compute.threads import Workers
from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.metrics import root_mean_square
from steadfit.core.text import counted, number, quoted

#: The least share of the squared error that counts as signal, and in how many standard errors.
LEAST_SIGNAL = (0.005, 2.0)
_SIGNAL_ROWS = 6  # In a small table, luck alone often removes the error of nearly this many rows.
_LEAK_ROWS = 3_000
# A category column that leaves this little of the variance, and holds this much of the
# importance, is the target under another name.
_RELABELLED, _ALL_IMPORTANCE = 1e-4, 0.99
# Ratios of RMSEs. One fold's ratio also varies by chance, by up to this over the root of its rows.
_WORSE, _WORSE_LATELY, _SAMPLING_Z = 1.02, 1.1, 3.0
_NO_MISS = 0.01  # of the target's standard deviation
# Among this many rows, even heavy tails seldom put this much of the squared error in one.
_ROWS_TO_TELL_A_WILD_ONE, _WILD_SHARE = 50, 0.7
_WILD_ERROR = 0.1  # of the target's variance. With less, the fit is good in spite of that row.


def diagnose(
    oof: OutOfFold,
    importance: Mapping[str, float],
    settings: CheckedSettings,
    workers: Workers,
    budget: Budget,
) -> list[Finding]:
    data = oof.data
    if np.ptp(data.y) == 0:
        value = f"{quoted(data.target)} is {number(data.y[0])} in every row"
        return [warning("constant_target", f"{value}, so that is all the model can predict.")]
    if data.classes is None:
        own = [*_wild_row(oof), *_leaks(oof, importance)]
    else:
        own = [*rare_classes(oof), *class_leaks(oof, importance)]
    return [
        *_signal(oof, settings),
        *own,
        *_dependence(oof, workers, budget),
        *_forecasts(oof),
        *_shape(oof),
        *_time_limit(oof, settings),
    ]


def _signal(oof: OutOfFold, settings: CheckedSettings) -> list[Finding]:
    y = oof.y
    gain = paired_gain(oof.errors(oof.mean), oof.errors(oof.predicted), oof.weights, oof.units)
    least_share, z_score = LEAST_SIGNAL
    if gain.is_significant(max(least_share, _SIGNAL_ROWS / len(y)), z_score):
        return []
    advice = "It needs other columns or more rows."
    if settings.recipe != "default":
        advice = "The default recipe may find what this one does not."
    scores = f"{oof.error_text(oof.predicted)} against {oof.error_text(oof.mean)}"
    return [
        warning(
            "no_signal",
            f"The model found no signal: it predicts {quoted(oof.data.target)} no better than "
            f"{'the plain mean' if oof.data.classes is None else 'guessing'} does, beyond chance "
            f"(held-out {oof.objective.measure} {scores}). {advice}",
        )
    ]


def _wild_row(oof: OutOfFold) -> list[Finding]:
    squares = oof.weights * oof.errors(oof.predicted) ** 2
    worst = int(squares.argmax())
    if len(squares) < _ROWS_TO_TELL_A_WILD_ONE or squares.mean() < _WILD_ERROR:
        return []
    if (share := squares[worst] / squares.sum()) < _WILD_SHARE:
        return []
    data, row = oof.data, oof.problem.held_out[worst]
    return [
        warning(
            "wild_row",
            f"One row holds {share:.0%} of the error, so it rules the score and may bend "
            f"the model: {place(data.frame, data.frame.index[row])}, where {quoted(data.target)} "
            f"is {number(data.y[row])}. Check it, or leave it out (`DataFrame.query`).",
        )
    ]


def _leaks(oof: OutOfFold, importance: Mapping[str, float]) -> list[Finding]:
    data = oof.data
    rows = some_rows(len(data.y), _LEAK_ROWS)
    columns = {
        column.name: numbers(data.frame[column.name].iloc[rows])
        for column in oof.encoding.measures(data.time)
    }
    found = leak_findings(columns, data.y[rows], data.target, oof.offsets.base is not None)
    if found or np.mean((oof.y - oof.predicted) ** 2) > _RELABELLED:
        return found
    categories = oof.encoding.categories
    return [leak_warning([c], data.target) for c in categories if importance[c] > _ALL_IMPORTANCE]


def _dependence(oof: OutOfFold, workers: Workers, budget: Budget) -> list[Finding]:
    problem, data, errors = oof.problem, oof.data, oof.errors(oof.predicted)
    if data.time or not oof.trained.steps:
        return []
    findings = duplicate_findings(problem, errors)
    scattered = all(np.ptp(fold.test) >= len(fold.test) for fold in problem.folds)
    if data.groups is None and problem.partitioned and scattered:
        findings += group_findings(problem, oof.encoding, workers, budget)
        time_axis = find_time_axis(oof.encoding, None)
        residuals = oof.y - oof.predicted
        findings += serial_findings(problem, data.frame, residuals, time_axis, workers, budget)
    return findings


def _forecasts(oof: OutOfFold) -> list[Finding]:
    time_axis = find_time_axis(oof.encoding, oof.data.time)
    if time_axis is None or oof.data.classes is not None:
        return []
    scale = oof.objective.target.scale
    if oof.naive is None:
        return trend_findings(oof.offsets.forecast_errors, time_axis.name, scale)
    findings = trend_findings(
        split_by_fold(oof.y - oof.predicted, oof.problem.folds), time_axis.name, scale
    )
    return findings + _behind_naive(oof, *oof.naive, time_axis.name)


def _behind_naive(oof: OutOfFold, period: int, forecast: np.ndarray, time: str) -> list[Finding]:
    """Over all folds, or by more in the last, which is the most like what comes next."""
    latest = np.s_[-len(oof.problem.folds[-1].test) :]
    for rows, margin, when in ((np.s_[:], _WORSE, ""), (latest, _WORSE_LATELY, " of late")):
        errors = [oof.errors(predicted)[rows] for predicted in (oof.predicted, forecast)]
        ours, naive = (root_mean_square(part, oof.weights[rows]) for part in errors)
        sampling_error = _SAMPLING_Z / np.sqrt(len(errors[0])) if when else 0
        if ours > (margin + sampling_error) * naive + _NO_MISS:
            sizes = (number(oof.objective.to_measure(size**2), 3) for size in (naive, ours))
            message = (
                f"Repeating the last {counted(period, 'step')} of {quoted(time)} forecasts better "
                f"than the model does{when} ({oof.objective.measure} {' against '.join(sizes)}). "
                "Use that, or add the target's earlier values as columns."
            )
            return [warning("worse_than_naive", message)]
    return []


def _shape(oof: OutOfFold) -> list[Finding]:
    n_rows, width = len(oof.data.y), len(oof.encoding.columns)
    if width < n_rows:
        return []
    return [
        note(
            "wide_table",
            f"There are {width:,} columns and only {n_rows:,} rows, so the score and the "
            "importances are rough. Add rows, or choose fewer columns (`DataFrame.filter`).",
        )
    ]


def _time_limit(oof: OutOfFold, settings: CheckedSettings) -> list[Finding]:
    if not oof.trained.timed_out:
        return []
    return [
        note(
            "time_limit",
            f"The limit of {settings.time_limit:g} s cut the training short. The score is that of "
            "the model as it stands, and a longer `time_limit=` may improve it.",
        )
    ]
