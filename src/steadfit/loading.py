"""Opening a saved model. A file can name only the classes that are listed here."""

from pkgutil import resolve_name
from typing import Any

from steadfit.core.archive import read_archive
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.model import Model

# A file names only a key of this table. Its module is imported when a file needs it, so that
# opening a formula does not load the boosters.
_KINDS = {
    "formula": "steadfit.formula:FormulaRegressor",
    "groups": "steadfit.formula:GroupFits",
    "cascade": "steadfit.cascade:CascadeRegressor",
    "classifier": "steadfit.cascade:CascadeClassifier",
    "mixture": "steadfit.mixture:GaussianMixture",
    "mixture of families": "steadfit.mixture:Mixture",
    "ranges": "steadfit.core.novelty:RangeDetector",
    "density": "steadfit.core.novelty:DensityDetector",
}


def load(path: PathLike) -> Any:
    """Open a saved model. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        A file that a model's `save` method, or the command, wrote.

    Returns
    -------
    FormulaRegressor, GroupFits, CascadeRegressor, CascadeClassifier, GaussianMixture or Mixture
        The fitted model, of the class that was saved.

    Raises
    ------
    SteadfitError
        If the file is not a model, is damaged or too large, or was saved by a newer Steadfit.
    """
    model = read_archive(path, lambda kind: resolve_name(_KINDS[kind]) if kind in _KINDS else None)
    if not (isinstance(model, Model) and model.__sklearn_is_fitted__()):
        raise SteadfitError(f"'{path}' is damaged: it holds no fitted model.")
    return model
