"""The estimator of a mixture of Gaussians."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from steadfit.core.archive import State
from steadfit.core.data.cells import matrix
from steadfit.core.data.columns import default_names
from steadfit.core.data.inputs import by_parts
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.messages import setting
from steadfit.core.settings import check_choice, check_count, seed_of
from steadfit.core.summary import Summary
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture import exchange, prediction
from steadfit.mixture.data.intake import float_type, take_in
from steadfit.mixture.em.e_step import RowScores
from steadfit.mixture.estimators.base import MixtureEstimator
from steadfit.mixture.families.covariance_forms import FORMS
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.fitting.gaussian import GaussianFit, WarmStart, fit_gaussians
from steadfit.mixture.parameters import as_gaussians, centres_in_order
from steadfit.mixture.result import Clustering
from steadfit.mixture.settings import GaussianSettings
from steadfit.mixture.summary import FitStatistics, summarise_gaussians

MAX_DRAWN_CELLS = 1_000_000_000


@dataclass(eq=False, repr=False)
class GaussianMixture(MixtureEstimator):
    """Clusters as a mixture of Gaussians, found by a search and in any units.

    Parameters
    ----------
    n_components : int or "auto"
        The number of clusters. "auto" chooses one up to `max_components`.
    columns : sequence of str or None
        The columns to fit. By default, every column of numbers that is not an ID.
    covariance_type : {"full", "tied", "diag", "spherical", "auto"}
        The form of the covariances. "auto" chooses by BIC.
    search : bool
        Try several starts and split-and-merge moves, leave far outliers out, and number the
        clusters by their means. If False, run EM from `n_init` starts.
    prior_strength : float or "auto"
        How many rows' worth each covariance is drawn toward the pooled one. "auto" learns it.
    max_components : int
        The most clusters that "auto" may choose.
    tol, max_iter : float, int
        EM stops when the mean log-likelihood changes by less than `tol`, or after `max_iter` steps.
    reg_covar, var_floor : float
        What is added to each variance, and the least that a variance may be.
    n_init, init_params : int, str
        The number of starts, and their seeding: "kmeans", "k-means++", "maxmin", "random_maxmin",
        "random_from_data", "evenly_spaced" or "random". The search adds five starts of its own.
    kmeans_steps, kmeans_distance : int or None, {"scaled", "euclidean"}
        The k-means steps after the seeding, and the distance that both use.
    maxmin_threshold : float or None
        With "auto", add max-min centres until every row is this near to one.
    weights_init, means_init, precisions_init : array-like or None
        Starting values, shaped as `weights_`, `means_` and `precisions_`. They replace the search.
        The columns of a DataFrame of means are matched by name.
    random_state : int, generator or None
        The seed of the sample and the starts.
    warm_start : bool
        Whether `fit` continues from the last fit.
    verbose, verbose_interval : int
        Print every `verbose_interval`-th step of EM and, if `verbose` is 2, its gain.
    n_jobs : int or None
        The threads, by default one a core. The result does not depend on it.

    Attributes
    ----------
    n_components_, covariance_type_ : int, str
        The number of clusters and the form, as given or chosen.
    weights_, means_ : ndarray of shape (k,), ndarray of shape (k, d)
        Each cluster's weight and mean.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        (k, d, d) if full, (d, d) if tied, (k, d) if diagonal and (k,) if spherical.
    lower_bounds_, lower_bound_ : list of float, float
        The mean log-likelihood at each step of EM, and at the last.
    n_iter_, converged_ : int, bool
        The steps of EM, and whether they met `tol`.
    n_features_in_, feature_names_in_ : int, ndarray of str
        The columns given to `fit`.
    findings_ : list of Finding
        What the fit has to say about itself.
    """

    archive_kind = "mixture"

    n_components: int | str = 1
    _: KW_ONLY
    columns: Sequence[str] | None = None
    covariance_type: str = "full"
    search: bool = True
    prior_strength: float | str = "auto"
    max_components: int = 100
    tol: float = 1e-4
    reg_covar: float = 0.0
    var_floor: float = 0.0
    max_iter: int = 500
    n_init: int = 1
    init_params: str = "kmeans"
    kmeans_steps: int | None = None
    kmeans_distance: str = "scaled"
    maxmin_threshold: float | None = None
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    random_state: Any = 0
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10
    n_jobs: int | None = None

    def _fit(self, X: Any, sample_weight: Any) -> GaussianFit:
        settings, warm = GaussianSettings(**self._arguments()), WarmStart()
        if self.warm_start and self.__sklearn_is_fitted__():
            names = self.used_columns if self._named else None
            warm = WarmStart(self._gaussians, names, self.lower_bound_)
        fit = fit_gaussians(take_in(X, sample_weight, self.columns), settings, warm)
        sizes, _, log_likelihood, outliers, _ = fit.assignments
        statistics = FitStatistics(
            fit.n_rows,
            fit.survey.weight,
            log_likelihood,
            sizes.tolist(),
            fit.k_scores,
            fit.form_scores,
            outliers.found,
            outliers.rows.tolist(),
        )
        self._adopt(fit.mixture, statistics, fit.history, fit.run.converged)
        return fit

    @classmethod
    def from_parameters(
        cls,
        weights: Any,
        means: Any,
        covariances: Any,
        covariance_type: str = "full",
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Make a model from its parameters.

        Parameters
        ----------
        weights, means, covariances : array-like
            In the shapes of `weights_`, `means_` and `covariances_`.
        covariance_type : str
            The form of the covariances.
        columns : sequence of str or None
            The columns' names. Without them, columns are matched by position.

        Returns
        -------
        GaussianMixture
        """
        mixture = as_gaussians(covariance_type, weights, means, covariances)
        return cls._from_gaussians(mixture, columns)

    @classmethod
    def from_armadillo(cls, path: PathLike, columns: Sequence[str] | None = None) -> Self:
        """Read the model that Armadillo's `gmm_diag` or `gmm_full` saved.

        Parameters
        ----------
        path : path-like
        columns : sequence of str or None
            The columns' names. Without them, columns are matched by position.

        Returns
        -------
        GaussianMixture
        """
        return cls._from_gaussians(exchange.read_armadillo(path), columns)

    def to_armadillo(self, path: PathLike) -> None:
        """Write a file that `gmm_full` (full and tied) or `gmm_diag` (the others) loads.

        Parameters
        ----------
        path : path-like
        """
        with atomic_write(path) as draft:
            draft.write_bytes(exchange.to_armadillo(self._gaussians))

    def to_json(self) -> str:
        """Return the parameters and the order of the columns, as JSON.

        Returns
        -------
        str
        """
        return exchange.to_json(self._gaussians, self.used_columns)

    @by_parts
    def predict(self, X: Any, by: str = "probability") -> Array:
        """Return each row's cluster.

        Parameters
        ----------
        X : table
        by : {"probability", "distance"}
            Whether to take the likeliest cluster, or the one whose mean is nearest.

        Returns
        -------
        ndarray of shape (n,)
        """
        check_choice(setting("by"), by, ["probability", "distance"])
        if by == "distance":
            return prediction.nearest_means(self._gaussians, self._values(X), self.n_jobs)
        return self._score_rows(X).labels

    @by_parts
    def score_components(self, X: Any) -> Array:
        """Return each row's log density under each component alone, without its weight.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n, k)
        """
        return prediction.component_log_densities(self._gaussians, self._values(X), self.n_jobs)

    def histogram(self, X: Any, by: str = "probability", normalise: bool = False) -> Array:
        """Count the rows that `predict` puts in each cluster.

        Parameters
        ----------
        X, by
            As for `predict`.
        normalise : bool
            Whether to give shares in place of counts.

        Returns
        -------
        ndarray of shape (k,)
        """
        counts = np.bincount(np.asarray(self.predict(X, by)), minlength=self.n_components_)
        return counts / counts.sum() if normalise else counts

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion (AIC) on the rows. Lower is better.

        Parameters
        ----------
        X : table

        Returns
        -------
        float
        """
        return 2 * (self._gaussians.n_parameters - float(self.score_samples(X).sum(dtype=float)))

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion (BIC) on the rows. Lower is better.

        Parameters
        ----------
        X : table

        Returns
        -------
        float
        """
        scores = np.asarray(self.score_samples(X))
        penalty = self._gaussians.n_parameters * math.log(len(scores))
        return penalty - 2 * float(scores.sum(dtype=float))

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows from the mixture.

        Parameters
        ----------
        n_samples : int

        Returns
        -------
        rows : ndarray of shape (n_samples, d)
        clusters : ndarray of shape (n_samples,)
        """
        mixture = self._gaussians
        check_count(setting("n_samples"), n_samples, most=MAX_DRAWN_CELLS // mixture.d)
        rng = np.random.default_rng(seed_of(self.random_state))
        return prediction.draw_rows(mixture, n_samples, rng)

    def summary(self) -> Summary:
        result, progress = self.fitted, {"n_iter": self.n_iter_, "converged": self.converged_}
        return summarise_gaussians(result, self._statistics, progress, self.findings_)

    @property
    def fitted(self) -> Clustering[Gaussians]:
        """The fitted mixture and its clusters as one frozen value, for summaries and plots."""
        mixture, statistics, names = self._gaussians, self._statistics, self.used_columns
        order = np.argsort(-mixture.weights @ mixture.standardised_means**2, kind="stable")
        sizes = statistics.sizes if statistics else None
        shares = mixture.weights if sizes is None else np.divide(sizes, sum(sizes))
        k_scores = statistics.k_scores if statistics else {}
        return Clustering(mixture, names, [names[j] for j in order], shares, k_scores)

    @property
    def _gaussians(self) -> Gaussians:
        self._require_fit()
        form = FORMS[self.covariance_type_]
        covariances = form.expand(self.covariances_, *self.means_.shape)
        return Gaussians(form, self.weights_, self.means_, covariances)

    def _values(self, X: Any) -> Array:
        table = self.select_inputs(X)
        return matrix(table, self.used_columns, float_type(table))

    def _score_rows(self, X: Any, probabilities: bool = False) -> RowScores:
        wanted: prediction.ByComponent = "probabilities" if probabilities else "nothing"
        return prediction.score_rows(self._gaussians, self._values(X), wanted, self.n_jobs)

    def _adopt(
        self, mixture: Gaussians, stats: FitStatistics | None, history: list[float], converged: bool
    ) -> None:
        """Set the fitted attributes, in scikit-learn's shapes."""
        form = mixture.form
        self.n_components_, self.covariance_type_ = mixture.k, form.name
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = form.compact(mixture.covariances)
        self.precisions_ = form.compact(form.precisions(mixture.factors))
        factors = mixture.factors.swapaxes(1, 2) if form.dense else mixture.factors
        self.precisions_cholesky_ = form.compact(factors)
        self.lower_bounds_, self.lower_bound_ = history, history[-1] if history else -math.inf
        self.n_iter_, self.converged_ = len(history), converged
        self._statistics = stats

    @classmethod
    def _from_gaussians(cls, mixture: Gaussians, columns: Sequence[str] | None) -> Self:
        names = default_names(mixture.d) if columns is None else list(map(str, columns))
        if len(set(names)) != mixture.d or len(names) != mixture.d:
            raise SteadfitError(
                setting("columns") + f" must give {counted(mixture.d, 'distinct name')}."
            )
        model = cls(mixture.k, covariance_type=mixture.form.name)
        model._remember_columns(names, names, named=columns is not None)
        model._adopt(mixture, None, [], converged=False)
        model._report([])
        return model

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if self.__sklearn_is_fitted__():
            settings["means_init"] = centres_in_order(settings["means_init"], self.used_columns)
        for name in ("weights_init", "means_init", "precisions_init"):
            if settings[name] is not None:  # An archive holds no DataFrame or Series.
                settings[name] = np.asarray(settings[name], dtype=float)
        return settings

    def _fitted_state(self) -> State:
        return {
            "parameters": {
                "covariance_type": self.covariance_type_,
                "weights": self.weights_,
                "means": self.means_,
                "covariances": self.covariances_,
            },
            "history": self.lower_bounds_,
            "converged": self.converged_,
            "account": self._statistics and self._statistics._asdict(),
        }

    def _restore(self, state: State, version: int) -> None:
        mixture, stored = as_gaussians(**state["parameters"]), state["account"]
        statistics = FitStatistics.from_state(stored, mixture.k) if stored else None
        if mixture.d != len(self.used_columns):
            raise ValueError("the means do not match the columns")
        history = [float(value) for value in state["history"]]
        self._adopt(mixture, statistics, history, bool(state["converged"]))
