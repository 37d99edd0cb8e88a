"""NIST's certified values."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")


@pytest.fixture(scope="module")
def problems(reference_data):
    folder = reference_data / "nist"
    listed = json.loads((folder / "problems.json").read_text())
    assert len(listed) == 27
    return [(problem, pd.read_csv(folder / problem["csv"])) for problem in listed]


@pytest.mark.slow
def test_both_starts_reach_the_certified_values(problems):
    for problem, table in problems:
        for start in ("start1", "start2"):
            model = FormulaRegressor(problem["formula"], start=problem[start], loss="squared")
            model.fit(table)
            assert model.params_ == pytest.approx(problem["certified_params"], rel=1e-7, abs=0)
            if problem["name"] != "Lanczos1":  # Its residuals are rounding error.
                assert model.stderr_ == pytest.approx(problem["certified_sd"], rel=1e-6, abs=0)


def test_without_the_search_a_miss_is_rare_and_never_silent(problems, codes):
    misses = 0
    for problem, table in problems:
        for start in ("start1", "start2"):
            model = FormulaRegressor(problem["formula"], start=problem[start], search=False)
            model.fit(table)
            if model.params_ != pytest.approx(problem["certified_params"], rel=1e-6, abs=0):
                misses += 1
                assert codes(model)
    assert misses <= 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_no_start_is_needed(problems, seed):
    for problem, table in problems:
        model = FormulaRegressor(problem["formula"], random_state=seed).fit(table)
        assert model.rss_ == pytest.approx(problem["certified_rss"], rel=1e-8, abs=1e-20)


@pytest.mark.parametrize(
    "name",
    ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
    + [f"Wampler{number}" for number in range(1, 6)],
)
def test_linear_problems(name, reference_data):
    text = (reference_data / "nist-linear" / f"{name}.dat").read_text()
    certified = {
        b: float(value) for b, value in re.findall(r"^\s+(B\d+)\s+(-?[\d.]\S*)", text, re.M)
    }
    data = np.loadtxt(text.splitlines()[60:])
    many = data.shape[1] > 2
    terms = [b if b == "B0" else f"{b}*x{b[1:]}" if many else f"{b}*x^{b[1:]}" for b in certified]
    model = FormulaRegressor("y = " + " + ".join(terms)).fit(data[:, 1:], data[:, 0])
    assert model.params_ == pytest.approx(certified, rel=1e-5, abs=0)
    assert np.isfinite(list(model.stderr_.values())).all()
