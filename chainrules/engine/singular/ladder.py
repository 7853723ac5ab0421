"""The limit of a derivative's error as its point is approached along a line, from a ladder of ever smaller steps.

Finer rungs overrule coarser ones, since the first steps may cross a kink or a jump that merely lies near. But a formula
that needed a special case at the point loses its digits near it, so a rung counts only for a regular pattern.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.errors import DifferentiationError
from ...core.values.aliases import Array, Function, Value
from ...core.values.arrays import dtype_of, is_inexact, shape_of
from ...core.values.trees import Path, leaves, map_leaves
from ...tracing.draws import Draws
from .masks import anywhere, is_dense, shifted

Parts = dict[Path, Array]
Again = Callable[[list[Value]], tuple[Parts, Parts]]
"""The value and the derivative, at other arguments."""

_SHRINK = 8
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
    """The entries in one vector, with zeros for the parts that only `like` has."""
    found = (parts.get(path, np.zeros(shape_of(x), dtype_of(x))) for path, x in like.items())
    return np.concatenate([np.zeros(0), *(np.ravel(ignore_derivatives(part)) for part in found)])


def largest(x: Array) -> Array:
    return np.max(np.where(np.isfinite(x), np.abs(x), 0), initial=0)


class Point:
    """Where `f(*xs)` gave the value `y` and the derivative `found`. If `paired`, those match entry for entry."""

    def __init__(self, f: Function, xs: Sequence[Value], again: Again, y: Parts, found: Parts, paired: bool) -> None:
        self.xs, self.again, self.paired = list(xs), again, paired
        self.like = [{path: x for path, x in parts.items() if is_dense(x)} for parts in (y, found)]
        self.y, self.found = map(flat, (y, found), self.like)
        floats = [x for _, x in leaves((xs, y)) if is_inexact(x) and is_dense(x)]
        self.eps = max((float(np.finfo(dtype_of(x)).eps) for x in floats), default=0.0)
        self.failure: DifferentiationError | None = None
        self._draws, self._drew = Draws([f]), False

    @functools.cached_property
    def noise(self) -> Array:
        """The error that rounding explains. Terms as large as the value may have cancelled, but it may be an offset."""
        terms = largest(self.found) + np.minimum(largest(self.y), 1)
        return _TOLERANCE * abs(self.found) + 30 * self.eps * terms

    def rung(self, shift: Parts) -> Rung:
        drew = self._drew
        y, found = self._run(map_leaves(lambda path, x: shifted(x, shift[path]) if path in shift else x, self.xs))
        if self._drew and not drew:  # the first run's draws are gone, so the point is judged with the next ones
            self.y, self.found = self._run(self.xs)
        return Rung(y - self.y, found - self.found)

    def _run(self, xs: list[Value]) -> tuple[Array, ...]:
        """Every run makes the same random draws, and leaves the generators as they were."""
        try:
            return tuple(map(flat, self.again(xs), self.like))
        except Exception as error:
            self.failure = error if isinstance(error, DifferentiationError) else self.failure
            return np.nan * self.y, np.nan * self.found
        finally:
            self._drew |= self._draws.undo()


class Side:
    """The ray from a point in one direction. A step of 1 is about as large as the entries that it moves."""

    def __init__(self, point: Point, direction: Parts) -> None:
        self.point = point
        self.first, self.count = (2.0**-7, 7) if point.eps < 1e-10 else (2.0**-4, 4 if point.eps < 1e-5 else 2)
        """The first step, and how many there are before x * x vanishes beside 1."""
        self.rung = functools.cache(lambda k: point.rung({p: self.step(k) * d for p, d in direction.items()}))

    def step(self, k: int) -> float:
        return self.first / _SHRINK**k

    def limit(self, entries: Array, threshold: float, deep: bool) -> Limit | None:
        """None outside the function's domain.

        Steps stay clear of a `threshold` on the argument or its square. If `deep`, an error that keeps growing is
        followed as far as the floats go.
        """
        point, before = self.point, self.rung(0)
        if not anywhere(np.any(np.isfinite(before.change)) | np.all(~np.isfinite(point.y)) & np.any(before.error == 0)):
            return None
        last = max(1, sum(self.step(k) > 3 * threshold**0.5 for k in range(self.count)) - 1)
        limit, jumps = np.where(abs(before.error) <= point.noise, 0, np.nan), False
        open_ = entries & np.isnan(limit) & np.isfinite(before.error)
        shrank = erratic = False
        gap_before = np.inf
        for k in itertools.count(1):
            if k > last:
                open_ = open_ & np.isnan(limit) & (deep and self.step(k) > point.eps)
            if not anywhere(open_):
                break
            now = self.rung(k)
            size, gap = abs(now.error), abs(now.error - before.error)
            small = size <= point.noise
            steady = (gap < size / 10) & ~small
            logarithmic = (abs(gap - gap_before) < gap / 8) & (gap > size / 1000)
            shrinks = (2 * size <= abs(before.error)) & (np.real(now.error * np.conj(before.error)) > 0)
            gone = (small & np.logical_not(erratic)) | (shrinks & shrank & ~small) | logarithmic & steady
            limit = np.where(open_ & gone, 0, np.where(open_ & steady, now.error, limit))
            jumps = np.where(open_ & steady, self._jumps(before, now), jumps)
            open_ = open_ & ~(gone & small)
            if k < last and anywhere(open_ & (gone | steady)):  # if the last rung agrees, those between aren't needed
                end = self.rung(last)
                stays = steady & (abs(end.error - now.error) <= gap / 2 + size / 1000)
                falls = gone & (abs(end.error) <= 2 * size * (size / abs(before.error)) ** (last - k) + point.noise)
                jumps = np.where(open_ & stays, self._jumps(now, end), jumps)
                open_ = open_ & ~(stays | falls)
            erratic = np.where(small, erratic, (gap > gap_before) & (gap > size / 1000))
            before, shrank, gap_before = now, shrinks, gap
        return Limit(limit, jumps)

    def _jumps(self, coarse: Rung, fine: Rung) -> Array:
        size: Function = abs if self.point.paired else largest
        least = max(self.point.eps**0.5, _TOLERANCE) * size(self.point.y) + _TOLERANCE * size(fine.error)
        return (size(fine.change) > size(coarse.change) / 2) & (size(fine.change) > least)


def is_smooth(up: Side, down: Side) -> Array:
    """Whether the value has no kink: its second difference then shrinks as the square of the step."""
    coarse, fine = (largest(up.rung(k).change + down.rung(k).change) for k in (0, 1))
    rounding = up.point.eps**0.75 * largest(up.point.y) + largest(up.rung(1).change) / 1e4
    return fine <= coarse / (2.5 * _SHRINK) + rounding
