"""Version 0.1 pickled `CascadeRegressor` under the name of this module."""

from steadfit.cascade.estimators import CascadeRegressor as CascadeRegressor
