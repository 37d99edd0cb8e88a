"""The command's entry point, and the one place where an error becomes a message and a status."""

import errno
import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from steadfit import __version__
from steadfit.cli.commands import COMMANDS
from steadfit.core.errors import FitWarning, SteadfitError
from steadfit.core.progress import show_progress
from steadfit.core.text import printable
from steadfit.workflow.flags import flag_for

REFUSED = 2
# Garbage collection thresholds, in new objects. Imports make half a million, and none is garbage.
_FIRST_COLLECTION, _LATER_COLLECTIONS = 1_000_000, 10_000


def _print_version(asked: bool) -> None:
    if asked:
        print(f"steadfit {__version__}")
        raise typer.Exit


def steadfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit a model to a table. The fit is right, or it says what is wrong.

    Example: steadfit formula assay.csv "rate = Vm*conc/(K+conc)"
    """


def application(asked: str = "") -> typer.Typer:
    """Return the Typer app. If `asked` names a command, only that one is built, to save time."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(steadfit)
    for name in [asked] if asked in COMMANDS else COMMANDS:
        app.command()(COMMANDS[name].for_typer())
    return app


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        # A command prints its findings with the summary.
        with (
            warnings.catch_warnings(action="ignore", category=FitWarning),
            show_progress(sys.stderr.isatty()),
        ):
            try:
                application(*arguments[:1])(list(arguments), prog_name="steadfit")
            finally:
                sys.stdout.flush()
    except SystemExit as exit:
        return int(exit.code or 0)
    except SteadfitError as error:
        return _refuse(error.message.respell(flag_for))
    except MemoryError:
        return _refuse("There is not enough memory. Choose less data with --where or --columns.")
    except BrokenPipeError:  # A program such as `head` has read all that it wants.
        return 1
    except OSError as error:
        # An error in a named file is a `SteadfitError` by now, so this one is standard output's.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise
        return _refuse(f"Cannot write to standard output: {error.strerror}.")
    return 0


def _refuse(message: str) -> int:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return REFUSED


def main() -> None:
    # Exit by an exception on SIGTERM, so that any half-written temporary file is removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    notices = logging.getLogger("steadfit")
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    # Garbage collection during imports and at exit would take a fifth of a small fit's time.
    gc.set_threshold(_FIRST_COLLECTION)
    gc.callbacks.append(lambda phase, info: gc.set_threshold(_LATER_COLLECTIONS))
    status = run(sys.argv[1:])
    gc.freeze()
    if status:  # Otherwise Python would flush again at exit, and print an error on a full disk.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
