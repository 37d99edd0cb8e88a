"""A setting is declared once, as a field of a `Settings` class.

Its check, its flag, its control in the app and its place in a copied command all follow from that
declaration. A module that declares settings imports no numeric library, as --help reads them all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Self

from steadfit.core.messages import setting
from steadfit.core.settings.kinds import Column, Integer, Text

#: What a user gave for some settings, by name: the text or texts, or a switch's state.
SettingTexts = Mapping[str, str | Sequence[str] | bool]


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting."""

    default: Any
    kind: Text
    #: The name of its control in the app.
    label: str
    help: str
    #: The heading that it stands under, in the command's help and in the app.
    section: str = "Model"
    #: Its flags, with spaces between them, if they are not `--its-name`. A switch is written as
    #: "--on/--off", or as the one flag that reverses its default.
    flag: str = ""
    #: An extra flag such as --no-header, with its help, that sets False or an empty list.
    none_flag: tuple[str, str] | None = None
    in_app: bool = True
    #: The placeholder of its empty box in the app, in place of the default or the metavar.
    example: str = ""
    name: str = ""

    @property
    def flags(self) -> list[str]:
        return self.flag.replace("/", " ").split()

    def parse(self, given: str | Sequence[str] | bool, table: Any) -> Any:
        """Parse a flag's or control's text to the setting's value. `table` gives the columns."""
        if isinstance(given, bool):
            return [] if self.kind.repeatable else given
        return self.kind.parse_all(setting(self.name), as_list(given), table)

    def words(self, given: str | Sequence[str] | bool) -> list[str]:
        """Return the command-line arguments, such as ["--loss", "huber"], that set `given`."""
        if self.none_flag and not given:
            return [self.none_flag[0]]
        if not isinstance(given, bool):
            return [word for text in as_list(given) for word in (self.flags[0], text)]
        if len(self.flags) == 2:
            return [self.flags[not given]]
        return [] if given == self.default else self.flags


def as_list(given: str | Sequence[str] | bool) -> list[str]:
    """Return the texts that a user typed for a setting."""
    return [] if isinstance(given, bool) else [given] if isinstance(given, str) else list(given)


def declare(default: Any, kind: Text, label: str, help: str, **more: Any) -> Any:
    """Declare a setting as a dataclass field, from which its flag and app control are made."""
    return field(default=default, metadata={"setting": Setting(default, kind, label, help, **more)})


@dataclass(frozen=True, eq=False)
class Settings:
    """A group of settings. The constructor checks each value that is not its default."""

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            if (value := getattr(self, name)) is not declared.default:
                declared.kind.check(setting(name), value)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Setting]:
        """Return the declarations by name, with their names and flags filled in."""
        found = {one.name: one.metadata["setting"] for one in fields(cls) if one.metadata}
        return {
            name: replace(one, name=name, flag=one.flag or "--" + name.replace("_", "-"))
            for name, one in found.items()
        }

    @classmethod
    def only(cls, *names: str) -> dict[str, Setting]:
        """Return the `Setting` declarations with these names, as a dict by name."""
        return {name: cls.declared()[name] for name in names}

    @classmethod
    def parse(cls, texts: SettingTexts, table: Any = None) -> Self:
        """Return an instance made from what a user typed, ignoring the texts of other settings."""
        return cls(**parse_settings(cls.declared(), texts, table))


def parse_settings(
    declared: Mapping[str, Setting], texts: SettingTexts, table: Any
) -> dict[str, Any]:
    """Return the parsed value, by name, of each `declared` setting that `texts` gives."""
    return {name: one.parse(texts[name], table) for name, one in declared.items() if name in texts}


def needed_columns(declared: Mapping[str, Setting], values: Mapping[str, Any]) -> list[str]:
    """Return the columns that the settings' `values` name, and that a fit therefore needs."""
    return [
        column for name, value in values.items() for column in declared[name].kind.columns(value)
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSettings(Settings):
    """The settings that every model has."""

    random_state: Any = declare(
        0, Integer(), "Seed", "Seed for every random choice.", flag="--seed", section="Running"
    )
    n_jobs: int | None = declare(
        None,
        Integer(),
        "Threads",
        "Threads to use. By default, every core.",
        flag="--jobs",
        section="Running",
        in_app=False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class FitColumns(Settings):
    """The arguments of `fit` that may name a column."""

    y: str | None = declare(
        None, Column(), "Column to predict", "The column to predict.", flag="--target"
    )
    sample_weight: str | None = declare(
        None, Column(), "Weights", "The column of row weights.", flag="--weights"
    )
