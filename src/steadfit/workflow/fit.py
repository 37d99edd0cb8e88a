"""Fitting each kind of model to a job's rows, with the settings that the user typed.

Each function imports its own model, so that a formula's job does not wait for the boosters.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

import steadfit
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.settings.fields import FitColumns, SettingTexts, needed_columns, parse_settings
from steadfit.core.settings.kinds import parse_number
from steadfit.core.summary import Summary
from steadfit.core.text import quoted
from steadfit.workflow.forecast import forecast_of, require_forecaster
from steadfit.workflow.read import Data
from steadfit.workflow.select import arrange_groups, keep_history, select_columns
from steadfit.workflow.settings import ColumnChoice
from steadfit.workflow.tasks import CASCADE, CLUSTER, COMPARISON, DISCOVERY, FORMULA, Forecasting

if TYPE_CHECKING:
    from steadfit.formula.problem.left_out import LeftOut

_GAUSSIAN_OUTPUTS = ("assign", "densities", "n_samples", "draw_out")


@dataclass(frozen=True)
class Outcome:
    """The result of a fit by the command or the app, with the model to save and the rows used."""

    #: A fitted model, a comparison or a discovery, which has the summary and the plots.
    result: Any
    #: The model that is saved and applied: the result itself, or the one that it recommends.
    model: Any
    data: Data | None
    #: For a formula, the keywords with which Python gives the same result.
    settings: dict[str, Any] = field(default_factory=dict)
    left_out: "LeftOut | None" = None
    #: The rows of a forecast, which are written in place of those of the table.
    forecast: Any = None
    #: What the job has to say besides the result's own findings.
    findings: Sequence[Finding] = ()


def fit_formula(data: Data, formula: str | None, texts: SettingTexts) -> Outcome:
    """Fit a formula, to all rows or by groups. With no formula, fit a linear model."""
    from steadfit.formula.language.equation import parse_equation
    from steadfit.formula.model import FormulaModel
    from steadfit.formula.problem.dose_rows import without_placeholders
    from steadfit.formula.problem.left_out import LeftOut

    data, texts = arrange_groups(data, formula, texts)
    settings = parse_settings(FORMULA, texts, data.table.head)
    data = keep_history(data, [formula], settings)
    needed = needed_columns(FORMULA, settings)
    if formula is not None and "y" not in settings:
        responses = parse_equation(formula, data.table.head).each
        needed = [*(name for one in responses for name in one.left.names("column")), *needed]
    table = select_columns(data.table, texts, keep=needed)
    left_out = LeftOut.of(settings.get("leave_out"), data.table, formula, settings.get("y"))
    if "leave_out" in settings and table is not data.table:
        try:
            LeftOut.of(settings["leave_out"], table, formula, settings.get("y"))
        except SteadfitError:  # A `leave_out` condition names a column that was dropped.
            settings["leave_out"] = left_out.rows.index.tolist()
    own, arguments = split_arguments(settings)
    model = FormulaModel(formula, **own).fit(table, **arguments)
    spec, fitted = model.fitted.spec, left_out.rest(data.table)
    if formula is not None:
        readings = [one.observed for one in spec.each]
        fitted = without_placeholders(fitted, spec.equation, readings, model.fitted.by)[0]
    return Outcome(model, model, replace(data, table=fitted), settings, left_out)


def discover_formula(data: Data, texts: SettingTexts) -> Outcome:
    """Search for the formulas that explain a column."""
    settings = parse_settings(DISCOVERY, texts, data.table.head)
    target = _require_target(settings.pop("y", None))
    choice = ColumnChoice.parse(texts, data.table.head)
    columns = [name for name in choice.columns if name not in choice.drop] or None
    table = select_columns(data.table, texts, keep=[target])
    found = steadfit.discover(table, target, columns=columns, **settings)
    return Outcome(found, found.best, data)


def fit_cascade(data: Data, texts: SettingTexts) -> Outcome:
    """Train a cascade, for numbers or for classes."""
    from steadfit.cascade.choice import cascade_for

    settings = parse_settings(CASCADE, texts, data.table.head)
    needed = needed_columns(CASCADE, settings)
    own, arguments = split_arguments(settings)
    if "base" in own:
        from steadfit.combine.candidates import formula_base

        data = keep_history(data, [own["base"]], arguments)
        seed = {name: own[name] for name in own.keys() & {"random_state"}}
        arguments["y"], own["base"], columns = formula_base(
            own["base"], data.table.head, arguments.get("y"), **seed
        )
        needed += columns
    target, compact = _require_target(arguments.get("y")), own.pop("compact", False)
    table = select_columns(data.table, texts, keep=[target, *needed])
    model: Any = cascade_for(table, target, **own)
    if horizon := Forecasting.parse(texts).horizon:
        if "time" not in own:
            raise SteadfitError(setting("horizon") + " needs " + setting("time") + ".")
        require_forecaster(model, setting("horizon"))
        if "future" not in texts:
            model.require_future(horizon, table, **arguments)
    model.fit(table, **arguments)
    model = model.compact() if compact else model
    return forecast_outcome(model, data, texts)


def forecast_outcome(model: Any, data: Data | None, texts: SettingTexts) -> Outcome:
    """Return a model's outcome, whose result is its forecast if the settings ask for one."""
    if Forecasting.parse(texts).horizon is None:
        return Outcome(model, model, data)
    forecast = forecast_of(model, data, texts)
    return Outcome(forecast, model, data, forecast=forecast.table)


