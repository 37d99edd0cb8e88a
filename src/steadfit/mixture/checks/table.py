"""Findings on the table's columns and rows."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd

from steadfit.core.data.cells import kind_of, matrix
from steadfit.core.data.origin import cell_at, place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import DROP, MIXTURE, setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.clusters.description import other_traits
from steadfit.mixture.data.columns import (
    MOST_UNKNOWN,
    NO_COMMON_LEVEL,
    ONLY_DESCRIBES,
    list_with_reasons,
)
from steadfit.mixture.families.family import CategoricalFamily
from steadfit.mixture.fitting.fit import MixtureFit
from steadfit.mixture.fitting.gaussian import GaussianFit
from steadfit.mixture.fitting.mixed_type import MixedTypeFit
from steadfit.mixture.prediction import score_rows
from steadfit.mixture.result import MixedTypeModel

_TRAITS_NAMED, _ROWS_NAMED = 4, 5
_INFLATION = 1e5  # A variance inflation factor that leaves only rounding unexplained.
# More than this share of outlying rows, and more than a few, is a sign of the wrong model.
_OUTLYING_SHARE, _FEW_OUTLIERS = 0.03, 5


def check_left_out_columns(fit: GaussianFit) -> Iterator[Finding]:
    """Note unused columns, unused columns that follow the clusters, and IDs that were clustered."""
    head, kinds = fit.intake.table.head, fit.set_aside
    if kinds:
        text = f"Left out {list_with_reasons(kinds)}: clusters are made of measurements."
        if "text" in kinds.values():
            text += " To cluster on categories too, use " + MIXTURE + " in place of Gaussians."
        yield note("columns_left_out", text, columns=kinds)
    if fit.ids:
        text = f"{listed(fit.ids)} looks like an ID, but was used. If it is no measurement, leave "
        yield note("identifier_used", text + _it_out(fit), columns=fit.ids)

    def labels_of(rows: Array) -> Array:
        values = matrix(head.take(rows)[fit.columns], fit.columns)
        return score_rows(fit.mixture, values, "nothing", fit.settings.n_jobs).labels

    if traits := other_traits(head[list(kinds)], labels_of):
        found = [f"in cluster {c}, {own[0]}" for c, own in traits.items()][:_TRAITS_NAMED]
        text = f"Columns that were left out follow the clusters: {'; '.join(found)}."
        yield note("other_columns_agree", text, columns=kinds)


def _it_out(fit: MixtureFit) -> str:
    """Return the words after "Leave" in advice to exclude a column, with the setting to use."""
    if fit.intake.chosen:
        return "it out of " + setting("columns") + "."
    return "it out (" + DROP + ")."


def check_redundant_columns(fit: GaussianFit) -> Iterator[Finding]:
    """Name the fitted columns that are empty, constant or collinear."""
    empty, advice = np.isnan(fit.survey.low), " Leave " + _it_out(fit)
    constant = fit.redundancy.constant & ~empty
    if names := list(compress(fit.columns, empty)):
        text = f"There is no value in {listed(names)}, so the clusters owe nothing to it."
        yield note("empty_column", text + advice, columns=names)
    if names := list(compress(fit.columns, constant)):
        rare = " in all but rare rows" if (fit.survey.low < fit.survey.high)[constant].any() else ""
        text = f"The value of {listed(names)} is constant{rare}, so the clusters owe nothing to it."
        yield note("constant_column", text + advice, columns=names)
    if names := list(compress(fit.columns, _collinear_columns(fit))):
        text = f"{listed(names)} can be computed from earlier columns (it is collinear with them),"
        yield note("collinear_column", f"{text} so it adds no information." + advice, columns=names)


def _collinear_columns(fit: GaussianFit) -> Array:
    """Return whether each column is collinear with earlier ones, or nearly so within clusters."""
    mixture, collinear = fit.run.mixture, fit.redundancy.dependent.copy()
    form, pooled = mixture.form, np.tensordot(mixture.weights, mixture.covariances, axes=1)
    inflation = form.variances(pooled) * form.variances(form.factors(pooled)) ** 2
    collinear[fit.redundancy.kept] |= (inflation > _INFLATION) & (fit.sample.total > 2 * mixture.d)
    return collinear


def check_set_aside_columns(fit: MixtureFit) -> Iterator[Finding]:
    """Name the columns that a `Mixture` chose not to cluster on."""
    if reasons := {name: why for name, why in fit.set_aside.items() if why != ONLY_DESCRIBES}:
        text = f"Did not cluster on {list_with_reasons(reasons)}."
        if usable := [name for name, why in reasons.items() if _can_be_forced(fit, name, why)]:
            which = listed(usable) if len(usable) == 1 else f"one of {listed(usable)}"
            text += f" To use {which} anyway, give it a family (" + setting("families") + ")."
        yield note("columns_set_aside", text, columns=reasons)


def _can_be_forced(fit: MixtureFit, name: str, reason: str) -> bool:
    """Return whether naming a family would bring back a column that was set aside for `reason`."""
    if reason == "ID":
        return kind_of(fit.intake.table.head[name]) != "text"
    return reason not in ("date", "empty", "constant", NO_COMMON_LEVEL)


def check_rows(fit: MixtureFit) -> Iterator[Finding]:
    """Note rows that have empty cells, and weights that are the shares of a histogram."""
    has_empty_column = isinstance(fit, GaussianFit) and np.isnan(fit.survey.low).any()
    if fit.n_incomplete and not has_empty_column:
        rare = isinstance(fit, MixedTypeFit) and any(own.levels for own in fit.model.readers)
        cells = "empty cells or rare levels" if rare else "empty cells"
        yield note(
            "empty_cells",
            f"There are {cells} in {counted(fit.n_incomplete, 'row')}. Such a row is "
            "fitted and assigned by the cells that it has.",
        )
    if fit.sample.histogram:
        yield note(
            "weights_are_shares",
            "The weights look like a histogram's shares, and were taken to stand for about "
            f"{fit.sample.total:,.0f} readings. If you know how many there were, give counts.",
        )


def check_outliers(fit: MixtureFit) -> Iterator[Finding]:
    """Name the rows that are far from every cluster. Many such rows are a warning."""
    table, outliers = fit.intake.table, fit.assignments.outliers
    if outliers.found == 0:
        return
    places, labels, cell = [f"row {row}" for row in outliers.rows[:_ROWS_NAMED]], [], None
    if table.in_memory:  # Of a streamed row, only the position is known.
        labels = list(table.head.index[outliers.rows])
        places = [place(table.head, label) for label in labels[:_ROWS_NAMED]]
        cell = cell_at(table.head, labels[0])
    where = listed(places, quote=False)
    text = f"Found {counted(outliers.found, 'outlying row')}, far from every cluster"
    text += f": {where}." if outliers.found <= _ROWS_NAMED else f". The farthest are {where}."
    if isinstance(fit, GaussianFit) and fit.settings.search and fit.assignments.n_far:
        text += f" The fit left out {counted(fit.assignments.n_far, 'extreme outlier')}."
    text += " Outliers still get the likeliest cluster, and a low log_density. Check their values."
    if outliers.found > max(_OUTLYING_SHARE * fit.n_rows, _FEW_OUTLIERS):
        text += " If they lie together, ask for " + fit.settings.mention_k(fit.n_clusters + 1) + "."
        yield warning("outlying_rows", text, rows=labels, cell=cell)
    else:
        yield note("outlying_rows", text, rows=labels, cell=cell)


def check_new_levels(model: MixedTypeModel, rows: pd.DataFrame, values: Array) -> Iterator[Finding]:
    """Warn of a column in which many of the rows to assign have a level that the model lacks."""
    for j, reader in enumerate(model.readers):
        family, column = model.encoding.families[j], rows[reader.name]
        known = ~np.isnan(values[:, j])
        if isinstance(family, CategoricalFamily):
            known = np.isin(values[:, j], family.levels)
        if (lost := ~known & column.notna().to_numpy()).sum() > MOST_UNKNOWN * len(rows):
            yield warning(
                "unknown_level",
                f"In {counted(lost.sum(), 'row')}, {quoted(reader.name)} has a value that the "
                f"model does not know, such as {quoted(column.iloc[lost.argmax()])}. They were "
                "assigned by their other cells. Correct the spelling, or fit again.",
                columns=[reader.name],
                rows=rows.index[lost],
            )
