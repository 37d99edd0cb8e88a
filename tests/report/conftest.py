"""One fit of each kind on tables with awkward names, and a browser to show their pages in."""

import json
import os
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest

from steadfit import CascadeRegressor, FormulaRegressor, GaussianMixture, compare, fit_groups
from steadfit.core.findings import quietly

HOSTILE = ["<script>alert(1)</script>", "=1+1", "[red]$x^$", "\x1b[31m"]


def doses():
    random = np.random.default_rng(0)
    dose = np.tile(np.repeat([0, *np.logspace(-2, 2, 9)], 3), 4)
    ec50 = np.repeat([0.3, 1, 3, 2], 30)
    noise = random.normal(size=120) * np.repeat([2, 2, 6, 2], 30)
    response = 5 + 90 * dose / (ec50 + dose) + noise
    return pd.DataFrame({"drug": np.repeat(HOSTILE, 30), "浓度": dose, "Δ$x^$": response})


def measurements():
    random = np.random.default_rng(1)
    centres = np.repeat([[0, 0, 0], [6, 0, 3], [0, 6, 6]], 60, axis=0)
    table = pd.DataFrame(centres + random.normal(size=(180, 3)), columns=["温度", "Δμ", HOSTILE[0]])
    table["kind"] = random.choice(HOSTILE, 180)
    effects = table["温度"] ** 2 + 8 * (table["kind"] == "=1+1") + 3 * table[HOSTILE[0]]
    return table.assign(y=effects + 2 * table["Δμ"] + random.normal(size=180))


def spectrum():
    x = np.linspace(0, 20, 200)
    y = 1 + 5 * np.exp(-((x - 8) ** 2) / 2) + 3 * np.exp(-((x - 11) ** 2) / 2)
    return pd.DataFrame({"x": x, "y": y + np.random.default_rng(2).normal(0, 0.05, 200)})


def daily():
    days = np.arange(300)
    y = 50 + 0.1 * days + 8 * (days % 7 > 4) + np.random.default_rng(3).normal(size=300)
    return pd.DataFrame({"day": pd.date_range("2024-01-01", periods=300), "y": y})


def fast(**settings):
    return CascadeRegressor("fast", cv=3, n_jobs=1, **settings)


DOSE_FORMULA = "`Δ$x^$` = hill(浓度)"
FITS = {
    "formula": (lambda: doses()[:30], FormulaRegressor(DOSE_FORMULA).fit),
    "peaks": (spectrum, FormulaRegressor("y = gaussian(x) + gaussian(x) + b").fit),
    "columns": (measurements, FormulaRegressor("y = a*温度^2 + b*Δμ + c").fit),
    "groups": (doses, lambda table: fit_groups(DOSE_FORMULA, table, by="drug")),
    "cascade": (measurements, lambda table: fast().fit(table, "y")),
    "forecast": (daily, lambda table: fast(time="day").fit(table, "y")),
    "combined": (
        measurements,
        lambda table: fast(base=FormulaRegressor("y = a*温度^2 + c")).fit(table, "y"),
    ),
    "mixture": (lambda: measurements().drop(columns="y"), GaussianMixture("auto").fit),
    "comparison": (
        spectrum,
        lambda table: compare(table, "y", ["y = gaussian(x) + gaussian(x) + b"], effort="fast"),
    ),
}


@pytest.fixture(scope="session")
def fitted():
    """The model of that name, and its table."""

    @cache
    def fit(name):
        make_table, make_model = FITS[name]
        table = make_table()
        with quietly():
            return make_model(table), table

    return fit


@pytest.fixture(params=FITS)
def kind(request):
    return request.param


class Browser:
    """Chromium, spoken to in its DevTools protocol through a pair of pipes."""

    def __init__(self, process):
        self._process, self._unread, self._calls = process, b"", 0
        self._session, self.events = {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._next()).get("id") != self._calls:
            pass
        return reply["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._next()

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"][
            "value"
        ]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _next(self):
        while b"\0" not in self._unread:
            received = self._process.stdout.read1()
            assert received, "Chromium has stopped"
            self._unread += received
        message, self._unread = self._unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--remote-debugging-pipe", "--window-size=1000,800"),
        f"--user-data-dir={tmp_path_factory.mktemp('chromium')}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    # Chromium reads the protocol from descriptor 3, and writes it to 4.
    command = ["sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 >/dev/null 2>&1', chromium, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
