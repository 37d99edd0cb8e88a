"""Chooses the recipe and the nodes that one of a fit's cascades is trained with."""

from dataclasses import replace

import numpy as np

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


def traits_beat_labels(
    problem: LearningProblem, times: np.ndarray | None, resources: Resources
) -> bool:
    """Return whether quick nodes predict known subjects clearly better from their traits.

    A label cannot stand in for a trait that sometimes changes, nor, if its rows are few, for one
    that alters the effects of other columns.
    """
    if problem.subject is None or not ((repeats := problem.repeats) and repeats.traits):
        return False
    rows = rows_of_some_subjects(repeats.subjects, problem.seed)
    # Without a time, each fold learns from as many of a subject's rows as those of the fit do.
    folds = make_folds(len(rows), times=None if times is None else times[rows], seed=problem.seed)
    pilot = problem.part(rows, folds[-_PILOT_FOLDS:])
    pilot = replace(pilot, subject=problem.subject, repeats=repeats.take(rows))
    pilot = replace(pilot, directions=problem.directions)
    codes, errors = pilot.X[:, problem.subject], []
    is_known = codes[pilot.held_out] < pilot.levels[problem.subject] - 2
    for trial in (pilot.for_nodes(), replace(pilot, by_traits=True).for_nodes()):
        if not (tried := cross_validate(trial, [PROBE, *_mixed_models(trial)], resources)):
            return False
        errors.append(is_known * trial.errors(stack_nodes(trial, tried, trial.fold_constants)[2]))
    return pilot.gain(*errors).is_significant(*_TRAITS_GAIN)


def _kernel_helps(problem: LearningProblem, resources: Resources) -> bool:
    """Return whether a small kernel node clearly beats both trees and a line on two folds."""
    pilot = replace(problem, folds=problem.folds[:2], units=None)
    tried = cross_validate(pilot, [LINEAR, PROBE, _PILOT_KERNEL], resources.share(_PILOT_TIME))
    losses = {own.node.name: pilot.loss(own.predicted) for own in tried}
    return losses.pop(_PILOT_KERNEL.name, np.inf) < _KERNEL_GAIN * min(losses.values(), default=0)
