"""What only a target of classes can suffer from: rare classes, and a column that spells them."""

from collections.abc import Mapping

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from steadfit.cascade.data.features import some_rows
from steadfit.cascade.evaluation.leaks import leak_warning
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.nodes.forest import filled
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, listed, quoted

# With fewer rows, a class's share of the table is itself uncertain by a third.
_RARE_ROWS = 10
_SUSPECTS, _LEAK_ROWS = 3, 20_000
# A leak explains nearly all rows outside the commonest class, which are too many for luck.
_LEFT_OVER, _LEAST_OTHERS, _ROWS_A_LABEL = 0.01, 15, 5


def rare_classes(oof: OutOfFold) -> list[Finding]:
    names = np.array([str(label) for label in np.asarray(oof.data.classes)], dtype=object)
    counts, findings = np.bincount(oof.data.y.astype(int)), []
    if (rare := counts < _RARE_ROWS).any():
        message = (
            f"Fewer than {_RARE_ROWS} rows have {quoted(oof.data.target)} of {listed(names[rare])}"
            f" (the rarest has {counted(int(counts.min()), 'row')}), which is too few to learn "
            "or to score a class. Add rows, merge classes, or leave them out (`DataFrame.query`)."
        )
        findings.append(warning("rare_class", message))
    chosen = oof.truth.in_units(oof.predicted).argmax(axis=1)
    if (never := ~rare & (np.bincount(chosen, minlength=len(counts)) == 0)).any():
        message = (
            f"No held-out row has {listed(names[never])} as its most likely class. To find such "
            "rows, rank them by their probability, and do not rely on the predicted class."
        )
        findings.append(note("class_never_predicted", message))
    return findings


def class_leaks(oof: OutOfFold, importance: Mapping[str, float]) -> list[Finding]:
    """An important column whose labels, or whose stretches of values, each hold one class."""
    rows = some_rows(len(oof.data.y), _LEAK_ROWS)
    y = oof.data.y[rows].astype(int)
    others = len(y) - np.bincount(y).max()
    if others < _LEAST_OTHERS:
        return []
    for name in list(importance)[:_SUSPECTS]:
        place = oof.encoding.places[name][0]
        cells = filled(oof.problem.X[rows, place][:, None])[0]
        if not oof.problem.levels[place]:  # One stretch a class, and one for empty cells.
            tree = DecisionTreeClassifier(max_leaf_nodes=y.max() + 2, random_state=0)
            cells = tree.fit(cells, y).apply(cells)
        groups = np.unique(cells.ravel(), return_inverse=True)[1]
        table = np.zeros((groups.max() + 1, y.max() + 1))
        np.add.at(table, (groups, y), 1)
        wrong = len(y) - table.max(axis=1).sum()
        if wrong <= _LEFT_OVER * others and _ROWS_A_LABEL * len(table) <= len(y):
            return [leak_warning([name], oof.data.target)]
    return []
