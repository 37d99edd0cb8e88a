"""Doing what a message about the data advises makes that message go away."""

import datetime
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xlsxwriter

from steadfit import FormulaRegressor, SteadfitError

FIT = "formula t 'y = a*x + b'"
WIDE = "formula t 'value = a*x + b' --wide"
PREDICT = "predict m t --out o.csv"
ROWS = [[x, round(20 + 2 * x + x * 7 % 3 / 10, 1)] for x in range(1, 25)]


def csv(rows=ROWS, header="x,y", separator=","):
    return header + "\n" + "".join(separator.join(map(str, row)) + "\n" for row in rows)


def beside(cells, name="z"):
    return csv([[*row, cells[i % len(cells)]] for i, row in enumerate(ROWS)], f"x,y,{name}")


def workbook(error=None, rows=ROWS):
    def write(path):
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet("Data")
            for number, row in enumerate([["x", "y"], *rows]):
                sheet.write_row(number, 0, row)
            if error:
                sheet.write_formula(3, 1, "=1/0", None, error)

    return write


def parquet(path):
    pd.DataFrame(ROWS, columns=["x", "y"]).to_parquet(path)


CLEAN = csv()
FIRST_DAY = datetime.date(2024, 1, 31)
DATES = [FIRST_DAY + datetime.timedelta(day) for day in range(24)]
CASCADE = "cascade t --target y --effort fast"
REMARKS = [[x, y, f"box {x}{end} came by van and was late"] for x, y in ROWS for end in "ab"]
MOVED = csv([[x + 100, y + 200] for x, y in ROWS])

# The code or the words of the message, the command, the file, and the flags to add or the new file.
FINDINGS = [
    ("missing_marker", FIT, CLEAN + "25,-999\n", "--missing -999"),
    ("totals_row", FIT, CLEAN + f"300,{sum(y for _, y in ROWS)}\n", "--rows :25"),
    ("short_rows", FIT, CLEAN + "25\n26,72\n", CLEAN + "25,70\n26,72\n"),
    ("repeated_name", "formula t 'y_2 = a*x + b'", beside([1, 2], "y"), beside([1, 2], "y_2")),
    ("similar_labels", f"{FIT} --by z", beside(["North", "north"]), beside(["north"])),
    ("date_numbers", CASCADE, beside(range(45322, 45370, 2), "date"), beside(DATES, "date")),
    ("free_text", CASCADE, csv(REMARKS, "x,y,z"), "--categorical z"),
    ("numbers_and_words", CASCADE, beside([*range(20), *["lost"] * 4]), "--missing lost"),
    ("labels_merged", CASCADE, beside(["North", "north", "south"]), "--categorical z"),
    ("rare_labels", CASCADE, beside([*"aaaaaaaabbbbbbbbcdefghij"]), beside([*"abc"])),
    ("error_cells", FIT, workbook("#DIV/0!"), "--missing '#DIV/0!'"),
    ("error_cells", FIT, workbook("#DIV/0!"), workbook()),
    ("empty_sample", WIDE, beside([""]), beside([1, 2, 4])),
    ("rows_left_out", FIT, CLEAN + "25,\n", CLEAN + "25,70\n"),
    ("name_matched", PREDICT, csv(header="X,y"), CLEAN),
]
# These tell what was done, and ask for no change.
WITHOUT_ADVICE = {"rows_excluded", "number_spelling", "column_renamed", "unfamiliar_rows"}

