"""Gaussian parameters that come from a user or a file: starting values, and whole models."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from steadfit.core.data.cells import matrix
from steadfit.core.data.columns import as_frame, has_names, select
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import check_choice, check_count
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture.families.covariance_forms import DIAGONAL, FORMS, FULL, CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.settings import MAX_COMPONENTS, GaussianSettings

MAX_COLUMNS = 10_000
MAX_COVARIANCE_CELLS = 20_000_000
# Above this many columns, "auto" searches with diagonal covariances, which cost d and not d².
_WIDE = 64
_K, _FORM, _PRECISIONS = map(setting, ["n_components", "covariance_type", "precisions_init"])


class StartingValues(NamedTuple):
    """The form of covariance to start with, and any starting values, in the user's units."""

    form: CovarianceForm
    weights: Array | None = None
    means: Array | None = None
    covariances: Array | None = None

    @property
    def counts(self) -> set[int]:
        """The values of k that the starting arrays imply: none if absent, several if they clash."""
        return {len(part) for part in self[1:] if part is not None}


def resolve_start(
    settings: GaussianSettings, columns: list[str], resumed: Gaussians | None
) -> tuple[GaussianSettings, StartingValues]:
    """Return the settings, completed with the k and form that the start implies, and the start.

    Starting values come from the `resumed` model of a warm start, or else from the settings.
    """
    d, name = len(columns), settings.covariance_type
    if resumed is None:
        start = _starting_values(settings, columns)
    elif name in ("auto", resumed.form.name) and resumed.d == d:
        start = StartingValues(resumed.form, resumed.weights, resumed.means, resumed.covariances)
        name = resumed.form.name
    else:
        raise SteadfitError(
            f"The model to continue from has {resumed.form.name} covariances over "
            f"{counted(resumed.d, 'column')}, but this fit asks for {name} ones over {d}."
        )
    k = _component_count(settings, start)
    _check_size(start.form, k or 1, d)
    most = min(settings.max_components, _most_components(start.form, d))
    settings = replace(
        settings, n_components=k or "auto", max_components=most, covariance_type=name
    )
    return settings, start


def centres_in_order(centres: Any, columns: list[str]) -> Any:
    """Reorder a table of centres to match `columns`. Centres with no column names are unchanged."""
    return matrix(select(as_frame(centres), columns), columns) if has_names(centres) else centres


def _starting_values(settings: GaussianSettings, columns: list[str]) -> StartingValues:
    d, weights, means = len(columns), settings.weights_init, settings.means_init
    form = FORMS.get(settings.covariance_type, FULL if d <= _WIDE else DIAGONAL)
    if weights is not None:
        weights = _as_weights(setting("weights_init"), weights)
    if means is not None:
        means = _as_array(setting("means_init"), centres_in_order(means, columns), (None, d))
    start = StartingValues(form, weights, means)
    if settings.precisions_init is None:
        return start
    if settings.covariance_type == "auto":
        raise SteadfitError(_PRECISIONS + " needs " + _FORM + " to be other than 'auto'.")
    if (k := _component_count(settings, start)) is None:
        raise SteadfitError("With " + _PRECISIONS + ", " + _K + " must be a number.")
    precisions = _as_covariances(_PRECISIONS, settings.precisions_init, form, k, d)
    return start._replace(covariances=form.precisions(form.factors(precisions)))


def _component_count(settings: GaussianSettings, start: StartingValues) -> int | None:
    """Return the k that was given or that the start implies, or None if the data is to decide."""
    k = settings.k or min(start.counts, default=None)
    if others := [count for count in start.counts if count != k]:
        components = counted(max(others), "component")
        raise SteadfitError(f"The starting values are for {components}, but " + _K + f" is {k}.")
    by_threshold = settings.maxmin_threshold is not None
    if by_threshold and k is not None:
        cause = setting("maxmin_threshold") + " proposes the number of clusters."
        raise SteadfitError(cause + " Set " + _K + " to 'auto', and give no starting values.")
    if k is None and not (by_threshold or settings.search):
        cause = "Without the search (" + setting("search", False) + "), "
        raise SteadfitError(cause + _K + " must be a number.")
    return k


def _most_components(form: CovarianceForm, d: int) -> int:
    return MAX_COVARIANCE_CELLS // (d * d if form.dense else d)


def _check_size(form: CovarianceForm, k: int, d: int) -> None:
    if d > MAX_COLUMNS:
        cause = f"A mixture takes at most {MAX_COLUMNS:,} columns, not {d:,}."
        raise SteadfitError(cause + " Choose fewer (" + setting("columns") + ").")
    if k > _most_components(form, d):
        raise SteadfitError(
            f"{counted(k, form.name + ' covariance')} over {counted(d, 'column')} would exceed the "
            f"limit of {MAX_COVARIANCE_CELLS:,} numbers. Use fewer columns or clusters, or use "
            + (setting("covariance_type", "diag") + ".")
        )


def _as_array(name: str, values: Any, shape: tuple[int | None, ...]) -> Array:
    """Return the values as a finite float64 array of this shape, where None is any length but 0."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise SteadfitError(name + " must be a rectangular array of numbers.") from None
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    if not fits or array.size == 0:
        wanted = ", ".join("k" if size is None else str(size) for size in shape)
        raise SteadfitError(name + f" must have the shape ({wanted}), not {array.shape}.")
    if not np.isfinite(array).all():
        raise SteadfitError(name + " must hold only finite numbers.")
    return array


def _as_weights(name: str, values: Any) -> Array:
    weights = _as_array(name, values, (None,))
    if (weights < 0).any() or abs(weights.sum() - 1) > 1e-3:
        raise SteadfitError(name + " must not be negative, and must add up to 1.")
    return weights


def _as_covariances(name: str, values: Any, form: CovarianceForm, k: int, d: int) -> Array:
    """Return one covariance for each component, from scikit-learn's shape for this form."""
    _check_size(form, k, d)
    covariances = form.expand(_as_array(name, values, form.compact_shape(k, d)), k, d)
    refusal = SteadfitError(name + " must be symmetric and positive definite.")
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


def as_gaussians(covariance_type: str, weights: Any, means: Any, covariances: Any) -> Gaussians:
    """Check parameters that are in scikit-learn's shapes, and return their mixture."""
    check_choice(_FORM, covariance_type, FORMS)
    form, weights = FORMS[covariance_type], _as_weights("The weights", weights)
    check_count("The number of components", len(weights), most=MAX_COMPONENTS)
    means = _as_array("The means", means, (len(weights), None))
    covariances = _as_covariances("The covariances", covariances, form, *means.shape)
    return Gaussians(form, weights, means, covariances)
