"""The plots of a `Mixture`: where its clusters lie, and what sets each apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import linalg

from steadfit.core.data.chunks import sample_indices
from steadfit.core.text import number
from steadfit.mixture.data.columns import read_columns
from steadfit.report import drawing
from steadfit.report.drawing import FULL, Plot, canvas, dots
from steadfit.report.plots.mixture import cluster_legend, score_plot
from steadfit.report.style import INK, MUTED, colour, label

_PROFILE_COLUMNS, _PROFILE_CLUSTERS, _CLUSTERS_WITH_TEXT = 12, 40, 8
_LOG_AXIS_RATIO = 30  # Of a skewed column's largest value to its smallest.
_JITTER = 0.3

Clusters = list[dict[str, Any]]


def cluster_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    summary = model.summary()
    clusters = summary["clusters"]
    if table is not None:
        yield _map_plot(model, model.select_inputs(table), clusters)
    own = [name for name in clusters[0]["profile"] if name in summary["columns"]]
    others = [name for name in clusters[0]["profile"] if name not in own]
    yield _profile_plot("profiles", "What sets each cluster apart", clusters, own)
    if others and len(clusters) > 1:
        yield _profile_plot("others", "In the columns that were not clustered on", clusters, others)
    if len(summary["k_scores"]) > 1:
        yield score_plot(summary["k_scores"], summary["n_components"], FULL, "components")


def _map_plot(model: Any, frame: pd.DataFrame, clusters: Clusters) -> Plot:
    fitted, rng = model.fitted, np.random.default_rng(0)
    shown = frame.take(sample_indices(len(frame), drawing.MAX_POINTS, 0))
    values = read_columns(fitted.readers, shown)
    labels = fitted.assign(values).labels
    names, families = model.used_columns, model.families_
    telling = [names.index(name) for name in clusters[0]["profile"] if name in names]
    # Measurements show the most, so categories and ratings take an axis only where those run out.
    pair = sorted(telling, key=lambda j: families[names[j]] in ("categorical", "ordinal"))[:2]
    figure, grid = drawing.panels(2 if len(names) > 2 and len(clusters) > 1 else 1, height=4.0)
    places = [
        _axis(grid[0], side, fitted.readers[j], families[names[j]], values[:, j], rng)
        for side, j in zip("xy", pair, strict=False)
    ]
    if len(pair) == 1:
        places.append(labels + rng.uniform(-_JITTER, _JITTER, len(labels)))
        grid[0].set(ylabel="cluster", yticks=range(len(clusters)))
    _draw(grid[0], np.transpose(places), labels)
    caption = "Rows that share a value of a category, rating or count are spread out a little."
    if len(grid) > 1:
        _draw(grid[1], _best_view(fitted.encoding.encode(values), labels), labels)
        grid[0].set_title("In two telling columns", color=MUTED)
        grid[1].set_title(f"In the best view of all {len(names)} columns", color=MUTED)
        grid[1].set(xlabel="first direction", ylabel="second direction")
        caption += " On the right, the axes combine the columns so as to set the clusters apart."
    if len(shown) < len(frame):
        caption += f" Shown is a sample of {len(shown):,} of {len(frame):,} rows."
    cluster_legend(figure, [one["share"] for one in clusters])
    return Plot("clusters", "The clusters", caption, figure)


def _axis(axes: Axes, side: str, reader: Any, family: str, values: np.ndarray, rng: Any) -> Any:
    """Set up the x or y axis for a column, and return the rows' places on it."""
    axes.set(**{f"{side}label": label(reader.name)})
    if reader.levels:
        ticks, texts = range(len(reader.levels)), [label(level, 12) for level in reader.levels]
        axes.set(**{f"{side}ticks": ticks, f"{side}ticklabels": texts})
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 2:
        return values
    if family in ("categorical", "ordinal", "count"):
        return values + np.diff(distinct).min() * rng.uniform(-_JITTER, _JITTER, len(values))
    if family == "skewed" and 0 < _LOG_AXIS_RATIO * distinct[0] < distinct[-1]:
        axes.set(**{f"{side}scale": "log"})
        getattr(axes, f"{side}axis").set_major_formatter(lambda value, _: number(value))
    return values


def _best_view(encoded: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows along Fisher's first two discriminants. An empty cell takes its cluster's mean."""
    rows = pd.DataFrame(encoded.clip(-10, 10))
    means = rows.groupby(labels).transform("mean").fillna(0)
    filled, centres = rows.fillna(means).to_numpy(), means.to_numpy()
    within = np.cov((filled - centres).T, bias=True) + 0.05 * np.eye(filled.shape[1])
    # The small term turns a direction that separates nothing to where the rows spread most.
    between = np.cov(centres.T, bias=True) + 1e-6 * within @ within
    return filled @ linalg.eigh(between, within)[1][:, :-3:-1]


def _draw(axes: Axes, places: np.ndarray, labels: np.ndarray) -> None:
    complete = ~np.isnan(places).any(axis=1)
    for cluster in np.unique(labels[complete]):
        own = places[complete & (labels == cluster)]
        dots(axes, own[:, 0], own[:, 1], colour(cluster), len(places))
        badge = {"boxstyle": "circle,pad=0.22", "fc": "white", "ec": colour(cluster), "alpha": 0.9}
        x, y = np.median(own, axis=0)
        axes.text(x, y, str(cluster), ha="center", va="center", size=8, bbox=badge)


def _profile_plot(name: str, title: str, clusters: Clusters, columns: list[str]) -> Plot:
    largest = sorted(clusters, key=lambda one: -one["share"])[:_PROFILE_CLUSTERS]
    shown, columns = sorted(largest, key=lambda one: one["cluster"]), columns[:_PROFILE_COLUMNS]
    profiles = [[one["profile"][column] for one in shown] for column in columns]
    contrasts = np.array([[profile["contrast"] for profile in row] for row in profiles])
    figure, axes = canvas(FULL, max(1.6, 0.8 + 0.3 * len(columns)))
    edges = np.arange(len(shown) + 1) - 0.5, np.arange(len(columns) + 1) - 0.5
    axes.pcolormesh(*edges, contrasts, cmap="RdBu_r", vmin=-1.3, vmax=1.3, ec="white", lw=1)
    if len(shown) <= _CLUSTERS_WITH_TEXT:
        for (row, position), contrast in np.ndenumerate(contrasts):
            text, ink = (
                _cell_text(profiles[row][position]),
                "white" if abs(contrast) > 0.75 else INK,
            )
            axes.text(position, row, text, ha="center", va="center", size=8, color=ink)
    drawing.name_rows(axes, columns, most=20)
    axes.set_xticks(range(len(shown)), [str(one["cluster"]) for one in shown])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    axes.set_xlabel("cluster")
    caption = (
        "For a number, each cluster's median: red where it is above the other rows, and blue where "
        "below. For a category, the level that marks the cluster most, and its share there."
    )
    return Plot(name, title, caption, figure)


def _cell_text(profile: dict[str, Any]) -> str:
    if "level" in profile:
        return f"{label(profile['level'], 10)} {profile['level_share']:.0%}"
    return "" if profile["typical"] is None else number(profile["typical"], 4)
