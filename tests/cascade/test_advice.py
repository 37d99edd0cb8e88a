"""Each piece of advice is followed through the command, and the finding or refusal goes away."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning

ROWS = 240
rng = np.random.default_rng(0)
x, noise, step = rng.uniform(1, 9, ROWS), rng.normal(0, 0.3, ROWS), np.arange(ROWS)
PLAIN = pd.DataFrame({"x": x, "z": rng.normal(size=ROWS), "y": 2 * x + noise})
DATES = pd.date_range("2024-01-01", periods=ROWS)
TWICE = PLAIN.assign(visit=x.round(6)).iloc[step % 120]
WALK = PLAIN.assign(date=DATES, y=np.cumsum(noise))
WAVE = pd.DataFrame({"x": np.sort(x), "y": np.sin(2 * np.sort(x)) + noise / 3})
SEASON = pd.DataFrame({"step": step, "y": (step % 12 == 0) + noise / 30})
CUBIC = pd.DataFrame({"step": step, "y": (step / 40) ** 3 - 50 + noise})
PATIENTS = PLAIN.assign(patient=(who := rng.integers(30, size=ROWS)), y=x[who] + noise)
GAPS = PLAIN.assign(x=PLAIN.x.mask(step < 5))
WIDE = pd.concat([PLAIN, pd.DataFrame(rng.normal(size=(ROWS, 30))).add_prefix("c")], axis=1)
HOURS = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=ROWS, freq="h", tz="UTC"), "y": x})
SHOPS = pd.DataFrame({"day": step // 2, "shop": step % 2, "y": 10 + noise})
KINDS = PLAIN.assign(y=np.where(x + 3 * noise > 5, "high", "low"))

LINE = "cascade --target y --recipe linear"
AHEAD = f"{LINE} --time day --horizon 2"
COMPARE = "compare --target y --effort fast --folds 2"

# code: the table and command that give it, then the flags to add or the mended table
FINDINGS = {
    "no_signal": (PLAIN.drop(columns="x"), LINE, PLAIN),
    "leak": (PLAIN.assign(cents=100 * PLAIN.y), LINE, "--drop cents"),
    "duplicate_rows": (TWICE, LINE, "--group visit"),
    "some_duplicates": (pd.concat([PLAIN, PLAIN[:4]]), LINE, PLAIN),
    "grouped_rows": (PATIENTS, f"{LINE} --folds 5", "--group patient"),
    "held_out_by_subject": (PATIENTS, LINE, "--group patient"),
    "traits_kept_apart": (PATIENTS.assign(ill=who % 2), LINE, "--drop patient"),
    "serial_rows": (WALK, f"{LINE} --folds 5", "--time date"),
    "held_out_by_time": (WALK, LINE, "--time date"),
    "sorted_rows": (WAVE, "cascade --target y --effort fast --folds 3", "--time x"),
    "serial_errors": (PLAIN.assign(date=DATES, y=x + np.sin(step / 2) / 3), LINE, "--time date"),
    "trend_not_followed": (CUBIC, f"{LINE} --time step", "--formula 'y = a + b*step^3'"),
    "worse_than_naive": (SEASON, f"{LINE} --time step", SEASON.assign(last=SEASON.y.shift(12))),
    "rows_share_a_step": (
        SHOPS.drop(columns="shop"),
        AHEAD,
        SHOPS.groupby("day").y.sum().reset_index(),
    ),
    "series_ended": (
        closed := SHOPS[(step < 200) | (step % 2 == 0)],
        f"{AHEAD} --group shop",
        pd.concat([closed, pd.DataFrame({"day": [120], "shop": [1]})]),
    ),
    "unfinished_period": (
        SHOPS[:80:2].assign(y=SHOPS.y.mask(step == 78, 1)),
        "cascade --target y --time day",
        SHOPS[:78:2],
    ),
    "series_found": (
        SHOPS[:80].replace({"shop": {0: "a", 1: "b"}}),
        "cascade --target y --time day",
        "--group shop",
    ),
    "beyond_tests": (SHOPS[:80:2], "cascade --target y --time day --horizon 99", "--horizon 3"),
    "constant_target": (PLAIN.assign(y=1), LINE, "--target x"),
    "identifier_column": (PLAIN.assign(tick=step), LINE, "--time tick"),
    "text_as_dates": (
        PLAIN.assign(date=pd.Categorical(DATES[step % 5].astype(str))),
        LINE,
        "--categorical date",
    ),
    "codes_as_category": (PLAIN.assign(z=["lost", "1", "2"] * 80), LINE, "--missing lost"),
    "wide_table": (WIDE[:20], LINE, "--columns x,z"),
    "rows_sampled": (PLAIN, f"{LINE} --sample 100", "--sample 1000"),
    "time_limit": (
        PLAIN[:60],
        "cascade --target y --effort fast --time-limit 1e-9",
        "--time-limit 999",
    ),
    "base_gaps": (GAPS, f"{LINE} --formula y=a*x", PLAIN),
    "wild_row": (PLAIN.assign(y=PLAIN.y.mask(step == 7, 999)), LINE, "--where 'y < 999'"),
    "rare_class": (KINDS.assign(y=KINDS.y.mask(step < 2, "odd")), LINE, "--where 'y != \"odd\"'"),
    "class_never_predicted": (
        KINDS.assign(y=KINDS.y.mask(step % 20 == 0, "odd")),
        LINE,
        "--costs odd=20",
    ),
    "candidate_failed": (
        PLAIN[:12].assign(x=-x[:12]),
        f"{COMPARE} --formula y=a*log(x)",
        PLAIN[:12],
    ),
    "rows_not_compared": (GAPS[:40], f"{COMPARE} --formula y=a*x", PLAIN[:40]),
    "too_few_for_folds": (PLAIN[:12], COMPARE, PLAIN[:24]),
}

# code: the training table, the new rows that give it, and a training table and rows that do not
AT_PREDICTION = {
    "column_emptied": (
        PLAIN,
        PLAIN.assign(x=np.nan),
        PLAIN.drop(columns="x"),
        PLAIN.assign(x=np.nan),
    ),
    "column_rescaled": (PLAIN, PLAIN.assign(x=x / 1000), PLAIN, PLAIN),
    "columns_shifted": (PLAIN, low := PLAIN[x < 3], low, low),
    "some_shift": (PLAIN, most := PLAIN[x > 4], most, most),
    "low_coverage": (PLAIN, dearer := PLAIN.assign(y=PLAIN.y + 2), dearer, dearer),
    "target_not_scored": (PLAIN, PLAIN.assign(y="later"), PLAIN, PLAIN),
    "zone_assumed": (HOURS, HOURS.assign(at=HOURS["at"].dt.tz_localize(None)), HOURS, HOURS),
    "table_moved": (PLAIN, moved := PLAIN.assign(x=x + 20), moved, moved),
}

REFUSALS = {
    "Name the column to predict with": (PLAIN, "cascade --recipe linear", "--target y"),
    "or give a formula": (PLAIN[:12], "compare", "--formula y=a*x"),
    "Make them agree": (PLAIN, f"{LINE} --formula z=a*x", "--target z"),
    "needs at least 10": (PLAIN[:9], LINE, PLAIN[:10]),
    "needs at least 4 with": (PLAIN[:3], COMPARE, PLAIN[:6]),
    "sets the depth of": (PLAIN[:20], f"{LINE} --epsilon 9 --folds 2 --nodes 2", "--recipe paper"),
    "needs the future values": (SHOPS.assign(price=x), f"{AHEAD} --group shop", "--drop price"),
    "at least two groups": (PLAIN.assign(z=1), f"{LINE} --group z", PLAIN.assign(z=step % 2)),
    "4 different times": (PLAIN.assign(z=step % 3), f"{LINE} --time z", PLAIN.assign(z=step % 4)),
    "Each fold needs rows": (PLAIN.assign(z=step == 0), f"{LINE} --group z", "--group x"),
    "a time of day such as": (
        PLAIN.assign(at=[f"{k % 24}:30" for k in range(ROWS - 1)] + ["late"]),
        LINE,
        "--missing late",
    ),
}


@pytest.fixture
def run(steadfit_command, tmp_path):
    def of(table, command):
        table.to_parquet(path := tmp_path / "table.parquet", index=False)
        if "--missing" in command:
            table.to_csv(path := tmp_path / "table.csv", index=False)
        status, out, err = steadfit_command(*shlex.split(command), path, "--json")
        if status:
            return " ".join(err.split())
        return {finding["code"]: finding["message"] for finding in json.loads(out)["findings"]}

    return of


def followed(run, table, command, remedy):
    return run(table, f"{command} {remedy}") if isinstance(remedy, str) else run(remedy, command)


@pytest.mark.slow
@pytest.mark.parametrize("code", FINDINGS)
def test_a_findings_advice_works(run, code):
    table, command, remedy = FINDINGS[code]
    message = run(table, command)[code]
    if isinstance(remedy, str) and code != "constant_target":
        assert remedy.split()[0] in message
    after = followed(run, table, command, remedy)
    assert isinstance(after, dict)
    assert code not in after


@pytest.mark.slow
@pytest.mark.parametrize("code", AT_PREDICTION)
def test_the_advice_at_prediction_works(run, tmp_path, code):
    model, found = tmp_path / "model", []
    for train, new in (AT_PREDICTION[code][:2], AT_PREDICTION[code][2:]):
        run(train, f"{LINE} --save '{model}'")
        found.append(code in dict(run(new, f"predict '{model}'")))
    assert found == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("words", REFUSALS)
def test_a_refusals_advice_works(run, words):
    table, command, remedy = REFUSALS[words]
    assert words in run(table, command)
    assert isinstance(followed(run, table, command, remedy), dict)


def test_a_flat_forecast_is_mended_by_a_time(fit):
    X, y, later = {"step": step}, 0.2 * step + noise, {"step": step + ROWS}
    with pytest.warns(FitWarning, match="`time=`.*flat_beyond_data"):
        fit(X, y, recipe="linear").predict(later)
    predicted = fit(X, y, recipe="linear", time="step").predict(later)
    assert predicted == pytest.approx(0.2 * later["step"], abs=1)


def test_no_finding_with_advice_is_missing():
    page = Path(__file__).parents[2] / "docs/findings/cascade.md"
    rows = re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", page.read_text(encoding="utf-8"), re.M)
    advised = {code for code, advice in rows if advice != "Nothing."}
    # Only `compact` and `update` give these, and their advice is to do without that call.
    advised -= {"compact_forecast", "past_revised"}
    assert advised == {*FINDINGS, *AT_PREDICTION, "flat_beyond_data"} - {"table_moved"}
