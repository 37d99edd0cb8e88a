"""A formula fit as plain data and display sections."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, compress
from typing import Any

import numpy as np

from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary
from steadfit.core.text import number, printable
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.inference.shape_measures import shape_quantities
from steadfit.formula.language.statements import statement_texts
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.result import PERCENTILES, USUAL_LEVEL, FormulaFit
from steadfit.formula.specification import Specification

_LONGEST_TITLE = 200
_PEAK_TITLES = {"centre": "centre", "height": "height", "fwhm": "FWHM", "area": "area"}
_STRONG_CORRELATION = 0.5  # Weaker ones are in the data, but not in the table that is shown.


def summarise(fit: FormulaFit, findings: Sequence[Finding]) -> Summary:
    spec, equation = fit.spec, fit.spec.equation
    varying = [name not in spec.fixed for name in equation.parameters]
    free = list(compress(equation.parameters, varying))
    parameters = {
        name: fit.quantity(fit.nodes[name], USUAL_LEVEL, profiled=True)
        for name in equation.parameters
    }
    derived = {name: fit.quantity(node, USUAL_LEVEL) for name, node in fit.derived.items()}
    correlation, measures = fit.covariances()[1][varying][:, varying], _measures(fit)
    data = {
        "model": "formula",
        "formula": equation.text,
        "target": equation.target,
        "columns": equation.columns,
        "loss": spec.loss.name,
        "solver": spec.solver.name,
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
    sections: list[Section] = [estimates_grid("Parameters", parameters, spec.fixed)]
    if shown:
        sections.append(estimates_grid("Derived", shown, {}))
    sections.append(Facts("Fit", _facts(fit, measures)))
    more, shown_too = of_system(fit)
    data, sections = data | more, sections + shown_too
    pairs = [(free[i], free[j], correlation[i, j]) for i, j in combinations(range(len(free)), 2)]
    if strong := sorted(
        (p for p in pairs if abs(p[2]) > _STRONG_CORRELATION), key=lambda p: -abs(p[2])
    ):
        sections.append(Grid("Correlations", ["parameter", "with", "correlation"], strong, 0))
    if peaks := fit.peak_table().to_dict("records"):
        data["peaks"] = peaks
        sections.append(_peak_grid(peaks))
    if (test := FTest(*(float(values[0]) for values in fit.fits.quality.lack_of_fit))).p >= 0:
        data["lack_of_fit"] = test._asdict()
        sections.append(Facts("", {"Lack of fit, against the replicates": test.text()}))
    return Summary(title_of(spec), findings, data, sections)


def of_system(fit: FormulaFit) -> tuple[dict[str, Any], list[Section]]:
    """What only some models have: several responses, initial values and constraints."""
    spec, data, facts = fit.spec, dict[str, Any](), dict[str, Cell]()
    if rates := spec.equation.rates:
        data["initial_time"] = facts[f"Initial values at {rates.along}"] = rates.anchor
    if constraints := spec.asked.get("constraints"):
        data["constraints"], facts["Constraints"] = constraints, "; ".join(constraints)
    sections: list[Section] = [Facts("", facts)] if facts else []
    if spec.responses:
        data["responses"] = {one.spec.observed: _of_response(one) for one in fit.each}
        rows = [[name, *own.values()] for name, own in data["responses"].items()]
        rows = [[*row[:-1], number(row[-1], 6)] for row in rows]
        sections.insert(0, Grid("Responses", ["name", "rows", "noise", "RSS", "R²"], rows))
    return data, sections


def _of_response(fit: FormulaFit) -> dict[str, Any]:
    """Over all groups that have readings of it. R² is the median group's."""
    quality = fit.fits.quality
    own = quality.n_rows > 0
    noise = (quality.noise / quality.usual_weight)[own]
    return {
        "n_rows": int(quality.n_rows[own].sum()),
        "noise": math.sqrt((noise**2).mean()) if own.any() else math.nan,
        "rss": float(quality.rss[own].sum()),
        "r2": float(np.median(quality.r2[own])) if own.any() else math.nan,
    }


