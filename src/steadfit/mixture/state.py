"""What an archive holds of a `MixedTypeModel`."""

from typing import Any

import numpy as np

from steadfit.core.archive import State, checked_array
from steadfit.core.types import Array
from steadfit.mixture.data.columns import ColumnReader
from steadfit.mixture.families.choice import FAMILIES
from steadfit.mixture.families.constrained_forms import MIXED_TYPE_FORMS
from steadfit.mixture.families.encoding import ColumnEncoding
from steadfit.mixture.families.factors import CommonFactors
from steadfit.mixture.families.gaussians import Gaussians, Standardiser
from steadfit.mixture.result import MixedTypeModel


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
                "parameters": [getattr(family, name) for name in family.stored],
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
