"""What one fit of a formula and the fits of many groups do alike."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.archive import State
from steadfit.core.data.columns import as_frame, has_names
from steadfit.formula.arguments import Inputs, read_inputs
from steadfit.formula.inference.inversion import Invertible
from steadfit.formula.specification import Solver, Specification, specify


class FormulaModel(Invertible):
    """A subclass's constructor stores these settings, which `FormulaRegressor` describes."""

    formula: str | Callable[..., Any] | None
    start: Mapping[str, float] | None
    bounds: Mapping[str, tuple[float | None, float | None]] | None
    fixed: Mapping[str, float] | None
    loss: str
    sigma: Any
    absolute_sigma: bool
    intercept: bool

    def _specified(
        self, X: Any, y: Any, sample_weight: Any, solver: Solver, sigma: Any = None
    ) -> tuple[Inputs, Specification]:
        inputs = read_inputs(
            self.formula,
            X,
            y,
            sigma=self.sigma if sigma is None else sigma,
            absolute_sigma=self.absolute_sigma,
            sample_weight=sample_weight,
            intercept=self.intercept,
        )
        spec = specify(
            inputs.equation,
            inputs.observed,
            start=self.start,
            bounds=self.bounds,
            fixed=self.fixed,
            loss=self.loss,
            noise=inputs.noise,
            solver=solver,
            signature=inputs.signature,
        )
        return inputs, spec

    def select_inputs(self, X: Any) -> pd.DataFrame:
        """The columns that the model uses, with the column of sigmas if X has it."""
        frame, sigma = super().select_inputs(X), self._spec.noise.sigma
        if isinstance(sigma, str) and has_names(X) and sigma in (whole := as_frame(X)).columns:
            return frame.assign(**{sigma: whole[sigma].array})
        return frame

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if np.ndim(self.sigma):  # One for each training row, and of no use to new rows.
            settings["sigma"] = None
        return settings
