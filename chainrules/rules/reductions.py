"""Sums, means and extremes over axes."""

from __future__ import annotations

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
    ignore_derivatives,
    materialize,
    rrule,
)
from .aliases import Function
from .reduced_axes import given, reduced_size, spread, truncates, with_kept_axes
from .short_rows import reduce

NONE = NoTangent()
_EXACT_COUNT = 2**24  # float32 rounds a larger count, and NumPy's mean doesn't

# On a small array np.sum and np.max take twice as long as the ufunc methods that they call.
_UFUNCS: dict[Function, np.ufunc] = {np.max: np.maximum, np.min: np.minimum}
_SKIPPING_NAN: tuple[Function, ...] = (np.nanmax, np.nanmin)


def _chunked(a: Any) -> Any:
    """The value of `a` if it is a lazy array, whose cotangent should be cut into the same chunks; else None."""
    value = ignore_derivatives(a)
    return value if hasattr(value, "chunks") else None


def _spread(dy: Any, shape: tuple[int, ...], axis: Any, where: Any, chunked: Any) -> Any:
    if chunked is None:
        dx = spread(dy, shape, axis)
    else:
        dx = np.zeros_like(chunked, dtype=np.result_type(dy)) + with_kept_axes(dy, shape, axis)
    return dx if where is True else np.where(where, dx, 0)


def _inexact(dtype: Any) -> Any:
    """The `dtype` in which to sum tangents: those of integers are floats."""
    return dtype if dtype is not None and np.dtype(dtype).kind in "fc" else None


def total(a: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any = None, where: Any = True) -> Any:
    """`np.sum`, sooner."""
    if type(a) is np.ndarray and dtype is None and initial is None and where is True:
        return reduce(np.add, a, axis, keepdims)
    return np.sum(a, axis=axis, dtype=dtype, keepdims=keepdims, **given(initial, where))


