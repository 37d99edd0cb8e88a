import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import erfc

from steadfit import FitWarning, FormulaRegressor, SteadfitError, discover
from steadfit.formula.discovery.candidates import Candidate, rank_candidates
from steadfit.formula.discovery.description_length import Target

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")


def table_of(law, n=120, noise=0.01, seed=0, **ranges):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.uniform(*ends, n) for name, ends in ranges.items()})
    y = table.eval(law)
    return table.assign(y=y + noise * y.std() * rng.normal(size=n))


def codes(found):
    return [finding.code for finding in found.findings_]


def search(table, **settings):
    """Search with time enough to finish on any machine."""
    return discover(table, "y", time_limit=600, **settings)


def test_a_power_law_is_found_in_any_units_and_an_idle_column_is_left_out():
    table = table_of("3*m*v**2", n=60, m=(1, 5), v=(1, 5), idle=(1, 5))
    first, second = search(table), search(table * [1e-6, 1e9, 7, 1e-20], n_jobs=1)
    assert first.table["formula"][0] == second.table["formula"][0] == "y = a*m*v^2"
    assert first.best.params_["a"] == pytest.approx(3, rel=0.01)
    assert codes(first) == ["formula_chosen"]


def test_pure_noise_gives_a_constant():
    found = search(table_of("x", noise=1e6, x=(1, 5)))
    assert found.table["name"][0] == "constant"
    assert codes(found)[0] == "no_formula"
    assert found.summary().answer.startswith("No formula for y beats a constant")


@pytest.mark.slow
def test_a_formula_whose_rounding_error_follows_the_noise_is_not_ranked():
    # Far in its tail, a probit curve rounds to a staircase that happens to fit these rows best.
    rng, x = np.random.default_rng(0), np.linspace(1, 10, 40)
    rng.uniform(size=40)
    table = pd.DataFrame({"x": x, "y": 5 * np.exp(-x / 3) + rng.normal(0, 0.1, 40)})
    found = search(table)
    assert (np.diff(found.best.predict(table)) < 0).all()
    assert found.table.set_index("name").loc["exponential", "verdict"] != "worse"


@pytest.mark.parametrize(("midpoint", "is_kept"), [(-3, True), (-190, False)])
def test_a_sigmoid_is_ranked_unless_its_terms_cancel(midpoint, is_kept):
    x = np.linspace(1, 10, 40)
    curve = erfc((x - midpoint) / 35) / 2
    y = curve / curve[0] + np.random.default_rng(0).normal(0, 0.01, 40)
    probit = Candidate(f"top*(1 + erf(({midpoint} - x)/35))/2", {"top": 1 / curve[0]}, 6)
    assert bool(rank_candidates([probit], {"x": x}, Target.homoscedastic(y))) == is_kept


def test_a_fast_wave_does_not_interpolate_the_few_values_of_a_column():
    rng = np.random.default_rng(2)
    v, errors = np.sort(rng.uniform(10, 300, 9)), rng.normal(1, 0.04, 9)
    table = pd.DataFrame({"v": v.repeat(3), "load": np.tile([20, 50, 100], 9)})
    table["y"] = table.eval("30*v/load") * errors.repeat(3) * rng.normal(1, 0.01, 27)
    assert search(table).best.formula == "y = a*v/load"


def test_one_late_reading_does_not_hide_a_day_of_hourly_ones():
    x = np.r_[0:25, 60.0]
    y = 10 + 3 * np.sin(2 * np.pi * x / 24) + np.random.default_rng(0).normal(0, 0.1, 26)
    between = pd.DataFrame({"x": [30.0, 42.0]})
    found = search(pd.DataFrame({"x": x, "y": y})).best.predict(between)
    assert found == pytest.approx([13, 7], abs=0.2)


def test_a_long_formula_does_not_win_by_luck_on_eight_rows():
    rng = np.random.default_rng(8)
    table = pd.DataFrame(rng.uniform(1, 5, (8, 3)), columns=["x", "z", "idle"])
    table["y"] = table.eval("x + 2*z") * rng.normal(1, 0.05, 8)
    assert search(table).best.formula == "y = a1*z + a2*x"


