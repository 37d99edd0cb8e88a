"""One table, saved in the ways that people and programs save it.

Each way is either read as the clean table with no flag, or refused with its cause and then read
as the clean table with the flag that the message names.
"""

import datetime
import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from steadfit.core.data.cells import refuse_if_ambiguous
from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table

NAMES = ["site", "day", "dose", "mass", "count"]
ROWS = [
    ["Zürich", datetime.date(2021, 3, 4), 0.5, 1234.5, 1200],
    ["Bern", datetime.date(2021, 3, 15), 1.25, -22.75, 35],
    ["Zürich", datetime.date(2021, 4, 1), 2.0, None, 4100],
    ["Basel", datetime.date(2021, 11, 2), 4.5, 98765.25, 7],
    ["Bern", datetime.date(2021, 12, 30), 8.0, 310.0, 56000],
    ["Basel", datetime.date(2022, 1, 9), 16.5, 0.125, 980],
]
CLEAN = pd.DataFrame(ROWS, columns=NAMES).astype({"day": "datetime64[us]"})
UNITS = ["", "", "mg/L", "kg", "-"]


def texts(number=str, date=str, empty="", label=str):
    def text(cell):
        spell = {str: label, datetime.date: date}.get(type(cell), number)
        return empty if cell is None else spell(cell)

    return [NAMES, *([text(cell) for cell in row] for row in ROWS)]


def csv(separator=",", end="\n", above=(), below=(), rows=None, **spelling):
    def guarded(cell):
        return f'"{cell}"' if separator in cell else cell

    lines = [separator.join(map(guarded, row)) for row in rows or texts(**spelling)]
    return end.join([*above, *lines, *below]) + end


def with_line(text, position, line):
    lines = text.split("\n")
    return "\n".join([*lines[:position], line, *lines[position:]])


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def dated(form):
    return csv(date=lambda day: day.strftime(form))


def marks(thousands, decimal):
    return lambda value: f"{value:,}".translate({ord(","): thousands, ord("."): decimal})


def aligned(pad, empty="NA", gap="  "):
    return "".join(gap.join(pad(c, 10) for c in row) + "\n" for row in texts(empty=empty))


def full_width(value):
    return "".join(chr(ord(sign) + 0xFEE0) for sign in str(value))


