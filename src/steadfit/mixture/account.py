"""The record of a fit that a model keeps, and the summary that is made from it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary
from steadfit.core.text import counted
from steadfit.mixture.data.survey import ColumnSurvey
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.pipeline import GaussianFit

# A cluster stands out in the columns where it is this many overall standard deviations off.
_STANDS_OUT, _MOST_TRAITS = 0.5, 2
_SCORES_ON_SCREEN, _TRAITS_ON_SCREEN, _COLUMNS_THAT_FIT = 7, 8, 4
_WEIGHT_SHOWN = 0.005


@dataclass(frozen=True)
class Account:
    """How a model fitted its table."""

    n_rows: int
    weight: float
    log_likelihood: float
    #: The weight of the rows assigned to each cluster.
    sizes: list[float]
    #: For each k and each form that was tried, its score less the best. Higher is better for k.
    k_scores: dict[int, float]
    form_scores: dict[str, float]
    n_outlying: int
    #: The positions in the table of the farthest outlying rows.
    outlying_rows: list[int]

    @classmethod
    def of(cls, fit: GaussianFit, columns: ColumnSurvey) -> Self:
        census = fit.census
        return cls(
            columns.n_rows,
            columns.weight,
            census.log_likelihood,
            census.sizes.tolist(),
            fit.k_scores,
            fit.form_scores,
            census.outliers.found,
            census.outliers.rows.tolist(),
        )

    @classmethod
    def from_state(cls, state: dict[str, Any], k: int) -> Self:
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


def summarise(
    mixture: Gaussians,
    names: Sequence[str],
    account: Account | None,
    history: Sequence[float],
    converged: bool,
    findings: Iterable[Finding],
) -> Summary:
    """A model that was built from given parameters has no account."""
    sizes = account.sizes if account else [math.nan] * mixture.k
    spreads = np.sqrt(mixture.variances)
    traits = _traits(mixture, names)
    data: dict[str, Any] = {
        "model": "mixture",
        "n_components": mixture.k,
        "covariance_type": mixture.form.name,
        "columns": list(names),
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
    sections: list[Section] = [_cluster_table(mixture, names, account)]
    if notable := {f"Cluster {c}": ", ".join(own) for c, own in enumerate(traits) if own}:
        sections.append(Facts("What stands out", notable, mixture.k <= _TRAITS_ON_SCREEN))
    title = f"Gaussian mixture: {counted(mixture.k, 'cluster')} in {counted(mixture.d, 'column')}"
    if account:
        title += f", fitted to {counted(account.n_rows, 'row')}"
        data |= _figures(mixture, account) | {"n_iter": len(history), "converged": converged}
        sections += _fit_sections(mixture, account, data)
    return Summary(title, findings, data, sections)


def _cluster_table(mixture: Gaussians, names: Sequence[str], account: Account | None) -> Grid:
    """Overlapping clusters are assigned other shares of the rows than their fitted weights."""
    table: dict[str, list[Cell]] = {"cluster": list(range(mixture.k))}
    shares = np.divide(account.sizes, sum(account.sizes)) if account else mixture.weights
    table["share"] = [f"{share:6.1%}" for share in shares]
    if account:
        table["rows"] = [int(size) if size.is_integer() else size for size in account.sizes]
    if np.abs(shares - mixture.weights).max() >= _WEIGHT_SHOWN:
        table["fitted weight"] = [f"{weight:6.1%}" for weight in mixture.weights]
    order = np.arange(mixture.d)
    if mixture.d > _COLUMNS_THAT_FIT:  # The screen cuts off the last, so the telling ones lead.
        centre, spread = mixture.overall
        order = np.argsort(
            -mixture.weights @ ((mixture.means - centre) / spread) ** 2, kind="stable"
        )
    spreads = np.sqrt(mixture.variances)
    estimates = [list(map(Estimate, mixture.means[:, j], spreads[:, j])) for j in order]
    rows = list(zip(*table.values(), *estimates, strict=True))
    headings = [*table, *(names[j] for j in order.tolist())]
    return Grid("Clusters (fitted mean ± standard deviation)", headings, rows)


def _traits(mixture: Gaussians, names: Sequence[str]) -> list[list[str]]:
    centre, spread = mixture.overall
    return [
        [
            f"{'high' if row[j] > 0 else 'low'} {names[j]}"
            for j in np.argsort(-np.abs(row))[:_MOST_TRAITS]
            if abs(row[j]) >= _STANDS_OUT
        ]
        for row in (mixture.means - centre) / spread
    ]


def _figures(mixture: Gaussians, account: Account) -> dict[str, Any]:
    deviance = -2 * account.log_likelihood
    return {
        "n_rows": account.n_rows,
        "log_likelihood": account.log_likelihood,
        "bic": deviance + mixture.n_parameters * math.log(max(account.weight, 1)),
        "aic": deviance + 2 * mixture.n_parameters,
        "k_scores": [{"k": k, "score": score} for k, score in account.k_scores.items()],
        "covariance_scores": account.form_scores,
        "n_outlying": account.n_outlying,
        "outlying_rows": account.outlying_rows,
    }


def _fit_sections(mixture: Gaussians, account: Account, data: dict[str, Any]) -> list[Section]:
    facts: dict[str, Cell] = {
        "Covariance": mixture.form.name,
        "Log-likelihood": account.log_likelihood,
        "BIC": data["bic"],
        "EM steps": data["n_iter"],
    }
    sections: list[Section] = [Facts("Fit", facts)]
    if len(account.k_scores) > 1:
        near = sorted(account.k_scores, key=lambda k: abs(k - mixture.k))[:_SCORES_ON_SCREEN]
        scores = {f"k = {k}": round(account.k_scores[k]) for k in sorted(near)}
        sections.append(Facts("Score by number of clusters (0 is best)", scores))
    if account.form_scores:
        bics = {name: round(bic) for name, bic in account.form_scores.items()}
        sections.append(Facts("BIC by form of covariance (0 is best)", bics))
    return sections
