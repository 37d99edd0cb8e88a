"""A cascade's summary: the record of plain data that is saved, and the sections that show it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steadfit.cascade.data.ties import merge_tied
from steadfit.cascade.evaluation.decisions import confusion_record
from steadfit.cascade.evaluation.out_of_fold import GroundTruth, OutOfFold
from steadfit.cascade.settings import CascadeSettings
from steadfit.core.data.cells import label
from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary
from steadfit.core.text import counted, number, quoted

#: Each score's key and its name, in the order in which they are shown.
SCORES = {
    "deviance": "deviance",
    "log_rmse": "RMSE of logs",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "mse": "MSE",
    "mape": "MAPE",
    "theil": "Theil",
    "cost": "cost",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "auc": "AUC",
    "brier": "Brier",
}
_BASELINES = {"seasonal_naive": "seasonal-naive forecast", "base": "base alone"}
_PERCENTAGES = ("mape", "accuracy", "balanced_accuracy")
_SHOWN_SHARE, _SHOWN_COLUMNS = 0.005, 8
# After its first step a horizon is shown in so many stretches, and no page shows more series.
_STRETCHES, _SERIES = 3, 400


def fit_record(
    oof: OutOfFold, importance: Mapping[str, float], settings: CascadeSettings
) -> dict[str, Any]:
    """Return the fit's record: the scores, layers, nodes and importances that a summary shows."""
    trained, offsets, objective, truth = oof.trained, oof.offsets, oof.objective, oof.truth
    baselines = {"mean": truth.scores(oof.constant)}
    if oof.naive:
        period, forecast = oof.naive
        baselines["seasonal_naive"] = {**truth.scores(forecast), "period": period}
    if offsets.base:
        baselines["base"] = truth.scores(oof.problem.offset)
    # The nodes learn rates, count each row by its exposure, and know of no growth or recency.
    factor = 1.0
    if truth.exposures is not None or (oof.data.time and oof.data.classes is None):
        loss = float(np.average(oof.errors**2, weights=oof.weights))
        factor = truth.error(oof.predicted) / objective.to_measure(loss or 1.0)
    nodes = [
        {
            "name": node.name,
            "weight": node.weight,
            objective.key: factor * objective.to_measure(node.loss),
            "similarity": node.similarity,
            "status": node.status,
        }
        for node in sorted(trained.nodes, key=lambda n: (n.status != "kept", -n.weight, n.loss))
    ]
    steps = [("mean", oof.constant, True)]
    if offsets.values:
        steps.append(("base" if offsets.base else "trend", oof.problem.offset, True))
    steps += [(step.name, oof.problem.total(step.predicted), step.kept) for step in trained.steps]
    classes = None if oof.data.classes is None else list(map(label, oof.data.classes))
    return {
        "model": "classifier" if classes else "cascade",
        "target": oof.data.target,
        "n_rows": len(oof.data.y),
        "columns": oof.encoding.names,
        "recipe": settings.recipe,
        "effort": settings.effort if settings.recipe == "default" else None,
        "loss": objective.name,
        "measure": objective.key,
        "exposure": oof.data.exposure,
        "monotone": oof.data.monotone,
        "validation": oof.data.validation,
        "time": oof.data.time,
        "trend": offsets.trend.name if offsets.trend else None,
        "scores": truth.scores(oof.predicted),
        "baselines": baselines,
        "n_hidden_layers": trained.n_hidden_layers,
        "layers": _error_by_layer(truth, steps),
        "nodes": nodes,
        "importance": dict(importance),
        **(confusion_record(classes, truth, oof.predicted) if classes else {}),
    }


def _error_by_layer(
    truth: GroundTruth, steps: list[tuple[str, np.ndarray, bool]]
) -> list[dict[str, Any]]:
    """Return the error after each layer, and the share of the earlier error that it removed."""
    layers, before = [], 0.0
    for name, predicted, kept in steps:
        error = truth.error(predicted)
        gain, before = 1 - error / before if before else math.nan, error
        layers.append({"name": name, truth.objective.key: error, "gain": gain, "kept": kept})
    return layers


