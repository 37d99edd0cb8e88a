"""Formula fitting beside SciPy and lmfit: `python benchmarks/formula.py PART`.

The NIST parts read the folder that STEADFIT_DATA names.
"""

import argparse
import json
import os
import re
import time
import warnings
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import lmfit
import numpy as np
import pandas as pd
from formula_problems import FAMILIES, NAMESPACE, generate
from scipy.optimize import curve_fit, least_squares

from steadfit import FormulaRegressor


class Result(NamedTuple):
    params: dict
    stderr: dict
    rss: float
    complained: bool  # Whether the tool warned, raised or reported a failure.
    seconds: float


class Case(NamedTuple):
    formula: str
    table: pd.DataFrame
    names: list

    def function(self):
        """(f, x, y) as a user of SciPy or lmfit would write them."""
        left, right = self.formula.replace("^", "**").split("=", 1)
        columns = [name for name in self.table if name != "y"]
        for i, name in enumerate(columns if len(columns) > 1 else []):
            right = right.replace(name, f"x[{i}]")
        f = eval(f"lambda x, {', '.join(self.names)}: {right}", NAMESPACE | {"arctan": np.arctan})
        y = eval(left, NAMESPACE, {"y": self.table.y.to_numpy()})
        return f, self.table[columns].to_numpy().T.squeeze(), y


def steadfit(case, start, **settings):
    begun = time.perf_counter()
    model = FormulaRegressor(case.formula, start=start, **settings).fit(case.table)
    warned = any(finding.severity == "warning" for finding in model.findings_)
    return Result(model.params_, model.stderr_, model.rss_, warned, time.perf_counter() - begun)


def steadfit_textbook(case, start):
    return steadfit(case, start, loss="squared")


def steadfit_unsearched(case, start):
    return steadfit(case, start, loss="squared", search=False)


def _peer(fit):
    """Without a start, a peer begins at 1, which is what curve_fit does."""

    def run(case, start):
        f, x, y = case.function()
        first = [(start or {}).get(name, 1.0) for name in case.names]
        begun = time.perf_counter()
        try:
            params, stderr, complained = fit(f, x, y, dict(zip(case.names, first, strict=True)))
        except (ArithmeticError, RuntimeError, ValueError):
            params = stderr = np.full(len(first), np.nan)
            complained = True
        seconds = time.perf_counter() - begun
        named = (dict(zip(case.names, values, strict=True)) for values in (params, stderr))
        return Result(*named, np.sum((y - f(x, *params)) ** 2), complained, seconds)

    run.__name__ = fit.__name__
    return run


@_peer
def scipy_curve_fit(f, x, y, start):
    params, covariance = curve_fit(f, x, y, list(start.values()))
    return params, np.sqrt(np.diag(covariance)), not np.isfinite(covariance).all()


@_peer
def lmfit_model(f, x, y, start):
    fit = lmfit.Model(f).fit(y, x=x, **start)
    params = [fit.params[name] for name in start]
    stderr = [np.nan if p.stderr is None else p.stderr for p in params]
    return [p.value for p in params], stderr, not (fit.success and fit.errorbars)


PEERS = scipy_curve_fit, lmfit_model


def digits(found, certified):
    errors = [abs(found[name] / value - 1) for name, value in certified.items()]
    return -np.log10(np.nan_to_num(np.max(errors), nan=1) + 1e-16)


def nist_cases():
    folder = Path(os.environ["STEADFIT_DATA"]) / "nist"
    for problem in json.loads((folder / "problems.json").read_text()):
        table = pd.read_csv(folder / problem["csv"])
        yield problem, Case(problem["formula"], table, list(problem["certified_params"]))


def tally(results):
    """`results` are pairs of a Result and the residual sum that it should reach."""
    right = [result.rss <= max(best * (1 + 1e-6), 1e-20) for result, best in results]
    pairs = list(zip(right, results, strict=True))
    silent = sum(not (good or result.complained) for good, (result, _) in pairs)
    alarms = sum(good and result.complained for good, (result, _) in pairs)
    times = [1000 * result.seconds for result, _ in results]
    return (
        f"solved {sum(right)} of {len(right)}; wrong without a warning {silent}; right with a "
        f"warning {alarms}; median {np.median(times):.1f} ms, longest {max(times):.0f} ms"
    )


