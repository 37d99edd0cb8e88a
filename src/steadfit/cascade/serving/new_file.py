"""A whole file of new rows beside the training rows: its columns, and its target if it has one."""

from typing import Any, cast

import numpy as np
import pandas as pd

from steadfit.cascade.data.classes import codes_among, is_labelled
from steadfit.cascade.data.encoding import DateColumn
from steadfit.cascade.evaluation.summary import score_grid
from steadfit.cascade.objectives.regression import SquaredObjective
from steadfit.cascade.serving.new_rows import column_notes, column_warnings
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.training.conformal import ConformalSets
from steadfit.core.data.cells import numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.summary import Facts, Section, Summary
from steadfit.core.text import counted, listed, matched_names

# A shift of these shares of the rows gets a note or a warning. One district's houses get a note.
_SOME_SHIFT, _SHIFT = 0.1, 0.4
_NAMED_SHIFT = 0.1
# Coverage may fall this far below its level, and this many standard errors more.
_SHORTFALL, _COVERAGE_Z = 0.05, 3.0
_MOST_SCORED = 1_000_000


class FileCheck:
    """Compares a file, a part at a time, with the rows that a fitted cascade was trained on."""

    def __init__(self, model: Any, level: float | None) -> None:
        self._fit: FittedCascade = model.fitted
        self._record, self._level = model.summary(), level or model.default_level
        dates = [c.name for c in self._fit.encoding.columns if isinstance(c, DateColumn)]
        times = {*dates, self._record["time"]}  # New rows are meant to be later.
        self._profiles = [p for p in self._fit.profiles if p.name not in times]
        self._counts = [np.zeros_like(profile.counts) for profile in self._profiles]
        self._findings: dict[Finding, None] = {}
        #: For each scored row: whether it was covered, its target, and the prediction.
        self._scored: list[np.ndarray] = []

    def add(self, part: pd.DataFrame, inputs: pd.DataFrame, results: pd.DataFrame) -> None:
        """Count one part of the file, given the `inputs` that the model used and its `results`."""
        encoding, importance = self._fit.encoding, self._record["importance"]
        found = [*column_warnings(encoding, importance, inputs), *column_notes(encoding, inputs)]
        columns = {column.name: column for column in encoding.columns}
        for profile, counts in zip(self._profiles, self._counts, strict=True):
            cells = columns[profile.name].encode(inputs[profile.name])[0]
            counts += profile.histogram(cells.astype(np.float32))
        target = matched_names([self._record["target"], *inputs], part.columns)
        if (name := target.get(self._record["target"])) and self._n_scored < _MOST_SCORED:
            try:
                self._scored.append(self._score_rows(part[name], results))
            except SteadfitError as error:  # The target is not needed to predict.
                message = "Not every row was scored. " + error.message
                found.append(note("target_not_scored", message, columns=[name], cell=error.cell))
        self._findings |= dict.fromkeys(found)

    @property
    def _n_scored(self) -> int:
        return sum(map(len, self._scored))

    def _score_rows(self, target: pd.Series, results: pd.DataFrame) -> np.ndarray:
        """Return whether each row with a target was covered, that target, and the prediction."""
        if classes := self._record.get("classes"):
            codes = codes_among(target, np.array(classes, dtype=object))
            probabilities = results[[f"p({name})" for name in classes]].to_numpy()
            least = cast(ConformalSets, self._fit.intervals).threshold(self._level)
            covered = (codes >= 0) & (probabilities[range(len(codes)), codes] >= least)
            return np.column_stack([covered, codes, probabilities])[is_labelled(target)]
        actual = numbers(target)
        covered = (results["lower"].to_numpy() <= actual) & (actual <= results["upper"].to_numpy())
        allowed = cast(SquaredObjective, self._fit.objective).domain[1](actual)
        return np.column_stack([covered, actual, results["prediction"]])[
            allowed & results["prediction"].notna().to_numpy()
        ]

    def added_to(self, summary: Summary) -> Summary:
        """Return the summary with the findings, the shift and the scores of all the parts."""
        summary = summary.extended(self._findings)
        if self._profiles and self._counts[0].any():
            summary = self._with_covariate_shift(summary)
        return self._with_scores(summary) if self._n_scored else summary

    def _with_covariate_shift(self, summary: Summary) -> Summary:
        """Add how far the columns' distributions have moved, weighted by their importance."""
        shifts = {p.name: p.shift(c) for p, c in zip(self._profiles, self._counts, strict=True)}
        parts = {c: shift * (self._record["importance"][c] or 0) for c, shift in shifts.items()}
        total, findings = sum(parts.values()), []
        ranked = sorted(parts, key=parts.__getitem__, reverse=True)
        named = [name for name in ranked if parts[name] >= _NAMED_SHIFT * total]
        cause = f"The values of {listed(named, most=3)} are spread otherwise than in training"
        cause += f" (a shift of {total:.0%})"
        if total >= _SHIFT:
            advice = "Check their units and meaning, or fit again on rows like these."
            message = f"{cause}, so the score may not hold. {advice}"
            findings = [warning("columns_shifted", message, columns=named)]
        elif total >= _SOME_SHIFT:
            advice = "That is to be expected if these rows were chosen by them."
            findings = [note("some_shift", f"{cause}. {advice}", columns=named)]
        facts = Facts("", {"Shift from the training rows": f"{total:.0%}"})
        return summary.extended(findings, {"shift": total, "shift_by_column": shifts}, [facts])

    def _with_scores(self, summary: Summary) -> Summary:
        """Add the error on the rows that have a target, and how often they were covered."""
        table, level, of_classes = np.vstack(self._scored), self._level, "classes" in self._record
        coverage, n = float(table[:, 0].mean()), len(table)
        what = f"{100 * level:g}% {'sets' if of_classes else 'intervals'}"
        data: dict[str, Any] = {"n_scored": n, "coverage": coverage}
        sections: list[Section] = [Facts("", {f"Covered by the {what}": f"{coverage:.1%}"})]
        known = table[table[:, 1] >= 0] if of_classes else table  # A new class has no probability.
        if len(known):
            predicted = known[:, 2:] if of_classes else known[:, 2]
            data["scores"] = self._fit.objective.scores(known[:, 1], predicted, None)
            models = {"these rows": data["scores"], "held out in training": self._record["scores"]}
            sections.insert(0, score_grid(f"Error on {counted(len(known), 'row')}", models))
        if coverage >= level - _SHORTFALL - _COVERAGE_Z * np.sqrt(level * (1 - level) / n):
            return summary.extended([], data, sections)
        message = (
            f"The {what} hold the target in only {coverage:.0%} of {counted(n, 'row')}, so the "
            "model does not suit these rows. Fit again on rows like them."
        )
        return summary.extended([warning("low_coverage", message)], data, sections)
