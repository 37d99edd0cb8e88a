"""A linear axis, or a logarithmic one for values that span decades, with zero still on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, NullFormatter

from steadfit.report.style import MUTED

#: An axis is logarithmic only if its largest value is this many times its smallest. The ratio is
#: higher for a response than for an input, as a response's noise usually suits a linear axis.
COLUMN_RATIO, READINGS_RATIO = 100, 1000
# Half of the values must also crowd into this share of a linear axis.
_CROWDED = 0.12
# The tail of a peak spans hundreds of decades, and none of them is of interest.
_MAX_RATIO = 1e15
# A dilution series spans this factor in at least so many steps. On a log axis its longest step is
# at most `_UNEVEN` times its shortest, which allows 1, 2, 5, 10.
_DILUTION_SPAN, _DILUTION_STEPS, _UNEVEN = 10, 3, 1.4
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Scale:
    """An axis's range and scale: linear, log, or symmetric log (symlog) if it must show zero.

    `least` is the smallest positive value, or None on a linear axis.
    """

    low: float
    high: float
    least: float | None = None

    @classmethod
    def of(cls, values: np.ndarray, log: bool | None = None, ratio: float = COLUMN_RATIO) -> Self:
        """Return the scale that `log` asks for or, given None, the one that suits the values.

        Values below zero always get a linear scale.
        """
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(0, 1)
        low, high = float(values.min()), float(values.max())
        if low < 0 or high == 0:
            return cls(low, high)
        positive = values[values > 0]
        least = float(positive.min())
        if log is None:
            log = ratio <= high / least <= _MAX_RATIO and _is_crowded(np.unique(positive))
        return cls(low, high, least if log else None)

    @property
    def is_log(self) -> bool:
        return self.least is not None

    def grid(self, count: int) -> np.ndarray:
        """Return points across the range that are evenly spaced on the axis."""
        if self.least is None:
            return np.linspace(self.low, self.high, count)
        near_zero = np.linspace(0, self.least, 0 if self.low else count // 8, endpoint=False)
        return np.concatenate([near_zero, np.geomspace(self.least, self.high, count)])

    def fractions(self, values: np.ndarray) -> np.ndarray:
        """Return how far along the axis each value lies, from 0 to 1."""
        low, high = self.low, self.high
        if self.least is not None:
            low, high = math.log(self.least), math.log(high)
            values = np.log(np.maximum(values, self.least))
        return (values - low) / (high - low or 1)

    def apply(self, axes: Axes, which: Literal["x", "y"], max_ticks: int = 9) -> None:
        """Give one of Matplotlib's axes this scale, with ticks at the powers of ten."""
        if self.least is None:
            return
        set_scale = axes.set_xscale if which == "x" else axes.set_yscale
        first, last = math.ceil(math.log10(self.least)), math.floor(math.log10(self.high))
        step = math.ceil(max(last - first + 1, 1) / max_ticks)
        first -= step
        ticks = [10.0**power for power in range(first, last + step + 1, step)]
        between = [digit * tick for tick in ticks for digit in range(2, 10)] if step == 1 else []
        if 2 * math.log10(self.high / self.least) < max_ticks - 1:
            ticks = sorted(ticks + [3 * tick for tick in ticks])
        if self.low:
            set_scale("log")
            # A fitted curve may fall below the least reading.
            ticks = [10.0 ** (first - step * below) for below in range(max_ticks, 0, -1)] + ticks
        else:  # Zero stands apart, beyond a break. The axis is linear from there to `edge`.
            edge, gap = self.least / 1.5, 0.1 * max(math.log10(self.high / self.least), 1)
            set_scale("symlog", linthresh=edge, linscale=gap)
            ticks = [0, *(tick for tick in ticks if tick >= edge)]
            between = [tick for tick in between if tick >= edge]
            _mark_break(axes, which, 0.6 * edge)
        axis = axes.xaxis if which == "x" else axes.yaxis
        axis.set_major_locator(FixedLocator(ticks))
        axis.set_major_formatter(FuncFormatter(_tick_label))
        axis.set_minor_locator(FixedLocator(between))
        axis.set_minor_formatter(NullFormatter())


def is_dilution_series(curves: Sequence[np.ndarray]) -> bool:
    """Return whether the positive doses of most curves rise by an even factor."""
    found = []
    for doses in filter(len, curves):
        steps = np.diff(np.log(np.unique(doses[doses > 0])))
        is_long = len(steps) >= _DILUTION_STEPS and steps.sum() > math.log(0.99 * _DILUTION_SPAN)
        found.append(is_long and steps.max() <= _UNEVEN * steps.min())
    return 2 * sum(found) > len(found)


def _mark_break(axes: Axes, which: Literal["x", "y"], at: float) -> None:
    """Cut an axis with two slashes, at a value on it."""
    x, y, turn = (at, 0.0, 0) if which == "x" else (0.0, at, 90)
    coordinates = axes.get_xaxis_transform() if which == "x" else axes.get_yaxis_transform()
    mark = axes.text(x, y, "//", color=MUTED, ha="center", va="center", rotation=turn)
    mark.set(transform=coordinates, bbox={"fc": "white", "lw": 0, "pad": 0}, in_layout=False)


def _is_crowded(distinct: np.ndarray) -> bool:
    return len(distinct) > 2 and bool(np.median(distinct) <= _CROWDED * distinct.max())


def _tick_label(value: float, _: int | None) -> str:
    if value <= 0 or 1e-3 <= value < 1e5:
        return f"{value:g}"
    digit, power = f"{value:.0e}".split("e")
    return f"{digit}×10".removeprefix("1×") + str(int(power)).translate(_SUPERSCRIPTS)
