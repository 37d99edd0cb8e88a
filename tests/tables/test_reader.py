import numpy as np
import pandas as pd
import pytest

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table


def test_the_account_says_how_the_file_was_read(read):
    table = read("Trial\nx;y\ns;m\n1,5;-200\n# pause\n2,5;3\n", missing=[-200])
    assert origin_of(table).account == (
        "text separated by semicolons, decimal commas, header on line 2, units on line 3, "
        "'-200' as empty, remarks on line 5 skipped, 2 rows of 2 columns"
    )


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n# nothing\n", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "Line 3 has 3 cells"),
        ("x,y\n1,2,5\n2,3,5\n", {}, "Line 2 has 3 cells"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n9 1 2\n", {}, "Line 3 has 2 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', {}, "Line 2 has a quotation mark"),
        ('x,y\n1,"a\n2,b\n3,"c\n4,d\n', {}, "Line 2 has a quotation mark"),
        ("x,y\n1,2\n", {"rows": "9:12"}, "rows="),
        ("x,y\n1,2\n", {"rows": "5:2"}, "rows="),
        ("\nx,y\n1,2\n", {"header": 1}, "header="),
        ("x,y\n1,2\n", {"header": 0}, "header="),
        ("x,y\n1,2\n", {"separator": "::"}, "separator="),
        ("x,y\n1,2\n", {"decimal": ";"}, "decimal="),
        ("x,y\n1,2\n", {"date_order": "dym"}, "date_order="),
        ("x,y\n1,2\n", {"encoding": "zip"}, "encoding="),
        ("x,y\n1,2\n", {"sheet": "Data"}, "not a workbook"),
        pytest.param("x" * (1 << 22), {}, "limit", id="long line"),
        pytest.param("1," * 30_000, {}, "limit", id="many columns"),
    ],
)
def test_refusals(read, text, keywords, message):
    with pytest.raises(SteadfitError, match=message):
        read(text, **keywords)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("AirQualityUCI.csv", {"sep": ";", "decimal": ",", "na_values": [-200]}),
        ("PRSA_data_2010.1.1-2014.12.31.csv", {}),
        ("hour.csv", {}),
        ("housing.data", {"sep": r"\s+", "names": [f"c{n}" for n in range(1, 15)]}),
        ("winequality-red.csv", {"sep": ";"}),
        ("winequality-white.csv", {"sep": ";"}),
    ],
)
def test_published_files_agree_with_pandas_told_everything(codes, reference_data, name, keywords):
    path = reference_data / "uci" / "original" / name
    expected = pd.read_csv(path, **keywords).dropna(how="all").dropna(how="all", axis=1)
    table = read_table(path, missing=keywords.get("na_values", ()))
    assert list(table.columns) == list(expected.columns)
    assert (codes(table), origin_of(table).refusals) == ([], {})
    for column in expected.select_dtypes("number"):
        np.testing.assert_allclose(numbers(table[column]), expected[column], rtol=1e-14)
