"""What a command leaves behind: files first, then the summary and the exit status."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from steadfit.cli.data import Data
from steadfit.cli.flags import finding_in_flags
from steadfit.cli.options import Output, Printing, Showing
from steadfit.core.data.columns import unused_name
from steadfit.core.data.origin import origin_of
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.files import check_writable
from steadfit.core.findings import Finding, note
from steadfit.core.model import Model, Supervised
from steadfit.core.progress import task
from steadfit.core.summary import TEXT_WIDTH, Facts, Summary
from steadfit.core.text import listed, printable
from steadfit.tables import check_output, open_writer

# More rows than this change no plot that the eye could tell.
_ROWS_FOR_PLOTS = 100_000


def check_outputs(
    output: Printing, inputs: Iterable[str | Path], tables: Iterable[Path | None] = ()
) -> None:
    """Before any work, refuse a path that cannot be written or would destroy an input."""
    written_tables = [*filter(None, [getattr(output, "out", None), *tables])]
    others = [*filter(None, (getattr(output, name, None) for name in ("save", "report")))]
    taken = {Path(name).resolve() for name in inputs}
    for path in [*written_tables, *others]:
        if path.resolve() in taken:
            raise SteadfitError(
                f"Cannot write '{printable(str(path))}': this command already reads or writes that "
                "file. Choose another name."
            )
        taken.add(path.resolve())
        (check_output if path in written_tables else check_writable)(path)
    if isinstance(output, Showing) and output.plots:
        check_writable(output.plots / "plot" if output.plots.is_dir() else output.plots)


def finish(
    model: Model,
    data: Data,
    output: Output,
    findings: Iterable[Finding] = (),
    level: float | None = None,
) -> None:
    """End a command that fitted `model`. `findings` are the command's own."""
    summary = model.summary().extended(findings)
    summary = summary.extended(keep(model, data, output, level))
    present(model, with_account(summary, data), data.table, output)


def keep(model: Model, data: Data, output: Output, level: float | None = None) -> list[Finding]:
    """Write --save and --out."""
    predict: Callable[[pd.DataFrame], pd.DataFrame] = model.predict_table
    if isinstance(model, Supervised):
        predict = partial(model.predict_table, level=level)
        if output.save or output.out:
            from steadfit.combine import remember_inputs

            remember_inputs(model, data.table)
    if output.save:
        model.save(output.save)
    return write_results(output.out, data, predict) if output.out else []


def write_results(
    out: Path, data: Data, predict: Callable[[pd.DataFrame], pd.DataFrame]
) -> list[Finding]:
    """Write the user's rows with the results beside them, a part at a time."""
    names: dict[str, str] = {}
    with open_writer(out) as writer, task("Predicting"):
        for part, cells in data.parts_with_cells(out):
            results = predict(part).set_axis(cells.index)
            names = names or _free_names(results.columns, cells.columns)
            writer.write(pd.concat([cells, results.rename(columns=names)], axis=1))
    renamed = {name: free for name, free in names.items() if free != name}
    if not renamed:
        return []
    return [
        note(
            "column_renamed",
            f"The table already has {listed(renamed)}, so the results are in "
            f"{listed(renamed.values())}.",
        )
    ]


def _free_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    taken = {*ours, *theirs}
    return {name: unused_name(name, taken) if name in {*theirs} else name for name in ours}


def with_account(summary: Summary, data: Data) -> Summary:
    """Add the line on how the file was read."""
    origin = origin_of(data.table.head)
    if origin is None:
        return summary
    facts = Facts("", {"Read": origin.account})
    return summary.extended(data={"read": origin.account}, sections=[facts])


def present(subject: Any, summary: Summary, table: Table | None, output: Showing) -> None:
    """Write --report and --plots for a model or a comparison, then print its summary."""
    if output.report or output.plots:
        from steadfit import report

        frame = None
        if table is not None:
            frame = table.head if table.in_memory else table.sample(_ROWS_FOR_PLOTS)
        if output.report:
            report.write_page(output.report, subject, frame, summary.reworded(finding_in_flags))
        if output.plots:
            report.save_plots(output.plots, subject, frame, output.plot_format.value)
    print_summary(summary, output)


def print_summary(summary: Summary, printing: Printing) -> None:
    summary = summary.reworded(finding_in_flags)
    if printing.json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        print(
            summary.text(shutil.get_terminal_size().columns if sys.stdout.isatty() else TEXT_WIDTH)
        )
    exit_if_strict(summary.findings, printing)


def exit_if_strict(findings: Iterable[Finding], printing: Printing) -> None:
    if printing.strict and any(finding.severity == "warning" for finding in findings):
        raise typer.Exit(1)
