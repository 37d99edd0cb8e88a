"""The options that mean the same in every command that has them."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted


def option(panel: str, *names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    """An option listed under the heading `panel` in --help."""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **more)


def _checked_level(level: float | None) -> float | None:
    """Refused at once, not after the fit that comes before the intervals."""
    if level is not None:
        from steadfit.core.settings import check_level

        check_level(level)
    return level


_CHOOSING, _READING, _OUTPUT = "Choosing the data", "Reading the file", "Output"
_RUNNING = "Running"

TableArgument = Annotated[
    str,
    typer.Argument(
        metavar="TABLE",
        help="A CSV, TSV, text, Excel or Parquet file, a folder of Parquet files, or - for "
        "standard input.",
    ),
]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that --save wrote.")]
Jobs = Annotated[
    int | None,
    option(_RUNNING, "--jobs", metavar="N", help="Threads to use. By default, every core."),
]
Seed = Annotated[int, option(_RUNNING, "--seed", metavar="N", help="Seed for every random choice.")]
Level = Annotated[
    float | None,
    option(
        _OUTPUT,
        "--level",
        metavar="P",
        callback=_checked_level,
        help="Level of the intervals. By default, 0.95 for a formula and 0.9 for a cascade.",
    ),
]
Out = Annotated[
    Path | None,
    option(
        _OUTPUT,
        "--out",
        metavar="TABLE",
        help="Write the rows with the results beside them, as .csv, .tsv, .xlsx or .parquet.",
    ),
]
Save = Annotated[Path | None, option(_OUTPUT, "--save", metavar="MODEL", help="Save the model.")]


class PlotFormat(StrEnum):
    svg = "svg"
    pdf = "pdf"


@dataclass(frozen=True)
class Reading:
    """How to read the table, and which of its rows to use."""

    where: Annotated[
        str | None,
        option(_CHOOSING, metavar="TEST", help='Use only these rows, as in "400 < nm < 700".'),
    ] = None
    sheet: Annotated[
        str | None, option(_READING, metavar="NAME", help="A workbook's sheet, by name or number.")
    ] = None
    rows: Annotated[
        str | None,
        option(_READING, metavar="FIRST:LAST", help="Read only these lines of the file."),
    ] = None
    missing: Annotated[
        list[str] | None,
        option(
            _READING, metavar="MARK", help="A mark for an empty cell, such as -200. Repeatable."
        ),
    ] = None
    censored: Annotated[
        list[str] | None,
        option(
            _READING,
            metavar="WORD=<LIMIT",
            help='A word for a reading beyond a limit, as in "BLQ=<0.05". Repeatable.',
        ),
    ] = None
    layout: Annotated[
        str | None,
        option(
            _READING,
            metavar="FILE",
            help="The table is a plate's grid, and this file's grid says what each well holds.",
        ),
    ] = None
    encoding: Annotated[str, option(_READING, metavar="NAME", help="The text's encoding.")] = (
        "utf-8-sig"
    )
    separator: Annotated[
        str | None,
        option(_READING, metavar="CHAR", help='What parts the cells, or "tab" or "space".'),
    ] = None
    decimal: Annotated[
        str | None, option(_READING, metavar="CHAR", help='The decimal mark: "." or ",".')
    ] = None
    date_order: Annotated[
        str | None, option(_READING, metavar="dmy|mdy", help="Whether the day or month is first.")
    ] = None
    header: Annotated[
        int | None, option(_READING, metavar="LINE", help="The line that names the columns.")
    ] = None
    no_header: Annotated[
        bool, option(_READING, "--no-header", help="No line does: call the columns c1, c2...")
    ] = False
    scheduler: Annotated[
        str | None,
        option(_RUNNING, metavar="ADDRESS", help="Work on a trusted Dask cluster."),
    ] = None

    def limits(self) -> dict[str, str]:
        """A limit may have a decimal comma, so each flag holds one word."""
        pairs = (text.partition("=") for text in self.censored or ())
        return {word.strip(): limit for word, _, limit in pairs}


@dataclass(frozen=True)
class ColumnChoice:
    """Which columns a model may use."""

    columns: Annotated[
        list[str] | None, option(_CHOOSING, metavar="A,B", help="Use only these columns.")
    ] = None
    drop: Annotated[
        list[str] | None, option(_CHOOSING, metavar="A,B", help="Leave these columns out.")
    ] = None


@dataclass(frozen=True)
class Printing:
    """How results are printed."""

    json: Annotated[bool, option(_OUTPUT, "--json", help="Print the results as JSON.")] = False
    strict: Annotated[
        bool, option(_OUTPUT, "--strict", help="Exit with status 1 if there is a warning.")
    ] = False


@dataclass(frozen=True)
class Showing(Printing):
    """How results are printed and drawn."""

    report: Annotated[
        Path | None, option(_OUTPUT, metavar="PAGE.html", help="Write a page with the plots.")
    ] = None
    plots: Annotated[
        Path | None, option(_OUTPUT, metavar="FOLDER", help="Save each plot as a file there.")
    ] = None
    plot_format: Annotated[PlotFormat, option(_OUTPUT, help="The format for --plots.")] = (
        PlotFormat.svg
    )


@dataclass(frozen=True)
class Output(Showing):
    """All that a fit can leave behind."""

    save: Save = None
    out: Out = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a keyword-only dataclass parameter as an option of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)
    }

    @wraps(command)
    def regrouped(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    flat = [one for name, one in own.items() if name not in groups]
    for group in groups.values():
        flat += inspect.signature(group).parameters.values()
    flat = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in flat]
    vars(regrouped)["__signature__"] = inspect.Signature(flat)
    regrouped.__annotations__ = {one.name: one.annotation for one in flat}
    return regrouped


def split_names(values: Iterable[str] | None, columns: Sequence[str] = ()) -> list[str]:
    """The names in flags such as `--columns a,b`. A column's own name may hold a comma."""
    names = []
    for value in values or ():
        pieces = value.split(",")
        while pieces:
            joined = (",".join(pieces[:count]).strip() for count in range(len(pieces), 1, -1))
            name = next((name for name in joined if name in columns), pieces[0].strip())
            del pieces[: name.count(",") + 1]
            names.append(name if name in columns else name.strip("`"))
    return [name for name in names if name]


def split_pairs(values: Iterable[str] | None, flag: str) -> dict[str, str]:
    """The pairs in flags such as `--start a=1,b=2`."""
    pairs = {}
    for piece in split_names(values):
        name, equals, value = piece.partition("=")
        if not (equals and name.strip()):
            raise SteadfitError(f"{flag} takes NAME=VALUE, not {quoted(piece)}.")
        pairs[name.strip()] = value.strip()
    return pairs


def to_number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise SteadfitError(f"{flag} needs a number, not {quoted(text)}.") from None
