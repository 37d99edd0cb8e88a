"""The loss that a fit's settings ask for."""

from collections.abc import Sequence

from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.formula.noise.automatic import AutomaticNoise
from steadfit.formula.noise.censored import CensoredLikelihood
from steadfit.formula.noise.correlated import AR1Noise
from steadfit.formula.noise.losses import SQUARED, Loss, Poisson, Relative
from steadfit.formula.noise.orthogonal_distance import OrthogonalDistance
from steadfit.formula.noise.robust import Bisquare, Cauchy, Huber, SoftL1
from steadfit.formula.settings import FormulaSettings, ordering_column

_ROBUST = (Huber(), SoftL1(), Cauchy(), Bisquare())
LOSSES = {loss.name: loss for loss in (SQUARED, Relative(), Poisson(), *_ROBUST, AutomaticNoise())}
# The losses whose noise is normal, so that it can be censored or correlated.
_NORMAL = ("squared", "relative")


def choose_loss(settings: FormulaSettings, columns: Sequence[str]) -> Loss:
    """Return the noise model that resolved settings describe, for a formula of these `columns`."""
    base = LOSSES[settings.loss or "squared"]
    has_sigma, parts = settings.sigma is not None, list[Loss]()
    if settings.censored is not None:
        is_known = has_sigma and settings.absolute_sigma
        parts.append(CensoredLikelihood(base, words=settings.censored, is_known=is_known))
    if settings.correlation is not None:
        parts.append(AR1Noise(base, along=ordering_column(settings.correlation)))
    if x_sigma := settings.x_sigma:
        sigmas = {find_column(key, columns, setting("x_sigma")): x_sigma[key] for key in x_sigma}
        by_column = tuple(sigmas.get(name, 0.0) for name in columns)
        parts.append(OrthogonalDistance(sigmas=by_column, is_known=has_sigma))
    if parts and base.name not in (_NORMAL[:1] if x_sigma else _NORMAL):
        parts.append(base)
    if len(parts) > 1:
        clash = parts[0].title + " cannot be combined with " + parts[1].title
        advice = "Noise that differs from row to row can be given by " + setting("sigma")
        raise SteadfitError(clash + ". Leave one of them out. " + advice + ".")
    return parts[0] if parts else base
