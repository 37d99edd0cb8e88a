"""A trained cascade as an archive's plain state, and back."""

from dataclasses import fields, is_dataclass
from typing import Any

from steadfit.cascade.data.encoding import (
    CategoryColumn,
    DateColumn,
    Encoding,
    NumberColumn,
    Standardiser,
)
from steadfit.cascade.data.features import TargetEncoding, Warp
from steadfit.cascade.evaluation.out_of_fold import GroundTruth
from steadfit.cascade.nodes.base import Cascade, CubeRoot, Layer, NodeEnsemble, NodeModel
from steadfit.cascade.nodes.forest import ClassForests, Forest
from steadfit.cascade.nodes.kernel import KernelMachine, Region
from steadfit.cascade.nodes.kernel_sums import Metric
from steadfit.cascade.nodes.linear import LinearSpline
from steadfit.cascade.nodes.network import Perceptron
from steadfit.cascade.nodes.season import SeasonalHistory
from steadfit.cascade.objectives.base import LogitLink, LogLink, SoftmaxLink
from steadfit.cascade.objectives.classification import (
    BinaryObjective,
    Calibration,
    MulticlassObjective,
)
from steadfit.cascade.objectives.regression import (
    REGRESSION_OBJECTIVES,
    LogStandardiser,
    SquaredObjective,
)
from steadfit.cascade.serving.distillation import DistillationSet
from steadfit.cascade.serving.prediction import ColumnProfile, FittedCascade, TypicalRows
from steadfit.cascade.training.conformal import ConformalIntervals, ConformalSets
from steadfit.cascade.training.offsets import Base, Trend
from steadfit.cascade.training.paper_recipe import PaperCascade

# The only classes that a file can name. These keys and the classes' fields are the file's format.
_CLASSES: dict[str, type] = {
    "fit": FittedCascade,
    "base": Base,
    "trend": Trend,
    "encoding": Encoding,
    "number column": NumberColumn,
    "category column": CategoryColumn,
    "date column": DateColumn,
    "standard": Standardiser,
    "intervals": ConformalIntervals,
    "cascade": Cascade,
    "layer": Layer,
    "committee": NodeEnsemble,
    "member": NodeModel,
    "root": CubeRoot,
    "category means": TargetEncoding,
    "warp": Warp,
    "forest": Forest,
    "broken lines": LinearSpline,
    "kernel machine": KernelMachine,
    "region": Region,
    "metric": Metric,
    "history": SeasonalHistory,
    "perceptron": Perceptron,
    "paper cascade": PaperCascade,
    **{f"{name} loss": kind for name, kind in REGRESSION_OBJECTIVES.items()},
    "two classes": BinaryObjective,
    "many classes": MulticlassObjective,
    "log standard": LogStandardiser,
    "log link": LogLink,
    "logit link": LogitLink,
    "softmax link": SoftmaxLink,
    "calibration": Calibration,
    "class sets": ConformalSets,
    "class forests": ClassForests,
    "profile": ColumnProfile,
    "typical rows": TypicalRows,
    "lesson": DistillationSet,
    "truth": GroundTruth,
}
_KEYS = {kind: key for key, kind in _CLASSES.items()}
# The keys of the fields that a file knows by another name.
_FIELD_KEYS = {
    "probabilities": "chances",
    "fallback": "stand_in",
    "knotted": "bent",
    "knot_at": "bends",
}
_FIELD_NAMES = {key: name for name, key in _FIELD_KEYS.items()}


def to_state(value: Any) -> Any:
    """Return the value with each known piece of a cascade as a dict that names its kind."""
    if isinstance(value, list):
        return [to_state(item) for item in value]
    if is_dataclass(value) and type(value) in _KEYS:
        own = {
            _FIELD_KEYS.get(f.name, f.name): to_state(getattr(value, f.name)) for f in fields(value)
        }
        return {"piece": _KEYS[type(value)], **own}
    return value


def from_state(state: Any) -> Any:
    """Rebuild the pieces of a cascade from what `to_state` returned."""
    if isinstance(state, list):
        return [from_state(item) for item in state]
    if isinstance(state, dict):
        own: dict[Any, Any] = {
            _FIELD_NAMES.get(k, k): from_state(v) for k, v in state.items() if k != "piece"
        }
        if state["piece"] == "fit" and "target" in own:  # Up to version 2 there was one loss.
            own["objective"] = SquaredObjective(own.pop("target"))
        return _CLASSES[state["piece"]](**own)
    return state
