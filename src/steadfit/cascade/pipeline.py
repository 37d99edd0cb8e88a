"""One fit from start to end: encode, take off a base or trend, train, and examine the result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.dataset import Dataset, independent_units
from steadfit.cascade.data.encoding import Encoding, Standard, learn_encoding
from steadfit.cascade.evaluation.diagnosis import SIGNAL, diagnose
from steadfit.cascade.evaluation.forecasts import seasonal_naive
from steadfit.cascade.evaluation.held_out import Scorecard
from steadfit.cascade.evaluation.importance import column_importance
from steadfit.cascade.evaluation.summary import account_of
from steadfit.cascade.nodes.base import CascadeNode
from steadfit.cascade.nodes.ensemble import Cascade, Root
from steadfit.cascade.nodes.season import LastSeason
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.settings import PAPER_NODES, CascadeSettings
from steadfit.cascade.training.blending import gain
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.efforts import LINEAR, PLANS, input_nodes
from steadfit.cascade.training.input_layer import train_layers
from steadfit.cascade.training.intervals import learn_intervals
from steadfit.cascade.training.offsets import Offsets, base_offsets, clock_of, trend_offsets
from steadfit.cascade.training.paper_recipe import PaperRecipe, train_paper
from steadfit.cascade.training.records import Trained
from steadfit.core.compute.threads import Workers
from steadfit.core.findings import Finding
from steadfit.core.metrics import root_mean_square

# Shares of the time that is left.
_TREND_TIME, _RECIPE_TIME, _INTERVAL_TIME, _IMPORTANCE_TIME = 0.15, 0.85, 0.5, 0.6
# A cascade is not made to learn the rounding errors of a base that is exact.
_ROUNDING = 1e-20
# Steps in a standard deviation of the target. A change of units moves its last digits, which would
# break ties between splits differently. On this grid the trees come out the same.
_GRID = 2**12
_PATTERNS = ("residual_pattern", "slight_pattern", "lack_of_fit", "uneven_noise", "outliers")


@dataclass(frozen=True)
class CascadeResult:
    fit: FittedCascade
    #: What the summary says, as plain data.
    account: dict[str, Any]
    #: The prediction of each row of the table by a model that never saw it, or NaN.
    held_out: np.ndarray
    findings: list[Finding]


def train(
    data: Dataset, settings: CascadeSettings, workers: Workers, budget: Budget
) -> CascadeResult:
    # With a time as well, the groups are series that go on, and so worth telling apart.
    inputs = data.frame.drop(columns=data.group) if data.group and not data.time else data.frame
    categorical = [*data.categorical, *filter(None, [data.group])]
    encoding, findings = learn_encoding(inputs, data.y, categorical, data.time)
    weights = np.ones(len(data.y)) if data.weights is None else data.weights / data.weights.max()
    target = _target_standard(data.y, weights)
    X, y = encoding.matrix(inputs), target.apply(data.y)
    if settings.base is None:  # What a base leaves over may be finer than the grid.
        y = np.round(y * _GRID) / _GRID
    problem = LearningProblem(
        X, encoding.levels, y, weights / weights.mean(), data.folds, settings.seed
    )

    offsets = _offsets(problem, data, encoding, target, settings, workers, budget)
    root = None if offsets.values else Root.suited_to(y)
    problem = replace(problem, offsets=offsets.values, root=root)
    units = independent_units(data)
    naive = None
    if data.times is not None and np.ptp(data.times) > 0:
        naive = seasonal_naive(problem, data.times, data.groups)
    seasonal = _last_season(data, encoding, naive[0]) if naive else []
    trained = _run_recipe(problem, settings, seasonal, units, workers, budget.share(_RECIPE_TIME))
    if offsets.base and settings.recipe != "paper":
        trained = _only_if_it_helps(problem, trained, units)

    never_negative = not settings.allow_negative and bool(data.y.min() >= 0)
    card = Scorecard(
        data, encoding, target, never_negative, problem, offsets, trained, units, naive
    )
    intervals = learn_intervals(problem, card.predicted, workers, budget.share(_INTERVAL_TIME))
    importance = column_importance(
        problem,
        trained.by_fold,
        encoding.places,
        offsets.trend.column if offsets.trend else None,
        PLANS[settings.effort].shuffles,
        workers,
        budget.share(_IMPORTANCE_TIME),
    )
    findings += diagnose(card, importance, settings, workers, budget)
    fit = FittedCascade(
        encoding, target, offsets.base, offsets.trend, trained.cascade, intervals, never_negative
    )
    findings = [*data.findings, *findings, *_of_base(offsets, trained)]
    return CascadeResult(fit, account_of(card, importance, settings), card.by_given_row(), findings)


def _target_standard(y: np.ndarray, weights: np.ndarray) -> Standard:
    mean = float(y[0] + np.average(y - y[0], weights=weights))
    return Standard(mean, root_mean_square(y - mean, weights) or 1.0)


def _offsets(
    problem: LearningProblem,
    data: Dataset,
    encoding: Encoding,
    target: Standard,
    settings: CascadeSettings,
    workers: Workers,
    budget: Budget,
) -> Offsets:
    if settings.base is not None:
        return base_offsets(settings.base, data, target, settings.seed, workers)
    clock = clock_of(encoding, data.time)
    if clock is None or settings.recipe == "paper":
        return Offsets()
    return trend_offsets(problem, clock, target, workers, budget.share(_TREND_TIME))


def _last_season(data: Dataset, encoding: Encoding, period: int) -> list[CascadeNode]:
    first = {name: int(places[0]) for name, places in encoding.places.items()}
    series = first[data.group] if data.group in encoding.categories else None
    return [LastSeason("last season", time=first[str(data.time)], series=series, period=period)]


def _run_recipe(
    problem: LearningProblem,
    settings: CascadeSettings,
    seasonal: list[CascadeNode],
    units: np.ndarray,
    workers: Workers,
    budget: Budget,
) -> Trained:
    nothing = np.zeros(len(problem.held_out))
    if problem.X.shape[1] == 0 or problem.loss(nothing) < _ROUNDING:
        return Trained(Cascade([]), nothing)
    if settings.recipe == "paper":
        recipe = PaperRecipe(
            "paper",
            n_nodes=settings.n_nodes or PAPER_NODES,
            subspace=settings.subspace,
            epsilon=settings.epsilon,
            max_layers=settings.max_layers,
            workers=workers,
        )
        if trained := train_paper(problem, recipe, budget):
            return trained
    if settings.recipe != "default":  # A line is also what is left when the paper's time runs out.
        trained = train_layers(problem, [LINEAR], [], 0, units, workers, Budget())
        return replace(trained, hurried=settings.recipe == "paper")
    plan = PLANS[settings.effort]
    linear, *others = input_nodes(plan, problem.X.shape, settings)
    nodes = [linear, *seasonal, *others]
    return train_layers(problem, nodes, plan.hidden, settings.max_layers, units, workers, budget)


def _only_if_it_helps(problem: LearningProblem, trained: Trained, units: np.ndarray) -> Trained:
    """Where the base is the whole truth, anything added to it is noise."""
    left, weights = problem.remainder, problem.weights[problem.held_out]
    if gain(left, left - trained.predicted, weights, units).is_real(*SIGNAL):
        return trained
    return Trained(
        Cascade([]),
        np.zeros_like(left),
        [replace(step, kept=False) for step in trained.steps],
        [replace(n, weight=0.0, status="no weight") if n.weight else n for n in trained.nodes],
        hurried=trained.hurried,
    )


def _of_base(offsets: Offsets, trained: Trained) -> list[Finding]:
    """The base's findings, less those of a pattern in its errors that the cascade has learned."""
    mended = _PATTERNS if trained.cascade.layers else ()
    return [finding for finding in offsets.findings if finding.code not in mended]
