"""A formula and its settings, checked against a table: all that a fit needs but the rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.cells import matrix, numbers
from steadfit.core.data.chunks import Arrays
from steadfit.core.data.origin import place
from steadfit.core.data.targets import as_column, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice, check_count, check_number
from steadfit.core.text import folded, listed, nearest, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, TapeCurve
from steadfit.formula.curves.python_functions import FunctionCurve, Signature
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import (
    Node,
    column,
    constant,
    evaluate,
    parameter,
    substitute,
)
from steadfit.formula.language.parsing import read_expression
from steadfit.formula.noise.losses import LOSSES, SQUARED, Loss, Robust


@dataclass(frozen=True)
class Solver:
    name: str = "lm"
    search: bool = True
    max_steps: int | None = None
    learning_rate: float | None = None
    target_mape: float | None = None

    def __post_init__(self) -> None:
        check_choice("`solver=`", self.name, ("lm", "gd", "adam"))
        if self.max_steps is not None:
            check_count("`max_steps=`", self.max_steps)
        for name, value in [
            ("`learning_rate=`", self.learning_rate),
            ("`target_mape=`", self.target_mape),
        ]:
            if value is not None:
                check_number(name, value, positive=True)
                if self.name == "lm":
                    raise SteadfitError(f"{name} needs `solver=` to be 'gd' or 'adam'.")


@dataclass(frozen=True)
class Noise:
    """What is known of each row's noise. Text names a column."""

    sigma: str | float | None = None
    absolute: bool = True
    weight: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.sigma, self.weight) if isinstance(name, str)]

    def sigmas(self, frame: pd.DataFrame) -> Any:
        """Each row's σ, with NaN for an empty cell, or one σ for all."""
        if not isinstance(self.sigma, str):
            return self.sigma or 1.0
        values = numbers(frame[self.sigma])
        if (bad := values <= 0).any():
            raise SteadfitError(
                f"`sigma=` must be above zero, but it is {number(values[bad][0])} at "
                f"{place(frame, frame.index[bad.argmax()])}. Correct it, or empty the cell."
            )
        return values

    def of_new_rows(self, frame: pd.DataFrame, given: Any = None) -> Any:
        """The σ of rows to be predicted: as `given`, or as in the fit. NaN where it is unknown."""
        if given is None:
            known = self.sigma in frame.columns if isinstance(self.sigma, str) else self.sigma
            return self.sigmas(frame) if known else math.nan
        if self.sigma is None:
            raise SteadfitError("sigma= can be given for new rows only if the fit had one.")
        values = as_column(
            np.full(len(frame), given) if np.isscalar(given) else given, len(frame), "sigma"
        )
        return Noise("sigma").sigmas(values.to_frame("sigma"))


@dataclass(frozen=True)
class Specification:
    equation: Equation
    #: The right side, with the fixed parameters filled in.
    curve: Curve
    start: Array  # (p,), with NaN where none is given
    fixed: Mapping[str, float]
    loss: Loss
    #: The column that holds the target, which the formula may call by another name.
    observed: str
    noise: Noise = field(default_factory=Noise)
    solver: Solver = field(default_factory=Solver)

    def __post_init__(self) -> None:
        if self.loss.sets_variance and (self.noise.sigma is not None or self.equation.transformed):
            raise SteadfitError(
                "`loss='poisson'` takes the counts as they are: give no `sigma=`, "
                "and put the column of counts alone on the formula's left side."
            )
        if isinstance(self.loss, Robust) and self.solver.name != "lm":
            raise SteadfitError(
                f"loss={quoted(self.loss.name)} (--loss) estimates its own scale, which only "
                "`solver='lm'` does."
            )

    @property
    def variance_known(self) -> bool:
        """Whether the size of the noise is given, so that the residuals need not estimate it."""
        given = self.noise.sigma is not None and self.noise.absolute
        return self.loss.sets_variance or (given and not isinstance(self.loss, Robust))

    @property
    def needed_columns(self) -> list[str]:
        """Those in which an empty cell leaves a row out."""
        sigma = [self.noise.sigma] if isinstance(self.noise.sigma, str) else []
        return list(dict.fromkeys([self.observed, *self.curve.columns, *sigma]))

    def prepare(self, frame: pd.DataFrame) -> Arrays:
        """The usable rows as (x, y, weight, label).

        x has shape (n, columns), y is on the left side's scale, and the weight multiplies a
        residual. The label is the row's index if that is a number, or else its position.
        """
        x, observed = matrix(frame, self.curve.columns), numbers(frame[self.observed])
        weight = np.full(len(frame), 1 / self.noise.sigmas(frame))
        if self.noise.weight is not None:
            weight *= np.sqrt(weights_of(frame[self.noise.weight]))
        usable = (weight > 0) & ~np.isnan(observed) & ~np.isnan(x).any(axis=1)
        y = self._on_left(self.equation.left, observed, x.T)
        self._refuse(
            frame, usable & ~np.isfinite(y), "the formula's left side is not defined there"
        )
        refused, reason = self.loss.refusal(y)
        self._refuse(frame, usable & refused, f"{reason} (loss={quoted(self.loss.name)})")
        if self.noise.sigma is not None and self.equation.transformed:
            with np.errstate(all="ignore"):
                weight /= self.stretch(observed, x.T)
            flat = usable & ~((weight > 0) & (weight < np.inf))
            self._refuse(frame, flat, "its sigma cannot be carried through the left side there")
        numbered = frame.index.dtype.kind == "i"
        arrays = x, y, weight, np.asarray(frame.index, np.int64) if numbered else np.arange(len(y))
        return arrays if usable.all() else tuple(array[usable] for array in arrays)

    def in_target_units(self, values: Array, x: Array) -> Array:
        """Values on the left side's scale, as values of the target. x has shape (columns, n)."""
        return self._on_left(self.equation.inverse, values, x)

    def stretch(self, target: Array, x: Array) -> Array:
        """How much the left side magnifies a small change in the target."""
        (slope,) = gradient(self.equation.left, [column(self.equation.target)])
        return np.abs(self._on_left(slope, target, x)) * np.ones_like(target)

    def quantity(self, text: str) -> Node:
        """A derived quantity, such as "log(2)*tau", as an expression of the free parameters."""

        def resolve(name: str, backticked: bool) -> Node:
            name = known_parameter(name, self.equation, f"The quantity {quoted(text)}")
            return constant(self.fixed[name]) if name in self.fixed else parameter(name)

        return read_expression(text, "quantity", resolve)

    def _on_left(self, node: Node, target: Array, x: Array) -> Array:
        columns = dict(zip(self.curve.columns, x, strict=True))
        return evaluate(node, {}, columns | {self.equation.target: target})

    def _refuse(self, frame: pd.DataFrame, rows: Array, reason: str) -> None:
        if rows.any():
            first = int(rows.argmax())
            raise SteadfitError(
                f"Column {quoted(self.observed)} is {frame[self.observed].iloc[first]} at "
                f"{place(frame, frame.index[first])}, and {reason}. Leave out such rows (`DataFrame.query`), "
                "or fit another way."
            )


