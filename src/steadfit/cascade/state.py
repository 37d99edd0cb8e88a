"""A trained cascade as an archive's plain state, and back."""

from dataclasses import fields, is_dataclass
from typing import Any

from steadfit.cascade.compacting import Lesson
from steadfit.cascade.data.encoding import (
    CategoryColumn,
    DateColumn,
    Encoding,
    NumberColumn,
    Standard,
)
from steadfit.cascade.data.features import CategoryMeans, Warp
from steadfit.cascade.evaluation.held_out import Truth
from steadfit.cascade.nodes.ensemble import Cascade, Committee, Layer, Member, Root
from steadfit.cascade.nodes.forest import ClassForests, Forest
from steadfit.cascade.nodes.kernel import KernelMachine, Region
from steadfit.cascade.nodes.linear import BrokenLines
from steadfit.cascade.nodes.metric import Metric
from steadfit.cascade.nodes.network import Perceptron
from steadfit.cascade.nodes.season import History
from steadfit.cascade.objectives.calibration import Calibration
from steadfit.cascade.objectives.classes import ManyClasses, TwoClasses
from steadfit.cascade.objectives.links import LogitLink, LogLink, SoftmaxLink
from steadfit.cascade.objectives.quantities import QUANTITIES, LogStandard, Squared
from steadfit.cascade.objectives.uncertainty import ClassSets, Intervals
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.serving.profiles import ColumnProfile, TypicalRows
from steadfit.cascade.training.offsets import Base
from steadfit.cascade.training.paper_recipe import PaperCascade
from steadfit.cascade.training.trend import Trend

# The only classes that a file can name. These keys and the classes' fields are the file's format.
_CLASSES: dict[str, type] = {
    "fit": FittedCascade,
    "base": Base,
    "trend": Trend,
    "encoding": Encoding,
    "number column": NumberColumn,
    "category column": CategoryColumn,
    "date column": DateColumn,
    "standard": Standard,
    "intervals": Intervals,
    "cascade": Cascade,
    "layer": Layer,
    "committee": Committee,
    "member": Member,
    "root": Root,
    "category means": CategoryMeans,
    "warp": Warp,
    "forest": Forest,
    "broken lines": BrokenLines,
    "kernel machine": KernelMachine,
    "region": Region,
    "metric": Metric,
    "history": History,
    "perceptron": Perceptron,
    "paper cascade": PaperCascade,
    **{f"{name} loss": kind for name, kind in QUANTITIES.items()},
    "two classes": TwoClasses,
    "many classes": ManyClasses,
    "log standard": LogStandard,
    "log link": LogLink,
    "logit link": LogitLink,
    "softmax link": SoftmaxLink,
    "calibration": Calibration,
    "class sets": ClassSets,
    "class forests": ClassForests,
    "profile": ColumnProfile,
    "typical rows": TypicalRows,
    "lesson": Lesson,
    "truth": Truth,
}
_KEYS = {kind: key for key, kind in _CLASSES.items()}


def to_state(value: Any) -> Any:
    if isinstance(value, list):
        return [to_state(item) for item in value]
    if is_dataclass(value) and type(value) in _KEYS:
        own = {field.name: to_state(getattr(value, field.name)) for field in fields(value)}
        return {"piece": _KEYS[type(value)], **own}
    return value


def from_state(state: Any) -> Any:
    if isinstance(state, list):
        return [from_state(item) for item in state]
    if isinstance(state, dict):
        own = {name: from_state(value) for name, value in state.items() if name != "piece"}
        if state["piece"] == "fit" and "target" in own:  # Up to version 2 there was one loss.
            own["objective"] = Squared(own.pop("target"))
        return _CLASSES[state["piece"]](**own)
    return state
