"""Reducing many short rows. NumPy starts its loop afresh for each; combining whole columns is several times quicker."""

from __future__ import annotations

from typing import Any

import numpy as np

_CACHED = 1 << 18  # each column is a pass over the whole array, which pays only while that stays in cache


def reduce(ufunc: np.ufunc, a: np.ndarray[Any, Any], axis: Any, keepdims: bool) -> Any:
    """`ufunc.reduce(a, axis, keepdims=keepdims)` for `add`, `maximum` or `minimum`, to the last bit."""
    if type(axis) is int and a.size > 512 and axis in (-1, a.ndim - 1):
        width = a.shape[-1]
        if 1 < width < 16 and 64 * width**2 <= a.size <= _CACHED and a.dtype.char in "df" and a.flags.c_contiguous:
            return _by_columns(ufunc, list(a.reshape(-1, width).T)).reshape(a.shape[:-1] + (1,) * bool(keepdims))
    return ufunc.reduce(a, axis, None, None, keepdims)  # type: ignore[call-arg]  # keywords are slower


def _by_columns(ufunc: np.ufunc, columns: list[Any]) -> Any:
    """NumPy sums a row of 8 to 15 entries as a tree of the first 8, then the rest in order; a shorter row in order."""
    result, done = ufunc(columns[0], columns[1]), 2
    if len(columns) >= 8:
        ufunc(result, ufunc(columns[2], columns[3]), out=result)
        ufunc(result, ufunc(ufunc(columns[4], columns[5]), ufunc(columns[6], columns[7])), out=result)
        done = 8
    for column in columns[done:]:
        ufunc(result, column, out=result)
    return result if ufunc.identity is None else ufunc(result, ufunc.identity, out=result)  # -0.0 + 0 is 0.0
