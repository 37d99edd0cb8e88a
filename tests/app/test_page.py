"""Each job in Chromium, from a raw file to a download."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from steadfit import load
from steadfit.app.controls import TABS

pytestmark = pytest.mark.slow

# Long enough for a first run, which compiles.
PATIENCE = 120_000
MARKUP = "<img src=x onerror=alert(1)><b>b</b>"


@pytest.fixture(scope="module")
def tab(running_app):
    """One tab serves every test, as loading the page takes longer than most of them."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE)
    with running_app("--no-browser") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(
            viewport={"width": 1366, "height": 768},
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.set_default_timeout(PATIENCE)
        mishaps = []
        page.on("pageerror", mishaps.append)
        page.on("dialog", mishaps.append)
        page.on("console", lambda line: line.type == "error" and mishaps.append(line.text))
        page.on("request", lambda one: server.root in one.url or mishaps.append(one.url))
        page.goto(server.address)
        expect(page.get_by_role("heading", name="Start with a table")).to_be_visible()
        yield page, mishaps


@pytest.fixture
def page(tab, tmp_path, monkeypatch):
    """No test may cause an error, or a request to anywhere but the app."""
    page, mishaps = tab
    monkeypatch.chdir(tmp_path)
    mishaps.clear()
    yield page
    page.keyboard.press("Escape")
    assert mishaps == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, path, button=None):
    with page.expect_file_chooser() as chooser:
        (
            button or page.get_by_role("button", name="Open…").or_(page.locator(".dropzone button"))
        ).click()
    chooser.value.set_files(path)


def open_table(page, path):
    choose(page, path)
    expect(page.locator(".file")).to_have_text(Path(path).name)


def download(page, name, button=None):
    with page.expect_download() as started:
        press(page, button or f"Download {name}")
    assert started.value.suggested_filename == name
    started.value.save_as(name)
    return Path(name)


def copied_command(page):
    page.get_by_role("dialog").get_by_role("button", name="Copy the command").click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    return page.evaluate("navigator.clipboard.readText()")


