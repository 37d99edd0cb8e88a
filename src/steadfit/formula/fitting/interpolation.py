"""Choosing how an input of rate equations is read between its rows, where the text does not say.

The column's own shape gives the first choice, and the fit overrules it on clear evidence. A choice
is added to the formula's text as a statement, so predictions, files and exports all follow it.
"""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np
import pandas as pd

from steadfit.core.data.cells import matrix
from steadfit.core.findings import Finding, note
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.formula.checks.residual_patterns import PATTERN_CODES
from steadfit.formula.fitting.batch import BatchFit
from steadfit.formula.language.processes import INTERPOLATIONS, columns_in
from steadfit.formula.language.statements import interpolation_text
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.rows import FitRows, Keys, read_rows
from steadfit.formula.problem.specify import specify
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells, weight_by_spread
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_LEAST_STEP = 0.25  # The largest step of a staircase is over this share of its range.
_STEPPED_SHARE = 0.75  # Of all its movement, a staircase makes at least this share in single steps.
# These are falls in the deviance: one that is worth a new fit, and one that is 20 times as likely.
_PROMISING_GAIN, _CLEAR_GAIN = 2.0, 6.0
_TRIAL_STEPS = 3
_VISIBLE_SHIFT = 1.0  # A curve that moves by less, in residual variances, makes no clear gain.
_WORDS = {"previous": "until the next row", "next": "since the row before"}


def interpolations_by_shape(inputs: FitInputs) -> dict[str, str]:
    """Return the likeliest method for each input that changes, and for which the text has none."""
    if (rates := inputs.spec.equation.rates) is None:
        return {}
    doses = (name for dose in rates.doses if dose.by_row for name in rates.amount_columns(dose))
    settled = {rates.along, *doses, *dict(rates.stated)}
    if not (names := [name for name in columns_in(*rates.rates) if name not in settled]):
        return {}
    by = [*inputs.by, *rates.runs]
    table, used = inputs.table, list(dict.fromkeys([*by, rates.along, *names]))
    frame = table.head if table.in_memory else table.map_parts(itemgetter(used)).collect()
    groups = Keys.of(frame, by)[1] if by else 0
    methods = {}
    for name in names:
        rows = pd.DataFrame(matrix(frame, [rates.along, name]), columns=["time", "value"])
        rows = rows.assign(group=groups).dropna().drop_duplicates().sort_values(["group", "time"])
        values = rows["value"][rows["group"] >= 0].groupby(rows["group"])
        spans = (values.transform("max") - values.transform("min")).to_numpy()
        if (changes := spans > 0).any():
            is_stepped = _is_staircase(values.diff().to_numpy()[changes], spans[changes])
            methods[name] = "previous" if is_stepped else "linear"
    return methods


def _is_staircase(moves: Array, spans: Array) -> bool:
    """Return whether an input mostly rests, and goes from level to level between two rows.

    `moves` has each row's change, or NaN where a group begins, and `spans` its group's range. A
    smooth input that was rounded rests too, but crosses its range in small or equal steps.
    """
    in_ramp = np.diff(np.sign(moves), prepend=np.nan, append=np.nan) == 0
    sizes, shares = np.abs(moves), np.abs(moves) / spans
    steps = shares[(sizes > 0) & ~(in_ramp[:-1] | in_ramp[1:])]
    is_rounded = np.nanmax(sizes) < 1.5 * sizes[sizes > 0].min() < spans.max()
    return bool(
        np.sum(sizes == 0) >= np.sum(sizes > 0)
        and steps.sum() >= _STEPPED_SHARE * np.nansum(shares)
        and steps.max() > _LEAST_STEP
        and not is_rounded
    )


