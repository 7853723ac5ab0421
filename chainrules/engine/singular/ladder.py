"""The limit of a derivative's error as its point is approached along a line, from a ladder of ever smaller steps.

Finer rungs overrule coarser ones, since the first steps may cross a kink or a jump that merely lies near. But a formula
that needed a special case at the point loses its digits near it, so a rung counts only for a regular pattern.
"""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.errors import DifferentiationError
from ...core.tangent import zeros_for
from ...core.values.aliases import Array, Function, Value
from ...core.values.arrays import deferred_kind, dtype_of, example_of, is_inexact, shape_of
from ...core.values.trees import Path, leaves, map_leaves
from ...tracing.draws import Draws
from .gauge import Gauge, gauging
from .masks import anywhere, is_dense, is_dense_or_deferred, shifted

Parts = dict[Path, Array]
Again = Callable[[list[Value]], tuple[Parts, Parts]]
"""The value and the derivative, at other arguments."""

_LADDERS = {2.0**-52: (2.0**-7, 8, 7), 2.0**-23: (2.0**-3, 4, 6), 2.0**-10: (2.0**-3, 4, 3)}
"""By machine epsilon: the first step, the ratio of steps, and how many there are before x * x vanishes beside 1."""
_NARROWEST = 4
"""A side is in the domain if a step this many rungs below the last is."""
_TOLERANCE = 1e-4
"""A solver's derivative is good only to its tolerance, so a steady gap below this share of an entry is let pass."""


class Rung(NamedTuple):
    """How far each entry of the value and of the derivative has moved. NaN outside the function's domain."""

    change: Array
    error: Array


class Limit(NamedTuple):
    error: Array
    """For each entry, the error that stays. It is 0 if none does, and NaN if that is unknown."""
    jumps: Array
    """Whether the value jumps while it stays."""


def flat(parts: Parts, like: Parts) -> Array:
    """The entries in one vector, with zeros for the parts that only `like` has. Deferred ones are computed."""
    found = (_entries(parts[path] if path in parts else zeros_for(x), x) for path, x in like.items())
    return np.concatenate([np.zeros(0), *found])


def _entries(part: Array, like: Array) -> Array:
    part = ignore_derivatives(part)
    if kind := deferred_kind(like):
        return kind.pooled(kind.conform(part, like))
    return np.ravel(kind.read(part) if (kind := deferred_kind(part)) else part)


def unflat(entries: Array, like: Parts) -> Parts:
    end = 0

    def following(count: int) -> Array:
        nonlocal end
        end += count
        return entries[end - count : end]

    return {path: shaped(following, x) for path, x in like.items()}


def shaped(entries: Callable[[int], Array], like: Array) -> Array:
    """An array like this one, from as many `entries` as `flat` gives for it."""
    if kind := deferred_kind(like):
        return kind.spread(entries, example_of(like))
    return np.reshape(entries(np.size(like)), shape_of(like))


def largest(x: Array) -> Array:
    return np.max(np.where(np.isfinite(x), np.abs(x), 0), initial=0)


