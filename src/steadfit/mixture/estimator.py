"""The scikit-learn estimator."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State
from steadfit.core.data.cells import matrix
from steadfit.core.data.columns import as_frame, default_names, has_names, select
from steadfit.core.data.inputs import by_parts
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.estimator import Estimator
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.settings import check_choice, check_count, seed_of
from steadfit.core.summary import Summary
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture import exchange, prediction
from steadfit.mixture.account import Account, summarise
from steadfit.mixture.checked import check_settings, checked_mixture
from steadfit.mixture.checks import about_other_columns, diagnose, identifiers_used, left_out
from steadfit.mixture.data.intake import float_type, identifiers, place_of, take_in
from steadfit.mixture.data.survey import survey
from steadfit.mixture.em.e_step import RowScores
from steadfit.mixture.families.covariance_forms import FORMS
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.pipeline import fit_mixture

MAX_DRAWN_CELLS = 1_000_000_000


@dataclass(eq=False, repr=False)
class GaussianMixture(DensityMixin, Estimator):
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : table
            An array, a DataFrame or a streamed table. Its numeric columns are used.
        y : ignored
        sample_weight : array-like, str or None
            A weight for each row, or the name of a column of them.

        Returns
        -------
        self
        """
        resumed, previous, params = None, -math.inf, self.get_params()
        width = None
        if self.warm_start and self.__sklearn_is_fitted__():
            resumed, previous = self.fitted, self.lower_bound_
            width = None if self._named else resumed.d
        elif not has_names(self.means_init):
            start = self.precisions_init if self.means_init is None else self.means_init
            with suppress(ValueError, IndexError):
                width = np.shape(start)[-1]
        earlier = self.used_columns if resumed and self._named else []
        intake = take_in(X, sample_weight, self.columns, earlier, width)
        if not resumed and has_names(self.means_init):
            params["means_init"] = matrix(
                select(as_frame(self.means_init), intake.used), intake.used
            )
        settings = check_settings(params, len(intake.used), resumed)
        with intake.rows(self.n_jobs) as rows:
            columns = survey(rows)
            intake.check(columns, settings.k or 1)
            fit = fit_mixture(rows, columns, settings, previous, self._print_step)
        self._remember_columns(intake.given, intake.used, intake.table.named)
        self._adopt(fit.mixture, Account.of(fit, columns), fit.history, fit.run.converged)
        head = intake.table.head

        def labels_of(rows: Array) -> Array:
            values = matrix(head.take(rows), intake.used)
            return prediction.score_rows(fit.mixture, values, "nothing", self.n_jobs).labels

        self._report(
            [
                *reading_findings(head, intake.used),
                *left_out(intake.left_out),
                *identifiers_used(identifiers(head, intake.used) if self._named else []),
                *about_other_columns(head[list(intake.left_out)], labels_of),
                *diagnose(fit, columns, settings, intake.used, partial(place_of, intake.table)),
            ]
        )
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
        return cls._of(checked_mixture(covariance_type, weights, means, covariances), columns)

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
        return cls._of(exchange.read_armadillo(path), columns)

    def to_armadillo(self, path: PathLike) -> None:
        """Write a file that `gmm_full` (full and tied) or `gmm_diag` (the others) loads.

        Parameters
        ----------
        path : path-like
        """
        with atomic_write(path) as draft:
            draft.write_bytes(exchange.to_armadillo(self.fitted))

    def to_json(self) -> str:
        """The parameters and the order of the columns, as JSON.

        Returns
        -------
        str
        """
        return exchange.to_json(self.fitted, self.used_columns)

    @by_parts
    def predict(self, X: Any, by: str = "probability") -> Array:
        """Each row's cluster.

        Parameters
        ----------
        X : table
        by : {"probability", "distance"}
            Whether to take the likeliest cluster, or the one whose mean is nearest.

        Returns
        -------
        ndarray of shape (n,)
        """
        check_choice("`by=`", by, ["probability", "distance"])
        if by == "distance":
            return prediction.nearest_means(self.fitted, self._values(X), self.n_jobs)
        return self._scores(X, "nothing").labels

    @by_parts
    def predict_proba(self, X: Any) -> Array:
        """The probability that each row belongs to each cluster.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self._scores(X, "probabilities").by_component

    @by_parts
    def score_samples(self, X: Any) -> Array:
        """The log density of each row's cells that are not empty.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._scores(X, "nothing").log_density

    @by_parts
    def score_components(self, X: Any) -> Array:
        """Each row's log density under each component alone, without its weight.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (n, k)
        """
        return prediction.component_log_densities(self.fitted, self._values(X), self.n_jobs)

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
        log_density, _, _, shares = self._scores(X, "probabilities")
        return prediction.results_table(shares, log_density, self.select_inputs(X).index)

    def histogram(self, X: Any, by: str = "probability", normalise: bool = False) -> Array:
        """How many rows `predict` puts in each cluster.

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
        return float(self.score_samples(X).mean(dtype=float))

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on the rows. Lower is better.

        Parameters
        ----------
        X : table

        Returns
        -------
        float
        """
        return -2 * float(self.score_samples(X).sum(dtype=float)) + 2 * self.fitted.n_parameters

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on the rows. Lower is better.

        Parameters
        ----------
        X : table

        Returns
        -------
        float
        """
        scores = np.asarray(self.score_samples(X))
        return -2 * float(scores.sum(dtype=float)) + self.fitted.n_parameters * math.log(
            len(scores)
        )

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
        mixture = self.fitted
        check_count("`n_samples=`", n_samples, most=MAX_DRAWN_CELLS // mixture.d)
        rng = np.random.default_rng(seed_of(self.random_state))
        return prediction.draw_rows(mixture, n_samples, rng)

    def summary(self) -> Summary:
        progress = self.lower_bounds_, self.converged_
        return summarise(self.fitted, self.used_columns, self._account, *progress, self.findings_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def fitted(self) -> Gaussians:
        """The parameters as one frozen value, for the packages above this one."""
        check_is_fitted(self)
        form = FORMS[self.covariance_type_]
        covariances = form.expand(self.covariances_, *self.means_.shape)
        return Gaussians(form, self.weights_, self.means_, covariances)

    def _values(self, X: Any) -> Array:
        frame = self.select_inputs(X)
        return matrix(frame, self.used_columns, float_type(frame))

    def _scores(self, X: Any, wanted: prediction.ByComponent) -> RowScores:
        return prediction.score_rows(self.fitted, self._values(X), wanted, self.n_jobs)

    def _print_step(self, step: int, change: float) -> None:
        if self.verbose and step % self.verbose_interval == 0:
            print(
                f"  Iteration {step}" + (f"\t ll change {change:.5f}" if self.verbose > 1 else "")
            )

    def _adopt(
        self, mixture: Gaussians, account: Account | None, history: list[float], converged: bool
    ) -> None:
        form = mixture.form
        self.n_components_, self.covariance_type_ = mixture.k, form.name
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = form.compact(mixture.covariances)
        self.precisions_ = form.compact(form.precisions(mixture.factors))
        factors = mixture.factors.swapaxes(1, 2) if form.dense else mixture.factors
        self.precisions_cholesky_ = form.compact(factors)
        self.lower_bounds_, self.lower_bound_ = history, history[-1] if history else -math.inf
        self.n_iter_, self.converged_ = len(history), converged
        self._account = account

    @classmethod
    def _of(cls, mixture: Gaussians, columns: Sequence[str] | None) -> Self:
        names = default_names(mixture.d) if columns is None else list(map(str, columns))
        if len(set(names)) != mixture.d or len(names) != mixture.d:
            raise SteadfitError(f"columns= must give {counted(mixture.d, 'distinct name')}.")
        model = cls(mixture.k, covariance_type=mixture.form.name)
        model._remember_columns(names, names, named=columns is not None)
        model._adopt(mixture, None, [], converged=False)
        model._report([])
        return model

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if has_names(self.means_init) and self.__sklearn_is_fitted__():
            settings["means_init"] = select(as_frame(self.means_init), self.used_columns)
        for name in ("weights_init", "means_init", "precisions_init"):
            if settings[name] is not None:  # perhaps a DataFrame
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
            "account": self._account and asdict(self._account),
        }

    def _restore(self, state: State, version: int) -> None:
        mixture = checked_mixture(**state["parameters"])
        if mixture.d != len(self.used_columns):
            raise ValueError("the means do not match the columns")
        account = state["account"] and Account.from_state(state["account"], mixture.k)
        history = [float(value) for value in state["history"]]
        self._adopt(mixture, account or None, history, bool(state["converged"]))
