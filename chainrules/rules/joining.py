"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import ArrayLike, composite_rule, linear_rule
from .aliases import Array, DType, Function
from .indexing import Shape, along

SEQUENCE = (list, tuple)


def _shape(part: Any) -> Shape:
    """The shape of an outline, or of a nested list of them."""
    if type(part) is list:
        return (len(part), *(_shape(part[0]) if part else ()))
    return part.shape if hasattr(part, "shape") else np.shape(part)


def stack_transpose(dy: Array, arrays: Any, axis: int = 0, *, dtype: DType = None, casting: str = "same_kind") -> Any:
    parts = np.moveaxis(dy, axis, 0) if axis else dy
    return [parts[i] for i in range(len(arrays))] if type(arrays) is list else parts


def concatenate_transpose(
    dy: Array, arrays: Any, axis: int | None = 0, *, dtype: DType = None, casting: str = "same_kind"
) -> Array:
    if type(arrays) is not list:
        if axis is None:
            return np.reshape(dy, arrays.shape)
        count, *shape = arrays.shape
        axis %= len(shape)
        return np.moveaxis(np.reshape(dy, (*shape[:axis], count, *shape[axis:])), axis, 0)
    parts, start = [], 0
    for shape in map(_shape, arrays):  # type: ignore[assignment]
        stop = start + (math.prod(shape) if axis is None else shape[axis])
        part = dy[along(axis, slice(start, stop)) if axis else slice(start, stop)]
        parts.append(np.reshape(part, shape) if axis is None else part)
        start = stop
    return parts


for _arrays in (SEQUENCE, ArrayLike):
    linear_rule(np.stack, stack_transpose, _arrays)
    linear_rule(np.concatenate, concatenate_transpose, _arrays)


def _stacking_rule(f: Function, axis: int) -> None:
    """Register a function that joins on one axis. An array of too few axes takes up one place on it."""

    def stacking_transpose(dy: Array, tup: Any, *, dtype: DType = None, casting: str = "same_kind") -> Any:
        joined, least_ndim = (0, 1) if dy.ndim == 1 else (axis, max(axis + 1, 2))  # only np.hstack gives a vector
        parts, start = [], 0
        for shape in map(_shape, tup):
            stop = start + (shape[joined] if len(shape) >= least_ndim else 1)
            part = dy[along(joined, slice(start, stop))]
            parts.append(part if len(shape) == dy.ndim else part.reshape(shape))
            start = stop
        return parts

    linear_rule(f, stacking_transpose, SEQUENCE)
    composite_rule(f, ArrayLike)(lambda tup, **options: f(list(tup), **options))


_stacking_rule(np.vstack, axis=0)
_stacking_rule(np.hstack, axis=1)
_stacking_rule(np.column_stack, axis=1)
_stacking_rule(np.dstack, axis=2)


@composite_rule(np.append, ArrayLike, ArrayLike)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([arr, values], axis)


def _blocks(arrays: Any, depth: int = 0) -> list[tuple[int, Any]]:
    """Each block of a nested list, after the depth at which it lies."""
    if isinstance(arrays, tuple):
        raise TypeError("np.block takes nested lists, not tuples.")
    if type(arrays) is not list:
        return [(depth, arrays)]
    if not arrays:
        raise ValueError("the lists of np.block can't be empty.")
    return [found for part in arrays for found in _blocks(part, depth + 1)]


@composite_rule(np.block)
def block(arrays: Any) -> Array:
    blocks = _blocks(arrays)
    depth = blocks[0][0]
    if any(other != depth for other, _ in blocks):
        raise ValueError("the blocks of np.block must all lie at the same depth of nested lists.")
    ndim = max(depth, *(np.ndim(x) for _, x in blocks))

    def join(part: Any, axis: int) -> Array:
        if axis:
            return np.concatenate([join(inner, axis + 1) for inner in part], axis=axis)
        return part if np.ndim(part) == ndim else np.reshape(part, (1,) * (ndim - np.ndim(part)) + np.shape(part))

    return join(arrays, -depth) if depth else np.copy(arrays)


@composite_rule(np.array_split, ArrayLike, view=True)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = normalize_axis_index(axis, np.ndim(ary))
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    else:
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError("the number of sections must be larger than 0.")
        length, longer = divmod(ary.shape[axis], count)
        cuts = [k * length + min(k, longer) for k in range(count + 1)]
    return [ary[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]


@composite_rule(np.split, ArrayLike, view=True)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _split_on(f: Function, axis: int, least_ndim: int) -> None:
    @composite_rule(f, ArrayLike, view=True)
    def split_on_axis(ary: Array, indices_or_sections: Any) -> list[Any]:
        if np.ndim(ary) < least_ndim:
            raise ValueError(f"{f.__name__} only works on arrays of {least_ndim} or more dimensions")
        return split(ary, indices_or_sections, min(axis, np.ndim(ary) - 1))


_split_on(np.vsplit, 0, least_ndim=2)
_split_on(np.hsplit, 1, least_ndim=1)
_split_on(np.dsplit, 2, least_ndim=3)

if hasattr(np, "unstack"):  # from NumPy 2.1

    @composite_rule(np.unstack, ArrayLike, view=True)
    def unstack(x: Array, *, axis: int = 0) -> tuple[Any, ...]:
        return tuple(np.moveaxis(x, axis, 0))
