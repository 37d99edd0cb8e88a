from .comparison import compare_fits as compare_fits
from .estimators import FormulaRegressor as FormulaRegressor
from .estimators import GroupFits as GroupFits
from .estimators import fit_groups as fit_groups
from .solvers.descent import add_noise as add_noise
