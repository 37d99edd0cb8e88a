"""The command's entry point, and the one place where an error becomes a message and a status."""

import io
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from steadfit import __version__
from steadfit.cli import cascade, cluster, compare, export, formula, predict, shapes, show
from steadfit.cli.flags import in_flags
from steadfit.cli.options import with_option_groups
from steadfit.core.errors import FitWarning, SteadfitError
from steadfit.core.progress import show_progress
from steadfit.core.text import printable

REFUSED = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

for command in (
    formula.formula,
    cascade.cascade,
    cluster.cluster,
    compare.compare,
    predict.predict,
    show.show,
    export.export,
    shapes.shapes,
):
    app.command()(with_option_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"steadfit {__version__}")
        raise typer.Exit


@app.callback()
def steadfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit a model to a table. The fit is right, or it says what is wrong.

    Example: steadfit formula assay.csv "rate = Vm*conc/(K+conc)"
    """


def run(arguments: Sequence[str]) -> int:
    """Run a command line and give its exit status."""
    try:
        # A command prints its findings with the summary.
        with (
            warnings.catch_warnings(action="ignore", category=FitWarning),
            show_progress(sys.stderr.isatty()),
        ):
            app(list(arguments), prog_name="steadfit")
    except SystemExit as exit:
        return int(exit.code or 0)
    except SteadfitError as error:
        return _refuse(str(error))
    except MemoryError:
        return _refuse("There is not enough memory. Choose less data with --where or --columns.")
    return 0


def _refuse(message: str) -> int:
    print("error:", "\n".join(map(printable, in_flags(message).split("\n"))), file=sys.stderr)
    return REFUSED


def main() -> None:
    # Ending by an exception removes a half-written draft, which the default action would leave.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
