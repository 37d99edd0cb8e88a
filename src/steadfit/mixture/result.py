"""A fitted mixture as one frozen value, which the summary and plots read, and its stored state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from steadfit.core.archive import State, checked_array
from steadfit.core.types import Array
from steadfit.mixture.data.columns import ColumnReader, read_columns
from steadfit.mixture.em.e_step import RowScorer, RowScores
from steadfit.mixture.families.covariance_forms import MIXED_TYPE_FORMS
from steadfit.mixture.families.encoding import ColumnEncoding, CommonFactors
from steadfit.mixture.families.family import FAMILIES
from steadfit.mixture.families.gaussians import Gaussians, Standardiser

_LEAST_PROBABILITY = 1e-300


class PlottedColumn(NamedTuple):
    """A clustered column as numbers. A category's `values` are positions in its `levels`."""

    name: str
    family: str
    levels: tuple[str, ...] | None
    values: Array


@dataclass(frozen=True, eq=False)
class MixedTypeModel:
    """A fitted `Mixture`: its column readers and encoding, its components, and their clusters."""

    readers: list[ColumnReader]
    encoding: ColumnEncoding
    components: Gaussians
    #: The cluster that each component belongs to.
    cluster_of: Array
    n_clusters: int

    def score_rows(self, values: Array) -> RowScores:
        """Return the rows' cluster probabilities, labels and log densities in the user's units.

        `values` (n, columns) are the floats that `read_columns` gives.
        """
        parts, encoding = self.components, self.encoding
        scorer = RowScorer(parts, Standardiser.identity(encoding.d), np.float64, _LEAST_PROBABILITY)
        scores = scorer.scores(encoding.encode(values), by_component=True)
        members = self.cluster_of[:, None] == np.arange(self.n_clusters)
        probabilities = scores.by_component @ members
        log_density = scores.log_density + encoding.log_jacobian(values)
        if not encoding.transformed:  # The dummy coordinate is no part of the density.
            log_density -= (parts.log_peaks - np.log(parts.weights)).max()
            log_density += parts.quantisation_terms.min() / 2
        return RowScores(log_density, probabilities.argmax(axis=1), scores.nearest, probabilities)

    def plotted_rows(self, table: pd.DataFrame) -> tuple[dict[str, PlottedColumn], Array, Array]:
        """Return a table's clustered columns by name, its encoded rows, and each row's cluster."""
        values, families = read_columns(self.readers, table), self.families()
        columns = {
            one.name: PlottedColumn(one.name, families[one.name], one.levels, own)
            for one, own in zip(self.readers, values.T, strict=True)
        }
        return columns, self.encoding.encode(values), self.score_rows(values).labels

    def families(self) -> dict[str, str]:
        """Return each column's family, under the name that `families=` takes."""
        heavy = self.components.dof < math.inf
        names = (family.name for family in self.encoding.families.values())
        return {
            reader.name: "student" if heavy and name == "gaussian" else name
            for reader, name in zip(self.readers, names, strict=True)
        }


Density = TypeVar("Density", Gaussians, MixedTypeModel)


@dataclass(frozen=True, eq=False)
class Clustering(Generic[Density]):
    """A fitted mixture with its clusters' shares and profiles, and the score of each k."""

    model: Density
    #: The clustered columns in the model's order, and the same columns ranked by how much the
    #: clusters differ in them. For a wide table, the ranking may omit the least distinctive.
    columns: list[str]
    ranked_columns: list[str]
    #: Each cluster's share of the rows or, if the model has seen no rows, its weight.
    shares: Array
    #: The score of each number of components that was tried, less the best.
    k_scores: dict[int, float]
    #: For each cluster of a `Mixture`, each column's `DescribedColumn.profile`.
    profiles: Sequence[dict[str, dict[str, Any]]] = ()


def model_state(model: MixedTypeModel) -> State:
    """Return the model as an archive's plain state."""
    encoding, parts, factors = model.encoding, model.components, model.encoding.factors
    return {
        "columns": [
            {
                "name": reader.name,
                "levels": reader.levels,
                "ordered": reader.ordered,
                "family": family.name,
                "parameters": list(vars(family).values()),
            }
            for reader, family in zip(model.readers, encoding.families.values(), strict=True)
        ],
        "shift": encoding.scaler.shift,
        "scale": encoding.scaler.scale,
        "factors": factors and [factors.loadings, factors.spreads, factors.noise],
        "form": parts.form.name,
        "weights": parts.weights,
        "means": parts.means,
        "covariances": parts.covariances,
        "tail": parts.dof,
        "blur": parts.quantisation,
        "naturals": parts.natural_params,
        "cluster_of": model.cluster_of,
        "n_clusters": model.n_clusters,
    }


def restore_model(state: State) -> MixedTypeModel:
    """Return the model of a stored state. Every shape is checked, as the kernels check none."""
    columns = state["columns"]
    readers = [ColumnReader(one["name"], one["levels"], one["ordered"]) for one in columns]
    families = dict(enumerate(FAMILIES[one["family"]](*one["parameters"]) for one in columns))
    width = len(shift := _finite(state["shift"], None))
    scaler, factors = Standardiser(np.arange(width), shift, _finite(state["scale"], width)), None
    if state["factors"]:
        loadings, spreads, noise = state["factors"]
        factors = CommonFactors(_finite(loadings, width, len(spreads)), spreads, float(noise))
    encoding, form = ColumnEncoding(families, scaler, factors), MIXED_TYPE_FORMS[state["form"]]
    k, d = len(weights := _finite(state["weights"], None)), encoding.d
    n_statistics = sum(family.width for family in encoding.independent.values())
    components = Gaussians(
        form,
        weights,
        _finite(state["means"], k, d),
        _finite(state["covariances"], *(k, d, d)[: 2 + form.dense]),
        float(state["tail"]),
        _finite(state["blur"], d),
        _finite(state["naturals"], k, n_statistics) if n_statistics else None,
    )
    cluster_of, count = checked_array(state["cluster_of"], (k,), "i"), int(state["n_clusters"])
    probe = encoding.encode(np.ones((1, len(columns))))
    if probe.shape[1] != d + n_statistics or not np.isfinite(components.log_peaks).all():
        raise ValueError("the components do not match the columns")
    if not 0 <= cluster_of.min() <= cluster_of.max() < count:
        raise ValueError("a component belongs to no cluster")
    return MixedTypeModel(readers, encoding, components, cluster_of, count)


def _finite(value: Any, *shape: int | None) -> Array:
    if not np.isfinite(checked_array(value, shape)).all():
        raise ValueError("an array is not finite")
    return value
