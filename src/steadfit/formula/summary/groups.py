"""The part of a summary that describes groups and compares them."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.groups.population import PopulationResult
from steadfit.formula.inference.fits import Estimates, Quantity
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.result import USUAL_LEVEL
from steadfit.formula.summary.estimates import (
    MOST_IN_ANSWER,
    estimates_grid,
    estimates_text,
    shown_name,
)

_SCREEN_GROUPS = 12
_PAGE_GROUPS = 400
_SCREEN_RATIOS = 8
_SIGNIFICANCE = 0.05


def describe_groups(fitted: GroupedFit) -> tuple[str, dict[str, Any], list[Section]]:
    """Summarise a fit by groups: return its opening sentence, its results as data, and tables."""
    spec, quality, keys, test = fitted.spec, fitted.fits.quality, fitted.keys, fitted.test
    common = _common_estimates(fitted)
    data: dict[str, Any] = {
        "by": keys.by,
        "n_groups": len(keys),
        "n_fitted": fitted.fits.fitted.sum(),
        "n_rows": int(quality.n_rows.sum()),
        "dof": round(np.nansum(quality.residual_dof)),
        **fitted.totals(),
        "shared": fitted.shared_names,
        "params": {name: found.value for name, found in common.items()},
        "stderr": {name: found.stderr for name, found in common.items()},
        "groups": fitted.full_table(USUAL_LEVEL).to_dict("records"),
    }
    sections: list[Section] = [estimates_grid("In all groups", common, spec)]
    if result := fitted.population_result():
        data["population"] = {name: one._asdict() for name, one in result.estimates.items()}
        data["derived"] = {name: one._asdict() for name, one in result.derived.items()}
        data |= {"random": list(result.between), "between": result.between, "noise": result.noise}
        data["effects"] = "correlated" if result.is_correlated else "independent"
        data["between_correlation"] = result.correlation.to_dict()
        data["log_likelihood"] = result.loglik
        sections = _population_sections(fitted, result)
    if len(keys) > _SCREEN_GROUPS:
        sections.append(_spread_grid(fitted))
    sections += [_groups_grid(fitted), Facts("Fit", _facts(fitted, data), workings=True)]
    if test is not None:
        data["f_test"] = test._asdict()
        verdict = "too few rows or groups to tell" if np.isnan(test.p) else test.text()
        question = "Are the curves parallel?" if fitted.dose_scale else "Do the groups differ?"
        label = f"F-test of separate {listed(fitted.shared_names, quote=False)}"
        data["shared_tests"] = {name: one._asdict() for name, one in fitted.shared_tests.items()}
        each = {f"{name} alone": one.text() for name, one in fitted.shared_tests.items()}
        sections.append(Facts(question, {label: verdict, **each}))
    if test is not None or spec.settings.reference is not None:
        reference = fitted.reference()
        data["reference"] = keys.frame.take([reference]).to_dict("records")[0]
        data["ratios"] = fitted.ratio_table(reference, USUAL_LEVEL).to_dict("records")
        if fitted.dose_scale:
            data["potency"] = fitted.potency_table(reference, USUAL_LEVEL).to_dict("records")
        sections.append(_ratios_grid(fitted, reference))
    return _answer(fitted, common), data, sections


def _answer(fitted: GroupedFit, common: dict[str, Quantity]) -> str:
    """Return in words what was compared between the groups, and how it came out."""
    count, spec = int(fitted.fits.fitted.sum()), fitted.spec
    groups = f"{counted(count, 'group')} of {listed(fitted.keys.by, quote=False)}"
    if fitted.population:
        values = estimates_text(fitted.population_estimates(), spec)
        return f"Over {groups}, the population has {values}."
    answer, alternative = _greatest_difference(fitted, groups), "Separate values"
    if fitted.dose_scale and len(fitted.keys) > 1:
        answer, alternative = _potency_text(fitted), "Non-parallel curves"
    elif names := fitted.shared_names:
        values = estimates_text({name: common[name] for name in names if name in common}, spec)
        answer += f" They share {values or 'parameters'}."
    if fitted.test is None or np.isnan(p_value := fitted.test.p):
        return answer
    verdict = "fit" if p_value < _SIGNIFICANCE else "do not fit"
    answer += f" {alternative} {verdict} significantly better (p = {number(p_value, 2)})."
    tests = fitted.shared_tests.items()
    alone = [f"{name} (p = {number(one.p, 2)})" for name, one in tests if one.p < _SIGNIFICANCE]
    which = f" Tested one at a time, the groups differ in {listed(alone, quote=False)}."
    return answer + which * bool(alone)


def _greatest_difference(fitted: GroupedFit, groups: str) -> str:
    """Return a sentence on the parameter that differs most between groups, by Cochran's Q.

    Groups with a warning may have wild values, and are left out if two or more groups have none.
    """
    curve, parameters = fitted.spec.curve, fitted.spec.equation.parameters
    names = [name for name in parameters if name in fitted.own]
    names = [name for name in names if name not in curve.named(curve.given)]
    sound = fitted.codes == ""
    chosen = np.flatnonzero(sound if sound.sum() > 1 else fitted.fits.fitted)
    if len(chosen) < 2 or not names:
        return f"The formula was fitted to {groups}."
    if len(chosen) < fitted.fits.fitted.sum():
        groups = f"{len(chosen):,} of the {groups} (those with no warning)"
    else:
        groups = f"the {groups}"
    scores = {name: _cochrans_q(fitted.estimates[name], chosen) for name in names}
    name = max(names, key=scores.__getitem__)
    values = fitted.estimates[name].value[chosen]
    low, high = (
        f"{number(values[end], 3)} for {quoted(*fitted.keys.names([chosen[end]]))}"
        for end in (values.argmin(), values.argmax())
    )
    differs = "differs most" if len(names) > 1 else "varies"
    answer = f"{shown_name(name, fitted.spec)} {differs} between {groups}, from {low} to {high}."
    dof = np.count_nonzero(fitted.estimates[name].stderr[chosen] > 0) - 1
    is_chance = len(names) * special.chdtrc(dof, scores[name]) > _SIGNIFICANCE
    # A symmetric error says little of a value that has a warning. Shared parameters add an error
    # that is common to all groups, and so explains no difference between them.
    is_chance &= bool(sound[chosen].all()) and not fitted.roles.shared.any()
    return answer + " Noise could explain that." * bool(is_chance and scores[name] > 0)


@np.errstate(all="ignore")
def _cochrans_q(found: Estimates, groups: Array) -> float:
    """Return Cochran's Q, which measures how much the groups' values differ beyond their errors.

    It sums their squared distances from the inverse-variance weighted mean, in standard errors. If
    the true values are equal, it is χ² with one degree of freedom fewer than there are groups.
    """
    known = groups[found.stderr[groups] > 0]
    value, weight = found.value[known], found.stderr[known] ** -2
    return float(np.nansum(weight * (value - value @ weight / weight.sum()) ** 2))


def _potency_text(fitted: GroupedFit) -> str:
    reference = fitted.reference()
    potencies = fitted.potencies(reference, USUAL_LEVEL)
    names = fitted.keys.names(range(len(fitted.keys)))
    texts = [
        f"{_ratio_text(*potencies[:, group]) or 'unknown'} for {quoted(name)}"
        for group, name in enumerate(names)
        if group != reference
    ]
    each = listed(texts, MOST_IN_ANSWER, quote=False)
    return f"Relative to {quoted(names[reference])}, the potency (95% interval) is {each}."


def _common_estimates(fitted: GroupedFit) -> dict[str, Quantity]:
    """Return the shared and fixed parameters, and what is derived from them alone."""
    common = {}
    for name, (value, stderr, _) in fitted.estimates.items():
        if name not in fitted.own:
            group = np.lexsort([np.isnan(stderr), np.isnan(value)])[0]
            common[name] = fitted.quantity(fitted.nodes[name], USUAL_LEVEL, group, profiled=True)
    return common


def _population_sections(fitted: GroupedFit, result: PopulationResult) -> list[Section]:
    spec = fitted.spec
    fixed = {name: fitted.quantity(fitted.nodes[name], USUAL_LEVEL) for name in spec.fixed}
    sections: list[Section] = [estimates_grid("Population", result.estimates | fixed, spec)]
    if result.derived:
        sections.append(estimates_grid("Derived for the population", result.derived, spec))
    spreads: dict[str, Cell] = {
        name: number(spread, 3) + " in the logarithm" * (name in result.logs)
        for name, spread in result.between.items()
    }
    sections.append(Facts("Standard deviation between groups", spreads))
    if pairs := list(combinations(result.between, 2)):
        why = "as asked" if spec.settings.effects else "as the data show none"
        each = {f"{a} with {b}": f"{result.correlation.loc[a, b]:.2f}" for a, b in pairs}
        facts = each if result.is_correlated else {"taken as zero": why}
        sections.append(Facts("Correlation between groups", facts))
    noise = {
        name: value if isinstance(value, str) else number(value, 3)
        for name, value in result.noise.items()
    }
    sections.append(Facts("Noise within a group", noise))
    if np.isfinite(result.loglik):
        facts = {"log-likelihood": f"{result.loglik:,.2f}", "AIC": f"{result.aic:,.1f}"}
        sections.append(Facts("Likelihood", facts))
    return sections


def _spread_grid(fitted: GroupedFit) -> Grid:
    """Return the quantiles of each quantity over the groups that have no warning."""
    sound = fitted.codes == ""
    chosen = sound if sound.any() else fitted.fits.fitted
    rows: list[list[Cell]] = []
    for name in fitted.own:
        value, stderr, _ = fitted.estimates[name]
        spread = _quantiles(value[chosen], [0.5, 0.05, 0.95])
        rows.append([shown_name(name, fitted.spec), *spread, *_quantiles(stderr[chosen], [0.5])])
    title = f"Across {counted(int(chosen.sum()), 'group')}{' with no warning' * bool(sound.any())}"
    return Grid(title, ["name", "median", "5%", "95%", "median error"], rows)


def _quantiles(values: Array, shares: list[float]) -> list[float]:
    finite = values[np.isfinite(values)]
    return np.quantile(finite, shares).tolist() if len(finite) else [np.nan] * len(shares)


def _groups_grid(fitted: GroupedFit) -> Grid:
    """Return the table of the groups' estimates: in order if they are few, or else worst first."""
    few, warned = len(fitted.keys) <= _SCREEN_GROUPS, bool(fitted.warnings)
    order = np.arange(len(fitted.keys)) if few else fitted.worst_first
    estimates = [fitted.estimates[name] for name in fitted.own]
    measures = {} if fitted.spec.loss.is_life else {"R²": fitted.fits.quality.r2}
    if not few and fitted.rms_residuals is not None:  # The order must be plain from the table.
        measures["RMS residual" + " / σ" * fitted.spec.variance_known] = fitted.rms_residuals
    rows: list[list[Cell]] = []
    for name, group in zip(fitted.keys.names(order[:_PAGE_GROUPS]), order, strict=False):
        values = [Estimate(found.value[group], found.stderr[group]) for found in estimates]
        cells: list[Cell] = [None if np.isnan(one.value) else one for one in values]
        cells += [number(one[group], 4) for one in measures.values()]
        cells = cells if fitted.fits.fitted[group] else [None] * len(cells)
        mark: list[Cell] = ["!" if fitted.codes[group] else ""] * warned
        rows.append([name, *mark, *cells])
    title = ("Groups" if few else "Groups, worst first") + " (! has a warning)" * warned
    names = [shown_name(name, fitted.spec) for name in fitted.own]
    columns = ["/".join(fitted.keys.by), *[""] * warned, *names, *measures]
    on_screen = _SCREEN_GROUPS if few else 5
    return Grid(title, columns, rows, on_screen, _PAGE_GROUPS, len(order) - len(rows))


