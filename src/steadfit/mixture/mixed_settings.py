"""`Mixture`'s arguments, checked against the table and gathered into one frozen value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice, check_count, check_number, seed_of
from steadfit.core.text import quoted
from steadfit.mixture.checked import is_auto
from steadfit.mixture.families.choice import FAMILIES
from steadfit.mixture.families.constrained_forms import MIXED_TYPE_FORMS

MAX_CLUSTERS = 200
MAX_MIXED_COLUMNS = 2000
#: In place of a family: the column only describes the clusters.
DESCRIBE = "describe"


@dataclass(frozen=True, eq=False)
class MixedSettings:
    #: None where the data is to decide.
    k: int | None
    max_clusters: int
    #: A number of rows or, below 1, a share of them.
    min_cluster_size: float
    #: The families that the user chose, by column.
    families: dict[str, str]
    select_columns: bool
    covariance_type: str
    max_iter: int
    seed: int
    n_jobs: int | None

    def least_rows(self, total: float) -> float:
        return self.min_cluster_size * (total if self.min_cluster_size < 1 else 1)

    def allows_tail(self, tail: float) -> bool:
        return ("student" if tail == math.inf else "gaussian") not in self.families.values()


def check_mixed_settings(params: Mapping[str, Any], head: pd.DataFrame) -> MixedSettings:
    """From `get_params()`, for a table with these columns."""
    k, requested = params["n_clusters"], params["families"] or {}
    if not is_auto(k):
        check_count("`n_clusters=`, unless 'auto',", k, most=MAX_CLUSTERS)
    check_count("`max_clusters=`", params["max_clusters"], most=MAX_CLUSTERS)
    check_count("`max_iter=`", params["max_iter"])
    check_number("`min_cluster_size=`", params["min_cluster_size"])
    check_choice(
        "`covariance_type=`", params["covariance_type"], ["auto", *MIXED_TYPE_FORMS, "factor"]
    )
    if not isinstance(requested, Mapping):
        raise SteadfitError("`families=` must be a dict from a column's name to its family.")
    families = {find_column(str(name), head, "`families=`"): own for name, own in requested.items()}
    for name, family in families.items():
        check_choice(f"The family of {quoted(name)}", family, [*FAMILIES, DESCRIBE])
    if {"gaussian", "student"} <= set(families.values()):
        raise SteadfitError(
            "The columns share their tails, so `families=` cannot have both 'gaussian' and "
            "'student'. Keep one of them."
        )
    if head.shape[1] > MAX_MIXED_COLUMNS:
        raise SteadfitError(
            f"This mixture takes at most {MAX_MIXED_COLUMNS:,} columns, not {head.shape[1]:,}. "
            "Choose fewer (`DataFrame.filter`)."
        )
    return MixedSettings(
        k=None if is_auto(k) else int(k),
        max_clusters=params["max_clusters"],
        min_cluster_size=params["min_cluster_size"],
        families=families,
        select_columns=bool(params["select_columns"]),
        covariance_type=params["covariance_type"],
        max_iter=params["max_iter"],
        seed=seed_of(params["random_state"]),
        n_jobs=params["n_jobs"],
    )
