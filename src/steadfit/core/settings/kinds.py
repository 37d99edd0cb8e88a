"""The kinds of value that a setting takes. Each checks a value, and parses it from text.

Parsing is given the `table` that the setting is for, as a column's name may hold a comma or look
like a number. `name` is how a message calls the setting.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar, Self

from steadfit.core.errors import SteadfitError
from steadfit.core.settings.checks import check_choice, check_count, check_number
from steadfit.core.text import quoted


@dataclass(frozen=True)
class Text:
    """A setting of free text, which the model checks itself. It is the base of the other kinds."""

    #: What stands for the value in the command's help.
    metavar: str = field(default="TEXT", kw_only=True)
    #: Whether the flag may be given several times.
    repeatable: ClassVar[bool] = False
    #: Whether the text may be the name of a file that is then read.
    names_file: ClassVar[bool] = False

    def check(self, name: str, value: Any) -> None:
        """Refuse a value that is wrong whatever the table and the other settings are."""

    def parse(self, name: str, text: str, table: Any) -> Any:
        """Return the Python value for one text that the user typed."""
        return text

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        """Return the value for all the texts that were given, one for each use of the flag."""
        return self.parse(name, texts[-1], table)

    def columns(self, value: Any) -> list[str]:
        """Return the table columns that the setting's `value` names, which a fit must keep."""
        return []

    def menu(self) -> Mapping[str, str]:
        """Return the choices, with their labels, that the app offers. An empty menu is a text box.

        An entry with "{column}" in it is offered once for each of the table's columns.
        """
        return {}


@dataclass(frozen=True)
class Switch(Text):
    """True or false. Its flag takes no text."""


@dataclass(frozen=True)
class Choice(Text):
    """One of a fixed set of words, each with the label that the app shows for it."""

    labels: Mapping[str, str]
    metavar: str = field(default="NAME", kw_only=True)

    @classmethod
    def of(cls, *words: str, metavar: str = "NAME") -> Self:
        """Return the choice among some words, each of which is its own label."""
        return cls({word: word.replace("_", " ") for word in words}, metavar=metavar)

    def check(self, name: str, value: Any) -> None:
        check_choice(name, value, self.labels)

    def menu(self) -> Mapping[str, str]:
        return self.labels


@dataclass(frozen=True)
class Integer(Text):
    """A whole number, which the model checks itself."""

    metavar: str = field(default="N", kw_only=True)

    def parse(self, name: str, text: str, table: Any) -> Any:
        try:
            return int(text)
        except ValueError:
            raise SteadfitError(name + f" needs a whole number, not {quoted(text)}.") from None


@dataclass(frozen=True)
class Count(Integer):
    """A whole number in a range."""

    least: int = 1
    most: float = math.inf

    def check(self, name: str, value: Any) -> None:
        check_count(name, value, self.least, self.most)


@dataclass(frozen=True)
class Number(Text):
    """A number that is at least zero or, if `positive`, above zero. Inside `Pairs`, any number."""

    positive: bool = False
    metavar: str = field(default="X", kw_only=True)

    def check(self, name: str, value: Any) -> None:
        check_number(name, value, self.positive)

    def parse(self, name: str, text: str, table: Any) -> Any:
        return parse_number(name, text)


@dataclass(frozen=True)
class OrAuto(Text):
    """The word "auto", or a value of another kind."""

    kind: Text

    def check(self, name: str, value: Any) -> None:
        if not (isinstance(value, str) and value == "auto"):
            self.kind.check(name + ", unless 'auto',", value)

    def parse(self, name: str, text: str, table: Any) -> Any:
        return text if text == "auto" else self.kind.parse(name + ", unless 'auto',", text, table)


@dataclass(frozen=True)
class Interval(Text):
    """A lower and an upper end, written as 0:10. An end that is empty or infinite is None."""

    def parse(self, name: str, text: str, table: Any) -> Any:
        if len(ends := text.split(":")) != 2:
            raise SteadfitError(
                name + f" takes NAME=LOWER:UPPER, as in K=0:10 or K=0:, not {quoted(text)}."
            )
        low, high = (parse_number(name, end) if end.strip() else None for end in ends)
        return None if low == -math.inf else low, None if high == math.inf else high


