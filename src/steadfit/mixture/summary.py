"""A mixture's summary: the answer, the clusters, and then the workings."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary, plain
from steadfit.core.text import counted, listed, number
from steadfit.mixture.clusters.description import describe_clusters
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.fitting.mixed_type import MixedTypeFit
from steadfit.mixture.result import Clustering, MixedTypeModel

# A Gaussian stands out in the columns where it is this many overall standard deviations off.
_STANDS_OUT, _MOST_TRAITS = 0.5, 2
_SIZES_NAMED, _CLUSTERS_IN_WORDS, _SCORES_SHOWN = 6, 8, 7
_COLUMNS_THAT_FIT, _COLUMNS_NAMED = 4, 12
_WEIGHT_SHOWN = 0.005  # A fitted weight is shown if it is this far from the share of the rows.


class FitStatistics(NamedTuple):
    """Holds the statistics of a `GaussianMixture`'s fit. A saved model uses these field names."""

    n_rows: int
    weight: float
    log_likelihood: float
    #: The weight of the rows assigned to each cluster.
    sizes: list[float]
    #: Each k's ICL minus the highest, and each covariance form's BIC minus the lowest.
    k_scores: dict[int, float]
    form_scores: dict[str, float]
    n_outlying: int
    #: The positions in the table of the farthest outlying rows.
    outlying_rows: list[int]

    @classmethod
    def from_state(cls, state: dict[str, Any], k: int) -> Self:
        """Return the stored statistics of k clusters, and raise an error if they are damaged."""
        if len(state["sizes"]) != k:
            raise ValueError("the clusters' sizes do not match their number")
        return cls(
            int(state["n_rows"]),
            float(state["weight"]),
            float(state["log_likelihood"]),
            [float(size) for size in state["sizes"]],
            {int(count): float(score) for count, score in state["k_scores"].items()},
            {str(name): float(score) for name, score in state["form_scores"].items()},
            int(state["n_outlying"]),
            [int(row) for row in state["outlying_rows"]],
        )


def summarise_gaussians(
    result: Clustering[Gaussians],
    statistics: FitStatistics | None,
    progress: dict[str, Any],
    findings: Iterable[Finding],
) -> Summary:
    """Return a `GaussianMixture`'s summary. `statistics` is None if the model was never fitted."""
    mixture, names = result.model, result.columns
    sizes = statistics.sizes if statistics else [math.nan] * mixture.k
    spreads, traits = np.sqrt(mixture.variances), _gaussian_traits(mixture, names)
    data: dict[str, Any] = {
        "model": "mixture",
        "n_components": mixture.k,
        "covariance_type": mixture.form.name,
        "columns": names,
        "clusters": [
            {
                "cluster": c,
                "weight": mixture.weights[c],
                "rows": sizes[c],
                "share": sizes[c] / sum(sizes),
                "stands_out": traits[c],
                "mean": dict(zip(names, mixture.means[c], strict=True)),
                "sd": dict(zip(names, spreads[c], strict=True)),
            }
            for c in range(mixture.k)
        ],
    }
    more: dict[str, list[Cell]] = {}
    # Overlapping clusters are assigned other shares of the rows than their fitted weights.
    if np.abs(result.shares - mixture.weights).max() >= _WEIGHT_SHOWN:
        more["fitted weight"] = [f"{weight:6.1%}" for weight in mixture.weights]
    # The screen cuts off the last of many columns, so there the most distinctive ones lead.
    estimates = [
        (name, [Estimate(one["mean"][name], one["sd"][name]) for one in data["clusters"]])
        for name in (result.ranked_columns if mixture.d > _COLUMNS_THAT_FIT else names)
    ]
    title = "Clusters (fitted mean ± standard deviation)"
    sections: list[Section] = [_cluster_table(title, result, sizes, [*more.items(), *estimates])]
    if notable := {f"Cluster {c}": ", ".join(own) for c, own in enumerate(traits) if own}:
        sections.append(Facts("What stands out", notable, workings=mixture.k > _CLUSTERS_IN_WORDS))
    if statistics:
        deviance = -2 * statistics.log_likelihood
        data |= {
            "n_rows": statistics.n_rows,
            "log_likelihood": statistics.log_likelihood,
            "bic": deviance + mixture.n_parameters * math.log(max(statistics.weight, 1)),
            "aic": deviance + 2 * mixture.n_parameters,
            "k_scores": [{"k": k, "score": score} for k, score in result.k_scores.items()],
            "covariance_scores": statistics.form_scores,
            "n_outlying": statistics.n_outlying,
            "outlying_rows": statistics.outlying_rows,
            **progress,
        }
        sections += _workings(result, data, "clusters", {"BIC": data["bic"]})
        if bics := {name: round(bic) for name, bic in statistics.form_scores.items()}:
            sections.append(Facts("BIC by form of covariance (0 is best)", bics, workings=True))
    return _summary("Gaussian mixture", result, data, sections, findings)


