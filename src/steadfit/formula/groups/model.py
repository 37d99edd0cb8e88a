"""One formula, fitted to each group of a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from steadfit.core.archive import State, checked_array
from steadfit.core.data.columns import find_column
from steadfit.core.data.inputs import open_table
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_level, seed_of
from steadfit.core.summary import Summary
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.pipeline import Grouped, fit_each_group
from steadfit.formula.groups.population import Population, assign_roles
from steadfit.formula.groups.result import GroupedFit
from steadfit.formula.groups.summary import summarise_groups
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.inputs import model_text
from steadfit.formula.migration import groups_from_version_1
from steadfit.formula.model import Formula, FormulaModel
from steadfit.formula.result import estimate_columns
from steadfit.formula.single import misspelling_findings
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.specification import Specification, known_parameter
from steadfit.formula.state import fit_from, specification_from

_REFERENCE = "`reference=`"
_OF_POPULATION = {"params": 1, "root": 2, "between": 1, "dof": 1}  # The axes of each.


class GroupsModel(FormulaModel):
    """All of `GroupFits` that needs no scikit-learn."""

    archive_kind = "groups"

    _fit: GroupedFit

    def __init__(
        self,
        formula: Formula,
        by: str | Sequence[str],
        *,
        shared: Sequence[str] | None = None,
        random: Sequence[str] | None = None,
        reference: Any = None,
        start: Mapping[str, Any] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, Any] | None = None,
        constraints: Sequence[str] | None = None,
        fit_range: Mapping[str, tuple[float | None, float | None]] | None = None,
        loss: str = "squared",
        search: bool = True,
        sigma: Any = None,
        absolute_sigma: bool = True,
        x_sigma: Any = None,
        correlation: str | None = None,
        censored: Mapping[str, str] | None = None,
        derived: Mapping[str, str] | None = None,
        intercept: bool = True,
        max_steps: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.formula = formula
        self.by = by
        self.shared = shared
        self.random = random
        self.reference = reference
        self.start = start
        self.bounds = bounds
        self.fixed = fixed
        self.constraints = constraints
        self.fit_range = fit_range
        self.loss = loss
        self.search = search
        self.sigma = sigma
        self.absolute_sigma = absolute_sigma
        self.x_sigma = x_sigma
        self.correlation = correlation
        self.censored = censored
        self.derived = derived
        self.intercept = intercept
        self.max_steps = max_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit each group. The columns that the fit uses are held in memory, wherever X lies.

        Parameters
        ----------
        X : DataFrame, PyArrow dataset or Dask table
            The keys and the formula's columns.
        y, sample_weight : str or array-like, optional
            As in `FormulaRegressor.fit`.

        Returns
        -------
        GroupFits
            This model, fitted.
        """
        table = open_table(_joined(X, self.by))
        by = list(dict.fromkeys(find_column(n, table.head, "`by=`") for n in _names(self.by, "by")))
        if not by:
            raise SteadfitError("`by=` must name the column that tells the groups apart.")
        others = [name for name in table.head.columns if name not in by]
        offered = (
            table if isinstance(model_text(self.formula), str) else table.mapped(itemgetter(others))
        )
        kept = [
            *_names(self.shared, "shared"),
            *re.findall(r"\w+", " ".join(_names(self.random, "random"))),
        ]
        solver = Solver(search=self.search, max_steps=self.max_steps)
        inputs, spec = self._specified(offered, y, sample_weight, solver, kept=kept)
        if not spec.curve.parameters:
            raise SteadfitError("Every parameter is fixed, so the groups have nothing to fit.")
        roles = self._variation(spec)
        used = list(dict.fromkeys([*spec.needed_columns, *spec.noise.columns]))
        frame = inputs.table.mapped(itemgetter(used)).collect()
        keyed = table if table.in_memory else table.mapped(itemgetter(by))
        keys, codes = Keys.of(keyed.collect(), by)
        if self.reference is not None:
            keys.position(self.reference, _REFERENCE)
        data, seed = Grouped(table, frame, keys, codes), seed_of(self.random_state)
        fit, findings = fit_each_group(spec, data, roles, seed, self.n_jobs)
        confounded = np.all(fit.fits.uncertainty.confounded.T | ~fit.fits.fitted, axis=1)
        named = misspelling_findings(
            spec, confounded, replace(inputs, given=[n for n in inputs.given if n not in by])
        )
        given = [name for name in table.head.columns if name in by or name in inputs.given]
        self._remember_columns(given, list(dict.fromkeys([*by, *spec.curve.columns])), table.named)
        self._judge = fit.judge()
        self._keep(fit)
        read = reading_findings(table.head, [*by, *used])
        self._report([*read, *inputs.findings, *named, *findings])
        return self

    def intervals(
        self, level: float = 0.95, method: Literal["profile", "linear"] = "profile"
    ) -> pd.DataFrame:
        """Each group's confidence interval for each parameter.

        Parameters
        ----------
        level : float
            The share of cases that an interval should hold.
        method : {"profile", "linear"}
            By the profile likelihood, or as value ± t·stderr. A fit with shared parameters has
            only the second.

        Returns
        -------
        DataFrame
            A row for each group: its key, and each ``<name>_lower`` and ``<name>_upper``.
        """
        columns = list[tuple[str, Array]]()
        for name, ends in self._parameter_ends(level, method).items():
            columns += zip(estimate_columns(name)[2:], ends.T, strict=True)
        return self._fit.beside_keys(columns)

    def parameter_table(self, level: float = 0.95) -> pd.DataFrame:
        """`table`, with intervals and each fit's quality.

        Parameters
        ----------
        level : float
            The level of the intervals. A saved model's are linear at any level but 0.95.

        Returns
        -------
        DataFrame
            A row for each group.
        """
        self._require_fit()
        check_level(level)
        return self._fit.full_table(level)

    def ratios(self, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Each group's values over those of one group, with intervals.

        Parameters
        ----------
        reference : key, optional
            That group. By default, the setting `reference`.
        level : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            A row for each group and quantity: the key, ``parameter``, ``ratio``, ``lower`` and
            ``upper``.
        """
        self._require_fit()
        check_level(level)
        return self._fit.ratio_table(self._reference(reference), level)

    def potency(self, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
        """How many times as strong as the reference each group is, from parallel curves.

        The groups must share every parameter but the one that scales the dose, such as ``ec50``.

        Parameters
        ----------
        reference : key, optional
            By default, the setting `reference`.
        level : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            A row for each other group: the key, ``potency``, ``lower``, ``upper``, and
            ``parallelism_p``, which is small if the curves are not parallel.
        """
        self._require_fit()
        check_level(level)
        return self._fit.potency_table(self._reference(reference), level)

    def population_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """With `random`, the confidence interval of each value in `population`.

        Parameters
        ----------
        level : float
            The share of cases that an interval should hold.

        Returns
        -------
        dict of (lower, upper)
        """
        self._require_fit()
        check_level(level)
        return {name: (q.lower, q.upper) for name, q in self._fit.of_population(level).items()}

    @property
    def population(self) -> dict[str, float]:
        self._require_fit()
        return {name: found.value for name, found in self._fit.of_population().items()}

    @property
    def population_stderr(self) -> dict[str, float]:
        self._require_fit()
        return {name: found.stderr for name, found in self._fit.of_population().items()}

    @property
    def between(self) -> dict[str, float]:
        self._require_fit()
        return self._fit.between

    def summary(self) -> Summary:
        self._require_fit()
        compared = self._fit.test is not None or self.reference is not None
        return summarise_groups(
            self._fit, self.findings_, self._reference(None) if compared else None
        )

    def _keep(self, fit: GroupedFit) -> None:
        self._fit, self.table, self.f_test_, self.outliers_ = (
            fit,
            fit.table(),
            fit.test,
            fit.outliers,
        )
        self.rss_, self.chi2_, self.aic_, self.aicc_, self.bic_ = fit.totals().values()

    def _variation(self, spec: Specification) -> ParameterRoles:
        names = [
            known_parameter(n, spec.equation, "`shared=`") for n in _names(self.shared, "shared")
        ]
        if self.shared is None and self.random is None and spec.equation.rates:
            names = _of_the_system(spec)
        if clash := [
            name
            for name in spec.by_group
            if name in names and name in spec.curve.named(spec.curve.given)
        ]:
            raise SteadfitError(
                f"{listed(clash)} is both shared and fixed for each group. Choose one."
            )
        for name in (name for name in spec.ties if name in names):
            # What a constraint put in its place is shared instead.
            if others := spec.ties[name].parameters & set(spec.equation.parameters) - set(names):
                raise SteadfitError(
                    f"A constraint ties {quoted(name)} to {listed(sorted(others))}, so share "
                    "those too."
                )
            names = [*names, *spec.ties[name].parameters]
        return assign_roles(spec, _names(self.random, "random"), spec.curve.among(names))

    def _reference(self, key: Any) -> int:
        key = self.reference if key is None else key
        if key is None:
            return int(self._fit.fits.fitted.argmax())
        return self._fit.keys.position(key, _REFERENCE)

    def _reasons(self, frame: pd.DataFrame) -> Array:
        forecast = self._fit.forecast(frame)
        reasons, lacking = super()._reasons(frame), self._fit.lacking(forecast.groups)
        for name, rows in forecast.beyond_range().items():
            reasons[rows & (reasons == "")] = f"{name} is outside the range seen in its group"
        reasons[forecast.groups == len(self._fit.keys)] = (
            "its group is new, and gets the population's curve"
        )
        return np.where(lacking == "", reasons, lacking)

    def _saved_settings(self) -> State:
        settings = super()._saved_settings() | {"by": self._fit.keys.by}
        settings["shared"] = None if self.shared is None else _names(self.shared, "shared")
        settings["random"] = _names(self.random, "random") or None
        if self.reference is not None:
            settings["reference"] = self._fit.keys.names([self._reference(None)])[0]
        return settings

    def _fitted_state(self) -> State:
        return super()._fitted_state() | {
            "keys": self._fit.keys.to_state(),
            "warnings": self._fit.warnings,
            "population": self._fit.population
            and {
                name: getattr(self._fit.population, name) for name in (*_OF_POPULATION, "deviance")
            },
            "f_test": self._fit.test and list(self._fit.test),
        }

    def _pickled_extras(self) -> State:
        return super()._pickled_extras() | {"keys": dict(self._fit.keys.frame.items())}

    def _restore(self, state: State, version: int) -> None:
        spec = specification_from(state["specification"], self.derived)
        keys = Keys.from_state(state["keys"])
        own = fit_from(groups_from_version_1(state) if version == 1 else state, spec)
        if {*keys.by, *spec.curve.columns} != set(self.used_columns) or len(own["fits"]) != len(
            keys
        ):
            raise ValueError("the formula does not match its columns or its groups")
        warnings = {
            code: checked_array(hit, (len(keys),), "b") for code, hit in state["warnings"].items()
        }
        test = state["f_test"] and FTest(*map(float, state["f_test"]))
        roles, population, size = self._variation(spec), None, len(spec.start)
        if saved := state.get("population"):
            arrays = {
                name: checked_array(saved[name], (size,) * axes)
                for name, axes in _OF_POPULATION.items()
            }
            population = Population(**arrays, deviance=float(saved["deviance"]))
        own |= {"keys": keys, "roles": roles, "population": population}
        self._keep(GroupedFit(**own, warnings=warnings, test=test))


def _joined(X: Any, by: Any) -> Any:
    """A dict of tables as one table, with their keys in the column `by`."""
    if not (
        isinstance(X, Mapping) and X and all(isinstance(one, pd.DataFrame) for one in X.values())
    ):
        return X
    name = next(iter(_names(by, "by")), "")
    if any(name in table.columns for table in X.values()):
        raise SteadfitError(
            f"`by=` names the new column of the tables' keys, but {quoted(name)} is taken."
        )
    return pd.concat([table.assign(**{name: key}) for key, table in X.items()], ignore_index=True)


def _of_the_system(spec: Specification) -> list[str]:
    """All parameters but those that only say how an experiment began."""
    equation, rates = spec.equation, spec.equation.rates
    assert rates is not None and equation.right is not None
    initial = frozenset[str]().union(*(node.parameters for node in rates.initial))
    own = initial.difference(*(node.parameters for node in (*rates.rates, equation.right)))
    return [
        n
        for n in equation.parameters
        if n not in own and n not in spec.curve.named(spec.curve.given)
    ]


def _names(setting: Any, word: str) -> list[str]:
    names = [setting] if isinstance(setting, str) else [] if setting is None else setting
    if not (isinstance(names, Iterable) and all(isinstance(name, str) for name in names)):
        raise SteadfitError(f"`{word}=` must be a name or a list of names.")
    return list(names)


def without_descent(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of a single fit, less those that only gradient descent has."""
    descent = [settings.pop(name, None) for name in ("solver", "learning_rate", "target_mape")]
    if descent[0] not in (None, "lm") or descent[1:] != [None, None]:
        raise SteadfitError(
            "Groups are fitted by Levenberg–Marquardt. Leave out `solver=`, and the "
            "learning rate and MAPE target that go with it."
        )
    return settings
