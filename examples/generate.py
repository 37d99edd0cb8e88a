"""Write the example tables. All are simulated, from the laws stated here."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def assay(rng):
    """Michaelis-Menten rates in four wells, which share Vm = 200 and differ a little in K."""
    conc = np.repeat([0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 2.4], 2)
    wells = [
        pd.DataFrame({"well": well, "conc": conc, "rate": 200 * conc / (k + conc)})
        for well, k in {"A1": 0.11, "A2": 0.12, "B1": 0.13, "B2": 0.12}.items()
    ]
    table = pd.concat(wells, ignore_index=True)
    return table.assign(rate=(table["rate"] + rng.normal(0, 5, len(table))).round(1))


def houses(rng, n):
    """Prices that grow with area and fall with age and distance, with 7% noise."""
    premium = {"centre": 1.5, "harbour": 1.25, "hills": 1.1, "north": 0.9, "airport": 0.75}
    district = rng.choice(list(premium), n)
    area = rng.lognormal(4.6, 0.35, n).round()
    age = rng.uniform(0, 90, n).round()
    station = rng.gamma(2, 0.8, n).round(1)
    garden = rng.random(n) < 0.4
    price = (
        5200
        * area**0.9
        * pd.Series(district).map(premium).to_numpy()
        * (0.75 + 0.25 * np.exp(-age / 20) + 0.15 * (age > 70))
        * np.exp(-0.06 * station + 0.08 * garden + rng.normal(0, 0.07, n))
    )
    return pd.DataFrame(
        {
            "district": district,
            "area": area.astype(int),
            "rooms": np.clip(area / 28 + rng.normal(0, 0.6, n), 1, None).round().astype(int),
            "age": pd.array(np.where(rng.random(n) < 0.04, np.nan, age), dtype="Int64"),
            "station_km": station,
            "garden": np.where(garden, "yes", "no"),
            "price": price.round(-2).astype(int),
        }
    )


def new_houses(rng):
    """Houses to price. The last three are unlike any in `houses`, each in its own way."""
    table = houses(rng, 40).drop(columns="price")
    table.loc[37, "district"] = "island"
    table.loc[38, "area"] = 900
    table.loc[39, ["area", "rooms"]] = [45, 8]
    return table


def birds(rng):
    """Three kinds of bird, in which a larger bird is larger in every measure."""
    kinds = [(130, [62, 11.0, 16.5, 14]), (100, [76, 14.5, 19.0, 24]), (70, [88, 11.5, 23.5, 31])]
    rows = np.vstack(
        [
            np.array(mean) * (1 + rng.normal(0, 0.025, (n, 1)) + rng.normal(0, 0.025, (n, 4)))
            for n, mean in kinds
        ]
    )
    table = pd.DataFrame(
        rng.permutation(rows).round(1), columns=["wing_mm", "bill_mm", "leg_mm", "mass_g"]
    )
    table.insert(0, "ring", [f"R{number:04d}" for number in range(1, len(table) + 1)])
    return table


def pump(rng, n, top_speed):
    """Power that follows the cube of speed, plus a cost of cold oil and of a worn seal."""
    speed = rng.uniform(600, top_speed, n).round()
    oil = rng.uniform(5, 60, n).round(1)
    seal = rng.choice(["new", "worn"], n)
    power = 2 + 4e-9 * speed**3 + 4 * np.exp(-oil / 15) + 1.5 * (seal == "worn")
    return pd.DataFrame(
        {
            "speed": speed.astype(int),
            "oil_temp": oil,
            "seal": seal,
            "power": (power + rng.normal(0, 0.2, n)).round(2),
        }
    )


def response(dose, ec50):
    return 5 + 95 * dose**1.2 / (ec50**1.2 + dose**1.2)


def plate(rng):
    """Dose-response readings of three compounds, one column a replicate."""
    dose = np.array([0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100])
    names, columns = ["dose"], [dose]
    for compound, ec50 in {"A": 0.3, "B": 1.0, "C": 2.5}.items():
        for _ in range(3):
            names.append(compound)
            columns.append((response(dose, ec50) + rng.normal(0, 2.5, len(dose))).round(1))
    return pd.DataFrame(np.column_stack(columns), columns=names)


def unknowns():
    """Readings of samples whose doses are to be read off the plate's curves."""
    return pd.DataFrame({"sample": ["A", "A", "B", "C"], "value": [31.0, 74.5, 52.0, 120.0]})


def elisa(rng):
    """A plate as a reader exports it, and its layout: standards, blanks and samples, in pairs."""
    standards = [1000, 400, 160, 64, 25.6, 10.24, 4.096]
    samples = {f"S{n + 1:02d}": dose for n, dose in enumerate([12, 35, 80, 150, 260, 2000, 55, 20])}
    layout, readings = (np.full((8, 12), "", object) for _ in range(2))
    layout[:, :2] = np.array([*standards, "blank"], object)[:, None]
    layout[:, 2:4] = np.array([*samples])[:, None]
    doses = np.repeat([[*standards, 0], [*samples.values()]], 2, axis=0).T
    values = 0.05 + 4.2 * doses**1.1 / (180**1.1 + doses**1.1) + rng.normal(0, 0.015, doses.shape)
    readings[:, :4] = np.where(values > 3.5, "OVRFLW", values.round(3).astype(str))
    grids = (pd.DataFrame(cells, [*"ABCDEFGH"], range(1, 13)) for cells in (readings, layout))
    text, plan = (grid.to_csv(lineterminator="\n") for grid in grids)
    return "Absorbance at 450 nm\nPlate 1\n\n" + text, plan