def _gaussian_traits(mixture: Gaussians, names: Sequence[str]) -> list[list[str]]:
    """Return, for each component, the columns in which its mean is plainly high or low."""
    return [
        [
            f"{'high' if row[j] > 0 else 'low'} {names[j]}"
            for j in np.argsort(-np.abs(row))[:_MOST_TRAITS]
            if abs(row[j]) >= _STANDS_OUT
        ]
        for row in mixture.standardised_means
    ]


def mixed_type_record(fit: MixedTypeFit) -> dict[str, Any]:
    """Return the data of a `Mixture`'s summary, which is also what it saves of its fit."""
    model, totals = fit.model, fit.assignments
    members = fit.scores.labels == np.arange(model.n_clusters)[:, None]
    others = fit.described.drop(columns=fit.columns)
    words = describe_clusters(model.readers, fit.values, others, fit.weights, members)
    clusters = [
        {
            "cluster": c,
            "rows": size,
            "share": size / totals.sizes.sum(),
            "stability": fit.stabilities[c],
            "n_components": np.count_nonzero(model.cluster_of == c),
            **words[c],
        }
        for c, size in enumerate(totals.sizes)
    ]
    scores = fit.search_result.ranking.scores()
    record = {
        "model": "clusters",
        "n_clusters": model.n_clusters,
        "n_components": model.components.k,
        "covariance_type": "factor" if model.encoding.factors else model.components.form.name,
        "degrees_of_freedom": model.components.dof,
        "columns": fit.columns,
        "families": model.families(),
        "set_aside": fit.set_aside,
        "clusters": clusters,
        "n_rows": fit.n_rows,
        "n_rows_described": len(fit.described),
        "log_likelihood": totals.log_likelihood,
        "k_scores": [{"k": k, "score": score} for k, score in scores.items()],
        "n_outlying": totals.outliers.found,
        "outlying_rows": totals.outliers.rows,
        "n_iter": len(fit.run.history),
        "converged": fit.run.converged,
    }
    return plain(record)


def summarise_mixed_types(
    result: Clustering[MixedTypeModel], record: dict[str, Any], findings: Iterable[Finding]
) -> Summary:
    """Return a `Mixture`'s summary."""
    clusters = record["clusters"]
    stability = [None if c["stability"] is None else f"{c['stability']:.2f}" for c in clusters]
    typical = [
        (name, [_whole((one["typical_row"] or {}).get(name)) for one in clusters])
        for name in result.ranked_columns
    ]
    title, sizes = "Clusters, each with a typical row", [one["rows"] for one in clusters]
    table = _cluster_table(title, result, sizes, [("stability", stability), *typical])
    sections: list[Section] = [table]
    if len(clusters) > 1:
        sections += [_in_words(one, len(clusters) > _CLUSTERS_IN_WORDS) for one in clusters]
    families: dict[str, list[str]] = {}
    for name, family in record["families"].items():
        families.setdefault(family, []).append(name)
    by_family = {own: listed(names, _COLUMNS_NAMED, False) for own, names in families.items()}
    sections.append(Facts("Columns by family", by_family, workings=True))
    tails = f"t({dof:g})" if (dof := record["degrees_of_freedom"]) else "Gaussian"
    facts = {"Components": record["n_components"], "Tails": tails}
    sections += _workings(result, record, "components", facts)
    return _summary("Mixture", result, record, sections, findings)


