"""The shapes on the two sides of a reduction."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import NoRuleError
from .aliases import Array, Axis, DType
from .overriding import overridable

Shape = tuple[int, ...]

_SMALL = 2048  # up to this size, filling a new array is quicker than making a broadcast view
_SHORT = 16  # NumPy's loops are slow on a broadcast along a last axis shorter than this


def reduced_axes(ndim: int, axis: Axis) -> Shape:
    """The axes that `axis` names, in order. NumPy lets a scalar be reduced over axis 0 or -1, which names none."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def kept_shape(shape: Shape, axis: Axis) -> Shape:
    """The shape of the result with `keepdims`."""
    if type(axis) is int and shape:
        axis %= len(shape)
        return (*shape[:axis], 1, *shape[axis + 1 :])
    axes = reduced_axes(len(shape), axis)
    return tuple(1 if i in axes else n for i, n in enumerate(shape))


def reduced_size(shape: Shape, axis: Axis) -> int:
    """How many entries make one entry of the result."""
    if axis is None:
        return math.prod(shape)
    if type(axis) is int and shape:
        return shape[axis]
    return math.prod(shape[i] for i in reduced_axes(len(shape), axis))


def with_kept_axes(y: Array, shape: Shape, axis: Axis) -> Array:
    """A result (or its tangent), in a shape that broadcasts against the argument's `shape`."""
    return y if getattr(y, "ndim", 0) in (0, len(shape)) else restore_axes(y, shape, axis)


@overridable
def restore_axes(y: Array, shape: Shape, axis: Axis) -> Array:
    return y.reshape(kept_shape(shape, axis))


@overridable
def broadcast_like(x: Array, like: Array) -> Array:
    """`x`, repeated to the shape of `like`."""
    return np.broadcast_to(x, getattr(like, "shape", ()))


def spread(dy: Array, shape: Shape, axis: Axis) -> Array:
    """The transpose of a sum over `axis`: `dy` repeated to `shape`."""
    if axis is not None:
        dy = with_kept_axes(dy, shape, axis)
    if isinstance(dy, (np.ndarray, np.generic)) and math.prod(shape) <= _SMALL:
        dx = np.empty(shape, dy.dtype)
        dx[...] = dy
        return dx
    if type(dy) is np.float64:  # the same read-only view as below, several times sooner
        return np.ndarray(shape, dy.dtype, dy, 0, (0,) * len(shape))  # type: ignore[arg-type]
    if type(dy) is np.ndarray and shape[-1] < _SHORT and dy.shape == (*shape[:-1], 1):
        return dy.repeat(shape[-1], -1)
    return np.broadcast_to(dy, shape)


def as_rows(a: Array, axis: Axis) -> Array:
    """`a` with its reduced axes merged into one, which comes last."""
    shape = np.shape(a)
    axes = reduced_axes(len(shape), axis)
    others = [i for i in range(len(shape)) if i not in axes]
    if others != list(range(len(others))):
        a = np.transpose(a, (*others, *axes))
    return a if len(axes) == 1 else np.reshape(a, (*(shape[i] for i in others), reduced_size(shape, axes)))


def from_rows(rows: Array, shape: Shape, axis: Axis) -> Array:
    """The inverse of `as_rows`, for an array that had this `shape`."""
    order = _row_order(len(shape), reduced_axes(len(shape), axis))
    moved = tuple(shape[i] for i in order)
    a = rows if rows.shape == moved else np.reshape(rows, moved)
    return a if list(order) == sorted(order) else np.transpose(a, tuple(map(order.index, range(len(shape)))))


@functools.lru_cache(maxsize=256)
def _row_order(ndim: int, axes: Shape) -> Shape:
    return (*(i for i in range(ndim) if i not in axes), *axes)


def given(initial: Array = None, where: Array = True) -> dict[str, Any]:
    """The keywords among these that aren't at their defaults. Arrays other than NumPy's may accept neither."""
    options = {} if initial is None else {"initial": initial}
    return options if where is True else {**options, "where": where}


def truncates(a: Array, dtype: DType) -> bool:
    """Whether computing in `dtype` rounds the floats in `a` to integers, so that the result is piecewise constant."""
    if dtype is not None and np.dtype(dtype).hasobject:
        raise NoRuleError("no derivative for a reduction in dtype object.\nUse a float or complex dtype.")
    return dtype is not None and np.dtype(dtype).kind not in "fc" and np.result_type(a).kind in "fc"
