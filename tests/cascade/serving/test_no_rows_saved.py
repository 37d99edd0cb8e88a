"""Attempts to rebuild training rows from all that a model file or a pickle holds.

The reader knows Steadfit's source, and so can undo its transforms. Each attempt is also made on
fresh rows from the same source, which shows what chance alone finds.
"""

import io
import json
import pickle
import zipfile
from dataclasses import fields, is_dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from scipy.stats import ortho_group

from steadfit import (
    CascadeClassifier,
    CascadeRegressor,
    FormulaRegressor,
    SteadfitError,
    load,
    read_table,
)
from steadfit.cascade.serving import distillation
from steadfit.cascade.serving.prediction import EncodedRows
from steadfit.core.findings import quietly

pytestmark = pytest.mark.slow

N = 250
MEASURES = ["income", "age", "debt", "score", "spend"]


def customers(seed, n_classes=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(N, 5)) + 0.5 * rng.normal(size=(N, 1))
    X = pd.DataFrame(z * [1, 9, 300, 0.01, 1] + [10, 45, 0, 0.5, 0], columns=MEASURES)
    X["income"], X["spend"] = np.exp(X.income), np.exp(X.spend / 2)
    secrets = [f"secret{code}" for code in rng.integers(10**8, 10**9, (3 * N))]
    X["town"] = np.where(np.arange(N) % 40 == 7, secrets[:N], rng.choice(["ash", "elm", "oak"], N))
    words = rng.choice(["paid", "late", "asked", "for", "new", "card", "and", "moved"], (N, 6))
    X["remark"] = [" ".join([*own, name]) for own, name in zip(words, secrets[N:], strict=False)]
    y = np.sin(2 * z[:, 0]) + z[:, 1] * z[:, 2] / 2 + z[:, 4] + 0.3 * rng.normal(size=N)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    return X.set_axis(secrets[2 * N :]), y if n_classes else 100 * np.exp(y / 3)


class Contents:
    """Every array, number and text of a model's file and of its pickle."""

    def __init__(self, model, path):
        self.arrays, self.scalars = [], []
        self.text = pickle.dumps(model).decode("latin-1")
        pickler = type("Reader", (pickle.Pickler,), {"persistent_id": self._note})
        pickler(io.BytesIO()).dump(model)
        model.save(path)
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                content = archive.read(name)
                self.text += content.decode("latin-1").replace("\0", "")
                if name.endswith(".npy"):
                    self._note(np.load(io.BytesIO(content)))
                elif name.endswith(".json"):
                    pickler(io.BytesIO()).dump(json.loads(content))

    def _note(self, value):
        if isinstance(value, float):
            self.scalars.append(value)
        elif isinstance(value, np.ndarray) and value.size and value.dtype.kind in "fiub":
            self.arrays.append(np.nan_to_num(np.atleast_1d(value) * 1.0, posinf=0, neginf=0))
        elif isinstance(value, list) and value:
            if all(isinstance(item, list) and len(item) == len(value[0]) for item in value):
                cells = [cell for item in value for cell in item]
            else:
                cells = value
            if cells and all(isinstance(cell, int | float) for cell in cells):
                self._note(np.array(value, float))

    @property
    def tables(self):
        """Each array as rows, along its first axis and along its last."""
        for array in self.arrays:
            yield array.reshape(len(array), -1)
            if array.ndim > 1:
                yield array.reshape(-1, array.shape[-1]).T


def pieces(value):
    if is_dataclass(value):
        yield value
        value = [getattr(value, field.name) for field in fields(value)]
    for item in value if isinstance(value, list | tuple) else ():
        yield from pieces(item)


def views(fit, X):
    """The rows as they are, standardised, and as each node warps and scales them."""
    encoded = fit.encoding.matrix(X)
    yield from (X[MEASURES].to_numpy(), encoded[:, : len(MEASURES)], encoded)
    for member in pieces(fit):
        if warp := getattr(getattr(member, "predictor", None), "warp", None):
            yield (warped := warp.apply(member.categories.apply(encoded)))
            if metric := getattr(member.predictor, "metric", None):
                yield from (warped * scales for scales in metric.scales)


