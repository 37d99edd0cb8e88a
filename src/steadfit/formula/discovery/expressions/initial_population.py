"""The initial population: power laws, and sparse sums for a transform of the target."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.forms import BRACKET, Factor, Free, Term, Terms
from steadfit.formula.discovery.expressions.library import Basis, Library
from steadfit.formula.discovery.expressions.variables import Variables

#: The powers of the target that may be a sum of monomials. Zero stands for its logarithm.
TRANSFORMS = (1.0, -1.0, 2.0, -2.0, 0.0, 0.5, -0.5)
_BEAM, _BRANCHES, _SUMS_KEPT = 32, 6, 2
_FEW, _MOST_CANDIDATES = 3, 36


def power_law_envelope(variables: Variables, y: Array) -> Term:
    """Return the power law that follows the readings' magnitude, whatever their sign."""
    columns, rows = np.flatnonzero(variables.positive), y != 0
    design = np.vstack([np.ones(len(y)), variables.logs[columns]])
    level, *slopes = np.linalg.lstsq(design.T[rows], np.log(np.abs(y[rows])))[0].tolist()
    powers = dict(zip(columns.tolist(), map(Free, slopes), strict=True))
    return Term(float(np.exp(level)), tuple(powers.get(i, 0.0) for i in range(len(variables))))


@np.errstate(all="ignore")
def sparse_regression(power: float, library: Library, target: Target, most: int) -> list[Terms]:
    """Return forms in which this power of the target is a sum of up to `most` monomials."""
    unit = float(np.median(target.y)) if power != 1 else 1.0
    ratios = target.y / unit
    rows = ratios > 0 if power != 1 else np.ones(len(ratios), bool)
    if not unit or rows.mean() < 0.8:  # Noise may take a few readings past zero, but not many.
        return []
    ratios = np.where(rows, ratios, 1)
    transformed = ratios**power if power else np.log(ratios)
    weight = rows * target.weight * ratios ** (1 - power)
    sums = list(_orthogonal_least_squares(library.monomials, transformed * weight, weight, most))
    if len(library.variables) > 1 and most > _FEW:
        sums += _backward_elimination(library.monomials, transformed * weight, weight, most + _FEW)
    if power == 1:
        return sums
    function, outer = (BRACKET, 1 / power) if power else ("exp", 1.0)
    no_powers = library.variables.no_powers
    return [(Term(unit, no_powers, (Factor(function, inner, outer),)),) for inner in sums]


def _orthogonal_least_squares(
    features: Basis[Term], y: Array, weight: Array, most: int
) -> Iterator[Terms]:
    """Yield the best sums of each length, by orthogonal least squares with a beam search."""
    rows = features.values * weight
    norms = np.linalg.norm(rows, axis=1)
    usable = (norms > 0) & (norms < np.inf)
    if not (np.isfinite(y).all() and usable.any()):
        return
    rows = np.where(usable[:, None], rows / norms[:, None], 0)
    chosen: list[tuple[int, ...]] = [()]
    basis, residuals, unspanned = np.empty((1, 0, len(y))), y[None], np.ones((1, len(rows)))
    for _ in range(most):
        cost = (residuals**2).sum(axis=1, keepdims=True)
        gain = np.where(unspanned > 1e-9, (residuals @ rows.T) ** 2 / unspanned, np.nan)
        complexities = (
            np.array([features.complexities[list(c)].sum() for c in chosen])[:, None]
            + features.complexities
        )
        scores = len(y) * np.log(np.maximum(cost - gain, 1e-12 * cost)) + complexities
        branches = min(_BRANCHES if len(chosen) > 1 else _BEAM, len(rows) - 1)
        best = np.argpartition(scores, branches, axis=1)[:, :branches]
        options = [(scores[b, i], b, i) for b, row in enumerate(best.tolist()) for i in row]
        steps: dict[tuple[int, ...], tuple[int, int]] = {}
        for _, b, i in sorted(option for option in options if np.isfinite(option[0])):
            steps.setdefault(tuple(sorted((*chosen[b], i))), (b, i))
        if not steps:
            return
        chosen = list(steps)[:_BEAM]
        parents, added = np.array([steps[c] for c in chosen]).T
        basis, new = basis[parents], rows[added]
        new = new - ((basis @ new[:, :, None]) * basis).sum(axis=1)
        new /= np.linalg.norm(new, axis=1, keepdims=True)
        basis = np.concatenate([basis, new[:, None]], axis=1)
        residuals = residuals[parents] - new * (residuals[parents] * new).sum(axis=1, keepdims=True)
        unspanned = unspanned[parents] - (new @ rows.T) ** 2
        for members in map(list, chosen[:_SUMS_KEPT]):
            weights = np.linalg.lstsq(rows[members].T, y)[0] / norms[members]
            yield tuple(
                features.atoms[i].scale(w) for i, w in zip(members, weights.tolist(), strict=True)
            )


def _backward_elimination(features: Basis[Term], y: Array, weight: Array, most: int) -> list[Terms]:
    """Return the sums that remain as a full polynomial's weakest terms go, one at a time.

    This finds sums such as (x − z)², none of whose terms is of any use without the others.
    """
    found = []
    for degree in (2, 3):
        members = [
            i
            for i, atom in enumerate(features.atoms)
            if set(atom.powers) <= {0, 1, 2, 3} and sum(atom.powers) <= degree
        ]
        if len(members) > min(_MOST_CANDIDATES, len(y) // 2):
            break
        rows = features.values[members] * weight
        norms = np.linalg.norm(rows, axis=1)
        rows = rows / norms[:, None]
        if not (np.isfinite(rows).all() and np.isfinite(y).all()):
            break
        gram, moments, kept = rows @ rows.T, rows @ y, list(range(len(members)))
        while len(kept) > _FEW:
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-12 * np.eye(len(kept)))
            weights = inverse @ moments[kept]
            if len(kept) <= most:
                sizes = zip(kept, (weights / norms[kept]).tolist(), strict=True)
                found.append(tuple(features.atoms[members[i]].scale(size) for i, size in sizes))
            del kept[(weights**2 / inverse.diagonal()).argmin()]
    return found
