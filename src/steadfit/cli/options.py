"""A command's options, made from the declarations of its settings."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from steadfit.core.errors import SteadfitError
from steadfit.core.settings import Setting
from steadfit.core.settings.kinds import Names, Switch, Text
from steadfit.workflow.files import refuse_overwriting
from steadfit.workflow.settings import Outputs

# These headings come last in the help, after those of the model's own settings.
_COMMON_SECTIONS = ("Choosing the data", "Reading the file", "Output", "For a paper", "Running")


@dataclass(frozen=True)
class Command:
    """A function with the command's arguments, and the settings that it takes as options."""

    #: Its keyword `texts` receives what the user typed for the settings.
    function: Callable[..., None]
    settings: Mapping[str, Setting]

    def for_typer(self) -> Callable[..., None]:
        """Return a function whose signature shows Typer the arguments and every option.

        It runs the command only if no output would replace a file that the command line names.
        """
        own = inspect.signature(self.function).parameters
        arguments = [one for name, one in own.items() if name != "texts"]

        @wraps(self.function)
        def call(**values: Any) -> None:
            given, texts = {one.name: values[one.name] for one in arguments}, self._given(values)
            ending = f".{texts.get('plot_format', Outputs.plot_format)}"
            refuse_overwriting(_possible_paths(given.values()), self.settings, texts, ending)
            self.function(**given, texts=texts)

        options = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for setting in sorted(self.settings.values(), key=_place_in_help)
            for name, hint in _options(setting)
        ]
        vars(call)["__signature__"] = inspect.Signature([*arguments, *options])
        call.__annotations__ = {one.name: one.annotation for one in [*arguments, *options]}
        return call

    def _given(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return what the user typed, by setting. A setting that was not given is left out."""
        texts = {}
        for name, setting in self.settings.items():
            value = values[name]
            if setting.none_flag and values[f"no_{name}"]:
                if value:
                    raise SteadfitError(f"Give {setting.flag} or {setting.none_flag[0]}, not both.")
                texts[name] = False
            elif isinstance(setting.kind, Switch) and len(setting.flags) == 1:
                texts |= {name: not setting.default} if value else {}
            # An empty value, as from an unset shell variable, is ignored except for free text.
            elif value not in (None, [], [""]) and (value != "" or type(setting.kind) is Text):
                texts[name] = value
        return texts


def _possible_paths(arguments: Iterable[Any]) -> Iterator[str | Path]:
    """Yield each argument that may name a file to read."""
    for argument in arguments:
        if isinstance(argument, list):
            # An empty formula, which comes last, must not be taken for the current folder.
            yield from argument[:-1] if argument[-1:] == [""] else argument
        elif isinstance(argument, str | Path):
            yield argument


def _options(setting: Setting) -> Iterator[tuple[str, Any]]:
    """Yield the name and the annotation of each of Typer's options for a setting."""
    kind, text = setting.kind, setting.help
    more: dict[str, Any] = {"rich_help_panel": setting.section, "show_default": False}
    if setting.none_flag:
        flag, meaning = setting.none_flag
        yield f"no_{setting.name}", Annotated[bool | None, typer.Option(flag, help=meaning, **more)]
    if isinstance(kind, Switch):
        yield setting.name, Annotated[bool | None, typer.Option(setting.flag, help=text, **more)]
        return
    if kind.repeatable and not isinstance(kind, Names):
        text += " Repeatable."
    if setting.default not in (None, ()):
        text += f" By default, {setting.default}."
    option = typer.Option(*setting.flags, help=text, metavar=kind.metavar, **more)
    yield setting.name, Annotated[(list[str] if kind.repeatable else str) | None, option]


def _place_in_help(setting: Setting) -> int:
    return _COMMON_SECTIONS.index(setting.section) if setting.section in _COMMON_SECTIONS else -1
