"""The choice of solver, and its settings."""

from dataclasses import dataclass

from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice, check_count, check_number


@dataclass(frozen=True)
class Solver:
    name: str = "lm"
    search: bool = True
    max_steps: int | None = None
    learning_rate: float | None = None
    target_mape: float | None = None

    def __post_init__(self) -> None:
        check_choice("`solver=`", self.name, ("lm", "gd", "adam"))
        if self.max_steps is not None:
            check_count("`max_steps=`", self.max_steps)
        for name, value in [
            ("`learning_rate=`", self.learning_rate),
            ("`target_mape=`", self.target_mape),
        ]:
            if value is not None:
                check_number(name, value, positive=True)
                if self.name == "lm":
                    raise SteadfitError(f"{name} needs `solver=` to be 'gd' or 'adam'.")

    @property
    def descends(self) -> bool:
        """Whether it follows the gradient, and so never searches."""
        return self.name != "lm"
