"""The command and the Python that repeat a job, written from the settings that the job ran with."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

_WIDTH = 88


def filled_in(asked: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Return the entries of `asked` that have these names and are not empty."""
    return {name: asked[name] for name in names if asked.get(name) not in (None, "", [], {})}


def call(function: str, arguments: Iterable[str], keywords: Mapping[str, Any]) -> str:
    """Return a call's code. The `arguments` are code, and the `keywords` are written as values."""
    written = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    if len(line := f"{function}({', '.join(written)})") <= _WIDTH:
        return line
    return f"{function}(\n" + "".join(f"    {one},\n" for one in written) + ")"


@dataclass
class Script:
    """One job as the words of a command, and as lines of Python."""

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