def is_among(values, stored):
    stored = np.sort(np.concatenate([[-np.inf, np.inf], *map(np.ravel, stored)]))
    after = np.searchsorted(stored, values)
    gaps = np.minimum(stored[after] - values, values - stored[after - 1])
    return gaps <= 3e-7 * np.abs(values)  # This is a few steps of single precision.


def distinct(values):
    """The values, with any that `is_among` cannot tell apart counted once."""
    values = np.unique(values)
    return values[np.diff(values, prepend=-np.inf) > 6e-7 * np.abs(values)]


def copied(rows, tables):
    """Flag the rows that a stored row is a rotation of, or far nearer than any other row."""
    rows, tables = np.float64(rows), [t for t in tables if t.shape[1] == rows.shape[1]]
    if not tables:
        return np.zeros(len(rows), bool)
    stored, scale = np.vstack(tables), rows.std(axis=0) + 1e-3
    spacing = KDTree(rows / scale).query(rows / scale, [2])[0][:, 0]
    near = KDTree(stored / scale).query(rows / scale)[0] < spacing / 4
    return near | is_among(np.linalg.norm(rows, axis=1), [np.linalg.norm(stored, axis=1)])


def leaf_targets(fit):
    """The target of each leaf of an average of trees, which is a row's own if it is alone there."""
    for node in (node for node in pieces(fit) if hasattr(node, "members")):
        for member in (m for m in node.members if hasattr(m.predictor, "roots")):
            values = member.target.undo(member.predictor.value * len(member.predictor.roots))
            yield (node.root.floor + values**3) if node.root else values


def rebuilt(model, contents, X, y, predicted):
    """Return how many of the rows each attempt finds."""
    fit, tables = model.fitted, list(contents.tables)
    found = {"rows": max(copied(view, tables).sum() for view in views(fit, X))}
    numbers = [*contents.arrays, contents.scalars]
    if predicted.ndim == 1:
        standard = fit.objective.target.apply
        secrets = {"targets": y, "standardised targets": standard(y), "predictions": predicted}
        secrets["residuals"] = standard(y) - standard(predicted)
        numbers += leaf_targets(fit)
    else:
        secrets = {"probabilities": predicted[range(N), y]}
    # A value that many rows share, such as the highest probability, is no row's own.
    found |= {name: is_among(distinct(values), numbers).sum() for name, values in secrets.items()}
    # In the rows' order, any column or target shows through any transform that is nearly linear.
    ranks = X[MEASURES].assign(y=y).rank().to_numpy() - (N + 1) / 2
    found["in order"] = 0
    for table in (table for table in tables if len(table) == N and table.shape[1] < N / 10):
        design = np.column_stack([np.ones(N), table, np.sign(table)])
        left = (ranks - design @ np.linalg.lstsq(design, ranks)[0]).var(axis=0) / ranks.var(axis=0)
        found["in order"] = max(found["in order"], int(N * (1 - left.min())))
    texts = [*X.index, *X.town, *X.remark.str.split().str[-1]]
    return found | {"texts": sum(t.startswith("secret") and t in contents.text for t in texts)}


def assert_holds_no_row(model, path, n_classes=0, out_of_fold=None):
    contents, (X, y), fresh = (
        Contents(model, path),
        customers(0, n_classes),
        customers(1, n_classes),
    )
    predict = model.predict_proba if n_classes else model.predict
    if out_of_fold is None:
        out_of_fold = model.oof_proba_ if n_classes else model.oof_prediction_
    with quietly():
        found = rebuilt(model, contents, X, y, np.nan_to_num(out_of_fold, nan=1e9))
        chance = rebuilt(model, contents, *fresh, predict(fresh[0]))
    assert found.pop("texts") == 0
    assert "secret" not in repr(model.fitted.encoding)  # Or its digest would be saved.
    # Three standard errors of a difference of two counts, and room for a median or an extreme.
    excess = {
        k: (n, chance[k]) for k, n in found.items() if n > chance[k] + 3 * (n + chance[k]) ** 0.5
    }
    assert not excess


