"""How often a fit reads an input of rate equations in the right way, when the text does not say.

Each table is simulated from dy/dt = g*u - k*y on a fine grid, with 30 uneven rows. A fit counts as
sound if its k is within one standard error of the fit that is told the true interpolation.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from steadfit import FormulaRegressor

TEXT = "dy/dt = g*u - k*y; y(0) = 0"
TABLES, ROWS, STEP, RATE = 20, 30, 0.01, 0.5
GRID = np.arange(3001) * STEP

Column = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def infusion(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    return 1.0 * (t < rng.uniform(5, 20))


def set_points(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    return rng.uniform(0, 1, 5)[(t // 6.1).astype(int)]


def ladder(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    return t // rng.uniform(3, 5)


def new_in_each_row(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    return rng.uniform(0, 1, len(t))


def wave(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    return 1 + np.sin(t / rng.uniform(2, 6) + rng.uniform(0, 6))


def program(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    return np.interp(t, rng.uniform(5, 15) + np.array([0, rng.uniform(2, 6)]), [0.2, 1])


#: The input, its true interpolation, and what the table records of it.
CASES: dict[str, tuple[Column, str, Callable[[np.ndarray], np.ndarray]]] = {
    "an infusion": (infusion, "previous", np.asarray),
    "an infusion, coded by its intervals' ends": (infusion, "next", np.asarray),
    "five set points": (set_points, "previous", np.asarray),
    "set points, given only where they change": (
        set_points,
        "previous",
        lambda u: np.where(np.diff(u, prepend=np.nan) == 0, np.nan, u),
    ),
    "a ladder of equal steps": (ladder, "previous", np.asarray),
    "a new level in each row": (new_in_each_row, "previous", np.asarray),
    "a wave": (wave, "linear", np.asarray),
    "a wave, rounded to nine levels": (wave, "linear", lambda u: np.round(4 * u) / 4),
    "a wave, rounded to three levels": (wave, "linear", np.round),
    "a ramp between two rests": (program, "linear", np.asarray),
}


def simulate(case: str, noise: float, seed: int) -> pd.DataFrame:
    """Return a table whose noise is this share of the response's standard deviation."""
    (column, method, recorded), rng = CASES[case], np.random.default_rng(seed)
    rows = np.append(0, 100 * np.arange(1, ROWS) + rng.integers(-30, 30, ROWS - 1))
    t, middles = GRID[rows], GRID + STEP / 2
    if method == "linear":
        fine = column(rng, middles)
        u = fine[rows]
    else:
        u = column(rng, t)
        fine = u.take(t.searchsorted(middles) - (method == "previous"), mode="clip")
    decay = np.exp(-RATE * STEP)
    y = lfilter([0, (1 - decay) / RATE], [1, -decay], fine)[rows]
    return pd.DataFrame({"t": t, "u": recorded(u), "y": y + rng.normal(0, noise * y.std(), ROWS)})


def score(case: str, noise: float, seed: int) -> list[bool]:
    """Return whether the choice is right and the fit sound, and whether a linear one is sound."""
    table, method = simulate(case, noise, seed), CASES[case][1]
    chosen, told, linear = (
        FormulaRegressor(TEXT + (f"; interpolation(u) = {one}" if one else "")).fit(table)
        for one in (None, method, "linear")
    )
    rates = chosen.fitted.spec.equation.rates
    errors = (abs(fit.params_["k"] - told.params_["k"]) for fit in (chosen, linear))
    is_right = rates is not None and rates.interpolation("u") == method
    return [is_right, *(error <= told.stderr_["k"] for error in errors)]


def main() -> None:
    warnings.simplefilter("ignore")
    print(f"Of {TABLES} tables: right choice / sound fit / sound fit if always linear")
    for case in CASES:
        counts = (
            np.sum([score(case, noise, seed) for seed in range(TABLES)], axis=0)
            for noise in (0.02, 0.1, 0.3)
        )
        print(f"| {case} |", *(" / ".join(map(str, own)) + " |" for own in counts), flush=True)


if __name__ == "__main__":
    main()
