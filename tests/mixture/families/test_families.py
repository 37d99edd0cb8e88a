"""Each family's density and evidence, and each constrained form, against something independent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import trapezoid

from steadfit import Mixture
from steadfit.mixture.families.covariance_forms import MIXED_TYPE_FORMS
from steadfit.mixture.families.encoding import CommonFactors
from steadfit.mixture.families.family import (
    BoundedFamily,
    CategoricalFamily,
    CountFamily,
    SkewedFamily,
    ZeroInflatedFamily,
)

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

AMOUNTS = np.random.default_rng(0).lognormal(3, 0.5, 400)


@pytest.mark.parametrize("kind", [SkewedFamily, BoundedFamily, CountFamily])
def test_the_jacobian_is_the_slope_of_the_score_even_beyond_the_values(kind):
    x = np.linspace(-50, 200, 37)
    for family in kind.options(AMOUNTS):
        slopes = (family.scores(x + 1e-4) - family.scores(x - 1e-4)) / 2e-4
        assert_allclose(np.exp(family.log_jacobian(x)), slopes, rtol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "student", "skewed", "bounded", "zero_inflated"])
def test_the_density_in_the_users_units_adds_up_to_one(family):
    model = Mixture(1, families={"x1": family}).fit(AMOUNTS[:, None])
    x = np.linspace(1e-9 if family == "zero_inflated" else -200, 400, 20_000)
    assert model.families_ == {"x1": family}
    assert trapezoid(np.exp(model.score_samples(x[:, None])), x) == pytest.approx(1, abs=0.01)


def test_a_categorys_probabilities_are_its_shares():
    table = pd.DataFrame({"kind": np.repeat(["a", "b", "c"], [50, 30, 20])})
    shares = np.exp(Mixture(1).fit(table).score_samples(table.drop_duplicates()))
    assert_allclose(shares, [0.5, 0.3, 0.2], rtol=0.005)


def test_a_categorys_evidence_is_dirichlet_multinomial():
    family, counts = CategoricalFamily(np.arange(3.0), np.full(3, 1 / 3)), np.array([4, 0, 3])
    orders = np.log(35)  # 7! / (4! 3!)
    expected = stats.dirichlet_multinomial([0.5] * 3, 7).logpmf(counts) - orders
    assert family.evidence(counts[None]) == pytest.approx(expected)


def test_zero_inflated_amounts_are_log_normal_beside_their_zeros():
    values = np.r_[np.zeros(100), AMOUNTS]
    (family,) = ZeroInflatedFamily.options(values)
    natural_params = family.natural_params(family.statistics(values).sum(axis=0)[None])[0]
    x = np.array([0.0, 10, 20, 40])
    expected = np.r_[0.2, 0.8 * stats.lognorm(*stats.lognorm.fit(AMOUNTS, floc=0)).pdf(x[1:])]
    assert_allclose(
        np.exp(family.statistics(x) @ natural_params + family.log_jacobian(x)), expected, 0.02
    )


def test_the_constrained_forms_share_what_they_say(random_parameters):
    counts, _, free = random_parameters(3, 4)
    volume, shape, turn = (
        MIXED_TYPE_FORMS[f"equal_{name}"].constrain(free, counts)
        for name in ("volume", "shape", "orientation")
    )
    assert_allclose(np.linalg.det(volume), np.linalg.det(volume[0]))
    assert_allclose(shape[1] / shape[0], shape[1, 0, 0] / shape[0, 0, 0])
    assert_allclose(turn[0] @ turn[1], turn[1] @ turn[0], atol=1e-12)
    # At a maximum of the likelihood, the rows' mean squared distance is the number of columns.
    for held in (volume, shape, turn):
        assert counts @ (np.linalg.inv(held) * free).sum(axis=(1, 2)) == pytest.approx(4)


def test_the_factor_density_is_that_of_probabilistic_principal_components():
    rng = np.random.default_rng(0)
    X = stats.zscore(
        rng.standard_normal((200, 2)) @ rng.standard_normal((2, 9)) + rng.random((200, 9))
    )
    factors = CommonFactors.of(X)
    covariance = factors.loadings * (factors.spreads**2 - factors.noise) @ factors.loadings.T
    expected = stats.multivariate_normal(cov=covariance + factors.noise * np.eye(9)).logpdf(X)
    own = stats.norm.logpdf(factors.project(X)).sum(axis=1) + factors.residual_log_density(X)
    assert_allclose(own, expected)
