"""Stencils: for each point, the entries of a table that interpolation reads along one axis, and their weights."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import strong_multiply
from ._mirrors import Array
from ._tracers import indexable, tracer_depth
from ._values import known_false


class Stencil(NamedTuple):
    """Both arrays have a row for each tap, and a column for each point."""

    indices: Array
    weights: Array
    spare: bool = False
    """Whether the last tap has weight 0 and is there for its derivative alone, so that it must not spread a NaN."""


def linear_stencil(cell: Array, ahead: Array, behind: Array, on_knot: Array) -> Stencil:
    """For points that lie `ahead` of the knot `cell`, as a share of the next interval.

    `behind` is the share of the interval before. On a knot, the slopes of the two sides count equally.
    """
    if not tracer_depth(ahead) or known_false(on_knot):
        return Stencil(np.stack([cell, cell + 1]), np.stack([1 - ahead, ahead]))
    ahead, behind = np.where(on_knot, ahead / 2, ahead), np.where(on_knot, behind / 2, 0)
    return Stencil(np.stack([cell, cell + 1, cell - on_knot]), np.stack([1 - ahead - behind, ahead, behind]), True)


def interpolated(table: Array, stencils: Sequence[Stencil]) -> Array:
    """The table's value at each point, from a stencil for each leading axis. The points are the result's first axis."""
    count = len(stencils)
    taps = [stencil.indices[(slice(None),) + (None,) * (count - 1 - axis)] for axis, stencil in enumerate(stencils)]
    y = functools.reduce(indexable, taps, table)[tuple(taps)]
    for axis, (_, weights, spare) in enumerate(stencils):
        weights = weights[(slice(None), *[None] * (count - 1 - axis), slice(None), *[None] * (table.ndim - count))]
        y = (
            y[0] * weights[0] + y[1] * weights[1] + strong_multiply(y[2], weights[2])
            if spare
            else np.sum(y * weights, 0)
        )
    return y
