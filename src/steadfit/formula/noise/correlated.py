"""Correlated noise: a first-order autoregression, AR(1), for even or uneven steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import as_dates, kind_of, numbers
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.adaptive import AdaptiveLoss, regula_falsi
from steadfit.formula.noise.losses import GroupFinding

# The inverse hyperbolic tangent of 0.999, the greatest correlation that is sought.
_MAX_FISHER_Z = 3.8
# Above this correlation, fewer degrees of freedom than this leave even the errors' size unknown.
_SLOW, _LEAST_DOF = 0.8, 1.2
_WIDENING_BY_DOF = 2.4  # The square of t's 97.5% point is about 1 + this / dof times the normal's.
_WHOLE = 1e-6  # A gap this near a whole number of usual steps counts as whole.


class _Lags(NamedTuple):
    """Each row's predecessor in its series."""

    lag: Array  # (n,): how many rows earlier it lies in the batch. It is 0 for the first.
    steps: Array  # (n,): how far before it is, in the group's usual steps, or inf.
    by_time: Array  # (groups,): whether the order is that of the times, or else of the rows.

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """Order each series by time or, if times repeat, by the table's own order."""
        times, series = batch.auxiliary
        series = series if batch.responses is None else batch.responses
        rows = np.arange(batch.n_rows)
        for _ in range(2):
            order = np.lexsort([times, series, batch.row_groups])
            follows = np.append(False, np.diff(series[order]) == 0)
            follows[batch.edges[:-1]] = False
            gaps = np.where(follows, np.diff(times[order], prepend=0), np.inf)
            if not (tied := batch.group_max(gaps == 0)).any():
                break
            times = np.where(batch.per_row(tied), rows, times)
        by_time = ~batch.group_max(times != batch.auxiliary[0])
        middle = batch.edges[:-1] + np.maximum(batch.group_sum(follows) - 1, 0) // 2
        lag, steps = np.empty(batch.n_rows, np.intp), np.empty(batch.n_rows)
        lag[order] = follows * (order - np.roll(order, 1))
        median_gap = batch.per_row(gaps[batch.order_by(gaps)][middle])
        steps[order] = np.where(follows, gaps / median_gap, np.inf)
        return cls(lag, steps, by_time)

    def coefficients(self, correlation: Array) -> Array:
        """Return each row's correlation with its predecessor: ρ ** steps, for ρ = `correlation`."""
        odd = np.rint(self.steps) % 2 == 1
        return np.where(odd & (correlation < 0), -1, 1) * np.abs(correlation) ** self.steps


def _whiten_ar1(rows: Batch, correlation: Array) -> Batch:
    """Return the rows after AR(1) whitening (Prais–Winsten), which leaves independent noise.

    Each residual loses what its predecessor explains, and is scaled back to the same variance.
    Least squares on these rows is generalised least squares. `correlation` has shape (groups,).
    """
    lags, weight = _Lags.of(rows), rows.weighted(np.ones(rows.n_rows))
    phi = lags.coefficients(rows.per_row(correlation))
    ar_coefficient = phi * weight[np.arange(rows.n_rows) - lags.lag] / weight
    rows = replace(
        rows, weight=weight / np.sqrt(1 - phi**2), lag=lags.lag, ar_coefficient=ar_coefficient
    )
    return replace(rows, y=rows.filtered(rows.y))


