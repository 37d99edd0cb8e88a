"""The time that a fit has left, and the workers that share it."""

import math
import time
from dataclasses import dataclass

from steadfit.core.compute.threads import Workers, stop_if_cancelled

# The time of day, as a deadline may travel to another machine.
clock = time.time


class OutOfTime(Exception):
    """A node's time ran out before it had anything to predict with."""


@dataclass(frozen=True)
class Budget:
    """Holds a deadline. Long loops check it at every turn, which lets an interrupt end them."""

    end: float = math.inf

    @classmethod
    def of(cls, seconds: float | None) -> "Budget":
        return cls() if seconds is None else cls(clock() + seconds)

    @property
    def limited(self) -> bool:
        return self.end < math.inf

    def left(self) -> float:
        return max(self.end - clock(), 0.0)

    def within(self, seconds: float) -> "Budget":
        """Return this budget, cut to end no more than `seconds` from now."""
        return Budget(min(self.end, clock() + seconds))

    def share(self, fraction: float) -> "Budget":
        """Return the first `fraction` of the time that is left."""
        return self.within(fraction * self.left())

    def expired(self) -> bool:
        stop_if_cancelled()
        return clock() >= self.end

    def check(self) -> None:
        if self.expired():
            raise OutOfTime


@dataclass(frozen=True)
class Resources:
    """The workers and the time that one step of a fit may use."""

    workers: Workers
    budget: Budget = Budget()

    def share(self, fraction: float) -> "Resources":
        """Return the same workers, with the first `fraction` of the time that is left."""
        return Resources(self.workers, self.budget.share(fraction))

    def without_limit(self) -> "Resources":
        return Resources(self.workers)
