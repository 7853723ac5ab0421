"""NumPy's functions that pick entries by index, by condition or by diagonal, and `trace`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import ArrayLike, ZeroTangent, as_array, composite_rule, linear_rule, unbroadcast
from .aliases import Array, Axis, DType
from .indexing import Shape, along, getitem_transpose, scatter
from .reduced_axes import spread, truncates
from .shapes import converted


def in_range(indices: Any, length: int, mode: Any) -> Array:
    """The indices, wrapped or clipped as `mode` says. In mode "raise", indexing with them does the raising."""
    mode = "raise" if mode is None else mode
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    indices = converted(indices, np.intp)
    return indices if mode == "raise" else indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


def unravelled(places: Array, shape: Shape) -> tuple[Any, ...]:
    """Like `np.unravel_index`, but a negative place counts from the end."""
    later = []
    for length in shape[:0:-1]:
        places, index = divmod(places, length)
        later.append(index)
    return (places, *later[::-1])


def along_axis(shape: Shape, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that `np.take_along_axis` reads, and that `np.put_along_axis` writes."""
    index = [np.arange(1 if i == axis % len(shape) else length) for i, length in enumerate(shape)]
    grid = np.ix_(*index)
    return tuple(indices if i == axis % len(shape) else part for i, part in enumerate(grid))


def take_transpose(dy: Array, a: Array, indices: Any, axis: int | None = None, mode: str = "raise") -> Array:
    if not a.ndim:
        return np.sum(dy)
    indices = in_range(indices, a.size if axis is None else a.shape[axis], mode)
    if axis is None and a.ndim > 1 and 8 * indices.size > a.size:  # then a dense result costs less than unravelling
        return np.reshape(scatter(dy, (a.size,), indices), a.shape)
    return getitem_transpose(dy, a, unravelled(indices, a.shape) if axis is None else along(axis, indices))


def take_along_axis_transpose(dy: Array, arr: Array, indices: Any, axis: int | None = -1) -> Array:
    if axis is None:
        return take_transpose(dy, arr, indices)
    return getitem_transpose(dy, arr, along_axis(arr.shape, indices, axis))


linear_rule(np.take, take_transpose)
linear_rule(np.take_along_axis, take_along_axis_transpose)


@composite_rule(np.compress, ArrayLike, ArrayLike)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError(f"np.compress takes a vector as its condition, not an array of shape {np.shape(condition)}.")
    return np.take(np.ravel(a) if axis is None else a, np.flatnonzero(condition), axis or 0)


@composite_rule(np.extract, ArrayLike, ArrayLike)
def extract(condition: Array, arr: Array) -> Array:
    return np.take(np.ravel(arr), np.flatnonzero(condition))


@composite_rule(np.choose, ArrayLike)
def choose(a: Array, choices: Any, mode: str = "raise") -> Array:
    if isinstance(choices, (list, tuple)):
        parts = [as_array(choice) for choice in choices]
        choices = np.stack(np.broadcast_arrays(*(converted(part, np.result_type(*parts)) for part in parts)))
    if mode == "raise" and np.any((a < 0) | (a >= len(choices))):
        raise ValueError(f"np.choose has {len(choices)} choices, but an index is outside that range.")
    return choices[(in_range(a, len(choices), mode), *np.indices(choices.shape[1:], sparse=True))]


def diagonal_transpose(dy: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    axis1, axis2 = axis1 % a.ndim, axis2 % a.ndim
    steps = np.arange(dy.shape[-1])
    index: list[Any] = [slice(None)] * a.ndim
    index[axis1], index[axis2] = steps + max(-offset, 0), steps + max(offset, 0)
    # Index arrays on neighbouring axes give their result in the same place; otherwise it comes first.
    place = min(axis1, axis2) if abs(axis1 - axis2) == 1 else 0
    return getitem_transpose(dy if a.ndim == 2 else np.moveaxis(dy, -1, place), a, tuple(index))


def trace_transpose(dy: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType = None) -> Array:
    if truncates(a, dtype):
        return ZeroTangent()
    length = max(min(a.shape[axis1] + min(offset, 0), a.shape[axis2] - max(offset, 0)), 0)
    return diagonal_transpose(spread(dy, (*np.shape(dy), length), -1), a, offset, axis1, axis2)


linear_rule(np.trace, trace_transpose)
linear_rule(np.linalg.trace, lambda dy, x, *, offset=0, dtype=None: trace_transpose(dy, x, offset, -2, -1, dtype))
linear_rule(np.diagonal, diagonal_transpose)
linear_rule(np.linalg.diagonal, lambda dy, x, *, offset=0: diagonal_transpose(dy, x, offset, -2, -1))
linear_rule(np.diag, lambda dy, v, k=0: np.diagonal(dy, k) if v.ndim == 1 else diagonal_transpose(dy, v, k))
linear_rule(np.diagflat, lambda dy, v, k=0: np.reshape(np.diagonal(dy, k), v.shape))
linear_rule(np.tril, lambda dy, m, k=0: unbroadcast(np.tril(dy, k), m))
linear_rule(np.triu, lambda dy, m, k=0: unbroadcast(np.triu(dy, k), m))


@composite_rule(np.trim_zeros, ArrayLike, view=True)
def trim_zeros(filt: Array, trim: str = "fb", axis: Axis = None) -> Array:
    ends, axes = trim.lower(), range(np.ndim(filt))
    if ends not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim must be 'f', 'b' or 'fb', not {trim!r}.")
    nonzero = filt != 0
    for i in axes if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, len(axes)):
        kept = np.flatnonzero(np.any(nonzero, axis=tuple(j for j in axes if j != i)))
        span = slice(0)
        if len(kept):
            span = slice(int(kept[0]) if "f" in ends else None, int(kept[-1]) + 1 if "b" in ends else None)
        filt = filt[along(i, span)]
    return filt
