"""The search itself: named laws, seeds, and then rounds in which the best forms have offspring.

Every step's results are taken in a fixed order, so that neither the number of threads nor their
speed changes the outcome, unless time runs out.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.discovery.catalogue import FittedLaw, NamedLaw, fit_law, named_laws
from steadfit.formula.discovery.expressions.fitting import FittedForm, fit_forms
from steadfit.formula.discovery.expressions.forms import (
    FREE_CHARGE,
    WAVES,
    Free,
    Term,
    Terms,
    columns_in,
    key_of,
    size_of,
    sums_in,
)
from steadfit.formula.discovery.expressions.growing import Growth
from steadfit.formula.discovery.expressions.library import Library
from steadfit.formula.discovery.expressions.pruning import cut, tidied
from steadfit.formula.discovery.expressions.recognising import recognised
from steadfit.formula.discovery.expressions.seeds import TRANSFORMS, envelope, sums_for
from steadfit.formula.discovery.expressions.variables import Variables
from steadfit.formula.discovery.expressions.varying import varied
from steadfit.formula.discovery.expressions.writing import form_of
from steadfit.formula.discovery.scoring import Smoother, Target

_MOST_PARAMETERS, _LONGEST_SEED, _LAWS_AS_SEEDS = 30, 6, 6
_LEADERS = 2  # The best forms that have offspring in each round, beside the best of each size.
_TIDIED = (6, 3, 2)  # The most hopeful forms of each size that are tidied, in successive passes.
_ROUND_EXPONENT = 1.5  # What a free exponent is hoped to cost, once it has been rounded.
_MARGIN = 8.0  # A form that can come this near to the best is still worth trying.
_REPEAT = 0.1  # For each row: the handicap of a parent for each earlier one with its functions.
_PATTERN = 0.9  # If a flexible model leaves less of the misses than this, they are not noise.
# The search may idle for one round for each so much of the best formula's charge above the least.
_CHARGE_A_ROUND, _LEAST_CHARGE = 4.0, 22.0
_KEPT_ON_REWEIGHTING, _MOST_REWEIGHTINGS = 12, 8
# What plain floats raise where a form's values have run off. Such a form has no more offspring.
_NOT_FINITE = (ArithmeticError, ValueError)


class FormulaSearch:
    def __init__(
        self, x: Array, target: Target, threads: Threads, seed: int, seconds: float
    ) -> None:
        self.x, self.target, self.threads, self.seed = x, target, threads, seed
        self.variables = Variables(x)
        self.library, self.smoother = Library(self.variables), Smoother(x)
        self.forms: dict[Any, FittedForm] = {}
        self.laws: dict[tuple[NamedLaw, int], FittedLaw | None] = {}
        self.n_tried, self.was_cut_short = 0, False
        self._tried: set[Any] = set()
        self._parents: set[Any] = set()
        self._kinds: Counter[Any] = Counter()
        self._longest_seed = self._reweightings = 0
        # The first fit may have to compile the solver, and the clock starts after it.
        self._deadline = math.inf
        self.attempt([(Term(1.0, self.variables.none),)])
        self._deadline = time.monotonic() + seconds

    def run(self) -> None:
        if self.target.is_exact(self.best.cost):
            return
        self._start()
        idle = 0
        while not self._is_late():
            before = self.best.score
            self._reweight()
            self._try_laws()
            self._try_sums()
            parents = self._choose_parents()
            offspring = self.threads.map(partial(self._offspring, self._reach()), parents)
            self._improve(terms for forms in offspring for terms in forms)
            idle = 0 if self.best.score < before - 1 else idle + 1
            patience = (self.best.charge - _LEAST_CHARGE) / _CHARGE_A_ROUND
            if not parents or idle > patience * (1 if self.share_left() > _PATTERN else 3):
                break

    @property
    def best(self) -> FittedForm | FittedLaw:
        fits: list[FittedForm | FittedLaw] = [*self.forms.values(), *self.fitted_laws]
        return min(fits, key=lambda fit: fit.score)

    @property
    def fitted_laws(self) -> list[FittedLaw]:
        return [fit for fit in self.laws.values() if fit]

    def values_of(self, fit: FittedForm | FittedLaw) -> Array:
        return fit.values if isinstance(fit, FittedLaw) else self.variables.value(fit.terms)

    def form_of(self, fit: FittedLaw) -> Terms:
        values = dict(zip(fit.law.meanings, fit.params, strict=True))
        return form_of(fit.law.curve.expression, values, self.variables, fit.position)

    def share_left(self) -> float:
        """The share of the best formula's squared misses that a flexible model cannot predict."""
        best, target = self.best, self.target
        misses = target.weight * (target.y - self.values_of(best))
        return 1.0 if target.is_exact(best.cost) else self.smoother.share_left(misses)

    def fitted(self, forms: Iterable[Terms]) -> list[FittedForm]:
        """Fit these whatever the time, and keep none."""
        spelt = [terms for terms in map(self.variables.standard, forms) if terms]
        return fit_forms(spelt, self.variables, self.target, self.threads, lambda: False)

    def attempt(self, forms: Iterable[Terms]) -> list[FittedForm]:
        """Fit and keep those that have not been tried from about the same start."""
        fresh = []
        for terms in map(self.variables.standard, forms):
            if terms and (attempt := (key_of(terms), _neighbourhood(terms))) not in self._tried:
                self._tried.add(attempt)
                size = size_of(terms)
                if size.weights + size.exponents <= min(_MOST_PARAMETERS, len(self.target.y) - 2):
                    fresh.append(terms)
        fits = fit_forms(fresh, self.variables, self.target, self.threads, self._is_late)
        for fit in fits:
            key = key_of(fit.terms)
            self._tried.add((key, _neighbourhood(fit.terms)))
            self.n_tried += key not in self.forms
            if key not in self.forms or fit.score < self.forms[key].score:
                self.forms[key] = fit
        return fits

    def _is_late(self) -> bool:
        self.was_cut_short |= time.monotonic() > self._deadline
        return self.was_cut_short

    def _start(self) -> None:
        """A power law, and waves under it: a curve that changes sign hides its power law."""
        variables, y = self.variables, self.target.y
        outline = envelope(variables, y)
        self._improve([(outline,), *sums_for(1.0, self.library, self.target, 1)])
        if y.min() < 0 < y.max() and any(variables.positive):
            rounded = Term(outline.weight, tuple(float(round(p)) for p in outline.powers))
            for term in outline, rounded:
                level = Target(y, 1 / variables.term_value(term))
                self._improve(Growth((term,), self.library, level).forms(waves=True))

    def _improve(self, forms: Iterable[Terms]) -> None:
        """Fit these, and then simpler forms of the most hopeful among them."""
        fits = self.attempt(forms)
        for count in _TIDIED:
            fits = [fit for group in _by_size(fits, self._hope) for fit in group[:count]]
            fits = self.attempt(terms for fit in fits for terms in tidied(fit, self.target))

    def _hope(self, fit: FittedForm) -> float:
        saving = self.target.parameter_charge + FREE_CHARGE - _ROUND_EXPONENT
        return fit.score - fit.size.exponents * saving

    def _reach(self) -> float:
        """The largest charge that a formula can have and still come near the best."""
        room = -2 * len(self.target.y) * math.log(max(self.share_left(), 1e-300))
        return self.best.charge + room + _MARGIN

    def _reweight(self) -> None:
        """Follow the kind of noise that the best formula shows."""
        while self._reweightings < _MOST_REWEIGHTINGS:
            target = self.target.likeliest(self.values_of(self.best))
            if target is self.target or self._is_late():
                return
            groups = _by_size(self.forms.values(), lambda fit: fit.score)
            kept = [fit.terms for group in groups for fit in group[:_KEPT_ON_REWEIGHTING]]
            self.target, self._reweightings = target, self._reweightings + 1
            fits = self.fitted([(Term(1.0, self.variables.none),), *kept])
            self.forms = {key_of(fit.terms): fit for fit in fits}
            for law, position, params, *_ in self.fitted_laws:
                self.laws[law, position] = fit_law(law, self.x, position, target, self.seed, params)
            self._tried, self._parents, self._longest_seed = set(), set(), 0
            self._kinds.clear()

    def _try_laws(self) -> None:
        """Try the laws that are within reach, if only one column seems to matter."""
        used = _columns_of(self.best) if len(self.x) > 1 else {0}
        if len(used) != 1:
            return
        (position,) = used
        for count in sorted({len(law.meanings) for law in named_laws()}):
            reach = self._reach()
            laws = [
                law
                for law in named_laws()
                if len(law.meanings) == count
                and (law, position) not in self.laws
                and law.charge(self.target) < reach
            ]
            fits = [self._law(position, law) for law in laws]
            self.laws |= {(law, position): fit for law, fit in zip(laws, fits, strict=True)}
            self.n_tried += len(laws)
            leading = sorted(filter(None, fits), key=lambda fit: fit.score)[:_LAWS_AS_SEEDS]
            self._improve(map(self.form_of, leading))
            if laws:
                self._reweight()

    def _law(self, position: int, law: NamedLaw) -> FittedLaw | None:
        return None if self._is_late() else fit_law(law, self.x, position, self.target, self.seed)

    def _try_sums(self) -> None:
        affordable = int((self._reach() - _MARGIN) / (self.target.parameter_charge + 2))
        most = min(affordable, _LONGEST_SEED, len(self.target.y) - 2)
        if most > self._longest_seed:
            self._longest_seed = most
            found = self.threads.map(partial(self._sums, most), TRANSFORMS)
            self._improve(terms for forms in found for terms in forms)

    def _sums(self, most: int, power: float) -> list[Terms]:
        return [] if self._is_late() else sums_for(power, self.library, self.target, most)

    def _choose_parents(self) -> list[tuple[FittedForm, bool]]:
        """The leaders, and the best of each smaller size. Each says whether it is a leader."""
        handicap, reach = _REPEAT * len(self.target.y), self._reach()

        def rank(fit: FittedForm) -> float:
            return fit.score + handicap * self._kinds[_kind(fit)]

        def identity(fit: FittedForm) -> tuple[int, str]:
            """Forms that are equal by algebra have the same cost."""
            return fit.n_parameters, f"{fit.cost:.5e}"

        waiting = [
            fit
            for fit in self.forms.values()
            if fit.charge < reach and identity(fit) not in self._parents
        ]
        leaders = sorted(waiting, key=lambda fit: fit.score)[:_LEADERS]
        largest = min(self.forms.values(), key=lambda fit: fit.score).size.weights
        others = [g[0] for g in _by_size(waiting, rank) if g[0].size.weights <= largest]
        parents = []
        for number, fit in enumerate([*leaders, *others]):
            if identity(fit) not in self._parents:
                self._parents.add(identity(fit))
                parents.append((fit, number < len(leaders)))
                self._kinds[_kind(fit)] += 1
        return parents

    @np.errstate(all="ignore")
    def _offspring(self, reach: float, parent: tuple[FittedForm, bool]) -> list[Terms]:
        fit, is_leader = parent
        if self._is_late():
            return []
        forms = [*cut(fit.terms), *tidied(fit, self.target)]
        with suppress(*_NOT_FINITE):
            forms += varied(fit.terms, self.variables, fit.size.weights)
        can_grow = fit.charge + self._hope(fit) - fit.score + self.target.parameter_charge < reach
        if (is_leader or can_grow) and not self.target.is_exact(fit.cost):
            waves = is_leader or len(self._parents) < 24 or len(self.x) <= 2
            with suppress(*_NOT_FINITE):
                growth = Growth(fit.terms, self.library, self.target)
                forms += growth.forms(waves)
                for site in growth.screen.sums if is_leader else ():
                    forms += recognised(fit.terms, site, self.library)
        return forms


def _by_size(
    fits: Iterable[FittedForm], rank: Callable[[FittedForm], float]
) -> Iterator[Sequence[FittedForm]]:
    """The forms with each number of weights, best first."""
    groups = defaultdict(list)
    for fit in fits:
        groups[fit.size.weights].append(fit)
    return (sorted(groups[size], key=rank) for size in sorted(groups))


def _kind(fit: FittedForm) -> tuple[Any, ...]:
    """A form's sums and functions, without its monomials."""
    return tuple((function, len(terms)) for _, terms, function in sums_in(fit.terms))


def _neighbourhood(form: Terms) -> tuple[int, ...]:
    """The values that decide which minimum a fit will reach, coarsely."""
    found = []
    for _, terms, function in sums_in(form):
        for term in terms:
            found += [round(power) for power in term.powers if type(power) is Free]
            if function in WAVES:
                found.append(0 if term.is_constant else round(min(abs(term.weight), 1e9)))
            elif function is not None:
                found.append(term.weight > 0)
    return tuple(sorted(found))


def _columns_of(fit: FittedForm | FittedLaw) -> set[int]:
    return {fit.position} if isinstance(fit, FittedLaw) else columns_in(fit.terms)
