"""The laws on which `discover` is measured, and the tables that are drawn from them.

A number in braces is a constant that has to be fitted once every column is in unknown units, so
the braces count a law's parameters. Every third law is held back: none of those was run before the
search was finished. The numbered ones are from the Feynman Lectures on Physics.
"""

import re
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

ROWS, NOISE = 200, 0.01
#: How far past its upper end a column goes in the rows beyond the data, as a share of its range.
BEYOND = 0.5
_FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")}
_FUNCTIONS |= {"asin": np.arcsin, "atan": np.arctan, "cosh": np.cosh}

# Name; formula; ranges, of which any that is not given is 1 to 5.
_LIST = """
Michaelis-Menten; {3}*s/({0.8} + s); s 0.05 8
decay to a level; {1} + {4}*exp(-{0.7}*t); t 0 7
logistic growth; {9}/(1 + exp(-{1.2}*(t - {4}))); t 0 10
Gaussian peak; {2}*exp(-0.5*((x - {5})/{0.9})^2); x 2 8
Arrhenius; {50}*exp(-{1800}/T); T 280 600
Hill; {5}/(1 + ({2}/c)^{2.6}); c 0.2 8
damped wave; {3}*exp(-{0.3}*t)*sin({4}*t + {0.8}); t 0 8
allometry; {2}*m^{0.71}; m 0.5 60
Gompertz; {7}*exp(-{5}*exp(-{0.8}*t)); t 0 9
two decays; {5}*exp(-{3}*t) + {2}*exp(-{0.3}*t); t 0 8
substrate inhibition; {6}*s/({1} + s + s^2/{4}); s 0.05 15
Planck by wavelength; {1}/(w^5*(exp({5}/w) - 1)); w 0.4 5
Lennard-Jones; {4}/r^12 - {4}/r^6; r 0.95 2.2
Bateman; {6}*(exp(-{0.25}*t) - exp(-{1.5}*t)); t 0.1 14
van Deemter; {1} + {2}/u + {0.4}*u; u 0.4 10
single slit; {2}*sin({1.5}*x)^2/x^2; x 0.2 7
Yukawa; {3}*exp(-{0.6}*r)/r; r 0.4 5
wave on a slope; {0.5}*t + {1.2}*sin({2.3}*t); t 0 12
Debye and phonon heat; {0.7}*T + {0.05}*T^3; T 0.5 8
growing wave; {0.8}*t*cos({2}*t); t 0 10
chirp; {2}*sin({0.5}*t^2); t 0 6
I.12.2 Coulomb; {0.08}*q1*q2/(e*r^2);
I.32.5 Larmor; {0.05}*q^2*a^2/(e*c^3);
pendulum; {6.28}*sqrt(L/g);
Cobb-Douglas; {1.3}*K^{0.28}*L^{0.62}; K 1 30, L 1 30
I.6.2 normal density; {0.4}*exp(-{0.5}*(t/s)^2)/s; t 1 3, s 1 3
I.10.7 moving mass; {1}*m/sqrt(1 - {1}*v^2/c^2); v 1 2.3, c 3 6
I.13.4 kinetic energy; m*({0.5}*u^2 + {0.5}*v^2 + {0.5}*w^2);
I.16.6 adding speeds; ({1}*u + {1}*v)/(1 + {1}*u*v/c^2);
I.18.4 centre of mass; ({1}*m1*r1 + {1}*m2*r2)/(m1 + {1}*m2);
I.18.12 torque; {1}*r*F*sin({1}*t); t 0 5
I.24.6 oscillator; m*x^2*({0.25}*w^2 + {0.25}*w0^2); m 1 3, x 1 3, w 1 3, w0 1 3
I.26.2 Snell; {1}*asin({1}*n*sin({1}*t)); n 0 1
I.27.6 lens; {1}/(1/d1 + {1}*n/d2);
I.34.1 Doppler; {1}*w/(1 - {1}*v/c); v 1 2, c 3 10
I.37.4 interference; {1}*I1 + {1}*I2 + {2}*sqrt(I1*I2)*cos({1}*d);
II.6.11 dipole; {0.08}*p*cos({1}*t)/(e*r^2); p 1 3, t 1 3, e 1 3, r 1 3
II.11.27 polarisation; {1}*n*a*e*E/(1 - {0.33}*n*a); n 0 1, a 0 1, e 1 2, E 1 2
II.24.17 wave guide; sqrt({1}*w^2/c^2 - {9.87}/d^2); w 4 6, c 1 2, d 2 4
III.4.33 Planck oscillator; {1}*h*w/(exp({0.5}*h*w/(k*T)) - 1);
III.10.19 magnetic energy; m*sqrt({1}*B1^2 + {1}*B2^2 + {1}*B3^2);
III.15.12 band energy; {4}*U*sin({0.5}*k*d)^2;
III.17.37 angular law; b*({1} + {1}*a*cos({1}*t));
I.8.14 distance; sqrt({1}*(x2 - {1}*x1)^2 + {1}*(y2 - {1}*y1)^2);
I.6.2b shifted density; {0.4}*exp(-{0.5}*((t - {1}*m)/s)^2)/s; t 1 3, m 1 3, s 1 3
I.15.3x Lorentz; ({1}*x - {1}*u*t)/sqrt(1 - {1}*u^2/c^2); x 5 10, u 1 2.3, c 3 6, t 1 2
II.10.9 dielectric; {1}*s/(e*(1 + {1}*x));
III.8.54 transition; {1}*sin({0.9}*E*t/h)^2; E 1 2, t 1 2, h 1 4
competitive inhibition; {4}*s/({1} + s + {1.5}*i); s 0.1 8, i 0 5
rocket; {1}*v*log({1}*m0/m1); m0 5 20, m1 1 4
van der Waals; {2.67}*T/(V - {0.33}) - {3}/V^2; T 1 2, V 0.6 4
charging capacitor; {1}*V*(1 - exp(-{1}*t/(R*C))); t 0.2 8, R 1 3, C 1 3
second-order rate; {900}*A*B*exp(-{2500}/T); T 300 500
barometric law; {1}*p*exp(-{0.8}*m*h/T); h 0 4, m 1 3, T 2 5
series impedance; sqrt({1}*R^2 + {1}*(w*L)^2); R 1 10, w 0.5 3, L 0.5 3
falling body; {1}*h + {1}*v*t - {0.5}*t^2; h 5 20, t 0 4
water waves; {1}*sqrt(g*k*tanh({1}*k*h)); k 0.2 2, h 0.2 2
Nernst; {0.8} + {0.09}*T*log({1}*a/b); T 1 2, a 0.1 5, b 0.1 5
low-pass filter; {1}*V/sqrt(1 + {1}*(w*R*C)^2); w 0.1 3, R 0.5 2, C 0.5 2
phase lag; {1}*atan({1}*w*L/R); w 0.2 4
"""


