"""Files as instruments write them."""

import pytest

from steadfit import load, read_table
from steadfit.core.data.cells import labels
from steadfit.tables import filter_rows

GROWTH = "A1 = low + rise/(1 + exp(-(Time - mid)/width))"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "formula", "parameter", "truth"),
    [
        ("marker-line.txt", "c2 = b + a*exp(-(c1 - mid)^2/(2*s^2))", "mid", 560),
        ("units-row.csv", "CH1 = a*exp(-X/tau)", "tau", 12),
        ("elapsed-time.csv", GROWTH, "mid", 43_200),
        ("stopped-run.txt", GROWTH, "mid", 14_400),
    ],
)
def test_a_fit_needs_no_flag(steadfit_command, cases, tmp_path, name, formula, parameter, truth):
    line = ["formula", cases / name, formula, "--save", tmp_path / "m", "--strict"]
    assert steadfit_command(*line)[0] == 0
    assert load(tmp_path / "m").params_[parameter] == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize("header", [[], ["nm", "counts"]])
@pytest.mark.parametrize(
    "banner", [">>>>>Begin Spectral Data<<<<<", "***End_of_Header***", "---- raw data ----"]
)
def test_a_banner_is_neither_header_nor_data(read, separator, header, banner):
    rows = [header, *([f"{400 + n}.5", f"{n}.25"] for n in range(8))]
    lines = ["Points: 8", banner, *filter(None, map(separator.join, rows)), banner]
    table = read("\n".join(lines))
    assert list(table) == (header or ["c1", "c2"]) and table.shape == (8, 2)


@pytest.mark.parametrize(
    "head",
    [
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-2e-04,1e-05\n",
        "X,CH1,CH2,Step\nIndex,Level,Level,0.5\n",
        "X,CH1,CH2\nSecond,Volt,Volt\n",
    ],
)
def test_units_and_settings_under_the_header(read, codes, head):
    table = read(head + "".join(f"{n},1.5,2.5,\n" for n in range(6)))
    assert (list(table), len(table), codes(table)) == (["X", "CH1", "CH2"], 6, [])


def test_elapsed_time_keeps_its_text_and_compares_as_time(cases):
    table = read_table(cases / "elapsed-time.csv")
    assert labels(table["Time"])[25] == "25:00:00"  # for a model that took it as text
    assert filter_rows(table, "Time < '10:00:00'").sum() == 10
    assert filter_rows(table, "Time < 36000").sum() == 10


def test_an_accent_matches_however_it_is_stored(read):
    table = read("town,y\nZ\u00fcrich,1\nZu\u0308rich,2\nBern,3\n")
    assert filter_rows(table, "town = 'Z\u00fcrich'").tolist() == [True, True, False]