def fitted_to(kind, X, y, **settings):
    with quietly():
        return kind(**{"effort": "fast", "n_jobs": 1, **settings}).fit(X, y)


def fitted(kind, n_classes=0, **settings):
    return fitted_to(kind, *customers(0, n_classes), cv=2, **settings)


@pytest.mark.parametrize(
    ("effort", "n_classes"),
    [("fast", 0), ("good", 0), ("best", 0), ("fast", 2), ("good", 3), ("best", 2)],
)
def test_no_row_can_be_rebuilt(effort, n_classes, tmp_path):
    model = fitted(CascadeClassifier if n_classes else CascadeRegressor, n_classes, effort=effort)
    assert_holds_no_row(model, tmp_path / "model", n_classes)


class Subclass(CascadeRegressor):
    pass


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (CascadeRegressor, {"recipe": "paper", "n_nodes": 4, "max_layers": 1}),
        (CascadeRegressor, {"base": FormulaRegressor("y = a + b*spend + c*age", loss="squared")}),
        (Subclass, {"base": FormulaRegressor("y = a*spend"), "recipe": "linear"}),
    ],
)
def test_no_row_can_be_rebuilt_from_other_recipes_a_base_or_a_subclass(kind, settings, tmp_path):
    assert_holds_no_row(fitted(kind, **settings), tmp_path / "model")


def test_the_attempts_find_a_shuffled_sample_that_is_rotated_or_has_a_little_noise():
    rng, rows = np.random.default_rng(0), customers(0)[0][MEASURES]
    rows = ((rows - rows.mean()) / rows.std()).to_numpy()
    sample = rng.permutation(rows)[:50]
    assert copied(rows, [np.float32(sample @ ortho_group.rvs(5, random_state=0))]).sum() >= 50
    assert copied(rows, [sample + 0.02 * rng.normal(size=sample.shape)]).sum() >= 45


def test_a_saved_finding_neither_names_a_row_nor_gives_its_target(fit, tmp_path):
    X, y = customers(0)
    y[5] = 7_654_321
    model = fit(X[MEASURES], y, 1.0 * (np.arange(N) != 9), recipe="linear")
    assert sum(bool(finding.rows) for finding in model.findings_) == 2
    text = Contents(model, tmp_path / "model").text
    assert not any(secret in text for secret in ("secret", "7,654,", "7654321", "7.654e"))
    codes = [
        [finding.code for finding in one.findings_] for one in (model, load(tmp_path / "model"))
    ]
    assert codes[0] == codes[1]


def test_a_saved_finding_gives_no_id_that_is_a_number(fit, tmp_path):
    X, y = customers(0)
    X, y = X[MEASURES].set_axis(np.arange(N) + 7_770_000), X.age.to_numpy() + y / 100
    y[5] += 30
    base = FormulaRegressor("y = a + b*age", loss="squared")
    model = fit(X, y, 1.0 * (np.arange(N) != 9), recipe="linear", base=base)
    assert {7_770_005, 7_770_009} <= {row for own in model.findings_ for row in own.rows}
    contents = Contents(model, tmp_path / "model")
    assert "7770005" not in contents.text and "7770009" not in contents.text
    assert not is_among(np.array([7_770_005.0]), contents.arrays).any()


def test_a_note_on_labels_saves_no_rare_cell(fit, tmp_path):
    X, y = customers(0)
    X.iloc[:2, -2:] = [["Jane Roe", "Jane Roe is ill"], ["jane roe", "jane roe is ill."]]
    X["children"] = ["Jane Roe's twins", *(np.arange(1, N) % 3)]
    X.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    model = fit(read_table(tmp_path / "table.csv"), "y", recipe="linear")
    assert [own.columns for own in model.findings_ if own.code == "similar_labels"] == [("town",)]
    assert "jane roe" not in Contents(model, tmp_path / "model").text.lower()


