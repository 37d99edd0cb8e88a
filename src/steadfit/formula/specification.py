"""A formula and its settings, checked against a table: all that a fit needs but the rows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import labels, matrix, numbers
from steadfit.core.data.chunks import concatenated
from steadfit.core.data.origin import cell_at, place
from steadfit.core.data.targets import as_column, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import folded, listed, nearest, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Observations
from steadfit.formula.curves.curve import Curve
from steadfit.formula.curves.python_functions import Signature
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import (
    Node,
    column,
    constant,
    evaluate,
    parameter,
    substitute,
)
from steadfit.formula.language.parsing import parse_expression
from steadfit.formula.language.priors import Prior
from steadfit.formula.language.processes import columns_in, process_nodes
from steadfit.formula.language.statements import quote_name
from steadfit.formula.language.treatments import plain_name
from steadfit.formula.noise.life import unit_counts, with_lives_named
from steadfit.formula.noise.losses import Loss
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.solvers.irls import STEP_LIMIT

_SMALLEST, _LARGEST = 1e-150, 1e150  # Squares must fit in a double.


def count_trials(trials: Node, frame: pd.DataFrame) -> Array:
    """Return each row's number of trials, from an expression of the frame's columns."""
    columns = {name: numbers(frame[name]) for name in trials.names("column")}
    return np.full(len(frame), evaluate(trials, {}, columns), float)


@dataclass(frozen=True)
class KnownNoise:
    """The σ and sample weight that the user gives each row, for weighted least squares.

    Text names a column, and a dict has an entry for each response. A proportion's σ is 1/√`trials`.
    """

    sigma: str | float | Mapping[str, str | float] | None = None
    absolute: bool = True
    weight: str | None = None
    trials: Node | None = None

    @property
    def columns(self) -> list[str]:
        sigmas = self.sigma.values() if isinstance(self.sigma, Mapping) else [self.sigma]
        named = [name for name in (*sigmas, self.weight) if isinstance(name, str)]
        return [*named, *(self.trials.names("column") if self.trials else ())]

    @property
    def sigma_columns(self) -> list[str]:
        """Return the columns from which one response's σ is read."""
        if self.trials:
            return list(self.trials.names("column"))
        return [self.sigma] if isinstance(self.sigma, str) else []

    def of_response(self, equation: Equation) -> "KnownNoise":
        if not (equation.trials or isinstance(self.sigma, Mapping)):
            return self
        sigma = self.sigma[equation.target] if isinstance(self.sigma, Mapping) else self.sigma
        return replace(self, sigma=sigma, trials=equation.trials)

    def proportions(self, frame: pd.DataFrame, readings: Array) -> Array:
        """Return the readings over their trials, or as they are if the frame gives no trials."""
        if self.trials is None or not set(self.sigma_columns) <= set(frame.columns):
            return readings
        with np.errstate(all="ignore"):
            return readings / count_trials(self.trials, frame)

    def sigmas(self, frame: pd.DataFrame) -> Any:
        """Return each row's σ, with NaN for an empty cell, or one σ for all."""
        if self.trials:
            with np.errstate(all="ignore"):
                return count_trials(self.trials, frame) ** -0.5
        if not isinstance(self.sigma, str):
            return self.sigma or 1.0
        values = numbers(frame[self.sigma])
        if (bad := values <= 0).any():
            label = frame.index[bad.argmax()]
            raise SteadfitError(
                setting("sigma") + f" must be above zero, but it is {number(values[bad][0])} at "
                f"{place(frame, label)}. Correct it, or empty the cell.",
                cell=cell_at(frame, label, self.sigma),
            )
        return values

    def of_new_rows(self, frame: pd.DataFrame, given: Any = None) -> Any:
        """Return the noise σ of new rows: `given`, or the fit's σ column or number, or else NaN."""
        if given is None:
            known = (self.sigma or self.trials) and all(
                name in frame for name in self.sigma_columns
            )
            return self.sigmas(frame) if known else math.nan
        if self.sigma is None:
            raise SteadfitError(
                setting("sigma") + " can be given for new rows only if the fit had one."
            )
        each = np.full(len(frame), given) if np.isscalar(given) else given
        values = as_column(each, len(frame), "sigma")
        return KnownNoise("sigma").sigmas(values.to_frame("sigma"))


