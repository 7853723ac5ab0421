"""Calls whose result can be had, bit for bit, several times sooner than NumPy gives it."""

from __future__ import annotations

from typing import Any

import numpy as np

ndarray = np.ndarray


def select(x: Any, index: Any) -> Any:
    """`x[index]`. NumPy takes rows faster than it indexes them."""
    rows = type(index) is ndarray and index.dtype.kind == "i" and index.ndim == 1
    return x.take(index, 0) if rows and type(x) is ndarray and x.ndim > 1 and x.flags.c_contiguous else x[index]


def all_pairs(ufunc: Any, a: Any, b: Any) -> Any:
    """`ufunc(a, b)` as in `points[:, None] - centres`, or None if the call is not of that form.

    NumPy would start its loop afresh for each pair. With the points repeated first, it does so once for each point.
    """
    count, one, width = a.shape
    if one != 1 or b.shape[-1:] != (width,) or b.shape[:-2] not in ((), (1,)) or b.ndim < 2:
        return None
    if width > 32 or count * b.size < 4096 or a.dtype is not b.dtype or a.dtype.char not in "df":
        return None
    if ufunc not in (np.subtract, np.add, np.multiply) or not (a.flags.c_contiguous and b.flags.c_contiguous):
        return None
    repeated = a.repeat(b.shape[-2], 1)
    return ufunc(repeated, b, out=repeated)
