from .estimator import GaussianMixture as GaussianMixture
from .mixed_estimator import Mixture as Mixture
