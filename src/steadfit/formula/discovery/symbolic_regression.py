"""Symbolic regression: an evolutionary search over formulas, seeded by laws and sparse sums.

Each generation selects parents among the fitted forms (trial formulas), then prunes, mutates and
extends them, and fits the offspring. Results are taken in a fixed order, so that neither the number
of threads nor their speed changes the outcome, unless time runs out.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.discovery.catalogue import FittedLaw, NamedLaw, fit_law, named_laws
from steadfit.formula.discovery.description_length import RidgeSmoother, Target
from steadfit.formula.discovery.expressions.fitting import FittedForm, Variables, fit_forms
from steadfit.formula.discovery.expressions.forms import (
    FREE_COMPLEXITY,
    WAVES,
    Free,
    Term,
    Terms,
    columns_in,
    form_key,
    form_size,
    walk_sums,
)
from steadfit.formula.discovery.expressions.forward_selection import ForwardSelection
from steadfit.formula.discovery.expressions.library import (
    TRANSFORMS,
    Library,
    power_law_envelope,
    sparse_regression,
)
from steadfit.formula.discovery.expressions.mutation import mutate
from steadfit.formula.discovery.expressions.printing import to_form
from steadfit.formula.discovery.expressions.pruning import prune, recognise_functions, simplify

_MOST_PARAMETERS, _LONGEST_SUM, _LAWS_AS_FORMS = 30, 6, 6
_N_ELITE = 2  # This many of the best forms have offspring, as well as the best of each size.
_N_SIMPLIFIED = (6, 3, 2)  # How many forms of each size are simplified, in successive passes.
_ROUND_EXPONENT = 1.5  # A free exponent is expected to have this complexity once it is rounded.
_MARGIN = 8.0  # A form that can come this near to the best is still worth trying.
_CROWDING = 0.1  # For diversity, each earlier parent of the same structure costs this per row.
_PATTERN = 0.9  # If a smoother leaves less than this share of the residuals, they are not noise.
# A complex best formula earns more patience: one more generation without progress for each
# `_PENALTY_PER_ROUND` by which its penalty exceeds `_LEAST_PENALTY`.
_PENALTY_PER_ROUND, _LEAST_PENALTY = 4.0, 22.0
_KEPT_ON_REWEIGHTING, _MOST_REWEIGHTINGS = 12, 8
# Plain floats raise these when a form's values overflow. Such a form has no more offspring.
_NOT_FINITE = (ArithmeticError, ValueError)

Fit = FittedForm | FittedLaw


class SymbolicRegression:
    """An evolutionary search for a formula in the columns `x` (columns, n).

    The population holds the best fit of each form and named law, scored by description length.
    """

    def __init__(
        self, x: Array, target: Target, threads: Threads, seed: int, seconds: float
    ) -> None:
        self.x, self.target, self.threads, self.seed = x, target, threads, seed
        self.variables = Variables(x)
        self._constant = (Term(1.0, self.variables.no_powers),)
        self.library, self.smoother = Library(self.variables), RidgeSmoother(x)
        self.forms: dict[Any, FittedForm] = {}
        self.laws: dict[tuple[NamedLaw, int], FittedLaw | None] = {}
        self.n_tried, self.timed_out = 0, False
        self._tried: set[Any] = set()
        self._parents: set[Any] = set()
        self._kinds: Counter[Any] = Counter()
        self._longest_sum = self._reweightings = 0
        # The first fit may have to compile the solver, and the clock starts after it.
        self._deadline = math.inf
        self.fit_new([self._constant])
        self._deadline = time.monotonic() + seconds

    def run(self) -> None:
        """Evolve the formulas by pruning, mutation and forward selection, up to the time limit.

        The stopping rule ends the search after several generations with no gain. It waits longer if
        the best formula is complicated, or if its residuals still show a pattern.
        """
        if self.target.is_exact(self.best.cost):
            return
        self._initialise()
        idle = 0
        while not self._out_of_time():
            before = self.best.score
            self._reweight()
            self._try_laws()
            self._try_sums()
            parents = self._select_parents()
            offspring = self.threads.map(partial(self._offspring, self._max_penalty()), parents)
            self._fit_and_simplify(chain(*offspring))
            idle = 0 if self.best.score < before - 1 else idle + 1
            patience = (self.best.penalty - _LEAST_PENALTY) / _PENALTY_PER_ROUND
            if not parents or idle > patience * (1 if self.unexplained_share() > _PATTERN else 3):
                break

    @property
    def best(self) -> Fit:
        fits: list[Fit] = [*self.forms.values(), *self.fitted_laws]
        return min(fits, key=lambda fit: fit.score)

    @property
    def fitted_laws(self) -> list[FittedLaw]:
        return [fit for fit in self.laws.values() if fit]

    def values_of(self, fit: Fit) -> Array:
        return fit.values if isinstance(fit, FittedLaw) else self.variables.value(fit.terms)

    def to_form(self, fit: FittedLaw) -> Terms:
        values = dict(zip(fit.law.meanings, fit.params, strict=True))
        return to_form(fit.law.curve.expression, values, self.variables, fit.position)

    def unexplained_share(self) -> float:
        """Return the share of the best formula's squared error that is noise to a smoother."""
        best, target = self.best, self.target
        residuals = target.weight * (target.y - self.values_of(best))
        return 1.0 if target.is_exact(best.cost) else self.smoother.unexplained_share(residuals)

    def fit_forms_now(self, forms: Iterable[Terms]) -> list[FittedForm]:
        """Fit these forms even if the time is up, and do not add them to the population."""
        canonical = [terms for terms in map(self.variables.canonicalise, forms) if terms]
        return fit_forms(canonical, self.variables, self.target, self.threads, lambda: False)

    def fit_new(self, forms: Iterable[Terms]) -> list[FittedForm]:
        """Fit forms and add them to the population, skipping any tried from a similar start."""
        fresh = []
        for terms in map(self.variables.canonicalise, forms):
            if terms and (start := (form_key(terms), _basin_key(terms))) not in self._tried:
                self._tried.add(start)
                if form_size(terms).n_parameters <= min(_MOST_PARAMETERS, len(self.target.y) - 2):
                    fresh.append(terms)
        fits = fit_forms(fresh, self.variables, self.target, self.threads, self._out_of_time)
        for fit in fits:
            key = form_key(fit.terms)
            self._tried.add((key, _basin_key(fit.terms)))
            self.n_tried += key not in self.forms
            if key not in self.forms or fit.score < self.forms[key].score:
                self.forms[key] = fit
        return fits

    def _out_of_time(self) -> bool:
        self.timed_out |= time.monotonic() > self._deadline
        return self.timed_out

    def _initialise(self) -> None:
        """Seed the population with a power law, monomials and, if y changes sign, sinusoids."""
        variables, y = self.variables, self.target.y
        envelope = power_law_envelope(variables, y)
        self._fit_and_simplify([(envelope,), *sparse_regression(1.0, self.library, self.target, 1)])
        if y.min() < 0 < y.max() and any(variables.positive):
            rounded = Term(envelope.weight, tuple(float(round(p)) for p in envelope.powers))
            for term in envelope, rounded:
                relative = Target(y, 1 / variables.term_value(term))
                selection = ForwardSelection((term,), self.library, relative)
                self._fit_and_simplify(selection.forms(waves=True))

    def _fit_and_simplify(self, forms: Iterable[Terms]) -> None:
        """Fit these forms, and then simplifications of the most promising among them."""
        fits = self.fit_new(forms)
        for count in _N_SIMPLIFIED:
            fits = _best_by_size(fits, self._rounded_score, count)
            fits = self.fit_new(terms for fit in fits for terms in simplify(fit, self.target))

    def _rounded_score(self, fit: FittedForm) -> float:
        saving = self.target.parameter_penalty + FREE_COMPLEXITY - _ROUND_EXPONENT
        return fit.score - fit.size.exponents * saving

    def _max_penalty(self) -> float:
        """Return the penalty above which no formula can rival the best, however well it fits."""
        room = -2 * len(self.target.y) * math.log(max(self.unexplained_share(), 1e-300))
        return self.best.penalty + room + _MARGIN

    def _reweight(self) -> None:
        """Choose the noise model from the best formula's residuals, and refit the best forms."""
        while self._reweightings < _MOST_REWEIGHTINGS:
            target = self.target.select_noise_model(self.values_of(self.best))
            if target is self.target or self._out_of_time():
                return
            kept = _best_by_size(self.forms.values(), lambda fit: fit.score, _KEPT_ON_REWEIGHTING)
            self.target, self._reweightings = target, self._reweightings + 1
            fits = self.fit_forms_now([self._constant, *(fit.terms for fit in kept)])
            self.forms = {form_key(fit.terms): fit for fit in fits}
            for law, position, params, *_ in self.fitted_laws:
                self.laws[law, position] = fit_law(law, self.x, position, target, self.seed, params)
            self._tried, self._parents, self._longest_sum = set(), set(), 0
            self._kinds.clear()

    def _try_laws(self) -> None:
        """Fit the named laws that could still win, if only one column seems to matter."""
        best = self.best
        used = {best.position} if isinstance(best, FittedLaw) else columns_in(best.terms)
        if len(self.x) > 1 and len(used) != 1:
            return
        position = min(used, default=0)
        for count in sorted({len(law.meanings) for law in named_laws()}):
            max_penalty = self._max_penalty()
            laws = [
                law
                for law in named_laws()
                if len(law.meanings) == count
                and (law, position) not in self.laws
                and law.penalty(self.target) < max_penalty
            ]
            fits = [self._fit_law(law, position) for law in laws]
            self.laws |= {(law, position): fit for law, fit in zip(laws, fits, strict=True)}
            self.n_tried += len(laws)
            leading = sorted(filter(None, fits), key=lambda fit: fit.score)[:_LAWS_AS_FORMS]
            self._fit_and_simplify(map(self.to_form, leading))
            if laws:
                self._reweight()

    def _fit_law(self, law: NamedLaw, position: int) -> FittedLaw | None:
        """Return a law's fit, or None if time is up, it fails, or its wave is not resolved."""
        if self._out_of_time():
            return None
        fit = fit_law(law, self.x, position, self.target, self.seed)
        return fit if fit and self.variables.resolves(self.to_form(fit)) else None

    def _try_sums(self) -> None:
        affordable = int((self._max_penalty() - _MARGIN) / (self.target.parameter_penalty + 2))
        most = min(affordable, _LONGEST_SUM, len(self.target.y) - 2)

        def regress(power: float) -> list[Terms]:
            late = self._out_of_time()
            return [] if late else sparse_regression(power, self.library, self.target, most)

        if most > self._longest_sum:
            self._longest_sum = most
            self._fit_and_simplify(chain(*self.threads.map(regress, TRANSFORMS)))

    def _select_parents(self) -> list[tuple[FittedForm, bool]]:
        """Return this generation's parents, each with whether it is among the elite.

        They are the best-scoring forms (the elite), and the best form of each size up to the size
        of the leader. No form is a parent twice under one noise model.
        """
        crowding, max_penalty = _CROWDING * len(self.target.y), self._max_penalty()

        def rank(fit: FittedForm) -> float:
            return fit.score + crowding * self._kinds[_kind(fit)]

        def identity(fit: FittedForm) -> tuple[int, str]:
            """Return a key that spots algebraically equal formulas by their size and cost."""
            return fit.n_parameters, f"{fit.cost:.5e}"

        waiting = [
            fit
            for fit in self.forms.values()
            if fit.penalty < max_penalty and identity(fit) not in self._parents
        ]
        elite = sorted(waiting, key=lambda fit: fit.score)[:_N_ELITE]
        largest = min(self.forms.values(), key=lambda fit: fit.score).size.weights
        others = [fit for fit in _best_by_size(waiting, rank, 1) if fit.size.weights <= largest]
        parents = []
        for number, fit in enumerate([*elite, *others]):
            if identity(fit) not in self._parents:
                self._parents.add(identity(fit))
                parents.append((fit, number < len(elite)))
                self._kinds[_kind(fit)] += 1
        return parents

    @np.errstate(all="ignore")
    def _offspring(self, max_penalty: float, parent: tuple[FittedForm, bool]) -> list[Terms]:
        fit, is_elite = parent
        if self._out_of_time():
            return []
        forms = [*prune(fit.terms), *simplify(fit, self.target)]
        with suppress(*_NOT_FINITE):
            forms += mutate(fit.terms, self.variables, fit.size.weights)
        least_penalty = fit.penalty + self._rounded_score(fit) - fit.score
        can_grow = least_penalty + self.target.parameter_penalty < max_penalty
        if (is_elite or can_grow) and not self.target.is_exact(fit.cost):
            waves = is_elite or len(self._parents) < 24 or len(self.x) <= 2
            with suppress(*_NOT_FINITE):
                selection = ForwardSelection(fit.terms, self.library, self.target)
                forms += selection.forms(waves)
                for site in selection.test.sums if is_elite else ():
                    forms += recognise_functions(fit.terms, site, self.library)
        return forms


def _best_by_size(
    fits: Iterable[FittedForm], rank: Callable[[FittedForm], float], count: int
) -> list[FittedForm]:
    """Return the `count` best forms with each number of weights, the smallest forms first."""
    groups = defaultdict(list)
    for fit in fits:
        groups[fit.size.weights].append(fit)
    return [fit for size in sorted(groups) for fit in sorted(groups[size], key=rank)[:count]]


def _kind(fit: FittedForm) -> tuple[Any, ...]:
    """Return a formula's outline: the function around each sum, and the sum's number of terms."""
    return tuple((function, len(terms)) for _, terms, function in walk_sums(fit.terms))


def _basin_key(form: Terms) -> tuple[int, ...]:
    """Return a key of rounded starting values, shared by fits likely to reach the same minimum."""
    found = []
    for _, terms, function in walk_sums(form):
        for term in terms:
            found += [round(power) for power in term.powers if type(power) is Free]
            if function in WAVES:
                found.append(0 if term.is_constant else round(min(abs(term.weight), 1e9)))
            elif function is not None:
                found.append(term.weight > 0)
    return tuple(sorted(found))
