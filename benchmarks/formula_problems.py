"""Curve-fitting problems from the sciences, generated in random units.

The list was fixed before the search was tuned. Each parameter is drawn from a range given in
natural units, with its dimension: "x", "y", "y/x" and so on, or "at" for a place on the x axis,
which also moves with the axis's offset. The data comes from NumPy, not from Steadfit.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

NAMESPACE = {
    **{
        name: getattr(np, name)
        for name in ["exp", "log", "log10", "sqrt", "sin", "cos", "tanh", "where", "pi", "abs"]
    },
    "erf": special.erf,
    "erfc": special.erfc,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True)
class Instance:
    formula: str
    table: pd.DataFrame
    truth: dict[str, float]
    clean: np.ndarray


@dataclass(frozen=True)
class Family:
    science: str
    right: str
    x: np.ndarray
    parameters: dict[str, tuple[float, float, str]]
    noise: float = 0.02  # As a share of the curve's range.
    offset: float = 0.0  # The largest offset of the x axis, in natural units.
    x_units: bool = True  # False where the formula itself fixes the unit, as pH does.
    y_units: bool = True
    irregular: bool = False
    #: The range of each further column, over which its values are scattered.
    others: dict[str, tuple[float, float]] = field(default_factory=dict)

    def values(self, columns: dict, truth: dict) -> np.ndarray:
        with np.errstate(all="ignore"):
            return eval(self.right.replace("^", "**"), NAMESPACE, columns | truth)


def generate(
    name: str,
    seed: int,
    *,
    rows: int | None = None,
    noise: float = 1.0,
    natural: bool = False,
    units: int | None = None,
) -> Instance:
    """`rows` spreads another number of rows as the family's own are, and `noise` scales its noise.

    The units are random unless they are `natural`. With `units`, they come from that seed instead.
    """
    family, key = (FAMILIES | MORE_FAMILIES)[name], zlib.crc32(name.encode())
    rng = np.random.default_rng([seed, key])
    scales = rng if units is None else np.random.default_rng([units, key])
    unit = {
        "x": 10 ** scales.uniform(-9, 6) if family.x_units and not natural else 1.0,
        "y": 10 ** scales.uniform(-9, 9) if family.y_units and not natural else 1.0,
    }
    offset = 0 if natural else family.offset * 10 ** scales.uniform(-2, 0)
    unit |= {other: 1.0 if natural else 10 ** scales.uniform(-6, 6) for other in family.others}
    truth = {}
    for parameter, (low, high, dimension) in family.parameters.items():
        value = rng.uniform(low, high)
        at = dimension == "at"
        truth[parameter] = (value + offset) * unit["x"] if at else value * eval(dimension, {}, unit)
    x = family.x
    if rows:
        x = np.interp(np.linspace(0, len(x) - 1, rows), np.arange(len(x)), x)
    if family.irregular:
        x = np.sort(rng.uniform(x[0], x[-1], len(x)))
    columns = {"x": (x + offset) * unit["x"]}
    for other, span in family.others.items():
        columns[other] = rng.uniform(*span, len(x)) * unit[other]
    clean = family.values(columns, truth)
    y = clean + noise * family.noise * np.ptp(clean) * rng.normal(size=len(x))
    return Instance(f"y = {family.right}", pd.DataFrame(columns | {"y": y}), truth, clean)


def _peaks(shape: str, centres, widths, **more) -> tuple[str, dict]:
    """A sum of peaks with heights a1..., centres m1... and widths w1..."""
    terms, parameters = [], {}
    for i, centre in enumerate(centres, 1):
        terms.append(shape.replace("#", str(i)))
        parameters |= {f"a{i}": (0.4, 1, "y"), f"m{i}": (*centre, "at"), f"w{i}": (*widths, "x")}
        parameters |= {f"{name}{i}": span for name, span in more.items()}
    return " + ".join(terms), parameters


def _spectrum(background: str, ground: dict, peaks, rows=300, noise=0.01, offset=3000) -> Family:
    right, parameters = peaks
    x = np.linspace(0, 100, rows)
    return Family("spectroscopy", f"{background} + {right}", x, ground | parameters, noise, offset)


_GAUSS = "a#*exp(-(x-m#)^2/(2*w#^2))"
_LORENTZ = "a#/(1+((x-m#)/w#)^2)"
_PSEUDO_VOIGT = "a#*(f#/(1+((x-m#)/w#)^2) + (1-f#)*exp(-log(2)*((x-m#)/w#)^2))"
_FLAT = "c", {"c": (0, 0.5, "y")}
_SLOPE = "c + b*x", {"c": (0, 0.5, "y"), "b": (-0.003, 0.003, "y/x")}
_THREE = [(34, 39), (47, 52), (60, 65)]
_DOSES = np.repeat(np.r_[0, np.geomspace(0.001, 1000, 11)], 3)
_line, _log = np.linspace, np.geomspace

# fmt: off
FAMILIES = {
    "michaelis_menten": Family("chemistry", "V*x/(K+x)", _log(0.05, 20, 16),
        {"V": (1, 2, "y"), "K": (0.3, 4, "x")}),
    "substrate_inhibition": Family("chemistry", "V*x/(K+x+x^2/Ki)", _log(0.02, 200, 30),
        {"V": (1, 2, "y"), "K": (0.3, 2, "x"), "Ki": (8, 40, "x")}),
    "late_decay": Family("chemistry", "a*exp(-x/tau) + c", _line(200, 5000, 40),
        {"a": (1, 2, "y"), "tau": (400, 1500, "x"), "c": (-1, 20, "y")}),
    "second_order": Family("chemistry", "c0/(1+k*c0*x)", _line(0, 10, 25),
        {"c0": (1, 2, "y"), "k": (0.2, 2, "1/x/y")}),
    "two_exponentials": Family("chemistry", "a*exp(-x/t1) + b*exp(-x/t2) + c", _line(0, 30, 200),
        {"a": (1, 2, "y"), "t1": (0.4, 1.2, "x"), "b": (0.5, 2, "y"), "t2": (5, 9, "x"),
         "c": (0, 0.3, "y")}, 0.005),
    "three_exponentials": Family("chemistry", "a*exp(-k1*x) + b*exp(-k2*x) + c*exp(-k3*x)",
        _log(0.01, 300, 120),
        {"a": (1, 2, "y"), "k1": (3, 6, "1/x"), "b": (1, 2, "y"), "k2": (0.3, 0.6, "1/x"),
         "c": (1, 2, "y"), "k3": (0.02, 0.05, "1/x")}, 0.003),
    "stretched_exponential": Family("chemistry", "a*exp(-(x/tau)^beta) + c", _line(0, 20, 80),
        {"a": (1, 2, "y"), "tau": (1, 4, "x"), "beta": (0.4, 0.9, "1"), "c": (0, 1, "y")}, 0.01),
    "arrhenius": Family("chemistry", "A*exp(-Ea/(8.314*x))", _line(290, 360, 15),
        {"A": (1e8, 1e10, "y"), "Ea": (4e4, 1.1e5, "x")}, 0.005),
    "vogel_fulcher": Family("chemistry", "A*exp(B/(x-T0))", _line(250, 400, 30),
        {"A": (1, 2, "y"), "B": (200, 500, "x"), "T0": (130, 180, "at")}, 0.002, 300),
    "titration": Family("chemistry", "lo + (hi-lo)/(1+10^(pK-x))", _line(2, 12, 30),
        {"lo": (0, 1, "y"), "hi": (2, 3, "y"), "pK": (4, 10, "1")}, x_units=False),
    "sips_isotherm": Family("chemistry", "q*(K*x)^n/(1+(K*x)^n)", _log(0.01, 100, 24),
        {"q": (1, 2, "y"), "K": (0.3, 3, "1/x"), "n": (0.6, 1.8, "1")}),
    "power_law": Family("chemistry", "a*x^b + c", _log(1, 100, 30),
        {"a": (1, 2, "y"), "b": (0.3, 2.5, "1"), "c": (0, 0, "y")}, 0.01),
    "critical_exponent": Family("chemistry", "a*(Tc-x)^beta", _line(0, 95, 40),
        {"a": (1, 2, "y"), "Tc": (97, 110, "at"), "beta": (0.25, 0.6, "1")}, 0.005, 1000),
    "thermal_melt": Family("chemistry", "(n + (u+s*x)*exp(H*(1/Tm-1/x)))/(1+exp(H*(1/Tm-1/x)))",
        _line(290, 370, 80),
        {"n": (0, 1, "y"), "u": (3, 4, "y"), "s": (0, 0.004, "y/x"), "H": (2e4, 5e4, "x"),
         "Tm": (320, 340, "x")}, 0.01),
    "hill": Family("pharmacology", "bottom + (top-bottom)*x^n/(ec50^n+x^n)", _DOSES,
        {"bottom": (0, 0.3, "y"), "top": (1, 2, "y"), "n": (0.7, 2.5, "1"), "ec50": (0.1, 9, "x")}),
    "inhibition": Family("pharmacology", "bottom + (top-bottom)/(1+(x/ic50)^n)", _DOSES,
        {"bottom": (0, 0.3, "y"), "top": (1, 2, "y"), "ic50": (0.1, 9, "x"), "n": (0.7, 2, "1")}),
    "log_dose": Family("pharmacology", "bottom + (top-bottom)/(1+10^((logec50-x)*h))",
        np.repeat(_line(-10, -4, 13), 2),
        {"bottom": (0, 0.3, "y"), "top": (1, 2, "y"), "logec50": (-8, -6, "1"),
         "h": (-2, -0.7, "1")}, x_units=False),
    "five_parameter": Family("pharmacology", "d + (a-d)/(1+(x/c)^b)^g", _DOSES,
        {"d": (2, 3, "y"), "a": (0, 0.2, "y"), "c": (0.2, 3, "x"), "b": (0.9, 1.5, "1"),
         "g": (0.4, 1.5, "1")}, 0.005),
    "two_sites": Family("pharmacology", "B1*x/(K1+x) + B2*x/(K2+x)", _log(0.003, 1000, 40),
        {"B1": (1, 2, "y"), "K1": (0.03, 0.2, "x"), "B2": (1, 2, "y"), "K2": (10, 50, "x")}, 0.01),
    "tight_binding": Family("pharmacology", "F*(P+x+Kd - sqrt((P+x+Kd)^2 - 4*P*x))/(2*P) + F0",
        _line(0, 10, 40),
        {"F": (1, 2, "y"), "P": (2, 4, "x"), "Kd": (0.1, 0.6, "x"), "F0": (0, 1, "y")}, 0.005),
    "oral_dose": Family("pharmacology", "D*ka/(ka-ke)*(exp(-ke*x) - exp(-ka*x))", _log(0.1, 36, 18),
        {"D": (1, 2, "y"), "ka": (1, 3, "1/x"), "ke": (0.08, 0.25, "1/x")}),
    "bell_dose": Family("pharmacology", "c + a/((1+(e1/x)^n1)*(1+(x/e2)^n2))", _log(1e-3, 1e4, 60),
        {"c": (0, 0.3, "y"), "a": (1, 2, "y"), "e1": (0.03, 0.2, "x"), "n1": (1, 2, "1"),
         "e2": (40, 200, "x"), "n2": (1, 2, "1")}),
    "association": Family("pharmacology",
        "where(x < t0, R*(1-exp(-kon*x)), R*(1-exp(-kon*t0))*exp(-koff*(x-t0)))",
        _line(0, 100, 200),
        {"t0": (30, 60, "x"), "R": (1, 2, "y"), "kon": (0.05, 0.2, "1/x"),
         "koff": (0.01, 0.08, "1/x")}),
    "logistic": Family("growth", "K/(1+exp(-r*(x-t0)))", _line(0, 40, 41),
        {"K": (1, 2, "y"), "r": (0.25, 0.8, "1/x"), "t0": (12, 28, "at")}, offset=2000),
    "verhulst": Family("growth", "K/(1+(K-N0)/N0*exp(-r*x))", _line(0, 24, 49),
        {"K": (1, 2, "y"), "N0": (0.003, 0.05, "y"), "r": (0.4, 0.9, "1/x")}),
    "gompertz": Family("growth", "y0 + A*exp(-exp(mu*exp(1)/A*(lag-x)+1))", _line(0, 30, 60),
        {"y0": (0, 0.3, "y"), "A": (1, 2, "y"), "mu": (0.15, 0.4, "y/x"), "lag": (3, 10, "at")},
        offset=300),
    "richards": Family("growth", "K/(1+exp(b-r*x))^(1/v)", _line(0, 30, 60),
        {"K": (1, 2, "y"), "b": (4, 8, "1"), "r": (0.4, 0.6, "1/x"), "v": (0.6, 2, "1")}, 0.005),
    "von_bertalanffy": Family("growth", "L*(1-exp(-k*(x-t0)))", _line(1, 15, 60),
        {"L": (1, 2, "y"), "k": (0.15, 0.5, "1/x"), "t0": (-1.5, 0.5, "at")}, 0.03, 100),
    "weibull": Family("growth", "a - b*exp(-c*x^d)", _line(0.1, 10, 40),
        {"a": (2, 3, "y"), "b": (1, 2, "y"), "c": (0.02, 0.08, "1"), "d": (1.8, 2.6, "1")},
        x_units=False),
    "two_waves": Family("growth", "a/(1+exp(-(x-t1)/s1)) + b/(1+exp(-(x-t2)/s2))",
        _line(0, 100, 100),
        {"a": (1, 2, "y"), "t1": (20, 35, "at"), "s1": (2, 5, "x"), "b": (1, 2, "y"),
         "t2": (60, 80, "at"), "s2": (2, 5, "x")}, 0.01, 2000),
    "log_linear": Family("growth", "exp(a + b*x)", _line(1990, 2020, 31),
        {"a": (-190, -170, "1"), "b": (0.08, 0.11, "1/x")}, y_units=False),
    "broken_stick": Family("growth", "where(x < x0, c + a*(x-x0), c + b*(x-x0))", _line(0, 10, 60),
        {"x0": (3, 7, "at"), "c": (1, 2, "y"), "a": (0.5, 1, "y/x"), "b": (-0.5, 0.1, "y/x")},
        offset=1000),
    "lag_then_rise": Family("growth", "c + a*(1-exp(-max(x-t0, 0)/tau))", _line(0, 20, 80),
        {"c": (0, 1, "y"), "a": (1, 2, "y"), "t0": (3, 8, "at"), "tau": (1, 4, "x")}, offset=500),
    "narrow_peak": _spectrum(*_SLOPE, _peaks(_GAUSS, [(10, 90)], (0.2, 0.6)), 1000, 0.03),
    "two_gaussians": _spectrum(*_FLAT, _peaks(_GAUSS, [(42, 46), (53, 57)], (3, 5))),
    "three_gaussians": _spectrum(*_SLOPE, _peaks(_GAUSS, _THREE, (3, 5.5))),
    "five_gaussians": _spectrum(*_FLAT,
        _peaks(_GAUSS, [(c - 3, c + 3) for c in (18, 34, 50, 66, 82)], (1.5, 4.5)), 500),
    "three_lorentzians": _spectrum(*_SLOPE, _peaks(_LORENTZ, _THREE, (2, 5))),
    "three_pseudo_voigts": _spectrum(*_SLOPE,
        _peaks(_PSEUDO_VOIGT, _THREE, (3, 5), f=(0.2, 0.8, "1")), 400, 0.005),
    "peaks_on_decay": _spectrum("b*exp(-k*x)", {"b": (1, 2, "y"), "k": (0.01, 0.04, "1/x")},
        _peaks(_GAUSS, [(40, 48), (57, 66)], (3, 6)), offset=0),
    "fano": Family("spectroscopy", "c + a*(q+(x-E)/g)^2/(1+((x-E)/g)^2)", _line(0, 100, 200),
        {"c": (0, 1, "y"), "a": (1, 2, "y"), "q": (0.7, 3, "1"), "E": (35, 65, "at"),
         "g": (2, 6, "x")}, offset=5000),
    "tailing_peak": Family("spectroscopy",
        "a*exp(s^2/(2*tau^2) - (x-m)/tau)*erfc((s/tau - (x-m)/s)/sqrt(2))", _line(0, 100, 200),
        {"a": (1, 2, "y"), "s": (2, 4, "x"), "tau": (4, 12, "x"), "m": (25, 50, "at")}, 0.01, 500),
    "edge_and_line": Family("spectroscopy", "c + h*erf((x-e)/s) + a*g^2/((x-m)^2+g^2)",
        _line(0, 100, 250),
        {"c": (1, 2, "y"), "h": (0.4, 1, "y"), "e": (35, 50, "at"), "s": (3, 7, "x"),
         "a": (0.5, 1.5, "y"), "g": (1.5, 4, "x"), "m": (52, 65, "at")}, 0.01, 8000),
    "planck": Family("spectroscopy", "a/(x^5*(exp(b/x)-1))", _line(0.3, 5, 60),
        {"a": (1, 2, "y*x**5"), "b": (3, 8, "x")}),
    "sinusoid": Family("oscillation", "a*sin(2*pi*x/T + phi) + c", _line(0, 100, 200),
        {"a": (1, 2, "y"), "T": (1.5, 20, "x"), "phi": (-3, 3, "1"), "c": (0, 9, "y")}, 0.1, 1000),
    "irregular_sinusoid": Family("oscillation", "a*cos(w*(x-x0)) + c", _line(0, 100, 80),
        {"a": (1, 2, "y"), "w": (0.5, 3, "1/x"), "x0": (0, 2, "at"), "c": (0, 9, "y")}, 0.05, 1000,
        irregular=True),
    "damped": Family("oscillation", "a*exp(-x/tau)*cos(w*x + phi) + c", _line(0, 100, 400),
        {"a": (1, 2, "y"), "tau": (10, 60, "x"), "w": (0.4, 5, "1/x"), "phi": (-3, 3, "1"),
         "c": (0, 1, "y")}),
    "beats": Family("oscillation", "a*sin(w1*x + p1) + b*sin(w2*x + p2)", _line(0, 100, 400),
        {"a": (1, 2, "y"), "w1": (2, 2.1, "1/x"), "p1": (-3, 3, "1"), "b": (0.5, 1, "y"),
         "w2": (2.2, 2.5, "1/x"), "p2": (-3, 3, "1")}, 0.03),
    "three_tones": Family("oscillation",
        "a1*sin(2*pi*f1*x+p1) + a2*sin(2*pi*f2*x+p2) + a3*sin(2*pi*f3*x+p3) + c",
        _line(0, 10, 500),
        {"a1": (1, 2, "y"), "f1": (0.5, 3, "1/x"), "p1": (-3, 3, "1"), "a2": (0.5, 1, "y"),
         "f2": (4, 9, "1/x"), "p2": (-3, 3, "1"), "a3": (0.2, 0.5, "y"), "f3": (10, 20, "1/x"),
         "p3": (-3, 3, "1"), "c": (0, 1, "y")}),
    "two_damped": Family("oscillation",
        "a*exp(-k1*x)*cos(w1*x+p1) + b*exp(-k2*x)*cos(w2*x+p2)", _line(0, 50, 500),
        {"a": (1, 2, "y"), "k1": (0.03, 0.1, "1/x"), "w1": (1, 3, "1/x"), "p1": (-3, 3, "1"),
         "b": (0.5, 1, "y"), "k2": (0.05, 0.2, "1/x"), "w2": (4, 9, "1/x"), "p2": (-3, 3, "1")},
        0.01),
    "chirp": Family("oscillation", "a*sin(w*x + b*x^2 + phi)", _line(0, 10, 300),
        {"a": (1, 2, "y"), "w": (2, 5, "1/x"), "b": (0.1, 0.4, "1/x**2"), "phi": (-3, 3, "1")}),
    "rabi": Family("oscillation", "c + a*sin(w*x/2)^2*exp(-x/T)", _line(0, 20, 150),
        {"c": (0, 0.2, "y"), "a": (1, 2, "y"), "w": (1.5, 8, "1/x"), "T": (8, 40, "x")}, 0.03),
    "resonance": Family("oscillation", "A/sqrt((w0^2-x^2)^2 + (g*x)^2)", _line(1, 20, 120),
        {"A": (1, 2, "y*x**2"), "w0": (6, 15, "x"), "g": (0.3, 1.5, "x")}),
    "wave_packet": Family("oscillation", "a*exp(-((x-m)/s)^2)*cos(k*(x-m) + phi)",
        _line(0, 100, 500),
        {"a": (1, 2, "y"), "m": (35, 65, "at"), "s": (6, 15, "x"), "k": (0.8, 3, "1/x"),
         "phi": (-3, 3, "1")}, offset=1000),
}

# Several columns, jumps and modulated waves. Further columns are called z and v.
MORE_FAMILIES = {
    "competitive_inhibition": Family("chemistry", "V*x/(K*(1+z/Ki)+x)", _log(0.1, 30, 60),
        {"V": (1, 2, "y"), "K": (0.5, 3, "x"), "Ki": (0.5, 3, "z")}, others={"z": (0, 10)}),
    "two_substrates": Family("chemistry", "V*x*z/(Kab + Kb*x + Ka*z + x*z)", _log(0.1, 30, 80),
        {"V": (1, 2, "y"), "Kab": (2, 6, "x*z"), "Kb": (0.5, 2, "z"), "Ka": (0.5, 3, "x")}, 0.01,
        others={"z": (0.1, 10)}),
    "catalytic_rate": Family("chemistry", "k*x*z/(1+Ka*x+Kb*z+Kc*v)^2", _log(0.1, 10, 120),
        {"k": (1, 2, "y/x/z"), "Ka": (0.3, 1, "1/x"), "Kb": (0.3, 1, "1/z"),
         "Kc": (0.2, 1, "1/v")}, 0.01, others={"z": (0.1, 8), "v": (0, 6)}),
    "aging": Family("chemistry", "c + a*exp(-k*x*exp(-E/z))", _line(0, 50, 100),
        {"c": (0, 0.5, "y"), "a": (1, 2, "y"), "k": (500, 3000, "1/x"), "E": (3000, 3400, "z")},
        others={"z": (280, 380)}),
    "production": Family("growth", "A*x^a*z^b*v^c", _log(1, 50, 80),
        {"A": (1, 2, "y"), "a": (0.2, 0.6, "1"), "b": (0.2, 0.7, "1"), "c": (-0.5, -0.1, "1")},
        others={"z": (1, 30), "v": (1, 10)}),
    "logistic_surface": Family("growth", "L/(1+exp(-(b+p*x+q*z)))", _line(0, 10, 120),
        {"L": (1, 2, "y"), "b": (-3, -1, "1"), "p": (0.6, 1.2, "1/x"), "q": (-0.8, -0.3, "1/z")},
        others={"z": (0, 10)}),
    "spot": Family("spectroscopy", "c + a*exp(-(x-mx)^2/(2*sx^2) - (z-mz)^2/(2*sz^2))",
        _line(0, 10, 300),
        {"c": (0, 1, "y"), "a": (1, 2, "y"), "mx": (3, 7, "at"), "sx": (0.8, 2, "x"),
         "mz": (3, 7, "z"), "sz": (0.8, 2, "z")}, offset=300, others={"z": (0, 10)}),
    "point_source": Family("spectroscopy", "q/(h^2 + (x-x0)^2 + (r*z)^2)", _line(-10, 10, 200),
        {"q": (1, 2, "y*x**2"), "h": (1.5, 3, "x"), "x0": (-4, 4, "at"), "r": (0.5, 2, "x/z")},
        others={"z": (-6, 6)}),
    "plane_wave": Family("oscillation", "a*sin(kx*x+kz*z+p)+c", _line(0, 10, 250),
        {"a": (1, 2, "y"), "kx": (0.5, 4, "1/x"), "kz": (-4, 4, "1/z"), "p": (-3, 3, "1"),
         "c": (0, 2, "y")}, irregular=True, others={"z": (0, 10)}),
    "standing_wave": Family("oscillation", "a*sin(k*x)*cos(w*z)*exp(-v/T)", _line(0, 10, 300),
        {"a": (1, 2, "y"), "k": (0.5, 2, "1/x"), "w": (0.5, 3, "1/z"), "T": (3, 10, "v")},
        others={"z": (0, 10), "v": (0, 10)}),
    "modulated": Family("oscillation", "a*sin(wc*x+b*sin(wm*x))", _line(0, 10, 400),
        {"a": (1, 2, "y"), "wc": (10, 25, "1/x"), "b": (0.5, 4, "1"), "wm": (0.8, 3, "1/x")}),
    "step": Family("growth", "where(x < x0, a, b)", _line(0, 10, 100),
        {"x0": (2, 8, "at"), "a": (0, 1, "y"), "b": (2, 3, "y")}, 0.05, 1000),
    "pulse": Family("growth", "c + where(abs(x-m) < w, a, 0)", _line(0, 10, 200),
        {"c": (0, 1, "y"), "m": (3, 7, "at"), "w": (0.6, 2, "x"), "a": (1, 2, "y")}, 0.05, 100),
}
# fmt: on