def specify(
    equation: Equation,
    observed: str,
    *,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    loss: Any = SQUARED.name,
    noise: Noise | None = None,
    solver: Solver | None = None,
    signature: Signature | None = None,
) -> Specification:
    """Check the settings that name parameters. A Python function also gives its `signature`."""
    check_choice("`loss=`", loss, LOSSES)
    if not equation.parameters:
        raise SteadfitError(
            f"The formula {quoted(equation.text)} has no parameter to fit: each of its names is a "
            "column. Give a parameter a name that no column has."
        )
    starts = (signature.defaults if signature else {}) | _numbers(start, "start", equation)
    fixed = _numbers(fixed, "fixed", equation)
    limits = {
        name: _interval(name, pair) for name, pair in _by_name(bounds, "bounds", equation).items()
    }
    for name, value in (starts | fixed).items():
        low, high = limits.get(name, (-math.inf, math.inf))
        if not low <= value <= high:
            raise SteadfitError(
                f"{quoted(name)} is given as {number(value)}, which is outside its bounds= "
                f"(--bounds) of {number(low)} to {number(high)}."
            )
    fixed |= {name: low for name, (low, high) in limits.items() if low == high}
    free = [name for name in equation.parameters if name not in fixed]
    box = np.array([limits.get(name, (-math.inf, math.inf)) for name in free])
    if equation.right is not None:
        right = substitute(equation.right, {parameter(n): constant(v) for n, v in fixed.items()})
        curve: Curve = TapeCurve(right, free, equation.columns, box)
    else:
        assert signature is not None
        curve = FunctionCurve(signature, fixed, box, ())
    first = np.array([starts.get(name, math.nan) for name in free], float)
    return Specification(
        equation, curve, first, fixed, LOSSES[loss], observed, noise or Noise(), solver or Solver()
    )


def known_parameter(name: Any, equation: Equation, source: str) -> str:
    """The parameter that `source`, such as "`start=`", names."""
    for known in equation.parameters:
        if folded(str(name)) == folded(known):
            return known
    if name in (*equation.columns, equation.target):
        hint = " It is a column of the table."
    else:
        close = nearest(str(name), equation.parameters)
        hint = f" Did you mean {quoted(close)}?" if close else ""
    raise SteadfitError(
        f"{source} names {quoted(name)}, which is not a parameter.{hint} The parameters are "
        f"{listed(equation.parameters, most=20)}."
    )


def _by_name(setting: Any, word: str, equation: Equation) -> dict[str, Any]:
    source = f"{word}= (--{word})"
    if setting is not None and not isinstance(setting, Mapping | pd.Series):
        raise SteadfitError(
            f"{source} must be a dict by parameter name, with keys from "
            f"{listed(equation.parameters)}."
        )
    pairs = () if setting is None else setting.items()
    return {known_parameter(name, equation, source): value for name, value in pairs}


def _numbers(setting: Any, word: str, equation: Equation) -> dict[str, float]:
    values = _by_name(setting, word, equation)
    for name, value in values.items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise SteadfitError(
                f"{word}= (--{word}) must give {quoted(name)} a finite number, not {quoted(value)}."
            )
    return {name: float(value) for name, value in values.items()}


def _interval(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
        low, high = (
            -math.inf if low is None else float(low),
            math.inf if high is None else float(high),
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high and low < math.inf and high > -math.inf):
        raise SteadfitError(
            f"`bounds=` must give {quoted(name)} a lower and an upper bound, in that "
            f"order and with None for no bound, not {quoted(pair)}."
        )
    return low, high
