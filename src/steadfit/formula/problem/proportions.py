"""Recognising a response that is a proportion, and so has binomial noise."""

from functools import partial

import numpy as np
import pandas as pd

from steadfit.core.data.censoring import censored_numbers
from steadfit.core.data.sources import Table
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.formula.language.equation import Equation
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.specification import count_trials

_FIRST_ROWS = 1000


def find_proportion(
    table: Table, equation: Equation, observed: str, settings: FormulaSettings, is_column: bool
) -> Finding | None:
    """Return a note that the response is a proportion, or None if it is not or the user has said.

    A ratio counts only if the target `is_column` of the table. A caller who passes y as values
    expects predictions in the units of y.
    """
    is_left_open = settings.loss is None and settings.sigma is None
    if not is_left_open or settings.formula is None or equation.responses:
        return None
    if equation.transformed:
        equation = equation.as_proportion()
        if not (is_column and equation.trials and equation.trials.names("column")):
            return None
    # Most tables are ruled out by their first rows, which spares a pass over a stream.
    outcomes = partial(_outcomes, equation, observed, settings)
    if outcomes(table.head, _FIRST_ROWS)["other"]:
        return None
    seen = table.map_parts(lambda part: pd.DataFrame([outcomes(part, None)])).collect().any()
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


def _outcomes(
    equation: Equation,
    observed: str,
    settings: FormulaSettings,
    frame: pd.DataFrame,
    end: int | None,
) -> dict[str, bool]:
    """Return whether the rows before `end` hold any success, any failure, and any other value."""
    counts = censored_numbers(frame[observed], settings.censored or {})[0][:end]
    trials = count_trials(equation.trials, frame)[:end] if equation.trials else 1.0
    other = (counts % 1 > 0) | (trials % 1 > 0) | (counts < 0) | (counts > trials)
    seen = {"successes": counts > 0, "failures": counts < trials, "other": other}
    return {name: bool(np.count_nonzero(rows)) for name, rows in seen.items()}