@pytest.mark.slow
def test_a_formula_that_follows_the_errors_of_samples_is_doubted_and_averaging_mends_it():
    rng, x = np.random.default_rng(0), np.arange(1.0, 6)
    samples = 3 * x * rng.normal(1, 0.04, 5)
    table = pd.DataFrame({"x": x.repeat(4), "y": samples.repeat(4) + rng.normal(0, 0.1, 20)})
    (doubt,) = [one for one in search(table).findings_ if one.code == "few_distinct_values"]
    assert (doubt.severity, doubt.columns) == ("warning", ("x",))
    assert search(table.groupby("x", as_index=False).mean()).best.formula == "y = slope*x"


@pytest.mark.parametrize(
    ("law", "values", "n_parameters"),
    [
        ("2 + 3*x", [1, 2, 3], 2),
        ("3*x/(1 + x)", [0.3, 1, 3, 9], 2),
        ("3 + x + flag", [1, 2, 3, 4, 5, 6], 3),
    ],
)
def test_a_true_law_at_a_few_replicated_values_is_not_doubted(law, values, n_parameters):
    table = pd.DataFrame({"x": np.repeat(values, 4), "flag": np.tile([0, 1], 2 * len(values))})
    y = table.eval(law)
    found = search(table.assign(y=y + np.random.default_rng(0).normal(0, 0.05 * y.std(), len(y))))
    assert len(found.best.params_) == n_parameters
    assert "few_distinct_values" not in codes(found)


def test_exact_rows_give_the_law_and_no_warning():
    found = search(pd.DataFrame({"x": range(-4, 9), "y": [2.5 * x * x for x in range(-4, 9)]}))
    assert (found.best.formula, found.best.params_) == ("y = a*x^2", {"a": pytest.approx(2.5)})
    assert all(finding.severity == "note" for finding in found.findings_)


@pytest.mark.slow
def test_a_named_law_explains_its_parameters_and_each_row_of_the_table_is_a_formula():
    table = table_of("4*top/(0.7 + top)", top=(0.05, 6))
    found = search(table)
    assert found.table["formula"][0] == "y = top_2*top/(K + top)"
    assert found.summary()["meanings"]["K"] == "where it is half of that"
    for row in found.table.itertuples():
        fit = FormulaRegressor(row.formula, start=row.params, search=False).fit(table)
        assert np.sqrt(fit.rss_ / len(table)) == pytest.approx(row.rmse, rel=1e-4)


@pytest.mark.slow
def test_a_form_outside_the_catalogue_is_found_alike_on_any_number_of_threads():
    table = table_of("2*u*sin(1.3*t)", u=(1, 4), t=(0, 6))
    one, two = (search(table, n_jobs=count).table for count in (1, 2))
    assert one["formula"][0] == "y = a*u*sin(w*t)"
    pd.testing.assert_frame_equal(one, two)


@pytest.mark.slow
def test_measuring_where_rivals_disagree_decides_between_them():
    def measured(x, seed):
        noise = np.random.default_rng(seed).normal(0, 0.03, len(x))
        return pd.DataFrame({"x": x, "y": x**2 + noise})

    table = measured(np.linspace(1, 1.15, 12), 0)
    found = search(table)
    assert "rival_formulas" in codes(found)
    place = found.summary()["measure_next"]["place"]["x"]
    assert not 1 <= place <= 1.15
    more = search(pd.concat([table, measured(np.full(60, place), 1)]))
    rivals = [(one.table["verdict"] == "as good").sum() for one in (found, more)]
    assert more.table["formula"][0] == "y = a*x^2"
    assert rivals[1] < rivals[0]


