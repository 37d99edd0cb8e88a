"""Reasons to doubt a cascade or its score: no signal, outliers, poor forecasts and leakage."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics.cluster import contingency_matrix
from sklearn.tree import DecisionTreeClassifier

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.features import rank_by_correlation, sample_positions
from steadfit.cascade.evaluation.dependent_rows import dependence_findings
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.evaluation.summary import SCORES, constant_name
from steadfit.cascade.nodes.forest import fill_missing
from steadfit.cascade.settings import CascadeSettings
from steadfit.cascade.training.offsets import find_time_axis
from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import cell_at, place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import COLUMNS, DROP, WHERE, setting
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
# The model loses to the naive forecast at these RMSE ratios, over all folds and in the latest fold.
# The latest fold's ratio may also vary by `_SAMPLING_Z` / √rows.
_WORSE, _WORSE_LATELY, _SAMPLING_Z = 1.02, 1.1, 3.0
# An error of this share of the target's standard deviation does not matter, however steady.
_NEGLIGIBLE = 0.01

# These are unexplained shares of the target's variance. The first leaves room only for rounding.
# The second is enough for a plain sum or mean of columns, in the target's units.
_EXACT, _NEAR_COPY = 1e-6, 2e-3
_UNIT_TOLERANCE = 0.02
_MOST_TERMS, _MOST_PLAIN_TERMS, _MOST_COLUMNS = 4, 12, 100
_LEAST_ROWS = 20
# A target with fewer values may follow a column's order by chance or by design.
_LEAST_VALUES = 20
_NUMERIC_ROWS, _CLASS_ROWS, _SUSPECTS = 3_000, 20_000, 3
# A category column that leaves this little of the variance, and holds this much of the
# importance, is the target under another name.
_RELABELLED, _ALL_IMPORTANCE = 1e-4, 0.99
# A leak explains nearly all rows outside the commonest class, which are too many for luck.
_LEFT_OVER, _LEAST_OTHERS, _ROWS_A_LABEL = 0.01, 15, 5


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
    yield from _target_leakage(oof, importance)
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
    rival = f"the {constant_name(oof.objective.name)}" if oof.data.classes is None else "guessing"
    message = (
        f"The model found no signal: it predicts {quoted(oof.data.target)} no better than {rival} "
        f"does, beyond chance (held-out {SCORES[oof.objective.key]} {ours} against {baseline}). "
        f"{advice}"
    )
    yield warning("no_signal", message, columns=[oof.data.target])


def _dominant_outlier(oof: OutOfFold) -> Iterator[Finding]:
    losses = oof.weights * oof.errors**2
    if len(losses) >= _OUTLIER_ROWS and losses.mean() >= _OUTLIER_LOSS:
        yield from wild_row(oof.data, oof.problem.held_out, losses)


def wild_row(data: Dataset, rows: np.ndarray, losses: np.ndarray) -> Iterator[Finding]:
    """Warn of one of the held-out `rows` that holds most of their losses."""
    if (share := losses.max() / losses.sum()) >= _OUTLIER_SHARE:
        row = rows[losses.argmax()]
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
    chosen = oof.truth.answers(oof.predicted)
    if (never := ~rare & (np.bincount(chosen, minlength=len(counts)) == 0)).any():
        message = (
            f"No held-out row is predicted to be {listed(names[never])}. To find such rows, rank "
            "them by their probability, or say what missing one costs with "
            + setting("costs")
            + "."
        )
        yield note("class_never_predicted", message, columns=[data.target])


def _forecast_findings(oof: OutOfFold) -> Iterator[Finding]:
    """Warn of forecasts that miss a trend, or that lose to the seasonal-naive forecast."""
    axis = find_time_axis(oof.encoding, oof.data.time)
    if axis is None or oof.data.classes is not None:
        return
    errors, scale = oof.offsets.forecast_errors, oof.objective.target.scale
    if oof.naive:
        by_fold = oof.problem.split_by_fold(oof.y - oof.predicted)
        yield from _forecast_bias(by_fold, axis.name, scale)
        yield from _worse_than_naive(oof, *oof.naive, axis.name)
    elif errors:
        yield from _forecast_bias(errors, axis.name, scale)


def _forecast_bias(errors: Sequence[np.ndarray], time: str, scale: float) -> Iterator[Finding]:
    """Warn of forecast bias: forecasts that run too high, or too low, in nearly every fold."""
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
    """Warn if the seasonal-naive forecast beats the model, overall or clearly in the last fold."""
    errors = oof.errors, oof.objective.errors(oof.y, forecast)
    n_latest = len(oof.problem.folds[-1].test)
    lately = _WORSE_LATELY + _SAMPLING_Z / np.sqrt(n_latest)
    for rows, margin, when in ((np.s_[:], _WORSE, ""), (np.s_[-n_latest:], lately, " of late")):
        ours, naive = (root_mean_square(own[rows], oof.weights[rows]) for own in errors)
        if ours > margin * naive + _NEGLIGIBLE:
            sizes = (number(oof.objective.to_measure(size**2), 3) for size in (naive, ours))
            scores = f"{SCORES[oof.objective.key]} {' against '.join(sizes)}"
            message = (
                f"Repeating the last {counted(period, 'step')} of {quoted(time)} forecasts better "
                f"than the model does{when} ({scores}). Use that, or add the target's earlier "
                "values as columns."
            )
            yield warning("worse_than_naive", message, columns=[time])
            return


def _target_leakage(oof: OutOfFold, importance: Mapping[str, float]) -> Iterator[Finding]:
    """Warn of target leakage: input columns from which the target follows almost exactly."""
    if oof.data.classes is None:
        names = _numeric_leak(oof) or _relabelled_target(oof, importance)
    else:
        names = _class_leak(oof, importance)
    if names:
        several = ("together give", "they are", "them")
        gives, are, them = several if len(names) > 1 else ("gives", "it is", "it")
        message = (
            f"{listed(names)} {gives} {quoted(oof.data.target)} almost exactly, so the score says "
            f"nothing of rows where {are} not yet known. If so, leave {them} out (" + DROP + ")."
        )
        yield warning("leak", message, columns=names)


def _numeric_leak(oof: OutOfFold) -> list[str]:
    """Return the columns of which the target is a sum, a product or a monotone function.

    If the user gave a base model, an exact law is expected, so only a plain sum or mean counts.
    """
    data, rows = oof.data, sample_positions(len(oof.data.y), _NUMERIC_ROWS)
    encoding, frame = oof.encoding.without_words(data.frame.iloc[rows])
    names = [column.name for column in encoding.measures(data.time)]
    y, has_law = data.y[rows], oof.offsets.base is not None
    if not names or len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return []
    X = np.column_stack([numbers(frame[name]) for name in names])
    found = _sum_of_columns(X, y, exact=not has_law)
    if not (found or has_law):
        found = _monotone_copy(X, y) or _product_of_columns(X, y)
    return [names[column] for column in sorted(found)]


def _relabelled_target(oof: OutOfFold, importance: Mapping[str, float]) -> list[str]:
    """Return the category column whose labels are other names for the target's values, if any."""
    exact = np.mean((oof.y - oof.predicted) ** 2) <= _RELABELLED
    return [c for c in oof.encoding.categories if exact and importance[c] > _ALL_IMPORTANCE]


