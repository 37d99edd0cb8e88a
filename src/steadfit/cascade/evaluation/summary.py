"""What a cascade says of itself: plain data, and the sections that display it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from steadfit.cascade.evaluation.held_out import Scorecard
from steadfit.cascade.settings import CascadeSettings
from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Section, Summary

_SCORES = {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "mse": "MSE", "mape": "MAPE", "theil": "Theil"}
_SHOWN_SHARE, _SHOWN_COLUMNS = 0.005, 8


def account_of(
    card: Scorecard, importance: Mapping[str, float], settings: CascadeSettings
) -> dict[str, Any]:
    """The part of the summary that is settled by the fit, and saved with it."""
    trained, offsets, scale = card.trained, card.offsets, card.target.scale
    baselines = {"mean": card.scores(card.mean)}
    if card.naive:
        period, forecast = card.naive
        baselines["seasonal_naive"] = {**card.scores(forecast), "period": period}
    if offsets.base:
        baselines["base"] = card.scores(card.offset)
    nodes = [
        {
            "name": node.name,
            "weight": node.weight,
            "rmse": scale * math.sqrt(node.loss),
            "similarity": node.similarity,
            "status": node.status,
        }
        for node in sorted(trained.nodes, key=lambda n: (n.status != "kept", -n.weight, n.loss))
    ]
    return {
        "model": "cascade",
        "target": card.data.target,
        "n_rows": len(card.data.y),
        "columns": card.encoding.names,
        "recipe": settings.recipe,
        "effort": settings.effort if settings.recipe == "default" else None,
        "validation": card.data.validation,
        "time": card.data.time,
        "trend": offsets.trend.name if offsets.trend else None,
        "scores": card.scores(card.predicted),
        "baselines": baselines,
        "n_hidden_layers": trained.n_hidden_layers,
        "layers": _layers(card),
        "nodes": nodes,
        "importance": dict(importance),
    }


def _layers(card: Scorecard) -> list[dict[str, Any]]:
    """The error after each step, and the share of the one before that the step removed."""
    steps = [("mean", card.mean, True)]
    if card.offsets.values:
        steps.append(("base" if card.offsets.base else "trend", card.offset, True))
    steps += [(s.name, card.offset + s.predicted, s.kept) for s in card.trained.steps]
    layers: list[dict[str, Any]] = []
    for name, predicted, kept in steps:
        rmse = card.scores(predicted)["rmse"]
        gain = 1 - rmse / layers[-1]["rmse"] if layers and layers[-1]["rmse"] else math.nan
        layers.append({"name": name, "rmse": rmse, "gain": gain, "kept": kept})
    return layers


def summarise(account: Mapping[str, Any], base: Any, findings: Iterable[Finding]) -> Summary:
    """`base` is the fitted regressor under the cascade, if there is one."""
    data, sections = dict(account), [_overview(account), _scores(account)]
    if base is not None:
        data["base"], shown = _base(account, base)
        data |= {key: data["base"][key] for key in ("params", "stderr") if key in data["base"]}
        sections += shown
    if account["recipe"] != "linear":
        sections += [_layer_grid(account), _node_grid(account)]
    sections += _importance(account, base is not None)
    title = f"{_kind(account).capitalize()} for {account['target']}"
    return Summary(title, findings, data, sections)


def _kind(account: Mapping[str, Any]) -> str:
    return "linear model" if account["recipe"] == "linear" else "cascade"


def _overview(account: Mapping[str, Any]) -> Section:
    facts = {
        "rows": account["n_rows"],
        "columns": len(account["columns"]),
        **({"effort": account["effort"]} if account["effort"] else {"recipe": account["recipe"]}),
        "hidden layers": account["n_hidden_layers"],
        **({"trend": account["trend"]} if account["trend"] else {}),
    }
    return Facts("", facts)


def _scores(account: Mapping[str, Any]) -> Section:
    names = {"mean": "plain mean", "seasonal_naive": "seasonal naive", "base": "base alone"}
    models = {_kind(account): account["scores"]}
    models |= {names[key]: scores for key, scores in reversed(account["baselines"].items())}
    rows = [
        [name, *(_percent(own[key]) if key == "mape" else own[key] for key in _SCORES)]
        for name, own in models.items()
    ]
    return Grid(f"Held-out error ({account['validation']})", ["", *_SCORES.values()], rows)


def _base(account: Mapping[str, Any], base: Any) -> tuple[dict[str, Any], list[Section]]:
    alone, together = account["baselines"]["base"]["rmse"], account["scores"]["rmse"]
    data: dict[str, Any] = {
        "name": str(getattr(base, "formula", None) or type(base).__name__),
        "gain": 1 - together / alone if alone else 0.0,
    }
    added = f"{data['gain']:.1%} less error" if data["gain"] > 0 else "nothing"
    sections: list[Section] = [Facts("Base", {"model": data["name"], "the trees add": added})]
    if isinstance(params := getattr(base, "params_", None), Mapping):
        errors = getattr(base, "stderr_", {})
        data |= {"params": params, "stderr": errors}
        rows = [
            [name, Estimate(value, errors.get(name, math.nan))] for name, value in params.items()
        ]
        sections.append(Grid("", ["parameter", "value"], rows))
    return data, sections


def _layer_grid(account: Mapping[str, Any]) -> Section:
    rows = [
        [layer["name"], layer["rmse"], _percent(layer["gain"]), "" if layer["kept"] else "not kept"]
        for layer in account["layers"][1:]
    ]
    return Grid("Layers", ["", "RMSE", "error removed", ""], rows)


def _node_grid(account: Mapping[str, Any]) -> Section:
    keys = ("weight", "rmse", "similarity")
    rows = [
        [node["name"], *(_known(node[key]) for key in keys), node["status"]]
        for node in account["nodes"]
    ]
    return Grid("Input nodes", ["", "weight", "RMSE", "similarity", ""], rows, screen_rows=8)


def _importance(account: Mapping[str, Any], of_remainder: bool) -> list[Section]:
    title = "Columns that explain what the base leaves over" if of_remainder else "Importance"
    shares = account["importance"]
    top = {
        name: f"{share:.0%}"
        for name, share in list(shares.items())[:_SHOWN_COLUMNS]
        if share >= _SHOWN_SHARE
    }
    rows = [[name, _percent(share)] for name, share in shares.items()]
    whole = Grid("Importance of each column", ["column", "share"], rows, screen_rows=0)
    return [Facts(title, top), whole] if top else []


def _known(value: float) -> Cell:
    return None if math.isnan(value) else value


def _percent(share: float) -> Cell:
    return None if math.isnan(share) else f"{round(share, 3) + 0.0:.1%}"
