"""Converting a formula's fit to the plain data that a model file holds, and back.

The formula is stored as its text and read again, so nothing in a file reaches compiled code that
the parser did not build.
"""

from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.archive import State, checked_array
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.python_functions import Signature
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.groups.population import Population
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import OF_RESPONSE, Quality
from steadfit.formula.inference.nested_tests import NestedTest
from steadfit.formula.inference.noise_covariance import NoiseCovariance
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.language.equation import linear_equation, parse_equation
from steadfit.formula.language.treatments import Treatment, stem
from steadfit.formula.noise.losses import Loss
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import CANDIDATES
from steadfit.formula.problem.roles import assign_roles, random_parameters
from steadfit.formula.problem.rows import Keys
from steadfit.formula.problem.specify import specify
from steadfit.formula.result import USUAL_LEVEL, FormulaFit
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.specification import Specification

# The axes of each array after the groups', where p runs along the free parameters.
_ERRORS = {"root": "pp", "blind": "pp", "scale": "p", "variance": "", "dof": ""}
_QUALITY = (
    "n_rows", "spare", "rss", "r2", "mape", "deviance", "goodness", "noise", "usual_weight",
    "n_outliers", "cost", "checksum",
)  # fmt: skip
# Stored keys never change, so some differ from the fields that they hold.
_FIELD = {key: key for key in (*_ERRORS, *_QUALITY)}
_FIELD |= {"blind": "null_space", "spare": "residual_dof", "goodness": "chi2"}
# The number of axes of each of a population's arrays.
_POPULATION = {"params": 1, "root": 2, "between": 1, "correlation": 2, "dof": 1}
# The model stores every setting as it was given. These are also stored as they were resolved.
_RESOLVED = ("formula", "start", "fixed", "bounds", "constraints", "fit_range", "loss", "priors")
_RESOLVED_NOISE = ("x_sigma", "correlation", "censored", "event")
_OPTIONAL_ROWS = {"places": "context_rows", "aside": "auxiliary"}
_OPTIONAL_ROWS |= {name: name for name in ("responses", "starts")}


def fit_state(fit: FormulaFit) -> State:
    """Return what a model file holds of a fit. The archive refuses a Python function."""
    fits, quality = fit.fits, fit.fits.quality
    state = {
        "specification": _specification_state(fit.spec),
        "params": fits.params,
        "ranges": fits.ranges,
        **{key: getattr(fits.uncertainty, _FIELD[key]) for key in _ERRORS},
        "held": fits.uncertainty.held,
        **{key: getattr(quality, _FIELD[key]).astype(float) for key in _QUALITY},
        "lack_of_fit": np.column_stack(quality.lack_of_fit).astype(float),
        "of_noise": quality.nuisance,
        "by_response": quality.by_response,
        "has_profile": fits.has_profile,
        "noise_covariance": np.column_stack(fits.noise),
        "scale_covariance": fits.scale_covariance,
        "intervals": fit.profile_intervals(USUAL_LEVEL),
        "derived_intervals": fit.derived_intervals(),
        "outliers": [label if isinstance(label, int) else str(label) for label in fit.outliers],
        "history": fit.history,
        "level_tests": {name: list(test) for name, test in fit.level_tests.items()},
        "percentiles": list(fit.percentiles),
    }
    if not isinstance(fit, GroupedFit):
        return state
    population = fit.population and {
        name: getattr(fit.population, name) for name in (*_POPULATION, "is_correlated", "deviance")
    }
    return state | {
        "keys": fit.keys.to_state(),
        "warnings": fit.warnings,
        "population": population,
        "f_test": fit.test and list(fit.test),
        "shared_tests": {name: list(test) for name, test in fit.shared_tests.items()},
    }


def pickled_state(fit: FormulaFit) -> State:
    """Return what a pickle adds to a model file: fitted rows, and labels in their own types."""
    state = {"rows": _rows_state(fit.rows), "nonnegative": fit.nonnegative, "labels": fit.outliers}
    state["textbook_root"] = fit.fits.uncertainty.textbook_root
    return state | ({"keys": dict(fit.keys.frame.items())} if isinstance(fit, GroupedFit) else {})


def _rows_state(batch: Batch | None) -> State | None:
    if batch is None:
        return None
    fields = {name: name for name in ("x", "y", "weight", "edges", "labels")} | _OPTIONAL_ROWS
    state = {key: getattr(batch, name) for key, name in fields.items()}
    return state | {"context": _rows_state(batch.context)}


