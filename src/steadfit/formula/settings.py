"""The settings of a formula fit, single or by groups. `FormulaRegressor` describes their values."""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import ModelSettings, declare
from steadfit.core.settings.kinds import (
    Choice,
    Column,
    ColumnOrNumber,
    Columns,
    Count,
    Interval,
    LimitWords,
    Names,
    Number,
    Pairs,
    Switch,
    Text,
    Texts,
)
from steadfit.core.text import quoted

_NOISE, _GROUPS, _SOLVER = "Noise", "Groups", "Solver"
_BY = setting("by")
_LOSSES = {
    "squared": "The same everywhere",
    "relative": "In proportion to the curve",
    "poisson": "Counts (Poisson)",
    "negative_binomial": "Clumped counts (negative binomial)",
    "binomial": "Proportions (binomial)",
    "weibull": "Lives (Weibull)",
    "lognormal": "Lives (lognormal)",
    "huber": "Some outliers (Huber)",
    "soft_l1": "Some outliers (soft L1)",
    "cauchy": "Wild outliers (Cauchy)",
    "bisquare": "Wild outliers (bisquare)",
    "auto": "Choose it for me",
}
_EFFECTS = {"correlated": "Correlated", "independent": "Independent"}
_SOLVERS = {"lm": "Levenberg–Marquardt", "gd": "Gradient descent", "adam": "Adam"}


class ParameterValues(Pairs):
    """Parses settings such as `start` from pairs like "K=0.1", or "A0[run 2]=1" for one group."""

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        found: dict[str, Any] = {}
        for key, value in super().parse_all(name, texts, table).items():
            match = re.fullmatch(r"(.+?)\[(.+)\]", key)
            parameter = match[1] if match else key
            if parameter in found and isinstance(found[parameter], dict) != bool(match):
                raise SteadfitError(name + f" gives {quoted(key)} both for all groups and for one.")
            found[parameter] = found.get(parameter, {}) | {match[2]: value} if match else value
        return found


class NamedExpressions(Pairs):
    """Expressions by name. An expression that has no name is called by its own text."""

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        found: dict[str, str] = {}
        for text in texts:
            key, equals, expression = map(str.strip, text.partition("="))
            found |= {key: expression} if equals and "(" not in key else {text.strip(): text}
        return found


class Priors(Pairs):
    """Parses pairs such as "a=normal(10, 3), k=uniform(0, 1)", whose values hold commas."""

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        pieces = [piece for text in texts for piece in re.split(r"(?<=\))\s*,(?=[^()]*=)", text)]
        return super().parse_all(name, pieces, table)


class Sigma(ColumnOrNumber):
    """Parses the setting `sigma`: a column or a number, or one for each response, as in "A=0.1"."""

    _BY_RESPONSE = Pairs(ColumnOrNumber())

    def parse(self, name: str, text: str, table: Any) -> Any:
        if "=" in text and text not in table:
            return self._BY_RESPONSE.parse_all(name, [text], table)
        return super().parse(name, text, table)

    def columns(self, value: Any) -> list[str]:
        return (self._BY_RESPONSE if isinstance(value, dict) else ColumnOrNumber()).columns(value)


class Correlation(Text):
    """The text "ar1", or "ar1(time)" to name the column that orders the rows."""

    def columns(self, value: Any) -> list[str]:
        return [*filter(None, [ordering_column(value)])]

    def menu(self) -> Mapping[str, str]:
        return {"ar1": "From row to row", "ar1({column})": "Along {column}"}


class Event(Text):
    """A column that marks failures, alone or with the value that does, as in "status == 2"."""

    def check(self, name: str, value: Any) -> None:
        if not isinstance(value, str):
            raise SteadfitError(name + " must be the name of the column that marks failures.")

    def parse(self, name: str, text: str, table: Any) -> Any:
        column, relation, value = split_event(text, table)
        column = Column().parse(name, column, table)
        return f"{column} {relation} {value or repr(value)}" if relation else column

    def columns(self, value: Any) -> list[str]:
        return [split_event(value)[0]]


class RowsOrTests(Texts):
    """Parses `leave_out`: conditions like "x > 20", or row numbers from 1 ("4" is the label 3)."""

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        entries: list[int | str] = []
        for text in texts:
            if not re.fullmatch(r"\s*[0-9]{1,18}(\s*,\s*[0-9]{1,18})*\s*", text):
                entries.append(text)
                continue
            if table.index.dtype.kind not in "iu":
                raise SteadfitError(
                    "The rows of several tables have no numbers. Give " + name + " a test."
                )
            for number in sorted(map(int, text.split(","))):
                if number - 1 not in table.index:
                    raise SteadfitError(
                        f"There is no row {number} to leave out. Rows are counted from 1, below "
                        "the header."
                    )
                entries.append(number - 1)
        return entries