def settled(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(page.locator(".summary section").first).to_be_visible()


def assert_same_numbers(page, printed):
    cells = page.locator(".summary .grid").first.locator("td").all_text_contents()
    cells += page.locator(".summary dd").all_text_contents()
    assert len(cells) > 8
    assert [cell for cell in cells if " ".join(cell.split()) not in " ".join(printed.split())] == []


def type_formula(page, text):
    page.get_by_role("textbox", name="Formula").fill(text)


def test_data_from_a_raw_file_through_its_remedies_to_saved_work(page):
    rows = [f"{n};{'kaputt' if n == 4 else f'{n},{n}25'}" for n in range(1, 10)]
    Path("raw.csv").write_bytes("\n".join(["Gerät 7", "", "Zeit;Höhe", *rows]).encode("cp1252"))
    open_table(page, "raw.csv")
    refusal = page.locator(".refusal")
    refusal.get_by_label("Encoding").select_option(label="Western (cp1252)")
    expect(refusal.locator(".marked")).to_have_text("1,125")
    refusal.get_by_label("Decimal mark").select_option(label="Comma: 1,5")
    expect(refusal.locator(".marked")).to_have_text("kaputt")
    refusal.get_by_label("Marks for an empty cell").fill("kaputt")
    page.keyboard.press("Enter")
    expect(refusal).to_have_count(0)
    expect(page.locator(".rows thead small")).to_have_text(["number", "number"])
    expect(page.locator(".rows td").nth(1)).to_have_text("1.125")

    saved = download(page, "raw.steadwork", "Save work")
    page.evaluate("navigator.clipboard.writeText('a\\tb\\n1\\t2\\n3\\t4\\n')")
    page.keyboard.press("Control+V")
    expect(page.get_by_role("heading", name="2 rows of 2 columns")).to_be_visible()
    choose(page, saved)
    expect(page.get_by_role("heading", name="9 rows of 2 columns")).to_be_visible()
    expect(page.get_by_label("Marks for an empty cell")).to_have_value("kaputt")


def test_a_formula_from_a_file_to_a_paper(page, examples, run_copied):
    open_table(page, shutil.copy(examples / "assay.csv", "."))
    press(page, "Fit a formula")
    expect(page.get_by_role("textbox", name="Formula")).to_be_focused()
    page.keyboard.type("rate = Vm*conc/(K + conc)")
    settled(page)
    expect(page.locator(".editor .parameter")).to_have_text(["Vm", "K"])
    expect(page.locator(".editor .column")).to_have_text(["rate", "conc", "conc"])

    def centre(row):
        box = page.locator(".plot .xy .point").nth(row - 1).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    (x, y), lone = centre(13), centre(16)
    page.mouse.click(*lone)
    expect(page.locator(".summary")).to_contain_text("You left out 1 row")
    page.mouse.move(x - 20, y + 80)
    page.mouse.down()
    page.mouse.move(x + 20, y + 80, steps=3)
    page.mouse.up()
    expect(page.locator(".summary")).to_contain_text("You left out 9 rows")
    page.get_by_label("K: max").fill("0.11")
    page.get_by_label("Readings of unknowns").fill("100")
    press(page, "Read off the curve")
    expect(page.locator(".applied td").first).to_be_visible()

    page.reload()
    settled(page)
    expect(page.locator(".plot .xy .point")).to_have_count(64)
    press(page, "Take it away")
    assert_same_numbers(page, run_copied(copied_command(page), "--verbose"))
    page.get_by_label("Label of x").fill("Substrate (µM)")
    assert "Substrate (µM)" in download(page, "assay-figure.svg").read_text()
    assert "You left out 9 rows" in download(page, "assay-report.html").read_text()
    assert r"\toprule" in download(page, "assay-table.tex").read_text()
    download(page, "assay-posterior.csv")
    expect(page.locator("dialog .result")).to_contain_text("median")
    press(page, "Copy for Word")
    expect(page.locator("#toast")).to_contain_text("Paste it")
    assert page.evaluate("navigator.clipboard.read().then(([one]) => one.types)") == ["text/html"]
    top, half = load(download(page, "model.steadfit")).params_.values()
    assert half == pytest.approx(0.11)
    found = float(page.locator(".applied .stressed").first.inner_text())
    assert found == pytest.approx(100 * half / (top - 100), rel=1e-5)


def test_each_declared_setting_has_a_control(page, examples):
    open_table(page, examples / "assay.csv")
    for tab, title in {"formula": "Formula", "predict": "Predict", "cluster": "Cluster"}.items():
        page.get_by_role("navigation").get_by_role("button", name=title).click()
        if tab == "formula":
            type_formula(page, "rate = Vm*conc/(K + conc)")
            settled(page)
        names = {*TABS[tab]} - {"y"}  # The tabs call it the target, or take it from the formula.
        found = {n: page.locator(f'aside :is([name="{n}"], [data-sets~="{n}"])') for n in names}
        assert [name for name, control in found.items() if not control.count()] == []


def test_a_suggested_setting_is_a_button_that_applies_it(page):
    x = np.linspace(0, 6, 200)
    y = 500 * np.exp(-x) * (1 + 0.08 * np.random.default_rng(0).standard_normal(200))
    pd.DataFrame({"x": x, "y": y}).to_csv("decay.csv", index=False)
    open_table(page, "decay.csv")
    press(page, "Fit a formula")
    page.get_by_label("Kind of noise").select_option(label="The same everywhere")
    type_formula(page, "y = a*exp(-k*x)")
    page.locator(".warning .remedy").first.click()
    expect(page.locator(".summary")).to_contain_text("No warnings.")
    expect(page.get_by_label("Kind of noise")).to_have_value("Choose it for me")


def test_a_late_answer_does_not_replace_a_newer_one(page, examples):
    open_table(page, examples / "spectrum.csv")
    press(page, "Fit a formula")
    type_formula(page, "absorbance = first*nm")
    settled(page)
    held = []

    def hold(route):
        if "older" in route.request.post_data:
            held.append((route, route.fetch()))
        else:
            route.continue_()

    page.route("**/api/jobs", hold)
    type_formula(page, "absorbance = older*nm")
    while not held:
        page.wait_for_timeout(20)
    type_formula(page, "absorbance = newer*nm")
    expect(page.locator(".summary td").first).to_have_text("newer")
    ((route, answer),) = held
    with page.expect_request_finished():
        route.fulfill(response=answer)
    page.unroute("**/api/jobs")
    page.wait_for_timeout(200)
    assert page.locator(".summary td").first.inner_text() == "newer"


def test_a_point_in_a_crowd_can_be_clicked_out_and_back(page):
    rows = [f"{n},{900 if n == 500 else n + n % 7}" for n in range(1001)]
    Path("crowd.csv").write_text("\n".join(["x,y", *rows]))
    open_table(page, "crowd.csv")
    press(page, "Fit a formula")
    type_formula(page, "y = a*x")
    settled(page)
    # The plot may be drawn again after the summary, so find and measure the shape in one step.
    box = page.wait_for_function(
        "() => document.querySelector('.plot .shape-group path')?.getBoundingClientRect().toJSON()"
    ).json_value()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.11
    page.mouse.click(*place)
    expect(page.locator(".summary")).to_contain_text("You left out 1 row: number 501")
    page.wait_for_timeout(350)  # or the two would be a double click
    page.mouse.click(place[0] + 1, place[1])
    expect(page.locator(".chips li")).to_have_count(0)


def test_markup_in_cells_and_names_stays_text(page):
    table = pd.DataFrame({"x": [1, 2, 3, 4] * 2, MARKUP: [2.1, 3.9, 6.2, 7.8, 1, 2.2, 2.9, 4.1]})
    table.assign(g=[MARKUP] * 4 + ["<a href='x'>a</a>"] * 4).to_csv("<i>.csv", index=False)
    open_table(page, "<i>.csv")
    expect(page.locator(".rows td").nth(2)).to_have_text(MARKUP)
    press(page, "Fit a formula")
    type_formula(page, f"`{MARKUP}` = a*x")
    page.get_by_label("Group by").select_option("g")
    expect(page.locator(".plot .legendtext")).to_have_count(2)
    assert MARKUP in page.locator(".plot .legendtext").all_text_contents()
    expect(page.locator(".plot .ytitle")).to_have_text(MARKUP)
    type_formula(page, f"x = a*`{MARKUP}!`")
    expect(page.locator(".refusal")).to_contain_text(MARKUP)
    assert page.locator("main img, main a, header i").count() == 0


def test_a_suggestion_becomes_the_formula(page, examples):
    open_table(page, examples / "assay.csv")
    press(page, "Fit a formula")
    press(page, "Suggest")
    press(page, "Cancel")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    press(page, "Suggest")
    best = page.locator(".suggestion code").first
    best.click()
    expect(page.get_by_role("textbox", name="Formula")).to_have_value(best.inner_text())
    expect(page.locator(".summary")).to_contain_text("No warnings.")


def test_predicting_from_a_file_to_priced_rows(page, examples, run_copied):
    pd.read_csv(examples / "houses.csv").head(200).to_csv("houses.csv", index=False)
    open_table(page, "houses.csv")
    press(page, "Predict a column")
    page.get_by_label("Effort").select_option(label="Fast")
    page.get_by_label("garden", exact=True).uncheck()
    press(page, "Train")
    expect(page.get_by_role("progressbar")).to_be_visible()
    settled(page)
    choose(page, examples / "new_houses.csv", page.get_by_role("button", name="Choose a table…"))
    priced = pd.read_csv(download(page, "new_houses-results.csv"))
    press(page, "Take it away")
    assert_same_numbers(
        page, run_copied(copied_command(page), "--verbose", "--save", "again.steadfit")
    )
    again = run_copied("steadfit predict again.steadfit", examples / "new_houses.csv")
    pd.testing.assert_frame_equal(priced, pd.read_csv(io.StringIO(again)))
    assert "garden" not in load("again.steadfit").used_columns


def test_a_target_that_is_classified_has_no_loss_to_choose(page):
    pd.DataFrame({"age": range(30), "left": [0, 1] * 15}).to_csv("staff.csv", index=False)
    open_table(page, "staff.csv")
    press(page, "Predict a column")
    loss, classify = page.get_by_label("Aim for"), page.locator("[name=classify]")
    expect(classify).to_be_visible()
    assert loss.is_hidden()
    classify.select_option(label="No")
    expect(loss).to_be_visible()
    classify.select_option(label="Decide from the data")
    expect(loss).to_be_hidden()
    page.get_by_label("Column to predict").select_option("age")
    expect(loss).to_be_visible()


def test_clustering_from_a_file_to_labelled_rows(page, examples, run_copied):
    open_table(page, shutil.copy(examples / "birds.csv", "."))
    press(page, "Find clusters")
    page.locator("aside").get_by_role("button", name="Cluster").click()
    settled(page)
    assert download(page, "birds-profiles.png").read_bytes().startswith(b"\x89PNG")
    press(page, "Take it away")
    assert_same_numbers(page, run_copied(copied_command(page), "--verbose", "--out", "again.csv"))
    assert download(page, "birds-results.csv").read_text() == Path("again.csv").read_text()