def nist(options):
    cases = list(nist_cases())
    steadfit(cases[0][1], None)
    for tool in (steadfit_textbook, steadfit_unsearched, *PEERS):
        fits = [(p, tool(case, p[start])) for p, case in cases for start in ("start1", "start2")]
        params = [digits(fit.params, p["certified_params"]) for p, fit in fits]
        errors = [digits(f.stderr, p["certified_sd"]) for p, f in fits if p["name"] != "Lanczos1"]
        print(
            f"given starts, {tool.__name__}: 6 digits on {sum(d >= 6 for d in params)} of 54 "
            f"(least {min(params):.1f}); errors to 4 on {sum(d >= 4 for d in errors)} of 52; "
            f"median {np.median([1000 * fit.seconds for _, fit in fits]):.1f} ms"
        )
    ours = [
        (steadfit(case, None, random_state=seed), p["certified_rss"])
        for p, case in cases
        for seed in range(options.seeds)
    ]
    print("no start, steadfit:", tally(ours))
    for tool in PEERS:
        results = [(tool(case, None), p["certified_rss"]) for p, case in cases]
        print(f"no start, {tool.__name__}:", tally(results))


def linear(options):
    found = defaultdict(dict)
    for path in sorted((Path(os.environ["STEADFIT_DATA"]) / "nist-linear").glob("*.dat")):
        text = path.read_text()
        certified = {b: float(v) for b, v in re.findall(r"^\s+(B\d+)\s+(-?[\d.]\S*)", text, re.M)}
        data = np.loadtxt(text.splitlines()[60:])
        columns = ["x"] if data.shape[1] == 2 else [f"x{i}" for i in range(1, data.shape[1])]
        power = "^" * (len(columns) == 1)
        terms = [b if b == "B0" else f"{b}*x{power}{b[1:]}" for b in certified]
        case = Case(
            "y = " + " + ".join(terms), pd.DataFrame(data, columns=["y", *columns]), [*certified]
        )
        for tool in (steadfit, *PEERS):
            found[tool.__name__][path.stem] = digits(tool(case, None).params, certified)
    print(pd.DataFrame(found).round(1))


def best_from_truth(case, truth):
    """The residual sum of a fit started at the truth, by SciPy in well-scaled variables."""
    f, x, y = case.function()
    true, unit = np.array(list(truth.values())), np.ptp(y)
    sizes = np.where(true == 0, unit, np.abs(true))
    fit = least_squares(
        lambda u: (f(x, *u * sizes) - y) / unit, true / sizes, "3-point", x_scale="jac", ftol=1e-12
    )
    return 2 * fit.cost * unit**2


def generated(options):
    results, misses = defaultdict(list), Counter()
    for name in FAMILIES:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            instance = generate(name, seed)
            case = Case(instance.formula, instance.table, list(instance.truth))
            best = best_from_truth(case, instance.truth)
            for tool in (steadfit, *PEERS):
                results[tool.__name__].append((tool(case, None), best))
            misses[name] += int(results["steadfit"][-1][0].rss > best * (1 + 1e-6))
    for name, found in results.items():
        print(f"{name}: {tally(found)}")
    print("missed by steadfit:", dict(+misses))


def _noisy(setting, curve, rng):
    """A reading of the curve, and the settings that describe its noise."""
    normal, spread = rng.normal(size=len(curve)), np.ptp(curve)
    sigma = 0.02 * spread * np.linspace(0.3, 2, len(curve))
    match setting:
        case "absolute sigma" | "relative sigma":
            absolute = setting == "absolute sigma"
            told = sigma if absolute else 7 * sigma
            return curve + sigma * normal, {"sigma": told, "absolute_sigma": absolute}
        case "relative":
            return curve * (1 + 0.05 * normal), {"loss": setting}
        case "poisson":
            return rng.poisson(curve).astype(float), {"loss": setting}
    return curve + 0.03 * spread * normal, {"loss": None if setting == "even" else setting}


