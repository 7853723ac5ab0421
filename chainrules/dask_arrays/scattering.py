"""The transpose of indexing for Dask arrays: one axis at a time, each block gets the values that belong to it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from types import EllipsisType

import dask.array as da
import numpy as np

from ..core.authoring.linear import linear_rule
from ..core.dispatch.primitive import primitive
from ..core.dispatch.terms import RULE_SET, declare_terms
from ..core.values.aliases import Array, Function, NDArray, Shape
from ..rules.indexing import along, flat_places, scatter, scatter_like
from ..rules.overriding import override
from .chunking import is_lazy
from .guarded import guarded

declare_terms(__name__, RULE_SET)

Part = int | slice | EllipsisType | Array | None
Index = Part | tuple[Part, ...]
Chunks = tuple[int, ...]


def _place(values: Array, target: NDArray | list[tuple[int, Array]], axis: int) -> Array:
    """A block of zeros with `values` added in. `target` holds its length along the axis, and the places there."""
    ((length, places),) = target
    return scatter(values, (*values.shape[:axis], length, *values.shape[axis + 1 :]), along(axis, places))


def _unmask(values: Array, mask: Array, axis: int) -> Array:
    return _place(values, [(len(mask), mask)], axis)


def _place_those_within(values: Array, bounds: NDArray, places: Array, axis: int) -> Array:
    ((start, stop),) = bounds
    within = (start <= places) & (places < stop)
    return _place(np.compress(within, values, axis), [(stop - start, places[within] - start)], axis)[..., None]


def _one_per_block(objects: Sequence[object]) -> Array:
    """A lazy vector with one object in each block."""
    return da.from_array(np.fromiter(objects, object, len(objects)), chunks=1)


def _by_blocks(f: Function, values: Array, axis: int, chunks: Chunks, second: Array) -> Array:
    """`f` on each block of `values`, and the block of the vector `second` that has the same number along `axis`."""
    axes = tuple(range(values.ndim))
    options = {"align_arrays": False, "adjust_chunks": {axis: chunks}, "meta": np.empty((0,) * len(axes), values.dtype)}
    return da.blockwise(f, axes, values, axes, second, (axis,), axis, None, **options)


def _bounds(chunks: Chunks) -> list[tuple[int, int]]:
    """The start and stop of each chunk."""
    return list(itertools.pairwise(itertools.accumulate(chunks, initial=0)))


def _scatter_slice(values: Array, axis: int, chunks: Chunks, index: slice) -> Array:
    if index == slice(None):
        return values
    places = range(*index.indices(sum(chunks)))
    if places.step < 0:
        places, values = places[::-1], np.flip(values, axis)
    counts, targets = [], []
    for start, stop in _bounds(chunks):
        own = places[len(range(places.start, start, places.step)) : len(range(places.start, stop, places.step))]
        counts.append(len(own))
        targets.append((stop - start, slice(own.start - start, own.stop - start, own.step) if own else slice(0)))
    return _by_blocks(_place, values.rechunk({axis: tuple(counts)}), axis, chunks, _one_per_block(targets))


def _scatter_vector(values: Array, axis: int, chunks: Chunks, index: Array) -> Array:
    places = np.flatnonzero(index) if index.dtype == bool else index.astype(np.intp) % max(sum(chunks), 1)
    if np.any(places[1:] < places[:-1]):
        order = np.argsort(places, kind="stable")
        places, values = places[order], values[(*[slice(None)] * axis, order)]
    per_block = [places[slice(*np.searchsorted(places, pair))] - pair[0] for pair in _bounds(chunks)]
    values = values.rechunk({axis: tuple(map(len, per_block))})
    return _by_blocks(_place, values, axis, chunks, _one_per_block(list(zip(chunks, per_block))))


def _scatter_lazy_vector(values: Array, axis: int, chunks: Chunks, index: Array) -> Array:
    if index.dtype == bool:  # each block of the selection came from one block of the mask, cut as the array is too
        # `|` with an array of False gives the mask the array's chunk boundaries too.
        mask = index if chunks == index.chunks[0] or math.isnan(sum(chunks)) else index | _falses(chunks)
        return _by_blocks(_unmask, values, axis, mask.chunks[0], mask)
    # Any block of places may point into any block of the result.
    axes, source = tuple(range(values.ndim)), values.ndim
    return da.blockwise(
        _place_those_within,
        (*axes, source),
        *(values, tuple(source if i == axis else i for i in axes)),
        *(_one_per_block(_bounds(chunks)), (axis,)),
        *(index.astype(np.intp) % sum(chunks), (source,)),
        *(axis, None),
        adjust_chunks={axis: chunks, source: 1},
        meta=np.empty((0,) * (values.ndim + 1), values.dtype),
    ).sum(axis=-1)


def _falses(chunks: Chunks) -> Array:
    return da.zeros(sum(chunks), chunks=(chunks,), dtype=bool)


def _is_integer(part: Part) -> bool:
    return isinstance(part, (int, np.integer)) and not isinstance(part, bool)


def _undoing(part: Part) -> Part:
    """The index that removes the axis that `part` added, or restores the one that it removed."""
    return 0 if part is None else None if _is_integer(part) or getattr(part, "ndim", 1) == 0 else slice(None)


@override(scatter_like, da.Array)
def scatter_with_chunks(values: Array, x: Array, index: Index) -> Array:
    return scatter_lazily(values, x.shape, index, np.zeros_like(x, dtype=bool) if is_lazy(x) else None)


@primitive
def scatter_lazily(values: Array, shape: Shape, index: Index, like: da.Array | None = None) -> Array:
    """Lazy zeros of this shape, with `values` added at `index`. `like` has the indexed array's chunks, if any."""
    values = guarded(da.asarray(values))
    was_lazy, like = like is not None, guarded(da.zeros(shape, dtype=bool)) if like is None else like
    if 0 in values.shape:
        return np.zeros_like(like, values.dtype)
    parts = [
        np.asarray(part) if isinstance(part, (list, tuple, range, bool)) else part
        for part in (index if isinstance(index, tuple) else (index,))
    ]
    parts = [operator.index(p) if type(p) is np.ndarray and not p.ndim and p.dtype != bool else p for p in parts]
    arrays = [part for part in parts if hasattr(part, "ndim") and not _is_integer(part)]
    if was_lazy and len(parts) == 1 and getattr(parts[0], "ndim", 0) > 1 and math.isnan(values.size):
        flat = _scatter_lazy_vector(values, 0, like.ravel().chunks[0], np.ravel(da.asarray(parts[0])))
        return np.reshape(guarded(flat), shape)
    # Dask leaves each axis in its place. NumPy does too, unless an array meets an integer or another array.
    in_place = len(arrays) == 1 and arrays[0].ndim == 1 and (was_lazy or not any(map(_is_integer, parts)))
    if arrays and not in_place and not any(map(is_lazy, arrays)):
        flat = _scatter_vector(np.ravel(values), 0, like.ravel().chunks[0], flat_places(shape, index))
        return np.reshape(guarded(flat), shape)

    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * (len(shape) - sum(part is not None and part is not ... for part in parts))
    values = values[tuple(map(_undoing, parts))]
    for axis, (part, chunks) in enumerate(zip((part for part in parts if part is not None), like.chunks)):
        if isinstance(part, slice):
            values = _scatter_slice(values, axis, chunks, part)
        elif is_lazy(part):
            values = _scatter_lazy_vector(values, axis, chunks, part if part.ndim else part[None])
        else:
            values = _scatter_vector(values, axis, chunks, np.atleast_1d(part))
    return guarded(values)


override(scatter, da.Array)(scatter_lazily.body)
linear_rule(scatter_lazily, lambda dy, values, shape, index, like=None: (dy if shape else np.copy(dy))[index])
