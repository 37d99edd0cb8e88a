from .classifier import CascadeClassifier as CascadeClassifier
from .estimator import CascadeRegressor as CascadeRegressor
