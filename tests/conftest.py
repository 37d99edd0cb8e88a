import gc
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from steadfit import Finding, SteadfitError
from steadfit.core.messages import Message

# SciPy reads this when it is imported. Without it one of scikit-learn's checks skips.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

# With thousands of tests and modules in memory, frequent collections only waste time.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def settings_stay_data(monkeypatch):
    """An f-string turns a message's settings into plain text, which the command cannot respell."""
    lost = []

    def watch(init):
        def checked(self, *arguments, **keywords):
            init(self, *arguments, **keywords)
            if sys._getframe(1).f_code.co_name != "from_state":  # Older files hold only text.
                texts = [part for part in Message(self.message).parts if isinstance(part, str)]
                lost.extend(text for text in texts if re.search(r"`([a-z_]+=|DataFrame\.)", text))

        return checked

    for kind in (Finding, SteadfitError):
        monkeypatch.setattr(kind, "__init__", watch(kind.__init__))
    yield
    assert lost == []


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public reference data, which is not part of the project."""
    if "STEADFIT_DATA" not in os.environ:
        pytest.skip("STEADFIT_DATA is not set")
    return Path(os.environ["STEADFIT_DATA"])


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def cases():
    """Small made-up files, each of a kind that other tools misread or misfit."""
    return Path(__file__).parent / "cases"


@pytest.fixture
def steadfit_command(capsys):
    """Runs the command in this process: `status, out, err = steadfit_command("show", path)`."""
    from steadfit.cli.app import run

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything that a test needs is installed, so a skip means that something broke."""
    report = yield
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"A test may not skip in CI: {report.longrepr}"
    return report
