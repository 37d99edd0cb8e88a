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
    split_pairs,
)
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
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
    exposure: Annotated[
        str | None,
        option(_COLUMNS, metavar="COLUMN", help="A count or cost is in proportion to this."),
    ] = None
    monotone: Annotated[
        list[str] | None,
        option(
            _COLUMNS, metavar="A=1,B=-1", help="Predictions never fall with A, nor rise with B."
        ),
    ] = None


@dataclass(frozen=True)
class TrainingFlags:
    """Settings that go to the estimator as they are."""

    effort: Annotated[
        str, option(_MODEL, metavar="fast|good|best", help="Trade time for accuracy.")
    ] = "good"
    loss: Annotated[
        str,
        option(_MODEL, metavar="NAME", help="squared, absolute, relative, poisson or tweedie."),
    ] = "squared"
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
        int | None, option(_LAYERS, metavar="N", help="The most hidden layers. By default, none.")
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
    classify: Annotated[
        bool, option(_MODEL, "--classify", help="Take a target of numbers or booleans for classes.")
    ] = False,
    compact: Annotated[
        bool, option(_MODEL, "--compact", help="Keep one small, fast model, which can be exported.")
    ] = False,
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
    """Predict a column, of numbers or classes, from the others, with no equation and no tuning.

    Example: steadfit cascade houses.csv --target price --save houses.steadfit
    """
    from steadfit.cascade import CascadeRegressor
    from steadfit.cascade.data.classes import holds_classes
    from steadfit.cli.data import open_data
    from steadfit.cli.results import check_outputs, finish

    check_outputs(output, [source])
    with open_data(source, reading) as data:
        target, base, needed = _target_and_base(data, target, formula, seed)
        group, time, weights, exposure = (
            (name := getattr(roles, role)) and data.column(name, f"--{role}")
            for role in ("group", "time", "weights", "exposure")
        )
        table = data.chosen(choice, keep=[target, group, time, weights, exposure, *needed])
        model: Any = CascadeRegressor(
            **asdict(training),
            base=base,
            exposure=exposure,
            monotone=_directions(roles.monotone, data),
            categorical=data.columns(roles.categorical, "--categorical") or None,
            group=group,
            time=time,
            random_state=seed,
            n_jobs=jobs,
        )
        classify = classify or holds_classes(table.head[target])
        model = (_as_classifier(model, target) if classify else model).fit(table, target, weights)
        findings = [] if classify else _of_a_boolean(table.head[target])
        finish(model.compact() if compact else model, data, output, findings, level)


def _directions(given: list[str] | None, data: "Data") -> dict[Any, int] | None:
    directions = {}
    for name, way in split_pairs(given, "--monotone").items():
        if way not in ("1", "+1", "-1"):
            raise SteadfitError(f"--monotone gives each column 1 or -1, not {quoted(way)}.")
        directions[data.column(name, "--monotone")] = int(way)
    return directions or None


def _as_classifier(regressor: Any, target: str) -> Any:
    """With the same settings. One that only a regressor has is refused, and not ignored."""
    from steadfit.cascade import CascadeClassifier

    classifier, defaults = CascadeClassifier(), type(regressor)().get_params()
    for name, value in regressor.get_params(deep=False).items():
        if name in classifier.get_params():
            classifier.set_params(**{name: value})
        elif value != defaults[name]:
            raise SteadfitError(f"`{name}=` is for a number, and {quoted(target)} holds classes.")
    return classifier


def _of_a_boolean(target: Any) -> list[Finding]:
    from steadfit.core.data.cells import kind_of

    message = (
        f"{quoted(target.name)} was predicted as a number, with 0 for false and 1 for true. For "
        "classes and calibrated probabilities, add --classify."
    )
    return [note("boolean_as_number", message)] if kind_of(target) == "boolean" else []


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
