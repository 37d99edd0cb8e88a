"""Reasons to doubt a cascade or its score."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.evaluation.dependent_rows import dependence_findings
from steadfit.cascade.evaluation.leaks import leak_findings
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.settings import CascadeSettings
from steadfit.cascade.training.offsets import find_time_axis
from steadfit.core.data.origin import cell_at, place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import COLUMNS, WHERE, setting
from steadfit.core.metrics import root_mean_square
from steadfit.core.text import counted, listed, number, quoted

#: The least share of the squared error that counts as signal, and in how many standard errors.
LEAST_SIGNAL = (0.005, 2.0)
_SIGNAL_ROWS = 6  # In a small table, luck alone often removes the error of nearly this many rows.
# Among this many rows, even heavy tails seldom put this much of the squared error in one.
_OUTLIER_ROWS, _OUTLIER_SHARE = 50, 0.7
# With a loss below this share of the target's variance, the fit is good in spite of an outlier.
_OUTLIER_LOSS = 0.1
# With fewer rows, a class's share of the table is itself uncertain by a third.
_RARE_ROWS = 10


# Forecasts miss a trend if they err to one side by this share of their RMSE, nearly every time.
_ONE_SIDED, _SAME_SIDE_FOLDS = 0.5, 0.8
# These are ratios of RMSEs. One fold's also varies by up to the last over the root of its rows.
_WORSE, _WORSE_LATELY, _SAMPLING_Z = 1.02, 1.1, 3.0
# An error of this share of the target's standard deviation does not matter, however steady.
_NEGLIGIBLE = 0.01


def diagnose(
    oof: OutOfFold, importance: Mapping[str, float], settings: CascadeSettings, resources: Resources
) -> Iterator[Finding]:
    """Yield what the out-of-fold predictions show to be wrong with the table or the fit."""
    data, width = oof.data, len(oof.encoding.columns)
    if np.ptp(data.y) == 0:
        value = f"{quoted(data.target)} is {number(data.y[0])} in every row"
        message = f"{value}, so that is all the model can predict."
        yield warning("constant_target", message, columns=[data.target])
        return
    yield from _no_signal(oof, settings.recipe)
    yield from _dominant_outlier(oof) if data.classes is None else _rare_classes(oof)
    yield from leak_findings(oof, importance)
    yield from dependence_findings(oof, resources)
    yield from _forecast_findings(oof)
    if width >= len(data.y):
        cause = f"There are {width:,} columns and only {len(data.y):,} rows"
        advice = "Add rows, or choose fewer columns (" + COLUMNS + ")."
        yield note("wide_table", f"{cause}, so the score and the importances are rough. " + advice)
    if oof.trained.timed_out:
        cause = f"The limit of {settings.time_limit:g} s cut the training short."
        advice = "and a longer " + setting("time_limit") + " may improve it."
        yield note("time_limit", f"{cause} The score is that of the model as it stands, " + advice)


def _no_signal(oof: OutOfFold, recipe: str) -> Iterator[Finding]:
    """Warn if the model is not significantly better than the best constant."""
    gain = oof.problem.gain(oof.objective.errors(oof.y, oof.constant), oof.errors)
    least_share, least_z = LEAST_SIGNAL
    if gain.is_significant(max(least_share, _SIGNAL_ROWS / len(oof.y)), least_z):
        return
    advice = "It needs other columns or more rows."
    if recipe != "default":
        advice = "The default recipe may find what this one does not."
    ours, baseline = (number(oof.truth.error(own), 3) for own in (oof.predicted, oof.constant))
    message = (
        f"The model found no signal: it predicts {quoted(oof.data.target)} no better than "
        f"{'the plain mean' if oof.data.classes is None else 'guessing'} does, beyond chance "
        f"(held-out {oof.objective.measure} {ours} against {baseline}). {advice}"
    )
    yield warning("no_signal", message, columns=[oof.data.target])


def _dominant_outlier(oof: OutOfFold) -> Iterator[Finding]:
    """Warn of one row that holds most of the held-out loss."""
    data, losses = oof.data, oof.weights * oof.errors**2
    if len(losses) < _OUTLIER_ROWS or losses.mean() < _OUTLIER_LOSS:
        return
    if (share := losses.max() / losses.sum()) >= _OUTLIER_SHARE:
        row = oof.problem.held_out[losses.argmax()]
        at = data.frame.index[row]
        message = (
            f"One row holds {share:.0%} of the error, so it rules the score and may bend the "
            f"model: {place(data.frame, at)}, where {quoted(data.target)} is {number(data.y[row])}."
        )
        message += " Check it, or leave it out (" + WHERE + ")."
        cell = cell_at(data.frame, at, data.target)
        yield warning("wild_row", message, columns=[data.target], rows=[at], cell=cell)


def _rare_classes(oof: OutOfFold) -> Iterator[Finding]:
    """Yield findings on classes with too few rows to learn, and on those never predicted."""
    data, codes = oof.data, oof.data.y.astype(int)
    names = np.array([str(label) for label in np.asarray(data.classes)], dtype=object)
    counts = np.bincount(codes)
    if (rare := counts < _RARE_ROWS).any():
        message: str = (
            f"Fewer than {_RARE_ROWS} rows have {quoted(data.target)} of {listed(names[rare])} "
            f"(the rarest has {counted(int(counts.min()), 'row')}), which is too few to learn "
            "or to score a class. Add rows, merge classes, or leave them out (" + WHERE + ")."
        )
        rows = data.frame.index[rare[codes]]
        yield warning("rare_class", message, columns=[data.target], rows=rows)
    chosen = oof.truth.in_units(oof.predicted).argmax(axis=1)
    if (never := ~rare & (np.bincount(chosen, minlength=len(counts)) == 0)).any():
        message = (
            f"No held-out row has {listed(names[never])} as its most likely class. To find such "
            "rows, rank them by their probability, and do not rely on the predicted class."
        )
        yield note("class_never_predicted", message, columns=[data.target])


def _forecast_findings(oof: OutOfFold) -> Iterator[Finding]:
    """Warn of forecasts that miss a trend, or that lose to the seasonal-naive forecast."""
    axis = find_time_axis(oof.encoding, oof.data.time)
    if axis is None or oof.data.classes is not None:
        return
    errors = oof.offsets.forecast_errors
    if oof.naive:
        errors = oof.problem.split_by_fold(oof.y - oof.predicted)
    if errors:
        yield from _forecast_bias(errors, axis.name, oof.objective.target.scale)
    if oof.naive:
        yield from _worse_than_naive(oof, *oof.naive, axis.name)


def _forecast_bias(errors: Sequence[np.ndarray], time: str, scale: float) -> Iterator[Finding]:
    """Warn if forecasts, whose errors are given by fold, keep falling to one side."""
    every = np.concatenate(errors)
    bias, size = every.mean(), np.sqrt(np.mean(every**2))
    agree = np.mean([part.mean() * bias > 0 for part in errors]) >= _SAME_SIDE_FOLDS
    sampling_error = _SAMPLING_Z * every.std() / np.sqrt(len(every))
    if agree and abs(bias) > max(_ONE_SIDED * size, sampling_error, _NEGLIGIBLE):
        cause = (
            f"The target moves with {quoted(time)} in a way that the model does not follow: "
            f"forecasts within the table ran too {'low' if bias > 0 else 'high'} by "
            f"{number(abs(bias) * scale, 3)} on average, and later ones will too. "
        )
        advice = "Give the trend as " + setting("base")
        advice += ", or predict the change from one period to the next."
        yield warning("trend_not_followed", cause + advice, columns=[time])


def _worse_than_naive(
    oof: OutOfFold, period: int, forecast: np.ndarray, time: str
) -> Iterator[Finding]:
    """Warn if the naive forecast wins over all folds, or by more in the latest one."""
    errors = oof.errors, oof.objective.errors(oof.y, forecast)
    n_latest = len(oof.problem.folds[-1].test)
    lately = _WORSE_LATELY + _SAMPLING_Z / np.sqrt(n_latest)
    for rows, margin, when in ((np.s_[:], _WORSE, ""), (np.s_[-n_latest:], lately, " of late")):
        ours, naive = (root_mean_square(own[rows], oof.weights[rows]) for own in errors)
        if ours > margin * naive + _NEGLIGIBLE:
            sizes = (number(oof.objective.to_measure(size**2), 3) for size in (naive, ours))
            message = (
                f"Repeating the last {counted(period, 'step')} of {quoted(time)} forecasts better "
                f"than the model does{when} ({oof.objective.measure} {' against '.join(sizes)}). "
                "Use that, or add the target's earlier values as columns."
            )
            yield warning("worse_than_naive", message, columns=[time])
            return
