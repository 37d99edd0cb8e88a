"""What `steadfit predict` says of a file as a whole."""

import json

import pytest
from sklearn.metrics import r2_score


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
