"""The loss that a fit's settings ask for."""

from collections.abc import Sequence
from dataclasses import replace

from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.formula.noise.censored import Censoring
from steadfit.formula.noise.correlated import Autoregression
from steadfit.formula.noise.counts import Binomial, NegativeBinomial, Poisson
from steadfit.formula.noise.extreme_value import ExtremeValue
from steadfit.formula.noise.losses import SQUARED, Loss
from steadfit.formula.noise.orthogonal_distance import ErrorsInX
from steadfit.formula.noise.robust import Bisquare, Cauchy, Huber, SoftL1, Student
from steadfit.formula.noise.variance import Chosen, Proportional
from steadfit.formula.settings import FormulaSettings, ordering_column, split_event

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
        Loss("weibull", ExtremeValue(), is_life=True),
        Loss("lognormal", is_life=True),
    )
}


def choose_loss(settings: FormulaSettings, columns: Sequence[str], n_treatments: int) -> Loss:
    """Return the noise model that resolved settings describe, for a formula of these `columns`."""
    loss = LOSSES[settings.loss or "squared"]
    # Lives get the errors of maximum likelihood whether or not any is censored.
    if settings.censored is not None or settings.event or loss.is_life:
        event = split_event(settings.event) if settings.event else None
        loss = replace(loss, censoring=Censoring(settings.censored or {}, event))
    if settings.correlation is not None:
        along = ordering_column(settings.correlation)
        loss = replace(
            loss, correlation=Autoregression(along, 1 if loss.censoring else 0, n_treatments)
        )
    if x_sigma := settings.x_sigma:
        sigmas = {find_column(key, columns, setting("x_sigma")): x_sigma[key] for key in x_sigma}
        loss = replace(loss, x_errors=ErrorsInX(tuple(sigmas.get(name, 0.0) for name in columns)))
    if settings.sigma is not None and settings.absolute_sigma:
        loss = replace(loss, is_known=not (loss.is_robust or loss.is_chosen))
    has_sigma = loss.is_life and settings.sigma is not None
    if has_sigma or (loss.name == "weibull" and (loss.correlation or loss.x_errors)):
        name = "sigma" if has_sigma else "correlation" if loss.correlation else "x_sigma"
        raise SteadfitError(
            setting(name) + " describes normal noise of the readings, but lives scatter by their "
            "own distribution. Leave it out, or fit a left side such as log(y) by least squares."
        )
    if settings.descends and (loss.is_robust or not loss.streams):
        raise SteadfitError(
            "This noise has parameters that are estimated with the curve, which only "
            + setting("solver", "lm")
            + " does."
        )
    return loss
