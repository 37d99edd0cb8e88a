"""Recognising a response that is a proportion, and so has binomial noise."""

from functools import partial

import pandas as pd

from steadfit.core.data.censoring import censored_numbers
from steadfit.core.data.sources import Table
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.formula.language.equation import Equation
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.specification import Specification, count_trials


def find_proportion(table: Table, spec: Specification, is_column: bool) -> Finding | None:
    """Return a note that the response is a proportion, or None if it is not or the user has said.

    `spec` is the fit by least squares. A ratio counts only if the target `is_column` of the table.
    A caller who passes y as values expects predictions in the units of y.
    """
    equation, observed, settings = spec.equation, spec.observed, spec.settings
    is_left_open = settings.loss is None and settings.sigma is None
    if not is_left_open or settings.formula is None or equation.responses:
        return None
    if equation.transformed:
        equation = equation.as_proportion()
        if not (is_column and equation.trials and equation.trials.names("column")):
            return None
    elif _begins_with_other(table.head[observed]) or not _suits_single_trials(spec):
        return None
    outcomes = partial(_outcomes, equation, observed, settings)
    if outcomes(table.head)["other"].any():  # That spares a pass over a stream.
        return None
    seen = table.map_parts(outcomes).collect().any()
    if seen["other"] or not (seen["successes"] and seen["failures"]):
        return None
    cause, columns = f"{quoted(observed)} is always 0 or 1", [observed]
    if equation.trials:
        columns = list(dict.fromkeys([observed, *equation.trials.names("column")]))
        cause = f"{listed(columns)} are counts"
    message = (
        f"{cause}, so the noise is binomial and the curve is a probability. For least squares, use "
    )
    return note("proportion", message + setting("loss", "squared") + ".", columns=columns)


def _suits_single_trials(spec: Specification) -> bool:
    """Return whether readings of 0 and 1 could be fitted as single trials.

    A line cannot stay between 0 and 1, so it is the linear probability model of least squares.
    Weights only compare the rows, and the binomial would take them for numbers of trials.
    """
    is_line = spec.curve.is_linear and spec.curve.columns and not spec.fixed
    return not (is_line or spec.noise.weight or spec.loss.censoring)


def _begins_with_other(readings: pd.Series) -> bool:
    """Return whether the first reading is a number but 0 or 1, which rules out most tables."""
    first = readings.to_numpy()[:1]
    return first.dtype.kind in "fiu" and any(
        abs(value * (value - 1)) > 0 for value in first.tolist()
    )


def _outcomes(
    equation: Equation, observed: str, settings: FormulaSettings, frame: pd.DataFrame
) -> pd.DataFrame:
    """Return one row that says whether there is any success, any failure, and any other value."""
    counts = censored_numbers(frame[observed], settings.censored or {})[0]
    trials = count_trials(equation.trials, frame) if equation.trials else 1.0
    other = (counts % 1 > 0) | (trials % 1 > 0) | (counts < 0) | (counts > trials)
    seen = {"successes": counts > 0, "failures": counts < trials, "other": other}
    return pd.DataFrame({name: [rows.any()] for name, rows in seen.items()})
