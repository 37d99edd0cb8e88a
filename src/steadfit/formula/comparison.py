"""Comparing fits of the same rows by their likelihoods, with a test of each nested pair."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, emit, warning
from steadfit.core.messages import setting
from steadfit.core.summary import Cell, Grid, Summary
from steadfit.core.text import listed, number
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.nested_tests import NestedTest, nested_test, wald_test
from steadfit.formula.model import FormulaModel
from steadfit.formula.nesting import restrictions
from steadfit.formula.noise.counts import Poisson
from steadfit.formula.result import FormulaFit
from steadfit.formula.summary.build import fit_title

_COLUMNS = {
    "model": "str", "n_parameters": "Int64", "loglik": float, "aic": float, "weight": float,
    "against": "Int64", "test": "str", "statistic": float, "df1": float, "df2": float,
    "p_value": float,
}  # fmt: skip
_SAME = 1e-9  # Sums over the same rows in another order differ by less than this share.
_CONVERGED = 0.01  # A larger fit whose deviance is higher by more than this has missed its best.


class _Scored(NamedTuple):
    fit: FormulaFit
    deviance: float
    aic: float

    @classmethod
    def of(cls, fit: FormulaFit) -> "_Scored":
        quality = fit.fits.quality
        criteria = fit.totals() if isinstance(fit, GroupedFit) else quality.criteria(fit.spec)
        population = fit.population if isinstance(fit, GroupedFit) else None
        deviance = population.deviance if population else quality.deviance[fit.fits.fitted].sum()
        return cls(fit, float(deviance), criteria["aic"])

    @property
    def n_parameters(self) -> float:
        return float(np.rint((self.aic - self.deviance) / 2))


def compare_fits(*fits: FormulaModel) -> pd.DataFrame:
    """Compare fitted formulas by their likelihoods, and test those that are nested.

    Each fit is tested against the nearest earlier one that is a special case of it, or of which it
    is one. Least squares gets the F-test, a robust loss Wald's F-test, and any other fit the
    likelihood-ratio test.

    Parameters
    ----------
    *fits : FormulaRegressor or GroupFits
        Two or more fits of the same readings, which may have been saved.

    Returns
    -------
    DataFrame
        A row a fit: its `model`, `n_parameters` with those of the noise, `loglik`, `aic` and Akaike
        `weight`. Then the row that it is tested `against`, the `test`, its `statistic`, `df1`,
        `df2` and `p_value`. Where there is no p-value, `test` says why.
    """
    summary = summarise_fits(fits)
    emit(summary.findings)
    return pd.DataFrame(summary["fits"]).astype(_COLUMNS)


def summarise_fits(models: Sequence[Any]) -> Summary:
    """Return the comparison that `compare_fits` describes, as data and as a table to print."""
    if len(models) < 2 or not all(isinstance(model, FormulaModel) for model in models):
        raise SteadfitError(
            "Give two or more fitted formulas, as in compare_fits(smaller, larger)."
        )
    fits = [_Scored.of(model.fitted) for model in models]
    for place, one in enumerate(fits, 1):
        _require_comparable(fits[0].fit, one.fit, place)
    aic = np.array([one.aic for one in fits])
    weights = np.where(np.isnan(aic), np.nan, special.softmax(np.nan_to_num(-aic / 2, nan=-np.inf)))
    records, rows = [], list[list[Cell]]()
    for at, (one, weight) in enumerate(zip(fits, weights.tolist(), strict=True)):
        tried = [(other, _test(fits[other], one)) for other in reversed(range(at))] or [(0, "")]
        against, test = min(tried, key=lambda pair: isinstance(pair[1], str))
        values = test if isinstance(test, NestedTest) else (test, *[np.nan] * 4)
        scores = _label(one.fit), one.n_parameters, -one.deviance / 2, one.aic, weight
        cells = *scores, None if isinstance(test, str) else against, *values
        records.append(dict(zip(_COLUMNS, cells, strict=True)))
        verdict = test if isinstance(test, str) else f"against {against + 1}: {test.text()}"
        figures: list[Cell] = [
            f"{-one.deviance / 2:,.2f}",
            f"{one.aic:,.1f}",
            number(weight, 3),
            verdict,
        ]
        rows.append([at + 1, *figures])
    names = Grid("Fits", ["", "model"], [[at, _label(one.fit)] for at, one in enumerate(fits, 1)])
    grid = Grid("Likelihoods", ["", "log-likelihood", "AIC", "weight", "test"], rows)
    best = int(np.nan_to_num(weights).argmax())
    answer = f"Fit {best + 1} has the lowest AIC, and a weight of {number(weights[best], 3)}."
    data = {"model": "fit_comparison", "fits": records}
    return Summary("Fits of the same rows", _noise_findings(fits), data, [names, grid], answer)


def _label(fit: FormulaFit) -> str:
    """Return a fit's formula, with the settings by which two fits of one formula usually differ."""
    spec, named = fit.spec, {"fixed": list(fit.spec.fixed)}
    named |= {"loss": [spec.loss.name] * (spec.loss.name != "squared")}
    if isinstance(fit, GroupedFit):
        named |= {"by": fit.keys.by, "shared": fit.shared_names, "random": list(fit.between)}
    parts = [f"{word} {listed(names, quote=False)}" for word, names in named.items() if names]
    return "; ".join([fit_title(spec), *parts, *(spec.settings.constraints or ())])


