"""The fits of all groups, and the tables that are made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.core.data.columns import unused_name
from steadfit.core.types import Array
from steadfit.formula.groups.comparisons import ratios
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.results import Estimates, Results
from steadfit.formula.inference.shape_measures import doses, estimate_columns
from steadfit.formula.language.expression import Node, constant, parameter
from steadfit.formula.specification import Specification


@dataclass(frozen=True)
class Fitted:
    """All that a fit of groups learned."""

    spec: Specification
    keys: Keys
    results: Results
    shared: Array  # (p,)
    derived: Mapping[str, Node]
    #: The groups that have each warning, by its code.
    warnings: Mapping[str, Array]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The formula's parameters, fixed ones too, and then the derived quantities."""
        fixed = self.spec.fixed
        names = self.spec.equation.parameters
        nodes = {
            name: constant(fixed[name]) if name in fixed else parameter(name) for name in names
        }
        for name, node in self.derived.items():
            nodes[unused_name(name, nodes)] = node
        return nodes

    @cached_property
    def estimates(self) -> dict[str, Estimates]:
        return {name: self.results.estimates(self.spec, node) for name, node in self.nodes.items()}

    @cached_property
    def shared_names(self) -> list[str]:
        return list(compress(self.spec.curve.parameters, self.shared))

    @cached_property
    def own(self) -> list[str]:
        """The quantities that may differ from group to group."""
        return [name for name, node in self.nodes.items() if node.parameters - {*self.shared_names}]

    @cached_property
    def codes(self) -> Array:
        """Each group's warnings, as one text."""
        codes = np.full(len(self.keys), "", dtype=object)
        for code, hit in self.warnings.items():
            codes[hit] = np.where(codes[hit] == "", code, codes[hit] + f", {code}")
        return codes

    @cached_property
    def worst_first(self) -> Array:
        return np.lexsort([np.nan_to_num(self.results.r2, nan=-np.inf), self.codes == ""])

    def table(self) -> pd.DataFrame:
        columns = [(name, found.value) for name, found in self.estimates.items()]
        columns += [(f"{name}_stderr", found.stderr) for name, found in self.estimates.items()]
        return self._beside_keys([*columns, ("rss", self.results.rss), self._findings_column()])

    def interval(self, name: str, level: float) -> Array:
        """Shape (2, groups)."""
        value, stderr, _ = self.estimates[name]
        with np.errstate(all="ignore"):
            half = np.where(stderr == 0, 0, self.results.quantile(level) * stderr)
            reach = np.array([-half, half])
            if self.nodes[name] in doses(self.spec):
                return value * np.exp(reach / value)
            return value + reach

    def full_table(self, level: float) -> pd.DataFrame:
        results, columns = self.results, list[tuple[str, Any]]()
        for name, found in self.estimates.items():
            values = found.value, found.stderr, *self.interval(name, level)
            columns += zip(estimate_columns(name), values, strict=True)
        columns += [
            ("n_rows", results.n_rows.astype(int)),
            ("rss", results.rss),
            ("r2", results.r2),
        ]
        if self.spec.variance_known:
            chance = stats.chi2.sf(results.goodness, results.spare)
            word = "deviance" if self.spec.loss.sets_variance else "chi2"
            columns += [(word, results.goodness), ("dof", results.spare), ("p_value", chance)]
        if not np.isnan(results.lack_of_fit).all():
            columns.append(("lack_of_fit_p", results.lack_of_fit))
        return self._beside_keys([*columns, self._findings_column()])

    def ratios(self, reference: int, level: float) -> dict[str, Array]:
        """For each quantity: its ratio to the reference's, and the interval, shape (3, groups)."""
        compare = partial(ratios, self.results, self.shared, reference, level)
        return {name: compare(self.estimates[name], self.is_linear(name)) for name in self.own}

    def is_linear(self, name: str) -> bool:
        """Whether this is a parameter that the curve is linear in."""
        curve = self.spec.curve
        return name in curve.parameters and bool(curve.linear[curve.parameters.index(name)])

    def ratio_table(self, reference: int, level: float) -> pd.DataFrame:
        found = self.ratios(reference, level)
        others = np.delete(np.arange(len(self.keys)), reference)
        values = np.hstack([np.empty((3, 0)), *(ends[:, others] for ends in found.values())])
        columns: list[tuple[str, Any]] = [("parameter", np.repeat(list(found), len(others)))]
        columns += zip(("ratio", "lower", "upper"), values, strict=True)
        return self._beside_keys(columns, np.tile(others, len(found)))

    def _findings_column(self) -> tuple[str, Any]:
        return "findings", pd.array(self.codes, dtype="str")

    def _beside_keys(
        self, columns: Sequence[tuple[str, Any]], groups: Array | None = None
    ) -> pd.DataFrame:
        keys = self.keys.frame if groups is None else self.keys.frame.take(groups)
        table = {name: column.array for name, column in keys.items()}
        for name, values in columns:
            table[unused_name(name, table)] = values
        return pd.DataFrame(table)
