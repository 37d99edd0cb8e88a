import numpy as np
import pandas as pd
import pytest

from steadfit import discover, report


@pytest.mark.slow
def test_the_leading_curves_run_a_little_beyond_the_data_with_or_without_the_table():
    x = np.linspace(4, 8, 30)
    table = pd.DataFrame({"x": x, "y": 3 * x + np.random.default_rng(0).normal(0, 0.1, 30)})
    found = discover(table, "y", time_limit=600)
    for rows in table, None:
        (axes,) = report.figures(found, rows)["formulas"].axes
        (best,) = (line for line in axes.lines if line.get_label() == "formula 1")
        along, curve = best.get_data()
        assert (along.min(), along.max()) == (3, 9)
        np.testing.assert_allclose(curve, found.best.params_["slope"] * along, rtol=1e-6)
