"""A fit of a formula as an archive's plain state, and back.

The formula is stored as its text and read again, so nothing in a file reaches compiled code that
the parser did not build.
"""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.archive import State, checked_array
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.python_functions import Signature
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import Quality
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.inference.uncertainty import Uncertainty
from steadfit.formula.language.equation import linear_equation, written_equation
from steadfit.formula.noise.choices import NoiseSettings
from steadfit.formula.problem.specify import specify
from steadfit.formula.result import USUAL_LEVEL, FormulaFit
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.specification import KnownNoise, Specification

_ERRORS = {"root": "pp", "blind": "pp", "scale": "p", "variance": "", "dof": ""}
_QUALITY = (
    "n_rows", "spare", "rss", "r2", "mape", "deviance", "goodness", "noise", "usual_weight",
    "n_outliers",
)  # fmt: skip


def fit_state(fit: FormulaFit, formula: Any) -> State:
    """`formula` is the estimator's setting. The archive refuses a Python function."""
    fits, quality = fit.fits, fit.fits.quality
    return {
        "specification": _specification_state(fit.spec, formula),
        "params": fits.params,
        "ranges": fits.ranges,
        **{name: getattr(fits.uncertainty, name) for name in (*_ERRORS, "held")},
        **{name: getattr(quality, name).astype(float) for name in _QUALITY},
        "lack_of_fit": np.column_stack(quality.lack_of_fit).astype(float),
        "of_noise": quality.of_noise,
        "by_response": quality.by_response,
        "has_profile": fits.has_profile,
        "intervals": fit.profile_ends(USUAL_LEVEL),
        "outliers": [label if isinstance(label, int) else str(label) for label in fit.outliers],
        "history": fit.history,
        "percentiles": list(fit.percentiles),
    }


def rows_state(batch: Batch | None) -> State | None:
    """The rows, which only a pickle holds."""
    if batch is None:
        return None
    names = ("x", "y", "weight", "edges", "labels", "places", "aside", "responses", "starts")
    return {name: getattr(batch, name) for name in names} | {"context": rows_state(batch.context)}


def fit_from(state: State, spec: Specification) -> dict[str, Any]:
    """The fields of a `FormulaFit`, with every array checked."""
    lengths = {"p": len(spec.curve.parameters), "c": len(spec.curve.columns), "2": 2, "4": 4}

    def array(name: str, axes: str = "", kind: str = "f") -> Array:
        return checked_array(state[name], (len(state["params"]), *map(lengths.get, axes)), kind)

    count, lengths["r"] = len(state["params"]), len(spec.responses)
    state = {"of_noise": np.empty((count, 0)), "by_response": np.empty((count, 0, 4))} | state
    errors = {name: array(name, axes) for name, axes in _ERRORS.items()}
    quality = {name: array(name) for name in _QUALITY}
    fits = Fits(
        array("params", "p"),
        array("ranges", "c2"),
        Uncertainty(**errors, held=array("held", "p", "b")),
        Quality(
            **quality,
            lack_of_fit=FTest(*array("lack_of_fit", "4").T),
            of_noise=array("of_noise", "k"),
            by_response=array("by_response", "r4"),
        ),
        array("has_profile", kind="b"),
    )
    return {
        "spec": spec,
        "fits": fits,
        "outliers": state.get("labels", list(state["outliers"])),
        "rows": _rows_from(state.get("rows")),
        "saved_ends": None if state["intervals"] is None else array("intervals", "p2"),
        "history": checked_array(state["history"], (None,)),
        "saved_percentiles": tuple(map(float, state["percentiles"])),
    }


def _rows_from(state: State | None) -> Batch | None:
    if state is None:
        return None
    # The solver trusts a batch, so its layout is checked and not taken on faith.
    y = checked_array(state["y"], (None,))
    x, edges = (
        checked_array(state["x"], (None, len(y))),
        checked_array(state["edges"], (None,), "i"),
    )
    weight = None if state["weight"] is None else checked_array(state["weight"], (len(y),))
    if edges[0] != 0 or edges[-1] != len(y) or (np.diff(edges) <= 0).any():
        raise ValueError("the rows do not match their groups")
    batch = Batch.of(x, y, weight, edges, state["labels"])
    rest = {
        name: state[name] for name in ("places", "aside", "responses", "starts") if name in state
    }
    return replace(batch, context=_rows_from(state["context"]), **rest)


def _specification_state(spec: Specification, formula: Any) -> State:
    curve, noise, solver = spec.curve, spec.noise, spec.solver
    return {
        "formula": spec.equation.text if isinstance(formula, PathLike) else formula,
        "responses": [one.observed for one in spec.responses],
        "mentioned": list(spec.equation.mentioned),
        "anchors": spec.equation.anchors,
        "target": spec.equation.target,
        "columns": list(curve.columns),
        "parameters": list(spec.equation.parameters),
        "observed": spec.observed,
        **spec.asked,
        **({"as_tuple": spec.signature.as_tuple} if spec.signature else {}),
        "loss": spec.loss.name,
        "noise": {"sigma": noise.sigma, "absolute": noise.absolute, "weight": noise.weight},
        "kind_of_noise": {
            name: getattr(noise.kind, name) for name in ("x_sigma", "correlation", "censored")
        },
        "solver": {
            name: getattr(solver, name)
            for name in ("name", "search", "max_steps", "learning_rate", "target_mape")
        },
    }


def specification_from(state: State, derived: Any) -> Specification:
    formula, target, columns, signature = state["formula"], state["target"], state["columns"], None
    if formula is None:
        equation = linear_equation(target, columns, "intercept" in state["parameters"])
    elif callable(formula):
        signature = Signature.of(formula, columns, state["as_tuple"])
        equation = signature.equation(target)
    else:
        given = None if state.get("responses") else target
        known = [name for name in (*columns, *state.get("mentioned", ())) if name != given]
        equation = written_equation(formula, pd.DataFrame(columns=[*dict.fromkeys(known)]), given)
        equation = equation.anchored(state.get("anchors", {}))
    if (list(equation.parameters), list(equation.columns)) != (state["parameters"], columns):
        raise ValueError("the formula does not match its parameters")
    names = ("start", "bounds", "fixed", "loss", "constraints", "fit_range", "kept")
    settings = {name: state[name] for name in names if name in state}
    settings |= {
        "noise": KnownNoise(**state["noise"], kind=NoiseSettings(**state.get("kind_of_noise", {}))),
        "solver": Solver(**state["solver"]),
    }
    return specify(equation, state["observed"], **settings, derived=derived, signature=signature)
