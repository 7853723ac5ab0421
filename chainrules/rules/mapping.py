"""NumPy's functions that apply the caller's function to parts of an array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import ArrayLike, as_array, composite_rule
from .aliases import Array, Axis, Function
from .shapes import converted


@composite_rule(np.apply_along_axis, object, object, ArrayLike)
def apply_along_axis(func1d: Function, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    axis = normalize_axis_index(axis, np.ndim(arr))
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError(f"np.apply_along_axis has no slices to work on in an array of shape {arr.shape}.")
    results = [as_array(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(outer)]

    # The first result fixes the shape and dtype of all.
    inner, dtype = np.shape(results[0]), np.result_type(results[0])
    results = [y if np.shape(y) == inner else np.broadcast_to(y, inner) for y in results]
    y = np.reshape(converted(np.stack(results), dtype), outer + inner)
    return np.moveaxis(y, range(len(outer), y.ndim), range(axis, axis + len(inner)))


@composite_rule(np.apply_over_axes, object, ArrayLike, view=True)
def apply_over_axes(func: Function, a: Array, axes: Axis) -> Array:
    ndim = np.ndim(a)
    for axis in axes if np.ndim(axes) else (axes,):
        axis = normalize_axis_index(axis, ndim)
        a = func(a, axis)
        if np.ndim(a) != ndim:
            a = np.expand_dims(a, axis)
        if np.ndim(a) != ndim:
            raise ValueError(f"np.apply_over_axes needs a function that keeps {ndim} dimensions, or drops only one.")
    return a
