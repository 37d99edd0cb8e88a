"""How often the default 95% intervals and bands hold, under five kinds of noise.

python benchmarks/default_errors.py coverage [--trials N] [--rows N] [--each]
python benchmarks/default_errors.py growth

Each trial is one group of a table, and gets what it would get if it were fitted alone. A band is
judged by a fresh reading at each fitted place, in the third of the places where it does worst.
"""

import argparse
import time
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import optimize, signal, stats

from steadfit import FormulaRegressor, fit_groups

# Each family has its right side, the true values, and the range of x.
FAMILIES = {
    "decay": ("a*exp(-k*x) + c", {"a": 10, "k": 0.4, "c": 1}, (0, 10)),
    "bare decay": ("a*exp(-k*x)", {"a": 80, "k": 0.5}, (0, 8)),
    "saturation": ("v*x/(k + x)", {"v": 200, "k": 2}, (0.2, 20)),
    "power law": ("a*x**b", {"a": 3, "b": 1.6}, (1, 20)),
    "line": ("a + b*x", {"a": 2, "b": 1.5}, (0, 10)),
    "logistic": ("a/(1 + exp((m - x)/s))", {"a": 50, "m": 9, "s": 2.2}, (0, 22)),
    "Gompertz": ("a*exp(-b*exp(-k*x))", {"a": 7, "b": 3, "k": 0.35}, (0, 15)),
    "peak": ("h*exp(-(x - m)**2/v) + c", {"h": 9, "m": 5, "v": 3, "c": 1}, (0, 10)),
    "Arrhenius": ("exp(a - e/x)", {"a": 12, "e": 4000}, (290, 380)),
    "rise": ("a*(1 - exp(-k*x))", {"a": 20, "k": 0.5}, (0.3, 10)),
}
ROWS = {"even": 40, "proportional": 60, "drift": 200, "replicates": 64, "small sigma": 40}
AT_ONCE = 125  # More groups than about this get a quicker treatment than a single fit does.
LEVEL, RHO, REPLICATES = 0.95, 0.7, 4


def function_of(text, names):
    code = compile(text, "formula", "eval")
    return lambda x, *p: eval(code, {"exp": np.exp}, {"x": x, **dict(zip(names, p, strict=True))})


