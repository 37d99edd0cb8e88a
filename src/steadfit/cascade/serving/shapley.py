"""Shapley values by permutation sampling, against a background of typical training rows.

A path turns a typical row into the row in question, one column at a time, and credits each column
with the change that it makes. Every order is also walked backward (Mitchell et al., 2022), which is
exact where columns interact only in pairs. The changes along a path add up, so the values do too.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.serving.profiles import TypicalRows, storable_cells
from steadfit.core.compute.threads import Workers
from steadfit.core.errors import SteadfitError

# The predictions that are spent on one row, and the fewest typical rows, however wide the table.
_STEPS_A_ROW, _LEAST_TYPICAL = 800, 8
_CELLS_A_TASK = 200_000


@dataclass(frozen=True)
class _PermutationPaths:
    """Holds antithetic random orders of the columns, each with the typical row it starts from."""

    fit: FittedCascade
    typical: TypicalRows
    names: list[str]
    #: For each column of the matrix, and then each that is read directly, its place in `names`.
    owners: np.ndarray
    #: For each path, its typical row, that row's prediction, and the step at which a name changes.
    starts: np.ndarray
    first: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, fit: FittedCascade, typical: TypicalRows) -> Self:
        names = list(dict.fromkeys([*fit.encoding.names, *fit.raw_columns]))
        places = [name for name, own in fit.encoding.places.items() for _ in own]
        owners = pd.Index(names).get_indexer([*places, *fit.raw_columns])
        count = min(max(_STEPS_A_ROW // (2 * len(names) or 1), _LEAST_TYPICAL), len(typical.X))
        rng = np.random.default_rng(0)
        forward = rng.permuted(np.tile(np.arange(len(names)), (count, 1)), axis=1)
        starts, steps = np.tile(np.arange(count), 2), np.vstack([forward, len(names) - 1 - forward])
        first = _predict(fit, typical.X, typical.cells)[starts]
        return cls(fit, typical, names, owners, starts, first, steps)

    def attributions(self, rows: TypicalRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions (n, outputs), and their Shapley values (n, names, outputs)."""
        last, width = _predict(self.fit, rows.X, rows.cells), rows.X.shape[1]
        # A step that leaves the row as it was needs no prediction, and nor does a path's last.
        moves = np.take_along_axis(self._differences(rows), self.steps.argsort(axis=1)[None], 2)
        done = moves.cumsum(axis=2)
        row, path, step = np.nonzero(moves & (done < done[..., -1:]))
        own, start = self.steps[:, self.owners][path] <= step[:, None], self.starts[path]
        cells = [
            np.where(own[:, width + k], mine[row], theirs[start])
            for k, (mine, theirs) in enumerate(zip(rows.cells, self.typical.cells, strict=True))
        ]
        X = np.where(own[:, :width], rows.X[row], self.typical.X[start])
        # What a path predicts after no move, after one, and so on.
        after = np.empty((*moves.shape[:2], len(self.names) + 1, last.shape[1]))
        after[:], after[:, :, 0] = last[:, None, None], self.first
        if len(X):
            after[row, path, done[row, path, step]] = _predict(self.fit, X, cells)
        along = np.take_along_axis(after, np.pad(done, ((0, 0), (0, 0), (1, 0)))[..., None], 2)
        changes = np.take_along_axis(np.diff(along, axis=2), self.steps[None, ..., None], 2)
        return last, changes.mean(axis=1)

    def _differences(self, rows: TypicalRows) -> np.ndarray:
        """Return whether each cell differs from that at a path's start, (n, paths, names)."""
        mine, theirs = rows.X[:, None], self.typical.X[self.starts]
        unlike = (mine != theirs) & ~(np.isnan(mine) & np.isnan(theirs))
        found = np.zeros((len(rows.X), *self.steps.shape), dtype=bool)
        for place in range(unlike.shape[2]):
            found[..., self.owners[place]] |= unlike[..., place]
        found[..., self.owners[unlike.shape[2] :]] = True
        return found


def _predict(fit: FittedCascade, X: np.ndarray, cells: list[np.ndarray]) -> np.ndarray:
    frame = pd.DataFrame(dict(zip(fit.raw_columns, cells, strict=True))) if cells else None
    return fit.predict_chunk(fit.encode(frame, X)).reshape(len(X), -1)


def shapley_values(
    fit: FittedCascade, frame: pd.DataFrame, output: int | None, workers: Workers
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each row's baseline and Shapley values, for one output or else for its largest."""
    if fit.typical is None:
        raise SteadfitError(
            "This model was saved by an earlier Steadfit, without the typical rows that an "
            "explanation starts from. Fit it again."
        )
    paths, X = _PermutationPaths.of(fit, fit.typical), fit.encode(frame).X
    cells = [storable_cells(frame[name]) for name in fit.raw_columns]
    size = max(_CELLS_A_TASK // (paths.steps.size * X.shape[1] or 1), 1)
    parts = [
        TypicalRows(X[k : k + size], [own[k : k + size] for own in cells])
        for k in range(0, len(X), size)
    ]
    table = np.vstack(
        [
            np.empty((0, len(paths.names) + 1)),
            *workers.map(partial(_explain_chunk, paths, output), parts),
        ]
    )
    return table[:, 0], dict(zip(paths.names, table[:, 1:].T, strict=True))


def _explain_chunk(paths: _PermutationPaths, output: int | None, rows: TypicalRows) -> np.ndarray:
    last, attributions = paths.attributions(rows)
    chosen = last.argmax(axis=1) if output is None else np.full(len(last), output)
    return np.column_stack(
        [paths.first.mean(axis=0)[chosen], attributions[range(len(last)), :, chosen]]
    )
