from .estimators import CascadeClassifier as CascadeClassifier
from .estimators import CascadeRegressor as CascadeRegressor
