"""Finding, from a function's values alone, a jump that moves and that no watched switch accounts for.

One inside a primitive is of this kind. A kink is a jump of the first derivative, so for higher orders the same search
runs on the derivatives.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import DifferentiationError, jvp
from .._mirrors import Array, Function
from .._solvers import irregular

_EIGHTH = np.array([1.0, -8, 28, -56, 70, -56, 28, -8, 1])
_SMALLEST = 5e-7  # of the function's size. A smaller jump may be float32's rounding, or an inner solver's tolerance
_FIXES = {
    "quad": "Split the integral there: the limits of quad can be traced.",
    "solve_bvp": "Make each side a system of its own on [0, 1], and join them by boundary conditions.",
    "solve_ivp": "Solve up to it and again from it: t_span can be traced, and so can the time of a terminal event.",
}


def refusal(name: str, at: float, fault: str) -> DifferentiationError:
    return DifferentiationError(
        f"no derivative for scipy.integrate.{name}: its function {fault} at {at:.6g}, a place that depends on traced "
        f"values.\n{_FIXES[name]}"
    )


def _jump_between(f: Function, left: Array, right: Array) -> tuple[Array, Array] | None:
    """Two points close on each side of a jump of `f`, if one is found between these.

    It keeps the half with the greater eighth difference. For a smooth function that falls 256 times; a jump's stays.
    """
    points = np.linspace(left, right, 9)
    values, steps = np.array([f(point) for point in points]), []
    for _ in range(45):
        if not np.abs(_EIGHTH @ values).max() > _SMALLEST:
            return None
        steps.append(np.abs(np.diff(values, axis=0)).max())
        if abs(points[1, 0] - points[0, 0]) < 4 * np.spacing(abs(points[0, 0])):
            break
        middles = (points[1:] + points[:-1]) / 2
        points = np.insert(points, range(1, 9), middles, axis=0)
        values = np.insert(values, range(1, 9), [f(point) for point in middles], axis=0)
        first = 8 * int(np.abs(_EIGHTH @ values[8:]).max() > np.abs(_EIGHTH @ values[:9]).max())
        points, values = points[first : first + 9], values[first : first + 9]
    lasting = steps[-1] > max(_SMALLEST, 0.3 * steps[len(steps) // 2])  # unlike the step at a cusp
    return (points[0], points[-1]) if lasting else None


def _nudges(x: Array) -> list[Array]:
    """Points near `x`: a relative and an absolute step each way, in an irregular direction."""
    weights = 1e-6 * irregular(x.size)
    return [x + sign * weights * size for size in (np.abs(x), 1.0) for sign in (1, -1)]


@dataclass(eq=False)
class _Slope:
    """The family of a function's derivative in an irregular direction."""

    family: Any
    scale: Array

    def at(self, theta: Array) -> Function:
        direction = irregular(theta.size + self.scale.size)
        tangents = direction[: theta.size], direction[theta.size :] * self.scale
        return lambda t, y: jvp(lambda theta, y: self.family.at(theta)(t, y), (theta, y), tangents)[1]


def require_no_moving_jump(name: str, family: Any, theta: Array, pieces: list[Array], order: int) -> None:
    """Look for a jump of `family.at(theta)(t, y)`, or of its derivatives below `order`, along pieces of rows (t, *y).

    It moves if a small change of `theta` or of y takes it from between two close points.
    """
    rows = np.concatenate(pieces)
    scale, span = np.max(np.abs(rows[:, 1:]), axis=0), np.ptp(rows[:, 0])
    for taken in range(order):
        with np.errstate(all="ignore"):
            at = _moving_jump(family, theta, pieces, scale / span if scale.size else 0.0)
        if at is not None:
            raise refusal(name, at, "has a kink, which higher derivatives feel," if taken else "jumps")
        family = _Slope(family, scale)


def _moving_jump(family: Any, theta: Array, pieces: list[Array], floor: Any) -> float | None:
    """Changes that are negligible beside the function's size, or beside `floor`, count as rounding."""

    def evaluated(f: Function, point: Array) -> Array:
        try:
            return f(float(point[0]), point[1:].copy())
        except (ArithmeticError, ValueError):  # a singularity, or a point outside the domain
            return np.nan * unit

    f, unit = family.at(theta), np.ones(1)
    pieces = [np.concatenate([piece[:-1:4], piece[-1:]]) for piece in pieces]
    known = np.array(np.broadcast_arrays(*(evaluated(f, point) for piece in pieces for point in piece)))
    unit = np.max(np.abs(known), axis=0, where=np.isfinite(known), initial=0) + floor + np.finfo(float).tiny
    for left, right in (pair for piece in pieces for pair in itertools.pairwise(piece)):
        if ends := _jump_between(lambda point: evaluated(f, point) / unit, left, right):
            trials: list[tuple[Function, Array]] = [(f, 0), *((family.at(moved), 0) for moved in _nudges(theta))]
            trials += [(f, np.append(0, moved - ends[0][1:])) for moved in _nudges(ends[0][1:])]
            jump, *nudged = (np.abs((evaluated(g, ends[1] + h) - evaluated(g, ends[0] + h)) / unit) for g, h in trials)
            if any(other[jump.argmax()] < jump.max() / 2 for other in nudged):
                return ends[0][0]
    return None
