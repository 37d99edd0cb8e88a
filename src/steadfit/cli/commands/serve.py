"""`steadfit app`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from steadfit.core.errors import SteadfitError


def app(
    source: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A table, or work that the app saved.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port. With 0, any free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the address in your browser.")] = True,
) -> None:
    """Fit in your browser: paste a table, type a formula, and watch it fit.

    Example: steadfit app assay.csv
    """
    if not all(map(find_spec, ["plotly", "starlette", "uvicorn"])):
        raise SteadfitError('The app is an extra. Install it with: pip install "steadfit[app]"')
    from steadfit.app.server import serve

    serve(source, port, browser)
