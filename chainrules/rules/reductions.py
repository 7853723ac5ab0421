"""Sums, means and extremes over axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    ZeroTangent,
    as_array,
    composite_rule,
    frule,
    materialize,
    rrule,
)
from .aliases import Array, Axis, DType, Function, Tangents
from .overriding import overridable
from .precision import widened
from .quick_reductions import quick_extreme, quick_mean, quick_sum
from .reduced_axes import broadcast_like, reduced_size, spread, truncates, with_kept_axes

NONE = NoTangent()
_HALF = np.dtype(np.float16)
_EXTREMES: tuple[Function, ...] = (np.max, np.min, np.nanmax, np.nanmin)
_SKIPPING_NAN = (np.nanmax, np.nanmin)


# A sum is linear: its tangent is the sum of the tangents, and its pullback spreads dy over the terms.
@frule.register(np.sum, ArrayLike)
def sum_frule(
    tangents: Tangents,
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> tuple[Array, Array]:
    da, dinitial = tangents[1], tangents[5]
    y = quick_sum(a, axis, dtype, keepdims, initial, where)
    if truncates(a, dtype):
        return y, ZeroTangent()
    dy = quick_sum(da, axis, _inexact(dtype), keepdims, None, where)
    return y, dy if isinstance(dinitial, AbstractZero) else dy + np.broadcast_to(dinitial, y.shape)


@rrule.register(np.sum, ArrayLike)
def sum_rrule(
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> tuple[Array, Pullback]:
    y = quick_sum(a, axis, dtype, keepdims, initial, where)
    if dtype is not None and truncates(a, dtype):
        return y, lambda dy: (NONE, ZeroTangent(), NONE, NONE, NONE, ZeroTangent(), NONE)
    spread_over_terms = sum_transpose(a, axis, where)

    def sum_pullback(dy: Array) -> Tangents:
        dinitial = NONE if initial is None else Thunk(lambda: np.sum(dy))
        return NONE, spread_over_terms(dy), NONE, NONE, NONE, dinitial, NONE

    return y, sum_pullback


@overridable
def sum_transpose(a: Array, axis: Axis, where: Array) -> Callable[[Array], Array]:
    """The map that repeats a cotangent to the entries of `a` that `where` selects. It doesn't keep `a` alive."""
    shape = getattr(a, "shape", ())
    return lambda dy: spread(dy, shape, axis) if where is True else np.where(where, spread(dy, shape, axis), 0)


def _inexact(dtype: DType) -> DType:
    """The `dtype` in which to sum tangents: those of integers are floats."""
    return dtype if dtype is not None and np.dtype(dtype).kind in "fc" else None


def count_selected(a: Array, axis: Axis, keepdims: bool, where: Array) -> Array:
    """How many entries of each slice of `a` are selected by `where`."""
    shape = getattr(a, "shape", ())
    if where is True and type(size := reduced_size(shape, axis)) is int:
        return size
    return np.sum(broadcast_like(as_array(where), a), axis=axis, keepdims=keepdims, dtype=np.intp)


def divided(summed: Array, count: Array) -> Array:
    """`summed / count` in the dtype of `summed`, which may be too narrow for the count itself."""
    quotient = summed / (np.intp(count) if summed.dtype == _HALF and type(count) is int else count)
    return quotient if quotient.dtype == summed.dtype else quotient.astype(summed.dtype)


def selected_mean(a: Array, axis: Axis, dtype: DType, keepdims: bool, where: Array) -> Array:
    """`np.mean`, for arrays that lack the keyword `where` too."""
    if where is True:
        return quick_mean(a, axis, dtype, keepdims)
    summed = np.sum(np.where(where, a, 0), axis=axis, dtype=dtype, keepdims=keepdims)
    count = count_selected(a, axis, keepdims, where)
    return divided(summed, count) if summed.dtype.kind in "fc" else summed / count


def _per_entry(t: Array, count: Array) -> Array:
    """`t / count`, in the precision of `t`. An empty slice passes on no derivative, so any divisor serves."""
    count = (count or 1) if type(count) is int else np.maximum(count, 1)
    if hasattr(t, "dtype") and t.dtype == _HALF:
        return divided(t, count)
    return t / count if type(count) is int else np.divide(t, count, dtype=np.result_type(t))


@frule.register(np.mean, ArrayLike)
def mean_frule(
    tangents: Tangents,
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    keepdims: bool = False,
    where: Array = True,
) -> tuple[Array, Array]:
    da, y = tangents[1], quick_mean(a, axis, dtype, keepdims, where)
    if truncates(float, dtype) or isinstance(da, AbstractZero):
        return y, ZeroTangent()
    if where is True and 0 not in np.shape(a):
        return y, quick_mean(da, axis, dtype, keepdims)
    summed = quick_sum(da, axis, dtype, keepdims, None, where)
    return y, _per_entry(summed, count_selected(a, axis, keepdims, where))


