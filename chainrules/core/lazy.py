"""Dask arrays as values: telling them apart, and giving a tangent its value's chunks. Dask is never imported here."""

from __future__ import annotations

import sys
import traceback
from typing import Any

import numpy as np

from .arrays import TracerBase, plain, shape_of
from .primitive import primitive

DASK = "dask.array.core"


def is_lazy(x: Any) -> bool:
    """Whether `x` is, or stands for, a Dask array."""
    cls = getattr(sys.modules.get(DASK), "Array", None)
    return cls is not None and isinstance(plain(x) if isinstance(x, TracerBase) else x, cls)


def holds_lazy(values: Any) -> bool:
    """Whether one of the `values`, or of the lists and tuples among them, is lazy."""
    cls = getattr(sys.modules.get(DASK), "Array", ())
    for x in values:
        while isinstance(x, TracerBase):
            x = x.value
        if isinstance(x, cls) or (type(x) in (list, tuple) and holds_lazy(x)):
            return True
    return False


def has_unknown_size(x: Any) -> bool:
    """Dask gives the length NaN to an axis that a lazy mask has selected from."""
    return any(n != n for n in shape_of(x))


def same_lengths(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    """`a == b`, where two unknown lengths count as equal."""
    return len(a) == len(b) and all(m == n or (m != m and n != n) for m, n in zip(a, b))


def is_dask_naming() -> bool:
    """Whether the caller runs because Dask is making up a name for a part of a graph."""
    return any(frame.f_globals.get("__name__") == "dask.tokenize" for frame, _ in traceback.walk_stack(sys._getframe()))


def without_unread_data(f: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args`, with dummies for the lazy arrays if `f` reads only shapes and dtypes, yet Dask would compute for it."""
    if f is not np.size and f is not np.isrealobj and f is not np.common_type:
        return args
    return tuple(np.broadcast_to(np.zeros((), x.dtype), x.shape) if is_lazy(x) else x for x in args)


@primitive
def rechunk(x: Any, *args: Any, **options: Any) -> Any:
    """`x.rechunk(...)`. An array in memory becomes lazy."""
    return sys.modules["dask.array"].asarray(x).rechunk(*args, **options)


def _sound_chunks(x: Any) -> tuple[tuple[int, ...], ...]:
    """Slicing may leave an empty chunk beside a single entry. Dask would then broadcast the entry into both."""
    return tuple((1,) if n == 1 else chunks for n, chunks in zip(x.shape, x.chunks))


def own_copy(x: Any) -> Any:
    """A Dask array that is safe to compute with, and that a later write to `x` doesn't change. It copies no data."""
    return chunked_like(x, x).copy()


def chunked_like(dx: Any, x: Any) -> Any:
    """`dx`, which has the shape of the lazy `x`, as a lazy array with the same chunks."""
    chunks = _sound_chunks(plain(x))
    if not is_lazy(dx):
        return rechunk(dx, chunks)
    changes = {axis: own for axis, own in enumerate(chunks) if not same_lengths(plain(dx).chunks[axis], own)}
    return rechunk(dx, changes) if changes else dx
