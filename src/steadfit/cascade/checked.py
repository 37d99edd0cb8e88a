"""A cascade's settings, checked once and with their defaults filled in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice, check_count, check_number, seed_of
from steadfit.core.text import quoted

EFFORTS = ("fast", "good", "best")
RECIPES = ("default", "paper", "linear")
MAX_NODES, MAX_DEPTH = 200, 100
LEAST_ROWS = 10
LOSSES = ("squared", "absolute", "relative", "poisson", "tweedie")
#: In place of a loss, for a target of classes.
CLASSES = "classes"
# As published.
PAPER_NODES, PAPER_EPSILON, PAPER_LAYERS = 8, 0.015, 10
# The settings that only a regressor has, as a classifier behaves.
_OF_A_CLASSIFIER = {
    "loss": CLASSES,
    "allow_negative": True,
    **dict.fromkeys(["exposure", "base", "nodes", "n_nodes", "subspace", "epsilon", "max_layers"]),
}


@dataclass(frozen=True)
class CheckedSettings:
    effort: str
    recipe: str
    loss: str
    exposure: str | None
    monotone: dict[Any, int]
    base: Any
    nodes: list[Any]
    categorical: list[Any]
    group: str | None
    time: str | None
    cv: Any
    time_limit: float | None
    sample: int | None
    allow_negative: bool
    n_nodes: int | None
    subspace: int | None
    epsilon: float
    max_layers: int
    seed: int

    @property
    def own_folds(self) -> bool:
        """Whether `cv` is a splitter or a list of folds, and not their number."""
        return not (self.cv is None or isinstance(self.cv, Integral))

    @classmethod
    def of(cls, given: dict[str, Any]) -> "CheckedSettings":
        """From an estimator's parameters."""
        own = {name: value for name, value in given.items() if name in cls.__annotations__}
        if "loss" in own:
            check_choice("`loss=`", own["loss"], LOSSES)
        else:
            check_choice("`recipe=`", own["recipe"], ("default", "linear"))
            own |= _OF_A_CLASSIFIER
        _check_values(own)
        own["monotone"] = _directions(own["monotone"])
        _check_together(own)
        is_paper = own["recipe"] == "paper"
        own["nodes"], own["categorical"] = _as_list(own["nodes"]), _as_list(own["categorical"])
        for node in own["nodes"]:
            _check_regressor("Each of nodes=", node)
        if own["base"] is not None:
            _check_regressor("base=", own["base"])
        if own["recipe"] != "default" and own["nodes"]:
            raise SteadfitError(f"recipe={quoted(own['recipe'])} cannot take nodes=.")
        if not is_paper and own["epsilon"] is not None:
            raise SteadfitError(
                "`epsilon=` sets the depth of `recipe='paper'`. The default recipe chooses its "
                "depth by held-out error."
            )
        if own["epsilon"] is None:
            own["epsilon"] = PAPER_EPSILON
        if own["max_layers"] is None:
            own["max_layers"] = PAPER_LAYERS if is_paper else 0
        return cls(**own, seed=_scrambled(seed_of(given["random_state"])))


def _scrambled(seed: int) -> int:
    """Made-up tables are often drawn from seed 0. Folds from that stream would follow a column."""
    return int(np.random.SeedSequence(seed).spawn(1)[0].generate_state(1)[0] // 2)


def _check_values(own: dict[str, Any]) -> None:
    check_choice("`effort=`", own["effort"], EFFORTS)
    check_choice("`recipe=`", own["recipe"], RECIPES)
    least = int(own["recipe"] == "paper")
    counts = {
        "n_nodes": (least, MAX_NODES),
        "max_layers": (least, MAX_DEPTH),
        "subspace": (1, math.inf),
        "sample": (LEAST_ROWS, math.inf),
    }
    for name, (low, high) in counts.items():
        if own[name] is not None:
            check_count(f"`{name}=`", own[name], low, high)
    if own["epsilon"] is not None:
        check_number("`epsilon=`", own["epsilon"])
    if own["time_limit"] is not None:
        check_number("`time_limit=`", own["time_limit"], positive=True)
    for name in ("group", "time", "exposure"):
        if not isinstance(own[name], str | None):
            raise SteadfitError(f"`{name}=` must be the name of a column, such as '{name}'.")


def _directions(monotone: Any) -> dict[Any, int]:
    monotone = {} if monotone is None else monotone
    if not isinstance(monotone, Mapping) or not all(
        np.isscalar(way) and way in (-1, 0, 1) for way in monotone.values()
    ):
        raise SteadfitError(
            "`monotone=` must give each of its columns 1 (the prediction never falls as it rises) "
            f"or -1 (it never rises), not {quoted(monotone)}."
        )
    return {name: int(way) for name, way in monotone.items() if way}


def _check_together(own: dict[str, Any]) -> None:
    if own["exposure"] is not None and own["loss"] not in ("poisson", "tweedie"):
        raise SteadfitError("`exposure=` needs `loss='poisson'` or `loss='tweedie'`.")
    plain = own["loss"] in ("squared", "relative")
    # Whether each was given, and whether the loss rules it out.
    clashes = {
        "`recipe='paper'`": (own["recipe"] == "paper", not plain),
        "`max_layers=`": (bool(own["max_layers"]), not plain),
        "`base=`": (own["base"] is not None, False),
        "nodes=": (bool(_as_list(own["nodes"])), False),
    }
    for name, (given, other_loss) in clashes.items():
        if given and other_loss:
            raise SteadfitError(f"{name} is only for squared and relative error. Leave it out.")
        if given and own["monotone"]:
            raise SteadfitError(f"With {name}, `monotone=` could not be kept. Leave one out.")
    if own["exposure"] is not None and own["base"] is not None:
        raise SteadfitError("Give `exposure=` or `base=`, not both. A base can hold the exposure.")


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    one = isinstance(value, str) or hasattr(value, "fit") or not hasattr(value, "__iter__")
    return [value] if one else list(value)


def _check_regressor(name: str, value: Any) -> None:
    methods = ("fit", "predict", "get_params")
    if isinstance(value, type) or not all(hasattr(value, method) for method in methods):
        raise SteadfitError(
            f"{name} must be a scikit-learn regressor, such as Ridge() or FormulaRegressor(text), "
            f"not {quoted(value)}."
        )