@frule.register(np.sum, ArrayLike)
def sum_frule(
    tangents: Any,
    f: Function,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> tuple[Any, Any]:
    da, dinitial = tangents[1], tangents[5]
    y = total(a, axis, dtype, keepdims, initial, where)
    if truncates(a, dtype):
        return y, ZeroTangent()
    dy = total(da, axis, _inexact(dtype), keepdims, None, where)
    return y, dy if isinstance(dinitial, AbstractZero) else dy + np.broadcast_to(dinitial, y.shape)


@rrule.register(np.sum, ArrayLike)
def sum_rrule(
    f: Function,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> tuple[Any, Pullback]:
    y = total(a, axis, dtype, keepdims, initial, where)
    shape, chunked = getattr(a, "shape", ()), None if type(a) is np.ndarray else _chunked(a)
    if dtype is not None and truncates(a, dtype):
        return y, lambda dy: (NONE, ZeroTangent(), NONE, NONE, NONE, ZeroTangent(), NONE)

    def sum_pullback(dy: Any) -> tuple[Any, ...]:
        dinitial = NONE if initial is None else Thunk(lambda: np.sum(dy))
        return NONE, _spread(dy, shape, axis, where, chunked), NONE, NONE, NONE, dinitial, NONE

    return y, sum_pullback


def count_selected(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many entries of each slice of `a` are selected by `where`."""
    shape = getattr(a, "shape", ())
    if where is True and type(size := reduced_size(shape, axis)) is int:
        return size
    if hasattr(a, "chunks"):  # its lengths may be NaN, for not yet known
        selected = np.ones_like(a, dtype=bool) & as_array(where)
    else:
        selected = np.broadcast_to(as_array(where), shape)
    return np.sum(selected, axis=axis, keepdims=keepdims, dtype=np.intp)


def divided(summed: Any, count: Any) -> Any:
    """`summed / count` in the dtype of `summed`."""
    quotient = summed / count
    return quotient if quotient.dtype == summed.dtype else quotient.astype(summed.dtype)


def selected_mean(a: Any, axis: Any, dtype: Any, keepdims: bool, where: Any) -> Any:
    """`np.mean`, sooner, and for arrays that lack the keyword `where` too."""
    if where is not True:
        summed = np.sum(np.where(where, a, 0), axis=axis, dtype=dtype, keepdims=keepdims)
        count = count_selected(a, axis, keepdims, where)
        return divided(summed, count) if summed.dtype.kind in "fc" else summed / count
    if type(a) is np.ndarray and a.dtype.char in "df" and dtype is None and a.ndim and 0 < a.size <= _EXACT_COUNT:
        summed = reduce(np.add, a, axis, keepdims)
        return summed / (a.size // summed.size)
    return np.mean(a, axis=axis, dtype=dtype, keepdims=keepdims)


def _mean(a: Any, axis: Any, dtype: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return selected_mean(a, axis, dtype, keepdims, True)
    return np.mean(a, axis=axis, dtype=dtype, keepdims=keepdims, where=where)


def _per_entry(t: Any, count: Any) -> Any:
    """`t / count`, in the precision of `t`. An empty slice passes on no derivative, so any divisor serves."""
    if type(count) is int:
        return t / (count or 1)
    return np.divide(t, np.maximum(count, 1), dtype=np.result_type(t))


@frule.register(np.mean, ArrayLike)
def mean_frule(
    tangents: Any, f: Function, a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = True
) -> tuple[Any, Any]:
    da, y = tangents[1], _mean(a, axis, dtype, keepdims, where)
    if truncates(float, dtype) or isinstance(da, AbstractZero):
        return y, ZeroTangent()
    if where is True and 0 not in np.shape(a):
        return y, selected_mean(da, axis, dtype, keepdims, True)
    summed = total(da, axis, dtype, keepdims, None, where)
    return y, _per_entry(summed, count_selected(a, axis, keepdims, where))


@rrule.register(np.mean, ArrayLike)
def mean_rrule(
    f: Function, a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = True
) -> tuple[Any, Pullback]:
    y = _mean(a, axis, dtype, keepdims, where)
    shape, chunked = getattr(a, "shape", ()), None if type(a) is np.ndarray else _chunked(a)
    count = count_selected(a, axis, keepdims, where)
    if truncates(float, dtype):
        return y, lambda dy: (NONE, ZeroTangent(), NONE, NONE, NONE, NONE)

    def mean_pullback(dy: Any) -> tuple[Any, ...]:
        return NONE, _spread(_per_entry(dy, count), shape, axis, where, chunked), NONE, NONE, NONE, NONE

    return y, mean_pullback


def _winners(f: Function, a: Any, y: Any, axis: Any, initial: Any, where: Any) -> tuple[Any, Any, Any]:
    """Which entries of `a` equal the extreme `y` (with kept axes), whether `initial` does, and how many do in all.

    A NaN that `f` passes on counts as equal to itself. A NaN that it skips never has a derivative.
    """
    won = a == y
    simple = type(won) is np.ndarray and initial is None and where is True
    if simple and np.count_nonzero(won) == y.size and not np.count_nonzero(y != y):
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
    tangents: Any, f: Function, a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Any, Any]:
    y = f(a, axis=axis, keepdims=keepdims, **given(initial, where))
    won, started, count = _winners(f, a, with_kept_axes(y, np.shape(a), axis), axis, initial, where)
    summed = np.sum(np.where(won, materialize(tangents[1], a), 0), axis=axis, keepdims=bool(np.ndim(y)))
    if not isinstance(tangents[4], AbstractZero):
        summed = summed + np.where(started, tangents[4], 0)
    dy = _per_entry(summed, count)
    return y, dy if dy.ndim == y.ndim else np.sum(dy, axis=axis)  # over axes of length one


def extreme_rrule(
    f: Function, a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Any, Pullback]:
    if type(a) is np.ndarray and initial is None and where is True and f in _UFUNCS:
        y = reduce(_UFUNCS[f], a, axis, keepdims)
    else:
        y = f(a, axis=axis, keepdims=keepdims, **given(initial, where))

    def extreme_pullback(dy: Any) -> tuple[Any, ...]:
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


for _extreme in (*_UFUNCS, *_SKIPPING_NAN):
    frule.register(_extreme, ArrayLike)(extreme_frule)
    rrule.register(_extreme, ArrayLike)(extreme_rrule)


@composite_rule(np.ptp, ArrayLike)
def ptp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.max(a, axis=axis, keepdims=keepdims) - np.min(a, axis=axis, keepdims=keepdims)
