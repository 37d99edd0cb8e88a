"""What a recipe returns."""

from dataclasses import dataclass, field

import numpy as np

from steadfit.cascade.nodes.ensemble import Cascade


@dataclass(frozen=True)
class LayerRecord:
    """A layer's held-out predictions of the remainder, with all layers before it."""

    name: str
    predicted: np.ndarray
    kept: bool = True


@dataclass(frozen=True)
class NodeRecord:
    """`loss` is a mean loss, and `similarity` the mean correlation with other nodes."""

    name: str
    status: str
    weight: float = 0.0
    loss: float = np.nan
    similarity: float = np.nan


@dataclass(frozen=True)
class TrainedCascade:
    """`by_fold` holds a model for each fold that never saw its rows."""

    cascade: Cascade
    predicted: np.ndarray
    steps: list[LayerRecord] = field(default_factory=list)
    nodes: list[NodeRecord] = field(default_factory=list)
    by_fold: list[Cascade] = field(default_factory=list)
    n_hidden_layers: int = 0
    timed_out: bool = False
