"""What can be done with any fitted model: its files, and applying it to another table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadfit.app.actions.context import Context
from steadfit.app.actions.excerpts import rows_view
from steadfit.app.actions.wording import summary_view
from steadfit.cli.applying import Prediction
from steadfit.cli.data import Data
from steadfit.cli.flags import finding_in_flags
from steadfit.cli.options import Output
from steadfit.cli.results import keep, write_results
from steadfit.core.summary import Summary
from steadfit.report import write_page
from steadfit.report.contents import Subject
from steadfit.report.drawing import Plot
from steadfit.report.paper.figure import rendered

_SHOWN_ROWS, _LEADING_COLUMNS = 100, 2
_MODEL_FILE = "model.steadfit"


@dataclass(frozen=True)
class Outcome:
    """A model, the rows that it was fitted to, and its summary with any rows left out."""

    model: Any
    data: Data
    summary: Summary

    def plots(self) -> list[Plot]:
        return Subject.of(self.model, self.data.table.head, None).plots()


Request = Mapping[str, Any]
Action = Callable[[Request, Context], dict[str, Any]]


def outcome_actions(fitted: Callable[[Request, Context], Outcome]) -> dict[str, Action]:
    """The actions on whatever model `fitted` gives for a request."""

    def on_outcome(act: Callable[[Outcome, Request, Context], Any]) -> Action:
        return lambda request, context: act(fitted(request, context), request, context) or {}

    acts = {"report": _report, "results": _results, "model": _model, "plot": _plot, "apply": _apply}
    return {name: on_outcome(act) for name, act in acts.items()}


def _report(outcome: Outcome, request: Request, context: Context) -> None:
    summary = outcome.summary.reworded(finding_in_flags)
    write_page(context.file("html"), outcome.model, outcome.data.table.head, summary)


def _results(outcome: Outcome, request: Request, context: Context) -> None:
    keep(outcome.model, outcome.data, Output(out=context.file(request["format"])))


def _model(outcome: Outcome, request: Request, context: Context) -> None:
    keep(outcome.model, outcome.data, Output(save=context.file("steadfit")))


def _plot(outcome: Outcome, request: Request, context: Context) -> None:
    path = context.file(request["format"])
    (plot,) = (plot for plot in outcome.plots() if plot.name == request["name"])
    path.write_bytes(rendered(plot, request["format"]))


def _apply(outcome: Outcome, request: Request, context: Context) -> dict[str, Any] | None:
    """As `steadfit predict` does with the saved model. With a format, it writes every row."""
    upload, inverse = context.open(request["other"]), bool(request.get("inverse"))
    if not inverse:  # saving teaches the model which rows are unfamiliar
        _model(outcome, request, context)
        context.file("steadfit").unlink()
    data = upload.data()
    frame = data.table.head
    prediction = Prediction(outcome.model, list(frame.columns), None, inverse)
    if "format" in request:
        write_results(context.file(request["format"]), data, prediction)
        return None
    results = prediction(frame).head(_SHOWN_ROWS)
    rounded = results.map(lambda cell: float(f"{cell:.6g}") if isinstance(cell, float) else cell)
    own = frame.head(_SHOWN_ROWS)
    # Many columns would push the results out of sight.
    first = own.shape[1] if own.shape[1] <= _LEADING_COLUMNS else 0
    pieces = [own, rounded] if first else [rounded, own]
    script = upload.script(["predict", _MODEL_FILE], ["--inverse"] * inverse)
    method = "invert_table" if inverse else "predict_table"
    script.add(f"print(load({_MODEL_FILE!r}).{method}(table))", "load")
    return {
        "summary": summary_view(prediction.summary(data, [])),
        "rows": rows_view(pd.concat(pieces, axis=1), own),
        "results": [first, first + results.shape[1]],
        "n_rows": len(frame),
        "script": script.view(),
    }