def _class_leak(oof: OutOfFold, importance: Mapping[str, float]) -> list[str]:
    """Return an important column whose labels, or whose ranges of values, each hold one class."""
    rows = sample_positions(len(oof.data.y), _CLASS_ROWS)
    y = oof.data.y[rows].astype(int)
    others = len(y) - np.bincount(y).max()
    if others < _LEAST_OTHERS:
        return []
    for name in list(importance)[:_SUSPECTS]:
        place = oof.encoding.places[name][0]
        cells = fill_missing(oof.problem.X[rows, place][:, None])[0]
        if not oof.problem.levels[place]:  # Allow one range a class, and one for empty cells.
            tree = DecisionTreeClassifier(max_leaf_nodes=y.max() + 2, random_state=0)
            cells = tree.fit(cells, y).apply(cells)
        table = contingency_matrix(cells.ravel(), y, sparse=True)
        wrong = len(y) - table.max(axis=1).sum()
        if wrong <= _LEFT_OVER * others and _ROWS_A_LABEL * table.shape[0] <= len(y):
            return [name]
    return []


def _sum_of_columns(X: np.ndarray, y: np.ndarray, exact: bool = True) -> list[int]:
    """Return a few columns of which the target is a weighted sum, if there are any."""
    usable = np.flatnonzero((~np.isnan(X)).sum(axis=0) >= max(len(y) // 2, _LEAST_ROWS))
    X, x_sizes = _standardise(X[:, usable])
    y, y_size = _standardise(y)
    relevant = rank_by_correlation(X, y)[: min(_MOST_COLUMNS, len(y) // 3)]
    # A difference of two columns is like neither of them, and shows only when all are fitted.
    joint = np.linalg.lstsq(np.nan_to_num(X[:, relevant]), y)[0]
    for order in (relevant[:1], relevant[np.argsort(-np.abs(joint))]):
        for count in range(1, min(len(order), _MOST_PLAIN_TERMS) + 1):
            chosen = order[:count]
            slopes, unexplained = _least_squares(X[:, chosen], y)
            in_units = np.abs(slopes) * y_size / x_sizes[chosen]
            plain = any(np.allclose(in_units * k, 1, atol=_UNIT_TOLERANCE) for k in (1, count))
            if (plain and unexplained < _NEAR_COPY) or (
                exact and count <= _MOST_TERMS and unexplained < _EXACT
            ):
                return usable[chosen].tolist()
    return []


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = values - np.nanmean(values, axis=0)
    size = np.nanmean(np.abs(centred), axis=0)
    size = np.where(size > 0, size, 1)
    return centred / size, size


def _least_squares(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the least-squares slopes on the rows without NaN, and the fit's 1 − R²."""
    complete = ~np.isnan(X).any(axis=1)
    X, y = X[complete], y[complete]
    if len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return np.zeros(X.shape[1]), 1.0
    X, y = X - X.mean(axis=0), y - y.mean()
    slopes = np.linalg.lstsq(X, y)[0]
    return slopes, float(np.var(y - X @ slopes) / np.var(y))


def _product_of_columns(X: np.ndarray, y: np.ndarray) -> list[int]:
    positive = np.flatnonzero(~(X <= 0).any(axis=0))
    if y.min() <= 0 or len(positive) == 0:
        return []
    return positive[_sum_of_columns(np.log(X[:, positive]), np.log(y))].tolist()


def _monotone_copy(X: np.ndarray, y: np.ndarray) -> list[int]:
    """Return a column that ranks the rows as the target does, such as its logarithm."""
    if len(np.unique(y)) < _LEAST_VALUES:
        return []
    ranks, own = pd.DataFrame(X).rank().to_numpy(), pd.Series(y).rank().to_numpy()
    best = int(rank_by_correlation(ranks, own - own.mean())[0])
    return [best] if _least_squares(ranks[:, [best]], own)[1] < _EXACT else []
