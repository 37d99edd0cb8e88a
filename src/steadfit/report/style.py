"""How every plot looks, and how users' text gets into one unchanged."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib import font_manager

from steadfit.core.text import printable

INK, MUTED, FAINT = "#1c2733", "#5b6875", "#dfe4e9"
BLUE, RED, GREY = "#1f6fb2", "#c2410c", "#a3adb8"
# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"),
    *("#6a4c93", "#8c6d31", "#4d4d4d", "#9bab1e"),
)
# These tell series apart in grey print. Triangles are kept for censored readings.
_MARKERS = "osDPpX"
_EAST_ASIAN_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "PingFang SC"),
    *("Hiragino Sans GB", "Microsoft YaHei", "WenQuanYi Micro Hei", "Arial Unicode MS"),
)
_SETTINGS = {
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED,
    "axes.formatter.limits": (-4, 7),
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "font.size": 9,
    "grid.color": "#eef1f4",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "svg.fonttype": "none",  # text stays text, which a browser draws in any script
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.color": MUTED,
    "ytick.labelsize": 8.5,
}
#: The characters that fit along a whole axis.
LONGEST_AXIS_LABEL = 70


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def label(text: object, most: int = 40) -> str:
    """Return a user's name, cut to `most` characters and with control characters spelt out."""
    shown = printable(str(text))
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _EAST_ASIAN_FONTS if name in installed), "sans-serif"]


@contextmanager
def plot_style(settings: dict[str, Any] | None = None) -> Iterator[None]:
    """Apply Steadfit's Matplotlib style within the block, and then restore the user's settings."""
    style = {**_SETTINGS, "font.family": _fonts(), **(settings or {})}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield
