"""Array operations that several subpackages need."""

from __future__ import annotations

import numpy as np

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
