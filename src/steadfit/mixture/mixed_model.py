"""A fitted `Mixture` as one frozen value: how it scores rows, and what an archive holds of it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.core.archive import State, checked_array
from steadfit.core.types import Array
from steadfit.mixture.data.columns import ColumnReader
from steadfit.mixture.em.e_step import RowScorer
from steadfit.mixture.families.choice import FAMILIES
from steadfit.mixture.families.constrained_forms import MIXED_TYPE_FORMS
from steadfit.mixture.families.encoding import ColumnEncoding
from steadfit.mixture.families.factors import CommonFactors
from steadfit.mixture.families.gaussians import Frame, Gaussians

_SMALLEST = 1e-300


class Assignment(NamedTuple):
    """For each row: its clusters' probabilities (n, clusters), its log density in the user's units,
    and its least squared distance from a component."""

    probabilities: Array
    log_density: Array
    nearest: Array

    @property
    def labels(self) -> Array:
        return self.probabilities.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class MixedTypeModel:
    """Components of the encoded columns, each of which belongs to a cluster."""

    readers: list[ColumnReader]
    encoding: ColumnEncoding
    components: Gaussians
    cluster_of: Array
    n_clusters: int

    def assign(self, values: Array) -> Assignment:
        """For rows (n, columns) as the readers give them."""
        scorer = RowScorer(self.components, Frame.identity(self.encoding.d), np.float64, _SMALLEST)
        scores = scorer.scores(self.encoding.encode(values), by_component=True)
        members = self.cluster_of[:, None] == np.arange(self.n_clusters)
        log_density = scores.log_density + self.encoding.log_jacobian(values)
        if not self.encoding.transformed:  # The stand-in coordinate is no part of the density.
            log_density -= (self.components.log_peaks - np.log(self.components.weights)).max()
            log_density += self.components.blurs.min() / 2
        return Assignment(scores.by_component @ members, log_density, scores.nearest)

    def families(self) -> dict[str, str]:
        """By column, in the names that `families=` takes."""
        heavy = self.components.tail < math.inf
        names = (family.name for family in self.encoding.families.values())
        return {
            reader.name: "student" if heavy and name == "gaussian" else name
            for reader, name in zip(self.readers, names, strict=True)
        }

    def to_state(self) -> State:
        encoding, parts, factors = self.encoding, self.components, self.encoding.factors
        return {
            "columns": [
                {
                    "name": reader.name,
                    "levels": reader.levels,
                    "ordered": reader.ordered,
                    "family": family.name,
                    "parameters": [getattr(family, name) for name in family.stored],
                }
                for reader, family in zip(self.readers, encoding.families.values(), strict=True)
            ],
            "shift": encoding.frame.shift,
            "scale": encoding.frame.scale,
            "factors": factors and [factors.loadings, factors.spreads, factors.noise],
            "form": parts.form.name,
            "weights": parts.weights,
            "means": parts.means,
            "covariances": parts.covariances,
            "tail": parts.tail,
            "blur": parts.blur,
            "naturals": parts.naturals,
            "cluster_of": self.cluster_of,
            "n_clusters": self.n_clusters,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The kernels check no bounds, so every shape is checked here."""
        columns = state["columns"]
        readers = [ColumnReader(one["name"], one["levels"], one["ordered"]) for one in columns]
        families = dict(enumerate(FAMILIES[one["family"]](*one["parameters"]) for one in columns))
        width = len(shift := _finite(state["shift"], None))
        frame, factors = Frame(np.arange(width), shift, _finite(state["scale"], width)), None
        if state["factors"]:
            loadings, spreads, noise = state["factors"]
            factors = CommonFactors(_finite(loadings, width, len(spreads)), spreads, float(noise))
        encoding, form = ColumnEncoding(families, frame, factors), MIXED_TYPE_FORMS[state["form"]]
        k, d = len(weights := _finite(state["weights"], None)), encoding.d
        n_statistics = sum(family.width for family in encoding.tallied.values())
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
        return cls(readers, encoding, components, cluster_of, count)


def _finite(value: Any, *shape: int | None) -> Array:
    if not np.isfinite(checked_array(value, shape)).all():
        raise ValueError("an array is not finite")
    return value
