"""Python's signatures are written out for editors. These tests hold them to the declarations."""

import dataclasses
import inspect

import pytest

import steadfit
from steadfit.cascade.settings import CascadeSettings
from steadfit.cli.commands import COMMANDS
from steadfit.formula.discovery.settings import DiscoverySettings
from steadfit.formula.settings import FormulaSettings
from steadfit.mixture.settings import GaussianSettings, MixtureSettings
from steadfit.tables.options import ReadOptions

# For each class of settings: the names in Python that take them, and the command that does.
OWNERS = {
    FormulaSettings: (["FormulaRegressor", "GroupFits"], "formula"),
    DiscoverySettings: (["discover"], "discover"),
    CascadeSettings: (["CascadeRegressor", "CascadeClassifier"], "cascade"),
    MixtureSettings: (["Mixture"], "cluster"),
    GaussianSettings: (["GaussianMixture"], "cluster"),
    ReadOptions: (["read_table"], "predict"),
}
DATA = {"X", "y", "source"}


@pytest.mark.parametrize("settings", OWNERS, ids=lambda settings: settings.__name__)
def test_pythons_signatures_have_the_declared_settings_and_defaults(settings):
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    taken = set()
    for name in OWNERS[settings][0]:
        parameters = inspect.signature(getattr(steadfit, name)).parameters
        own = {key: one.default for key, one in parameters.items() if key not in DATA}
        if name == "discover":
            del own["columns"]  # The command's --columns, which every command has.
        assert own.keys() <= defaults.keys()
        optional = {
            key: value for key, value in own.items() if value is not inspect.Parameter.empty
        }
        assert optional == {key: defaults[key] for key in optional}
        assert [key for key in own if key not in getattr(steadfit, name).__doc__] == []
        taken |= own.keys()
    assert taken == defaults.keys()


@pytest.mark.parametrize("settings", OWNERS, ids=lambda settings: settings.__name__)
def test_the_command_has_a_flag_for_each_declared_setting(settings, steadfit_command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    command = OWNERS[settings][1]
    flags = {flag for one in COMMANDS[command].settings.values() for flag in one.flags}
    shown = steadfit_command(command, "--help")[1]
    for one in settings.declared().values():
        assert one.flags[0] in flags and one.flags[0] in shown
