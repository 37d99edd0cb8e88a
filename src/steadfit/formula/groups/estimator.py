"""One formula, fitted to each group of a table."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State, checked_array
from steadfit.core.data.cells import matrix
from steadfit.core.data.columns import find_column, select
from steadfit.core.data.inputs import by_parts, open_table
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.familiar import RANGE_MARGIN, RangeJudge
from steadfit.core.findings import Finding, emit, quietly, warning
from steadfit.core.settings import check_choice, check_level, seed_of
from steadfit.core.summary import Summary
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.base import FormulaModel
from steadfit.formula.checks.lack_of_fit import FTest
from steadfit.formula.groups.checks import UNFITTED
from steadfit.formula.groups.fitted import Fitted
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.pipeline import analyse
from steadfit.formula.groups.results import Results
from steadfit.formula.groups.summary import summarise
from steadfit.formula.inference.derived import derived_quantities
from steadfit.formula.inference.inversion import Standards
from steadfit.formula.inference.shape_measures import shape_quantities
from steadfit.formula.pipeline import naming
from steadfit.formula.specification import Solver, Specification, known_parameter
from steadfit.formula.state import specification_from, specification_state

_UNKNOWN = "its group is not one of those fitted"
_REFERENCE = "`reference=`"


def fit_groups(
    formula: str | Callable[..., Any] | None,
    table: Any,
    by: str | Sequence[str],
    shared: Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
    *,
    y: Any = None,
    sample_weight: Any = None,
    **settings: Any,
) -> "GroupFits":
    """Fit the formula once for each value of the columns `by`.

    >>> fit_groups("rate = Vm*conc/(K+conc)", table, by="well", shared=["Vm"]).table

    The `shared` parameters take one value in all groups. `y` and `sample_weight` are as in
    `FormulaRegressor.fit`, and `GroupFits` lists the other settings.
    """
    descent = [settings.pop(name, None) for name in ("solver", "learning_rate", "target_mape")]
    if descent[0] not in (None, "lm") or descent[1:] != [None, None]:
        raise SteadfitError(
            "Groups are fitted by Levenberg–Marquardt. Leave out `solver=`, and the "
            "learning rate and MAPE target that go with it."
        )
    model = GroupFits(formula, by, shared=shared, start=start, **settings)
    with quietly():
        model.fit(table, y, sample_weight)
    emit(model.findings_)
    return model


class GroupFits(FormulaModel):
    """A formula fitted to each group of a table. `fit_groups` makes one.

    Parameters
    ----------
    formula, start, bounds, fixed, loss, search, sigma, absolute_sigma, derived, intercept,
    max_steps, random_state, n_jobs : as in `FormulaRegressor`.
    by : the column, or the columns, whose values tell the groups apart.
    shared : the parameters that take one value in all groups.
    reference : the key of the group that ratios compare with. By default, the first one fitted.

    Attributes
    ----------
    table : a DataFrame with a row for each group: its key, each parameter and derived quantity,
        their `<name>_stderr`, `rss`, and the codes of its warnings as `findings`.
    f_test_ : with `shared`, the test against separate values as (f, df1, df2, p). Otherwise None.
    outliers_ : under a robust loss, the index labels of the outlying rows.
    findings_ : a list of Finding, each of which names its groups.
    """

    archive_kind = "groups"

    _fitted: Fitted

    def __init__(
        self,
        formula: str | Callable[..., Any] | None,
        by: str | Sequence[str],
        *,
        shared: Sequence[str] | None = None,
        reference: Any = None,
        start: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, float] | None = None,
        loss: str = "squared",
        search: bool = True,
        sigma: Any = None,
        absolute_sigma: bool = True,
        derived: Mapping[str, str] | None = None,
        intercept: bool = True,
        max_steps: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.formula = formula
        self.by = by
        self.shared = shared
        self.reference = reference
        self.start = start
        self.bounds = bounds
        self.fixed = fixed
        self.loss = loss
        self.search = search
        self.sigma = sigma
        self.absolute_sigma = absolute_sigma
        self.derived = derived
        self.intercept = intercept
        self.max_steps = max_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The columns that the fit uses are held in memory, wherever X lies."""
        table = open_table(X)
        by = list(dict.fromkeys(find_column(n, table.head, "by=") for n in _names(self.by, "by")))
        if not by:
            raise SteadfitError("`by=` must name the column that tells the groups apart.")
        others = [name for name in table.head.columns if name not in by]
        offered = table if isinstance(self.formula, str) else table.mapped(itemgetter(others))
        solver = Solver(search=self.search, max_steps=self.max_steps)
        inputs, spec = self._specified(offered, y, sample_weight, solver)
        if not spec.curve.parameters:
            raise SteadfitError("Every parameter is fixed, so the groups have nothing to fit.")
        shared, _ = _shared_mask(spec, self.shared), derived_quantities(spec, self.derived)
        used = list(dict.fromkeys([*spec.needed_columns, *spec.noise.columns]))
        frame = inputs.table.mapped(itemgetter(used)).collect()
        keys, codes = Keys.of(table.mapped(itemgetter(by)).collect(), by)
        if self.reference is not None:
            keys.position(self.reference, _REFERENCE)
        seed = seed_of(self.random_state)
        found = analyse(spec, table, frame, (keys, codes), shared, seed, self.n_jobs)
        named = naming(
            spec, found.confounded, replace(inputs, given=[n for n in inputs.given if n not in by])
        )
        given = [name for name in table.head.columns if name in by or name in inputs.given]
        self._remember_columns(given, list(dict.fromkeys([*by, *spec.curve.columns])), table.named)
        self._judge = _overall_judge(spec, found.results)
        warnings: dict[str, Array] = {}
        for finding, hit in found.flags.items():
            if finding.severity == "warning":
                warnings[finding.code] = warnings.get(finding.code, False) | hit
        self._keep(spec, keys, found.results, warnings, found.test, found.outliers)
        read = reading_findings(table.head, [*by, *used])
        self._report([*read, *inputs.findings, *named, *found.findings])
        return self

    @by_parts
    def predict(self, X: Any) -> Array:
        """Each row's own group's curve. A row whose group was not fitted gets NaN and a warning."""
        groups, x = self._located(self.select_inputs(X), warn=True)
        return self._fitted.results.predictions(self._spec, groups, x)

    @by_parts
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        sigma: Any = None,
    ) -> Array:
        """Bounds of shape (n, 2): for a new reading, or with kind="confidence" for the curve."""
        frame = self.select_inputs(X)
        check_level(level)
        check_choice("kind=", kind, ("prediction", "confidence"))
        sigmas = self._spec.noise.of_new_rows(frame, sigma) if kind == "prediction" else None
        groups, x = self._located(frame, warn=True)
        return self._fitted.results.band(self._spec, groups, x, level, sigmas)

    def parameter_table(self, level: float = 0.95) -> pd.DataFrame:
        """The table that --params-out writes: `table`, with intervals and each fit's quality."""
        check_is_fitted(self)
        check_level(level)
        return self._fitted.full_table(level)

    def ratios(self, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Each group's values over those of the group whose key is `reference`, with intervals.

        There is a row for each group and quantity: the key, `parameter`, `ratio`, `lower`, `upper`.
        """
        check_is_fitted(self)
        check_level(level)
        return self._fitted.ratio_table(self._reference(reference), level)

    def summary(self) -> Summary:
        check_is_fitted(self)
        compared = self._fitted.shared.any() or self.reference is not None
        reference = self._reference(None) if compared else None
        return summarise(self._fitted, self.findings_, self.f_test_, reference)

    def _keep(
        self,
        spec: Specification,
        keys: Keys,
        results: Results,
        warnings: Mapping[str, Array],
        test: FTest | None,
        outliers: list[Any],
    ) -> None:
        derived = shape_quantities(spec) | derived_quantities(spec, self.derived)
        fitted = Fitted(spec, keys, results, _shared_mask(spec, self.shared), derived, warnings)
        self._spec, self._fitted, self.table = spec, fitted, fitted.table()
        self.f_test_, self.outliers_ = test, outliers

    def _reference(self, key: Any) -> int:
        key = self.reference if key is None else key
        if key is None:
            return int(self._fitted.results.fitted.argmax())
        return self._fitted.keys.position(key, _REFERENCE)

    def _located(self, frame: pd.DataFrame, warn: bool = False) -> tuple[Array, Array]:
        """Each row's group, and the formula's columns."""
        groups, x = self._fitted.keys.find(frame), matrix(frame, self._spec.curve.columns).T
        if warn:
            emit(
                _prediction_findings(self._lacking(groups), self._outside(groups, x)), stacklevel=5
            )
        return groups, x

    def _lacking(self, groups: Array) -> Array:
        """Why each of these groups has no curve, or ""."""
        reasons = np.full(len(self._fitted.keys) + 1, "", dtype=object)
        reasons[-1] = _UNKNOWN
        for code in UNFITTED.keys() & self._fitted.warnings.keys():
            reasons[:-1][self._fitted.warnings[code]] = UNFITTED[code]
        return reasons[groups]

    def _outside(self, groups: Array, x: Array) -> dict[str, Array]:
        """For each column, the rows beyond the range of their own group."""
        low, high = self._fitted.results.ranges[groups].T
        margin = RANGE_MARGIN * (high - low)
        outside = ((x < low - margin) | (x > high + margin)) & (groups >= 0)
        return dict(zip(self._spec.curve.columns, outside, strict=True))

    def _reasons(self, frame: pd.DataFrame) -> Array:
        groups, x = self._located(frame)
        reasons, lacking = super()._reasons(frame), self._lacking(groups)
        for name, rows in self._outside(groups, x).items():
            reasons[rows & (reasons == "")] = f"{name} is outside the range seen in its group"
        return np.where(lacking == "", reasons, lacking)

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, Array]:
        spec, results, (groups, x) = self._spec, self._fitted.results, self._located(frame)
        lower, upper = results.band(spec, groups, x, level, spec.noise.of_new_rows(frame)).T
        return {"prediction": results.predictions(spec, groups, x), "lower": lower, "upper": upper}

    def _standards(self, frame: pd.DataFrame, level: float) -> Standards:
        spec, keys, results = self._spec, self._fitted.keys, self._fitted.results
        if frame.columns.empty:
            raise SteadfitError(
                f"Each group has its own curve, so give the readings as a table with the columns "
                f"{listed([*keys.by, spec.observed])}."
            )
        groups = keys.find(select(frame, keys.by))

        def band(curves: Array, sigmas: Array, x: Array) -> Array:
            ends = results.band(spec, curves, x[None], level, sigmas)
            return np.vstack([results.predictions(spec, curves, x[None]), ends.T])

        return Standards(band, results.ranges, groups, self._lacking(groups))

    def _saved_settings(self) -> State:
        settings = super()._saved_settings() | {"by": self._fitted.keys.by}
        settings["shared"] = self._fitted.shared_names or None
        if self.reference is not None:
            settings["reference"] = self._fitted.keys.names([self._reference(None)])[0]
        return settings

    def _fitted_state(self) -> State:
        return {
            "specification": specification_state(self._spec, self.formula),
            "keys": self._fitted.keys.to_state(),
            "results": vars(self._fitted.results),
            "warnings": self._fitted.warnings,
            "f_test": self.f_test_ and list(self.f_test_),
            "outliers": [one if isinstance(one, int) else str(one) for one in self.outliers_],
        }

    def _restore(self, state: State, version: int) -> None:
        spec, keys = specification_from(state["specification"]), Keys.from_state(state["keys"])
        if {*keys.by, *spec.curve.columns} != set(self.used_columns):
            raise ValueError("the formula does not match its columns")
        results = Results.from_state(state["results"], spec, len(keys))
        warnings = {
            code: checked_array(hit, (len(keys),), "b") for code, hit in state["warnings"].items()
        }
        test = state["f_test"] and FTest(*map(float, state["f_test"]))
        self._keep(spec, keys, results, warnings, test, list(state["outliers"]))


def _names(setting: Any, word: str) -> list[str]:
    names = [setting] if isinstance(setting, str) else [] if setting is None else setting
    if not (isinstance(names, Iterable) and all(isinstance(name, str) for name in names)):
        raise SteadfitError(f"{word}= (--{word}) must be a name or a list of names.")
    return list(names)


def _shared_mask(spec: Specification, shared: Any) -> Array:
    source = "`shared=`"
    names = [known_parameter(name, spec.equation, source) for name in _names(shared, "shared")]
    return np.array([name in names for name in spec.curve.parameters])


def _overall_judge(spec: Specification, results: Results) -> RangeJudge:
    ranges = results.ranges[results.fitted]
    ends = zip(
        ranges[..., 0].min(axis=0).tolist(), ranges[..., 1].max(axis=0).tolist(), strict=True
    )
    return RangeJudge(dict(zip(spec.curve.columns, ends, strict=True)))


def _prediction_findings(lacking: Array, outside: Mapping[str, Array]) -> list[Finding]:
    findings = [
        warning(
            "no_curve",
            f"{counted(count, 'row has', 'rows have')} no prediction, as {reason}. Fit that group "
            "first.",
        )
        for reason, count in Counter(lacking[lacking != ""]).items()
    ]
    return findings + [
        warning(
            "extrapolation",
            f"{quoted(name)} is outside the range of its group in {counted(rows.sum(), 'row')}. "
            "The prediction there holds only if the formula does.",
        )
        for name, rows in outside.items()
        if rows.any()
    ]
