"""Reasons to doubt a cascade or its score."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.encoding import CategoryColumn, NumberColumn
from steadfit.cascade.data.features import some_rows
from steadfit.cascade.evaluation.dependence import duplicate_findings, serial_findings
from steadfit.cascade.evaluation.held_out import Scorecard
from steadfit.cascade.evaluation.leaks import leak_findings, leak_warning
from steadfit.cascade.settings import CascadeSettings
from steadfit.cascade.training.blending import gain
from steadfit.cascade.training.offsets import clock_of
from steadfit.cascade.training.trend import by_fold, trend_findings
from steadfit.core.compute.threads import Workers
from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import place
from steadfit.core.familiar import RANGE_MARGIN
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, number, quoted

#: The least share of the squared error that counts as signal, and in how many standard errors.
SIGNAL = (0.005, 2.0)
_SIGNAL_ROWS = 6  # In a small table, luck alone often removes the error of nearly this many rows.
_LEAK_ROWS = 3_000
# A category column that leaves this little of the variance, and holds this much of the
# importance, is the target under another name.
_RELABELLED, _ALL_IMPORTANCE = 1e-4, 0.99
_WORSE_THAN_NAIVE = 1.1
# Among this many rows, even heavy tails seldom put this much of the squared error in one.
_ROWS_TO_TELL_A_WILD_ONE, _WILD_SHARE = 50, 0.7
_WILD_ERROR = 0.1  # of the target's variance. With less, the fit is good in spite of that row.


def diagnose(
    outcome: Scorecard,
    importance: Mapping[str, float],
    settings: CascadeSettings,
    workers: Workers,
    budget: Budget,
) -> list[Finding]:
    data = outcome.data
    if np.ptp(data.y) == 0:
        value = f"{quoted(data.target)} is {number(data.y[0])} in every row"
        return [warning("constant_target", f"{value}, so that is all the model can predict.")]
    return [
        *_signal(outcome, settings),
        *_wild_row(outcome),
        *_leaks(outcome, importance),
        *_dependence(outcome, workers, budget),
        *_forecasts(outcome),
        *_shape(outcome),
        *_time_limit(outcome, settings),
    ]


def _signal(outcome: Scorecard, settings: CascadeSettings) -> list[Finding]:
    y = outcome.y
    won = gain(y - outcome.mean, y - outcome.predicted, outcome.weights, outcome.units)
    least_share, sigmas = SIGNAL
    if won.is_real(max(least_share, _SIGNAL_ROWS / len(y)), sigmas):
        return []
    advice = "It needs other columns or more rows."
    if settings.recipe != "default":
        advice = "The default recipe may find what this one does not."
    ours, plain = (number(outcome.scores(p)["rmse"], 3) for p in (outcome.predicted, outcome.mean))
    return [
        warning(
            "no_signal",
            f"The model found no signal: it predicts {quoted(outcome.data.target)} no better than "
            f"the plain mean does, beyond chance (held-out RMSE {ours} against {plain}). {advice}",
        )
    ]


def _wild_row(outcome: Scorecard) -> list[Finding]:
    squares = outcome.weights * (outcome.y - outcome.predicted) ** 2
    worst = int(squares.argmax())
    if len(squares) < _ROWS_TO_TELL_A_WILD_ONE or squares.mean() < _WILD_ERROR:
        return []
    if (share := squares[worst] / squares.sum()) < _WILD_SHARE:
        return []
    data, row = outcome.data, outcome.problem.held_out[worst]
    return [
        warning(
            "wild_row",
            f"One row holds {share:.0%} of the squared error, so it rules the score and may bend "
            f"the model: {place(data.frame, data.frame.index[row])}, where {quoted(data.target)} "
            f"is {number(data.y[row])}. Check it, or leave it out (`DataFrame.query`).",
        )
    ]


def _leaks(outcome: Scorecard, importance: Mapping[str, float]) -> list[Finding]:
    data = outcome.data
    rows = some_rows(len(data.y), _LEAK_ROWS)
    columns = {
        column.name: numbers(data.frame[column.name].iloc[rows])
        for column in outcome.encoding.measures(data.time)
    }
    found = leak_findings(columns, data.y[rows], data.target, outcome.offsets.base is not None)
    if found or np.mean((outcome.y - outcome.predicted) ** 2) > _RELABELLED:
        return found
    categories = outcome.encoding.named(CategoryColumn)
    return [leak_warning([c], data.target) for c in categories if importance[c] > _ALL_IMPORTANCE]


def _dependence(outcome: Scorecard, workers: Workers, budget: Budget) -> list[Finding]:
    problem, data, errors = outcome.problem, outcome.data, outcome.y - outcome.predicted
    if data.time or not outcome.trained.steps:
        return []
    findings = duplicate_findings(problem, errors, outcome.target.scale)
    scattered = all(np.ptp(fold.test) >= len(fold.test) for fold in problem.folds)
    if data.groups is None and problem.partitioned and scattered:
        clock = clock_of(outcome.encoding, None)
        findings += serial_findings(problem, data.frame, errors, clock, workers, budget)
    return findings


def _forecasts(outcome: Scorecard) -> list[Finding]:
    clock = clock_of(outcome.encoding, outcome.data.time)
    if clock is None:
        return []
    if outcome.naive is None:
        return trend_findings(outcome.offsets.forecast_errors, clock.name, outcome.target.scale)
    errors = by_fold(outcome.y - outcome.predicted, outcome.problem.folds)
    findings = trend_findings(errors, clock.name, outcome.target.scale)
    period, forecast = outcome.naive
    ours, naive = (outcome.scores(p)["rmse"] for p in (outcome.predicted, forecast))
    if ours > _WORSE_THAN_NAIVE * naive + 1e-3 * outcome.target.scale:
        findings.append(
            warning(
                "worse_than_naive",
                f"Repeating the last {counted(period, 'step')} of {quoted(clock.name)} forecasts "
                f"better than the model does (RMSE {number(naive, 3)} against {number(ours, 3)}). "
                "Use that, or add the target's earlier values as columns.",
            )
        )
    return findings


def _shape(outcome: Scorecard) -> list[Finding]:
    n_rows, width = len(outcome.data.y), len(outcome.encoding.columns)
    if width < n_rows:
        return []
    return [
        note(
            "wide_table",
            f"There are {width:,} columns and only {n_rows:,} rows, so the score and the "
            "importances are rough. More rows, or fewer columns (`DataFrame.filter`), would firm them up.",
        )
    ]


def _time_limit(outcome: Scorecard, settings: CascadeSettings) -> list[Finding]:
    if not outcome.trained.hurried:
        return []
    return [
        note(
            "time_limit",
            f"The limit of {settings.time_limit:g} s cut the training short. The score is that of "
            "the model as it stands, and a longer `time_limit=` may improve it.",
        )
    ]


def beyond_the_data(measures: Sequence[NumberColumn], frame: pd.DataFrame) -> list[Finding]:
    """Warn of a column in which most new rows lie outside the range that was learned from."""
    for column in measures:
        (low, high), values = column.span, numbers(frame[column.name])
        margin = RANGE_MARGIN * (high - low)
        outside = np.count_nonzero((values < low - margin) | (values > high + margin))
        if 2 * outside > len(frame):
            return [
                warning(
                    "flat_beyond_data",
                    f"{quoted(column.name)} is outside the range seen ({number(low)} to "
                    f"{number(high)}) in {outside:,} of {counted(len(frame), 'row')}, and a "
                    "cascade is flat out there. To carry a trend on, fit with `time=` or "
                    "`base=`.",
                )
            ]
    return []
