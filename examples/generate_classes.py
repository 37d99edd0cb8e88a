"""Write the example tables of classes. They are simulated, from the law stated here."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def subscribers(rng, n):
    """New subscribers leave, as do those who complain, and those who pay much for little use."""
    plan = rng.choice(["monthly", "yearly", "family"], n, p=[0.55, 0.25, 0.2])
    months = rng.geometric(1 / 20, n)
    hours = rng.lognormal(2.3, 0.8, n).round(1)
    fee = (np.where(plan == "family", 19, 11) + rng.integers(0, 8, n)).astype(float)
    complaints = rng.poisson(0.6, n)
    score = (
        -2.8
        + 2.2 * np.exp(-months / 6)
        + 1.0 * complaints
        + 1.8 * np.tanh(np.log(fee / hours)) * (plan != "yearly")
    )
    left = np.where(rng.logistic(size=n) < score, "yes", "no")
    columns = {"plan": plan, "months": months, "hours": hours, "fee": fee}
    return pd.DataFrame({**columns, "complaints": complaints, "left": left})


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, n in {"subscribers": 1_000, "new_subscribers": 100}.items():
        subscribers(rng, n).to_csv(HERE / f"{name}.csv", index=False)
