"""Which nodes each level of effort trains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from steadfit.cascade.nodes.base import CascadeNode
from steadfit.cascade.nodes.foreign import ForeignNode
from steadfit.cascade.nodes.kernel import KernelRidge
from steadfit.cascade.nodes.linear import Ridge
from steadfit.cascade.nodes.network import Network
from steadfit.cascade.nodes.trees import Booster, ExtraTrees
from steadfit.cascade.settings import CascadeSettings, as_list
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.core.data.columns import unused_name

# Larger tables bear larger trees and steps, which keeps the number of rounds from growing.
_LARGE_ROWS = 50_000
_LARGE_LEAVES, _LARGE_RATE, _LARGE_LEAF_ROWS = 2, 1.5, 20
# Half of the columns leaves a subspace node both useful and unlike the others.
_SUBSPACE = 0.5

LINEAR = Ridge("linear")
_ADDITIVE = Ridge("additive", cube_root=True, n_knots=6)
_SUBSPACE_NODE = Booster("subspace", rate=0.15, leaves=12, split_share=0.7, rounds=300)
_ON_KERNEL = Booster("residuals", rate=0.08, leaves=24, leaf_rows=15, split_share=0.4, rounds=500)
_HIDDEN = Booster("boosted trees", rate=0.1, leaves=12, leaf_rows=20, rounds=300, most_rows=100_000)


@dataclass(frozen=True)
class NodePlan:
    """Lists the base learners of one effort level: input `nodes` by priority, and `hidden` ones."""

    nodes: Sequence[CascadeNode]
    #: The kernel is boosted only for squared error and without constraints. These join elsewhere.
    for_other_losses: Sequence[CascadeNode] = ()
    hidden: Sequence[CascadeNode] = (_HIDDEN,)
    n_subspaces: int = 0
    #: How many predictions may be spent on measuring the columns' importance.
    shuffles: int = 5_000


PLANS = {
    "fast": NodePlan(
        nodes=[
            LINEAR,
            Booster("boosted trees", always_trained=True, rate=0.12, split_share=0.4, rounds=500),
            _ADDITIVE,
            ExtraTrees("extra trees", trees=8),
            # Trees are slow to find columns that matter only together. A small kernel node is not.
            KernelRidge("kernel", cube_root=True, steps=30, most_rows=2_000),
        ],
    ),
    "good": NodePlan(
        nodes=[
            LINEAR,
            Booster("boosted trees", always_trained=True, rate=0.1, split_share=0.4, rounds=500),
            KernelRidge("kernel", cube_root=True, booster=_ON_KERNEL),
            _ADDITIVE,
            ExtraTrees("extra trees", trees=12),
        ],
        for_other_losses=[
            Booster(
                "shallow trees",
                cube_root=True,
                rate=0.08,
                leaves=5,
                row_share=0.7,
                split_share=0.4,
                rounds=600,
            ),
        ],
    ),
    "best": NodePlan(
        nodes=[
            LINEAR,
            Booster("boosted trees", always_trained=True, rate=0.05, row_share=0.8),
            KernelRidge("kernel", cube_root=True, steps=160, region_rows=6_000, booster=_ON_KERNEL),
            _ADDITIVE,
            ExtraTrees("extra trees", trees=32),
            Network("network"),
            Booster("shallow trees", cube_root=True, rate=0.08, leaves=10, row_share=0.8),
            KernelRidge("plain kernel", steps=100, ranked=False, region_rows=6_000),
        ],
        hidden=[_HIDDEN, replace(_HIDDEN, name="random trees", leaves=31, random_splits=True)],
        n_subspaces=2,
        shuffles=20_000,
    ),
}


def input_nodes(
    plan: NodePlan, problem: LearningProblem, settings: CascadeSettings
) -> list[CascadeNode]:
    """Return the plan's nodes, then boosters on random subspaces, and then the user's nodes."""
    n_rows, n_columns = problem.X.shape
    share = _SUBSPACE if settings.subspace is None else min(settings.subspace / n_columns, 1.0)
    count = plan.n_subspaces if settings.n_nodes is None else settings.n_nodes
    subspaces = [
        replace(_SUBSPACE_NODE, name=f"subspace {k + 1}", subspace=share) for k in range(count)
    ]
    nodes = list(plan.nodes)
    if problem.objective.link or problem.directions is not None:
        nodes = [replace(n, booster=None) if isinstance(n, KernelRidge) else n for n in nodes]
        nodes += plan.for_other_losses
    nodes = [_scale_to_rows(node, n_rows) for node in (*nodes, *subspaces)]
    nodes = [node for node in nodes if node.supports_monotone or problem.directions is None]
    for regressor in as_list(settings.nodes):
        name = unused_name(type(regressor).__name__, [node.name for node in nodes])
        nodes.append(ForeignNode(name, regressor=regressor))
    return nodes


def _scale_to_rows(node: CascadeNode, n_rows: int) -> CascadeNode:
    if n_rows < _LARGE_ROWS or not isinstance(node, Booster):
        return node
    leaves, rate = _LARGE_LEAVES * node.leaves, _LARGE_RATE * node.rate
    return replace(node, leaves=leaves, rate=rate, leaf_rows=_LARGE_LEAF_ROWS)
