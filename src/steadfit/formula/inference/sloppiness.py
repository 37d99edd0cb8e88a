"""Which parameters of rate equations the data leaves undetermined, and what it does determine.

A model is *sloppy* if its fit depends on only a few combinations of its parameters (Gutenkunst et
al. 2007). They are read off the Fisher information of the logarithms, and so are local.
"""

from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.solvers.residuals import Residuals

_FEWEST_PARAMETERS = 5  # A smaller model has one fault, which its own finding names better.
# So has one with fewer parameters than this, unless they are merely loose within wide bounds.
_MANY_PARAMETERS = 10
_DECADE = np.log(10)
# A prior of ten decades keeps the information invertible, and says next to nothing.
_PRIOR = 0.01
_WIDE = 1000  # Bounds this many times apart only keep a search in range.
_TIGHT = np.log(2) / _DECADE  # A combination is determined if its error is within a factor of 2.
_MOST_FACTORS, _LEAST_POWER = 4, 0.1  # Longer products, or fainter factors, tell a reader nothing.
_NEGLIGIBLE_GAIN = 1.0  # In residual variances. It is a move of one standard error.


class Sloppiness(NamedTuple):
    """What each group's rows say of its parameters. The masks are false unless it is sloppy."""

    is_sloppy: Array  # (groups,)
    #: The parameters (groups, p) whose error is over a factor of ten, or half their bounds' range.
    undetermined: Array
    #: Those of them that lie on a wide bound, beyond which the fit is not significantly better.
    drifted: Array
    #: The groups in which no move of up to a decade would gain what matters.
    is_settled: Array
    #: The covariance (groups, p, p) of the logarithms to base ten of the `logarithmic` parameters.
    covariance: Array
    logarithmic: Array

    @classmethod
    def of(
        cls,
        fit: Residuals,
        uncertainty: Uncertainty,
        inert: Array,
        shared: Array,
        prior: Array | None,
    ) -> "Sloppiness":
        """Analyse a batch of fits. `prior` is what a joint fit's other groups add to JᵀJ."""
        curve, params, found = fit.problem.curve, fit.params, fit.normal_equations
        none, nothing = np.zeros(len(params), bool), np.zeros(params.shape, bool)
        size = np.count_nonzero(~curve.given)
        if not curve.has_history or size < _FEWEST_PARAMETERS:
            return cls(none, nothing, nothing, none, np.empty(0), nothing)
        variance = uncertainty.variance[:, None]
        information = (found.curvature + (0 if prior is None else prior)) / variance[..., None]
        gradient = np.where(shared, found.gradient.sum(axis=0), found.gradient) / variance
        logarithmic = (curve.loosen_tolerance().log_scale | (curve.lower > 0)) & (params != 0)
        unit = np.where(logarithmic, _DECADE * params, (curve.upper - curve.lower) / 2)
        # An offset has no size to judge its error by. It gets a unit that is far beyond any error.
        has_unit = np.isfinite(unit)
        unit = np.where(has_unit, unit, 1e4 * np.sqrt(variance) / uncertainty.scale)
        information = np.nan_to_num(
            information * unit[:, None] * unit[..., None], posinf=0, neginf=0
        )
        gradient = np.nan_to_num(gradient * unit)
        covariance = _inverse(information, _PRIOR)
        undetermined = (covariance.diagonal(0, 1, 2) > 1) & ~curve.given
        at_bound = (params <= curve.lower) | (params >= curve.upper)
        is_wide = has_unit & (~logarithmic | (curve.upper >= _WIDE * curve.lower))
        is_sloppy = np.any(undetermined, axis=1)
        if size < _MANY_PARAMETERS:
            is_kept = is_wide & np.isfinite(curve.upper - curve.lower) & ~inert
            is_sloppy &= ~np.any(uncertainty.confounded | (undetermined & ~is_kept), axis=1)
        undetermined = (undetermined | uncertainty.confounded) & is_sloppy[:, None]
        of_free = np.where(at_bound[:, None] | at_bound[..., None], 0, information)
        step = np.matvec(_inverse(of_free, 1), gradient * ~at_bound)
        is_settled = is_sloppy & (np.vecdot(gradient, step) < _NEGLIGIBLE_GAIN)
        # This is what a move of one unit past a bound would gain, if the others followed it.
        gain = 2 * np.abs(gradient - np.matvec(information, step))
        is_idle = gain < uncertainty.quantile(0.95)[:, None] ** 2
        drifted = undetermined & at_bound & is_wide & is_idle
        return cls(is_sloppy, undetermined, drifted, is_settled, covariance, logarithmic)

    def combinations(self, group: int) -> list[dict[int, float]]:
        """Return products of powers of undetermined parameters that the group's rows determine.

        Each maps parameters to their powers. It comes from a forward selection that regresses one
        logarithm on the others. Short products are sought first, and none follows from the rest.
        """
        covariance, found = self.covariance[group], []
        left = np.flatnonzero(self.undetermined[group] & self.logarithmic[group]).tolist()

        def regress(first: int, others: list[int]) -> tuple[float, Array]:
            slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, first])
            return covariance[first, first] - slopes @ covariance[others, first], slopes

        chosen: dict[int, list[int]] = {first: [] for first in left}
        for _ in range(_MOST_FACTORS - 1):
            for first in list(left):
                others = [other for other in chosen[first] if other in left]
                tries = [[*others, other] for other in left if other not in (first, *others)]
                if not tries:
                    continue
                chosen[first] = min(tries, key=lambda one: regress(first, one)[0])
                variance, slopes = regress(first, chosen[first])
                if variance < _TIGHT**2:
                    powers = np.append(1, -slopes)
                    pairs = zip([first, *chosen[first]], powers / abs(powers).max(), strict=True)
                    found.append({at: power for at, power in pairs if abs(power) > _LEAST_POWER})
                    left.remove(first)
        return [powers for powers in found if len(powers) > 1]


def _inverse(information: Array, ridge: float) -> Array:
    """Return the inverse of each matrix plus a ridge, scaled so that rounding keeps it positive."""
    ridged = information + ridge * np.eye(information.shape[1])
    unit = ridged.diagonal(0, 1, 2) ** -0.5
    scaling = unit[:, None] * unit[..., None]
    values, vectors = np.linalg.eigh(ridged * scaling)
    return vectors / np.maximum(values, 1e-15)[:, None] @ vectors.mT * scaling
