"""`steadfit cascade`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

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
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted

if TYPE_CHECKING:
    from steadfit.cli.data import Data

_MODEL, _COLUMNS, _LAYERS = "Model", "What the columns mean", "Layers"


@dataclass(frozen=True)
class RoleFlags:
    """Columns that are more than inputs."""

    categorical: Annotated[
        list[str] | None, option(_COLUMNS, metavar="A,B", help="Columns whose numbers are codes.")
    ] = None
    group: Annotated[
        str | None,
        option(_COLUMNS, metavar="COLUMN", help="Hold out whole groups, such as patients."),
    ] = None
    time: Annotated[
        str | None, option(_COLUMNS, metavar="COLUMN", help="Validate forward in this time.")
    ] = None
    weights: Annotated[
        str | None, option(_COLUMNS, metavar="COLUMN", help="How much each row counts.")
    ] = None


@dataclass(frozen=True)
class TrainingFlags:
    """Settings that go to the estimator as they are."""

    effort: Annotated[
        str, option(_MODEL, metavar="fast|good|best", help="Trade time for accuracy.")
    ] = "good"
    time_limit: Annotated[
        float | None, option(_MODEL, metavar="SECONDS", help="Finish training by then.")
    ] = None
    sample: Annotated[
        int | None, option(_MODEL, metavar="ROWS", help="Train on this many rows, drawn at random.")
    ] = None
    cv: Annotated[
        int | None, option(_MODEL, "--folds", metavar="N", help="Folds to hold out, usually 5.")
    ] = None
    allow_negative: Annotated[
        bool,
        option(_MODEL, "--allow-negative", help="Predict below zero even if the target never was."),
    ] = False
    recipe: Annotated[
        str,
        option(
            _LAYERS, metavar="NAME", help="default, paper (as published) or linear (a baseline)."
        ),
    ] = "default"
    n_nodes: Annotated[
        int | None, option(_LAYERS, "--nodes", metavar="N", help="Input nodes on random subspaces.")
    ] = None
    subspace: Annotated[
        int | None, option(_LAYERS, metavar="N", help="The columns that each of those sees.")
    ] = None
    epsilon: Annotated[
        float | None,
        option(
            _LAYERS,
            metavar="E",
            help="The paper's recipe stops when a layer changes this little. By default, 0.015.",
        ),
    ] = None
    max_layers: Annotated[
        int | None, option(_LAYERS, metavar="N", help="The most hidden layers.")
    ] = None


def cascade(
    source: TableArgument,
    target: Annotated[
        str | None, option(_MODEL, metavar="COLUMN", help="The column to predict.")
    ] = None,
    formula: Annotated[
        str | None,
        option(_MODEL, metavar="TEXT", help="A known law. The trees learn what it leaves over."),
    ] = None,
    *,
    training: TrainingFlags,
    roles: RoleFlags,
    choice: ColumnChoice,
    reading: Reading,
    output: Output,
    level: Level = None,
    jobs: Jobs = None,
    seed: Seed = 0,
) -> None:
    """Predict a column from the others, with no equation and no tuning.

    Example: steadfit cascade houses.csv --target price --save houses.steadfit
    """
    from steadfit.cascade import CascadeRegressor
    from steadfit.cli.data import open_data
    from steadfit.cli.results import check_outputs, finish

    check_outputs(output, [source])
    with open_data(source, reading) as data:
        target, base, needed = _target_and_base(data, target, formula, seed)
        named = {"--group": roles.group, "--time": roles.time, "--weights": roles.weights}
        group, time, weights = (name and data.column(name, flag) for flag, name in named.items())
        table = data.chosen(choice, keep=[target, group, time, weights, *needed])
        model = CascadeRegressor(
            **asdict(training),
            base=base,
            categorical=data.columns(roles.categorical, "--categorical") or None,
            group=group,
            time=time,
            random_state=seed,
            n_jobs=jobs,
        )
        finish(model.fit(table, target, sample_weight=weights), data, output, level=level)


def _target_and_base(
    data: "Data", target: str | None, formula: str | None, seed: int
) -> tuple[str, Any, tuple[str, ...]]:
    """The column to predict, the formula as a regressor, and the columns that it reads."""
    if target is not None:
        target = data.column(target, "--target")
    if formula is None:
        if target is None:
            raise SteadfitError("Name the column to predict with --target.")
        return target, None, ()
    from steadfit.formula import FormulaRegressor
    from steadfit.formula.language.equation import written_equation

    equation = written_equation(formula, data.table.head, target)
    if target not in (None, equation.target) and equation.target in data.table.head:
        raise SteadfitError(
            f"--formula predicts {quoted(equation.target)}, but --target is {quoted(target)}. "
            "Make them agree, or leave out --target."
        )
    # The folds already share the cores.
    base = FormulaRegressor(formula, random_state=seed, n_jobs=1)
    return target or equation.target, base, equation.columns
