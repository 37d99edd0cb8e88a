"""What a `Mixture` keeps of its fit, as plain data, and the summary that is made from that."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Facts, Grid, Section, Summary, plain
from steadfit.core.text import counted, listed
from steadfit.mixture.clusters.description import describe_clusters
from steadfit.mixture.clusters.profiles import DescribedColumn, describable_columns
from steadfit.mixture.mixed_pipeline import ClusterFit

_SCORES_ON_SCREEN, _CLUSTERS_IN_WORDS, _COLUMNS_NAMED = 7, 8, 12


def record_of(fit: ClusterFit, n_rows: int) -> dict[str, Any]:
    """What `--json` prints."""
    model, census, assignment = fit.model, fit.census, fit.assignment
    names = [reader.name for reader in model.readers]
    clustered = [
        DescribedColumn(reader, column, fit.weights)
        for reader, column in zip(model.readers, fit.values.T, strict=True)
    ]
    others = list(describable_columns(fit.frame.drop(columns=names), fit.weights))
    # In the user's units, the densest row of a skewed cluster is one of its smallest.
    typicality = assignment.log_density - model.encoding.log_jacobian(fit.values)
    described = describe_clusters(
        clustered, others, assignment.labels, model.n_clusters, typicality
    )
    clusters = [
        {
            "cluster": c,
            "rows": size,
            "share": size / census.sizes.sum(),
            "stability": fit.stabilities[c],
            "n_components": np.count_nonzero(model.cluster_of == c),
            **described[c],
        }
        for c, size in enumerate(census.sizes)
    ]
    return plain(
        {
            "model": "clusters",
            "n_clusters": model.n_clusters,
            "n_components": model.components.k,
            "covariance_type": "factor" if model.encoding.factors else model.components.form.name,
            "degrees_of_freedom": model.components.tail,
            "columns": names,
            "families": model.families(),
            "set_aside": fit.set_aside,
            "clusters": clusters,
            "n_rows": n_rows,
            "n_rows_described": len(fit.frame),
            "log_likelihood": census.log_likelihood,
            "k_scores": [
                {"k": k, "score": score} for k, score in fit.found.ranking.scores().items()
            ],
            "n_outlying": census.outliers.found,
            "outlying_rows": census.outliers.rows,
            "n_iter": len(fit.run.history),
            "converged": fit.run.converged,
        }
    )


def summarise_mixed(record: dict[str, Any], findings: Iterable[Finding]) -> Summary:
    clusters = record["clusters"]
    sections: list[Section] = [_typical_rows(clusters)]
    if len(clusters) > 1:
        sections += [_in_words(one, len(clusters) <= _CLUSTERS_IN_WORDS) for one in clusters]
    families: dict[str, list[str]] = {}
    for name, family in record["families"].items():
        families.setdefault(family, []).append(name)
    by_family = {own: listed(names, _COLUMNS_NAMED, False) for own, names in families.items()}
    fit: dict[str, Cell] = {
        "Components": record["n_components"],
        "Covariance": record["covariance_type"],
        "Tails": f"t({tail:g})" if (tail := record["degrees_of_freedom"]) else "Gaussian",
        "Log-likelihood": record["log_likelihood"],
    }
    sections += [Facts("Columns by family", by_family), Facts("Fit", fit)]
    near = sorted(record["k_scores"], key=lambda one: abs(one["k"] - record["n_components"]))
    shown = sorted(near[:_SCORES_ON_SCREEN], key=lambda one: one["k"])
    if len(shown) > 1:
        scores = {f"k = {one['k']}": round(one["score"]) for one in shown}
        sections.append(Facts("Score by number of components (0 is best)", scores))
    title = (
        f"Mixture: {counted(len(clusters), 'cluster')} in "
        f"{counted(len(record['columns']), 'column')}, fitted to {counted(record['n_rows'], 'row')}"
    )
    return Summary(title, findings, record, sections)


def _typical_rows(clusters: list[dict[str, Any]]) -> Grid:
    names = list(next(filter(None, (one["typical_row"] for one in clusters))))
    rows: list[list[Cell]] = [
        [
            one["cluster"],
            f"{one['share']:6.1%}",
            _overall_moments(one["rows"]),
            None if one["stability"] is None else f"{one['stability']:.2f}",
            *(_overall_moments((one["typical_row"] or {}).get(name)) for name in names),
        ]
        for one in clusters
    ]
    headings = ["cluster", "share", "rows", "stability", *names]
    return Grid("Clusters, each with a typical row", headings, rows)


def _overall_moments(cell: Cell) -> Cell:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e12 else cell


def _in_words(cluster: dict[str, Any], on_screen: bool) -> Facts:
    facts = {"Stands out": "; ".join(cluster["stands_out"]), "Also": "; ".join(cluster["also"])}
    if rule := cluster["rule"]:
        facts["Rule"] = (
            f"{rule['text']} (picks {rule['recall']:.0%} of the cluster; right for "
            f"{rule['accuracy']:.0%} of all rows)"
        )
    told = {label: text for label, text in facts.items() if text}
    return Facts(f"Cluster {cluster['cluster']}", told, workings=not on_screen)
