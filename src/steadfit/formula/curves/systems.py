"""The curve of a model that has several responses, or stages such as an ODE solver."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import (
    CompiledCurve,
    Curve,
    Surrogate,
    TapeCurve,
    free_linear_parameters,
    record_curve,
)
from steadfit.formula.curves.passes import Pass
from steadfit.formula.curves.stages.convolutions import Convolutions
from steadfit.formula.curves.stages.roots import Roots
from steadfit.formula.curves.stages.stage import Stage, chain_stages
from steadfit.formula.curves.stages.trajectories import Trajectories
from steadfit.formula.language.expression import ZERO, Node, evaluate, substitute
from steadfit.formula.language.processes import (
    Convolution,
    ImplicitRoot,
    OdeSystem,
    Process,
    select_response,
)
from steadfit.formula.language.symmetry import rate_differences

# On each of two continuation paths, the states move these shares of the way to their readings.
_NUDGING_GAINS = ((1.0, 0.2), (0.4, 0.1))
_SHORTEST_WINDOW, _ROWS_PER_PARAMETER = 1 / 16, 3
_ENOUGH_ROWS = 12  # A window that had to determine many parameters would span many cycles.
_STAGE_ROW_COST = 100  # Each output of a stage takes about so many times as long as a formula.
_STAGES: dict[type, Any] = {OdeSystem: Trajectories, ImplicitRoot: Roots, Convolution: Convolutions}


class SystemCurve(CompiledCurve):
    """A model with several responses, or with an ODE, implicit equation or convolution to solve.

    Each such *stage* is solved first, and the responses' formulas read its results as columns.
    """

    pointwise = False

    def __init__(
        self,
        rights: Sequence[Node],
        processes: Sequence[Process],
        proxy: Node | None,
        parameters: Sequence[str],
        columns: Sequence[str],
        bounds: Array,
        given: Collection[str] = (),
    ) -> None:
        self.rights, self._right, self._proxy = tuple(rights), select_response(rights), proxy
        stages = [_STAGES[type(one)](one, tuple(parameters), tuple(columns)) for one in processes]
        proxies = {
            node: stage.linearity_proxy for stage in stages for node in stage.process.outputs
        }
        linear = free_linear_parameters(substitute(self._right, proxies), given)
        super().__init__(parameters, columns, bounds, linear)
        self.given, self.n_responses = self.among(given), len(rights)
        self.row_cost = _STAGE_ROW_COST * len(proxies) or len(rights)
        self.search_rows = min((stage.search_rows for stage in stages), default=Curve.search_rows)
        self._set_stages(stages)

    def _set_stages(self, stages: Sequence[Stage[Any]]) -> None:
        self.stages = tuple(stages)
        self.accuracy = max((Curve.accuracy, *(stage.accuracy for stage in stages)))
        self.precision = max(TapeCurve.precision, self.accuracy / 100)

    def _with_trajectories(self, change: Callable[[Trajectories], Trajectories]) -> Self:
        """Return a copy of the curve, with a change to how any rate equations are integrated."""
        clone = copy(self)
        clone._set_stages([change(one) if one is self.trajectories else one for one in self.stages])
        return clone

    @property
    def trajectories(self) -> Trajectories | None:
        return next((stage for stage in self.stages if isinstance(stage, Trajectories)), None)

    @property
    def has_history(self) -> bool:
        return self.trajectories is not None

    @property
    def proxy(self) -> Node | None:
        if all(isinstance(stage, Convolutions) for stage in self.stages):
            return self._proxy or self._right
        return None

    @property
    def differences(self) -> list[Node]:
        stage = self.trajectories
        return rate_differences(stage.process, self._right) if stage else []

    def _pass(self, batch: Batch, by: tuple[str, ...], summed: bool) -> Pass:
        layouts = tuple(
            (stage.process.outputs, tuple(name for name in by if name in stage.used))
            for stage in self.stages
        )
        filled = [
            (stage.job(batch, own), np.empty((len(outputs) * (1 + len(own)), batch.n_rows)))
            for stage, (outputs, own) in zip(self.stages, layouts, strict=True)
        ]
        weighted = summed and batch.weight is not None
        tape = record_curve(
            self._right, self.parameters, self.columns, by, summed, weighted, layouts
        )
        others = [batch.y if one is None else one for one in (batch.weight, batch.responses)]
        hidden = [row for _, out in filled for row in out]
        return chain_stages(filled, tape.bind([*batch.x, batch.y, *others, *hidden], summed=summed))

    def loosen_tolerance(self) -> Self:
        """Return the curve with loose tolerances, and its nonlinear parameters on a log scale.

        Initial values and shifts stay on a linear scale, since they may be zero.
        """
        clone = self._with_trajectories(Trajectories.loosen_tolerance)
        sizes = set(self._right.parameters) if self.stages else set()
        for stage in self.stages:
            if isinstance(stage, Trajectories):
                sizes.update(*(rate.parameters for rate in stage.process.rates))
            elif isinstance(stage, Roots):
                sizes |= stage.used
        clone.log_scale = self.among(sizes) & ~self.linear & (self.proxy is None)
        return clone

    def tighten_tolerance(self) -> Self:
        return self._with_trajectories(Trajectories.tighten_tolerance) if self.has_history else self

    def continuation_paths(self, batch: Batch) -> list[list[Surrogate]]:
        """Return sequences of easier problems that lead a start past an ODE fit's local minima.

        They use multiple shooting or growing windows of time. An empty path means a direct fit.
        """
        if (stage := self.trajectories) is None:
            return [[]]
        windows = self.growing_windows(batch, stage.schedule.clock)
        outputs = stage.process.outputs
        measured = tuple(outputs.index(one) if one in outputs else -1 for one in self.rights)
        if max(measured) < 0:
            return [[], windows, windows[len(windows) // 2 :], windows]
        strong, weak = (
            [Surrogate(self.multiple_shooting(measured, gain), batch) for gain in gains]
            for gains in _NUDGING_GAINS
        )
        # The first surrogate is nearly linear, so it can also find a parameter's sign.
        strong[0].curve.log_scale = self.among(())
        return [[], strong, windows, weak]

    def multiple_shooting(self, measured: tuple[int, ...], gain: float) -> Self:
        """Return the curve with its trajectory restarted from the data at every row.

        After each reading, the state that it measures moves the share `gain` of the way to it. An
        error then grows only from one row to the next, so the cost has far fewer local minima than
        if one trajectory were shot from the initial time. `measured` has the position of each
        response's state, or −1 for a response that is not a state.
        """
        return self._with_trajectories(lambda stage: replace(stage, nudge=gain, nudged=measured))

    def growing_windows(self, batch: Batch, clock: int) -> list[Surrogate]:
        """Return the problem on ever more of its earliest rows, doubling their number each time.

        A trajectory has less time to stray in a short window, so the cost has fewer local minima.
        Each window's fit starts the next.
        """
        ranks, windows = np.empty(batch.n_rows), []
        ranks[batch.order_by(batch.x[clock])] = np.arange(batch.n_rows)
        ranks -= batch.per_row(batch.edges[:-1])
        fewest = min(_ROWS_PER_PARAMETER * len(self.parameters), _ENOUGH_ROWS)
        share = max(_SHORTEST_WINDOW, fewest / batch.sizes.max())
        while share < 0.75:
            is_early = ranks < np.maximum(share * batch.per_row(batch.sizes), fewest)
            windows.append(Surrogate(self, batch.select(is_early)))
            share *= 2
        return windows

    def explicit_surrogate(self, batch: Batch) -> Surrogate | None:
        """Return an implicit equation as a plain regression, or None for any other model.

        The readings are put in place of the unknown y, so that no root needs to be found.
        """
        if len(self.stages) != 1 or self.rights != self.stages[0].process.outputs:
            return None
        if not isinstance(root := self.stages[0].process, ImplicitRoot):
            return None
        known, fitted = sorted(root.nodes, key=lambda side: bool(side.parameters))
        known, fitted = (ZERO, fitted - known) if known.parameters else (known, fitted)
        columns, x = (*self.columns, root.outputs[0].name), np.vstack([batch.x, batch.y])
        y = evaluate(known, {}, dict(zip(columns, x, strict=True))) + np.zeros(batch.n_rows)
        box, given = np.c_[self.lower, self.upper], self.named(self.given)
        rows = Batch.of(x, np.nan_to_num(y, posinf=0, neginf=0), batch.weight, batch.edges)
        curve = TapeCurve(fitted, self.parameters, columns, box, given)
        return Surrogate(curve, replace(rows, starts=batch.starts))

    def fill_inputs(self, x: Array, groups: Array) -> Array:
        return self.trajectories.schedule.fill_inputs(x, groups) if self.trajectories else x

    def repeats_doses(self, batch: Batch) -> Array:
        stage = self.trajectories
        return stage.schedule.repeats_doses(batch) if stage else super().repeats_doses(batch)

    def has_several_roots(self, params: Array, batch: Batch) -> Array:
        roots = (stage for stage in self.stages if isinstance(stage, Roots))
        each = (stage.has_several_roots(params, batch) for stage in roots)
        return np.any([np.zeros(batch.n_rows, bool), *each], axis=0)

    def acts_pointwise(self, params: Array, batch: Batch) -> bool:
        return not any(isinstance(stage, Convolutions) for stage in self.stages)
