"""An image as a spline: its coefficients, and the stencil that reads them at a coordinate."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy.ndimage

from ... import ignore_derivatives, linear_rule
from .._arrays import bordered
from .._mirrors import Array, opaque, opaque_constant
from .._stencils import Stencil, linear_stencil
from .._values import is_zero, replaced, within

_SHORT = 48
"""Along a shorter axis, the way in which SciPy starts its recursion spoils the symmetry of the prefilter."""
_MARGIN = 12
"""What SciPy adds to each side of the image, for the modes that its prefilter lacks."""


@opaque
def _recursive_prefilter(x: Array, order: int, mode: str) -> Array:
    return scipy.ndimage.spline_filter1d(x, order, -1, x.dtype, mode)


def _prefilter_transpose(dy: Array, x: Any, order: int, mode: str) -> Array:
    """The filter is symmetric. Where it mirrors the image about the end points, those count half."""
    weights = np.ones(x.shape[-1])
    weights[[0, -1]] = 0.5 if mode in ("mirror", "constant", "grid-constant", "wrap") else 1
    return weights * _recursive_prefilter(dy / weights, order, mode)


linear_rule(_recursive_prefilter, _prefilter_transpose)


def prefiltered(x: Array, order: int, axis: int, mode: str) -> Array:
    """The coefficients of the spline that passes through `x` along the axis."""
    x = np.moveaxis(x, axis, -1)
    if x.shape[-1] < _SHORT:
        return np.moveaxis(x @ _recursive_prefilter(np.eye(x.shape[-1]), order, mode), -1, axis)
    return np.moveaxis(_recursive_prefilter(x, order, mode), -1, axis)


def coefficients(x: Array, order: int, mode: str, cval: Any, prefilter: bool) -> tuple[Array, int]:
    """The table that stencils read, and where the image starts in it. With "grid-constant", each axis ends in cval."""
    start = 0
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            start = _MARGIN
            x = np.pad(x, start, "edge") if mode == "nearest" else bordered(x, start, cval)
        for axis in range(x.ndim):
            x = prefiltered(x, order, axis, mode)
    return bordered(x, (0, 1), cval) if mode == "grid-constant" else x, start


@opaque_constant
def _nearest_entries(positions: Array, size: int, mode: str) -> Array:
    """The index that each position reads, beyond the edges too. SciPy is asked, for the sake of its ties."""
    beyond = ~((positions >= 0) & (positions <= size - 1))
    indices = np.where(beyond, 0, positions + 0.5).astype(np.intp)
    if beyond.any():
        at = np.nan_to_num(positions[beyond], posinf=size, neginf=-1)[None]
        indices[beyond] = scipy.ndimage.map_coordinates(np.arange(size), at, order=0, mode=mode, cval=size - 1)
    return indices


@functools.cache
def _pieces(order: int) -> Array:
    """Row j has the coefficients, in rising powers, of the piece of the uniform B-spline that weights tap j."""

    def coefficient(tap: int, power: int) -> float:
        terms = range(order - tap + 1)
        total = sum((-1) ** i * math.comb(order + 1, i) * (order - tap - i) ** (order - power) for i in terms)
        return math.comb(order, power) * total / math.factorial(order)

    return np.array([[coefficient(tap, power) for power in range(order + 1)] for tap in range(order + 1)])


def stencil(at: Array, size: int, order: int, mode: str) -> Stencil:
    """For coordinates along an axis of the table, which has this size."""
    if not order:
        return Stencil(_nearest_entries(at, size, mode)[None], np.ones((1, len(at))))
    if mode == "wrap" and size > 1:  # the two end points coincide
        place = ignore_derivatives(at)
        at = replaced(at, ~within(at, 0, size - 1), at - (np.trunc(place / (size - 1)) - (place < 0)) * (size - 1))
    moved = at if order % 2 else at + 0.5
    cell = np.floor(ignore_derivatives(moved))
    if order == 1:
        inner = True
        if mode in ("constant", "wrap"):  # the image jumps at its edges, so only the inner slope counts there
            cell, inner = np.minimum(cell, size - 2), cell > 0
        taps = linear_stencil(cell, at - cell, cell - at, is_zero(at - cell) & inner)
    else:
        powers = [np.ones(len(at)), moved - cell]
        while len(powers) <= order:
            powers.append(powers[-1] * powers[1])
        taps = Stencil(cell + np.arange(order + 1)[:, None] - order // 2, _pieces(order) @ np.stack(powers))
    edge = "mirror" if mode in ("constant", "wrap") else mode
    return taps._replace(indices=_nearest_entries(taps.indices, size, edge))
