"""The commands. Each names its files and its settings, and leaves every decision to the workflow.

A command imports the workflow's steps when it runs, so that the help needs no numeric library.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import steadfit
from steadfit.cli.options import Command
from steadfit.cli.printing import Printing, print_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import ModelSettings, Setting
from steadfit.core.settings.fields import SettingTexts, as_list
from steadfit.core.text import quoted
from steadfit.tables.options import ReadOptions
from steadfit.workflow import tasks
from steadfit.workflow.export import Exporting, export_model
from steadfit.workflow.files import STANDARD_STREAM, refuse_overwriting
from steadfit.workflow.settings import FIGURE_OPTIONS, ColumnChoice, Outputs, Reading, WideLayout

if TYPE_CHECKING:
    from steadfit.workflow.fit import Outcome
    from steadfit.workflow.read import Data

# JSON is built in memory, at some hundreds of bytes a row.
MAX_JSON_ROWS = 1_000_000
COMMANDS: dict[str, Command] = {}

_TABLE = typer.Argument(
    metavar="TABLE",
    help="A CSV, TSV, text, Excel or Parquet file, a folder of Parquet files, or - for "
    "standard input.",
)
TableArgument = Annotated[str, _TABLE]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that --save wrote.")]

_READING = {
    **ColumnChoice.declared(),
    **Reading.only("where", "layout", "censored", "scheduler"),
    **ReadOptions.declared(),
}
_SHOWING = Outputs.only("report", "plots", "plot_format") | Printing.declared()
_FITTING = _READING | Outputs.only("save", "out") | _SHOWING
_LEVEL = Outputs.only("level")
_SHAPES_ADVICE = """\
Shapes can be added together, and mixed with anything else that a formula holds. With only its
variable, a shape names its own parameters. Or give them all: names, numbers or expressions.

  steadfit formula spectrum.csv "absorbance = gaussian(nm) + gaussian(nm) + polynomial(nm, 1)"
  steadfit formula plate.csv "response = hill(dose, 0, 100, ec50, n)"\
