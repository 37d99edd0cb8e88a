import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfit import SteadfitError
from steadfit.core import archive
from steadfit.core.archive import MANIFEST, read_archive, write_archive
from steadfit.core.files import atomic_write, check_writable


class Box:
    archive_kind = "box"
    archive_version = 1

    def __init__(self, content):
        self.content = content

    def to_state(self):
        return {"content": self.content}

    @classmethod
    def from_state(cls, state, version):
        return cls(state["content"])


def read(path):
    return read_archive(path, {"box": Box}.get).content


@pytest.fixture
def saved(tmp_path):
    write_archive(tmp_path / "m", Box(np.arange(50.0)))
    return tmp_path / "m"


def rewrite(path, change):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    tree = json.loads(members.pop(MANIFEST))
    change(tree, members)
    with zipfile.ZipFile(path, "w") as file:
        for name, content in {MANIFEST: json.dumps(tree), **members}.items():
            file.writestr(name, content)


keys = st.text() | st.sampled_from(["$part", "$array"]) | st.integers()
trees = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=10,
)


@pytest.mark.slow
@given(trees)
def test_any_plain_tree_comes_back_whole(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree"
    write_archive(path, Box(Box(tree)))
    assert repr(read(path).content) == repr(tree)


@pytest.mark.slow
def test_no_changed_byte_or_cut_gives_another_model(saved):
    whole = saved.read_bytes()
    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :]
        for content in (flipped, whole[:position]):
            saved.write_bytes(content)
            try:
                assert read(saved).tolist() == list(range(50))
            except SteadfitError as error:
                assert any(
                    word in str(error) for word in ("damaged", "not a Steadfit", "too large")
                )


def pickled(tree, members):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}]), allow_pickle=True)
    members["0.npy"] = buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree, members: tree.update(version=2), "newer Steadfit: its format is version 2"),
        (lambda tree, members: tree["model"].update(version=9), "newer Steadfit: its box"),
        (lambda tree, members: tree["model"].update({"$part": "os.system"}), "unknown kind"),
        (lambda tree, members: tree.update(format="other"), "not a Steadfit model"),
        (lambda tree, members: members.clear(), "damaged"),
        (pickled, "damaged"),
    ],
)
def test_each_kind_of_bad_file_says_which(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(SteadfitError, match=message):
        read(saved)


def test_an_oversized_file_is_refused_both_ways(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 100)
    with pytest.raises(SteadfitError, match="is too large: it unpacks"):
        read(saved)
    with pytest.raises(SteadfitError, match="too large to save"):
        write_archive(saved, Box(np.arange(50.0)))


def test_a_failed_or_interrupted_write_leaves_the_earlier_file(saved):
    before = saved.read_bytes()
    with pytest.raises(SteadfitError, match="cannot be saved, because it holds a function"):
        write_archive(saved, Box(lambda: 0))
    with pytest.raises(KeyboardInterrupt), atomic_write(saved) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_an_unwritable_path_names_the_cause(tmp_path):
    with pytest.raises(SteadfitError, match="folder does not exist"):
        check_writable(tmp_path / "no" / "file")
    with pytest.raises(SteadfitError, match="is a folder"):
        check_writable(tmp_path)