def compact_record(
    record: Mapping[str, Any], truth: GroundTruth, predicted: Mapping[str, np.ndarray], n_trees: int
) -> dict[str, Any]:
    """Return the distilled model's summary data: the cascade's, rescored on one held-out fold."""
    key, scores = truth.objective.key, {name: truth.scores(own) for name, own in predicted.items()}
    ours, theirs = scores["compact"][key], scores["cascade"][key]
    classes = record.get("classes")
    steps = [(name, predicted[name], True) for name in ("mean", "compact")]
    return {
        **record,
        "validation": f"{len(truth.actual):,} rows that neither model saw",
        "scores": scores.pop("compact"),
        "baselines": dict(reversed(scores.items())),
        "n_hidden_layers": 0,
        "layers": _error_by_layer(truth, steps),
        "nodes": [],
        "compact": {"n_trees": n_trees, "given_up": ours / theirs - 1 if theirs else math.nan},
        **(confusion_record(classes, truth, predicted["compact"]) if classes else {}),
    }


def joined_records(records: Sequence[dict[str, Any]]) -> tuple[int, dict[str, Any]]:
    """Return the headline's case number and record, from each case's compact record."""
    cases = [
        case | {key: own[key] for key in ("validation", "scores")}
        for case, own in zip(records[0].get("cases", ()), records, strict=False)
    ]
    main = next((k for k, case in enumerate(cases) if case["rows"] == records[0]["new_rows"]), 0)
    n_trees = sum(own["compact"]["n_trees"] for own in records)
    compact = records[main]["compact"] | {"n_trees": n_trees}
    return main, records[main] | {"cases": cases, "compact": compact}


def measure_of(record: Mapping[str, Any]) -> str:
    """Return the key of the fit's main score, such as "mae". Old saved models default to RMSE."""
    return str(record.get("measure", "rmse"))


def summarise(record: Mapping[str, Any], base: Any, findings: Iterable[Finding]) -> Summary:
    """Return the summary of a fit's record. `base` is the user's fitted base model, or None."""
    data, sections = dict(record), [_overview(record), _score_section(record)]
    if base is not None:
        data["base"], shown = _base_sections(record, base)
        data |= {key: data["base"][key] for key in ("params", "stderr") if key in data["base"]}
        sections += shown
    # A compact model keeps its teacher's record, but has not made those forecasts.
    if tests := "compact" not in record and record.get("forecast"):
        sections += _forecast_grids(tests)
    if "classes" in record:
        sections.append(_class_grid(record))
    if "lift" in record:
        sections.append(_lift_grid(record["lift"]))
    if record["recipe"] != "linear" and "compact" not in record:
        sections += [_layer_grid(record), _node_grid(record)]
    if uses_cascade(record):
        sections += _importance_sections(record, base is not None)
    title = f"{_model_name(record).capitalize()} for {record['target']}"
    answer = _forecast_answer(record) if tests else _answer(record) + _horizon_in_words(record)
    return Summary(title, findings, data, sections, answer)


def uses_cascade(record: Mapping[str, Any]) -> bool:
    """Return whether the cascade, whose importances these are, gives the answers alone."""
    return "compact" in record or "forecast" not in record


def naive_name(tests: Mapping[str, Any]) -> str:
    """Return what the seasonal-naive forecast repeats, such as "last 12 months"."""
    period, step = tests["period"], tests["step"]
    return "last " + (counted(period, step) if period > 1 else "value")


