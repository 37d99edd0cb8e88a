"""What `steadfit predict` says of a file as a whole."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from steadfit import FitWarning


@pytest.fixture
def checked(model, mixed_table, steadfit_command, tmp_path):
    model.save(tmp_path / "model")
    X, y = mixed_table(300, seed=2)

    def run(change, *flags):
        change(X.assign(y=y)).to_csv(path := tmp_path / "new.csv", index=False)
        summary = json.loads(
            steadfit_command("predict", tmp_path / "model", path, "--json", *flags)[1]
        )
        return summary, {f["code"]: f["message"] for f in summary["findings"]}

    return run


def test_a_file_with_the_target_is_scored(checked, mixed_table):
    (summary, found), y = checked(lambda table: table), mixed_table(300, seed=2)[1]
    rows = summary["rows"]
    assert summary["scores"]["r2"] == pytest.approx(r2_score(y, [r["prediction"] for r in rows]))
    inside = [row["lower"] <= actual <= row["upper"] for row, actual in zip(rows, y, strict=True)]
    assert summary["coverage"] == pytest.approx(sum(inside) / 300)
    assert set(found) <= {"unfamiliar_rows"}


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        (lambda t: t.assign(a=t.a / 5).drop(columns="y"), {"columns_shifted"}),
        (lambda t: t[t.a > -0.5], {"some_shift"}),
        (lambda t: t.assign(idle=t.idle / 5), set()),
        (lambda t: t.assign(y=t.y + 1), {"low_coverage"}),
        (lambda t: t.assign(y="unknown"), {"target_not_scored"}),
    ],
)
def test_a_change_counts_as_much_as_the_model_relies_on_it(checked, change, codes):
    found = checked(change)[1]
    assert set(found) - {"unfamiliar_rows"} == codes
    assert all("'a'" in found[code] for code in codes if "shift" in code)


def test_explain_names_the_largest_share_first(checked):
    rows = checked(lambda table: table[table.a.abs() > 1.3][:6], "--explain")[0]["rows"]
    for row in rows:
        name, share = row["reason_1"].split(": ")
        assert name == "a"
        assert (float(share) > 0) == (row["prediction"] > row["baseline"])


def panel(years, trend=0.0, spread=0.0, name="year", first_id=0):
    rng = np.random.default_rng(years[0])
    ids, year = np.repeat(np.arange(60), len(years)), np.tile(years, 60)
    x, noise = rng.normal(size=(2, len(ids)))
    y = 3 * x + trend * (year - 2000) + spread * np.sin(ids) + 0.3 * noise
    return pd.DataFrame({"id": first_id + ids, name: year, "x": x, "y": y})


@pytest.mark.parametrize("name", ["year", "fiscal"])
def test_later_years_are_unfamiliar_only_if_the_year_matters(fit, name):
    old, new = range(2000, 2007), panel([2008, 2009], name=name)
    model = fit(panel(old, name=name).drop(columns="id"), "y", recipe="linear")
    assert model.predict_table(new).unfamiliar.mean() < 0.1
    assert model.predict(new) == pytest.approx(3 * new.x, abs=1)
    model = fit(panel(old, trend=1, name=name).drop(columns="id"), "y", recipe="linear", cv=3)
    with pytest.warns(FitWarning, match="table_moved"):
        assert model.predict_table(new).unfamiliar.all()


def test_a_file_is_compared_with_the_score_of_its_own_kind_of_rows(fit, steadfit_command, tmp_path):
    model = fit(panel(range(2000, 2008), 1, 3), "y", recipe="linear")
    model.save(tmp_path / "model")
    claims = {case["rows"]: case["scores"]["rmse"] for case in model.summary()["cases"]}
    later, new = panel([2008], 1, 3), panel([2003], 1, 3, first_id=100)
    for table, kinds in [
        (later, ["known subjects on later dates"]),
        (pd.concat([later, new]), ["known subjects on later dates", "new subjects"]),
    ]:
        table.to_csv(tmp_path / "new.csv", index=False)
        out = steadfit_command(
            "predict",
            tmp_path / "model",
            tmp_path / "new.csv",
            "--out",
            tmp_path / f"{len(kinds)}.csv",
        )[1]
        lines = [line for line in out.splitlines() if "in training, for" in line]
        for line, kind in zip(lines, kinds, strict=True):
            rmse = line.partition(kind)[2].split()[1]
            assert float(rmse) == pytest.approx(claims[kind], rel=0.01)
