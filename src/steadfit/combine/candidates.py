"""The models that a comparison tries, each fitted to all rows and to the same folds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from steadfit.cascade.data.folds import Fold
from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import find_column
from steadfit.core.data.dependence import WholeTable
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.model import Supervised
from steadfit.core.text import quoted
from steadfit.formula import FormulaRegressor
from steadfit.formula.language.equation import parse_equation


class Kind(IntEnum):
    """Orders candidates by complexity. Formulas and the linear model rank by their parameters."""

    mean = 0
    formula = 1
    linear = 2
    cascade = 3
    combined = 4


@dataclass(frozen=True)
class Candidate:
    """Holds a model that was fitted to all rows, with its out-of-fold predictions."""

    name: str
    kind: Kind
    model: Supervised
    #: This is None for trees, whose parameters cannot be counted.
    n_parameters: int | None
    #: A formula's prediction of each row by its fit to all rows, from which its AICc is computed.
    in_sample: np.ndarray | None
    out_of_fold: np.ndarray
    #: Whether each row has every cell that the model needs.
    predictable: np.ndarray
    seconds: float


Contestant = Candidate  # A comparison that version 0.1 pickled names the class so.


def fit_candidate(
    name: str,
    kind: Kind,
    model: Any,
    table: WholeTable,
    y: pd.Series,
    folds: Sequence[Fold],
    chosen: str | None = None,
) -> Candidate:
    """Fit a model to all rows, and get its out-of-fold predictions by cross-validation.

    A formula is refitted on each of the `folds`, and a cascade takes them as its `cv`. A fold holds
    out readings and not rows, since a row may also give a dose, an input or the initial time.

    If the folds were `chosen` from the table, as those words describe, a cascade is left to choose
    them again, so that it also has a model for known subjects and for dates within the span.
    """
    started, (inputs, positions) = time.perf_counter(), table

    def readings(rows: np.ndarray | slice) -> pd.Series:
        values = table.spread(numbers(y), rows)
        return pd.Series(values, inputs.index, name=y.name)

    n_parameters, in_sample, predictable = None, None, np.full(len(y), True)
    if isinstance(model, FormulaRegressor):
        model.fit(inputs, readings(slice(None)))
        n_parameters, in_sample = len(model.params_), model.predict(inputs)[positions]
        filled = model.fitted.spec.fill_inputs(inputs, np.zeros(len(inputs), np.intp))
        predictable = filled[model.used_columns].notna().all(axis=1).to_numpy()[positions]
        out_of_fold = np.full(len(y), np.nan)
        for train, test in folds:
            # The global search has found the minimum, so each fold need only refine it.
            refit = clone(model).set_params(start=model.params_).fit(inputs, readings(train))
            out_of_fold[test] = refit.predict(inputs)[positions[test]]
        if not all(np.isfinite(out_of_fold[test][predictable[test]]).all() for _, test in folds):
            raise SteadfitError("It has no finite prediction for some held-out rows.")
    else:  # A cascade predicts each fold on its way to the final model.
        target = y if is_classifier(model) else readings(slice(None))
        if not chosen or model.fit(inputs, target).summary()["validation"] != chosen:
            # Plain pairs, so that a pickle of the cascade names no inner class for its folds.
            model.set_params(cv=[(positions[train], positions[test]) for train, test in folds])
            model.fit(inputs, target)
        held_out = model.oof_proba_ if is_classifier(model) else model.oof_prediction_
        out_of_fold = held_out[positions]
        n_parameters = len(model.used_columns) + 1 if kind <= Kind.linear else None
    seconds = time.perf_counter() - started
    return Candidate(name, kind, model, n_parameters, in_sample, out_of_fold, predictable, seconds)


def formula_base(
    text: str, table: pd.DataFrame, target: str | None, random_state: Any = 0
) -> tuple[str, FormulaRegressor, tuple[str, ...]]:
    """Return a cascade's target, the formula `text` as its base model, and the formula's columns.

    If `target` is None, it is the left side of the formula.
    """
    if target is not None:
        target = find_column(target, table, setting("y"))
    equation = parse_equation(text, table, target)
    if target not in (None, equation.target) and equation.target in table:
        clash = setting("base") + f" predicts {quoted(equation.target)}, but " + setting("y")
        clash += f" is {quoted(target)}. Make them agree, or leave out " + setting("y") + "."
        raise SteadfitError(clash, columns=[equation.target, str(target)])
    # The folds already share the cores.
    base = FormulaRegressor(text, random_state=random_state, n_jobs=1)
    return target or equation.target, base, equation.columns
