import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from scipy.stats import multivariate_normal
from sklearn.model_selection import train_test_split

from steadfit import CascadeRegressor, FitWarning, FormulaRegressor, load, remember_inputs
from steadfit.core.novelty import RangeDetector
from steadfit.core.novelty.density import negative_pmi
from steadfit.core.novelty.detector import defer_detector
from steadfit.core.novelty.em import Density, fit_gaussian_mixture

CONDITIONAL_SD = np.sqrt(1 - 0.99**2)


def correlated(rng, n, off=None):
    table = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("c")
    noise = rng.normal(size=n) if off is None else off * rng.choice([-1, 1], n)
    table["c7"] = 0.99 * table["c3"] + CONDITIONAL_SD * noise
    return table


def linear_on(table):
    return FormulaRegressor().fit(table, np.random.default_rng(9).normal(size=len(table)))


def test_negative_pmi_is_the_naive_ratio_of_densities_with_empty_cells_left_out():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, 4, 4))
    density = Density(np.array([0.3, 0.7]), rng.normal(size=(2, 4)), roots @ roots.mT + np.eye(4))
    values = np.where(rng.random((30, 4)) < 0.25, np.nan, rng.normal(0, 3, (30, 4)))

    def log_p(row, columns):
        return np.log(
            sum(
                weight
                * multivariate_normal(mean[columns], cov[columns][:, columns]).pdf(row[columns])
                for weight, mean, cov in zip(*density, strict=True)
            )
        )

    expected = np.zeros_like(values)
    for i, row in enumerate(values):
        filled = np.flatnonzero(~np.isnan(row))
        for j in filled if len(filled) > 1 else []:
            expected[i, j] = log_p(row, [j]) + log_p(row, filled[filled != j]) - log_p(row, filled)
    np.testing.assert_allclose(negative_pmi(density, values), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
def test_rows_in_range_but_off_the_pattern_are_all_flagged_by_name(unit, tmp_path):
    rng = np.random.default_rng(1)
    train, usual, odd = (
        unit * correlated(rng, n, off) for n, off in [(1500, None), (1000, None), (300, 6)]
    )
    odd = odd[((odd > train.min()) & (odd < train.max())).all(axis=1)]
    model = linear_on(train)

    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        with pytest.warns(FitWarning, match="too many to be chance"):
            reasons = each.predict_table(odd)["unfamiliar_reason"]
        assert reasons.str.contains("combination").all()
        assert reasons.str.startswith("c3 and c7 ").mean() > 0.98
        assert each.predict_table(usual)["unfamiliar"].mean() < 0.02


@pytest.mark.slow
def test_doses_between_those_of_a_designed_experiment_are_familiar():
    rng = np.random.default_rng(2)
    grid = pd.MultiIndex.from_product([[0.1, 1, 10, 100], [20, 30, 40], range(15)]).to_frame()
    train = pd.DataFrame({"dose": grid[0].to_numpy(), "heat": grid[1].to_numpy()})
    between = pd.DataFrame({"dose": rng.uniform(0.1, 100, 200), "heat": rng.uniform(20, 40, 200)})
    model = linear_on(train)
    assert not model.predict_table(between)["unfamiliar"].any()


@pytest.mark.slow
def test_a_later_date_alone_is_familiar_but_a_new_category_or_size_is_not():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=303),
            "shop": rng.choice(["north", "south"], 303),
            "staff": rng.uniform(0, 10, 303),
            "rain": rng.uniform(0, 1, 303),
        }
    )
    train, new = table[:300], table[300:].copy()
    new["day"] += pd.Timedelta(days=400)
    new.loc[301, "shop"], new.loc[302, "staff"] = "east", 25
    sales = train["staff"] + rng.normal(size=300)
    model = CascadeRegressor("fast").fit(train, sales)
    with pytest.warns(FitWarning):
        reasons = model.predict_table(new)["unfamiliar_reason"].tolist()
    assert reasons[0] == ""
    assert reasons[1] == "shop has an unseen category"
    assert reasons[2].startswith("staff is outside the range")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("name", ["boston", "wine"])
def test_few_held_out_rows_of_a_real_table_are_flagged(reference_data, name):
    """benchmarks/combine.py measures all six tables."""
    table = pd.read_csv(reference_data / "uci" / f"{name}.csv")
    train, test = train_test_split(table, test_size=0.3, random_state=0)
    model = CascadeRegressor("fast", recipe="linear").fit(train, "target")
    assert model.predict_table(test)["unfamiliar"].mean() <= 0.03


def test_em_recovers_a_correlation_although_cells_are_empty_where_the_other_is_high():
    rng = np.random.default_rng(4)
    truth = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    values = rng.multivariate_normal(np.zeros(3), truth, 20_000)
    values[values[:, 0] > 0.7, 1] = values[rng.random(20_000) < 0.2, 2] = np.nan
    density = fit_gaussian_mixture(values, 1)
    np.testing.assert_allclose(density.means[0], 0, atol=0.03)
    np.testing.assert_allclose(density.covariances[0], truth, atol=0.04)


def test_no_component_is_a_single_far_row():
    values = np.random.default_rng(8).normal(size=(600, 3))
    values[0] = 40, -35, 50
    density = fit_gaussian_mixture(values, 6)
    assert np.abs(density.means - values[0]).max(axis=1).min() > 1
    assert density.weights.sum() == pytest.approx(1)


def test_the_detector_is_fitted_once_from_a_private_copy_whoever_asks_first():
    table = correlated(np.random.default_rng(5), 600)
    ranges, values, calls = RangeDetector.of(table), table.to_numpy(copy=True), []
    lazy = defer_detector(lambda: calls.append(1) or ranges, values, n_jobs=2)
    values[:] = 0
    assert not calls
    with ThreadPoolExecutor(4) as pool:
        detectors = list(pool.map(lambda _: lazy.get(), range(4)))
    assert len(calls) == len(set(map(id, detectors))) == 1
    from_frame = defer_detector(ranges, table, n_jobs=1).get()
    np.testing.assert_array_equal(detectors[0].limits, from_frame.limits)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_the_detector_is_the_same_whether_the_table_was_streamed_and_stores_no_row():
    table = correlated(np.random.default_rng(6), 9000)[["c3", "c7", "c0"]]
    streamed = ds.dataset(pa.Table.from_pandas(table).to_batches(1000))
    ours, theirs = (FormulaRegressor("c0 = a*c3 + b*c7").fit(X) for X in (table, streamed))
    np.testing.assert_array_equal(ours.novelty_detector.centre, theirs.novelty_detector.centre)
    np.testing.assert_array_equal(ours.novelty_detector.limits, theirs.novelty_detector.limits)
    assert len(pickle.dumps(ours._novelty)) < 5000


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_remember_inputs_teaches_combinations_to_a_model_that_was_stored_without_them():
    rng = np.random.default_rng(7)
    train, odd = correlated(rng, 500), correlated(rng, 100, off=8).clip(-1.5, 1.5)
    odd = odd[odd[["c3", "c7"]].abs().max(axis=1) < 1.5]
    model = linear_on(train)
    state = model.to_state() | {"judge": model.novelty_detector.by_column}
    older = type(model).from_state(state, 3)
    assert not older.predict_table(odd)["unfamiliar"].any()
    assert remember_inputs(older, train).predict_table(odd)["unfamiliar"].all()