class Point:
    """Where `f(*xs)` gave the value `y` and the derivative `found`. If `paired`, those match entry for entry."""

    def __init__(self, f: Function, xs: Sequence[Value], again: Again, y: Parts, found: Parts, paired: bool) -> None:
        self.xs, self.again, self.paired = list(xs), again, paired
        self.like = [{path: x for path, x in parts.items() if is_dense_or_deferred(x)} for parts in (y, found)]
        self.y, self.found = map(flat, (y, found), self.like)
        floats = [x for _, x in leaves((xs, y)) if is_inexact(x) and is_dense_or_deferred(x)]
        self.eps = max((float(np.finfo(dtype_of(x)).eps) for x in floats), default=min(_LADDERS))
        self.failure: DifferentiationError | None = None
        self.strange = False
        """Whether a run failed, or gave a value that didn't come near. The function's state may be to blame."""
        self.unit = 1.0
        """The length over which an argument of 0 is taken to matter."""
        self.ceiling: Array = np.inf
        """A larger error would have shown sooner, so it belongs to a kink on the way."""
        self._draws, self._drew = Draws([f]), False

    @functools.cached_property
    def noise(self) -> Array:
        """The error that rounding explains. Terms as large as the value may have cancelled, but it may be an offset."""
        terms = largest(self.found) + np.minimum(largest(self.y), self.eps ** (-1 / 3)) / self.unit
        return _TOLERANCE * abs(self.found) + max(100 * self.eps, self.eps**0.7) * terms

    def in_units_of(self, unit: float, seen: Array) -> Point:
        """For longer steps, after shorter ones have `seen` these errors."""
        twin = copy.copy(self)
        twin.unit, twin.ceiling = unit, self.noise + 10 * seen
        del twin.noise
        return twin

    def rung(self, shift: Parts, gauge: Gauge | None) -> Rung:
        drew, token = self._drew, gauging.set(gauge)
        try:
            y, found = self._run(map_leaves(lambda path, x: shifted(x, shift[path]) if path in shift else x, self.xs))
        finally:
            gauging.reset(token)
        if self._drew and not drew:  # the first run's draws are gone, so the point is judged with the next ones
            self.y, self.found = self._run(self.xs)
        return Rung(y - self.y, found - self.found)

    def repeats(self) -> bool:
        """Whether the function gives its value and derivative again. If not, runs beside the point say nothing."""
        return not any(
            anywhere(np.isfinite(old) & ~(abs(new - old) <= self.eps**0.25 * largest(old) + self.eps))
            for old, new in zip((self.y, self.found), self._run(self.xs))
        )

    def underflows(self) -> bool:
        seen = []
        with np.errstate(under="call", call=lambda *error: seen.append(error)):
            self._run(self.xs)
        return bool(seen)

    def _run(self, xs: list[Value]) -> tuple[Array, ...]:
        """Every run makes the same random draws, and leaves the generators as they were."""
        try:
            y, found = map(flat, self.again(xs), self.like)
            fits = y.shape == self.y.shape and found.shape == self.found.shape  # if not, the function has jumped
            return (y, found) if fits else (np.nan * self.y, np.nan * self.found)
        except Exception as error:
            self.failure, self.strange = error if isinstance(error, DifferentiationError) else self.failure, True
            return np.nan * self.y, np.nan * self.found
        finally:
            self._drew |= self._draws.undo()


