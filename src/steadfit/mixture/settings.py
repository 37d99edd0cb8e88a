"""The settings of the two mixtures. `Mixture` and `GaussianMixture` describe their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import ModelSettings, check_count, declare
from steadfit.core.settings.kinds import (
    Choice,
    Column,
    Columns,
    Count,
    Number,
    OrAuto,
    Pairs,
    Switch,
    Text,
)
from steadfit.core.text import quoted

MAX_CLUSTERS = 200
MAX_COMPONENTS = 10_000
MAX_STARTS = 10_000

_GAUSSIAN = "Gaussians only (each of these asks for --family gaussian)"
_SEEDINGS = (
    "kmeans",
    "k-means++",
    "random",
    "random_from_data",
    "maxmin",
    "random_maxmin",
    "evenly_spaced",
)


def _choice(*names: str, metavar: str = "NAME") -> Choice:
    return Choice({name: name.replace("_", " ") for name in names}, metavar=metavar)


class Families(Pairs):
    """A family for each of some columns. Alone, the word "gaussian" asks for `GaussianMixture`."""

    def parse_all(self, name: str, texts: Sequence[str], table: Any) -> Any:
        if list(texts) == ["gaussian"]:
            return "gaussian"
        families = {}
        for text in texts:
            column, equals, family = map(str.strip, text.rpartition("="))
            if equals:
                families[Column().parse(name, column, table)] = family
            elif text != "auto":
                raise SteadfitError(
                    name + f" takes auto, gaussian or COLUMN=FAMILY, not {quoted(text)}."
                )
        return families


class Centres(Text):
    """Rows of numbers, as in "1,2;3,4", or the name of a table with a row for each centre."""

    names_file = True


@dataclass(frozen=True, eq=False, kw_only=True)
class _CommonSettings(ModelSettings):
    """The settings that both mixtures have under one name."""

    columns: Sequence[str] | None = declare(
        None,
        Columns(),
        "Columns to cluster on",
        "Cluster on these columns. The others only describe the clusters.",
        in_app=False,
    )
    max_iter: int = declare(500, Count(0), "Most steps", "The most steps of EM.")
    warm_start: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureSettings(_CommonSettings):
    """All that a `Mixture` is told, besides its rows."""

    n_clusters: int | str = declare(
        "auto",
        OrAuto(Count(most=MAX_CLUSTERS), metavar="N|auto"),
        "Clusters",
        "The number of clusters.",
        flag="-k --clusters",
    )
    max_clusters: int = declare(
        100,
        Count(most=MAX_CLUSTERS),
        "Most clusters",
        "The most clusters that auto may choose.",
        flag="--max-k",
    )
    min_cluster_size: float = declare(
        0,
        Number(metavar="ROWS"),
        "Smallest cluster",
        "A cluster's fewest rows or, below 1, its least share.",
        flag="--min-size",
    )
    families: Mapping[str, str] | None = declare(
        None,
        Families(Text(), metavar="gaussian|COLUMN=FAMILY"),
        "Families",
        "By default, each column's family is chosen from the data. A column may be gaussian, "
        "student, skewed, bounded, count, ordinal, categorical or zero_inflated, or only describe "
        "the clusters (describe). The word gaussian alone fits plain Gaussians to the numbers.",
        flag="--family",
    )
    select_columns: bool = declare(
        True,
        Switch(),
        "Set aside columns that carry no groups",
        "Set aside the columns that carry no groups.",
        flag="--select-columns/--no-select-columns",
    )
    covariance_type: str = declare(
        "auto",
        _choice(
            *("auto", "full", "equal_volume", "equal_shape", "equal_orientation"),
            *("tied", "diag", "factor"),
            metavar="FORM",
        ),
        "Covariances",
        "auto, full, equal_volume, equal_shape, equal_orientation, tied, diag or factor. Plain "
        "Gaussians have full (their default), tied, diag, spherical or auto.",
        flag="--covariance",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(setting("max_iter"), self.max_iter)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianSettings(_CommonSettings):
    """All that a `GaussianMixture` is told, besides its rows."""

    n_components: int | str = declare(
        1, OrAuto(Count(most=MAX_COMPONENTS)), "Clusters", "The number of clusters.", flag="-k"
    )
    max_components: int = declare(
        100,
        Count(most=MAX_COMPONENTS),
        "Most clusters",
        "The most clusters that auto may choose.",
        flag="--max-k",
    )
    covariance_type: str = declare(
        "full",
        _choice("full", "tied", "diag", "spherical", "auto"),
        "Covariances",
        "The form of the covariances.",
        flag="--covariance",
    )
    prior_strength: float | str = declare(
        "auto",
        OrAuto(Number(), metavar="ROWS|auto"),
        "Prior strength",
        "The pull toward a shared covariance.",
        section=_GAUSSIAN,
    )
    search: bool = declare(
        True,
        Switch(),
        "Search",
        "Try several starts and split-and-merge moves, or run plain EM.",
        flag="--search/--no-search",
        section=_GAUSSIAN,
    )
    n_init: int = declare(
        1,
        Count(most=MAX_STARTS),
        "Starts",
        "The number of seeded starts.",
        flag="--starts",
        section=_GAUSSIAN,
    )
    init_params: str = declare(
        "kmeans",
        _choice(*_SEEDINGS),
        "Seeding",
        f"Seeding: {', '.join(_SEEDINGS)}.",
        flag="--init",
        section=_GAUSSIAN,
    )
    kmeans_steps: int | None = declare(
        None, Count(0), "k-means steps", "k-means steps after the seeding.", section=_GAUSSIAN
    )
    kmeans_distance: str = declare(
        "scaled",
        _choice("scaled", "euclidean", metavar="scaled|euclidean"),
        "k-means distance",
        "The distance for seeds and k-means.",
        section=_GAUSSIAN,
    )
    maxmin_threshold: float | None = declare(
        None,
        Number(positive=True, metavar="D"),
        "Max-min threshold",
        "Choose k: add centres until each row is this near one.",
        section=_GAUSSIAN,
    )
    means_init: Any = declare(
        None,
        Centres(metavar="1,2;3,4|TABLE"),
        "Centres",
        "Start from these centres, in this order.",
        flag="--centres",
        section=_GAUSSIAN,
    )
    tol: float = declare(
        1e-4,
        Number(),
        "Tolerance",
        "Stop at this change in mean log-likelihood.",
        section=_GAUSSIAN,
    )
    var_floor: float = declare(
        0.0, Number(), "Variance floor", "The least variance.", section=_GAUSSIAN
    )
    reg_covar: float = declare(
        0.0, Number(), "Added variance", "Added to each variance.", section=_GAUSSIAN
    )
    weights_init: Any = None
    precisions_init: Any = None
    verbose: int = 0
    verbose_interval: int = 10
