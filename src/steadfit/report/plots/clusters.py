"""The plots of a `Mixture`: where its clusters lie, and what sets each apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from steadfit.core.text import number
from steadfit.mixture.result import Clustering, MixedTypeModel, PlottedColumn
from steadfit.report import drawing
from steadfit.report.drawing import FULL, Plot, draw_points
from steadfit.report.names import PlotName
from steadfit.report.plots import mixture as shared
from steadfit.report.style import colour, label

_CLUSTERS_WITH_TEXT = 8
_LOG_AXIS_RATIO = 30  # A skewed column gets a log axis if its values span more than this ratio.
_JITTER = 0.3


def cluster_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    """Yield the plots of a `Mixture`: its clusters, their profiles, and the scores by k."""
    result: Clustering[MixedTypeModel] = model.fitted
    if table is not None:
        yield _map_plot(result, model.select_inputs(table))
    yield _profile_plot("profiles", "What sets each cluster apart", result, result.ranked_columns)
    others = [name for name in result.profiles[0] if name not in result.columns]
    if others and len(result.shares) > 1:
        yield _profile_plot("others", "In the columns that were not clustered on", result, others)
    if len(result.k_scores) > 1:
        yield shared.score_plot(result.k_scores, result.model.components.k, FULL, "components")


def _map_plot(result: Clustering[MixedTypeModel], table: pd.DataFrame) -> Plot:
    names, k = result.columns, len(result.shares)
    columns, encoded, labels = result.model.plotted_rows(shared.sample_rows(table))
    # Numeric columns show clusters best, so a category or rating gets an axis only if they run out.
    ranked = [columns[name] for name in result.ranked_columns]
    ranked.sort(key=lambda column: column.family in ("categorical", "ordinal"))
    figure, grid = drawing.new_panels(2 if len(names) > 2 and k > 1 else 1, height=4.0)
    rng = np.random.default_rng(0)
    places = [_axis(grid[0], side, one, rng) for side, one in zip("xy", ranked, strict=False)]
    if len(ranked) == 1:
        places.append(labels + rng.uniform(-_JITTER, _JITTER, len(labels)))
        grid[0].set(ylabel="cluster", yticks=range(k))
    _draw(grid[0], np.transpose(places), labels)
    if len(grid) > 1:
        _draw(grid[1], _fisher_projection(encoded, labels), labels)
    caption = "Rows that share a value of a category, rating or count are spread out a little."
    caption += shared.label_map(grid, len(names), len(table))
    shared.cluster_legend(figure, result.shares)
    return Plot("clusters", "The clusters", caption, figure)


def _axis(axes: Axes, side: str, column: PlottedColumn, rng: Any) -> Any:
    """Set up a column's axis, and return the rows' coordinates on it, jittered if discrete."""
    name, family, levels, values = column
    axes.set(**{f"{side}label": label(name)})
    if levels:
        ticks, texts = range(len(levels)), [label(level, 12) for level in levels]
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


def _fisher_projection(encoded: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Project rows onto Fisher's first two discriminants, with empty cells at a cluster's mean."""
    rows = pd.DataFrame(encoded.clip(-10, 10))
    means = rows.groupby(labels).transform("mean").fillna(0)
    filled, centres = rows.fillna(means).to_numpy(), means.to_numpy()
    within = np.cov((filled - centres).T, bias=True) + 0.05 * np.eye(filled.shape[1])
    return filled @ shared.fisher_discriminants(np.cov(centres.T, bias=True), within, 0)[1][:, :2]


def _draw(axes: Axes, places: np.ndarray, labels: np.ndarray) -> None:
    complete = ~np.isnan(places).any(axis=1)
    for cluster in np.unique(labels[complete]):
        own = places[complete & (labels == cluster)]
        draw_points(axes, own[:, 0], own[:, 1], colour(cluster), len(places))
        shared.draw_badge(axes, np.median(own, axis=0), cluster)


def _profile_plot(name: PlotName, title: str, result: Clustering[Any], columns: list[str]) -> Plot:
    shown, columns = shared.largest_clusters(result.shares), columns[: shared.PROFILE_COLUMNS]
    profiles = [[result.profiles[c][column] for c in shown] for column in columns]
    contrasts = np.array([[profile["contrast"] for profile in row] for row in profiles])
    texts = [[*map(_cell_text, row)] for row in profiles if len(shown) <= _CLUSTERS_WITH_TEXT]
    # The darkest shades would hide the text, so a contrast of 1 stops short of them.
    figure = shared.heat_map(contrasts / 1.3, texts, columns, shown, FULL)
    caption = (
        "For a number, each cluster's median: red where it is above the other rows, and blue where "
        "below. For a category, the level that marks the cluster most, and its share there."
    )
    return Plot(name, title, caption, figure)


def _cell_text(profile: dict[str, Any]) -> str:
    if "level" in profile:
        return f"{label(profile['level'], 10)} {profile['level_share']:.0%}"
    return "" if profile["typical"] is None else number(profile["typical"], 4)