@dataclass(frozen=True)
class AR1Noise(AdaptiveLoss):
    """Autocorrelated noise, as a first-order autoregression, fitted by generalised least squares.

    Rows that are k median gaps apart have correlation ρ ** k, and ρ is fitted by maximum
    likelihood. A row's auxiliary values are its time and the number of its series.
    """

    needs_second_search = False
    title = setting("correlation", "ar1")

    #: The column that orders the rows. Without one, the formula's only column does.
    along: str | None = None

    @property
    def columns(self) -> list[str]:
        return [self.along] if self.along else []

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        times = x[:, 0] if x.shape[1] == 1 else np.zeros(len(x))
        if self.along:
            own = frame[self.along]
            dated = kind_of(own) == "date"
            times = numbers(as_dates(own) - as_dates(own).min() if dated else own)
        return numbers(frame[observed]), np.column_stack([times, np.zeros(len(x))])

    def estimate_noise(self, trial: Evaluation, weighted: Batch) -> Array:
        lags, residuals = _Lags.of(weighted), weighted.weighted(weighted.y - trial.fitted)
        before, follows = residuals[np.arange(len(residuals)) - lags.lag], np.isfinite(lags.steps)
        steps, count = np.where(follows, lags.steps, 0), self.total(weighted, follows | True)

        def score(fisher_z: Array) -> Array:
            """Return the slope of the deviance in ρ, at ρ = tanh(`fisher_z`)."""
            correlation = weighted.per_row(np.tanh(fisher_z) + 1e-12 * (fisher_z == 0))
            phi = lags.coefficients(correlation)
            slope, kept = steps * phi / correlation, 1 - phi**2
            innovations = residuals - phi * before
            of_squares = 2 * slope * innovations * (phi * innovations / kept - before)
            terms = [innovations**2, of_squares, -2 * slope * phi]
            squares, rise, volume = self.total(weighted, np.array(terms) / kept)
            return count * rise / squares + volume

        # A negative ρ is sought only if all steps are whole, as ρ ** steps is otherwise not real.
        uneven = self.total(weighted, np.abs(steps - np.rint(steps)) > _WHOLE) > 0
        most = np.full(len(weighted), _MAX_FISHER_Z)
        fisher_z = regula_falsi(score, np.where(uneven, 1e-9, -most), most)
        return np.nan_to_num(np.tanh(fisher_z))[:, None]

    def working(self, trial: Evaluation) -> Batch:
        return _whiten_ar1(self.base_rows(trial), self.nuisance[:, 0])

    def cost(self, trial: Evaluation) -> Array:
        rows = self.working(trial)
        return rows.weighted(rows.y - rows.filtered(trial.fitted)) ** 2

    def variance_sums(self, trial: Evaluation) -> Array:
        """Return the number of the curve's parameters, which `dof` needs."""
        return np.full((1, len(trial.batch)), float(trial.params.shape[1]))

    def dof(self, sums: Array, residual_dof: Array) -> Array:
        """Return the effective degrees of freedom, reduced as ρ is uncertain and biased low.

        The standard error of a slow trend grows as √((1 + ρ)/(1 − ρ)), so uncertainty in ρ makes it
        uncertain, which Satterthwaite's approximation allows for. Each fitted parameter also
        absorbs some drift and so shrinks the error. `absorbed` widens a 95% interval to make up for
        that.
        """
        correlation = np.maximum(self.nuisance[:, 0], 0)
        absorbed = (1 + correlation) * (sums[0] + 1) / _WIDENING_BY_DOF
        return residual_dof * (1 - correlation) / (3 + correlation + absorbed)

    def count_noise_parameters(self, nuisance: Array) -> float:
        return float(len(nuisance))

    def named_estimates(self, nuisance: Array) -> dict[str, Array]:
        return {"autocorrelation": nuisance[:, 0]}

    def findings(self, trial: Evaluation) -> Iterator[GroupFinding]:
        by_time, columns = _Lags.of(trial.batch).by_time, self.columns or trial.curve.columns

        def describe(group: int) -> Finding:
            order = f"along {listed(columns)}" if by_time[group] else "in the table's order"
            return note(
                "correlated_noise",
                f"The noise of neighbouring rows {order} has a correlation of "
                f"{self.nuisance[group, 0]:.2f}, and the errors allow for it.",
                columns=columns if by_time[group] else (),
            )

        yield by_time | True, describe
        message = (
            "The noise drifts so slowly that the rows span only a few of its swings, so it cannot "
            "be told from the curve, and the errors are unreliable. Add what the formula lacks, or "
            "measure for longer."
        )
        n_rows = self.total(trial.batch, np.ones(trial.batch.n_rows))
        dof = self.dof(self.variance_sums(trial), n_rows)
        yield (dof < _LEAST_DOF) & (self.nuisance[:, 0] > _SLOW), warning("slow_drift", message)