def ordering_column(correlation: str) -> str | None:
    """Return the column that orders correlated rows, if the setting `correlation` names one."""
    if not (match := re.fullmatch(r"ar1(?:\((.+)\))?", str(correlation))):
        raise SteadfitError(
            setting("correlation") + " must be 'ar1', or name the column that orders the rows, as "
            f"in 'ar1(time)', not {quoted(correlation)}."
        )
    return match[1]


def split_event(event: str, columns: Container[str] = ()) -> tuple[str, str, str]:
    """Return the column that the setting `event` names, and any relation and value after it."""
    if event in columns or not (match := re.fullmatch(r"(.+?) *(!=|==?) *(\S.*)", event)):
        return event, "", ""
    relation = "!=" if match[2] == "!=" else "=="
    return match[1].strip(" `"), relation, match[3].strip(" '\"").casefold()


def name_list(name: str, value: Any) -> list[str]:
    """Return the value of the setting `name`, which may be one name, several or None, as a list."""
    names = [value] if isinstance(value, str) else [] if value is None else value
    if not (isinstance(names, Iterable) and all(isinstance(one, str) for one in names)):
        raise SteadfitError(setting(name) + " must be a name or a list of names.")
    return list(names)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaSettings(ModelSettings):
    """All that a formula fit is told, besides its rows.

    Every step of the fit reads it as `spec.settings`. There it is resolved against the table:
    names are spelt as the table and the formula spell them, and arrays have become columns.
    """

    #: When the search must end. It is no field, but is resolved from `time_limit` as a fit begins.
    deadline = math.inf

    formula: Any = None
    start: Mapping[str, Any] | None = declare(
        None,
        ParameterValues(Number(), metavar="A=1,B=2"),
        "Start",
        "Starting values, for some parameters or all. A[GROUP]=1 is for one group.",
    )
    bounds: Mapping[str, tuple[float | None, float | None]] | None = declare(
        None,
        Pairs(Interval(), metavar="A=0:1,B=0:"),
        "Bounds",
        "Lower and upper bounds. Either may be empty.",
    )
    fixed: Mapping[str, Any] | None = declare(
        None,
        ParameterValues(Number(), metavar="A=1"),
        "Fixed values",
        "Hold parameters at these values. A[GROUP]=1 is for one group.",
    )
    constraints: Sequence[str] | None = declare(
        None,
        Texts(metavar="RELATION"),
        "Constraints",
        'A relation between parameters, as in "ka > CL/V".',
        flag="--constraint --constraints",
        example="k1 > k2; a + b = 1",
    )
    priors: Mapping[str, str] | None = declare(
        None,
        Priors(Text(), metavar="NAME=PRIOR"),
        "Priors",
        'What is known of a parameter beforehand, as in "k=lognormal(0.3, 1)".',
        flag="--prior --priors",
        example="a = normal(10, 3); k = lognormal(0.3, 1)",
    )
    derived: Mapping[str, str] | None = declare(
        None,
        NamedExpressions(Text(), metavar="NAME=EXPRESSION"),
        "Also report",
        'Report a quantity with its error, as in "half_life=log(2)*tau".',
        flag="--derive",
        example="half_life = log(2)*tau",
    )
    fit_range: Mapping[str, tuple[float | None, float | None]] | None = declare(
        None,
        Pairs(Interval(), metavar="T=2:40"),
        "Range to fit",
        "Fit only the rows in this range of a column. The model still sees them all.",
    )
    leave_out: Sequence[Any] | None = declare(
        None,
        RowsOrTests(metavar="4,9|TEST"),
        "Leave out rows",
        "Rows not to fit, by number or by a test. They are still stated and drawn.",
    )
    intercept: bool = declare(
        True,
        Switch(),
        "Intercept",
        "Whether the linear model has one.",
        flag="--intercept/--no-intercept",
        in_app=False,
    )

    loss: str | None = declare(
        None,
        Choice(_LOSSES),
        "Kind of noise",
        "By default, least squares with errors that hold for the noise that is there. squared, for "
        "the textbook errors; relative, for noise in proportion to the curve; poisson or "
        "negative_binomial, for counts; binomial, for proportions; weibull or lognormal, for "
        "lives; against outliers, huber, soft_l1, cauchy or bisquare; or auto, to choose by "
        "likelihood.",
        example="As the data shows",
        section=_NOISE,
    )
    sigma: Any = declare(
        None,
        Sigma(),
        "σ of y",
        "Each reading's standard deviation, or each response's, as in A=0.1,B=errB.",
        section=_NOISE,
    )
    absolute_sigma: bool = declare(
        True,
        Switch(),
        "σ is the noise's true size",
        "If the sigmas are relative, they only compare the rows, and the residuals give the size.",
        flag="--relative-sigma",
        section=_NOISE,
    )
    x_sigma: Any = declare(
        None,
        Pairs(ColumnOrNumber(), metavar="X=COLUMN|NUMBER"),
        "σ of x",
        "A column's own standard deviation.",
        example="column or number",
        section=_NOISE,
    )
    correlation: str | None = declare(
        None,
        Correlation(metavar="ar1|ar1(TIME)"),
        "Drift",
        "Allow for noise that drifts from row to row.",
        section=_NOISE,
    )
    censored: Mapping[str, str] | None = declare(
        None,
        LimitWords(),
        "Words for limits",
        'A word for a reading beyond a limit, as in "BLQ=<0.05".',
        example="BLQ = <0.05",
        section=_NOISE,
    )
    event: str | None = declare(
        None,
        Event(metavar="COLUMN[==VALUE]"),
        "Failures",
        "For life data, the column that says which units failed. The others outlived their time.",
        example="failed, or status == 2",
        section=_NOISE,
    )

    by: str | Sequence[str] | None = declare(
        None, Columns(), "Group by", "Fit once for each value of these columns.", section=_GROUPS
    )
    shared: Sequence[str] | None = declare(
        None,
        Names(),
        "Shared parameters",
        "Parameters with one value in all groups. An F-test says whether that holds.",
        none_flag=("--no-shared", "Give each group rate constants of its own."),
        section=_GROUPS,
    )
    random: Sequence[str] | None = declare(
        None,
        Names(metavar="A,log(B)"),
        "Random parameters",
        "Parameters that vary between groups as a normal population does.",
        section=_GROUPS,
    )
    effects: str | None = declare(
        None,
        Choice(_EFFECTS, metavar="correlated|independent"),
        "Random effects",
        "Whether the random parameters are correlated between groups. By default, the data decide.",
        example="As the data shows",
        section=_GROUPS,
    )
    parallel: bool = declare(
        False,
        Switch(),
        "Relative potency",
        "Fit parallel curves, test that they are, and give each group's relative potency.",
        flag="--potency",
        section=_GROUPS,
    )
    reference: Any = declare(
        None,
        Text(metavar="GROUP"),
        "Compare with",
        "Give each group's values as ratios to this one's.",
        section=_GROUPS,
    )

    solver: str = declare(
        "lm",
        Choice(_SOLVERS, metavar="lm|gd|adam"),
        "Solver",
        "Levenberg–Marquardt, gradient descent or Adam.",
        section=_SOLVER,
    )
    search: bool = declare(
        True,
        Switch(),
        "Search for the best fit",
        "Search for the best fit, or only descend from the start.",
        flag="--search/--no-search",
        section=_SOLVER,
    )
    time_limit: float | None = declare(
        None,
        Number(positive=True, metavar="SECONDS"),
        "Time limit",
        "End the fit after so long, and keep the best fit so far.",
        section=_SOLVER,
    )
    max_steps: int | None = declare(
        None, Count(), "Most steps", "The most steps to take from the start.", section=_SOLVER
    )
    learning_rate: float | None = declare(
        None,
        Number(positive=True),
        "Learning rate",
        "For gd and adam. Without it, gd adapts its own.",
        section=_SOLVER,
    )
    target_mape: float | None = declare(
        None,
        Number(positive=True),
        "Target MAPE",
        "Stop gd or adam at this MAPE, given as a fraction.",
        section=_SOLVER,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        of_descent = [name for name in DESCENT_SETTINGS[1:] if getattr(self, name) is not None]
        if self.by is None:
            for name in GROUP_SETTINGS:
                value = getattr(self, name)
                if value is not None and (value or name == "reference"):
                    raise SteadfitError(setting(name) + " needs groups. Give " + _BY + ".")
        elif self.descends or of_descent:
            raise SteadfitError(
                "Groups are fitted by Levenberg–Marquardt. Leave out " + setting("solver") + ", "
                "and the learning rate and MAPE target that go with it."
            )
        if of_descent and not self.descends:
            raise SteadfitError(
                setting(of_descent[0]) + " needs " + setting("solver") + " to be 'gd' or 'adam'."
            )
        if self.effects and not self.random:
            raise SteadfitError(setting("effects") + " needs " + setting("random") + ".")
        if self.priors and self.descends:
            raise SteadfitError(setting("priors") + " needs " + setting("solver", "lm") + ".")
        if self.parallel and (self.shared or self.random):
            others = setting("shared") + " and " + setting("random")
            raise SteadfitError(
                setting("parallel", True) + " chooses what is shared. Leave out " + others + "."
            )

    @property
    def descends(self) -> bool:
        """Return whether the solver is a form of gradient descent, which never searches."""
        return self.solver != "lm"

    def resolved(self, **values: Any) -> Self:
        """Return a copy with these settings replaced. It skips validation, for speed."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **values)
        return twin


#: The settings that only a fit by groups has, and those that only a single fit has.
GROUP_SETTINGS = [
    name for name, one in FormulaSettings.declared().items() if one.section == _GROUPS
]
DESCENT_SETTINGS = ["solver", "learning_rate", "target_mape"]
