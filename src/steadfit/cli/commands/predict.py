"""`steadfit predict`."""

from typing import Annotated

import typer

from steadfit.cli.options import (
    ColumnChoice,
    Jobs,
    Level,
    ModelArgument,
    Out,
    Printing,
    Reading,
    TableArgument,
)


def predict(
    saved: ModelArgument,
    source: TableArgument,
    out: Out = None,
    level: Level = None,
    inverse: Annotated[
        bool,
        typer.Option("--inverse", help="Read a formula backwards: find x for each measured y."),
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Name the main reasons for a cascade's predictions.")
    ] = False,
    *,
    choice: ColumnChoice,
    reading: Reading,
    printing: Printing,
    jobs: Jobs = None,
) -> None:
    """Apply a saved model to a table. Without --out, the rows and results are printed as CSV.

    Example: steadfit predict houses.steadfit new.csv --out priced.csv
    """
    from steadfit.cli.applying import Prediction, deliver
    from steadfit.cli.data import open_data
    from steadfit.cli.results import check_outputs
    from steadfit.core.compute.threads import thread_count
    from steadfit.loading import load

    check_outputs(printing, [saved, source], [out])
    model = load(saved)
    if jobs is not None:
        model.n_jobs = thread_count(jobs)
    with open_data(source, reading) as data:
        columns = list(data.chosen(choice).head.columns)
        deliver(Prediction(model, columns, level, inverse, explain), data, out, printing)
