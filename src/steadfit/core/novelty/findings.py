"""The finding that says how many new rows are unfamiliar."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted

# Of rows from the training source a few percent are flagged. Far more means that the source moved.
_USUAL_SHARE = 0.03
_MOVED_SHARE = 0.10


def unfamiliar_findings(counts: Mapping[str, int], n_rows: int) -> list[Finding]:
    """Report the share of unfamiliar rows, given how many rows had each reason."""
    flagged = sum(counts.values())
    if not flagged:
        return []
    share = (
        f"{flagged:,} of {counted(n_rows, 'row')} ({flagged / n_rows:.1%}) "
        f"{'is' if flagged == 1 else 'are'} unlike the training data, most often because "
        f"{max(counts, key=counts.__getitem__)}."
    )
    by_chance = _USUAL_SHARE * n_rows + 3 * np.sqrt(_USUAL_SHARE * n_rows)
    if flagged > max(_MOVED_SHARE * n_rows, by_chance):
        advice = "The table as a whole has moved, so fit again on rows like these."
        return [warning("table_moved", f"{share} {advice}")]
    return [note("unfamiliar_rows", f"{share} Trust their predictions less.")]


def reason_counts(reasons: pd.Series) -> dict[str, int]:
    """Return how many rows have each reason for being unfamiliar."""
    return {reason: int(count) for reason, count in reasons.value_counts().items() if reason}
