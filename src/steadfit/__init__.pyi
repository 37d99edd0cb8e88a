from . import report as report
from .cascade import CascadeClassifier as CascadeClassifier
from .cascade import CascadeRegressor as CascadeRegressor
from .combine import compare as compare
from .combine import remember_inputs as remember_inputs
from .core.errors import FitWarning as FitWarning
from .core.errors import SteadfitError as SteadfitError
from .core.findings import Finding as Finding
from .core.metrics import mape as mape
from .core.metrics import percentile_error as percentile_error
from .core.progress import show_progress as show_progress
from .formula import FormulaRegressor as FormulaRegressor
from .formula import GroupFits as GroupFits
from .formula import add_noise as add_noise
from .formula import compare_fits as compare_fits
from .formula import fit_groups as fit_groups
from .formula.discovery import discover as discover
from .loading import load as load
from .mixture import GaussianMixture as GaussianMixture
from .mixture import Mixture as Mixture
from .tables import read_plate as read_plate
from .tables import read_table as read_table

__version__: str
