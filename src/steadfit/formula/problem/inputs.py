"""Turning the arguments of `fit` into a table and a specification of what to fit to it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.data.cells import is_empty, kind_of, numbers
from steadfit.core.data.censoring import bounds_in, parse_limits
from steadfit.core.data.columns import find_column, unused_name
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import NO_TARGET
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.settings import check_number
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.misspelling import require_a_column
from steadfit.formula.curves.python_functions import Signature
from steadfit.formula.language.equation import Equation, linear_equation, parse_equation
from steadfit.formula.language.statements import MAX_TEXT
from steadfit.formula.problem.dose_rows import without_placeholders
from steadfit.formula.problem.events import resolve_event
from steadfit.formula.problem.left_out import LeftOut
from steadfit.formula.problem.levels import read_levels
from steadfit.formula.problem.proportions import find_proportion
from steadfit.formula.problem.specify import fit_ranges, specify
from steadfit.formula.settings import FormulaSettings, name_list, ordering_column, split_event
from steadfit.formula.specification import KnownNoise, Specification, within


class FitInputs(NamedTuple):
    """A table, and the specification of what to fit to it."""

    #: X, with y, σ and the weights beside it where they were given as values.
    table: Table
    spec: Specification
    #: The columns that tell the groups apart. A single fit has none.
    by: list[str]
    #: X's own columns, without the target.
    given: list[str]
    findings: Sequence[Finding]
    #: The positions of rows that stay in the table, but whose readings are not to be fitted.
    emptied: Sequence[int]
    #: The equation as it would be if one treatment's levels were, or were not, separate runs.
    other_layouts: Sequence[Equation] = ()


def read_inputs(settings: FormulaSettings, X: Any, y: Any, sample_weight: Any) -> FitInputs:
    """Open the table, parse the formula, and resolve the settings against both.

    `y` and `sample_weight` may each be values, or the name of a column of X.
    """
    formula = model_text(settings.formula)
    if y is None and not isinstance(formula, str):
        raise SteadfitError(f"{NO_TARGET} Give y, or a formula that names the column to predict.")
    X = X if settings.by is None else _concatenate_tables(X, settings.by)
    table = open_table(X if formula is None else as_table(X, formula), y)
    if isinstance(y, pd.DataFrame) and y.shape[1] > 1 and isinstance(formula, str):
        for name, values in y.items():
            table = table.with_column(str(name), values)
        y = None
    head, names, by = table.head, table.head.columns.tolist(), _key_columns(settings.by, table)
    table, sigma = _add_sigma(table, settings.sigma, "sigma")
    table, weight = with_role(table, sample_weight, "sample_weight")
    named = find_column(y, head, "the target") if isinstance(y, str) else None
    own_name = getattr(y, "name", None)
    taken = names if table.head is head else table.head.columns
    target = named or unused_name(own_name if isinstance(own_name, str) else "y", taken)
    reserved = [named, *KnownNoise(sigma, weight=weight).columns]
    others = [name for name in names if name not in reserved]
    event = (
        [find_column(split_event(settings.event, names)[0], head, setting("event"))]
        if settings.event
        else []
    )
    variables = [name for name in others if name not in by + event]

    equation, signature = None, None
    if isinstance(formula, str):
        equation = parse_equation(formula, head, None if y is None else target)
        require_a_column(equation, [name for name in others if name not in equation.targets])
        _check_responses(equation, y, named, names)
    elif callable(formula):
        as_tuple = isinstance(X, tuple) and len(X) == len(variables) != len(head)
        signature = Signature.of(formula, variables, as_tuple)
        equation = signature.equation(target)
    elif formula is not None:
        raise SteadfitError(
            f"The formula must be text or a function, not a {type(formula).__name__}."
        )
    observed = named or (equation.target if equation else target)
    if y is not None and named is None:
        table = table.with_column(observed, y)

    # Every array must be a column before any row is left out.
    table, x_sigma = _add_sigma(table, settings.x_sigma, "x_sigma")
    findings, entries, emptied = list(_idle_setting_notes(settings)), None, []
    dropped = []
    if settings.leave_out is not None:
        left_out = LeftOut.of(settings.leave_out, table, formula, None if y is None else observed)
        table, entries = left_out.rest(table), left_out.entries
        findings, dropped = findings + left_out.findings(), [left_out.rows]
        emptied = np.flatnonzero(left_out.positions >= 0).tolist() if left_out.emptied else []
    readings = equation.targets if equation and equation.responses else [observed]
    if equation is not None:
        table, placeholders, notes = without_placeholders(table, equation, readings, by)
        findings, emptied = findings + notes, [*emptied, *placeholders]
    else:
        equation, notes = _linear_model(table, target, variables, settings.intercept)
        findings += notes
    layouts = [equation]
    if equation.treatments:
        is_usable = partial(_is_usable, equation, readings, weight, settings)
        layouts = [
            parse_equation(formula, head, None if y is None else target, treatments)
            for treatments in read_levels(table, equation, by, is_usable, dropped)
        ]
    if equation.processes:
        anchors = table.head.rename(columns={observed: equation.target})
        layouts = [one.with_anchors(anchors) for one in layouts]
    equation = layouts[0]
    noise = _resolve_noise(settings, sigma, x_sigma, table, equation, observed)
    settings = settings.resolved(formula=formula, leave_out=entries, **noise)
    settings, notes = resolve_event(settings, table)
    findings += notes
    spec = specify(equation, observed, settings, weight, signature)
    if proportion := find_proportion(table, spec, y is None or bool(named)):
        spec = specify(equation, observed, settings.resolved(loss="binomial"), weight, signature)
        findings.append(proportion)
    predicted = equation.targets if y is None else [named]
    given = [name for name in names if name not in predicted]
    return FitInputs(table, spec, by, given, findings, emptied, layouts[1:])


def _is_usable(
    equation: Equation,
    readings: Sequence[str],
    weight: str | None,
    settings: FormulaSettings,
    frame: pd.DataFrame,
) -> Array:
    """Return which rows will be fitted, as far as that shows before the levels are known."""
    usable = ~np.all([is_empty(frame[name]) for name in readings], axis=0)
    for name in () if equation.processes or equation.responses else equation.columns:
        usable &= ~is_empty(frame[name])
    if weight is not None:
        usable &= numbers(frame[weight]) != 0
    return usable & within(frame, fit_ranges(settings.fit_range, equation))


def model_text(formula: Any) -> Any:
    """Return the file's text if the formula is a path, or else the formula as it is."""
    if not isinstance(formula, PathLike):
        return formula
    try:
        with Path(formula).open(encoding="utf-8-sig") as file:
            return file.read(MAX_TEXT + 1)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise SteadfitError(f"Cannot read the model file {quoted(formula)}: {reason}.") from None


