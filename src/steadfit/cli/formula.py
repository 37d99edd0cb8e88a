"""`steadfit formula`."""

from dataclasses import dataclass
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
        option(_MODEL, metavar="A=1,B=2", help="Starting values, for some parameters or all."),
    ] = None
    bounds: Annotated[
        list[str] | None,
        option(_MODEL, metavar="A=0:1,B=0:", help="Lower and upper bounds. Either may be empty."),
    ] = None
    fixed: Annotated[
        list[str] | None, option(_MODEL, metavar="A=1", help="Hold parameters at these values.")
    ] = None
    derive: Annotated[
        list[str] | None,
        option(
            _MODEL,
            metavar="NAME=EXPRESSION",
            help='Report a quantity with its error, as in "half_life=log(2)*tau". Repeatable.',
        ),
    ] = None

    def settings(self) -> dict[str, Any]:
        bounds = split_pairs(self.bounds, "--bounds")
        return {
            "start": _numbers(self.start, "--start"),
            "fixed": _numbers(self.fixed, "--fixed"),
            "bounds": {name: _interval(text) for name, text in bounds.items()} or None,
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
        option(_NOISE, metavar="COLUMN|NUMBER", help="Each reading's standard deviation."),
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
            "sigma": _column_or_number(self.sigma, data, "--sigma"),
            "absolute_sigma": not self.relative_sigma,
        }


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
    source: TableArgument,
    text: Annotated[
        str | None,
        typer.Argument(
            metavar="[FORMULA]",
            help="Names that are not columns are parameters. Without a formula, --target is "
            "fitted as linear in the other columns.",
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
    from steadfit.cli.data import open_data
    from steadfit.cli.leaving_out import LeftOut
    from steadfit.cli.results import check_outputs, finish

    if text is None and target is None:
        raise SteadfitError(
            'Give a formula, such as "y = a*exp(-x/tau)", or --target for a linear model.'
        )
    if text is not None and not intercept:
        raise SteadfitError("--no-intercept is for the linear model. A formula has what you write.")
    check_outputs(output, [source, *paper.checked_files(source)], [grouping.params_out])
    settings = parameters.settings() | vars(solving) | {"random_state": seed, "n_jobs": jobs}
    with open_data(source, reading) as data:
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
        left_out = LeftOut.of(leave_out, data.table)
        data, table = left_out.rest_of(data), left_out.rest(table)
        model = grouping.fit(text, table, by, **settings)
        grouping.write_parameters(model, level)
        paper.write(model, data.table, left_out.rows)
        finish(model, data, output, left_out.findings(), level)


def _noise_columns(settings: dict[str, Any]) -> list[str]:
    from steadfit.formula.noise.choices import NoiseSettings

    along = NoiseSettings(correlation=settings["correlation"]).along
    named = [settings["sigma"], *(settings["x_sigma"] or {}).values(), along]
    return [name for name in named if isinstance(name, str)]


def _predicted(text: str | None, target: str | None, data: "Data") -> tuple[str | None, ...]:
    """The columns of the left side, which --columns need not name."""
    from steadfit.formula.language.equation import written_equation

    if text is None or target is not None:
        return (target,)
    return written_equation(text, data.table.head).left.names("column")


def _numbers(values: list[str] | None, flag: str) -> dict[str, float] | None:
    return {name: to_number(text, flag) for name, text in split_pairs(values, flag).items()} or None


def _interval(text: str) -> tuple[float | None, ...]:
    ends = text.split(":")
    if len(ends) != 2:
        raise SteadfitError(
            f"--bounds takes NAME=LOWER:UPPER, as in K=0:10 or K=0:, not {quoted(text)}."
        )
    return tuple(to_number(end, "--bounds") if end.strip() else None for end in ends)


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