@dataclass(frozen=True)
class Specification:
    """The problem to be solved: the curve, its start and constraints, the loss and the settings."""

    equation: Equation
    settings: FormulaSettings
    #: The right side, with the fixed parameters filled in.
    curve: Curve
    start: Array  # (p,), with NaN where none is given
    fixed: Mapping[str, float]
    loss: Loss
    #: The column that holds the target, which the formula may call by another name.
    observed: str
    noise: KnownNoise
    #: How to call the formula, if it is a Python function.
    signature: Signature | None
    #: The parameters that a constraint eliminates, as expressions of the free ones.
    eliminated: Mapping[str, Node]
    #: The inequality constraints that are not bounds, each as a margin that must stay positive.
    inequalities: Mapping[str, Node]
    #: The starting or fixed values that are given for each group, by parameter and then by key.
    by_group: Mapping[str, Mapping[Any, float]]
    #: If there are several responses, the specification of each one alone.
    responses: tuple["Specification", ...] = ()
    #: The user's derived quantities, as expressions of the free parameters.
    derived: Mapping[str, Node] = field(default_factory=dict)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    #: The free parameters that compare a level with a random reference level, and that reference.
    contrasts: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        is_altered = self.noise.sigma is not None or self.equation.transformed
        if self.loss.counts and is_altered:
            raise SteadfitError(
                setting("loss", self.loss.name)
                + " takes the counts as they are: give no "
                + setting("sigma")
                + ", and put the column of counts alone on the formula's left "
                "side, or for a proportion over its trials, as in dead/total."
            )
        if self.loss.x_errors and not self.curve.pointwise:
            raise SteadfitError(
                setting("x_sigma") + " needs a curve that can be read at any place by itself, as a "
                "formula's can, and not a rate equation or a function of whole columns."
            )
        if self.has_own_levels and self.settings.descends:
            cause = "Only " + setting("solver", "lm") + " finds a noise level for each response."
            raise SteadfitError(cause + " Give " + setting("sigma") + ".")

    @property
    def each(self) -> tuple["Specification", ...]:
        """Return the specification of each response."""
        return self.responses or (self,)

    @property
    def is_system(self) -> bool:
        """Return whether the rows must be evaluated together, as a differential equation's are."""
        return not (self.curve.pointwise or self.signature)

    @property
    def has_own_levels(self) -> bool:
        """Return whether each of several responses has a noise level that must be estimated."""
        return bool(self.responses) and self.noise.sigma is None and not self.variance_known

    @property
    def variance_known(self) -> bool:
        """Return whether the noise's variance is given, and not estimated from the residuals."""
        return self.loss.is_known

    @property
    def finds_noise(self) -> bool:
        """Return whether the kind of noise is left to the data."""
        return self.settings.loss is None

    @property
    def chooses_errors(self) -> bool:
        """Return whether the errors are a sandwich's, for the noise that the residuals show."""
        return self.finds_noise and not (
            self.loss.correlation or self.settings.random or self.priors
        )

    @property
    def refits_noise(self) -> bool:
        """Return whether noise that is found calls for a new fit, as it would bias the values."""
        return self.finds_noise and bool(
            self.loss.has_options or self.settings.random or self.priors
        )

    @property
    def n_stand_ins(self) -> int:
        """Return how many rows the priors can stand in for, which needs noise of a known size."""
        return sum(bool(one.cost.parameters) for one in self.priors.values()) * self.variance_known

    @cached_property
    def has_start(self) -> bool:
        """Return whether the user's start gives every parameter that needs one."""
        given = np.isfinite(self.start)
        return bool(given.any() and given[~self.curve.linear].all())

    @property
    def n_jobs(self) -> int | None:
        """Return the setting, or 1 for a Python function that cannot run in several threads."""
        return self.settings.n_jobs if self.curve.thread_safe else 1

    @property
    def max_steps(self) -> int:
        return self.settings.max_steps or STEP_LIMIT

    @property
    def needed_columns(self) -> list[str]:
        """Return the columns in which an empty cell leaves a row out."""
        if self.responses:
            return list(dict.fromkeys(n for one in self.responses for n in one.needed_columns))
        sigma = self.noise.sigma_columns
        return list(dict.fromkeys([self.observed, *self.curve.columns, *sigma, *self.loss.columns]))

    def fill_inputs(self, frame: pd.DataFrame, groups: Array) -> pd.DataFrame:
        """Return the frame with the gaps in a differential equation's input columns filled in."""
        x = self.matrix(frame, self.curve.columns) if self.equation.rates else np.empty(0)
        if not np.isnan(x).any():
            return frame
        runs = self.runs_of(frame, groups)
        filled = dict(zip(self.curve.columns, self.curve.fill_inputs(x, runs).T, strict=True))
        for one in self.equation.treatments:
            if one.column in filled:
                filled[one.column] = one.decode(filled[one.column])
        return frame.assign(**filled)

    def runs_of(self, frame: pd.DataFrame, groups: Array) -> Array:
        """Return a number for each row's run of the rate equations, or −1 for a row without one."""
        for one in self.equation.treatments:
            if one.has_own_runs:
                levels = one.positions(frame[one.column])
                runs = groups.astype(np.intp) * len(one.levels) + levels  # They may be narrow.
                groups = np.where(np.minimum(groups, levels) < 0, -1, runs)
        return groups

    def matrix(self, frame: pd.DataFrame, names: Sequence[str]) -> Array:
        """Return some columns as an array (n, names), with each treatment's levels as codes."""
        own = [one for one in self.equation.treatments if one.column in names]
        codes = {one.column: one.encode(frame[one.column]) for one in own}
        return matrix(frame.assign(**codes) if codes else frame, names)

    def inputs(self, frame: pd.DataFrame, needed: Collection[str] | None = None) -> Array:
        """Return the formula's columns as an array (n, columns).

        In a system, an empty cell outside the `needed` columns gets a placeholder, the least value
        of its column, so that its row is not dropped.
        """
        x = self.matrix(frame, self.curve.columns)
        if self.is_system:
            needed = self.equation.own_columns if needed is None else needed
            idle = ~np.isin(self.curve.columns, list(needed))
            x = np.where(np.isnan(x) & idle, np.nan_to_num(np.fmin.reduce(x, initial=np.nan)), x)
        return x

    def grid(self, frame: pd.DataFrame) -> Array:
        """Return the formula's columns for all rows, fitted or not, for an ODE or a convolution."""
        runs = self.equation.rates.runs if self.equation.rates else ()
        return self.inputs(frame, [*columns_in(*process_nodes(self.equation.processes)), *runs])

    def in_range(self, frame: pd.DataFrame) -> Array:
        """Return which rows lie within the setting `fit_range`."""
        return within(frame, self.settings.fit_range or {})

    def prepare(self, frame: pd.DataFrame, by_position: bool = False) -> Observations:
        """Return the rows that can be fitted, as arrays of inputs, readings and weights.

        Rows with a missing value, with zero weight or outside `fit_range` are dropped, and readings
        are transformed by the formula's left side. Rows are labelled by an integer index unless
        `by_position`, or else by position. Several responses' rows are stacked, with the response's
        number as one more column.
        """
        if self.responses:
            each = [one.prepare(frame, by_position) for one in self.responses]
            stacked = (
                rows._replace(x=np.c_[rows.x, np.full(len(rows.y), count)])
                for count, rows in enumerate(each)
            )
            return Observations(*concatenated(list(stacked)))
        x = self.inputs(frame)
        observed, auxiliary = self.loss.read(frame, self.observed, x)
        observed, weight = self.noise.proportions(frame, observed), 1 / self.noise.sigmas(frame)
        counts = None
        if self.noise.weight is not None and self.loss.is_life:
            counts = unit_counts(frame[self.noise.weight])
        elif self.noise.weight is not None:
            weight = weight * np.sqrt(weights_of(frame[self.noise.weight]))
        usable = ~np.isnan(observed)
        for values in (*x.T, *auxiliary.T):
            usable &= ~np.isnan(values)
        if not isinstance(weight, float):
            usable &= weight > 0
        if self.settings.fit_range:
            usable &= self.in_range(frame)
        if rates := self.equation.rates:
            early = usable & (x[:, self.curve.columns.index(rates.along)] < (rates.anchor or 0))
            origin = f"{quoted(rates.along)} = {number(rates.anchor or 0)}"
            self._refuse(frame, early, f"that is before the initial values, at {origin}")
        y = self._on_left(self.equation.left, observed, x.T)
        if y is not observed:
            if censoring := self.loss.censoring:
                auxiliary = censoring.flip_sides(auxiliary, self._slope(observed, x.T) > 0)
            undefined = usable & ~np.isfinite(y)
            if undefined.any() and {*observed[usable]} == {0, 1} and not self.loss.is_life:
                raise SteadfitError(
                    f"Column {quoted(self.observed)} is always 0 or 1, where the formula's left "
                    "side is not defined. Fit its probability, as in the logistic regression "
                    f"{quote_name(self.observed)} = 1/(1+exp(-(a + b*x))).",
                    columns=[self.observed],
                )
            reason = "the formula's left side is not defined there"
            self._refuse(frame, undefined, "a life is above zero" if self.loss.is_life else reason)
        refused, reason = self.loss.variance.invalid_readings(y)
        if reason:
            reason += " (" + setting("loss", self.loss.name) + ")"
            self._refuse(frame, usable & refused, reason)
        if self.noise.sigma is not None and self.equation.transformed:
            with np.errstate(all="ignore"):
                weight = weight / self.stretch(observed, x.T)
            flat = usable & ~((weight > 0) & (weight < np.inf))
            self._refuse(frame, flat, "its sigma cannot be carried through the left side there")
        numbered = not by_position and frame.index.dtype.kind == "i"
        index = np.asarray(frame.index, np.int64) if numbered else np.arange(len(y))
        is_even = self.noise.sigma is None and self.noise.weight is None and not self.noise.trials
        weights = np.empty((len(y), 0)) if is_even else np.full(len(y), weight)[:, None]
        rows = Observations(x, y, weights, index, auxiliary)
        if counts is not None:
            return rows.take(np.arange(len(y)).repeat(counts * usable))
        return rows if np.count_nonzero(usable) == len(y) else rows.take(usable)

    def check_sizes(self, batch: Batch) -> None:
        """Refuse readings or columns whose squares would overflow or vanish."""
        low, high = batch.ranges.T
        sizes = np.concatenate([batch.group_max(np.abs(batch.y))[None], np.maximum(-low, high)])
        if np.count_nonzero(beyond := (sizes > _LARGEST) | ((sizes < _SMALLEST) & (sizes > 0))):
            name = (self.observed, *self.curve.columns)[beyond.nonzero()[0][0]]
            raise SteadfitError(
                f"The values of {quoted(name)} are of size {number(sizes[beyond][0], 1)}, and "
                f"the limits are {_SMALLEST:g} and {_LARGEST:g}. Give them in other units.",
                columns=[name],
            )

    def in_target_units(self, values: Array, x: Array) -> Array:
        """Back-transform values from the left side's scale. `x` has shape (columns, n)."""
        return self._on_left(self.equation.inverse, values, x)

    def stretch(self, target: Array, x: Array) -> Array:
        """Return |d(left side)/d(target)|, by which a transform such as log(y) scales the noise."""
        return np.abs(self._slope(target, x))

    def _slope(self, target: Array, x: Array) -> Array:
        (slope,) = gradient(self.equation.left, [column(self.equation.target)])
        return self._on_left(slope, target, x) * np.ones_like(target)

    def resolved(self, node: Node) -> Node:
        """Return an expression with its fixed and eliminated parameters substituted."""
        values = {parameter(name): constant(value) for name, value in self.fixed.items()}
        values |= {parameter(name): tie for name, tie in self.eliminated.items()}
        return substitute(node, values)

    def quantity(self, text: str, others: Mapping[str, Node], by_level: bool = False) -> Node:
        """Parse a derived quantity, such as "log(2)*tau", into an expression of free parameters.

        The text may also name the quantities in `others`, which are already such expressions. With
        `by_level`, it may have the plain name of a treatment's parameter, and so read its column.
        """
        lives: dict[str, Node] = {}
        if self.loss.is_life and isinstance(text, str):
            text, lives = with_lives_named(text, self.equation, self.loss.distribution, others)

        def resolve(name: str, backticked: bool) -> Node:
            if by_level and (treatment := self.equation.indexed.get(name)):
                return self.resolved(treatment.choice(name))
            if name in lives:
                return self.resolved(lives[name])
            name = known_parameter(name, self.equation, f"The quantity {quoted(text)}", others)
            is_own = name in self.equation.parameters
            return self.resolved(parameter(name)) if is_own else others[name]

        return parse_expression(text, "quantity", resolve)

    def _on_left(self, node: Node, target: Array, x: Array) -> Array:
        if node.op == "column" and node.name == self.equation.target:
            return target
        columns = dict(zip(self.curve.columns, x, strict=True))
        return evaluate(node, {}, columns | {self.equation.target: target})

    def _refuse(self, frame: pd.DataFrame, rows: Array, reason: str) -> None:
        if np.count_nonzero(rows):
            first = int(rows.argmax())
            advice = ". Leave out such rows (" + WHERE + "), or fit another way."
            raise SteadfitError(
                f"Column {quoted(self.observed)} is {frame[self.observed].iloc[first]} at "
                f"{place(frame, frame.index[first])}, and " + reason + advice,
                rows=frame.index[rows],
                cell=cell_at(frame, frame.index[first], self.observed),
            )