REFUSALS = [
    ("--encoding", FIT, csv(header="x,y").encode("utf-16"), "--encoding utf-16"),
    ("save it as UTF-8", FIT, beside(["é"]).encode("cp1252"), beside(["é"])),
    (
        "--decimal",
        FIT,
        csv([[x, f"{x + 20},{x * 7 % 9}25"] for x, _ in ROWS], "x;y", ";"),
        "--decimal ,",
    ),
    ("with one mark", FIT, CLEAN + '25,"70,5"\n', CLEAN + "25,70.5\n"),
    (
        "--date-order",
        f"{FIT} --where \"z > '2020-01-01'\"",
        beside(["03/04/2020"]),
        "--date-order dmy",
    ),
    (
        "not a date",
        f"{FIT} --where \"z > '2020-01-01'\"",
        beside([*DATES[1:], "soon"]),
        "--missing soon",
    ),
    ("--missing", FIT, CLEAN + "25,n.d.\n", "--missing n.d."),
    ("empty the cell", FIT, CLEAN + "25,inf\n", CLEAN + "25,\n"),
    ("column of elapsed time", "formula t 'y = a*z + b'", beside(DATES), beside(range(24))),
    ("Put quotes around", FIT, beside(["a"]) + "25,70,a,b\n", beside(["a"]) + '25,70,"a,b"\n'),
    ("--rows", FIT, CLEAN + "25,70,1,2\n", "--rows :25"),
    ("never closed", FIT, beside(['"a', *"b" * 23]), beside(["a", *"b" * 23])),
    (
        "Write NA",
        FIT,
        csv(header="x y", separator=" ") + "25\n26 72\n",
        csv(header="x y", separator=" ") + "25 NA\n26 72\n",
    ),
    ("weight of zero or more", f"{FIT} --weights z", beside([1, -1]), beside([1, 0])),
    (
        "Did you mean 'dose'",
        "formula t 'y = a*dose' --where 'dos > 2'",
        csv(header="dose,y"),
        "--where 'dose > 2'",
    ),
    (
        "Put text in quotes",
        f"{FIT} --where 'z = north'",
        beside(["north"]),
        "--where \"z = 'north'\"",
    ),
    (
        "year first",
        f"{FIT} --where \"z > '01/02/2024'\"",
        beside(DATES),
        "--where \"z > '2024-02-01'\"",
    ),
    ("with 'and' or 'or'", f"{FIT} --where 'x > 1 & x < 20'", CLEAN, "--where 'x > 1 and x < 20'"),
    (
        "in backticks",
        f"{FIT} --where 'CO(GT) > 0'",
        beside([1], "CO(GT)"),
        "--where '`CO(GT)` > 0'",
    ),
    ("one of 'Data'", f"{FIT} --sheet Other", workbook(), "--sheet Data"),
    (
        "'tab' or 'space'",
        f"{FIT} --separator tabs",
        csv(header="x\ty", separator="\t"),
        "--separator tab",
    ),
    ("counting from 1", f"{FIT} --header 0", CLEAN, "--header 1"),
    ("as in '12:340' or '12:'", f"{FIT} --rows 12", CLEAN, "--rows 12:"),
    ("such as 0.95", f"{FIT} --level 95", CLEAN, "--level 0.95"),
    ("End its name with", f"{FIT} --out o.doc", CLEAN, "--out o.xlsx"),
    ("Choose another name", f"{FIT} --save t", CLEAN, "--save other"),
    (
        "Write .csv or .parquet",
        f"{FIT} --out o.xlsx",
        beside(["a" * 40_000, *"b" * 23]),
        "--out o.csv",
    ),
]


@pytest.fixture
def attempt(steadfit_command, tmp_path, monkeypatch):
    """Runs a command on a file, and gives its status and its findings' codes, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(line, content):
        if callable(content):
            content(tmp_path / "t")
        else:
            Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
        status, out, err = steadfit_command(*shlex.split(line), "--json")
        return status, err if status else [found["code"] for found in json.loads(out)["findings"]]

    run(f"{FIT} --save m", CLEAN)
    return run


def followed(line, content, remedy):
    is_flags = isinstance(remedy, str) and remedy.startswith("--")
    return (f"{line} {remedy}", content) if is_flags else (line, remedy)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*FINDINGS, *REFUSALS], ids=lambda case: case[0])
def test_following_the_advice_works(attempt, case):
    sign, line, content, remedy = case
    status, said = attempt(line, content)
    assert status == (2 if case in REFUSALS else 0) and sign in said, said
    status, said = attempt(*followed(line, content, remedy))
    assert status == 0 and sign not in said, said


@pytest.mark.slow
def test_a_moved_table_is_familiar_after_a_fit_on_rows_like_it(attempt):
    assert "table_moved" in attempt(PREDICT, MOVED)[1]
    attempt(f"{FIT} --save m", MOVED)
    assert attempt(PREDICT, MOVED) == (0, [])


@pytest.mark.slow
def test_parquet_rows_are_chosen_with_where(attempt):
    assert "Choose rows with --where" in attempt(f"{FIT} --rows 2:20", parquet)[1]
    assert attempt(f"{FIT} --where 'x < 20'", parquet)[0] == 0


def test_every_finding_about_the_data_is_covered():
    page = (Path(__file__).parents[2] / "docs/findings/data.md").read_text(encoding="utf-8")
    covered = {case[0] for case in FINDINGS} | WITHOUT_ADVICE | {"table_moved"}
    assert set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE)) == covered


X, Y = np.array(ROWS).T


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sign", "refused", "remedy"),
    [
        ("X.toarray", scipy.sparse.csr_array(X[:, None]), lambda X: X.toarray()),
        ("X.reshape", X, lambda X: X.reshape(-1, 1)),
        (
            "Rename them",
            pd.DataFrame(ROWS, columns=["x", "x"]),
            lambda X: X.set_axis(["x", "z"], axis=1),
        ),
    ],
)
def test_advice_that_only_python_gets(sign, refused, remedy):
    with pytest.raises(SteadfitError, match=sign):
        FormulaRegressor().fit(refused, Y)
    assert FormulaRegressor().fit(remedy(refused), Y).score(remedy(refused), Y) > 0.99
