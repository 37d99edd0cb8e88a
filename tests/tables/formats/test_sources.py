import gzip
import io
import sys

import pytest

from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"x,y\n" + b"1,2\n" * 1000, mtime=0)[:-10], "damaged gzip"),
        (b"PK\x03\x04 not really", "not a workbook"),
        (b"PAR1 not really", "not a Parquet file"),
        (b"\x89PNG\r\n\x1a\n", "encoding="),
    ],
)
def test_damaged_files(content, message):
    with pytest.raises(SteadfitError, match=message):
        read_table(io.BytesIO(content))


def test_sources(tmp_path, monkeypatch):
    (tmp_path / "t.CSV").write_bytes(b"x\n1\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"x\n1\n"))))
    for source in (tmp_path / "t.CSV", str(tmp_path / "t.CSV"), "-"):
        assert read_table(source).to_dict("list") == {"x": [1]}
    with pytest.raises(SteadfitError, match="does not exist"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(SteadfitError, match="binary mode"):
        read_table(io.StringIO("x\n1\n"))


def test_a_name_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~nobody here.csv").write_text("x,y\n1,2\n3,4\n")
    assert read_table("~nobody here.csv")["y"].tolist() == [2, 4]
