"""The diagnostics of a fitted mixture, which become its notes and warnings."""

from collections.abc import Iterator

from steadfit.core.data.origin import reading_findings
from steadfit.core.findings import Finding
from steadfit.mixture.checks import clusters, table
from steadfit.mixture.fitting.fit import MixtureFit
from steadfit.mixture.fitting.gaussian import GaussianFit
from steadfit.mixture.fitting.mixed_type import MixedTypeFit


def diagnose(fit: MixtureFit) -> Iterator[Finding]:
    """Yield a mixture's notes and warnings: on its table, its clusters and its convergence."""
    yield from reading_findings(fit.intake.table.head, fit.columns)
    if isinstance(fit, GaussianFit):
        yield from table.check_left_out_columns(fit)
        yield from table.check_redundant_columns(fit)
        yield from table.check_rows(fit)
        yield from clusters.check_degenerate_components(fit)
        yield from clusters.check_overlap(fit)
    else:
        yield from table.check_set_aside_columns(fit)
        yield from table.check_rows(fit)
    yield from clusters.check_cluster_count(fit)
    if isinstance(fit, MixedTypeFit):
        yield from clusters.check_each_cluster(fit)
    yield from table.check_outliers(fit)
    yield from clusters.check_convergence(fit)
