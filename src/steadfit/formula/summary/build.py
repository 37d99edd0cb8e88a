"""The summary of a formula's fit: its answer, its plain data and its sections."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, compress
from typing import Any

import numpy as np

from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary
from steadfit.core.text import counted, listed, number, printable
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.inference.noise_values import sizes_by_response
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.inference.shape_measures import shape_quantities
from steadfit.formula.language.statements import statement_texts
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.result import PERCENTILES, USUAL_LEVEL, FormulaFit
from steadfit.formula.specification import Specification
from steadfit.formula.summary.estimates import estimates_grid, estimates_text
from steadfit.formula.summary.groups import describe_groups
from steadfit.formula.summary.noise import describe_noise
from steadfit.formula.summary.treatments import describe_treatments

_LONGEST_TITLE = 200
_PEAK_TITLES = {"centre": "centre", "height": "height", "fwhm": "FWHM", "area": "area"}
_STRONG_CORRELATION = 0.5  # Weaker ones are in the data, but not in the table that is shown.


def summarise(fit: FormulaFit, findings: Sequence[Finding]) -> Summary:
    """Return the summary of a single fit or of a fit by groups."""
    spec, equation, title = fit.spec, fit.spec.equation, fit_title(fit.spec)
    if isinstance(fit, GroupedFit):
        model, title = "groups", f"{title}, by {listed(fit.keys.by, quote=False)}"
        answer, own_data, sections = describe_groups(fit)
    else:
        model, (answer, own_data, sections) = "formula", _describe_single_fit(fit)
    data = {
        "model": model,
        "formula": equation.text,
        "target": equation.target,
        "columns": equation.columns,
        "loss": spec.loss.name,
    }
    verdicts, level_data, level_sections = describe_treatments(fit)
    data, answer, sections = data | level_data, answer + verdicts, sections + level_sections
    if noise := describe_noise(fit):
        data["noise_found"] = noise
        sections.append(Facts("", {"Noise": noise}))
    system_data, system_sections = _describe_system(fit)
    data |= own_data | system_data
    return Summary(title, findings, data, sections + system_sections, answer)


def _describe_single_fit(fit: FormulaFit) -> tuple[str, dict[str, Any], list[Section]]:
    """Return the answer, the data and the sections of a single fit."""
    spec, equation = fit.spec, fit.spec.equation
    varying = [name not in spec.fixed for name in equation.parameters]
    free = list(compress(equation.parameters, varying))
    parameters = {
        name: fit.quantity(fit.nodes[name], USUAL_LEVEL, profiled=True)
        for name in equation.parameters
    }
    derived = {name: fit.quantity(node, USUAL_LEVEL) for name, node in fit.derived.items()}
    correlation, measures = fit.covariances[1][varying][:, varying], _measures(fit)
    data = {
        "solver": spec.settings.solver,
        "params": {name: estimate.value for name, estimate in parameters.items()},
        "stderr": {name: estimate.stderr for name, estimate in parameters.items()},
        "intervals": {name: estimate[2:] for name, estimate in parameters.items()},
        "fixed": list(spec.fixed),
        "correlation": {
            name: dict(zip(free, row, strict=True))
            for name, row in zip(free, correlation, strict=True)
        },
        "derived": {name: estimate._asdict() for name, estimate in derived.items()},
        **measures,
    }
    of_peaks = shape_quantities(spec, ["peak"])
    shown = {name: one for name, one in derived.items() if name not in of_peaks}
    sections: list[Section] = [estimates_grid("Parameters", parameters, spec)]
    if shown:
        sections.append(estimates_grid("Derived", shown, spec))
    if peaks := fit.peak_table().to_dict("records"):
        data["peaks"] = peaks
        sections.append(_peak_grid(peaks))
    sections += _quality_sections(fit, measures)
    pairs = [(free[i], free[j], correlation[i, j]) for i, j in combinations(range(len(free)), 2)]
    if strong := [pair for pair in pairs if abs(pair[2]) > _STRONG_CORRELATION]:
        strong.sort(key=lambda pair: -abs(pair[2]))
        header = ["parameter", "with", "correlation"]
        sections.append(Grid("Correlations", header, strong, workings=True))
    if (test := FTest(*(float(values[0]) for values in fit.fits.quality.lack_of_fit))).p >= 0:
        data["lack_of_fit"] = test._asdict()
        sections.append(Facts("", {"Lack of fit, against the replicates": test.text()}))
    answer = _life_answer(spec, derived) + _answer(spec, parameters, measures)
    return answer, data, sections


def _life_answer(spec: Specification, derived: dict[str, Quantity]) -> str:
    """Return the sentences that open a life test's summary: its quantiles, and then its shape."""
    if not spec.loss.is_life or spec.responses:
        return ""
    (name, shape), *others = ((name, derived[name]) for name in spec.derived)
    lives = [
        f"{name} is {number(one.value, 3)} (95% interval {number(one.lower, 3)} "
        f"to {number(one.upper, 3)})"
        for name, one in others
        if spec.derived[name].varies and math.isfinite(one.value)
    ]
    kind = "Weibull" if spec.loss.name == "weibull" else spec.loss.name
    answer = f"The lives are {kind}, with {estimates_text({name: shape}, spec)}. "
    return f"{listed(lives, 4, quote=False)}. {answer}" if lives else answer


def _answer(spec: Specification, parameters: dict[str, Quantity], measures: dict[str, Any]) -> str:
    """Return the summary's opening sentences: the fitted values, and the typical error (RMSE)."""
    values, rows = estimates_text(parameters, spec), counted(measures["n_rows"], "reading")
    answer = f"The fit gives {values}, from {rows}." if values else "Every parameter is fixed."
    if spec.responses or spec.equation.transformed:  # The residuals are not in one column's units.
        return answer
    error, target = number(measures["rmse"], 2), spec.equation.target
    missed = f"the proportion {target}" if spec.equation.trials else target
    return f"{answer} The curve typically misses {missed} by about {error}."