def promising_methods(
    inputs: FitInputs,
    methods: dict[str, str],
    name: str,
    spec: Specification,
    rows: FitRows,
    found: BatchFit,
) -> Iterator[dict[str, str]]:
    """Yield the `methods` with another one for this input, where a few steps show a gain by it.

    The steps begin at the fit `found`, and move each group by itself. So they show nothing if the
    groups have few rows, and then every method that moves the curve is promising.
    """
    is_fitted = found.fits.fitted[rows.groups].nonzero()[0]
    params, batch = found.fits.params[rows.groups[is_fitted]], rows.batch.take(is_fitted)
    if spec.has_own_levels:
        batch = weight_by_spread(ResponseCells(batch, len(spec.responses)), spec.loss)
    at_fit = Residuals.at(LeastSquares(spec.curve, batch), spec.loss, params)
    working, dof = at_fit.working, batch.sizes - len(spec.start)

    def problem_with(trial: dict[str, str]) -> LeastSquares:
        other = with_interpolations(inputs, trial)
        with read_rows(other, rows.needed, 0) as read:
            own = read.batch.take(is_fitted)  # Its empty cells may be filled in another way.
        own = replace(working.batch, x=own.x, context=own.context, _cache={})
        return LeastSquares(other.spec.curve.loosen_tolerance(), own, None, spec.settings.deadline)

    def deviance(problem: LeastSquares) -> float:
        cost = problem.solve(params, max_steps=_TRIAL_STEPS).cost
        return float(np.maximum(dof, 0) @ np.log(cost + working.rounding_cost))

    def shift(problem: LeastSquares) -> float:
        moved = Residuals.at(problem, SQUARED, params).weighted - at_fit.weighted
        squares = working.batch.group_sum(moved**2)
        return float(batch.sizes @ (squares / (at_fit.squares.cost + working.rounding_cost)))

    has_few_rows = np.median(dof) < len(spec.start)
    usual = np.nan if has_few_rows else deviance(problem_with(methods))
    for trial in (methods | {name: one} for one in INTERPOLATIONS if one != methods[name]):
        if has_few_rows:
            is_futile = shift(problem_with(trial)) < _VISIBLE_SHIFT
        else:
            is_futile = deviance(problem_with(trial)) >= usual - _PROMISING_GAIN
        if not is_futile:
            yield trial


def is_clear_gain(gain: float, found: BatchFit) -> bool:
    """Return whether the fit `found`, whose deviance is lower by `gain`, shows the true method.

    A step also delays or advances an input, and so can make up for part of a wrong formula. Where a
    pattern or an outlier remains in the residuals, the gain must be large for each row too.
    """
    codes = (*PATTERN_CODES, "influential_outlier")
    patterned = [flag.groups for flag in found.flags if flag.finding.code in codes]
    n_rows = found.fits.quality.n_rows[np.unique(np.concatenate([[], *patterned])).astype(int)]
    return bool(gain > max(_CLEAR_GAIN, n_rows.sum()))


def with_interpolations(inputs: FitInputs, methods: dict[str, str]) -> FitInputs:
    """Return the inputs with a statement and a note for each of the methods that is not linear."""
    if not (stepped := [pair for pair in methods.items() if pair[1] != "linear"]):
        return inputs
    spec = inputs.spec
    # Only a new line ends a comment, and only a semicolon ends a statement with no left side.
    text = spec.equation.text.rstrip()
    text += "\n" if "#" in text.rpartition("\n")[2] else ""
    text = "; ".join([text, *(interpolation_text(*pair) for pair in stepped)])
    equation = spec.equation.with_interpolations(text, stepped)
    spec = specify(equation, spec.observed, spec.settings.resolved(formula=text), spec.noise.weight)
    notes = (_stepped_note(*pair) for pair in stepped)
    return inputs._replace(spec=spec, findings=[*inputs.findings, *notes])


def _stepped_note(name: str, method: str) -> Finding:
    return note(
        "stepped_input",
        f"{quoted(name)} was taken to change in steps, with each value holding {_WORDS[method]}. "
        f"If it changes gradually, add the statement {interpolation_text(name, 'linear')}.",
        columns=[name],
    )
