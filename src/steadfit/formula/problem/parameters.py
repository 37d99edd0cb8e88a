"""Starts, bounds, fixed values and constraints, as the unknowns that a solver looks for."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.columns import find_column, unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed, number, quoted
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import Node, constant, parameter
from steadfit.formula.language.parsing import read_constraint
from steadfit.formula.language.ties import UNBOUNDED, Condition, Limits, Unknowns
from steadfit.formula.specification import known_parameter


@dataclass
class ParameterSpecification:
    """The settings, by the name of a parameter or of another `named` quantity, such as an area."""

    equation: Equation
    named: Mapping[str, Node]
    starts: dict[str, float] = field(default_factory=dict)
    fixed: dict[str, float] = field(default_factory=dict)
    limits: dict[str, Limits] = field(default_factory=dict)
    by_group: dict[str, dict[Any, float]] = field(default_factory=dict)
    #: The parameters that are fixed at another value in each group.
    given: list[str] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    plain: dict[str, Any] = field(default_factory=dict)

    def read(self, start: Any, bounds: Any, fixed: Any, constraints: Any, defaults: Any) -> None:
        starts, values = self._numbers(start, "start"), self._numbers(fixed, "fixed")
        self.limits = {
            name: _interval(name, pair) for name, pair in self._by_name(bounds, "bounds").items()
        }
        texts = [constraints] if isinstance(constraints, str) else constraints or []
        if not isinstance(texts, list | tuple):
            raise SteadfitError("`constraints=` must be a list of texts, such as ['ka > CL/V'].")
        settings = {"start": starts, "fixed": values, "bounds": self.limits}
        self.plain = {word: as_plain(one) for word, one in settings.items()} | {
            "constraints": list(texts)
        }
        for text in texts:
            self._constrain(text)
        for name, value in (defaults | starts | values).items():
            each = list(value.values()) if isinstance(value, dict) else [value]
            low, high = self.limits.get(name, UNBOUNDED)
            if outside := [one for one in each if not low <= one <= high]:
                raise SteadfitError(
                    f"{quoted(name)} is given as {number(outside[0])}, which is outside its "
                    f"`bounds=` of {number(low)} to {number(high)}."
                )
            if isinstance(value, dict):
                self.by_group[name], self.starts[name] = value, float(np.median(each))
                self.given += [name] * (name in values)
            else:
                (self.fixed if name in values else self.starts)[name] = value
        self.fixed |= {name: low for name, (low, high) in self.limits.items() if low == high}

    def unknowns(self, kept: Collection[str]) -> Unknowns:
        own = self.equation.parameters
        limits = self.limits | {name: (value, value) for name, value in self.fixed.items()}
        unknowns = Unknowns(
            [name for name in own if name not in self.fixed],
            {name: ends for name, ends in self.limits.items() if name in own},
            {name: value for name, value in self.starts.items() if name in own},
            {parameter(name): constant(value) for name, value in self.fixed.items() if name in own},
        )
        conditions = [
            Condition(name, node, limits.get(name, UNBOUNDED), self.starts.get(name, math.nan))
            for name, node in self.named.items()
            if name in limits or name in self.starts
        ]
        if conditions := conditions + self.conditions:
            unknowns.impose(conditions, kept, untouched=self.by_group)
        return unknowns

    def _constrain(self, text: str) -> None:
        """One that compares a parameter with a number is a bound."""

        def resolve(name: str, backticked: bool) -> Node:
            source = f"The constraint {quoted(text)}"
            name = known_parameter(name, self.equation, source, self.named)
            return self.named.get(name) or parameter(name)

        for left, relation, right in read_constraint(text, resolve):
            if relation == "<" and left.parameters and right.parameters:
                left, relation, right = right, ">", left
            elif not left.parameters:
                left, relation, right = right, {"<": ">", ">": "<", "=": "="}[relation], left
            node, level = (left - right, 0.0) if right.parameters else (left, right.value)
            low, high = (
                -math.inf if relation == "<" else level,
                math.inf if relation == ">" else level,
            )
            if node.op != "parameter":
                name = unused_name(" ".join(text.split()), [one.name for one in self.conditions])
                self.conditions.append(Condition(name, node, (low, high)))
                continue
            before = self.limits.get(node.name, UNBOUNDED)
            self.limits[node.name] = low, high = max(low, before[0]), min(high, before[1])
            if low > high:
                raise SteadfitError(
                    f"The constraint {quoted(text)} leaves {quoted(node.name)} no value."
                )

    def _by_name(self, setting: Any, word: str) -> dict[str, Any]:
        source = f"`{word}=`"
        if setting is not None and not isinstance(setting, Mapping | pd.Series):
            raise SteadfitError(
                f"{source} must be a dict by parameter name, with keys from "
                f"{listed(self.equation.parameters)}."
            )
        pairs = () if setting is None else setting.items()
        return {known_parameter(n, self.equation, source, self.named): value for n, value in pairs}

    def _numbers(self, setting: Any, word: str) -> dict[str, Any]:
        """Each is a number or, for a parameter, a dict of them by group."""
        found: dict[str, Any] = {}
        for name, value in self._by_name(setting, word).items():
            if isinstance(value, Mapping | pd.Series) and len(value) and name not in self.named:
                found[name] = {key: _number(one, name, word) for key, one in value.items()}
            else:
                found[name] = _number(value, name, word)
        return found


def as_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): as_plain(one) for key, one in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _number(value: Any, name: str, word: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise SteadfitError(
            f"`{word}=` must give {quoted(name)} a finite number, not {quoted(value)}."
        )
    return float(value)


def fitted_ranges(setting: Any, equation: Equation) -> dict[str, Limits]:
    if not (setting is None or isinstance(setting, Mapping)):
        raise SteadfitError("`fit_range=` must be a dict by column, such as {'t': (2, 40)}.")
    return {
        find_column(name, equation.columns, "`fit_range=`"): _interval(name, pair, "fit_range")
        for name, pair in (setting or {}).items()
    }


def _interval(name: str, pair: Any, word: str = "bounds") -> Limits:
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
            f"`{word}=` must give {quoted(name)} a lower and an upper bound, in that "
            f"order and with None for no bound, not {quoted(pair)}."
        )
    return low, high
