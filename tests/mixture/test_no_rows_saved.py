"""Searches a mixture's file, pickle and summary for the cells of its training rows."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from steadfit import GaussianMixture, Mixture, load
from steadfit.core.findings import quietly
from steadfit.mixture.clusters.description import describe_clusters
from steadfit.mixture.data.columns import ColumnReader, read_columns

N = 300
MEASURES = ["income", "share", "height"]


@pytest.fixture(scope="module")
def people():
    """Two clusters and an outlier, with names as the index and among the labels."""
    rng, side = np.random.default_rng(0), np.arange(N) % 2
    X = pd.DataFrame(index=[f"secret{k}" for k in range(N)])
    X["income"], X["share"] = np.exp(rng.normal(3 * side, 0.5)), rng.uniform(size=N)
    X["height"] = rng.normal(160 + 30 * side, 4) + 60 * (np.arange(N) == 8)
    X["town"] = ["secret town", "secret city", "secret city", *np.take(["ash", "elm"], side[3:])]
    return X.assign(job=X.town, weight=rng.normal(70, 9, N))


def contents(model, path):
    """Every text and number of the model's file, its pickle and its summary."""
    numbers = []

    def note(_, value):
        if isinstance(value, float | np.ndarray) and np.asarray(value).dtype == float:
            numbers.extend(np.ravel(value))

    pickler = type("Reader", (pickle.Pickler,), {"persistent_id": note})
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if "npy" in name]
        state = archive.read("steadfit.json").decode()
    pickler(io.BytesIO()).dump([model, arrays, json.loads(state), dict(model.summary())])
    return state + pickle.dumps(model).decode("latin-1"), np.array(numbers, float)


def count_cells(table, numbers):
    return np.isclose(table.to_numpy().reshape(-1, 1), numbers, rtol=1e-11, atol=0).sum()


def test_a_mixture_saves_no_cell_of_one_row(people, tmp_path):
    families = {"income": "skewed", "share": "bounded", "town": "categorical"}
    families |= {"job": "describe", "weight": "describe"}
    with quietly():
        model = Mixture(2, families=families).fit(people)
    text, numbers = contents(model, tmp_path / "model")
    assert "secret" not in text
    assert count_cells(people[[*MEASURES, "weight"]], numbers) == 0
    pd.testing.assert_frame_equal(
        load(tmp_path / "model").predict_table(people), model.predict_table(people)
    )


class Subclass(GaussianMixture):
    pass


@pytest.mark.parametrize("kind", [GaussianMixture, Subclass])
def test_a_saved_finding_names_no_outlier(kind, people, tmp_path):
    with quietly():
        model = kind(2).fit(people[["share", "height"]])
    assert "secret8" in str(model.findings_)
    text, numbers = contents(model, tmp_path / "model")
    assert "secret" not in text and count_cells(people[MEASURES], numbers) == 0


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_a_tiny_cluster_is_not_described_by_its_rows(size, people):
    weights, clustered = np.ones(N), people[["income", "height", "town"]]
    readers = [ColumnReader.of(column, weights) for _, column in clustered.items()]
    tiny, others = np.arange(N) < size, people[["job", "weight"]]
    values = read_columns(readers, clustered)
    small, _ = describe_clusters(readers, values, others, weights, np.array([tiny, ~tiny]))
    assert "secret" not in str(small) and (small["rule"] is None) == (size < 3)
    assert (small["typical_row"]["height"] is None) == (size < 3)
    told = [[own["typical"], *own.get("quartiles", ())] for own in small["profile"].values()]
    numbers = [cell for own in told for cell in own if isinstance(cell, float)]
    assert count_cells(people[["income", "height", "weight"]], numbers) == 0


def test_a_label_of_one_row_is_kept_if_that_row_is_a_count_of_many():
    column = pd.Series(["north", "south", "Jane Roe"], name="place")
    assert ColumnReader.of(column, np.array([40.0, 9, 1])).levels == ("north", "south")
    assert ColumnReader.of(column, np.array([40.5, 9, 1])).levels == ()


def test_a_rare_flag_is_kept_as_it_names_nobody():
    flag = pd.Series(np.arange(30) < 2, name="faulty")
    assert not np.isnan(ColumnReader.of(flag, np.ones(30)).read(flag)).any()


def test_the_notes_on_rare_labels_give_their_true_cause(people):
    X = people[["height", "town"]].assign(note=["a", "b", *[None] * (N - 2)])
    with quietly():
        model = Mixture(2, families={"town": "categorical"}).fit(X)
    said = {own.code: own.message for own in model.findings_}
    assert said["columns_set_aside"] == "Did not cluster on 'note' (no level has 3 rows)."
    assert "rare levels in 3 rows" in said["empty_cells"]