def known_parameter(
    name: Any, equation: Equation, source: str, others: Collection[str] = ()
) -> str:
    """Return `name` as it is spelt among the parameters or the `others`, or refuse it.

    `source` is the setting or text that gave the name, for the error message.
    """
    if name in equation.parameters:
        return str(name)
    for known in (*equation.parameters, *others):
        if folded(plain_name(str(name))) == folded(known):
            return known
    if name in equation.indexed:
        raise SteadfitError(
            source + f" names {quoted(name)}, which has a value for each level. Name one of "
            f"{listed(equation.levels_of(name))}."
        )
    if name in (*equation.columns, *equation.targets):
        hint = " It is a column of the table."
    else:
        close = nearest(str(name), [*equation.parameters, *others])
        hint = f" Did you mean {quoted(close)}?" if close else ""
    raise SteadfitError(
        source + f" names {quoted(name)}, which is not a parameter.{hint} The parameters are "
        f"{listed(equation.parameters, most=20)}."
    )


def known_parameters(
    name: Any, equation: Equation, source: str, others: Collection[str] = ()
) -> list[str]:
    """Return what `known_parameter` does or, for the plain name of a treatment's, every level."""
    levels = [n for n in (*equation.parameters, *others) if n.startswith(f"{name}[")]
    is_plain = levels and name not in (*equation.parameters, *others)
    return levels if is_plain else [known_parameter(name, equation, source, others)]


def within(frame: pd.DataFrame, ranges: Mapping[str, Any]) -> Array:
    """Return which rows have no value outside these ranges of some columns."""
    inside = np.ones(len(frame), bool)
    for name, (low, high) in ranges.items():
        inside &= ~((numbers(frame[name]) < low) | (numbers(frame[name]) > high))
    return inside


def group_name(key: Any) -> str:
    """Return the text that names a group, as "A/1" does for the key ("A", 1.0) of two columns."""
    parts = key if isinstance(key, tuple | list) else [key]
    return "/".join(labels(pd.Series(parts, dtype=object)).fillna(""))
