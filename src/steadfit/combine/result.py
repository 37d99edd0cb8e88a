"""The result of a comparison, and how it is shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadfit.combine.verdicts import Score, simplest
from steadfit.core.files import PathLike
from steadfit.core.findings import Finding
from steadfit.core.model import Regressor, Supervised
from steadfit.core.summary import Cell, Estimate, Facts, Grid, Summary

_LONGEST_NAME = 38


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Printing it shows the summary.

    Attributes
    ----------
    findings_ : list of Finding
        Those of the table, of the recommended model, and of any candidate that failed.
    """

    _scores: Sequence[Score]
    _target: str
    _n_rows: int
    #: How the folds were made, or None where AICc decided.
    _validation: str | None
    findings_: list[Finding]

    @property
    def recommended(self) -> str:
        """The name of the simplest candidate that is not clearly worse than the best."""
        return simplest(self._scores).candidate.name

    @property
    def model(self) -> Supervised:
        """The recommended model, fitted to all rows."""
        return self.models[self.recommended]

    @property
    def models(self) -> dict[str, Supervised]:
        """Every candidate that could be fitted, by name."""
        return {score.candidate.name: score.candidate.model for score in self._scores}

    @property
    def table(self) -> pd.DataFrame:
        """One row a candidate, with its error, AICc, time and verdict."""
        return pd.DataFrame(map(self._row, self._scores))

    def save(self, path: PathLike) -> None:
        """Save the recommended model.

        Parameters
        ----------
        path : str or Path
            The file to write, which `steadfit.load` opens.
        """
        self.model.save(path)

    def summary(self) -> Summary:
        """Describe the comparison.

        Returns
        -------
        Summary
            The candidates and the recommendation, as plain data that prints well.
        """
        rows = [self._row(score) for score in self._scores]
        data = {
            "model": "comparison",
            "target": self._target,
            "n_rows": self._n_rows,
            "decided_by": "folds" if self._validation else "aicc",
            "validation": self._validation,
            "recommended": self.recommended,
            "candidates": rows,
        }
        verdict = f"{self.recommended}, the simplest that is not clearly worse than the best"
        sections: list[Facts | Grid] = [self._grid(rows), Facts("", {"Recommended": verdict})]
        return Summary(f"Models for {self._target}", self.findings_, data, sections)

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _row(self, score: Score) -> dict[str, Any]:
        one = score.candidate
        verdict = "worse" if score.clearly_worse else "as good"
        error, quality = (
            ("rmse", "r2") if isinstance(one.model, Regressor) else ("log_loss", "accuracy")
        )
        return {
            "name": one.name,
            "kind": one.kind.name,
            error: score.error,
            f"{error}_stderr": score.stderr,
            quality: score.quality,
            "aicc": score.aicc,
            "n_parameters": one.n_parameters,
            "seconds": one.seconds,
            "verdict": "recommended" if one.name == self.recommended else verdict,
        }

    def _grid(self, rows: list[dict[str, Any]]) -> Grid:
        columns: dict[str, list[Cell]] = {"": [_shortened(row["name"]) for row in rows]}
        if "log_loss" in rows[0]:
            columns["log loss"] = [Estimate(r["log_loss"], r["log_loss_stderr"]) for r in rows]
            columns["accuracy"] = [f"{row['accuracy']:.1%}" for row in rows]
        else:
            if self._validation:
                columns["RMSE"] = [Estimate(row["rmse"], row["rmse_stderr"]) for row in rows]
                columns["R²"] = [round(row["r2"], 4) for row in rows]
            columns["AICc"] = [None if math.isnan(r["aicc"]) else round(r["aicc"], 1) for r in rows]
        columns["seconds"] = [round(row["seconds"], 2) for row in rows]
        columns["verdict"] = [row["verdict"] for row in rows]
        title = f"Held-out error ({self._validation})" if self._validation else "Lower is better"
        return Grid(title, list(columns), list(zip(*columns.values(), strict=True)), len(rows))


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
