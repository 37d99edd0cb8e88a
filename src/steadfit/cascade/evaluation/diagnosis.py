"""Reasons to doubt a cascade or its score."""

from collections.abc import Mapping

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.checked import CheckedSettings
from steadfit.cascade.data.features import some_rows
from steadfit.cascade.evaluation.classes import class_leaks, rare_classes
from steadfit.cascade.evaluation.dependence import (
    duplicate_findings,
    group_findings,
    serial_findings,
)
from steadfit.cascade.evaluation.forecasts import trend_findings
from steadfit.cascade.evaluation.held_out import Scorecard
from steadfit.cascade.evaluation.leaks import leak_findings, leak_warning
from steadfit.cascade.objectives.blending import gain
from steadfit.cascade.training.offsets import clock_of
from steadfit.cascade.training.trend import by_fold
from steadfit.core.compute.threads import Workers
from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.metrics import root_mean_square
from steadfit.core.text import counted, number, quoted

#: The least share of the squared error that counts as signal, and in how many standard errors.
SIGNAL = (0.005, 2.0)
_SIGNAL_ROWS = 6  # In a small table, luck alone often removes the error of nearly this many rows.
_LEAK_ROWS = 3_000
# A category column that leaves this little of the variance, and holds this much of the
# importance, is the target under another name.
_RELABELLED, _ALL_IMPORTANCE = 1e-4, 0.99
# Ratios of RMSEs. One fold's ratio also varies by chance, by up to this over the root of its rows.
_WORSE, _WORSE_LATELY, _BY_CHANCE = 1.02, 1.1, 3.0
_NO_MISS = 0.01  # of the target's standard deviation
# Among this many rows, even heavy tails seldom put this much of the squared error in one.
_ROWS_TO_TELL_A_WILD_ONE, _WILD_SHARE = 50, 0.7
_WILD_ERROR = 0.1  # of the target's variance. With less, the fit is good in spite of that row.


def diagnose(
    card: Scorecard,
    importance: Mapping[str, float],
    settings: CheckedSettings,
    workers: Workers,
    budget: Budget,
) -> list[Finding]:
    data = card.data
    if np.ptp(data.y) == 0:
        value = f"{quoted(data.target)} is {number(data.y[0])} in every row"
        return [warning("constant_target", f"{value}, so that is all the model can predict.")]
    if data.classes is None:
        own = [*_wild_row(card), *_leaks(card, importance)]
    else:
        own = [*rare_classes(card), *class_leaks(card, importance)]
    return [
        *_signal(card, settings),
        *own,
        *_dependence(card, workers, budget),
        *_forecasts(card),
        *_shape(card),
        *_time_limit(card, settings),
    ]


def _signal(card: Scorecard, settings: CheckedSettings) -> list[Finding]:
    y = card.y
    won = gain(card.errors(card.mean), card.errors(card.predicted), card.weights, card.units)
    least_share, sigmas = SIGNAL
    if won.is_real(max(least_share, _SIGNAL_ROWS / len(y)), sigmas):
        return []
    advice = "It needs other columns or more rows."
    if settings.recipe != "default":
        advice = "The default recipe may find what this one does not."
    scores = f"{card.shown(card.predicted)} against {card.shown(card.mean)}"
    return [
        warning(
            "no_signal",
            f"The model found no signal: it predicts {quoted(card.data.target)} no better than "
            f"{'the plain mean' if card.data.classes is None else 'guessing'} does, beyond chance "
            f"(held-out {card.objective.measure} {scores}). {advice}",
        )
    ]


def _wild_row(card: Scorecard) -> list[Finding]:
    squares = card.weights * card.errors(card.predicted) ** 2
    worst = int(squares.argmax())
    if len(squares) < _ROWS_TO_TELL_A_WILD_ONE or squares.mean() < _WILD_ERROR:
        return []
    if (share := squares[worst] / squares.sum()) < _WILD_SHARE:
        return []
    data, row = card.data, card.problem.held_out[worst]
    return [
        warning(
            "wild_row",
            f"One row holds {share:.0%} of the error, so it rules the score and may bend "
            f"the model: {place(data.frame, data.frame.index[row])}, where {quoted(data.target)} "
            f"is {number(data.y[row])}. Check it, or leave it out (`DataFrame.query`).",
        )
    ]


