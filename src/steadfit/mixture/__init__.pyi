from .estimators.gaussian import GaussianMixture as GaussianMixture
from .estimators.mixed_type import Mixture as Mixture
