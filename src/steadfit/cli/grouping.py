"""The flags of `steadfit formula` for plates and other tables of groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from steadfit.cli.options import ColumnChoice, option, split_names
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed

if TYPE_CHECKING:
    from steadfit.cli.data import Data

_GROUPS = "Groups"
_SAMPLE, _VALUE = "sample", "value"


@dataclass(frozen=True)
class Grouping:
    """Which rows are fitted together, and what their fits have in common."""

    by: Annotated[
        list[str] | None,
        option(_GROUPS, metavar="A,B", help="Fit once for each value of these columns."),
    ] = None
    shared: Annotated[
        list[str] | None,
        option(
            _GROUPS,
            metavar="A,B",
            help="Parameters with one value in all groups. An F-test says whether that holds.",
        ),
    ] = None
    no_shared: Annotated[
        bool,
        option(_GROUPS, "--no-shared", help="Give each group rate constants of its own."),
    ] = False
    all_sheets: Annotated[
        bool, option(_GROUPS, "--all-sheets", help="Fit a workbook's sheets as groups.")
    ] = False
    random: Annotated[
        list[str] | None,
        option(
            _GROUPS,
            metavar="A,log(B)",
            help="Parameters that vary between groups as a normal population does.",
        ),
    ] = None
    potency: Annotated[
        bool,
        option(
            _GROUPS,
            "--potency",
            help="Fit parallel curves, test that they are, and give each group's relative potency.",
        ),
    ] = False
    reference: Annotated[
        str | None,
        option(_GROUPS, metavar="GROUP", help="Give each group's values as ratios to this one's."),
    ] = None
    wide: Annotated[
        bool,
        option(
            _GROUPS,
            "--wide",
            help="Each column that the formula's right side does not name is a sample, and "
            "columns under one heading are its replicates.",
        ),
    ] = False
    pool: Annotated[
        bool,
        option(_GROUPS, "--pool", help="With --wide: all columns are replicates of one sample."),
    ] = False
    params_out: Annotated[
        Path | None,
        option(
            _GROUPS,
            metavar="TABLE",
            help="Write the parameters and derived quantities with intervals, one row a group.",
        ),
    ] = None

    def check(self, several: bool) -> None:
        """`several` tables are groups already."""
        if self.pool and not self.wide:
            raise SteadfitError("--pool needs --wide.")
        grouped = several or self.by or (self.wide and not self.pool)
        if (self.shared or self.reference) and not grouped:
            raise SteadfitError("--shared and --reference need groups. Give --by or --wide.")
        if (self.random or self.potency) and not grouped:
            raise SteadfitError("--random and --potency need groups. Give --by or --wide.")
        if self.shared and self.no_shared:
            raise SteadfitError("Give --shared or --no-shared, not both.")
        if self.potency and (self.shared or self.random):
            raise SteadfitError(
                "--potency chooses what is shared. Leave out --shared and --random."
            )

    def lengthened(
        self,
        data: "Data",
        choice: ColumnChoice,
        text: str | None,
        target: str | None,
        others: list[str | None],
    ) -> tuple["Data", str | None, list[str]]:
        """A wide table with one row a reading, its target if the formula names none, and its keys.

        `others` are the names that flags give, which are not samples if they are columns.
        """
        from steadfit.cli.data import Data
        from steadfit.core.data.columns import unused_name
        from steadfit.core.data.sources import FrameTable
        from steadfit.formula.language.equation import names_on_each_side
        from steadfit.tables import to_long

        if text is None or target is not None:
            raise SteadfitError(
                '--wide takes a formula, such as "value = hill(dose)", not --target.'
            )
        head = data.table.head
        left, right = names_on_each_side(text, head)
        named = split_names(self.by, list(head.columns))
        by = [data.column(n, "--by") for n in named if n != _SAMPLE or n in head.columns]
        kept = [
            name
            for name in dict.fromkeys([*right, *by, *filter(None, others)])
            if name in head.columns
        ]
        _require_one_variable(text, [name for name in right if name in head.columns], list(head))
        value = next((name for name in left if name not in kept), None)
        sample = unused_name(_SAMPLE, [*kept, *left])
        long = to_long(data.chosen(choice, keep=kept).collect(), kept, sample, value or _VALUE)
        return Data(FrameTable(long)), None if value else _VALUE, by + [sample] * (not self.pool)

    def fit(self, text: str | None, table: Any, by: list[str], **settings: Any) -> Any:
        """The fit of each group, or one fit if there are no keys."""
        from steadfit.formula.single_model import SingleModel

        y, weights = settings.pop("y"), settings.pop("sample_weight")
        if by:
            from steadfit.formula.groups.model import GroupsModel, without_descent

            shared = split_names(self.shared) or ([] if self.no_shared else None)
            if self.potency:
                shared = _all_but_the_dose_scale(text, table, y, settings["fixed"] or {})
            settings |= {"reference": self.reference, "random": split_names(self.random) or None}
            return GroupsModel(text, by, shared=shared, **without_descent(settings)).fit(
                table, y, weights
            )
        return SingleModel(text, **settings).fit(table, y, weights)

    def write_parameters(self, model: Any, level: float | None) -> None:
        from steadfit.tables import open_writer

        if self.params_out:
            with open_writer(self.params_out) as writer:
                writer.write(model.parameter_table(model.default_level if level is None else level))


def _all_but_the_dose_scale(
    text: str | None, table: Any, y: str | None, fixed: dict[str, float]
) -> list[str]:
    from steadfit.formula.groups.potency import DoseScale
    from steadfit.formula.language.equation import written_equation

    if text is None:
        raise SteadfitError('--potency needs a formula, such as "value = hill(dose)".')
    equation = written_equation(text, table.head, y)
    own = DoseScale.of(equation, fixed).name
    return [name for name in equation.parameters if name != own and name not in fixed]


def _require_one_variable(text: str, variables: list[str], columns: list[str]) -> None:
    """A parameter called A beside a sample called A must not be read as that sample."""
    from steadfit.formula.language.statements import read_statements

    if not variables:
        raise SteadfitError(
            f"--wide needs a formula that names the column of doses or times. The columns are "
            f"{listed(columns, most=20)}."
        )
    backticked = {name for one in read_statements(text, columns) for name in one.backticked}
    plain = [name for name in variables if name not in backticked]
    if len(plain) > 1:
        raise SteadfitError(
            f"The formula names the columns {listed(plain)}, so --wide cannot tell which are "
            "samples. Rename any that is meant as a parameter, and put a second variable in "
            "backticks."
        )