@pytest.mark.parametrize("name", ["cascade.steadfit", "pickles/cascade.pickle"])
def test_an_older_model_keeps_its_rows_until_it_is_saved_again(name, tmp_path):
    path = Path(__file__).parents[2] / "saved" / "format-4" / name
    old = load(path) if path.suffix == ".steadfit" else pickle.loads(path.read_bytes())
    contents = Contents(old, tmp_path / "again")
    assert is_among(old.held_out_.predicted.to_numpy(), contents.arrays).mean() < 0.05
    assert copied(old.fitted.typical.X, contents.tables).mean() < 0.25
    rows = pd.DataFrame(json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))["rows"])
    with quietly():
        before, after = (one.explain(rows).fillna(0) for one in (old, load(tmp_path / "again")))
    assert (after - before).abs().max().max() < 0.1 * old.held_out_.actual.std()


PEOPLE, VISITS = 48, 6
TRAITS = ["height", "income", "score"]
WORDS = ["paid", "late", "asked", "for", "new", "card", "and", "moved"]


def visits(seed):
    """Each person keeps three numbers, an address and a name, which every remark mentions."""
    rng, n = np.random.default_rng(seed), PEOPLE * VISITS
    who, traits = np.repeat(range(PEOPLE), VISITS), rng.normal(size=(PEOPLE, 3))
    names = np.array(["".join(own) for own in rng.choice(list("bcdfgjkqvwxz"), (PEOPLE, 8))])
    X = pd.DataFrame(traits[who], columns=TRAITS).assign(dose=rng.normal(size=n))
    X["patient"] = [f"{name}@example.org" for name in names[who]]
    X["ward"] = [f"{names[0]}_ward"] * 3 + list(rng.choice(["east", "west"], n - 3))
    X["remark"] = [" ".join([*rng.choice(WORDS, 6), name]) for name in names[who]]
    y = np.sin(2 * X.height) + X.income * X.score + X.dose + rng.normal(size=PEOPLE)[who] / 2
    return X, (y + 0.1 * rng.normal(size=n)).to_numpy(), names


def exact_people(model, contents, X):
    """Count the people whose three numbers stand together in a stored row, in any node's units."""
    fit, found = model.fitted, 0
    encoded = fit.encoding.matrix(X)
    views = [encoded[:, :3]]
    for member in pieces(fit):
        if warp := getattr(getattr(member, "predictor", None), "warp", None):
            views.append(
                warp.apply(member.categories.apply(encoded))[:, warp.columns.argsort()[:3]]
            )
    for view, table in product(views, contents.arrays):
        people = np.unique(np.float64(view), axis=0)
        # A node that ignores the three sees zeros. Wider tables are lists of quantiles.
        if view.any() and table.ndim == 2 and 3 <= table.shape[1] < 30:
            people = people[is_among(people, [table]).all(axis=1)]
            same = np.isclose(table[..., None, None], people, rtol=3e-7, atol=0)
            found += same.any(axis=1).all(axis=2).any(axis=0).sum()
    return found


@pytest.mark.parametrize(
    ("kind", "settings", "dropped"),
    [
        (CascadeRegressor, {}, []),
        (CascadeRegressor, {"effort": "good", "group": "patient", "cv": 2}, []),
        (CascadeClassifier, {"effort": "best", "cv": 2}, ["remark"]),
        (CascadeRegressor, {"cv": 2}, ["patient", "remark"]),
    ],
)
def test_neither_a_name_nor_what_a_person_keeps_is_saved(kind, settings, dropped, tmp_path):
    X, y, names = visits(0)
    model = fitted_to(
        kind, X.drop(columns=dropped), y if kind is CascadeRegressor else y > 0, **settings
    )
    contents = Contents(model, tmp_path / "model")
    readable = sum(name[:5] in contents.text for name in names)
    assert (readable, exact_people(model, contents, X)) == (0, 0)
    if not dropped:  # A word of one person is not there to be guessed, either.
        assert not {*names} & {*model.fitted.encoding.columns[-1].vocabulary.phrases}


