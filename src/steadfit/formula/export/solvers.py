"""The solvers that an exported Python module carries with it. They need only NumPy and SciPy.

The export copies each function's source, so a function here may use no constant of this module.
"""

import warnings
from typing import Any

import numpy as np
from scipy import integrate, optimize, signal


def interpolate(time: Any, knots: Any, values: Any, method: str) -> Any:
    """Return an input at these times: on a line, or as at the previous or the next knot."""
    if method == "previous":
        return values.take(knots.searchsorted(time, "right") - 1, mode="clip")
    if method == "next":
        return values.take(knots.searchsorted(time), mode="clip")
    return np.interp(time, knots, values)


def fill_gaps(time: Any, values: Any, method: str, begin: float, share: float) -> Any:
    """Return an input with its empty cells interpolated in time, and constant past its ends.

    It acts from `begin`. If it changes, it may be late by its first interval and a `share` of the
    time span.
    """
    known = ~(np.isnan(time) | np.isnan(values))
    knots, first, which = np.unique(time[known], return_index=True, return_inverse=True)
    if (values[known] != values[known][first][which]).any():
        raise ValueError("An input has two values at one time.")
    if len(np.unique(values[known])) > 1:
        allowed = knots[1] - knots[0] + share * (np.nanmax(time) - begin)
        if knots[0] - begin > allowed:
            raise ValueError(f"An input has no value until {knots[0]:g}. Give it one at {begin:g}.")
    return interpolate(time, knots, values[known][first], method) if known.any() else values


def require_early_rows(time: Any, values: Any, latest: float) -> None:
    """Refuse an input that changes, if its rows begin after the time `latest`."""
    if np.nanmin(time) > latest and np.nanmin(values) < np.nanmax(values):
        raise ValueError("The rows begin later than the fit did. Add the earlier ones.")


def repeat_times(times: Any, every: float, until: float, time: Any) -> Any:
    """Return the times of a repeated dose, as far as the rows' `time` goes."""
    repeats = max((min(np.nanmax(time), until) - min(times)) / every, 0) + 1e-9
    times = np.add.outer(every * np.arange(int(repeats) + 1), times).ravel()
    return times[times <= until + 1e-9 * every]


def require_dose(doses: Any) -> None:
    """Refuse rows that hold no dose. `doses` is as for `solve_rates`."""
    if not any(np.asarray(when).dtype == bool and when.any() for _, when in doses):
        raise ValueError("The rows hold no dose. Add a row for each, with its time and amount.")


def solve_rates(functions: Any, doses: Any, origin: float, columns: Any, methods: Any) -> Any:
    """Return the states (states, rows), with NaN before `origin` and after a blow-up.

    `columns` begins with the time, and `methods` says how each is interpolated. The four functions
    take one value of each column. `amounts` gives the initial values and then the size of each
    dose. A dose is its state's number, with a list of times or a mask of rows. `rates` and `tests`
    also take the states. The integration stops at each row, dose and switch of a rate, and between
    any two changes of sign of the `tests`.
    """
    rates, amounts, switches, tests = functions
    order = np.argsort(columns[0])[: np.count_nonzero(~np.isnan(columns[0]))]
    knots = [column[order] for column in columns]

    def inputs_at(now: Any, middle: Any = None) -> Any:
        """Return the columns. Between two stops, a stepped input is as at their `middle`."""
        at = now if middle is None else np.full_like(now, middle)
        inputs = (
            interpolate(now if method == "linear" else at, knots[0], column, method)
            for column, method in zip(knots[1:], methods[1:], strict=True)
        )
        return np.array([now, *inputs])

    states = np.array(amounts(*inputs_at(origin))[: -len(doses) or None], dtype=float)
    added: dict[float, Any] = {}
    for number, (state, when) in enumerate(doses, len(states)):
        by_row = np.asarray(when).dtype == bool
        for row in np.transpose(columns)[when] if by_row else map(inputs_at, when):
            if not row[0] >= origin:
                raise ValueError("A dose has no time, or comes before the initial values.")
            added.setdefault(row[0], np.zeros(len(states)))[state] += amounts(*row)[number]
    stops = np.unique([origin, *knots[0], *added, *switches(*inputs_at(origin))])
    stops = stops[(origin <= stops) & (stops <= max(knots[0][-1], origin))]
    found, peaks = np.full((len(stops) + 1, len(states)), np.nan), np.zeros(len(states))
    has_tests = bool(tests(*inputs_at(origin), *states))

    def follow(states: Any, start: float, end: float, depth: int) -> Any:
        """Return the states at `end`. Integrate again in pieces, if tests change sign twice."""
        count = 2 + int(100_000 * (end - start) / np.ptp(stops)) * (depth > 0)
        times, roots = np.linspace(start, end, count), list[float]()
        inputs = inputs_at(times, (start + end) / 2)
        path = advance(rates, states, peaks, inputs[:, 0], inputs[:, -1], count)
        for test in tests(*inputs, *path.T) if depth else ():
            at = np.flatnonzero(np.diff(np.sign(test)))
            roots += [*(times[at] + np.diff(times)[at] * test[at] / (test[at] - test[at + 1]))]
        roots = sorted({root for root in roots if np.isfinite(root)})
        if len(roots) < 2:
            return path[-1]
        ends = np.unique([start, *(roots[1:] - np.diff(roots) / 2), end])
        for piece in np.c_[ends[:-1], ends[1:]]:
            states = follow(states, piece[0], piece[1], depth - 1)
        return states

    for number, now in enumerate(stops):
        if number:  # A pulse moves the later roots, so the pieces are searched again.
            states = follow(states, stops[number - 1], now, 3 * has_tests)
        found[number] = states = states + added.get(now, 0)
        peaks = np.fmax(peaks, np.abs(states))
    return found[np.where(columns[0] >= origin, stops.searchsorted(columns[0]), -1)].T


