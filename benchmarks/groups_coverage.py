"""Whether intervals and tests hold their level, and whether overlapping peaks are found.

python benchmarks/groups_coverage.py PART...

PART is inverse, ratio, shared_ratio, area, f_test or voigt.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import voigt_profile

from steadfit import FormulaRegressor, fit_groups

TRIALS = 2000
DOSES = np.repeat([0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
VOIGTS = "y = voigt(x) + voigt(x) + voigt(x) + polynomial(x, 1)"


def hill(dose, ec50):
    return 5 + 95 * dose**1.2 / (ec50**1.2 + dose**1.2)


def plate(rng, ec50s):
    """A curve for each EC50, in triplicate, with noise of 4% of the range."""
    sample, dose = np.repeat(np.arange(len(ec50s)), len(DOSES)), np.tile(DOSES, len(ec50s))
    value = hill(dose, np.asarray(ec50s)[sample]) + rng.normal(0, 4, len(dose))
    return pd.DataFrame({"sample": sample, "dose": dose, "value": value})


def report(name, hits):
    print(f"{name:52} {np.mean(hits):6.1%} of {len(hits):,}")


def inverse(rng):
    fits = fit_groups("value = hill(dose)", plate(rng, np.ones(TRIALS)), "sample")
    for dose in (0.3, 1, 4):
        value = hill(dose, 1) + rng.normal(0, 4, TRIALS)
        found = fits.invert(pd.DataFrame({"sample": range(TRIALS), "value": value}))
        report(f"A dose of {dose} EC50s", (found["lower"] <= dose) & (dose <= found["upper"]))
    table = fits.parameter_table()
    for name, truth in {"ec50": 1, "ec90": 9 ** (1 / 1.2)}.items():
        report(name, (table[f"{name}_lower"] <= truth) & (truth <= table[f"{name}_upper"]))


def covers_four(ratios, sample):
    found = ratios.set_index(["parameter", "sample"]).loc["ec50", sample]
    return found["lower"] <= 4 <= found["upper"]


def ratio(rng):
    hits = []
    for _ in range(TRIALS // 100):
        fits = fit_groups("value = hill(dose)", plate(rng, [0.5, 2] * 100), "sample")
        hits += [covers_four(fits.ratios(first), first + 1) for first in range(0, 200, 2)]
    report("An EC50 ratio, with nothing shared", hits)


def shared_fits(rng, ec50s, shared):
    """From a rough start, which spares each of thousands of small fits its search."""
    start = {"bottom": 0, "top": 100, "ec50": 1, "slope": 1}
    for _ in range(TRIALS):
        table = plate(rng, ec50s)
        yield fit_groups("value = hill(dose)", table, "sample", shared, start, search=False)


def shared_ratio(rng):
    fits = shared_fits(rng, [0.5, 2], ["bottom", "top", "slope"])
    report("An EC50 ratio, with the rest shared", [covers_four(f.ratios(), 1) for f in fits])


def f_test(rng):
    fits = shared_fits(rng, [1, 1], ["ec50"])
    report("The F-test rejects equal EC50s", [fit.f_test_.p < 0.05 for fit in fits])


def area(rng):
    x = np.linspace(-10, 10, 101)
    for shape, widths in {"gaussian": (1, 0), "lorentzian": (0, 1), "voigt": (0.8, 0.5)}.items():
        y = (
            10 * voigt_profile(x - 0.5, *widths)
            + 1
            + 0.02 * x
            + rng.normal(0, 0.1, (TRIALS, len(x)))
        )
        table = pd.DataFrame(
            {"trial": np.arange(y.size) // len(x), "x": np.resize(x, y.size), "y": y.ravel()}
        )
        found = fit_groups(f"y = {shape}(x) + polynomial(x, 1)", table, "trial").parameter_table()
        report(f"The area of a {shape}", (found["area_lower"] <= 10) & (found["area_upper"] >= 10))


def spectrum(rng):
    """Three Voigt peaks 0.7 to 1.5 mean widths apart on a slope, in random units, and the truth."""
    x = np.linspace(0, 100, 400)
    sigma, gamma, height = rng.uniform([[1.5], [0.5], [0.3]], [[4], [3], [1]], (3, 3))
    fwhm = 1.0692 * gamma + np.sqrt(0.8664 * gamma**2 + 5.545 * sigma**2)
    gaps = (fwhm[:-1] + fwhm[1:]) / 2 * rng.uniform(0.7, 1.5, 2)
    centre = rng.uniform(40, 60) + np.array([-gaps[0], 0, gaps[1]])
    c0, c1 = rng.uniform(0, 1), rng.uniform(-0.005, 0.005)
    profiles = voigt_profile(x[:, None] - centre, sigma, gamma) / voigt_profile(0, sigma, gamma)
    y = profiles @ height + c0 + c1 * x + rng.normal(0, 0.01, len(x))
    wide, tall = 10 ** rng.uniform(-6, 6, 2)
    shift = rng.choice([0, 400, 2000])
    truth = {"c0": (c0 - c1 * shift) * tall, "c1": c1 * tall / wide}
    peaks = {
        "height": height * tall,
        "centre": (centre + shift) * wide,
        "sigma": sigma * wide,
        "gamma": gamma * wide,
    }
    truth |= {f"{name}{i + 1}": values[i] for name, values in peaks.items() for i in range(3)}
    return pd.DataFrame({"x": (x + shift) * wide, "y": y * tall}), truth


def voigt(rng):
    hits, times = [], []
    for _ in range(100):
        table, truth = spectrum(rng)
        began = time.perf_counter()
        fit = FormulaRegressor(VOIGTS).fit(table)
        times.append(time.perf_counter() - began)
        best = FormulaRegressor(VOIGTS, start=truth, search=False).fit(table)
        hits.append(fit.rss_ <= best.rss_ * 1.001)
    report("Spectra that reach the fit started at the truth", hits)
    print(f"The median fit took {np.median(times):.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (inverse, ratio, shared_ratio, area, f_test, voigt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="+")
    warnings.simplefilter("ignore")
    for name in parser.parse_args().part:
        parts[name](np.random.default_rng(0))
