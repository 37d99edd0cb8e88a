"""`steadfit formula`."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steadfit.cli.grouping import Grouping
from steadfit.cli.options import (
    ColumnChoice,
    Jobs,
    Level,
    Output,
    Reading,
    Seed,
    TableArgument,
    option,
    split_pairs,
    to_number,
)
from steadfit.cli.paper import Paper
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted

if TYPE_CHECKING:
    from steadfit.cli.data import Data

_MODEL, _NOISE, _SOLVER = "Model", "Noise", "Solver"


@dataclass(frozen=True)
class Parameters:
    """What is known of the parameters, and what to compute from them."""

    start: Annotated[
        list[str] | None,
        option(
            _MODEL,
            metavar="A=1,B=2",
            help="Starting values, for some parameters or all. A[GROUP]=1 is for one group.",
        ),
    ] = None
    bounds: Annotated[
        list[str] | None,
        option(_MODEL, metavar="A=0:1,B=0:", help="Lower and upper bounds. Either may be empty."),
    ] = None
    fixed: Annotated[
        list[str] | None,
        option(
            _MODEL,
            metavar="A=1",
            help="Hold parameters at these values. A[GROUP]=1 is for one group.",
        ),
    ] = None
    derive: Annotated[
        list[str] | None,
        option(
            _MODEL,
            metavar="NAME=EXPRESSION",
            help='Report a quantity with its error, as in "half_life=log(2)*tau". Repeatable.',
        ),
    ] = None
    constraint: Annotated[
        list[str] | None,
        option(
            _MODEL,
            "--constraint",
            "--constraints",
            metavar="RELATION",
            help='A relation between parameters, as in "ka > CL/V". Repeatable.',
        ),
    ] = None
    fit_range: Annotated[
        list[str] | None,
        option(
            _MODEL,
            metavar="T=2:40",
            help="Fit only the rows in this range of a column. The model still sees them all.",
        ),
    ] = None

    def settings(self) -> dict[str, Any]:
        return {
            "start": _numbers(self.start, "--start"),
            "fixed": _numbers(self.fixed, "--fixed"),
            "bounds": _intervals(self.bounds, "--bounds"),
            "fit_range": _intervals(self.fit_range, "--fit-range"),
            "constraints": self.constraint or None,
            "derived": dict(map(_named_expression, self.derive or ())) or None,
        }


@dataclass(frozen=True)
class Noise:
    """How the readings scatter."""

    loss: Annotated[
        str,
        option(
            _NOISE,
            metavar="NAME",
            help="squared; relative, for noise in proportion to the curve; poisson, for counts; "
            "against outliers, huber, soft_l1, cauchy or bisquare; or auto, to "
            "choose by likelihood.",
        ),
    ] = "squared"
    sigma: Annotated[
        str | None,
        option(
            _NOISE,
            metavar="COLUMN|NUMBER",
            help="Each reading's standard deviation, or each response's, as in A=0.1,B=errB.",
        ),
    ] = None
    relative_sigma: Annotated[
        bool,
        option(
            _NOISE,
            "--relative-sigma",
            help="--sigma only compares the rows: take the noise's size from the residuals.",
        ),
    ] = False
    x_sigma: Annotated[
        list[str] | None,
        option(_NOISE, metavar="X=COLUMN|NUMBER", help="A column's own standard deviation."),
    ] = None
    correlation: Annotated[
        str | None,
        option(
            _NOISE, metavar="ar1|ar1(TIME)", help="Allow for noise that drifts from row to row."
        ),
    ] = None
    weights: Annotated[
        str | None, option(_NOISE, metavar="COLUMN", help="The column of row weights, as 1/σ².")
    ] = None

    def settings(self, data: "Data") -> dict[str, Any]:
        if self.relative_sigma and self.sigma is None:
            raise SteadfitError(
                "--relative-sigma needs --sigma. For noise in proportion to the curve, give "
                "--loss relative."
            )
        x_sigma = split_pairs(self.x_sigma, "--x-sigma").items()
        return {
            "x_sigma": {name: _column_or_number(text, data, "--x-sigma") for name, text in x_sigma}
            or None,
            "correlation": self.correlation,
            "loss": self.loss,
            "sigma": self._sigma(data),
            "absolute_sigma": not self.relative_sigma,
        }

    def _sigma(self, data: "Data") -> Any:
        if self.sigma is None or "=" not in self.sigma or self.sigma in data.table.head.columns:
            return _column_or_number(self.sigma, data, "--sigma")
        pairs = split_pairs([self.sigma], "--sigma").items()
        return {name: _column_or_number(text, data, "--sigma") for name, text in pairs}


@dataclass(frozen=True)
class Solving:
    """The estimator's settings that a flag gives as they are, under the estimator's names."""

    solver: Annotated[
        str,
        option(
            _SOLVER, metavar="lm|gd|adam", help="Levenberg–Marquardt, gradient descent or Adam."
        ),
    ] = "lm"
    search: Annotated[
        bool, option(_SOLVER, help="Search for the best fit, or only descend from the start.")
    ] = True
    max_steps: Annotated[
        int | None, option(_SOLVER, metavar="N", help="The most steps to take from the start.")
    ] = None
    learning_rate: Annotated[
        float | None,
        option(_SOLVER, metavar="X", help="For gd and adam. Without it, gd adapts its own."),
    ] = None
    target_mape: Annotated[
        float | None,
        option(_SOLVER, metavar="X", help="Stop gd or adam at this MAPE, given as a fraction."),
    ] = None


def formula(
    context: typer.Context,
    source: TableArgument,
    rest: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MORE TABLES] [FORMULA]",
            help="A formula, several statements, or a text file of them. Names that are not "
            "columns are parameters. Without a formula, --target is fitted as linear in the "
            "other columns. Several tables are fitted as groups.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        option(_MODEL, metavar="COLUMN", help="The column to predict, if no formula names it."),
    ] = None,
    intercept: Annotated[bool, option(_MODEL, help="Whether the linear model has one.")] = True,
    leave_out: Annotated[
        list[str] | None,
        option(
            _MODEL,
            metavar="4,9|TEST",
            help="Rows not to fit, by number or by a test. They are stated, and drawn in --figure.",
        ),
    ] = None,
    level: Level = None,
    jobs: Jobs = None,
    seed: Seed = 0,
    *,
    parameters: Parameters,
    grouping: Grouping,
    noise: Noise,
    solving: Solving,
    choice: ColumnChoice,
    reading: Reading,
    output: Output,
    paper: Paper,
) -> None:
    """Fit your own formula to a table. It needs no starting values.

    Example: steadfit formula assay.csv "rate = Vm*conc/(K+conc)"
    """
    from steadfit.formula.solvers.warming import solver_compiled_aside

    # The other process starts first, so that it also works while this one imports the rest.
    context.with_resource(solver_compiled_aside())
    from steadfit.cli.leaving_out import LeftOut
    from steadfit.cli.results import check_outputs, finish
    from steadfit.cli.several import open_tables

    sources, last = [source, *(rest or [])[:-1]], rest[-1] if rest else None
    text = _model(last)
    grouping.check(several=len(sources) > 1 or grouping.all_sheets)
    if text is None and target is None:
        raise SteadfitError(
            'Give a formula, such as "y = a*exp(-x/tau)", or --target for a linear model.'
        )
    if text is not None and not intercept:
        raise SteadfitError("--no-intercept is for the linear model. A formula has what you write.")
    read = [*sources, *([last] if last and text is not last else [])]
    check_outputs(output, [*read, *paper.checked_files(source)], [grouping.params_out])
    settings = parameters.settings() | vars(solving) | {"random_state": seed, "n_jobs": jobs}
    with open_tables(sources, reading, grouping.all_sheets) as (data, key):
        grouping = replace(grouping, by=[key]) if key and not grouping.by else grouping
        settings |= noise.settings(data) | {"censored": reading.limits() or None}
        target = target and data.column(target, "--target")
        weights = noise.weights and data.column(noise.weights, "--weights")
        others = [*_noise_columns(settings), weights]
        if grouping.wide:
            data, target, by = grouping.lengthened(data, choice, text, target, others)
            table = data.table
        else:
            by = data.columns(grouping.by, "--by")
            table = data.chosen(choice, keep=[*_predicted(text, target, data), *by, *others])
        settings |= {"y": target, "sample_weight": weights, "intercept": intercept}
        left_out = LeftOut.of(leave_out, data.table, text, target)
        data, table = left_out.rest_of(data), left_out.rest(table)
        model = grouping.fit(text, table, by, **settings)
        grouping.write_parameters(model, level)
        paper.write(model, data.table, left_out.rows)
        finish(model, data, output, left_out.findings(), level)


def _model(argument: str | None) -> str | None:
    """The text itself, or that of the file that it names."""
    from steadfit.formula.inputs import model_text

    if argument is None or "=" in argument:
        return argument
    is_file = os.path.isfile(argument) or re.fullmatch(r"[^*()+]*\.[A-Za-z]+", argument)  # noqa: PTH113
    if is_file and Path(argument).suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise SteadfitError(f"Give the formula last, after the table {quoted(argument)}.")
    return model_text(Path(argument)) if is_file else argument


def _noise_columns(settings: dict[str, Any]) -> list[str]:
    from steadfit.formula.noise.choices import NoiseSettings

    along = NoiseSettings(correlation=settings["correlation"]).along
    sigmas = (
        settings["sigma"].values() if isinstance(settings["sigma"], dict) else [settings["sigma"]]
    )
    named = [*sigmas, *(settings["x_sigma"] or {}).values(), along]
    return [name for name in named if isinstance(name, str)]


def _predicted(text: str | None, target: str | None, data: "Data") -> tuple[str | None, ...]:
    """The columns of the left side, which --columns need not name."""
    from steadfit.formula.language.equation import written_equation

    if text is None or target is not None:
        return (target,)
    equation = written_equation(text, data.table.head)
    return tuple(name for one in equation.each for name in one.left.names("column"))


def _numbers(values: list[str] | None, flag: str) -> dict[str, Any] | None:
    """A name such as A0[run 2] gives one group's value."""
    found: dict[str, Any] = {}
    for name, text in split_pairs(values, flag).items():
        own = re.fullmatch(r"(.+?)\[(.+)\]", name)
        if isinstance(found.get(own[1] if own else name, {} if own else 0), dict) != bool(own):
            raise SteadfitError(f"{flag} gives {quoted(name)} both for all groups and for one.")
        (found.setdefault(own[1], {}) if own else found)[own[2] if own else name] = to_number(
            text, flag
        )
    return found or None


def _intervals(values: list[str] | None, flag: str) -> dict[str, tuple[float | None, ...]] | None:
    found = {}
    for name, text in split_pairs(values, flag).items():
        if len(ends := text.split(":")) != 2:
            raise SteadfitError(
                f"{flag} takes NAME=LOWER:UPPER, as in K=0:10 or K=0:, not {quoted(text)}."
            )
        found[name] = tuple(to_number(end, flag) if end.strip() else None for end in ends)
    return found or None


def _named_expression(text: str) -> tuple[str, str]:
    """An expression without a name is called by its own text."""
    name, equals, expression = text.partition("=")
    named = equals and "(" not in name
    return (name.strip(), expression) if named else (text.strip(), text)


def _column_or_number(text: str | None, data: "Data", flag: str) -> str | float | None:
    if text is None or text in data.table.head.columns:
        return text
    try:
        return float(text)
    except ValueError:
        return data.column(text, flag)