def _facts(fitted: GroupedFit, data: dict[str, Any]) -> dict[str, Cell]:
    """Return the labelled totals over all groups for display, such as rows, RSS and AIC."""
    quality, (statistic, word) = fitted.fits.quality, fitted.spec.loss.statistic
    facts: dict[str, Cell] = {
        "groups": data["n_groups"],
        "fitted": int(data["n_fitted"]),
        "with a warning": int((fitted.codes != "").sum()),
        "rows": data["n_rows"],
        "RSS": data["rss"],
    }
    if fitted.spec.variance_known:
        facts[word.removeprefix("the ")] = data[statistic]
        facts["degrees of freedom"] = data["dof"]
    if np.isfinite(data["aic"]) and not fitted.population:
        facts["AIC"] = f"{data['aic']:,.1f}"
    if fitted.spec.loss.name != SQUARED.name:
        facts["loss"] = fitted.spec.loss.name
    if (tested := quality.lack_of_fit.p[~np.isnan(quality.lack_of_fit.p)]).size:
        facts["lack of fit, least p"] = number(tested.min(), 2)
    return facts


def _ratios_grid(fitted: GroupedFit, reference: int) -> Grid:
    ratios = fitted.ratios(reference, USUAL_LEVEL)
    # Levels and heights come last, where a narrow screen cuts them off.
    found = {name: ratios[name] for name in sorted(ratios, key=fitted.is_linear)}
    if fitted.dose_scale:
        found = {"relative potency": fitted.potencies(reference, USUAL_LEVEL), **found}
    others = np.delete(np.arange(len(fitted.keys)), reference)
    rows: list[list[Cell]] = [
        [name, *(_ratio_text(*ends[:, group]) for ends in found.values())]
        for name, group in zip(fitted.keys.names(others[:_PAGE_GROUPS]), others, strict=False)
    ]
    title = f"Ratios to {quoted(fitted.keys.names([reference])[0])}, with 95% intervals"
    columns = ["/".join(fitted.keys.by), *found]
    omitted = len(others) - len(rows)
    return Grid(title, columns, rows if found else [], _SCREEN_RATIOS, _PAGE_GROUPS, omitted)


def _ratio_text(ratio: float, lower: float, upper: float) -> str:
    if np.isnan(ratio):
        return ""
    if not np.isfinite([lower, upper]).all():
        return f"{number(ratio, 3)} ({'unknown' if np.isnan(lower) else 'no limit'})"
    with np.errstate(all="ignore"):
        digits = int(np.clip(np.nan_to_num(np.log10(abs(ratio) / (upper - lower))) + 2, 3, 8))
    return f"{number(ratio, digits)} ({number(lower, digits)} to {number(upper, digits)})"
