"""The search for a `Mixture`'s components, together with its columns and their transforms.

Each of the three depends on the others, so they are chosen in turn.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import Workers
from steadfit.core.types import Array
from steadfit.mixture.families.constrained_forms import MIXED_FORMS
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.family import Family, ScoredFamily
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.choose_columns import telling_columns
from steadfit.mixture.search.choose_k import scan_counts
from steadfit.mixture.search.find_clusters import best_from
from steadfit.mixture.search.ranking import CandidateMixture, CountScan
from steadfit.mixture.search.split_merge import sharpest_cut
from steadfit.mixture.search.table_sample import TableSample, TableView
from steadfit.mixture.search.transforms import fit_transforms

#: With more scored columns than this, clusters are sought in their common factors.
WIDE = 40
# Clusters that look like one until most are resolved lie on a grid, which takes few columns.
_FEW_COLUMNS, _PROBE_IN_FEW, _PROBE_IN_MANY = 3, 32, 8
_STARTS = 6


@dataclass(frozen=True, eq=False)
class FoundComponents:
    view: TableView
    search: MixtureSearch
    best: CandidateMixture
    scan: CountScan
    score: float

    @property
    def shares(self) -> Array:
        """Each point's memberships (k, n)."""
        return self.view.sample.scores(self.best.mixture, by_component=True).by_component.T

    def in_best_form(self) -> "FoundComponents":
        """Refitted in the form of covariance that has the lowest BIC."""
        if self.best.k == 1 or self.best.mixture.d == 1:
            return self
        shares, tail = self.shares, self.best.mixture.tail
        searches = [replace(self.search, form=form) for form in MIXED_FORMS.values()]
        fits = [(search.from_shares(shares, tail), search) for search in searches]
        best, search = min(fits, key=lambda fit: fit[0].bic)
        return replace(self, best=best, search=search)


@dataclass(frozen=True, eq=False)
class ComponentSearch:
    table: TableSample
    form: CovarianceForm
    tails: tuple[float, ...]
    fewest_rows: float
    #: Whether to use factors even if the table is not wide.
    factored: bool
    most: int
    rng: Generator
    workers: Workers

    def find(self, columns: list[int], k: int | None, held: Collection[int]) -> FoundComponents:
        """Columns that carry no groups are set aside, but for those that are `held`."""
        plain = {j: self.table.options[j][0] for j in columns}
        families = fit_transforms(self.table, columns, np.zeros(len(self.table.values), int))
        # A transform that suits one group may flatten a small cluster into that group's tail.
        rivals = [self.under(families, k)]
        if families != plain:
            rivals.append(self.under(plain, k))
        found = max(rivals, key=lambda one: one.score)
        if found.best.k == 1:
            return found if k else self._in_few_columns(found, held)
        families = self._transforms(found, columns)
        if families != found.view.encoding.families:
            found = max(found, self.under(families, k, found), key=lambda one: one.score)
        families = found.view.encoding.families
        kept = telling_columns(self.table, families, found.shares, held)
        if found.best.k == 1 or len(kept) in (0, len(columns)):
            return found
        fewer = self.under({j: families[j] for j in kept}, k, found)
        return fewer if fewer.best.k > 1 else found

    def under(
        self, families: dict[int, Family], k: int | None, start: FoundComponents | None = None
    ) -> FoundComponents:
        """The best components for these columns and families, starting also from earlier ones."""
        wide = sum(isinstance(family, ScoredFamily) for family in families.values()) > WIDE
        view = self.table.view(families, wide or self.factored)
        search = MixtureSearch(view.sample, self.form, self.tails, self.fewest_rows)
        known = [search.from_shares(start.shares, start.best.mixture.tail)] if start else []
        if k is None:
            probe = _PROBE_IN_FEW if len(families) <= _FEW_COLUMNS else _PROBE_IN_MANY
            most = min(self.most, len(view.sample.points))
            scan = scan_counts(search, most, self.rng, self.workers, probe, known)
            best, score = scan.best, scan.criterion(scan.best)
        else:
            starts = search.starts(k, _STARTS, self.rng, self.workers)
            found = best_from(search, starts + [one for one in known if one.k == k])
            best, scan, score = found.best, found.scan, found.best.merit
        return FoundComponents(view, search, best, scan, score + view.log_jacobian)

    def _transforms(self, found: FoundComponents, columns: list[int]) -> dict[int, Family]:
        mixture = found.best.mixture
        scores = found.view.sample.scores(mixture)
        tail = mixture.tail
        pulls = (tail + mixture.d) / (tail + scores.nearest) if tail < math.inf else 1.0
        return fit_transforms(self.table, columns, scores.labels, pulls)

    def _in_few_columns(self, found: FoundComponents, held: Collection[int]) -> FoundComponents:
        """Where all the columns show one group, the one that is most plainly in two parts may
        lead to others that agree with it."""
        families = found.view.encoding.families
        if len(found.view.encoding.scored) < 2 or len(self.table.values) < 2:
            return found
        side = sharpest_cut(self.table.view(families, factored=False).sample)
        kept = telling_columns(self.table, families, np.array([side, ~side]), held)
        if len(kept) in (0, len(families)):
            return found
        fewer = self.find(kept, None, held=kept)
        return fewer if fewer.best.k > 1 else found
