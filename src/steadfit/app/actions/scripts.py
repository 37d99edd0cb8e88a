"""The command and the Python that repeat a job, written from the settings that the job ran with."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from steadfit.cli.flags import in_flags

_WIDTH = 88


def given(asked: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Those of the named settings that the user has set."""
    return {name: asked[name] for name in names if asked.get(name) not in (None, "", [], {})}


def flags(settings: Mapping[str, Any]) -> list[str]:
    """Python's keywords as the command's words."""
    words = []
    for name, value in settings.items():
        if value is False:
            words.append("--no-" + name.replace("_", "-"))
            continue
        flag = in_flags(f"`{name}=`")
        if value is True:
            words.append(flag)
        else:
            words += [word for one in _values(value) for word in (flag, one)]
    return words


def _values(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{name}={_word(one)}" for name, one in value.items()]
    return [*map(_word, value)] if isinstance(value, list) else [_word(value)]


def _word(value: Any) -> str:
    if isinstance(value, tuple):
        return ":".join("" if end is None else str(end) for end in value)
    return str(value)


def call(function: str, arguments: Iterable[str], keywords: Mapping[str, Any]) -> str:
    """`arguments` are code. The `keywords` are values, which stay values whatever they hold."""
    written = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    if len(line := f"{function}({', '.join(written)})") <= _WIDTH:
        return line
    return f"{function}(\n" + "".join(f"    {one},\n" for one in written) + ")"


@dataclass
class Script:
    """One job in both languages."""

    words: list[str]
    lines: list[str]
    #: The names that the lines need, by module.
    imports: dict[str, set[str]] = field(default_factory=dict)

    def add(self, line: str, *names: str, module: str = "steadfit") -> None:
        self.lines.append(line)
        if names:
            self.imports.setdefault(module, set()).update(names)

    def view(self) -> dict[str, str]:
        imports = [f"from {m} import {', '.join(sorted(n))}" for m, n in self.imports.items()]
        return {
            "command": shlex.join(["steadfit", *self.words]),
            "python": "\n".join([*imports, "", *self.lines]),
        }
