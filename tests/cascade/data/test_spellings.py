"""Labels that are spelt in several ways, and words among numbers."""

import json

import numpy as np
import pandas as pd
import pytest

import steadfit
from steadfit import SteadfitError
from steadfit.cascade.data.mixed import common_words, split_cells
from steadfit.cascade.serving.effects import column_effects
from steadfit.core.data.spelling import merge_classes, usual_spellings

ROWS = 400
rng = np.random.default_rng(0)
COUNT, NOISE, OTHER = rng.integers(19, size=ROWS), rng.normal(0, 0.1, ROWS), rng.random(ROWS)


def respelt(texts):
    styles = np.random.default_rng(1).choice([str, str, str.title, " {} ".format], len(texts))
    return [style(text) for style, text in zip(styles, texts, strict=True)]


def worded(word, chosen):
    return np.where(chosen, word, COUNT.astype(str))


TABLES = {
    "classes": {"x": COUNT, "y": respelt(np.where(COUNT + 9 * NOISE > 9, "yes", "no"))},
    "labels": {"x": respelt(np.where(COUNT > 9, "far east", "west")), "y": (COUNT > 9) + NOISE},
    "bound": {"x": worded("15+", COUNT > 14), "y": np.where(COUNT > 14, 20, COUNT) + NOISE},
    "word": {"x": worded("other", OTHER < 0.3), "y": np.where(OTHER < 0.3, -5, COUNT) + NOISE},
    "mostly": {"x": worded("other", OTHER < 0.7), "y": np.where(OTHER < 0.7, 3, COUNT) + NOISE},
    "marker": {"x": worded("?", OTHER < 0.1), "y": np.where(OTHER < 0.1, 3, COUNT) + NOISE},
}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("classes", "labels_merged"),
        ("labels", "labels_merged"),
        ("bound", "numbers_and_words"),
        ("word", "numbers_and_words"),
        ("mostly", "numbers_and_words"),
        ("marker", None),
    ],
)
def test_python_and_the_command_learn_the_same(
    fit, classify, found, steadfit_command, tmp_path, name, code
):
    table, path, saved = pd.DataFrame(TABLES[name]), tmp_path / "t.csv", tmp_path / "m.steadfit"
    table.to_csv(path, index=False)
    model = (classify if name == "classes" else fit)(table, "y", recipe="linear", cv=3)
    flags = "--target", "y", "--recipe", "linear", "--folds", "3", "--json", "--save", saved
    status, out, _ = steadfit_command("cascade", path, *flags)
    codes = {finding["code"] for finding in json.loads(out)["findings"]}
    assert status == 0 and codes == set(found(model)) and (code is None or code in codes)
    opened = steadfit.load(saved)
    assert (opened.predict(steadfit.read_table(path)) == model.predict(table)).all()
    if name == "classes":
        assert model.classes_.tolist() == ["no", "yes"] and model.score(table, "y") > 0.9
    else:
        assert np.std(model.predict(table) - table.y) < 0.15


def test_new_spellings_are_matched_and_the_case_can_be_kept(fit, found):
    table = pd.DataFrame(TABLES["labels"])
    model = fit(table, "y", recipe="linear")
    new = model.predict_table({"x": ["far east", "Far East", "FAR  EAST "]})
    assert new["prediction"].nunique() == 1 and not new["unfamiliar"].any()
    table["x"] = table.x.str.strip()
    assert "labels_merged" not in found(fit(table, "y", recipe="linear", categorical=["x"]))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["m", "M", "f"], {"M": "m"}),
        (["New York", "NEW  YORK", "Rome"], {"NEW  YORK": "New York"}),
        (["iPhone", "iphone", "other"], {"iphone": "iPhone"}),
        (["AA", "Aa", "aa", "aa ", "none"], {"aa ": "aa"}),
        (["xKp", "XkP", "abc"], {}),
        (["on", "ON"], {}),
        ([*"abcdefghijklmnA"], {}),
    ],
)
def test_case_is_ignored_unless_it_is_a_code(texts, expected):
    assert usual_spellings(pd.Series(range(len(texts), 0, -1), texts)) == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"Yes": 9, "yes": 5, "no": 9, "No": 3}, {"no", "yes"}),
        ({"Yes": 9, "yes": 1, "no": 9, "No": 8}, {"No", "Yes"}),
        ({"Yes": 9, "yes": 1, "no": 9}, {"no", "yes"}),
        ({"USA": 9, "usa": 1, "France": 9}, {"France", "USA"}),
        ({"AA": 9, "Aa": 9, "aa": 9, "aa ": 1}, {"AA", "Aa", "aa"}),
    ],
)
def test_merged_classes_share_their_use_of_capitals(counts, expected):
    assert set(merge_classes(pd.Series(list(counts)).repeat(list(counts.values())))[0]) == expected


