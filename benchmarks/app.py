"""How soon the app's curve follows a keystroke, and whether a million rows freeze its page.

Usage: python benchmarks/app.py [typing] [million]. It needs Playwright, and `chromium` on the path.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

COMMAND = [sys.executable, "-c", "from steadfit.cli.app import main; main()", "app", "--no-browser"]
REPEATS = 5
# Milliseconds between keys: 100 words a minute. The last keys of each formula are typed so.
KEY_GAP, TYPED_KEYS = 120, 6
LAWS = {
    "y = a*x + b": lambda x: 0.3 * x + 1,
    "y = Vm*x/(K + x)": lambda x: 5 * x / (2 + x),
    "y = a*exp(-x/tau) + c": lambda x: 4 * np.exp(-x / 2) + 1,
    "y = hill(x)": lambda x: 1 + 3 / (1 + (x / 3) ** -2),
    "y = gaussian(x) + c": lambda x: 3 * np.exp(-0.5 * ((x - 4) / 0.6) ** 2) + 1,
    "y = a*exp(-x/tau)*sin(w*x + p)": lambda x: 4 * np.exp(-x / 5) * np.sin(3 * x + 1),
}

# From the last key's own time stamp to the end of the first frame after the newest fit is drawn.
WATCH = """() => {
    let pressed;
    document.addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
    window.drawn = () => new Promise((resolve) => {
        const view = document.querySelector(".formula");
        const check = () => {
            if (view.ariaBusy === "true" || view.matches(".outdated")) return;
            watcher.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
        };
        const watcher = new MutationObserver(check);
        watcher.observe(view, {attributeFilter: ["aria-busy"]});
        check();
    });
    window.pauses = [];
    new PerformanceObserver((list) => pauses.push(...list.getEntries().map((one) => one.duration)))
        .observe({type: "long-animation-frame"});
}"""


def write_table(path, law, n_rows):
    random = np.random.default_rng(0)
    x = random.uniform(0.05, 10, n_rows)
    table = pd.DataFrame({"x": x, "y": law(x) + random.normal(0, 0.1, n_rows)})
    table.round(5).to_csv(path, index=False)


def wait_for(page, selector, text=""):
    """Checks at each repaint. A locator's own checks grow to 0.5 s apart, and round a time up."""
    found = "([s, t]) => [...document.querySelectorAll(s)].some(e => e.textContent.includes(t))"
    page.wait_for_function(found, arg=[selector, text])


def open_table(page, path, n_rows):
    with page.expect_file_chooser() as chooser:
        page.locator("[name=open], .dropzone button").click()
    chooser.value.set_files(path)
    wait_for(page, "h1", f"{n_rows:,} rows")
    wait_for(page, ".rows td")


def plot_readings(page):
    page.get_by_role("button", name="Fit a formula").click()
    wait_for(page, ".plot .shape-group path")


def latency(page, text):
    page.locator(".editor textarea").fill(text[:-TYPED_KEYS])
    for key in text[-TYPED_KEYS:]:
        page.wait_for_timeout(KEY_GAP)
        page.keyboard.press(key)
    return page.evaluate("drawn()")


def typing(page, folder):
    print("| Formula, 1,000 rows | Median, ms | Slowest, ms |\n| --- | --- | --- |")
    for number, (text, law) in enumerate(LAWS.items()):
        write_table(path := folder / f"{number}.csv", law, 1000)
        open_table(page, path, 1000)
        plot_readings(page)
        # The server remembers its answers, so blanks make each repeat a new request.
        times = [latency(page, text.replace("=", " " * n + "=")) for n in range(REPEATS)]
        print(f"| `{text}` | {np.median(times):.0f} | {max(times):.0f} |", flush=True)


def million(page, folder):
    text, n_rows = "y = a*exp(-x/tau) + c", 1_000_000
    write_table(path := folder / "million.csv", LAWS[text], n_rows)
    steps = {
        "Upload, read and show the table": lambda: open_table(page, path, n_rows),
        "Plot the readings": lambda: plot_readings(page),
        "Fit and draw": lambda: (page.fill(".editor textarea", text), page.evaluate("drawn()")),
    }
    print("\n| A million rows | Seconds | Longest frame, ms |\n| --- | --- | --- |")
    for name, step in steps.items():
        began = time.perf_counter()
        step()
        seconds = time.perf_counter() - began
        page.wait_for_timeout(100)
        pause = page.evaluate("Math.max(0, ...pauses.splice(0))")
        print(f"| {name} | {seconds:.1f} | {f'{pause:.0f}' if pause else 'under 50'} |", flush=True)


def main():
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(COMMAND, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            chromium = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-gpu"]
            )
            page = chromium.new_page(viewport={"width": 1366, "height": 768})
            page.goto(server.stdout.readline().strip())
            page.evaluate(WATCH)
            parts = {"typing": typing, "million": million}
            for name in sys.argv[1:] or parts:
                page.evaluate("pauses.length = 0")
                parts[name](page, Path(folder))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
