"""Indexing, where the array, the index or both differ between examples."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from ..core.dispatch.interception import dispatch
from ..core.values.aliases import Array, Shape, Value
from ..core.values.arrays import as_array, dtype_of, shape_of
from ..tracing.views import is_basic
from .axes import flat, from_end
from .table import Batch, Call, Operand, aligned, batches, padded, spread


class Selection(NamedTuple):
    """An index into a batch. In what it selects, the axes `found` belong at `wanted`, with the batch axis first."""

    parts: tuple[Value, ...]
    found: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()

    def read(self, x: Array) -> Array:
        y = dispatch(operator.getitem, (x, self.parts), {})
        return y if self.found == self.wanted else np.moveaxis(y, self.found, self.wanted)

    def arranged(self, values: Array) -> Array:
        """A batch of selected entries, with its axes as the index has them."""
        return values if self.found == self.wanted else np.moveaxis(values, self.wanted, self.found)


def selection(index: Value, ndim: int, size: int, in_batch: bool = True) -> Selection:
    """The `Selection` for an index into examples of rank `ndim`: from their batch, or from one array for them all.

    NumPy puts the axes that arrays select where those arrays stand in the index, if they stand together, or else first.
    """
    parts = index if type(index) is tuple else (index,)
    if is_basic(index):
        return Selection((slice(None), *parts))
    parts = tuple(part if is_basic(part) and type(part) is not tuple else _as_index(part) for part in parts)
    picks = [k for k, part in enumerate(parts) if part is not None and part is not ... and type(part) is not slice]
    rank = max((1 if _is_mask(parts[k]) else len(shape_of(parts[k])) for k in picks), default=0)
    together = not picks or picks[-1] - picks[0] == len(picks) - 1
    if not any(type(part) is Batch for part in parts):
        return Selection((slice(None), *parts), (0 if together else rank,), (0,))
    if any(type(part) is Batch and _is_mask(part) for part in parts):
        raise NotImplementedError("the masks may select different numbers of entries.")
    used = sum(len(shape_of(part)) if _is_mask(part) else part is not None and part is not ... for part in parts)
    before = sum(ndim - used if part is ... else 1 for part in parts[: picks[0]]) if together else 0
    parts = tuple(aligned(part, rank) for part in parts)
    if not in_batch:
        return Selection(parts, (before,), (0,))
    moved = tuple(range(1, rank + 1))
    return Selection((padded(np.arange(size), rank), *parts), moved, tuple(before + axis for axis in moved))


def _as_index(part: Value) -> Operand:
    if type(part) is Batch:
        return part
    array = as_array(np.asarray(part) if type(part) is bool else part)
    return array.astype(np.intp) if type(part) in (list, tuple) and not array.size else array


def _is_mask(part: Value) -> bool:
    return hasattr(part, "shape") and dtype_of(part.example if type(part) is Batch else part).kind == "b"


@batches(operator.getitem)
def getitem(call: Call, x: Operand, index: Value) -> Array:
    batched = type(x) is Batch
    return selection(index, len(shape_of(x)), call.size, batched).read(x.array if batched else x)


@batches("scatter")
def scatter(call: Call, values: Operand, shape: Shape, index: Value) -> Array:
    at = selection(index, len(shape), call.size)
    return call.f(at.arranged(spread(values, call.size)), (call.size, *shape), at.parts)


@batches("_stays")
def stays(call: Call, shape: Shape, index: Value) -> Array:
    """Which writes through an index are not overwritten. Those of different examples never meet."""
    at = selection(index, len(shape), call.size)
    return np.moveaxis(call.f((call.size, *shape), at.parts), at.found, at.wanted)


@batches(np.take)
def take(call: Call, a: Operand, indices: Value, axis: int | None = None, mode: str = "raise") -> Array:
    if axis is None:
        a, axis = Batch(flat(a), np.ravel(a.example)) if type(a) is Batch else np.ravel(a), 0
    axis = operator.index(axis) % len(a.shape)
    if type(indices) is not Batch:
        return np.take(a.array, indices, axis + 1, mode=mode)  # type: ignore[call-overload]
    places, length = indices.array.astype(np.intp), a.shape[axis]
    places = {"raise": lambda: places, "wrap": lambda: places % length, "clip": lambda: places.clip(0, length - 1)}[
        mode
    ]()
    return getitem(call, a, (*[slice(None)] * axis, Batch(places, np.asarray(indices.example, np.intp))))


@batches(np.take_along_axis)
def take_along_axis(call: Call, arr: Operand, indices: Operand, axis: int | None = -1) -> Array:
    if axis is None:
        return take(call, arr, indices)
    stacks = [x.array if type(x) is Batch else x[None] for x in (arr, indices)]
    return dispatch(np.take_along_axis, (*stacks, from_end(axis, arr.ndim)), {})
