"""From what `fit` was given to a table and an equation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.cells import kind_of, numbers
from steadfit.core.data.censoring import bounds_in, checked_words
from steadfit.core.data.columns import find_column, unused_name
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import NO_TARGET
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.settings import check_number
from steadfit.core.text import listed, quoted
from steadfit.formula.checks.misspelling import require_a_column
from steadfit.formula.curves.python_functions import Signature
from steadfit.formula.language.equation import Equation, linear_equation, written_equation
from steadfit.formula.language.statements import MAX_TEXT
from steadfit.formula.noise.choices import NoiseSettings
from steadfit.formula.specification import KnownNoise


@dataclass(frozen=True)
class FitInputs:
    #: X, with y, σ and the weights beside it where they were given as values.
    table: Table
    equation: Equation
    signature: Signature | None
    #: The column of `table` that holds the target.
    observed: str
    noise: KnownNoise
    #: X's own columns, without the target.
    given: list[str]
    #: Whether no formula was given, so that the model is linear in all columns.
    implied: bool
    findings: Sequence[Finding]


def read_inputs(
    formula: Any,
    X: Any,
    y: Any = None,
    *,
    sigma: Any = None,
    absolute_sigma: bool = True,
    sample_weight: Any = None,
    intercept: bool = True,
) -> FitInputs:
    """`y`, `sigma` and `sample_weight` may each be values, or the name of a column of X."""
    formula = model_text(formula)
    if isinstance(y, pd.DataFrame) and y.shape[1] > 1 and isinstance(formula, str):
        X, y = _with_responses(open_table(as_table(X, formula)), y), None
    if y is None and not isinstance(formula, str):
        raise SteadfitError(f"{NO_TARGET} Give y, or a formula that names the column to predict.")
    table = open_table(X if formula is None else as_table(X, formula), y)
    head, names = table.head, table.head.columns.tolist()
    if isinstance(sigma, Mapping):
        sigma = dict(sigma)
        for name in sigma:
            table, sigma[name] = _with_sigma(table, sigma[name])
    else:
        table, sigma = _with_sigma(table, sigma)
    table, weight = with_role(table, sample_weight, "sample_weight")
    noise = KnownNoise(sigma, bool(absolute_sigma), weight)
    named = find_column(y, head, "the target") if isinstance(y, str) else None
    own_name = getattr(y, "name", None)
    taken = names if table.head is head else table.head.columns
    target = named or unused_name(own_name if isinstance(own_name, str) else "y", taken)
    others = [name for name in names if name != named and name not in noise.columns]
    signature, findings = None, list[Finding]()
    if isinstance(formula, str):
        equation = written_equation(formula, head, None if y is None else target)
        require_a_column(equation, [name for name in others if name not in equation.targets])
        _check_responses(equation, y, sigma)
    elif formula is None:
        equation, findings = _linear(table, target, others, intercept)
    elif callable(formula):
        as_tuple = isinstance(X, tuple) and len(X) == len(others) != len(head)
        signature = Signature.of(formula, others, as_tuple)
        equation = signature.equation(target)
    else:
        raise SteadfitError(
            f"The formula must be text or a function, not a {type(formula).__name__}."
        )
    if y is None:
        named = equation.target
    elif named is None:
        table = table.with_column(equation.target, y)
    elif named in equation.columns or equation.target in set(names) - {named}:
        raise SteadfitError(
            f"The formula {quoted(equation.text)} does not predict {quoted(named)}."
        )
    given = [
        name for name in names if name != named and (y is not None or name not in equation.targets)
    ]
    if equation.processes:
        equation = equation.anchored(table.head.rename(columns={named: equation.target}))
    if equation.responses and sigma == 1:  # It says only that they have one noise level.
        noise = replace(noise, absolute=False)
    if isinstance(sigma, Mapping) and not equation.responses:
        noise = noise.of_response(equation.target)
    return FitInputs(
        table,
        equation,
        signature,
        named or equation.target,
        noise,
        given,
        formula is None,
        findings,
    )


def model_text(formula: Any) -> Any:
    """The text of a model that is given as the path of its file. Any other is left as it is."""
    if not isinstance(formula, PathLike):
        return formula
    try:
        with Path(formula).open(encoding="utf-8-sig") as file:
            return file.read(MAX_TEXT + 1)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise SteadfitError(f"Cannot read the model file {quoted(formula)}: {reason}.") from None


def _with_responses(table: Table, y: pd.DataFrame) -> Table:
    for name, values in y.items():
        table = table.with_column(str(name), values)
    return table


def _with_sigma(table: Table, sigma: Any) -> tuple[Table, Any]:
    if not isinstance(sigma, Real):
        return with_role(table, sigma, "sigma")
    check_number("`sigma=`", sigma, positive=True)
    return table, float(sigma)


def _check_responses(equation: Equation, y: Any, sigma: Any) -> None:
    if equation.responses and y is not None:
        raise SteadfitError(
            f"The model has the responses {listed(equation.targets)}, so leave out `y=`."
        )
    if isinstance(sigma, Mapping) and (
        set(sigma) != set(equation.targets) or None in sigma.values()
    ):
        raise SteadfitError(
            f"`sigma=` names {listed(sigma) or 'nothing'}, but must give a value for each "
            f"response, and for nothing else: {listed(equation.targets)}."
        )


def with_noise(
    inputs: FitInputs, x_sigma: Any, correlation: str | None, censored: Any
) -> FitInputs:
    """With the settings that say what kind of noise it is, checked against the table."""
    table, columns, words = inputs.table, inputs.equation.columns, checked_words(censored)
    if not (x_sigma is None or isinstance(x_sigma, Mapping)):
        if len(columns) != 1:
            raise SteadfitError(f"`x_sigma=` must say which of {listed(columns)} it is for.")
        x_sigma = {columns[0]: x_sigma}
    sigmas: dict[str, Any] = {}
    for name, sigma in (x_sigma or {}).items():
        # The one column of a plain array is also called x.
        name = columns[0] if name == "x" and columns == ("x1",) else name
        if isinstance(sigma, Real):
            check_number("`x_sigma=`", sigma)
            sigmas[name] = float(sigma)
        else:
            table, sigmas[name] = with_role(table, sigma, "x_sigma")
    observed = [one.target for one in inputs.equation.responses] or [inputs.observed]
    is_censored = bool(words) or any(bounds_in(table.head[name], words) for name in observed)
    if not (sigmas or is_censored) and correlation is None:
        return inputs
    kind = NoiseSettings(sigmas, correlation, words if is_censored else None)
    if kind.along:
        kind = replace(
            kind, correlation=f"ar1({find_column(kind.along, table.head, '`correlation=`')})"
        )
    return replace(inputs, table=table, noise=replace(inputs.noise, kind=kind))


def as_table(X: Any, formula: Any) -> Any:
    """A single run of numbers as a table of one column. Anything else is left as it is."""
    if isinstance(X, pd.Series):
        in_formula = isinstance(formula, str) and re.search(
            rf"(?<!\w){re.escape(str(X.name))}(?!\w)", formula
        )
        return X.to_frame(X.name if in_formula and isinstance(X.name, str) else 0)
    flat = isinstance(X, list | tuple | range) and all(isinstance(value, Real) for value in X)
    if flat or isinstance(X, Real) or (isinstance(X, np.ndarray) and X.ndim < 2):
        return np.reshape(X, (-1, 1))
    return X


def _linear(
    table: Table, target: str, columns: list[str], intercept: bool
) -> tuple[Equation, list[Finding]]:
    """The linear model in the columns that can add something to it."""
    head = table.head
    numeric = [name for name in columns if kind_of(head[name]) in ("number", "boolean")]
    can_tell = intercept and table.in_memory
    constant = [name for name in numeric if can_tell and _is_constant(numbers(head[name]))]
    reasons = {
        "where there are no numbers. A cascade can use text and dates": set(columns) - set(numeric),
        "where every row is the same, as the intercept already covers that": set(constant),
    }
    findings = [
        note("columns_left_out", f"The linear model leaves out {listed(sorted(names))}, {reason}.")
        for reason, names in reasons.items()
        if names
    ]
    return linear_equation(target, [n for n in numeric if n not in constant], intercept), findings


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.nanmin(values) == np.nanmax(values))
