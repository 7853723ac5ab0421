"""Converting arguments as SciPy does, and the masks of its special cases."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import as_array, ignore_derivatives
from ._mirrors import Array

_SAFE_TERMS = {"e": 4, "f": 4096, "F": 4096}


def in_floats(x: Any) -> Array:
    """`x` as an array of its own precision. Integers become float64."""
    x = as_array(x)
    x = np.asarray(x) if type(x) in (bool, int, float, complex) else x
    return x if x.dtype.kind in "fc" else x.astype(float)


def in_double(x: Any) -> Array:
    """`x` as an array of float64, or of complex128."""
    x = in_floats(x)
    dtype = np.result_type(x.dtype, np.float64)
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Array, terms: float) -> Array:
    """`x` in double precision, if so many of its entries can't be added one after another in its own."""
    return in_double(x) if terms > _SAFE_TERMS.get(x.dtype.char, np.inf) else x


def is_zero(x: Array) -> Array:
    """For a formula that has the right derivative at this special case, so that the engine need not probe it."""
    return ignore_derivatives(x) == 0


def within(x: Array, low: Array, high: Array) -> Array:
    """False for NaN. An end counts as inside, and has the derivative from there."""
    x, low, high = ignore_derivatives((x, low, high))
    return (x >= low) & (x <= high)


def known_false(mask: Array) -> bool:
    """Whether a mask is known to be all False. A mask under `compile`, or a deferred one, can't be read."""
    return not mask if isinstance(mask, (bool, np.bool_)) else isinstance(mask, np.ndarray) and not mask.any()


def replaced(y: Array, mask: Array, fill: Array) -> Array:
    """`y`, with `fill` where the mask is true. The mask is usually false throughout, and then it costs nothing."""
    return y if known_false(mask) else np.where(mask, fill, y)
