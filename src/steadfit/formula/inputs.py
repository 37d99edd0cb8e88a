"""From what `fit` was given to a table and an equation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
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
    if y is None and not isinstance(formula, str):
        raise SteadfitError(f"{NO_TARGET} Give y, or a formula that names the column to predict.")
    table = open_table(X if formula is None else as_table(X, formula), y)
    head, names = table.head, list(table.head.columns)
    if isinstance(sigma, Real):
        check_number("`sigma=`", sigma, positive=True)
        sigma = float(sigma)
    else:
        table, sigma = with_role(table, sigma, "sigma")
    table, weight = with_role(table, sample_weight, "sample_weight")
    noise = KnownNoise(sigma, bool(absolute_sigma), weight)
    named = find_column(y, head, "the target") if isinstance(y, str) else None
    own_name = getattr(y, "name", None)
    target = named or unused_name(
        own_name if isinstance(own_name, str) else "y", table.head.columns
    )
    others = [name for name in names if name != named and name not in noise.columns]
    signature, findings = None, list[Finding]()
    if isinstance(formula, str):
        equation = written_equation(formula, head, None if y is None else target)
        require_a_column(equation, [name for name in others if name != equation.target])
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
    given = [name for name in names if name != named]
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
    is_censored = bool(words or bounds_in(table.head[inputs.observed], words))
    kind = NoiseSettings(sigmas, correlation, words if is_censored else None)
    if kind.along:
        kind = replace(
            kind, correlation=f"ar1({find_column(kind.along, table.head, '`correlation=`')})"
        )
    if kind == inputs.noise.kind:
        return inputs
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
