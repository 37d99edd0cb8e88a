"""Reasons to doubt the predictions for a whole table of new rows."""

from collections.abc import Sequence

import pandas as pd

from steadfit.cascade.data.encoding import NumberColumn
from steadfit.core.data.cells import numbers
from steadfit.core.familiar import outside
from steadfit.core.findings import Finding, warning
from steadfit.core.text import counted, number, quoted


def beyond_the_data(measures: Sequence[NumberColumn], frame: pd.DataFrame) -> list[Finding]:
    """Warn of a column in which most new rows lie outside the range that was learned from."""
    for column in measures:
        (low, high), values = column.span, numbers(frame[column.name])
        if 2 * (beyond := int(outside(values, low, high).sum())) > len(frame):
            return [
                warning(
                    "flat_beyond_data",
                    f"{quoted(column.name)} is outside the range seen ({number(low)} to "
                    f"{number(high)}) in {beyond:,} of {counted(len(frame), 'row')}, and a "
                    "cascade is flat out there. To carry a trend on, fit with `time=` or "
                    "`base=`.",
                )
            ]
    return []
