import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def chain(rng):
    """`chain(noise_a, noise_b)`: A → B → with rates 0.8 and 0.25, from the closed form."""

    def make(noise_a=0.02, noise_b=0.02, start=2.0, rows=25):
        t = np.linspace(0, 12, rows)
        a, b = np.exp(-0.8 * t), 0.8 / 0.55 * (np.exp(-0.25 * t) - np.exp(-0.8 * t))
        errors = rng.normal(size=(2, rows)) * [[noise_a], [noise_b]]
        return pd.DataFrame({"t": t, "A": start * a + errors[0], "B": start * b + errors[1]})

    return make


@pytest.fixture
def rates():
    return "dA/dt = -k1*A; dB/dt = k1*A - k2*B; A(0) = A0; B(0) = 0"


@pytest.fixture
def closed():
    return "A = A0*exp(-k1*t); B = A0*k1/(k1 - k2)*(exp(-k2*t) - exp(-k1*t))"