"""


def command(*settings: Mapping[str, Setting]) -> Callable[[Callable[..., None]], None]:
    """Return a decorator that registers a command, with these groups of settings as its options.

    If two groups have a setting of the same name, the earlier group's is used.
    """

    def register(function: Callable[..., None]) -> None:
        offered: dict[str, Setting] = {}
        for group in settings:
            offered |= {name: one for name, one in group.items() if name not in offered}
        COMMANDS[function.__name__] = Command(function, offered)

    return register


def _fit_and_report(
    fit: "Callable[[Data, SettingTexts], Outcome]", sources: Sequence[str], texts: SettingTexts
) -> None:
    from steadfit.workflow.read import read_data
    from steadfit.workflow.write import write_outputs

    outputs = Outputs.parse(texts)
    with read_data(sources, texts) as data:
        summary = write_outputs(fit(data, texts), outputs)
    Printing.parse(texts).print_summary(summary)


@command(
    tasks.FORMULA,
    WideLayout.declared(),
    Reading.only("all_sheets"),
    _FITTING,
    _LEVEL,
    Outputs.only("params_out", "posterior", "draws"),
    Outputs.only("figure", *FIGURE_OPTIONS, "params_table", "pairs"),
)
def formula(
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
    *,
    texts: SettingTexts,
) -> None:
    """Fit your own formula to a table. It needs no starting values.

    Example: steadfit formula assay.csv "rate = Vm*conc/(K+conc)"
    """
    from steadfit.formula.problem.inputs import model_text
    from steadfit.workflow.fit import fit_formula
    from steadfit.workflow.precompile import compile_on_two_cores

    more, last = (rest[:-1], rest[-1]) if rest else ([], None)
    text = model_text(Path(last)) if last and _names_a_file(last) else last
    with compile_on_two_cores(ModelSettings.parse(texts).n_jobs):
        _fit_and_report(lambda data, _: fit_formula(data, text, texts), [source, *more], texts)


def _names_a_file(argument: str) -> bool:
    """Return whether the last argument names a file that holds the formula."""
    looks_like_a_name = re.fullmatch(r"[^*()+]*\.[A-Za-z]+", argument)
    if "=" in argument or not (looks_like_a_name or os.path.isfile(argument)):  # noqa: PTH113
        return False
    if Path(argument).suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise SteadfitError(f"Give the formula last, after the table {quoted(argument)}.")
    return True


@command(tasks.DISCOVERY, _FITTING, _LEVEL)
def discover(source: TableArgument, *, texts: SettingTexts) -> None:
    """Find a formula for a column, when you have the measurements but not the equation.

    --save and --out are for the best formula.

    Example: steadfit discover pendulum.csv --target period
    """
    from steadfit.workflow.fit import discover_formula

    _fit_and_report(discover_formula, [source], texts)


@command(tasks.CASCADE, tasks.Forecasting.declared(), _FITTING, _LEVEL)
def cascade(source: TableArgument, *, texts: SettingTexts) -> None:
    """Predict a column, of numbers or classes, from the others, with no equation and no tuning.

    Example: steadfit cascade houses.csv --target price --save houses.steadfit
    """
    from steadfit.workflow.fit import fit_cascade

    _fit_and_report(fit_cascade, [source], texts)


@command(tasks.CLUSTER, _FITTING, Outputs.only("assign", "densities", "n_samples", "draw_out"))
def cluster(source: TableArgument, *, texts: SettingTexts) -> None:
    """Find the groups that a table's rows fall into.

    The columns may hold measurements, counts, ratings or categories.

    Example: steadfit cluster birds.csv -k 3 --out groups.csv
    """
    from steadfit.workflow.fit import fit_mixture

    _fit_and_report(fit_mixture, [source], texts)


@command(tasks.COMPARISON, _FITTING, _LEVEL)
def compare(
    source: TableArgument,
    others: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MORE FITS]",
            help="Saved fits of formulas, with one in place of the table. They are compared by "
            "likelihood, and tested where one is a special case of another.",
        ),
    ] = None,
    *,
    texts: SettingTexts,
) -> None:
    """Score the mean, a line, formulas and cascades on the same folds, and recommend one.

    --save and --out are for the recommended model.

    Example: steadfit compare pump.csv --target power --formula "power = a + b*speed^3"
    """
    from steadfit.formula.language.statements import statement_texts
    from steadfit.formula.problem.inputs import model_text
    from steadfit.workflow.fit import compare_models, compare_saved_fits

    if others:
        Printing.parse(texts).print_summary(
            compare_saved_fits([source, *others], texts.keys() - Printing.declared())
        )
        return
    formulas = as_list(texts.get("formulas", []))
    files = list(filter(_names_a_file, formulas))
    refuse_overwriting(files, Outputs.declared(), texts, f".{Outputs.parse(texts).plot_format}")
    if files:
        read = {name: "; ".join(statement_texts(model_text(Path(name)))) for name in files}
        texts = {**texts, "formulas": [read.get(text, text) for text in formulas]}
    _fit_and_report(compare_models, [source], texts)


@command(
    tasks.Applying.declared(),
    tasks.Forecasting.declared(),
    _READING,
    Outputs.only("out", "level"),
    Printing.declared(),
    ModelSettings.only("n_jobs"),
)
def predict(
    saved: ModelArgument, source: Annotated[str | None, _TABLE] = None, *, texts: SettingTexts
) -> None:
    """Apply a saved model to a table. Without --out, the rows and results are printed as CSV.

    With --horizon, a model of series makes its own rows, and a table only gives future values.

    Example: steadfit predict houses.steadfit new.csv --out priced.csv
    """
    from steadfit.workflow.apply import Prediction
    from steadfit.workflow.read import read_data
    from steadfit.workflow.write import write_results

    out, printing = Outputs.parse(texts).out, Printing.parse(texts)
    model = steadfit.load(saved)
    if tasks.Forecasting.parse(texts).horizon:
        _forecast(model, source, texts)
        return
    if source is None:
        raise SteadfitError("Name a table to predict, or forecast with " + setting("horizon") + ".")
    with read_data([source], texts) as data:
        prediction = Prediction(model, data, texts)
        if out:
            printing.print_summary(prediction.summary(write_results(out, data, prediction)))
        elif not printing.json:
            findings = write_results(Path(STANDARD_STREAM), data, prediction)
            printing.print_beside_rows(prediction.summary(findings))
        elif data.table.n_rows > MAX_JSON_ROWS:
            raise SteadfitError(f"--json prints at most {MAX_JSON_ROWS:,} rows. Add --out.")
        else:
            parts = map(prediction, data.table.parts())
            rows = [row for part in parts for row in part.to_dict("records")]
            printing.print_summary(prediction.summary().extended(data={"rows": rows}))


def _forecast(model: Any, source: str | None, texts: SettingTexts) -> None:
    from steadfit.workflow.forecast import forecast_saved
    from steadfit.workflow.write import write_table

    out, printing = Outputs.parse(texts).out, Printing.parse(texts)
    forecast = forecast_saved(model, source, texts)
    if out or not printing.json:
        write_table(out or Path(STANDARD_STREAM), forecast.table)
    show = printing.print_summary if out or printing.json else printing.print_beside_rows
    show(forecast.summary())


@command(tasks.Forecasting.declared(), _FITTING, _LEVEL)
def update(saved: ModelArgument, source: TableArgument, *, texts: SettingTexts) -> None:
    """Bring a saved forecast up to date with new rows, without training again.

    Example: steadfit update sales.steadfit may.csv --save may.steadfit --horizon 12
    """
    from steadfit.workflow.fit import update_cascade

    if not texts.keys() & {"save", "horizon"}:
        asks = setting("save") + " to keep the model, or " + setting("horizon") + " to forecast."
        raise SteadfitError("Give " + asks)
    if "out" in texts and "horizon" not in texts:
        raise SteadfitError(setting("out") + " needs " + setting("horizon") + ".")
    model = steadfit.load(saved)
    _fit_and_report(lambda data, _: update_cascade(model, data, texts), [source], texts)


@command(_SHOWING)
def show(saved: ModelArgument, *, texts: SettingTexts) -> None:
    """Print a saved model's summary and findings.

    Example: steadfit show houses.steadfit
    """
    from steadfit.workflow.fit import Outcome
    from steadfit.workflow.write import write_outputs

    outputs, model = Outputs.parse(texts), steadfit.load(saved)
    Printing.parse(texts).print_summary(write_outputs(Outcome(model, model, None), outputs))


@command(Exporting.declared())
def export(saved: ModelArgument, *, texts: SettingTexts) -> None:
    """Write a saved model in a form that needs no Steadfit.

    Example: steadfit export assay.steadfit --to python --out assay.py
    """
    asked, model = Exporting.parse(texts), steadfit.load(saved)
    text, remarks = export_model(model, (asked.to or "").lower(), asked.out)
    print_findings(finding for finding in model.findings_ if finding.severity == "warning")
    for remark in remarks:
        print(remark, file=sys.stderr)
    print(text, end="")


@command(Printing.only("json"))
def shapes(*, texts: SettingTexts) -> None:
    """List the named shapes that a formula may use, such as gaussian(x) and hill(dose).

    Example: steadfit shapes
    """
    from steadfit.formula.language.shapes import SHAPES

    if Printing.parse(texts).json:
        listing = {
            name: {
                "parameters": shape.parameters,
                "formula": shape.formula,
                "about": shape.description,
            }
            for name, shape in SHAPES.items()
        }
        print(json.dumps({"shapes": listing, "findings": []}, indent=2))
        return
    for name, shape in SHAPES.items():
        print(
            f"{name}(x, {', '.join(shape.parameters)}) = {shape.formula}\n  {shape.description}\n"
        )
    print(_SHAPES_ADVICE)


@command()
def app(
    source: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A table, or work that the app saved.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port. With 0, any free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the address in your browser.")] = True,
    *,
    texts: SettingTexts,
) -> None:
    """Fit in your browser: paste a table, type a formula, and watch it fit.

    Example: steadfit app assay.csv
    """
    if not all(map(find_spec, ["plotly", "starlette", "uvicorn"])):
        raise SteadfitError(
            'The app is an extra. In your clone of Steadfit, install it with: pip install ".[app]"'
        )
    from steadfit.app.server import serve

    serve(source, port, browser)
