"""The numbers that a probability plot of life data needs. Nothing draws.

Its axes are the logarithm of the life, and the standardised z by which a share has failed. On those
the fitted distribution is a straight line.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from steadfit.core.data.censoring import ABOVE, BELOW
from steadfit.core.types import Array
from steadfit.formula.plotting import Response, Trace
from steadfit.formula.problem.rows import Keys
from steadfit.formula.readings import Readings
from steadfit.formula.result import USUAL_LEVEL, FormulaFit

# Beyond so many conditions, or with fewer units under each, the lives are pooled.
_MAX_CONDITIONS, _MIN_UNITS = 10, 2
_TURNBULL_STEPS = 200  # The shares have then settled to less than a plot shows.
_BAND_ROOM = 3  # A band may stretch the axis of lives by this factor beyond its line.


def life_conditions(response: Response) -> tuple[list[str], dict[str, Readings]]:
    """Return the columns of a test's conditions, and the units under each if they are few."""
    readings = response.readings
    columns = list(dict.fromkeys([*response.by, *response.fit.spec.equation.own_columns]))
    if not (columns and readings):
        return [], {"": readings}
    keys, codes = Keys.of(readings.inputs, columns)
    if len(keys) > min(_MAX_CONDITIONS, len(readings) / _MIN_UNITS) or response.is_course:
        return [], {}
    names = keys.names(range(len(keys)))
    return columns, {name: readings.take(codes == code) for code, name in enumerate(names)}


def failed_shares(lives: Array, sides: Array) -> Array:
    """Return each unit's plotting position, the share that has failed by its life, by no model.

    It is the middle of the unit's step in the Kaplan–Meier estimate. Units that failed before their
    readings are spread over the earlier steps by Turnbull's (1974) iteration.
    """
    order = np.lexsort([sides == BELOW, sides == ABOVE, lives])
    is_exact, is_early, survived = (sides[order] == side for side in (0, BELOW, ABOVE))
    failures = 1.0 * ~survived
    for _ in range(_TURNBULL_STEPS if is_early.any() else 1):
        at_risk = np.cumsum((failures + survived)[::-1])[::-1]
        failed = 1 - np.cumprod(1 - failures / np.maximum(at_risk, 1e-300))
        steps, claims = np.diff(failed, prepend=0), is_early / np.maximum(failed, 1e-300)
        failures = is_exact + steps * np.cumsum(claims[::-1])[::-1]
    return np.asarray(failed - is_exact * steps / 2)[order.argsort()]


@dataclass(frozen=True)
class LifeView:
    """The fitted distribution of one column of lives."""

    _fit: FormulaFit

    @property
    def name(self) -> str:
        return self._fit.spec.loss.name.replace("weibull", "Weibull")

    def z(self, shares: Array) -> Array:
        """Return where these shares lie on the vertical axis."""
        return self._fit.spec.loss.distribution.quantile(special.ndtri(shares))

    def line(self, readings: Readings, shares: Array) -> Trace:
        """Return the line under the first reading's conditions, with its quantiles' 95% band."""
        forecast, z = self._fit.forecast(readings.inputs[:1]), self.z(shares)
        quantiles = [forecast.life_quantile(share, USUAL_LEVEL)[:, 0] for share in shares]
        line, early, late = np.log(quantiles).T
        room = np.log(_BAND_ROOM)
        ends = np.fmax(early.min(), line[0] - room), np.fmin(late.max(), line[-1] + room)
        x = np.union1d(line, np.linspace(*ends, len(z)))
        # Each edge of the band must rise with z, for z to be read off it.
        edges = np.maximum.accumulate(late), np.minimum.accumulate(early[::-1])[::-1]
        trace = Trace.plain(np.exp(x), np.interp(x, line, z, np.nan, np.nan))
        return trace._replace(confidence=np.column_stack([np.interp(x, one, z) for one in edges]))

    def standardised(self, readings: Readings) -> Readings:
        """Return readings as exp(z), in which all conditions have one distribution."""
        quality = self._fit.fits.quality
        scales = (quality.noise / quality.usual_weight)[readings.groups]
        return replace(readings, y=(readings.y / readings.fitted) ** (1 / scales))
