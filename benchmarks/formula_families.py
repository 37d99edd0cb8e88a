"""Wrong minima, silent ones, false alarms and coverage, over all the generated families.

python benchmarks/formula_families.py conditions   # each family alone, under six conditions
python benchmarks/formula_families.py groups       # each family as very many groups of one table
python benchmarks/formula_families.py modulated    # modulated waves at uneven times

A fit is wrong if it costs more than one that starts at the true values.
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from formula_problems import FAMILIES, MORE_FAMILIES, generate
from scipy.optimize import least_squares

from steadfit import FormulaRegressor, fit_groups

EVERY_FAMILY = FAMILIES | MORE_FAMILIES
CONDITIONS = ("clean", "noisy", "few rows", "odd units", "outliers", "20,000 rows")
SAME_COST = 1e-6


def instance_under(condition, name, seed):
    family = EVERY_FAMILY[name]
    # A wave or a narrow peak needs its rows, so "few" is a third of them, or three a parameter.
    few = max(3 * len(family.parameters), len(family.x) // 3)
    settings = {
        "clean": {"noise": 0},
        "noisy": {"noise": 2},
        "few rows": {"rows": few},
        "20,000 rows": {"rows": 20_000},
    }.get(condition, {})
    instance = generate(name, seed, natural=condition != "odd units", **settings)
    if condition == "outliers":
        rng, n_rows = np.random.default_rng(seed), len(instance.table)
        rows = rng.choice(n_rows, max(n_rows // 20, 1), replace=False)
        sizes = rng.choice([-1, 1], len(rows)) * rng.uniform(0.5, 2, len(rows))
        instance.table.loc[rows, "y"] += sizes * np.ptp(instance.clean)
    return instance


def cost_from_truth(name, instance, cost, **robust):
    """The cost of SciPy's fit from the true values, in well-scaled variables."""
    columns = {column: values.to_numpy() for column, values in instance.table.items()}
    true, unit = np.array(list(instance.truth.values())), np.ptp(instance.clean)
    sizes = np.where(true == 0, unit, np.abs(true))

    def misses(scaled):
        params = dict(zip(instance.truth, scaled * sizes, strict=True))
        fitted = EVERY_FAMILY[name].values(columns, params)
        return np.nan_to_num(fitted - columns["y"], nan=9 * unit)

    robust = {"loss": "cauchy", "f_scale": robust["bend"] / unit} if robust else {}
    fit = least_squares(
        lambda scaled: misses(scaled) / unit, true / sizes, x_scale="jac", max_nfev=100, **robust
    )
    return cost(misses(fit.x))


def judged(seed, case):
    name, condition = case
    warnings.simplefilter("ignore")
    instance = instance_under(condition, name, seed)
    loss = "cauchy" if condition == "outliers" else None
    began = time.perf_counter()
    model = FormulaRegressor(instance.formula, loss=loss, n_jobs=1).fit(instance.table)
    seconds = time.perf_counter() - began
    cost, robust = lambda misses: np.sum(misses**2), {}
    if condition == "outliers":
        robust = {"bend": 2.385 * model.summary()["scale"]}
        cost = lambda misses: np.log1p((misses / robust["bend"]) ** 2).sum()  # noqa: E731
    best = cost_from_truth(name, instance, cost, **robust)
    exact = 1e-18 * np.sum(instance.clean**2) * (condition == "clean")
    ours = cost(model.predict(instance.table) - instance.table.y.to_numpy())
    codes = [finding.code for finding in model.findings_ if finding.severity == "warning"]
    lower, upper = model.predict_interval(instance.table, kind="confidence").T
    covered = np.mean((lower <= instance.clean) & (instance.clean <= upper))
    return {
        "family": name,
        "condition": condition,
        "seed": seed,
        "wrong": not ours <= best * (1 + SAME_COST) + exact,
        "excess": ours / best - 1 if best else np.inf,
        "warnings": " ".join(codes),
        "covered": np.nan if condition == "clean" or codes else covered,
        "seconds": seconds,
    }


def conditions(options):
    cases = [(name, condition) for name in options.families for condition in CONDITIONS]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor(options.jobs) as pool:
        rounds = [pool.map(partial(judged, seed), cases) for seed in seeds]
        found = pd.DataFrame([row for rows in rounds for row in rows])
    found["silent"] = found.wrong & (found.warnings == "")
    found["alarm"] = (found.warnings != "").where(~found.wrong).astype(float)
    shares = ["wrong", "silent", "alarm", "covered"]
    table = 100 * found.groupby("condition", sort=False)[shares].mean()
    table.loc["all"] = 100 * found[shares].mean()
    print(f"{len(found):,} fits of {len(options.families)} families, in percent:")
    print(table.round(2).to_string())
    print(f"Median time {found.seconds.median():.3f} s, longest {found.seconds.max():.1f} s")
    print(found[found.wrong].drop(columns=["wrong", "covered", "alarm"]).to_string(index=False))
    alarms = found[found.alarm == 1].groupby(["warnings", "condition"]).family
    print(alarms.agg(lambda names: " ".join(sorted(names))).to_string())


