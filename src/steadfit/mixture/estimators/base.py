"""The base class of `Mixture` and `GaussianMixture`, with their shared fitting and scoring."""

from typing import Any, Self

import pandas as pd
from sklearn.base import DensityMixin

from steadfit.core.archive import State
from steadfit.core.data.disclosure import anonymous_finding
from steadfit.core.data.inputs import by_parts
from steadfit.core.estimator import Estimator
from steadfit.core.types import Array
from steadfit.mixture.checks import diagnose
from steadfit.mixture.em.e_step import RowScores
from steadfit.mixture.fitting.fit import MixtureFit


class MixtureEstimator(DensityMixin, Estimator):
    def _fit(self, X: Any, sample_weight: Any) -> MixtureFit:
        """Run the fit and set the fitted attributes."""
        raise NotImplementedError

    def _score_rows(self, X: Any, probabilities: bool = False) -> RowScores:
        """Return each row's log density and cluster, and its `probabilities` if they are needed."""
        raise NotImplementedError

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
        fit = self._fit(X, sample_weight)
        self._remember_columns(fit.intake.given, fit.columns, fit.intake.table.named)
        self._report(diagnose(fit))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the clusters, and return each row's cluster.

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
    def predict_proba(self, X: Any) -> Array:
        """Return the probability that each row belongs to each cluster.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n, clusters)
        """
        return self._score_rows(X, probabilities=True).by_component

    @by_parts
    def score_samples(self, X: Any) -> Array:
        """Return the log density of each row's filled cells, in the columns that were clustered on.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._score_rows(X).log_density

    @by_parts
    def predict_table(self, X: Any) -> pd.DataFrame:
        """Return all that the model says of each row, which is what `--out` adds to a table.

        Parameters
        ----------
        X : table

        Returns
        -------
        DataFrame
            `cluster`, `confidence`, `probability_0` and so on, and `log_density`.
        """
        log_density, _, _, probabilities = self._score_rows(X, probabilities=True)
        columns = {
            "cluster": probabilities.argmax(axis=1),
            "confidence": probabilities.max(axis=1),
            **{f"probability_{c}": column for c, column in enumerate(probabilities.T)},
            "log_density": log_density,
        }
        return pd.DataFrame(columns, index=self.select_inputs(X).index)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of the rows.

        Parameters
        ----------
        X : table
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean(dtype=float))

    def _learned_state(self) -> State:
        findings = [anonymous_finding(own, self._given_columns) for own in self.findings_]
        return super()._learned_state() | {"findings": [own.to_state() for own in findings]}

    def _is_attached(self, name: str) -> bool:
        return name != "findings_" and super()._is_attached(name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
