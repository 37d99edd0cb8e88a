"""The loss that a fit's settings ask for."""

from collections.abc import Sequence
from dataclasses import replace

from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.formula.noise.censored import Censoring
from steadfit.formula.noise.correlated import Autoregression
from steadfit.formula.noise.counts import Binomial, NegativeBinomial, Poisson
from steadfit.formula.noise.losses import SQUARED, Loss
from steadfit.formula.noise.orthogonal_distance import ErrorsInX
from steadfit.formula.noise.robust import Bisquare, Cauchy, Huber, SoftL1, Student
from steadfit.formula.noise.variance import Chosen, Proportional
from steadfit.formula.settings import FormulaSettings, ordering_column

_ROBUST = {"huber": Huber(), "soft_l1": SoftL1(), "cauchy": Cauchy(), "bisquare": Bisquare()}
_COUNTS = {"poisson": Poisson(), "negative_binomial": NegativeBinomial(), "binomial": Binomial()}
#: Each value of the setting `loss` names a distribution and a variance function.
LOSSES = {
    loss.name: loss
    for loss in (
        SQUARED,
        Loss("relative", variance=Proportional()),
        Loss("auto", Student(), Chosen()),
        *(Loss(name, robust) for name, robust in _ROBUST.items()),
        *(Loss(name, counts, counts, is_known=True) for name, counts in _COUNTS.items()),
    )
}


def choose_loss(settings: FormulaSettings, columns: Sequence[str]) -> Loss:
    """Return the noise model that resolved settings describe, for a formula of these `columns`."""
    loss = LOSSES[settings.loss or "squared"]
    if settings.censored is not None:
        loss = replace(loss, censoring=Censoring(settings.censored))
    if settings.correlation is not None:
        along = ordering_column(settings.correlation)
        loss = replace(loss, correlation=Autoregression(along, 1 if loss.censoring else 0))
    if x_sigma := settings.x_sigma:
        sigmas = {find_column(key, columns, setting("x_sigma")): x_sigma[key] for key in x_sigma}
        loss = replace(loss, x_errors=ErrorsInX(tuple(sigmas.get(name, 0.0) for name in columns)))
    if settings.sigma is not None and settings.absolute_sigma:
        loss = replace(loss, is_known=not (loss.is_robust or loss.is_chosen))
    if settings.descends and (loss.is_robust or not loss.streams):
        raise SteadfitError(
            "This noise has parameters that are estimated with the curve, which only "
            + setting("solver", "lm")
            + " does."
        )
    return loss
