import importlib.util
import subprocess
import sys

import pytest
from numba import config, int64, njit

from steadfit.core.compute.compiling import c_function, cached


def double(x):
    return 2 * x


def test_a_kernel_compiles_where_no_cache_can_be_written():
    # Numba finds no folder for a function without a file, as for one on a read-only disk.
    homeless = type(double)(double.__code__.replace(co_filename="/no/such/file.py"), globals())
    assert cached(njit, nogil=True)(homeless)(21) == 42


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "share"), [("*.nbi", 0), ("*.nbi", 0.5), ("*.nbc", 0.5)])
@pytest.mark.parametrize("eager", [False, True])
def test_a_truncated_cache_is_mended(tmp_path, monkeypatch, eager, share, pattern):
    (tmp_path / "twice.py").write_text("def twice(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("twice", tmp_path / "twice.py")
    monkeypatch.setitem(sys.modules, "twice", module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    spec.loader.exec_module(module)

    def compiled():
        kernel = c_function(module.twice, int64(int64)) if eager else cached(njit)(module.twice)
        assert getattr(kernel, "ctypes", kernel)(21) == 42
        return kernel

    compiled()
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    compiled()
    mended = compiled()
    assert mended.cache_hits if eager else mended.stats.cache_hits


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_a_file_that_it_calls_into_changes(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "outer.py").write_text(
        "from package.part import factor\n"
        "from steadfit.core.compute.compiling import kernel\n"
        "@kernel\ndef scaled(x):\n    return factor() * x\n"
    )
    script = "from package.outer import scaled; print(scaled(7), len(scaled.stats.cache_hits))"

    def result():
        line = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(line, cwd=tmp_path, text=True).split()

    part = "from steadfit.core.compute.linking import inner\n@inner\ndef factor():\n    return {}\n"
    (package / "part.py").write_text(part.format(2))
    assert [result(), result()] == [["14", "0"], ["14", "1"]]
    (package / "part.py").write_text(part.format(30))
    assert result() == ["210", "0"]
