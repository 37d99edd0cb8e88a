"""The report of a `Mixture`."""

import numpy as np
import pandas as pd
import pytest

from steadfit import Mixture, report

pytestmark = [pytest.mark.filterwarnings("ignore::steadfit.FitWarning"), pytest.mark.slow]


def test_the_report_shows_the_clusters_in_all_columns(examples):
    table = pd.read_csv(examples / "customers.csv", nrows=300).replace({"web": "<b>$web$"})
    model = Mixture(3, families={"left": "describe"}).fit(table)
    figures = report.figures(model, table)
    assert set(figures) == {"clusters", "profiles", "others", "scores"}
    assert any(text.get_text().startswith("yes") for text in figures["others"].axes[0].texts)
    page = report.page(model, table)
    assert "The least certain rows" in page
    assert "<b>$web" not in page
    assert set(report.figures(model)) == {"profiles", "others", "scores"}


@pytest.mark.parametrize("column", [np.arange(60) % 2 * 9 + np.linspace(0, 1, 60), ["a", "b"] * 30])
def test_one_column_is_drawn_against_its_clusters(column):
    table = pd.DataFrame({"only": column})
    axes = report.figures(Mixture().fit(table), table)["clusters"].axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("only", "cluster")
