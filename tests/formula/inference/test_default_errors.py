"""The default errors, against dense matrix algebra and against the truth in simulation."""

import pickle

import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.signal import lfilter

from steadfit import SteadfitError, load
from steadfit.formula.inference import noise_covariance as reml

DECAY = "y = a*exp(-k*x) + c"
TRUTH = {"a": 10.0, "k": 0.4, "c": 1.0}
KINDS = {"proportional": 60, "drift": 200, "replicates": 64}


def table_of(kind, rng, n_rows=None, groups=1):
    n_rows, each = n_rows or KINDS[kind], 4 if "replicates" in kind else 1
    x = np.linspace(0, 10, n_rows // each).repeat(each)
    curve, noise = 10 * np.exp(-0.4 * x) + 1, rng.normal(size=(groups, n_rows))
    if "drift" in kind:
        noise = lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], noise)
    if "replicates" in kind:
        noise = (noise + 2 * rng.normal(size=(groups, n_rows // 4)).repeat(4, axis=1)) / np.sqrt(5)
    y = curve + noise * (0.05 * curve if "proportional" in kind else 0.2)
    g = np.arange(groups).repeat(n_rows)
    return pd.DataFrame({"g": g, "x": np.tile(x, groups), "y": y.ravel()})


def jacobian_of(x, a, k, c):
    return np.column_stack([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones(len(x))])


def correlations_of(x, share, rho):
    places = np.unique(x, return_inverse=True)[1]
    return share * rho ** np.abs(places[:, None] - places) + (1 - share) * np.eye(len(x))


def dense_noise(fit, x, fitted, group=0):
    """The covariance matrix of the noise that a fit says it found in one group."""
    found = reml.NoiseCovariance(*np.array(fit.fitted.fits.noise)[:, group])
    sd = fit.fitted.fits.quality.noise[group] * np.sqrt(found.relative_variance(np.abs(fitted)))
    return np.outer(sd, sd) * correlations_of(x, found.share, found.autocorrelation)


def test_the_kalman_filter_gives_the_dense_restricted_likelihood(rng):
    x, rows, rises = np.sort(rng.integers(0, 12, 30)), rng.normal(size=(30, 3)), rng.random((2, 30))
    links = np.append(reml.NEW_SERIES, np.where(np.diff(x), reml.NEXT_PLACE, reml.SAME_PLACE))
    fit = reml.LinearisedFit(rows, rises, np.arange(30), links, np.array([[0, 30]]))
    deviance, variance = fit.evaluate(np.array([[[1, np.log(9), np.log(3), np.log(2)]]]))
    sd, basis, residuals = np.sqrt(1 + 8 * rises[1]), rows[:, :2], rows[:, 2]
    precision = np.linalg.inv(np.outer(sd, sd) * correlations_of(x, 0.75, np.exp(-1 / 2)))
    curvature = basis.T @ precision @ basis
    left = residuals - basis @ np.linalg.solve(curvature, basis.T @ precision @ residuals)
    expected = left @ precision @ left / 28
    volume = np.linalg.slogdet(curvature)[1] - np.linalg.slogdet(precision)[1]
    assert_allclose([deviance[0, 0], variance[0, 0]], [volume + 28 * np.log(expected), expected])


@pytest.mark.parametrize("kind", [*KINDS, "proportional drift", "proportional replicates"])
def test_the_values_are_least_squares_and_the_errors_a_sandwich(kind, single, rng):
    table = table_of(kind, rng, 200)
    fit, textbook = single(DECAY, table), single(DECAY, table, loss="squared")
    assert fit.params_ == textbook.params_
    bread = np.linalg.pinv(jacobian_of(table.x, *fit.params_.values()))
    noise = dense_noise(fit, table.x, fit.predict(table))
    assert_allclose(fit.covariance_, bread @ noise @ bread.T, rtol=1e-6)
    words = {"proportional": "grows with", "drift": "drifts", "replicates": "shared by"}
    said = fit.summary()["noise_found"]
    assert {name for name, word in words.items() if word in said} == set(kind.split())
    assert not [one for one in fit.findings_ if one.severity == "warning"]


def test_shared_parameters_get_the_sandwich_of_one_dense_fit(grouped, rng):
    table = table_of("proportional drift", rng, 80, groups=3)
    fits = grouped(DECAY, table, "g", ["k"])
    x, fitted = table.x[:80], fits.predict(table).reshape(3, 80)
    each = [jacobian_of(x, *row) for row in fits.table[["a", "k", "c"]].to_numpy()]
    own = block_diag(*(one[:, [0, 2]] for one in each))
    bread = np.linalg.pinv(np.column_stack([own, np.concatenate(each)[:, 1]]))
    noise = block_diag(*(dense_noise(fits, x, fitted[g], g) for g in range(3)))
    errors = np.sqrt(np.diag(bread @ noise @ bread.T))
    assert "drifts" in fits.summary()["noise_found"]
    assert_allclose(fits.table[["a_stderr", "c_stderr"]], errors[:-1].reshape(3, 2), rtol=1e-5)
    assert_allclose(fits.table["k_stderr"], errors[-1], rtol=1e-5)


@pytest.mark.parametrize(("kind", "sigma"), [*((kind, None) for kind in KINDS), ("even", 0.07)])
def test_the_test_of_sharing_keeps_its_level_and_its_power(kind, sigma, grouped, rng):
    tables = [table_of(kind, rng, 100, groups=3) for _ in range(30)]
    fits = [grouped(DECAY, table, "g", ["k"], start=TRUTH, sigma=sigma) for table in tables]
    assert sum(one.f_test_.p < 0.05 for one in fits) <= 4
    slower = tables[0].assign(x=tables[0].x * np.where(tables[0].g == 0, 1.6, 1))
    assert grouped(DECAY, slower, "g", ["k"], sigma=sigma).f_test_.p < 0.005


@pytest.mark.parametrize("heights", [[10, 1], [1, 2, 4, 8]])
def test_the_test_of_sharing_is_that_of_dense_algebra_for_unlike_groups(heights, grouped, rng):
    table = table_of("proportional", rng, 400, groups=len(heights))
    table["y"] *= np.array(heights)[table["g"]]
    separate = grouped(DECAY, table, "g", loss="squared")
    found, textbook = (grouped(DECAY, table, "g", ["k"], loss=loss) for loss in (None, "squared"))
    each = [jacobian_of(table.x[:400], *row) for row in separate.table[[*TRUTH]].to_numpy()]
    own = block_diag(*(one[:, [0, 2]] for one in each))
    models = block_diag(*each), np.column_stack([own, np.concatenate(each)[:, 1]])
    larger, smaller = (one @ np.linalg.pinv(one) for one in models)
    weights = (larger - smaller) * (0.05 * separate.predict(table)) ** 2
    total, squares = np.trace(weights), np.sum(weights * weights.T)
    assert found.f_test_.f == pytest.approx((textbook.rss_ - separate.rss_) / total, rel=0.15)
    assert found.f_test_.df1 == pytest.approx(total**2 / squares, rel=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_and_bands_hold(kind, grouped, rng):
    table, fresh = (table_of(kind, rng, groups=400) for _ in range(2))
    fits = grouped(DECAY, table, "g", start=TRUTH, search=False)
    found = fits.parameter_table()
    held = [(found[f"{p}_lower"] < v) & (v < found[f"{p}_upper"]) for p, v in TRUTH.items()]
    assert 0.92 < np.mean(held) < 0.98
    inside = fresh.y.between(*fits.predict_interval(fresh).T)
    assert inside.groupby(fresh.x // 3.34).mean().min() > 0.91


def test_even_noise_nearly_always_gets_the_textbook_errors(grouped, rng):
    table = table_of("even", rng, 40, groups=120)
    ours, textbook = (grouped(DECAY, table, "g", loss=loss).table for loss in (None, "squared"))
    assert (ours["k_stderr"] == textbook["k_stderr"]).mean() > 0.92


@pytest.mark.parametrize("kind", [*KINDS, "even"])
def test_a_stream_gets_the_true_errors(kind, single, rng):
    table = table_of(kind, rng, 120_000)
    jacobian, curve = jacobian_of(table.x, *TRUTH.values()), 10 * np.exp(-0.4 * table.x) + 1
    sd = 0.05 * curve if kind == "proportional" else 0.2
    bread = np.linalg.pinv(jacobian) * np.asarray(sd)
    inflation = {"drift": 1.7 / 0.3, "replicates": 1 + 3 * 0.8}.get(kind, 1)
    expected = np.sqrt(inflation * (bread**2).sum(axis=1))
    assert_allclose(list(single(DECAY, table.sample(frac=1)).stderr_.values()), expected, rtol=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_units_row_order_and_saving_change_nothing(kind, single, rng, tmp_path):
    table = table_of(kind, rng)
    fit = single(DECAY, table)
    other = single(DECAY, table.sample(frac=1, random_state=0).assign(y=1e-9 * table.y))
    assert other.stderr_["k"] == pytest.approx(fit.stderr_["k"], rel=1e-5)
    fit.save(tmp_path / "fit.steadfit")
    for copy in load(tmp_path / "fit.steadfit"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(copy.predict_interval(table), fit.predict_interval(table))
        assert copy.summary()["noise_found"] == fit.summary()["noise_found"]
    assert_allclose(copy.intervals(0.9)["k"], fit.intervals(0.9)["k"])


def test_a_sigma_that_is_too_small_is_scaled_up(single, rng):
    table = table_of("even", rng, 40)
    fit, scaled = single(DECAY, table, sigma=0.05), single(DECAY, table, loss="squared")
    assert fit.stderr_ == pytest.approx(scaled.stderr_)
    assert_allclose(fit.predict_interval(table), scaled.predict_interval(table))
    kept = single(DECAY, table, sigma=0.05, loss="squared")
    assert kept.stderr_["k"] < fit.stderr_["k"] / 3


@pytest.mark.parametrize("kind", KINDS)
def test_the_errors_keep_to_a_sigma_that_is_larger_than_the_scatter(kind, single, rng):
    table = table_of(kind, rng)
    found, textbook = (single(DECAY, table, sigma=5, loss=loss) for loss in (None, "squared"))
    assert found.noise_["sigma"] == pytest.approx(5)
    assert found.stderr_["a"] > textbook.stderr_["a"]


@pytest.mark.parametrize("share", [0, 0.02])
def test_errors_hold_for_responses_whose_noise_differs(share, grouped, rng, tmp_path):
    t = np.tile(np.linspace(0.1, 8, 40), 200)
    curves = np.column_stack([10 * np.exp(-t / 2), 1e4 * (1 - np.exp(-t / 2))])
    sd = curves * [0.05, share] + [0, 30 * (share == 0)]
    old, new = curves + sd * rng.normal(size=(2, *curves.shape))
    table = pd.DataFrame({"g": np.arange(len(t)) // 40, "t": t, "A": old[:, 0], "B": old[:, 1]})
    grouped("A = a*exp(-k*t); B = b*(1-exp(-k*t))", table, "g").save(tmp_path / "model")
    fits = load(tmp_path / "model")
    ends, bands = fits.intervals(method="linear"), fits.predict_interval(table)
    assert np.mean((ends["a_lower"] < 10) & (ends["a_upper"] > 10)) > 0.87
    inside = (bands[..., 0] < new) & (new < bands[..., 1])
    assert inside.reshape(200, 4, 10, 2).mean(axis=(0, 2)).min() > 0.88


def test_a_logarithm_on_the_left_of_even_noise_gets_bands_of_even_width(single, rng):
    x = np.linspace(0, 5, 200)
    table = pd.DataFrame({"x": x, "y": 10 * np.exp(-0.5 * x) + rng.normal(0, 0.05, 200)})
    widths = np.diff(single("log(y) = a - k*x", table).predict_interval(table))[[70, 199], 0]
    assert_allclose(widths, 2 * 1.96 * 0.05, rtol=0.3)


def test_an_error_that_each_level_of_a_second_column_shares_is_found(single, rng):
    day, x = np.arange(20).repeat(10), rng.random(200)
    y = 2 * x + 0.1 * day + rng.normal(size=20)[day] + 0.3 * rng.normal(size=200)
    fit = single("y = a + b*x + c*day", pd.DataFrame({"x": x, "day": day, "y": y}))
    assert fit.stderr_["c"] == pytest.approx(1 / np.sqrt(20 * np.var(day)), rel=0.35)


@pytest.mark.parametrize("kind", ["proportional", "drift", "even"])
def test_readings_with_limits_get_the_noise_that_they_show(kind, single, rng):
    table = table_of(kind, rng, 200)
    table["y"] = table["y"].astype(object).mask(table["y"] < 1.3, "<1.3")
    fit = single(DECAY, table)
    loss = "auto" if kind == "proportional" else "squared"
    named = single(DECAY, table, loss=loss, correlation="ar1" if kind == "drift" else None)
    assert (fit.params_, fit.stderr_) == (named.params_, named.stderr_)
    assert not {"uneven_noise", "residual_pattern"} & {one.code for one in fit.findings_}
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.predict_interval(table), named.predict_interval(table))
    assert copy.get_params()["loss"] is None


@pytest.mark.parametrize("kind", ["replicates", "drift"])
def test_a_limit_that_says_nothing_leaves_the_errors_as_they_were(kind, single, rng, monkeypatch):
    monkeypatch.setattr("steadfit.formula.cures.solve_again", lambda *given, **changes: None)
    table = table_of(kind, rng, 96).sample(frac=1, random_state=0)
    limited = pd.concat([table, pd.DataFrame({"x": [5.0], "y": ["<100"]})], ignore_index=True)
    fit, plain = single(DECAY, limited), single(DECAY, table)
    assert fit.stderr_ == pytest.approx(plain.stderr_, rel=0.03)
    widths = [np.diff([*one.intervals().values()]) for one in (fit, plain)]
    assert_allclose(*widths, rtol=0.05)


@pytest.mark.parametrize("n_rows", [3000, 70_000])
def test_many_limits_do_not_pass_for_drift(n_rows, single, rng, warned):
    """The larger table is streamed, and has its first limit after its first part."""
    table = table_of("even", rng, n_rows)
    table["y"] = table.y.round(4).astype(str).mask(table.y < 1.6, "<1.6")
    parts = pyarrow.dataset.dataset(pyarrow.Table.from_pandas(table).to_batches(10_000))
    fit, textbook = single(DECAY, parts), single(DECAY, table, loss="squared")
    assert fit.params_ == pytest.approx(textbook.params_, rel=1e-4)
    assert fit.stderr_ == pytest.approx(textbook.stderr_, rel=0.02)
    assert not warned(fit)


def test_one_rows_own_limit_does_not_hide_the_noise_of_the_rest(single, rng):
    table = table_of("replicates", rng, 96)
    limited = table.assign(y=[*table.y[:-1], f">{table.y.iloc[-1] - 0.05:.3f}"])
    assert single(DECAY, limited).stderr_ == pytest.approx(single(DECAY, table).stderr_, rel=0.15)


def test_limits_that_are_tied_but_scattered_do_not_hide_the_noise(single, rng):
    table = table_of("drift", rng, 300)
    limits = np.quantile(table.y, 0.1) + np.ptp(table.y) * rng.integers(0, 15, len(table)) / 5
    cells = [f">{limit}" if y > limit else str(y) for y, limit in zip(table.y, limits, strict=True)]
    limited = single(DECAY, table.assign(y=cells))
    assert limited.stderr_ == pytest.approx(single(DECAY, table).stderr_, rel=0.25)


def test_replicates_above_a_limit_show_a_missing_term_and_no_other(grouped, rng):
    g, x = np.arange(200).repeat(30), np.tile(np.linspace(0, 10, 10).repeat(3), 200)
    y = 10 * np.exp(-0.3 * x) + (g < 20) * 3 * np.exp(-2 * x) + rng.normal(0, 0.2, len(x))
    table = pd.DataFrame({"g": g, "x": x, "y": [str(one) if one > 1.2 else "<1.2" for one in y]})
    p_values = grouped("y = a*exp(-k*x)", table, "g").parameter_table().lack_of_fit_p
    assert np.median(p_values[:20]) < 0.001
    assert np.mean(p_values[20:]) == pytest.approx(0.5, abs=0.08)


def test_a_few_places_between_two_limits_give_even_p_values(grouped, rng):
    g, x = np.arange(200).repeat(30), np.tile(np.linspace(0, 10, 10).repeat(3), 200)
    y = 10 * np.exp(-0.3 * x) + rng.normal(0, 0.6, len(x))
    cells = [">7" if one > 7 else "<2" if one < 2 else str(one) for one in y]
    fit = grouped("y = a*exp(-k*x)", pd.DataFrame({"g": g, "x": x, "y": cells}), "g")
    assert fit.parameter_table().lack_of_fit_p.mean() == pytest.approx(0.5, abs=0.1)


def test_one_place_between_two_limits_shows_no_lack_of_fit(grouped, rng):
    g, x = np.arange(20).repeat(12), np.tile(np.repeat([0.0, 2.5, 15.0], 4), 20)
    y = 10 * np.exp(-0.3 * x) + rng.normal(0, 0.2, len(x))
    cells = [">7" if one > 7 else "<1" if one < 1 else str(one) for one in y]
    fit = grouped("y = a*exp(-0.3*x)", pd.DataFrame({"g": g, "x": x, "y": cells}), "g")
    assert "lack_of_fit_p" not in fit.parameter_table()


def test_one_responses_limit_says_nothing_of_another_in_any_units(single, rng):
    t = np.linspace(0, 10, 15).repeat(4)
    b = 10 * np.exp(-0.2 * t) + rng.normal(0, 0.2, len(t))
    a = 10 * np.exp(-0.3 * t) + rng.normal(0, 0.4, len(t))
    table = pd.DataFrame({"t": t, "A": [str(one) if one > 3 else "<3" for one in a]})
    formula = "A = a*exp(-k*t); B = b*exp(-q*t)"
    small, large = (single(formula, table.assign(B=unit * b)) for unit in (1e-3, 1e3))
    assert small.stderr_["k"] == pytest.approx(large.stderr_["k"], rel=1e-3)


def test_errors_in_x_allow_for_what_replicates_share(single, rng):
    table = table_of("replicates", rng, 96).sample(frac=1, random_state=0)
    fit, plain = single(DECAY, table, x_sigma=1e-4), single(DECAY, table)
    assert fit.stderr_ == pytest.approx(plain.stderr_, rel=0.03)


def test_uneven_noise_that_drift_hid_is_fitted_too(single, codes):
    table = table_of("drift", np.random.default_rng(4), 100)
    curve = 10 * np.exp(-0.4 * table.x) + 1
    table["y"] = curve + (table.y - curve) * (curve / 4) ** 0.45
    fit = single(DECAY, table, x_sigma=0.001, start=TRUTH, search=False)
    assert codes(fit, "note") == {"noise_chosen", "correlated_noise"}
    assert not codes(fit)


def test_a_missing_term_among_readings_with_limits_is_not_taken_for_drift(single, rng):
    table = table_of("even", rng, 200)
    table["y"] = table["y"].astype(object).mask(table["y"] < 1.0, "<1.0")
    assert "residual_pattern" in {one.code for one in single("y = a*exp(-k*x)", table).findings_}


@pytest.mark.parametrize("part", ["limits", "x_sigma", "correlation"])
def test_too_small_a_sigma_gives_way_under_every_part_of_the_noise(part, single, codes, rng):
    table = table_of("even", rng, 80)
    if part == "limits":
        table["y"] = table["y"].astype(object).mask(table["y"] < 1.3, "<1.3")
    parts = {"x_sigma": {"x_sigma": {"x": 0.01}}, "correlation": {"correlation": "ar1"}}
    fit = single(DECAY, table, sigma=0.01, **parts.get(part, {}))
    unknown = single(DECAY, table, loss="squared", **parts.get(part, {}))
    assert fit.params_ == pytest.approx(unknown.params_, rel=1e-4)
    assert fit.stderr_ == pytest.approx(unknown.stderr_, rel=1e-3)
    assert "misfit" in codes(fit, "note")
    assert not codes(fit)
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.predict_interval(table), unknown.predict_interval(table), atol=1e-3)
    assert copy.get_params()["absolute_sigma"] is True


@pytest.mark.parametrize(
    ("kind", "given", "cure"),
    [
        ("proportional", {}, {"loss": "auto"}),
        ("drift", {}, {"loss": "squared", "correlation": "ar1"}),
        ("even", {"sigma": 0.01}, {"loss": "squared"}),
        ("even", {}, {"loss": "squared"}),
    ],
)
@pytest.mark.parametrize("random", [["a", "c"], ["a"]])
def test_a_population_gets_the_noise_that_it_shows(kind, given, cure, random, grouped, codes, rng):
    table = table_of(kind, rng, 100, groups=8)
    table["y"] *= rng.normal(1, 0.1, 8)[table["g"]]
    roles = {"by": "g", "shared": ["k"], "random": random}
    fit, named = (grouped(DECAY, table, **roles, **settings) for settings in (given, cure))
    assert fit.population == pytest.approx(named.population, rel=1e-4)
    assert fit.population_stderr == pytest.approx(named.population_stderr, rel=1e-3)
    assert not codes(fit)
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.predict_interval(table), named.predict_interval(table), atol=1e-3)


def test_groups_that_only_together_exceed_sigma_get_the_errors_of_their_scatter(
    grouped, codes, rng
):
    table = table_of("even", rng, 10, groups=100)
    table["y"] += rng.normal(0, 1, 100)[table["g"]]
    roles = {"by": "g", "shared": ["a", "k"], "random": ["c"]}
    fit, unknown = (grouped(DECAY, table, **roles, sigma=sigma) for sigma in (0.18, None))
    assert fit.population_stderr == pytest.approx(unknown.population_stderr, rel=1e-3)
    assert "misfit" in codes(fit, "note")


def test_the_noise_of_a_population_that_starts_at_zero_is_found_in_any_units(grouped, rng):
    x, g = np.tile(np.append(0, np.geomspace(0.2, 24, 11)), 12), np.arange(12).repeat(12)
    curves = rng.normal(10, 1.5, 12)[g] * (np.exp(-0.15 * x) - np.exp(-1.5 * x))
    table = pd.DataFrame({"g": g, "x": x, "y": curves * rng.normal(1, 0.1, 144)})
    roles = {"by": "g", "shared": ["k", "ka"], "random": ["a"]}
    usual, molar = (
        grouped("y = a*(exp(-k*x) - exp(-ka*x))", table.assign(y=table.y * unit), **roles)
        for unit in (1, 1e-9)
    )
    assert molar.noise_["noise_model"] == "proportional"
    assert molar.population_stderr["k"] == pytest.approx(usual.population_stderr["k"], rel=1e-3)


def test_a_second_fit_keeps_the_values_that_are_fixed_by_keys_of_two_columns(
    grouped, codes, rng, tmp_path
):
    table = table_of("proportional", rng, 100, groups=2).assign(plate="A")
    table["y"] = table["y"].astype(object).mask(table["y"] < 1.3, "<1.3")
    fits = grouped(DECAY, table, ["plate", "g"], fixed={"c": {("A", 0): 1, ("A", 1): 1.01}})
    assert fits.table["c"].tolist() == [1, 1.01]
    assert "noise_chosen" in codes(fits, "note")
    fits.save(tmp_path / "fits")
    pd.testing.assert_frame_equal(load(tmp_path / "fits").fit(table).table, fits.table)


def test_uneven_noise_is_a_warning_if_the_fit_with_it_fails(single, codes, rng, monkeypatch):
    table = table_of("proportional", rng, 200)
    table["y"] = table["y"].astype(object).mask(table["y"] < 1.3, "<1.3")

    def refuse(likelihood):
        raise SteadfitError("No fit.")

    monkeypatch.setattr("steadfit.formula.noise.estimation._choose_kind", refuse)
    assert "uneven_noise" in codes(single(DECAY, table))
