"""The estimator of mixed-type clustering."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.archive import State
from steadfit.core.compute.threads import threads
from steadfit.core.data.chunks import CHUNK_ROWS, concatenated
from steadfit.core.data.inputs import by_parts
from steadfit.core.findings import emit
from steadfit.core.summary import Summary
from steadfit.core.types import Array
from steadfit.mixture.checks.table import check_new_levels
from steadfit.mixture.data.columns import read_columns
from steadfit.mixture.data.intake import take_in
from steadfit.mixture.em.e_step import RowScores
from steadfit.mixture.estimators.base import MixtureEstimator
from steadfit.mixture.fitting.mixed_type import MixedTypeFit, fit_mixed_types
from steadfit.mixture.result import Clustering, MixedTypeModel, model_state, restore_model
from steadfit.mixture.settings import MixtureSettings
from steadfit.mixture.summary import mixed_type_record, summarise_mixed_types


@dataclass(eq=False, repr=False)
class Mixture(MixtureEstimator):
    """The groups in a table of amounts, counts, ratings and categories, with k unknown.

    Each column gets a family of distributions, columns that carry no groups are set aside, and
    components that form one mode are merged into one cluster.

    Parameters
    ----------
    n_clusters : int or "auto"
        The number of clusters.
    columns : sequence of str or None
        The columns to cluster on, by default all. The others only describe the clusters.
    families : dict or None
        By column, the family to use in place of the one chosen from the data: "gaussian",
        "student", "skewed", "bounded", "count", "ordinal", "categorical" or "zero_inflated". Such a
        column is never set aside. With "describe", a column only describes the clusters.
    select_columns : bool
        Whether to set aside the columns that carry no groups or repeat another.
    min_cluster_size : float
        The fewest rows of a cluster or, below 1, its least share of the rows.
    max_clusters : int
        The most components, and so clusters, that "auto" may choose.
    covariance_type : str
        "full", "equal_volume", "equal_shape", "equal_orientation", "tied", "diag" or "factor".
        "auto" takes the factor form above 40 numeric columns, and otherwise chooses by BIC.
    max_iter : int
        The most steps of the final EM on all the rows.
    warm_start : bool
        Whether a new fit keeps the last one's numbers for the clusters that it finds again.
    random_state : int, generator or None
        The seed of the sample, the starts and the resampling.
    n_jobs : int or None
        The threads, by default one a core. The result does not depend on it.

    Attributes
    ----------
    n_clusters_, n_components_ : int
        The number of clusters, and of the components that they are made of.
    families_ : dict
        The family of each column that was clustered on.
    set_aside_ : dict
        Why each other column was not.
    covariance_type_ : str
        The form of the covariances, as given or chosen.
    weights_ : ndarray of shape (n_clusters_,)
        The share of the rows that is assigned to each cluster.
    stability_ : ndarray of shape (n_clusters_,)
        How much of each cluster is found again in resampled rows, from 0 to 1.
    n_iter_, converged_ : int, bool
        The steps of the final EM, and whether it settled.
    n_features_in_, feature_names_in_ : int, ndarray of str
        The columns given to `fit`.
    findings_ : list of Finding
        What the fit has to say about itself.
    """

    archive_kind = "mixture of families"

    n_clusters: int | str = "auto"
    _: KW_ONLY
    columns: Sequence[str] | None = None
    families: Mapping[str, str] | None = None
    select_columns: bool = True
    min_cluster_size: float = 0
    max_clusters: int = 100
    covariance_type: str = "auto"
    max_iter: int = 500
    warm_start: bool = False
    random_state: Any = 0
    n_jobs: int | None = None

    def _fit(self, X: Any, sample_weight: Any) -> MixedTypeFit:
        settings = MixtureSettings(**self._arguments())
        resumes = self.warm_start and self.__sklearn_is_fitted__()
        # The settings of a refit may still name columns that only the earlier table had.
        earlier = self._given_columns if resumes else []
        intake = take_in(X, sample_weight, self.columns, optional=earlier)
        gone = set(earlier) - set(intake.given)
        families = {name: one for name, one in (self.families or {}).items() if name not in gone}
        settings = replace(settings, families=families)
        fit = fit_mixed_types(intake, settings, self._probabilities if resumes else None)
        self._adopt(fit.model, mixed_type_record(fit))
        return fit

    @by_parts
    def predict(self, X: Any) -> Array:
        """Return each row's likeliest cluster. In a first fit, cluster 0 is the largest.

        Parameters
        ----------
        X : table
            The rows, with the columns that were clustered on.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._score_rows(X).labels

    def summary(self) -> Summary:
        return summarise_mixed_types(self.fitted, self._record, self.findings_)

    @property
    def fitted(self) -> Clustering[MixedTypeModel]:
        """The fitted mixture and its clusters as one frozen value, for summaries and plots."""
        self._require_fit()
        profiles = [one["profile"] for one in self._record["clusters"]]
        ranked = [name for name in profiles[0] if name in self.families_]
        k_scores = {one["k"]: one["score"] for one in self._record["k_scores"]}
        return Clustering(self._model, self.used_columns, ranked, self.weights_, k_scores, profiles)

    def _probabilities(self, rows: pd.DataFrame) -> Array:
        """Return the rows' probabilities without a warning of unknown levels, for a refit."""
        values = read_columns(self._model.readers, self.select_inputs(rows))
        return self._model.score_rows(values).by_component

    def _score_rows(self, X: Any, probabilities: bool = False) -> RowScores:
        rows, model = self.select_inputs(X), self._model
        values = read_columns(model.readers, rows)
        emit(list(check_new_levels(model, rows, values)), stacklevel=5)
        chunks = np.split(values, range(CHUNK_ROWS, len(values), CHUNK_ROWS))
        with threads(self.n_jobs) as workers:
            return RowScores(*concatenated(workers.map(model.score_rows, chunks)))

    def _adopt(self, model: MixedTypeModel, record: dict[str, Any]) -> None:
        self._model, self._record = model, record
        self.n_clusters_, self.n_components_ = model.n_clusters, model.components.k
        self.families_, self.set_aside_ = model.families(), dict(record["set_aside"])
        self.covariance_type_ = record["covariance_type"]
        self.weights_ = np.array([one["share"] for one in record["clusters"]], float)
        self.stability_ = np.array([one["stability"] for one in record["clusters"]], float)
        self.n_iter_, self.converged_ = record["n_iter"], record["converged"]

    def _fitted_state(self) -> State:
        return {"model": model_state(self._model), "record": self._record}

    def _restore(self, state: State, version: int) -> None:
        model = restore_model(state["model"])
        self._adopt(model, state["record"])
        names = [reader.name for reader in model.readers]
        if names != self.used_columns or len(self.summary()["clusters"]) != model.n_clusters:
            raise ValueError("the model does not match its record")