def _idle_setting_notes(settings: FormulaSettings) -> Iterator[Finding]:
    """Yield a note for each setting that was given but has no effect on this fit."""
    if not settings.absolute_sigma and settings.sigma is None:
        cause = setting("absolute_sigma", False) + " has no effect without " + setting("sigma")
        advice = "For noise in proportion to the curve, give " + setting("loss", "relative")
        yield note("idle_setting", cause + ". " + advice + ".")
    if not settings.intercept and settings.formula is not None:
        cause = setting("intercept", False) + " is for the linear model, and has no effect here."
        yield note("idle_setting", cause + " A formula has the terms that you write.")


def _concatenate_tables(X: Any, by: Any) -> Any:
    """Return a dict of tables as one table, with their keys in the column `by`, or else X."""
    tables = list(X.values()) if isinstance(X, Mapping) else []
    if not (tables and all(isinstance(table, pd.DataFrame) for table in tables)):
        return X
    name = next(iter(name_list("by", by)), "")
    if any(name in table.columns for table in tables):
        raise SteadfitError(
            setting("by") + f" names the new column of the tables' keys, but {quoted(name)} is "
            "taken.",
            columns=[name],
        )
    return pd.concat([table.assign(**{name: key}) for key, table in X.items()], ignore_index=True)


def _key_columns(by: Any, table: Table) -> list[str]:
    if by is None:
        return []
    found = [find_column(name, table.head, setting("by")) for name in name_list("by", by)]
    if not found:
        raise SteadfitError(setting("by") + " must name the column that tells the groups apart.")
    return list(dict.fromkeys(found))


def _add_sigma(table: Table, sigma: Any, role: str) -> tuple[Table, Any]:
    """Move any array of σ into a new column, and return the table and the rewritten setting.

    The setting is then a column's name, a number, or a dict of names and numbers.
    """
    if isinstance(sigma, Mapping):
        resolved = {}
        for name, one in sigma.items():
            table, resolved[name] = _add_sigma(table, one, role)
        return table, resolved
    if not isinstance(sigma, Real):
        return with_role(table, sigma, role)
    check_number(setting(role), sigma, positive=role == "sigma")
    return table, float(sigma)


