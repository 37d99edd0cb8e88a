"""The plots of a `GaussianMixture`, and helpers that the plots of a `Mixture` use too."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator
from scipy import linalg, stats

from steadfit.core.data.cells import kind_of, matrix
from steadfit.core.data.chunks import sample_indices
from steadfit.core.data.origin import place
from steadfit.core.summary import Cell, Grid
from steadfit.core.text import counted, number
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.result import Clustering
from steadfit.report import drawing
from steadfit.report.drawing import FULL, HALF, Plot, draw_points, new_figure
from steadfit.report.style import BLUE, FAINT, INK, MUTED, colour, label

# In standard deviations: the ellipse that holds 95% of a cluster, and the edge of the plot.
_ELLIPSE, _REACH = float(np.sqrt(stats.chi2.ppf(0.95, 2))), 7.0
_UNCERTAIN_ROWS = 15
# A row is in doubt if its likeliest cluster has less than this probability.
_DOUBTFUL = 0.9
PROFILE_COLUMNS, _PROFILE_CLUSTERS, _TABLE_COLUMNS = 12, 40, 5
_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class _Clusters:
    """A mixture's parameters for plotting, as z-scores: each column has mean 0 and variance 1."""

    names: list[str]
    leading: list[int]  # The columns in which the clusters differ most, in the table's order.
    centre: np.ndarray
    unit: np.ndarray
    weights: np.ndarray
    shares: np.ndarray  # The share of the rows that is assigned to each cluster.
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d)

    @classmethod
    def of(cls, result: Clustering[Gaussians]) -> "_Clusters":
        mixture, names = result.model, result.columns
        (centre, unit), covariances = mixture.marginal_moments, mixture.covariances
        if not mixture.form.dense:
            covariances = covariances[:, :, None] * np.eye(mixture.d)
        means, covariances = mixture.standardised_means, covariances / unit[:, None] / unit
        leading = sorted(map(names.index, result.ranked_columns[:PROFILE_COLUMNS]))
        return cls(names, leading, centre, unit, mixture.weights, result.shares, means, covariances)

    def discriminants(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
        means = self.means[:, columns]
        within = np.tensordot(self.weights, self.covariances[:, columns][:, :, columns], 1)
        return fisher_discriminants((self.weights * means.T) @ means, within, 1e-6)

    def best_pair(self) -> list[int]:
        """Return the two columns that separate the clusters best."""
        pairs = map(list, combinations(self.leading, 2))
        return max(pairs, key=lambda pair: np.log1p(np.abs(self.discriminants(pair)[0])).sum())


@dataclass(frozen=True)
class _Rows:
    """The rows to draw, in standard units, with NaN for an empty cell."""

    values: np.ndarray
    cluster: np.ndarray
    total: int


def mixture_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    """Yield the plots of a `GaussianMixture`: its clusters, the scores by k, and the profiles."""
    result: Clustering[Gaussians] = model.fitted
    clusters, rows, k = _Clusters.of(result), None, result.model.k
    if table is not None:
        shown = sample_rows(model.select_inputs(table))
        values = (matrix(shown, clusters.names) - clusters.centre) / clusters.unit
        rows = _Rows(values, np.asarray(model.predict(shown)), len(table))
    yield _density_plot(clusters, rows) if len(clusters.names) == 1 else _map_plot(clusters, rows)
    width = HALF if len(result.k_scores) > 1 and 1 < k <= 4 else FULL
    if len(result.k_scores) > 1:
        yield score_plot(result.k_scores, k, width, "clusters")
    if k > 1:
        yield _profile_plot(clusters, width)


def _map_plot(clusters: _Clusters, rows: _Rows | None) -> Plot:
    d, k = len(clusters.names), len(clusters.weights)
    figure, grid = drawing.new_panels(2 if d > 2 and k > 1 else 1, height=4.0 if d > 2 else 5.0)
    for axes in grid:
        axes.locator_params(nbins=7)
    pair = clusters.best_pair()
    to_units = np.eye(d)[:, pair] * clusters.unit[pair]
    beyond = _draw_map(grid[0], clusters, rows, to_units, clusters.centre[pair])
    grid[0].set(xlabel=label(clusters.names[pair[0]]), ylabel=label(clusters.names[pair[1]]))
    if len(grid) > 1:
        view = clusters.discriminants([*range(d)])[1][:, :2]
        _draw_map(grid[1], clusters, rows, view, np.zeros(2))
    caption = "Each ellipse should hold 95% of its cluster."
    caption += label_map(grid, d, rows.total if rows else 0)
    if beyond:
        caption += f" {counted(beyond, 'row lies', 'rows lie')} far outside the plot."
    cluster_legend(figure, clusters.shares)
    return Plot("clusters", "The clusters", caption, figure)


def _draw_map(
    axes: Axes, clusters: _Clusters, rows: _Rows | None, view: np.ndarray, origin: np.ndarray
) -> int:
    """Draw the rows and each cluster's 95% ellipse, projected onto the plane `view` (d, 2).

    Return how many rows were left off for lying too far out.
    """
    centres, spreads = clusters.means @ view + origin, view.T @ clusters.covariances @ view
    deviations = np.sqrt(np.diagonal(spreads, axis1=1, axis2=2))
    beyond = 0
    if rows:
        # An empty cell is drawn at its cluster's mean.
        filled = np.where(np.isnan(rows.values), clusters.means[rows.cluster], rows.values)
        points, reach = filled @ view + origin, _REACH * deviations
        near = ((points >= (centres - reach).min(0)) & (points <= (centres + reach).max(0))).all(1)
        beyond = int((~near).sum())
        for cluster in range(len(centres)):
            x, y = points[near & (rows.cluster == cluster)].T
            draw_points(axes, x, y, colour(cluster), len(points))
    angles = np.linspace(0, 2 * np.pi, 90)
    for cluster, (centre, spread, sd) in enumerate(zip(centres, spreads, deviations, strict=True)):
        tilt = np.arccos(np.clip(spread[0, 1] / (sd[0] * sd[1]), -1, 1))
        outline = centre + _ELLIPSE * sd * np.cos(angles[:, None] + [0, tilt])
        axes.plot(*outline.T, color=colour(cluster), linewidth=1.3)
        draw_badge(axes, centre, cluster)
    return beyond


def _density_plot(clusters: _Clusters, rows: _Rows | None) -> Plot:
    figure, axes = new_figure(FULL, 3.6)
    (centre,), (unit,) = clusters.centre, clusters.unit
    means = centre + unit * clusters.means[:, 0]
    deviations = unit * np.sqrt(clusters.covariances[:, 0, 0])
    x = np.sort((means + deviations * np.linspace(-4, 4, 100)[:, None]).ravel())
    if rows and len(filled := rows.values[~np.isnan(rows.values)]):
        bins = int(np.clip(2 * np.sqrt(len(filled)), 10, 120))
        counts, edges = np.histogram(centre + unit * filled, bins, (x[0], x[-1]))
        axes.stairs(counts / len(filled) / np.diff(edges), edges, fill=True, color=FAINT)
    densities = clusters.weights * stats.norm.pdf(x[:, None], means, deviations)
    axes.plot(x, densities.sum(axis=1), color=INK, linewidth=1, linestyle="--")
    for cluster, density in enumerate(densities.T):
        axes.plot(x, density, color=colour(cluster))
    axes.set(xlabel=label(clusters.names[0]), ylabel="density")
    cluster_legend(figure, clusters.shares)
    caption = "Each cluster's density, and their sum as a dashed line, over the rows' histogram."
    return Plot("clusters", "The clusters", caption, figure)


def _profile_plot(clusters: _Clusters, width: float) -> Plot:
    columns, shown = clusters.leading, largest_clusters(clusters.weights)
    scores = clusters.means[shown][:, columns].T
    means = clusters.centre[columns, None] + clusters.unit[columns, None] * scores
    texts = [[number(mean, 3) for mean in row] for row in means] if len(shown) <= 12 else []
    figure = heat_map(scores / 3, texts, [clusters.names[j] for j in columns], shown, width)
    caption = "Each cluster's mean: red where it is above the table's mean, and blue where below."
    if len(columns) < len(clusters.names):
        caption += f" These {len(columns)} of {len(clusters.names)} columns differ most."
    return Plot("profiles", "Each cluster's profile", caption, figure)


def sample_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.take(sample_indices(len(table), drawing.MAX_POINTS, 0))


def fisher_discriminants(
    between: np.ndarray, within: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return Fisher's linear discriminants, best first: their eigenvalues and directions.

    Each direction maximises the ratio of the variance `between` clusters to the variance `within`
    them, which is its eigenvalue. `ridge` keeps the within-cluster covariance invertible.
    """
    # This breaks ties among directions that separate nothing, in favour of the widest spread.
    between = between + 1e-6 * within @ within
    strengths, directions = linalg.eigh(between, within + ridge * np.eye(len(within)))
    return strengths[::-1], directions[:, ::-1]


def label_map(grid: list[Axes], n_columns: int, n_rows: int) -> str:
    """Title a cluster scatter plot's panels if it has two, and return text for its caption."""
    caption = ""
    if len(grid) > 1:
        grid[0].set_title("In two telling columns", color=MUTED)
        grid[1].set_title(f"In the best view of all {n_columns} columns", color=MUTED)
        grid[1].set(xlabel="first direction", ylabel="second direction")
        caption += " On the right, the axes combine the columns so as to set the clusters apart."
    if n_rows > drawing.MAX_POINTS:
        caption += f" Shown is a sample of {drawing.MAX_POINTS:,} of {n_rows:,} rows."
    return caption


def draw_badge(axes: Axes, centre: np.ndarray, cluster: int) -> None:
    badge = {"boxstyle": "circle,pad=0.22", "fc": "white", "ec": colour(cluster), "alpha": 0.9}
    axes.text(centre[0], centre[1], str(cluster), ha="center", va="center", size=8, bbox=badge)


def cluster_legend(figure: Figure, shares: np.ndarray) -> None:
    if len(shares) <= 10:
        texts = [f"cluster {c} ({share:.0%})" for c, share in enumerate(shares)]
        handles = [Line2D([], [], color=colour(c), marker="o", ls="") for c in range(len(texts))]
        figure.legend(handles, texts, loc="outside upper left", ncols=5, handletextpad=0.1)


def largest_clusters(shares: np.ndarray) -> np.ndarray:
    """Return the numbers of the clusters that a heat map has room for, in order."""
    return np.sort(np.argsort(-shares, kind="stable")[:_PROFILE_CLUSTERS])


def heat_map(
    shades: np.ndarray, texts: list[list[str]], names: list[str], clusters: np.ndarray, width: float
) -> Figure:
    """Draw `shades` (columns, clusters) from blue at -1 to red at 1, with any `texts` on them."""
    figure, axes = new_figure(width, max(2.9 if width == HALF else 1.6, 0.8 + 0.3 * len(names)))
    edges = np.arange(len(clusters) + 1) - 0.5, np.arange(len(names) + 1) - 0.5
    axes.pcolormesh(*edges, shades, cmap="RdBu_r", vmin=-1, vmax=1, edgecolor="white", linewidth=1)
    for row, line in enumerate(texts):
        for position, text in enumerate(line):
            ink = "white" if abs(shades[row, position]) > 0.6 else INK
            axes.text(position, row, text, ha="center", va="center", size=8, color=ink)
    drawing.label_rows(axes, names, most=20)
    axes.set_xticks(range(len(clusters)), list(map(str, clusters)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    axes.set_xlabel("cluster")
    return figure


def score_plot(by_k: dict[int, float], chosen: int, width: float, noun: str) -> Plot:
    """Plot the score of each number of clusters or components that was tried."""
    figure, axes = new_figure(width, 2.9)
    axes.plot(list(by_k), list(by_k.values()), "o-", color=BLUE, markersize=4, linewidth=1.2)
    if chosen in by_k:
        drawing.draw_rings(axes, [chosen], [by_k[chosen]], INK, "chosen")
    # The scores near the best decide, and those of far too few clusters would flatten them.
    axes.set_yscale("symlog", linthresh=10)
    ticks = [0, -5, *(-digit * 10.0**power for power in range(1, 12) for digit in (1, 3))]
    axes.yaxis.set(major_locator=FixedLocator(ticks), major_formatter="{x:,.0f}")
    axes.set_ylim(top=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=f"number of {noun}", ylabel="score (0 is best)")
    caption = "The ring marks this model. A number that scores close to it is plausible too."
    return Plot("scores", f"Score by number of {noun}", caption, figure)


def least_certain_rows(model: Any, table: pd.DataFrame) -> Iterator[Grid]:
    """Yield a table of the rows whose cluster is most in doubt, if there are several clusters."""
    result: Clustering[Any] = model.fitted
    if len(result.shares) == 1:
        return
    frame = model.select_inputs(table)
    parts = (frame[start : start + _ROWS_AT_ONCE] for start in range(0, len(frame), _ROWS_AT_ONCE))
    # Summing the smaller probabilities avoids the cancellation in 1 − the largest probability.
    doubt = np.concatenate([np.sort(model.predict_proba(part))[:, :-1].sum(1) for part in parts])
    n_doubtful = int((doubt > 1 - _DOUBTFUL).sum())
    rows = np.argsort(-doubt, kind="stable")[: np.clip(n_doubtful, 5, _UNCERTAIN_ROWS)]
    shares = np.asarray(model.predict_proba(frame.take(rows)))
    telling = result.ranked_columns[:_TABLE_COLUMNS]
    others = [name for name in table.columns if name not in frame.columns]
    naming = [name for name in others if kind_of(table[name][:100]) == "text"][:1]
    cells = [*(table[name].take(rows) for name in naming), *(frame[n].take(rows) for n in telling)]
    lines: list[list[Cell]] = []
    for position, (row, share) in enumerate(zip(rows, shares, strict=True)):
        likeliest = [f"{c} ({share[c]:.1%})" for c in np.argsort(-share, kind="stable")[:2]]
        own = (column.iloc[position] for column in cells)
        values = [None if pd.isna(v) else label(v) if isinstance(v, str) else v for v in own]
        lines.append([place(table, table.index[row]), *values, *likeliest])
    title = f"The least certain rows ({n_doubtful:,} of {len(frame):,} are below {_DOUBTFUL:.0%})"
    yield Grid(title, ["", *naming, *telling, "cluster", "or else"], lines)