def _forecast_answer(record: Mapping[str, Any]) -> str:
    tests, key = record["forecast"], _plain_measure(record)
    ours, naive = record["scores"][key], record["baselines"]["seasonal_naive"][key]
    wins = [own["mae"] < own["naive_mae"] for own in tests["by_series"]]
    return (
        f"Forecasts {record['target']} up to {counted(tests['reach'], tests['step'])} ahead with a "
        f"typical error of {_rough(ours, key)} ({SCORES[key]}); repeating the {naive_name(tests)} "
        f"is off by {_rough(naive, key)}."
        + f" It beats that for {sum(wins):,} of {len(wins):,} series."
        * (len(wins) > 1)
    )


def _forecast_grids(tests: Mapping[str, Any]) -> list[Section]:
    """Return the mean errors in some stretches of the horizon, and in each series."""
    columns = ["forecast", naive_name(tests), "ratio"]
    first, *rest = tests["by_horizon"]
    stretches = [[first], *filter(len, np.array_split(rest, _STRETCHES))]
    rows = [[_steps_ahead(own), *_mean_errors(own)] for own in stretches]
    grids: list[Section] = [Grid("Mean error by horizon", [f"{tests['step']}s", *columns], rows)]
    if len(series := sorted(tests["by_series"], key=lambda own: -own["size"])) > 1:
        rows = [[own["name"], *_mean_errors([own])] for own in series[:_SERIES]]
        title, more = "Mean error by series, the largest first", len(series) - len(rows)
        grids.append(Grid(title, ["", *columns], rows, screen_rows=6, more_rows=more))
    return grids


def _mean_errors(parts: Any) -> list[Cell]:
    counts = [own["count"] for own in parts]
    ours, naive = np.average([[own["mae"], own["naive_mae"]] for own in parts], 0, counts).tolist()
    return [float(f"{ours:.3g}"), float(f"{naive:.3g}"), f"{ours / naive:.2f}" if naive else None]


def _steps_ahead(stretch: Any) -> str:
    return " to ".join(dict.fromkeys(str(stretch[end]["ahead"]) for end in (0, -1)))


def _plain_measure(record: Mapping[str, Any]) -> str:
    """Return the key of the main score, or the RMSE's in place of a deviance."""
    return "rmse" if measure_of(record) == "deviance" else measure_of(record)


def _answer(record: Mapping[str, Any]) -> str:
    """Return the sentence that opens the summary: how good the predictions are, in plain words."""
    rows = record.get("new_rows", "new rows")
    others = {own["rows"]: own["scores"] for own in record.get("cases", ()) if own["rows"] != rows}
    if "classes" in record:
        beside = {name: _of_a_hundred(own["accuracy"]) for name, own in others.items()}
        return _cost_in_words(record) + _class_answer(record, rows) + _beside("right for", beside)
    key = _plain_measure(record)
    names = {"mean": constant_name(record.get("loss")), **_BASELINES}
    rivals = {names[name]: own[key] for name, own in record["baselines"].items() if name in names}
    answer = error_in_words(record["target"], record["scores"][key], rivals, key, rows)
    return answer + _beside("off by", {name: _rough(own[key], key) for name, own in others.items()})


def _horizon_in_words(record: Mapping[str, Any]) -> str:
    if not (horizon := record.get("horizon")):
        return ""
    change = horizon["growth"] - 1
    grown = f", and includes {change:.0%} for growth" * (change > 0.005)
    grown += f", and allows {-change:.0%} for decline" * (change < -0.005)
    return f" The score for later dates reaches to {horizon['column']} {horizon['until']}{grown}."


def _beside(verb: str, figures: Mapping[str, str]) -> str:
    """Return a sentence that gives the figure for each other kind of row, if there is any."""
    parts = [f"{rows} it is {verb} {figure}" for rows, figure in figures.items()]
    return f" For {', and for '.join(parts)}." if parts else ""


def _class_answer(record: Mapping[str, Any], rows: str) -> str:
    shares = np.array(record["confusion"]) / np.sum(record["confusion"])
    right, actual = shares.trace(), shares.sum(axis=1)
    commonest = quoted(record["classes"][actual.argmax()])
    if np.count_nonzero(actual) == 1:
        return f"It could not be tested, as every held-out row is {commonest}."
    rows = rows if rows == "new rows" else f"rows of {rows}"
    rival = f"; always saying {commonest} is right for {_of_a_hundred(actual.max())}"
    return f"Right for {_of_a_hundred(right)} of 100 {rows}{'' if record.get('costs') else rival}."


