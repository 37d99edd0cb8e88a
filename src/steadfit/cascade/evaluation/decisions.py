"""How well a classifier's answers serve: its confusion matrix, and the lift of its ranking."""

from typing import Any, cast

import numpy as np

from steadfit.cascade.evaluation.out_of_fold import GroundTruth
from steadfit.cascade.objectives.classification import MulticlassObjective

_LIFT_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
# The share of a class among fewer rows than this is mostly luck.
_LIFT_ROWS = 20


def confusion_record(
    classes: list[str], truth: GroundTruth, predicted: np.ndarray
) -> dict[str, Any]:
    """Return the classes, the lift, and the confusion matrix, whose rows are the actual classes."""
    confusion = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(confusion, (truth.actual.astype(int), truth.answers(predicted)), 1)
    costs = cast(MulticlassObjective, truth.objective).costs
    counts = confusion.sum(axis=1)
    # The class to find is the one that costs most to miss, and of those the rarest.
    sought = min(
        np.flatnonzero(counts), key=lambda k: (0 if costs is None else -costs[k], counts[k])
    )
    lift = _lift(truth.actual == sought, truth.in_units(predicted)[:, sought])
    return {
        "classes": classes,
        "confusion": confusion.tolist(),
        "costs": None if costs is None else dict(zip(classes, costs.tolist(), strict=True)),
        "lift": {"class": classes[sought], "rows": lift},
    }


def _lift(actual: np.ndarray, probabilities: np.ndarray) -> list[dict[str, float]]:
    """Return how many rows of a class are among the rows that are most likely to be of it."""
    # Rows that tie share their count, so that the table's order gains nothing.
    ties = np.unique(-probabilities, return_inverse=True)[1]
    taken, found = (np.r_[0, np.bincount(ties, own).cumsum()] for own in (None, actual))
    rows = []
    for share in _LIFT_SHARES:
        if (count := share * len(actual)) >= min(_LIFT_ROWS, len(actual)):
            own = float(np.interp(count, taken, found))
            recall = own / actual.sum()
            rows.append(
                {"top": share, "precision": own / count, "recall": recall, "lift": recall / share}
            )
    return rows
