"""Applying a fitted model to a table's parts, with one summary of all of them at the end."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.threads import thread_count
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import MAX_LISTED_ROWS, SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.model import Supervised
from steadfit.core.novelty import reason_counts, unfamiliar_findings
from steadfit.core.settings import ModelSettings
from steadfit.core.settings.fields import SettingTexts, parse_settings
from steadfit.core.summary import Facts, Summary
from steadfit.core.text import counted, number
from steadfit.workflow.read import Data
from steadfit.workflow.select import select_columns
from steadfit.workflow.settings import Outputs
from steadfit.workflow.tasks import Applying
from steadfit.workflow.write import add_reading_account

_REASONS = 3


class Prediction:
    """Applies a model to each part of a table, and keeps counts for one summary of all parts."""

    def __init__(self, model: Any, data: Data, texts: SettingTexts) -> None:
        self._model, self._asked = model, Applying.parse(texts)
        self._data = data.for_model(model.row_dependence)
        self._columns = list(select_columns(data.table, texts).head.columns)
        self._level = parse_settings(Outputs.only("level"), texts, None)
        self._n_rows, self._reasons, self._check = 0, Counter[str](), None
        self._flags: list[pd.Series] = []  # The first rows with each flag of an inversion.
        if "n_jobs" in texts:
            model.n_jobs = thread_count(ModelSettings.parse(texts).n_jobs)
        if self._asked.inverse and not hasattr(model, "invert_table"):
            raise SteadfitError(
                setting("inverse") + " needs a model that `steadfit formula` saved."
            )
        if self._level and not isinstance(model, Supervised):
            raise SteadfitError(
                setting("level") + " is for a formula or a cascade. A mixture has no intervals."
            )
        if hasattr(model, "explain"):
            from steadfit.cascade.serving.new_rows import FileCheck

            self._check = FileCheck(model, self._level.get("level", model.default_level))
        elif self._asked.explain:
            raise SteadfitError(
                setting("explain") + " needs a model that `steadfit cascade` saved."
            )
        self._results = self._data.for_parts(self._apply, model.row_dependence)

    def __call__(self, part: pd.DataFrame) -> pd.DataFrame:
        model, inverse, inputs = self._model, self._asked.inverse, part[self._columns]
        results = self._results(part)
        self._n_rows += len(results)
        if isinstance(model, Supervised):
            self._reasons.update(reason_counts(results["flag" if inverse else "unfamiliar_reason"]))
        if inverse:
            flags = pd.concat([*self._flags, results["flag"]])
            self._flags = [flags.groupby(flags.to_numpy()).head(MAX_LISTED_ROWS)]
        if self._check:
            self._check.add(part, model.select_inputs(inputs), results)
        if self._asked.explain:
            tied = model.summary().get("tied", ())
            results = results.assign(**_main_reasons(model.explain(inputs), tied))
        return results

    def summary(self, findings: Iterable[Finding] = ()) -> Summary:
        """Return the summary of all parts so far, with any further `findings`."""
        read = reading_findings(self._data.table.head, self._model.used_columns)
        figures: dict[str, float] = {"n_rows": self._n_rows}
        sections = []
        if isinstance(self._model, Supervised) and not self._asked.inverse:
            figures["unfamiliar_share"] = share = self._reasons.total() / self._n_rows
            sections.append(Facts("", {"Unfamiliar rows": f"{share:.1%}"}))
        title = f"Results for {counted(self._n_rows, 'row')}"
        summary = Summary(title, [*findings, *read, *self._row_findings()], figures, sections)
        summary = self._check.added_to(summary) if self._check else summary
        return add_reading_account(summary, self._data)

    def _apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        method = self._model.invert_table if self._asked.inverse else self._model.predict_table
        return method(rows[self._columns], **self._level)

    def _row_findings(self) -> list[Finding]:
        if self._asked.inverse:
            from steadfit.formula.inference.inversion import inversion_findings

            return inversion_findings(self._reasons, self._n_rows, *self._flags)
        return unfamiliar_findings(self._reasons, self._n_rows)


def _main_reasons(explained: pd.DataFrame, tied: Sequence[list[str]]) -> dict[str, Any]:
    """Return columns of each row's baseline and largest contributions, such as "area: +12,300"."""
    from steadfit.cascade.data.ties import merge_tied

    explained = pd.DataFrame(merge_tied(explained, tied))
    names, shares = explained.columns[1:], explained.to_numpy()[:, 1:]
    reasons: dict[str, Any] = {"baseline": explained.iloc[:, 0].to_numpy()}
    for rank, columns in enumerate(np.argsort(-np.abs(shares), axis=1).T[:_REASONS], start=1):
        reasons[f"reason_{rank}"] = [
            f"{names[k]}: {'+' * int(own[k] > 0)}{number(own[k], 3)}" if abs(own[k]) > 0 else ""
            for own, k in zip(shares, columns, strict=True)
        ]
    return reasons
