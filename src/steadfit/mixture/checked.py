"""An estimator's arguments, checked against the table and gathered into one frozen value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice, check_count, check_number, seed_of
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture.em.seeding import SEEDINGS
from steadfit.mixture.families.covariance_forms import DIAGONAL, FORMS, FULL, CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians

MAX_COMPONENTS = 10_000
MAX_COLUMNS = 10_000
MAX_COVARIANCE_CELLS = 20_000_000
MAX_STARTS = 10_000
# Above this many columns, "auto" searches with diagonal covariances, which cost d and not d².
_WIDE = 64
_AS_GIVEN = "maxmin_threshold", "n_init", "tol", "max_iter", "reg_covar", "var_floor", "n_jobs"
_COMPONENTS = "`n_components=`"
_COVARIANCE = "`covariance_type=`"


@dataclass(frozen=True, eq=False)
class StartingValues:
    """Starting values in the user's units, any of which may be missing."""

    weights: Array | None
    means: Array | None
    covariances: Array | None

    @property
    def present(self) -> list[Array]:
        return [part for part in (self.weights, self.means, self.covariances) if part is not None]


@dataclass(frozen=True, eq=False)
class CheckedSettings:
    #: None where the data is to decide.
    k: int | None
    prior_strength: float | None
    #: The form to start with, and whether the data may then choose another.
    form: CovarianceForm
    choose_form: bool
    search: bool
    max_components: int
    maxmin_threshold: float | None
    seeding: str
    kmeans_steps: int
    euclidean: bool
    n_init: int
    given: StartingValues
    tol: float
    max_iter: int
    reg_covar: float
    var_floor: float
    seed: int
    n_jobs: int | None

    @property
    def textbook(self) -> bool:
        """Whether to run plain EM on the columns as they are."""
        return not self.search and self.prior_strength == 0


def check_settings(params: Mapping[str, Any], d: int, resumed: Gaussians | None) -> CheckedSettings:
    """From `get_params()`, for a table of d columns. `resumed` is the model of a warm start."""
    _check_plain_settings(params)
    form, choose_form = _form(params, d, resumed)
    if resumed:
        given = StartingValues(resumed.weights, resumed.means, resumed.covariances)
    else:
        given = _given(params, form, d)
    k = _count(params, given)
    most = min(params["max_components"], _most_components(form, d))
    _check_size(form, k or 1, d)
    steps = params["kmeans_steps"]
    if steps is None:
        steps = 0 if given.means is not None else SEEDINGS[params["init_params"]][1]
    return CheckedSettings(
        k=k,
        prior_strength=None if is_auto(params["prior_strength"]) else params["prior_strength"],
        form=form,
        choose_form=choose_form,
        search=bool(params["search"]),
        max_components=most,
        seeding=params["init_params"],
        kmeans_steps=steps,
        euclidean=params["kmeans_distance"] == "euclidean",
        given=given,
        seed=seed_of(params["random_state"]),
        **{name: params[name] for name in _AS_GIVEN},
    )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _check_plain_settings(params: Mapping[str, Any]) -> None:
    check_choice(_COVARIANCE, params["covariance_type"], [*FORMS, "auto"])
    check_choice("`init_params=`", params["init_params"], SEEDINGS)
    check_choice("`kmeans_distance=`", params["kmeans_distance"], ["scaled", "euclidean"])
    check_count("`max_components=`", params["max_components"], most=MAX_COMPONENTS)
    check_count("`n_init=`", params["n_init"], most=MAX_STARTS)
    check_count("`max_iter=`", params["max_iter"], least=0)
    check_count("verbose_interval=", params["verbose_interval"])
    for name in ("tol", "reg_covar", "var_floor"):
        check_number(f"`{name}=`", params[name])
    if params["kmeans_steps"] is not None:
        check_count("`kmeans_steps=`", params["kmeans_steps"], least=0)
    if params["maxmin_threshold"] is not None:
        check_number("`maxmin_threshold=`", params["maxmin_threshold"], positive=True)
    if not is_auto(params["prior_strength"]):
        check_number("`prior_strength=`, unless 'auto',", params["prior_strength"])


def _form(
    params: Mapping[str, Any], d: int, resumed: Gaussians | None
) -> tuple[CovarianceForm, bool]:
    name = params["covariance_type"]
    if resumed:
        if name not in ("auto", resumed.form.name) or resumed.d != d:
            raise SteadfitError(
                f"The model to continue from has {resumed.form.name} covariances over "
                f"{counted(resumed.d, 'column')}, but this fit asks for {name} ones over {d}."
            )
        return resumed.form, False
    if name != "auto":
        return FORMS[name], False
    if params["precisions_init"] is not None:
        raise SteadfitError(f"precisions_init= needs a {_COVARIANCE} other than 'auto'.")
    return (FULL if d <= _WIDE else DIAGONAL), True


