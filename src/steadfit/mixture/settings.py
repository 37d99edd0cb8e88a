"""The settings of the two mixtures. `Mixture` and `GaussianMixture` describe their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import ModelSettings, check_choice, check_count, declare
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
_declare_gaussian = partial(declare, section=_GAUSSIAN)
_FAMILIES = setting("families")
_FAMILY_NAMES = (
    *("gaussian", "skewed", "bounded", "student", "count", "ordinal"),
    *("categorical", "zero_inflated", "describe"),
)
_SEEDINGS = (
    "kmeans",
    "k-means++",
    "random",
    "random_from_data",
    "maxmin",
    "random_maxmin",
    "evenly_spaced",
)


class Families(Pairs):
    """Parses the `families` setting: COLUMN=FAMILY pairs, or "gaussian" for a `GaussianMixture`."""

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
    """A setting that gives starting centres: text such as "1,2;3,4", or a table's file."""

    names_file = True


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonSettings(ModelSettings):
    """The settings that `Mixture` and `GaussianMixture` share."""

    #: The names of the settings for the number of clusters, and for the most that may be chosen.
    k_name: ClassVar[str]
    max_k_name: ClassVar[str]

    columns: Sequence[str] | None = declare(
        None,
        Columns(),
        "Columns to cluster on",
        "Cluster on these columns. The others only describe the clusters.",
        in_app=False,
    )
    max_iter: int = declare(500, Count(0), "Most steps", "The most steps of EM.")
    warm_start: bool = False

    @property
    def k(self) -> int | None:
        """The number of clusters, or None if the data is to decide."""
        return None if isinstance(k := getattr(self, self.k_name), str) else int(k)

    @property
    def max_k(self) -> int:
        return getattr(self, self.max_k_name)

    def mention_k(self, value: int | str | None = None) -> str:
        """Name the setting for the number of clusters in a message."""
        return setting(self.k_name, value)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClusterCount:
    """The settings for a `Mixture`'s k. They are a base class so that they come first in --help."""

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


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureSettings(CommonSettings, _ClusterCount):
    """The settings of a `Mixture`, each with its default, check, flag and help."""

    k_name, max_k_name = "n_clusters", "max_clusters"

    min_cluster_size: float = declare(
        0,
        Number(metavar="ROWS"),
        "Smallest cluster",
        "A cluster's fewest rows or, below 1, its least share.",
        flag="--min-size",
    )
    families: Mapping[str, str] | None = declare(
        None,
        Families(Text(), metavar="COLUMN=NAME"),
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
        Choice.of(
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
        if not isinstance(families := self.families or {}, Mapping):
            raise SteadfitError(_FAMILIES + " must be a dict from a column's name to its family.")
        for name, family in families.items():
            check_choice(f"The family of {quoted(name)}", family, _FAMILY_NAMES)
        if {"gaussian", "student"} <= set(families.values()):
            cause = "The columns share their tails, so " + _FAMILIES + " cannot have both "
            raise SteadfitError(cause + "'gaussian' and 'student'. Keep one of them.")

    def least_rows(self, total: float) -> float:
        """Return the fewest rows that a cluster may have, in a table of this total weight."""
        return self.min_cluster_size * (total if self.min_cluster_size < 1 else 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianSettings(CommonSettings):
    """The settings of a `GaussianMixture`, each with its default, check, flag and help."""

    k_name, max_k_name = "n_components", "max_components"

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
        Choice.of("full", "tied", "diag", "spherical", "auto"),
        "Covariances",
        "The form of the covariances.",
        flag="--covariance",
    )
    prior_strength: float | str = _declare_gaussian(
        "auto",
        OrAuto(Number(), metavar="ROWS|auto"),
        "Prior strength",
        "The pull toward a shared covariance.",
    )
    search: bool = _declare_gaussian(
        True,
        Switch(),
        "Search",
        "Try several starts and split-and-merge moves, or run plain EM.",
        flag="--search/--no-search",
    )
    n_init: int = _declare_gaussian(
        1, Count(most=MAX_STARTS), "Starts", "The number of seeded starts.", flag="--starts"
    )
    init_params: str = _declare_gaussian(
        "kmeans",
        Choice.of(*_SEEDINGS),
        "Seeding",
        f"Seeding: {', '.join(_SEEDINGS)}.",
        flag="--init",
    )
    kmeans_steps: int | None = _declare_gaussian(
        None, Count(0), "k-means steps", "k-means steps after the seeding."
    )
    kmeans_distance: str = _declare_gaussian(
        "scaled",
        Choice.of("scaled", "euclidean", metavar="scaled|euclidean"),
        "k-means distance",
        "The distance for seeds and k-means.",
    )
    maxmin_threshold: float | None = _declare_gaussian(
        None,
        Number(positive=True, metavar="D"),
        "Max-min threshold",
        "Choose k: add centres until each row is this near one.",
    )
    means_init: Any = declare(
        None,
        Centres(metavar="1,2;3,4|TABLE"),
        "Centres",
        "Start from these centres, in this order.",
        flag="--centres",
        section=_GAUSSIAN,
    )
    tol: float = _declare_gaussian(
        1e-4, Number(), "Tolerance", "Stop at this change in mean log-likelihood."
    )
    var_floor: float = _declare_gaussian(0.0, Number(), "Variance floor", "The least variance.")
    reg_covar: float = _declare_gaussian(0.0, Number(), "Added variance", "Added to each variance.")
    weights_init: Any = None
    precisions_init: Any = None
    verbose: int = 0
    verbose_interval: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(setting("verbose_interval"), self.verbose_interval)

    @property
    def textbook(self) -> bool:
        """Whether this is plain EM, with no search or prior, so that redundant columns stay in."""
        return not self.search and self.prior_strength == 0
