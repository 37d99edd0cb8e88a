"""The lane for work that takes a while: predicting a column, clustering, and finding formulas."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import steadfit
from steadfit.app.actions.context import Context
from steadfit.app.actions.formula_settings import ChosenRows
from steadfit.app.actions.outcomes import Outcome, Request, outcome_actions
from steadfit.app.actions.scripts import Script, call, flags, given
from steadfit.app.actions.sources import Upload
from steadfit.app.actions.wording import summary_view
from steadfit.cli.data import Data
from steadfit.cli.options import ColumnChoice
from steadfit.core.data.cells import kind_of
from steadfit.core.errors import SteadfitError
from steadfit.core.progress import task
from steadfit.report import rendering

_SUGGESTIONS, _SEARCH_SECONDS = 8, 10


@dataclass(frozen=True)
class Training:
    """One of the package's estimators with its keywords, and the command that runs the same."""

    estimator: str
    settings: dict[str, Any]
    target: str | None
    dropped: list[str]
    command: str
    words: list[str]

    def fit(self, data: Data) -> Any:
        table = data.chosen(ColumnChoice(drop=self.dropped))
        return getattr(steadfit, self.estimator)(**self.settings).fit(table, self.target)

    def script(self, upload: Upload) -> Script:
        script = upload.script([self.command], [*self.words, *flags({"drop": self.dropped})])
        if self.dropped:
            script.add(call("table = table.drop", [], {"columns": self.dropped}))
        script.add(call(f"model = {self.estimator}", [], self.settings), self.estimator)
        script.add(call("model.fit", ["table", *[repr(self.target)] * bool(self.target)], {}))
        script.add("print(model.summary())")
        return script


def _cascade(asked: Mapping[str, Any], data: Data) -> Training:
    from steadfit.cascade.data.classes import holds_classes  # only a cascade loads the boosters

    target = data.column(asked["target"], "to predict")
    column = data.table.head[target]
    told = bool(asked.get("classify")) or kind_of(column) == "boolean"
    classify = told or holds_classes(column)
    settings = given(asked, "effort", "group", "time", *["loss"] * (not classify))
    needed = [target, settings.get("group"), settings.get("time")]
    dropped = [name for name in asked["dropped"] if name not in needed]
    words = flags({"y": target, **settings}) + ["--classify"] * told
    estimator = "CascadeClassifier" if classify else "CascadeRegressor"
    return Training(estimator, settings, target, dropped, "cascade", words)


def _mixture(asked: Mapping[str, Any], data: Data) -> Training:
    count = str(asked.get("n_clusters", "")).strip()
    if count and not count.isdecimal():
        raise SteadfitError("Give a whole number for `n_clusters=`, or leave it empty.")
    settings = {"n_clusters": int(count)} if count else {}
    words = ["--family", "auto", *flags(settings)]
    return Training("Mixture", settings, None, asked["dropped"], "cluster", words)


def _training(request: Request, data: Data) -> Training:
    return {"predict": _cascade, "cluster": _mixture}[request["job"]](request["settings"], data)


def _fitted(request: Request, context: Context) -> Outcome:
    """The model is kept in a file, which outlasts this process if a later job is cancelled."""
    data = context.open(request["source"]).data()
    asked = json.dumps([request[name] for name in ("job", "source", "settings")])
    saved = context.shelf.folder / f"model-{hashlib.sha256(asked.encode()).hexdigest()}"
    if not saved.exists():
        _training(request, data).fit(data).save(saved)
    model = steadfit.load(saved)
    return Outcome(model, data, model.summary())


def train(request: Request, context: Context) -> dict[str, Any]:
    outcome = _fitted(request, context)
    with task("Drawing"):
        plots = [
            {
                **{name: getattr(plot, name) for name in ("name", "title", "caption", "is_wide")},
                "svg": rendering.svg(plot).decode(),
            }
            for plot in outcome.plots()
        ]
    script = _training(request, outcome.data).script(context.open(request["source"]))
    return {"summary": summary_view(outcome.summary), "plots": plots, "script": script.view()}


def suggest(request: Request, context: Context) -> dict[str, Any]:
    asked = request["settings"]
    rows = ChosenRows.of(context.open(request["source"]), asked)
    frame = rows.data.table.head
    y = frame.columns[-1] if rows.wide else asked["y"]
    found = steadfit.discover(frame, y, columns=[asked["x"]], time_limit=_SEARCH_SECONDS)
    best = found.table[["formula", "name", "verdict"]].head(_SUGGESTIONS).fillna("")
    findings = summary_view(found.summary())["findings"]
    own = {finding.code for finding in found.best.findings_}  # the fit will show those itself
    return {
        "formulas": best.to_dict("records"),
        "findings": [finding for finding in findings if finding["code"] not in own],
    }


ACTIONS = {"train": train, "suggest": suggest, **outcome_actions(_fitted)}