@dataclass(frozen=True)
class Column(Text):
    """The name of a column."""

    metavar: str = field(default="COLUMN", kw_only=True)

    def check(self, name: str, value: Any) -> None:
        if not isinstance(value, str):
            raise SteadfitError(name + f" must be the name of a column, not {quoted(value)}.")

    def parse(self, name: str, text: str, table: Any) -> Any:
        from steadfit.core.data.columns import find_column  # The help should not wait for pandas.

        return find_column(text, table, name)

    def columns(self, value: Any) -> list[str]:
        return [value] if isinstance(value, str) else []

    def menu(self) -> Mapping[str, str]:
        return {"{column}": "{column}"}


@dataclass(frozen=True)
class ColumnOrNumber(Text):
    """The name of a column, or one number for all rows."""

    metavar: str = field(default="COLUMN|NUMBER", kw_only=True)

    def parse(self, name: str, text: str, table: Any) -> Any:
        try:
            return text if text in table else float(text)
        except ValueError:
            return Column().parse(name, text, table)

    def columns(self, value: Any) -> list[str]:
        return Column().columns(value)


@dataclass(frozen=True)
class Texts(Text):
    """A list of texts, one for each use of the flag."""

    repeatable = True

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        return list(texts)


@dataclass(frozen=True)
class Names(Texts):
    """A list of names, which may also be written with commas between them."""

    metavar: str = field(default="A,B", kw_only=True)

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        return split_names(texts)


@dataclass(frozen=True)
class Columns(Names):
    """A list of column names. If `needed`, the fit keeps them even if they are not selected."""

    needed: bool = True

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        names = split_names(texts, list(table))
        return list(dict.fromkeys(Column().parse(name, one, table) for one in names))

    def columns(self, value: Any) -> list[str]:
        return list(value) if self.needed else []


@dataclass(frozen=True)
class Pairs(Text):
    """A dict, written as a=1,b=2, whose values are of another kind."""

    values: Text
    keys: Text = Text()
    repeatable = True

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        pairs = {}
        # A lone pair is not split, so that its column's name may hold a comma.
        pieces = ([text] if text.count("=") == 1 else split_names([text]) for text in texts)
        for piece in chain.from_iterable(pieces):
            key, equals, value = (part.strip(" ,`") for part in piece.partition("="))
            if not (equals and key):
                raise SteadfitError(name + f" takes NAME=VALUE, not {quoted(piece)}.")
            pairs[self.keys.parse(name, key, table)] = self.values.parse(
                name + f" for {quoted(key)}", value, table
            )
        return pairs

    def columns(self, value: Any) -> list[str]:
        values = value.values() if isinstance(value, Mapping) else ()
        return [column for one in values for column in self.values.columns(one)]


@dataclass(frozen=True)
class LimitWords(Pairs):
    """Words that mark censored readings, each with its limit, as in BLQ=<0.05 or BLQ=<0,05."""

    values: Text = Text()
    metavar: str = field(default="WORD=<LIMIT", kw_only=True)

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        pairs = (text.partition("=") for text in texts)
        return {word.strip(): limit.strip() for word, _, limit in pairs}


def parse_number(name: str, text: str) -> float:
    try:
        if not math.isnan(value := float(text.replace("−", "-"))):
            return value
    except ValueError:
        pass
    raise SteadfitError(name + f" needs a number, not {quoted(text)}.")


def split_names(texts: Iterable[str], columns: Collection[str] = ()) -> list[str]:
    """Split texts such as "a,b" into names. The name of one of the `columns` may hold a comma."""
    names = []
    for text in texts:
        pieces = text.split(",")
        while pieces:
            joined = (",".join(pieces[:count]).strip() for count in range(len(pieces), 1, -1))
            name = next((name for name in joined if name in columns), pieces[0].strip())
            del pieces[: name.count(",") + 1]
            names.append(name if name in columns else name.strip("`"))
    return [name for name in names if name]
