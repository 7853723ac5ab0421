"""Rules for the functions that choose, entry by entry, among their arguments.

An entry that is not chosen contributes nothing, whatever it or its tangent holds. Entries that tie share equally.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    as_array,
    composite_rule,
    frule,
    ignore_derivatives,
    rrule,
    scalar_rule,
    unbroadcast,
)
from .aliases import Array, DType, Function, Tangents
from .indexing import positions, positions_in
from .reduced_axes import broadcast_like
from .shapes import converted


@frule.register(np.where, ArrayLike, ArrayLike, ArrayLike)
def where_frule(tangents: Tangents, f: Function, condition: Array, x: Array, y: Array) -> tuple[Array, Array]:
    chosen = f(condition, x, y)
    tangent = f(condition, *(0.0 if isinstance(t, AbstractZero) else t for t in tangents[2:]))
    return chosen, tangent if tangent.shape == chosen.shape else broadcast_like(tangent, chosen)


@rrule.register(np.where, ArrayLike, ArrayLike, ArrayLike)
def where_rrule(f: Function, condition: Array, x: Array, y: Array) -> tuple[Array, Pullback]:
    def where_pullback(dz: Array) -> Tangents:
        dx = Thunk(lambda: unbroadcast(f(condition, dz, 0.0), x))
        dy = Thunk(lambda: unbroadcast(f(condition, 0.0, dz), y))
        return NoTangent(), NoTangent(), dx, dy

    return f(condition, x, y), where_pullback


@composite_rule(np.where, ArrayLike)
def where_nonzero(condition: Array) -> Any:
    return np.nonzero(condition)


_HALF = np.float32(0.5)  # a Python float would make the partials of single-precision values double


def _extremum_rule(f: np.ufunc, takes_first: Any) -> None:
    """`takes_first(a, b)` says where `f` returns `a`, ties apart."""

    def share(won: Array, tie: Array) -> Array:
        return won if type(tie) is np.ndarray and not np.count_nonzero(tie) else won + _HALF * tie

    def share_of_second(y: Array, a: Array, b: Array) -> Array:
        tie = a == b
        return share(np.logical_not(takes_first(a, b) | tie), tie)

    scalar_rule(f, lambda y, a, b: share(takes_first(a, b), a == b), share_of_second)


# The derivative follows the value: maximum and minimum return a NaN, and fmax and fmin pass it over.
_extremum_rule(np.maximum, lambda a, b: (a > b) | (a != a))
_extremum_rule(np.minimum, lambda a, b: (a < b) | (a != a))
_extremum_rule(np.fmax, lambda a, b: (a > b) | (b != b))
_extremum_rule(np.fmin, lambda a, b: (a < b) | (b != b))

scalar_rule(np.heaviside, None, lambda y, x, at_zero: x == 0)


@composite_rule(np.clip, ArrayLike)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Any = None, max: Any = None, dtype: DType = None
) -> Array:
    if min is not None or max is not None:
        if a_min is not None or a_max is not None:
            raise ValueError("np.clip takes either `a_min` and `a_max`, or `min` and `max`.")
        a_min, a_max = min, max
    if (hasattr(a_min, "dtype") or hasattr(a_max, "dtype")) and not np.ndim(a):
        a = np.reshape(a, ())  # unlike a bound, a Python number here keeps its precision
    options = {} if dtype is None else {"dtype": dtype}
    if a_min is None and a_max is None:
        return np.positive(a, **options)
    if a_min is not None:
        a = np.maximum(a, as_array(a_min), **options)
    return a if a_max is None else np.minimum(a, as_array(a_max), **options)


class _UfuncProbe:
    def __array_ufunc__(self, ufunc: np.ufunc, *args: Any, **kwargs: Any) -> np.ufunc:
        return ufunc


# The method of a plain array hands traced bounds to a ufunc that has no public name.
CLIP_UFUNC = np.zeros(1).clip(_UfuncProbe(), _UfuncProbe())  # type: ignore[call-overload]
composite_rule(CLIP_UFUNC, ArrayLike)(lambda a, low, high: clip(a, low, high))


@composite_rule(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many choices as conditions, and at least one.")
    conditions, choices = [as_array(c) for c in condlist], [as_array(c) for c in (*choicelist, default)]
    if any(np.result_type(condition).kind != "b" for condition in conditions):
        raise TypeError("the conditions of np.select must be boolean.")
    result = converted(choices.pop(), np.result_type(*choices, as_array(default)))
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = np.where(condition, choice, result)
    return result


@composite_rule(np.piecewise, ArrayLike)
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    # NumPy runs the pieces on the positions of the entries. Each piece sets its values aside, and returns their places.
    flat = np.ravel(x)
    values = [np.zeros(1, flat.dtype)]  # for the entries that no piece takes

    def set_aside(piece: Any, at: Any) -> Any:
        value = piece(flat[at], *args, **kw) if callable(piece) else piece
        start = sum(map(len, values))
        values.append(np.ravel(np.broadcast_to(converted(value, flat.dtype), at.shape)))
        return positions(at.shape, start)

    pieces = [functools.partial(set_aside, piece) for piece in funclist]
    places = np.piecewise(positions_in(x), ignore_derivatives(condlist), pieces)
    return np.reshape(np.concatenate(values)[np.ravel(places)], np.shape(places))


@composite_rule(np.nan_to_num, ArrayLike, view=True)
def nan_to_num(x: Array, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    dtype = np.result_type(x)
    if dtype.kind not in "fc":
        return np.nan_to_num(x, copy)
    largest = np.finfo(dtype).max

    def replace(part: Any) -> Array:
        result = np.where(np.isnan(part), converted(nan, largest.dtype), part)
        result = np.where(part == np.inf, largest if posinf is None else converted(posinf, largest.dtype), result)
        return np.where(part == -np.inf, -largest if neginf is None else converted(neginf, largest.dtype), result)

    result = replace(x) if dtype.kind == "f" else replace(np.real(x)) + 1j * replace(np.imag(x))
    if not np.ndim(x):
        return result[()]
    if copy:
        return result
    x[...] = result
    return x


@composite_rule(np.unwrap, ArrayLike)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    # Unwrapping adds a whole number of periods to each entry. Those numbers are piecewise constant.
    values, length = ignore_derivatives(p), ignore_derivatives(period)
    unwrapped = np.unwrap(values, ignore_derivatives(discont), axis, period=length)
    return converted(p + np.rint((unwrapped - values) / length) * period, unwrapped.dtype)
