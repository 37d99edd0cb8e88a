"""A saved model applied to a table's parts, with one account of all of them at the end."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cli.data import Data
from steadfit.cli.flags import finding_in_flags
from steadfit.cli.options import Printing
from steadfit.cli.results import exit_if_strict, print_summary, with_account, write_results
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.familiar import reason_counts, unfamiliar_findings
from steadfit.core.findings import Finding
from steadfit.core.model import Supervised
from steadfit.core.summary import Facts, Summary
from steadfit.core.text import counted, number

STANDARD_OUTPUT = Path("-")
# JSON is built in memory, at some hundreds of bytes a row.
MAX_JSON_ROWS = 1_000_000
_REASONS = 3


@dataclass
class Prediction:
    """Applies the model, and counts what it has seen."""

    model: Any
    columns: list[str]
    level: float | None
    inverse: bool
    explain: bool = False
    n_rows: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    #: A cascade's comparison of the file with its training rows.
    check: Any = None

    def __post_init__(self) -> None:
        if self.inverse and not hasattr(self.model, "invert_table"):
            raise SteadfitError("--inverse needs a model that `steadfit formula` saved.")
        if self.level is not None and not isinstance(self.model, Supervised):
            raise SteadfitError(
                "--level is for a formula or a cascade. A mixture has no intervals."
            )
        if self.model.archive_kind in ("cascade", "classifier"):
            from steadfit.cascade.serving.new_file import FileCheck

            level = self.level or self.model.default_level
            self.check = FileCheck(self.model.fitted, self.model.summary(), level)
        elif self.explain:
            raise SteadfitError("--explain needs a model that `steadfit cascade` saved.")

    def __call__(self, part: pd.DataFrame) -> pd.DataFrame:
        method = self.model.invert_table if self.inverse else self.model.predict_table
        results = method(
            part[self.columns], **({} if self.level is None else {"level": self.level})
        )
        self.n_rows += len(results)
        if isinstance(self.model, Supervised):
            reasons = results["flag" if self.inverse else "unfamiliar_reason"]
            self.reasons.update(reason_counts(reasons))
        if self.check:
            self.check.add(part, self.model.select_inputs(part[self.columns]), results)
        if self.explain:
            results = results.assign(**_main_reasons(self.model.explain(part[self.columns])))
        return results

    def _flag_findings(self) -> list[Finding]:
        if self.inverse:
            from steadfit.formula.inference.inversion import inversion_findings

            return inversion_findings(self.reasons, self.n_rows)
        return unfamiliar_findings(self.reasons, self.n_rows)

    def summary(self, data: Data, findings: list[Finding]) -> Summary:
        found = [
            *findings,
            *reading_findings(data.table.head, self.model.used_columns),
            *self._flag_findings(),
        ]
        figures: dict[str, float] = {"n_rows": self.n_rows}
        sections = []
        if isinstance(self.model, Supervised) and not self.inverse:
            figures["unfamiliar_share"] = share = self.reasons.total() / self.n_rows
            sections.append(Facts("", {"Unfamiliar rows": f"{share:.1%}"}))
        title = f"Results for {counted(self.n_rows, 'row')}"
        summary = Summary(title, found, figures, sections)
        return with_account(self.check.added_to(summary) if self.check else summary, data)


def _main_reasons(explained: pd.DataFrame) -> dict[str, Any]:
    """The baseline, and the largest shares as text such as "area: +12,300"."""
    names, shares = explained.columns[1:], explained.to_numpy()[:, 1:]
    reasons: dict[str, Any] = {"baseline": explained.iloc[:, 0].to_numpy()}
    for rank, columns in enumerate(np.argsort(-np.abs(shares), axis=1).T[:_REASONS], start=1):
        reasons[f"reason_{rank}"] = [
            f"{names[k]}: {'+' * int(own[k] > 0)}{number(own[k], 3)}" if abs(own[k]) > 0 else ""
            for own, k in zip(shares, columns, strict=True)
        ]
    return reasons


def deliver(prediction: Prediction, data: Data, out: Path | None, printing: Printing) -> None:
    """Send the results to --out, or else to standard output, as JSON or CSV."""
    if out:
        print_summary(prediction.summary(data, write_results(out, data, prediction)), printing)
    elif printing.json:
        if data.table.n_rows > MAX_JSON_ROWS:
            raise SteadfitError(f"--json prints at most {MAX_JSON_ROWS:,} rows. Add --out.")
        rows = [row for part in data.table.parts() for row in prediction(part).to_dict("records")]
        print_summary(prediction.summary(data, []).extended(data={"rows": rows}), printing)
    else:
        summary = prediction.summary(data, write_results(STANDARD_OUTPUT, data, prediction))
        if "coverage" in summary:  # Standard output holds the rows.
            print(summary.reworded(finding_in_flags).text(), file=sys.stderr)
        for finding in () if "coverage" in summary else summary.findings:
            print(finding_in_flags(finding), file=sys.stderr)
        exit_if_strict(summary.findings, printing)