def _count(params: Mapping[str, Any], given: StartingValues) -> int | None:
    k, sizes = params["n_components"], {len(part) for part in given.present}
    if is_auto(k):
        k = min(sizes, default=None)
    else:
        check_count(f"{_COMPONENTS}, unless 'auto',", k, most=MAX_COMPONENTS)
    if sizes - {k}:
        raise SteadfitError(
            f"The starting values are for {counted(max(sizes - {k}), 'component')}, but "
            f"{_COMPONENTS} is {k}."
        )
    by_threshold = params["maxmin_threshold"] is not None
    if by_threshold and k is not None:
        raise SteadfitError(
            f"`maxmin_threshold=` proposes the number of clusters. Set "
            f"{_COMPONENTS} to 'auto', and give no starting values."
        )
    if k is None and not (by_threshold or params["search"]):
        raise SteadfitError(f"Without the search (`search=False`), {_COMPONENTS} must be a number.")
    return None if k is None else int(k)


def _most_components(form: CovarianceForm, d: int) -> int:
    return MAX_COVARIANCE_CELLS // (d * d if form.dense else d)


def _check_size(form: CovarianceForm, k: int, d: int) -> None:
    if d > MAX_COLUMNS:
        raise SteadfitError(
            f"A mixture takes at most {MAX_COLUMNS:,} columns, not {d:,}. Choose fewer "
            "(`DataFrame.filter`)."
        )
    if k > _most_components(form, d):
        raise SteadfitError(
            f"{counted(k, form.name + ' covariance')} over {counted(d, 'column')} would exceed the "
            f"limit of {MAX_COVARIANCE_CELLS:,} numbers. Use fewer columns or clusters, or set "
            f"{_COVARIANCE} to 'diag'."
        )


def _given(params: Mapping[str, Any], form: CovarianceForm, d: int) -> StartingValues:
    weights = means = covariances = None
    if params["weights_init"] is not None:
        weights = checked_weights("weights_init=", params["weights_init"])
    if params["means_init"] is not None:
        means = checked_numbers("`means_init=`", params["means_init"], (None, d))
    if params["precisions_init"] is not None:
        k = _count(params, StartingValues(weights, means, None))
        if k is None:
            raise SteadfitError(f"With precisions_init=, {_COMPONENTS} must be a number.")
        _check_size(form, k, d)
        precisions = checked_covariances("precisions_init=", params["precisions_init"], form, k, d)
        covariances = form.precisions(form.factors(precisions))
    return StartingValues(weights, means, covariances)


def checked_numbers(name: str, values: Any, shape: tuple[int | None, ...]) -> Array:
    """The values as a finite float64 array of this shape, where None is any length but 0."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise SteadfitError(f"{name} must be a rectangular array of numbers.") from None
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    if not fits or array.size == 0:
        wanted = ", ".join("k" if size is None else str(size) for size in shape)
        raise SteadfitError(f"{name} must have the shape ({wanted}), not {array.shape}.")
    if not np.isfinite(array).all():
        raise SteadfitError(f"{name} must hold only finite numbers.")
    return array


def checked_weights(name: str, values: Any) -> Array:
    weights = checked_numbers(name, values, (None,))
    if (weights < 0).any() or abs(weights.sum() - 1) > 1e-3:
        raise SteadfitError(f"{name} must not be negative, and must add up to 1.")
    return weights


def checked_covariances(name: str, values: Any, form: CovarianceForm, k: int, d: int) -> Array:
    """From scikit-learn's shape for this form, as one for each component."""
    covariances = form.expand(checked_numbers(name, values, form.compact_shape(k, d)), k, d)
    refusal = SteadfitError(f"{name} must be symmetric and positive definite.")
    if (form.variances(covariances) <= 0).any():
        raise refusal
    if form.dense:
        correlations = covariances / form.outer(np.sqrt(form.variances(covariances)))
        if not np.allclose(correlations, correlations.swapaxes(1, 2), atol=1e-5):
            raise refusal
        try:
            np.linalg.cholesky(covariances)
        except np.linalg.LinAlgError:
            raise refusal from None
    return covariances


def checked_mixture(covariance_type: str, weights: Any, means: Any, covariances: Any) -> Gaussians:
    """A mixture from parameters in scikit-learn's shapes that come from a user or a file."""
    check_choice(_COVARIANCE, covariance_type, FORMS)
    form, weights = FORMS[covariance_type], checked_weights("The weights", weights)
    check_count("The number of components", len(weights), most=MAX_COMPONENTS)
    means = checked_numbers("The means", means, (len(weights), None))
    k, d = means.shape
    _check_size(form, k, d)
    return Gaussians(
        form, weights, means, checked_covariances("The covariances", covariances, form, k, d)
    )
