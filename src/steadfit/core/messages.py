"""Text for users that knows which settings it names.

Python calls a setting `loss='poisson'`, the command calls it --loss poisson, and the app shows a
button. So a message keeps each setting as data, and a front end spells it in its own way.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from steadfit.core.text import printable


@dataclass(frozen=True)
class Mention:
    """A setting that a message names, with the value that it suggests or None."""

    name: str
    value: Any
    text: str

    def __str__(self) -> str:
        return self.text


class Message(str):
    """A string that is made of `parts`, each of which is plain text or a `Mention`.

    Build one with `+`, as in ``"Give " + setting("start") + "."``. An f-string, `str.join` or any
    other method of `str` gives plain text, and so loses the settings.
    """

    parts: tuple[str | Mention, ...]

    def __new__(cls, *pieces: str | Mention) -> Self:
        message = super().__new__(cls, "".join(map(str, pieces)))
        message.parts = tuple(
            part
            for piece in pieces
            for part in (piece.parts if isinstance(piece, Message) else [piece])
        )
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> "Message":
        return Message(other, self) if isinstance(other, str) else NotImplemented

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the message names, each with its first suggested value or None."""
        found: dict[str, Any] = {}
        for part in self.parts:
            if isinstance(part, Mention) and found.get(part.name) is None:
                found[part.name] = part.value
        return found

    def respell(self, spell: Callable[[Mention], str]) -> "Message":
        """Return a copy that names each setting by `spell`, such as --loss for `loss=`."""
        return Message(
            *(replace(p, text=spell(p)) if isinstance(p, Mention) else p for p in self.parts)
        )


def setting(name: str, value: Any = None) -> Message:
    """Return a message that names a setting, and may suggest a `value` made of JSON's types."""
    written = "" if value is None else printable(repr(value))
    return Message(Mention(name, value, f"`{name}={written}`"))


def join(separator: str, messages: Iterable[str]) -> Message:
    """Join messages as `str.join` does, and keep their settings."""
    return Message(*[piece for message in messages for piece in (separator, message)][1:])


# Settings of the command and the app, for which a Python user calls a method or a class instead.
WHERE = Message(Mention("where", None, "`DataFrame.query`"))
DROP = Message(Mention("drop", None, "`DataFrame.drop`"))
COLUMNS = Message(Mention("columns", None, "`DataFrame.filter`"))
REPORT = Message(Mention("report", None, "`report.write_page`"))
MIXTURE = Message(Mention("families", "auto", "`Mixture`"))
