import numpy as np
import pytest

from steadfit.cascade.serving.held_out import HeldOutBins


@pytest.mark.parametrize("n", [12, 5_000])
def test_bins_by_probability_reach_where_a_rare_class_is_likely(n):
    rng = np.random.default_rng(0)
    p = rng.beta(0.1, 2, n)
    actual = rng.random(n) < p
    bins = HeldOutBins.of(np.column_stack([actual, 1 - p, p])).by_probability(1, 10, 25)
    assert bins.counts.sum() == n and bins.counts.min() >= min(n, 25)
    assert bins.counts @ bins.actual[1] == pytest.approx(actual.sum())
    assert n < 25 or bins.predicted[1].max() > 0.7
