"""The scikit-learn estimator for tables of any columns."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State
from steadfit.core.compute.threads import threads
from steadfit.core.data.chunks import CHUNK_ROWS, concatenated
from steadfit.core.data.inputs import by_parts, open_table, with_role
from steadfit.core.data.origin import reading_findings
from steadfit.core.estimator import Estimator
from steadfit.core.findings import emit
from steadfit.core.summary import Summary
from steadfit.core.types import Array
from steadfit.mixture.data.columns import read_columns
from steadfit.mixture.data.intake import named_columns, place_of
from steadfit.mixture.mixed_checks import about_new_rows, diagnose_mixed
from steadfit.mixture.mixed_model import Assignment, MixedTypeModel
from steadfit.mixture.mixed_pipeline import fit_mixed
from steadfit.mixture.mixed_settings import check_mixed_settings
from steadfit.mixture.mixed_summary import record_of, summarise_mixed
from steadfit.mixture.prediction import results_table


@dataclass(eq=False, repr=False)
class Mixture(DensityMixin, Estimator):
    """The groups in a table of amounts, counts, ratings and categories, with k unknown.

    Each column gets a family of distributions, columns that carry no groups are set aside, and
    components that form one hump are merged into one cluster.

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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : table
            An array, a DataFrame or a streamed table. Any cell may be empty.
        y : ignored
        sample_weight : array-like, str or None
            A weight for each row, or the name of a column of them.

        Returns
        -------
        self
        """
        table, weights = with_role(open_table(X), sample_weight, "sample_weight")
        given = [name for name in table.head.columns if name != weights]
        resumes, params = self.warm_start and self.__sklearn_is_fitted__(), self.get_params()
        if resumes and (gone := set(self._given_columns) - set(given)):
            params["columns"] = [name for name in self.columns or [] if name not in gone]
            params["families"] = {n: f for n, f in (self.families or {}).items() if n not in gone}
        settings = check_mixed_settings(params, table.head[given])
        if named := named_columns(params["columns"], table.head):
            for name in given:
                if name not in named:
                    settings.families.setdefault(name, "describe")
        fit = fit_mixed(table, weights, settings, self._probabilities if resumes else None)
        used = [reader.name for reader in fit.model.readers]
        self._remember_columns(given, used, table.named)
        self._adopt(fit.model, record_of(fit, table.n_rows))
        findings = diagnose_mixed(fit, settings, table.n_rows, partial(place_of, table))
        self._report([*reading_findings(table.head, used), *findings])
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the clusters, and give each row's.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.fit(X, y, sample_weight).predict(X)

    @by_parts
    def predict(self, X: Any) -> Array:
        """Each row's likeliest cluster. Cluster 0 is the largest.

        Parameters
        ----------
        X : table
            The rows, with the columns that were clustered on.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._assign(X).labels

    @by_parts
    def predict_proba(self, X: Any) -> Array:
        """The probability that each row belongs to each cluster.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n, n_clusters_)
        """
        return self._assign(X).probabilities

    @by_parts
    def score_samples(self, X: Any) -> Array:
        """The log density of each row's filled cells, in the columns that were clustered on.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._assign(X).log_density

    @by_parts
    def predict_table(self, X: Any) -> pd.DataFrame:
        """The columns that `--out` adds.

        Parameters
        ----------
        X : table

        Returns
        -------
        DataFrame
            `cluster`, `confidence`, `probability_0` and so on, and `log_density`.
        """
        probabilities, log_density, _ = self._assign(X)
        return results_table(probabilities, log_density, self.select_inputs(X).index)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density of the rows.

        Parameters
        ----------
        X : table
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())

    def summary(self) -> Summary:
        check_is_fitted(self)
        return summarise_mixed(self._record, self.findings_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def fitted(self) -> MixedTypeModel:
        """The model as one frozen value, for the packages above this one."""
        check_is_fitted(self)
        return self._model

    def _probabilities(self, frame: pd.DataFrame) -> Array:
        return self._model.assign(read_columns(self._model.readers, self.select_inputs(frame)))[0]

    def _assign(self, X: Any) -> Assignment:
        frame, model = self.select_inputs(X), self.fitted
        values = read_columns(model.readers, frame)
        emit(about_new_rows(model, frame, values), stacklevel=5)
        chunks = np.split(values, range(CHUNK_ROWS, len(values), CHUNK_ROWS))
        with threads(self.n_jobs) as workers:
            return Assignment(*concatenated(workers.map(model.assign, chunks)))

    def _adopt(self, model: MixedTypeModel, record: dict[str, Any]) -> None:
        self._model, self._record = model, record
        self.n_clusters_, self.n_components_ = model.n_clusters, model.components.k
        self.families_, self.set_aside_ = model.families(), dict(record["set_aside"])
        self.covariance_type_ = record["covariance_type"]
        self.weights_ = np.array([one["share"] for one in record["clusters"]], float)
        self.stability_ = np.array([one["stability"] for one in record["clusters"]], float)
        self.n_iter_, self.converged_ = record["n_iter"], record["converged"]

    def _fitted_state(self) -> State:
        return {"model": self._model.to_state(), "record": self._record}

    def _restore(self, state: State, version: int) -> None:
        model = MixedTypeModel.from_state(state["model"])
        self._adopt(model, state["record"])
        names = [reader.name for reader in model.readers]
        if names != self.used_columns or len(self.summary()["clusters"]) != model.n_clusters:
            raise ValueError("the model does not match its record")
