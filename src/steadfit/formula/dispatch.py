"""`FormulaModel` for one table and for groups."""

from typing import Any, Self

from steadfit.core.data.inputs import open_table
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import quietly
from steadfit.core.messages import setting
from steadfit.formula.groups.model import GroupsModel
from steadfit.formula.groups.potency import DoseScale
from steadfit.formula.language.equation import written_equation
from steadfit.formula.left_out import LeftOut
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.single_model import SingleModel


class _AnySettings(SingleModel):
    def __init__(self, formula: Any = None, **settings: Any) -> None:
        self._settings = FormulaSettings(formula=formula, **settings)
        self._settings.refuse_idle_settings()
        vars(self).update(vars(self._settings))


def _fit(model: Any, base: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    if model.formula is None and y is None:
        raise SteadfitError(
            'Give a formula, such as "y = a*exp(-x/tau)", or '
            + setting("y")
            + " for a linear model."
        )
    table = open_table(X)
    left_out = LeftOut.of(model.leave_out, table, model.formula, y)
    if model.parallel:
        equation, fixed = written_equation(model.formula, table.head, y), model.fixed or {}
        own = DoseScale.of(equation, fixed).name
        model.shared = [name for name in equation.parameters if name != own and name not in fixed]
    with quietly():
        base.fit(model, left_out.rest(table), y, sample_weight)
    model._report([*model.findings_, *left_out.findings()])
    return model


class Single(SingleModel):
    __init__ = _AnySettings.__init__
    _argument_names = SingleModel._argument_names

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return _fit(self, SingleModel, X, y, sample_weight)


class Groups(GroupsModel):
    __init__ = _AnySettings.__init__
    _argument_names = GroupsModel._argument_names

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return _fit(self, GroupsModel, X, y, sample_weight)