def _measures(fit: FormulaFit) -> dict[str, Any]:
    spec, quality = fit.spec, fit.fits.quality
    measures = {
        "n_rows": int(quality.n_rows[0]),
        "dof": int(quality.spare[0]),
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
    if spec.variance_known:
        measures[spec.loss.statistic[0]] = quality.goodness[0]
    measures |= spec.loss.figures(quality.noise[0])
    measures |= {name: values[0] for name, values in spec.loss.described(quality.of_noise).items()}
    if len(fit.history):
        measures["steps"] = len(fit.history) - 1
    return measures


def title_of(spec: Specification) -> str:
    text = spec.equation.text
    text = printable(
        " ".join(("; ".join(statement_texts(text)) if not spec.signature else text).split())
    )
    return text if len(text) <= _LONGEST_TITLE else f"{text[:_LONGEST_TITLE]}..."


def _peak_grid(peaks: list[dict[str, Any]]) -> Grid:
    rows: list[list[Cell]] = [
        [
            f"{number} {peak['shape']}",
            *(Estimate(peak[n], peak[f"{n}_stderr"]) for n in _PEAK_TITLES),
        ]
        for number, peak in enumerate(peaks, 1)
    ]
    return Grid("Peaks", ["peak", *_PEAK_TITLES.values()], rows)


def estimates_grid(
    title: str, estimates: Mapping[str, Quantity], fixed: Mapping[str, float]
) -> Grid:
    rows: list[list[Cell]] = [
        [name, estimate.value, "fixed"]
        if name in fixed
        else [name, Estimate(estimate.value, estimate.stderr), _interval(estimate)]
        for name, estimate in estimates.items()
    ]
    return Grid(title, ["name", "value ± error", "95% interval"], rows, screen_rows=30)


def _interval(estimate: Quantity) -> str:
    """Each end to the second digit of the standard error."""
    if math.isnan(estimate.lower):
        return "unknown"

    def end(value: float) -> str:
        if math.isinf(value):
            return "no limit"
        if not (0 < estimate.stderr < math.inf and value):
            return number(value, 6)
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(estimate.stderr)) + 2
        return number(value, min(max(digits, 2), 10))

    return f"{end(estimate.lower)} to {end(estimate.upper)}"


def _facts(fit: FormulaFit, measures: Mapping[str, Any]) -> dict[str, Cell]:
    spec, (statistic, word) = fit.spec, fit.spec.loss.statistic
    of_left = " of the left side" if spec.equation.transformed else ""
    facts: dict[str, Cell] = {
        "rows": measures["n_rows"],
        "degrees of freedom": measures["dof"],
        f"R²{of_left}": number(measures["r2"], 6),
        f"RSS{of_left}": measures["rss"],
        f"RMSE{of_left}": measures["rmse"],
        "MAPE": _percent(measures["mape"]),
        **{f"{p}th percentile error": _percent(measures[f"percentile_{p}"]) for p in PERCENTILES},
    }
    if not math.isnan(measures["aic"]):
        facts |= {"AIC": f"{measures['aic']:,.1f}", "BIC": f"{measures['bic']:,.1f}"}
    if spec.loss.name != SQUARED.name:
        facts["loss"] = spec.loss.name
    if statistic in measures:
        facts |= {
            word.removeprefix("the "): measures[statistic],
            "p-value": number(measures["p_value"], 2),
        }
    if "scale" in measures:
        facts |= {"noise": measures["scale"], "outliers": measures["n_outliers"]}
    if "steps" in measures:
        facts |= {"solver": spec.solver.name, "steps": measures["steps"]}
    return facts


def _percent(fraction: float) -> str:
    return f"{number(100 * fraction, 3)}%"
