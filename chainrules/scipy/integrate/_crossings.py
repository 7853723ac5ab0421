"""Where a path crosses the switches of a function f(t, y), and what a crossing that moves adds to a derivative.

If f changes from f- to f+ at a time that moves by dt, then y changes by (f- - f+) dt. Higher orders follow by stepping
on to the moved switch with f-, and back with f+. An integrand is the case with no y.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import jvp
from .._mirrors import Array, Function
from .._solvers import irregular, perturbation
from ._families import advance
from ._jumps import refusal, require_no_moving_jump
from ._switches import STATE, TIME, WAYS, Switch, Watch, Way

_WINDOW = 1e-11  # of the time: the two sides of a switch are read this far from it
_NUDGE = 1e-9  # relative: enough to part switches that coincide by chance, as they do at round numbers
_MOST_IN_A_STEP = 50


class Crossing(NamedTuple):
    """A change of formula `at` a time. `switch` is the call and entry that cause it, if they move."""

    before: float
    at: float
    after: float
    switch: tuple[int, int] | None = None
    speed: float = 0.0
    """The rate at which that switch's height changes, just before."""
    reads_state: bool = False


class _UnwatchableError(Exception):
    """The function can't be watched in this way."""


class Survey:
    """The crossings of `family.at(theta)` along `path(t)`, sought between the `nodes` that a solver needed.

    `moving` has those that add to a derivative of this `order`, and `breaks` the others. If any move, all are those for
    `theta + shift`, along `state(t)`. Any other discontinuity that moves is an error.
    """

    def __init__(self, name: str, family: Any, theta: Array, path: Function, nodes: Array, order: int) -> None:
        self.name, self.order, self._path, self.nodes = name, order, path, nodes.tolist()
        self._nudge, self.shift, self.first = 0.0, np.zeros(theta.size), self.nodes[0]
        """`first` is the first time that is on the inner side of any switch at the start."""
        self.moving: list[Crossing] = []
        self.breaks: list[Crossing] = []
        for way in WAYS:
            self.way: Way = way
            try:
                if not self._sort(search := _Search(self, family, theta)):
                    self._nudge, self.shift = _NUDGE, _NUDGE * irregular(theta.size) * np.nan_to_num(theta, posinf=0)
                    self._sort(search := _Search(self, family, theta + self.shift))
                if not search.watch.blind:
                    return
                break
            except _UnwatchableError:
                self._nudge, self.shift, self.moving, self.breaks = 0.0, np.zeros(theta.size), [], []
        require_no_moving_jump(name, family, theta + self.shift, self._pieces(), order)

    def _sort(self, search: _Search) -> bool:
        """File the crossings. False if one may move, and nothing has been nudged yet."""
        self.breaks = []
        for crossing in search.crossings():
            if crossing.before == self.nodes[0]:
                self.first = crossing.after
            elif search.may_move(crossing) and (self.order > 1 or search.jumps(crossing)):
                if not self._nudge:
                    return False
                crossing = search.measured(crossing) if crossing.switch else crossing
            (self.moving if crossing.speed else self.breaks).append(crossing)
        return True

    def _pieces(self) -> list[Array]:
        """The rows (t, *y) of the path between one moving crossing and the next."""
        ends = [self.first, *(t for crossing in self.moving for t in (crossing.before, crossing.after)), self.nodes[-1]]
        nodes = np.array(self.nodes)
        times = ([a, *nodes[(nodes - a) * (b - nodes) > 0], b] for a, b in zip(ends[::2], ends[1::2]))
        return [np.column_stack([some, self.state(np.array(some)).T]) for some in times]

    def state(self, t: Any) -> Array:
        """The path at one time or several. The nudge delays each state a little, by an amount of its own."""
        y = self._path(t)
        if not (self._nudge and y.size):
            return y
        change = 1e3 * (y - self._path(t - 1e-3 * (t - self.nodes[0])))
        return y - (self._nudge * irregular(len(y)) * change.T).T

    def delay(self, crossing: Crossing, family: Any, theta: Array, y: Array) -> Array:
        """Zero, with the derivatives of the crossing's time. Each step of Newton's method gains an order."""
        dt: Any = 0.0
        for step in range(self.order):
            moved = advance(family.at(theta), crossing.before, y, dt) if step and y.size else y
            height = _heights(self.way, family, [crossing.switch], theta, crossing.before + dt, moved)[0]
            dt = dt - perturbation(height) / crossing.speed
        return dt


