"""Writing what a job leaves behind: the model, tables of results, figures and the report."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit import report, tables
from steadfit.core.data.columns import unused_name
from steadfit.core.data.origin import origin_of
from steadfit.core.findings import Finding, note
from steadfit.core.progress import task
from steadfit.core.summary import Facts, Summary
from steadfit.core.text import listed
from steadfit.workflow.fit import Outcome
from steadfit.workflow.flags import spell_as_flags
from steadfit.workflow.read import Data
from steadfit.workflow.settings import Outputs

_HELD_OUT = Facts("", {"Written for the training rows": "their held-out predictions"}, plotted=True)


def write_outputs(outcome: Outcome, outputs: Outputs) -> Summary:
    """Write each output that was asked for, and return the job's summary."""
    model, data = outcome.model, outcome.data
    level = {} if outputs.level is None else {"level": outputs.level}
    summary = outcome.result.summary()
    summary = summary.extended(outcome.findings) if outcome.findings else summary
    if outputs.save:
        model.save(outputs.save)
    if outputs.params_out:
        write_table(outputs.params_out, model.parameter_table(**level))
    quantiles = []
    if outputs.posterior or outputs.pairs:
        found = write_posterior(model, outputs)
        quantiles = [found.grid()]
        summary = summary.extended(found.findings, {"posterior": found.data()}, quantiles)
    if outputs.draw_out:
        write_table(outputs.draw_out, _draw_rows(model, outputs.n_samples))
    if outputs.out and outcome.forecast is not None:
        write_table(outputs.out, outcome.forecast)
    elif data and outputs.out:
        predict = data.for_parts(
            partial(_predict_rows, model, outputs, level), model.row_dependence
        )
        written = [_HELD_OUT] if hasattr(model, "held_out_table") else []
        summary = summary.extended(write_results(outputs.out, data, predict), sections=written)
    summary = add_reading_account(summary, data) if data else summary

    needs_rows = outputs.figure or outputs.report or outputs.plots or outputs.params_table
    rows = data.rows_to_plot(model.row_dependence) if data and needs_rows else None
    if outputs.params_table:
        report.write_paper_table(outputs.params_table, model, rows, quantiles)
    if outputs.figure:
        left_out = outcome.left_out and outcome.left_out.rows
        report.paper_figure(
            model, rows, outputs.figure, left_out=left_out, **outputs.figure_options
        )
    if outputs.report:
        report.write_page(outputs.report, outcome.result, rows, summary.reworded(spell_as_flags))
    if outputs.plots:
        report.save_plots(outputs.plots, outcome.result, rows, outputs.plot_format)
    return summary


def write_results(
    out: Path, data: Data, predict: Callable[[pd.DataFrame], pd.DataFrame]
) -> list[Finding]:
    """Write the user's rows with the results beside them, a part at a time."""
    names: dict[str, str] = {}
    with tables.open_writer(out) as writer, task("Predicting"):
        for part, cells in data.parts_with_cells(out):
            results = predict(part).set_axis(cells.index)
            names = names or _free_names(results.columns, cells.columns)
            writer.write(pd.concat([cells, results.rename(columns=names)], axis=1))
    if not (renamed := {name: free for name, free in names.items() if free != name}):
        return []
    message = (
        f"The table already has {listed(renamed)}, so the results are in "
        f"{listed(renamed.values())}."
    )
    return [note("column_renamed", message, columns=renamed)]


def add_reading_account(summary: Summary, data: Data) -> Summary:
    """Return the summary with a "Read" line added, which says how the table's file was parsed."""
    if (origin := origin_of(data.table.head)) is None:
        return summary
    # A report has this line in its heading.
    facts = Facts("", {"Read": origin.account}, plotted=True)
    return summary.extended(data={"read": origin.account}, sections=[facts])


def write_table(path: Path, table: pd.DataFrame) -> None:
    with tables.open_writer(path) as writer:
        writer.write(table)


def write_posterior(model: Any, outputs: Outputs) -> Any:
    """Write a formula's draws or their pairs, and return the `Posterior`."""
    from steadfit.formula.posterior.draws import draw_posterior  # Other models never need it.

    found = draw_posterior(model.fitted, outputs.draws)
    if outputs.posterior:
        write_table(outputs.posterior, found.draws)
    if outputs.pairs:
        report.pairs_figure(found.draws, outputs.pairs)
    return found


def _predict_rows(
    model: Any, outputs: Outputs, level: dict[str, float], part: pd.DataFrame
) -> pd.DataFrame:
    results = getattr(model, "held_out_table", model.predict_table)(part, **level)
    if outputs.assign == "distance":
        results["cluster"] = model.predict(part, by="distance")
    if outputs.densities:
        densities = pd.DataFrame(model.score_components(part), index=results.index)
        results = pd.concat([results, densities.add_prefix("log_density_")], axis=1)
    return results


def _draw_rows(mixture: Any, count: int) -> pd.DataFrame:
    rows, clusters = mixture.sample(count)
    drawn = pd.DataFrame(rows, columns=mixture.used_columns)
    return drawn.assign(**{unused_name("cluster", drawn.columns): clusters})


def _free_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    """Map each result column in `ours` to a name that no input column in `theirs` has."""
    taken = {*ours, *theirs}
    return {name: unused_name(name, taken) if name in {*theirs} else name for name in ours}
