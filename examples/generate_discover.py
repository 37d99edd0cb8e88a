"""Write the example table for `steadfit discover`. It is simulated, from the law stated here."""

from pathlib import Path

import numpy as np
import pandas as pd

VISCOSITY = 1.0e-6  # Of water, in kPa·s.


def tubes(rng, n=60):
    """Poiseuille's law with 2% noise: mm, mm, kPa and mL/s. The room's humidity plays no part."""
    radius = rng.choice([0.15, 0.2, 0.25, 0.3, 0.4, 0.5], n)
    length = rng.choice([100, 200, 300, 500, 750], n)
    pressure = rng.uniform(0.5, 4, n).round(2)
    flow = np.pi * radius**4 * pressure / (8 * VISCOSITY * length) / 1000
    return pd.DataFrame(
        {
            "radius": radius,
            "length": length,
            "pressure": pressure,
            "humidity": rng.uniform(30, 70, n).round(),
            "flow": [float(f"{value:.4g}") for value in flow * rng.normal(1, 0.02, n)],
        }
    )


if __name__ == "__main__":
    path = Path(__file__).parent / "tubes.csv"
    tubes(np.random.default_rng(1)).to_csv(path, index=False, lineterminator="\n")
