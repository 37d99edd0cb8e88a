import numpy as np
import pytest

from steadfit.core.errors import SteadfitError
from steadfit.tables import filter_rows

TEXT = """nm,CO(GT),site,day,ok,id,level,when
400,1.5,north,2020-01-01,true,007,1,03/04/2020
500,,south,2020-02-01,false,008,2,03/04/2020
600,3.5,,2020-03-01,true,009,n.d.,03/04/2020
700,-1,north,,false,010,4,03/04/2020
"""


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("400 < nm < 700", [1, 2]),
        ("NM >= 600 OR site = 'south'", [1, 2, 3]),
        ("nm != 400 and not ok", [1, 3]),
        ("(nm > 400) & ~(nm > 600)", [1, 2]),
        ("`CO(GT)` > 0", [0, 2]),
        ("not `CO(GT)` > 0", [3]),
        ("abs(`CO(GT)`)^2 * 100 <= nm / 4 - -50", [3]),
        ("nm % 200 == 0", [0, 2]),
        ("empty(`CO(GT)`) or empty(site)", [1, 2]),
        ('site != "north"', [1]),
        ("site in ('north', 'east')", [0, 3]),
        ("nm not in [400, 700]", [1, 2]),
        ("day >= '2020-02-01'", [1, 2]),
        ("'15 Jan 2020' < day < '2020-02-01 12:00'", [1]),
        ("ok = true", [0, 2]),
        ("id = '007' or id > 9", [0, 3]),
        ("nm = '500'", [1]),
        ("level != 'n.d.'", [0, 1, 3]),
        ("9^9^9^9 > nm / 0", []),
    ],
)
def test_rows_kept(read, condition, rows):
    assert list(np.flatnonzero(filter_rows(read(TEXT), condition))) == rows


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("site = north", "no column 'north'.*quotes"),
        ("nm", "comparison"),
        ("nm > 1 & nm < 5", "'and'"),
        ("CO(GT) > 1", "backticks"),
        ("nm > 'red'", "'red' stands where a number"),
        ("day > 2020-01-01", "in quotes"),
        ("day > '03/04/2020'", "year first"),
        ("when > '2020-01-01'", "date_order="),
        ("level > 1", "'n.d.' at line 4"),
        ("__import__('os') > 1", "the functions are"),
        ("nm.real > 1", "not allowed"),
        ("nm[0] > 1", "only columns"),
    ],
)
def test_refusals(read, condition, message):
    with pytest.raises(SteadfitError, match=message):
        filter_rows(read(TEXT), condition)
