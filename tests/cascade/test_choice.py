"""Which estimator a user gets who has named none."""

import numpy as np
import pandas as pd
import pytest

from steadfit import CascadeClassifier, CascadeRegressor, SteadfitError
from steadfit.cascade.choice import cascade_for
from steadfit.core.data.inputs import open_table
from steadfit.core.data.sources import StreamedTable


@pytest.mark.parametrize(
    ("values", "given", "expected"),
    [
        (["a", "b", "c"], {}, CascadeClassifier),
        ([True, False], {}, CascadeClassifier),
        ([0, 1, np.nan], {"effort": "fast", "base": None}, CascadeClassifier),
        ([0.5, 1.5], {}, CascadeClassifier),
        ([0, 1, 2], {"classify": True}, CascadeClassifier),
        ([0, 1, 2], {"costs": {2: 5}}, CascadeClassifier),
        ([0, 1, 2], {}, CascadeRegressor),
        ([1, 1], {}, CascadeRegressor),
        ([0, 1], {"classify": False}, CascadeRegressor),
        ([0, 1], {"loss": "squared"}, CascadeRegressor),
        ([0, 1], {"recipe": "paper"}, CascadeRegressor),
    ],
)
def test_text_and_two_values_are_classified_unless_a_setting_says_no(values, given, expected):
    assert type(cascade_for(open_table({"y": values}), "y", **given)) is expected


def test_a_third_value_counts_wherever_it_stands_in_a_stream():
    parts = [pd.DataFrame({"y": [0, 1] * 600}), pd.DataFrame({"y": [2]})]
    assert type(cascade_for(StreamedTable(lambda: parts), "y")) is CascadeRegressor


def test_text_counts_in_a_stream_whose_first_part_has_no_target():
    parts = [pd.DataFrame({"y": [np.nan] * 3}), pd.DataFrame({"y": ["a", "b", "c"]})]
    assert type(cascade_for(StreamedTable(lambda: parts), "y")) is CascadeClassifier


def test_a_regressors_setting_is_refused_for_text():
    with pytest.raises(SteadfitError) as caught:
        cascade_for(open_table({"y": ["a", "b"]}), "y", loss="poisson")
    assert (caught.value.settings, caught.value.columns) == ({"loss": None}, ("y",))


def test_costs_are_refused_for_a_number():
    with pytest.raises(SteadfitError, match="is for classes"):
        cascade_for(open_table({"y": [0, 1]}), "y", classify=False, costs={1: 5})


def test_two_fractions_are_two_classes(classify):
    x = np.linspace(-1, 1, 60)
    model = classify({"x": x}, 0.5 + (x > 0), recipe="linear")
    assert model.predict({"x": [-0.8, 0.8]}).tolist() == [0.5, 1.5]
