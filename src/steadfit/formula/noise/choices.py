"""The losses that a user can name."""

from steadfit.formula.noise.losses import SQUARED, Poisson, Relative
from steadfit.formula.noise.robust import Bisquare, Cauchy, Huber, SoftL1

LOSSES = {
    loss.name: loss
    for loss in (SQUARED, Relative(), Poisson(), Huber(), SoftL1(), Cauchy(), Bisquare())
}
