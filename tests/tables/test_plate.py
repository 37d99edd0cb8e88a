import io

import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitError, read_plate

OVERFLOW = {"OVRFLW": ">3.5"}


def grids(height=8, width=12):
    readings = np.arange(height * width).reshape(height, width) / 1000 + 0.25
    layout = np.full((height, width), "", object)
    layout[0, :2], layout[1, :3] = "Blank", ["0.5", "serum", "drug: 2"]
    rows, columns = [*"ABCDEFGHIJKLMNOP"[:height]], range(1, width + 1)
    return pd.DataFrame(readings, rows, columns), pd.DataFrame(layout, rows, columns)


def as_file(*texts):
    return io.BytesIO("".join(texts).encode())


def check(table, width=12):
    assert table["well"].tolist() == ["B1", "B2", "B3"]
    assert table["sample"].tolist() == ["standard", "serum", "drug"]
    assert table["dose"].tolist() == pytest.approx([0.5, np.nan, 2], nan_ok=True)
    assert table["value"].tolist() == pytest.approx((width + np.arange(3) - 0.5) / 1000)


@pytest.mark.parametrize("shape", [(8, 12), (16, 24)])
@pytest.mark.parametrize(
    "written", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "lineterminator": "\r\n"}]
)
def test_a_grid_is_found_among_an_instruments_other_lines(shape, written):
    readings, layout = grids(*shape)
    export = as_file("Reader 2\nDate: today\n\n", readings.to_csv(**written), "\nEnd\n")
    check(read_plate(export, as_file(layout.to_csv(**written))), shape[1])


def test_a_workbook_may_hold_both_grids_anywhere(tmp_path):
    with pd.ExcelWriter(tmp_path / "plate.xlsx") as book:
        for grid, row in zip(grids(), (20, 3), strict=True):
            grid.to_excel(book, startrow=row, startcol=2)
    check(read_plate(tmp_path / "plate.xlsx", tmp_path / "plate.xlsx"))


def test_the_blank_is_taken_off_a_limit_too():
    readings, layout = grids()
    readings = readings.astype(object)
    readings.loc["B", 1] = readings.loc["H", 12] = "OVRFLW"
    table = read_plate(as_file(readings.to_csv()), as_file(layout.to_csv()), censored=OVERFLOW)
    assert table["value"].iloc[0] == ">3.2495"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n", "no grid of readings"),
        (grids()[0].to_csv() + "\n" + (grids()[0] * 2).to_csv(), "lines 1:9 and 11:19"),
        (grids(16, 24)[0].to_csv(), "has 384 wells"),
        (grids()[0].to_csv().replace("A,0.25,", "A,OVRFLW,"), "blank in well A1"),
    ],
)
def test_what_is_ambiguous_is_refused(text, words):
    with pytest.raises(SteadfitError, match=words):
        read_plate(as_file(text), as_file(grids()[1].to_csv()), censored=OVERFLOW)


def test_two_commands_lead_from_a_plate_to_concentrations(steadfit_command, examples, tmp_path):
    plate = [examples / "elisa.csv", "--layout", examples / "elisa_layout.csv"]
    plate += ["--censored", "OVRFLW=>3.5"]
    steadfit_command(
        "formula", plate[0], "value = hill(dose)", *plate[1:], "--save", tmp_path / "m"
    )
    _, out, _ = steadfit_command("predict", tmp_path / "m", *plate, "--inverse")
    found = pd.read_csv(io.StringIO(out)).groupby("sample")[["dose_2", "lower"]].mean()[:8]
    made_with = [12, 35, 80, 150, 260, np.nan, 55, 20]
    assert found["dose_2"].tolist() == pytest.approx(made_with, 0.06, nan_ok=True)
    assert 400 < found.loc["S06", "lower"] < 2000


def test_empty_lines_and_padded_column_numbers_change_nothing():
    readings, layout = grids()
    text = readings.rename(columns="{:04.1f}".format).to_csv().replace("\nB,", "\n,,\n \nB,")
    check(read_plate(as_file(text), as_file(layout.to_csv())))
