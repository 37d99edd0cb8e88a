"""A fitted mixture as one frozen value, which is what the summary and the plots read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from steadfit.core.types import Array
from steadfit.mixture.data.columns import ColumnReader
from steadfit.mixture.em.e_step import RowScorer, RowScores
from steadfit.mixture.families.encoding import ColumnEncoding
from steadfit.mixture.families.gaussians import Gaussians, Standardiser

_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True, eq=False)
class MixedTypeModel:
    """A mixture of mixed-type columns: components of their encoding, grouped into clusters."""

    readers: list[ColumnReader]
    encoding: ColumnEncoding
    components: Gaussians
    #: The cluster that each component belongs to.
    cluster_of: Array
    n_clusters: int

    def score_rows(self, values: Array) -> RowScores:
        """Score rows (n, columns) from the readers, by cluster and in the user's units."""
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
    """A fitted mixture and what is known of its clusters."""

    model: Density
    #: The columns that were clustered on in the model's order, and then with those first in which
    #: the clusters differ most. A wide table's ranking may leave the last out.
    columns: list[str]
    ranked_columns: list[str]
    #: Each cluster's share of the rows or, if the model has seen no rows, its weight.
    shares: Array
    #: The score of each number of components that was tried, less the best.
    k_scores: dict[int, float]
    #: For each cluster of a `Mixture`, each column's `DescribedColumn.profile`.
    profiles: Sequence[dict[str, dict[str, Any]]] = ()
