"""Made-up experiments for differential, implicit, complex and convolved models, in random units.

Each law is written twice: as the text that Steadfit reads, and in NumPy for SciPy, which makes the
readings and the reference fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special
from scipy.integrate import solve_ivp


@dataclass(frozen=True)
class Experiment:
    text: str
    table: pd.DataFrame
    truth: dict
    #: Each response's noise, and the responses' values (responses, rows) for a list of parameters.
    noise: dict
    curve: Callable

    def residuals(self, params, **options):
        readings = self.table[list(self.noise)].to_numpy().T
        return ((self.curve(params, **options) - readings) / np.c_[[*self.noise.values()]]).ravel()


@dataclass(frozen=True)
class System:
    """A rate equation. `parameters` holds each one's usual value and powers of time and amount."""

    text: str
    parameters: dict
    rates: Callable
    initial: Callable
    observed: dict
    times: np.ndarray
    stiff: bool = False

    def draw(self, rng, noise=0.02):
        """Draw each value within a factor of 1.5 of the usual, and each unit from 1e-3 to 1e3."""
        second, amount = 10 ** rng.uniform(-3, 3, 2)
        truth = {
            name: usual * 1.5 ** rng.uniform(-1, 1) * second**of_time * amount**of_amount
            for name, (usual, of_time, of_amount) in self.parameters.items()
        }
        times = self.times * second

        def curve(params, tolerance=1e-10, method="LSODA"):
            solved = solve_ivp(
                lambda t, y: self.rates(*y, *params),
                (0, times[-1]),
                self.initial(amount, *params),
                "LSODA" if self.stiff else method,
                times,
                rtol=tolerance,
                atol=tolerance * 1e-3 * sizes,
            )
            if not solved.success:  # `least_squares` then takes a shorter step.
                return np.full((len(self.observed), len(times)), np.inf)
            return np.array([read(*solved.y, *params) for read in self.observed.values()])

        sizes = np.full(len(self.initial(amount, *truth.values())), amount * 1e-3)
        clean = curve(list(truth.values()))
        sigmas = noise * np.abs(clean).max(axis=1)
        readings = clean + sigmas[:, None] * rng.normal(size=clean.shape)
        table = pd.DataFrame({"t": times, **dict(zip(self.observed, readings, strict=True))})
        levels = dict(zip(self.observed, sigmas.tolist(), strict=True))
        return Experiment(self.text.format(u=repr(float(amount))), table, truth, levels, curve)


def state(number):
    return lambda *values: values[number]


RATE, AMOUNT, SECOND_ORDER = (-1, 0), (0, 1), (-1, -1)

