"""Every setting that a message names has a flag that the command really takes."""

import ast
import re
from pathlib import Path

import pytest
import typer

import steadfit
from steadfit.cli.app import application
from steadfit.cli.flags import in_flags

SOURCE = Path(steadfit.__file__).parent
FLAG = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
COMMANDS = typer.main.get_command(application()).commands.values()
FLAGS = {
    flag
    for command in COMMANDS
    for option in command.params
    for flag in (*option.opts, *option.secondary_opts)
}


def texts_in(path):
    """The strings of a module, without its docstrings, and with 0 for each inserted value."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "0" for p in node.values)
        elif (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ):
            yield node.value


@pytest.fixture(scope="module")
def texts():
    return [(str(p.relative_to(SOURCE)), t) for p in SOURCE.rglob("*.py") for t in texts_in(p)]


def test_every_setting_in_backticks_is_a_flag(texts):
    settings = {(name, found) for name, text in texts for found in re.findall("`[^`]+`", text)}
    flags = {(name, in_flags(s).split()[0]) for name, s in settings if in_flags(s) != s}
    assert len(flags) > 20
    assert [(name, flag) for name, flag in sorted(flags) if flag not in FLAGS] == []


def test_no_flag_is_spelt_below_the_command(texts):
    spelt = [
        (name, flag)
        for name, text in texts
        for flag in FLAG.findall(text)
        if not name.startswith(("cli", "app")) and flag.startswith("--") and flag in FLAGS
    ]
    assert spelt == []


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("Give `date_order=`.", "Give --date-order."),
        ("`loss='poisson'`", "--loss poisson"),
        ("`missing=-999`", "--missing -999"),
        ("`header=False`", "--no-header"),
        ("as in `CO(GT)`", "as in `CO(GT)`"),
    ],
)
def test_a_setting_is_spelt_as_its_flag(python, shell):
    assert in_flags(python) == shell
