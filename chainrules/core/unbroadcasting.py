"""Summing a cotangent over the axes that broadcasting added to its value."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .thunks import Thunk, unthunk
from .values.aliases import AnyTangent, Array
from .values.arrays import FLOAT64, as_array, shape_of
from .zeros import Symbolic

_ONES = np.ones(4096)
_FEW_TERMS = {"e": 2, "f": 256, "F": 256}


def sum_to(dx: AnyTangent, shape: tuple[int, ...]) -> AnyTangent:
    """Sum `dx` over the axes along which a value of this shape was broadcast."""
    have = getattr(dx, "shape", ())
    if have == shape:
        return dx
    axes, blocks = _broadcast_axes(have, shape)
    if not axes:  # the shapes differ only in the unknown lengths of a deferred array, which are NaN
        return dx
    if (
        dx.dtype is not FLOAT64
        and getattr(dx.dtype, "char", "") in _FEW_TERMS
        and not math.prod(have[i] for i in axes) <= _FEW_TERMS[dx.dtype.char]
    ):
        # NumPy sums pairwise along the last axis only, so the rounding error of a narrow sum grows with its length.
        total = dx.sum(axis=axes, dtype=np.promote_types(dx.dtype, FLOAT64)).astype(dx.dtype)
    elif type(dx) is not np.ndarray:
        total = dx.sum(axis=axes)
    elif blocks and dx.dtype is FLOAT64 and dx.flags.c_contiguous:
        # NumPy starts a sum, and sums over outer or short axes, several times slower than BLAS multiplies by ones.
        before, length, after = blocks
        ones = _ONES[:length] if length <= len(_ONES) else np.ones(length)
        if not shape:
            return dx.ravel().dot(ones)
        if after == 1:
            return dx.reshape(before, length).dot(ones).reshape(shape)
        return (ones.dot(dx.reshape(length, after)) if before == 1 else ones @ dx.reshape(blocks)).reshape(shape)
    else:
        total = np.add.reduce(dx, axes)
    return total if len(shape_of(total)) == len(shape) else total.reshape(shape)


@functools.lru_cache(maxsize=1024)
def _broadcast_axes(have: tuple[int, ...], shape: tuple[int, ...]) -> tuple[tuple[int, ...], Any]:
    """The axes to sum over; and, if BLAS should, the numbers of entries before them, along them and after them."""
    added = len(have) - len(shape)
    if added < 0 or any(n not in (1, m) and n == n for n, m in zip(shape, have[added:])):
        raise ValueError(f"a value of shape {shape} doesn't broadcast to its tangent's shape, {have}.")
    axes = (*range(added), *(added + i for i, n in enumerate(shape) if n != have[added + i] and n == n))
    if not axes or axes[-1] - axes[0] + 1 != len(axes):
        return axes, None
    first, stop = axes[0], axes[-1] + 1
    before, length, after = math.prod(have[:first]), math.prod(have[first:stop]), math.prod(have[stop:])
    long_rows = after == 1 and length > len(_ONES)  # NumPy sums those quickly, and pairwise
    return axes, None if long_rows else (before, length, after)


def unbroadcast(dx: AnyTangent, x: Array) -> AnyTangent:
    """Sum `dx` over the axes that broadcasting added to `x`, so that it has `x`'s shape."""
    if isinstance(dx, Symbolic):
        return dx
    if isinstance(dx, Thunk):
        return Thunk(lambda: unbroadcast(unthunk(dx), x))
    return sum_to(dx, x.shape if hasattr(x, "shape") else shape_of(as_array(x)))
