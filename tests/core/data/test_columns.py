import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitError
from steadfit.core.data.cells import is_identifier, kind_of, labels, matrix, numbers
from steadfit.core.data.columns import as_frame, find_column, select
from steadfit.core.data.inputs import open_table
from steadfit.core.data.origin import Origin, deferred_error
from steadfit.core.data.targets import rows_left_out
from steadfit.core.messages import setting

AMBIGUOUS = deferred_error(SteadfitError("Give " + setting("decimal") + "."))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([1, 2, None], "number"),
        ([1.5, "n.d.", 2.5], "number"),
        (["<0.05"] * 20 + ["0.1", "0.2", "0.3", "0.4", "0.5"], "number"),
        (["a", "b", "3"], "text"),
        (["007", "012", "113"], "text"),
        (pd.Categorical([1, 2]), "text"),
        ([True, None, False], "boolean"),
        (pd.to_datetime(["2020-01-01"]), "date"),
        ([None, np.nan], "empty"),
    ],
)
def test_kind_of_a_column(cells, kind):
    assert kind_of(pd.Series(cells)) == kind


@pytest.mark.parametrize(("cell", "named"), [("<0.05", "'<0.05'"), (np.inf, "an infinite value")])
def test_a_bad_cell_is_refused_with_its_line_even_after_filtering(cell, named):
    frame = pd.DataFrame({"dose": [1.0, 2.0, 3.0, cell]})
    with pytest.raises(SteadfitError, match=f"'dose' has {named} at row 3"):
        numbers(frame["dose"])
    Origin("a.csv", line_runs=[(0, 2), (2, 10)]).attach(frame)
    with pytest.raises(SteadfitError, match=f"'dose' has {named} at line 11"):
        matrix(frame[frame.index > 1], ["dose"])


def test_an_ambiguous_column_is_refused_only_when_it_is_used():
    frame = pd.DataFrame({"a": [1.234], "b": [2.0]})
    Origin("a.csv", refusals={"a": AMBIGUOUS}).attach(frame)
    assert matrix(frame, ["b"]).tolist() == [[2.0]]
    with pytest.raises(SteadfitError, match="decimal="):
        matrix(frame, ["a", "b"])


def test_a_plain_array_is_not_copied():
    values = np.ones((10, 3))
    frame = as_frame(values)
    assert np.shares_memory(matrix(frame, ["x1", "x2", "x3"]), values)


def test_columns_are_found_by_name_case_and_look():
    frame = pd.DataFrame({"t": [1], "T": [2], "Dose": [3], "\u00b5": [4]})
    assert find_column("dose", frame) == "Dose"
    assert find_column("T", frame) == "T"
    assert select(frame, ["\u03bc", "t"]).to_numpy().tolist() == [[4, 1]]
    with pytest.raises(SteadfitError, match=r"no column 'dosse'.*Did you mean 'Dose'"):
        find_column("dosse", frame)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "More than one column is called 'a'"),
        ([[1, 2], [3]], "not a rectangular table"),
        ("data.csv", "read_table"),
    ],
)
def test_what_is_not_a_table_is_refused(table, message):
    with pytest.raises(SteadfitError, match=message):
        as_frame(table)


def test_a_code_has_one_label_whatever_its_type():
    for cells in ([3, 4], [3.0, 4.0, np.nan], ["3", "4"], pd.Categorical([3, 4])):
        assert labels(pd.Series(cells)).dropna().tolist() == ["3", "4"]


def test_identifiers_are_told_from_measurements():
    shuffled = np.random.default_rng(0).permutation(1000)[:50]
    assert is_identifier(pd.Series(range(1, 51), name="instant"))
    assert is_identifier(pd.Series(shuffled, name="patient_id"))
    assert is_identifier(pd.Series([f"R{number}" for number in shuffled], name="ring"))
    assert is_identifier(pd.Series([k for k in range(90, 0, -1) if k % 7], name="case"))
    assert is_identifier(pd.Series([4, 90, 17], name="rownames"))
    assert not is_identifier(pd.Series(shuffled, name="paid"))
    assert not is_identifier(pd.Series(range(0, 500, 5), name="dose"))
    assert not is_identifier(pd.Series(shuffled / 7, name="heat index"))


def test_a_tuple_holds_columns_only_where_rows_would_not_fit():
    X = u, v = np.arange(3.0), np.arange(3.0, 6.0)
    assert open_table(X, y=[1, 2, 3]).head.to_dict("list") == {"x1": [*u], "x2": [*v]}
    assert as_frame(X, n_columns=2).shape == (3, 2)
    for rows in (open_table(X, y=[1, 2]).head, as_frame(X), as_frame(X, n_columns=3)):
        assert rows.to_numpy().tolist() == [[*u], [*v]]


@pytest.mark.parametrize(
    ("offered", "needed", "known"),
    [(["Dose", "DOSE"], ["dose"], []), (["T"], ["t", "T"], []), (["T"], ["t"], ["T"])],
)
def test_letter_case_is_not_guessed_where_it_tells_names_apart(offered, needed, known):
    with pytest.raises(SteadfitError, match="no column"):
        select(pd.DataFrame(columns=offered), needed, known)


def test_a_column_matched_by_letter_case_keeps_the_readers_objection():
    frame = pd.DataFrame({"A": ["1.234"]})
    Origin("a.csv", refusals={"A": AMBIGUOUS}).attach(frame)
    with pytest.raises(SteadfitError, match="decimal="):
        matrix(select(frame, ["a"]), ["a"])


def test_the_note_of_rows_left_out_spells_each_column_as_it_is():
    (finding,) = rows_left_out(5, 4, ["R and D", "sales"])
    assert "an empty cell in 'R and D' or 'sales'." in finding.message