class Side:
    """The ray from a point in one direction. A step of 1 is about as large as the entries that it moves."""

    def __init__(self, point: Point, direction: Parts) -> None:
        self.point, self.direction = point, direction
        self.first, self.ratio, self.count = _LADDERS[max(point.eps, min(_LADDERS))]
        self._rungs: dict[int, Rung] = {}
        self.excess = self.shortened = 1.0
        """See `Gauge.excess`. The steps are shortened by it if it is large."""

    def rung(self, k: int, gauge: Gauge | None = None) -> Rung:
        if k not in self._rungs:
            self._rungs[k] = self.point.rung({path: self.step(k) * d for path, d in self.direction.items()}, gauge)
        return self._rungs[k]

    def calibrate(self) -> None:
        """Start lower if the function varies on a finer scale than its argument."""
        far, near, last = Gauge(), Gauge(), self.count - 1
        self.rung(0, far)
        self.rung(last, near)
        self.excess = far.excess(self.step(0), near, self.step(last))
        if self.excess > self.ratio**2:
            self.shortened, self._rungs = self.excess, {}
            while self.count > 3 and not self._moves(self.count - 1):
                self.count -= 1

    def _moves(self, k: int) -> bool:
        """Whether the floats resolve this step."""
        given = dict(leaves(self.point.xs))
        steps = ((ignore_derivatives(given[path]), self.step(k) * d) for path, d in self.direction.items())
        return not any(anywhere((d != 0) & (abs(d) < 4 * self.point.eps * abs(x))) for x, d in steps if is_dense(d))

    def step(self, k: int) -> float:
        return self.first / self.shortened / self.ratio**k

    @functools.cached_property
    def noise(self) -> Array:
        """The point's, and the rounding of the slope along the ray, which may be the only term that isn't 0."""
        length = self.step(0) * largest(flat(self.direction, self.direction))
        return self.point.noise + 100 * self.point.eps * largest(self.rung(0).change) / np.where(length > 0, length, 1)

    def error(self, k: int) -> Array:
        """The error at this rung, less the part that is in proportion to the step, which is mere curvature."""
        error = self.rung(k).error
        return error - (self.rung(k - 1).error - error) / (self.ratio - 1) if k else error

    def limit(self, entries: Array, threshold: float, deep: bool) -> Limit | None:
        """None outside the function's domain.

        Within a `threshold` on the argument or its square, an error may vanish because the special case holds again;
        and at a last rung whose square vanishes beside 1, because the formula has lost all its digits.
        If `deep`, or if the function varies on a finer scale than the first rungs, an error that has found no limit by
        the last rung is followed further.
        """
        point, last = self.point, self.count - 1
        change, before = self.rung(0)
        narrow = not self.is_inside(0)
        if narrow and not self.is_inside(last + _NARROWEST):
            return None
        gone = abs(before) <= self.noise
        limit = np.where(gone, 0, np.nan)
        held = np.zeros_like(limit)  # the last error that was steady
        open_ = entries & ~np.isnan(change) if point.paired and not narrow else entries
        jumps: Array = False
        erratic: Array = False
        shrank = False
        move_before = np.inf
        for k in itertools.count(1):
            open_ = open_ & ~self._ends_at_zero(open_ & gone & ((held == 0) | (k > last)), k - 1, deep)
            if k > last:
                open_ = open_ & ~(abs(limit) > 0) & (self.step(k) > point.eps ** (1.5 if deep else 1))
                if anywhere(open_) and not deep:
                    open_ = open_ & ~(gone & shrank) & self._is_coarse()
            if not anywhere(open_):
                break
            if anywhere(open_ & (held != 0)):  # a formula that has lost its digits overrules nothing
                lost = open_ & (held != 0) & self._moves_away(k)
                limit, open_ = np.where(lost, held, limit), open_ & ~lost
            error, curved = self.error(k), abs(self.rung(k - 1).error)
            size, gap = abs(error), abs(move := error - before)
            dropped = abs(error + before / (self.ratio - 1)) < size / 100  # straight to 0, as within a dead zone
            small = dropped | (size <= self.noise + 100 * point.eps * curved)
            wobble = size / (10 if k > 1 else 3)  # the first rung keeps its curvature
            steady = (gap < wobble) & (size > curved / 10) & ~small
            logarithmic = steady & (abs(move - move_before) < gap / 4) & (gap > size / 1000)
            shrinks = self.ratio ** (1 / 3) * size <= abs(before)
            gone = (small & np.logical_not(erratic)) | (shrinks & shrank & ~small)  # to shrink once may be chance
            blind = max(3 * threshold**0.5, point.eps**0.5 if k == last else 0)
            if k > 1 and self.step(k) * self.shortened < blind:
                gone = gone & ~(abs(limit) > 0)
            limit = np.where(open_ & (gone | logarithmic), 0, np.where(open_ & steady, error, limit))
            held = np.where(open_ & steady, limit, np.where(gone & ~small, 0, held))
            jumps = np.where(open_ & steady, self._jumps(k - 1, k), jumps)
            if k < last and anywhere(open_ & steady):  # if the last rung agrees, those between aren't needed
                stays = open_ & steady & (abs(self.rung(last).error - error) <= gap / 2 + size / 1000)
                jumps, open_ = np.where(stays, self._jumps(k, last), jumps), open_ & ~stays
            erratic = np.where(small, erratic, (gap > abs(move_before)) & (gap > size / 1000))
            before, shrank, move_before = error, shrinks, move
        point.strange |= anywhere(self._jumps(0, last) & entries if point.paired else self._jumps(0, last))
        return Limit(limit, jumps) if not narrow or anywhere(abs(limit) > 0) else None

    def largest_errors(self) -> Array:
        return functools.reduce(np.fmax, (abs(rung.error) for rung in self._rungs.values()), 0)

    def is_wall(self, *sides: Side) -> bool:
        """Whether the value jumps on this side alone, as for a penalty that marks the end of the domain."""
        last = self.count - 1
        if not anywhere(self._jumps(0, last)):
            return False
        return any(side.is_inside(last) and not anywhere(side._jumps(0, last)) for side in sides)

    def is_inside(self, k: int) -> bool:
        change, error = self.rung(k)
        return anywhere(np.any(np.isfinite(change)) | np.all(~np.isfinite(self.point.y)) & np.any(np.isfinite(error)))

    def _is_coarse(self) -> Array:
        """Whether the value fails to shrink with the first steps, as it does once they are small for the function."""
        a, b, c = (largest(self.rung(k).change) for k in range(3))
        return np.maximum(a, b) <= c * self.ratio**0.8

    def _ends_at_zero(self, entries: Array, k: int, deep: bool) -> Array:
        """Those of the entries whose error is nil at the last rung, or still falls at least as a square root does.

        If `deep`, what curvature doesn't explain must have fallen since rung `k` too.
        """
        if not anywhere(entries):
            return entries
        last = max(k + 1, self.count - 1) if deep else self.count - 1
        end = abs(self.rung(last).error)
        nil = end <= self.noise
        if anywhere(entries & ~nil):
            before = abs(self.rung(last - 1).error)
            falls = self.ratio**0.45 * end < before
            if deep:
                rounding = self.noise + 100 * self.point.eps * before
                falls = falls & (abs(self.error(last)) <= rounding + abs(self.error(k)) / 1.5)
            nil = nil | falls
        return entries & nil

    def _moves_away(self, k: int) -> Array:
        """Whether the value is much farther from the point's than at the rung before, beyond its own rounding."""
        size: Function = abs if self.point.paired else largest
        return size(self.rung(k).change) > 3 * size(self.rung(k - 1).change) + 100 * self.point.eps * size(self.point.y)

    def _jumps(self, coarse: int, fine: int) -> Array:
        """Whether the value fails to come near. A gap as small as a solver's tolerance is no jump."""
        size: Function = abs if self.point.paired else largest
        slope = np.fmin(size(self.rung(fine).error), size(self.rung(0).change) / (4 * self.step(0)))
        least = max(self.point.eps**0.5, _TOLERANCE) * size(self.point.y) + _TOLERANCE * slope
        slowest = size(self.rung(coarse).change) / self.ratio ** ((fine - coarse) / 4)
        return size(self.rung(fine).change) > np.maximum(slowest, least)


def both_sides(point: Point, direction: Parts) -> tuple[Side, Side]:
    """The two rays of a line, with the same steps."""
    up, down = Side(point, direction), Side(point, {path: -d for path, d in direction.items()})
    up.calibrate()
    if up.is_inside(up.count - 1):
        down.shortened, down.count = up.shortened, up.count
    else:
        down.calibrate()
    return up, down


def is_smooth(up: Side, down: Side) -> Array:
    """Whether the value has no kink: on some scale, its second difference then shrinks as the square of the step."""
    bends = [largest(up.rung(k).change + down.rung(k).change) for k in range(min(up.count, 5))]
    rounding = up.point.eps**0.75 * largest(up.point.y)
    return functools.reduce(
        operator.or_,
        (
            bends[k] <= bends[k - 1] / up.ratio**1.5 + rounding + largest(up.rung(k).change) / 1e4
            for k in range(1, len(bends))
        ),
    )
