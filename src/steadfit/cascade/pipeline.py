"""One fit from start to end: encode, choose the folds, train, and examine the result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dataset import Dataset, class_costs, independent_units, require_all
from steadfit.cascade.data.encoding import Encoding, NumberColumn, learn_encoding
from steadfit.cascade.data.folds import FORWARD_FOLDS
from steadfit.cascade.data.repeats import Repeats
from steadfit.cascade.data.subjects import with_subject
from steadfit.cascade.data.text_scores import learn_texts
from steadfit.cascade.data.ties import find_ties
from steadfit.cascade.data.years import with_seasons
from steadfit.cascade.evaluation.diagnosis import LEAST_SIGNAL, diagnose
from steadfit.cascade.evaluation.forecasts import REPLACED_FINDINGS, ForecastErrors
from steadfit.cascade.evaluation.horizon import (
    error_growth,
    horizon_record,
    is_forecast,
    with_drift,
    with_growth,
)
from steadfit.cascade.evaluation.out_of_fold import GroundTruth, OutOfFold
from steadfit.cascade.evaluation.summary import fit_record
from steadfit.cascade.evaluation.validation import (
    Scheme,
    case_record,
    choose_validation,
    headline,
    subject_with_traits,
    trait_notes,
)
from steadfit.cascade.forecasting.backtest import Rival
from steadfit.cascade.forecasting.blend import quantiles
from steadfit.cascade.forecasting.forecaster import train_forecaster
from steadfit.cascade.forecasting.future import Future
from steadfit.cascade.forecasting.series import SeriesLayout
from steadfit.cascade.nodes.base import Cascade, CascadeNode, CubeRoot
from steadfit.cascade.nodes.season import SeasonalNaive
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.objectives.classification import BinaryObjective, MulticlassObjective
from steadfit.cascade.objectives.regression import REGRESSION_OBJECTIVES
from steadfit.cascade.serving.background import profile_columns
from steadfit.cascade.serving.cases import Case, Gaps
from steadfit.cascade.serving.distillation import DistillationSet
from steadfit.cascade.serving.inspection import permutation_importance
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.serving.training_rows import HeldOutRows
from steadfit.cascade.settings import CascadeSettings, as_list
from steadfit.cascade.training.conformal import calibrate_conformal
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.dependence import calendar_years, find_repeats, known_subjects
from steadfit.cascade.training.efforts import PLANS
from steadfit.cascade.training.offsets import (
    Offsets,
    TimeAxis,
    base_offsets,
    find_time_axis,
    seasonal_naive,
    trend_offsets,
)
from steadfit.cascade.training.recipes import run_recipe, with_needed_traits
from steadfit.cascade.training.stacking import TrainedCascade
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.text import quoted

# Each step may use this share of the time that is left.
_PROBE_TIME, _RECIPE_TIME, _INTERVAL_TIME, _IMPORTANCE_TIME = 0.15, 0.85, 0.5, 0.6
_CASCADE_TIME = 0.6  # The rest is for a forecaster.
# These findings of a base are about its residuals, which the cascade then learns.
_PATTERNS = ("residual_pattern", "slight_pattern", "lack_of_fit", "uneven_noise", "outliers")


@dataclass(frozen=True)
class CascadeResult:
    """Holds a fitted cascade with its summary data, out-of-fold predictions and findings."""

    fit: FittedCascade
    #: What the summary says, as plain data.
    record: dict[str, Any]
    #: The prediction of each row of the table by a model that never saw it, or NaN.
    held_out: np.ndarray
    findings: list[Finding]
    distillation: DistillationSet
    held_out_rows: HeldOutRows
    repeats: Repeats | None


def train(data: Dataset, settings: CascadeSettings, resources: Resources) -> CascadeResult:
    """Train a cascade for each way in which rows are held out, and evaluate it on those rows."""
    encoding, schemes, findings = _plan(data, settings, resources.share(_PROBE_TIME))
    unseen = encoding.names_at(schemes[0].problem.unseen_traits)
    layout = SeriesLayout.of(data, encoding, unseen) if _may_forecast(data, settings) else None
    plan = settings
    if layout and {*encoding.names} <= {layout.time, *layout.keys}:
        # The cascade is then only for past times and new series, and so needs little effort.
        quick = replace(schemes[0].data, folds=data.folds[-FORWARD_FOLDS:])
        schemes = [schemes[0].refolded(schemes[0].rows, quick, "forward", encoding)]
        plan = replace(settings, effort="fast")
    share = _CASCADE_TIME if layout else 1.0
    oofs = [
        _train_case(scheme, schemes, encoding, plan, resources.share(share / (len(schemes) - done)))
        for done, scheme in enumerate(schemes)
    ]
    main, later = headline(schemes), next(filter(is_forecast, oofs), None)
    errors = layout and _train_forecaster(layout, oofs[0], resources)
    cases = []
    for scheme, own in zip(schemes, oofs, strict=True):
        problem, predicted = own.without_growth()
        growth = error_growth(own, problem.y) if own is later else None
        given = data.exposures, resources.share(_INTERVAL_TIME), growth
        intervals = calibrate_conformal(problem.unlinked(), predicted, *given)
        if later and (own is later or own is not oofs[0]):
            intervals = with_drift(intervals, own, later, oofs[0])
        parts = own.offsets.trend, own.trained.cascade, intervals
        cases.append(Case(scheme.column, scheme.above, *parts))
    plain, *others = cases

    # A short stretch of later dates cannot show what the date is worth, but all rows can.
    oof, whole = oofs[main], oofs[0 if oofs[main].data.time else main]
    X = whole.problem.X
    shuffles, ties = PLANS[settings.effort].shuffles, find_ties(X, oof.problem.y, encoding)
    importance = permutation_importance(whole, shuffles, resources.share(_IMPORTANCE_TIME), ties)
    said = {finding.code for finding in findings}  # The table's order may only repeat a date's.
    findings += [f for f in diagnose(oof, importance, settings, resources) if f.code not in said]
    if errors:
        findings = [f for f in findings if f.code not in REPLACED_FINDINGS] + [*errors.findings()]
    mended = _PATTERNS if oof.trained.cascade.layers else ()
    findings += [finding for finding in oof.offsets.findings if finding.code not in mended]

    model = oof.objective, oof.offsets.base, plain.trend, plain.cascade, plain.intervals
    fit = FittedCascade(encoding, *model, oof.truth.never_negative, data.exposure, cases=others)
    subjects = set(fit.case_columns) & set(encoding.categories)
    gaps = Gaps.of(whole, ties.reliance(importance), skipped=subjects)
    profiles = profile_columns(X, encoding, importance)
    record = fit_record(oof, importance, settings) | case_record(schemes, oofs, main)
    repeats = oof.problem.repeats
    record["traits"] = encoding.names_at(repeats.traits) if repeats and subjects else []
    record |= {"tied": list(ties.groups), "horizon": later and horizon_record(later)}
    held_out, forecasts = oof.in_table_order(), None
    if errors:
        fit, forecasts = replace(fit, forecaster=errors.trained.forecaster), errors.by_row()
        held_out[data.kept] = errors.floored(quantiles(forecasts))
        record |= errors.record()
        record["cases"][0] |= {key: record[key] for key in ("validation", "scores")}
    return CascadeResult(
        replace(fit, profiles=profiles, ties=ties, gaps=gaps),
        record,
        held_out,
        [*data.findings, *findings],
        DistillationSet.of(*oofs),
        HeldOutRows.of(oofs, main, forecasts),
        repeats,
    )


def _may_forecast(data: Dataset, settings: CascadeSettings) -> bool:
    """Return whether there is a time, and no setting that the cascade alone can honour."""
    own_ways = data.monotone, data.exposure, settings.has_own_folds, as_list(settings.nodes)
    plain = settings.recipe == "default" and settings.base is None and not any(own_ways)
    return bool(data.time and plain and not settings.classifies and np.ptp(data.y))


def _train_forecaster(
    layout: SeriesLayout, oof: OutOfFold, resources: Resources
) -> ForecastErrors | None:
    """Train the nodes that know the present. With other columns, the cascade joins their blend,
    unless it reads a series' traits, which a model's file must not hold."""
    rows, rival = layout.observations(oof.data.frame, oof.problem.X, oof.data.y), None
    if layout.others and not layout.traits:
        ends = [rows.steps[fold.train].max() for fold in oof.problem.folds]
        rival = Rival(np.array(ends), oof.by_fold())
    of_mean = oof.objective.name not in ("absolute", "relative")
    given = oof.problem.weights, rival, oof.problem.seed, resources, of_mean
    trained = train_forecaster(layout, rows, *given)
    return trained and ForecastErrors(trained, oof)


def require_future(data: Dataset, settings: CascadeSettings, horizon: int) -> None:
    """Refuse a forecast that will lack a column's future, before any time is spent on training."""
    encoding, problem, _ = _pose_problem(data, settings)
    if _may_forecast(data, settings) and (layout := SeriesLayout.of(data, encoding, ())):
        data = replace(data, keys=layout.keys)
    traits = encoding.names_at(find_repeats(data, encoding, problem, None).traits)
    if future := Future.of(data, encoding.names, ()):
        future.rows(horizon, None, {*future.unknown} - {*traits})


