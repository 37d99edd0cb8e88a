"""The state of a model from version 1, when one fit and a fit by groups were stored differently."""

import numpy as np

from steadfit.core.archive import State
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.specification import Specification

_SAME_IN_GROUPS = (
    "params", "root", "ranges", "n_rows", "spare", "dof", "rss", "r2", "goodness", "noise",
    "usual_weight",
)  # fmt: skip


def single_fit_from_version_1(state: State, spec: Specification) -> State:
    fit, ends, test = state["fit"], state["intervals"], state["lack_of_fit"]
    errors, quality, size = fit["uncertainty"], fit["quality"], len(fit["params"])
    counted = quality["n_rows"] - quality["dof"] + (not spec.variance_known)
    own = {
        "params": fit["params"],
        "ranges": fit["ranges"],
        **{name: errors[name] for name in ("scale", "variance", "dof")},
        **{
            name: np.pad(errors[name], [(0, 0), (0, size - errors[name].shape[1])])
            for name in ("root", "blind")
        },
        **{
            name: quality[name]
            for name in (
                "n_rows",
                "rss",
                "r2",
                "mape",
                "goodness",
                "noise",
                "usual_weight",
                "n_outliers",
            )
        },
        "spare": quality["dof"],
        "deviance": quality["aic"] - 2 * counted,
        "lack_of_fit": [test.get(name, np.nan) for name in FTest._fields],
    }
    return {
        **state,
        **{name: np.array([value], float) for name, value in own.items()},
        "held": errors["held"][None],
        "has_profile": np.array([ends is not None]),
        "intervals": None if ends is None else ends[None],
        "percentiles": [quality["percentile_80"], quality["percentile_90"]],
    }


def groups_from_version_1(state: State) -> State:
    results = state["results"]
    unknown = np.full(len(results["params"]), np.nan)
    return {
        **state,
        **{name: results[name] for name in _SAME_IN_GROUPS},
        **dict.fromkeys(("mape", "deviance", "n_outliers", "variance"), unknown),
        "blind": np.zeros_like(results["root"]),
        "scale": np.ones_like(results["params"]),
        "held": np.isnan(results["unknown"]),
        "lack_of_fit": np.column_stack([unknown, unknown, unknown, results["lack_of_fit"]]),
        "has_profile": np.zeros(len(unknown), bool),
        "intervals": None,
        "history": np.empty(0),
        "percentiles": [],
    }