def modulated(options):
    """Modulated waves at uneven times, far deeper and noisier than the family's own."""
    warnings.simplefilter("ignore")
    counts = {"fits": 0, "wrong": 0, "silent": 0}
    for seed in range(options.first_seed, options.first_seed + 10 * options.seeds):
        rng = np.random.default_rng(seed)
        n_rows = rng.choice([100, 200, 400, 1000])
        x, carrier = np.sort(rng.uniform(0, 10, n_rows)), rng.uniform(5, min(40, n_rows / 8))
        rate = rng.uniform(0.3, carrier / 4)
        truth = [1, carrier, rng.uniform(0.3, min(8, carrier / rate)), rate]

        def misses(p, y, x=x):
            return p[0] * np.sin(p[1] * x + p[2] * np.sin(p[3] * x)) - y

        y = misses(truth, rng.normal(0, rng.choice([0.02, 0.1, 0.3, 0.6]), n_rows))
        model = FormulaRegressor("y = a*sin(wc*x + b*sin(wm*x))", n_jobs=1).fit(x, y)
        wrong = model.rss_ > 2 * least_squares(misses, truth, args=[y]).cost * (1 + SAME_COST)
        counts["fits"] += 1
        counts["wrong"] += int(wrong)
        counts["silent"] += int(wrong and all(one.severity == "note" for one in model.findings_))
    print(counts)


def table_of_groups(name, count, seed):
    """The groups share their units and rows, and each has its own values and noise."""
    family, first = EVERY_FAMILY[name], generate(name, seed, natural=True)
    rng, n_rows = np.random.default_rng(seed), len(first.table)
    truth = {key: rng.uniform(*ends[:2], (count, 1)) for key, ends in family.parameters.items()}
    columns = {key: values.to_numpy() for key, values in first.table.drop(columns="y").items()}
    clean = family.values(columns, truth)
    y = clean + family.noise * np.ptp(clean, axis=1, keepdims=True) * rng.normal(size=clean.shape)
    table = {key: np.tile(values, count) for key, values in columns.items()}
    table |= {"group": np.repeat(np.arange(count), n_rows), "y": y.ravel()}
    return first.formula, pd.DataFrame(table), truth


def costs_from_truth(formula, table, truth):
    """So many fits are beyond SciPy, so they are made by Steadfit's own solver, with no search."""
    from steadfit.formula.curves.batch import Batch
    from steadfit.formula.curves.curve import TapeCurve
    from steadfit.formula.language.equation import parse_equation
    from steadfit.formula.solvers.least_squares import LeastSquares

    equation = parse_equation(formula, table)
    bounds = [(-np.inf, np.inf)] * len(truth)
    curve = TapeCurve(equation.right, equation.parameters, equation.columns, bounds)
    edges = np.linspace(0, len(table), table.group.max() + 2).astype(int)
    batch = Batch.of(table[list(equation.columns)].to_numpy().T, table.y, None, edges)
    starts = np.hstack([truth[name] for name in equation.parameters])
    return LeastSquares(curve, batch).solve(starts, project=False).cost


def groups(options):
    """Each family gets `--groups`, or as many as it can fit in `--seconds`."""
    warnings.simplefilter("ignore")
    rows = []
    for name in options.families:
        total = {"family": name, "groups": 0, "wrong": 0, "silent": 0, "warned": 0, "seconds": 0.0}
        count = min(200, options.groups)
        while count >= 200:
            formula, table, truth = table_of_groups(
                name, count, options.first_seed + total["groups"]
            )
            began = time.perf_counter()
            found = fit_groups(formula, table, "group").table
            total["seconds"] += time.perf_counter() - began
            wrong = ~(found.rss <= costs_from_truth(formula, table, truth) * (1 + SAME_COST))
            total["groups"] += count
            total["wrong"] += wrong.sum()
            total["silent"] += (wrong & (found.findings == "")).sum()
            total["warned"] += (~wrong & (found.findings != "")).sum()
            affordable = (options.seconds / total["seconds"] - 1) * total["groups"]
            count = int(min(options.groups - total["groups"], affordable, 4 * total["groups"]))
        rows.append(total)
    table = pd.DataFrame(rows).set_index("family")
    table.loc["all"] = table.sum()
    print(table.round(1).to_string(float_format="{:g}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["conditions", "groups", "modulated"])
    parser.add_argument("--families", nargs="+", default=list(EVERY_FAMILY))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, help="processes for the conditions")
    parser.add_argument("--seconds", type=float, default=np.inf)
    options = parser.parse_args()
    pd.set_option("display.max_colwidth", None)
    {"conditions": conditions, "groups": groups, "modulated": modulated}[options.part](options)