COMMA = marks("", ",")
TEXT_FILES = {
    "clean": csv(),
    "semicolons": csv(";"),
    "tabs": csv("\t"),
    "bars": csv("|"),
    "single spaces": csv(" ", empty="NA"),
    "aligned left": aligned(str.ljust),
    "aligned right": aligned(str.rjust),
    "aligned, with a gap": aligned(str.rjust, empty=""),
    "aligned, with a rule": with_line(aligned(str.ljust), 1, "  ".join(["-" * 10] * 5)),
    "aligned, below a title": "Results of the second run, by site\n\n" + aligned(str.rjust),
    "aligned, with a gap, below a title": "Results of run 2, by site\n" + aligned(str.rjust, ""),
    "aligned with tabs and spaces": aligned(str.ljust, gap="\t"),
    "spaces and decimal commas": csv(" ", empty="NA", number=COMMA),
    "Markdown": with_line(each_line(csv(" | "), "| {} |".format), 1, "|---" * 5 + "|"),
    "in a code fence": csv(above=["```csv"], below=["```"]),
    "sep= line": csv(";", above=["sep=;"]),
    "space after commas": csv(", "),
    "spaces around semicolons": csv(" ; "),
    "all quoted": csv(rows=[[f'"{cell}"' for cell in row] for row in texts()]),
    "labels quoted": csv(label='"{}"'.format),
    "quoted after spaces": csv(", ", rows=[[f'"{cell}"' for cell in row] for row in texts()]),
    "separator ends each line": each_line(csv(), "{},".format),
    "separator ends each data line": csv(rows=[NAMES, *([*row, ""] for row in texts()[1:])]),
    "separator ends the header": csv(rows=[[*NAMES, ""], *texts()[1:]]),
    "empty column first": each_line(csv(), ",{}".format),
    "empty column inside": csv(rows=[[*row[:2], "", *row[2:]] for row in texts()]),
    "CRLF": csv(end="\r\n"),
    "CR": csv(end="\r"),
    "CRCRLF": csv(end="\r\r\n"),
    "mixed line ends": csv().replace("\n", "\r\n", 3),
    "no last line end": csv().rstrip(),
    "DOS end of file": csv(end="\r\n") + "\x1a",
    "byte order mark": "\ufeff" + csv(),
    "byte order mark and quotes": "\ufeff" + csv().replace("site", '"site"'),
    "blank lines above": csv(above=["", ""]),
    "blank lines below": csv(below=["", "", ""]),
    "blank line under the header": with_line(csv(), 1, ""),
    "blank line inside": with_line(csv(), 3, ""),
    "line of spaces": with_line(csv(), 3, "   "),
    "row of separators inside": with_line(csv(), 3, ",,,,"),
    "rows of separators below": csv(";", below=[";;;;"] * 30),
    "title": csv(above=["Field trial 2021"]),
    "title with commas": csv(above=["Field trial, spring, 2021", ""]),
    "title padded with separators": csv(above=["Field trial,,,,", ",,,,"]),
    "title over semicolons": csv(";", above=["Trial, spring, 2021"], number=COMMA),
    "export details": csv(above=["Operator,AB", "Exported,2022-02-01", "Rows,6", ""]),
    "export details with colons": csv("\t", above=["Gain: 50", "Date:\t2022-02-01"]),
    "long preamble": csv(above=[f"Setting {n},{n}" for n in range(300)]),
    "comments above": csv(above=["# made by logger 2.1", "# site, day, and so on"]),
    "comment with a quotation mark": csv(above=['# 5" pipe, "rough']),
    "comment inside": with_line(csv(), 3, "# lamp changed, see log"),
    "header in a comment": "# " + csv(),
    "header in a comment, spaces": "# " + csv(" ", empty="nan"),
    "header after a hash": "#" + csv("\t"),
    "note below": csv(below=["", "Source: our own measurements"]),
    "end marker": csv(below=["END"]),
    "units": with_line(csv(), 1, ",".join(UNITS)),
    "units in brackets": with_line(csv(), 1, "[],[date],[mg/L],[kg],[1]"),
    "title and units": with_line(csv(above=["Trial"]), 2, ",".join(UNITS)),
    "groups above the header": csv(above=["Where,,Measured,,"]),
    "header repeated": with_line(csv(), 4, ",".join(NAMES)),
    "spaces around names": csv(rows=[[f" {name} " for name in NAMES], *texts()[1:]]),
    "spaces around cells": csv(number=" {} ".format, label="{}\u00a0".format),
    "totals": csv(below=["Total,,32.75,100287.125,62322"]),
    "totals and means": csv(below=["", "Sum,,32.75,100287.125,62322", "Mean,,5.5,20057,10387"]),
    "decimal commas": csv(";", number=COMMA),
    "decimal commas, tabs": csv("\t", number=COMMA),
    "decimal commas, quoted": csv(number=COMMA),
    "thousands commas": csv(number=marks(",", ".")),
    "thousands commas, tabs": csv("\t", number=marks(",", ".")),
    "thousands points": csv(";", number=marks(".", ",")),
    "thousands spaces": csv(";", number=marks(" ", ",")),
    "thousands narrow spaces": csv(";", number=marks("\u202f", ",")),
    "thousands apostrophes": csv(";", number=marks("'", ".")),
    "exponents": csv(number="{:.8E}".format),
    "exponents, decimal commas": csv(";", number=lambda v: f"{v:.8e}".replace(".", ",")),
    "Fortran exponents": csv(number=lambda value: f"{value:.8E}".replace("E", "D")),
    "plus signs": csv(number="{:+}".format),
    "no zero before the point": csv(number=lambda value: str(value).removeprefix("0")),
    "fixed decimals": csv(number="{:.3f}".format),
    "true minus sign": csv(number=lambda value: str(value).replace("-", "−")),
    "negatives in brackets": csv(number=lambda v: f"({-v})" if v < 0 else str(v)),
    "minus sign last": csv(number=lambda value: f"{-value}-" if value < 0 else str(value)),
    "dollars": csv(number=lambda value: f"{'-' * (value < 0)}${abs(value):,}"),
    "euros": csv(";", number=lambda value: marks(".", ",")(value) + " €"),
    "percentages": csv(number=lambda value: f"{100 * value}%"),
    "a unit in each cell": csv(number="{} kg".format),
    "full-width digits": csv(number=full_width),
    "accents apart": unicodedata.normalize("NFD", csv()),
    **{
        f"empty as {marker}": csv(empty=marker)
        for marker in ("NA", "n/a", "NaN", "NULL", "None", "#N/A", "-", "?", ".", " ")
    },
    **{
        f"dates as {form}": dated(form)
        for form in (
            *("%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%m-%Y", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d"),
            *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y年%m月%d日"),
            *("%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM"),
            "%Y-%m-%dT02:00:00.000+02:00",
        )
    },
}


def workbook(rows=None, before=(), after=(), corner=(0, 0), options=None, hidden=False):
    content = io.BytesIO()
    with xlsxwriter.Workbook(
        content, {"default_date_format": "d-mmm-yy", **(options or {})}
    ) as book:
        sheets = [*before, rows or [NAMES, *ROWS], *after]
        for number, sheet_rows in enumerate(sheets):
            sheet = book.add_worksheet()
            for line, row in enumerate(sheet_rows, corner[0]):
                sheet.write_row(line, corner[1], row)
            if hidden and number == 0:
                sheet.hide()
        sheet.activate()
    return content.getvalue()


def one_column_as_text(position, spell):
    def changed(row):
        return [spell(c) if i == position and c is not None else c for i, c in enumerate(row)]

    return workbook([NAMES, *map(changed, ROWS)])


NOTES = [["Read me"], ["Made on", datetime.date(2022, 2, 1)], ["Version", 2]]
WORKBOOKS = {
    "clean": workbook(),
    "notes sheet first": workbook(before=[NOTES]),
    "notes sheet last": workbook(after=[NOTES]),
    "empty sheet first": workbook(before=[[]]),
    "hidden table first": workbook(before=[[["k"], [1], [2], [3]]], hidden=True),
    "away from the corner": workbook(corner=(3, 2)),
    "1904 dates": workbook(options={"date_1904": True}),
    "inline text": workbook(options={"constant_memory": True}),
    "title": workbook([["Field trial"], [], NAMES, *ROWS]),
    "export details": workbook([*NOTES, [], NAMES, *ROWS]),
    "units": workbook([NAMES, UNITS, *ROWS]),
    "groups above the header": workbook([["Where", None, "Measured"], NAMES, *ROWS]),
    "spaces around names": workbook([[f"{name} " for name in NAMES], *ROWS]),
    "empty row": workbook([NAMES, *ROWS[:2], [], *ROWS[2:]]),
    "empty column": workbook([[*row[:2], None, *row[2:]] for row in [NAMES, *ROWS]]),
    "totals": workbook([NAMES, *ROWS, ["Total", None, 32.75, 100287.125, 62322]]),
    "note below": workbook([NAMES, *ROWS, [], ["Masses are dry weights."]]),
    "empty as n/a": workbook([NAMES, *(["n/a" if c is None else c for c in r] for r in ROWS)]),
    "all as text": workbook(texts()),
    "text with decimal commas": workbook(texts(number=COMMA)),
    "one column with decimal commas": one_column_as_text(3, marks(".", ",")),
    "one column with thousands commas": one_column_as_text(3, marks(",", ".")),
    "dates as text": one_column_as_text(1, lambda day: day.strftime("%d/%m/%Y")),
}
NO_FLAG = {
    **{name: text.encode() for name, text in TEXT_FILES.items()},
    "gzip": gzip.compress(csv().encode()),
    **{f"workbook: {name}": content for name, content in WORKBOOKS.items()},
}

EARLY_DAYS = [0, 2, 3, 5]
# Each is the file, the flag that its message must name, its keywords, and the rows that it holds.
NEEDS_A_FLAG = {
    "day or month first": (
        csv(rows=[NAMES, *(texts(date=lambda d: f"{d:%m/%d/%Y}")[i + 1] for i in EARLY_DAYS)]),
        "date_order=",
        {"date_order": "mdy"},
        CLEAN.iloc[EARLY_DAYS],
    ),
    "only thousands commas": (
        csv(rows=[[row[0], row[4]] for row in texts(number=marks(",", "."))]),
        "decimal=",
        {"decimal": "."},
        CLEAN[["site", "count"]],
    ),
    "only thousands points": (
        csv(";", rows=[[row[0], row[4]] for row in texts(number=marks(".", ","))]),
        "decimal=",
        {"decimal": ","},
        CLEAN[["site", "count"]],
    ),
    "empty as n.d.": (csv(empty="n.d."), "missing=", {"missing": ["n.d."]}, CLEAN),
    "empty as #DIV/0!": (csv(empty="#DIV/0!"), "missing=", {"missing": "#DIV/0!"}, CLEAN),
    "a second table below": (
        csv(below=["", "run,a,b,c,d,e", "1,2,3,4,5,6"]),
        "rows=",
        {"rows": "1:7"},
        CLEAN,
    ),
    "workbook: only thousands commas": (
        one_column_as_text(4, marks(",", ".")),
        "decimal=",
        {"decimal": "."},
        CLEAN,
    ),
}


def assert_same(table, expected):
    assert list(table.columns) == list(expected.columns)
    for name in expected.columns:
        refuse_if_ambiguous(table[name])
        numeric = expected[name].dtype.kind in "if"
        assert table[name].dtype.kind in ("if" if numeric else expected[name].dtype.kind)
        np.testing.assert_array_equal(table[name].to_numpy(), expected[name].to_numpy())


@pytest.mark.parametrize("way", NO_FLAG)
@pytest.mark.slow
def test_is_read_with_no_flag(way):
    assert_same(read_table(io.BytesIO(NO_FLAG[way])), CLEAN)


@pytest.mark.parametrize("way", NEEDS_A_FLAG)
def test_is_refused_with_the_flag_that_settles_it(way, use_every_column):
    content, flag, keywords, expected = NEEDS_A_FLAG[way]
    content = content.encode() if isinstance(content, str) else content
    with pytest.raises(SteadfitError, match=flag):
        use_every_column(read_table(io.BytesIO(content)))
    assert_same(read_table(io.BytesIO(content), **keywords), expected)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16", "utf-16-le", "gb18030"])
def test_another_encoding_is_never_guessed(encoding):
    content = csv().encode(encoding)
    with pytest.raises(SteadfitError, match="encoding="):
        read_table(io.BytesIO(content))
    assert_same(read_table(io.BytesIO(content), encoding=encoding), CLEAN)
