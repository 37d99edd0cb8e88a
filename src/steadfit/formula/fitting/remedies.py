"""The remedy for a pattern in the residuals: a small addition to the formula that removes it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import REPORT
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.checks.residual_patterns import PATTERN_CODES
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.fitting.batch import examine, minimise
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.statements import quote_name
from steadfit.formula.noise.choices import LOSSES
from steadfit.formula.problem.specify import specify
from steadfit.formula.search.multistart import SearchBudget, search
from steadfit.formula.search.samples import Samples, subsample
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.solvers.irls import nearest_minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

# These limits keep the whole attempt to about a tenth of a second.
_MOST_PARAMETERS, _MOST_COLUMNS, _MOST_TERMS, _MOST_CHECKED, _ROWS = 24, 3, 2, 2, 512
_QUICK_SEARCH = SearchBudget(starts=8, draws=16, steps=30, patience=0, doubt_patience=0)
_MIN_BIC_GAIN = 10.0  # The fall in the BIC that an addition must bring.
_ROWS_EACH = 3  # With fewer rows for each parameter, a term can follow the noisiest rows.
_TOKEN = re.compile(r"`(?:[^`]|``)+`|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\S")


class Extension(NamedTuple):
    """A formula with one more term. `what` names that term for the user."""

    bic: float
    what: str
    spec: Specification  # Its start is the fit of the longer formula.


def find_remedy(
    along: Sequence[str],
    spec: Specification,
    samples: Samples,
    params: Array,
    seed: int,
    *,
    refit: bool = False,
    seems_uneven: bool = False,
) -> Finding | None:
    """Return a warning with a longer formula that removes a pattern `along` some columns, or None.

    This is one step of forward selection by the BIC, on one group's rows and its `params` (1, p).
    Parameters from a joint fit need a `refit` to that group alone first, or the gain from merely
    freeing them would be credited to the new term. If the noise `seems_uneven`, the term must
    beat the likeliest such noise too.
    """
    if not _can_extend(spec) or spec.loss.is_life or spec.priors:  # Its trials are least squares.
        return None
    rows = subsample(samples.small, _ROWS, seed)
    problem = Residuals.at(LeastSquares(spec.curve, rows), spec.loss, params).working
    if problem.batch.ar_coefficient is not None:
        return None
    params = problem.solve(params).params if refit else params
    columns = sorted(spec.curve.columns, key=lambda name: name not in along)
    limit = _bic(problem.measure(params).cost[0], rows.n_rows, params.size) - _MIN_BIC_GAIN
    for additions in _linear_terms(spec, columns), _nonlinear_terms(spec, columns[0]):
        found = [_fit_extension(spec, *one, problem, params[0], seed) for one in additions]
        better = sorted((one for one in found if one and one.bic < limit), key=lambda one: one.bic)
        if better and seems_uneven:
            bar, most = limit - _gain_of_uneven_noise(problem, params), rows.n_rows / _ROWS_EACH
            better = [one for one in better if one.bic < bar and len(one.spec.start) <= most]
        for one in better[:_MOST_CHECKED]:
            if _is_healthy(one.spec, samples, seed):
                message = (
                    f"The residuals follow a pattern along {listed(along)}, so the "
                    "formula misses part of the shape (" + REPORT + "), and its values may be far "
                    f"off. With {one.what}, the pattern goes: {one.spec.equation.text}"
                )
                return warning("residual_pattern", message, columns=along)
    return None


def _gain_of_uneven_noise(problem: LeastSquares, params: Array) -> float:
    """Return how far the likeliest other noise lowers the deviance of a least-squares fit."""
    deviances = []
    for loss in (LOSSES[name] for name in ("squared", "relative", "auto")):
        fit = Residuals.at(problem, loss, nearest_minima(problem, loss, params).params)
        deviances.append(loss.deviance(fit.likelihood, False)[0])
    return float(deviances[0] - np.fmin.reduce(deviances))


def _can_extend(spec: Specification) -> bool:
    """Return whether a term can be appended: the formula is one line, with no constraints."""
    text, curve = spec.equation.text, spec.curve
    is_text = spec.signature is None and type(curve) is TapeCurve and not re.search("[;\n]", text)
    is_free = not (spec.eliminated or spec.inequalities or spec.by_group)
    return is_text and is_free and len(spec.equation.parameters) <= _MOST_PARAMETERS


def _linear_terms(spec: Specification, columns: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each addition that is linear, and so needs no search."""
    offset, slope, bend = (_new_name(spec, name) for name in ("offset", "slope", "bend"))
    yield "an offset", offset
    names = [quote_name(name) for name in columns[:_MOST_COLUMNS]]
    for x in names:
        yield "a slope", f"{slope}*{x}"
        yield "a line", f"{offset} + {slope}*{x}"
        yield "a square", f"{bend}*{x}^2"
    yield "a cube", f"{bend}*{names[0]}^3"
    for x, z in combinations(names, 2):
        yield "a product", f"{bend}*{x}*{z}"


