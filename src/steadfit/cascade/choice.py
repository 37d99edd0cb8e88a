"""The choice between the regressor and the classifier, for a user who has named neither."""

from itertools import chain
from typing import Any

from steadfit.cascade.estimators import CascadeClassifier, CascadeRegressor
from steadfit.core.data.cells import distinct_labels, kind_of, numbers
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted

# This many rows nearly always show a third distinct value, which saves reading the whole table.
_FIRST_LOOK = 1_000


def cascade_for(
    table: Table, target: str, classify: bool | None = None, **settings: Any
) -> CascadeRegressor | CascadeClassifier:
    """Return the unfitted cascade that suits the target, with the settings that the user gave.

    Text is classified, as is a target with `costs`. So is any target of two values, unless one of
    the settings is for a regressor alone. `classify` overrides these rules.
    """
    costs = settings.pop("costs", None)
    shared = CascadeClassifier().get_params()
    for_regressor = {
        name: value
        for name, value in settings.items()
        if name not in shared and value is not None and value is not False
    }
    if classify is None:
        regresses = for_regressor or settings.get("recipe") == "paper"
        classify = _is_text(table, target) or (not regresses and _has_two_values(table, target))
        classify = classify or costs is not None
    if not classify:
        if costs is not None:
            raise SteadfitError(setting("costs") + " is for classes, and not for a number.")
        return CascadeRegressor(**settings)
    defaults = CascadeRegressor().get_params()
    for name, value in for_regressor.items():
        if value != defaults[name]:
            raise SteadfitError(
                setting(name) + f" is for a number, and {quoted(target)} holds classes.",
                columns=[target],
            )
    given = {name: settings[name] for name in settings if name in shared}
    return CascadeClassifier(costs=costs, **given)


def _is_text(table: Table, name: str) -> bool:
    """Return whether a column is non-numeric text, judged by the first chunk that has values."""
    parts = (part[name] for part in chain([table.head], table.parts()))
    column = next((own for own in parts if own.notna().any()), table.head[name])
    if kind_of(column) not in ("text", "boolean"):
        return False
    try:
        numbers(column)
    except SteadfitError:
        return True
    return False


def _has_two_values(table: Table, name: str) -> bool:
    """Return whether a column has just two distinct values, in the whole table."""
    seen: set[str] = set()
    for part in chain([table.head[:_FIRST_LOOK]], table.parts()):
        seen.update(filter(str.strip, distinct_labels(part[name])[1]))
        if len(seen) > 2:
            return False
    return len(seen) == 2
