"""The result of a comparison, and how it is shown."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from steadfit.cascade.evaluation.summary import error_in_words
from steadfit.combine.verdicts import Score, simplest
from steadfit.core.archive import State
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.findings import Finding, warnings_first
from steadfit.core.model import Regressor, Supervised
from steadfit.core.summary import Cell, Estimate, Grid, Summary
from steadfit.formula.comparison import summarise_fits

_LONGEST_NAME = 38


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Printing it shows the summary.

    Attributes
    ----------
    models : dict
        Every candidate that could be fitted, by name.
    findings_ : list of Finding
        Those of the table, of the recommended model, and of any candidate that failed.
    """

    models: dict[str, Supervised]
    findings_: list[Finding]
    #: The summary's data, under the keys that it shows and that a pickle stores.
    _record: dict[str, Any]

    @classmethod
    def of(
        cls,
        scores: Sequence[Score],
        target: str,
        n_rows: int,
        validation: str | None,
        findings: list[Finding],
        new_rows: str = "new rows",
    ) -> Self:
        """Return the comparison of scored candidates. `validation` is None where AICc decided."""
        recommended = simplest(scores).candidate.name
        record = {
            "model": "comparison",
            "target": target,
            "n_rows": n_rows,
            "decided_by": "folds" if validation else "aicc",
            "validation": validation,
            "new_rows": new_rows,
            "recommended": recommended,
            "candidates": [_row(score, recommended) for score in scores],
        }
        models = {score.candidate.name: score.candidate.model for score in scores}
        return cls(models, warnings_first(findings), record)

    @property
    def recommended(self) -> str:
        """The name of the simplest candidate that is not clearly worse than the best."""
        return str(self._record["recommended"])

    @property
    def model(self) -> Supervised:
        """The recommended model, fitted to all rows."""
        return self.models[self.recommended]

    @property
    def table(self) -> pd.DataFrame:
        """A table with one row a candidate, which gives its error, AICc, time and verdict."""
        return pd.DataFrame(self._record["candidates"])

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
        title = f"Models for {self._record['target']}"
        summary = Summary(title, self.findings_, self._record, _grids(self._record), self._answer())
        names = [row["name"] for row in self._record["candidates"] if row["kind"] == "formula"]
        with suppress(SteadfitError):  # There may be only one formula, or one may lack some rows.
            fits = summarise_fits([self.models[name] for name in names])
            return summary.extended(data={"fits": fits["fits"]}, sections=fits.sections)
        return summary

    def _answer(self) -> str:
        """Return the recommendation, and how good its predictions are if any rows were held out."""
        rows, target = self._record["candidates"], self._record["target"]
        ours = next(row for row in rows if row["name"] == self.recommended)
        answer = (
            f"Recommended: {ours['name']}, the simplest that is not clearly worse than the best."
        )
        if ours is rows[0] or not self._record["validation"]:
            return answer
        if "rmse" not in ours:
            return f"{answer} {self.model.summary().answer}"
        rivals = {"plain mean": rows[0]["rmse"]}
        new_rows = self._record.get("new_rows", "new rows")
        return f"{answer} {error_in_words(target, ours['rmse'], rivals, rows=new_rows)}"

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> State:
        findings = [finding.to_state() for finding in self.findings_]
        return {"models": self.models, "findings": findings, "record": self._record}

    def __setstate__(self, state: State) -> None:
        if "_scores" in state:  # Version 0.1 pickled the arguments of `of`.
            keys = ("_scores", "_target", "_n_rows", "_validation", "findings_")
            state = self.of(*(state[key] for key in keys)).__getstate__()
        findings = list(map(Finding.from_state, state["findings"]))
        vars(self).update(models=state["models"], findings_=findings, _record=state["record"])


def _row(score: Score, recommended: str) -> dict[str, Any]:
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
        "verdict": "recommended" if one.name == recommended else verdict,
    }


def _grids(record: dict[str, Any]) -> list[Grid]:
    """Return a table of the scores that decided, and a table of other figures for the workings."""
    rows, validation = record["candidates"], record["validation"]
    decisive: dict[str, list[Cell]] = {}
    others: dict[str, list[Cell]] = {"seconds": [round(row["seconds"], 2) for row in rows]}
    if "log_loss" in rows[0]:
        decisive["log loss"] = [Estimate(r["log_loss"], r["log_loss_stderr"]) for r in rows]
        decisive["accuracy"] = [f"{row['accuracy']:.1%}" for row in rows]
    else:
        aicc: list[Cell] = [None if math.isnan(r["aicc"]) else round(r["aicc"], 1) for r in rows]
        (others if validation else decisive)["AICc"] = aicc
        if validation:
            decisive["RMSE"] = [Estimate(row["rmse"], row["rmse_stderr"]) for row in rows]
            decisive["R²"] = [round(row["r2"], 4) for row in rows]
    decisive["verdict"] = [row["verdict"] for row in rows]
    names = [_shortened(row["name"]) for row in rows]

    def grid(title: str, columns: dict[str, list[Cell]], workings: bool) -> Grid:
        cells = list(zip(names, *columns.values(), strict=True))
        return Grid(title, ["", *columns], cells, len(rows), workings=workings)

    title = f"Held-out error ({validation})" if validation else "Lower is better"
    return [grid(title, decisive, False), grid("Other figures", others, True)]


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
