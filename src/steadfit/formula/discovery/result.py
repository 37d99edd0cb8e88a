"""The result of a search for a formula, and how it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import pandas as pd

from steadfit.core.files import PathLike
from steadfit.core.findings import Finding
from steadfit.core.summary import Cell, Facts, Grid, Section, Summary
from steadfit.core.text import counted, number
from steadfit.formula.discovery.candidates import Candidate
from steadfit.formula.discovery.verdicts import Disagreement
from steadfit.formula.estimators import FormulaRegressor

# The keys under which a candidate's fields are stored, in the order of those fields.
_CANDIDATE_KEYS = ("right", "params", "spelling", "law", "meanings", "n_peaks", "cost", "score")
_LONGEST_SHOWN = 54  # The characters of a formula that fit on a line beside its figures.


class RankedFormula(NamedTuple):
    """One line of the ranking. Its verdict is "best", "as good" or "worse"."""

    candidate: Candidate
    formula: str
    rmse: float
    bic: float
    verdict: str


@dataclass(frozen=True)
class Ranking:
    """The ranked formulas of a search, with the columns' ranges and how many were tried."""

    target: str
    #: The least and greatest value of each column that was searched.
    ranges: Mapping[str, tuple[float, float]]
    entries: Sequence[RankedFormula]
    disagreement: Disagreement | None
    n_tried: int
    finished: bool


Standings, Placing = Ranking, RankedFormula  # Pickles of version 0.1 use these names.


@dataclass(frozen=True, repr=False)
class Discovery:
    """What `discover` found. Printing it shows the summary.

    Attributes
    ----------
    best : FormulaRegressor
        The first formula, fitted to all rows. Its standard errors ignore that it was selected.
    findings_ : list of Finding
        The warnings and notes from the search and from the fit of `best`.
    """

    best: FormulaRegressor
    findings_: list[Finding]
    fitted: Ranking

    @property
    def model(self) -> FormulaRegressor:
        """Return the best formula's fit. It is `best`, under the name that comparisons use."""
        return self.best

    @property
    def n_peaks(self) -> int | None:
        """Return the number of peaks in the best formula, or None without `peaks=`."""
        return self.fitted.entries[0].candidate.n_peaks

    @property
    def table(self) -> pd.DataFrame:
        """Return a row for each formula, best first: its name, size, error, score and values."""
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
        first = found.entries[0]
        data = {
            "model": "discovery",
            "target": found.target,
            "columns": list(found.ranges),
            "n_tried": found.n_tried,
            "finished": found.finished,
            "n_peaks": self.n_peaks,
            "formula": first.formula,
            "meanings": first.candidate.meanings,
            "formulas": rows,
            "measure_next": found.disagreement and found.disagreement._asdict(),
            "best": fit,
        }
        best = {"Formula": first.formula, "Name": first.candidate.law}
        sections: list[Section] = [
            self._grid(rows),
            Facts("Best", {label: text for label, text in best.items() if text}, workings=True),
            Facts("What the parameters mean", first.candidate.meanings),
            *fit.sections,
        ]
        shown = [one for one in sections if not isinstance(one, Facts) or one.items]
        return Summary(f"Formulas for {found.target}", self.findings_, data, shown, self._answer())

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """Return plain data, so that a pickle does not depend on the names of inner classes."""
        found = self.fitted
        return {
            "best": self.best,
            "findings": [finding.to_state() for finding in self.findings_],
            "target": found.target,
            "ranges": dict(found.ranges),
            "placings": [
                (dict(zip(_CANDIDATE_KEYS, astuple(one), strict=True)), *rest)
                for one, *rest in found.entries
            ],
            "parting": found.disagreement and tuple(found.disagreement),
            "n_tried": found.n_tried,
            "finished": found.finished,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "fitted" in state:  # Version 0.1 pickled the objects, whose fields had the same keys.
            state = state | vars(state["fitted"])
            state["placings"] = [(vars(one), *rest) for one, *rest in state["placings"]]
            state["findings"] = [finding.to_state() for finding in state["findings_"]]
        formulas = [
            RankedFormula(Candidate(*(one[key] for key in _CANDIDATE_KEYS)), *rest)
            for one, *rest in state["placings"]
        ]
        place = state["parting"] and Disagreement(*state["parting"])
        counts = state["n_tried"], state["finished"]
        ranking = Ranking(state["target"], state["ranges"], formulas, place, *counts)
        findings = list(map(Finding.from_state, state["findings"]))
        vars(self).update(best=state["best"], findings_=findings, fitted=ranking)

    def _answer(self) -> str:
        (best, formula, rmse, *_), *others = self.fitted.entries
        error = f"is off by about {number(rmse, 2)} on these rows."
        if not best.complexity:
            return f"No formula for {self.fitted.target} beats a constant, which {error}"
        if best.n_peaks is not None:
            formula = f"{self.fitted.target} = {best.law}"
        elif best.law:
            formula += f" ({best.law})"
        rivals = sum(one.verdict == "as good" for one in others)
        doubt = f" The data cannot tell it from {counted(rivals, 'other')}." if rivals else ""
        return f"The best formula is {formula}, which {error}{doubt}"

    def _rows(self) -> list[dict[str, Any]]:
        least = self.fitted.entries[0].candidate.score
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
            for one, formula, rmse, bic, verdict in self.fitted.entries
        ]

    def _grid(self, rows: list[dict[str, Any]]) -> Grid:
        cells: list[list[Cell]] = [
            [rank, _label(one), len(one.params), rmse, round(rows[rank - 1]["score"], 1), verdict]
            for rank, (one, _, rmse, _, verdict) in enumerate(self.fitted.entries, 1)
        ]
        title = f"The best of {counted(self.fitted.n_tried, 'formula')}. A lower score is better"
        columns = ["", f"{self.fitted.target} =", "parameters", "RMSE", "score", "verdict"]
        return Grid(title, columns, cells)


def _label(one: Candidate) -> str:
    """Return a formula with its name if there is room, or the name alone for a sum of peaks."""
    named = f"{one.right}  ({one.law})" if one.law and one.complexity else one.right
    if one.n_peaks is not None:
        return one.law
    if len(one.right) > _LONGEST_SHOWN:
        return one.law or f"{one.right[: _LONGEST_SHOWN - 3]}..."
    return named if len(named) <= _LONGEST_SHOWN else one.right
