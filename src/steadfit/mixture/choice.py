"""The choice between the two mixtures, for a user who has named neither."""

from collections.abc import Mapping
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.mixture.estimators.gaussian import GaussianMixture
from steadfit.mixture.estimators.mixed_type import Mixture
from steadfit.mixture.settings import GaussianSettings, MixtureSettings

_GAUSSIAN_NAMES = {"n_clusters": "n_components", "max_clusters": "max_components"}


def mixture_for(
    start: GaussianMixture | Mixture | None = None,
    *,
    needs_gaussians: str | None = None,
    **settings: Any,
) -> GaussianMixture | Mixture:
    """Return a `Mixture` with these settings, or a `GaussianMixture` if the settings require it.

    `settings` are those that the user gave, under `Mixture`'s names where both classes have them.
    `needs_gaussians` names a requested output that only `GaussianMixture` has. If `start` is a
    fitted model, that same object is returned, set up for a warm start.
    """
    gaussian, mixed = _requests(settings)
    if needs_gaussians:
        gaussian.append(needs_gaussians)
    if start is not None:
        asking = gaussian if isinstance(start, GaussianMixture) else mixed
        asking.append("the model of " + setting("warm_start"))
    if gaussian and mixed:
        clash = gaussian[0] + ", which is only for Gaussians, and " + mixed[0] + ", which is not."
        raise SteadfitError("A fit cannot have both " + clash + " Leave out one of them.")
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
    """Name the given settings that only `GaussianMixture` takes, and that only `Mixture` takes."""
    gaussian: list[str] = []
    mixed: list[str] = []
    for name, value in settings.items():
        if name == "families":
            if value == "gaussian":
                gaussian.append(setting(name, value))
            elif value is not None:
                mixed.append(setting(name))
            continue
        own = _GAUSSIAN_NAMES.get(name, name)
        for_gaussians, for_mixed = hasattr(GaussianSettings, own), hasattr(MixtureSettings, name)
        if in_both := for_gaussians and for_mixed:
            for_gaussians = _allows(GaussianSettings, own, value)
            for_mixed = _allows(MixtureSettings, name, value)
        if for_gaussians != for_mixed:
            mention = setting(name, value if in_both or value is False else None)
            (gaussian if for_gaussians else mixed).append(mention)
    return gaussian, mixed


def _allows(settings: type, name: str, value: Any) -> bool:
    try:
        settings(**{name: value})
    except SteadfitError:
        return False
    return True
