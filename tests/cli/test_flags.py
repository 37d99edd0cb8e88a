"""Every setting that a message names has a flag that the command really takes."""

import ast
import re
from pathlib import Path

import pytest
import typer

import steadfit
from steadfit.cli.app import application
from steadfit.cli.commands import COMMANDS
from steadfit.core import messages
from steadfit.core.messages import setting
from steadfit.workflow.flags import FLAGGED, flag_for

SOURCE = Path(steadfit.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
FLAGS = {
    flag
    for command in typer.main.get_command(application()).commands.values()
    for option in command.params
    for flag in (*option.opts, *option.secondary_opts)
}
# Arguments of methods and functions that the command does not offer.
PYTHON_ONLY = {"format", "kind", "method", "nodes", "precisions_init", "weights_init"}
PYTHON_ONLY |= {"groups", "of", "verbose_interval"}


@pytest.fixture(scope="module")
def modules():
    paths = SOURCE.rglob("*.py")
    return {str(p.relative_to(SOURCE)): ast.parse(p.read_text(encoding="utf-8")) for p in paths}


def strings_in(module):
    """The strings of a module, without its docstrings."""
    nodes = list(ast.walk(module))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant))
    return [one.value for one in constants if isinstance(one.value, str) and one not in docstrings]


def test_every_setting_that_a_message_names_has_a_flag(modules):
    named = {
        (name, node.args[0].value)
        for name, module in modules.items()
        for node in ast.walk(module)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "setting"
        if isinstance(node.args[0], ast.Constant)
    }
    assert len(named) > 50
    assert [pair for pair in sorted(named) if pair[1] not in {*FLAGGED, *PYTHON_ONLY}] == []
    assert [name for name, one in FLAGGED.items() if one.flags[0] not in FLAGS] == []


def test_a_name_has_one_flag_in_every_command():
    offered = [one for command in COMMANDS.values() for one in command.settings.values()]
    assert [one for one in offered if FLAGGED.get(one.name, one).flags[0] != one.flags[0]] == []


def test_no_message_spells_a_setting_itself(modules):
    """Only a declaration knows a flag, and only `setting` knows how Python writes a keyword."""
    spelt = [
        (name, text)
        for name, module in modules.items()
        if not name.startswith(("cli", "app", "core/messages")) and "settings" not in name
        if name not in ("tables/options.py", "workflow/tasks.py")
        for text in strings_in(module)
        if {*FLAG.findall(text)} & FLAGS or re.search(r"`([a-z_]+=|DataFrame\.|Mixture`)", text)
    ]
    assert spelt == []


@pytest.mark.parametrize(
    ("message", "shell"),
    [
        ("Give " + setting("date_order") + ".", "Give --date-order."),
        (setting("loss", "poisson"), "--loss poisson"),
        (setting("missing", -999), "--missing -999"),
        (setting("header", False), "--no-header"),
        (setting("absolute_sigma", False), "--relative-sigma"),
        (setting("search", False), "--no-search"),
        (setting("shared", []), "--no-shared"),
        (setting("bounds", {"K": (0, None)}), "--bounds K=0:"),
        (setting("censored", {"BLQ": "<0.05"}), "--censored 'BLQ=<0.05'"),
        (messages.WHERE + " or " + messages.DROP, "--where or --drop"),
        (messages.Message("a column called `loss=`"), "a column called `loss=`"),
    ],
)
def test_a_setting_is_spelt_as_its_flag(message, shell):
    assert message.respell(flag_for) == shell