def draw_noise(kind, curve, trials, rng):
    """Return noise (trials, rows) for the true `curve`, and the sigma that the user gives."""
    white, size = rng.normal(size=(trials, len(curve))), 0.03 * np.ptp(curve)
    if kind == "proportional":
        return 0.08 * curve * white, None
    if kind == "drift":
        white[:, 1:] *= np.sqrt(1 - RHO**2)
        return size * signal.lfilter([1], [1, -RHO], white), None
    if kind == "replicates":
        shared = rng.normal(size=(trials, len(curve) // REPLICATES)).repeat(REPLICATES, axis=1)
        return size * (shared + white) / np.sqrt(2), None
    return size * white, size / 3 if kind == "small sigma" else None


def ours(text, truth, x, y, sigma, loss=None):
    """Return the intervals (trials, p, 2), the bands (trials, rows, 2), and the errors."""
    intervals, bands, errors = [], [], []
    for part in np.array_split(y, -(-len(y) // AT_ONCE)):
        trial = np.arange(len(part)).repeat(len(x))
        table = pd.DataFrame({"trial": trial, "x": np.tile(x, len(part)), "y": part.ravel()})
        settings = {"start": truth, "search": False, "sigma": sigma, "loss": loss}
        fit = fit_groups(f"y = {text}", table, "trial", **settings)
        found = fit.parameter_table()
        intervals.append([[found[f"{p}_lower"], found[f"{p}_upper"]] for p in truth])
        errors.append(found[[f"{p}_stderr" for p in truth]])
        bands.append(np.reshape(fit.predict_interval(table), (*part.shape, 2)))
    intervals = np.concatenate(intervals, axis=2).transpose(2, 0, 1)
    return intervals, np.concatenate(bands), np.concatenate(errors)


def curve_fits(function, truth, x, y, sigma):
    """Return the textbook intervals and bands from `curve_fit`, with the shapes of `ours`."""
    intervals, bands, dof = [], [], len(x) - len(truth)
    t = stats.t.ppf((1 + LEVEL) / 2, np.inf if sigma else dof)
    for readings in y:
        known = {"sigma": np.full(len(x), sigma), "absolute_sigma": True} if sigma else {}
        start = [*truth.values()]
        p, covariance = optimize.curve_fit(function, x, readings, start, maxfev=10**5, **known)
        slopes = np.array([function(x, *(p + 1e-20j * e)).imag * 1e20 for e in np.eye(len(p))])
        fitted = function(x, *p)
        noise = sigma**2 if sigma else ((readings - fitted) ** 2).sum() / dof
        spread = np.sqrt(np.einsum("pn,pq,qn->n", slopes, covariance, slopes) + noise)
        intervals.append(p[:, None] + np.outer(t * np.sqrt(np.diag(covariance)), [-1, 1]))
        bands.append(fitted[:, None] + np.outer(t * spread, [-1, 1]))
    return np.array(intervals), np.array(bands)


def held(intervals, bands, truth, fresh):
    """Return the share of intervals that hold, and that of the bands in their worst third."""
    true = np.array([*truth.values()])
    inside = (bands[..., 0] <= fresh) & (fresh <= bands[..., 1])
    thirds = [third.mean() for third in np.array_split(inside, 3, axis=1)]
    return ((intervals[..., 0] <= true) & (true <= intervals[..., 1])).mean(), min(thirds)


def coverage(arguments):
    print("noise, rows: mean (least to most) of the families; intervals | bands | curve_fit's")
    for kind, usual in ROWS.items():
        n_rows, rng, results = arguments.rows or usual, np.random.default_rng(arguments.seed), []
        same = defaultdict(list)
        for name, (text, truth, ends) in FAMILIES.items():
            each = REPLICATES if kind == "replicates" else 1
            x, function = np.linspace(*ends, n_rows // each).repeat(each), function_of(text, truth)
            if len(truth) > len(set(x)):  # No tool can fit more parameters than places.
                continue
            curve = function(x, *truth.values())
            noise, sigma = draw_noise(kind, curve, arguments.trials, rng)
            fresh = curve + draw_noise(kind, curve, arguments.trials, rng)[0]
            *found, errors = ours(text, truth, x, curve + noise, sigma)
            peer = curve_fits(function, truth, x, curve + noise[: arguments.peer], sigma)
            results.append(
                [*held(*found, truth, fresh), *held(*peer, truth, fresh[: len(peer[0])])]
            )
            if kind == "even":
                textbook = ours(text, truth, x, curve + noise, sigma, "squared")[2]
                same[kind].append(np.isclose(errors, textbook).all(axis=1).mean())
            if arguments.each:
                print(f"  {name:12}", *(f"{value:6.1%}" for value in results[-1]))
        cells = [f"{v.mean():.1%} ({v.min():.1%} to {v.max():.1%})" for v in np.transpose(results)]
        print(f"{kind}, {n_rows}:", " | ".join(cells), flush=True)
        if same:
            print(f"  The errors are the textbook ones in {np.mean(same[kind]):.1%} of fits.")


def growth(arguments):
    text, truth, ends = FAMILIES["decay"]
    for kind in ROWS:
        seconds = []
        for n_rows in 10 ** np.arange(2, 7):
            each = REPLICATES if kind == "replicates" else 1
            x = np.linspace(*ends, n_rows // each).repeat(each)
            curve = function_of(text, truth)(x, *truth.values())
            noise, sigma = draw_noise(kind, curve, 1, np.random.default_rng(arguments.seed))
            table, runs = pd.DataFrame({"x": x, "y": curve + noise[0]}), []
            for _ in range(3):
                began = time.perf_counter()
                FormulaRegressor(f"y = {text}", sigma=sigma).fit(table)
                runs.append(time.perf_counter() - began)
            seconds.append(f"{n_rows:,} rows {1000 * min(runs):.1f} ms")
        print(f"{kind}:", ", ".join(seconds), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "growth"])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--peer", type=int, default=300, help="the trials that curve_fit gets")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", action="store_true", help="print each family")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    globals()[arguments.part](arguments)
