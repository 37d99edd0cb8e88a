"""What is said of each cluster is true of the rows that it is assigned."""

import re

import numpy as np
import pytest


@pytest.fixture(scope="module")
def described(segments, customers):
    labels = segments.predict(customers)
    return [(one, labels == one["cluster"]) for one in segments.summary()["clusters"]]


def test_a_rule_as_printed_has_the_accuracy_that_is_stated(described, customers):
    for cluster, rows in described:
        rule = cluster["rule"]
        picked = customers.eval(re.sub(r"is (\w+)", r"== '\1'", rule["text"]))
        assert np.mean(picked == rows) == pytest.approx(rule["accuracy"])
        assert np.mean(picked[rows]) == pytest.approx(rule["recall"])
        assert np.mean(rows[picked]) == pytest.approx(rule["precision"])
        assert rule["accuracy"] > 0.9


def test_the_typical_row_is_made_of_the_clusters_medians_and_modes(described, customers):
    for cluster, rows in described:
        typical, own = cluster["typical_row"], customers[rows]
        assert typical["channel"] == own["channel"].mode()[0]
        assert typical["rating"] == own["rating"].median()
        assert 0.49 < np.mean(own["basket"] < typical["basket"]) < 0.51


def test_the_profiles_agree_with_pandas(described, customers):
    for cluster, rows in described:
        profile, own = cluster["profile"], customers[rows]
        middle = np.sort(own["basket"])[(len(own) - 1) // 2 + np.arange(-1, 2)]
        assert profile["basket"]["typical"] == pytest.approx(middle.mean())
        assert profile["channel"]["share"] == pytest.approx(own["channel"].value_counts(True).max())
        higher = np.sign(np.subtract.outer(own["age"].values, customers["age"][~rows].values))
        assert profile["age"]["contrast"] == pytest.approx(higher.mean())


def test_a_column_that_was_not_clustered_on_describes_only_if_it_tells(described, customers):
    cluster, rows = described[1]
    left = customers["left"] == "yes"
    (trait,) = cluster["also"]
    assert f"{left[rows].sum()} of the {left.sum()} such rows" in trait


def test_plain_clusters_are_stable(segments):
    assert segments.stability_.min() > 0.9
