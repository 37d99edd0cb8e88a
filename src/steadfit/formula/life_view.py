"""The numbers that a probability plot of life data needs. Nothing draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.noise.distributions import Distribution
from steadfit.formula.result import FormulaFit


@dataclass(frozen=True)
class LifeView:
    """The units of a life test. Each array has an entry for each row, and is NaN if unknown."""

    #: "weibull" or "lognormal".
    name: str
    lives: Array
    #: 0 for a failure, 1 for a unit that outlived its reading, and −1 for one that failed before.
    sides: Array
    #: The standardised residuals, log(life / scale) over the noise's scale: 1/shape, or sigma.
    z: Array
    _distribution: Distribution

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, fit: FormulaFit, table: pd.DataFrame) -> Self | None:
        """Return the view of a table's rows, or None unless the fit is of one column of lives."""
        spec = fit.spec
        if not (spec.loss.is_life and spec.loss.censoring and spec.observed in table):
            return None
        lives, sides = spec.loss.censoring.read(table, spec.observed)
        forecast, quality = fit.forecast(table), fit.curves.quality
        scale = (quality.noise / quality.usual_weight)[forecast.groups]
        z = np.log(lives / forecast.values()) / scale + 0 * sides
        return cls(spec.loss.name, lives, sides, z, spec.loss.distribution)

    def quantile(self, shares: Array) -> Array:
        """Return the z by which these shares have failed, which is a probability plot's axis."""
        return self._distribution.quantile(special.ndtri(shares))
