"""Finding, from a function's values alone, a jump that moves and that no watched switch accounts for.

One inside a primitive is of this kind. A kink is a jump of the first derivative, so for higher orders the same search
runs on the derivatives.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import DifferentiationError, jvp
from .._mirrors import Array, Function
from .._solvers import irregular

_EIGHTH = np.array([1.0, -8, 28, -56, 70, -56, 28, -8, 1])
_ROUNDING = 1e-12  # of the function's size
_SMALL = 5e-7  # a smaller jump may be float32's rounding, or an inner solver's tolerance
_NEGLIGIBLE = 1e-5  # of what an input does to the function: the most that a small jump may add to that
_HALVINGS = 45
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


def _roughness(values: Array) -> float:
    """For a smooth function the eighth difference falls 256 times as the points' spacing halves. A jump's stays."""
    return np.abs(_EIGHTH @ values).max()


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
            at = _Search(family, theta, pieces, scale / span if scale.size else 0.0).moving_jump()
        if at is not None:
            raise refusal(name, at, "has a kink, which higher derivatives feel," if taken else "jumps")
        family = _Slope(family, scale)


class _Search:
    """Values are in units of the function's size, to which `floor` is added. Changes below `noise` are rounding."""

    def __init__(self, family: Any, theta: Array, pieces: list[Array], floor: Any) -> None:
        self.family, self.theta, self.f = family, theta, family.at(theta)
        self.pieces = [np.concatenate([piece[:-1:4], piece[-1:]]) for piece in pieces]
        self.rows, self.unit, self.noise = np.concatenate(self.pieces), np.ones(1), _ROUNDING
        known = np.abs(np.broadcast_arrays(*(self.value(self.f, point) for point in self.rows)))
        self.unit = np.max(known, axis=0, where=np.isfinite(known), initial=0) + floor + np.finfo(float).tiny
        sizes = np.concatenate([np.abs(theta), np.max(np.abs(self.rows[:, 1:]), axis=0)])
        self.sizes = np.where(sizes > 0, sizes, 1.0)
        """Of the inputs: the parameters, then the states."""
        self.span = np.ptp(self.rows[:, 0])
        self._effects: dict[int, Array] = {}

    def value(self, f: Function, point: Array) -> Array:
        try:
            return f(float(point[0]), point[1:].copy()) / self.unit
        except (ArithmeticError, ValueError):  # a singularity, or a point outside the domain
            return np.nan * self.unit

    def moving_jump(self) -> float | None:
        for left, right in (pair for piece in self.pieces for pair in itertools.pairwise(piece)):
            along = (right - left) / abs(right[0] - left[0])
            for ends in self.jumps(self.f, left, right):
                jump = np.abs(self.value(self.f, ends[1]) - self.value(self.f, ends[0]))
                if not jump.max() < _SMALL:
                    if self.moves(ends, jump):
                        return ends[0][0]
                elif self.is_rough_around(ends[0]):
                    self.noise = min(300 * max(jump.max(), self.noise), _SMALL)
                elif self.moves(ends, jump) and any(self.matters(i, ends, jump, along) for i in range(self.sizes.size)):
                    return ends[0][0]
        return None

    def jumps(self, f: Function, left: Array, right: Array) -> Iterator[tuple[Array, Array]]:
        """Pairs of points close on each side of a jump of `f`.

        It follows the rougher half of the interval to the end. Then, for a while, it goes back for the other halves.
        """
        points = np.linspace(left, right, 9)
        pending, work = [(points, np.array([self.value(f, point) for point in points]))], 0
        while pending and work <= 1.5 * _HALVINGS:
            (points, values), steps = pending.pop(0), []
            while _roughness(values) > self.noise:
                steps.append(np.abs(np.diff(values, 2, axis=0)).max())
                if len(steps) == _HALVINGS or abs(points[1, 0] - points[0, 0]) < 4 * np.spacing(abs(points[0, 0])):
                    if steps[-1] > max(self.noise, 0.3 * steps[len(steps) // 2]):  # unlike the step at a cusp
                        yield points[0], points[-1]
                    break
                middles, work = (points[1:] + points[:-1]) / 2, work + 1
                points = np.insert(points, range(1, 9), middles, axis=0)
                values = np.insert(values, range(1, 9), [self.value(f, point) for point in middles], axis=0)
                halves = (points[:9], values[:9]), (points[8:], values[8:])
                rougher = int(_roughness(values[8:]) > _roughness(values[:9]))
                pending.append(halves[1 - rougher])
                points, values = halves[rougher]

    def moves(self, ends: tuple[Array, Array], jump: Array) -> bool:
        """Whether a small change of the parameters or of the state takes the jump from between its ends."""
        trials: list[tuple[Function, Array]] = [(self.family.at(moved), 0) for moved in _nudges(self.theta)]
        trials += [(self.f, np.append(0, moved - ends[0][1:])) for moved in _nudges(ends[0][1:])]
        nudged = (np.abs(self.value(f, ends[1] + h) - self.value(f, ends[0] + h)) for f, h in trials)
        return any(other[jump.argmax()] < jump.max() / 2 for other in nudged)

    def changed(self, by: Array) -> Function:
        """The function, with the inputs changed by these fractions of their sizes."""
        dtheta, dy = np.split(by * self.sizes, [self.theta.size])
        f = self.family.at(self.theta + dtheta)
        return lambda t, y: f(t, y + dy)

    def is_rough_around(self, point: Array) -> bool:
        """Whether there are more jumps on both sides, along a line on which the time and every input change."""
        weights = irregular(self.sizes.size + 1)

        def on_line(s: float, _: Array) -> Array:
            return self.changed(s * weights[1:])(point[0] + s * weights[0] * self.span, point[1:])

        return all(any(self.jumps(on_line, np.array([s / 2]), np.array([s]))) for s in (1e-3, -1e-3))

    def effect(self, i: int) -> Array:
        """The function's largest slope in input `i`, times that input's size. A jump can spoil only one side's."""
        if i not in self._effects:
            sides = [self.changed(h * (np.arange(self.sizes.size) == i)) for h in (1e-3, -1e-3)]
            rows = self.rows[:: len(self.rows) // 16 + 1]
            changes = np.abs([[self.value(f, row) - self.value(self.f, row) for f in sides] for row in rows])
            self._effects[i] = 1e3 * np.nan_to_num(np.fmin(changes[:, 0], changes[:, 1])).max(axis=0)
        return self._effects[i]

    def matters(self, i: int, ends: tuple[Array, Array], jump: Array, along: Array) -> bool:
        """Whether input `i` moves a small jump so fast that it counts beside all else that this input does."""
        fastest = _NEGLIGIBLE * self.effect(i)[jump.argmax()] / jump.max()  # in spans of time for the input's size
        f, reach = self.changed(1e-4 * (np.arange(self.sizes.size) == i)), 1e-4 * fastest * self.span * along
        stays = np.abs(self.value(f, ends[1]) - self.value(f, ends[0]))[jump.argmax()] > jump.max() / 2
        return not (stays or fastest > 10 or (fastest and any(self.jumps(f, ends[0] - reach, ends[1] + reach))))