def headline_scheme(data: Dataset, settings: CascadeSettings, resources: Resources) -> Scheme:
    """Return the way of holding rows out whose score `train` would put first."""
    schemes = _plan(data, settings, resources)[1]
    return schemes[headline(schemes)]


def _plan(
    data: Dataset, settings: CascadeSettings, resources: Resources
) -> tuple[Encoding, list[Scheme], list[Finding]]:
    """Return the columns' encoding, the ways in which to hold rows out, and notes on both."""
    encoding, problem, findings = _pose_problem(data, settings)
    chosen = choose_validation(data, encoding, problem, settings, resources)
    if not chosen.subject:
        problem = replace(problem, repeats=find_repeats(data, encoding, problem, None))
        subject = subject_with_traits(data, encoding, problem, resources)
        chosen = replace(chosen, subject=subject, subjects_lead=False)
    if chosen.subject:
        data = replace(data, categorical=[*data.categorical, chosen.subject])
        encoding, problem, findings = _pose_problem(data, settings, chosen.subject)
        problem = replace(problem, repeats=find_repeats(data, encoding, problem, chosen.subject))
    problem = with_needed_traits(problem, settings, data.times, resources)
    # Notes on the subjects' labels would advise merging them, or leaving them out.
    findings = [one for one in findings if one.columns != (chosen.subject,)]
    schemes = chosen.schemes(data, encoding, problem, settings)
    return encoding, schemes, [*findings, *chosen.findings, *trait_notes(encoding, problem)]


