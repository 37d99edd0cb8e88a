"""A quick screen of the residuals, so that groups with even, independent noise cost little more."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.inference.replicates import FTest, find_replicates
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import THOROUGH_GROUPS
from steadfit.formula.solvers.residuals import Residuals, SerialStats

EXACT = 1e10  # A cost below this multiple of the rounding cost is only rounding error.
# The noise is fitted if a normal score exceeds its limit. The scores are of serial correlation,
# slow correlation, noise that grows with the curve or shrinks, and lack of fit.
_LIMITS = np.array([[1.5], [1.5], [1.5], [2.5], [1.5]])
_PATTERN_LIMITS = np.array([[1.8], [0.8], [1.5]])  # The tests for patterns go by the first three.
# Among many groups, some pass any such limit by chance. So the limits rise by these margins, unless
# more than the share `_COMMON` of the groups pass them by the smaller one.
_MARGIN, _PATTERN_MARGIN, _COMMON = 3.5, 1.2, 0.02
# In a group of so many rows, noise that matters scores far more, and a closer look is dear.
_LONG, _LONG_MARGIN = 4096, 1.5
FEW_ROWS = 24  # The scores of fewer rows miss too much.
_MOST_COLUMNS = 4  # Drift is sought along so many columns, as each needs a sort.
_WINDOW_SCORE = 4.0  # A stream's windows have thousands of rows, so a real drift scores far more.


class Screen(NamedTuple):
    """The groups whose residuals call for a closer look. Each array is a mask of the groups."""

    #: Whether the residuals are more than rounding error, so that they say something.
    judged: Array
    #: Whether they may hold a pattern, and whether their size may follow the curve's.
    suspect: Array
    uneven: Array
    #: Whether the noise may be correlated in each order of the rows, shape (orders, groups). The
    #: orders are by each column and then, if there are several, by all columns together.
    correlated: Array
    #: For a stream, the statistics and the residuals of the unsampled windows along some columns.
    windows: dict[int, tuple[SerialStats, Residuals]]

    @classmethod
    def of(cls, at_fit: Residuals, samples: Samples, lack_of_fit: FTest, finished: Array) -> Self:
        """Screen the `finished` groups, with their rows in the order of the first column."""
        batch, has_replicates = at_fit.problem.batch, lack_of_fit.p >= 0
        judged = at_fit.downweighted_squares.cost > EXACT * at_fit.working.rounding_cost
        judged &= finished & (len(batch.x) > 0)
        scores = _scores(at_fit.serial_stats, batch.sizes, -special.ndtri(lack_of_fit.p))
        serial, slow, grows, shrinks, shares = _stand_out(scores, _limits(batch.sizes), _MARGIN)
        correlated = judged & (serial | slow | shares)
        unclear = (batch.sizes < FEW_ROWS) | (len(batch.x) > 1)
        patterns = _stand_out(scores[:3], _PATTERN_LIMITS, _PATTERN_MARGIN)
        suspect, uneven = judged & (unclear | patterns.any(axis=0)), unclear | grows | shrinks
        # The order of replicates moves the scores, and must not move the errors.
        uneven |= has_replicates & (len(batch) <= THOROUGH_GROUPS)
        uneven &= judged & (not at_fit.loss.counts)
        return cls(judged, suspect, uneven, correlated[None], _windows(at_fit, samples))

    def in_every_order(self, at_fit: Residuals, is_pooled: bool) -> Self:
        """Return the screen with the other orders of the rows, and a stream's windows, tried too.

        Groups whose noise `is_pooled` all get the closer look, as together they show more.
        """
        batch, correlated = at_fit.problem.batch, [self.correlated[0]]
        if len(batch.x) > 1:
            orders = [batch.along(k) for k in range(1, min(len(batch.x), _MOST_COLUMNS))]
            for order in (*orders, find_replicates(batch)[0]):
                stats = SerialStats.of(batch, at_fit.weighted, at_fit.trial.fitted, order)
                scores = _scores(stats, batch.sizes, np.zeros(len(batch)))
                clear = _stand_out(scores, _limits(batch.sizes), _MARGIN)
                correlated.append(self.judged & (clear[0] | clear[1]))
            correlated[-1] |= correlated[0]  # That includes a lack of fit.
        for position in self.window_correlations:
            correlated[position] = self.judged
        return self._replace(correlated=np.array(correlated) | (is_pooled and self.judged.any()))

    def without_correlation(self) -> Self:
        return self._replace(correlated=np.zeros_like(self.correlated))

    @property
    def window_correlations(self) -> dict[int, float]:
        """The lag-1 autocorrelation in each column's windows, where it is beyond chance."""
        return {
            position: stats.serial[0]
            for position, (stats, close) in self.windows.items()
            if stats.serial[0] * np.sqrt(close.problem.batch.n_rows) > _WINDOW_SCORE
        }


def _scores(stats: SerialStats, n_rows: Array, lack_of_fit: Array) -> Array:
    serial = stats.serial * np.sqrt(n_rows + 1)
    return np.array([serial, stats.slow, stats.growth, -stats.growth, lack_of_fit])


def _limits(n_rows: Array) -> Array:
    return _LIMITS + _LONG_MARGIN * (n_rows > _LONG)


def _stand_out(scores: Array, limits: Array, margin: float) -> Array:
    """Return which `_scores` are beyond what chance gives among so many groups."""
    are_many = scores.shape[1] > THOROUGH_GROUPS
    is_rare = are_many and (scores > limits + _PATTERN_MARGIN).mean(axis=1).max() <= _COMMON
    return scores > limits + margin * is_rare


def _windows(at_fit: Residuals, samples: Samples) -> dict[int, tuple[SerialStats, Residuals]]:
    found = {}
    for position, rows in samples.dense_windows().items():
        trial = Evaluation(at_fit.problem.curve, rows, at_fit.params)
        close = Residuals(at_fit.problem.on(rows), at_fit.loss, trial).away_from_limits()
        rows, fitted = close.problem.batch, close.trial.fitted
        residuals = close.downweighted.weighted(close.downweighted.y - close.working_fitted)
        stats = SerialStats.of(rows, residuals, fitted, rows.along(position))
        found[position] = stats, close
    return found
