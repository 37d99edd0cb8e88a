import json
import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream

from steadfit import CascadeRegressor, GaussianMixture, SteadfitError, fit_groups

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def workers_used(stream):
    return len({task["worker"] for task in stream.data})


def test_mixture_and_formula_fit_and_predict_as_in_memory(
    client, parquet_folder, assert_fits_as_in_memory
):
    with get_task_stream() as stream:
        assert_fits_as_in_memory(dd.read_parquet(parquet_folder))
    assert workers_used(stream) == 2


def test_an_array_with_weights_and_an_empty_partition(client, sorted_table):
    values = sorted_table[["a", "b"]].to_numpy()[::10]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(values))
    spread = da.from_array(values, chunks=((0, 2500, 3500), 1))
    ours = GaussianMixture(3).fit(spread, sample_weight=da.from_array(weights, chunks=1000))
    expected = GaussianMixture(3).fit(values, sample_weight=weights)
    np.testing.assert_allclose(ours.means_, expected.means_, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(
        ours.predict_proba(spread).compute(), expected.predict_proba(values), atol=1e-8
    )


def test_a_cascade_spreads_its_nodes_and_folds(client, examples):
    houses = pd.read_csv(examples / "houses.csv")[:400]
    spread = dd.from_pandas(houses, npartitions=3)
    with get_task_stream() as stream:
        ours = CascadeRegressor("fast").fit(spread.drop(columns="price"), spread["price"])
    assert len({task["worker"] for task in stream.data if "run_task" in str(task["key"])}) == 2
    expected = CascadeRegressor("fast").fit(houses, "price").predict_table(houses)
    pd.testing.assert_frame_equal(ours.predict_table(spread).compute(), expected, rtol=1e-9)


def test_groups_are_spread(client, sorted_table):
    table = sorted_table.assign(well=np.arange(len(sorted_table)) % 1500)
    arguments = {"by": "well", "start": {"top": 3, "tau": 2}}
    with get_task_stream() as stream:
        ours = fit_groups("y = top*exp(-a/tau)", dd.from_pandas(table, npartitions=4), **arguments)
    assert len({task["worker"] for task in stream.data if "run_task" in str(task["key"])}) == 2
    expected = fit_groups("y = top*exp(-a/tau)", table, **arguments)
    pd.testing.assert_frame_equal(ours.table, expected.table, rtol=1e-9)


def test_a_stray_word_on_a_worker_is_the_usual_error(client):
    table = pd.DataFrame({"a": [*np.linspace(0, 1, 99), "n.d."], "b": np.linspace(1, 2, 100)})
    with pytest.raises(SteadfitError, match=r"'a' has 'n\.d\.' at row 99"):
        GaussianMixture(1).fit(dd.from_pandas(table, npartitions=4))


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_the_command_takes_a_scheduler(
    client, steadfit_command, sorted_table, parquet_folder, tmp_path, form
):
    source = parquet_folder
    if form == "csv":
        sorted_table.to_csv(source := tmp_path / "table.csv", index=False)
    line = ["formula", source, "y = top*exp(-a/tau)", "--where", "b > 0", "--json"]
    with get_task_stream(client) as stream:
        status, out, _ = steadfit_command(
            *line, "--scheduler", client.scheduler.address, "--out", tmp_path / "out.csv"
        )
    assert status == 0 and workers_used(stream) >= 1
    local = json.loads(steadfit_command(*line)[1])
    assert json.loads(out)["params"] == pytest.approx(local["params"], rel=1e-9)
    assert len(pd.read_csv(tmp_path / "out.csv")) == (sorted_table["b"] > 0).sum()


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_worker_that_dies_in_the_middle_of_a_fit_changes_nothing(
    client, parquet_folder, tmp_path
):
    class DiesOnce(WorkerPlugin):
        """Ends the first worker process to finish 40 tasks, with the partitions that it holds."""

        finished = 0

        def transition(self, key, start, finish, **details):
            self.finished += (start, finish) == ("executing", "memory")
            if self.finished == 40 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)

    table = dd.read_parquet(parquet_folder)
    model = GaussianMixture(3, search=False, tol=0, max_iter=15)
    expected = model.fit(table).means_
    client.register_plugin(DiesOnce())
    np.testing.assert_array_equal(model.fit(table).means_, expected)
    assert (tmp_path / "died").exists()


def test_without_the_extra_the_error_says_how_to_install_it(examples):
    program = "import sys; sys.modules['dask'] = None; from steadfit.cli.app import main; main()"
    line = ["cluster", examples / "birds.csv", "--scheduler", "tcp://127.0.0.1:1"]
    done = subprocess.run([sys.executable, "-c", program, *line], capture_output=True, text=True)
    assert done.returncode == 2 and "steadfit[dask]" in done.stderr
