"""No output replaces an input or another output. The cases come from the commands' declarations."""

import inspect
import itertools
import os
import sys
from pathlib import Path

import pandas as pd
import pytest

from steadfit.cli import options
from steadfit.cli.commands import COMMANDS
from steadfit.workflow.files import (
    FigureFile,
    OutputFile,
    OutputFolder,
    OutputTable,
    PaperTableFile,
)

CONTENT = b"x,y\n1,2\n2,4.1\n3,5.9\n4,8.2\n"
# An ending that each kind of output accepts. Two outputs with different ones meet through links.
ENDINGS = {OutputTable: ".csv", FigureFile: ".svg", PaperTableFile: ".tex"}
# The files that a command takes by position. Each stands in the list with its usual name.
ARGUMENTS = {
    "source": [("table", "table.csv")],
    "saved": [("model", "model.steadfit")],
    "others": [("more", "more.csv")],
    "rest": [("more", "more.csv"), ("formula", "model.txt")],
}


def inputs_of(name):
    command = COMMANDS[name]
    parameters = inspect.signature(command.function).parameters
    by_position = [key for own in parameters if own != "texts" for key, _ in ARGUMENTS[own]]
    return by_position + [key for key, one in command.settings.items() if one.kind.names_file]


def outputs_of(name):
    return [key for key, one in COMMANDS[name].settings.items() if isinstance(one.kind, OutputFile)]


WRITERS = [name for name in COMMANDS if outputs_of(name)]
INPUT_AND_OUTPUT = [
    (name, read, written)
    for name in WRITERS
    for read, written in itertools.product(inputs_of(name), outputs_of(name))
]
TWO_OUTPUTS = [
    (name, *pair) for name in WRITERS for pair in itertools.combinations(outputs_of(name), 2)
]


@pytest.fixture
def refused(steadfit_command, tmp_path, monkeypatch):
    """Checks that a command is refused for a clash, and that no file has changed."""
    monkeypatch.chdir(tmp_path)
    for _, name in itertools.chain(*ARGUMENTS.values()):
        Path(name).write_bytes(CONTENT)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def check(*line):
        before = files()
        status, out, err = steadfit_command(*line)
        assert (status, out) == (2, "")
        assert "Choose another name" in err
        assert files() == before

    return check


def command_line(name, files):
    """`files` gives the paths of some inputs and outputs. The other arguments get their usual."""
    command = COMMANDS[name]
    parameters = [own for own in inspect.signature(command.function).parameters if own != "texts"]
    line = [files.get(key, usual) for own in parameters for key, usual in ARGUMENTS[own]]
    flags = [(one.flags[0], files[key]) for key, one in command.settings.items() if key in files]
    return [name, *line, *itertools.chain(*flags)]


def name_for(command, output, target, link):
    """Return a value for the output's flag that makes it write to the file `target`."""
    kind = COMMANDS[command].settings[output].kind
    if isinstance(kind, OutputFolder):
        Path("plots").mkdir()
        link(Path(target).absolute(), "plots/fit.svg")
        return "plots"
    link(Path(target).absolute(), name := output + ENDINGS.get(type(kind), ".out"))
    return name


def test_every_path_that_a_command_takes_is_declared_as_a_file():
    assert {"layout", "means_init", "warm_start"} <= {read for _, read, _ in INPUT_AND_OUTPUT}
    for command in COMMANDS.values():
        for one in command.settings.values():
            takes_a_path = any(
                word in one.kind.metavar for word in ("FILE", "TABLE", "MODEL", "FOLDER", "PAGE")
            )
            assert takes_a_path == (one.kind.names_file or isinstance(one.kind, OutputFile)), one


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("command", "read", "written"), INPUT_AND_OUTPUT)
def test_no_output_replaces_an_input(refused, command, read, written, link):
    """A hard link is to the guard what another letter case is on a Mac: one file, by two names."""
    Path("precious.txt").write_bytes(CONTENT)
    files = {read: "precious.txt", written: name_for(command, written, "precious.txt", link)}
    refused(*command_line(command, files))


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(("command", "first", "second"), TWO_OUTPUTS)
def test_no_output_replaces_another(refused, command, first, second, exists):
    if exists:
        Path("target").write_bytes(CONTENT)
    files = {one: name_for(command, one, "target", os.symlink) for one in (first, second)}
    refused(*command_line(command, files))


@pytest.mark.parametrize(
    "line",
    [
        ["cluster", "table.csv", "--centres", "more.csv", "--out", "more.csv"],
        ["cascade", "table.csv", "--layout", "more.csv", "--out", "./sub/../more.csv"],
        ["formula", "table.csv", "model.tex", "--params-table", "model.tex"],
        ["formula", "sub", "y = a*x", "--params-out", "sub/a.parquet"],
        ["formula", "sub", "y = a*x", "--out", "sub/new.parquet"],
        ["formula", "", "y = a*x", "--out", "new.parquet"],
        ["formula", "table.csv", "y = a*x", "--save", "sub/fit.svg", "--plots", "sub"],
        ["formula", "table.csv", "y = a*x", "--out", "New.csv", "--params-out", "new.csv"],
        ["formula", "table.csv", "y = a*x", "--out", "-", "--params-out", "-"],
    ],
    ids=" ".join,
)
def test_a_clash_by_plain_names_is_refused(refused, line):
    Path("sub").mkdir()
    Path("model.tex").write_text("y = a*x")
    pd.read_csv("table.csv").to_parquet("sub/a.parquet")
    refused(*line)


def test_a_file_behind_standard_input_is_not_replaced(refused, monkeypatch):
    with Path("table.csv").open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        refused("formula", "-", "y = a*x", "--params-out", "table.csv")


@pytest.mark.parametrize("flags", [[], ["--out", "more.csv"]], ids=["an input", "an output"])
def test_a_file_behind_standard_output_is_an_output(refused, monkeypatch, flags):
    with (
        Path("more.csv" if flags else "table.csv").open("a") as stream,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", stream)
        refused("formula", "table.csv", "y = a*x", *flags)


@pytest.mark.slow
def test_outputs_that_do_not_clash_are_written_again_and_again(steadfit_command, tmp_path):
    (table := tmp_path / "table.csv").write_bytes(CONTENT)
    outputs = ["--save", tmp_path / "fit", "--out", tmp_path / "fit.csv", "--plots", tmp_path]
    outputs += ["--figure", tmp_path / "paper.svg"]
    for _ in range(2):
        assert steadfit_command("formula", table, "y = a*x", *outputs)[0] == 0
    assert {"fit", "fit.csv", "fit.svg", "paper.svg"} <= {path.name for path in tmp_path.iterdir()}
    assert table.read_bytes() == CONTENT


@pytest.mark.parametrize("name", WRITERS)
def test_the_guard_runs_once_and_sees_every_argument(name, steadfit_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = []
    monkeypatch.setattr(options, "refuse_overwriting", lambda paths, *_: seen.append([*paths]))
    _, *arguments = line = command_line(name, {})
    steadfit_command(*line)
    assert [list(map(str, paths)) for paths in seen] == [arguments]


@pytest.mark.parametrize("text", ["", "y = a" + "/b" * 3000], ids=["empty", "many slashes"])
def test_a_formula_is_not_taken_for_a_path(text, steadfit_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = steadfit_command("formula", "absent.csv", text, "--out", "new.csv")
    assert status == 2 and "absent.csv" in err
