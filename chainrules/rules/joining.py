"""Joining arrays, and splitting them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import ArrayLike, linear_rule
from .indexing import Shape, along

SEQUENCE = (list, tuple)


def _shape(part: Any) -> Shape:
    """The shape of an outline, or of a nested list of them."""
    if type(part) is list:
        return (len(part), *(_shape(part[0]) if part else ()))
    return part.shape if hasattr(part, "shape") else np.shape(part)


def stack_transpose(dy: Any, arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = np.moveaxis(dy, axis, 0) if axis else dy
    return list(parts) if type(arrays) is list else parts


def concatenate_transpose(
    dy: Any, arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if type(arrays) is not list:
        if axis is None:
            return np.reshape(dy, arrays.shape)
        count, *shape = arrays.shape
        axis %= len(shape)
        return np.moveaxis(np.reshape(dy, (*shape[:axis], count, *shape[axis:])), axis, 0)
    parts, start = [], 0
    for shape in map(_shape, arrays):  # type: ignore[assignment]
        stop = start + (math.prod(shape) if axis is None else shape[axis])
        part = dy[along(axis, slice(start, stop)) if axis else slice(start, stop)]
        parts.append(np.reshape(part, shape) if axis is None else part)
        start = stop
    return parts


for _arrays in (SEQUENCE, ArrayLike):
    linear_rule(np.stack, stack_transpose, _arrays)
    linear_rule(np.concatenate, concatenate_transpose, _arrays)
