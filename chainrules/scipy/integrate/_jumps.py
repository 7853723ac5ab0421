"""Finding a discontinuity that moves. Its motion adds a term to a derivative that no sensitivity equation has.

A kink is a jump of the first derivative, so the same search runs on a derivative before that is differentiated again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import DifferentiationError
from .._mirrors import Array, Function

_FIXES = {
    "quad": "Split the integral there: the limits of quad can be traced.",
    "solve_ivp": "Solve up to it and again from it: t_span can be traced, and so can the time of a terminal event.",
}


def _jump_between(f: Function, ends: list[Array], values: list[Array]) -> bool:
    """Bisect towards the greater change of `f`. A smooth function's change soon halves with each step; a jump stays."""
    change = first = np.max(np.abs(values[1] - values[0]))
    for step in range(80):
        if not change > max(1e-6, first / 20):
            return False
        middle = ends[0] + 0.4937 * (ends[1] - ends[0])  # off centre, so as not to land on a jump at a round number
        if any(np.array_equal(middle, end) for end in ends):
            break
        value = f(middle)
        halves = [np.max(np.abs(value - known)) for known in values]
        if not max(halves) > 0.6 * change:
            # The last steps may land on the jump itself, where np.sign and the slope of a kink are halfway.
            return step > 0 and abs(ends[1][0] - ends[0][0]) < 1e-10 * abs(middle[0])
        nearer = int(halves[1] < halves[0])
        ends[nearer], values[nearer], change = middle, value, max(halves)
    return True


def _nudges(x: Array) -> list[Array]:
    """Points near `x`: a relative and an absolute step each way, in an irregular direction."""
    weights = 1e-6 * (1.5 + np.sin(np.arange(x.size) ** 2.0))
    return [x + sign * weights * size for size in (np.abs(x), 1.0) for sign in (1, -1)]


def require_no_moving_jump(family: Any, theta: Array, path: Array, floor: Any, name: str, kink: bool) -> None:
    """Look for a jump of `family.at(theta)(t, y)` along `path`, whose rows (t, *y) are the solver's own nodes.

    It moves if a small change of `theta` or of y takes a point to its other side. Changes that are negligible beside
    the function's size, or beside `floor`, count as rounding. `kink` says that `family` is a derivative.
    """

    def evaluated(f: Function, point: Array) -> Array:
        try:
            return f(float(point[0]), point[1:])
        except (ArithmeticError, ValueError):  # a singularity, or a point outside the domain
            return np.array([np.nan])

    f = family.at(theta)
    with np.errstate(all="ignore"):
        known = [f(float(point[0]), point[1:]) for point in path]
        unit = np.max(np.abs(known), axis=0) + floor + np.finfo(float).tiny
        for i in range(len(path) - 1):
            ends, values = [path[i], path[i + 1]], [known[i] / unit, known[i + 1] / unit]
            if not _jump_between(lambda point: evaluated(f, point) / unit, ends, values):
                continue
            at, jump = np.argmax(np.abs(values[1] - values[0])), np.max(np.abs(values[1] - values[0]))
            trials = [evaluated(family.at(moved), ends[0]) for moved in _nudges(theta)]
            trials += [evaluated(f, np.concatenate([ends[0][:1], moved])) for moved in _nudges(ends[0][1:])]
            if any(abs((trial / unit - values[1])[at]) < jump / 4 for trial in trials):
                order, fault = ("higher derivative", "has a kink") if kink else ("derivative", "jumps")
                raise DifferentiationError(
                    f"no {order} for scipy.integrate.{name}: its function {fault} at {ends[0][0]:.6g}, a place that "
                    f"depends on traced values.\n{_FIXES[name]}"
                )


def require_no_jump_on_solution(family: Any, theta: Array, times: Array, states: Array, kink: bool) -> None:
    """The same search, along the solution of a differential equation. Each row of `states` is for one time."""
    floor = np.max(np.abs(states), axis=0) / abs(times[-1] - times[0])
    times = np.nextafter(times, np.mean(times[[0, -1]]))  # a jump at an end does no harm
    require_no_moving_jump(family, theta, np.column_stack([times, states]), floor, "solve_ivp", kink)
