"""Write the example of three kinetic runs. It is simulated, from the law stated here."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

HERE = Path(__file__).parent

MODEL = """\
# Two molecules of A join to make B, which then decays. Time is in minutes, and amounts in mmol/L.
dA/dt = -2*k1*A^2
dB/dt = k1*A^2 - k2*B
B(0) = 0               # A has no initial value here, so each run gets its own, A0
half_life = log(2)/k2  # of B
"""


def run(rng, start):
    """k1 = 0.02 and k2 = 0.08. A is measured less exactly than B, and only in every other row."""
    t = np.arange(0, 61, 2.5)
    a, b = solve_ivp(
        lambda _, y: [-0.04 * y[0] ** 2, 0.02 * y[0] ** 2 - 0.08 * y[1]],
        (0, t[-1]),
        [start, 0],
        t_eval=t,
        rtol=1e-10,
        atol=1e-12,
    ).y
    a = np.where(np.arange(len(t)) % 2, np.nan, a + rng.normal(0, 0.08, len(t)))
    return pd.DataFrame({"t": t, "A": a.round(2), "B": (b + rng.normal(0, 0.02, len(t))).round(3)})


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    (HERE / "kinetics.txt").write_text(MODEL, encoding="utf-8")
    with pd.ExcelWriter(HERE / "kinetics.xlsx", engine="xlsxwriter") as workbook:
        for name, start in {"dilute": 2, "medium": 5, "strong": 10}.items():
            run(rng, start).to_excel(workbook, sheet_name=name, index=False)
