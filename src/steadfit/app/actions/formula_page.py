"""The Formula tab's state, turned into the workflow's settings and into a script."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from steadfit.app.actions.scripts import Script, call
from steadfit.app.actions.sources import Upload
from steadfit.app.controls import control_texts
from steadfit.core.settings.fields import parse_settings
from steadfit.formula.language.equation import Equation, quote_name
from steadfit.formula.problem.left_out import LeftOut
from steadfit.formula.settings import FormulaSettings
from steadfit.workflow.fit import Outcome, split_arguments
from steadfit.workflow.select import arrange_groups

_OF_GROUPS = ("reference", "parallel", "effects")


class FormulaPage:
    """Converts the Formula tab's controls into a table to fit, and settings as flags give them."""

    def __init__(self, upload: Upload, state: Mapping[str, Any]) -> None:
        self._upload, self._state = upload, state
        self.formula, self.wide = state["text"].strip(), bool(state.get("wide"))
        # The tab's y is the column that it plots before there is a formula, and not the target.
        self._typed = control_texts("formula", {**state, "y": None})
        if self.wide:
            self._typed.pop("by", None)
        elif "by" in self._typed:
            self._typed["by"] = [state["by"]]
        if not (self.wide or "by" in self._typed):  # With no groups, the group controls are hidden.
            self._typed = {n: text for n, text in self._typed.items() if n not in _OF_GROUPS}
        if state.get("left_out"):
            self._typed["leave_out"] = state["left_out"]
        self._errors_in_x, formula = self._typed.pop("x_sigma", []), self.formula
        if self.wide and not formula:
            formula = f"value = {quote_name(state['x'])}"
        # A column of errors in x must not be stacked as a sample. "x" is only a placeholder here.
        kept = {"x_sigma": [_for_column("x", text) for text in self._errors_in_x]}
        self.data, texts = arrange_groups(upload.data(), formula, self._typed | kept)
        self._arranged = {name: text for name, text in texts.items() if name not in kept}

    @property
    def target(self) -> Any:
        """The column of a wide table's readings, if the formula does not name it."""
        return self._arranged.get("y")

    def readings(self) -> tuple[pd.DataFrame, LeftOut, str, str]:
        """Return the rows that are kept, those left out, and the plotted columns x and y."""
        head = self.data.table.head
        parsed = parse_settings(FormulaSettings.only("leave_out"), self._arranged, head)
        y = head.columns[-1] if self.wide else self._state["y"]
        left_out = LeftOut.of(parsed.get("leave_out"), self.data.table, None, None)
        return left_out.rest(self.data.table).head, left_out, self._state["x"], y

    def texts(self, equation: Equation) -> dict[str, Any]:
        """Return the texts of all the settings with which to fit `equation` to `self.data`."""
        return self._arranged | self._parameter_texts(equation)

    def _parameter_texts(self, equation: Equation) -> dict[str, Any]:
        # The page keeps entries for parameters that are no longer in the formula. They are ignored.
        stored = self._state["parameters"]
        own = {name: stored[name] for name in equation.parameters if name in stored}

        def pairs(*boxes: str) -> list[str]:
            cells = {n: [one.get(box, "").strip() for box in boxes] for n, one in own.items()}
            return [f"{name}={':'.join(texts)}" for name, texts in cells.items() if any(texts)]

        texts = {
            "start": pairs("start"),
            "fixed": pairs("fixed"),
            "bounds": pairs("lower", "upper"),
        }
        texts["x_sigma"] = [
            _for_column(x, t) for t in self._errors_in_x for x in equation.columns[:1]
        ]
        has_roles = "by" in self._arranged and "parallel" not in self._arranged
        roles = {name: one["role"] for name, one in own.items() if has_roles and "role" in one}
        for name in equation.indexed:  # Levels that are all random have one spread.
            if all(roles.get(level) == "random" for level in equation.levels_of(name)):
                roles = {n: roles[n] for n in roles if n not in equation.levels_of(name)}
                roles[name] = "random"
        for role in ("shared", "random"):
            texts[role] = [name for name in roles if roles[name] == role]
        # Once the user has chosen the roles, the model must not share rate constants unasked.
        chosen: dict[str, Any] = {"shared": False} if roles and equation.rates else {}
        return chosen | {name: given for name, given in texts.items() if given}

    def script(self, equation: Equation, outcome: Outcome) -> Script:
        """Return the command and the Python that give this outcome."""
        # A formula that begins with a minus must not pass for a flag.
        word = f" {self.formula}" if self.formula.startswith("-") else self.formula
        texts = self._typed | self._parameter_texts(equation)
        script = self._upload.script(["formula"], [word], texts, outcome.model.row_dependence)
        if self.wide:
            *kept, sample, value = self.data.table.head.columns
            line = call("table = to_long", ["table", *map(repr, (kept, sample, value))], {})
            script.add(line, "to_long", module="steadfit.tables")
        if "by" in outcome.settings:
            line = call("model = fit_groups", [repr(self.formula), "table"], outcome.settings)
            script.add(line, "fit_groups")
        else:
            own, arguments = split_arguments(outcome.settings)
            script.add(
                call("model = FormulaRegressor", [repr(self.formula)], own), "FormulaRegressor"
            )
            script.add(call("model.fit", ["table"], arguments))
        script.add("print(model.summary())")
        return script


def _for_column(column: str, text: str) -> str:
    """Return an `x_sigma` entry as "column=error", adding `column` if the entry names none."""
    return text if "=" in text else f"{column}={text}"
