"""A small mixture of a regression's input columns, which judges combinations of values."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from steadfit.combine.surprise import Density, surprise
from steadfit.core.archive import State, checked_array
from steadfit.core.compute.threads import Workers, one_blas_thread, threads
from steadfit.core.data.cells import matrix
from steadfit.core.data.inputs import open_table
from steadfit.core.errors import SteadfitError
from steadfit.core.familiar import Judge, replace_judge
from steadfit.core.findings import quietly
from steadfit.core.model import Supervised

Fitted = TypeVar("Fitted", bound=Supervised)

# These keep the mixture's fit to a fraction of a second, whatever the table's size.
_SAMPLE_ROWS = 4000
_MOST_COLUMNS = 40
_MOST_COMPONENTS = 6
_EM_STEPS, _EM_TOLERANCE = 20, 1e-3
# Fewer rows say too little about which combinations occur.
_FEWEST_ROWS = 30
_ROWS_A_COMPONENT_AND_COLUMN = 20
# In standard deviations squared. It keeps exactly collinear columns from flagging their rounding.
_LEAST_VARIANCE = 1e-4
# A combination must be at least 1,000 times rarer than if its columns were unrelated...
_LEAST_SURPRISE = float(np.log(1000))
# ...and rarer than all but this share of the training rows, when they are held out.
_FALSE_ALARMS = 0.005
# In a small table that is just the highest surprise seen, which a heavy tail soon exceeds.
_HEADROOM = 1.5
_FOLDS = 3


def remember_inputs(model: Fitted, X: Any) -> Fitted:
    """Give a fitted formula or cascade a mixture of the rows X that it was fitted to.

    Its `predict_table` then also flags a row whose values are each usual, but not together.
    The mixture is saved with the model. With fewer than two numeric columns there is none.

    Parameters
    ----------
    model : FormulaRegressor, CascadeRegressor or CascadeClassifier
        A fitted model, which is changed in place.
    X : table
        The rows that it was fitted to.

    Returns
    -------
    FormulaRegressor, CascadeRegressor or CascadeClassifier
        The same model.
    """
    if not isinstance(model, Supervised):
        raise SteadfitError("remember_inputs takes a fitted formula or cascade.")
    table = open_table(X)
    sample = table.sample(_SAMPLE_ROWS)
    frame = model.select_inputs(sample if table.named else sample.to_numpy())
    judge = model.judge.by_column if isinstance(model.judge, DensityJudge) else model.judge
    columns = _related_columns(frame, judge.numeric_columns)
    if len(columns) >= 2 and len(frame) >= _FEWEST_ROWS:
        with threads(getattr(model, "n_jobs", None)) as workers:
            judge = DensityJudge.of(frame, columns, judge, workers)
    replace_judge(model, judge)
    return model


@dataclass(frozen=True)
class DensityJudge:
    """Asks of each row that passes the judge `by_column` whether its values go together."""

    archive_kind: ClassVar[str] = "density"
    archive_version: ClassVar[int] = 1

    by_column: Judge
    numeric_columns: list[str]
    centre: np.ndarray
    scale: np.ndarray
    #: Of the standardised columns: one Gaussian, which holds a straight relation to the very ends
    #: of the data, and where there are rows enough a mixture, which follows curves and clumps.
    densities: list[Density]
    #: For each density and column, the surprise above which a row is unfamiliar.
    limits: np.ndarray

    @classmethod
    def of(
        cls, frame: pd.DataFrame, columns: list[str], by_column: Judge, workers: Workers
    ) -> Self:
        values = matrix(frame, columns)
        centre = np.nanmean(values, axis=0)
        scale = np.nanmean(np.abs(values - centre), axis=0)
        standard = (values - centre) / scale
        sizes = sorted({1, _components(standard)})
        densities, limits = zip(*(_calibrated(standard, k, workers) for k in sizes), strict=True)
        return cls(by_column, columns, centre, scale, list(densities), np.array(limits))

    def reasons(self, frame: pd.DataFrame) -> np.ndarray:
        reasons = self.by_column.reasons(frame)
        passed = np.flatnonzero(reasons == "")
        standard = (matrix(frame, self.numeric_columns)[passed] - self.centre) / self.scale
        with one_blas_thread():
            surprises = np.array([surprise(density, standard) for density in self.densities])
        flagged = (surprises > self.limits[:, None]).any(axis=(0, 2))
        pairs = np.sort(np.argsort(-surprises[:, flagged].max(axis=0), axis=1)[:, :2], axis=1)
        names = np.array(self.numeric_columns, dtype=object)[pairs]
        reasons[passed[flagged]] = (
            names[:, 0] + " and " + names[:, 1] + " are each in range, but unusual in combination"
        )
        return reasons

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
        return cls(
            state["by_column"],
            list(state["columns"]),
            checked_array(state["centre"], (d,)),
            checked_array(state["scale"], (d,)),
            [_checked_density(d, **density) for density in state["densities"]],
            checked_array(state["limits"], (len(state["densities"]), d)),
        )


def _checked_density(d: int, weights: Any, means: Any, covariances: Any) -> Density:
    k = len(checked_array(weights, (None,)))
    np.linalg.cholesky(checked_array(covariances, (k, d, d)))
    return Density(weights, checked_array(means, (k, d)), covariances)


def _related_columns(frame: pd.DataFrame, candidates: list[str]) -> list[str]:
    """The columns that vary. Of too many, those most strongly tied to another."""
    values = pd.DataFrame(matrix(frame, candidates), columns=candidates)
    values = values.loc[:, (values.max() > values.min()) & (values.count() >= _FEWEST_ROWS)]
    if values.shape[1] <= _MOST_COLUMNS:
        return list(values.columns)
    ties = np.abs(np.corrcoef(values.rank(pct=True).fillna(0.5), rowvar=False))
    np.fill_diagonal(ties, 0)
    return list(values.columns[np.sort(np.argsort(-ties.max(axis=0))[:_MOST_COLUMNS])])


def _components(standard: np.ndarray) -> int:
    n, d = standard.shape
    distinct = len(np.unique(np.nan_to_num(standard), axis=0))
    return max(min(n // (_ROWS_A_COMPONENT_AND_COLUMN * d), distinct // 4, _MOST_COMPONENTS), 1)


def _density(standard: np.ndarray, k: int) -> Density:
    from steadfit.mixture import GaussianMixture  # a saved judge works without its compiled code

    mixture = GaussianMixture(
        k,
        covariance_type="full",
        search=False,
        prior_strength=0,
        reg_covar=_LEAST_VARIANCE,
        max_iter=_EM_STEPS,
        tol=_EM_TOLERANCE,
        n_jobs=1,
    )
    with quietly():
        mixture.fit(standard)
    used = mixture.weights_ > 0
    # A value rounded to a step has a variance of step² / 12, even where a component saw one value.
    steps = np.array([_step(column) for column in standard.T])
    covariances = mixture.covariances_[used] + np.diag(steps**2 / 12)
    return Density(mixture.weights_[used], mixture.means_[used], covariances)


def _step(column: np.ndarray) -> float:
    gaps = np.diff(np.unique(column[~np.isnan(column)]))
    return float(np.median(gaps)) if len(gaps) else 1.0


def _calibrated(standard: np.ndarray, k: int, workers: Workers) -> tuple[Density, np.ndarray]:
    """A density and its limits. Real columns are not Gaussian, so held-out rows set the limits."""
    fold = np.random.default_rng(0).permutation(len(standard)) % _FOLDS
    parts = [standard, *(standard[fold != i] for i in range(_FOLDS))]
    whole, *by_fold = workers.map(partial(_density, k=k), parts)
    held_out = np.vstack([surprise(own, standard[fold == i]) for i, own in enumerate(by_fold)])
    level = 1 - _FALSE_ALARMS / standard.shape[1]
    return whole, np.maximum(_HEADROOM * np.quantile(held_out, level, axis=0), _LEAST_SURPRISE)
