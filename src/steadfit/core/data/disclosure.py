"""Disclosure control: limits on what a fitted model may remember of single rows."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from steadfit.core.data.spelling import spelling_key

#: A model keeps a label or an extreme value only if this many rows share it. With 2, either row
#: could work out the other from their mean. With 5, subjects of a short panel would be forgotten.
LEAST_COUNT = 3
# With 64 bits, a million new labels meet one of a million stored ones less than once in a million.
_DIGEST_BYTES = 8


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