@dataclass(frozen=True)
class Law:
    name: str
    formula: str
    ranges: dict[str, tuple[float, float]]
    held_back: bool
    #: Whether the noise is 1% of each reading, or else 1% of the readings' standard deviation.
    relative: bool

    @property
    def n_parameters(self) -> int:
        return self.formula.count("{")

    def tables(self, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return noisy rows, and exact ones beyond their range, in the same random units."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        units = 10 ** rng.uniform(-3, 3, len(self.ranges) + 1)
        table, wide = self._exact(rng, ROWS, 0), self._exact(rng, 10 * ROWS, BEYOND)
        spread = table["y"].abs() if self.relative else table["y"].std()
        table["y"] += NOISE * spread * rng.normal(size=ROWS)
        outside = np.any([wide[name] > high for name, (_, high) in self.ranges.items()], axis=0)
        return table * units, wide[outside & np.isfinite(wide["y"])].head(ROWS) * units

    def exact(self, seed: int = 0) -> pd.DataFrame:
        """Return rows without noise, both within the range and beyond it."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        units = 10 ** rng.uniform(-3, 3, len(self.ranges) + 1)
        return self._exact(rng, 2 * ROWS, BEYOND).dropna() * units

    def _exact(self, rng: np.random.Generator, count: int, beyond: float) -> pd.DataFrame:
        columns = {
            name: rng.uniform(low, high + beyond * (high - low), count)
            for name, (low, high) in self.ranges.items()
        }
        code = re.sub("[{}]", "", self.formula).replace("^", "**")
        with np.errstate(invalid="ignore"):
            return pd.DataFrame({**columns, "y": eval(code, dict(_FUNCTIONS), columns)})


def _law(number: int, line: str) -> Law:
    name, formula, given = (part.strip() for part in line.split(";"))
    names = [word for word in re.findall(r"[A-Za-z]\w*", formula) if word not in _FUNCTIONS]
    ranges = dict.fromkeys(names, (1.0, 5.0))
    for column, low, high in map(str.split, filter(None, given.split(","))):
        ranges[column] = float(low), float(high)
    return Law(name, formula, ranges, held_back=number % 3 == 2, relative=number % 2 == 0)


LAWS = [_law(number, line) for number, line in enumerate(_LIST.strip().splitlines())]
