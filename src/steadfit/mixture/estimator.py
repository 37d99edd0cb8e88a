"""The scikit-learn estimator."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State
from steadfit.core.data.cells import matrix
from steadfit.core.data.columns import default_names
from steadfit.core.data.inputs import by_parts
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.model import Model
from steadfit.core.settings import check_choice, check_count, seed_of
from steadfit.core.summary import Summary
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture import exchange, prediction
from steadfit.mixture.account import Account, summarise
from steadfit.mixture.checks import diagnose, identifiers_used, left_out
from steadfit.mixture.data.intake import float_type, identifiers, take_in
from steadfit.mixture.data.survey import survey
from steadfit.mixture.em.e_step import RowScores
from steadfit.mixture.families.covariance_forms import FORMS
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.pipeline import fit_mixture
from steadfit.mixture.settings import check_settings, checked_mixture

MAX_DRAWN_CELLS = 1_000_000_000


class GaussianMixture(DensityMixin, Model):
    """Clusters as a mixture of Gaussians, found by a search and in any units.

    The arguments that scikit-learn's class also has mean the same. docs/mixture.md has them all.

    n_components: the number of clusters, or "auto" to choose one up to `max_components`.
    covariance_type: "full", "tied", "diag", "spherical", or "auto" to choose by BIC.
    search: try several starts and split-and-merge moves, leave far outliers out, and number the
        clusters by their means. If False, run EM from `n_init` starts.
    prior_strength: how many rows' worth each covariance is drawn toward the pooled one. "auto"
        learns a weak prior from the data, and 0 has none.
    var_floor: the least value on a covariance's diagonal. `reg_covar` is added to it.
    kmeans_steps, kmeans_distance: the k-means steps after seeding, by "scaled" or "euclidean"
        distance.
    maxmin_threshold: with "auto", add max-min centres until every row is this near to one.
    """

    archive_kind = "mixture"

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        search: bool = True,
        prior_strength: float | str = "auto",
        max_components: int = 100,
        tol: float = 1e-4,
        reg_covar: float = 0.0,
        var_floor: float = 0.0,
        max_iter: int = 500,
        n_init: int = 1,
        init_params: str = "kmeans",
        kmeans_steps: int | None = None,
        kmeans_distance: str = "scaled",
        maxmin_threshold: float | None = None,
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = 0,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.search = search
        self.prior_strength = prior_strength
        self.max_components = max_components
        self.tol = tol
        self.reg_covar = reg_covar
        self.var_floor = var_floor
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.kmeans_steps = kmeans_steps
        self.kmeans_distance = kmeans_distance
        self.maxmin_threshold = maxmin_threshold
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the numeric columns of X. `sample_weight` is a weight a row, or a column's name."""
        intake, resumed, previous = take_in(X, sample_weight), None, -math.inf
        if self.warm_start and self.__sklearn_is_fitted__():
            resumed, previous = self._mixture, self.lower_bound_
            if self._named and intake.table.named:
                intake = intake.restricted_to(self.used_columns)
        settings = check_settings(self.get_params(), len(intake.used), resumed)
        with intake.rows(self.n_jobs) as rows:
            columns = survey(rows)
            intake.check(columns, settings.k or 1)
            fit = fit_mixture(rows, columns, settings, previous, self._print_step)
        self._remember_columns(intake.given, intake.used, intake.table.named)
        self._adopt(fit.mixture, Account.of(fit, columns), fit.history, fit.run.converged)
        head = intake.table.head
        self._report(
            [
                *reading_findings(head, intake.used),
                *left_out(intake.left_out),
                *identifiers_used(identifiers(head, intake.used) if self._named else []),
                *diagnose(fit, columns, settings, intake.used, intake.place_of),
            ]
        )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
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
        """A model from parameters in the shapes of `weights_`, `means_` and `covariances_`."""
        return cls._of(checked_mixture(covariance_type, weights, means, covariances), columns)

    @classmethod
    def from_armadillo(cls, path: PathLike, columns: Sequence[str] | None = None) -> Self:
        """The model that Armadillo's `gmm_diag` or `gmm_full` saved."""
        return cls._of(exchange.read_armadillo(path), columns)

    def to_armadillo(self, path: PathLike) -> None:
        """Write a file that `gmm_full` (full and tied) or `gmm_diag` (the others) loads."""
        with atomic_write(path) as draft:
            draft.write_bytes(exchange.to_armadillo(self._mixture))

    def to_json(self) -> str:
        """The parameters and the order of the columns, as docs/export-mixture.md describes."""
        return exchange.to_json(self._mixture, self.used_columns)

    @by_parts
    def predict(self, X: Any, by: str = "probability") -> Array:
        """Each row's likeliest cluster or, `by="distance"`, the one whose mean is nearest."""
        check_choice("`by=`", by, ["probability", "distance"])
        if by == "distance":
            return prediction.nearest_means(self._mixture, self._values(X), self.n_jobs)
        return self._scores(X, "nothing").labels

    @by_parts
    def predict_proba(self, X: Any) -> Array:
        """The probability (n, k) that each row belongs to each cluster."""
        return self._scores(X, "probabilities").by_component

    @by_parts
    def score_samples(self, X: Any) -> Array:
        """The log density of each row's cells that are not empty."""
        return self._scores(X, "nothing").log_density

    @by_parts
    def score_components(self, X: Any) -> Array:
        """Each row's log density (n, k) under each component alone, without its weight."""
        return prediction.component_log_densities(self._mixture, self._values(X), self.n_jobs)

    @by_parts
    def predict_table(self, X: Any) -> pd.DataFrame:
        """`cluster`, `confidence`, `probability_0` and so on, and `log_density`."""
        frame = self.select_inputs(X)
        log_density, labels, _, shares = self._scores(X, "probabilities")
        columns = {
            "cluster": labels,
            "confidence": np.take_along_axis(shares, labels[:, None], axis=1)[:, 0],
            **{f"probability_{c}": share for c, share in enumerate(shares.T)},
            "log_density": log_density,
        }
        return pd.DataFrame(columns, index=frame.index)

    def histogram(self, X: Any, by: str = "probability", normalise: bool = False) -> Array:
        """How many rows `predict` puts in each cluster or, normalised, what share of them."""
        counts = np.bincount(np.asarray(self.predict(X, by)), minlength=self.n_components_)
        return counts / counts.sum() if normalise else counts

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density of the rows."""
        return float(self.score_samples(X).mean(dtype=float))

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on X. Lower is better."""
        return -2 * float(self.score_samples(X).sum(dtype=float)) + 2 * self._n_parameters()

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on X. Lower is better."""
        scores = np.asarray(self.score_samples(X))
        return -2 * float(scores.sum(dtype=float)) + self._n_parameters() * math.log(len(scores))

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows drawn from the mixture, and the cluster of each."""
        mixture = self._mixture
        check_count("`n_samples=`", n_samples, most=MAX_DRAWN_CELLS // mixture.d)
        rng = np.random.default_rng(seed_of(self.random_state))
        return prediction.draw_rows(mixture, n_samples, rng)

    def summary(self) -> Summary:
        return summarise(
            self._mixture,
            self.used_columns,
            self._account,
            self.lower_bounds_,
            self.converged_,
            self.findings_,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _mixture(self) -> Gaussians:
        check_is_fitted(self)
        form = FORMS[self.covariance_type_]
        covariances = form.expand(self.covariances_, *self.means_.shape)
        return Gaussians(form, self.weights_, self.means_, covariances)

    def _n_parameters(self) -> int:
        return self._mixture.n_parameters

    def _values(self, X: Any) -> Array:
        frame = self.select_inputs(X)
        return matrix(frame, self.used_columns, float_type(frame))

    def _scores(self, X: Any, wanted: prediction.ByComponent) -> RowScores:
        return prediction.score_rows(self._mixture, self._values(X), wanted, self.n_jobs)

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