_DECAY = "a*exp(-x/tau) + c", np.linspace(0, 12, 40), {"a": 60, "tau": 3, "c": 5}
_DOSES = np.repeat(np.r_[0, np.geomspace(0.03, 100, 8)], 2)
SIMULATIONS = [
    ("V*x/(K+x)", np.geomspace(0.1, 10, 8), {"V": 10, "K": 1}, "even"),
    ("lo + (hi-lo)/(1+(x/e)^n)", _DOSES, {"lo": 5, "hi": 100, "e": 2, "n": 1.2}, "even"),
    (
        "a*exp(-((x-m)/w)^2) + c",
        np.linspace(-9, 9, 64),
        {"a": 9, "m": 1, "w": 2, "c": 1},
        "even",
    ),
    ("a*sin(w*x+p)", np.linspace(0, 20, 50), {"a": 2, "w": 1.7, "p": 0.5}, "even"),
    *((*_DECAY, s) for s in ("absolute sigma", "relative sigma", "relative", "poisson", "huber")),
]


def coverage(options):
    rows = []
    chosen = SIMULATIONS if options.case is None else [SIMULATIONS[options.case]]
    for right, x, truth, setting in chosen:
        curve = eval(right.replace("^", "**"), NAMESPACE, truth | {"x": x})
        values, trials = np.array(list(truth.values())), []
        product = "*".join(list(truth)[:2])
        for seed in range(options.first_seed, options.first_seed + options.trials):
            rng = np.random.default_rng([seed, zlib.crc32(f"{right} {setting}".encode())])
            (y, settings), (fresh, _) = (_noisy(setting, curve, rng) for _ in range(2))
            model = FormulaRegressor(f"y = {right}", **settings).fit(x, y)
            ends = {
                "linear": (list(model.intervals(method="linear").values()), values),
                "profile": (list(model.intervals().values()), values),
                "derived": ([model.derive(product)[2:]], values[0] * values[1]),
                "confidence": (model.predict_interval(x, kind="confidence"), curve),
                "prediction": (model.predict_interval(x, sigma=settings.get("sigma")), fresh),
            }
            trials.append(
                {key: _covered(*pair) for key, pair in ends.items()}
                | {"warned": any(finding.severity == "warning" for finding in model.findings_)}
            )
        rows.append(pd.DataFrame(trials).mean().rename(f"{right}, {len(x)} rows, {setting}"))
    print((100 * pd.DataFrame(rows)).round(2).to_string())


def _covered(ends, values):
    lower, upper = np.transpose(ends)
    return np.mean((lower <= values) & (values <= upper))


def million(options):
    rng = np.random.default_rng(0)
    for right, span, truth, start in [
        ("a*exp(-(x-m)^2/(2*s^2)) + c", (-5, 5), [3, 0.4, 1.1, 0.5], [2, 0, 1, 0.1]),
        ("a*exp(-x/m) + c", (0, 10), [3, 2.5, 0.5], [2, 2, 0.1]),
    ]:
        names = [name for name in "amsc" if re.search(rf"\b{name}\b", right)]
        table = pd.DataFrame({"x": np.linspace(*span, 1_000_000), "y": 0.0})
        case = Case(f"y = {right}", table, names)
        f, x, _ = case.function()
        table["y"] = f(x, *truth) + 0.1 * rng.normal(size=len(x))
        start = dict(zip(names, start, strict=True))
        tools = {
            "steadfit": steadfit,
            "steadfit, one thread": lambda c, s: steadfit(c, s, n_jobs=1),
            "steadfit, no start": lambda c, s: steadfit(c, None),
            **{tool.__name__: tool for tool in PEERS},
        }
        runs = [{name: tool(case, start) for name, tool in tools.items()} for _ in range(7)]
        for name in tools:
            seconds = np.median([run[name].seconds for run in runs])
            print(f"{right}: {name}: {1000 * seconds:.0f} ms, RSS {runs[0][name].rss:.8f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nist, linear, generated, coverage, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--case", type=int, help="run only this simulation of coverage")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Warnings are counted, not shown.
    parts[options.part](options)
