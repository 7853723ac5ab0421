"""Indexing an array, and its transpose, `scatter`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..core import InplaceableThunk, Thunk, Tracer, composite_rule, linear_rule, primitive

Shape = tuple[int, ...]

_BASIC = frozenset({int, slice, type(None), type(...), np.int64, np.int32})
_NUMPY = (np.ndarray, np.generic, float, complex, int)


def positions(shape: Shape, start: int = 0) -> Any:
    """An array whose entries are their own places in C order, counted from `start`."""
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (*[slice(None)] * axis, index) if axis >= 0 else (..., index, *[slice(None)] * (-1 - axis))


def _is_basic(index: Any) -> bool:
    return type(index) in _BASIC or (type(index) is tuple and _BASIC.issuperset(map(type, index)))


def _never_repeats(index: Any) -> bool:
    """Only an array of integers can select an entry twice."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(type(part) in _BASIC or getattr(part, "dtype", None) == np.bool_ for part in parts)


def _add_at(buffer: Any, index: Any, values: Any) -> None:
    if type(index) is np.ndarray and type(buffer) is np.ndarray and buffer.ndim > 1 and buffer.flags.c_contiguous:
        # np.add.at is several times quicker on vectors than on rows. A negative row gives negative places, rightly.
        width = math.prod(buffer.shape[1:])
        places = index.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
        np.add.at(buffer.reshape(-1), places.reshape(-1), np.reshape(values, -1))
    else:
        np.add.at(buffer, index, values)


def _scatter_lazily(values: Any, shape: Shape, index: Any) -> Any:
    """`scatter` for arrays of other libraries, such as Dask's, by the functions that those dispatch."""
    if _is_basic(index):
        parts = tuple(part for part in (index if type(index) is tuple else (index,)) if part is not None)
        total = np.zeros_like(values, shape=shape)
        if values.size:
            total[parts or ...] = np.reshape(values, np.broadcast_to(0, shape)[parts].shape)
        return total
    flat = np.ravel(values)
    places = np.zeros_like(flat, dtype=np.intp) + np.ravel(positions(shape)[index])
    total = np.bincount(places, np.real(flat), math.prod(shape))
    if flat.dtype.kind == "c":
        total = total + 1j * np.bincount(places, np.imag(flat), math.prod(shape))
    return np.reshape(total, shape).astype(flat.dtype)


@primitive
def scatter(values: Any, shape: Shape, index: Any) -> Any:
    """Zeros of this shape, with `values` added at `index`. `values` has the shape that the index selects."""
    if not isinstance(values, _NUMPY):
        return _scatter_lazily(values, shape, index)
    total = np.zeros(shape, np.result_type(values))
    if _never_repeats(index):
        total[index] = values
    else:
        _add_at(total, index, values)
    return total


def getitem_transpose(dy: Any, x: Any, index: Any) -> InplaceableThunk:
    def add_to(buffer: Any) -> Any:
        if not isinstance(dy, _NUMPY) and not isinstance(buffer, Tracer):  # a plain buffer can't hold this cotangent
            return buffer + scatter(dy, x.shape, index)
        if type(index) in _BASIC or _is_basic(index) or _never_repeats(index):
            buffer[index] += dy
        else:
            _add_at(buffer, index, dy)
        return buffer

    return InplaceableThunk(add_to, Thunk(lambda: scatter(dy, x.shape, index)))


linear_rule(operator.getitem, getitem_transpose)
linear_rule(scatter, lambda dy, values, shape, index: (dy if shape else np.copy(dy))[index])


@composite_rule(operator.getitem, (float, complex, int))
def getitem_of_number(x: Any, index: Any) -> Any:
    """A Python number can't be indexed, but it may stand for a NumPy scalar, which can."""
    return np.copy(x)[index]
