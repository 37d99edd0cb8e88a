"""A formula fit as plain data and display sections."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import combinations

import pandas as pd

from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary
from steadfit.core.text import number, printable
from steadfit.formula.checks.lack_of_fit import FTest
from steadfit.formula.fitting import Fit
from steadfit.formula.inference.shape_measures import peak_grid, shape_quantities
from steadfit.formula.inference.uncertainty import Quantity
from steadfit.formula.noise.losses import SQUARED, Robust
from steadfit.formula.specification import Specification

_LONGEST_TITLE = 200
_STRONG_CORRELATION = 0.5  # Weaker ones are in the data, but not in the table that is shown.


def summarise(
    spec: Specification,
    fit: Fit,
    parameters: Mapping[str, Quantity],
    derived: Mapping[str, Quantity],
    findings: Sequence[Finding],
    steps: int | None,
) -> Summary:
    equation, quality = spec.equation, fit.quality
    measures = asdict(quality)
    for internal in ("goodness", "noise", "usual_weight"):
        del measures[internal]
    correlation = fit.uncertainty.correlation
    free = spec.curve.parameters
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
        **(
            {"deviance" if spec.loss.sets_variance else "chi2": quality.goodness}
            if spec.variance_known
            else {}
        ),
        **({"scale": quality.noise} if isinstance(spec.loss, Robust) else {}),
        **({} if steps is None else {"steps": steps}),
    }
    pairs = [(free[i], free[j], correlation[i, j]) for i, j in combinations(range(len(free)), 2)]
    strong = sorted((p for p in pairs if abs(p[2]) > _STRONG_CORRELATION), key=lambda p: -abs(p[2]))
    of_peaks = shape_quantities(spec, ["peak"])
    shown = {name: one for name, one in derived.items() if name not in of_peaks}
    sections: list[Section] = [
        estimates_grid("Parameters", parameters, spec.fixed),
        *([estimates_grid("Derived", shown, {})] if shown else []),
        Facts("Fit", _facts(spec, fit, steps)),
        *(
            [Grid("Correlations", ["parameter", "with", "correlation"], strong, 0)]
            if strong
            else []
        ),
    ]
    return Summary(title_of(spec), findings, data, sections)


def title_of(spec: Specification) -> str:
    text = printable(" ".join(spec.equation.text.split()))
    return text if len(text) <= _LONGEST_TITLE else f"{text[:_LONGEST_TITLE]}..."


def with_peaks_and_replicates(
    summary: Summary, peaks: pd.DataFrame, lack_of_fit: Mapping[str, float]
) -> Summary:
    if len(peaks):
        summary = summary.extended((), {"peaks": peaks.to_dict("records")}, [peak_grid(peaks)])
    if lack_of_fit:
        facts = Facts("", {"Lack of fit, against the replicates": FTest(**lack_of_fit).text()})
        summary = summary.extended((), {"lack_of_fit": lack_of_fit}, [facts])
    return summary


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


def _facts(spec: Specification, fit: Fit, steps: int | None) -> dict[str, Cell]:
    quality = fit.quality
    of_left = " of the left side" if spec.equation.transformed else ""
    facts: dict[str, Cell] = {
        "rows": quality.n_rows,
        "degrees of freedom": quality.dof,
        f"R²{of_left}": number(quality.r2, 6),
        f"RSS{of_left}": quality.rss,
        f"RMSE{of_left}": quality.rmse,
        "MAPE": _percent(quality.mape),
        "80th percentile error": _percent(quality.percentile_80),
        "90th percentile error": _percent(quality.percentile_90),
    }
    if not math.isnan(quality.aic):
        facts |= {"AIC": f"{quality.aic:,.1f}", "BIC": f"{quality.bic:,.1f}"}
    if spec.loss != SQUARED:
        facts["loss"] = spec.loss.name
    if spec.variance_known:
        facts["deviance" if spec.loss.sets_variance else "χ²"] = quality.goodness
        facts["p-value"] = number(quality.p_value, 2)
    if isinstance(spec.loss, Robust):
        facts |= {"noise": quality.noise, "outliers": quality.n_outliers}
    if steps is not None:
        facts |= {"solver": spec.solver.name, "steps": steps}
    return facts


def _percent(fraction: float) -> str:
    return f"{number(100 * fraction, 3)}%"
