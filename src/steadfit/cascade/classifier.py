"""Version 0.1 pickled `CascadeClassifier` under the name of this module."""

from steadfit.cascade.estimators import CascadeClassifier as CascadeClassifier