def _heights(way: Way, family: Any, wanted: list[Any], theta: Array, t: Any, y: Array) -> Array:
    switches = Watch(way, family, theta)(t, y)
    return np.stack([np.ravel(switches[call].height)[entry] for call, entry in wanted])


class _Search:
    """One pass along the path, on plain values."""

    def __init__(self, survey: Survey, family: Any, theta: Array) -> None:
        self.survey, self.family, self.theta, self.f = survey, family, theta, family.at(theta)
        self.nodes, self.watch = survey.nodes, Watch(survey.way, family, theta)

    def _inside(self, t: float) -> float:
        return sorted((self.nodes[0], t, self.nodes[-1]))[1]

    def _value(self, t: float) -> Array:
        with np.errstate(all="ignore"):
            return self.f(self._inside(t), self.survey.state(self._inside(t)).copy())

    def _switches(self, t: float, y: Array = None) -> list[Switch] | None:
        """None where the function itself fails, as it may at a singular end."""
        try:
            return self.watch(t, self.survey.state(t) if y is None else y)
        except Exception as error:  # whatever the user's code makes of a watched value
            try:
                self._value(t)
            except (ArithmeticError, ValueError):
                return None
            raise _UnwatchableError from error

    def _counts(self, switch: Switch) -> bool:
        """A kink that moves matters to higher orders, and to quadrature, whose rules can overlook it. One in the time
        may mark a short pulse.
        """
        if not switch.kink or (switch.moves < STATE and not switch.table):
            return True
        return switch.moves > TIME and (self.survey.order > 1 or self.survey.name == "quad")

    def _sides(self, t: float, y: Array = None) -> list[bytes] | None:
        switches = self._switches(t, y)
        return None if switches is None else [switch.side.tobytes() for switch in switches if self._counts(switch)]

    def crossings(self) -> Iterator[Crossing]:
        states = self.survey.state(np.array(self.nodes)).T
        known = [(t, sides) for t, y in zip(self.nodes, states) if (sides := self._sides(t, y)) is not None]
        here, sides = known[0] if known else (0.0, None)
        for (left, _), (right, wanted) in itertools.pairwise(known):
            step, count = right - left, 0
            here = here if (here - left) * step > 0 else left
            while sides != wanted and (right - here) * step > 0:
                at = self._first_change(here, right, sides, 1e-16 * abs(step))
                reach = min(abs(at - self.nodes[0]), abs(at)) + abs(step)
                window = float(np.copysign(_WINDOW * reach + 8 * np.spacing(abs(at)), step))
                before, here, count = self._inside(at - window), self._inside(at + window), count + 1
                if count > _MOST_IN_A_STEP:
                    raise _UnwatchableError
                moving = (switch for switch, moves in self._passed(before, here) if moves)
                yield Crossing(before, at, here, next(moving, None))
                sides = self._sides(here)

    def _first_change(self, left: float, right: float, sides: Any, resolution: float) -> float:
        while (middle := (left + right) / 2) not in (left, right) and abs(right - left) > resolution:
            left, right = (middle, right) if self._sides(middle) == sides else (left, middle)
        return right

    def _passed(self, before: float, after: float) -> Iterator[tuple[tuple[int, int], bool]]:
        """The switches that pass through their threshold, and whether they move. Others are carried over by a jump."""
        one, other = self._switches(before) or [], self._switches(after) or []
        far = self._switches(self._inside(before - 1e5 * (after - before))) or []
        for call, (a, b) in enumerate(zip(one, other)):
            if a.side.shape != b.side.shape:
                return
            if self._counts(a):
                known = call < len(far) and far[call].side.shape == a.side.shape
                approach = np.abs(a.height - far[call].height) if known else np.inf
                for entry in np.flatnonzero((a.side != b.side) & ~(np.abs(b.height - a.height) > approach)):
                    yield (call, int(entry)), a.moves > TIME

    def may_move(self, crossing: Crossing) -> bool:
        """A fixed switch can hide one that moves and coincides with it."""
        return any(switch.moves > TIME for t in (crossing.before, crossing.after) for switch in self._switches(t) or ())

    def _changes(self, crossing: Crossing, near: float, far: float) -> Array:
        """How much f changes on the two sides, between these multiples of the window."""
        steps = crossing.before - crossing.at, crossing.after - crossing.at
        return sum(abs(self._value(crossing.at + far * h) - self._value(crossing.at + near * h)) for h in steps)

    def jumps(self, crossing: Crossing, floor: Any = 0.0) -> bool:
        left, right = self._value(crossing.before), self._value(crossing.after)
        return bool(np.any(abs(right - left) > self._changes(crossing, 1, 10) + 2e-15 * abs(left) + floor))

    @functools.cached_property
    def _negligible(self) -> Array:
        """A change of f that rounding may cause."""
        nodes = np.array(self.nodes[1 : -1 : len(self.nodes) // 50 + 1])
        size = np.median([abs(self._value(t)) for t in nodes], axis=0)
        states = np.max(np.abs(self.survey.state(nodes)), axis=1)
        return 1e-9 * (size + (states / abs(self.nodes[-1] - self.nodes[0]) if states.size else 0))

    def measured(self, crossing: Crossing) -> Crossing:
        """The crossing with its speed. One whose term has no value is an error, unless its jump is only rounding."""
        t, y = crossing.before, self.survey.state(crossing.before)
        wanted: list[Any] = [crossing.switch, *(switch for switch, _ in self._passed(t, crossing.after))]
        heights = functools.partial(_heights, self.survey.way, self.family, wanted)
        sides = [self._value(side)[: y.size] for side in (crossing.before, crossing.after)]
        direction = irregular(self.theta.size + y.size)
        change = [direction[: self.theta.size] * np.where(self.theta, self.theta, 1), 0.0, direction[self.theta.size :]]
        change[2] = change[2] * (abs(y) + abs(sides[0] * (t - self.nodes[0])))
        directions = [*([0 * self.theta, 1.0, rate] for rate in sides), change]
        point = self.theta, t, y
        before, after, moved = (jvp(heights, point, tuple(tangents))[1] for tangents in directions)

        def agrees(slope: float, tangents: Any, h: float) -> bool:
            nearby = heights(*(x + h * dx for x, dx in zip(point, tangents)))
            return bool(np.isclose((nearby - heights(*point))[0] / h, slope, rtol=1e-3, atol=0))

        doubtful = any(switch.doubtful for switch in (self._switches(t) or [])[: wanted[0][0] + 1])
        step = 1e4 * (crossing.before - crossing.at)
        if not before[0] * after[0] > 0:
            fault = "holds the solution on a switch"
        elif not np.allclose(moved * before[0], moved[0] * before, rtol=1e-6, atol=0):
            fault = "has two switches that move apart"
        elif doubtful and not (agrees(before[0], directions[0], step) and agrees(moved[0], change, 1e-7)):
            fault = "compares a value that has left NumPy, as through `math`,"
        elif np.any(self._changes(crossing, 1, 10) > 0.2 * self._changes(crossing, 10, 100) + self._negligible):
            fault = "has an infinite value or slope"
        else:
            reads_state = y.size and jvp(heights, point, (0 * self.theta, 0.0, change[2]))[1][0]
            return crossing._replace(speed=float(before[0]), reads_state=bool(reads_state))
        if self.survey.order > 1 or self.jumps(crossing, self._negligible):
            raise refusal(self.survey.name, crossing.at, fault)
        return crossing