def _in_words(cluster: dict[str, Any], workings: bool) -> Facts:
    facts = {"Stands out": "; ".join(cluster["stands_out"]), "Also": "; ".join(cluster["also"])}
    if rule := cluster["rule"]:
        facts["Rule"] = (
            f"{rule['text']} (picks {rule['recall']:.0%} of the cluster; right for "
            f"{rule['accuracy']:.0%} of all rows)"
        )
    told = {label: text for label, text in facts.items() if text}
    return Facts(f"Cluster {cluster['cluster']}", told, workings=workings)


def _summary(
    name: str,
    result: Clustering[Any],
    data: dict[str, Any],
    sections: list[Section],
    findings: Iterable[Finding],
) -> Summary:
    k, d, n_rows = len(result.shares), len(result.columns), data.get("n_rows")
    title = f"{name}: {counted(k, 'cluster')} in {counted(d, 'column')}"
    title += f", fitted to {counted(n_rows, 'row')}" if n_rows else ""
    sizes = [one["rows"] for one in data["clusters"]]
    return Summary(title, findings, data, sections, _answer(result, sizes, n_rows))


def _answer(result: Clustering[Any], sizes: list[float], n_rows: int | None) -> str:
    """Return the sentence that says how many clusters there are, how large, and how they differ."""
    held = [c for c in np.argsort(-result.shares, kind="stable") if result.shares[c] > 0]
    if len(held) == 1:
        return f"All {n_rows:,} rows are in one cluster." if n_rows else "Has one cluster."
    if sum(sizes) == n_rows:
        amounts, unit = [f"{sizes[c]:,.0f}" for c in held], "rows"
    else:
        amounts, unit = [f"{number(100 * result.shares[c], 2)}%" for c in held], "of the weight"
    text = listed(amounts, quote=False)
    if len(held) > _SIZES_NAMED or amounts[0] == amounts[-1]:
        text = " to ".join(dict.fromkeys([amounts[-1], amounts[0]]))
    answer = f"{'Found' if n_rows else 'Has'} {len(held):,} clusters, of {text} {unit}"
    leading = listed(result.ranked_columns[: min(len(result.columns) - 1, 2)], quote=False)
    return f"{answer}, which differ most in {leading}." if leading else f"{answer}."


def _cluster_table(
    title: str, result: Clustering[Any], sizes: list[float], more: list[tuple[str, Any]]
) -> Grid:
    """Return a table of each cluster's share and rows, and `more` pairs of heading and cells."""
    columns = [
        ("cluster", range(len(sizes))),
        ("share", [f"{share:6.1%}" for share in result.shares]),
        *([] if math.isnan(sizes[0]) else [("rows", map(_whole, sizes))]),
        *more,
    ]
    headings, cells = zip(*columns, strict=True)
    return Grid(title, list(headings), list(zip(*cells, strict=True)))


def _whole(cell: Cell) -> Cell:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e12 else cell


def _workings(
    result: Clustering[Any], data: dict[str, Any], noun: str, more: dict[str, Cell]
) -> list[Section]:
    """Return the summary's sections on the fit's statistics, and on the scores of nearby k."""
    facts = {"Covariance": data["covariance_type"], "Log-likelihood": data["log_likelihood"]}
    sections: list[Section] = [
        Facts("Fit", {**facts, **more, "EM steps": data["n_iter"]}, workings=True)
    ]
    near = sorted(result.k_scores, key=lambda k: abs(k - data["n_components"]))[:_SCORES_SHOWN]
    if len(near) > 1:
        scores = {f"k = {k}": round(result.k_scores[k]) for k in sorted(near)}
        title = f"Score by number of {noun} (0 is best)"
        sections.append(Facts(title, scores, workings=True, plotted=True))
    return sections
