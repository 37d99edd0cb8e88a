"""`steadfit cluster`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from steadfit.cli.options import (
    ColumnChoice,
    Jobs,
    Output,
    Reading,
    Seed,
    TableArgument,
    option,
    to_number,
)
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted

if TYPE_CHECKING:
    import pandas as pd

    from steadfit.cli.data import Data
    from steadfit.mixture import GaussianMixture, Mixture

_MODEL, _START, _EM, _OUTPUT = "Model", "The start", "EM", "Output"
_ANY = "Any columns"


@dataclass(frozen=True)
class Method:
    """The estimator's settings that a flag gives as they are, under the estimator's names."""

    max_components: Annotated[
        int, option(_MODEL, "--max-k", metavar="N", help="The most clusters that auto may choose.")
    ] = 100
    search: Annotated[
        bool, option(_START, help="Try several starts and split-and-merge moves, or run plain EM.")
    ] = True
    n_init: Annotated[int, option(_START, "--starts", metavar="N", help="Starts by --init.")] = 1
    init_params: Annotated[
        str,
        option(
            _START,
            "--init",
            metavar="NAME",
            help="Seeding: kmeans, k-means++, maxmin, random_maxmin, random_from_data, "
            "evenly_spaced or random.",
        ),
    ] = "kmeans"
    kmeans_steps: Annotated[
        int | None, option(_START, metavar="N", help="k-means steps after the seeding.")
    ] = None
    kmeans_distance: Annotated[
        str, option(_START, metavar="scaled|euclidean", help="The distance for seeds and k-means.")
    ] = "scaled"
    maxmin_threshold: Annotated[
        float | None,
        option(_START, metavar="D", help="Choose k: add centres until each row is this near one."),
    ] = None
    max_iter: Annotated[int, option(_EM, metavar="N", help="The most steps.")] = 500
    tol: Annotated[
        float, option(_EM, metavar="X", help="Stop at this change in mean log-likelihood.")
    ] = 1e-4
    var_floor: Annotated[float, option(_EM, metavar="X", help="The least variance.")] = 0.0
    reg_covar: Annotated[float, option(_EM, metavar="X", help="Added to each variance.")] = 0.0


@dataclass(frozen=True)
class Families:
    """The flags that ask for a `Mixture` in place of a `GaussianMixture`."""

    family: Annotated[
        list[str] | None,
        option(
            _ANY,
            metavar="auto|COLUMN=FAMILY",
            help="auto uses categories too, chooses each column's family and merges the components "
            "of one hump. A column may be gaussian, student, skewed, bounded, count, ordinal, "
            "categorical or zero_inflated, or only describe the clusters (describe).",
        ),
    ] = None
    min_size: Annotated[
        float,
        option(_ANY, metavar="ROWS", help="A cluster's fewest rows or, below 1, least share."),
    ] = 0
    select_columns: Annotated[
        bool, option(_ANY, help="Set aside the columns that carry no groups.")
    ] = True


@dataclass(frozen=True)
class Extras:
    """What a mixture can write beyond the usual columns."""

    assign: Annotated[
        str,
        option(_OUTPUT, metavar="probability|distance", help="How --out picks a row's cluster."),
    ] = "probability"
    densities: Annotated[
        bool, option(_OUTPUT, "--densities", help="Add each cluster's log density to --out.")
    ] = False
    draw: Annotated[
        int, option(_OUTPUT, metavar="N", help="How many rows to draw for --draw-out.")
    ] = 1000
    draw_out: Annotated[
        Path | None, option(_OUTPUT, metavar="TABLE", help="Write rows drawn from the mixture.")
    ] = None


def cluster(
    source: TableArgument,
    k: Annotated[
        str, option(_MODEL, "-k", "--clusters", metavar="N|auto", help="The number of clusters.")
    ] = "auto",
    covariance: Annotated[
        str | None,
        option(
            _MODEL,
            metavar="FORM",
            help="full (the default), tied, diag, spherical or auto. With --family: auto (the "
            "default), full, equal_volume, equal_shape, equal_orientation, tied, diag or factor.",
        ),
    ] = None,
    weights: Annotated[
        str | None, option(_MODEL, metavar="COLUMN", help="The column of row weights.")
    ] = None,
    prior_strength: Annotated[
        str, option(_MODEL, metavar="ROWS|auto", help="The pull toward a shared covariance.")
    ] = "auto",
    centres: Annotated[
        str | None,
        option(_START, metavar="1,2;3,4|TABLE", help="Start from these centres, in this order."),
    ] = None,
    start_from: Annotated[
        Path | None,
        option(
            _START,
            "--from",
            metavar="MODEL",
            help="Continue from a saved model or an Armadillo file. With --max-iter 0, apply it. "
            "With --family, fit anew and keep the model's numbering.",
        ),
    ] = None,
    jobs: Jobs = None,
    seed: Seed = 0,
    *,
    kinds: Families,
    method: Method,
    choice: ColumnChoice,
    reading: Reading,
    output: Output,
    extras: Extras,
) -> None:
    """Find the groups that a table's rows fall into.

    The default is a mixture of Gaussians. For amounts, counts and categories, add --family auto.

    Example: steadfit cluster birds.csv -k 3 --out groups.csv
    """
    from steadfit.cli.data import open_data
    from steadfit.cli.results import check_outputs, present, with_account
    from steadfit.core.settings import check_choice
    from steadfit.mixture import GaussianMixture, Mixture

    check_outputs(output, filter(None, [source, start_from]), [extras.draw_out])
    check_choice("--assign", extras.assign, ["probability", "distance"])
    mixed = kinds.family not in (None, [], ["gaussian"])
    model = _opened(start_from) if start_from else Mixture() if mixed else GaussianMixture()
    model.set_params(warm_start=start_from is not None, random_state=seed, n_jobs=jobs)
    count = int(k) if k.isdecimal() else k
    if isinstance(model, Mixture):
        others = {"--centres": centres, "--prior-strength": prior_strength != "auto"}
        _refuse_gaussian_flags(method, extras, others)
        model.set_params(
            n_clusters=count,
            covariance_type=covariance or "auto",
            min_cluster_size=kinds.min_size,
            select_columns=kinds.select_columns,
            max_clusters=method.max_components,
            max_iter=method.max_iter,
        )
    elif mixed and start_from:
        raise SteadfitError("With --family, --from needs a model that was saved with --family.")
    elif kinds.min_size or not kinds.select_columns:
        raise SteadfitError("--min-size and --no-select-columns need --family auto.")
    else:
        model.set_params(
            n_components=count,
            covariance_type=covariance or ("auto" if start_from else "full"),
            prior_strength=_auto_or_number(prior_strength, "--prior-strength"),
            **vars(method),
        )
    with open_data(source, reading) as data:
        weights = weights and data.column(weights, "--weights")
        if isinstance(model, Mixture):
            _fit_any_columns(model, data, choice, weights, kinds.family or [])
        else:
            _fit_measurements(model, data, choice, weights, centres)
        summary = model.summary().extended(_write(model, data, output, extras))
        present(model, with_account(summary, data), data.table, output)


def _refuse_gaussian_flags(method: Method, extras: Extras, others: dict[str, Any]) -> None:
    from steadfit.cli.flags import in_flags

    usual = vars(Method(max_components=method.max_components, max_iter=method.max_iter))
    usual |= vars(Extras())
    changed = [name for name, own in (vars(method) | vars(extras)).items() if own != usual[name]]
    flags = [in_flags("`search=False`" if name == "search" else f"`{name}=`") for name in changed]
    if flags := flags + [flag for flag, given in others.items() if given]:
        raise SteadfitError(f"{flags[0]} is only for Gaussians. Leave out either it or --family.")


def _fit_any_columns(
    model: "Mixture", data: "Data", choice: ColumnChoice, weights: str | None, asked: list[str]
) -> None:
    """The columns that --columns does not name still describe the clusters."""
    chosen = data.chosen(choice, keep=[weights]).head.columns
    table = data.chosen(replace(choice, columns=None), keep=[weights])
    families = {name: "describe" for name in table.head.columns if name not in chosen}
    for text in asked:
        name, equals, family = text.rpartition("=")
        if equals:
            families[data.column(name.strip(), "--family")] = family.strip()
        elif text != "auto":
            raise SteadfitError(f"--family takes auto or COLUMN=FAMILY, not {quoted(text)}.")
    earlier = {name: own for name, own in (model.families or {}).items() if name in table.head}
    model.set_params(families=earlier | families or None).fit(table, sample_weight=weights)


def _fit_measurements(
    model: "GaussianMixture",
    data: "Data",
    choice: ColumnChoice,
    weights: str | None,
    centres: str | None,
) -> None:
    from steadfit.mixture.checks import about_other_columns, left_out

    names, unused = _measurements(data, choice, weights)
    if centres:
        model.set_params(means_init=_centres(centres, names))
    model.fit(data.chosen(ColumnChoice(names), keep=[weights]), sample_weight=weights)
    head = data.table.head
    model.findings_ += left_out(unused) + about_other_columns(
        head[list(unused)], lambda rows: model.predict(head[names].take(rows))
    )


def _auto_or_number(text: str, flag: str) -> str | float:
    return text if text == "auto" else to_number(text, flag)


def _opened(path: Path) -> "GaussianMixture | Mixture":
    from steadfit.loading import load
    from steadfit.mixture import GaussianMixture, Mixture
    from steadfit.mixture.exchange import is_armadillo

    model = GaussianMixture.from_armadillo(path) if is_armadillo(path) else load(path)
    if not isinstance(model, GaussianMixture | Mixture):
        raise SteadfitError(f"--from needs a mixture, but {quoted(path)} holds another model.")
    return model


def _measurements(
    data: "Data", choice: ColumnChoice, weights: str | None
) -> tuple[list[str], dict[str, str]]:
    """The columns to fit, and what each of the others holds. An ID that --columns names stays."""
    from steadfit.mixture.data.intake import identifiers, non_numeric

    head = data.chosen(choice, keep=[weights]).head
    offered = [name for name in head.columns if name != weights]
    unused = non_numeric(head[offered])
    if not choice.columns:
        unused |= dict.fromkeys(identifiers(head, offered), "ID")
    if names := [name for name in offered if name not in unused]:
        return names, unused
    raise SteadfitError(
        "Clusters need columns of numbers, but the table has only text, dates and IDs. To cluster "
        "categories, add --family auto. Otherwise name the columns to use with --columns, or "
        "check how the file was read (--separator, --decimal)."
    )


def _centres(text: str, names: list[str]) -> Any:
    """From "1,2;3,4", or from a table with a row for each centre."""
    from steadfit.core.data.cells import matrix
    from steadfit.core.data.columns import select
    from steadfit.tables import read_table

    if any(letter.isalpha() and letter not in "eE" for letter in text):
        return matrix(select(read_table(text), names), names)
    return [[to_number(cell, "--centres") for cell in row.split(",")] for row in text.split(";")]


def _write(model: Any, data: "Data", output: Output, extras: Extras) -> list[Any]:
    """Write --save, --out and --draw-out."""
    import pandas as pd

    from steadfit.cli.results import write_results
    from steadfit.core.data.columns import unused_name
    from steadfit.tables import open_writer

    def results(part: "pd.DataFrame") -> "pd.DataFrame":
        table = model.predict_table(part)
        if extras.assign == "distance":
            table["cluster"] = model.predict(part, by="distance")
        if extras.densities:
            densities = pd.DataFrame(model.score_components(part), index=table.index)
            table = pd.concat([table, densities.add_prefix("log_density_")], axis=1)
        return table

    if extras.draw_out:
        rows, labels = model.sample(extras.draw)
        drawn = pd.DataFrame(rows, columns=model.summary()["columns"])
        drawn[unused_name("cluster", drawn.columns)] = labels
        with open_writer(extras.draw_out) as writer:
            writer.write(drawn)
    if output.save:
        model.save(output.save)
    return write_results(output.out, data, results) if output.out else []
