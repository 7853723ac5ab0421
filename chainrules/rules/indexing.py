"""Indexing an array, and its transpose, `scatter`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import Tracer
from ..core import InplaceableThunk, Thunk, composite_rule, linear_rule, primitive
from .aliases import Array
from .overriding import overridable
from .precision import safe_terms

Shape = tuple[int, ...]

_BASIC = frozenset({int, slice, type(None), type(...), np.int64, np.int32})
_NUMPY = (np.ndarray, np.generic, float, complex, int)


def positions(shape: Shape, start: int = 0) -> Array:
    """An array whose entries are their own places in C order, counted from `start`."""
    return np.arange(start, start + math.prod(shape)).reshape(shape)


@overridable
def positions_in(x: Array) -> Array:
    """`positions` for the entries of an array, or of its outline."""
    return positions(np.shape(x))


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (*[slice(None)] * axis, index) if axis >= 0 else (..., index, *[slice(None)] * (-1 - axis))


def _is_basic(index: Any) -> bool:
    return type(index) in _BASIC or (type(index) is tuple and _BASIC.issuperset(map(type, index)))


def _level(x: Any) -> int:
    """That of the innermost tracer in an array or an index; -1 if there is none."""
    return max((part.level for part in (x if type(x) is tuple else (x,)) if isinstance(part, Tracer)), default=-1)


def _never_repeats(index: Any) -> bool:
    """Only an array of integers can select an entry twice."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(type(part) in _BASIC or getattr(part, "dtype", None) == np.bool_ for part in parts)


def flat_places(shape: Shape, index: Any) -> Array:
    """The place in C order of each selected entry. Broadcasting keeps the memory to the size of the selection."""
    coordinates = (np.broadcast_to(along_axis, shape)[index] for along_axis in np.indices(shape, sparse=True))
    return np.ravel_multi_index(tuple(map(np.ravel, coordinates)), shape)


def _most_repeats(index: Any) -> int:
    """A bound on how often an index selects one entry."""
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if type(part) not in _BASIC]
    return math.prod(np.broadcast_shapes(*(np.shape(part) for part in parts if np.asarray(part).dtype != bool)))


def _add_in_double(buffer: Array, index: Any, values: Array) -> None:
    """`np.add.at` rounds after each term, so that a narrow float soon stops growing."""
    wide = np.promote_types(buffer.dtype, np.float64)
    if buffer.size <= 8 * values.size:
        buffer += scatter(values.astype(wide), buffer.shape, index)
    else:
        places, groups = np.unique(flat_places(buffer.shape, index), return_inverse=True)
        buffer.flat[places] += scatter(values.astype(wide).ravel(), places.shape, groups)


def _add_at(buffer: Array, index: Any, values: Array) -> None:
    limit = safe_terms(buffer.dtype)
    if type(buffer) is type(values) is np.ndarray and values.size > limit and _most_repeats(index) > limit:
        _add_in_double(buffer, index, values)
    elif type(index) is np.ndarray and type(buffer) is np.ndarray and buffer.ndim > 1 and buffer.flags.c_contiguous:
        # np.add.at is several times quicker on vectors than on rows. A negative row gives negative places, rightly.
        width = math.prod(buffer.shape[1:])
        if index.size >= len(buffer):
            places = positions((len(buffer), width)).take(index, 0)
        else:
            places = index.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
        np.add.at(buffer.reshape(-1), places.reshape(-1), np.reshape(values, -1))
    else:
        np.add.at(buffer, index, values)


@primitive
@overridable
def scatter(values: Array, shape: Shape, index: Any) -> Array:
    """Zeros of this shape, with `values` added at `index`. `values` has the shape that the index selects."""
    total = np.zeros(shape, np.result_type(values))
    if _never_repeats(index):
        total[index] = values
    else:
        _add_at(total, index, values)
    return total


@overridable
def scatter_like(values: Array, x: Array, index: Any) -> Array:
    """`scatter`, for the cotangent of `x`."""
    return scatter(values, x.shape, index)


def getitem_transpose(dy: Array, x: Array, index: Any) -> InplaceableThunk:
    def add_to(buffer: Array) -> Array:
        held = isinstance(dy, _NUMPY) or isinstance(buffer, Tracer)
        if not held or (type(index) not in _BASIC and _level(index) > _level(buffer)):  # it can't take this write
            return buffer + scatter_like(dy, x, index)
        if type(index) in _BASIC or _is_basic(index) or _never_repeats(index):
            buffer[index] += dy
        elif isinstance(buffer, Tracer) and getattr(dy, "size", 1) > safe_terms(buffer.dtype):
            return buffer + scatter_like(dy, x, index)
        else:
            _add_at(buffer, index, dy)
        return buffer

    return InplaceableThunk(add_to, Thunk(lambda: scatter_like(dy, x, index)))


linear_rule(operator.getitem, getitem_transpose)
linear_rule(scatter, lambda dy, values, shape, index: (dy if shape else np.copy(dy))[index])


@composite_rule(operator.getitem, (float, complex, int))
def getitem_of_number(x: Array, index: Any) -> Array:
    """A Python number can't be indexed, but it may stand for a NumPy scalar, which can."""
    return np.copy(x)[index]
