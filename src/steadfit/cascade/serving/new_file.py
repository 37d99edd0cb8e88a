"""A whole file of new rows beside the training rows: its columns, and its target if it has one."""

from typing import Any, cast

import numpy as np
import pandas as pd

from steadfit.cascade.data.classes import codes_among, is_labelled
from steadfit.cascade.data.encoding import DateColumn
from steadfit.cascade.evaluation.summary import score_grid
from steadfit.cascade.objectives.conformal import ConformalSets
from steadfit.cascade.objectives.regression import SquaredObjective
from steadfit.cascade.serving.new_rows import column_notes, column_warnings
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.core.data.cells import numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.summary import Facts, Section, Summary
from steadfit.core.text import counted, listed, matched_names

# Of the rows, weighted by importance. One district's houses alone make a note, but no warning.
_SOME_SHIFT, _SHIFT = 0.1, 0.4
_NAMED_SHIFT = 0.1
# Coverage may fall this far below its level, and this many standard errors more.
_SHORTFALL, _COVERAGE_Z = 0.05, 3.0
_MOST_SCORED = 1_000_000


class FileCheck:
    """Compares a file, a part at a time, with the rows that a fitted cascade was trained on."""

    def __init__(self, model: Any, level: float | None) -> None:
        fit: FittedCascade = model.fitted
        record = model.summary()
        self._fit, self._record, self._level = fit, record, level or model.default_level
        # New rows are meant to be later.
        times = [c.name for c in fit.encoding.columns if isinstance(c, DateColumn)]
        self._profiles = [p for p in fit.profiles if p.name not in (*times, record["time"])]
        self._counts = [np.zeros_like(profile.counts) for profile in self._profiles]
        self._findings: dict[Finding, None] = {}
        #: For each scored row: whether it was covered, its target, and the prediction.
        self._scored: list[np.ndarray] = []

    def add(self, part: pd.DataFrame, inputs: pd.DataFrame, results: pd.DataFrame) -> None:
        """`inputs` are the part's columns that the model uses, and `results` its predictions."""
        encoding, importance = self._fit.encoding, self._record["importance"]
        found = column_warnings(encoding, importance, inputs) + column_notes(encoding, inputs)
        columns = {column.name: column for column in encoding.columns}
        for profile, counts in zip(self._profiles, self._counts, strict=True):
            cells = columns[profile.name].encode(inputs[profile.name])[0]
            counts += profile.histogram(cells.astype(np.float32))
        target = matched_names([self._record["target"], *inputs], part.columns)
        if (name := target.get(self._record["target"])) and self._n_scored < _MOST_SCORED:
            try:
                self._scored.append(self._score_rows(part[name], results))
            except SteadfitError as error:  # The target is not needed to predict.
                found.append(note("target_not_scored", f"Not every row was scored. {error}"))
        self._findings |= dict.fromkeys(found)

    @property
    def _n_scored(self) -> int:
        return sum(map(len, self._scored))

    def _score_rows(self, target: pd.Series, results: pd.DataFrame) -> np.ndarray:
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
        summary = summary.extended(self._findings)
        if self._profiles and self._counts[0].any():
            summary = summary.extended(*self._shift())
        return summary.extended(*self._score()) if self._n_scored else summary

    def _shift(self) -> tuple[list[Finding], dict[str, Any], list[Section]]:
        shifts = {p.name: p.shift(c) for p, c in zip(self._profiles, self._counts, strict=True)}
        parts = {
            name: own * (self._record["importance"][name] or 0) for name, own in shifts.items()
        }
        total = sum(parts.values())
        ranked = sorted(parts, key=parts.__getitem__, reverse=True)
        cause = (
            "The values of "
            f"{listed([name for name in ranked if parts[name] >= _NAMED_SHIFT * total], most=3)} "
            f"are spread otherwise than in training (a shift of {total:.0%})"
        )
        findings = []
        if total >= _SHIFT:
            advice = "Check their units and meaning, or fit again on rows like these."
            findings = [warning("columns_shifted", f"{cause}, so the score may not hold. {advice}")]
        elif total >= _SOME_SHIFT:
            advice = "That is to be expected if these rows were chosen by them."
            findings = [note("some_shift", f"{cause}. {advice}")]
        facts = Facts("", {"Shift from the training rows": f"{total:.0%}"})
        return findings, {"shift": total, "shift_by_column": shifts}, [facts]

    def _score(self) -> tuple[list[Finding], dict[str, Any], list[Section]]:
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
            return [], data, sections
        message = (
            f"The {what} hold the target in only {coverage:.0%} of {counted(n, 'row')}, so the "
            "model does not suit these rows. Fit again on rows like them."
        )
        return [warning("low_coverage", message)], data, sections
