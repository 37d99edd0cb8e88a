"""The actions of the worker that fits formulas while the user types."""

import json
from dataclasses import dataclass, replace
from typing import Any

from steadfit.app.actions.context import Context
from steadfit.app.actions.formula_page import FormulaPage
from steadfit.app.actions.outcomes import Request, outcome_actions
from steadfit.app.actions.scripts import Script, filled_in
from steadfit.app.actions.views import finding_view, section_view, summary_view
from steadfit.core.compute.threads import thread_count
from steadfit.core.findings import quietly
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.shapes import SHAPES
from steadfit.formula.plotting import x_choices
from steadfit.report.chart import Chart
from steadfit.report.renderers.browser import chart_view
from steadfit.workflow.fit import Outcome, fit_formula
from steadfit.workflow.flags import command_words
from steadfit.workflow.precompile import fit_small_decay
from steadfit.workflow.settings import FIGURE_OPTIONS, Outputs
from steadfit.workflow.write import write_outputs, write_posterior


@dataclass(frozen=True)
class _Fit:
    outcome: Outcome
    script: Script
    known: dict[str, Any]


# The last fit, cached by its request, so that changing an axis or asking for a file does not refit.
_last: dict[str, _Fit] = {}


def _open_page(request: Request, context: Context) -> FormulaPage:
    page = FormulaPage(context.open(request["source"]), request["settings"])
    context.known["columns"] = list(page.data.table.head.columns)
    return page


def _fit_once(request: Request, context: Context) -> _Fit:
    if (key := json.dumps([request["source"], request["settings"]])) not in _last:
        page = _open_page(request, context)
        equation = parse_equation(page.formula, page.data.table.head, page.target)
        context.known |= {"parameters": equation.parameters, "responses": equation.targets}
        outcome = fit_formula(page.data, page.formula, page.texts(equation))
        _last.clear()
        _last[key] = _Fit(outcome, page.script(equation, outcome), context.known)
    context.known = _last[key].known
    return _last[key]


def fit(request: Request, context: Context) -> dict[str, Any]:
    """Return the fit's chart, summary and script or, with no formula yet, a chart of readings."""
    look = filled_in(request, "log_x", "log_y")
    if not request["settings"]["text"].strip():
        rest, left_out, x, y = _open_page(request, context).readings()
        chart = Chart.of_readings(rest, x, y, left_out=left_out.rows, **look)
        return {"chart": chart_view(chart, left_out.causes)}
    found = _fit_once(request, context)
    outcome, summary = found.outcome, found.outcome.model.summary()
    assert outcome.data and outcome.left_out
    if request.get("response") in context.known["responses"]:
        look["response"] = request["response"]
    if request.get("x") in x_choices(outcome.model):  # The choice may be from an earlier formula.
        look["x"] = request["x"]
    with quietly():
        chart = Chart.of(
            outcome.model, outcome.data.table.head, left_out=outcome.left_out.rows, **look
        )
    return {
        "chart": chart_view(chart, outcome.left_out.causes),
        "summary": summary_view(summary),
        "script": found.script.view(),
        "target": look.get("response") or ", ".join(context.known["responses"]),
        "by": outcome.settings.get("by", []),
        "groups": chart.group_names,
        "shared": summary.get("shared", []),
    }


def figure(request: Request, context: Context) -> dict[str, Any]:
    """Write the figure for a paper, and return the command that draws it."""
    found, look = _fit_once(request, context), filled_in(request, *FIGURE_OPTIONS)
    write_outputs(found.outcome, Outputs(figure=context.file(request["format"]), **look))
    words = command_words({"figure": f"figure.{request['format']}", **look})
    return {"command": replace(found.script, words=found.script.words + words).view()["command"]}


def parameters(request: Request, context: Context) -> dict[str, Any]:
    """Write the parameters: rounded for a paper, or in full for a spreadsheet."""
    outcome, path = _fit_once(request, context).outcome, context.file(request["format"])
    is_rounded = request["format"] in ("tex", "html")
    write_outputs(outcome, Outputs(params_table=path) if is_rounded else Outputs(params_out=path))
    return {}


def posterior(request: Request, context: Context) -> dict[str, Any]:
    """Write the draws or their pairs. Return their quantiles and any warning, for the page."""
    outcome, path = _fit_once(request, context).outcome, context.file(request["format"])
    is_table = request["format"] in ("csv", "xlsx")
    found = write_posterior(
        outcome.model, Outputs(posterior=path) if is_table else Outputs(pairs=path)
    )
    return {
        "findings": [*map(finding_view, found.findings)],
        "sections": [section_view(found.grid())],
        "workings": [],
    }


def shapes(request: Request, context: Context) -> dict[str, Any]:
    return {
        "shapes": [{"name": name, "about": shape.description} for name, shape in SHAPES.items()]
    }


def precompile() -> None:
    """Run a small fit at start-up, so that the user's first fit waits for no import or compiler."""
    thread_count(None)  # Reading a large file counts the cores, which takes a slow import.
    model, table = fit_small_decay()
    with quietly():
        model.summary()
        Chart.of(model, table)


ACTIONS = {
    "fit": fit,
    "figure": figure,
    "parameters": parameters,
    "posterior": posterior,
    "shapes": shapes,
    **outcome_actions(lambda request, context: _fit_once(request, context).outcome),
}
