"""How often `discover` finds a law's true form, beside pyoperon.

    python benchmarks/discover.py steadfit|pyoperon [NAME ...]   measure, and add to the stored rows
    python benchmarks/discover.py report                         print the tables

A run takes up where the last one stopped, and ends after --minutes.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from discover_laws import LAWS, Law

from steadfit import FormulaRegressor, SteadfitError, discover
from steadfit.core.compute.threads import thread_count
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.expression import evaluate

SECONDS = 10
#: A formula holds the law if some values of its parameters miss exact rows by less than this share.
EXACT = 1e-7
_NUMBER = re.compile(r"(?<![\w.])\d+\.\d+(?:e[-+]?\d+)?")

Formula = tuple[str, dict[str, float]]


def by_steadfit(table: pd.DataFrame, seconds: float) -> tuple[list[Formula], str]:
    found = discover(table, "y", time_limit=seconds).table
    return list(zip(found["formula"], found["params"], strict=True)), found["name"][0]


def by_pyoperon(table: pd.DataFrame, seconds: float) -> tuple[list[Formula], str]:
    """Return pyoperon's Pareto front, ranked by its own description length.

    It is handed columns of about unit size, and the noise's size, as it is not free of units.
    """
    from pyoperon.sklearn import SymbolicRegressor

    scales = np.sqrt((table**2).mean())
    X, y = (table / scales).drop(columns="y"), table["y"] / scales["y"]
    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,exp,log,sqrt,square,sin,cos,tanh,pow,constant,variable",
        objectives=["r2", "length"],
        optimizer_iterations=10,
        max_length=30,
        generations=10**6,
        max_evaluations=10**12,
        max_time=int(seconds),
        uncertainty=[0.01 * float(y.std())],
        n_threads=thread_count(None),
        random_state=0,
    ).fit(np.array(X, np.float32, order="F"), np.array(y, np.float32))
    front = sorted(model.pareto_front_, key=lambda one: one["minimum_description_length"])
    texts = [model.get_model_string(one["tree"], 12, list(X.columns)) for one in front[:5]]
    return [_with_parameters(text, scales) for text in texts], ""


def _with_parameters(text: str, scales: pd.Series) -> Formula:
    values: dict[str, float] = {}

    def named(number: re.Match[str]) -> str:
        values[name := f"p_{len(values)}"] = float(number[0])
        return name

    def in_units(word: re.Match[str]) -> str:
        return f"({word[0]}/{float(scales[word[0]])!r})" if word[0] in scales else word[0]

    right = re.sub(r"[A-Za-z]\w*", in_units, _NUMBER.sub(named, text))
    return f"y = {float(scales['y'])!r}*({right})", values


def predicted(formula: Formula, rows: pd.DataFrame) -> np.ndarray:
    right = parse_equation(formula[0], rows).right
    return evaluate(right, formula[1], {name: rows[name].to_numpy() for name in rows})


def holds_the_law(formula: Formula, law: Law) -> bool:
    """Return whether the formula can fit exact rows, in the data's range and beyond it."""
    exact, (text, start) = law.exact(), formula
    seen = law.tables()[0].drop(columns="y")
    inside = exact[(exact[seen.columns] <= seen.max()).all(axis=1)]
    try:
        for rows in inside, exact:
            start = FormulaRegressor(text, start=start, search=False).fit(rows).params_
    except SteadfitError:
        return False
    residuals = predicted((text, start), exact) - exact["y"]
    return bool(np.linalg.norm(residuals) < EXACT * np.linalg.norm(exact["y"]))


def measure(tool: str, law: Law) -> dict[str, object]:
    table, began = law.tables()[0], time.perf_counter()
    formulas, name = {"steadfit": by_steadfit, "pyoperon": by_pyoperon}[tool](table, SECONDS)
    seconds = time.perf_counter() - began
    return {
        "tool": tool,
        "law": law.name,
        "seconds": seconds,
        "formulas": formulas[:5],
        "name": name,
    }


def judged(row: dict) -> dict[str, object]:
    law, formulas = next(law for law in LAWS if law.name == row["law"]), row["formulas"]
    holding = [holds_the_law(formula, law) for formula in formulas]
    true = [ok and len(f[1]) <= law.n_parameters for ok, f in zip(holding, formulas, strict=True)]
    beyond = law.tables()[1]
    error = np.linalg.norm(predicted(formulas[0], beyond) - beyond["y"].to_numpy())
    return row | {
        "held_back": law.held_back,
        "true, first": true[0],
        "true, in five": any(true),
        "holds, first": holding[0],
        "holds, in five": any(holding),
        "beyond": np.nan_to_num(error / np.linalg.norm(beyond["y"]), nan=np.inf),
        "formula": formulas[0][0],
    }


def report(rows: pd.DataFrame) -> None:
    counts = ["true, first", "true, in five", "holds, first", "holds, in five"]
    how = {"law": "count", **dict.fromkeys(counts, "sum"), "beyond": "median", "seconds": "mean"}
    print(rows.groupby(["tool", "held_back"]).agg(how).to_string())
    print(rows.groupby("tool").agg(how).to_string())
    ours = rows[rows["tool"] == "steadfit"]
    print(f"Steadfit's longest search took {ours['seconds'].max():.1f} s. Its misses:")
    print(
        ours.loc[~ours["true, first"], ["law", "held_back", "true, in five", "formula"]].to_string()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["steadfit", "pyoperon", "report"])
    parser.add_argument("names", nargs="*", help="the beginnings of laws' names")
    parser.add_argument("--rows", type=Path, default=Path("discover.jsonl"))
    parser.add_argument("--minutes", type=float, default=np.inf)
    arguments = parser.parse_args()
    lines = arguments.rows.read_text().splitlines() if arguments.rows.exists() else []
    rows = [json.loads(line) for line in lines]
    warnings.simplefilter("ignore")
    if arguments.tool == "report":
        report(pd.DataFrame(map(judged, rows)))
        return
    done = {row["law"] for row in rows if row["tool"] == arguments.tool}
    end = time.monotonic() + 60 * arguments.minutes
    by_steadfit(pd.DataFrame({"x": range(9), "y": range(9)}), 1)  # Loads the compiled solver.
    for law in sorted(LAWS, key=lambda law: not law.held_back):
        wanted = law.name.startswith(tuple(arguments.names) or "")
        if wanted and law.name not in done and time.monotonic() < end:
            row = measure(arguments.tool, law)
            print(f"{law.name}: {row['seconds']:.1f} s", flush=True)
            with arguments.rows.open("a") as file:
                print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
