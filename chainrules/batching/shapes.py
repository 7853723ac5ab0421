"""Functions that reshape, rearrange or join arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..core.values.aliases import Array, Value
from .axes import Axis, flat, from_end
from .table import Batch, Call, Operand, aligned, batches, reshaped, spread


@batches(np.reshape)
def reshape(call: Call, a: Batch, shape: Value = None, order: str = "C", **options: Value) -> Array:
    return call.stacked(a.array) if order == "C" else None


@batches(np.ravel)
def ravel(call: Call, a: Batch, order: str = "C") -> Array:
    return reshape(call, a, order=order)


@batches(np.squeeze, np.expand_dims)
def change_unit_axes(call: Call, a: Batch, axis: Axis = None) -> Array:
    return call.stacked(a.array)


@batches(np.transpose)
def transpose(call: Call, a: Batch, axes: Axis = None) -> Array:
    order = np.ravel(from_end(axes, a.ndim)).astype(int).tolist()
    return np.transpose(a.array, (0, *(a.ndim + 1 + i for i in (order[::-1] if axes is None else order))))


@batches(np.swapaxes, np.moveaxis)
def move_axes(call: Call, a: Batch, first: Axis, second: Axis) -> Array:
    return call.f(a.array, from_end(first, a.ndim), from_end(second, a.ndim))


@batches(np.broadcast_to)
def broadcast_to(call: Call, a: Batch, shape: Value, subok: bool = False) -> Array:
    return np.broadcast_to(aligned(a, call.example.ndim), (call.size, *call.example.shape))


@batches(np.tril, np.triu)
def triangle(call: Call, m: Batch, k: int = 0) -> Array:
    return call.f(broadcast_to(call, m, None), k)


@batches(np.concatenate)
def concatenate(call: Call, arrays: Sequence[Operand], axis: int | None = 0, **options: Value) -> Array:
    parts = _parts(call, arrays)
    if axis is None:
        return np.concatenate([reshaped(x, (call.size, math.prod(x.shape[1:]))) for x in parts], 1, **options)
    return np.concatenate(parts, from_end(axis, call.example.ndim), **options)


@batches(np.stack)
def stack(call: Call, arrays: Sequence[Operand], axis: int = 0, **options: Value) -> Array:
    return np.stack(_parts(call, arrays), from_end(axis, call.example.ndim), **options)


@batches(np.hstack, np.vstack, np.dstack, np.column_stack)
def stack_along(call: Call, arrays: Sequence[Operand], **options: Value) -> Array:
    """Each gives its parts the axes that they lack, as it would a part that stood alone, and then joins them."""
    parts = [reshaped(x, (call.size, *call.f([np.empty(x.shape[1:], bool)]).shape)) for x in _parts(call, arrays)]
    axis = {np.vstack: 0, np.dstack: 2}.get(call.f, min(call.example.ndim - 1, 1))
    return np.concatenate(parts, axis + 1, **options)


def _parts(call: Call, arrays: Operand) -> list[Array]:
    if type(arrays) is Batch:
        return [arrays.array[:, i] for i in range(arrays.shape[0])]
    return [spread(x, call.size) for x in arrays]


_SELECTING = (
    np.fliplr,
    np.flipud,
    np.rot90,
    np.diag,
    np.diagflat,
    np.tile,
    np.resize,
    np.lib.stride_tricks.sliding_window_view,
)


@batches(*_SELECTING)
def select(call: Call, a: Batch, *args: Value, **kwargs: Value) -> Array:
    """Each entry of the result is zero or an entry of `a`. The function tells which, when it is given numbers."""
    numbers = call.f(np.arange(1, math.prod(a.shape) + 1).reshape(a.shape), *args, **kwargs)
    picked = np.take(flat(a), numbers - 1, axis=1)
    return picked if numbers.all() else np.where(numbers > 0, picked, np.zeros((), picked.dtype))
