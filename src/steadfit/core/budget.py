"""The time that a fit has left."""

import math
import time
from dataclasses import dataclass

from steadfit.core.compute.threads import stop_if_cancelled

# Wall-clock time, because a deadline may be sent to another machine.
clock = time.time


class OutOfTime(Exception):
    """A step's time ran out before it had anything to predict with."""


@dataclass(frozen=True)
class Budget:
    """Holds a fit's deadline. Checking it, as long loops do, also lets Ctrl-C end the fit."""

    end: float = math.inf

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


UNLIMITED = Budget()
