"""A counter-based random number generator, so that no group's draws depend on other groups.

Each number is looked up from a key, such as the seed and the round, and the position of the
candidate start that it is for. So a group's search ends in the same place alone as in a batch.
"""

import numpy as np
from scipy import special

from steadfit.core.types import Array

_SIZE = 2**15
_NUMBERS = np.random.default_rng(0).uniform(2.0**-53, 1, 2 * _SIZE)

#: What a stream of random numbers is for, such as the seed, the restart and the round.
Key = tuple[int, ...]


class CounterRng:
    """Draws random numbers for many candidate starts at once, one number per start in each call.

    `slots` holds an integer id for each start. A number depends only on that id, the `key` and how
    many calls came before, so starts with equal ids get equal numbers.
    """

    def __init__(self, key: Key, slots: Array) -> None:
        self._key, self._slots, self._counter = key, slots, 0

    @classmethod
    def of(cls, key: Key, slots: Array) -> "CounterRng":
        return cls(key, slots % _SIZE)

    def __len__(self) -> int:
        return len(self._slots)

    def substream(self, name: int, chosen: Array | slice = slice(None)) -> "CounterRng":
        """Return an independent generator for the `chosen` starts, without advancing this one."""
        return CounterRng((*self._key, name), self._slots[chosen])

    def uniform(self) -> Array:
        self._counter += 1
        return _NUMBERS[hash((*self._key, self._counter)) % _SIZE :].take(self._slots)

    def integers(self, limit: Array | float) -> Array:
        """Return whole numbers from zero up to, and not including, the limit."""
        return (self.uniform() * limit).astype(np.intp)

    def uniforms(self, columns: int) -> Array:
        return np.column_stack([self.uniform() for _ in range(columns)])

    def normal(self, columns: int) -> Array:
        return special.ndtri(self.uniforms(columns))
