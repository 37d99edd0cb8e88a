"""Disclosure control: limits on what a fitted model may remember of single rows."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from steadfit.core.data.spelling import spelling_key
from steadfit.core.findings import Finding
from steadfit.core.text import listed

#: A model keeps a label or an extreme value only if this many rows share it. With 2, either row
#: could work out the other from their mean. With 5, subjects of a short panel would be forgotten.
LEAST_COUNT = 3
# With 64 bits, a million new labels meet one of a million stored ones less than once in a million.
_DIGEST_BYTES = 8
# The messages of these findings quote cells of their columns.
_QUOTING_CELLS = ("similar_labels", "codes_as_category", "labels_merged", "date_numbers")


def digest(text: str, salt: str) -> str:
    """Return a salted hash of a text. It cannot be read, but a guess can be tested against it."""
    return blake2b(
        (salt + text).encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES
    ).hexdigest()


def salt_for(texts: Iterable[str]) -> str:
    """Return a salt that is particular to these texts, so that equal fits still save alike."""
    return digest("\n".join(texts), "")


@lru_cache(maxsize=2**16)
def stored_label(text: str, salt: str) -> str:
    """Return a label as a model holds it, which is as it is if there is no salt.

    Otherwise it is two digests: of what all its spellings share, and of this spelling.
    """
    return f"{digest(spelling_key(text), salt)} {digest(text, salt)}" if salt else text


def stored_key(stored: str, salt: str) -> str:
    """Return what the `stored_label` of each spelling of a label has in common."""
    return stored.partition(" ")[0] if salt else spelling_key(stored)


def coarse_range(values: np.ndarray) -> tuple[float, float]:
    """Return bounds of the values, which hold no NaN, that do not give away a row's own value.

    An extreme that few rows share is rounded outward, by at most a tenth of its distance from the
    median.
    """
    middle = float(np.median(values))
    return -_coarse_maximum(-values, -middle) + 0.0, _coarse_maximum(values, middle) + 0.0


def _coarse_maximum(values: np.ndarray, middle: float) -> float:
    top = float(values.max())
    if np.count_nonzero(values == top) >= LEAST_COUNT or not 1e-300 < top - middle < 1e300:
        return top
    digits = 1 - int(np.floor(np.log10(top - middle)))
    return max(round(float(np.ceil(top * 10.0**digits)) / 10.0**digits, digits), top)


def observation_counts(weights: np.ndarray) -> np.ndarray:
    """Return how many observations each row stands for: its weight if all are whole, or else 1."""
    return weights if (weights % 1 == 0).all() else np.ones(len(weights))


def pooled_quantiles(values: np.ndarray, levels: list[float], weights: np.ndarray) -> np.ndarray:
    """Return quantiles of the values, which hold no NaN, that are no row's own value.

    A quantile that few observations share is the mean of the `LEAST_COUNT` nearest it in rank.
    """
    counts = observation_counts(weights)
    ordered = np.sort(values.repeat(np.minimum(counts, LEAST_COUNT).astype(int)))
    exact = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    first, end = (np.searchsorted(ordered, exact, side) for side in ("left", "right"))
    starts = np.minimum(first - LEAST_COUNT // 2, len(ordered) - LEAST_COUNT).clip(0)
    means = [ordered[start : start + LEAST_COUNT].mean() for start in starts]
    return np.where(end - first < LEAST_COUNT, means, exact)


def anonymous_finding(finding: Finding, inputs: Collection[str]) -> Finding:
    """Return the finding without its rows' labels, as even a number may be a person's ID.

    A message is withheld if it names a row, or quotes a target or a cell of one of the `inputs`.
    """
    names = (row if isinstance(row, str) else f"row {row}" for row in finding.rows)
    if (
        finding.code == "wild_row"
        or (finding.code in _QUOTING_CELLS and any(name in inputs for name in finding.columns))
        or any(name in finding.message for name in names)
    ):
        about = f" about {listed(finding.columns)}" if finding.columns else ""
        message = f"A finding{about} quoted the table, so it was not saved. Fit again to read it."
        finding = replace(finding, message=message)
    return replace(finding, rows=(), cell=None) if finding.rows or finding.cell else finding