def restore_fit(state: State, version: int, settings: FormulaSettings) -> FormulaFit:
    """Return the fit that a state describes, with every array checked."""
    spec = _restore_specification(state["specification"], settings)
    if version == 1:
        state = _upgrade_single_fit(state, spec) if settings.by is None else _upgrade_groups(state)
    fields = _restore_fields(state, spec)
    if settings.by is None:
        return FormulaFit(**fields)
    keys, population = Keys.from_state(state["keys"]), None
    if len(fields["fits"]) != len(keys):
        raise ValueError("the fits do not match their groups")
    if saved := state.get("population"):
        saved = {"correlation": np.eye(len(spec.start)), "is_correlated": False} | saved
        shapes = {name: spec.start.shape * axes for name, axes in _POPULATION.items()}
        arrays = {name: checked_array(saved[name], shape) for name, shape in shapes.items()}
        population = Population(
            **arrays, is_correlated=bool(saved["is_correlated"]), deviance=float(saved["deviance"])
        )
    warned = state["warnings"]
    return GroupedFit(
        **fields,
        keys=keys,
        roles=assign_roles(spec),
        population=population,
        warnings={code: checked_array(hit, (len(keys),), "b") for code, hit in warned.items()},
        test=state["f_test"] and FTest(*map(float, state["f_test"])),
        shared_tests=_restore_tests(state.get("shared_tests", {})),
    )


