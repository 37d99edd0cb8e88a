import json

import numpy as np
import pytest
from sklearn import metrics

from steadfit import FitWarning, mape, percentile_error, show_progress
from steadfit.core.findings import emit, note, quietly, warning
from steadfit.core.messages import setting
from steadfit.core.metrics import scores
from steadfit.core.progress import task
from steadfit.core.summary import Facts, Grid, Summary
from steadfit.core.text import with_uncertainty


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (238.94213, 2.70701, "238.9 ± 2.7"),
        (5.5015643e-4, 7.2668e-6, "0.0005502 ± 0.0000073"),
        (5.0123e-12, 2.04e-14, "(5.012 ± 0.020)e-12"),
        (12345.0, 996.0, "12300 ± 1000"),
        (-0.0001, 0.31, "-0.0001 ± 0.31"),
        (0.0853, 643.0, "0.085 ± 640"),
        (1e-17, 0.31, "0.00 ± 0.31"),
        (0.3749, 33110.0, "0.37 ± 3.3e+04"),
        (3.0, 1e-16, "3 ± 1e-16"),
        (2.5, np.nan, "2.5 ± unknown"),
    ],
)
def test_a_value_is_rounded_to_its_uncertainty(value, error, text):
    assert with_uncertainty(value, error) == text


def test_a_summary_is_json_with_null_for_unknowns():
    summary = Summary("T", [note("a", "A")], {"stderr": {"K": np.nan}, "n": np.arange(2)}, [])
    assert json.loads(json.dumps(summary, allow_nan=False)) == {
        "stderr": {"K": None},
        "n": [0, 1],
        "findings": [
            {
                "code": "a",
                "severity": "note",
                "message": "A",
                "settings": {},
                "columns": [],
                "rows": [],
                "cell": None,
            }
        ],
    }


def test_users_text_stays_text():
    name = "<script>[red]\x1b[2J"
    sections = [Facts(name, {name: name}), Grid(name, [name], [[name]])]
    summary = Summary(name, [warning("a", name)], {}, sections)
    assert str(summary).count("<script>[red]\\x1b[2J") == 8
    assert summary._repr_html_().count("&lt;script&gt;") == 8


def test_a_large_grid_is_cut_to_the_screen_and_says_so():
    grid = Grid("", [f"column{i}" for i in range(40)], [[1.0] * 40] * 100)
    lines = Summary("T", [], {}, [grid]).text(80).splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) < 24
    assert "  ... and 88 more rows" in lines and "more columns" in lines[-3]


def test_only_warnings_are_emitted_and_not_when_quiet():
    with pytest.warns(FitWarning) as caught:
        emit([note("a", "A"), warning("b", "B")])
        with quietly():
            emit([warning("c", "C")])
    assert [str(one.message) for one in caught] == ["B [b]"]


def test_progress_shows_only_on_request(capsys):
    with task("Unasked", 1) as advance:
        advance(1)
    with show_progress(), task("Asked", 1) as advance, task("Nested"):
        advance(1)
    out, err = capsys.readouterr()
    assert out == "" and "Asked" in err and "100%" in err
    assert "Unasked" not in err and "Nested" not in err


def test_relative_errors_divide_by_one_at_zero():
    y, predicted = [0, 2, -4, 10], [0.5, 1.5, -4.4, 10]
    assert mape(y, predicted) == pytest.approx((0.5 + 0.25 + 0.1) / 4)
    assert [percentile_error(y, predicted, p) for p in (0, 50, 99, 100)] == pytest.approx(
        [0, 0.1, 0.25, 0.5]
    )


def test_scores_agree_with_scikit_learn_in_any_units():
    y, predicted, weights = np.random.default_rng(0).uniform(1, 2, (3, 50))
    ours = scores(y, predicted, weights)
    for key, peer in {
        "r2": metrics.r2_score,
        "mse": metrics.mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "mape": metrics.mean_absolute_percentage_error,
    }.items():
        assert ours[key] == pytest.approx(peer(y, predicted, sample_weight=weights))
    assert scores(y * 1e-200, predicted * 1e-200, weights)["r2"] == pytest.approx(ours["r2"])
    assert (scores(y, y)["theil"], scores(y, -y)["theil"]) == (0, 1)


def test_findings_of_one_text_are_listed_once_and_in_plain_types():
    advice = "Try " + setting("bounds", [np.int64(0), np.inf])
    summary = Summary("Fit", [note("edge", advice, rows=[row]) for row in (3, 4)], {}, [])
    (finding,) = json.loads(json.dumps(summary, allow_nan=False))["findings"]
    assert (finding["rows"], finding["settings"]) == ([3], {"bounds": [0, None]})


def test_a_grid_with_no_rows_for_the_screen_is_left_out_of_the_text():
    """Summaries that version 0.1 pickled hide their correlations so."""
    summary = Summary("Fit", [], {}, [Grid("Correlations", ["r"], [[0.5]], screen_rows=0)])
    assert summary.text() == "Fit\n\nNo findings."


def test_the_answer_points_to_warnings_but_not_to_notes():
    summary = Summary("Title", [note("a", "A")], {}, [], "It is 3.")
    assert summary.text().splitlines()[0] == "It is 3."
    warned = summary.extended([warning("b", "B")])
    assert warned.text().splitlines()[0] == "It is 3. Read the warning before you rely on this."
