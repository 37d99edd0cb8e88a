"""The actions that take a while: predicting a column, clustering, and finding formulas."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import steadfit
from steadfit.app.actions.context import Context
from steadfit.app.actions.formula_page import FormulaPage
from steadfit.app.actions.outcomes import Request, outcome_actions, plots_of
from steadfit.app.actions.scripts import Script, call
from steadfit.app.actions.sources import Upload
from steadfit.app.actions.views import finding_view, summary_view
from steadfit.app.controls import control_texts
from steadfit.core.data.cells import kind_of
from steadfit.core.progress import task
from steadfit.core.settings import FitColumns
from steadfit.core.settings.fields import needed_columns, parse_settings
from steadfit.report.rendering import render_plot
from steadfit.workflow import tasks
from steadfit.workflow.fit import Outcome, fit_cascade, fit_mixture, forecast_outcome
from steadfit.workflow.read import Data

_SUGGESTIONS = 8
# The latest model as it was fitted, by its file. Unlike the file, it has its held-out rows.
_latest: dict[Path, Any] = {}


def _texts(request: Request, data: Data) -> dict[str, Any]:
    """Return the settings of the Predict or the Cluster tab."""
    state, head = request["settings"], data.table.head
    texts = control_texts(request["job"], {**state, "y": state.get("target")})
    declared = tasks.CASCADE if request["job"] == "predict" else tasks.CLUSTER
    if "y" in texts and texts["y"] in head and kind_of(head[texts["y"]]) != "number":
        texts.pop("classify", None)  # The page hides `classify` and `loss` for such a target.
        texts.pop("loss", None)
    if texts.get("classify"):
        texts.pop("loss", None)
    needed = needed_columns(declared, parse_settings(declared, texts, head))
    dropped = [name for name in state["dropped"] if name not in needed]
    return texts | ({"drop": dropped} if dropped else {})


def _fit_once(request: Request, context: Context, with_rows: bool = False) -> Outcome:
    """Return the fitted model, cached in a file, as cancelling a job may kill this process.

    A cascade that is wanted `with_rows` is fitted again if only its file is left.
    """
    data = context.open(request["source"]).data()
    texts = _texts(request, data)
    # Another horizon needs no other fit.
    fitting = {name: text for name, text in texts.items() if name != "horizon"}
    asked = json.dumps([request["job"], request["source"], fitting])
    saved = context.uploads.folder / f"model-{hashlib.sha256(asked.encode()).hexdigest()}"
    is_cascade = request["job"] == "predict"
    if not saved.exists() or (with_rows and is_cascade and saved not in _latest):
        fit = fit_cascade if is_cascade else fit_mixture
        _latest.clear()
        _latest[saved] = fit(data, fitting).model
        _latest[saved].save(saved)
    model = _latest[saved] if saved in _latest else steadfit.load(saved)
    return forecast_outcome(model, data, texts)


def _script(request: Request, upload: Upload, model: Any) -> Script:
    data, estimator = upload.data(), type(model).__name__
    texts = _texts(request, data)
    script = upload.script(["cascade" if request["job"] == "predict" else "cluster"], [], texts)
    if "drop" in texts:
        script.add(call("table = table.drop", [], {"columns": texts["drop"]}))
    defaults = type(model)().get_params()
    changed = {name: one for name, one in model.get_params().items() if one != defaults[name]}
    script.add(call(f"model = {estimator}", [], changed), estimator)
    script.add(
        call("model.fit", ["table"], parse_settings(FitColumns.declared(), texts, data.table.head))
    )
    if texts.get("compact"):
        script.add("model = model.compact()")
    script.add("print(model.summary())")
    if horizon := tasks.Forecasting.parse(texts).horizon:
        script.add(f"print(model.forecast({horizon}))")
    return script


def train(request: Request, context: Context) -> dict[str, Any]:
    """Return a cascade's or a mixture's summary, plots and script."""
    outcome = _fit_once(request, context)
    with task("Drawing"):
        plots = [
            {
                **{name: getattr(plot, name) for name in ("name", "title", "caption", "is_wide")},
                "svg": render_plot(plot, "svg").decode(),
            }
            for plot in plots_of(outcome)
        ]
    script = _script(request, context.open(request["source"]), outcome.model)
    summary = summary_view(outcome.result.summary())
    return {"summary": summary, "plots": plots, "script": script.view()}


def suggest(request: Request, context: Context) -> dict[str, Any]:
    """Return the best formulas for the plotted columns."""
    rows, _, x, y = FormulaPage(context.open(request["source"]), request["settings"]).readings()
    found = steadfit.discover(rows, y, columns=[x])
    best = found.table[["formula", "name", "verdict"]].head(_SUGGESTIONS).fillna("")
    own = {finding.code for finding in found.best.findings_}  # The fit will show those itself.
    return {
        "formulas": best.to_dict("records"),
        "findings": [finding_view(one) for one in found.findings_ if one.code not in own],
    }


_WITH_ROWS = outcome_actions(partial(_fit_once, with_rows=True))
ACTIONS = {"train": train, "suggest": suggest, **outcome_actions(_fit_once)}
ACTIONS |= {name: _WITH_ROWS[name] for name in ("results", "plot")}
