"""The lane that fits formulas while the user types."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.app.actions.context import Context
from steadfit.app.actions.drawing import fit_view, readings_view
from steadfit.app.actions.formula_settings import ChosenRows, FormulaCall
from steadfit.app.actions.outcomes import Outcome, Request, outcome_actions
from steadfit.app.actions.scripts import flags, given
from steadfit.app.actions.wording import summary_view
from steadfit.cli.paper import LOOK
from steadfit.core.findings import quietly
from steadfit.formula import FormulaRegressor
from steadfit.formula.language.shapes import SHAPES
from steadfit.formula.noise.choices import LOSSES
from steadfit.report.paper.chart import Chart
from steadfit.report.paper.figure import paper_figure
from steadfit.report.paper.table import write_paper_table
from steadfit.tables import open_writer

_MOST_GROUP_NAMES = 200


@dataclass(frozen=True)
class FormulaOutcome(Outcome):
    call: FormulaCall
    known: dict[str, Any]


# The last fit, by its request. Changing an axis or asking for a file then fits nothing.
_last: dict[str, FormulaOutcome] = {}


def _fitted(request: Request, context: Context) -> FormulaOutcome:
    asked = request["settings"]
    if (key := json.dumps([request["source"], asked])) not in _last:
        rows = _rows(request, context)
        call = FormulaCall.of(rows, asked, context.known)
        model = call.fit()
        summary = model.summary().extended(rows.left_out.findings())
        _last.clear()
        _last[key] = FormulaOutcome(model, rows.data, summary, call, context.known)
    context.known = _last[key].known
    return _last[key]


def _rows(request: Request, context: Context) -> ChosenRows:
    rows = ChosenRows.of(context.open(request["source"]), request["settings"])
    context.known["columns"] = list(rows.data.table.head.columns)
    return rows


def fit(request: Request, context: Context) -> dict[str, Any]:
    asked = request["settings"]
    if not asked["text"].strip():
        rows = _rows(request, context)
        y = rows.data.table.head.columns[-1] if rows.wide else asked["y"]
        return {
            "chart": readings_view(rows, asked["x"], y, request.get("log_x"), request.get("log_y"))
        }
    outcome = _fitted(request, context)
    model, rows = outcome.model, outcome.call.rows
    look = given(request, "log_x", "log_y")
    if request.get("response") in context.known["responses"]:
        look["response"] = request["response"]
    with quietly():
        chart = Chart.of(model, rows.data.table.head, left_out=rows.left_out.rows, **look)
    shown = range(min(len(model.fitted.fits), _MOST_GROUP_NAMES))
    return {
        "chart": fit_view(chart, rows),
        "summary": summary_view(outcome.summary),
        "script": outcome.call.script().view(),
        "target": chart.y_name,
        "by": rows.by,
        "groups": model.fitted.keys.names(shown) if rows.by else [],
    }


def figure(request: Request, context: Context) -> dict[str, Any]:
    outcome = _fitted(request, context)
    look = given(request, *LOOK)
    frame, left_out = outcome.data.table.head, outcome.call.rows.left_out.rows
    paper_figure(outcome.model, frame, context.file(request["format"]), left_out=left_out, **look)
    script = outcome.call.script()
    script.words += flags({"figure": f"figure.{request['format']}", **look})
    return {"command": script.view()["command"]}


def parameters(request: Request, context: Context) -> dict[str, Any]:
    """Rounded for a paper, or in full for a spreadsheet."""
    model, path = _fitted(request, context).model, context.file(request["format"])
    if request["format"] in ("tex", "html"):
        write_paper_table(path, model)
    else:
        with open_writer(path) as writer:
            writer.write(model.parameter_table())
    return {}


def choices(request: Request, context: Context) -> dict[str, Any]:
    shapes = [{"name": name, "about": shape.remark} for name, shape in SHAPES.items()]
    return {"shapes": shapes, "losses": list(LOSSES)}


def warm_up() -> None:
    """Load, and on the first run compile, what the first keystroke would wait for."""
    x = np.linspace(0, 5, 40)
    table = pd.DataFrame({"x": x, "y": np.exp(-x) + 0.01 * np.sin(x * x * 40)})
    with quietly():
        model = FormulaRegressor("y = a*exp(-x/tau) + c").fit(table)
        model.summary()
        model.predict_interval(table)


ACTIONS = {
    "fit": fit,
    "figure": figure,
    "parameters": parameters,
    "choices": choices,
    **outcome_actions(_fitted),
}
