"""Functions that reorder, repeat or drop entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import ArrayLike, composite_rule, linear_rule
from .indexing import along, positions, scatter
from .shapes import converted


def roll_transpose(dy: Any, a: Any, shift: Any, axis: Any = None) -> Any:
    back = -converted(shift, np.intp)
    return np.roll(dy, back.tolist(), axis)


linear_rule(np.flip, lambda dy, m, axis=None: np.flip(dy, axis))
linear_rule(np.fliplr, lambda dy, m: np.fliplr(dy))
linear_rule(np.flipud, lambda dy, m: np.flipud(dy))
linear_rule(np.rot90, lambda dy, m, k=1, axes=(0, 1): np.rot90(dy, 4 - k % 4, axes))
linear_rule(np.roll, roll_transpose)


def tile_transpose(dy: Any, A: Any, reps: Any) -> Any:
    shape = (1,) * (np.ndim(dy) - A.ndim) + A.shape
    for axis, length in enumerate(shape):
        dy = _sum_copies(dy, axis, length, adjacent=False)
    return np.reshape(dy, A.shape)


def repeat_transpose(dy: Any, a: Any, repeats: Any, axis: int | None = None) -> Any:
    shape, axis = ((a.size,), 0) if axis is None or not a.ndim else (a.shape, axis % a.ndim)
    if np.size(repeats) == 1:
        return np.reshape(_sum_copies(dy, axis, shape[axis], adjacent=True), a.shape)
    return np.reshape(scatter(dy, shape, along(axis, np.repeat(np.arange(shape[axis]), repeats))), a.shape)


def _sum_copies(dy: Any, axis: int, length: int, adjacent: bool) -> Any:
    """Shorten an axis to `length`, by summing the copies of each entry. They are neighbours, or `length` apart."""
    if dy.shape[axis] == length:
        return dy
    count = dy.shape[axis] // length
    if adjacent and 0 < count <= 8:  # NumPy is slow to sum over a short inner axis
        first, *others = (dy[along(axis, slice(k, None, count))] for k in range(count))
        return sum(others, first)
    split = (length, count) if adjacent else (count, length)
    return np.sum(np.reshape(dy, (*dy.shape[:axis], *split, *dy.shape[axis + 1 :])), axis + adjacent)


linear_rule(np.tile, tile_transpose)
linear_rule(np.repeat, repeat_transpose)


def transpose_by_positions(f: Callable[..., Any]) -> Callable[..., Any]:
    """The transpose of a function that only moves entries. Applied to positions, it tells where each came from."""

    def transpose(dy: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        sources = f(positions(x.shape), *args, **kwargs)
        return np.reshape(scatter(dy, (x.size,), sources), x.shape) if x.size else np.zeros(x.shape, x.dtype)

    return transpose


for _f in (np.delete, np.resize, np.lib.stride_tricks.sliding_window_view):
    linear_rule(_f, transpose_by_positions(_f))


@composite_rule(np.insert, ArrayLike, object, ArrayLike)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    kept = positions(np.shape(arr))
    sources = np.insert(kept, obj, positions(np.shape(values), kept.size), axis)
    entries = np.concatenate([np.ravel(arr), np.ravel(converted(values, np.result_type(arr)))])
    return np.reshape(entries[sources.ravel()], sources.shape)
