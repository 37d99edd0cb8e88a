"""The result of a search for a formula, and how it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from steadfit.core.files import PathLike
from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Facts, Grid, Section, Summary
from steadfit.core.text import counted
from steadfit.formula.discovery.candidates import Candidate
from steadfit.formula.discovery.verdicts import Disagreement
from steadfit.formula.estimators import FormulaRegressor

_LONGEST_SHOWN = 54  # The characters of a formula that fit on a line beside its figures.


class RankedFormula(NamedTuple):
    """One line of the ranking."""

    finalist: Candidate
    formula: str
    rmse: float
    bic: float
    verdict: str


@dataclass(frozen=True)
class Ranking:
    """All that a search learned. For the packages above it."""

    target: str
    #: The least and greatest value of each column that was searched.
    ranges: Mapping[str, tuple[float, float]]
    placings: Sequence[RankedFormula]
    parting: Disagreement | None
    n_tried: int
    finished: bool


@dataclass(frozen=True, repr=False)
class Discovery:
    """What `discover` found. Printing it shows the summary.

    Attributes
    ----------
    best : FormulaRegressor
        The first formula, fitted to all rows. Its errors do not count the choice of formula.
    findings_ : list of Finding
        Those of the search, and those of `best`.
    """

    best: FormulaRegressor
    findings_: list[Finding]
    fitted: Ranking

    @property
    def model(self) -> FormulaRegressor:
        """The same as `best`, under the name that a comparison uses."""
        return self.best

    @property
    def n_peaks(self) -> int | None:
        """The number of peaks in the best formula, or None without `peaks=`."""
        return self.fitted.placings[0].finalist.n_peaks

    @property
    def table(self) -> pd.DataFrame:
        """One row a formula, best first, with its name, size, error, score, verdict and values."""
        return pd.DataFrame(self._rows())

    def save(self, path: PathLike) -> None:
        """Save the best formula's fit.

        Parameters
        ----------
        path : str or Path
            The file to write, which `steadfit.load` opens.
        """
        self.best.save(path)

    def summary(self) -> Summary:
        """Describe the search and the best formula's fit.

        Returns
        -------
        Summary
            The ranking and the best fit, as plain data that prints well.
        """
        found, rows, fit = self.fitted, self._rows(), self.best.summary()
        first = found.placings[0]
        data = {
            "model": "discovery",
            "target": found.target,
            "columns": list(found.ranges),
            "n_tried": found.n_tried,
            "finished": found.finished,
            "n_peaks": self.n_peaks,
            "formula": first.formula,
            "meanings": first.finalist.meanings,
            "formulas": rows,
            "measure_next": found.parting and found.parting._asdict(),
            "best": fit,
        }
        best = {"Formula": first.formula, "Name": first.finalist.law}
        sections: list[Section] = [
            self._grid(rows),
            Facts("Best", {label: text for label, text in best.items() if text}),
            Facts("", first.finalist.meanings),
            *fit.sections,
        ]
        shown = [one for one in sections if not isinstance(one, Facts) or one.items]
        return Summary(f"Formulas for {found.target}", self.findings_, data, shown)

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _rows(self) -> list[dict[str, Any]]:
        least = self.fitted.placings[0].finalist.score
        return [
            {
                "formula": formula,
                "name": one.law,
                "n_parameters": len(one.params),
                "rmse": rmse,
                "bic": bic,
                "score": one.score - least if one.score > least else 0.0,
                "verdict": verdict,
                "params": dict(one.params),
            }
            for one, formula, rmse, bic, verdict in self.fitted.placings
        ]

    def _grid(self, rows: list[dict[str, Any]]) -> Grid:
        cells: list[list[Cell]] = [
            [rank, _label(one), len(one.params), rmse, round(rows[rank - 1]["score"], 1), verdict]
            for rank, (one, _, rmse, _, verdict) in enumerate(self.fitted.placings, 1)
        ]
        title = f"The best of {counted(self.fitted.n_tried, 'formula')}. A lower score is better"
        columns = ["", f"{self.fitted.target} =", "parameters", "RMSE", "score", "verdict"]
        return Grid(title, columns, cells)


def _label(one: Candidate) -> str:
    """A formula, with its name if there is room. A sum of peaks goes by its name alone."""
    named = f"{one.right}  ({one.law})" if one.law and one.complexity else one.right
    if one.n_peaks is not None:
        return one.law
    if len(one.right) > _LONGEST_SHOWN:
        return one.law or f"{one.right[: _LONGEST_SHOWN - 3]}..."
    return named if len(named) <= _LONGEST_SHOWN else one.right
