"""NumPy's `sum`, `mean`, `max` and `min`, to the last bit, but sooner. No derivative is here.

On a small array those functions take twice as long as the ufunc methods that they call. And NumPy starts its loop
afresh for each row: for many short rows, combining whole columns is several times quicker.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .aliases import Array, Axis, DType, Function
from .reduced_axes import given

_CACHED = 1 << 18  # each column is a pass over the whole array, which pays only while that stays in cache
_EXACT_COUNT = 2**24  # float32 rounds a larger count, and NumPy's mean doesn't
_UFUNCS: dict[Function, np.ufunc] = {np.max: np.maximum, np.min: np.minimum}


def quick_sum(a: Array, axis: Axis, dtype: DType, keepdims: bool, initial: Array = None, where: Array = True) -> Array:
    if type(a) is np.ndarray and dtype is None and initial is None and where is True:
        return _reduce(np.add, a, axis, keepdims)
    return np.sum(a, axis=axis, dtype=dtype, keepdims=keepdims, **given(initial, where))


def quick_mean(a: Array, axis: Axis, dtype: DType, keepdims: bool, where: Array = True) -> Array:
    plain = type(a) is np.ndarray and dtype is None and where is True
    if plain and a.dtype.char in "df" and a.ndim and 0 < a.size <= _EXACT_COUNT:
        summed = _reduce(np.add, a, axis, keepdims)
        return summed / (a.size // summed.size)
    return np.mean(a, axis=axis, dtype=dtype, keepdims=keepdims, **given(where=where))


def quick_extreme(f: Function, a: Array, axis: Axis, keepdims: bool, initial: Array, where: Array) -> Array:
    if type(a) is np.ndarray and initial is None and where is True and f in _UFUNCS:
        return _reduce(_UFUNCS[f], a, axis, keepdims)
    return f(a, axis=axis, keepdims=keepdims, **given(initial, where))


def _reduce(ufunc: np.ufunc, a: np.ndarray[Any, Any], axis: Axis, keepdims: bool) -> Array:
    """`ufunc.reduce(a, axis, keepdims=keepdims)` for `add`, `maximum` or `minimum`."""
    if type(axis) is int and a.size > 512 and axis in (-1, a.ndim - 1):
        width = a.shape[-1]
        if 1 < width < 16 and 64 * width**2 <= a.size <= _CACHED and a.dtype.char in "df" and a.flags.c_contiguous:
            return _by_columns(ufunc, list(a.reshape(-1, width).T)).reshape(a.shape[:-1] + (1,) * bool(keepdims))
    return ufunc.reduce(a, axis, None, None, keepdims)  # type: ignore[call-arg]  # keywords are slower


def _by_columns(ufunc: np.ufunc, columns: list[Array]) -> Array:
    """NumPy sums a row of 8 to 15 entries as a tree of the first 8, then the rest in order; a shorter row in order."""
    result, done = ufunc(columns[0], columns[1]), 2
    if len(columns) >= 8:
        ufunc(result, ufunc(columns[2], columns[3]), out=result)
        ufunc(result, ufunc(ufunc(columns[4], columns[5]), ufunc(columns[6], columns[7])), out=result)
        done = 8
    for column in columns[done:]:
        ufunc(result, column, out=result)
    return result if ufunc.identity is None else ufunc(result, ufunc.identity, out=result)  # -0.0 + 0 is 0.0