def _nonlinear_terms(spec: Specification, column: str) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each nonlinear term to try adding to the formula.

    They are copies of the formula's nonlinear terms with new parameters, a sine and a Gaussian.
    """
    x = quote_name(column)
    names = spec.equation.parameters
    renamed = {quote_name(name): quote_name(_new_name(spec, name)) for name in names}
    curved = {quote_name(name) for name in spec.curve.named(~spec.curve.linear)}
    shapes = {call.name for call in spec.equation.shapes} - {"polynomial"}
    kinds = {}
    for term in _terms(spec.equation.text):
        words = _TOKEN.findall(term)
        if (curved | shapes) & set(words):
            twin = _TOKEN.sub(lambda word: renamed.get(word[0], word[0]), term)
            kinds[tuple("" if word in renamed else word for word in words)] = twin
    for twin in list(kinds.values())[:_MOST_TERMS]:
        yield "one more term of the same kind", twin
    size, period, phase = (_new_name(spec, name) for name in ("amplitude", "period", "phase"))
    yield "a wave", f"{size}*sin(2*pi*{x}/{period} + {phase})"
    if "gaussian" not in shapes:
        own = ", ".join(_new_name(spec, name) for name in ("height", "centre", "sigma"))
        yield "a peak", f"gaussian({x}, {own})"


def _new_name(spec: Specification, name: str) -> str:
    equation = spec.equation
    return unused_name(name, [*equation.parameters, *equation.columns, equation.target])


def _terms(text: str) -> Iterator[str]:
    """Return the terms of the right side's outermost sum, without their signs."""
    depth, first, before, cuts = 0, 0, "(", list[str]()
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0 and token[0] in "=~":
            first, cuts = token.end(), []
        elif depth == 0 and token[0] in "+-−" and before not in "(*/^=~+-×·÷":
            cuts.append(text[first : token.start()])
            first = token.end()
        before = token[0]
    return (term.strip().lstrip("+-− ") for term in [*cuts, text[first:]])


def _fit_extension(
    spec: Specification, what: str, addition: str, problem: LeastSquares, params: Array, seed: int
) -> Extension | None:
    """Fit the formula with an addition, or return None if it is invalid or has too few rows."""
    old, curve = spec.equation, spec.curve
    try:
        table = pd.DataFrame(columns=[*{*old.columns, *spec.noise.sigma_columns}])
        text = f"{old.text.strip()} + {addition}"
        equation = parse_equation(text, table, old.target, old.treatments)
        equation = equation.as_proportion() if old.trials else equation
        # A second shape renames the first one's parameters, but they keep their order.
        names = dict(zip(old.parameters, equation.parameters, strict=False))
        limits = zip(curve.parameters, curve.lower, curve.upper, strict=True)
        settings = FormulaSettings(
            bounds={names[name]: (low, high) for name, low, high in limits},
            fixed={names[name]: value for name, value in spec.fixed.items()},
            search=False,
        )
        longer = specify(equation, spec.observed, settings)
    except SteadfitError:
        return None
    count, n_rows = len(longer.start), problem.batch.n_rows
    if equation.columns != old.columns or 2 * count > n_rows:
        return None
    start = np.append(params, np.full(count - len(params), np.nan))
    problem = LeastSquares(longer.curve, problem.batch)
    if longer.curve.linear[len(params) :].all():
        start = np.nan_to_num(start)
    else:
        start = search(problem, seed, _QUICK_SEARCH, start).params[0, 0]
    solved = problem.solve(start[None], max_steps=60, tolerance=1e-8)
    longer = replace(longer, start=solved.params[0], loss=spec.loss, noise=spec.noise)
    return Extension(_bic(solved.cost[0], n_rows, count), what, longer)


def _bic(cost: float, n_rows: int, n_parameters: int) -> float:
    return float(n_rows * np.log(cost) + n_parameters * math.log(n_rows))


def _is_healthy(spec: Specification, samples: Samples, seed: int) -> bool:
    """Fit a longer formula, and return whether it leaves no pattern in the residuals.

    Any warning also rules the formula out, except one of heteroscedasticity.
    """
    found = examine(minimise(spec, Samples(samples.small, samples.large), seed))
    if found is None:
        return False
    findings = [flag.finding for flag in found.flags]
    codes = {one.code for one in findings if one.severity == "warning"} - {"uneven_noise"}
    return not codes and not any(one.code in PATTERN_CODES for one in findings)
