"""The search's compiled shortcuts, each beside the code or library that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from steadfit.core.data.chunks import MemoryRows
from steadfit.mixture.em.prior import learn_prior
from steadfit.mixture.families.covariance_forms import DIAGONAL, FORMS, FULL, MIXED_TYPE_FORMS
from steadfit.mixture.search.find_clusters import adjusted_rand_index
from steadfit.mixture.search.sample import draw_sample
from steadfit.mixture.search.steps import CompiledSteps, GeneralSteps, make_steps


def started(form, d, k):
    """A rounded and weighted sample, and the moments of random memberships."""
    rng = np.random.default_rng(d)
    X = (rng.normal(size=(k, d))[rng.integers(k, size=203)] * 2 + rng.normal(size=(203, d))).round(
        1
    )
    sample = draw_sample(MemoryRows((X, rng.uniform(1, 3, 203))), 203, 1000, k, True, 0)
    return sample, sample.moments_of(rng.dirichlet([0.2] * k, len(sample.points)).T, form)


@pytest.mark.parametrize("dof", [4.0, np.inf])
@pytest.mark.parametrize("form", [FULL, DIAGONAL], ids=["full", "diag"])
@pytest.mark.parametrize(("d", "k"), [(1, 2), (4, 3), (3, 1), (11, 5)])
def test_compiled_steps_are_the_general_ones(form, dof, d, k):
    sample, moments = started(form, d, k)
    given, prior = moments.scatter.copy(), learn_prior(form, moments)[0]
    quick, general = (kind(sample, form, moments, dof) for kind in (make_steps, GeneralSteps))
    assert isinstance(quick, CompiledSteps)
    for _ in range(4):
        assert quick.step(prior) == pytest.approx(general.step(prior), rel=1e-11)
    for name in ("weights", "means", "covariances"):
        assert_allclose(*(getattr(one.mixture, name) for one in (quick, general)), atol=1e-10)
    for name in ("counts", "means", "scatter", "entropy"):
        assert_allclose(*(getattr(one.moments, name) for one in (quick, general)), atol=1e-8)
    assert_allclose(moments.scatter, given, rtol=0)


def test_a_form_with_constraints_takes_the_general_steps():
    forms = [*FORMS.values(), *MIXED_TYPE_FORMS.values(), FULL.sheared(np.tri(4))]
    moments = started(FULL, 4, 3)[1]
    covariances = moments.scatter
    for form in forms:
        own = covariances if form.dense else FULL.variances(covariances)
        is_same = np.allclose(form.constrain(own, moments.counts), own)
        is_diagonal = np.allclose(
            form.uncorrelated(own[0]), form.of_variances(form.variances(own[0]))
        )
        assert form.is_free == (is_same and is_diagonal), form.name


@pytest.mark.parametrize("d", [1, 2, 7, 16, 17])
def test_factors_are_the_inverses_of_choleskys(random_parameters, d):
    covariances = random_parameters(3, d)[2]
    expected = np.linalg.inv(np.linalg.cholesky(covariances))
    assert_allclose(FULL.factors(covariances), expected, atol=1e-12)
    assert_allclose(FULL.factors(covariances[1]), expected[1], atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        FULL.factors(-covariances)


def test_the_rand_index_is_scikit_learns():
    rng = np.random.default_rng(0)
    for n, first, second in [(1, 1, 1), (2, 2, 2), (5, 1, 1), (9, 1, 4), (60, 3, 7), (1000, 40, 2)]:
        ours, theirs = rng.integers(first, size=n), rng.integers(second, size=n)
        for pair in [
            (ours, theirs),
            (ours, ours[::-1]),
            (theirs, 9 - theirs),
            (np.arange(n), ours),
        ]:
            assert adjusted_rand_index(*pair) == pytest.approx(
                adjusted_rand_score(*pair), abs=1e-12
            )
