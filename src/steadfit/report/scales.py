"""A linear axis, or a logarithmic one for values that span decades, with zero still on it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, NullFormatter

# Values span decades if the largest is this many times the smallest...
_LEAST_RATIO = 100
# ...and half of them would crowd into this share of a linear axis.
_CROWDED = 0.12
# The tail of a peak spans hundreds of decades, and none of them is of interest.
_MOST_RATIO = 1e15
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Scale:
    """The range of some values. `least` is the smallest positive one if the axis is logarithmic."""

    low: float
    high: float
    least: float | None = None

    @classmethod
    def of(cls, values: np.ndarray, ratio: float = _LEAST_RATIO) -> "Scale":
        distinct = np.unique(values[np.isfinite(values)])
        if not len(distinct):
            return cls(0, 1)
        low, high = float(distinct[0]), float(distinct[-1])
        positive = distinct[distinct > 0]
        spans = low >= 0 and len(positive) > 2 and ratio <= high / positive[0] <= _MOST_RATIO
        crowded = spans and np.median(positive) <= _CROWDED * high
        return cls(low, high, float(positive[0]) if crowded else None)

    @property
    def is_log(self) -> bool:
        return self.least is not None

    def grid(self, count: int) -> np.ndarray:
        """Points across the range that are evenly spaced on the axis."""
        if self.least is None:
            return np.linspace(self.low, self.high, count)
        near_zero = np.linspace(0, self.least, 0 if self.low else count // 8, endpoint=False)
        return np.concatenate([near_zero, np.geomspace(self.least, self.high, count)])

    def apply(self, axes: Axes, which: Literal["x", "y"], most_ticks: int = 9) -> None:
        if self.least is None:
            return
        set_scale = axes.set_xscale if which == "x" else axes.set_yscale
        first, last = math.floor(math.log10(self.least)), math.ceil(math.log10(self.high))
        step = math.ceil((last - first + 1) / most_ticks)
        ticks = [10.0**power for power in range(first, last + 1, step)]
        between = [digit * tick for tick in ticks for digit in range(2, 10)] if step == 1 else []
        if 2 * len(ticks) <= most_ticks:
            ticks = sorted(ticks + [3 * tick for tick in ticks])
        if self.low:
            set_scale("log")
        else:  # linear between zero and the first decade
            set_scale("symlog", linthresh=ticks[0], linscale=0.6 * step)
            ticks.insert(0, 0)
        axis = axes.xaxis if which == "x" else axes.yaxis
        axis.set_major_locator(FixedLocator(ticks))
        axis.set_major_formatter(FuncFormatter(_decade))
        axis.set_minor_locator(FixedLocator(between))
        axis.set_minor_formatter(NullFormatter())


def _decade(value: float, _: int | None) -> str:
    if value <= 0 or 1e-3 <= value <= 1e4:
        return f"{value:g}"
    digit, power = f"{value:.0e}".split("e")
    return f"{digit}×10".removeprefix("1×") + str(int(power)).translate(_SUPERSCRIPTS)