def _leaks(card: Scorecard, importance: Mapping[str, float]) -> list[Finding]:
    data = card.data
    rows = some_rows(len(data.y), _LEAK_ROWS)
    columns = {
        column.name: numbers(data.frame[column.name].iloc[rows])
        for column in card.encoding.measures(data.time)
    }
    found = leak_findings(columns, data.y[rows], data.target, card.offsets.base is not None)
    if found or np.mean((card.y - card.predicted) ** 2) > _RELABELLED:
        return found
    categories = card.encoding.categories
    return [leak_warning([c], data.target) for c in categories if importance[c] > _ALL_IMPORTANCE]


def _dependence(card: Scorecard, workers: Workers, budget: Budget) -> list[Finding]:
    problem, data, errors = card.problem, card.data, card.errors(card.predicted)
    if data.time or not card.trained.steps:
        return []
    findings = duplicate_findings(problem, errors)
    scattered = all(np.ptp(fold.test) >= len(fold.test) for fold in problem.folds)
    if data.groups is None and problem.partitioned and scattered:
        findings += group_findings(problem, card.encoding, workers, budget)
        clock = clock_of(card.encoding, None)
        misses = card.y - card.predicted
        findings += serial_findings(problem, data.frame, misses, clock, workers, budget)
    return findings


def _forecasts(card: Scorecard) -> list[Finding]:
    clock = clock_of(card.encoding, card.data.time)
    if clock is None or card.data.classes is not None:
        return []
    scale = card.objective.target.scale
    if card.naive is None:
        return trend_findings(card.offsets.forecast_errors, clock.name, scale)
    findings = trend_findings(
        by_fold(card.y - card.predicted, card.problem.folds), clock.name, scale
    )
    return findings + _behind_naive(card, *card.naive, clock.name)


def _behind_naive(card: Scorecard, period: int, forecast: np.ndarray, time: str) -> list[Finding]:
    """Over all folds, or by more in the last, which is the most like what comes next."""
    latest = np.s_[-len(card.problem.folds[-1].test) :]
    for rows, margin, when in ((np.s_[:], _WORSE, ""), (latest, _WORSE_LATELY, " of late")):
        errors = [card.errors(predicted)[rows] for predicted in (card.predicted, forecast)]
        ours, naive = (root_mean_square(part, card.weights[rows]) for part in errors)
        chance = _BY_CHANCE / np.sqrt(len(errors[0])) if when else 0
        if ours > (margin + chance) * naive + _NO_MISS:
            sizes = (number(card.objective.shown(size**2), 3) for size in (naive, ours))
            message = (
                f"Repeating the last {counted(period, 'step')} of {quoted(time)} forecasts better "
                f"than the model does{when} ({card.objective.measure} {' against '.join(sizes)}). "
                "Use that, or add the target's earlier values as columns."
            )
            return [warning("worse_than_naive", message)]
    return []


def _shape(card: Scorecard) -> list[Finding]:
    n_rows, width = len(card.data.y), len(card.encoding.columns)
    if width < n_rows:
        return []
    return [
        note(
            "wide_table",
            f"There are {width:,} columns and only {n_rows:,} rows, so the score and the "
            "importances are rough. Add rows, or choose fewer columns (`DataFrame.filter`).",
        )
    ]


def _time_limit(card: Scorecard, settings: CheckedSettings) -> list[Finding]:
    if not card.trained.hurried:
        return []
    return [
        note(
            "time_limit",
            f"The limit of {settings.time_limit:g} s cut the training short. The score is that of "
            "the model as it stands, and a longer `time_limit=` may improve it.",
        )
    ]
