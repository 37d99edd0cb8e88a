"""A cascade of boosted trees and other learners, for a column to predict and no equation."""

from steadfit.cascade.classifier import CascadeClassifier
from steadfit.cascade.estimator import CascadeRegressor

__all__ = ["CascadeClassifier", "CascadeRegressor"]
