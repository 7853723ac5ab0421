"""Geometric transforms. Each reads the spline of the image at coordinates; SciPy gives the value itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from ... import checkpoint, constant_call, with_value
from .._mirrors import Array, mirrored
from .._stencils import interpolated
from .._values import in_double, replaced, within
from ._arguments import delivered, per_axis
from ._splines import coefficients, prefiltered, stencil

_BLOCK = 2**21
"""How many entries are gathered at once. Beyond that, the backward pass gathers each block again."""


def _read(table: Array, points: Sequence[Array], cval: Any, order: int, mode: str) -> Array:
    """The spline at points, of which each leading axis of the table has a coordinate."""
    y = interpolated(table, [stencil(at, size, order, mode) for at, size in zip(points, table.shape)])
    if mode != "constant":
        return y
    inside = functools.reduce(np.logical_and, (within(at, 0, size - 1) for at, size in zip(points, table.shape)))
    return replaced(y, np.reshape(~inside, (-1,) + (1,) * (y.ndim - 1)), cval)


def _at_points(x: Array, points: Array, order: int, mode: str, cval: Any, prefilter: bool) -> Array:
    table, start = coefficients(x, order, mode, cval, prefilter)
    points = np.reshape(points, (x.ndim, -1)) + start
    block = max(_BLOCK, 4 * table.size) // (order + 1) ** x.ndim + 1
    if points.shape[1] <= block:
        return _read(table, points, cval, order, mode)
    read = checkpoint(functools.partial(_read, order=order, mode=mode))
    return np.concatenate([read(table, points[:, i : i + block], cval) for i in range(0, points.shape[1], block)])


def _on_grid(x: Array, grid: Sequence[Array], order: int, mode: str, cval: Any, prefilter: bool) -> Array:
    """On the product of a vector of coordinates for each axis, which can be read one axis at a time."""
    y, start = coefficients(x, order, mode, cval, prefilter)
    for at in grid:
        y = np.moveaxis(_read(y, [at + start], cval, order, mode), 0, -1)
    return y


@mirrored(scipy.ndimage.map_coordinates)
def map_coordinates(
    input: Array,
    coordinates: Array,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    x, points, options = in_double(input), in_double(coordinates), (order, mode, cval, prefilter)
    value = constant_call(scipy.ndimage.map_coordinates, x, points, None, *options)
    return delivered(with_value(_at_points(x, points, *options), value), input, output)


@mirrored(scipy.ndimage.shift)
def shift(
    input: Array,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    x, options = in_double(input), (order, mode, cval, prefilter)
    value = constant_call(scipy.ndimage.shift, x, shift, None, *options)
    grid = [np.arange(float(size)) - step for size, step in zip(x.shape, per_axis(shift, x.ndim))]
    return delivered(with_value(_on_grid(x, grid, *options), value), input, output)


@mirrored(scipy.ndimage.zoom)
def zoom(
    input: Array,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    x, options = in_double(input), (order, mode, cval, prefilter)
    value = constant_call(scipy.ndimage.zoom, x, zoom, None, *options, grid_mode=grid_mode)
    grid = [
        (np.arange(new) + 0.5) * (old / max(new, 1)) - 0.5
        if grid_mode
        else np.arange(new) * ((old - 1) / max(new - 1, 1))
        for old, new in zip(x.shape, value.shape)
    ]
    return delivered(with_value(_on_grid(x, grid, *options), value), input, output)


@mirrored(scipy.ndimage.affine_transform)
def affine_transform(
    input: Array,
    matrix: Array,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    x, matrix, options = in_double(input), in_double(matrix), (order, mode, cval, prefilter)
    if output_shape is None and not isinstance(output, type):
        output_shape = getattr(output, "shape", None) or None
    value = constant_call(scipy.ndimage.affine_transform, x, matrix, offset, output_shape, None, *options)
    if matrix.ndim == 2 and matrix.shape[1] == x.ndim + 1:  # homogeneous coordinates
        matrix, offset = matrix[: x.ndim, :-1], matrix[: x.ndim, -1]
    # Rounding decides whether a point on the edge is inside, so the sums are in SciPy's order.
    offset = in_double(per_axis(offset, x.ndim))
    if matrix.ndim == 1:
        y = _on_grid(x, [(np.arange(n) + b / a) * a for n, a, b in zip(value.shape, matrix, offset)], *options)
    else:
        points = offset[:, None]
        for axis, indices in enumerate(np.indices(value.shape, float)):
            points = points + matrix[:, axis, None] * np.ravel(indices)
        y = _at_points(x, points, *options)
    return delivered(with_value(y, value), input, output)


@mirrored(scipy.ndimage.spline_filter1d)
def spline_filter1d(
    input: Array, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Array:
    return delivered(prefiltered(in_double(input), order, axis, mode), input, output)


@mirrored(scipy.ndimage.spline_filter)
def spline_filter(input: Array, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Array:
    if order < 2:
        raise RuntimeError(f"the order of the spline must be 2 to 5, not {order}.")
    y = in_double(input)
    for axis in range(y.ndim):
        y = prefiltered(y, order, axis, mode)
    return delivered(y, input, output)
