"""The models that a comparison tries, each fitted to all rows and to the same folds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from steadfit.cascade import CascadeClassifier, CascadeRegressor
from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.model import Supervised
from steadfit.core.text import quoted
from steadfit.formula import FormulaRegressor
from steadfit.formula.language.equation import written_equation


class Kind(IntEnum):
    """In order of complexity. Formulas and the linear model rank by their parameters."""

    mean = 0
    formula = 1
    linear = 2
    cascade = 3
    combined = 4


@dataclass(frozen=True)
class Candidate:
    name: str
    kind: Kind
    model: Supervised
    #: None for trees.
    n_parameters: int | None
    #: Each row's prediction by the model of all rows (None for trees), and by its fold's model.
    fitted: np.ndarray | None
    held_out: np.ndarray
    #: The rows that have every cell that the model needs.
    predictable: np.ndarray
    seconds: float


Contestant = Candidate  # A comparison that version 0.1 pickled names the class so.


@dataclass(frozen=True)
class SharedFolds:
    """The rows on which every candidate is judged. There are no folds if they are too few."""

    inputs: pd.DataFrame
    y: pd.Series
    folds: Sequence[tuple[np.ndarray, np.ndarray]]

    def formula(self, name: str, kind: Kind, model: FormulaRegressor) -> Candidate:
        started = time.perf_counter()
        model.fit(self.inputs, self.y)
        held_out = np.full(len(self.y), np.nan)
        for train, test in self.folds:
            # The search has found the valley, so each fold need only walk down it.
            refit = clone(model).set_params(start=model.params_)
            refit.fit(self.inputs.iloc[train], self.y.iloc[train])
            held_out[test] = refit.predict(self.inputs.iloc[test])
        predictable = self.inputs[model.used_columns].notna().all(axis=1).to_numpy()
        if not all(np.isfinite(held_out[test][predictable[test]]).all() for _, test in self.folds):
            raise SteadfitError("It has no finite prediction for some held-out rows.")
        fitted, seconds = model.predict(self.inputs), time.perf_counter() - started
        return Candidate(
            name, kind, model, len(model.params_), fitted, held_out, predictable, seconds
        )

    def cascade(
        self, name: str, kind: Kind, model: CascadeRegressor | CascadeClassifier
    ) -> Candidate:
        """A cascade predicts each fold on its way to the final model, so it is fitted once."""
        started = time.perf_counter()
        model.fit(self.inputs, self.y)
        n_parameters = len(model.used_columns) + 1 if kind <= Kind.linear else None
        held_out = (
            model.oof_prediction_ if isinstance(model, CascadeRegressor) else model.oof_proba_
        )
        seconds = time.perf_counter() - started
        return Candidate(
            name, kind, model, n_parameters, None, held_out, np.full(len(self.y), True), seconds
        )


def formula_base(
    text: str | None, table: pd.DataFrame, target: str | None, **settings: Any
) -> tuple[str, FormulaRegressor | None, tuple[str, ...]]:
    """Return a cascade's target, the formula `text` as its base, and the columns that it reads.

    The target may be left to the formula's left side. Of the cascade's `settings`, the base takes
    only the seed.
    """
    if target is not None:
        target = find_column(target, table, setting("y"))
    if text is None:
        if target is None:
            raise SteadfitError("Name the column to predict with " + setting("y") + ".")
        return target, None, ()
    equation = written_equation(text, table, target)
    if target not in (None, equation.target) and equation.target in table:
        raise SteadfitError(
            setting("base")
            + f" predicts {quoted(equation.target)}, but "
            + setting("y")
            + f" is {quoted(target)}. Make them agree, or leave out "
            + setting("y")
            + ".",
            columns=[equation.target, str(target)],
        )
    # The folds already share the cores.
    base = FormulaRegressor(text, random_state=settings.get("random_state", 0), n_jobs=1)
    return target or equation.target, base, equation.columns
