"""A formula and a cascade together, beside each alone, beyond the range of the training rows.

python benchmarks/cascade_laws.py
"""

import argparse
import warnings

import numpy as np
import pandas as pd

from steadfit import CascadeRegressor, FitWarning, FormulaRegressor

ROWS, NOISE, SEEDS = 1_000, 0.3, range(3)
TRAINED, BEYOND = (1, 10), (10, 14)
# formula: the law, and the effect that it omits
CASES = {
    "y = a*x^n + c": (lambda x: 2 * x**1.5 + 5, lambda X: 4 * np.sin(2 * X.z)),
    "y = a*exp(k*x) + c": (lambda x: 4 * np.exp(0.22 * x) + 1, lambda X: 3 * X.z * (X.line == "b")),
    "y = v*x/(k + x) + c": (lambda x: 90 * x / (12 + x), lambda X: 6.0 * (X.z > 1) - 2),
}


def table(law, omitted, span, seed):
    rng = np.random.default_rng([seed, *span])
    X = pd.DataFrame({"x": rng.uniform(*span, ROWS), "z": rng.uniform(-3, 3, ROWS)})
    X["line"] = rng.choice(["a", "b"], ROWS)
    return X, law(X.x) + omitted(X) + rng.normal(0, NOISE, ROWS)


def errors(models, law, omitted):
    """Each model's RMSE beyond the training range, averaged over the seeds."""
    runs = []
    for seed in SEEDS:
        (X, y), (X_far, y_far) = (table(law, omitted, span, seed) for span in (TRAINED, BEYOND))
        residuals = [model.fit(X, y).predict(X_far) - y_far for model in models]
        runs.append(np.sqrt(np.mean(np.square(residuals), axis=1)))
    return np.mean(runs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int)
    jobs = parser.parse_args().jobs
    warnings.simplefilter("ignore", FitWarning)
    for text, (law, omitted) in CASES.items():
        formula = FormulaRegressor(text, n_jobs=1)
        both, cascade = CascadeRegressor(base=formula, n_jobs=jobs), CascadeRegressor(n_jobs=jobs)
        together, *alone = errors([both, formula, cascade], law, omitted)
        exact, needless = errors([formula, both], law, lambda X: 0)
        print(
            f"{text}: formula {alone[0]:.2f}, cascade {alone[1]:.2f}, together {together:.2f} "
            f"({together / min(alone):.2f} of the better). Where nothing is omitted the trees add "
            f"{needless / exact - 1:.1%}."
        )


if __name__ == "__main__":
    main()
