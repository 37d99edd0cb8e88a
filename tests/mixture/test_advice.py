"""Doing what a finding or a refusal advises makes it go away."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning, GaussianMixture, Mixture, SteadfitError, read_table

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

PAGE = Path(__file__).parents[2] / "docs" / "findings" / "mixture.md"
TEXTBOOK = {"search": False, "prior_strength": 0, "reg_covar": 1e-6}


def cloud(n, d=2, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def groups(*centres, n=60):
    return pd.DataFrame(cloud(n * len(centres)) + np.repeat(centres, n, axis=0), columns=["a", "b"])


TWO, THREE = groups([0, 0], [9, 9]), groups([0, 0], [9, 9], [0, 18])
SQUARE = np.concatenate(
    [(cloud(100) + 6) @ np.linalg.matrix_power([[0, 1], [-1, 0]], n) for n in range(4)]
)
SKEWED, CLOSE = np.exp(cloud(1000, 3)), groups([0, 0], [1.5, 0], n=1000)
HEAP, STRAYS = np.r_[cloud(100), np.full((30, 2), 6.0)], np.r_[cloud(100), cloud(3) + 9]
CLUMP = np.r_[cloud(200), cloud(7) + 100]
BINS = np.arange(12.0)[:, None], np.array([1, 9, 30, 9, 1, 1, 1, 1, 8, 28, 10, 1])
NOISY = TWO.assign(c=cloud(120, 1, seed=1))
SLANT = np.random.default_rng(0).gamma(1, size=(600, 3)) @ [[1, 1, 0], [-1, 1, 1], [1, -1, 1]]
PANEL = groups(*10 * cloud(12, seed=2), n=20).assign(who=np.repeat(list("abcdefghijkl"), 20))
#: Stands for the one setting whose value the message spells out.
AS_TOLD = object()


def fit(X, model=GaussianMixture, weights=None, **settings):
    return model(**settings).fit(X, sample_weight=weights)


def case(code, advice, X, k, remedy, **settings):
    """`remedy` holds what the advice changes: the table `X`, the `weights` or any setting."""
    arguments = {"X": X, "n_components": k, **settings}
    return pytest.param(code, advice, arguments, remedy, id=f"{code}: {advice}")


def mixed(code, advice, X, remedy, k="auto", **settings):
    arguments = {"X": X, "model": Mixture, "n_clusters": k, "max_clusters": 6, **settings}
    name = f"Mixture {code}: {advice}"
    return pytest.param(code, advice, arguments, remedy, id=name)


def extra_column(code, column):
    return case(code, "DataFrame.drop", TWO.assign(c=column), 2, {"X": TWO})


FINDINGS = [
    extra_column("empty_column", np.nan),
    extra_column("constant_column", 7.0),
    extra_column("collinear_column", TWO["a"] + TWO["b"]),
    case(
        "identifier_used",
        "out of `columns=`",
        TWO.assign(c=range(120)),
        2,
        {"columns": ["a", "b"]},
        columns=list("abc"),
    ),
    case("few_rows", "fewer columns", cloud(12, 15), 1, {"X": cloud(12, 3)}),
    case("weights_are_shares", "counts", BINS[0], 2, {"weights": BINS[1]}, weights=BINS[1] / 100),
    case("outlying_rows", "ask for", CLUMP, 1, AS_TOLD),
    case("outlying_rows", "Check their", np.r_[TWO, [[1e4, 0]]], 2, {"X": np.r_[TWO, [[1, 0]]]}),
    case(
        "empty_component",
        "only 2 centres",
        TWO,
        "auto",
        {"means_init": [[0, 0], [9, 9]]},
        means_init=[[0, 0], [9, 9], [1e4, 1e4]],
    ),
    case("collapsed_component", "ask for", HEAP, 2, AS_TOLD, **TEXTBOOK),
    case("collapsed_component", "repeated rows", HEAP, 2, {"X": HEAP[:100]}, **TEXTBOOK),
    case("tiny_component", "ask for", STRAYS, 2, AS_TOLD, **TEXTBOOK),
    case("overlapping_components", "ask for", CLOSE, 2, AS_TOLD),
    case("one_peak", "logarithm", SKEWED, "auto", {"X": np.log(SKEWED)}, max_components=4),
    case("one_peak", "ask for", SKEWED, "auto", AS_TOLD, max_components=4),
    case("no_clusters", "other columns", cloud(180), 3, {"X": THREE}),
    case("unclear_k", "Raise `max_comp", THREE, "auto", {"max_components": 9}, max_components=2),
    case("unclear_k", "`max_comp", THREE, "auto", {"n_components": 2}, max_components=2),
    case("other_k", "Try", THREE, 2, AS_TOLD),
    case("starts_disagree", "another k", SQUARE, 2, {"n_components": 4}),
    case("not_converged", "max_iter=", TWO, 2, {"max_iter": 100}, max_iter=1),
    case("not_converged", "tol=", TWO, 2, {"tol": 1e-3}, tol=0, max_iter=5),
    mixed("columns_set_aside", "a family", NOISY, {"families": {"c": "gaussian"}}),
    mixed("no_clusters", "other columns", cloud(120), {"X": TWO}),
    mixed("no_clusters", "other columns", cloud(120), {"X": TWO}, k=2),
    mixed("continuum", "try", SLANT, AS_TOLD, k=3),
    mixed("unclear_k", "`max_clusters=`", THREE, {"max_clusters": 9}, max_clusters=2),
    mixed("other_k", "Try", THREE, AS_TOLD, k=2),
    mixed("small_cluster", "ask for", THREE[:130], AS_TOLD, k=3, min_cluster_size=0.34),
    mixed("unstable_cluster", "ask for", TWO, AS_TOLD, k=3),
    mixed("repeated_subjects", "one row for each", PANEL, {"X": PANEL.drop_duplicates("who")}, k=8),
    mixed("not_converged", "`max_iter=`", TWO, {"max_iter": 100}, max_iter=1),
]
# These state a fact about a sound fit, and ask for no change.
WITHOUT_ADVICE = {"empty_cells", "one_centre", "other_columns_agree", "cluster_gone"}
# These have tests of their own below.
BY_OTHER_MEANS = {"columns_left_out", "unknown_level"}

EYE = {"precisions_init": np.eye(2)[None]}
REFUSALS = [
    case("distinct rows", "Ask for", np.repeat(cloud(3), 40, axis=0), 5, AS_TOLD),
    case("Too few rows", "fewer than 5", cloud(3), 5, {"X": cloud(5)}),
    case("no float can hold", "Change its units", TWO * 1e200, 2, {"X": TWO}),
    case("limit of", "'diag'", cloud(3, 4500), 1, {"covariance_type": "diag", **TEXTBOOK}),
    case("at most 10,000 columns", "Choose fewer", np.ones((2, 10_001)), 1, {"X": cloud(9)}),
    case("Without the search", "a number", TWO, "auto", {"n_components": 2}, search=False),
    case("proposes the number", "'auto'", TWO, 2, {"n_components": "auto"}, maxmin_threshold=1),
    case("more than", "Raise it", TWO, "auto", {"maxmin_threshold": 1}, maxmin_threshold=1e-9),
    case("precisions_init", "a number", TWO, "auto", {"n_components": 1}, **EYE),
    case(
        "precisions_init",
        "other",
        TWO,
        1,
        {"covariance_type": "full"},
        covariance_type="auto",
        **EYE,
    ),
    case("starting values", "for 1 component", TWO, 2, {"n_components": 1}, means_init=[[0, 0]]),
    case(
        "both a value and a weight",
        "DataFrame.query",
        np.r_[np.ones((3, 1)), np.full((300_000, 1), np.nan)],
        1,
        {"X": np.ones((3, 1))},
    ),
    mixed("distinct rows", "Ask for", np.repeat(cloud(3), 40, axis=0), AS_TOLD, k=5),
    mixed("cannot be 'count'", "Leave it out", TWO, {"families": None}, families={"a": "count"}),
    mixed("only 'n'", "a family", pd.DataFrame({"n": range(30)}), {"families": {"n": "bounded"}}),
    mixed("at most 2,000", "Choose fewer", np.ones((2, 2001)), {"X": cloud(9)}),
    mixed(
        "share their tails",
        "Keep one",
        TWO,
        {"families": {"a": "student"}},
        families={"a": "student", "b": "gaussian"},
    ),
]


def followed(arguments, remedy, message):
    if remedy is AS_TOLD:
        told = message.settings.items()
        remedy = {name: value for name, value in told if value is not None and name != "families"}
        assert len(remedy) == 1
    return fit(**arguments | remedy)


@pytest.mark.slow
@pytest.mark.parametrize(("code", "advice", "arguments", "remedy"), FINDINGS)
def test_a_findings_advice_works(codes, code, advice, arguments, remedy):
    (message,) = (one.message for one in fit(**arguments).findings_ if one.code == code)
    assert advice in message
    assert code not in codes(followed(arguments, remedy, message))


@pytest.mark.slow
@pytest.mark.parametrize(("cause", "advice", "arguments", "remedy"), REFUSALS)
def test_a_refusals_advice_works(cause, advice, arguments, remedy):
    with pytest.raises(SteadfitError, match=cause) as refusal:
        fit(**arguments)
    assert advice in str(refusal.value)
    assert np.isfinite(
        followed(arguments, remedy, refusal.value.message).summary()["log_likelihood"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "X"),
    [("one_peak", SKEWED), ("columns_left_out", TWO.assign(c=np.repeat(["x", "y"], 60)))],
)
def test_the_mixture_of_families_mends_what_the_gaussians_send_to_it(codes, code, X):
    (message,) = (f.message for f in fit(X, n_components=3).findings_ if f.code == code)
    assert "`Mixture`" in message
    mended = fit(X, Mixture, max_clusters=4)
    assert not codes(mended, "warning") | ({code} & codes(mended))


@pytest.mark.filterwarnings("error")
def test_an_unknown_level_goes_away_when_it_is_spelt_right(segments, customers):
    misspelt = customers.replace({"shop": "shpo"})
    with pytest.warns(FitWarning, match="'shpo'.*Correct the spelling.*unknown_level"):
        segments.predict(misspelt)
    corrected = misspelt.replace({"shpo": "Shop"})
    assert (segments.predict(corrected) == segments.predict(customers)).all()


def test_a_huge_marker_can_be_named_as_missing(tmp_path):
    (path := tmp_path / "marked.csv").write_text("a\n1\n2\n4\n1e300\n")
    with pytest.raises(SteadfitError, match="`missing=`"):
        fit(read_table(path))
    assert fit(read_table(path, missing=["1e300"])).means_[0, 0] == pytest.approx(7 / 3, abs=0.01)


def test_every_code_of_the_findings_page_is_here():
    listed = set(re.findall(r"^\| `(\w+)` \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE))
    assert listed == {one.values[0] for one in FINDINGS} | WITHOUT_ADVICE | BY_OTHER_MEANS
