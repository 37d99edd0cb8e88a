"""Estimates with their errors, in a table and in words."""

import math
from collections.abc import Collection, Mapping

from steadfit.core.summary import Cell, Estimate, Grid
from steadfit.core.text import listed, number, with_uncertainty
from steadfit.formula.inference.fits import Quantity

#: An answer states at most so many values. The tables below it have the rest.
MOST_IN_ANSWER = 6


def estimates_text(estimates: Mapping[str, Quantity], fixed: Collection[str]) -> str:
    """Return the estimates that are not fixed, as in "a = 2.0 ± 0.1 and b = 3 (error unknown)"."""
    texts = [
        f"{name} = {with_uncertainty(one.value, one.stderr)}"
        if math.isfinite(one.stderr)
        else f"{name} = {number(one.value)} (error unknown)"
        for name, one in estimates.items()
        if name not in fixed
    ]
    return listed(texts, MOST_IN_ANSWER, quote=False)


def estimates_grid(title: str, estimates: Mapping[str, Quantity], fixed: Collection[str]) -> Grid:
    rows: list[list[Cell]] = [
        [name, estimate.value, "fixed"]
        if name in fixed
        else [name, Estimate(estimate.value, estimate.stderr), _interval(estimate)]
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
        return number(value, min(max(digits, 2), 10))

    return f"{end(estimate.lower)} to {end(estimate.upper)}"
