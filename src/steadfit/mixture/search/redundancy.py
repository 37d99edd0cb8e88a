"""Columns that add nothing: constant ones, and exact linear functions of earlier ones.

They are set aside for the fit and put back afterwards, with a small variance that is the same in
every component, so that they cannot sway a row's cluster.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from steadfit.core.types import Array
from steadfit.mixture.data.intake import ColumnSurvey, local_spread
from steadfit.mixture.families.covariance_forms import FORMS, SPHERICAL, CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians, Standardiser
from steadfit.mixture.search.sample import SearchSample
from steadfit.mixture.settings import GaussianSettings

# The standard deviation that a redundant column is given about its prediction, in its own spreads.
_NOISE = 1e-3
# A residual within this many roundings of the values is no information.
_ROUNDINGS = 30
# Shares of a column's spread that earlier columns leave unexplained. Below the first, a covariance
# matrix would lose it to rounding. Below the second, the column is nearly collinear.
_LEAST_RESIDUAL, _THIN = 1e-6, 0.03
# With few more rows than columns, any column is nearly a function of the others.
_SPARE_ROWS = 5


@dataclass(frozen=True, eq=False)
class Redundancy:
    """The linear regression of every standardised column on the columns that are kept.

    It has `loadings` (d, kept), `intercepts` (d,) and residual variances `noise` (d,).
    """

    scaler: Standardiser
    constant: Array
    dependent: Array
    loadings: Array
    intercepts: Array
    noise: Array

    @property
    def kept(self) -> Array:
        return np.flatnonzero(self.noise == 0)

    @property
    def log_density(self) -> float:
        """The amount that the columns set aside add to a row's log density, in the user's units."""
        aside = self.noise > 0
        spreads = np.sqrt(2 * math.pi * self.noise[aside]) / self.scaler.scale[aside]
        return -float(np.log(spreads).sum())

    def possible_forms(self) -> list[CovarianceForm]:
        """Return the covariance forms that can represent the constant and collinear columns."""
        aside = self.noise > 0
        return [
            form
            for form in FORMS.values()
            if (form.dense or not (aside & self.dependent).any())
            and not (form is SPHERICAL and aside.any())
        ]

    def restore(self, mixture: Gaussians) -> Gaussians:
        """Add the redundant columns back to a fitted mixture, and return it in the user's units."""
        form, covariances = mixture.form, mixture.covariances
        if not self.noise.any():
            return self.scaler.inverse_transform(mixture)
        if form.dense:
            covariances = self.loadings @ covariances @ self.loadings.T
        else:
            covariances = covariances @ self.loadings.T**2
        means = mixture.means @ self.loadings.T + self.intercepts
        covariances = covariances + form.of_variances(self.noise)
        return self.scaler.inverse_transform(Gaussians(form, mixture.weights, means, covariances))


def find_redundancy(
    sample: SearchSample, columns: ColumnSurvey, settings: GaussianSettings, form: CovarianceForm
) -> Redundancy:
    """Find constant and collinear columns, and choose which of them to leave out during the fit.

    A column is left out only if a covariance of this `form` can represent it afterwards.
    """
    # A spherical covariance has no room for a column with a variance of its own.
    drop = not settings.textbook and form is not SPHERICAL
    least_variance = max(settings.var_floor, settings.reg_covar)
    scaler, d = sample.scaler, len(sample.resolutions)
    constant = np.ptp(sample.points, axis=0) == 0
    precision = _ROUNDINGS * np.finfo(sample.dtype).eps * (1 + np.abs(scaler.shift * scaler.scale))
    dependent = _find_dependent(sample.points[sample.complete], ~constant, precision)
    aside = (constant & drop & ~constant.all()) | (dependent & (drop and form.dense))
    loadings, intercepts = np.zeros((d, 0)), np.where(aside & constant, sample.points[0], 0.0)
    if aside.any():
        loadings = np.eye(d)[:, ~aside]
    if (derived := aside & dependent).any():
        rows = sample.points[sample.complete]
        design = np.c_[rows[:, ~aside], np.ones(len(rows))]
        solution = np.linalg.lstsq(design, rows[:, derived])[0].T
        loadings[derived], intercepts[derived] = solution[:, :-1], solution[:, -1]
    # A column that is constant in the sample may still have a rare other value.
    ranges = np.nan_to_num(columns.high - columns.low) * scaler.scale
    spreads = np.where(constant & (ranges > 0), ranges, 1.0)
    noise = np.maximum((_NOISE * spreads) ** 2, least_variance * scaler.scale**2) * aside
    return Redundancy(scaler, constant, dependent, loadings, intercepts, noise)


def adapt_form(form: CovarianceForm, sample: SearchSample) -> CovarianceForm:
    """Return the covariance form adapted to the columns' scales and near collinearity.

    A column such as a rounded total is almost a linear function of earlier columns. Shrinking that
    correlation toward zero would distort the clusters, so the prior acts on the column's residual.
    """
    form, (n, d) = form.scaled(sample.scaler.scale), sample.points.shape
    if not form.dense or n < 2 * d + _SPARE_ROWS:
        return form
    upper = qr(sample.points - sample.points.mean(axis=0), mode="r")[0][:d]
    shares = np.abs(upper.diagonal()) / np.linalg.norm(upper, axis=0).clip(min=1e-300)
    if not _LEAST_RESIDUAL / 10 < shares.min() < _THIN:
        return form
    residuals = np.linalg.inv(upper).T * upper.diagonal()[:, None]
    return form.sheared(np.where(shares[:, None] < _THIN, residuals, np.eye(d)))


def _find_dependent(rows: Array, varying: Array, precision: Array) -> Array:
    """Return whether each column is a linear function of earlier ones, by a QR decomposition."""
    dependent = np.zeros(len(varying), bool)
    if len(rows) >= varying.sum() + _SPARE_ROWS and varying.any():
        centred = rows[:, varying] - rows[:, varying].mean(axis=0)
        residuals = np.abs(qr(centred, mode="r")[0].diagonal()) / math.sqrt(len(rows))
        least = _LEAST_RESIDUAL * local_spread(centred).clip(max=1)
        tolerance = np.maximum.accumulate(precision[varying]).clip(least, _NOISE / 10)
        # A column that varies only in the incomplete rows is no function of the others.
        dependent[varying] = (residuals < tolerance) & (centred.std(axis=0) > _NOISE)
    return dependent