def spectrum(rng):
    """Three overlapping Gaussian peaks on a sloping background."""
    nm = np.arange(380, 721, 1.0)
    peaks = sum(
        height * np.exp(-0.5 * ((nm - centre) / width) ** 2)
        for height, centre, width in [(0.8, 480, 14), (0.55, 520, 18), (0.35, 590, 25)]
    )
    absorbance = 0.3 - 0.0003 * nm + peaks + rng.normal(0, 0.008, len(nm))
    return pd.DataFrame({"nm": nm.astype(int), "absorbance": absorbance.round(4)})


def customers(rng, n, first):
    """Regulars, big spenders and bargain hunters. Age and region tell nothing about them."""
    kind = rng.choice(3, n, p=[0.5, 0.2, 0.3])

    def pick(levels, shares):
        return [rng.choice(levels, p=shares[own]) for own in kind]

    return pd.DataFrame(
        {
            "customer": [f"C{number:05d}" for number in range(first, first + n)],
            "basket": rng.lognormal(np.log([32, 140, 18])[kind], 0.35).round(2),
            "visits": rng.poisson(np.array([22, 6, 3])[kind] * rng.gamma(12, 1 / 12, n)),
            "coupons": np.where(
                rng.random(n) < np.array([0.3, 0.05, 0.9])[kind], rng.lognormal(2.5, 0.5, n), 0
            ).round(2),
            "rating": np.where(
                rng.random(n) < 0.1,
                np.nan,
                rng.normal(np.array([4.2, 3.6, 2.7])[kind], 0.8).round(),
            ).clip(1, 5),
            "channel": pick(
                ["shop", "web", "app"], [[0.75, 0.15, 0.1], [0.15, 0.75, 0.1], [0.1, 0.2, 0.7]]
            ),
            "age": rng.integers(18, 80, n),
            "region": rng.choice(["north", "south", "east", "west"], n),
            "left": pick(["no", "yes"], [[0.95, 0.05], [0.85, 0.15], [0.45, 0.55]]),
        }
    )


def sales(rng):
    """Monthly units of three products in three regions, from 2020 to January 2025.

    Each series has its product's season and growth, a level that wanders, and 4% noise. Heaters
    reach the west only in September 2022.
    """
    months = pd.date_range("2020-01-01", "2025-01-01", freq="MS")
    years, parts = np.arange(len(months)) / 12, []
    products = {"fans": (900, 7, 0.6, 0.08), "heaters": (500, 1, 0.5, -0.04)}
    products["lamps"] = 1500, 11.5, 0.2, 0.03
    for region, size in {"north": 1.0, "south": 2.2, "west": 0.3}.items():
        for product, (level, peak, swing, growth) in products.items():
            season = swing * np.cos(2 * np.pi * (months.month - peak) / 12)
            noise = rng.normal(0, 0.015, len(years)).cumsum() + rng.normal(0, 0.04, len(years))
            units = np.rint(size * level * np.exp(season + growth * years + noise)).astype(int)
            part = pd.DataFrame({"month": months, "region": region, "product": product})
            is_late = (region, product) == ("west", "heaters")
            parts.append(part.assign(units=units)[32 * is_late :])
    table = pd.concat(parts).sort_values("month", kind="stable", ignore_index=True)
    return table.assign(month=table["month"].dt.strftime("%b-%y"))


def main():
    rng = np.random.default_rng
    tables = {
        "assay": assay(rng(1)),
        "houses": houses(rng(2), 1200),
        "new_houses": new_houses(rng(3)),
        "birds": birds(rng(4)),
        "customers": customers(rng(20), 1000, 1),
        "new_customers": customers(rng(21), 400, 1001).drop(columns="left"),
        "sales": sales(rng(30))[:-9],
        "january": sales(rng(30))[-9:],
        "pump": pump(rng(6), 500, 1600),
        "faster_pump": pump(rng(7), 40, 2200),
        "unknowns": unknowns(),
        "spectrum": spectrum(rng(8)),
    }
    for name, table in tables.items():
        table.to_csv(HERE / f"{name}.csv", index=False, lineterminator="\n")
    for name, text in zip(("elisa", "elisa_layout"), elisa(rng(10)), strict=True):
        (HERE / f"{name}.csv").write_text(text, encoding="utf-8", newline="")
    plate(rng(9)).to_excel(HERE / "plate.xlsx", index=False, engine="xlsxwriter")


if __name__ == "__main__":
    main()