SYSTEMS = {
    "chain": System(
        "dA/dt = -k1*A; dB/dt = k1*A - k2*B; A(0) = A0; B(0) = 0",
        {"k1": (0.8, *RATE), "k2": (0.25, *RATE), "A0": (1, *AMOUNT)},
        lambda A, B, k1, k2, A0: [-k1 * A, k1 * A - k2 * B],
        lambda u, k1, k2, A0: [A0, 0],
        {"A": state(0), "B": state(1)},
        np.linspace(0, 12, 30),
    ),
    "chain of four, two hidden": System(
        "dA/dt = -k1*A; dB/dt = k1*A - k2*B; dC/dt = k2*B - k3*C; dD/dt = k3*C; "
        "A(0) = {u}; B(0) = 0; C(0) = 0; D(0) = 0",
        {"k1": (2.5, *RATE), "k2": (0.7, *RATE), "k3": (0.2, *RATE)},
        lambda A, B, C, D, k1, k2, k3: [-k1 * A, k1 * A - k2 * B, k2 * B - k3 * C, k3 * C],
        lambda u, *_: [u, 0, 0, 0],
        {"B": state(1), "D": state(3)},
        np.linspace(0.2, 15, 40),
    ),
    "reversible binding": System(
        "v = kon*A*B - koff*C; dA/dt = -v; dB/dt = -v; dC/dt = v; A(0) = {u}; B(0) = B0; C(0) = 0",
        {"kon": (1.0, *SECOND_ORDER), "koff": (0.3, *RATE), "B0": (1.6, *AMOUNT)},
        lambda A, B, C, kon, koff, B0: (kon * A * B - koff * C) * np.array([-1, -1, 1]),
        lambda u, kon, koff, B0: [u, B0, 0],
        {"B": state(1), "C": state(2)},
        np.linspace(0, 4, 30),
    ),
    "Michaelis-Menten": System(
        "dS/dt = -Vm*S/(K + S); S(0) = S0",
        {"Vm": (1, -1, 1), "K": (1.5, *AMOUNT), "S0": (5, *AMOUNT)},
        lambda S, Vm, K, S0: [-Vm * S / (K + S)],
        lambda u, Vm, K, S0: [S0],
        {"S": state(0)},
        np.linspace(0, 16, 60),
    ),
    "enzyme and complex": System(
        "E = 0.3*{u} - C; dS/dt = -k1*E*S + k2*C; dC/dt = k1*E*S - (k2 + k3)*C; dP/dt = k3*C; "
        "S(0) = {u}; C(0) = 0; P(0) = 0",
        {"k1": (6, *SECOND_ORDER), "k2": (1.5, *RATE), "k3": (1, *RATE)},
        lambda S, C, P, E, k1, k2, k3: [
            -k1 * E * S + k2 * C,
            k1 * E * S - (k2 + k3) * C,
            k3 * C,
            (k2 + k3) * C - k1 * E * S,
        ],
        lambda u, *_: [u, 0, 0, 0.3 * u],
        {"S": state(0), "C": state(1), "P": state(2)},
        np.geomspace(0.02, 15, 30),
    ),
    "two compartments": System(
        "dA/dt = -(k10 + k12)*A + k21*P; dP/dt = k12*A - k21*P; A(0) = {u}; P(0) = 0; c = A/V",
        {"k10": (0.4, *RATE), "k12": (1.2, *RATE), "k21": (0.5, *RATE), "V": (20, 0, 1)},
        lambda A, P, k10, k12, k21, V: [-(k10 + k12) * A + k21 * P, k12 * A - k21 * P],
        lambda u, *_: [u, 0],
        {"c": lambda A, P, k10, k12, k21, V: A / V},
        np.geomspace(0.05, 24, 40),
    ),
    "SIR": System(
        "dS/dt = -b*S*I; dI/dt = b*S*I - g*I; dR/dt = g*I; S(0) = {u}; I(0) = I0; R(0) = 0",
        {"b": (0.9, *SECOND_ORDER), "g": (0.2, *RATE), "I0": (0.003, *AMOUNT)},
        lambda S, ill, b, g, I0: [-b * S * ill, b * S * ill - g * ill],
        lambda u, b, g, I0: [u, I0],
        {"I": state(1)},
        np.linspace(0, 45, 46),
    ),
    "logistic growth": System(
        "dN/dt = r*N*(1 - N/K); N(0) = N0",
        {"r": (0.8, *RATE), "K": (1, *AMOUNT), "N0": (0.02, *AMOUNT)},
        lambda N, r, K, N0: [r * N * (1 - N / K)],
        lambda u, r, K, N0: [N0],
        {"N": state(0)},
        np.linspace(0, 15, 30),
    ),
    "Lotka-Volterra": System(
        "dx/dt = a*x - b*x*y; dy/dt = d*x*y - c*y; x(0) = x0; y(0) = y0",
        {"a": (1, *RATE), "b": (1, *SECOND_ORDER), "d": (0.7, *SECOND_ORDER), "c": (1.2, *RATE)}
        | {"x0": (4, *AMOUNT), "y0": (0.5, *AMOUNT)},
        lambda x, y, a, b, d, c, *_: [a * x - b * x * y, d * x * y - c * y],
        lambda u, *params: params[-2:],
        {"x": state(0), "y": state(1)},
        np.linspace(0, 30, 80),
    ),
    "Lotka-Volterra, prey alone": System(
        "dx/dt = a*x - x*y; dy/dt = d*x*y - c*y; x(0) = x0; y(0) = y0",
        {"a": (1, *RATE), "d": (0.7, *SECOND_ORDER), "c": (1.2, *RATE)}
        | {"x0": (4, *AMOUNT), "y0": (0.5, *RATE)},
        lambda x, y, a, d, c, *_: [a * x - x * y, d * x * y - c * y],
        lambda u, *params: params[-2:],
        {"x": state(0)},
        np.linspace(0, 30, 80),
    ),
    "damped oscillator": System(
        "d2x/dt2 = -c*dx/dt - k*x; x(0) = x0; dx/dt(0) = v0",
        {"c": (0.15, *RATE), "k": (4, -2, 0), "x0": (1, *AMOUNT), "v0": (-1, -1, 1)},
        lambda x, v, c, k, *_: [v, -c * v - k * x],
        lambda u, *params: params[-2:],
        {"x": state(0)},
        np.linspace(0, 25, 100),
    ),
    "FitzHugh-Nagumo": System(
        "dV/dt = c*(V - V^3/(3*{u}^2) + R); dR/dt = -e*(V - a + b*R); V(0) = V0; R(0) = R0",
        {"c": (3, *RATE), "e": (0.33, *RATE), "a": (0.2, *AMOUNT), "b": (0.2, 0, 0)}
        | {"V0": (-1, *AMOUNT), "R0": (1, *AMOUNT)},
        lambda V, R, u, c, e, a, b, *_: [c * (V - V**3 / 3 / u**2 + R), -e * (V - a + b * R), 0],
        lambda u, *params: [*params[-2:], u],
        {"V": state(0), "R": state(1)},
        np.linspace(0, 25, 100),
    ),
    "Robertson": System(
        "dA/dt = -k1*A + k3*B*C; dB/dt = k1*A - k3*B*C - k2*B^2; dC/dt = k2*B^2; "
        "A(0) = {u}; B(0) = 0; C(0) = 0",
        {"k1": (0.04, *RATE), "k3": (1e4, *SECOND_ORDER), "k2": (3e7, *SECOND_ORDER)},
        lambda A, B, C, k1, k3, k2: [
            k3 * B * C - k1 * A,
            k1 * A - k3 * B * C - k2 * B**2,
            k2 * B**2,
        ],
        lambda u, *_: [u, 0, 0],
        {"A": state(0), "B": state(1), "C": state(2)},
        np.geomspace(1e-4, 1e5, 40),
        stiff=True,
    ),
}


