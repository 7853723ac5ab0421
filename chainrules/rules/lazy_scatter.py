"""The transpose of indexing for lazy arrays, such as Dask's, which have no `np.add.at`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def _is_lazy(x: Any) -> bool:
    return hasattr(x, "__array_function__") and not isinstance(x, np.ndarray)


def _unmask(mask: Any, values: Any) -> Any:
    block = np.zeros(mask.shape, values.dtype)
    block[mask] = values.reshape(np.count_nonzero(mask))
    return block


def _can_assign(parts: tuple[Any, ...]) -> bool:
    """A lazy assignment takes slices with either integers or one vector, and doesn't add up repeats."""
    others = [np.asarray(part) for part in parts if not isinstance(part, (slice, type(...)))]
    if all(part.ndim == 0 and part.dtype != bool for part in others):
        return True
    vector = others[0]
    if len(others) > 1 or vector.ndim != 1:
        return False
    return vector.dtype == bool or (vector.min() >= 0 and len(np.unique(vector)) == len(vector))


def scatter_lazily(values: Any, shape: tuple[int, ...], index: Any, like: Any) -> Any:
    """`scatter`, where `values` or `like` is lazy. The result is chunked as `like` is, if that is given."""
    dtype = np.result_type(values)
    total = np.zeros_like(values, shape=shape) if like is None else np.zeros_like(like, dtype=dtype)
    if _is_lazy(index) and index.dtype == bool and index.shape == shape:
        # Each block of the selection came from one block of the flattened mask.
        mask: Any = np.ravel(index) if like is None else np.ravel(like) | np.ravel(index)
        return mask.map_blocks(_unmask, values, dtype=dtype, meta=np.empty(0, dtype)).reshape(shape)
    if 0 in np.shape(values):
        return total
    parts = tuple(part for part in (index if isinstance(index, tuple) else (index,)) if part is not None)
    if _can_assign(parts):
        total[parts or ...] = np.reshape(values, total[parts].shape)
        return total
    size = math.prod(shape)
    flat = np.ravel(values if _is_lazy(values) else np.asarray(values, like=total))
    places = np.zeros_like(flat, dtype=np.intp) + np.ravel(np.arange(size).reshape(shape)[index])
    sums = np.bincount(places, np.real(flat), size)
    if dtype.kind == "c":
        sums = sums + 1j * np.bincount(places, np.imag(flat), size)
    return total + np.reshape(sums, shape).astype(dtype)