def _train_case(
    scheme: Scheme,
    schemes: list[Scheme],
    encoding: Encoding,
    settings: CascadeSettings,
    resources: Resources,
) -> OutOfFold:
    """Take off a base or a trend, and train a cascade on the folds of one of the `schemes`."""
    data, problem, first = scheme.data, scheme.problem, scheme is schemes[0]
    later = next((other.data.time for other in schemes if other.data.time), None)
    axis = None if first and later != data.time else find_time_axis(encoding, later)
    offsets = _fit_offsets(problem, schemes[0].problem, data, axis, settings, resources)
    problem = offsets.taken_from(problem)
    if problem.keeps_zero and not settings.classifies:
        targets = [problem.residual_target(k) for k in range(len(problem.scales) or 1)]
        problem = replace(problem, root=CubeRoot.if_skewed(np.concatenate(targets)))
    naive = None
    # The last season is made of training rows, so a model keeps it only if it is asked to forecast.
    if settings.time and data.times is not None and np.ptp(data.times) > 0 and data.classes is None:
        naive = seasonal_naive(problem, data.times, data.groups)
    seasonal = _seasonal_nodes(data, encoding, naive[0]) if naive else []
    trained = run_recipe(problem, settings, seasonal, first, resources.share(_RECIPE_TIME))
    if offsets.base and settings.recipe != "paper":
        trained = _drop_if_no_gain(problem, trained)

    never_negative = not (settings.allow_negative or settings.classifies or data.y.min() < 0)
    weights = None if data.weights is None else data.weights / data.weights.max()
    truth = GroundTruth(problem.objective, never_negative, data.y, weights, data.exposures)
    oof = OutOfFold(data, encoding, truth.take(problem.held_out), problem, offsets, trained, naive)
    return with_growth(oof) if is_forecast(oof) else oof


