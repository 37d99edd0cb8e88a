import numpy as np
import pandas as pd
import pytest

from steadfit import load, report
from steadfit.cascade.data.encoding import learn_encoding
from steadfit.cascade.data.ties import Ties, find_ties
from steadfit.cascade.serving import inspection
from steadfit.cascade.serving.effects import column_effects

PLAN = {"line", "streaming", "charge"}


def subscribers(n=1200):
    """The services fix the charge. Those on fibre, the dearest, leave most."""
    rng = np.random.default_rng(0)
    line = rng.choice(["none", "copper", "fibre"], n)
    streaming = np.where(line == "none", "no line", rng.choice(["yes", "no"], n))
    charge = 20 + 25 * (line == "copper") + 55 * (line == "fibre") + 20 * (streaming == "yes")
    X = pd.DataFrame({"line": line, "streaming": streaming, "charge": charge + rng.normal(size=n)})
    X["months"], X["age"] = rng.integers(1, 72, n), rng.uniform(18, 80, n)
    X["total"] = X.months * X.charge
    risk = 2 * (line == "fibre") + (line == "copper") - X.months / 30 + (X.age - 50) / 40
    return X, (risk + 0.3 * rng.normal(size=n)).to_numpy()


def ties_of(X):
    y = np.random.default_rng(0).normal(size=len(X))
    encoding = learn_encoding(X, y, [], None)[0]
    return sorted(map(sorted, find_ties(encoding.matrix(X), y, encoding).groups))


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    fit(*subscribers(), cv=3).save(path := tmp_path_factory.mktemp("tied") / "model")
    return path


@pytest.mark.parametrize(
    ("derive", "tied"),
    [
        (lambda X: 10.76 * X.a, ["a", "z"]),
        (lambda X: np.exp(9 * X.a), ["a", "z"]),
        (lambda X: X.a - 2 * X.b + X.c, ["a", "b", "c", "z"]),
        (lambda X: (X.a + X.b).mask(X.index % 4 == 0), ["a", "b", "z"]),
        (lambda X: X.a / X.b, ["a", "b", "z"]),
        (lambda X: pd.cut(X.a, [0, 0.6, 0.8, 1, 1.2, 1.5, 1.9, 9]).astype(str), ["a", "z"]),
        (lambda X: X.a + X.a.to_numpy()[::-1] / 2, None),
    ],
)
def test_copies_sums_products_and_bins_are_tied_but_a_correlated_column_is_not(derive, tied):
    X = pd.DataFrame(np.random.default_rng(1).lognormal(0, 0.4, (400, 5)), columns=list("abcde"))
    assert ties_of(X.assign(z=derive(X))) == ([tied] if tied else [])


@pytest.mark.parametrize("shape", [(25, 200), (60, 60), (500, 20)])
def test_neither_chance_nor_one_wild_row_ties_columns(shape):
    X = pd.DataFrame(np.random.default_rng(2).lognormal(size=shape)).add_prefix("x")
    X.iloc[0] = 1e6
    assert ties_of(X) == []


def test_tied_columns_are_named_and_share_one_importance(saved):
    summary = load(saved).summary()
    assert sorted(map(set, summary["tied"]), key=len) == [{"months", "total"}, PLAN]
    assert len({summary["importance"][name] for name in PLAN}) == 1
    assert sum(summary["importance"].values()) == pytest.approx(1)
    assert all(" + ".join(group) in summary.text() for group in summary["tied"])


def test_an_explanation_scores_only_customers_who_could_exist(saved, monkeypatch):
    model, X, scored, predict = load(saved), subscribers()[0], [], inspection._predict
    monkeypatch.setattr(inspection, "_predict", lambda *a: scored.append(a[1]) or predict(*a))
    shares = model.explain(X[:40])
    assert shares.sum(axis=1).tolist() == pytest.approx(model.predict(X[:40]), abs=1e-6)
    assert shares.charge.corr(X.charge[:40]) > 0.8

    rows = pd.DataFrame(np.vstack(scored), columns=X.columns)
    for column in learn_encoding(*subscribers(), [], None)[0].columns:  # It has readable labels.
        cells, seen = rows[column.name], getattr(column, "seen", None)
        rows[column.name] = (
            np.take(seen, cells.astype(int)) if seen else column.standard.undo(cells)
        )
    price = X.groupby(["line", "streaming"]).charge.mean().rename("price")
    rows = rows.join(price, on=["line", "streaming"])
    assert ((rows.charge - rows.price).abs() < 4).all()
    assert np.quantile(np.abs(rows.total / rows.months / rows.charge - 1), 0.95) < 0.1


def test_a_loaded_models_plot_follows_the_data_along_a_tied_column(saved):
    X, y = subscribers()
    panels = {a.get_xlabel(): a for a in report.figures(load(saved), X, y=y)["effects"].axes}
    model, data = (line.get_ydata() for line in panels["charge"].lines)
    assert model == pytest.approx(data, abs=0.15)
    assert model[-1] - model[0] > 1.5
    assert panels["charge"].get_title("left") == "tied to 2 columns"
    assert np.polyfit(*panels["age"].lines[0].get_data(), 1)[0] == pytest.approx(1 / 40, rel=0.2)


def test_a_local_effect_leaves_out_a_correlated_columns_effect_and_rows_far_from_the_data(fit):
    rng = np.random.default_rng(3)
    a, noise = rng.uniform(-1, 1, 1500), rng.normal(size=(2, 1500))
    X = pd.DataFrame({"a": a, "b": a + 0.3 * noise[0]})
    y = 2 * X.b.to_numpy() - a + 0.05 * noise[1]
    model = fit(X, y, cv=2)
    effects = {e.name: e for e in column_effects(model.fitted, {"a": 1}, X, y, 0)}
    values, (curve,) = effects["a"].values, effects["a"].means
    assert curve == pytest.approx(y.mean() - values, abs=0.1)
    assert np.polyfit(values, effects["a"].actual, 1)[0] == pytest.approx(1, abs=0.1)


def test_the_command_gives_tied_columns_one_reason(saved, steadfit_command, tmp_path):
    subscribers()[0][:20].to_csv(tmp_path / "new.csv", index=False)
    steadfit_command(
        "predict", saved, tmp_path / "new.csv", "--explain", "--out", tmp_path / "o.csv"
    )
    reasons = pd.read_csv(tmp_path / "o.csv").filter(like="reason_").stack().str.split(":").str[0]
    groups = {frozenset(reason.split(" + ")) for reason in reasons}
    assert groups == set(map(frozenset, [PLAN, {"months", "total"}, {"age"}]))


def test_a_tied_column_that_was_not_measured_is_not_relied_on():
    importance = {"a": 0.5, "b": 0.5, "c": None, "d": np.nan}
    assert Ties([["a", "b"], ["c", "d"]]).reliance(importance) == {"a": 1, "b": 1, "c": 0, "d": 0}
