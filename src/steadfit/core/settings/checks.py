"""Checks on a setting's value. `name` is how the message calls it, such as `setting("effort")`."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        options = ", ".join(map(quoted, choices))
        raise SteadfitError(name + f" must be one of {options}, not {quoted(value)}.")


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise SteadfitError(name + f" must be a whole number {span}, not {quoted(value)}.")


def check_number(name: str, value: Any, positive: bool = False) -> None:
    """Require a finite number that is not negative, or with `positive`, above zero."""
    finite = isinstance(value, Real) and math.isfinite(value)
    if not finite or value < 0 or (positive and value == 0):
        span = "above zero" if positive else "of zero or more"
        raise SteadfitError(name + f" must be a number {span}, not {quoted(value)}.")


def check_level(level: Any) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise SteadfitError(
            setting("level") + f" must lie between 0 and 1, such as 0.95, not {quoted(level)}."
        )


def seed_of(random_state: Any) -> int:
    """Return an integer seed for any of scikit-learn's forms of `random_state`."""
    import numpy as np  # The command's help reads the settings, and should not wait for NumPy.

    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    check_count(_SEED, random_state, least=0, most=2**32 - 1)
    return int(random_state)


_SEED = setting("random_state")
