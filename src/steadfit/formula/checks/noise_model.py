"""Findings about the parts of the noise: what was estimated, and where that is unreliable."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import counted, listed, number
from steadfit.formula.checks.context import CheckContext, Flag, flag_groups, flag_significant
from steadfit.formula.inference.noise_size import noise_sums, pearson_dispersion
from steadfit.formula.inference.noise_values import sizes_by_response
from steadfit.formula.noise.correlated import effective_dof
from steadfit.formula.noise.counts import CERTAIN, NARROW, Binomial, NegativeBinomial, Poisson
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import kinds_of

# Above this correlation, fewer degrees of freedom than this leave even the errors' size unknown.
_SLOW, _LEAST_DOF = 0.8, 1.2
_NARROW_LEVEL = 0.005  # The significance level at which counts are found to vary too little.
_NO_EXCESS = 1e-3  # The share by which a negative binomial's variance exceeds Poisson's, at most.
_HELD = 0.5  # Rows that hold a curve back have a leverage of 1 between them, and a tail has none.


def check_noise_model(context: CheckContext) -> Iterator[Flag]:
    """Yield what each part of the noise has to report."""
    loss = context.spec.loss
    if loss.is_chosen:
        yield from _chosen_kind(context)
    if loss.counts:
        yield from _overdispersion(context)
        yield from _underdispersion(context)
    if isinstance(loss.counts, Binomial):
        yield from _probability_limit(context)
        yield from _impossible_readings(context)
    if loss.censoring:
        yield from _censoring(context)
    if loss.correlation:
        yield from _drift(context)


def _chosen_kind(context: CheckContext) -> Iterator[Flag]:
    table, sigmas = context.fits.quality.nuisance, sizes_by_response(context.spec, context.fits)
    kinds = kinds_of(NoiseValues.of(table))

    def describe(group: int) -> Finding:
        values, sizes = NoiseValues.of(table[group]), []
        for name, (each, floor) in sigmas.items():
            sigma, share = number(each[group], 2), f"{number(100 * each[group], 2)}% of the curve"
            even_part = number(each[group] * floor[group], 2)
            size = {
                "even": f"a standard deviation of {sigma}",
                "proportional": share,
                "even plus proportional": f"{even_part} and {share}, in quadrature",
                "a power of the curve": f"{sigma} × curve^{values.power:g}",
                "heavy tails": f"Student's t of {values.tails:g} dof, with a scale of {sigma}",
            }[kinds[group]]
            sizes += [f"{size} for {name}" if len(sigmas) > 1 else size] * bool(each[group] >= 0)
        message = (
            f"The likeliest kind of noise is {kinds[group]}: {'; '.join(sizes) or 'of no size'}."
        )
        return note("noise_chosen", message)

    for kind in np.unique(kinds):
        yield from flag_groups(kinds == kind, describe)


def _overdispersion(context: CheckContext) -> Iterator[Flag]:
    dispersion = context.fits.uncertainty.variance

    def describe(group: int) -> Finding:
        message = (
            f"The rows scatter more than chance alone makes counts do: their variance is "
            f"{number(dispersion[group], 2)} times as large. So the errors are widened "
            f"{number(dispersion[group] ** 0.5, 2)}-fold. A formula that misses "
            "something has the same effect, so look at the residuals (" + REPORT + ")."
        )
        if isinstance(context.spec.loss.counts, Poisson):
            message += (
                " If large counts vary most, use " + setting("loss", "negative_binomial") + "."
            )
        return note("overdispersion", message)

    yield from flag_groups(dispersion > 1, describe)
    if isinstance(context.spec.loss.counts, NegativeBinomial):
        trial, values = context.residuals.trial, NoiseValues.of(context.fits.quality.nuisance)
        excess = values.inverse_theta * trial.batch.group_max(trial.fitted)
        message = "The counts scatter no more than Poisson ones, so θ is in effect infinite. The "
        advice = "fit is that of " + setting("loss", "poisson") + "."
        yield from flag_groups(excess < _NO_EXCESS, note("no_overdispersion", message + advice))


def _underdispersion(context: CheckContext) -> Iterator[Flag]:
    """Flag readings that vary too little to be counts, as a ratio of rounded measurements may."""
    quality, sums = context.fits.quality, noise_sums(context.spec, context.residuals)
    dispersion, p_values = pearson_dispersion(sums, quality.n_rows - quality.residual_dof)

    def describe(group: int) -> Finding:
        return note(
            "underdispersion",
            f"The rows scatter less than chance alone makes counts do: their variance is "
            f"{number(dispersion[group], 2)} times as large, so the errors may be too wide. If the "
            "readings are measurements, and not counts "
            "of independent events, use " + setting("loss", "squared") + ".",
        )

    yield from flag_significant(
        np.where(dispersion < NARROW, 1 - p_values, 1), _NARROW_LEVEL, describe
    )


def _probability_limit(context: CheckContext) -> Iterator[Flag]:
    """Flag a curve that is held back at 0 or 1, as against one that only tends to it."""
    trial, rows = context.residuals.trial, context.residuals.working.batch
    if not np.count_nonzero(at_limit := np.minimum(trial.fitted, 1 - trial.fitted) < CERTAIN):
        return
    root = rows.per_row(context.optimum.uncertainty.root)
    slopes = np.einsum("pn,npk->nk", rows.weighted(trial.derivatives[1:]), root)
    message = (
        "The curve is held back where it reaches a probability of 0 or 1, so some standard errors "
        "are too small. Rely on the profile intervals, or use a formula that stays between 0 and 1."
    )
    is_held = rows.group_sum(np.where(at_limit, (slopes**2).sum(axis=1), 0)) > _HELD
    yield from flag_groups(is_held, warning("probability_limit", message))


def _impossible_readings(context: CheckContext) -> Iterator[Flag]:
    """Flag readings such as deaths among controls, where the curve says that none can die."""
    batch, rows = context.residuals.problem.batch, np.flatnonzero(context.residuals.is_impossible)
    labels = rows if batch.labels is None else batch.labels[rows]
    message = (
        "cannot happen, as the curve is exactly 0 or 1 there, and the fit ignores that. Add a "
        "background rate, as in c + (1 - c)*(...) for a curve that starts at 0."
    )
    for group in np.unique(batch.row_groups[rows])[:, None]:
        own = labels[batch.row_groups[rows] == group]
        yield Flag(warning("impossible_reading", message), group, True, labels=own)


def _censoring(context: CheckContext) -> Iterator[Flag]:
    loss, batch = context.spec.loss, context.residuals.problem.batch
    censored = batch.group_sum(~loss.is_exact(batch))
    strictly = " A count's limit is strict: <5 means at most 4." if loss.counts else ""

    def describe(group: int) -> Finding:
        return note(
            "censored_readings",
            f"{censored[group]:,} of {counted(batch.sizes[group], 'reading')} give only a "
            f"limit, and were fitted as such.{strictly}",
        )

    yield from flag_groups(censored > 0, describe)
    message = (
        "No more readings are exact than there are parameters, so the limits alone hold the "
        "curve, and the errors are unknown. Add readings within range, or use "
    )
    informative = batch.group_sum(~loss.is_uninformative(batch))
    too_few = (informative <= len(context.spec.start)) & (not loss.is_pooled)
    # A formula may also part the failed units from the sound ones, and leave no spread.
    too_few |= np.isnan(context.fits.scale_covariance[:, -1:]).any(axis=1)
    yield from flag_groups(
        (censored > 0) & too_few, warning("mostly_censored", message + setting("fixed") + ".")
    )


def _drift(context: CheckContext) -> Iterator[Flag]:
    loss, batch = context.spec.loss, context.residuals.problem.batch
    assert loss.correlation
    correlation = NoiseValues.of(context.fits.quality.nuisance).correlation
    by_time, along = loss.correlation.lags(batch).by_time, loss.correlation.along
    columns = [along] if along else context.spec.curve.columns

    def describe(group: int) -> Finding:
        order = f"along {listed(columns)}" if by_time[group] else "in the table's order"
        return note(
            "correlated_noise",
            f"The noise of neighbouring rows {order} has a correlation of "
            f"{correlation[group]:.2f}, and the errors allow for it.",
            columns=columns if by_time[group] else (),
        )

    yield from flag_groups(by_time | True, describe)
    message = (
        "The noise drifts so slowly that the rows span only a few of its swings, so it cannot "
        "be told from the curve, and the errors are unreliable. Add what the formula lacks, or "
        "measure for longer."
    )
    n_rows = np.full(len(batch), batch.n_rows) if loss.is_pooled else batch.sizes
    dof = effective_dof(correlation, n_rows, len(context.spec.start))
    is_slow = (dof < _LEAST_DOF) & (correlation > _SLOW) & (context.fits.quality.rss > 0)
    yield from flag_groups(is_slow, warning("slow_drift", message))
