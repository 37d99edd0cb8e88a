"""Fitting a model's detector of unfamiliar rows anew."""

from typing import Any, TypeVar

from steadfit.core.data.inputs import open_table
from steadfit.core.errors import SteadfitError
from steadfit.core.model import Supervised
from steadfit.core.novelty import SAMPLE_ROWS, DensityDetector

Fitted = TypeVar("Fitted", bound=Supervised)

# Pickles of version 0.1 look for the class under this name.
DensityJudge = DensityDetector


def remember_inputs(model: Fitted, X: Any) -> Fitted:
    """Teach a fitted formula or cascade which combinations of values occur in the rows X.

    Its `predict_table` then flags a row whose values are each usual, but not together. `fit`
    does this already, so it is needed only for a model that version 0.1 saved from Python. With
    fewer than two numeric columns there are no combinations to learn.

    Parameters
    ----------
    model : FormulaRegressor, CascadeRegressor or CascadeClassifier
        A fitted model, which is changed in place.
    X : table
        The rows that it was fitted to.

    Returns
    -------
    FormulaRegressor, CascadeRegressor or CascadeClassifier
        The same model.
    """
    if not isinstance(model, Supervised):
        raise SteadfitError("remember_inputs takes a fitted formula or cascade.")
    table = open_table(X)
    sample = table.sample(SAMPLE_ROWS)
    frame = model.select_inputs(sample if table.named else sample.to_numpy())
    detector = model.novelty_detector
    ranges = detector.by_column if isinstance(detector, DensityDetector) else detector
    model._learn_inputs(ranges, frame)
    return model
