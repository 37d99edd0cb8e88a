"""A mixed model: a curve for all subjects, and each one's own departure from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.encoding import Standardiser
from steadfit.cascade.data.features import NodeRows, TargetEncoding, fit_target_encoding
from steadfit.cascade.nodes.base import CascadeNode, NodeFit, Predictor
from steadfit.cascade.nodes.linear import Ridge
from steadfit.core.data.disclosure import LEAST_COUNT

_POPULATION = Ridge("additive", n_knots=6)
# A cubic follows a growth curve. Beyond this many mean deviations it is flat, lest it run away.
_TERMS, _FAR = 4, 3.0
_EM_STEPS, _LEAST_VARIANCE = 30, 1e-8


@dataclass(frozen=True)
class RandomEffects:
    """Predicts the `population`'s value, plus each subject's polynomial in that value."""

    categories: TargetEncoding
    population: Predictor
    standard: Standardiser
    subject: int
    effects: np.ndarray  # (codes, terms)

    def predict(self, X: np.ndarray) -> np.ndarray:
        common = self.population.predict(self.categories.apply(X))
        own = self.effects[X[:, self.subject].astype(int)]
        return common + (_powers(self.standard.apply(common)) * own).sum(axis=1)


@dataclass(frozen=True)
class SubjectCurves(CascadeNode):
    """Fits an additive model of all subjects, and random effects to what it leaves over.

    `levels` is each feature's number of codes. The feature `subject` holds the subject's code, and
    the next one its place. Each of the `refits` in turn then replaces the additive model, and
    learns the targets less the last random effects (Hajjem, Bellavance and Larocque, 2014).
    """

    subject: int = 0
    levels: Sequence[int] = ()
    #: The most random effects of a subject. The first is its intercept.
    terms: int = _TERMS
    refits: Sequence[CascadeNode] = ()

    takes_codes = True

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        X, levels, own = train.X.copy(), np.array(self.levels), [self.subject, self.subject + 1]
        X[:, own], levels[own] = 0, 0
        categories, rows = fit_target_encoding(replace(train, X=X), levels, seed, indicators=True)
        codes, root = train.X[:, self.subject].astype(int), np.sqrt(train.weights)
        # A subject has fewer terms than rows, or they would give its targets away. The last two
        # codes pool the empty and the rare labels, and have none.
        counts = np.pad(np.bincount(codes, minlength=self.levels[self.subject])[:-2], (0, 2))
        terms = np.maximum(counts - LEAST_COUNT + 1, counts > 1).clip(max=self.terms)
        allowed = np.arange(_TERMS) < terms[:, None]
        for learner in (_POPULATION, *self.refits):
            population = learner.fit(rows, None, seed, budget).predictor
            common = population.predict(categories.apply(X))
            standard = Standardiser.of(common)
            basis = _powers(standard.apply(common)) * allowed[codes]
            effects = _blup(basis * root[:, None], (train.y - common) * root, codes, len(counts))
            rows = replace(rows, y=train.y - (basis * effects[codes]).sum(axis=1))
        return NodeFit(
            RandomEffects(categories, population, standard, self.subject, effects * allowed)
        )


def _powers(values: np.ndarray) -> np.ndarray:
    return np.vander(values.clip(-_FAR, _FAR), _TERMS, increasing=True)


def _blup(basis: np.ndarray, y: np.ndarray, codes: np.ndarray, n_codes: int) -> np.ndarray:
    """Return each code's coefficients of the `basis`, as best linear unbiased predictions.

    Their covariance and the noise's variance are found by EM (Laird and Ware, 1982).
    """
    grams, moments = np.zeros((n_codes, _TERMS, _TERMS)), np.zeros((n_codes, _TERMS))
    np.add.at(grams, codes, basis[:, :, None] * basis[:, None])
    np.add.at(moments, codes, basis * y[:, None])
    noise = float(np.mean(y**2)) + _LEAST_VARIANCE
    covariance = noise * np.eye(_TERMS)
    for _ in range(_EM_STEPS):
        posterior = np.linalg.inv(grams / noise + np.linalg.inv(covariance))
        effects = np.einsum("sij,sj->si", posterior, moments) / noise
        covariance = effects.T @ effects / n_codes + posterior.mean(axis=0)
        covariance += _LEAST_VARIANCE * np.eye(_TERMS)
        residuals = y - np.einsum("ni,ni->n", basis, effects[codes])
        noise = (residuals @ residuals + np.vdot(grams, posterior)) / len(y) + _LEAST_VARIANCE
    return effects
