"""The settings of a cascade. `CascadeRegressor` describes their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.settings import ModelSettings, Settings, declare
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
    """The direction of a monotone constraint, which is 1 or -1."""

    def parse(self, name: str, text: str, table: Any) -> Any:
        if text not in ("1", "+1", "-1"):
            raise SteadfitError(name + f" gives each column 1 or -1, not {quoted(text)}.")
        return int(text)


@dataclass(frozen=True, eq=False, kw_only=True)
class CascadeSettings(ModelSettings):
    """All that a cascade is told, besides its rows."""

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
    time_limit: float | None = declare(
        None, Number(positive=True, metavar="SECONDS"), "Time limit", "Finish training by then."
    )
    sample: int | None = declare(
        None,
        Count(LEAST_ROWS, metavar="ROWS"),
        "Rows to sample",
        "Train on this many rows, drawn at random.",
    )
    cv: Any = declare(None, Integer(), "Folds", "Folds to hold out, usually 5.", flag="--folds")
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
    group: str | None = declare(
        None,
        Column(),
        "Hold out whole",
        "Hold out whole groups of rows that belong together, such as one patient's.",
        section=_COLUMNS,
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


@dataclass(frozen=True, eq=False, kw_only=True)
class CascadeChoice(Settings):
    """The settings for which Python has a class or a method of its own."""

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
