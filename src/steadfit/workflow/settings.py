"""The settings that belong to no model: where the rows come from, and what to write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import Settings, check_level, declare
from steadfit.core.settings.kinds import Choice, Columns, Count, LimitWords, Number, Switch, Text
from steadfit.tables.options import SECTION as _READING
from steadfit.workflow.files import (
    FigureFile,
    InputFile,
    OutputFile,
    OutputFolder,
    OutputTable,
    PaperTableFile,
)

OUTPUT = "Output"
_CHOOSING, _GROUPS, _PAPER = "Choosing the data", "Groups", "For a paper"
#: The settings of `Outputs` that are passed on to `paper_figure` unchanged.
FIGURE_OPTIONS = ("x", "response", "x_label", "y_label", "log_x", "log_y")


class Level(Number):
    """The level of an interval, between 0 and 1."""

    def check(self, name: str, value: Any) -> None:
        check_level(value)


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """Which rows to read, and from where. `ReadOptions` says how each file is laid out."""

    where: str | None = declare(
        None,
        Text(metavar="TEST"),
        "Only rows where",
        'Use only these rows, as in "400 < nm < 700".',
        section=_CHOOSING,
    )
    layout: str | None = declare(
        None,
        InputFile(metavar="FILE"),
        "Layout",
        "The table is a plate's grid, and this file's grid says what each well holds.",
        section=_READING,
    )
    censored: Mapping[str, str] | None = declare(
        None,
        LimitWords(),
        "Words for limits",
        'A word in a plate for a reading beyond a limit, as in "BLQ=<0.05".',
        section=_READING,
    )
    all_sheets: bool = declare(
        False, Switch(), "All sheets", "Fit a workbook's sheets as groups.", section=_GROUPS
    )
    scheduler: str | None = declare(
        None,
        Text(metavar="ADDRESS"),
        "Scheduler",
        "Work on a trusted Dask cluster.",
        section="Running",
    )


@dataclass(frozen=True, kw_only=True)
class ColumnChoice(Settings):
    """Which columns a model may use."""

    columns: Sequence[str] = declare(
        (), Columns(), "Columns to use", "Use only these columns.", section=_CHOOSING
    )
    drop: Sequence[str] = declare(
        (), Columns(), "Columns to use", "Leave these columns out.", section=_CHOOSING
    )


@dataclass(frozen=True, kw_only=True)
class WideLayout(Settings):
    """Whether a table has a column for each sample, in place of a row for each reading."""

    wide: bool = declare(
        False,
        Switch(),
        "Each column is a sample",
        "Each column that the formula's right side does not name is a sample, and columns under "
        "one heading are its replicates.",
        section=_GROUPS,
    )
    pool: bool = declare(
        False,
        Switch(),
        "Pool",
        "With --wide: all columns are replicates of one sample.",
        section=_GROUPS,
    )

    def __post_init__(self) -> None:
        if self.pool and not self.wide:
            raise SteadfitError(setting("pool") + " needs " + setting("wide") + ".")


@dataclass(frozen=True, kw_only=True)
class Outputs(Settings):
    """The files that a job can write, and their options. Each command offers a subset."""

    save: Path | None = declare(
        None, OutputFile(metavar="MODEL"), "Model", "Save the model.", section=OUTPUT
    )
    out: Path | None = declare(
        None,
        OutputTable(),
        "Results",
        "Write the rows with the results beside them, as .csv, .tsv, .xlsx or .parquet.",
        section=OUTPUT,
    )
    level: float | None = declare(
        None,
        Level(metavar="P"),
        "Level",
        "Level of the intervals. By default, 0.95 for a formula and 0.9 for a cascade.",
        section=OUTPUT,
    )
    report: Path | None = declare(
        None,
        OutputFile(metavar="PAGE.html"),
        "Report",
        "Write a page with the plots.",
        section=OUTPUT,
    )
    plots: Path | None = declare(
        None,
        OutputFolder(metavar="FOLDER"),
        "Plots",
        "Save each plot as a file there.",
        section=OUTPUT,
    )
    plot_format: str = declare(
        "svg",
        Choice.of("svg", "pdf", metavar="svg|pdf"),
        "Format",
        "The format for --plots.",
        section=OUTPUT,
    )

    params_out: Path | None = declare(
        None,
        OutputTable(),
        "Parameters",
        "Write the parameters and derived quantities with intervals, one row a group.",
        section=OUTPUT,
    )
    posterior: Path | None = declare(
        None,
        OutputTable(),
        "Posterior",
        "Write draws from the posterior, and print their quantiles.",
        section=OUTPUT,
    )
    draws: int = declare(4000, Count(), "Draws", "How many from the posterior.", section=OUTPUT)
    params_table: Path | None = declare(
        None,
        PaperTableFile(),
        "Rounded parameters",
        "Write the rounded parameters as .tex, or as .html for a word processor.",
        section=_PAPER,
    )
    figure: Path | None = declare(
        None,
        FigureFile(),
        "Figure",
        "Draw the curve over its residuals, as .png, .svg or .pdf.",
        section=_PAPER,
    )
    pairs: Path | None = declare(
        None,
        FigureFile(),
        "Pairs",
        "Draw the pairs of the posterior, as .png, .svg or .pdf.",
        section=_PAPER,
    )
    x: str | None = declare(
        None,
        Text(metavar="COLUMN"),
        "Along x",
        "Draw the curve against this column.",
        section=_PAPER,
    )
    response: str | None = declare(
        None,
        Text(metavar="COLUMN"),
        "Response",
        "Draw only this one of the responses.",
        section=_PAPER,
    )
    x_label: str | None = declare(
        None, Text(), "Label of x", "The label of the x axis.", section=_PAPER
    )
    y_label: str | None = declare(
        None, Text(), "Label of y", "The label of the y axis.", section=_PAPER
    )
    log_x: bool | None = declare(
        None,
        Switch(),
        "log x",
        "A logarithmic x axis. By default, if x spans decades.",
        flag="--log-x/--no-log-x",
        section=_PAPER,
    )
    log_y: bool | None = declare(
        None, Switch(), "log y", "A logarithmic y axis.", flag="--log-y/--no-log-y", section=_PAPER
    )

    assign: str = declare(
        "probability",
        Choice.of("probability", "distance", metavar="probability|distance"),
        "Assign by",
        "For Gaussians: how --out picks a row's cluster.",
        section=OUTPUT,
    )
    densities: bool = declare(
        False,
        Switch(),
        "Densities",
        "For Gaussians: add each cluster's log density to --out.",
        section=OUTPUT,
    )
    n_samples: int = declare(
        1000,
        Count(),
        "Rows to draw",
        "How many rows to draw for --draw-out.",
        flag="--draw",
        section=OUTPUT,
    )
    draw_out: Path | None = declare(
        None,
        OutputTable(),
        "Drawn rows",
        "For Gaussians: write rows drawn from the mixture.",
        section=OUTPUT,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.figure_options and not self.figure:
            first = next(iter(self.figure_options))
            raise SteadfitError(setting(first) + " needs " + setting("figure") + ".")

    @property
    def figure_options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in FIGURE_OPTIONS}
        return {name: value for name, value in options.items() if value is not None}
