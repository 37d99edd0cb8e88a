"""Write the examples of three studies. All are simulated, from the laws stated here."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def seedlings(rng):
    """Root lengths fall from 42 to 4 mm with a slope of 2, at an EC50 of 12 or of 45 µM."""
    dose = np.repeat([0, 2, 4, 8, 16, 32, 64, 128, 256], 4)
    strains = [
        pd.DataFrame({"strain": strain, "dose": dose, "root": 4 + 38 / (1 + (dose / ec50) ** 2)})
        for strain, ec50 in {"wild type": 12, "resistant": 45}.items()
    ]
    table = pd.concat(strains, ignore_index=True)
    return table.assign(root=(table["root"] + rng.normal(0, 1.8, len(table))).round(1))


def patients(rng):
    """A bolus into one compartment, with CL = 4 L/h and V = 30 L and noise of 0.2 mg/L.

    Their logarithms differ between patients by 0.3 and 0.25, with a correlation of 0.7.
    """
    time, covariance = np.array([0.5, 1, 2, 4, 6, 9, 12, 16]), 0.7 * 0.3 * 0.25
    effects = rng.multivariate_normal([0, 0], [[0.3**2, covariance], [covariance, 0.25**2]], 16)
    tables = []
    for number, (clearance, volume) in enumerate(np.exp(effects) * [4, 30]):
        dose = (300, 400)[number % 2]
        conc = dose / volume * np.exp(-clearance / volume * time) + rng.normal(0, 0.2, len(time))
        columns = {"patient": number + 1, "dose": dose, "time": time, "conc": conc.round(2)}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


def insulation(rng):
    """Weibull lives of shape 2.5, by Arrhenius's law at 0.8 eV. The test ends at 5,000 h."""
    temp = np.repeat([160, 180, 200], 20)
    hours = np.exp(-12.8 + 0.8 * 11604.5 / (temp + 273.15)) * rng.weibull(2.5, len(temp))
    columns = {"hours": np.minimum(hours, 5000).round().astype(int), "failed": 1 * (hours < 5000)}
    return pd.DataFrame({"temp": temp, **columns})


if __name__ == "__main__":
    for make in (seedlings, patients, insulation):
        make(np.random.default_rng(0)).to_csv(HERE / f"{make.__name__}.csv", index=False)