def advance(rates: Any, states: Any, peaks: Any, start: Any, end: Any, count: int) -> Any:
    """Return the states at `count` even times between two stops, or NaN if the solver fails.

    A stop is given as (time, *inputs).
    """
    shares = np.linspace(0, 1, count)
    span, margin = end[0] - start[0], 2e-15 * max(abs(start[0]), abs(end[0]))

    def slopes(values: Any, share: float) -> Any:
        now, *inputs = start + share * (end - start)
        now = min(max(now, start[0] + margin), end[0] - margin)  # A rate may jump at either end.
        return span * np.array(rates(now, *inputs, *values), dtype=float)

    # The tolerance of a state that has been zero so far follows from its size in a first attempt.
    guess = np.fmax.reduce([*peaks, *np.abs(slopes(states, 0.5))]) or 1.0
    sizes = np.where(peaks > 0, peaks, guess)
    for _ in range(8 if np.isfinite(states).all() else 0):
        options = {"rtol": 1e-11, "atol": 1e-14 * sizes, "tcrit": [1], "mxstep": 50_000}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", integrate.ODEintWarning)
            path, report = integrate.odeint(slopes, states, shares, full_output=True, **options)
        reached = np.fmax(peaks, np.abs(path).max(axis=0))
        if report["message"] != "Integration successful." or report["tcur"][-1] < 1 - 1e-9:
            sizes = 1e3 * sizes  # No step may be short enough for a jump in a rate.
        elif (too_loose := (reached > 0) & (reached < 1e-5 * sizes)).any():
            sizes = np.where(too_loose, reached, sizes)
        else:
            return path
    return np.full((count, len(states)), np.nan)


def find_root(gap: Any, usual: float, *row: float) -> float:
    """Return the root of gap(*row, y) that is next to the `usual` reading, or NaN.

    Newton's method, with its steps halved until they gain, runs until one brackets the root.
    """

    def at(y: float) -> Any:
        return gap(*np.array([*row, y]))

    for y in usual * np.array([1, 0.5, 2, 0.1, 10, 0.01, 100, -1, 1e-4, 1e4, -100]):
        for _ in range(300):
            value, small = at(y), 1e-7 * (abs(y) + 1e-3 * abs(usual))
            if value == 0:
                return float(y)
            step = 2 * small * value / (at(y - small) - at(y + small))
            beyond = y + 2 * np.copysign(small, step)
            if abs(step) < small and np.sign(value) * at(beyond) <= 0:
                return float(optimize.brentq(at, y, beyond, xtol=1e-9 * small))
            trials = y + step / 2.0 ** np.arange(40)
            if np.isnan(y := next((one for one in trials if abs(at(one)) < abs(value)), np.nan)):
                break
    return np.nan


def convolve(curve: Any, time: Any, response: Any, shift: float) -> Any:
    """Return a curve of the delay, blurred by a response that comes `shift` later.

    The integral is by the trapezoid rule, and the shift by cubic interpolation (Catmull-Rom).
    """
    order, n = np.argsort(time), len(time)
    delays, step = np.linspace(0, np.ptp(time), n, retstep=True)
    if not (np.abs(time[order] - time.min() - delays) < 0.3 * step).all():
        raise ValueError("A convolution needs rows that are evenly spaced in time.")
    whole, u = divmod(-shift / step, 1)
    places, response = np.arange(n), response[order] / response.sum()
    a, b, c, d = (np.interp(places + whole + k, places, response, 0, 0) for k in (-1, 0, 1, 2))
    cubic = (d - a) / 2 + 1.5 * (b - c)
    shifted = b + u * ((c - a) / 2 + u * (a - 2.5 * b + 2 * c - d / 2 + u * cubic))
    values = curve(delays) * np.where(places == 0, 0.5, 1)
    return signal.fftconvolve(values, shifted)[:n][np.argsort(order)]
