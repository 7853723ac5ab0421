"""Taking a doubted derivative again a little to each side, and refusing it if those agree on another value.

Where the sides disagree, or grow without bound, or the function jumps, there is no derivative: the convention stands.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.errors import DifferentiationError
from ...core.values.aliases import Array, Function, Value
from ...core.values.arrays import dtype_of, generic_vector, is_inexact, shape_of
from ...core.values.trees import Path, leaves, map_leaves
from .masks import anywhere, is_dense, shifted

Again = Callable[[list[Value]], tuple[Value, Value]]
"""The value and the derivative, at other arguments."""

probing: ContextVar[bool] = ContextVar("chainrules.probing", default=False)

_SHRINK = 8
_TOLERANCE = 1e-3
"""A solver's derivative is good only to its tolerance, so a steady gap below this share of an entry is let pass."""


class SingularPointError(DifferentiationError):
    """The derivative that was found differs from its limit nearby."""


@dataclasses.dataclass
class Doubt:
    step: Callable[[], str]
    """Tells where the singular step was met."""
    products: bool = False
    """Whether it was a strong zero. That spoils some entries only, and is no kink, so each entry is judged alone."""
    threshold: float = 0.0
    """The special case may hold for this far."""


def _flat(x: Value, like: Value) -> Array:
    """The dense floats of `x` in one vector, with zeros for those that only `like` has."""
    given = dict(leaves(x))
    parts = [given.get(path, np.zeros(shape_of(y), dtype_of(y))) for path, y in leaves(like) if is_dense(y)]
    return np.concatenate([np.zeros(0), *(np.ravel(ignore_derivatives(part)) for part in parts)])


def _is_float(x: Value) -> bool:
    return is_inexact(x) and is_dense(x)


def _largest(x: Array) -> Array:
    return np.max(np.where(np.isfinite(x), np.abs(x), 0), initial=0)


class _Probe:
    def __init__(self, xs: Sequence[Value], moved: Collection[Path], again: Again, y: Value, found: Value) -> None:
        self.xs, self.moved, self.again, self.like = list(xs), moved, again, (y, found)
        self.y, self.found = _flat(y, y), _flat(found, found)
        floats = [x for _, x in leaves((xs, y)) if _is_float(x)]
        self.eps = max((float(np.finfo(dtype_of(x)).eps) for x in floats), default=0.0)
        scale = _largest(self.y)
        self.noise = max(self.eps**0.5, 1e-6) * _largest(self.found) + 100 * self.eps * np.where(scale == 0, 1, scale)
        self.failure: DifferentiationError | None = None
        self.fine_step = 0.0
        """Set if an error showed only at this step."""
        self.errors = functools.cache(self._errors)

    def _errors(self, side: Function, step: float) -> tuple[Array, Array] | None:
        """How far the value and the derivative have moved on this side; None outside the function's domain."""
        count = itertools.count(1)

        def move(path: Path, x: Value) -> Value:
            if path not in self.moved or not _is_float(x):
                return x
            at, size = ignore_derivatives(x), math.prod(shape_of(x))
            direction: Array = (generic_vector(size) * (1 + math.sqrt(next(count)) % 0.3)).reshape(shape_of(x))
            direction = direction * (1 + 0.7j if dtype_of(x).kind == "c" else 1)
            return shifted(x, step * side(at) * direction * np.where(at == 0, 1, abs(at)))

        try:
            y, found = self.again(map_leaves(move, self.xs))
            y, found = _flat(y, self.like[0]) - self.y, _flat(found, self.like[1]) - self.found
        except DifferentiationError as error:
            self.failure = error
            return None
        except Exception:
            return None
        return (
            None
            if anywhere(np.all(~np.isfinite(y) | ~np.isfinite(self.y)) & np.any(np.isfinite(self.y)))
            else (y, found)
        )

    def is_smooth(self, step: float) -> Array:
        """Whether the value has no kink: its second difference then shrinks as the square of the step."""
        sides = [self.errors(side, h) for h in (step, step / _SHRINK) for side in (_up, _down)]
        a, b, c, d = (np.nan * self.y if side is None else side[0] for side in sides)
        return (
            _largest(c + d) <= _largest(a + b) / (2.5 * _SHRINK) + self.eps**0.75 * _largest(self.y) + _largest(c) / 1e4
        )

    def limit(self, side: Function, first: float, last: float) -> Array | None:
        """For each entry, the error that stays as this side comes near. It is 0 if none does, and NaN if unknown."""
        if (before := self.errors(side, first)) is None:
            return None
        limit, jumps, shrank = np.full(self.found.shape, np.nan), False, False
        for rung in range(1, 10 if self.eps < 1e-10 else 6):  # the later ones only while an entry is unsettled
            open_ = np.isnan(limit) & np.isfinite(before[1])
            limit = np.where(open_ & (abs(before[1]) <= self.noise), 0, limit)
            if not anywhere(np.isnan(limit) & open_) or (now := self.errors(side, first / _SHRINK**rung)) is None:
                break
            size, open_ = abs(now[1]), np.isnan(limit)
            limit = np.where(open_ & (abs(now[1] - before[1]) < size / 10), now[1], limit)
            shrinks = ((_SHRINK - 1) * size <= abs(before[1])) & (np.real(now[1] * np.conj(before[1])) >= 0)
            limit = np.where(open_ & ((size <= self.noise) | (shrinks & shrank)), 0, limit)  # once may be chance
            change = _largest(now[0])
            jumps = (
                (change > self.eps**0.5 * _largest(self.y))
                & (change > 0.9 * _largest(before[0]))
                & (change > self.noise)
            )
            before, shrank = now, shrinks
        if 0 < last < first / _SHRINK**4 and anywhere(jumps & np.any(abs(limit) > 0)):
            nearer = self.errors(side, step := first / _SHRINK**3)
            if nearer is not None and anywhere(_largest(nearer[0]) < _largest(before[0]) / 100):
                self.fine_step = step  # the jump was beside this point, not at it
                return self.limit(side, step, last)
        limit = np.where(jumps | (abs(limit) < _TOLERANCE * abs(self.found)), 0, limit)
        if last and anywhere(abs(limit) > 0) and (nearest := self.errors(side, last)) is not None:
            finer = abs(nearest[1]) < abs(limit) / 10  # the function varies on a finer scale, or the steps met a jump
            limit = np.where(finer, 0, limit)
            if anywhere(finer) and (near := self.errors(side, last * _SHRINK)) is not None:
                size = abs(nearest[1])
                stays = (abs(near[1] - nearest[1]) < size / 10) & (size > self.noise + _TOLERANCE * abs(self.found))
                if anywhere(finer & stays):
                    limit, self.fine_step = np.where(finer & stays, nearest[1], limit), last * _SHRINK
        return limit


