"""Estimates with their errors, in a table and in words."""

import math
from collections.abc import Mapping

from steadfit.core.summary import Cell, Estimate, Grid
from steadfit.core.text import listed, number, with_uncertainty
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.specification import Specification

#: An answer states at most so many values. The tables below it have the rest.
MOST_IN_ANSWER = 6


def shown_name(name: str, spec: Specification) -> str:
    """Return a quantity's name, with its time if it is a fitted initial value: "A0 (at t = 11)"."""
    rates = spec.equation.rates
    if rates is None or name in spec.fixed or name not in rates.initial_parameters:
        return name
    return f"{name} (at {rates.along} = {rates.anchor:.12g})"


def estimates_text(estimates: Mapping[str, Quantity], spec: Specification) -> str:
    """Return the estimates that are not fixed, as in "a = 2.0 ± 0.1 and b = 3 (error unknown)"."""
    texts = [
        f"{shown_name(name, spec)} = {with_uncertainty(one.value, one.stderr)}"
        if math.isfinite(one.stderr)
        else f"{shown_name(name, spec)} = {number(one.value)} (error unknown)"
        for name, one in estimates.items()
        if name not in spec.fixed
    ]
    return listed(texts, MOST_IN_ANSWER, quote=False)


def estimates_grid(title: str, estimates: Mapping[str, Quantity], spec: Specification) -> Grid:
    rows: list[list[Cell]] = [
        [name, estimate.value, "fixed"]
        if name in spec.fixed
        else [
            shown_name(name, spec),
            Estimate(estimate.value, estimate.stderr),
            _interval(estimate),
        ]
        for name, estimate in estimates.items()
    ]
    return Grid(title, ["name", "value ± error", "95% interval"], rows, screen_rows=30)


def _interval(estimate: Quantity) -> str:
    """Return the interval as text, rounded at the second digit of the standard error."""
    if math.isnan(estimate.lower):
        return "unknown"

    def end(value: float) -> str:
        if math.isinf(value):
            return "no limit"
        if not (0 < estimate.stderr < math.inf and value):
            return number(value, 6)
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(estimate.stderr)) + 2
        digits = min(max(digits, 2), 10)
        # An end keeps its last zeros, as the value beside it does.
        text = f"{value:#.{digits}g}".rstrip(".")
        return number(float(text), digits) if abs(float(text)) >= 10**digits else text

    return f"{end(estimate.lower)} to {end(estimate.upper)}"
