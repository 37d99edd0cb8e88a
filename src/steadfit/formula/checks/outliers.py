"""The rows that a robust loss set aside."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.origin import place
from steadfit.core.findings import Finding, note
from steadfit.core.text import counted, listed
from steadfit.formula.inference.fits import Fits
from steadfit.formula.noise.robust import OUTLIER_SCALES

_NAMED_ROWS = 8


def outlier_findings(labels: Sequence[Any], fits: Fits, frame: pd.DataFrame) -> list[Finding]:
    """Return a note on the outlying rows, the first of which have these index `labels`."""
    if not labels:
        return []
    count = int(np.nansum(fits.quality.n_outliers))
    shown = [place(frame, label) for label in labels[:_NAMED_ROWS]]
    more = [f"{count - len(shown):,} more"] * (count > len(shown))
    message = (
        f"{counted(count, 'row lies', 'rows lie')} more than {OUTLIER_SCALES:g} times the noise "
        f"from the curve, and had little say in the fit: "
        f"{listed([*shown, *more], _NAMED_ROWS + 1, quote=False)}. Check those readings."
    )
    return [note("outliers", message, rows=labels)]