def _check_responses(equation: Equation, y: Any, named: str | None, columns: list[str]) -> None:
    """Refuse a `y` that the formula does not predict. `named` is the column that `y` names."""
    if equation.responses and y is not None:
        cause = f"The model has the responses {listed(equation.targets)}, so leave out "
        raise SteadfitError(cause + setting("y") + ".", columns=equation.targets)
    if named and (named in equation.columns or equation.target in set(columns) - {named}):
        raise SteadfitError(
            f"The formula {quoted(equation.text)} does not predict {quoted(named)}.",
            columns=[named],
        )


def _resolve_noise(
    settings: FormulaSettings, sigma: Any, x_sigma: Any, table: Table, equation: Equation, y: str
) -> dict[str, Any]:
    """Check `sigma`, `x_sigma`, `correlation` and `censored`, and return them in standard form.

    `y` names the target. `censored` is None unless a reading is censored, and `x_sigma` is a dict.
    """
    if isinstance(sigma, Mapping) and (set(sigma) != {*equation.targets} or None in sigma.values()):
        raise SteadfitError(
            setting("sigma") + f" names {listed(sigma) or 'nothing'}, but must give a value for "
            f"each response, and for nothing else: {listed(equation.targets)}."
        )
    columns, correlation = equation.variables, settings.correlation
    if not (x_sigma is None or isinstance(x_sigma, Mapping)):
        if len(columns) != 1:
            raise SteadfitError(
                setting("x_sigma") + f" must say which of {listed(columns)} it is for."
            )
        x_sigma = {columns[0]: x_sigma}
    if x_sigma and columns == ("x1",):  # The one column of a plain array is also called x.
        x_sigma = {"x1" if name == "x" else name: one for name, one in x_sigma.items()}
    if correlation is not None and (along := ordering_column(correlation)):
        correlation = f"ar1({find_column(along, table.head, setting('correlation'))})"
    words = parse_limits(settings.censored)
    readings = equation.targets if equation.responses else [y]
    is_censored = words or any(bounds_in(table.head[name], words) for name in readings)
    # For several responses, a σ of 1 says only that they have one noise level.
    is_absolute = settings.absolute_sigma and not (equation.responses and sigma == 1)
    is_one_of_many = isinstance(sigma, Mapping) and not equation.responses
    return {
        "sigma": sigma[equation.target] if is_one_of_many else sigma,
        "absolute_sigma": bool(is_absolute),
        "x_sigma": x_sigma or {},
        "correlation": correlation,
        "censored": words if is_censored else None,
    }


def as_table(X: Any, formula: Any) -> Any:
    """Return a Series, a 1-D sequence or a number as a one-column table, and other X unchanged."""
    if isinstance(X, pd.Series):
        word = rf"(?<!\w){re.escape(str(X.name))}(?!\w)"
        in_formula = isinstance(formula, str) and re.search(word, formula)
        return X.to_frame(X.name if in_formula and isinstance(X.name, str) else 0)
    flat = isinstance(X, list | tuple | range) and all(isinstance(value, Real) for value in X)
    if flat or isinstance(X, Real) or (isinstance(X, np.ndarray) and X.ndim < 2):
        return np.reshape(X, (-1, 1))
    return X


def _linear_model(
    table: Table, target: str, columns: list[str], intercept: bool
) -> tuple[Equation, list[Finding]]:
    """Return the linear model in the numeric columns that vary, with notes on the others."""
    head = table.head
    numeric = [name for name in columns if kind_of(head[name]) in ("number", "boolean")]
    can_tell = intercept and table.in_memory
    values = ((name, numbers(head[name])) for name in numeric if can_tell)
    constant = [name for name, own in values if np.nanmin(own) == np.nanmax(own)]
    reasons = {
        "where there are no numbers. A cascade can use text and dates": set(columns) - set(numeric),
        "where every row is the same, as the intercept already covers that": set(constant),
    }
    findings = [
        note("columns_left_out", f"The linear model leaves out {listed(out)}, {why}.", columns=out)
        for why, unsorted in reasons.items()
        if (out := sorted(unsorted))
    ]
    return linear_equation(target, [n for n in numeric if n not in constant], intercept), findings