def _restore_fields(state: State, spec: Specification) -> dict[str, Any]:
    """Return the fields that a single fit and a fit by groups both have."""
    lengths = {"p": len(spec.curve.parameters), "c": len(spec.curve.columns), "2": 2, "4": 4}

    def array(name: str, axes: str = "", kind: str = "f") -> Array:
        return checked_array(state[name], (len(state["params"]), *map(lengths.get, axes)), kind)

    count, lengths["r"] = len(state["params"]), len(spec.responses)
    state = {"of_noise": np.empty((count, 0)), "by_response": np.empty((count, 0, 4))} | state
    state = dict.fromkeys(("cost", "checksum"), np.full(count, np.nan)) | state
    state.setdefault("textbook_root", state["root"])
    state.setdefault("noise_covariance", np.column_stack(NoiseCovariance.even(count)))
    state.setdefault("scale_covariance", np.empty((count, 0)))
    lengths["s"] = (lengths["p"] + 1) * spec.loss.is_life
    lengths["n"] = len(NoiseCovariance._fields)
    errors = {_FIELD[key]: array(key, axes) for key, axes in _ERRORS.items()}
    errors["textbook_root"] = array("textbook_root", "pp")
    quality = {_FIELD[key]: array(key) for key in _QUALITY}
    if spec.loss.x_errors and (older := array("of_noise", "k")).shape[1] == 1:
        errors["variance"] = errors["variance"] * older[:, 0] ** 2  # Its weights held the scale.
    by_response = array("by_response", "rk")
    if by_response.shape[2] == len(OF_RESPONSE) - 1:  # An older model has no unit of the curve.
        by_response = np.pad(by_response, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
    fits = Fits(
        array("params", "p"),
        array("ranges", "c2"),
        Uncertainty(**errors, held=array("held", "p", "b")),
        Quality(
            **quality,
            curve_unit=1 / quality["usual_weight"],
            lack_of_fit=FTest(*array("lack_of_fit", "4").T),
            nuisance=_upgrade_noise(array("of_noise", "k"), spec.loss, quality["noise"]),
            by_response=checked_array(by_response, (count, lengths["r"], len(OF_RESPONSE))),
        ),
        array("has_profile", kind="b"),
        NoiseCovariance(*array("noise_covariance", "n").T),
        array("scale_covariance", "s"),
    )
    return {
        "spec": spec,
        "fits": fits,
        "outliers": state.get("labels", list(state["outliers"])),
        "nonnegative": state.get("nonnegative", np.zeros(fits.params.shape, bool)),
        "rows": _restore_rows(state.get("rows")),
        "saved_intervals": None if state["intervals"] is None else array("intervals", "p2"),
        "saved_derived": {
            str(name): checked_array(ends, (count, 2))
            for name, ends in dict(state.get("derived_intervals", {})).items()
        },
        "level_tests": _restore_tests(state.get("level_tests", {})),
        "history": checked_array(state["history"], (None,)),
        "saved_percentiles": tuple(map(float, state["percentiles"])),
    }


def _restore_tests(state: State) -> dict[str, NestedTest]:
    return {str(name): NestedTest(str(one[0]), *map(float, one[1:])) for name, one in state.items()}


def _restore_rows(state: State | None) -> Batch | None:
    if state is None:
        return None
    # The solver trusts a batch, so its layout is checked and not taken on faith.
    y = checked_array(state["y"], (None,))
    x = checked_array(state["x"], (None, len(y)))
    edges = checked_array(state["edges"], (None,), "i")
    weight = None if state["weight"] is None else checked_array(state["weight"], (len(y),))
    if edges[0] != 0 or edges[-1] != len(y) or (np.diff(edges) <= 0).any():
        raise ValueError("the rows do not match their groups")
    batch = Batch.of(x, y, weight, edges, state["labels"])
    rest = {name: state[key] for key, name in _OPTIONAL_ROWS.items() if key in state}
    return replace(batch, context=_restore_rows(state["context"]), **rest)


def _specification_state(spec: Specification) -> State:
    """Return the formula, columns and settings that rebuild a specification without its table."""
    curve, noise, random = spec.curve, spec.noise, random_parameters(spec.equation, spec.settings)
    return {
        **{name: getattr(spec.settings, name) for name in _RESOLVED},
        "responses": [one.observed for one in spec.responses],
        "mentioned": list(spec.equation.mentioned),
        "treatments": [list(astuple(one)) for one in spec.equation.treatments],
        "anchors": spec.equation.anchors,
        "target": spec.equation.target,
        "columns": list(curve.columns),
        "parameters": list(spec.equation.parameters),
        "observed": spec.observed,
        "keeps_random": {*map(stem, random)} <= {*map(stem, curve.parameters)},
        **({"as_tuple": spec.signature.as_tuple} if spec.signature else {}),
        "noise": {"sigma": noise.sigma, "absolute": noise.absolute, "weight": noise.weight},
        "kind_of_noise": {name: getattr(spec.settings, name) for name in _RESOLVED_NOISE},
    }


def _restore_specification(state: State, settings: FormulaSettings) -> Specification:
    """Parse the stored formula again, and specify it with the settings as they were resolved."""
    formula, target, columns, signature = state["formula"], state["target"], state["columns"], None
    if formula is None:
        equation = linear_equation(target, columns, "intercept" in state["parameters"])
    elif callable(formula):
        signature = Signature.of(formula, columns, state["as_tuple"])
        equation = signature.equation(target)
    else:
        given = None if state.get("responses") else target
        known = [name for name in (*columns, *state.get("mentioned", ())) if name != given]
        treatments = tuple(
            Treatment(
                str(name), tuple(map(str, levels)), (), bool(between), bool(runs), tuple(unfitted)
            )
            for name, levels, _, between, runs, unfitted in state.get("treatments", ())
        )
        head = pd.DataFrame(columns=[*dict.fromkeys(known)])
        equation = parse_equation(formula, head, given, treatments)
        equation = equation.with_anchors(state.get("anchors", {}))
    noise, resolved = state["noise"], {"x_sigma": {}} | state | state.get("kind_of_noise", {})
    values = {name: resolved.get(name) for name in (*_RESOLVED, *_RESOLVED_NOISE)}
    settings = replace(settings, sigma=noise["sigma"], absolute_sigma=noise["absolute"], **values)
    keeps_random = bool(state.get("keeps_random"))
    spec = specify(equation, state["observed"], settings, noise["weight"], signature, keeps_random)
    if (list(equation.parameters), list(spec.equation.columns)) != (state["parameters"], columns):
        raise ValueError("the formula does not match its parameters")
    return spec


def _upgrade_noise(table: Array, loss: Loss, noise: Array) -> Array:
    """Return the table of `NoiseValues`, from an older one that holds those of a single part."""
    if not 0 < table.shape[1] < len(NoiseValues._fields):
        return table
    values = NoiseValues(noise, table[:, 0] if loss.correlation else 0.0)
    if loss.is_chosen:
        position, peak, scale = table.T
        chosen = np.array(CANDIDATES)[np.nan_to_num(position).astype(int)]
        values = NoiseValues.of(chosen)._replace(peak=peak, scale=scale)
    return values.table(len(table))


def _upgrade_single_fit(state: State, spec: Specification) -> State:
    """Convert a single fit of version 1, which had no axis of groups."""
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
        **{name: quality[name] for name in _QUALITY if name in quality},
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


def _upgrade_groups(state: State) -> State:
    """Convert a fit by groups of version 1, which stored fewer measures."""
    results = state["results"]
    unknown = np.full(len(results["params"]), np.nan)
    return {
        **state,
        **results,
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
