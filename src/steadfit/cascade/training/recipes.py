"""Chooses the recipe and the nodes that one of a fit's cascades is trained with."""

from dataclasses import replace

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.nodes.base import Cascade, CascadeNode
from steadfit.cascade.nodes.kernel import KernelRidge
from steadfit.cascade.nodes.subject_curves import SubjectCurves
from steadfit.cascade.settings import CascadeSettings
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.cascade.training.default_recipe import train_layers
from steadfit.cascade.training.efforts import LINEAR, PLANS, NodePlan, input_nodes
from steadfit.cascade.training.offsets import PROBE
from steadfit.cascade.training.paper_recipe import PaperRecipe, train_paper
from steadfit.cascade.training.stacking import TrainedCascade

# A cascade is not made to learn the rounding errors of a base that is exact.
_ROUNDING = 1e-20
# The kernel takes most of the time, and gains by recalling near rows, which new subjects and later
# dates seldom have. They get the other fast nodes, unless a pilot cuts the loss to this share.
_KERNEL_GAIN = 0.85
_PILOT_KERNEL = KernelRidge("kernel", steps=20, most_rows=500)
_QUICK_PLAN = NodePlan([own for own in PLANS["fast"].nodes if not isinstance(own, KernelRidge)])
_SUBJECTS = SubjectCurves("subjects", cube_root=True)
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
    problem, nothing = problem.unlinked(), np.zeros_like(problem.remainder)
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
    if first and problem.subject is not None and not problem.shape and problem.directions is None:
        others.insert(0, replace(_SUBJECTS, subject=problem.subject, levels=list(problem.levels)))
    nodes, max_layers = [linear, *seasonal, *others], settings.max_layers or 0
    return train_layers(problem, nodes, plan.hidden, max_layers, resources)


def _kernel_helps(problem: LearningProblem, resources: Resources) -> bool:
    """Return whether a small kernel node clearly beats both trees and a line on two folds."""
    pilot = replace(problem, folds=problem.folds[:2], units=None)
    tried = cross_validate(pilot, [LINEAR, PROBE, _PILOT_KERNEL], resources.share(_PILOT_TIME))
    losses = {own.node.name: pilot.loss(own.predicted) for own in tried}
    return losses.pop(_PILOT_KERNEL.name, np.inf) < _KERNEL_GAIN * min(losses.values(), default=0)