def _require_comparable(first: FormulaFit, other: FormulaFit, place: int) -> None:
    """Refuse a fit whose likelihood is not that of the same readings as the first one's."""
    fits = first, other
    counts = [int(one.fits.quality.n_rows[one.fits.fitted].sum()) for one in fits]
    sums = [one.fits.quality.checksum[one.fits.fitted].sum() for one in fits]
    if np.isnan(sums[1]):
        raise SteadfitError(f"Fit {place} was saved with too little to compare. Fit it again.")
    if bool(first.spec.loss.counts) != bool(other.spec.loss.counts):
        raise SteadfitError(
            f"Of fits 1 and {place}, one takes the readings for counts and the other for "
            "measurements, so their likelihoods do not compare. Give both one "
            + setting("loss")
            + "."
        )
    if counts[0] != counts[1] or not np.isclose(sums[0], sums[1], _SAME, 0):
        how = f"{counts[0]:,} and {counts[1]:,}" if counts[0] != counts[1] else "different"
        raise SteadfitError(
            f"Fits 1 and {place} are of {how} readings, so their likelihoods do not compare. Fit "
            "both to the same rows, and write any transform in the formula, as in log(y) = ..."
        )


def _test(first: _Scored, second: _Scored) -> NestedTest | str:
    """Return the test of two fits in either order, or why there is none."""
    smaller, larger = sorted([first, second], key=lambda one: one.n_parameters)
    small, large, df = smaller.fit, larger.fit, larger.n_parameters - smaller.n_parameters
    if np.isnan(df):
        return "no likelihood"
    loss, other = large.spec.loss, small.spec.loss
    adds_drift = bool(loss.correlation and not other.correlation)
    if (
        _noise_model(small) != _noise_model(large, adds_drift)
        or small.spec.priors
        or large.spec.priors
    ):
        return "different noise or priors"
    if loss.is_plain or loss.is_known:  # Groups that each have their own noise are pooled.
        dofs = [np.nansum(one.fits.quality.residual_dof) for one in (small, large)]
        df = df if adds_drift or _is_population(large) else round(dofs[0] - dofs[1])
    added = _added_effects(small, large)
    if df <= 0 or added is None or (held := restrictions(small, large)) is None:
        return "not nested"
    if loss.is_robust and not _is_population(large):
        is_single = not (isinstance(large, GroupedFit) or adds_drift)
        return wald_test(large.fits, *held) if is_single else "none for this robust loss"
    if (rise := smaller.deviance - larger.deviance) < -_CONVERGED:
        return "the larger fit has missed its best"
    if added:  # A variance is tested at its bound of zero (Stram and Lee, 1994).
        test, fewer = NestedTest.of(rise, df), NestedTest.of(rise, df - 1).p if df > 1 else 0
        return test._replace(p=(test.p + fewer) / 2 if rise > _CONVERGED else 1.0)
    if adds_drift or _is_population(large):
        return NestedTest.of(rise, df)
    return nested_test(large.spec, small.fits, large.fits, held.contrasts, df)


def _is_population(fit: FormulaFit) -> bool:
    return isinstance(fit, GroupedFit) and fit.population is not None


def _noise_model(fit: FormulaFit, without_drift: bool = False) -> tuple[Any, ...]:
    """Return what two fits have alike if they take the noise alike."""
    spec, quality = fit.spec, fit.fits.quality
    loss = replace(spec.loss, correlation=None) if without_drift else spec.loss
    variance = np.nansum(quality.n_rows / quality.usual_weight**2) * (not spec.has_own_levels)
    parts = loss.name, loss.is_known, bool(loss.censoring), loss.correlation, loss.x_errors
    return *parts, f"{variance:.8g}"


def _added_effects(smaller: FormulaFit, larger: FormulaFit) -> int | None:
    """Return how many random effects the larger fit adds, or None if it lacks any."""
    small, large = (
        {*one.between, *(f"log({name})" for name in one.spec.curve.named(one.roles.logs))}
        if isinstance(one, GroupedFit)
        else set()
        for one in (smaller, larger)
    )
    if not (small or large):
        return 0
    if not (isinstance(larger, GroupedFit) and small <= large):
        return None
    if not isinstance(smaller, GroupedFit):
        return len(larger.between)
    is_alike = all((f"log({n})" in small) == (f"log({n})" in large) for n in smaller.between)
    is_alike &= not smaller.roles.own.any() and larger.is_correlated >= smaller.is_correlated
    is_alike &= not small or {*smaller.keys.by} == {*larger.keys.by}
    return len(larger.between) - len(smaller.between) if is_alike else None


def _noise_findings(fits: list[_Scored]) -> list[Finding]:
    """Return a warning if the best fit's likelihood takes the noise for simpler than it is."""
    best = min(fits, key=lambda one: np.nan_to_num(one.aic, nan=np.inf)).fit
    noise, counts = best.fits.noise, best.spec.loss.counts
    cause = "The p-values allow for the noise that was found, but the likelihoods and AIC do not. "
    cures = {
        setting("loss", "auto"): noise.power,
        setting("correlation", "ar1"): noise.share,
        setting("absolute_sigma", False): noise.excess,
    }
    if counts and (best.fits.uncertainty.variance > 1).any():
        if not isinstance(counts, Poisson):
            return [warning("plain_likelihood", cause + "Go by the p-values.")]
        cures = {setting("loss", "negative_binomial"): best.fits.uncertainty.variance}
    if not (found := [cure for cure, values in cures.items() if (values > 0).any()]):
        return []
    return [warning("plain_likelihood", cause + "For those, make each fit with " + found[0] + ".")]
