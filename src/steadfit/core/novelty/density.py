"""Novelty detection by density: rows whose values are each in range, but do not occur together."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from steadfit.core.archive import State, checked_array
from steadfit.core.compute.threads import Workers, one_blas_thread, threads
from steadfit.core.data.cells import matrix
from steadfit.core.data.chunks import CHUNK_ROWS
from steadfit.core.novelty.em import (
    Density,
    fit_gaussian_mixture,
    log_sum_exp,
    singles_out_subjects,
)
from steadfit.core.novelty.ranges import RangeDetector

# These limits keep the mixture's fit to a fraction of a second, whatever the table's size.
SAMPLE_ROWS = 4000
_MAX_COLUMNS = 40
_MAX_COMPONENTS = 6
# Fewer rows say too little about which combinations occur.
_MIN_ROWS = 30
_ROWS_PER_COMPONENT_AND_COLUMN = 20
# To be flagged, a combination must be 1,000 times rarer than if its columns were independent...
_MIN_THRESHOLD = float(np.log(1000))
# ...and rarer than all but this share of the training rows, when they are held out.
_FALSE_ALARM_RATE = 0.005
# In a small table that quantile is just the highest score seen, so it is raised by this factor.
_HEADROOM = 1.5
_FOLDS = 3


@dataclass(frozen=True)
class DensityDetector:
    """A novelty detector for values that are each in range, but unusual in combination.

    A row that passes the range checks of `by_column` is scored by `negative_pmi` under each
    Gaussian mixture in `densities`. It is flagged if any cell's score is above its limit.
    """

    archive_kind: ClassVar[str] = "density"
    archive_version: ClassVar[int] = 1

    by_column: RangeDetector
    numeric_columns: list[str]
    centre: np.ndarray
    scale: np.ndarray
    #: Densities of the standardised columns. A single Gaussian models linear relations out to the
    #: ends of the data. If there are enough rows, a mixture is added for curves and clusters.
    densities: list[Density]
    #: For each density and column, the `negative_pmi` above which a row is unfamiliar.
    limits: np.ndarray

    def reasons(self, frame: pd.DataFrame) -> np.ndarray:
        """Return why each row is unfamiliar, or "" if it is not, as objects of shape (n,)."""
        reasons = self.by_column.reasons(frame)
        passed = np.flatnonzero(reasons == "")
        standard = (matrix(frame, self.numeric_columns)[passed] - self.centre) / self.scale
        with one_blas_thread():
            scores = np.array([negative_pmi(density, standard) for density in self.densities])
        flagged = (scores > self.limits[:, None]).any(axis=(0, 2))
        pairs = np.sort(np.argsort(-scores[:, flagged].max(axis=0), axis=1)[:, :2], axis=1)
        names = np.array(self.numeric_columns, dtype=object)[pairs]
        reasons[passed[flagged]] = (
            names[:, 0] + " and " + names[:, 1] + " are each in range, but unusual in combination"
        )
        return reasons

    def sealed(self) -> Self:
        """Return the detector with digests in place of its categories."""
        return replace(self, by_column=self.by_column.sealed())

    def to_state(self) -> State:
        return {
            "by_column": self.by_column,
            "columns": self.numeric_columns,
            "centre": self.centre,
            "scale": self.scale,
            "limits": self.limits,
            "densities": [density._asdict() for density in self.densities],
        }

    @classmethod
    def from_state(cls, state: State, version: int) -> Self:
        d = len(state["columns"])
        if not isinstance(state["by_column"], RangeDetector):
            raise ValueError("the ranges of the training rows are missing")
        return cls(
            state["by_column"],
            list(state["columns"]),
            checked_array(state["centre"], (d,)),
            checked_array(state["scale"], (d,)),
            [_checked_density(d, **density) for density in state["densities"]],
            checked_array(state["limits"], (len(state["densities"]), d)),
        )


def _checked_density(d: int, weights: Any, means: Any, covariances: Any) -> Density:
    """Return a stored mixture, if its shapes agree and its covariances are positive definite."""
    k = len(checked_array(weights, (None,)))
    np.linalg.cholesky(checked_array(covariances, (k, d, d)))
    return Density(weights, checked_array(means, (k, d)), covariances)


def fit_density_detector(
    ranges: RangeDetector,
    sample: np.ndarray,
    n_jobs: int | None,
    subjects: np.ndarray | None = None,
) -> DensityDetector | RangeDetector:
    """Fit a detector to a sample (n, d) of the numeric columns of `ranges`. NaN is an empty cell.

    Return `ranges` itself if fewer than two columns vary, or there are too few rows. If rows
    repeat each other, `subjects` numbers them alike.
    """
    if sample.shape[1] < 2 or len(sample) < _MIN_ROWS:
        return ranges
    with one_blas_thread(), threads(n_jobs) as workers:
        chosen = _select_columns(sample)
        if len(chosen) < 2:
            return ranges
        values = np.ascontiguousarray(sample[:, chosen], dtype=float)
        centre = np.nanmean(values, axis=0)
        scale = np.nanmean(np.abs(values - centre), axis=0)
        standard = (values - centre) / scale
        counts = _component_counts(standard, subjects)
        fits = [_fit_and_calibrate(standard, k, workers) for k in counts]
    densities, limits = zip(*fits, strict=True)
    names = np.array(ranges.numeric_columns, dtype=object)[chosen].tolist()
    return DensityDetector(ranges, names, centre, scale, list(densities), np.array(limits))


def _select_columns(sample: np.ndarray) -> np.ndarray:
    """Return the positions of the columns that vary.

    If there are too many, keep those with the highest rank correlation with another column.
    """
    varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
    usable = np.flatnonzero(varies & ((~np.isnan(sample)).sum(axis=0) >= _MIN_ROWS))
    if len(usable) <= _MAX_COLUMNS:
        return usable
    ranks = pd.DataFrame(sample[:, usable]).rank(pct=True).fillna(0.5)
    correlations = np.abs(np.corrcoef(ranks, rowvar=False))
    np.fill_diagonal(correlations, 0)
    return usable[np.sort(np.argsort(-correlations.max(axis=0))[:_MAX_COLUMNS])]


def _component_counts(standard: np.ndarray, subjects: np.ndarray | None) -> list[int]:
    """Return the sizes of the Gaussian mixtures to fit: 1, and the largest the rows support."""
    n, d = standard.shape
    distinct = len(np.unique(np.nan_to_num(standard), axis=0))
    k = min(n // (_ROWS_PER_COMPONENT_AND_COLUMN * d), distinct // 4, _MAX_COMPONENTS)
    if subjects is not None and len(np.unique(subjects)) < n:
        while k > 1 and singles_out_subjects(fit_gaussian_mixture(standard, k), standard, subjects):
            k -= 1
    return [1, k] if k > 1 else [1]


def _fit_and_calibrate(
    standard: np.ndarray, k: int, workers: Workers
) -> tuple[Density, np.ndarray]:
    """Fit a mixture of k components, and return it with each column's limit on `negative_pmi`.

    Real columns are not Gaussian, so the limits are calibrated by cross-validation. Each is a high
    quantile of the held-out rows' scores, with some headroom and a floor.
    """
    fold = np.random.default_rng(0).permutation(len(standard)) % _FOLDS
    parts = [standard, *(standard[fold != i] for i in range(_FOLDS))]
    whole, *by_fold = workers.map(lambda rows: fit_gaussian_mixture(rows, k), parts)
    held_out = np.vstack([negative_pmi(own, standard[fold == i]) for i, own in enumerate(by_fold)])
    level = 1 - _FALSE_ALARM_RATE / standard.shape[1]
    return whole, np.maximum(_HEADROOM * np.quantile(held_out, level, axis=0), _MIN_THRESHOLD)


def negative_pmi(density: Density, values: np.ndarray) -> np.ndarray:
    """Return log p(xⱼ) − log p(xⱼ | the row's other cells), shape (n, d), and 0 for an empty cell.

    This negative pointwise mutual information (PMI) is high where the rest of a row makes a cell
    unlikely. Unlike the row's joint density, it is not diluted by other columns, does not flag a
    value that is merely rare, and shows which columns disagree.
    """
    weights, means, covariances = density
    result = np.zeros(values.shape)
    for rows, columns in _rows_by_pattern(~np.isnan(values)):
        if len(columns) < 2:
            continue
        marginal = Density(weights, means[:, columns], covariances[:, columns][:, :, columns])
        for start in range(0, len(rows), CHUNK_ROWS):
            block = np.ix_(rows[start : start + CHUNK_ROWS], columns)
            result[block] = _negative_pmi_of_complete_rows(marginal, values[block])
    return result


def _rows_by_pattern(present: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Group the rows by missingness pattern, and return each group's rows and filled columns."""
    if present.all():
        return [(np.arange(len(present)), np.arange(present.shape[1]))]
    pattern = np.unique(np.packbits(present, axis=1), axis=0, return_inverse=True)[1]
    groups = np.split(np.argsort(pattern, kind="stable"), np.cumsum(np.bincount(pattern))[:-1])
    return [(rows, np.flatnonzero(present[rows[0]])) for rows in groups]


def _negative_pmi_of_complete_rows(density: Density, values: np.ndarray) -> np.ndarray:
    """Return `negative_pmi` for rows with no empty cell. The powers of 2π cancel."""
    weights, means, covariances = density
    precisions = np.linalg.inv(covariances)
    deviations = values - means[:, None]  # (k, n, d)
    gradients = deviations @ precisions
    log_weights = np.log(weights)[:, None, None]
    joint = log_weights - 0.5 * (
        np.einsum("knd,knd->kn", deviations, gradients)[..., None]
        + np.linalg.slogdet(covariances)[1][:, None, None]
    )
    # With precision P, xⱼ given the other cells has variance 1 / Pⱼⱼ and residual gradientⱼ / Pⱼⱼ.
    conditional_precisions = np.diagonal(precisions, axis1=1, axis2=2)[:, None]
    others = joint + 0.5 * (gradients**2 / conditional_precisions - np.log(conditional_precisions))
    variances = np.diagonal(covariances, axis1=1, axis2=2)[:, None]
    marginal = log_weights - 0.5 * (deviations**2 / variances + np.log(variances))
    return log_sum_exp(marginal) + log_sum_exp(others) - log_sum_exp(joint)
