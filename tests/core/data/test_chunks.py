import threading
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from threadpoolctl import threadpool_info

from steadfit import SteadfitError
from steadfit.core.compute.threads import (
    stop_if_cancelled,
    thread_count,
    threads,
    with_spare_threads,
)
from steadfit.core.data.cells import matrix
from steadfit.core.data.inputs import open_table
from steadfit.core.data.sources import StreamedTable


class Moments(NamedTuple):
    count: int
    products: np.ndarray


def moments(values, labels):
    assert not values.flags.writeable and len(values) == len(labels)
    return Moments(len(values), values.T @ values)


def complete_rows(frame):
    frame = frame.dropna()
    return matrix(frame, ["a", "b"]), frame.index.to_numpy()


@pytest.fixture(scope="module")
def frame():
    table = pd.DataFrame(np.random.default_rng(0).lognormal(0, 3, (5000, 2)), columns=["a", "b"])
    table.loc[::17, "a"] = np.nan
    table.loc[700:1500, "b"] = np.nan  # a whole part of the streamed table is left out
    return table


def streamed(frame):
    return StreamedTable(lambda: (frame[i : i + 333] for i in range(0, len(frame), 333)))


def test_a_sum_is_the_same_to_the_bit_on_any_threads_in_memory_or_streamed(frame):
    totals = []
    for table in (open_table(frame), streamed(frame)):
        for n_jobs in (1, 2, 5):
            with table.rows(complete_rows, n_jobs, chunk_rows=16) as rows:
                totals.append(rows.sum(moments))
                assert (rows.n_read, rows.n_rows) == (5000, len(frame.dropna()))
    values = frame.dropna().to_numpy()
    np.testing.assert_allclose(totals[0].products, values.T @ values, rtol=1e-12)
    for total in totals:
        assert total.count == len(values)
        np.testing.assert_array_equal(total.products, totals[0].products)


def test_a_sample_spans_the_table_however_it_is_split(frame):
    for table in (open_table(frame), streamed(frame)):
        with table.rows(complete_rows, 2, chunk_rows=64) as rows:
            values, labels = rows.sample(200, seed=3)
        np.testing.assert_array_equal(values, frame.loc[labels])
        assert len(set(labels)) == 200 and labels[0] < 250 and labels[-1] > 4750
    pd.testing.assert_frame_equal(streamed(frame).sample(90), open_table(frame).sample(90))


def test_a_column_joins_a_streamed_table_by_position(frame):
    joined = streamed(frame).with_column("y", np.arange(5000)).collect()
    np.testing.assert_array_equal(joined["y"], frame.index)
    with pytest.raises(SteadfitError, match="y has 3 values, but the table has 5,000 rows"):
        streamed(frame).with_column("y", [1, 2, 3])


def test_a_dataset_keeps_its_filter_and_its_partition_column(tmp_path):
    table = pa.table({"a": np.arange(10.0), "site": ["north"] * 4 + ["south"] * 6})
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["site"], partitioning_flavor="hive"
    )
    dataset = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("a") >= 3)
    collected = open_table(dataset).collect()
    assert collected.to_dict("list") == {"a": [*range(3, 10)], "site": ["north"] + ["south"] * 6}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "cannot be read"),
        (lambda path: pd.DataFrame({"a": [1.0]}).to_parquet(path), "has other columns.*'b'"),
        (lambda path: pd.DataFrame({"a": ["x"], "b": [1.0]}).to_parquet(path), "cannot be read"),
    ],
)
def test_a_bad_part_of_a_dataset_is_named(tmp_path, frame, spoil, message):
    for name in ("0", "1"):
        frame.to_parquet(tmp_path / f"{name}.parquet")
    spoil(tmp_path / "1.parquet")
    with pytest.raises(SteadfitError, match=rf"1\.parquet' {message}"):
        open_table(ds.dataset(tmp_path)).collect()


def test_a_failed_task_stops_the_others_and_is_the_error_raised():
    started = threading.Event()

    def job(index):
        if index == 0:
            started.wait(10)
            raise SteadfitError("the first")
        started.set()
        for _ in range(10_000):
            stop_if_cancelled()
            time.sleep(0.001)
        finished.append(index)

    finished = []
    with threads(2) as pool, pytest.raises(SteadfitError, match="the first"):
        pool.map(job, range(4))
    assert finished == []


def test_a_lone_task_shares_its_parts_with_the_idle_thread():
    both_running = threading.Barrier(2, timeout=30)

    def part(number):
        both_running.wait()
        return -number

    with threads(2) as pool:
        assert pool.map(lambda parts: with_spare_threads(part, parts), [[1, 2]]) == [[-1, -2]]


def test_blas_has_one_thread_inside_a_pool_and_its_own_number_after():
    def blas_threads():
        return [lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"]

    before = blas_threads()
    with threads(2):
        with threads(2):
            pass
        assert set(blas_threads()) == {1}
    assert blas_threads() == before


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_a_meaningless_thread_count_is_refused(n_jobs):
    with pytest.raises(SteadfitError, match="n_jobs"):
        thread_count(n_jobs)
