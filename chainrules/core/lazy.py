"""Dask arrays as values: telling them apart, and giving a tangent its value's chunks. Dask is never imported here."""

from __future__ import annotations

import sys
from typing import Any

from .arrays import Wrapper, plain, shape_of
from .primitive import primitive

DASK = "dask.array.core"


def is_lazy(x: Any) -> bool:
    """Whether `x` is, or stands for, a Dask array."""
    cls = getattr(sys.modules.get(DASK), "Array", None)
    return cls is not None and isinstance(plain(x) if isinstance(x, Wrapper) else x, cls)


def holds_lazy(values: Any) -> bool:
    """Whether one of the `values`, or of the lists and tuples among them, is lazy."""
    cls = getattr(sys.modules.get(DASK), "Array", ())
    for x in values:
        while isinstance(x, Wrapper):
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


@primitive
def rechunk(x: Any, *args: Any, **options: Any) -> Any:
    """`x.rechunk(...)`. An array in memory becomes lazy."""
    return sys.modules["dask.array"].asarray(x).rechunk(*args, **options)


def chunked_like(dx: Any, x: Any) -> Any:
    """`dx`, which has the shape of the lazy `x`, as a lazy array with the same chunks."""
    chunks = plain(x).chunks
    if is_lazy(dx) and all(map(same_lengths, plain(dx).chunks, chunks)):
        return dx
    return rechunk(dx, chunks)
