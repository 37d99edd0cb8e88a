"""Which plots and tables a model's report has."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import as_frame, has_names
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import quietly
from steadfit.core.model import Model
from steadfit.core.summary import Section, Summary
from steadfit.report.drawing import Plot, prefix_titles
from steadfit.report.style import plot_style

# For each kind of summary: the page's heading, and the module and function that draw its plots.
_KINDS = {
    "formula": ("Formula fit", "formula", "formula_plots"),
    "groups": ("Formula fit by group", "formula", "formula_plots"),
    "discovery": ("Search for a formula", "selection", "discovery_plots"),
    "cascade": ("Cascade", "cascade", "cascade_plots"),
    "classifier": ("Cascade of classes", "cascade", "classifier_plots"),
    "mixture": ("Clusters", "mixture", "mixture_plots"),
    "clusters": ("Clusters", "clusters", "cluster_plots"),
    "comparison": ("Comparison of models", "selection", "candidates_plot"),
}
_RECOMMENDED = "Recommended model"


@dataclass(frozen=True)
class ReportContents:
    """What a report is about: a fitted model or a comparison, with its rows if they are at hand."""

    model: Any
    summary: Summary
    table: pd.DataFrame | None
    y: np.ndarray | None

    @classmethod
    def of(cls, model: Any, table: Any, y: Any, summary: Summary | None = None) -> "ReportContents":
        fitted = model if isinstance(model, Model) else getattr(model, "model", None)
        if not isinstance(fitted, Model) or not fitted.__sklearn_is_fitted__():
            raise SteadfitError(
                "A report needs a Steadfit model that has been fitted, or the result of compare."
            )
        frame = None
        if table is not None:
            frame = as_frame(table) if has_names(table) else fitted.select_inputs(table)
        contents = cls(model, model.summary() if summary is None else summary, frame, None)
        if frame is None:
            return contents
        # A formula's plots read the target from the table, so as to keep its censored readings.
        if y is None and not contents.is_formula and "target" in contents.summary:
            y = frame.get(contents.summary["target"])
        if y is not None:
            column = as_column(y, len(frame), "y")
            y = np.asarray(column) if hasattr(fitted, "classes_") else numbers(column)
        return replace(contents, y=y)

    @property
    def kind(self) -> str:
        return str(self.summary["model"])

    @property
    def is_formula(self) -> bool:
        return self.kind in ("formula", "groups")

    @property
    def heading(self) -> str:
        return _KINDS[self.kind][0]

    def recommended(self) -> "ReportContents":
        """Return the report of the model that a comparison recommends."""
        return replace(self, model=self.model.model, summary=self.model.model.summary())

    def plots(self) -> list[Plot]:
        # Each kind is imported when it is needed, so that one model never loads another.
        _, module, name = _KINDS[self.kind]
        draw = getattr(import_module(f"steadfit.report.plots.{module}"), name)
        # Plots predict at the edge of the data, which must not raise extrapolation warnings.
        with plot_style(), quietly():
            if self.kind != "comparison":
                return list(draw(self.model, self.table, self.y))
            return [draw(self.summary), *prefix_titles(_RECOMMENDED, self.recommended().plots())]

    def sections(self) -> list[Section]:
        """Return report-only tables: the least certain rows, or a recommended model's summary."""
        if self.kind in ("mixture", "clusters") and self.table is not None:
            from steadfit.report.plots.mixture import least_certain_rows

            return list(least_certain_rows(self.model, self.table))
        if self.kind == "comparison":
            return prefix_titles(_RECOMMENDED, self.recommended().summary.sections)
        return []
