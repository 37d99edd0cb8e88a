"""The Formula page's settings, built once for the fit, the command and the Python."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from steadfit.app.actions.scripts import Script, call, flags, given
from steadfit.app.actions.sources import Upload
from steadfit.cli.data import Data
from steadfit.cli.grouping import Grouping
from steadfit.cli.leaving_out import LeftOut, row_numbers
from steadfit.cli.options import ColumnChoice
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted
from steadfit.formula import FormulaRegressor, fit_groups
from steadfit.formula.language.equation import spelt, written_equation

# A single fit takes these in `fit`, and the rest in its constructor.
_OF_FIT: tuple[str, ...] = ("y", "sample_weight")


@dataclass(frozen=True)
class ChosenRows:
    """The rows to fit: read, stacked if the table is wide, and without those that are left out."""

    upload: Upload
    data: Data
    left_out: LeftOut
    wide: bool
    by: list[str]
    #: The target of a wide table's formula that names none.
    target: str | None

    @classmethod
    def of(cls, upload: Upload, asked: Mapping[str, Any]) -> Self:
        data, wide, target = upload.data(), bool(asked.get("wide")), None
        by = [data.column(asked["by"], "to group by")] if asked.get("by") and not wide else []
        if wide:
            text = asked["text"].strip() or f"value = {spelt(asked['x'])}"
            others = list(given(asked, "sigma", "sample_weight", "x_sigma").values())
            data, target, by = Grouping(wide=True).lengthened(
                data, ColumnChoice(), text, None, others
            )
        left_out = LeftOut.of(asked.get("left_out"), data.table, asked["text"].strip(), target)
        return cls(upload, left_out.rest_of(data), left_out, wide, by, target)

    def script(self, text: str) -> Script:
        # A formula that begins with a minus must not pass for a flag.
        script = self.upload.script(["formula"], [f" {text}" if text[0] == "-" else text])
        if self.wide:
            *kept, sample, value = self.data.table.head.columns
            line = call("table = to_long", ["table", *map(repr, (kept, sample, value))], {})
            script.add(line, "to_long", module="steadfit.tables")
        script.words += ["--wide"] if self.wide else flags({"by": self.by})
        entries, emptied = self.left_out.entries, self.left_out.emptied
        numbers = sorted({number for entry in entries for number in row_numbers(entry)})
        if numbers:
            script.words += ["--leave-out", ",".join(map(str, numbers))]
            labels = [number - 1 for number in numbers]
            dropping = f"table = table.drop({labels})"
            script.add(f"table.loc[{labels}, {emptied}] = None" if emptied else dropping)
        for test in (entry for entry in entries if not row_numbers(entry)):
            script.words += ["--leave-out", test]
            rows = f"filter_rows(table, {test!r})"
            line = f"table.loc[{rows}, {emptied}] = None" if emptied else f"table = table[~{rows}]"
            script.add(line, "filter_rows", module="steadfit.tables")
        return script


@dataclass(frozen=True)
class FormulaCall:
    """A formula and its keywords, as Python takes them."""

    rows: ChosenRows
    text: str
    settings: dict[str, Any]

    @classmethod
    def of(cls, rows: ChosenRows, asked: Mapping[str, Any], known: dict[str, Any]) -> Self:
        """It adds the formula's parameters to what is `known`, before anything else is refused."""
        text, frame = asked["text"].strip(), rows.data.table.head
        equation = written_equation(text, frame, rows.target)
        known |= {"parameters": equation.parameters, "responses": equation.targets}
        # What was set for a parameter waits, unused, while the formula does not have it.
        own = {n: asked["parameters"][n] for n in equation.parameters if n in asked["parameters"]}
        settings = {
            "start": _numbers(own, "start"),
            "fixed": _numbers(own, "fixed"),
            "bounds": _bounds(own),
            "derived": _pairs(asked.get("derived", ""), named=False),
            "censored": _pairs(asked.get("censored", ""), named=True),
            "constraints": _pieces(asked.get("constraints", "")),
            **given(asked, "loss", "correlation", "sample_weight"),
            "sigma": _column_or_number(asked.get("sigma"), rows.data),
        }
        if (x_sigma := _column_or_number(asked.get("x_sigma"), rows.data)) is not None:
            settings["x_sigma"] = dict.fromkeys(equation.columns[:1], x_sigma)
        if rows.by:
            for role in ("shared", "random"):
                settings[role] = [name for name, one in own.items() if one.get("role") == role]
            settings["reference"] = asked.get("reference")
        # Left to itself, a fit by groups would share its rate constants, whatever the page shows.
        unshared: dict[str, Any] = {"shared": []} if rows.by and equation.rates else {}
        return cls(rows, text, unshared | given(settings, *settings))

    def fit(self) -> Any:
        rows = self.rows
        keywords = {"y": rows.target, "sample_weight": None, **self.settings}
        if rows.by:
            return fit_groups(self.text, rows.data.table.head, rows.by, **keywords)
        of_fit = {name: keywords.pop(name) for name in _OF_FIT}
        return FormulaRegressor(self.text, **keywords).fit(rows.data.table.head, **of_fit)

    def script(self) -> Script:
        rows, text = self.rows, repr(self.text)
        script = rows.script(self.text)
        derived = self.settings.get("derived", {}).items()
        written = [value if name == value else f"{name}={value}" for name, value in derived]
        script.words += flags(self.settings | {"derived": written})
        script.words += ["--no-shared"] * (self.settings.get("shared") == [])
        keywords = self.settings | ({"y": rows.target} if rows.target else {})
        if rows.by:
            line = call("model = fit_groups", [text, "table"], {"by": rows.by, **keywords})
            script.add(line, "fit_groups")
        else:
            of_fit = {name: keywords.pop(name) for name in _OF_FIT if name in keywords}
            script.add(call("model = FormulaRegressor", [text], keywords), "FormulaRegressor")
            script.add(call("model.fit", ["table"], of_fit))
        script.add("print(model.summary())")
        return script


def _numbers(parameters: Mapping[str, Any], field: str) -> dict[str, float]:
    texts = {name: one.get(field, "").strip() for name, one in parameters.items()}
    return {name: _number(text, name) for name, text in texts.items() if text}


def _number(text: str, name: str) -> float:
    try:
        if not math.isnan(value := float(text.replace("−", "-"))):
            return value
    except ValueError:
        pass
    raise SteadfitError(f"{quoted(name)} needs a number such as 0.5 or 2e-3, not {quoted(text)}.")


def _bounds(parameters: Mapping[str, Any]) -> dict[str, tuple[float | None, float | None]]:
    lower, upper = _numbers(parameters, "lower"), _numbers(parameters, "upper")
    return {name: (lower.get(name), upper.get(name)) for name in lower | upper}


def _pieces(text: str) -> list[str]:
    return [piece.strip() for piece in text.split(";") if piece.strip()]


def _pairs(text: str, named: bool) -> dict[str, str]:
    """From `a = 1; b = 2`. Unless it must be `named`, a value alone is called by its own text."""
    pairs = {}
    for piece in _pieces(text):
        name, equals, value = map(str.strip, piece.partition("="))
        has_name = named or (equals and "(" not in name)
        pairs[name if has_name else piece] = value if has_name else piece
    return pairs


def _column_or_number(text: str | None, data: Data) -> str | float | None:
    if not text or text in data.table.head.columns:
        return text or None
    try:
        return float(text)
    except ValueError:
        return data.column(text, "for the noise")
