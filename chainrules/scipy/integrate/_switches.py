"""Watching a function for its switches: the comparisons, roundings and kinks at which it changes formula."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from ... import Tracer, as_array, ignore_derivatives, map_leaves
from .._mirrors import Array, Function

TIME, PARAMETERS, STATE = range(3)


class Switch(NamedTuple):
    """One call, entry by entry. The formula changes where `side` does, which is at a constant value of `height`."""

    height: Array
    side: Array
    kink: bool
    """Whether the call's result is continuous there."""
    moves: int
    """What it may depend on: TIME alone, PARAMETERS too, or the STATE too."""
    table: bool
    """Whether it is a look-up among knots, which may be many."""
    doubtful: bool
    """Whether a value had gone unwatched by then, so that `height` may lack a derivative."""


def _compared(compare: Function) -> Function:
    return lambda a, b=0.0, *rest: (np.subtract(a, b), compare(a, b))


def _rounded(rounding: Function) -> Function:
    return lambda x, *rest: (x, rounding(x, *rest))


def _divided(a: Array, b: Array) -> tuple[Array, Array]:
    return np.divide(a, b), np.floor_divide(a, b)


def _clipped(x: Array, low: Any = None, high: Any = None) -> tuple[Array, Array]:
    gaps = np.concatenate([np.zeros(0), *(np.ravel(x - limit) for limit in (low, high) if limit is not None)])
    return gaps, gaps > 0


def _looked_up(x: Array, knots: Any, *rest: Any) -> tuple[Array, Array]:
    x, knots = as_array(x), as_array(knots)
    places, at = ignore_derivatives((np.reshape(knots, -1), x))
    nearest = np.searchsorted((places[1:] + places[:-1]) / 2, at)
    return x - knots[nearest], np.searchsorted(places, at)


_positive = _compared(np.greater)
_JUMPS: dict[Any, Function] = {
    **{f: _compared(f) for f in (operator.lt, operator.le, operator.gt, operator.ge)},
    **{f: _compared(f) for f in (np.less, np.less_equal, np.greater, np.greater_equal)},
    **{f: _rounded(f) for f in (np.floor, np.ceil, np.trunc, np.rint, np.round, np.around)},
    **dict.fromkeys((operator.mod, operator.floordiv, divmod, np.mod, np.fmod, np.floor_divide, np.divmod), _divided),
    **dict.fromkeys((np.sign, np.signbit, np.heaviside), lambda x, *rest: _positive(x)),
    np.copysign: lambda size, x: _positive(x),
    np.digitize: _looked_up,
    np.searchsorted: lambda knots, x, *rest: _looked_up(x, knots),
}
_KINKS: dict[Any, Function] = {
    **dict.fromkeys((abs, np.absolute, np.fabs, np.maximum, np.minimum, np.fmax, np.fmin), _positive),
    np.clip: _clipped,
    np.interp: _looked_up,
}
_SMOOTH = {
    *(f for f in vars(np).values() if isinstance(f, np.ufunc) and f not in (np.arctan2, np.modf, np.frexp)),
    *(getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "neg", "pos", "getitem")),
    *(np.shape, np.ndim, np.size, np.result_type, np.zeros_like, np.ones_like, np.empty_like, np.copy, np.where),
    *(np.reshape, np.ravel, np.transpose, np.broadcast_to, np.stack, np.concatenate, np.hstack, np.vstack, np.roll),
    *(np.sum, np.mean, np.prod, np.dot, np.outer, np.cross, np.diff, np.einsum, np.linalg.solve),
}
"""On real values, these have no jump or kink but those of the tables above. Any other function may hide one."""
_NUMBERS = frozenset({float, int, np.float64})


class Way(NamedTuple):
    """How closely a function is watched."""

    time: bool
    entries: bool
    """Whether `np.asarray` of a value that moves is an array of watched numbers, or a plain one."""


WAYS = Way(True, True), Way(True, False), Way(False, True), Way(False, False)
"""In the order in which to try them."""


class Watch:
    """A call gives the switches that `family.at(theta)(t, y)` passes, in order. Heights are traced if inputs are."""

    def __init__(self, way: Way, family: Any, theta: Array) -> None:
        self.level, self.way = Tracer.new_level(), way
        self.switches: list[Switch] = []
        self.blind = False
        """Whether any call so far may have had a switch that moves and was not seen."""
        self.lost: set[int] = set()
        """`moves`, for each value that has gone unwatched."""
        self._f = family.at(Watched(self, theta.copy(), PARAMETERS))

    def __call__(self, t: Any, y: Array) -> list[Switch]:
        self.switches, self.lost = [], set()
        with np.errstate(all="ignore"):
            self._f(Watched(self, t, TIME) if self.way.time else t, Watched(self, y.copy(), STATE))
        return self.switches

    def note(self, f: Function, args: Any, moves: int) -> None:
        height, side = (_JUMPS.get(f) or _KINKS[f])(*args)
        side, moves = np.asarray(ignore_derivatives(side)), max([moves, *self.lost])
        self.switches.append(Switch(height, side, f in _KINKS, moves, f is np.interp, bool(self.lost)))


