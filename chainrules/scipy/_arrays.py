"""Array operations that several subpackages need."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import Tracer
from ._mirrors import Array


def conj(x: Array) -> Array:
    """The conjugate, with no copy of real data."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def resized(x: Array, shape: tuple[int, ...]) -> Array:
    """`x`, cropped or padded with zeros at the end of each axis."""
    if x.shape == shape:
        return x
    x = x[tuple(slice(n) for n in shape)]
    return x if x.shape == shape else np.pad(x, [(0, n - have) for n, have in zip(shape, x.shape)])


def bordered(x: Array, margins: Any, fill: Array) -> Array:
    """`x`, padded with a constant. Unlike that of `np.pad`, it may be traced while `x` is not."""
    if not isinstance(fill, Tracer):
        return np.pad(x, margins, constant_values=fill)
    return np.where(np.pad(np.ones(x.shape, bool), margins), np.pad(x, margins), fill)
