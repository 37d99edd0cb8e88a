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
from steadfit.mixture.families.constrained_forms import MIXED_TYPE_FORMS
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.family import Family, TransformedFamily
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.choose_k import select_component_count
from steadfit.mixture.search.encoded_sample import EncodedSample, MixedTypeSample
from steadfit.mixture.search.find_clusters import improve_best_starts
from steadfit.mixture.search.ranking import CandidateMixture, Ranking
from steadfit.mixture.search.split_merge import sharpest_cut
from steadfit.mixture.search.transforms import fit_transforms
from steadfit.mixture.search.variable_selection import informative_columns

#: With more scored columns than this, clusters are sought in their common factors.
WIDE = 40
# Clusters that look like one until most are resolved lie on a grid, which takes few columns.
_FEW_COLUMNS, _PROBE_IN_FEW, _PROBE_IN_MANY = 3, 32, 8
_STARTS = 6


@dataclass(frozen=True, eq=False)
class JointSearchResult:
    encoded: EncodedSample
    search: MixtureSearch
    best: CandidateMixture
    ranking: Ranking
    score: float

    @property
    def resp(self) -> Array:
        """Each point's memberships (k, n)."""
        return self.encoded.sample.scores(self.best.mixture, by_component=True).by_component.T

    def in_best_form(self) -> "JointSearchResult":
        """Refitted in the form of covariance that has the lowest BIC."""
        if self.best.k == 1 or self.best.mixture.d == 1:
            return self
        resp, tail = self.resp, self.best.mixture.tail
        searches = [replace(self.search, form=form) for form in MIXED_TYPE_FORMS.values()]
        fits = [(search.fit_responsibilities(resp, tail), search) for search in searches]
        best, search = min(fits, key=lambda fit: fit[0].bic)
        return replace(self, best=best, search=search)


@dataclass(frozen=True, eq=False)
class JointSearch:
    table: MixedTypeSample
    form: CovarianceForm
    dof_grid: tuple[float, ...]
    fewest_rows: float
    #: Whether to use factors even if the table is not wide.
    factored: bool
    most: int
    rng: Generator
    workers: Workers

    def find(self, columns: list[int], k: int | None, held: Collection[int]) -> JointSearchResult:
        """Columns that carry no groups are set aside, but for those that are `held`."""
        plain = {j: self.table.options[j][0] for j in columns}
        families = fit_transforms(self.table, columns, np.zeros(len(self.table.values), int))
        # A transform that suits one group may flatten a small cluster into that group's tail.
        rivals = [self.search_with(families, k)]
        if families != plain:
            rivals.append(self.search_with(plain, k))
        found = max(rivals, key=lambda one: one.score)
        if found.best.k == 1:
            return found if k else self._in_few_columns(found, held)
        families = self._transforms(found, columns)
        if families != found.encoded.encoding.families:
            found = max(found, self.search_with(families, k, found), key=lambda one: one.score)
        families = found.encoded.encoding.families
        kept = informative_columns(self.table, families, found.resp, held)
        if found.best.k == 1 or len(kept) in (0, len(columns)):
            return found
        fewer = self.search_with({j: families[j] for j in kept}, k, found)
        return fewer if fewer.best.k > 1 else found

    def search_with(
        self, families: dict[int, Family], k: int | None, start: JointSearchResult | None = None
    ) -> JointSearchResult:
        """The best components for these columns and families, starting also from earlier ones."""
        wide = sum(isinstance(family, TransformedFamily) for family in families.values()) > WIDE
        encoded = self.table.encode(families, wide or self.factored)
        search = MixtureSearch(encoded.sample, self.form, self.dof_grid, self.fewest_rows)
        known = [search.fit_responsibilities(start.resp, start.best.mixture.tail)] if start else []
        if k is None:
            probe = _PROBE_IN_FEW if len(families) <= _FEW_COLUMNS else _PROBE_IN_MANY
            most = min(self.most, len(encoded.sample.points))
            ranking = select_component_count(search, most, self.rng, self.workers, probe, known)
            best, score = ranking.best, ranking.icl(ranking.best)
        else:
            starts = search.starts(k, _STARTS, self.rng, self.workers)
            found = improve_best_starts(search, starts + [one for one in known if one.k == k])
            best, ranking, score = found.best, found.ranking, found.best.penalised_evidence
        return JointSearchResult(encoded, search, best, ranking, score + encoded.log_jacobian)

    def _transforms(self, found: JointSearchResult, columns: list[int]) -> dict[int, Family]:
        mixture = found.best.mixture
        scores = found.encoded.sample.scores(mixture)
        tail = mixture.tail
        robust_weights = (tail + mixture.d) / (tail + scores.nearest) if tail < math.inf else 1.0
        return fit_transforms(self.table, columns, scores.labels, robust_weights)

    def _in_few_columns(self, found: JointSearchResult, held: Collection[int]) -> JointSearchResult:
        """Where all the columns show one group, the one that is most plainly in two parts may
        lead to others that agree with it."""
        families = found.encoded.encoding.families
        if len(found.encoded.encoding.transformed) < 2 or len(self.table.values) < 2:
            return found
        side = sharpest_cut(self.table.encode(families, factored=False).sample)
        kept = informative_columns(self.table, families, np.array([side, ~side]), held)
        if len(kept) in (0, len(families)):
            return found
        fewer = self.find(kept, None, held=kept)
        return fewer if fewer.best.k > 1 else found
