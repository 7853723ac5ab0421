"""Dask arrays as values: telling them apart, and giving a tangent its value's chunks."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..core.dispatch.primitive import primitive
from ..core.values.aliases import AnyTangent, Array, Function, Value
from ..core.values.arrays import deferred_kind, example_of, same_lengths


def is_lazy(x: Value) -> bool:
    """Whether `x` is, or stands for, a Dask array."""
    return deferred_kind(example_of(x)) is not None and not isinstance(x, (list, tuple))


def without_unread_data(f: Function, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args`, with dummies for the lazy arrays if `f` reads only shapes and dtypes, yet Dask would compute for it."""
    if f is not np.size and f is not np.isrealobj and f is not np.common_type:
        return args
    return tuple(np.broadcast_to(np.zeros((), x.dtype), x.shape) if is_lazy(x) else x for x in args)


@primitive
def rechunk(x: Array, *args: Value, **options: Any) -> Any:
    """`x.rechunk(...)`. An array in memory becomes lazy."""
    return sys.modules["dask.array"].asarray(x).rechunk(*args, **options)


def _sound_chunks(x: Array) -> tuple[tuple[int, ...], ...]:
    """Slicing may leave an empty chunk beside a single entry. Dask would then broadcast the entry into both."""
    return tuple((1,) if n == 1 else chunks for n, chunks in zip(x.shape, x.chunks))


def chunked_like(dx: AnyTangent, x: Array) -> Any:
    """`dx`, which has the shape of the lazy `x`, as a lazy array with the same chunks."""
    chunks = _sound_chunks(example_of(x))
    if not is_lazy(dx):
        return rechunk(dx, chunks)
    changes = {axis: own for axis, own in enumerate(chunks) if not same_lengths(example_of(dx).chunks[axis], own)}
    return rechunk(dx, changes) if changes else dx
