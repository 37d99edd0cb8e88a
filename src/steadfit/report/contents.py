"""Which plots and tables a model's report has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.text import Text

from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import as_frame, has_names
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import quietly
from steadfit.core.model import Model
from steadfit.core.summary import Section, Summary
from steadfit.report.drawing import Plot
from steadfit.report.style import styled

# For each kind of summary, the module and the function that draw its plots.
_PLOTS = {
    "formula": ("formula", "formula_plots"),
    "groups": ("groups", "group_plots"),
    "discovery": ("discovery", "discovery_plots"),
    "cascade": ("cascade", "cascade_plots"),
    "classifier": ("classifier", "classifier_plots"),
    "mixture": ("mixture", "mixture_plots"),
    "clusters": ("clusters", "cluster_plots"),
}


@dataclass(frozen=True)
class Subject:
    """A fitted model or a comparison, and the rows that it was fitted to if they are at hand."""

    model: Any
    summary: Summary
    table: pd.DataFrame | None
    y: np.ndarray | None

    @classmethod
    def of(cls, model: Any, table: Any, y: Any, summary: Summary | None = None) -> "Subject":
        fitted = model if isinstance(model, Model) else getattr(model, "model", None)
        if not isinstance(fitted, Model) or not fitted.__sklearn_is_fitted__():
            raise SteadfitError(
                "A report needs a Steadfit model that has been fitted, or the result of compare."
            )
        frame = None
        if table is not None:
            frame = as_frame(table) if has_names(table) else fitted.select_inputs(table)
        if frame is not None and y is not None:
            y = _target_values(fitted, as_column(y, len(frame), "y"))
        return cls(model, model.summary() if summary is None else summary, frame, y)

    @property
    def kind(self) -> str:
        return str(self.summary["model"])

    def recommended(self) -> "Subject":
        """The model that a comparison recommends."""
        y, target = self.y, self.summary["target"]
        if y is None and self.table is not None and target in self.table.columns:
            y = _target_values(self.model.model, self.table[target])
        return Subject(self.model.model, self.model.model.summary(), self.table, y)

    def plots(self) -> list[Plot]:
        # A plot asks for predictions at the edge of the data, which must not be warned of.
        with styled(), quietly():
            plots = list(self._plots())
        for plot in plots:
            for text in plot.figure.findobj(Text):
                text.set_parse_math(False)
        return plots

    def sections(self) -> list[Section]:
        """The tables that only a report has."""
        if self.kind in ("mixture", "clusters") and self.table is not None:
            from steadfit.report.plots.mixture import least_certain_rows

            return list(least_certain_rows(self.model, self.table))
        if self.kind == "comparison":
            sections = self.recommended().summary.sections
            return [replace(section, title=_of_recommended(section.title)) for section in sections]
        return []

    def _plots(self) -> Iterator[Plot]:
        if self.kind != "comparison":
            # Each kind is imported when it is needed, so that one model never loads another.
            module, name = _PLOTS[self.kind]
            plots = getattr(import_module(f"steadfit.report.plots.{module}"), name)
            yield from plots(self.model, self.table, self.y)
            return
        from steadfit.report.plots.comparison import candidates_plot

        yield candidates_plot(self.summary)
        for plot in self.recommended()._plots():
            yield replace(plot, title=_of_recommended(plot.title))


def _target_values(model: Model, column: pd.Series) -> np.ndarray:
    return np.asarray(column) if hasattr(model, "classes_") else numbers(column)


def _of_recommended(title: str) -> str:
    return f"Recommended model: {title[:1].lower()}{title[1:]}".removesuffix(": ")
