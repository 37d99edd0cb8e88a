"""The record of a finished fit: the fields that `Mixture` and `GaussianMixture` share."""

from dataclasses import dataclass

from steadfit.mixture.data.intake import Intake
from steadfit.mixture.em.assignments import Assignments
from steadfit.mixture.em.loop import EmRun
from steadfit.mixture.search.find_clusters import SearchResult
from steadfit.mixture.search.sample import SearchSample
from steadfit.mixture.settings import CommonSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureFit:
    """A finished fit, with all that its findings and its summary are drawn from."""

    intake: Intake
    settings: CommonSettings
    #: The columns that were clustered on, and why each of the others was not.
    columns: list[str]
    set_aside: dict[str, str]
    sample: SearchSample
    #: None if there was no search.
    search_result: SearchResult | None
    #: The final EM on all the rows, in the sample's standardised coordinates.
    run: EmRun
    assignments: Assignments
    #: The number of rows, and of those that have an empty cell.
    n_rows: int
    n_incomplete: int
    #: The number of clusters that these rows have, and other numbers that are about as good.
    n_clusters: int
    rivals: list[int]
