import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from steadfit import GaussianMixture, Mixture, load


@pytest.fixture
def birds(examples):
    return examples / "birds.csv"


@pytest.fixture
def cluster(steadfit_command):
    def as_json(*arguments, gaussian=True):
        family = ["--family", "gaussian"] * gaussian
        status, out, err = steadfit_command("cluster", *arguments, *family, "--json")
        assert status == 0, err
        return json.loads(out)

    return as_json


def means(result):
    return np.array([list(one["mean"].values()) for one in result["clusters"]])


def test_gaussians_choose_k_and_name_what_they_leave_out(steadfit_command, birds):
    status, out, _ = steadfit_command(
        "cluster", birds, "--family", "gaussian", "--strict", "--verbose"
    )
    assert status == 0
    assert "3 clusters in 4 columns" in out
    assert "k = 2" in out
    assert "'ring' (ID)" in out


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", Mixture()),
        ("-k 3 --covariance diag --max-iter 50", Mixture(3, covariance_type="diag", max_iter=50)),
        ("--family gaussian", GaussianMixture("auto")),
        ("-k 3 --starts 2", GaussianMixture(3, n_init=2)),
        ("-k 3 --covariance spherical", GaussianMixture(3, covariance_type="spherical")),
        ("-k 3 --densities", GaussianMixture(3)),
    ],
)
def test_only_a_flag_of_theirs_asks_for_gaussians(cluster, birds, tmp_path, flags, expected):
    cluster(birds, *flags.split(), "--save", tmp_path / "model", gaussian=False)
    model = load(tmp_path / "model")
    assert (type(model), model.get_params()) == (type(expected), expected.get_params())


@pytest.mark.slow
def test_iris_falls_into_its_species(cluster, reference_data, tmp_path):
    iris = reference_data / "clusters" / "iris.csv"
    cluster(iris, "-k", 3, "--columns", "x1,x2,x3,x4", "--out", tmp_path / "out.csv")
    rows = pd.read_csv(tmp_path / "out.csv")
    assert pd.crosstab(rows["label"], rows["cluster"]).max().sum() >= 140


def test_a_saved_model_predicts_what_out_wrote(cluster, steadfit_command, birds, tmp_path):
    cluster(birds, "--save", tmp_path / "model", "--out", tmp_path / "first.csv")
    steadfit_command("predict", tmp_path / "model", birds, "--out", tmp_path / "second.csv")
    assert (tmp_path / "first.csv").read_text() == (tmp_path / "second.csv").read_text()
    assert "'ring' (ID)" in steadfit_command("show", tmp_path / "model")[1]


def test_a_numeric_id_is_left_out_unless_it_is_named(cluster, birds, tmp_path):
    pd.read_csv(birds).rename_axis("n").assign(site="a").to_csv(path := tmp_path / "numbered.csv")
    result = cluster(path, "-k", 3)
    assert result["columns"] == ["wing_mm", "bill_mm", "leg_mm", "mass_g"]
    assert all(f"'{name}'" in result["findings"][0]["message"] for name in ("n", "ring", "site"))
    assert cluster(path, "-k", 1, "--columns", "n,leg_mm")["columns"] == ["n", "leg_mm"]


def test_weights_come_from_a_column(cluster, birds):
    table = pd.read_csv(birds)
    result = cluster(birds, "-k", 1, "--columns", "leg_mm", "--weights", "mass_g")
    assert_allclose(means(result), np.average(table["leg_mm"], weights=table["mass_g"]))


def test_centres_come_from_the_flag_or_a_table_and_keep_their_order(cluster, birds, tmp_path):
    (tmp_path / "centres.csv").write_text("bill_mm,wing_mm\n11.5,88\n11,62\n14.5,76\n")
    for centres in ("88,11.5;62,11;76,14.5", tmp_path / "centres.csv"):
        result = cluster(birds, "--columns", "wing_mm,bill_mm", "--centres", centres)
        assert_allclose(means(result)[:, 0], [88, 62, 76], atol=1)


def test_the_settings_reach_the_estimator(cluster, birds, tmp_path):
    flags = "-k 2 --covariance diag --no-search --init maxmin --kmeans-steps 3 --var-floor 9"
    cluster(birds, *flags.split(), "--prior-strength", 0, "--save", tmp_path / "model")
    settings = {"init_params": "maxmin", "kmeans_steps": 3, "var_floor": 9, "prior_strength": 0}
    expected = GaussianMixture(2, covariance_type="diag", search=False, **settings)
    assert load(tmp_path / "model").get_params() == expected.get_params()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["steadfit", "armadillo"])
