"""Reading the levels of a formula's treatments from all the rows of a table."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from steadfit.core.data.sources import Table
from steadfit.formula.language.treatments import Treatment


def read_levels(
    table: Table, treatments: Sequence[Treatment], readings: Sequence[str], by: Sequence[str]
) -> tuple[Treatment, ...]:
    """Return the treatments with the levels that have a reading. `by` names the groups' keys."""
    names = list(dict.fromkeys([*by, *(one.column for one in treatments)]))

    def distinct(part: pd.DataFrame) -> pd.DataFrame:
        return part.loc[part[list(readings)].notna().any(axis=1), names].drop_duplicates()

    cells, found = pd.concat(map(distinct, table.parts())), []
    for one in treatments:
        own = cells[list(dict.fromkeys([*by, one.column]))].dropna().drop_duplicates()
        is_between = bool(by) and not own.duplicated(list(by)).any()
        found.append(
            replace(Treatment.of(one.column, cells[one.column]), between_groups=is_between)
        )
    return tuple(found)