def _cost_in_words(record: Mapping[str, Any]) -> str:
    if not record.get("costs"):
        return ""
    ours, plain = record["scores"]["cost"], record["baselines"]["mean"]["cost"]
    return (
        f"Its misses cost {number(ours, 3)} a row on average, against {number(plain, 3)} for the "
        "cheapest answer that ignores the columns. "
    )


def _of_a_hundred(share: float) -> str:
    """Format a share as a count out of 100, capped at "at least 99" so as not to promise 100."""
    return f"{100 * share:.0f}" if share < 0.99 else "at least 99"


def error_in_words(
    target: str,
    error: float,
    rivals: Mapping[str, float],
    key: str = "rmse",
    rows: str = "new rows",
) -> str:
    """Return a sentence that compares a model's error, the score `key`, with its baselines'."""
    others = ", and ".join(
        f"the {name} is off by {_rough(own, key)}" for name, own in rivals.items()
    )
    size = f"{_rough(error, key)} ({SCORES[key]})"
    return f"Predicts {target} with a typical error of {size} for {rows}; {others}."


def _rough(error: float, key: str) -> str:
    """Format an error to two digits, and one of logarithms as a percentage."""
    of_logs = key == "log_rmse"
    return number(float(f"{100 * np.expm1(error) if of_logs else error:.2g}"), 3) + "%" * of_logs


def _model_name(record: Mapping[str, Any]) -> str:
    if "compact" in record:
        return "compact model"
    return "linear model" if record["recipe"] == "linear" else "cascade"


def _overview(record: Mapping[str, Any]) -> Section:
    facts = {
        "rows": record["n_rows"],
        "columns": len(record["columns"]),
        **({"effort": record["effort"]} if record["effort"] else {"recipe": record["recipe"]}),
    }
    compact, ways = record.get("compact"), record.get("monotone", {})
    where_they_apply = {
        "classes": len(record.get("classes", ())),
        "loss": record.get("loss") not in (None, "squared", "log") and record["loss"],
        "exposure": record.get("exposure"),
        "rises with": ", ".join(name for name, way in ways.items() if way > 0),
        "falls with": ", ".join(name for name, way in ways.items() if way < 0),
        "hidden layers": record["n_hidden_layers"],
        "trend": record["trend"],
        "tested on": record["validation"],
        **{SCORES[key]: round(record["scores"].get(key) or 0, 3) for key in ("r2", "auc")},
        "trees": compact and compact["n_trees"],
        "error above the cascade's": compact and _percent(compact["given_up"]),
    }
    return Facts("", facts | {name: fact for name, fact in where_they_apply.items() if fact})


def constant_name(loss: str | None) -> str:
    """Return what the baseline that ignores every column is called under this loss."""
    return {"absolute": "plain median", "log": "class shares"}.get(loss or "", "plain mean")


def _score_section(record: Mapping[str, Any]) -> Section:
    names = {"mean": constant_name(record.get("loss")), **_BASELINES, "cascade": "its cascade"}
    models = {_model_name(record): record["scores"]}
    for own in record.get("cases", ()):
        models |= {} if own["rows"] == record["new_rows"] else {f"for {own['rows']}": own["scores"]}
    models |= {names[key]: scores for key, scores in reversed(record["baselines"].items())}
    return replace(score_grid(f"Held-out error ({record['validation']})", models), workings=True)


def score_grid(title: str, models: Mapping[str, Mapping[str, Any]]) -> Grid:
    """Return a table with a row for each model, of the scores that all of them have."""
    keys = [key for key in SCORES if all(key in own for own in models.values())]
    rows = [
        [name, *(_percent(own[key]) if key in _PERCENTAGES else own[key] for key in keys)]
        for name, own in models.items()
    ]
    return Grid(title, ["", *(SCORES[key] for key in keys)], rows)


