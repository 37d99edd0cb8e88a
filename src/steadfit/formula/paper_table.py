"""What a paper's table holds of a formula's fit: the summary's results, without its workings."""

from dataclasses import replace

import numpy as np

from steadfit.core.data.censoring import ABOVE
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import WHERE
from steadfit.core.summary import Cell, Facts, Grid, Section, Summary
from steadfit.core.text import number
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.life_view import life_conditions
from steadfit.formula.noise.life import USUAL_LIVES
from steadfit.formula.plotting import Response
from steadfit.formula.result import USUAL_LEVEL, FormulaFit
from steadfit.formula.summary.estimates import estimates_grid

_MAX_GROUPS = 400


def paper_sections(fit: FormulaFit, summary: Summary, response: Response) -> list[Section]:
    """Return the sections of a paper's table. `response` has the first response's readings."""
    sections: list[Section] = []
    facts: dict[str, Cell] = {"rows": summary["n_rows"]}
    remarks: dict[str, Cell] = {}
    if isinstance(fit, GroupedFit):
        facts["groups"] = summary["n_groups"]
        sections += [] if fit.population else [_groups_grid(fit)]
    for one in summary.sections:
        # The summary's list of groups has no intervals, and puts the worst first.
        if one.workings or one.title.startswith(("Groups", "Across")):
            continue
        if isinstance(one, Facts) and one.title in ("Fit", "Likelihood", ""):
            (facts if one.title else remarks).update(one.items)
        else:
            sections.append(one)
    if response.is_life:
        sections.append(_lives_grid(response))
    if summary["aic"] is not None and "AIC" not in facts:
        loglik = -fit.fits.quality.deviance[fit.fits.fitted].sum() / 2
        facts |= {"log-likelihood": f"{loglik:,.2f}", "AIC": f"{summary['aic']:,.1f}"}
    return [*sections, Facts("Fit", facts | remarks)]


def _groups_grid(fit: GroupedFit) -> Grid:
    """Return each group's estimates, with their intervals in a row below."""
    if len(fit.keys) > _MAX_GROUPS:
        limit = f"A table for a paper holds up to {_MAX_GROUPS} groups."
        raise SteadfitError(f"{limit} Choose some with " + WHERE + ".")
    each = {
        name: np.column_stack([*fit.estimates[name][:2], fit.intervals(name, USUAL_LEVEL)])
        for name in fit.own
    }
    rows: list[list[Cell]] = []
    for group, key in enumerate(fit.keys.names(range(len(fit.keys)))):
        found = {name: Quantity(*values[group]) for name, values in each.items()}
        cells = estimates_grid("", found, fit.spec).rows
        key += " !" * bool(fit.codes[group])
        rows.append([key, *(one[1] for one in cells), number(fit.fits.quality.r2[group], 4)])
        rows.append(["", *(f"({one[2]})" for one in cells), ""])
        for at, one in enumerate(found.values(), 1):
            if np.isnan(one.value):
                rows[-2][at], rows[-1][at] = None, ""
        if not fit.fits.fitted[group]:
            rows[-2:] = [[key, *[None] * (len(cells) + 1)]]
    title = "Groups: value ± error (95% interval)" + ". ! has a warning" * bool(fit.warnings)
    grid = Grid(title, ["/".join(fit.keys.by), *(str(one[0]) for one in cells), "R²"], rows)
    return grid if fit.own else replace(grid, rows=[])


def _lives_grid(response: Response) -> Grid:
    """Return the usual quantiles of the life under each condition that was tested."""
    columns, conditions = life_conditions(response)
    rows: list[list[Cell]] = []
    for name, own in conditions.items() if columns else ():
        forecast = response.fit.forecast(own.inputs[:1])
        lives = (forecast.life_quantile(n / 100, USUAL_LEVEL)[:, 0] for n in USUAL_LIVES)
        texts = ("{} ({} to {})".format(*map(_three_digits, one)) for one in lives)
        rows.append([name, f"{(own.sides != ABOVE).sum()} of {len(own)}", *texts])
    header = ["/".join(columns), "failed", *(f"B{n}" for n in USUAL_LIVES)]
    return Grid("Lives by condition (95% interval)", header, rows)


def _three_digits(value: float) -> str:
    return number(float(f"{value:.3g}"), 3)
