"""Each kind of report, as a browser shows it."""

import base64
import io

import numpy as np
import pytest
from matplotlib.image import imread

from steadfit import GaussianMixture, report

A4_TEXT_WIDTH = 673  # pixels, between margins of 16 mm
BOXES = """[...document.querySelectorAll("figure svg")].map(svg => {
    const {x, y, width, height} = svg.getBoundingClientRect();
    return [x, y, width, height].map(Math.round)
})"""
TEXT_OUTSIDE_ITS_PLOT = """[...document.querySelectorAll("svg text")].filter(text => {
    const own = text.getBoundingClientRect(), plot = text.closest("svg").getBoundingClientRect();
    return own.left < plot.left - 2 || own.right > plot.right + 2
}).map(text => text.textContent)"""

pytestmark = pytest.mark.slow


def complaints(browser):
    return browser.seen("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")


def requests(browser):
    addresses = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    return [address for address in addresses if not address.startswith("data:")]


def screenshot(browser):
    height = browser.evaluate("document.documentElement.scrollHeight")
    clip = {"x": 0, "y": 0, "width": 1000, "height": height, "scale": 1}
    shot = browser.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
    return imread(io.BytesIO(base64.b64decode(shot["data"])))[..., :3]


def test_plots_are_visible_with_no_request_and_no_error(browser, fitted, kind, tmp_path):
    path = tmp_path / "page.html"
    report.write_page(path, *fitted(kind))
    browser.open(path)
    boxes, pixels = browser.evaluate(BOXES), screenshot(browser)
    assert len(boxes) >= 3
    for x, y, width, height in boxes:
        coloured = np.ptp(pixels[y : y + height, x : x + width], axis=2) > 0.2
        assert width > 300
        assert coloured.sum() > 50
    assert browser.evaluate(TEXT_OUTSIDE_ITS_PLOT) == []
    assert browser.evaluate("document.scripts.length") == 0
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert requests(browser) == [path.as_uri()]
    assert complaints(browser) == []


def test_a_wide_table_fits_a_printed_page(browser, tmp_path):
    means = np.random.default_rng(0).normal(size=(3, 30))
    model = GaussianMixture.from_parameters([0.5, 0.3, 0.2], means, np.ones((3, 30)), "diag")
    report.write_page(tmp_path / "page.html", model)
    browser.open(tmp_path / "page.html")
    browser.call("Emulation.setEmulatedMedia", media="print")
    widths = browser.evaluate('[...document.querySelectorAll(".grid")].map(t => t.offsetWidth)')
    headings = browser.evaluate('[...document.querySelectorAll("thead th")].map(t => t.innerText)')
    browser.call("Emulation.setEmulatedMedia", media="")
    assert max(widths) <= A4_TEXT_WIDTH
    assert set(headings) >= {f"x{number}" for number in range(1, 31)}


def test_a_request_and_an_error_would_be_noticed(browser, tmp_path):
    (tmp_path / "page.html").write_text('<img src="absent.png"><script>nonsense()</script>')
    browser.open(tmp_path / "page.html")
    assert requests(browser)[-1].endswith("absent.png")
    assert complaints(browser)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("groups", ["浓度", "Δ$x^$", "=1+1", "[red]$x^$", r"\x1b[31m", "<script>alert(1)"]),
        ("cascade", ["温度", "Δμ", "<script>alert(1)</script>", "=1+1", "[red]$x^$"]),
        ("mixture", ["温度", "Δμ", "<script>alert(1)"]),
    ],
)
def test_names_are_shown_as_they_are(browser, fitted, tmp_path, name, texts):
    report.write_page(tmp_path / "page.html", *fitted(name))
    browser.open(tmp_path / "page.html")
    shown = browser.evaluate('[...document.querySelectorAll("svg text")].map(t => t.textContent)')
    assert [text for text in texts if not any(text in each for each in shown)] == []
    assert "\x1b" not in browser.evaluate("document.documentElement.outerHTML")