@rrule.register(np.mean, ArrayLike)
def mean_rrule(
    f: Function, a: Array, axis: Axis = None, dtype: DType = None, keepdims: bool = False, where: Array = True
) -> tuple[Array, Pullback]:
    y = quick_mean(a, axis, dtype, keepdims, where)
    spread_over_terms, count = sum_transpose(a, axis, where), count_selected(a, axis, keepdims, where)
    if dtype is not None and truncates(float, dtype):
        return y, lambda dy: (NONE, ZeroTangent(), NONE, NONE, NONE, NONE)

    def mean_pullback(dy: Array) -> Tangents:
        return NONE, spread_over_terms(_per_entry(dy, count)), NONE, NONE, NONE, NONE

    return y, mean_pullback


def _winners(f: Function, a: Array, y: Array, axis: Axis, initial: Array, where: Array) -> tuple[Array, Array, Array]:
    """Which entries of `a` equal the extreme `y` (with kept axes), whether `initial` does, and how many do in all.

    A NaN that `f` passes on counts as equal to itself. A NaN that it skips never has a derivative.
    """
    won = a == y
    simple = type(won) is np.ndarray and initial is None and where is True
    if simple and np.count_nonzero(won) == y.size and (y.size == 1 or not np.count_nonzero(y != y)):
        return won, False, 1
    if f not in _SKIPPING_NAN:
        won = won | (a != a)
    if where is not True:
        won = np.logical_and(won, where)
    count = np.sum(won, axis=axis, keepdims=True) if np.ndim(y) else np.sum(won)
    if initial is None:
        return won, False, count
    start = np.add(initial, 0, dtype=y.dtype, casting="unsafe")  # NumPy rounds it to the result's dtype
    started = (y == start) if f in _SKIPPING_NAN else (y == start) | (start != start)
    return won, started, count + started


def extreme_frule(
    tangents: Tangents,
    f: Function,
    a: Array,
    axis: Axis = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> tuple[Array, Array]:
    y = quick_extreme(f, a, axis, keepdims, initial, where)
    won, started, count = _winners(f, a, with_kept_axes(y, np.shape(a), axis), axis, initial, where)
    shares = np.where(won, materialize(tangents[1], a), 0)
    tied = 1 if type(count) is int else reduced_size(np.shape(a), axis)
    summed = np.sum(widened(shares, tied), axis=axis, keepdims=bool(np.ndim(y)))
    if not isinstance(tangents[4], AbstractZero):
        summed = summed + np.where(started, tangents[4], 0)
    dy = _per_entry(summed, count)
    return y, dy if dy.ndim == y.ndim else np.sum(dy, axis=axis)  # over axes of length one


def extreme_rrule(
    f: Function, a: Array, axis: Axis = None, keepdims: bool = False, initial: Array = None, where: Array = True
) -> tuple[Array, Pullback]:
    y = quick_extreme(f, a, axis, keepdims, initial, where)

    def extreme_pullback(dy: Array) -> Tangents:
        shape = getattr(a, "shape", ())
        won, started, count = _winners(f, a, with_kept_axes(y, shape, axis), axis, initial, where)
        share = with_kept_axes(dy, shape, axis)
        if type(count) is not int:
            share = _per_entry(share, count)
        elif isinstance(share, (np.ndarray, np.generic)) and axis in (None, -1, len(shape) - 1):
            dx = np.zeros(won.size, share.dtype)  # each row has one winner, so they come in the order of the shares
            dx[won.ravel().nonzero()[0]] = share.ravel()
            return NONE, dx.reshape(shape), NONE, NONE, NONE, NONE
        dinitial = NONE if initial is None else Thunk(lambda: np.sum(np.where(started, share, 0)))
        return NONE, np.where(won, share, 0), NONE, NONE, dinitial, NONE

    return y, extreme_pullback


for _extreme in _EXTREMES:
    frule.register(_extreme, ArrayLike)(extreme_frule)
    rrule.register(_extreme, ArrayLike)(extreme_rrule)


def minmax(
    a: Array, axis: Axis = None, keepdims: bool = False, initial: Array = None, where: Array = True
) -> tuple[Array, Array]:
    starts = initial if isinstance(initial, tuple) else (initial, initial)
    low, high = ({} if start is None else {"initial": start} for start in starts)
    options: dict[str, Any] = {"axis": axis, "keepdims": keepdims, "where": where}
    return np.min(a, **options, **low), np.max(a, **options, **high)


if hasattr(np, "minmax"):  # from NumPy 2.6
    composite_rule(np.minmax, ArrayLike)(minmax)


@composite_rule(np.ptp, ArrayLike)
def ptp(a: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return np.max(a, axis=axis, keepdims=keepdims) - np.min(a, axis=axis, keepdims=keepdims)
