"""How often 95% intervals hold the truth under real noise, beside plain least squares.

python benchmarks/noise_coverage.py PART [--trials N] [--seed N]

PART is censored, errors_in_x, correlated, automatic, counts, combined or population.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

from steadfit import fit_groups

DECAY, TRUTH = "y = a*exp(-x/tau) + c", {"a": 10.0, "tau": 3.0, "c": 1.0}


def decay(x):
    return TRUTH["a"] * np.exp(-x / TRUTH["tau"]) + TRUTH["c"]


def as_groups(x, y):
    """Return a table in which each row of y is one group, which is one trial."""
    trial = np.repeat(np.arange(len(y)), y.shape[1])
    return pd.DataFrame({"trial": trial, "x": np.broadcast_to(x, y.shape).ravel(), "y": y.ravel()})


def covered(table, formula=DECAY, **settings):
    found = fit_groups(formula, table, "trial", **settings).parameter_table()
    return [
        ((found[f"{name}_lower"] <= truth) & (truth <= found[f"{name}_upper"])).mean()
        for name, truth in TRUTH.items()
    ]


def report(name, ours, plain):
    print(f"{name:26}", *(" ".join(f"{v:6.1%}" for v in row) for row in (ours, plain)), sep=" | ")


def censored(rng, trials):
    x = np.linspace(0, 10, 60)
    table = as_groups(x, decay(x) + rng.normal(0, 0.5, (trials, len(x))))
    for sign, limit in (("<", table["y"].quantile(0.3)), (">", table["y"].quantile(0.7))):
        beyond = table["y"] < limit if sign == "<" else table["y"] > limit
        bounds = table["y"].astype(object).mask(beyond, f"{sign}{limit}")
        report(
            f"30% {sign} a limit",
            covered(table.assign(y=bounds)),
            covered(table[~beyond], loss="squared"),
        )


def errors_in_x(rng, trials):
    x = np.linspace(0, 10, 60)
    y = decay(x) + rng.normal(0, 0.1, (trials, len(x)))
    table = as_groups(x + rng.normal(0, 0.15, y.shape), y).assign(sy=0.1)
    plain = covered(table, loss="squared")
    report("Errors in x", covered(table, sigma="sy", x_sigma={"x": 0.15}), plain)
    report("The same, with no sigma", covered(table, x_sigma={"x": 0.15}), plain)


def correlated(rng, trials):
    for name, x in {
        "ρ = 0.7": np.linspace(0, 10, 200),
        "The same, unevenly": np.sort(rng.uniform(0, 10, 200)),
        "ρ = 0.7, on 20 rows": np.linspace(0, 10, 20),
    }.items():
        noise = rng.normal(0, 0.3, (trials, len(x)))
        for row, phi in enumerate(0.7 ** (np.diff(x) * len(x) / 10), start=1):
            noise[:, row] = phi * noise[:, row - 1] + np.sqrt(1 - phi**2) * noise[:, row]
        table = as_groups(x, decay(x) + noise)
        report(name, covered(table, correlation="ar1"), covered(table, loss="squared"))


def automatic(rng, trials):
    x = np.linspace(0, 10, 60)
    curve, normal = decay(x), rng.normal(size=(trials, len(x)))
    for name, noise in {
        "Even": 0.3 * normal,
        "Proportional": 0.06 * curve * normal,
        "Even plus proportional": np.hypot(0.1, 0.05 * curve) * normal,
        "A power of the curve": 0.1 * curve**0.6 * normal,
        "Heavy tails": 0.2 * rng.standard_t(2.5, normal.shape),
    }.items():
        table = as_groups(x, curve + noise)
        report(name, covered(table, loss="auto"), covered(table, loss="squared"))


def counts(rng, trials):
    """Fit counts whose mean is ten times the decay, and proportions of 50 trials."""
    x = np.linspace(0, 10, 60)
    mean, shape, formula = 10 * decay(x), (trials, len(x)), "y = 10*(a*exp(-x/tau) + c)"
    for name, loss, size in [
        ("Poisson", "poisson", 1e9),
        ("Three times its variance", "poisson", mean / 2),
        ("Negative binomial, θ = 10", "negative_binomial", 10),
    ]:
        table = as_groups(x, rng.negative_binomial(size, size / (size + mean), shape))
        report(name, covered(table, formula, loss=loss), covered(table, formula, loss="squared"))
    chance, formula = decay(x) / 15, "y/n = (a*exp(-x/tau) + c)/15"
    for name, size in {"Binomial": 1e9, "Three times its variance": 23.5}.items():
        shares = rng.beta(size * chance, size * (1 - chance), shape)
        table = as_groups(x, rng.binomial(50, shares)).assign(n=50)
        report(name, covered(table, formula), covered(table, formula, loss="squared"))


def combined(rng, trials):
    """Fit noise that has two parts, on 200 rows."""
    x = np.linspace(0, 10, 200)
    curve, white = decay(x), rng.normal(size=(trials, len(x)))
    drift = white.copy()
    for row in range(1, len(x)):
        drift[:, row] = 0.7 * drift[:, row - 1] + np.sqrt(1 - 0.7**2) * white[:, row]
    outliers = rng.choice([0, 4, -4], white.shape, p=[0.95, 0.025, 0.025])
    moved = x + rng.normal(0, 0.1, white.shape)
    ar1, in_x = {"correlation": "ar1(t)"}, {"x_sigma": {"x": 0.1}}
    for name, y, settings in [
        ("Censored, auto", curve * (1 + 0.1 * white), {"loss": "auto"}),
        ("Censored, outliers", curve + 0.3 * white + outliers, {"loss": "bisquare"}),
        ("Censored, drift", curve + 0.3 * drift, ar1),
        ("Drift, outliers", curve + 0.3 * drift + outliers, ar1 | {"loss": "bisquare"}),
        ("Drift, errors in x", curve + 0.2 * drift, ar1 | in_x),
        ("Proportional, errors in x", curve * (1 + 0.04 * white), in_x | {"loss": "relative"}),
    ]:
        table = as_groups(moved if "x_sigma" in settings else x, y).assign(t=np.arange(y.size))
        beyond = (table["y"] < 2) & name.startswith("Censored")
        limits = table.assign(y=table["y"].astype(object).mask(beyond, "<2").infer_objects())
        report(name, covered(limits, **settings), covered(table[~beyond], loss="squared"))


def population(rng, trials):
    """Compare a mixed-effects fit with one plain curve through all 30 groups."""
    x, hits, tables = np.linspace(0, 10, 8), [], []
    for trial in range(trials):
        a, tau = rng.normal(TRUTH["a"], 1.5, (30, 1)), rng.normal(TRUTH["tau"], 0.5, (30, 1))
        table = as_groups(x, a * np.exp(-x / tau) + TRUTH["c"] + rng.normal(0, 0.3, (30, len(x))))
        fits = fit_groups(DECAY, table, "trial", ["c"], random=["a", "tau"])
        found = fits.population_intervals()
        hits.append([found[name][0] <= truth <= found[name][1] for name, truth in TRUTH.items()])
        tables.append(table.assign(trial=trial))
    report("30 groups", np.mean(hits, axis=0), covered(pd.concat(tables), loss="squared"))


if __name__ == "__main__":
    every = censored, errors_in_x, correlated, automatic, counts, combined, population
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="+")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'':26} | Steadfit: a, tau, c  | plain least squares")
    for name in arguments.part:
        parts[name](np.random.default_rng(arguments.seed), arguments.trials)
