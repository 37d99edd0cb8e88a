"""The forms that a search starts from: power laws, and short sums for a transform of the target."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.expressions.forms import BRACKET, Factor, Free, Term, Terms
from steadfit.formula.discovery.expressions.library import Library, TermShelf
from steadfit.formula.discovery.expressions.variables import Variables
from steadfit.formula.discovery.scoring import Target

#: The powers of the target that may be a sum of monomials. Zero stands for its logarithm.
TRANSFORMS = (1.0, -1.0, 2.0, -2.0, 0.0, 0.5, -0.5)
_BEAM, _BRANCHES, _SEEDS = 32, 6, 2
_FEW, _MOST_CANDIDATES = 3, 36


def envelope(variables: Variables, y: Array) -> Term:
    """The power law that follows the readings' size, whatever their sign."""
    columns, rows = np.flatnonzero(variables.positive), y != 0
    design = np.vstack([np.ones(len(y)), variables.logs[columns]])
    level, *slopes = np.linalg.lstsq(design.T[rows], np.log(np.abs(y[rows])))[0].tolist()
    powers = dict(zip(columns.tolist(), map(Free, slopes), strict=True))
    return Term(float(np.exp(level)), tuple(powers.get(i, 0.0) for i in range(len(variables))))


@np.errstate(all="ignore")
def sums_for(power: float, library: Library, target: Target, most: int) -> list[Terms]:
    """Forms in which this power of the target is a sum of up to `most` monomials."""
    unit = float(np.median(target.y)) if power != 1 else 1.0
    ratios = target.y / unit
    rows = ratios > 0 if power != 1 else np.ones(len(ratios), bool)
    if not unit or rows.mean() < 0.8:  # Noise may take a few readings past zero, but not many.
        return []
    ratios = np.where(rows, ratios, 1)
    transformed = ratios**power if power else np.log(ratios)
    weight = rows * target.weight * ratios ** (1 - power)
    sums = list(_short_sums(library.monomials, transformed * weight, weight, most))
    if len(library.variables) > 1 and most > _FEW:
        sums += _polynomials(library.monomials, transformed * weight, weight, most + _FEW)
    if power == 1:
        return sums
    function, outer = (BRACKET, 1 / power) if power else ("exp", 1.0)
    none = library.variables.none
    return [(Term(unit, none, (Factor(function, inner, outer),)),) for inner in sums]


def _short_sums(shelf: TermShelf, wanted: Array, weight: Array, most: int) -> Iterator[Terms]:
    """The best sums of each length, by orthogonal least squares with a beam."""
    rows = shelf.values * weight
    lengths = np.linalg.norm(rows, axis=1)
    usable = (lengths > 0) & (lengths < np.inf)
    if not (np.isfinite(wanted).all() and usable.any()):
        return
    rows = np.where(usable[:, None], rows / lengths[:, None], 0)
    chosen: list[tuple[int, ...]] = [()]
    basis, left, spare = np.empty((1, 0, len(wanted))), wanted[None], np.ones((1, len(rows)))
    for _ in range(most):
        cost = (left**2).sum(axis=1, keepdims=True)
        gain = np.where(spare > 1e-9, (left @ rows.T) ** 2 / spare, np.nan)
        charges = np.array([shelf.charges[list(c)].sum() for c in chosen])[:, None] + shelf.charges
        scores = len(wanted) * np.log(np.maximum(cost - gain, 1e-12 * cost)) + charges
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
        left = left[parents] - new * (left[parents] * new).sum(axis=1, keepdims=True)
        spare = spare[parents] - (new @ rows.T) ** 2
        for members in map(list, chosen[:_SEEDS]):
            weights = np.linalg.lstsq(rows[members].T, wanted)[0] / lengths[members]
            yield tuple(
                shelf.pieces[i].scaled(w) for i, w in zip(members, weights.tolist(), strict=True)
            )


def _polynomials(shelf: TermShelf, wanted: Array, weight: Array, most: int) -> list[Terms]:
    """What remains of whole polynomials as their weakest terms go, one at a time.

    This finds sums such as (x − z)², none of whose terms is of any use without the others.
    """
    found = []
    for degree in (2, 3):
        members = [
            i
            for i, piece in enumerate(shelf.pieces)
            if set(piece.powers) <= {0, 1, 2, 3} and sum(piece.powers) <= degree
        ]
        if len(members) > min(_MOST_CANDIDATES, len(wanted) // 2):
            break
        rows = shelf.values[members] * weight
        lengths = np.linalg.norm(rows, axis=1)
        rows = rows / lengths[:, None]
        if not (np.isfinite(rows).all() and np.isfinite(wanted).all()):
            break
        gram, pull, kept = rows @ rows.T, rows @ wanted, list(range(len(members)))
        while len(kept) > _FEW:
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-12 * np.eye(len(kept)))
            weights = inverse @ pull[kept]
            if len(kept) <= most:
                sizes = zip(kept, (weights / lengths[kept]).tolist(), strict=True)
                found.append(tuple(shelf.pieces[members[i]].scaled(size) for i, size in sizes))
            del kept[(weights**2 / inverse.diagonal()).argmin()]
    return found