def update_cascade(model: Any, data: Data, texts: SettingTexts) -> Outcome:
    """Bring a saved forecast up to date with the rows."""
    require_forecaster(model, "An update")
    findings = model.take_rows(select_columns(data.table, texts).collect())
    return replace(forecast_outcome(model, data, texts), findings=findings)


def compare_models(data: Data, texts: SettingTexts) -> Outcome:
    """Score the candidate models on the same folds."""
    settings = parse_settings(COMPARISON, texts, data.table.head)
    data = keep_history(data, settings.get("formulas", ()), settings)
    needed = needed_columns(COMPARISON, settings)
    needed += _formula_columns(settings.get("formulas", ()), data.table.head)
    comparison = steadfit.compare(select_columns(data.table, texts, keep=needed), **settings)
    return Outcome(comparison, comparison.model, data)


def compare_saved_fits(paths: Iterable[str], settings: Collection[str]) -> Summary:
    """Compare saved fits of formulas by likelihood, and refuse any `settings` of a fit."""
    from steadfit.formula.comparison import summarise_fits

    if settings:
        raise SteadfitError(
            "Saved fits are compared as they are, so leave out " + setting(min(settings)) + "."
        )
    return summarise_fits([steadfit.load(path) for path in paths])


def fit_mixture(data: Data, texts: SettingTexts) -> Outcome:
    """Cluster the rows with a mixture model: a Gaussian one if a setting or output needs that."""
    from steadfit.mixture.choice import mixture_for

    settings = parse_settings(CLUSTER, texts, data.table.head)
    own, arguments = split_arguments(settings)
    # The mixture takes `columns` itself, as the other columns still describe its clusters.
    dropping = {name: texts[name] for name in texts.keys() & {"drop"}}
    table = select_columns(data.table, dropping, keep=arguments.values())
    if "columns" in own:
        own["columns"] = list(select_columns(data.table, texts).head.columns)
    if "means_init" in own:
        own["means_init"] = _read_centres(own["means_init"])
    start = _open_mixture(own.pop("warm_start")) if "warm_start" in own else None
    asked = [name for name in _GAUSSIAN_OUTPUTS if name in texts]
    model = mixture_for(start, needs_gaussians=setting(asked[0]) if asked else None, **own)
    return Outcome(model.fit(table, **arguments), model, data)


def split_arguments(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the settings into keywords for a model's constructor and keywords for its `fit`."""
    arguments = {name: settings[name] for name in FitColumns.declared() if name in settings}
    return {name: settings[name] for name in settings if name not in arguments}, arguments


def _require_target(target: str | None) -> str:
    if target is None:
        raise SteadfitError("Name the column to predict with " + setting("y") + ".")
    return target


def _formula_columns(formulas: Iterable[str], head: pd.DataFrame) -> Iterator[str]:
    """Yield the columns that the formulas name, as a dropped column would become a parameter."""
    from steadfit.formula.language.equation import parse_equation

    for text in formulas:
        with suppress(SteadfitError):  # The comparison reports the fault, and goes on.
            equation = parse_equation(text, head)
            yield from (equation.target, *equation.columns)


def _read_centres(text: str) -> Any:
    """Return the centres in text such as "1,2;3,4", or in the table that it names."""
    if any(letter.isalpha() and letter not in "eE" for letter in text):
        return steadfit.read_table(text)
    name = setting("means_init")
    return [[parse_number(name, cell) for cell in row.split(",")] for row in text.split(";")]


def _open_mixture(path: str) -> Any:
    from steadfit.mixture import GaussianMixture, Mixture
    from steadfit.mixture.exchange import is_armadillo

    model = GaussianMixture.from_armadillo(path) if is_armadillo(path) else steadfit.load(path)
    if not isinstance(model, GaussianMixture | Mixture):
        raise SteadfitError(
            setting("warm_start") + f" needs a mixture, but {quoted(path)} holds another model."
        )
    return model
