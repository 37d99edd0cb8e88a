"""A comparison for a target of classes: their shares, logistic regression and a cascade."""

from dataclasses import replace

import pandas as pd
from sklearn.base import clone

from steadfit.cascade import CascadeClassifier
from steadfit.cascade.data.dataset import Dataset, independent_units
from steadfit.cascade.data.folds import held_out_rows
from steadfit.combine.candidates import Kind, SharedFolds
from steadfit.combine.verdicts import Score, score_classes
from steadfit.core.findings import quietly


def class_scores(data: Dataset, cascade: CascadeClassifier) -> list[Score]:
    assert data.classes is not None
    y = pd.Series(data.classes[data.y.astype(int)], data.frame.index, name=data.target)
    shared, cascade = SharedFolds(data.frame, y, data.folds), cascade.set_params(cv=data.folds)
    # With every column blanked, the classes' shares are all that a model can learn.
    blank = replace(shared, inputs=pd.DataFrame(0.0, data.frame.index, data.frame.columns))
    with quietly():
        shares = blank.cascade("class shares", Kind.mean, CascadeClassifier(cv=data.folds))
        linear = shared.cascade("linear", Kind.linear, clone(cascade).set_params(recipe="linear"))
        candidates = [shares, linear, shared.cascade("cascade", Kind.cascade, cascade)]
    shares.model.findings_ = [f for f in shares.model.findings_ if f.code != "constant_column"]
    rows, units = held_out_rows(data.folds), independent_units(data)
    return score_classes(candidates, data.y, rows, units, cascade.random_state)