def _pose_problem(
    data: Dataset, settings: CascadeSettings, subject: str | None = None
) -> tuple[Encoding, LearningProblem, list[Finding]]:
    """Return the columns' encoding, the encoded rows with a standardised target, and any notes."""
    # The group is an input only with a time column, where the same series continue in new rows.
    unseen = [*(() if data.time else data.keys), data.exposure]
    inputs = data.frame.drop(columns=list(filter(None, unseen)))
    y = data.y
    weights = np.ones(len(y)) if data.weights is None else data.weights / data.weights.max()
    if (exposures := data.exposures) is not None:  # Learn the rate, weighted by its exposure.
        y, weights = y / exposures, weights * (exposures / exposures.max())
    categorical = [*data.categorical, *data.keys]
    encoding, findings = learn_encoding(inputs, y, categorical, data.time)
    encoding = with_seasons(with_subject(encoding, subject), inputs, calendar_years(data, encoding))
    objective = _objective_class(data, settings.loss).of(y, weights)
    if isinstance(objective, MulticlassObjective) and settings.costs is not None:
        objective = replace(objective, costs=class_costs(settings.costs, data))
    y = objective.standardise(y, exactly=settings.base is not None)  # A base may leave little.
    weights = weights / weights.mean()
    units = data.groups, known_subjects(data, subject)
    encoding, X, text_scores = learn_texts(encoding, inputs, y, weights, data.folds, *units)
    problem = LearningProblem(
        X,
        encoding.levels,
        y,
        weights,
        data.folds,
        settings.seed,
        objective=objective,
        directions=_monotone_directions(data, encoding),
        units=independent_units(data),
        text_scores=text_scores,
        subject=int(encoding.places[subject][0]) if subject in encoding.categories else None,
    )
    return encoding, problem, findings


def _objective_class(data: Dataset, loss: str) -> type[Objective]:
    if data.classes is not None:
        return BinaryObjective if len(data.classes) == 2 else MulticlassObjective
    words, allowed = REGRESSION_OBJECTIVES[loss].domain
    target = data.frame.iloc[:, :0].assign(**{data.target: data.y})[data.target]
    rule = "With " + setting("loss", loss) + f" the target is {words}"
    require_all(target, allowed(data.y), rule)
    return REGRESSION_OBJECTIVES[loss]


def _monotone_directions(data: Dataset, encoding: Encoding) -> np.ndarray | None:
    if not data.monotone:
        return None
    if data.classes is not None and len(data.classes) > 2:
        fault = f" needs two classes, but there are {len(data.classes)}."
        raise SteadfitError(setting("monotone") + fault, columns=[data.target])
    others = [c.name for c in encoding.columns if not isinstance(c, NumberColumn)]
    directions = np.zeros(len(encoding.levels), dtype=int)
    for name, way in data.monotone.items():
        if name in (*others, data.exposure):
            raise SteadfitError(
                setting("monotone") + f" is for columns of numbers alone, and {quoted(name)} has "
                "words or dates, or is the exposure.",
                columns=[name],
            )
        directions[encoding.places.get(name, [])] = way  # A column that was left out has no effect.
    return directions


def _fit_offsets(
    problem: LearningProblem,
    labelled: LearningProblem,
    data: Dataset,
    time_axis: TimeAxis | None,
    settings: CascadeSettings,
    resources: Resources,
) -> Offsets:
    """Return the predictions of the user's base, or of a trend, that the nodes start from."""
    if settings.base is not None:
        return base_offsets(settings.base, data, problem, resources.workers)
    if time_axis is None or settings.recipe == "paper" or settings.classifies:
        return Offsets()
    return trend_offsets(problem, labelled, time_axis, resources.share(_PROBE_TIME))


def _seasonal_nodes(data: Dataset, encoding: Encoding, period: int) -> list[CascadeNode]:
    if data.time in data.monotone or len(data.keys) > 1:
        return []
    first = {name: int(places[0]) for name, places in encoding.places.items()}
    series = first[data.group] if data.group in encoding.categories else None
    return [SeasonalNaive("last season", time=first[str(data.time)], series=series, period=period)]


def _drop_if_no_gain(problem: LearningProblem, trained: TrainedCascade) -> TrainedCascade:
    """Drop all layers, leaving the user's base model alone, unless they significantly beat it."""
    nothing = np.zeros_like(problem.remainder)
    gain = problem.gain(problem.errors(nothing), problem.errors(trained.predicted))
    if gain.is_significant(*LEAST_SIGNAL):
        return trained
    return TrainedCascade(
        Cascade([]),
        nothing,
        [replace(step, kept=False) for step in trained.steps],
        [replace(n, weight=0.0, status="no weight") if n.weight else n for n in trained.nodes],
        timed_out=trained.timed_out,
    )
