import gc
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import curve_fit

from steadfit import FitWarning, SteadfitError, fit_groups, load
from steadfit.core.archive import write_archive

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DECAY = "y = a*exp(-x/tau) + c"
NAMES = ["a", "tau", "c"]
ERRORS = [f"{name}_stderr" for name in NAMES]
PEAK = "y = a*exp(-0.5*((x - m)/s)^2) + b"


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def peak(x, a, m, s, b):
    return a * np.exp(-0.5 * ((x - m) / s) ** 2) + b


@pytest.fixture
def peaks(rng):
    truth = rng.uniform([2, 2, 0.5, 0], [8, 8, 1.5, 1], (2500, 4))
    x = np.linspace(0, 10, 64)
    y = peak(x, *truth.T[..., None]) + rng.normal(0, 0.1, (len(truth), len(x)))
    columns = {"g": np.arange(y.size) // len(x), "x": np.resize(x, y.size), "y": y.ravel()}
    return pd.DataFrame(columns), truth


def test_groups_of_any_size_agree_with_scipy(decays):
    table = decays([5, 9, 64, 129, 6000], taus=[1, 2, 3, 4, 5])
    with warnings.catch_warnings(action="error"):
        found = fit_groups(DECAY, table, by="g").table
    assert list(found.columns) == ["g", *NAMES, *ERRORS, "rss", "findings"]
    assert (found["findings"] == "").all()
    for g, rows in table.groupby("g"):
        params, covariance = curve_fit(decay, rows.x, rows.y, [6, g + 1, 1], xtol=1e-14, ftol=1e-14)
        assert_allclose(found.loc[g, NAMES].astype(float), params, rtol=1e-6)
        assert_allclose(found.loc[g, ERRORS].astype(float), np.diag(covariance) ** 0.5, rtol=1e-4)
        assert found.rss[g] == pytest.approx(((rows.y - decay(rows.x, *params)) ** 2).sum())


@pytest.mark.parametrize("start", [None, {"a": 5, "m": 5, "s": 1, "b": 0}, {"m": 5, "s": 1}])
def test_thousands_of_peaks_are_found_without_a_warning(peaks, start):
    table, truth = peaks
    with warnings.catch_warnings(action="error"):
        fits = fit_groups(PEAK, table, "g", start=start)
    errors = fits.table[["a_stderr", "m_stderr", "s_stderr", "b_stderr"]].to_numpy()
    scores = np.abs(fits.table[["a", "m", "s", "b"]].to_numpy() - truth) / errors
    assert scores.max() < 6
    assert 0.94 < (scores < 2).mean() < 0.96
    assert ("search_took_over" in {f.code for f in fits.findings_}) == (start is not None)
    assert len(fits.summary().text().splitlines()) < 28


def test_the_result_is_the_same_on_any_number_of_threads(peaks):
    one, two = (fit_groups(PEAK, peaks[0], "g", n_jobs=n).table for n in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_row_order_index_and_units_do_not_matter(decays):
    table = decays([20, 30, 40])
    other = table.sample(frac=1, random_state=0).set_axis(["r"] * len(table))
    other = other.assign(x=other.x * 1e-9, y=other.y * 1e12)
    plain, scaled = (fit_groups(DECAY, t, "g").table[NAMES + ERRORS] for t in (table, other))
    assert_allclose(scaled / ([1e12, 1e-9, 1e12] * 2), plain, rtol=1e-5)


SETTINGS = [
    {"loss": "relative"},
    {"loss": "poisson"},
    {"loss": "huber"},
    {"loss": "cauchy"},
    {"sigma": "sd"},
    {"sigma": "sd", "absolute_sigma": False},
    {"fixed": {"c": 100}},
    {"bounds": {"tau": (None, 2.5)}},
    {"start": {"a": 500, "tau": 2, "c": 90}, "search": False},
    {"derived": {"half_life": "log(2)*tau"}},
    {"formula": "log(y) = log(a*exp(-x/tau) + c)", "sigma": "sd"},
    {"formula": "y = a*b*exp(-x/tau) + c"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_group_is_fitted_as_it_would_be_alone(decays, grouped, single, settings):
    table = decays([40, 25]).assign(y=lambda t: (100 * t.y).round(), sd=lambda t: 4 + t.x / 5)
    settings = {"formula": DECAY} | settings
    fits = grouped(table=table, by="g", **settings)
    for g, rows in table.groupby("g"):
        alone, own = single(table=rows, **settings), fits.table.loc[g]
        errors = alone.stderr_ | {name: found.stderr for name, found in alone.derived_.items()}
        assert_allclose([own[f"{name}_stderr"] for name in errors], [*errors.values()], rtol=2e-3)
        assert own["rss"] == pytest.approx(alone.rss_, rel=1e-4)
        assert_allclose(fits.predict(rows), alone.predict(rows), rtol=1e-5)
        for kind in ("prediction", "confidence"):
            ours, theirs = (model.predict_interval(rows, 0.9, kind) for model in (fits, alone))
            assert_allclose(ours, theirs, rtol=1e-4)


def test_an_ill_conditioned_group_keeps_its_digits(rng, grouped):
    x = np.linspace(1000, 1010, 30)
    y = (x - 1005) ** 3 + rng.normal(size=(2, 30))
    table = pd.DataFrame({"g": np.repeat([0, 1], 30), "x": np.tile(x, 2), "y": y.ravel()})
    fits = grouped("y = polynomial(x, 3)", table, "g")
    centred, covariance = np.polyfit(x - 1005, y.T, 3, cov=True)
    assert_allclose(fits.table["c3"], centred[0], rtol=1e-6)
    assert_allclose(fits.table["c3_stderr"], covariance[0, 0] ** 0.5, rtol=1e-5)


BAD = {
    "too_few_rows": lambda rows, rng: rows.head(2),
    "no_degrees_of_freedom": lambda rows, rng: rows.iloc[[0, 8, 29]],
    "no_effect": lambda rows, rng: rows.assign(y=0.0),
    "confounded_parameters": lambda rows, rng: rows.assign(x=1.0),
    "no_signal": lambda rows, rng: rows.assign(y=rng.normal(3, 1, len(rows))),
    "noisy_group": lambda rows, rng: rows.assign(y=rows.y + 40 * (np.arange(len(rows)) == 9)),
    "residual_pattern": lambda rows, rng: rows.assign(y=rows.y + 0.3 * np.sin(2 * rows.x)),
    "poorly_determined": lambda rows, rng: rows.assign(
        y=9 - 0.3 * rows.x + np.resize([0.05, -0.05, 0], 30)
    ),
}


@pytest.mark.parametrize("count", [4, 140])
@pytest.mark.parametrize("code", BAD)
def test_a_bad_group_gets_its_finding_and_spoils_no_other(decays, grouped, rng, code, count):
    table = decays([30] * count)
    good, bad = table[table.g != 1], BAD[code](table[table.g == 1], rng)
    fits = grouped(DECAY, pd.concat([good, bad]), "g")
    assert code in fits.table["findings"][1]
    assert next(f for f in fits.findings_ if f.code == code).message.startswith("Group '1':")
    others = fits.table.drop(index=1).reset_index(drop=True)
    pd.testing.assert_frame_equal(others, grouped(DECAY, good, "g").table, rtol=1e-5)


def test_a_group_with_no_fit_predicts_nan_with_a_reason(grouped):
    x = np.arange(1.0, 7.0)
    table = pd.DataFrame({"g": np.repeat(["ok", "negative", "empty"], 6), "x": np.r_[x, -x, x]})
    table["y"] = np.r_[2 * np.log(x) + 1, x, x * np.nan]
    fits = grouped("y = a*log(x) + b", table, "g")
    assert list(fits.table["findings"]) == ["", "not_finite", "too_few_rows"]
    assert fits.table.loc[1:, ["a", "a_stderr", "rss"]].isna().all(axis=None)
    new = pd.DataFrame({"g": ["ok", "negative", "empty", "new", None], "x": 1.0})
    with pytest.warns(FitWarning, match="no prediction"):
        assert_allclose(fits.predict(new), [1, *[np.nan] * 4])
    with pytest.warns(FitWarning):
        reasons = fits.predict_table(new)["unfamiliar_reason"]
    for reason, words in zip(
        reasons[1:4], ["could not be", "too few rows", "not one"], strict=True
    ):
        assert words in reason


def test_a_row_is_judged_by_its_own_groups_range(decays):
    table = decays([20, 40]).query("g == 0 or x < 6")
    fits = fit_groups(DECAY, table, "g")
    new = pd.DataFrame({"g": [0, 1], "x": 9.0})
    with pytest.warns(FitWarning, match="in its group"):
        assert list(fits.predict_table(new)["unfamiliar"]) == [False, True]
    with pytest.warns(FitWarning, match="extrapolation"):
        fits.predict(new)


def test_several_keys_and_empty_cells(decays):
    table = decays([12] * 4)
    table = table.assign(drug=np.where(table.g < 2, "Z", "A"), day=(table.g % 2).astype(float))
    table.loc[3, "day"], table.loc[15, "y"] = np.nan, np.nan
    fits = fit_groups(DECAY, table, ["drug", "day"])
    assert fits.table[["drug", "day"]].to_numpy().tolist() == [
        ["Z", 0],
        ["Z", 1],
        ["A", 0],
        ["A", 1],
    ]
    assert list(fits.parameter_table()["n_rows"]) == [11, 11, 12, 12]
    assert "2 of 48" in next(f.message for f in fits.findings_ if f.code == "rows_left_out")
    by_number = fit_groups(DECAY, table.dropna(), "g")
    new = pd.DataFrame({"x": [1.0], "day": [1], "drug": ["A"], "g": [3]})
    assert_allclose(fits.predict(new), by_number.predict(new), rtol=1e-6)


def test_outliers_are_listed(decays):
    table = decays([40, 40]).sample(frac=1, random_state=0)
    table.loc[[7, 55], "y"] += 5
    assert sorted(fit_groups(DECAY, table, "g", loss="cauchy").outliers_) == [7, 55]


def test_a_function_and_the_linear_model(decays):
    table = decays([20, 20])

    def opaque(x, a, tau, c):
        return decay(np.asarray(x), a, tau, c)

    expected = fit_groups(DECAY, table, "g").table
    pd.testing.assert_frame_equal(fit_groups(opaque, table, "g", y="y").table, expected, rtol=1e-5)
    with pytest.warns(FitWarning, match="residual_pattern"):
        lines = fit_groups(None, table, "g", y="y").table
    rows = table[table.g == 1]
    assert_allclose(lines.loc[1, ["b_x", "intercept"]].astype(float), np.polyfit(rows.x, rows.y, 1))


def test_a_streamed_table_gives_the_same_fits(decays):
    table = decays([30] * 5).sample(frac=1, random_state=0).astype({"g": str})
    dataset = pyarrow.dataset.dataset(pa.Table.from_pandas(table).to_batches(max_chunksize=16))
    ours, expected = (fit_groups(DECAY, source, "g").table for source in (dataset, table))
    pd.testing.assert_frame_equal(ours, expected)


KEYS = [
    ["007", "温度", "=1+1"],
    [1.5, 2.0, 3.0],
    list(pd.date_range("2024-01-01", periods=3)),
    list(pd.date_range("2024-01-01", periods=3, tz="UTC")),
    pd.Categorical(["c", "a", "b"]),
    pd.array([3, 1, 2], dtype="Int64"),
]


@pytest.mark.parametrize("keys", KEYS, ids=lambda keys: type(keys[0]).__name__)
def test_a_saved_model_is_the_same_model(decays, grouped, tmp_path, keys):
    table = decays([20, 1, 20])
    table["g"] = pd.Series(keys).take(table.g).array
    fits = grouped(DECAY, table, "g", ["tau"], reference=keys[2], derived={"k": "a/tau"})
    fits.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(fits))):
        assert type(copy) is type(fits)
        assert copy.summary().text() == fits.summary().text()
        pd.testing.assert_frame_equal(copy.predict_table(table), fits.predict_table(table))
        pd.testing.assert_frame_equal(copy.table.iloc[:, 1:], fits.table.iloc[:, 1:])


def test_a_model_with_an_altered_array_is_refused(decays, tmp_path):
    fits = fit_groups(DECAY, decays([20, 20]), "g")
    assert fits.novelty_detector.ranges  # It is fitted on first use, from the array to be altered.
    object.__setattr__(fits.fitted.fits, "ranges", np.ones((2, 9)))
    write_archive(tmp_path / "model", fits)
    with pytest.raises(SteadfitError, match="damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"by": "gg"}, "no column 'gg'"),
        ({"by": []}, "must name the column"),
        ({"by": 3}, "a name or a list"),
        ({"by": "y"}, "no group of 'y' has more than 1"),
        ({"shared": ["tua"]}, "not a parameter"),
        ({"reference": 7}, "not a group"),
        ({"fixed": {"a": 1, "tau": 1, "c": 1}}, "nothing to fit"),
        ({"formula": "y = a*log(-1 - x)"}, "In no group"),
        ({"solver": "gd"}, "Levenberg"),
    ],
)
def test_refusals(decays, settings, words):
    with pytest.raises(SteadfitError, match=words):
        fit_groups(table=decays([9, 9]), **{"formula": DECAY, "by": "g"} | settings)


def test_a_dropped_fit_frees_its_rows_without_the_garbage_collector():
    rng = np.random.default_rng(0)
    x, centres = np.tile(np.linspace(0, 10, 100), 1000), rng.uniform(3, 7, 1000).repeat(100)
    y = peak(x, 3, centres, 1, 0.5) + rng.normal(0, 0.1, len(x))
    table = pd.DataFrame({"g": np.arange(len(x)) // 100, "x": x, "y": y})
    start = {"a": 2, "m": 3, "s": 0.5, "b": 0}  # From here, some widths turn negative on the way.
    fit_groups(PEAK, table, "g", start=start)
    gc.disable()
    tracemalloc.start()
    try:
        fit_groups(PEAK, table, "g", start=start)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < x.nbytes / 2


def test_an_estimate_of_exactly_zero_has_fiellers_interval(grouped):
    x, noise = np.array([-1.0, -1, 1, 1]), np.array([0.25, -0.25, 0.25, -0.25])
    table = pd.DataFrame({"g": [0] * 4 + [1] * 4, "x": [*x, *x], "y": [*(4 * x + noise), *noise]})
    fits = grouped("y = b*x", table, "g")
    assert fits.table["b"][1] == 0
    # Both slopes have the variance s²/4, so the ends solve (4·r)² = t²·(1 + r²)·s²/4.
    spread = stats.t.ppf(0.975, 3) ** 2 * (noise @ noise / 3) / 4
    reach = np.sqrt(spread / (16 - spread))
    assert_allclose(fits.ratios()[["ratio", "lower", "upper"]], [[0, -reach, reach]])
    assert_allclose(fits.ratios(reference=1)[["lower", "upper"]], [[-np.inf, np.inf]])


def test_a_chance_alarm_is_told_in_words_with_the_number_of_groups(grouped, single):
    x, noise = np.arange(12.0), np.tile([1.0, -1, -1, 1], 3)
    # The line leaves `noise` whole, so the first group's χ² has p = 0.003.
    sizes = np.array([np.sqrt(stats.chi2.isf(0.003, 10) / 12), 1, 1.1, 1.2, 1.1, 1])
    y = (2 * x + sizes[:, None] * noise).ravel()
    table = pd.DataFrame({"g": np.arange(6).repeat(12), "x": np.tile(x, 6), "y": y})
    textbook = {"sigma": 1, "loss": "squared"}
    assert "misfit" in {one.code for one in single("y = a + b*x", table[:12], **textbook).findings_}
    (finding,) = grouped("y = a + b*x", table, "g", **textbook).findings_
    assert finding.code == "chance_alarms"
    assert "more scatter than the known noise, but in 6 groups" in finding.message
