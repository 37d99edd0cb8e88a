"""Effective draws a second from the posterior, beside lmfit with emcee.

python benchmarks/posterior.py

Both start from their own least-squares fit, with the same flat priors and an unknown noise. The
time is the sampler's CPU time, with its warm-up, after a first call that compiles. The effective
size is the least over the curve's parameters, by one estimator, of the draws that each returns.
emcee has 32 walkers and 4,000 steps, of which the first 500 are dropped.
"""

import time
import warnings

import lmfit
import numpy as np
import pandas as pd
from emcee.autocorr import integrated_time

from steadfit import FormulaRegressor

WALKERS, STEPS, BURN = 32, 4000, 500
CHAINS, DRAWS = 64, 64 * 256  # Steadfit returns its chains one after another.

#: The formula, the same as a function, the true values, x and the noise.
CASES = {
    "saturation": (
        "y = a*x/(k + x)",
        lambda x, a, k: a * x / (k + x),
        {"a": 200, "k": 0.3},
        np.geomspace(0.02, 1.1, 12),
        10,
    ),
    "decay": (
        "y = a*exp(-k*x) + c",
        lambda x, a, k, c: a * np.exp(-k * x) + c,
        {"a": 5, "k": 0.4, "c": 1},
        np.linspace(0, 10, 50),
        0.2,
    ),
    "two decays": (
        "y = a*exp(-k*x) + b*exp(-q*x)",
        lambda x, a, k, b, q: a * np.exp(-k * x) + b * np.exp(-q * x),
        {"a": 2, "k": 0.3, "b": 5, "q": 1.5},
        np.linspace(0, 10, 250),
        0.1,
    ),
    "peak": (
        "y = a*exp(-(x - m)^2/(2*s^2)) + b + c*x",
        lambda x, a, m, s, b, c: a * np.exp(-((x - m) ** 2) / (2 * s**2)) + b + c * x,
        {"a": 3, "m": 4, "s": 0.7, "b": 1, "c": 0.1},
        np.linspace(0, 10, 1000),
        0.3,
    ),
}


def effective_size(chains):
    """Return the least effective size of draws (steps, chains, parameters), as emcee finds it."""
    return chains[..., 0].size / max(integrated_time(chains, tol=0).max(), 1)


def ours(formula, x, y):
    fit = FormulaRegressor(formula, loss="squared").fit(pd.DataFrame({"x": x, "y": y}))
    fit.posterior(100)
    began = time.process_time()
    draws = fit.posterior(DRAWS)[list(fit.params_)].to_numpy()
    seconds = time.process_time() - began
    return effective_size(draws.reshape(CHAINS, -1, draws.shape[1]).swapaxes(0, 1)) / seconds


def theirs(function, truth, x, y):
    def residuals(params):
        return function(x, *(params[name].value for name in truth)) - y

    params = lmfit.minimize(residuals, lmfit.create_params(**truth)).params
    params.add("__lnsigma", np.log(residuals(params).std()))
    options = {"nwalkers": WALKERS, "steps": STEPS, "burn": BURN, "is_weighted": False}
    began = time.process_time()
    found = lmfit.minimize(residuals, params, "emcee", progress=False, seed=0, **options)
    seconds = time.process_time() - began
    return effective_size(found.chain[..., : len(truth)]) / seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{'':12} {'rows':>5} {'Steadfit':>9} {'lmfit':>7} {'ratio':>6}")
    for name, (formula, function, truth, x, noise) in CASES.items():
        y = function(x, **truth) + np.random.default_rng(0).normal(0, noise, len(x))
        own, peer = ours(formula, x, y), theirs(function, truth, x, y)
        print(f"{name:12} {len(x):5} {own:9,.0f} {peer:7,.0f} {own / peer:5.0f}×")
