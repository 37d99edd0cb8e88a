"""Chooses the recipe and the nodes that one of a fit's cascades is trained with."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.base import Cascade, CascadeNode
from steadfit.cascade.nodes.kernel import KernelRidge
from steadfit.cascade.nodes.subject_curves import SubjectCurves
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.settings import CascadeSettings
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.cascade.training.default_recipe import train_layers
from steadfit.cascade.training.dependence import rows_of_some_subjects
from steadfit.cascade.training.efforts import LINEAR, PLANS, NodePlan, input_nodes
from steadfit.cascade.training.offsets import PROBE
from steadfit.cascade.training.paper_recipe import PaperRecipe, train_paper
from steadfit.cascade.training.stacking import TrainedCascade, stack_nodes

# A cascade is not made to learn the rounding errors of a base that is exact.
_ROUNDING = 1e-20
# The kernel takes most of the time, and gains by recalling near rows, which new subjects and later
# dates seldom have. They get the other fast nodes, unless a pilot cuts the loss to this share.
_KERNEL_GAIN = 0.85
_PILOT_KERNEL = KernelRidge("kernel", steps=20, most_rows=500)
_QUICK_PLAN = NodePlan([own for own in PLANS["fast"].nodes if not isinstance(own, KernelRidge)])
_SUBJECTS = SubjectCurves("subjects", cube_root=True)
_MIXED_TREES = Booster(
    "trees", rate=0.15, leaves=12, leaf_rows=10, split_share=0.7, refit_rounds=70
)
# More nodes learn from a label than the pilot tries, so traits must cut its loss by this share, and
# by so many standard errors.
_TRAITS_GAIN = 0.2, 2.5
_PILOT_FOLDS = 3
# A column is no trait if the errors are this much larger in the few rows where it changes, and
# chance is this unlikely to explain that.
_LARGER, _LARGER_P = 2.0, 0.002
_PILOT_TIME = 0.15  # The share of the time that is left.


def run_recipe(
    problem: LearningProblem,
    settings: CascadeSettings,
    seasonal: list[CascadeNode],
    first: bool,
    resources: Resources,
) -> TrainedCascade:
    """Return the layers that the default, the published or the linear recipe trains.

    The `first` cascade of a fit is for rows like the table's, and any others take fewer nodes.
    """
    problem, nothing = problem.for_nodes(), np.zeros_like(problem.remainder)
    if (problem.X[0] == problem.X).all() or np.mean(problem.remainder**2) < _ROUNDING:
        return TrainedCascade(Cascade([], problem.shape), nothing)
    if settings.recipe == "paper":
        names = ("n_nodes", "subspace", "epsilon", "max_layers")
        given = {name: value for name in names if (value := getattr(settings, name)) is not None}
        recipe = PaperRecipe("paper", workers=resources.workers, **given)
        if trained := train_paper(problem, recipe, resources.budget):
            return trained
    if settings.recipe != "default":  # The paper's recipe falls back on this when out of time.
        trained = train_layers(problem, [LINEAR], [], 0, Resources(resources.workers))
        return replace(trained, timed_out=settings.recipe == "paper")
    plan = PLANS[settings.effort]
    if not (first or settings.effort == "best" or _kernel_helps(problem, resources)):
        plan = _QUICK_PLAN
    linear, *others = input_nodes(plan, problem, settings)
    if first or problem.by_traits:
        others = [*_mixed_models(problem), *others]
    nodes, max_layers = [linear, *seasonal, *others], settings.max_layers or 0
    return train_layers(problem, nodes, plan.hidden, max_layers, resources)


def _mixed_models(problem: LearningProblem) -> list[CascadeNode]:
    """Return the nodes that give each known subject random effects."""
    if problem.subject is None or problem.shape:
        return []
    curves = replace(_SUBJECTS, subject=problem.subject, levels=list(problem.levels))
    nodes: list[CascadeNode] = []
    if problem.by_traits:  # A polynomial would show the range that a subject's traits put it in.
        curves = replace(curves, terms=1)
        nodes.append(replace(curves, name="mixed trees", refits=[_MIXED_TREES] * 2))
    return nodes if problem.directions is not None else [curves, *nodes]


def with_needed_traits(
    problem: LearningProblem, settings: CascadeSettings, times: Any, resources: Resources
) -> LearningProblem:
    """Return the problem, changed if quick nodes show that known subjects need their traits.

    A label cannot stand in for a trait that sometimes changes, nor, if its rows are few, for one
    that alters the effects of other columns.
    """
    if problem.subject is None or not ((repeats := problem.repeats) and repeats.traits):
        return problem
    rows = rows_of_some_subjects(repeats.subjects, problem.seed)
    # Without a time, each fold learns from as many of a subject's rows as those of the fit do.
    folds = make_folds(len(rows), times=None if times is None else times[rows], seed=problem.seed)
    pilot = replace(problem.part(rows, folds[-_PILOT_FOLDS:]), directions=problem.directions)
    pilot = replace(pilot, subject=problem.subject, repeats=repeats.take(rows))
    is_known = pilot.X[pilot.held_out, problem.subject] < pilot.levels[problem.subject] - 2

    def errors(by_traits: bool) -> np.ndarray | None:
        trial = replace(pilot, by_traits=by_traits).for_nodes()
        if not (tried := cross_validate(trial, [PROBE, *_mixed_models(trial)], resources)):
            return None
        return is_known * trial.errors(stack_nodes(trial, tried, trial.fold_constants)[2])

    if (by_label := errors(False)) is None:
        return problem
    by_traits = errors(True) if settings.recipe == "default" else None
    if by_traits is not None and pilot.gain(by_label, by_traits).is_significant(*_TRAITS_GAIN):
        return replace(problem, by_traits=True)
    cells = pd.DataFrame(pilot.X[:, repeats.traits]).fillna(np.finfo(np.float32).max).astype(float)
    changed = (cells != cells.groupby(repeats.subjects[rows]).transform("median")).to_numpy()
    fixed, sizes = repeats.fixed.copy(), np.abs(by_label[is_known])
    fixed[repeats.traits] = [
        not _are_larger(sizes, own) for own in changed[pilot.held_out][is_known].T
    ]
    return replace(problem, repeats=replace(repeats, fixed=fixed))


def _are_larger(sizes: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether the errors of the masked `rows` are clearly larger than the others."""
    own, others = sizes[rows], sizes[~rows]
    if not (0 < len(own) < len(others) and np.median(own) > _LARGER * np.median(others)):
        return False
    return bool(stats.mannwhitneyu(own, others, method="asymptotic").pvalue < _LARGER_P)


def _kernel_helps(problem: LearningProblem, resources: Resources) -> bool:
    """Return whether a small kernel node clearly beats both trees and a line on two folds."""
    pilot = replace(problem, folds=problem.folds[:2], units=None)
    tried = cross_validate(pilot, [LINEAR, PROBE, _PILOT_KERNEL], resources.share(_PILOT_TIME))
    losses = {own.node.name: pilot.loss(own.predicted) for own in tried}
    return losses.pop(_PILOT_KERNEL.name, np.inf) < _KERNEL_GAIN * min(losses.values(), default=0)