@pytest.mark.parametrize(
    ("word", "count", "number"),
    [
        ("15+", 1, 15),
        ("< -0.5", 1, -0.5),
        ("10 or more", 1, 10),
        ("20-24", 3, 22),
        ("<1e-3", 3, 0.001),
        ("<0,005", 1, 0.005),
        ("1,000+", 3, np.nan),
        ("Refused", 3, np.nan),
    ],
)
def test_a_word_keeps_the_number_that_it_states(word, count, number):
    column = pd.Series([word] * count + [1.5, "2", None], name="x")
    values, words = split_cells(column, common_words(column))
    assert values == pytest.approx([number] * count + [1.5, 2, np.nan], nan_ok=True)
    assert words.dropna().tolist() == [word.lower()] * count


@pytest.mark.parametrize("slips", [["n.d."] * 2, ["1,200"] * 5, ["15+"] * 5 + ["l2"], ["15+", "x"]])
def test_a_slip_is_still_refused(fit, slips):
    X = pd.DataFrame({"x": [*range(40), *slips]})
    with pytest.raises(SteadfitError, match=f"'x' has '{slips[-1]}' at row"):
        fit(X, np.arange(len(X)), recipe="linear")


def test_one_row_is_predicted_as_in_a_table(fit):
    model = fit(pd.DataFrame(TABLES["word"]), "y", recipe="linear")
    cells = [3, "3", "Other", "refused", "16+"]
    alone = [model.predict({"x": cell})[0] for cell in cells]
    assert alone == pytest.approx(model.predict({"x": cells}))
    assert alone[:3] == pytest.approx([3, 3, -5], abs=0.1)


def test_an_unseen_word_widens_and_marks_its_row(fit):
    model = fit(pd.DataFrame(TABLES["word"]), "y", recipe="linear")
    rows = model.predict_table({"x": ["3", "other"] * 20 + ["refused"]})[-3:]
    assert rows.unfamiliar.tolist() == [False, False, True]
    assert ((rows.upper - rows.lower) > 10).tolist() == [False, False, True]


def test_a_number_far_beyond_those_among_the_words_is_unfamiliar(fit, tmp_path):
    pd.DataFrame(TABLES["word"]).assign(z=NOISE).to_csv(tmp_path / "t.csv", index=False)
    model = fit(steadfit.read_table(tmp_path / "t.csv"), "y", recipe="linear")
    (tmp_path / "new.csv").write_text("x,z\n900,0\n800,0\n700,0\n5,0\nother,0\n")
    new = steadfit.read_table(tmp_path / "new.csv")
    with pytest.warns(steadfit.FitWarning, match="table_moved"):
        assert model.predict_table(new)["unfamiliar"].tolist() == [True] * 3 + [False] * 2
    with pytest.warns(steadfit.FitWarning, match="flat_beyond_data"):
        model.predict(new)


def test_the_numbers_among_words_have_an_effect(fit):
    table = pd.DataFrame(TABLES["word"])
    model = fit(table, "y", recipe="linear")
    (effect,) = column_effects(model.fitted, {"x": 1.0}, table, table.y.to_numpy(), 0)
    assert effect.values.tolist() == list(range(19))
    assert [*effect.means[0], *effect.actual] == pytest.approx([*range(19)] * 2, abs=0.15)


def test_labels_whose_case_is_kept_have_an_effect_each(fit):
    X = pd.DataFrame({"gene": np.array(["AA", "Aa", "aa"])[COUNT % 3]})
    X.loc[:5, "gene"] += " "
    model = fit(X, y := COUNT % 3 + NOISE, recipe="linear")
    (effect,) = column_effects(model.fitted, model.summary()["importance"], X, y, 0)
    assert effect.values.tolist() == ["AA", "Aa", "aa"]
    assert [*effect.means[0], *effect.actual] == pytest.approx([0, 1, 2] * 2, abs=0.05)
    assert len(model.partial_dependence(X)[0].values) == 3
