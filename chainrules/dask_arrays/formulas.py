"""Where a NumPy rule, or a step of one, has to go otherwise on Dask arrays.

A length may be unknown, a cotangent should have its value's chunks, and nothing as large as the data fits in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import dask.array as da
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core import composite_rule, ignore_derivatives, linear_rule, strong_multiply
from ..core.dispatch.terms import RULE_SET, declare_terms
from ..core.values.aliases import Array, NDArray, Shape
from ..core.values.arrays import example_of
from ..rules.aliases import Axis
from ..rules.indexing import positions_in, scatter_like
from ..rules.moments import require_normalisable
from ..rules.overriding import override
from ..rules.recurrence import recurrence
from ..rules.reduced_axes import broadcast_like, reduced_axes, restore_axes, with_kept_axes
from ..rules.reductions import sum_transpose
from ..rules.selecting import take_transpose
from .chunking import is_lazy
from .guarded import guarded

declare_terms(__name__, RULE_SET)


@override(restore_axes, da.Array)
def restore_axes_by_indexing(y: Array, shape: Shape, axis: Axis) -> Array:
    """Dask can't reshape an array of unknown lengths."""
    axes = reduced_axes(len(shape), axis)
    return y[tuple(None if i in axes else slice(None) for i in range(len(shape)))]


@override(broadcast_like, da.Array)
def broadcast_to_chunks(x: Array, like: Array) -> Array:
    if not is_lazy(like):
        return np.broadcast_to(x, np.shape(like))
    return np.zeros_like(example_of(like), dtype=np.result_type(x)) + x


@override(sum_transpose, da.Array)
def sum_transpose_to_chunks(a: Array, axis: Axis, where: Array) -> Callable[[Array], Array]:
    like = ignore_derivatives(a)

    def transpose(dy: Array) -> Array:
        dx = broadcast_like(with_kept_axes(dy, np.shape(like), axis), like)
        return dx if where is True else np.where(where, dx, 0)

    return transpose


@override(positions_in, da.Array)
def refuse_positions(x: Array) -> NoReturn:
    raise NotImplementedError("the rule needs a table in memory that is as large as the array.")


@override(require_normalisable, da.Array)
def leave_unchecked(total: Array) -> None:
    """A lazy array isn't computed just to check it."""


def _continued(m: NDArray, b: NDArray, last: NDArray) -> NDArray:
    return recurrence(m, np.concatenate([b[:1] + strong_multiply(m[:1], last), b[1:]]))  # type: ignore[no-any-return]


@override(recurrence, da.Array)
def recurrence_by_blocks(m: Array, b: Array) -> Array:
    """Each block of steps starts from the last step of the one before."""
    meta = np.empty((0,) * b.ndim, np.result_type(m, b))
    m, b = da.broadcast_arrays(m, b)
    parts: list[da.Array] = []
    for k in np.flatnonzero(b.chunks[0]).tolist():
        f, last = (_continued, [parts[-1][-1:]]) if parts else (recurrence, [])
        parts.append(da.map_blocks(f, m.blocks[k], b.blocks[k], *last, meta=meta))
    return guarded(np.concatenate(parts) if parts else b)


def lazy_take_transpose(dy: Array, a: Array, indices: Array, axis: int | None = None, mode: str = "raise") -> Array:
    if axis is None and a.ndim > 1:
        raise ValueError("with no `axis`, Dask takes rows where NumPy takes entries. Give the axis.")
    return take_transpose(dy, a, indices, axis, mode)


def windows_transpose(dy: Array, x: Array, window_shape: int | Shape, axis: Axis = None, **options: bool) -> Array:
    """The k-th entries of all windows are one slice of x."""
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    total: Array = 0
    for place in np.ndindex(dy.shape[x.ndim :]):
        starts = np.bincount(axes, place, x.ndim).astype(int).tolist()
        index = tuple(slice(start, start + length) for start, length in zip(starts, dy.shape))
        total = total + scatter_like(dy[(..., *place)], x, index)
    return total


linear_rule(np.take, lazy_take_transpose, da.Array)
linear_rule(sliding_window_view, windows_transpose, da.Array)
composite_rule(np.copy, da.Array)(lambda a, order="K", subok=False: a.copy())  # Dask lacks it, and has no memory order
