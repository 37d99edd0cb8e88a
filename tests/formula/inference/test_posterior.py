import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal, stats

import steadfit
from steadfit import FitWarning, FormulaRegressor, SteadfitError, fit_groups
from steadfit.formula.posterior.diagnostics import diagnose

X = np.linspace(0.5, 6, 12)
NOISE = np.random.default_rng(0).normal(size=240)
DECAY = pd.DataFrame({"x": X, "y": 5 * np.exp(-0.5 * X) + 0.6 * NOISE[:12], "lot": [*"AB"] * 6})
FORMULA = "y = a*exp(-k*x)"
PRIORS = {"a": "normal(6, 3)", "k": "lognormal(0.3, 1)"}
LEVELS = [0.025, 0.16, 0.5, 0.84, 0.975]


def log_prior(a, k):
    return stats.norm.logpdf(a, 6, 3) + stats.lognorm.logpdf(k, 1, scale=0.3)


def squares(a, k):
    return sum((y - a * np.exp(-k * x)) ** 2 for x, y in zip(DECAY.x, DECAY.y, strict=True))


def poisson(a, k):
    return sum(stats.poisson.logpmf(n, a * np.exp(-k * x)) for x, n in zip(X, COUNTS, strict=True))


COUNTS = np.array([4, 1, 3, 1, 0, 2, 0, 0, 1, 0, 0, 0])
SKEWED = {
    "priors": (
        DECAY,
        {"sigma": 1, "priors": PRIORS},
        lambda a, k: log_prior(a, k) - squares(a, k) / 2,
    ),
    "unknown noise": (
        DECAY,
        {"loss": "squared", "bounds": {"k": (0, 2)}},
        lambda a, k: np.where(k < 2, -6 * np.log(squares(a, k)), -np.inf),
    ),
    "counts": (
        DECAY.assign(y=COUNTS),
        {"loss": "poisson", "priors": PRIORS},
        lambda a, k: log_prior(a, k) + poisson(a, k),
    ),
    "constraint": (
        DECAY,
        {"sigma": 0.6, "constraints": ["a*k < 4"]},
        lambda a, k: np.where(a * k < 4, -squares(a, k) / 0.72, -np.inf),
    ),
}


@pytest.mark.parametrize("case", SKEWED)
def test_quantiles_agree_with_a_grid(case):
    table, settings, log_density = SKEWED[case]
    draws = FormulaRegressor(FORMULA, **settings).fit(table).posterior(10_000)
    axes = {"a": np.linspace(0.02, 20, 400), "k": np.linspace(0.003, 3, 400)}
    mass = np.exp(log_density(*np.meshgrid(*axes.values())))
    for along, (name, values) in enumerate(axes.items()):
        own = mass.sum(axis=along) / mass.sum()
        expected = np.interp(LEVELS, own.cumsum() - own / 2, values)
        assert [*draws[name].quantile(LEVELS)] == pytest.approx(expected, 0.03)


def test_a_line_with_normal_priors_has_the_conjugate_mode_and_errors(tmp_path):
    priors = {"a": "normal(1, 0.5)", "b": "normal(0, 1/10)"}
    FormulaRegressor("y = a + b*x", sigma=2, priors=priors).fit(DECAY[:1]).save(tmp_path / "model")
    fit, design = steadfit.load(tmp_path / "model"), np.array([[1, X[0]]]) / 2
    covariance = np.linalg.inv(design.T @ design + np.diag([4, 100]))
    assert fit.covariance_ == pytest.approx(covariance)
    assert [*fit.params_.values()] == pytest.approx(
        covariance @ (design[0] * DECAY.y[0] / 2 + [4, 0])
    )
    with pytest.raises(SteadfitError, match="saved model does not hold"):
        fit.posterior()


@pytest.mark.parametrize(
    ("text", "prior", "stretch"),
    [
        ("lognormal(0.3, 0.5)", stats.lognorm(0.5, scale=0.3), lambda k: k),
        ("gamma(4, 10)", stats.gamma(4, scale=0.1), lambda k: k),
        ("beta(2, 5)", stats.beta(2, 5), lambda k: k * (1 - k)),
        ("student_t(3, 0.3, 0.1)", stats.t(3, 0.3, 0.1), lambda k: 1),
        ("halfnormal(0.3)", stats.halfnorm(0, 0.3), lambda k: 1),
    ],
)
def test_the_fit_is_the_mode_on_the_priors_own_scale(text, prior, stretch):
    def cost(point):
        return 6 * np.log(squares(*point)) - np.log(prior.pdf(point[1]) * stretch(point[1]))

    best = optimize.minimize(cost, [5, 0.5], method="Nelder-Mead", tol=1e-9).x
    fit = FormulaRegressor(FORMULA, loss="squared", priors={"k": text}).fit(DECAY)
    assert [*fit.params_.values()] == pytest.approx(best, 1e-4)