def test_a_row_that_has_copies_is_not_saved(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=TRAITS)
    X["town"] = [f"town {k % 20}" for k in range(200)]  # Its means differ between the copies.
    X = X.iloc[np.r_[:200, np.repeat(range(12), 7)]]  # They are too few to pass for subjects.
    model = fitted_to(CascadeRegressor, X, np.sin(X.height * X.income) + X.score, cv=2)
    assert exact_people(model, Contents(model, tmp_path / "model"), X) == 0


def test_a_loaded_model_still_knows_its_labels_in_any_spelling(tmp_path):
    X, y, names = visits(0)
    X.loc[1, "ward"] = X.ward[1].upper()
    X["children"] = [names[1]] * 6 + ["3+"] * 6 + [str(k % 40) for k in range(len(X) - 12)]
    model = fitted_to(CascadeRegressor, X, y, recipe="linear")
    saved = Contents(model, tmp_path / "model").text.lower()
    assert not any(name in saved for name in names)
    new = pd.concat([X[::5], X[::5].assign(patient=X.patient.str.upper() + " "), visits(1)[0][:9]])
    new = new.assign(children=X.children[: len(new)].to_numpy()).reset_index(drop=True)
    new.loc[0, "ward"], new.loc[1, "ward"] = None, "north"
    loaded = load(tmp_path / "model")
    with quietly():
        for again in (loaded, pickle.loads(pickle.dumps(loaded))):
            pd.testing.assert_frame_equal(again.predict_table(new), model.predict_table(new))
            assert again.predict(X.iloc[0].to_dict()) == model.predict(X.iloc[0].to_dict())


@pytest.mark.parametrize("settings", [{}, {"base": FormulaRegressor("y = a + b*dose")}])
def test_a_compact_model_that_cannot_be_exported_saves_no_label(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "_TREES", 5)
    X, y, names = visits(0)
    X = X.drop(columns="remark") if settings else X
    model = fitted_to(CascadeRegressor, X, y, recipe="linear", cv=2, **settings).compact()
    text = Contents(model, tmp_path / "model").text
    assert not any(word in text for word in (*names, "moved"))


def test_a_base_that_reads_every_column_saves_no_cell_of_one_row(tmp_path):
    X, y = customers(0)
    X = X[["remark", "debt"]].assign(age=X.age.astype(str))
    base = CascadeRegressor(recipe="linear", cv=2)
    model = fitted_to(CascadeRegressor, X, y, recipe="linear", cv=2, base=base)
    text = Contents(model, tmp_path / "model").text
    assert "secret" not in text and X.age.iloc[0] not in text
    with quietly():
        shares = load(tmp_path / "model").explain(X[:3])
        assert shares.sum(axis=1).to_numpy() == pytest.approx(model.predict(X[:3]))


def test_a_note_on_a_spreadsheets_day_numbers_saves_none_of_them(fit, tmp_path):
    X, y = customers(0)
    X[MEASURES].assign(date=41_237 + 7 * np.arange(N), y=y).to_csv(tmp_path / "t.csv", index=False)
    model = fit(read_table(tmp_path / "t.csv"), "y", recipe="linear", cv=2)
    model.save(tmp_path / "model")
    assert "41237" in str(model.findings_)
    saved = {own.code: own.message for own in load(tmp_path / "model").findings_}["date_numbers"]
    assert "41237" not in saved and "'date'" in saved


@pytest.mark.parametrize("label", [["patient"], []])
def test_the_detector_of_unfamiliar_rows_holds_no_one_persons_values(label):
    rng, who = np.random.default_rng(0), np.repeat(range(16), 40)
    traits = rng.normal(size=(16, 3))
    X = pd.DataFrame(traits[who], columns=TRAITS).assign(dose=rng.normal(size=640), patient=who)
    y = X.height + X.dose + rng.normal(size=16)[who] + 0.1 * rng.normal(size=640)
    model = fitted_to(CascadeRegressor, X[[*TRAITS, "dose", *label]], y, recipe="linear")
    detector = pickle.loads(pickle.dumps(model)).novelty_detector
    means = np.vstack([own.means for own in detector.densities]) * detector.scale + detector.centre
    assert np.abs(means[:, None, :3] - traits).max(axis=2).min() > 0.01
    assert (detector.reasons(X) == "").all()


