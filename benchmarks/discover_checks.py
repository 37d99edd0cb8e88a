"""Whether `discover` is honest: on pure noise, in other units, on NIST's data and on spectra.

    python benchmarks/discover_checks.py noise|units|nist|peaks ...

The cases run side by side, one to a core. NIST's data is found through STEADFIT_DATA.
"""

import argparse
import json
import os
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from discover_laws import LAWS

from steadfit import FormulaRegressor, discover

FWHM = {"gaussian": 2 * np.sqrt(2 * np.log(2)), "lorentzian": 2.0}


def found_in(table, **settings):
    with warnings.catch_warnings(action="ignore"):
        return discover(table, "y", n_jobs=1, **settings)


def noise(seed):
    """Search noise of one to four columns and 20 to 200 rows. Half the draws have mean zero."""
    rng = np.random.default_rng([1, seed])
    n_rows, n_columns = rng.choice([20, 50, 200]), 1 + seed % 4
    table = pd.DataFrame(rng.uniform(1, 5, (n_rows, n_columns))).add_prefix("x")
    table["y"] = rng.normal(rng.choice([0, 10]), 1, n_rows)
    first = found_in(table).table.iloc[0]
    return first["name"] == "constant", f"{n_rows} rows: {first['formula']}"


def units(number):
    """Search every sixth law in two sets of units, and compare the formulas."""
    law = LAWS[6 * number]
    table = law.tables()[0]
    other = table * 10 ** np.random.default_rng(number).uniform(-9, 9, table.shape[1])
    first, second = (found_in(one).table["formula"][0] for one in (table, other))
    return first == second, f"{law.name}: {first} against {second}"


def nist(number):
    """Compare BICs, both of plain least squares on the scale of the certified left side."""
    folder = Path(os.environ["STEADFIT_DATA"], "nist")
    problems = json.loads((folder / "problems.json").read_text())
    observed = [p for p in problems if "Observed" in (folder / f"{p['name']}.dat").read_text()]
    problem = observed[number]
    table = pd.read_csv(folder / problem["csv"])
    if problem["formula"].startswith("log(y)"):
        table["y"] = np.log(table["y"])
    best, n_rows = found_in(table).best, len(table)
    with warnings.catch_warnings(action="ignore"):
        plain = FormulaRegressor(best.formula, start=best.params_, search=False).fit(table)
    extra = len(plain.params_) - len(problem["certified_params"])
    above = n_rows * np.log(plain.rss_ / problem["certified_rss"]) + extra * np.log(n_rows)
    print(f"  {problem['name']:9} {above:+7.1f}  {best.loss:8} {best.formula}", flush=True)
    return above <= 2, problem["name"]


def peaks(seed):
    """Count peaks of 10 to 100 times the noise, which lie 1 to 3 full widths apart."""
    rng = np.random.default_rng([2, seed])
    count, shape = 1 + seed % 8, "lorentzian" if seed // 8 % 3 == 2 else "gaussian"
    widths, heights = rng.uniform(1, 2, count), 10 ** rng.uniform(1, 2, count)
    gaps = np.maximum(widths[1:], widths[:-1]) * 3 ** rng.uniform(0, 1, count - 1)
    centres = np.append(0, gaps.cumsum())
    x = np.linspace(-rng.uniform(4, 10), centres[-1] + rng.uniform(4, 10), 400)
    distances = ((x[:, None] - centres) / widths * FWHM[shape]) ** 2
    y = (np.exp(-distances / 2) if shape == "gaussian" else 1 / (1 + distances)) @ heights
    baseline = rng.normal(0, 10, rng.integers(0, 4))  # None, level, sloping or curved.
    y += np.polyval(baseline, np.linspace(-1, 1, len(x))) + rng.normal(size=len(x))
    x_unit, y_unit = 10 ** rng.uniform(-3, 3, 2)
    found = found_in(pd.DataFrame({"x": (x + 50) * x_unit, "y": y * y_unit}), peaks=shape)
    return found.n_peaks == count, f"{count} {shape}: {found.table['name'][0]}"


CHECKS = {"noise": (noise, 100), "units": (units, 10), "nist": (nist, 18), "peaks": (peaks, 96)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    parser.add_argument("--cases", type=int, nargs="+", help="the numbers of the cases to run")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for name in arguments.checks:
            check, count = CHECKS[name]
            results = list(pool.map(check, arguments.cases or range(count)))
            print(f"{name}: right in {sum(right for right, _ in results)} of {len(results)}")
            for text, times in Counter(text for right, text in results if not right).items():
                print(f"  missed {times}: {text}")


if __name__ == "__main__":
    main()
