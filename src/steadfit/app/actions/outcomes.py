"""What can be done with any fitted model: writing its files, and applying it to another table."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from steadfit.app.actions.context import Context
from steadfit.app.actions.excerpts import rows_view
from steadfit.app.actions.views import summary_view
from steadfit.report.contents import ReportContents
from steadfit.report.drawing import Plot
from steadfit.report.rendering import render_plot
from steadfit.workflow.apply import Prediction
from steadfit.workflow.fit import Outcome
from steadfit.workflow.settings import Outputs
from steadfit.workflow.write import write_outputs, write_results

_SHOWN_ROWS, _LEADING_COLUMNS = 100, 2
_MODEL_FILE = "model.steadfit"

Request = Mapping[str, Any]
Action = Callable[[Request, Context], dict[str, Any]]


def outcome_actions(fit: Callable[[Request, Context], Outcome]) -> dict[str, Action]:
    """Return the actions that save, plot or apply a model. Each gets its model by calling `fit`."""

    def on_outcome(act: Callable[[Outcome, Request, Context], Any]) -> Action:
        return lambda request, context: act(fit(request, context), request, context) or {}

    acts = {"report": _report, "results": _results, "model": _model, "plot": _plot, "apply": _apply}
    return {name: on_outcome(act) for name, act in acts.items()}


def plots_of(outcome: Outcome) -> list[Plot]:
    return ReportContents.of(outcome.result, outcome.data and outcome.data.table.head, None).plots()


def _report(outcome: Outcome, request: Request, context: Context) -> None:
    write_outputs(outcome, Outputs(report=context.file("html")))


def _results(outcome: Outcome, request: Request, context: Context) -> None:
    write_outputs(outcome, Outputs(out=context.file(request["format"])))


def _model(outcome: Outcome, request: Request, context: Context) -> None:
    write_outputs(outcome, Outputs(save=context.file("steadfit")))


def _plot(outcome: Outcome, request: Request, context: Context) -> None:
    path = context.file(request["format"])
    (plot,) = (plot for plot in plots_of(outcome) if plot.name == request["name"])
    path.write_bytes(render_plot(plot, request["format"]))


def _apply(outcome: Outcome, request: Request, context: Context) -> dict[str, Any] | None:
    """Apply the model as `steadfit predict` does. Given a format, write every row as a file."""
    upload, texts = context.open(request["other"]), {"inverse": bool(request.get("inverse"))}
    data = upload.data()
    frame, prediction = data.table.head, Prediction(outcome.model, data, texts)
    if "format" in request:
        write_results(context.file(request["format"]), data, prediction)
        return None
    results = prediction(frame).head(_SHOWN_ROWS)
    rounded = results.map(lambda cell: float(f"{cell:.6g}") if isinstance(cell, float) else cell)
    own = frame.head(_SHOWN_ROWS)
    # Many columns would push the results out of sight.
    first = own.shape[1] if own.shape[1] <= _LEADING_COLUMNS else 0
    pieces = [own, rounded] if first else [rounded, own]
    script = upload.script(["predict", _MODEL_FILE], [], texts, outcome.model.row_dependence)
    method = "invert_table" if texts["inverse"] else "predict_table"
    script.add(f"print(load({_MODEL_FILE!r}).{method}(table))", "load")
    return {
        "summary": summary_view(prediction.summary()),
        "rows": rows_view(pd.concat(pieces, axis=1), own),
        "results": [first, first + results.shape[1]],
        "n_rows": len(frame),
        "script": script.view(),
    }
