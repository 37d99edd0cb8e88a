"""Columns with words in the rest of a fit: its time limit and its warnings."""

import numpy as np
import pandas as pd

from steadfit import CascadeRegressor
from steadfit.cascade.data.dataset import read_dataset
from steadfit.core.data.inputs import open_table


def test_a_time_limit_takes_fewer_rows_of_long_texts():
    table = pd.DataFrame({"y": np.arange(4_000.0), "x": 1.0})
    table["remark"] = [f"remark {k} " + "goes on and on " * 30 for k in range(4_000)]

    def n_rows(frame):
        settings = CascadeRegressor(time_limit=5).checked_settings()
        return len(read_dataset(open_table(frame, "y"), "y", None, None, settings).y)

    assert 1_000 < n_rows(table) < 2_000 < n_rows(table[["x", "y"]]) == 4_000


def test_a_leak_is_found_in_spite_of_words_among_its_numbers(fit, found):
    y = np.random.default_rng(0).normal(size=100)
    X = pd.DataFrame({"copy": ["other" if k % 10 == 0 else 2 * own for k, own in enumerate(y)]})
    assert found(fit(X, y, recipe="linear"))["leak"].columns == ("copy",)
