"""The part of a summary that describes groups and compares them."""

from typing import Any

import numpy as np

from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.result import USUAL_LEVEL, GroupedFit
from steadfit.formula.summary.estimates import MOST_IN_ANSWER, estimates_grid, estimates_text

_SCREEN_GROUPS = 12
_PAGE_GROUPS = 400
_SCREEN_RATIOS = 8


def describe_groups(fitted: GroupedFit) -> tuple[str, dict[str, Any], list[Section]]:
    """Return the answer, the data and the sections of a fit by groups."""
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
    sections: list[Section] = [estimates_grid("In all groups", common, spec.fixed)]
    if fitted.population:
        found = fitted.population_estimates()
        data["population"] = {name: one._asdict() for name, one in found.items()}
        data |= {"random": list(fitted.between), "between": fitted.between}
        data["log_likelihood"] = -fitted.population.deviance / 2
        sections = _population_sections(fitted, found)
    if len(keys) > _SCREEN_GROUPS:
        sections.append(_spread_grid(fitted))
    sections += [_groups_grid(fitted), Facts("Fit", _facts(fitted), workings=True)]
    if test is not None:
        data["f_test"] = test._asdict()
        verdict = "too few rows or groups to tell" if np.isnan(test.p) else test.text()
        question = "Are the curves parallel?" if fitted.dose_scale else "Do the groups differ?"
        label = f"F-test of separate {listed(fitted.shared_names, quote=False)}"
        sections.append(Facts(question, {label: verdict}))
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
    count, fixed = int(fitted.fits.fitted.sum()), fitted.spec.fixed
    groups = f"{counted(count, 'group')} of {listed(fitted.keys.by, quote=False)}"
    if fitted.population:
        values = estimates_text(fitted.population_estimates(), fixed)
        return f"Over {groups}, the population has {values}."
    own = [name for name in fitted.own if name in fitted.spec.equation.parameters]
    spans = {name: _quantiles(fitted.estimates[name].value, [0, 1]) for name in own}
    texts = [
        f"{name} runs from {number(low)} to {number(high)}" for name, (low, high) in spans.items()
    ]
    ranges = listed(texts, MOST_IN_ANSWER, quote=False)
    if fitted.test is None:
        return f"Over {groups}, each fitted by itself, {ranges}."
    p_value = fitted.test.p
    verdict = (
        f"{'' if p_value < 0.05 else 'do not '}fit significantly better (p = {number(p_value, 2)})"
    )
    if fitted.dose_scale and len(fitted.keys) > 1:
        answer, test = _potency_text(fitted), f"Non-parallel curves {verdict}."
    else:
        shared = {name: common[name] for name in fitted.shared_names if name in common}
        answer = f"The {groups} share {estimates_text(shared, fixed) or 'parameters'}."
        answer += f" Among them, {ranges}." if own else ""
        test = f"Separate values {verdict}."
    return answer if np.isnan(p_value) else f"{answer} {test}"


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


def _population_sections(fitted: GroupedFit, found: dict[str, Quantity]) -> list[Section]:
    logs = fitted.spec.curve.named(fitted.roles.logs)
    spreads = {
        name: number(spread, 3) + " in the logarithm" * (name in logs)
        for name, spread in fitted.between.items()
    }
    noise = {"noise": number(float(np.nanmax(fitted.fits.quality.noise)), 3)}
    fixed = {name: fitted.quantity(fitted.nodes[name], USUAL_LEVEL) for name in fitted.spec.fixed}
    grid = estimates_grid("Population", found | fixed, fitted.spec.fixed)
    return [
        grid,
        Facts("Standard deviation between groups", spreads),
        Facts("Within a group", noise),
    ]


def _spread_grid(fitted: GroupedFit) -> Grid:
    """Return the quantiles of each quantity over the groups that have no warning."""
    sound = fitted.codes == ""
    chosen = sound if sound.any() else fitted.fits.fitted
    rows: list[list[Cell]] = []
    for name in fitted.own:
        value, stderr, _ = fitted.estimates[name]
        spread = _quantiles(value[chosen], [0.5, 0.05, 0.95])
        rows.append([name, *spread, *_quantiles(stderr[chosen], [0.5])])
    title = f"Across {counted(int(chosen.sum()), 'group')}{' with no warning' * bool(sound.any())}"
    return Grid(title, ["name", "median", "5%", "95%", "median error"], rows)


def _quantiles(values: Array, shares: list[float]) -> list[float]:
    finite = values[np.isfinite(values)]
    return np.quantile(finite, shares).tolist() if len(finite) else [np.nan] * len(shares)


def _groups_grid(fitted: GroupedFit) -> Grid:
    """Return every group in order if they fit the screen, or else the worst first."""
    few, warned = len(fitted.keys) <= _SCREEN_GROUPS, bool(fitted.warnings)
    order = np.arange(len(fitted.keys)) if few else fitted.worst_first
    estimates = [fitted.estimates[name] for name in fitted.own]
    rows: list[list[Cell]] = []
    for name, group in zip(fitted.keys.names(order[:_PAGE_GROUPS]), order, strict=False):
        values = [Estimate(found.value[group], found.stderr[group]) for found in estimates]
        cells: list[Cell] = [*values, number(fitted.fits.quality.r2[group], 4)]
        cells = cells if fitted.fits.fitted[group] else [None] * len(cells)
        mark: list[Cell] = ["!" if fitted.codes[group] else ""] * warned
        rows.append([name, *mark, *cells])
    title = ("Groups" if few else "Groups, worst first") + " (! has a warning)" * warned
    columns = ["/".join(fitted.keys.by), *[""] * warned, *fitted.own, "R²"]
    return Grid(
        title, columns, rows, _SCREEN_GROUPS if few else 5, _PAGE_GROUPS, len(order) - len(rows)
    )


def _facts(fitted: GroupedFit) -> dict[str, Cell]:
    quality = fitted.fits.quality
    facts: dict[str, Cell] = {
        "groups": len(fitted.keys),
        "fitted": int(fitted.fits.fitted.sum()),
        "with a warning": int((fitted.codes != "").sum()),
        "rows": int(quality.n_rows.sum()),
        "RSS": float(np.nansum(quality.rss)),
    }
    totals, (statistic, word) = fitted.totals(), fitted.spec.loss.statistic
    if fitted.spec.variance_known:
        facts[word.removeprefix("the ")] = totals[statistic]
        facts["degrees of freedom"] = round(np.nansum(quality.residual_dof))
    if np.isfinite(totals["aic"]):
        facts["AIC"] = f"{totals['aic']:,.1f}"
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
    return Grid(
        title, columns, rows if found else [], _SCREEN_RATIOS, _PAGE_GROUPS, len(others) - len(rows)
    )


def _ratio_text(ratio: float, lower: float, upper: float) -> str:
    if np.isnan(ratio):
        return ""
    if not np.isfinite([lower, upper]).all():
        return f"{number(ratio, 3)} ({'unknown' if np.isnan(lower) else 'no limit'})"
    with np.errstate(all="ignore"):
        digits = int(np.clip(np.nan_to_num(np.log10(abs(ratio) / (upper - lower))) + 2, 3, 8))
    return f"{number(ratio, digits)} ({number(lower, digits)} to {number(upper, digits)})"