def test_shared_parameters_treatments_and_rate_equations_have_one_posterior():
    by_level = FormulaRegressor("y = a[lot]*exp(-k*x)", priors=PRIORS).fit(DECAY)
    shared = fit_groups("dy/dx = -k*y; y(0) = a", DECAY, "lot", priors=PRIORS)
    table = shared.parameter_table()
    assert table.k[0] == pytest.approx(by_level.params_["k"], 1e-4)
    assert table.a_stderr[1] == pytest.approx(by_level.stderr_["a[B]"], 0.01)
    first, second = (fit.posterior()[["a[A]", "a[B]", "k", "sigma"]] for fit in (by_level, shared))
    assert ((first.median() - second.median()).abs() < 0.1 * first.std()).all()


def test_separate_groups_have_students_posterior_and_the_draws_repeat():
    fit = fit_groups("y = mean", DECAY, "lot", loss="squared")
    draws, own = fit.posterior(), DECAY.y[DECAY.lot == "B"]
    assert stats.kstest(draws["mean[B]"], stats.t(5, own.mean(), own.sem()).cdf).statistic < 0.03
    assert draws.equals(fit.posterior())


def test_the_posterior_allows_for_drift_that_the_default_found():
    x = np.arange(240.0)
    fit = FormulaRegressor("y = a + b*x").fit(
        pd.DataFrame({"x": x, "y": x + signal.lfilter([1], [1, -0.7], NOISE)})
    )
    design, covariance = np.c_[np.ones(240), x], 0.7 ** np.abs(x - x[:, None]) / (1 - 0.7**2)
    error = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))[1, 1] ** 0.5
    assert 0.9 * error < fit.posterior(1000).b.std() < 1.5 * error


def test_errors_in_x_do_not_shrink_the_slope():
    x = np.linspace(0, 10, 120)
    table = pd.DataFrame({"x": x + 1.5 * NOISE[:120], "y": 2 * x + NOISE[120:]})
    fit = FormulaRegressor("y = a + b*x", loss="squared", sigma=1, x_sigma=1.5).fit(table)
    assert fit.posterior(500).b.median() == pytest.approx(2, abs=1.5 * fit.stderr_["b"])


@pytest.mark.parametrize(
    ("table", "settings", "draws", "words"),
    [
        (DECAY.assign(y=np.exp(-X)), {}, 10, "too exact"),
        (DECAY, {"fixed": {"a": 5, "k": 0.5}, "sigma": 0.6}, 10, "nothing to draw"),
        (DECAY, {}, 10**9, "from 1 to"),
    ],
)
def test_what_cannot_be_drawn_is_refused(table, settings, draws, words):
    with pytest.raises(SteadfitError, match=words):
        FormulaRegressor(FORMULA, **settings).fit(table).posterior(draws)


@pytest.mark.parametrize("formula", ["y = a*b*exp(-k*x)", "y = a*x/(k + x) - 2*x"])
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_an_improper_posterior_is_warned_of(formula):
    fit = FormulaRegressor(formula).fit(DECAY.assign(y=X + NOISE[:12]))
    with pytest.warns(FitWarning, match="improper_posterior"):
        fit.posterior(500)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_priors_that_the_rows_contradict_or_that_leave_two_modes_are_warned_of():
    with pytest.warns(FitWarning, match="prior_conflict"):
        FormulaRegressor("y = a", loss="squared", sigma=2, priors={"a": "normal(6, 0.5)"}).fit(
            DECAY[:1].assign(y=20)
        )
    with pytest.warns(FitWarning, match="two_modes"):
        FormulaRegressor("y = a^2*exp(-x/2)", priors={"a": "normal(0.5, 3)"}).fit(DECAY)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("print(1)", "The priors are normal"),
        ("normal(1)", "needs 2 numbers"),
        ("normal(k, 1)", "needs numbers"),
        ("lognormal(0, 1)", "'median' to be finite and above zero"),
        ("uniform(2, 1)", "lower end first"),
    ],
)
def test_a_wrong_prior_is_refused(text, words):
    with pytest.raises(SteadfitError, match=words):
        FormulaRegressor(FORMULA, priors={"a": text}).fit(DECAY)


def test_the_diagnostics_know_an_autoregression_and_a_stray_chain():
    chains = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(1, 8, 4000)))
    r_hat, effective = diagnose(chains)
    assert (r_hat[0], effective[0] / 8000) == pytest.approx((1, 1), 0.1)
    assert diagnose(chains + 2.0 * (np.arange(8) == 0)[:, None])[0] > 1.05


def test_the_command_writes_the_draws_and_their_quantiles(steadfit_command, tmp_path):
    DECAY.to_csv(path := tmp_path / "decay.csv", index=False)
    flags = "--prior", "a=normal(6, 3), k=lognormal(0.3, 1)", "--draws", "500", "--json"
    flags += "--params-table", str(paper := tmp_path / "table.tex")
    _, out, _ = steadfit_command(
        "formula", str(path), FORMULA, *flags, "--posterior", str(tmp_path / "draws.csv")
    )
    expected = FormulaRegressor(FORMULA, priors=PRIORS).fit(DECAY).posterior(500)
    assert pd.read_csv(tmp_path / "draws.csv").k.to_numpy() == pytest.approx(expected.k, 1e-4)
    assert "median" in paper.read_text()
    assert json.loads(out)["posterior"]["quantiles"]["k"][1] == pytest.approx(
        expected.k.median(), 1e-4
    )
