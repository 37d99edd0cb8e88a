"""A trained cascade as an archive's plain state, and back."""

from dataclasses import fields, is_dataclass
from typing import Any

from steadfit.cascade.data import encoding, features, periods, subjects, ties, words, years
from steadfit.cascade.evaluation.out_of_fold import GroundTruth
from steadfit.cascade.forecasting import (
    autoregression,
    blend,
    calendar,
    effects,
    ensemble,
    forecaster,
    lag_trees,
    scales,
    seasons,
    series,
    smoothing,
)
from steadfit.cascade.nodes import forest, kernel, linear, network, season, subject_curves
from steadfit.cascade.nodes.base import Cascade, CubeRoot, Layer, NodeEnsemble, NodeModel
from steadfit.cascade.nodes.metric import Metric
from steadfit.cascade.objectives import classification, regression
from steadfit.cascade.objectives.base import LogitLink, LogLink, SoftmaxLink
from steadfit.cascade.serving import background, cases, distillation, held_out, prediction
from steadfit.cascade.training import conformal, offsets, paper_recipe

# The only classes that a file can name. These keys and the classes' fields are the file's format.
_CLASSES: dict[str, type] = {
    "fit": prediction.FittedCascade,
    "base": offsets.Base,
    "trend": offsets.Trend,
    "encoding": encoding.Encoding,
    "number column": encoding.NumberColumn,
    "category column": encoding.CategoryColumn,
    "subject column": subjects.SubjectColumn,
    "year column": years.YearColumn,
    "date column": encoding.DateColumn,
    "spelling": periods.Spelling,
    "mixed column": encoding.MixedColumn,
    "text column": words.TextColumn,
    "vocabulary": words.Vocabulary,
    "standard": encoding.Standardiser,
    "intervals": conformal.ConformalIntervals,
    "cascade": Cascade,
    "layer": Layer,
    "committee": NodeEnsemble,
    "member": NodeModel,
    "root": CubeRoot,
    "category means": features.TargetEncoding,
    "warp": features.Warp,
    "forest": forest.Forest,
    "broken lines": linear.LinearSpline,
    "kernel machine": kernel.KernelMachine,
    "region": kernel.Region,
    "metric": Metric,
    "random effects": subject_curves.RandomEffects,
    "history": season.SeasonalHistory,
    "perceptron": network.Perceptron,
    "paper cascade": paper_recipe.PaperCascade,
    **{f"{name} loss": kind for name, kind in regression.REGRESSION_OBJECTIVES.items()},
    "two classes": classification.BinaryObjective,
    "many classes": classification.MulticlassObjective,
    "log standard": regression.LogStandardiser,
    "log link": LogLink,
    "logit link": LogitLink,
    "softmax link": SoftmaxLink,
    "calibration": classification.PlattScaling,
    "class sets": conformal.ConformalSets,
    "case": cases.Case,
    "gaps": cases.Gaps,
    "class forests": forest.ClassForests,
    "profile": background.ColumnProfile,
    "typical rows": background.TypicalRows,
    "ties": ties.Ties,
    "product": ties.Product,
    "held-out bins": held_out.HeldOutBins,
    "forecaster": forecaster.Forecaster,
    "series layout": series.SeriesLayout,
    "calendar": calendar.Calendar,
    "series nodes": ensemble.Ensemble,
    "box-cox": scales.BoxCox,
    "series effects": effects.Effects,
    "seasonal profile": seasons.SeasonalProfile,
    "smoothing": smoothing.Smoothing,
    "autoregression": autoregression.Autoregression,
    "lag trees": lag_trees.LagTrees,
    "blend by horizon": blend.Blend,
    # Pickles held the rows for `compact` up to version 4.
    "lesson": distillation.DistillationSet,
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
    """Serialise a fitted cascade to nested dicts, each naming its class under the key "piece"."""
    if isinstance(value, list):
        return [to_state(item) for item in value]
    if is_dataclass(value) and type(value) in _KEYS:
        own = {field.name: to_state(getattr(value, field.name)) for field in fields(value)}
        return {"piece": _KEYS[type(value)], **{_FIELD_KEYS.get(k, k): v for k, v in own.items()}}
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
            own["objective"] = regression.SquaredObjective(own.pop("target"))
        return _CLASSES[state["piece"]](**own)
    return state