def varied(rng, **usual):
    return {name: value * 1.5 ** rng.uniform(-1, 1) for name, value in usual.items()}


def with_noise(rng, text, columns, truth, curve, shares):
    """Return noisy readings. `shares` is each response's noise over its largest value."""
    clean = curve(list(truth.values()))
    noise = dict(
        zip(shares, (np.abs(clean).max(axis=1) * [*shares.values()]).tolist(), strict=True)
    )
    readings = {
        n: row + rng.normal(0, noise[n], len(row)) for n, row in zip(noise, clean, strict=True)
    }
    return Experiment(text, pd.DataFrame(columns | readings), truth, noise, curve)


def diode(rng):
    """Draw the single-diode model of a solar cell, read from short circuit to open circuit."""
    volt, amp = 10 ** rng.uniform(-3, 3, 2)
    truth = varied(rng, JL=amp, J0=amp * 10 ** rng.uniform(-10, -6), Rs=0.04 * volt / amp)
    truth |= varied(rng, a=0.035 * volt, Rsh=15 * volt / amp)
    v = np.linspace(0, 1.02, 60) * truth["a"] * np.log(truth["JL"] / truth["J0"])

    def curve(params):
        JL, J0, Rs, a, Rsh = params
        gain = 1 + Rs / Rsh
        exponent = np.log(J0 * Rs / a / gain) + (v + Rs * (JL + J0)) / a / gain
        return ((JL + J0 - v / Rsh) / gain - a / Rs * special.wrightomega(exponent))[None]

    text = "j = JL - J0*expm1((v + j*Rs)/a) - (v + j*Rs)/Rsh"
    return with_noise(rng, text, {"v": v}, truth, curve, {"j": 0.002})


def randles(rng):
    """Draw a Randles circuit with Warburg's diffusion."""
    ohm, second = 10 ** rng.uniform(-3, 3, 2)
    truth = varied(rng, Rs=20 * ohm, C=2e-5 * second / ohm, Rct=250 * ohm)
    truth |= varied(rng, sigma=100 * ohm / second**0.5)
    w = np.geomspace(0.1, 1e5, 50) / second

    def curve(params):
        Rs, C, Rct, sigma = params
        z = Rs + 1 / (1j * w * C + 1 / (Rct + sigma * (1 - 1j) / np.sqrt(w)))
        return np.array([z.real, z.imag])

    text = "Z = Rs + 1/(1j*w*C + 1/(Rct + sigma*(1 - 1j)/sqrt(w))); re = real(Z); im = imag(Z)"
    return with_noise(rng, text, {"w": w}, truth, curve, {"re": 0.005, "im": 0.005})


def two_lifetimes(rng):
    """Draw a decay seen through a Gaussian response, from the exact integral and not from a sum."""
    second, count = 10 ** rng.uniform(-9, 3), 10 ** rng.uniform(-3, 5)
    truth = varied(rng, a1=count, tau1=0.8 * second, a2=0.4 * count, tau2=4 * second)
    truth |= {"shift": rng.uniform(-0.1, 0.1) * second, "b": 0.01 * count}
    t, centre, width = np.linspace(0, 25, 1024) * second, 2 * second, 0.15 * second

    def curve(params):
        a1, tau1, a2, tau2, shift, b = params
        u = (t - centre - shift) / width
        parts = (
            a * np.exp((width / tau) ** 2 / 2 - u * width / tau + special.log_ndtr(u - width / tau))
            for a, tau in [(a1, tau1), (a2, tau2)]
        )
        return (sum(parts) + b)[None]

    text = "y = convolve(a1*exp(-t/tau1) + a2*exp(-t/tau2), irf) + b"
    columns = {"t": t, "irf": 1e4 * np.exp(-0.5 * ((t - centre) / width) ** 2)}
    return with_noise(rng, text, columns, truth, curve, {"y": 0.005})


FORMS = {"single diode": diode, "Randles circuit": randles, "two lifetimes": two_lifetimes}


def scipy_fit(experiment, start, **options):
    """Return the cost that `least_squares` reaches, on multiples of the start for any units."""
    start = np.array(start)
    found = optimize.least_squares(
        lambda shares: experiment.residuals(shares * start, **options), np.ones(len(start))
    )
    return 2 * found.cost
