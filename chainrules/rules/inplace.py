"""NumPy's functions that write to an argument, defined by `x[index] = values`. The engine must allow such writes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import Tracer
from ..core import ArrayLike, TracerError, as_array, composite_rule
from .aliases import Array, Function
from .exact_value import constant_call
from .indexing import Shape, positions
from .selecting import along_axis, in_range, unravelled


def require_traced(target: Any, name: str) -> None:
    if not isinstance(target, Tracer):
        raise TracerError(
            f"np.{name} would lose the derivatives that it writes into a plain {type(target).__name__}.\n"
            "Make the array from a traced one, as in np.zeros_like(x, shape=...), or wrap the code in chainrules.adapt."
        )


def _write_cyclically(a: Array, places: Array, values: Array) -> None:
    """`a.flat[places] = values`, which repeats the values as often as it needs to."""
    if np.size(values) and np.size(places):
        target = a if a.ndim else a[None]
        turns = np.arange(np.size(places)) % np.size(values)  # mode="wrap" would subtract, a period at a time
        target[unravelled(places, target.shape)] = np.take(values, turns)


def _sources(write: Function, shape: Shape, selection: Any, values_shape: Shape, *options: Any) -> Array:
    """For each entry of an array, the position of the value that `write` puts there, or -1."""
    sources = np.full(shape, -1)
    write(sources, selection, positions(values_shape), *options)
    return sources


def _write_as(write: Function, a: Array, selection: Any, values: Array, *options: Any) -> None:
    """Do what NumPy's `write` does. Running it on positions tells which value goes where."""
    sources = constant_call(_sources, write, a.shape, selection, np.shape(values), *options)
    if np.size(values):
        a[...] = np.where(sources < 0, a, np.take(values, sources))


@composite_rule(np.put, object, ArrayLike, ArrayLike)
def put(a: Array, ind: Any, v: Array, mode: str = "raise") -> None:
    require_traced(a, "put")
    if np.size(ind) and not a.size:
        raise IndexError("np.put can't write to an empty array.")
    _write_cyclically(a, np.ravel(in_range(ind, a.size, mode)), v)


@composite_rule(np.put_along_axis, object, object, ArrayLike)
def put_along_axis(arr: Array, indices: Any, values: Array, axis: int | None) -> None:
    require_traced(arr, "put_along_axis")
    if axis is None or np.ndim(indices) != arr.ndim or indices.dtype.kind not in "iu":
        _write_as(np.put_along_axis, arr, indices, values, axis)
    else:
        arr[along_axis(arr.shape, indices, np.lib.array_utils.normalize_axis_index(axis, arr.ndim))] = values


@composite_rule(np.putmask)
def putmask(a: Array, mask: Array, values: Array) -> None:
    require_traced(a, "putmask")
    _write_as(np.putmask, a, mask, as_array(values))


@composite_rule(np.place, object, object, ArrayLike)
def place(arr: Array, mask: Array, vals: Any) -> None:
    require_traced(arr, "place")
    _write_as(np.place, arr, mask, vals)


@composite_rule(np.fill_diagonal, object, ArrayLike)
def fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    require_traced(a, "fill_diagonal")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"np.fill_diagonal needs a matrix, or more axes of equal length, not shape {a.shape}.")
    width = a.shape[-1]
    end = a.size if wrap else min(a.size, width**a.ndim)
    _write_cyclically(a, np.arange(0, end, sum(width**k for k in range(a.ndim))), val)


@composite_rule(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Array = True) -> None:
    require_traced(dst, "copyto")
    src, where = as_array(src), as_array(where)
    dtype = np.result_type(src, dst.dtype) if isinstance(src, (int, float, complex)) else np.result_type(src)
    if not np.can_cast(dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {dst.dtype!r} according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)