def test_a_model_is_applied_or_continued(cluster, birds, tmp_path, kind):
    first = cluster(birds, "--where", "mass_g > 13", "--save", path := tmp_path / "model")
    if kind == "armadillo":
        load(path).to_armadillo(path)
    assert_allclose(means(cluster(birds, "--from", path, "--max-iter", 0)), means(first))
    assert_allclose(means(cluster(birds, "--from", path)), means(cluster(birds)), atol=1e-3)


def test_densities_assignment_by_distance_and_drawn_rows(cluster, birds, tmp_path):
    out, drawn = tmp_path / "out.csv", tmp_path / "drawn.csv"
    flags = ["--out", out, "--densities", "--assign", "distance", "--draw", 50, "--draw-out", drawn]
    result = cluster(birds, *flags)
    rows, weights = pd.read_csv(out), [one["weight"] for one in result["clusters"]]
    total = logsumexp(rows.filter(like="log_density_"), b=weights, axis=1)
    assert_allclose(total, rows["log_density"])
    offsets = rows[result["columns"]].to_numpy()[:, None] - means(result)
    assert_array_equal(rows["cluster"], (offsets**2).sum(axis=2).argmin(axis=1))
    assert pd.read_csv(drawn).shape == (50, 5)


def test_an_outlier_is_named_by_its_line(cluster, birds, tmp_path):
    table = pd.read_csv(birds)
    table.loc[10, "mass_g"] = 2470
    table.to_csv(path := tmp_path / "typo.csv", index=False)
    assert any("line 12" in finding["message"] for finding in cluster(path)["findings"])


def test_strict_fails_on_a_warning(steadfit_command, birds):
    assert (
        steadfit_command("cluster", birds, "--family", "gaussian", "--max-iter", 1, "--strict")[0]
        == 1
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-k many", "-k, unless"),
        ("-k 0", "-k, unless"),
        ("--family gaussian -k 301", "Too few rows"),
        ("--columns wing", "wing_mm"),
        ("--family gaussian --columns ring", "columns of numbers"),
        ("--centres 1,2", "--centres must"),
        ("--centres 1,2,3,4;5", "rectangular"),
        ("--covariance round", "'tied'"),
        ("--from nowhere.gmm", "Cannot open"),
        ("--family best", "COLUMN=FAMILY"),
        ("--family wing_mm=round", "'skewed'"),
        ("--family auto --init maxmin", "--init, which is only for Gaussians"),
        ("--family auto --min-size -1", "--min-size must"),
        ("--family gaussian --min-size 5", "--min-size, which is not"),
        ("--columns leg_mm --drop leg_mm", "--drop leaves no column"),
        ("--assign luck", "'distance'"),
    ],
)
def test_bad_input_gets_one_message(steadfit_command, birds, flags, message):
    status, out, err = steadfit_command("cluster", birds, *flags.split())
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.slow
def test_customers_are_segmented_saved_applied_and_refitted(
    cluster, steadfit_command, examples, tmp_path
):
    old, new, model = examples / "customers.csv", examples / "new_customers.csv", tmp_path / "model"
    flags = ["--family", "auto", "--family", "visits=count", "--columns", "basket,visits,channel"]
    outputs = ["--save", model, "--out", tmp_path / "a.csv"]
    result = cluster(old, *flags, "--min-size", 0.1, *outputs, gaussian=False)
    assert result["families"] == {"basket": "skewed", "visits": "count", "channel": "categorical"}
    assert any("left is yes" in trait for trait in result["clusters"][1]["also"])
    steadfit_command("predict", model, old, "--out", tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert "3 clusters in 3 columns" in steadfit_command("show", model)[1]
    assert "steadfit predict" in steadfit_command("export", model, "--to", "json")[2]
    cluster(
        new, "--from", model, "--where", "visits < 22", "--out", tmp_path / "c.csv", gaussian=False
    )
    rows = pd.read_csv(tmp_path / "c.csv")
    assert np.mean(rows["cluster"] == load(model).predict(rows)) > 0.9


def test_a_gaussian_fit_that_leaves_out_text_names_the_flag(cluster, examples):
    findings = {
        f["code"]: f["message"] for f in cluster(examples / "customers.csv", "-k", 3)["findings"]
    }
    assert "use --family auto" in findings["columns_left_out"]
    assert "channel is" in findings["other_columns_agree"]


def test_a_few_codes_with_a_word_are_left_out_as_text(steadfit_command, birds, tmp_path):
    table = pd.read_csv(birds)
    table["chicks"] = np.resize(["0", "1", "2", "3+"], len(table))
    table.to_csv(tmp_path / "birds.csv", index=False)
    status, out, _ = steadfit_command(
        "cluster", tmp_path / "birds.csv", "-k", 3, "--family", "gaussian"
    )
    assert status == 0
    assert "'chicks' (text)" in out
