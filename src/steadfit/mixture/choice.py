"""The choice between the two mixtures, for a user who has named neither."""

from collections.abc import Mapping
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.mixture.estimator import GaussianMixture
from steadfit.mixture.mixed_estimator import Mixture
from steadfit.mixture.settings import GaussianSettings, MixtureSettings

_GAUSSIAN_NAMES = {"n_clusters": "n_components", "max_clusters": "max_components"}


def mixture_for(
    start: GaussianMixture | Mixture | None = None,
    *,
    needs_gaussians: str | None = None,
    **settings: Any,
) -> GaussianMixture | Mixture:
    """Return a `Mixture` with these settings, or a `GaussianMixture` if only that can take them.

    `settings` are those that the user gave, under `Mixture`'s names where both have them.
    `needs_gaussians` names an output that was asked for and that only Gaussians have. A fitted
    model to `start` from is returned itself, set up for a warm start.
    """
    gaussian, mixed = _requests(settings)
    if needs_gaussians:
        gaussian.append(needs_gaussians)
    if start is not None:
        asking = gaussian if isinstance(start, GaussianMixture) else mixed
        asking.append("the model of " + setting("warm_start"))
    if gaussian and mixed:
        raise SteadfitError(
            "A fit cannot have both "
            + gaussian[0]
            + ", which is only for Gaussians, and "
            + mixed[0]
            + ", which is not. Leave out one of them."
        )
    model: GaussianMixture | Mixture
    if gaussian:
        model = GaussianMixture("auto", covariance_type="full" if start is None else "auto")
        settings = {_GAUSSIAN_NAMES.get(name, name): value for name, value in settings.items()}
        settings.pop("families", None)
    else:
        # The earlier choice of columns and families holds for a refit, unless it is overruled.
        model, earlier = Mixture(), start.get_params() if start else {}
        families = {**(earlier.get("families") or {}), **(settings.get("families") or {})}
        settings = {"columns": earlier.get("columns"), **settings, "families": families or None}
    model.set_params(**settings)
    return model if start is None else start.set_params(**model.get_params() | {"warm_start": True})


def _requests(settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Return mentions of the settings that only Gaussians take, and that only `Mixture` takes."""
    gaussian: list[str] = []
    mixed: list[str] = []
    for name, value in settings.items():
        if name == "families":
            if value == "gaussian":
                gaussian.append(setting(name, value))
            elif value is not None:
                mixed.append(setting(name))
        elif not hasattr(MixtureSettings, name):
            gaussian.append(setting(name, False if value is False else None))
        elif not hasattr(GaussianSettings, own := _GAUSSIAN_NAMES.get(name, name)):
            mixed.append(setting(name, False if value is False else None))
        elif (takes := _accepts(GaussianSettings, own, value)) != _accepts(
            MixtureSettings, name, value
        ):
            (gaussian if takes else mixed).append(setting(name, value))
    return gaussian, mixed


def _accepts(kind: type, name: str, value: Any) -> bool:
    try:
        kind(**{name: value})
    except SteadfitError:
        return False
    return True
