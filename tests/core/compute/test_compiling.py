"""The cache of compiled code, on a small package that each test writes."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numba import config, int64

from steadfit.core.compute import compiling

PART = """
from steadfit.core.compute.compiling import inner
@inner
def factor():
    return {}
"""
CONSTANTS = """
from collections import namedtuple
OFFSET, Pair = {}, namedtuple("Pair", "{}")
"""
OUTER = """
import ctypes, logging, sys
from typing import Annotated
import numba
from package import limits
from package.constants import OFFSET, Pair
from package.part import factor
from steadfit.core.compute.compiling import c_function, kernel

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message).9s")

def scaled(x: Annotated[int, numba.int64]):
    return factor() * x + OFFSET + limits.MOST + Pair(0, 100).low

signature = numba.int64(numba.int64)
if sys.argv[1] == "c":
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(c_function(scaled, signature)())
else:
    run = kernel(scaled, eager=sys.argv[1] == "eager")
print(run(7))
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "package").mkdir()
    (folder / "constants.py").write_text(CONSTANTS.format(0, "low high"))
    (folder / "limits.py").write_text("MOST = 0\n")
    (folder / "part.py").write_text(PART.format(2))
    (folder / "outer.py").write_text(OUTER)
    return folder


def run(package, kind="lazy", then=""):
    """Return the words that a new process prints: "Compiling" if it had to, and the result."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    line = [sys.executable, "-B", "-c", f"import package.outer; {then}", kind]
    return subprocess.check_output(line, cwd=package.parent, env=environment, text=True).split()


@pytest.mark.slow
def test_a_kernel_is_compiled_again_only_when_what_it_uses_changes(package):
    assert run(package) == ["Compiling", "14"]
    (package / "constants.py").write_text(CONSTANTS.format(0, "low high") + "UNUSED = 1\n")
    assert run(package) == ["14"]
    (package / "part.py").write_text(PART.format(30))
    assert run(package) == ["Compiling", "210"]
    (package / "constants.py").write_text(CONSTANTS.format(1, "low high"))
    assert run(package) == ["Compiling", "211"]
    (package / "constants.py").write_text(CONSTANTS.format(1, "high low"))
    assert run(package) == ["Compiling", "311"]
    (package / "limits.py").write_text("MOST = 1000\n")
    assert run(package) == ["Compiling", "1311"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "pattern", "share"),
    [("lazy", "*.nbi", 0), ("lazy", "*.nbc", 0.5), ("eager", "*.nbi", 0.5), ("c", "*.nbc", 0.5)],
)
def test_a_truncated_cache_is_mended(package, kind, pattern, share):
    run(package, kind)
    (file,) = (package.parent / "cache").rglob(pattern)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert run(package, kind) == ["Compiling", "14"]
    run(package, kind)
    assert run(package, kind) == ["14"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lazy", "c"])
def test_the_users_own_functions_are_cached_where_they_were(package, kind):
    (package / "own.py").write_text("import numba\n@numba.njit(cache=True)\ndef own(): return 1\n")
    run(package, kind, then="from package.own import own; own()")
    cache = package.parent / "cache"
    (ours,), (theirs,) = cache.rglob("outer.*.nbi"), cache.rglob("own.*.nbi")
    assert ours.parent.parent == theirs.parent.parent == cache


def double(x):
    return 2 * x


def test_a_kernel_compiles_where_no_cache_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    assert compiling.kernel(double)(21) == 42
    assert compiling.c_function(double, int64(int64))()


def test_a_kernel_compiles_without_its_source_file(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    homeless = type(double)(double.__code__.replace(co_filename="/no/such/file.py"), globals())
    assert compiling.kernel(homeless)(21) == 42


def wait_for_flag(flags):
    """The call of the generator makes each turn read the flag afresh."""
    flags[0], turns = 1, 200_000_000
    while turns and np.random.random() >= flags[1]:  # noqa: NPY002
        turns -= 1
    return turns > 0


def test_a_kernel_releases_the_gil(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    flags = np.zeros(2)

    def answer():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1

    threading.Thread(target=answer, daemon=True).start()
    assert compiling.kernel(wait_for_flag)(flags)
