"""What tables on a line and on a grid share. They may be bounded, or filled outside."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._mirrors import Array
from .._stencils import Stencil, linear_stencil
from .._tracers import indexable
from .._values import in_floats, is_zero, replaced
from ._queries import column, interval_of

DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}


def line_stencil(x: Array, at: Array, leftmost: bool = False) -> Stencil:
    """On a knot that repeats, it reads the last of those values, or with `leftmost` the first."""
    if len(x) == 1:
        return Stencil(np.zeros((1, len(at)), int), np.ones((1, len(at))))
    cell = interval_of(x, at)
    x = indexable(x, cell)
    if leftmost:
        before = interval_of(x, at, "left")
        cell = np.where(is_zero(x[np.minimum(before + 2, len(x) - 1)] - at), before, cell)
    knot = x[cell]
    offset, gap, width = at - knot, knot - x[np.maximum(cell - 1, 0)], x[cell + 1] - knot
    no_gap, no_width = is_zero(gap), is_zero(width)
    ahead = replaced(offset / replaced(width, no_width, np.inf), no_width, 1)
    return linear_stencil(cell, ahead, -offset / replaced(gap, no_gap, np.inf), is_zero(offset) & ~no_gap)


def filled(y: Array, outside: Array, bounds_error: bool, fill: Any) -> Array:
    if bounds_error and np.any(outside):
        raise ValueError("a point is out of the table's bounds. To allow that, pass bounds_error=False.")
    if bounds_error:
        return y
    return replaced(y, column(outside, y.ndim), in_floats(np.nan if fill is None else fill).astype(y.dtype))
