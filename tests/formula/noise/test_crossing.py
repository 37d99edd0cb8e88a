"""Every part of the noise with every other, alone and in groups, against plain SciPy likelihoods.

The twin takes the fit's own values of the noise, and holds the variance function at the fitted
curve. The fit must lie at the twin's maximum, in the curve's parameters and in the noise's.
"""

from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

LINE, TRIALS, X_SIGMA, ROWS, GROUPS = "y = a + b*x", 60, 0.25, 30, 6
ROBUST = {
    "huber": lambda z: 2 * special.huber(1.345, z),
    "bisquare": lambda z: 4.685**2 / 3 * (1 - np.maximum(1 - (z / 4.685) ** 2, 0) ** 3),
}
COUNTS = ["poisson", "negative_binomial", "binomial"]
OPTIONS = ["censored", "drift", "x"]
PAIRS = [
    *product(["squared", "relative", "auto", *ROBUST, *COUNTS], ["", *OPTIONS]),
    *(("squared", " ".join(pair)) for pair in combinations(OPTIONS, 2)),
]


@cache
def simulate(loss, options):
    """Return groups of readings of a line, whose noise has all these parts."""
    rng, shape = np.random.default_rng(1), (GROUPS, ROWS)
    x, noise = np.linspace(0, 10, ROWS) + np.zeros(shape), rng.normal(size=shape)
    for row in range(1, ROWS) if "drift" in options else ():
        noise[:, row] = 0.6 * noise[:, row - 1] + 0.8 * noise[:, row]
    curve = rng.normal(14, 2, (GROUPS, 1)) + 3 * x
    if loss in COUNTS:
        y = distribution(loss, curve / (TRIALS if loss == "binomial" else 1), 12).ppf(
            special.ndtr(noise)
        )
    else:
        y = curve + noise * (0.06 * curve if loss in ("relative", "auto") else 1.5)
        y[:, 20] += 15 * (loss in ROBUST)
    is_censored = (y < 17) & ("censored" in options)
    x = x + rng.normal(0, X_SIGMA, shape) * ("x" in options)
    columns = {"x": x, "value": np.where(is_censored, 17, y), "is_censored": is_censored}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    table["y"] = table["value"].astype(object).mask(table["is_censored"], "<17")
    return table.assign(g=table.index // ROWS, t=table.index % ROWS, n=TRIALS)


def distribution(loss, mean, theta):
    if loss == "negative_binomial":
        return stats.nbinom(theta, theta / (theta + mean))
    return stats.poisson(mean) if loss == "poisson" else stats.binom(TRIALS, mean)


def settings(loss, options):
    formula = "y/n = a + b*x" if loss == "binomial" else LINE
    return {
        "formula": formula,
        "loss": loss,
        "correlation": "ar1(t)" if "drift" in options else None,
        "x_sigma": {"x": X_SIGMA} if "x" in options else None,
    }


class Twin:
    """The log-likelihood of one group's rows, for an array of intercepts and one slope."""

    def __init__(self, loss, options, rows, held, slope):
        self.loss, self.options, self.held, self.slope = loss, options, held, slope
        self.x, self.counts = rows["x"].to_numpy(), rows["value"].to_numpy()
        self.y = self.counts / (TRIALS if loss == "binomial" else 1)
        self.is_censored = rows["is_censored"].to_numpy()

    def __call__(self, a, b, noise):
        curve = np.atleast_1d(a)[:, None] + b * self.x
        if self.loss in COUNTS and self.options in ("", "censored"):
            own = distribution(self.loss, curve, noise.get("theta"))
            logs = np.where(self.is_censored, own.logcdf(self.counts - 1), own.logpmf(self.counts))
            return np.nan_to_num(logs.sum(axis=1), nan=-np.inf)
        sd, rho = self.standard_deviations(noise), noise.get("autocorrelation", 0)
        if self.options == "censored drift":
            return (
                censored_chain((self.y - curve) / sd, self.is_censored, rho)
                - np.log(sd[~self.is_censored]).sum()
            )
        drift = np.outer(sd, sd) * linalg.toeplitz(rho ** np.arange(ROWS))
        # Orthogonal distance regression leaves the slope out of the normalising factor.
        root, held_root = (
            np.linalg.cholesky(
                drift + np.eye(ROWS) * (slope * X_SIGMA * ("x" in self.options)) ** 2
            )
            for slope in (b, self.slope)
        )
        z = linalg.solve_triangular(root, (self.y - curve).T, lower=True).T
        own = stats.t(noise["tails"]) if noise.get("tails", 0) > 0 else stats.norm
        logs = np.where(self.is_censored, own.logcdf(z), own.logpdf(z))
        if self.loss in ROBUST:
            logs = -ROBUST[self.loss](np.where(self.is_censored, np.sqrt(-2 * logs), z)) / 2
        return logs.sum(axis=1) - np.log(np.diag(held_root)[~self.is_censored]).sum()

    def standard_deviations(self, noise):
        if self.loss in COUNTS:
            sd = distribution(self.loss, self.held, noise.get("theta")).std()
            return (
                sd / (TRIALS if self.loss == "binomial" else 1) * noise.get("dispersion", 1) ** 0.5
            )
        floor, power = np.nan_to_num([noise.get("floor", 0), noise.get("power", 0)])
        return noise["sigma"] * np.hypot(floor, self.held) ** power


def censored_chain(z, is_censored, rho):
    """Return the log-likelihood of AR(1) chains (m, n), integrating over each censored value."""
    nodes, weights = special.roots_legendre(24)
    states, masses, total = np.zeros((len(z), 1)), np.ones((len(z), 1)), 0
    for row, phi in enumerate(np.r_[0, np.full(ROWS - 1, rho)]):
        new, widths = z[:, row, None], 1
        if is_censored[row]:
            top = np.minimum(new, 5)
            new, widths = top - 4 * (nodes + 1), 4 * weights
        steps = stats.norm.pdf(new[:, :, None], phi * states[:, None], np.sqrt(1 - phi**2))
        states, masses = new, widths * np.matvec(steps, masses) + 1e-300
        total, masses = total + np.log(masses.sum(axis=1)), masses / masses.sum(axis=1)[:, None]
    return total


def newton(loglik, point, steps):
    """Return the distance to the maximum in standard errors, and those errors."""
    moves = np.diag(steps)
    slopes = np.array([loglik(point + move) - loglik(point - move) for move in moves]) / 2
    hessian = np.zeros(moves.shape)
    for i, j in zip(*np.triu_indices(len(moves)), strict=True):
        corners = [
            s * t * loglik(point + (s * moves[i] + t * moves[j]) / 2)
            for s, t in product([1, -1], repeat=2)
        ]
        hessian[i, j] = hessian[j, i] = sum(corners)
    covariance = np.linalg.inv(-hessian)
    return np.sqrt(slopes @ covariance @ slopes), np.sqrt(np.diag(covariance)) * steps


def tolerance(options):
    """Return the distance allowed. Censored drift is approximated, by a Kalman filter."""
    return 0.1 if options == "censored drift" else 0.02 if "x" in options else 0.005


@pytest.mark.parametrize(("loss", "options"), PAIRS)
class TestEachPair:
    def test_alone_and_in_separate_groups(self, loss, options, single, grouped):
        table, given = simulate(loss, options)[: 2 * ROWS], settings(loss, options)
        rows = table[:ROWS]
        model = single(table=rows, **given)
        params, stderr = (np.array([*one.values()]) for one in (model.params_, model.stderr_))
        twin, noise = Twin(loss, options, rows, model.predict(rows), params[1]), model.noise_
        distance, errors = newton(lambda p: twin(*p, noise)[0], params, stderr / 20)
        assert distance < tolerance(options)
        assert stderr == pytest.approx(errors, rel=0.3)
        if loss not in ROBUST and "x" not in options:
            assert model.loglik_ == pytest.approx(twin(*params, noise)[0], abs=0.4)
            for name in noise.keys() & {"autocorrelation", "theta"}:
                likelihood = lambda p, name=name: twin(*params, noise | {name: p[0]})[0]  # noqa: E731
                assert newton(likelihood, np.array([noise[name]]), [noise[name] / 50])[0] < 0.3
        assert np.isfinite(model.loglik_)
        among = grouped(table=table, by="g", **given)
        found = among.table.loc[0, ["a", "b", "a_stderr", "b_stderr"]].tolist()
        assert found == pytest.approx([*params, *stderr], 1e-4)

    def test_with_a_shared_slope(self, loss, options, grouped):
        table = simulate(loss, options)[: 2 * ROWS]
        fits = grouped(table=table, by="g", shared=["b"], **settings(loss, options))
        params = np.r_[fits.table["a"], fits.table["b"][0]]
        stderr = np.r_[fits.table["a_stderr"], fits.table["b_stderr"][0]]
        twins = [
            Twin(loss, options, rows, fits.predict(rows), params[2])
            for _, rows in table.groupby("g")
        ]
        # A robust loss alone keeps a scale for each group.
        scales = fits.fitted.fits.quality.noise
        noises = [fits.noise_ | ({"sigma": scale} if loss in ROBUST else {}) for scale in scales]
        weights = scales**2 / np.mean(scales**2)

        def loglik(p):
            return sum(weights[g] * twins[g](p[g], p[2], noises[g])[0] for g in (0, 1))

        distance, errors = newton(loglik, params, stderr / 20)
        assert distance < tolerance(options)
        assert stderr == pytest.approx(errors, rel=0.3)

    def test_with_a_random_intercept(self, loss, options, grouped):
        table = simulate(loss, options)
        fits = grouped(table=table, by="g", shared=["b"], random=["a"], **settings(loss, options))
        params, stderr = (
            np.array([*one.values()]) for one in (fits.population, fits.population_stderr)
        )
        twins = [
            Twin(loss, options, rows, fits.predict(rows), params[1])
            for _, rows in table.groupby("g")
        ]
        grids = fits.table["a"].to_numpy()[:, None] + np.outer(
            fits.table["a_stderr"], np.linspace(-6, 6, 25)
        )
        noise = fits.noise_

        @cache
        def given_intercepts(b):
            return np.array([twin(grid, b, noise) for twin, grid in zip(twins, grids, strict=True)])

        def loglik(p):
            logs = given_intercepts(p[1]) + stats.norm.logpdf(grids, p[0], p[2])
            return (special.logsumexp(logs, axis=1) + np.log(grids[:, 1] - grids[:, 0])).sum()

        point = np.r_[params, fits.between["a"]]
        distance, errors = newton(loglik, point, np.r_[stderr, point[2] / 3] / 20)
        assert distance < 0.25  # Laplace's approximation is not the integral.
        assert stderr == pytest.approx(errors[:2], rel=0.2)
        if loss not in ROBUST and "x" not in options:
            assert fits.loglik_ == pytest.approx(loglik(point), abs=0.5)
