"""The joint search for a `Mixture`'s components, its columns and their transforms.

Each of the three depends on the others, so they are chosen in turn.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steadfit.core.text import quoted
from steadfit.mixture.families.covariance_forms import MIXED_TYPE_FORMS
from steadfit.mixture.families.family import Family, transformed_among
from steadfit.mixture.search.candidates import DOF_GRID, FEWEST_ROWS, MixtureSearch
from steadfit.mixture.search.choose_families import fit_transforms
from steadfit.mixture.search.encoded_sample import EncodedSample, MixedTypeSample
from steadfit.mixture.search.find_clusters import SearchDriver, SearchResult
from steadfit.mixture.search.split_merge import best_axis_split
from steadfit.mixture.search.variable_selection import find_near_duplicates, informative_columns
from steadfit.mixture.settings import MixtureSettings

# With more transformed columns than this, clusters are sought in their common factors.
_WIDE = 40
# Clusters that look like one until most are resolved lie on a grid, which takes few columns.
_FEW_COLUMNS, _PROBE_IN_FEW, _PROBE_IN_MANY = 3, 32, 8
_STARTS = 6


@dataclass(frozen=True, eq=False)
class JointSearchResult(SearchResult):
    """A search's result, with the encoding of the columns under which it was found."""

    encoded: EncodedSample
    #: The best fit's score in the user's units, which compares encodings of the same columns.
    score: float

    @property
    def families(self) -> dict[int, Family]:
        return self.encoded.encoding.families

    def select_form_by_bic(self) -> Self:
        """Return the result refitted in the form of covariance that has the lowest BIC."""
        if self.best.k == 1 or self.best.mixture.d == 1:
            return self
        resp, dof = self.resp, self.best.mixture.dof
        searches = [replace(self.search, form=form) for form in MIXED_TYPE_FORMS.values()]
        fits = [(search.fit_responsibilities(resp, dof), search) for search in searches]
        best, search = min(fits, key=lambda fit: fit[0].bic)
        return replace(self, best=best, search=search)


@dataclass(frozen=True, eq=False)
class JointSearch(SearchDriver):
    settings: MixtureSettings
    table: MixedTypeSample
    #: The fewest of the sample's observations that a cluster may have.
    least_rows: float

    def find_components(self, names: list[str]) -> tuple[JointSearchResult, dict[str, str]]:
        """Return the best fit, and the reason for each column that was set aside, by name."""
        settings, offered = self.settings, self.table.options
        requested = settings.families or {}
        forced = [j for j in offered if names[j] in requested or not settings.select_columns]
        copies = {j: i for j, i in find_near_duplicates(self.table).items() if j not in forced}
        columns = [j for j in offered if j not in copies]
        found = self._alternate(columns, forced)
        set_aside = {names[j]: f"repeats {quoted(names[i])}" for j, i in copies.items()}
        set_aside |= {names[j]: "no groups" for j in columns if j not in found.families}
        return found, set_aside

    def _alternate(self, columns: list[int], forced: Collection[int]) -> JointSearchResult:
        """Search, refit the transforms, then drop uninformative columns that are not `forced`."""
        table = self.table
        plain = {j: table.options[j][0] for j in columns}
        families = fit_transforms(table, columns, np.zeros(len(table.values), int))
        found = self._search(families)
        # A transform that suits one group may flatten a small cluster into that group's tail.
        if families != plain:
            found = max(found, self._search(plain), key=lambda one: one.score)
        if found.best.k == 1:
            return found if self.settings.k else self._search_few_columns(found, forced)
        mixture = found.best.mixture
        scores, dof = found.search.sample.scores(mixture), mixture.dof
        robust_weights = (dof + mixture.d) / (dof + scores.nearest) if dof < math.inf else 1.0
        families = fit_transforms(table, columns, scores.labels, robust_weights)
        if families != found.families:
            found = max(found, self._search(families, found), key=lambda one: one.score)
        kept = informative_columns(table, found.families, found.resp, forced)
        if found.best.k == 1 or len(kept) in (0, len(columns)):
            return found
        fewer = self._search({j: found.families[j] for j in kept}, found)
        return fewer if fewer.best.k > 1 else found

    def _search(
        self, families: dict[int, Family], start: JointSearchResult | None = None
    ) -> JointSearchResult:
        """Search for the best mixture under these families, with any earlier fit as a `start`."""
        k, name = self.settings.k, self.settings.covariance_type
        wide = len(transformed_among(families)) > _WIDE
        encoded = self.table.encode(families, wide or name == "factor")
        requested = (self.settings.families or {}).values()
        dof_grid = [
            v for v in DOF_GRID if ("student" if v == math.inf else "gaussian") not in requested
        ]
        # Where k is free, a small component may stay, since it can join a larger one's cluster.
        fewest_rows = max(self.least_rows if k else 0, FEWEST_ROWS)
        form = MIXED_TYPE_FORMS.get(name, MIXED_TYPE_FORMS["full"])
        search = MixtureSearch(encoded.sample, form, tuple(dof_grid), fewest_rows)
        known = [search.fit_responsibilities(start.resp, start.best.mixture.dof)] if start else []
        probe = _PROBE_IN_FEW if len(families) <= _FEW_COLUMNS else _PROBE_IN_MANY
        found = self.run(search, k, _STARTS, known, probe)
        best, ranking = found.best, found.ranking
        score = best.penalised_evidence if k else ranking.icl(best)
        return JointSearchResult(search, best, ranking, encoded, score + encoded.log_jacobian)

    def _search_few_columns(
        self, found: JointSearchResult, forced: Collection[int]
    ) -> JointSearchResult:
        """Search again on only the columns that differ across the best split of any one column.

        This is tried when all the columns together show one cluster, as noisy columns can hide
        groups.
        """
        if len(found.encoded.encoding.transformed) < 2 or len(self.table.values) < 2:
            return found
        side = best_axis_split(self.table.encode(found.families, factored=False).sample)
        kept = informative_columns(self.table, found.families, np.array([side, ~side]), forced)
        if len(kept) in (0, len(found.families)):
            return found
        fewer = self._alternate(kept, forced=kept)
        return fewer if fewer.best.k > 1 else found
