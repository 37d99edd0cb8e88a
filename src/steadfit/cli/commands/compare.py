"""`steadfit compare`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from steadfit.cli.options import (
    ColumnChoice,
    Jobs,
    Level,
    Output,
    Reading,
    Seed,
    TableArgument,
    option,
)
from steadfit.core.errors import SteadfitError

if TYPE_CHECKING:
    from steadfit.cli.data import Data

_MODELS, _FOLDS = "Models", "Folds"


def compare(
    source: TableArgument,
    target: Annotated[
        str | None,
        option(_MODELS, metavar="COLUMN", help="The column to predict, if no formula names it."),
    ] = None,
    formula: Annotated[
        list[str] | None, option(_MODELS, metavar="TEXT", help="A formula to try. Repeatable.")
    ] = None,
    classify: Annotated[
        bool,
        option(_MODELS, "--classify", help="Take a target of numbers or booleans for classes."),
    ] = False,
    effort: Annotated[
        str, option(_MODELS, metavar="fast|good|best", help="The cascades' effort.")
    ] = "good",
    categorical: Annotated[
        list[str] | None, option(_MODELS, metavar="A,B", help="Columns whose numbers are codes.")
    ] = None,
    group: Annotated[
        str | None, option(_FOLDS, metavar="COLUMN", help="Hold out whole groups.")
    ] = None,
    time: Annotated[
        str | None, option(_FOLDS, metavar="COLUMN", help="Validate forward in this time.")
    ] = None,
    folds: Annotated[int, option(_FOLDS, metavar="N", help="Folds to hold out.")] = 5,
    sample: Annotated[
        int | None, option(_FOLDS, metavar="ROWS", help="Use this many rows, drawn at random.")
    ] = None,
    *,
    choice: ColumnChoice,
    reading: Reading,
    output: Output,
    level: Level = None,
    jobs: Jobs = None,
    seed: Seed = 0,
) -> None:
    """Score the mean, a line, formulas and cascades on the same folds, and recommend one.

    --save and --out are for the recommended model.

    Example: steadfit compare pump.csv --target power --formula "power = a + b*speed^3"
    """
    from steadfit import combine
    from steadfit.cli.data import open_data
    from steadfit.cli.results import check_outputs, keep, present, with_account

    check_outputs(output, [source])
    with open_data(source, reading) as data:
        roles = {"--target": target, "--group": group, "--time": time}
        target, group, time = (name and data.column(name, flag) for flag, name in roles.items())
        comparison = combine.compare(
            data.chosen(choice, keep=[target, group, time, *_named_in(formula or (), data)]),
            target,
            formula or (),
            classify=classify,
            group=group,
            time=time,
            categorical=data.columns(categorical, "--categorical") or None,
            effort=effort,
            cv=folds,
            sample=sample,
            random_state=seed,
            n_jobs=jobs,
        )
        summary = comparison.summary().extended(keep(comparison.model, data, output, level))
        present(comparison, with_account(summary, data), data.table, output)


def _named_in(formulas: Iterable[str], data: "Data") -> Iterator[str]:
    """The formulas' columns. One that --columns left out would be taken for a parameter."""
    from steadfit.formula.language.equation import written_equation

    for text in formulas:
        with suppress(SteadfitError):  # the comparison reports it, and goes on
            equation = written_equation(text, data.table.head)
            yield from (equation.target, *equation.columns)
