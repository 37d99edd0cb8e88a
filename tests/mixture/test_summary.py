"""A summary opens with the answer, and keeps its workings for those who ask."""

import numpy as np
import pandas as pd
import pytest

from steadfit import GaussianMixture, Mixture

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")


@pytest.fixture(scope="module")
def table():
    centres = np.repeat([[0, 0, 0], [0, 9, 20], [0, 18, 0]], [85, 120, 95], axis=0)
    noise = np.random.default_rng(0).standard_normal(centres.shape)
    return pd.DataFrame(centres + noise, columns=["noise", "b", "c"])


@pytest.mark.parametrize("kind", [GaussianMixture, Mixture])
def test_the_answer_gives_the_sizes_and_the_columns_that_differ(table, kind):
    summary = kind(3).fit(table).summary()
    sizes, _, columns = summary.answer.partition(", which differ most in ")
    assert sizes == "Found 3 clusters, of 120, 95 and 85 rows"
    assert "noise" not in columns
    assert summary.text().startswith(summary.answer)
    assert "Log-likelihood" not in summary.text()
    assert "Log-likelihood" in summary.text(verbose=True)


def test_weights_are_not_called_rows(table):
    model = GaussianMixture(3).fit(table, sample_weight=np.full(300, 0.25))
    assert "of 40%, 32% and 28% of the weight" in model.summary().answer


def test_one_cluster_and_a_model_without_rows_have_answers(table):
    assert GaussianMixture().fit(table).summary().answer == "All 300 rows are in one cluster."
    given = GaussianMixture.from_parameters([0.25, 0.75], [[0], [5]], [1, 1], "spherical")
    assert given.summary().answer == "Has 2 clusters, of 75% and 25% of the weight."