@pytest.mark.slow
def test_a_flexible_model_wins_on_a_rough_curve_but_not_on_its_smooth_part():
    rng, x = np.random.default_rng(0), np.linspace(1, 10, 400)
    rough = np.interp(x, np.linspace(4, 10, 40), np.append(0, rng.normal(0, 3, 39)))
    table = pd.DataFrame({"x": x, "y": 2 * x + rough + rng.normal(0, 0.05, len(x))})
    with pytest.warns(FitWarning, match="flexible_model_better"):
        hurried = discover(table, "y", time_limit=1e-3)
    settings = {one.code: one.settings for one in hurried.findings_}
    assert settings["search_cut_short"] == {"time_limit": None}
    assert settings["flexible_model_better"] == {"where": None}
    narrower = codes(search(table.query("x < 4")))
    assert {"flexible_model_better", "search_cut_short"}.isdisjoint(narrower)


@pytest.mark.parametrize(("shape", "sign"), [("gaussian", 1), ("lorentzian", -1)])
def test_peaks_and_dips_are_counted_on_their_baseline(shape, sign):
    x = np.linspace(400, 600, 200)
    squares = ((x[:, None] - [450, 475, 540]) / 8) ** 2
    peaks = np.exp(-squares / 2) if shape == "gaussian" else 1 / (1 + squares)
    y = sign * peaks @ [30, 20, 12] + 0.05 * x + 9 + np.random.default_rng(0).normal(0, 0.5, len(x))
    found = search(pd.DataFrame({"x": x, "y": y}), peaks=shape)
    assert (found.n_peaks, found.table["name"][0]) == (3, "3 peaks on a sloping baseline")
    np.testing.assert_allclose(found.best.peaks_["centre"], [450, 475, 540], atol=1)


def test_rows_and_columns_that_are_left_out_are_named():
    table = table_of("2*x", n=20_000, x=(1, 5)).assign(site="a", same=1.0)
    table.loc[3, "x"] = np.nan
    found = search(table.assign(rownames=range(1, len(table) + 1)))
    assert found.best.formula == "y = slope*x"
    unsearched = [one.columns for one in found.findings_ if one.code == "columns_not_searched"]
    assert unsearched == [("site",), ("rownames",), ("same",)]
    assert codes(found).count("rows_left_out") == 1


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda t: t.head(4), {}, "too few rows"),
        (lambda t: t[["y"]], {}, "needs another column"),
        (lambda t: t.assign(**{f"c{i}": t["x"] + i for i in range(8)}), {}, "limit is 8"),
        (lambda t: t * 1e120, {}, "other units"),
        (lambda t: t.assign(z="word"), {"columns": ["z"]}, "'z'"),
        (lambda t: t.assign(z=-t["x"]), {"peaks": "gaussian"}, "one column"),
        (lambda t: t, {"peaks": "hill"}, "must be one of"),
        (lambda t: t, {"time_limit": 0}, "above zero"),
        (lambda t: t, {"columns": ["xx"]}, "no column 'xx'"),
    ],
)
def test_what_cannot_be_searched_is_refused_with_the_cause(change, settings, message):
    with pytest.raises(SteadfitError, match=message):
        discover(change(table_of("x", x=(1, 5))), "y", **settings)


def test_an_error_carries_its_setting_and_columns():
    with pytest.raises(SteadfitError) as caught:
        discover(table_of("x", x=(1, 5), z=(1, 5)), "y", peaks="gaussian")
    assert (caught.value.settings, caught.value.columns) == ({"columns": None}, ("x", "z"))


def test_the_summary_opens_with_the_formula_and_its_error():
    table = table_of("3*x**2", n=40, x=(1, 5))
    found = search(table)
    rmse = np.sqrt(np.mean((found.best.predict(table) - table["y"]) ** 2))
    assert repr(found).startswith("The best formula is y = a*x^2")
    assert f"off by about {rmse:.2g} " in found.summary().answer


def test_a_pickle_restores_the_summary_and_names_no_inner_class():
    found = search(table_of("x**2", n=8, noise=0.2, x=(1, 1.5)))
    assert found.summary()["measure_next"]
    pickled = pickle.dumps(found, protocol=0)
    named = re.findall(rb"steadfit\.formula\.discovery\S*\n(\w+)", pickled)
    assert named == [b"Discovery"]
    assert pickle.loads(pickled).summary() == found.summary()
