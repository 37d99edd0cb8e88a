"""The settings of a cascade, with their checks. `CascadeRegressor` describes their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from steadfit.core.compute.caching import cached_property
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import (
    ModelSettings,
    Settings,
    check_choice,
    check_count,
    check_number,
    declare,
    seed_of,
)
from steadfit.core.settings.kinds import (
    Choice,
    Column,
    Columns,
    Count,
    Integer,
    Number,
    Pairs,
    Switch,
    Text,
)
from steadfit.core.text import quoted

MAX_NODES, MAX_DEPTH = 200, 100
LEAST_ROWS = 10

_PAPER = setting("recipe", "paper")
_COLUMNS, _LAYERS = "What the columns mean", "Layers"
_EFFORTS = {"fast": "Fast", "good": "Good", "best": "Best, and slow"}
_RECIPES = {"default": "Steadfit's", "paper": "As published", "linear": "A linear baseline"}
_LOSSES = {
    "squared": "The mean",
    "absolute": "The median",
    "relative": "Small relative errors",
    "poisson": "Counts (Poisson)",
    "tweedie": "Costs with zeros (Tweedie)",
}


class Direction(Text):
    """Reads the direction of a monotone constraint, which is 1 or -1."""

    def parse(self, name: str, text: str, table: Any) -> Any:
        if text not in ("1", "+1", "-1"):
            raise SteadfitError(name + f" gives each column 1 or -1, not {quoted(text)}.")
        return int(text)


class Keys(Columns):
    """The name of one column, or a list of several that together tell groups apart."""

    def check(self, name: str, value: Any) -> None:
        for column in as_list(value):
            Column().check(name, column)

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        names = super().parse_all(name, texts, table)
        return names[0] if len(names) == 1 else names

    def columns(self, value: Any) -> list[str]:
        return as_list(value)


@dataclass(frozen=True, eq=False, kw_only=True)
class CascadeSettings(ModelSettings):
    """Holds the cascade's hyperparameters and column roles, and refuses those that clash."""

    effort: str = declare(
        "good", Choice(_EFFORTS, metavar="fast|good|best"), "Effort", "Trade time for accuracy."
    )
    loss: str = declare(
        "squared", Choice(_LOSSES), "Aim for", "squared, absolute, relative, poisson or tweedie."
    )
    base: Any = declare(
        None,
        Text(),
        "Known formula",
        "A known law. The trees learn what it leaves over.",
        flag="--formula",
        in_app=False,
    )
    nodes: Sequence[Any] | None = None
    costs: Mapping[Any, float] | None = declare(
        None,
        Pairs(Number(), metavar="CLASS=COST"),
        "Costs of a miss",
        "The cost of missing each class, as in bad=10,good=1. The answer is what costs least.",
        example="bad=10, good=1",
    )
    time_limit: float | None = declare(
        None, Number(positive=True, metavar="SECONDS"), "Time limit", "Finish training by then."
    )
    sample: int | None = declare(
        None,
        Count(LEAST_ROWS, metavar="ROWS"),
        "Rows to sample",
        "Train on this many rows, drawn at random.",
    )
    cv: Any = declare(
        None,
        Integer(),
        "Folds",
        "Folds to hold out. Without it there are 5, which follow any subjects and dates.",
        flag="--folds",
    )
    allow_negative: bool = declare(
        False,
        Switch(),
        "Allow negative predictions",
        "Predict below zero even if the target never was.",
    )

    categorical: Sequence[str | int] | None = declare(
        None,
        Columns(needed=False),
        "Columns of codes",
        "Columns whose numbers are codes.",
        section=_COLUMNS,
    )
    group: str | Sequence[str] | None = declare(
        None,
        Keys(metavar="COLUMN[,COLUMN]"),
        "Groups or series",
        "Hold out whole groups of rows that belong together, such as one patient's. With --time, "
        "each group is a series to forecast.",
        section=_COLUMNS,
        example="shop, product",
    )
    time: str | None = declare(
        None,
        Column(),
        "Forecast along",
        "Test on rows that are later in this column than those that it learned from.",
        section=_COLUMNS,
    )
    exposure: str | None = declare(
        None, Column(), "Exposure", "A count or cost is in proportion to this.", section=_COLUMNS
    )
    monotone: Mapping[str | int, int] | None = declare(
        None,
        Pairs(Direction(), Column(), metavar="A=1,B=-1"),
        "Monotone in",
        "Predictions never fall with A, nor rise with B.",
        section=_COLUMNS,
    )

    recipe: str = declare(
        "default",
        Choice(_RECIPES),
        "Recipe",
        "default, paper (as published) or linear (a baseline).",
        section=_LAYERS,
    )
    n_nodes: int | None = declare(
        None,
        Count(0, MAX_NODES),
        "Subspace nodes",
        "Input nodes on random subspaces.",
        flag="--nodes",
        section=_LAYERS,
    )
    subspace: int | None = declare(
        None, Count(), "Columns a node", "The columns that each such node sees.", section=_LAYERS
    )
    epsilon: float | None = declare(
        None,
        Number(metavar="E"),
        "Epsilon",
        "The paper's recipe stops when a layer changes this little. By default, 0.015.",
        section=_LAYERS,
    )
    max_layers: int | None = declare(
        None,
        Count(0, MAX_DEPTH),
        "Most hidden layers",
        "The most hidden layers. By default, none.",
        section=_LAYERS,
    )

    classifies: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_monotone()
        self._check_costs()
        for node in as_list(self.nodes):
            _check_regressor("Each of " + setting("nodes"), node)
        if self.base is not None:
            _check_regressor(setting("base"), self.base)
        self._check_combinations()
        self._check_recipe()

    @cached_property
    def seed(self) -> int:
        """The seed of the folds and the nodes, which is drawn once from `random_state`."""
        from numpy.random import SeedSequence  # The command's help should not wait for NumPy.

        # Made-up tables are often drawn from seed 0. Folds from that stream would follow a column.
        return int(SeedSequence(seed_of(self.random_state)).spawn(1)[0].generate_state(1)[0] // 2)

    @property
    def directions(self) -> dict[Any, int]:
        """The monotone constraints, without the columns that were given 0."""
        return {name: int(way) for name, way in (self.monotone or {}).items() if way}

    @property
    def has_own_folds(self) -> bool:
        """Whether `cv` is a splitter or a list of folds, and not their number."""
        return not (self.cv is None or isinstance(self.cv, Integral))

    def _check_monotone(self) -> None:
        given = {} if self.monotone is None else self.monotone
        if not isinstance(given, Mapping) or not all(
            isinstance(way, Real) and way in (-1, 0, 1) for way in given.values()
        ):
            raise SteadfitError(
                setting("monotone") + " must give each of its columns 1 (the prediction never "
                f"falls as it rises) or -1 (it never rises), not {quoted(given)}."
            )

    def _check_costs(self) -> None:
        if self.costs is not None and not isinstance(self.costs, Mapping):
            raise SteadfitError(
                setting("costs") + " must give the cost of missing each class, as in "
                f"{{'bad': 10, 'good': 1}}, not {quoted(self.costs)}."
            )
        for name, cost in (self.costs or {}).items():
            check_number(setting("costs") + f" for {quoted(name)}", cost, positive=True)

    def _check_combinations(self) -> None:
        exposure, base = setting("exposure"), setting("base")
        if self.exposure is not None and self.loss not in ("poisson", "tweedie"):
            losses = setting("loss", "poisson") + " or " + setting("loss", "tweedie")
            raise SteadfitError(exposure + " needs " + losses + ".")
        if self.exposure is not None and self.base is not None:
            advice = ", not both. A base can hold the exposure."
            raise SteadfitError("Give " + exposure + " or " + base + advice)
        layered = {_PAPER: self.recipe == "paper", setting("max_layers"): self.max_layers}
        learners = {base: self.base is not None, setting("nodes"): as_list(self.nodes)}
        for name in (name for name, given in (layered | learners).items() if given):
            if name in layered and self.loss not in ("squared", "relative"):
                raise SteadfitError(name + " is only for squared and relative error. Leave it out.")
            if self.directions:
                clash = "With " + name + ", " + setting("monotone") + " could not be kept."
                raise SteadfitError(clash + " Leave one out.")

    def _check_recipe(self) -> None:
        if self.classifies:
            check_choice(setting("recipe"), self.recipe, ("default", "linear"))
        if self.recipe != "default" and as_list(self.nodes):
            recipe = setting("recipe", self.recipe)
            raise SteadfitError(recipe + " cannot take " + setting("nodes") + ".")
        if self.recipe != "paper" and self.epsilon is not None:
            advice = ". The default recipe chooses its depth by held-out error."
            raise SteadfitError(setting("epsilon") + " sets the depth of " + _PAPER + advice)
        for name, most in (("n_nodes", MAX_NODES), ("max_layers", MAX_DEPTH)):
            if self.recipe == "paper" and getattr(self, name) is not None:
                check_count(setting(name), getattr(self, name), 1, most)


class ClassifierSettings(CascadeSettings):
    """Holds a classifier's settings, with those of a regressor left at their defaults."""

    classifies = True


def as_list(value: Any) -> list[Any]:
    """Return the items of a setting that may be None, one item or several."""
    if value is None:
        return []
    one = isinstance(value, str) or hasattr(value, "fit") or not hasattr(value, "__iter__")
    return [value] if one else list(value)


def _check_regressor(name: str, value: Any) -> None:
    methods = ("fit", "predict", "get_params")
    if isinstance(value, type) or not all(hasattr(value, method) for method in methods):
        raise SteadfitError(
            name + " must be a scikit-learn regressor, such as Ridge() or FormulaRegressor(text), "
            f"not {quoted(value)}."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class CascadeChoice(Settings):
    """Declares the options `classify` and `compact`, which no estimator's constructor takes."""

    classify: bool | None = declare(
        None,
        Switch(),
        "Its numbers are classes",
        "Whether the target is classes. By default, if it is text or has two values.",
        flag="--classify/--no-classify",
    )
    compact: bool = declare(
        False, Switch(), "Compact", "Keep one small, fast model, which can be exported."
    )
