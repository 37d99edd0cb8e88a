"""What a command prints, and the status that it ends with."""

import json
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import typer

from steadfit.core.findings import Finding
from steadfit.core.settings import Settings, declare
from steadfit.core.settings.kinds import Switch
from steadfit.core.summary import TEXT_WIDTH, Summary
from steadfit.workflow.flags import spell_as_flags
from steadfit.workflow.settings import OUTPUT


@dataclass(frozen=True, kw_only=True)
class Printing(Settings):
    """How results are printed."""

    verbose: bool = declare(
        False, Switch(), "Verbose", "Also print how the answer was reached.", section=OUTPUT
    )
    json: bool = declare(False, Switch(), "JSON", "Print all results as JSON.", section=OUTPUT)
    strict: bool = declare(
        False, Switch(), "Strict", "Exit with status 1 if there is a warning.", section=OUTPUT
    )

    def print_summary(self, summary: Summary) -> None:
        summary = summary.reworded(spell_as_flags)
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else TEXT_WIDTH
        if self.json:
            print(json.dumps(summary, indent=2, allow_nan=False))
        else:
            print(summary.text(width, self.verbose))
        self._exit_if_strict(summary)

    def print_beside_rows(self, summary: Summary) -> None:
        """Print the findings, and any score, to standard error, as standard output holds rows."""
        if "coverage" in summary:
            print(summary.reworded(spell_as_flags).text(verbose=self.verbose), file=sys.stderr)
        else:
            print_findings(summary.findings)
        self._exit_if_strict(summary)

    def _exit_if_strict(self, summary: Summary) -> None:
        if self.strict and any(finding.severity == "warning" for finding in summary.findings):
            raise typer.Exit(1)


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        print(spell_as_flags(finding), file=sys.stderr)