def patients(spread=1.0, n=14):
    """Each patient keeps a diagnosis, an age, a town and an address, and has a curve of its own."""
    rng, who = np.random.default_rng(0), np.repeat(range(n), 20)
    X = pd.DataFrame({"patient": [f"p{k}" for k in who], "ill": rng.permutation(n)[who] % 2})
    X["age"], X["town"] = rng.integers(3, size=n)[who] + 40.5, np.take(list("abc"), who % 3)
    X["address"], X["dose"] = X.patient + "@example.org", rng.normal(size=len(who))
    y = 3 * X.ill * (X.dose > 0) + spread * rng.normal(size=n)[who] * (X.dose > -0.5) + X.age / 2
    return X.assign(t=[*range(20)] * n), (y + rng.normal(0, 0.2, len(X))).to_numpy()


def columns_read(fit, case, X):
    """The columns that a case's nodes or the widths of its intervals depend on."""
    encoded, read = fit.encoding.matrix(X), set()

    def answers(rows):
        rows = EncodedRows(rows, exposures=np.ones(len(rows)))
        return case.predict_chunk(rows, np.array([0.9]))

    for name, places in fit.encoding.places.items():
        shuffled = encoded.copy()
        shuffled[:, places] = np.random.default_rng(0).permutation(encoded[:, places])
        read |= set() if np.array_equal(answers(encoded), answers(shuffled)) else {name}
    return read


def assert_no_case_links_a_label_to_a_trait(model, X):
    """No split, mean of rows or slope can hold a column that no prediction depends on."""
    fit = pickle.loads(pickle.dumps(model)).fitted
    read = [columns_read(fit, case, X) for case in fit.by_case]
    labels, traits = {"patient", "address"}, {"ill", "age", "town", "history"}
    assert not any(own & labels and own & traits for own in read)
    assert "ill" in read[-1]
    for name in labels & {*fit.encoding.names}:
        assert not np.ptp(fit.typical.X[:, fit.encoding.places[name]], axis=0).any()
    return read


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (CascadeRegressor, {"effort": "good"}),
        (CascadeRegressor, {"cv": 2, "max_layers": 1}),
        (CascadeRegressor, {"cv": 2, "recipe": "paper", "n_nodes": 2, "max_layers": 1}),
        (CascadeRegressor, {"group": "patient", "time": "t"}),
        (CascadeClassifier, {}),
    ],
)
def test_no_model_of_known_subjects_holds_their_traits(kind, settings):
    X, y = patients(spread=3.0)
    model = fitted_to(kind, X, y if kind is CascadeRegressor else y > np.median(y), **settings)
    assert "patient" in assert_no_case_links_a_label_to_a_trait(model, X)[0]
    assert model.summary()["traits"] == ["ill", "age", "town"]
    assert model.summary()["new_rows"].startswith("known") == bool({"cv", "time"} & {*settings})


@pytest.mark.parametrize("group", ["patient", None, ["patient", "eye"]])
def test_a_forecast_holds_names_but_no_trait_and_needs_none(group, tmp_path):
    X, y = patients(spread=3.0)
    X = X.assign(town="town_" + X.town, age=X.age + 0.123, y=np.where(X.t < 18, y, np.nan))
    if isinstance(group, list):
        X = pd.concat([X.assign(eye=eye) for eye in "LR"], ignore_index=True)
    model = fitted_to(CascadeRegressor, X.drop(columns="address"), "y", group=group, time="t")
    contents = Contents(model, tmp_path / "model")
    assert "p13" in contents.text and "town_a" not in contents.text
    assert not any(is_among(X.age, [own]).all() for own in contents.arrays if own.size >= 14)
    assert "cascade" in model.fitted.forecaster.names
    assert_no_case_links_a_label_to_a_trait(model, X)
    loaded, new = load(tmp_path / "model"), X[X.t >= 18][:2].assign(patient="new")
    with quietly():
        assert loaded.forecast(2).prediction.tolist() == model.predict(X[X.t >= 18]).tolist()
        assert loaded.forecast(2, new).prediction[-2:].tolist() == model.predict(new).tolist()
    with pytest.raises(SteadfitError, match="values of 'ill', 'age' and 'town'"):
        loaded.forecast(2, new[["patient", "t", "dose", *["eye"] * ("eye" in X)]])


