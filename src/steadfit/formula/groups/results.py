"""What is kept of each group's fit, and the curves, bands and quantities that follow from it."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.archive import State, checked_array
from steadfit.core.types import Array
from steadfit.formula.groups.evidence import Evidence
from steadfit.formula.inference.bands import blanked, curve_band, reading_band
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import Node, evaluate
from steadfit.formula.specification import Specification

_CELLS_AT_ONCE = 2**21  # Of the covariance roots, so that a band's memory does not grow with them.


class Estimates(NamedTuple):
    """One quantity in every group."""

    value: Array
    stderr: Array
    slopes: Array  # (groups, p): by each free parameter


@dataclass(frozen=True)
class Results:
    """Each field runs along the groups, and is NaN for one that was not fitted. See `Evidence`."""

    params: Array
    root: Array
    #: Zero where a parameter has a standard error, and NaN where it has none.
    unknown: Array
    ranges: Array
    n_rows: Array
    spare: Array
    dof: Array
    rss: Array
    r2: Array
    goodness: Array
    noise: Array
    usual_weight: Array
    lack_of_fit: Array

    @classmethod
    def of(cls, evidence: Evidence, fitted: Array, sizes: Array) -> Self:
        """From the evidence on the groups numbered `fitted`, among groups of these sizes."""
        unknown = evidence.confounded | evidence.inert | evidence.at_bound
        measured = evidence._asdict() | {"unknown": np.where(unknown, np.nan, 0.0)}
        kept = {}
        for field in fields(cls):
            kept[field.name] = np.full((len(sizes), *measured[field.name].shape[1:]), np.nan)
            kept[field.name][fitted] = measured[field.name]
        return cls(**kept | {"n_rows": sizes.astype(float)})

    @classmethod
    def from_state(cls, state: State, spec: Specification, count: int) -> Self:
        size, columns = len(spec.curve.parameters), len(spec.curve.columns)
        shapes = {
            "params": (size,),
            "unknown": (size,),
            "root": (size, size),
            "ranges": (columns, 2),
        }
        return cls(**{n: checked_array(a, (count, *shapes.get(n, ()))) for n, a in state.items()})

    @property
    def fitted(self) -> Array:
        return ~np.isnan(self.rss)

    def estimates(self, spec: Specification, node: Node) -> Estimates:
        """An expression of the free parameters, with its error by the delta method."""
        names, blank = spec.curve.parameters, np.where(self.fitted, 0.0, np.nan)
        if node.op == "parameter":
            index = names.index(node.name)
            slopes = np.broadcast_to(np.eye(len(names))[index], self.params.shape)
            stderr = _length(self.root[:, index]) + self.unknown[:, index]
            return Estimates(self.params[:, index], stderr, slopes)
        named = dict(zip(names, self.params.T, strict=True))
        value, *each = (evaluate(n, named, {}) + blank for n in (node, *gradient(node, names)))
        matrix = np.column_stack(each)
        if not node.parameters:
            return Estimates(value, blank, matrix)
        with np.errstate(all="ignore"):
            stderr = _length(np.einsum("gp,gpk->gk", matrix, self.root))
        return Estimates(value, stderr + np.where(matrix != 0, self.unknown, 0).sum(axis=1), matrix)

    def predictions(self, spec: Specification, groups: Array, x: Array) -> Array:
        """The curve in the target's units, for n groups' numbers, or −1, and x (columns, n)."""
        f = np.full(len(groups), np.nan)
        for rows, owners, edges in self._runs(groups, len(groups)):
            f[rows] = spec.curve.values(self.params[owners], x[:, rows], edges)
        return spec.in_target_units(blanked(f, x), x)

    def band(
        self, spec: Specification, groups: Array, x: Array, level: float, sigmas: Any = None
    ) -> Array:
        """Bounds (n, 2) for the curve or, given their `sigmas`, for new readings."""
        f, error = np.full((2, len(groups)), np.nan)
        for rows, owners, edges in self._runs(groups, _CELLS_AT_ONCE // self.root[0].size):
            derivatives = spec.curve.derivatives(self.params[owners], x[:, rows], edges)
            with np.errstate(all="ignore"):
                parts = np.einsum("pn,npk->nk", derivatives[1:], self.root[groups[rows]])
            f[rows], error[rows] = derivatives[0], _length(parts)
        f = blanked(f, x)
        quantile = (
            special.ndtri((1 + level) / 2) if spec.variance_known else self.quantile(level)[groups]
        )
        if sigmas is None:
            return curve_band(spec, x, f, error, quantile)
        noise, usual_weight = self.noise[groups], self.usual_weight[groups]
        return reading_band(spec, x, f, error, quantile, noise, usual_weight, sigmas)

    def quantile(self, level: float) -> Array:
        """How many standard errors reach to each end of a group's intervals."""
        distinct, which = np.unique(self.dof, return_inverse=True)
        return special.stdtrit(distinct, (1 + level) / 2)[which]

    def _runs(self, groups: Array, length: int) -> list[tuple[Array, Array, Array]]:
        """The rows that have a curve, by group and in parts: the rows, their groups, the edges."""
        rows = np.flatnonzero((groups >= 0) & self.fitted[groups])
        rows = rows[np.argsort(groups[rows], kind="stable")]
        runs = []
        for first in range(0, len(rows), max(length, 1)):
            part = rows[first : first + max(length, 1)]
            starts = np.flatnonzero(np.diff(groups[part], prepend=-1))
            runs.append((part, groups[part[starts]], np.append(starts, len(part))))
        return runs


def _length(rows: Array) -> Array:
    """Each row's norm, scaled first so that no square overflows or vanishes."""
    with np.errstate(all="ignore"):
        columns = np.abs(rows.T, order="C")
        largest = columns.max(axis=0, initial=np.finfo(float).tiny)
        return largest * np.linalg.norm(columns / largest, axis=0)