def _describe_system(fit: FormulaFit) -> tuple[dict[str, Any], list[Section]]:
    """Return the data and sections on several responses, initial values and constraints."""
    spec, data, facts = fit.spec, dict[str, Any](), dict[str, Cell]()
    if rates := spec.equation.rates:
        data["initial_time"] = facts[f"Initial values at {rates.along}"] = rates.anchor
    if constraints := spec.settings.constraints:
        data["constraints"], facts["Constraints"] = constraints, "; ".join(constraints)
    sections: list[Section] = [Facts("", facts)] if facts else []
    if spec.responses:
        data["responses"] = {one.spec.observed: _response_measures(one) for one in fit.each}
        rows = [[name, *own.values()] for name, own in data["responses"].items()]
        rows = [[*row[:-1], number(row[-1], 6)] for row in rows]
        sections.insert(0, Grid("Responses", ["name", "rows", "noise", "RSS", "R²"], rows))
    return data, sections


def _response_measures(fit: FormulaFit) -> dict[str, Any]:
    """Return one response's row count, noise, RSS and median R², over the groups that have it."""
    quality = fit.fits.quality
    own = quality.n_rows > 0
    noise = sizes_by_response(fit.spec, fit.fits)[fit.spec.observed][0][own]
    return {
        "n_rows": int(quality.n_rows[own].sum()),
        "noise": math.sqrt((noise**2).mean()) if own.any() else math.nan,
        "rss": float(quality.rss[own].sum()),
        "r2": float(np.median(quality.r2[own])) if own.any() else math.nan,
    }


def _measures(fit: FormulaFit) -> dict[str, Any]:
    """Return a single fit's goodness-of-fit measures, such as RSS, R², RMSE, MAPE and AIC."""
    spec, quality = fit.spec, fit.fits.quality
    measures = {
        "n_rows": int(quality.n_rows[0]),
        "dof": int(quality.residual_dof[0]),
        "rss": quality.rss[0],
        "r2": quality.r2[0],
        "rmse": math.sqrt(quality.rss[0] / quality.n_rows[0]),
        "mape": quality.mape[0],
        **{f"percentile_{p}": error for p, error in zip(PERCENTILES, fit.percentiles, strict=True)},
        **quality.criteria(spec),
        "p_value": quality.p_value[0],
        "n_outliers": int(quality.n_outliers[0]),
        "outliers": fit.outliers,
    }
    if not math.isnan(quality.chi2[0]):
        measures[spec.loss.statistic[0]] = quality.chi2[0]
    if spec.loss.is_robust:
        measures["scale"] = quality.noise[0]
    nuisance = spec.loss.named_estimates(quality.nuisance)
    measures |= {name: values[0] for name, values in nuisance.items()}
    if len(fit.history):
        measures["steps"] = len(fit.history) - 1
    return measures


def fit_title(spec: Specification) -> str:
    text = spec.equation.text
    text = text if spec.signature else "; ".join(statement_texts(text))
    text = printable(" ".join(text.split()))
    return text if len(text) <= _LONGEST_TITLE else f"{text[:_LONGEST_TITLE]}..."


def _peak_grid(peaks: list[dict[str, Any]]) -> Grid:
    rows: list[list[Cell]] = []
    for position, peak in enumerate(peaks, 1):
        measures = (Estimate(peak[name], peak[f"{name}_stderr"]) for name in _PEAK_TITLES)
        rows.append([f"{position} {peak['shape']}", *measures])
    return Grid("Peaks", ["peak", *_PEAK_TITLES.values()], rows)


def _quality_sections(fit: FormulaFit, measures: Mapping[str, Any]) -> list[Section]:
    """Return two sections on a single fit's quality: the main figures, and the detailed ones."""
    spec, (statistic, word) = fit.spec, fit.spec.loss.statistic
    of_left = " of the left side" if spec.equation.transformed else ""
    facts: dict[str, Cell] = {
        "rows": measures["n_rows"],
        "degrees of freedom": measures["dof"],
        f"R²{of_left}": number(measures["r2"], 6),
    }
    if spec.loss.is_life:  # Survivors have no residual, so R² and the like say nothing.
        facts = {
            "rows": measures["n_rows"],
            "log-likelihood": f"{-fit.fits.quality.deviance[0] / 2:,.2f}",
        }
    if spec.loss.name != SQUARED.name:
        facts["loss"] = spec.loss.name
    if statistic in measures:
        facts[word.removeprefix("the ")] = measures[statistic]
        facts["p-value"] = number(measures["p_value"], 2)
    if "theta" in measures:
        facts["θ"] = measures["theta"]
    if "scale" in measures:
        facts |= {"noise": measures["scale"], "outliers": measures["n_outliers"]}
    workings: dict[str, Cell] = {
        f"RSS{of_left}": measures["rss"],
        f"RMSE{of_left}": measures["rmse"],
        "MAPE": _percent(measures["mape"]),
        **{f"{p}th percentile error": _percent(measures[f"percentile_{p}"]) for p in PERCENTILES},
    }
    workings = {} if spec.loss.is_life else workings
    if not math.isnan(measures["aic"]):
        workings |= {"AIC": f"{measures['aic']:,.1f}", "BIC": f"{measures['bic']:,.1f}"}
    if "steps" in measures:
        workings |= {"solver": spec.settings.solver, "steps": measures["steps"]}
    return [Facts("Fit", facts), Facts("Measures of error", workings, workings=True)]


def _percent(fraction: float) -> str:
    return f"{number(100 * fraction, 3)}%"