def _class_grid(record: Mapping[str, Any]) -> Section:
    table = np.array(record["confusion"])
    with np.errstate(invalid="ignore"):
        found, right = (table.diagonal() / table.sum(axis=axis) for axis in (1, 0))
    rows = [
        [name, int(table[k].sum()), _percent(found[k]), _percent(right[k])]
        for k, name in enumerate(record["classes"])
    ]
    return Grid("Classes", ["", "rows", "found (recall)", "right when predicted (precision)"], rows)


def _lift_grid(lift: Mapping[str, Any]) -> Section:
    name = quoted(lift["class"])
    rows = [
        [
            f"{row['top']:.0%}",
            _percent(row["precision"]),
            _percent(row["recall"]),
            round(row["lift"], 2),
        ]
        for row in lift["rows"]
    ]
    columns = ["the likeliest rows", f"that are {name}", f"of all {name} found", "lift"]
    return Grid(f"Lift: finding {name} among held-out rows", columns, rows, screen_rows=0)


def _base_sections(record: Mapping[str, Any], base: Any) -> tuple[dict[str, Any], list[Section]]:
    """Return summary data and sections on the base model: its parameters, and the trees' gain."""
    key = measure_of(record)
    alone, together = record["baselines"]["base"][key], record["scores"][key]
    name = str(getattr(base, "fitted_settings_", {}).get("formula") or type(base).__name__)
    data: dict[str, Any] = {"name": name, "gain": 1 - together / alone if alone else 0.0}
    added = f"{data['gain']:.1%} less error" if data["gain"] > 0 else "nothing"
    sections: list[Section] = [Facts("Base", {"model": name, "the trees add": added})]
    if isinstance(params := getattr(base, "params_", None), Mapping):
        errors = getattr(base, "stderr_", {})
        data |= {"params": params, "stderr": errors}
        rows = [[p, Estimate(value, errors.get(p, math.nan))] for p, value in params.items()]
        sections.append(Grid("", ["parameter", "value"], rows))
    return data, sections


def _layer_grid(record: Mapping[str, Any]) -> Section:
    key = measure_of(record)
    rows = [
        [layer["name"], layer[key], _percent(layer["gain"]), "" if layer["kept"] else "not kept"]
        for layer in record["layers"][1:]
    ]
    return Grid("Layers", ["", SCORES[key], "error removed", ""], rows, workings=True)


def _node_grid(record: Mapping[str, Any]) -> Section:
    keys = ("weight", measure_of(record), "similarity")
    rows = [
        [node["name"], *(None if math.isnan(node[k]) else node[k] for k in keys), node["status"]]
        for node in record["nodes"]
    ]
    columns = ["", "weight", SCORES[keys[1]], "similarity", ""]
    return Grid("Input nodes", columns, rows, screen_rows=8, workings=True)


def _importance_sections(record: Mapping[str, Any], of_remainder: bool) -> list[Section]:
    title = "Columns that explain what the base leaves over" if of_remainder else "Importance"
    tied = record.get("tied", ())
    shares = merge_tied(record["importance"], tied)
    top = {
        name: f"{share:.0%}"
        for name, share in list(shares.items())[:_SHOWN_COLUMNS]
        if share >= _SHOWN_SHARE
    }
    rows = [[name, _percent(share)] for name, share in shares.items()]
    whole = Grid("Importance of each column", ["column", "share"], rows, workings=True)
    groups = {f"tied to {first}": ", ".join(others) for first, *others in tied}
    named = [Facts("Columns that determine one another, and share one importance", groups)]
    return [Facts(title, top, plotted=True), *(named if tied else ()), whole] if top else []


def _percent(share: float | None) -> Cell:
    return None if share is None or math.isnan(share) else f"{round(share, 3) + 0.0:.1%}"
