"""Dask arrays as values: telling them apart, and giving a tangent its value's chunks."""

from __future__ import annotations

import sys

from ..core.dispatch.primitive import primitive
from ..core.values.aliases import AnyTangent, Array, Value
from ..core.values.arrays import deferred_kind, example_of, same_lengths


def is_lazy(x: Value) -> bool:
    """Whether `x` is, or stands for, a Dask array."""
    return deferred_kind(example_of(x)) is not None and not isinstance(x, (list, tuple))


@primitive
def rechunk(x: Array, *args: Value, **options: Value) -> Array:
    """`x.rechunk(...)`. An array in memory becomes lazy."""
    return sys.modules["dask.array"].asarray(x).rechunk(*args, **options)


def _sound_chunks(x: Array) -> tuple[tuple[int, ...], ...]:
    """Slicing may leave an empty chunk beside a single entry. Dask would then broadcast the entry into both."""
    return tuple((1,) if n == 1 else chunks for n, chunks in zip(x.shape, x.chunks))


def chunked_like(dx: AnyTangent, x: Array) -> Array:
    """`dx`, which has the shape of the lazy `x`, as a lazy array with the same chunks."""
    chunks = _sound_chunks(example_of(x))
    if not is_lazy(dx):
        return rechunk(dx, chunks)
    changes = {axis: own for axis, own in enumerate(chunks) if not same_lengths(example_of(dx).chunks[axis], own)}
    return rechunk(dx, changes) if changes else dx
