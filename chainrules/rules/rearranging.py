"""Functions that reorder, repeat or drop entries."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core import ArrayLike, composite_rule, linear_rule
from .aliases import Array, Axis, Function
from .indexing import along, positions, positions_in, scatter
from .precision import widened
from .shapes import converted, ordered_like


def on_axis(vector: Array, axis: int, ndim: int) -> Array:
    """`vector`, shaped to broadcast along one axis of an array of `ndim` dimensions."""
    return np.reshape(vector, (-1, *[1] * (ndim - 1 - axis % ndim)))


def roll_transpose(dy: Array, a: Array, shift: Any, axis: Axis = None) -> Array:
    return np.roll(dy, -shift if type(shift) is int else (-converted(shift, np.intp)).tolist(), axis)


linear_rule(np.flip, lambda dy, m, axis=None: np.flip(dy, axis))
linear_rule(np.fliplr, lambda dy, m: np.fliplr(dy))
linear_rule(np.flipud, lambda dy, m: np.flipud(dy))
linear_rule(np.rot90, lambda dy, m, k=1, axes=(0, 1): np.rot90(dy, 4 - k % 4, axes))
linear_rule(np.roll, roll_transpose)


def tile_transpose(dy: Array, A: Array, reps: Any) -> Array:
    shape = (1,) * (np.ndim(dy) - A.ndim) + A.shape
    for axis, length in enumerate(shape):
        dy = _sum_copies(dy, axis, length, adjacent=False)
    return np.reshape(dy, A.shape)


def repeat_transpose(dy: Array, a: Array, repeats: Any, axis: int | None = None) -> Array:
    shape, axis = ((a.size,), 0) if axis is None or not a.ndim else (a.shape, axis % a.ndim)
    if np.size(repeats) == 1:
        return np.reshape(_sum_copies(dy, axis, shape[axis], adjacent=True), a.shape)
    return np.reshape(scatter(dy, shape, along(axis, np.repeat(np.arange(shape[axis]), repeats))), a.shape)


def _sum_copies(dy: Array, axis: int, length: int, adjacent: bool) -> Array:
    """Shorten an axis to `length` by summing the copies of each entry, which are `adjacent` or `length` apart."""
    if dy.shape[axis] == length:
        return dy
    count = dy.shape[axis] // length
    if adjacent and 0 < count <= 8:  # NumPy is slow to sum over a short inner axis
        first, *others = (dy[along(axis, slice(k, None, count))] for k in range(count))
        return sum(others, first)
    split = (length, count) if adjacent else (count, length)
    return np.sum(np.reshape(widened(dy, count), (*dy.shape[:axis], *split, *dy.shape[axis + 1 :])), axis + adjacent)


linear_rule(np.tile, tile_transpose)
linear_rule(np.repeat, repeat_transpose)


def transpose_by_positions(f: Function) -> Function:
    """The transpose of a function that only moves entries. Applied to positions, it tells where each came from."""

    def transpose(dy: Array, x: Array, *args: Any, **kwargs: Any) -> Array:
        sources = f(positions_in(x), *args, **kwargs)
        return np.reshape(scatter(dy, (x.size,), sources), x.shape) if x.size else np.zeros(x.shape, x.dtype)

    return transpose


linear_rule(np.delete, transpose_by_positions(np.delete))
linear_rule(np.resize, transpose_by_positions(np.resize))
linear_rule(sliding_window_view, transpose_by_positions(sliding_window_view))


@composite_rule(np.insert, ArrayLike, object, ArrayLike)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    kept = positions_in(arr)
    sources = np.insert(kept, obj, positions(np.shape(values), kept.size), axis)
    entries = np.concatenate([np.ravel(arr), np.ravel(converted(values, np.result_type(arr)))])
    return ordered_like(np.reshape(entries[sources.ravel()], sources.shape), arr)