def _up(x: Array) -> Array:
    return 1


def _down(x: Array) -> Array:
    return -1


def _inwards(x: Array) -> Array:
    """For a point at both ends of a domain, such as the probabilities 0 and 1."""
    return np.where(np.real(x) < 0.5, 1, -1)


def settle(doubt: Doubt, xs: Sequence[Value], moved: Collection[Path], again: Again, y: Value, found: Value) -> None:
    """Raise if the derivative `found` of the value `y` is not the limit of those nearby. `moved` are paths in `xs`."""
    token = probing.set(True)
    try:
        with np.errstate(all="ignore"):
            probe = _Probe(xs, moved, again, y, found)
            wrong = _is_wrong(doubt, probe)
    finally:
        probing.reset(token)
    if wrong:
        raise SingularPointError(
            f"{doubt.step()}: that step is singular here, and the derivative differs from its limit nearby. "
            "A zero met an infinite slope, a kink or tie was differentiated twice, or a special case was taken.\n"
            "Write a formula that is smooth here (sum(x * x), logaddexp, sinc, a series), or start from another point. "
            "A mask that is meant to stay fixed is written ignore_derivatives(w) != 0."
        ) from probe.failure


def _is_wrong(doubt: Doubt, probe: _Probe) -> bool:
    first, last = (2.0**-7, 1e-7) if probe.eps < 1e-10 else (2.0**-4, 1e-4)
    last = 0.0 if doubt.threshold > last / 30 else last
    limits: list[Array] = []
    for side in (_up, _down, _inwards):
        if side is _inwards and limits:
            break
        if (limit := probe.limit(side, first, last)) is not None:
            if not anywhere(limit != 0):
                return False
            limits.append(limit)
    if not limits:
        return probe.failure is not None
    one: Array = limits[0]
    other: Array = limits[-1]
    one = np.where(np.isnan(one), other, one)
    other = np.where(np.isnan(other), one, other)
    agree = abs(one - other) <= abs(one) / 4
    wrong = agree & (abs(one) > 0)
    if doubt.products or len(limits) == 1:
        return anywhere(wrong)
    return anywhere(
        np.any(wrong) & (_largest(one - other) <= _largest(one) / 4) & probe.is_smooth(probe.fine_step or first)
    )
