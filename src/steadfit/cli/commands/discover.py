"""`steadfit discover`."""

from typing import Annotated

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

_SEARCH = "Search"


def discover(
    source: TableArgument,
    target: Annotated[str, option(_SEARCH, metavar="COLUMN", help="The column to explain.")],
    peaks: Annotated[
        str | None,
        option(
            _SEARCH,
            metavar="gaussian|lorentzian|voigt",
            help="Look only for such peaks, and choose their number and the baseline.",
        ),
    ] = None,
    time_limit: Annotated[
        float, option(_SEARCH, metavar="SECONDS", help="How long the search may take.")
    ] = 10,
    *,
    choice: ColumnChoice,
    reading: Reading,
    output: Output,
    level: Level = None,
    jobs: Jobs = None,
    seed: Seed = 0,
) -> None:
    """Find a formula for a column, when you have the measurements but not the equation.

    --save and --out are for the best formula.

    Example: steadfit discover pendulum.csv --target period
    """
    from steadfit.cli.data import open_data
    from steadfit.cli.results import check_outputs, keep, present, with_account
    from steadfit.formula import discovery

    check_outputs(output, [source])
    with open_data(source, reading) as data:
        target = data.column(target, "--target")
        dropped = data.columns(choice.drop, "--drop")
        named = [name for name in data.columns(choice.columns, "--columns") if name not in dropped]
        found = discovery.discover(
            data.chosen(choice, keep=[target]),
            target,
            columns=named or None,
            peaks=peaks,
            time_limit=time_limit,
            random_state=seed,
            n_jobs=jobs,
        )
        summary = found.summary().extended(keep(found.best, data, output, level))
        present(found, with_account(summary, data), data.table, output)
