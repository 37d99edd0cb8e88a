"""What the page is told, beside what the command and the Python that it offers give."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadfit.app
from steadfit import SteadfitError
from steadfit.app.actions import formula, tables, training
from steadfit.app.actions.context import Context
from steadfit.app.actions.views import message_view
from steadfit.app.uploads import UploadStore
from steadfit.core.messages import setting

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

BY_WELL = 'rate = Vm[well]*conc/(K + d*(well == "A1") + conc)'
RATE = "rate = Vm*conc/(K + conc)"
ODD = "t (s);it's, y;s\n" + "".join(
    f"{t};{'BLQ' if t > 10 else f'{9 * 0.7**t + 0.03 * (-1) ** (t // 2):.3f}'};0,05\n".replace(
        ".", ","
    )
    for t in range(13)
)
CHAIN = "dA/dt = -k1*A\ndB/dt = k1*A - k2*B; B(0) = 0"
DECAY = "`it's, y` = a*exp(-`t (s)`/tau)"


@pytest.fixture
def context(tmp_path, examples, monkeypatch):
    for name in ("assay.csv", "plate.xlsx"):
        shutil.copy(examples / name, tmp_path)
    (tmp_path / "-odd name.csv").write_text(ODD)
    t = np.tile(np.arange(10.0), 2)
    first, noise = 4 * np.exp(-0.6 * t), 0.02 * np.sin(np.arange(20) ** 2)
    second = 6 * (np.exp(-0.2 * t) - np.exp(-0.6 * t))
    course = {"run": ["a"] * 10 + ["b"] * 10, "t": t, "A": first + noise, "B": second - noise[::-1]}
    pd.DataFrame(course).to_csv(tmp_path / "course.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return Context(UploadStore(tmp_path), tmp_path / "job")


def source_of(context, name, **reading):
    return {"table": context.uploads.add(Path(name).read_bytes()), "name": name, "reading": reading}


def request_of(context, name, reading=None, **settings):
    source = source_of(context, name, **reading or {})
    return {"source": source, "settings": {"parameters": {}, **settings}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("assay.csv", {"left_out": ["3", "conc > 2", "9"], "reading": {"where": "well != 'A2'"}}),
        ("assay.csv", {"parameters": {"Vm": {"upper": "190"}, "gone": {"fixed": "1"}}}),
        ("assay.csv", {"parameters": {"K": {"fixed": "0.1"}, "Vm": {"start": "-5"}}}),
        ("assay.csv", {"loss": "auto", "derived": "slope = Vm/K; max(K, 1)"}),
        ("assay.csv", {"sigma": "5", "x_sigma": "0.002"}),
        ("assay.csv", {"correlation": "ar1", "reading": {"rows": "1:40", "missing": ["55.0"]}}),
        ("assay.csv", {"text": "-log(rate) = a + b*log(conc)", "sample_weight": "conc"}),
        ("assay.csv", {"by": "well", "reference": "A2", "parameters": {"K": {"role": "shared"}}}),
        ("assay.csv", {"by": "well", "parameters": {"Vm": {"role": "random"}}}),
        ("plate.xlsx", {"text": "value = hill(dose)", "wide": True, "left_out": ["20"]}),
        ("plate.xlsx", {"text": "hill(dose)", "wide": True, "reading": {"where": "dose > 0"}}),
        ("assay.csv", {"constraints": "Vm < 1500*K"}),
        ("assay.csv", {"text": BY_WELL, "parameters": {"Vm[A2]": {"upper": "150"}}}),
        pytest.param(
            "course.csv",
            {"text": CHAIN, "left_out": ["1", "t > 8"], "by": "run"},
            marks=pytest.mark.slow,
        ),
        ("-odd name.csv", {"text": DECAY, "censored": "BLQ = <0.25", "sigma": "s"}),
    ],
)
@pytest.mark.slow
def test_the_command_and_the_python_give_the_pages_numbers(context, run_copied, name, settings):
    request = request_of(context, name, **{"text": RATE, **settings})
    shown = json.loads(json.dumps(formula.fit(request, context), allow_nan=False))
    printed = json.loads(run_copied(shown["script"]["command"], "--json"))
    exec(shown["script"]["python"], scope := {})
    numbers = [key for key in ("params", "stderr", "groups", "derived", "n_rows") if key in printed]
    python = scope["model"].summary()
    assert {key: python[key] for key in numbers} == {key: printed[key] for key in numbers}
    assert [one["code"] for one in shown["summary"]["findings"]] == [
        one["code"] for one in printed["findings"]
    ]
    text = run_copied(shown["script"]["command"])
    grids = [one for one in shown["summary"]["sections"] if "rows" in one]
    cells = [cell for grid in grids for row in grid["rows"] for cell in row[:3]]
    assert cells
    assert [cell for cell in cells if cell not in text] == []


def test_each_setting_reaches_the_fit(context):
    limits = {"Vm": {"upper": "150"}, "K": {"fixed": "0.25"}}
    request = request_of(context, "assay.csv", text=RATE, parameters=limits, left_out=["2", "5"])
    shown = formula.fit(request, context)
    curve, aside = shown["chart"]["series"][0]["curve"], shown["chart"]["left_out"]
    x = np.array(curve["x"])
    assert curve["y"] == pytest.approx(150 * x / (0.25 + x))
    assert (aside["row"], aside["cause"]) == ([2, 5], [0, 1])
    assert aside["y"] == pd.read_csv("assay.csv")["rate"][[1, 4]].tolist()
    assert len(shown["chart"]["series"][0]["x"]) == 62


def test_a_course_keeps_its_beginning_when_the_first_rows_are_left_out(context):
    request = request_of(context, "course.csv", text="dA/dt = -k*A", left_out=["t < 2"])
    shown = formula.fit(request, context)
    exec(shown["script"]["python"], scope := {})
    assert sorted(scope["model"].params_.values()) == pytest.approx([0.6, 4], rel=0.05)
    assert shown["chart"]["left_out"]["row"] == [1, 2, 11, 12]


def test_responses_are_drawn_together_or_alone(context):
    request = request_of(context, "course.csv", text=CHAIN)
    together = formula.fit(request, context)["chart"]["series"]
    (alone,) = formula.fit(request | {"response": "B"}, context)["chart"]["series"]
    t = np.array(alone["curve"]["x"])
    assert [one["name"] for one in together] == ["A", "B"]
    assert alone["curve"]["y"] == pytest.approx(6 * (np.exp(-0.2 * t) - np.exp(-0.6 * t)), abs=0.03)


@pytest.mark.slow
def test_a_column_of_words_is_classified(context, examples, run_copied):
    pd.read_csv(examples / "houses.csv").head(80).to_csv("houses.csv", index=False)
    settings = {"target": "district", "dropped": [], "effort": "fast"}
    request = {"job": "predict", "source": source_of(context, "houses.csv"), "settings": settings}
    shown = training.train(request, context)
    text = " ".join(run_copied(shown["script"]["command"]).split())
    facts = [fact for one in shown["summary"]["sections"] for fact in one.get("facts", [])]
    assert "CascadeClassifier(" in shown["script"]["python"]
    assert facts
    assert [fact for fact in facts if ": ".join(fact) not in text] == []


def test_priors_reach_the_fit_and_the_draws_can_be_taken_away(context):
    request = request_of(context, "assay.csv", text=RATE, priors="K = normal(0.2, 0.001)")
    (quantiles,) = formula.posterior(request | {"format": "csv"}, context)["sections"]
    assert float(quantiles["rows"][1][2]) == pytest.approx(0.2, 0.02)
    assert pd.read_csv(context.file("csv")).K.median() == pytest.approx(0.2, 0.02)


def test_a_refused_setting_can_still_be_mended(context):
    request = request_of(context, "assay.csv", text=RATE, parameters={"K": {"fixed": "one"}})
    with pytest.raises(SteadfitError, match="needs a number, not 'one'"):
        formula.fit(request, context)
    assert context.known["parameters"] == ("Vm", "K")


def test_a_crowd_is_thinned_but_keeps_a_point_that_stands_apart(context):
    x = np.random.default_rng(0).random(200_000)
    y = x.copy()
    x[77_777], y[77_777] = 0.2, 0.8
    pd.DataFrame({"x": x, "y": y}).to_parquet("crowd.parquet")
    request = request_of(context, "crowd.parquet", text="", x="x", y="y")
    (points,) = formula.fit(request, context)["chart"]["series"]
    assert len(points["row"]) < 2500
    assert 77_778 in points["row"]


def test_a_bad_cell_is_shown_among_its_neighbours(context):
    rows = [f"{n},{'oops' if n == 6 else n * 1.5}" for n in range(12)]
    Path("t.csv").write_text("\n".join(["A title", "", "x,y", *rows[:3], "", *rows[3:]]))
    columns = tables.describe({"source": source_of(context, "t.csv")}, context)["columns"]
    cells = columns[1]["problem"]["excerpt"]
    assert columns[0]["problem"] is None
    assert cells["line"] == 11
    assert cells["rows"][cells["lines"].index(11)][cells["column"]] == "oops"
    mended = tables.describe({"source": source_of(context, "t.csv", missing=["oops"])}, context)
    assert mended["columns"][1]["problem"] is None


def test_a_line_that_breaks_the_table_is_shown_as_it_stands(context):
    rows = [f"{n},{n}" if n != 150 else "1,2,3,4" for n in range(300)]
    Path("t.csv").write_text("\n".join(["x,y", *rows]))
    with pytest.raises(SteadfitError) as refusal:
        tables.describe({"source": source_of(context, "t.csv")}, context)
    cells = context.refusal_view(refusal.value)["excerpt"]
    assert cells["rows"][cells["lines"].index(cells["line"])] == ["1,2,3,4"]


def test_a_workbooks_sheets_are_offered(context):
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as book:
        for name, count in [("first", 3), ("second", 5)]:
            pd.DataFrame({"x": range(count), "y": 2.5}).to_excel(book, sheet_name=name, index=False)
    table = tables.describe({"source": source_of(context, "book.xlsx", sheet="second")}, context)
    assert (context.known["sheets"], table["n_rows"]) == (["first", "second"], 5)


def test_a_messages_settings_are_told_from_its_text():
    parts = message_view(
        "Put `by=` so. Try " + setting("loss", "poisson") + " or " + setting("decimal")
    )["parts"]
    assert parts[0] == "Put `by=` so. Try "
    assert (parts[1]["setting"], parts[1]["value"]) == ("loss", "poisson")
    assert parts[3] == {"text": "decimal=", "setting": "decimal", "value": None}


def test_the_apps_examples_are_the_manuals(examples):
    own = list((Path(steadfit.app.__file__).parent / "examples").iterdir())
    assert own
    assert [one.name for one in own if one.read_bytes() != (examples / one.name).read_bytes()] == []