@pytest.mark.parametrize("rows_a_step", [1, 4])
def test_later_visits_without_a_target_are_not_saved(rows_a_step, tmp_path):
    X, y, names = visits(0)
    X = X.assign(y=y).sample(frac=1, random_state=0).assign(t=X.index // rows_a_step)
    X["y"] = X.y.where(X.t < X.t.max() - 5)
    model = fitted_to(CascadeRegressor, X, "y", time="t", recipe="linear")
    contents = Contents(model, tmp_path / "model")
    assert len(model.future.planned) == 6 and not any(name in contents.text for name in names)
    assert not is_among(model.future.planned.income, contents.arrays).all()


def test_nor_does_a_compact_model_or_one_with_numbers_for_labels(monkeypatch):
    monkeypatch.setattr(distillation, "_TREES", 50)
    X, y = patients(spread=3.0)
    X["patient"] = X.pop("address").factorize()[0]
    model = fitted_to(CascadeRegressor, X, y, cv=2).compact()
    assert "patient" in assert_no_case_links_a_label_to_a_trait(model, X)[0]


def test_a_text_that_a_subject_keeps_is_a_trait():
    X, y = patients(spread=3.0, n=120)
    rng = np.random.default_rng(0)
    X["history"] = np.repeat([" ".join(rng.choice(WORDS, 14)) for _ in range(120)], 20)
    model = fitted_to(CascadeRegressor, X[::5], y[::5], recipe="linear")
    assert [own.name for own in model.fitted.encoding.worded] == ["history"]
    assert "patient" in assert_no_case_links_a_label_to_a_trait(model, X)[0]


@pytest.mark.parametrize("settings", [{}, {"group": "patient"}])
def test_a_label_that_tells_no_more_than_the_traits_is_ignored(settings):
    X, y = patients(spread=0.0, n=40)
    X = X if settings else X.drop(columns="address")
    model = fitted_to(CascadeRegressor, X, y - X.age / 2, **settings)
    assert len(assert_no_case_links_a_label_to_a_trait(model, X)) == 1


@pytest.mark.parametrize("settings", [{}, {"cv": 2}])
def test_traits_still_predict_new_subjects_and_show_in_effects_and_explanations(settings):
    X, y = patients(spread=0.7, n=40)
    model = fitted_to(CascadeRegressor, X, y, **settings)
    assert model.fitted.case_columns == ["patient"]
    new = X[:2].assign(patient="new", ill=[0, 1], dose=1.0)
    with quietly():
        assert np.diff(model.predict(new)) == pytest.approx(3, abs=0.8)
        assert np.diff(model.explain(new).ill) > 1.5
    if not settings:  # Otherwise the importances are those for known subjects.
        effects = {own.name: own.means[0] for own in model.partial_dependence(X)}
        assert np.diff(effects["ill"]) == pytest.approx(1.5, abs=0.5)


def test_a_typical_row_does_not_tell_who_is_ill_through_a_base():
    X, y = patients(n=20)
    base = CascadeRegressor(recipe="linear", cv=2)
    model = fitted_to(
        CascadeRegressor, X[["patient", "ill", "dose"]], y, recipe="linear", base=base
    )
    names, ill, _ = pickle.loads(pickle.dumps(model)).fitted.typical.cells
    assert np.mean(X.groupby("patient").ill.first()[names] == ill.round()) < 0.7