class Watched(Tracer):
    """A value that reports the switches that it reaches. Code that needs a plain value gets one, and goes unwatched."""

    __slots__ = ("level", "moves", "value", "watch")

    def __init__(self, watch: Watch, value: Any, moves: int) -> None:
        self.watch, self.level, self.value, self.moves = watch, watch.level, value, moves

    def _opened(self, x: Any, found: list[Watched]) -> Any:
        if type(x) is Watched and x.watch is self.watch:
            found.append(x)
            return x.value
        if type(x) in _NUMBERS or isinstance(x, (np.ndarray, Tracer)):
            return x

        def visit(path: Any, leaf: Any) -> Any:
            return self._opened(leaf, found) if type(leaf) is Watched else leaf

        return map_leaves(visit, x)

    def process(self, f: Function, args: Any, kwargs: Any) -> Any:
        found: list[Watched] = []
        args = [self._opened(x, found) for x in args]
        y, moves = f(*args, **(kwargs and self._opened(kwargs, found))), max((x.moves for x in found), default=TIME)
        real = not any(type(x) is complex or getattr(getattr(x, "dtype", None), "kind", "") == "c" for x in args)
        switch = real and (f in _JUMPS or f in _KINKS)
        if switch:
            self.watch.note(f, args, moves)
        seen = (switch and len(args) + len(kwargs) <= 3) or (real and f in _SMOOTH)  # np.interp jumps to its `left`
        self.watch.blind |= moves > TIME and not seen
        return map_leaves(lambda path, x: self._like(x, moves), y)

    def _like(self, x: Any, moves: int) -> Any:
        is_float = isinstance(x, (np.ndarray, np.generic, Tracer)) and x.dtype.kind in "fc"
        return Watched(self.watch, x, moves) if is_float or type(x) in (float, complex) else x

    def __getitem__(self, index: Any) -> Any:
        return self._like(self.value[index], self.moves) if type(index) is int else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        found = [self]
        self.value[index] = self._opened(as_array(value), found)
        self.moves = max(x.moves for x in found)

    def __int__(self) -> int:
        self.watch.note(np.trunc, [self.value], self.moves)
        return int(self.value)

    def _unwatched(self) -> Any:
        self.watch.lost.add(self.moves)
        self.watch.blind |= self.moves > TIME
        return ignore_derivatives(self.value)

    def __float__(self) -> float:
        return float(self._unwatched())

    def __complex__(self) -> complex:
        return complex(self._unwatched())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if not (self.moves and self.watch.way.entries and dtype in (None, object)):
            return np.array(self._unwatched(), dtype)
        entries = np.empty(self.shape, object)
        for index in np.ndindex(self.shape):
            entries[index] = self[index] if index else self
        return entries

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        ufunc = vars(np).get(name)  # NumPy applies a ufunc to an array of objects by calling the method of its name
        if isinstance(ufunc, np.ufunc):
            return functools.partial(ufunc, self)
        found = getattr(self.value, name)
        self._unwatched()
        return found


def _add_operator(stem: str) -> None:
    """Arithmetic on numbers is most of what is watched, so it skips the general dispatch."""
    op, general, reflected = getattr(operator, stem), getattr(Tracer, f"__{stem}__"), getattr(Tracer, f"__r{stem}__")

    def left(self: Watched, other: Any) -> Any:
        if type(other) is Watched and other.watch is self.watch:
            return Watched(self.watch, op(self.value, other.value), max(self.moves, other.moves))
        return (
            Watched(self.watch, op(self.value, other), self.moves) if type(other) in _NUMBERS else general(self, other)
        )

    def right(self: Watched, other: Any) -> Any:
        return (
            Watched(self.watch, op(other, self.value), self.moves)
            if type(other) in _NUMBERS
            else reflected(self, other)
        )

    def update(self: Watched, other: Any) -> Any:
        if not self.shape:
            return op(self, other)
        self[...] = op(self, other)
        return self

    for prefix, method in (("", left), ("r", right), ("i", update)):
        setattr(Watched, f"__{prefix}{stem}__", method)


for _stem in ("add", "sub", "mul", "truediv", "pow"):
    _add_operator(_stem)
