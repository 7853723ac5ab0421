"""Keeping a derivative as accurate as NumPy's value, in floats that are narrower or wider than Python's."""

from __future__ import annotations

import numpy as np

from ..core import ignore_derivatives
from .aliases import Array, DType

PI = 4 * np.arctan(np.longdouble(1))
LN2, LN10 = np.log(np.longdouble(2)), np.log(np.longdouble(10))

# Adding one term after another loses up to half a unit in the last place each time.
_SAFE_TERMS = {"e": 4, "f": 4096, "F": 4096}
_LEAST_NORMAL = {"e": 2.0**-14, "f": 2.0**-126, "F": 2.0**-126}


def is_long(x: Array) -> bool:
    """Whether `x` has more digits than a Python float."""
    return hasattr(x, "dtype") and x.dtype.char in "gG"


def constant(value: np.longdouble, x: Array) -> Array:
    """`value` with all the digits that `x` has, in a form that doesn't widen `x`."""
    return value if is_long(x) else float(value)


def safe_terms(dtype: DType) -> float:
    """How many terms may be added one after another in this dtype."""
    return _SAFE_TERMS.get(dtype.char, np.inf)


def widened(x: Array, terms: float) -> Array:
    """`x` in double precision, if a sum of so many of its entries needs that."""
    narrow = hasattr(x, "dtype") and terms > safe_terms(x.dtype)
    return x.astype(np.promote_types(x.dtype, np.float64)) if narrow else x


def at_least_single(x: Array) -> Array:
    """For a slope that decays exponentially: in float16 it would underflow long before its product with a tangent."""
    return x.astype(np.float32) if hasattr(x, "dtype") and x.dtype.char == "e" else x


def is_moderate(x: Array, degree: float) -> bool:
    """Whether `x ** -degree` is known not to underflow. A mapped, recorded or deferred `x` can't be looked at.

    It passes in double precision, where such a slope is below 1e-300.
    """
    if type(x) is np.float64 or type(x) is float or type(x) is int:
        return bool(abs(x) < 1e300 ** (1 / degree))
    x = x if type(x) is np.ndarray else ignore_derivatives(x)
    if not isinstance(x, (np.ndarray, np.generic)):
        return is_moderate(float(x), degree) if type(x) is float else np.result_type(x).char in "dgDG"
    largest = float(np.maximum.reduce(np.abs(x), None, initial=0))
    return bool(largest < _LEAST_NORMAL.get(x.dtype.char, 1e-300) ** (-1 / degree))


def is_far(x: Array) -> Array:
    """Where to divide a tangent by `x` first, for a slope that is not `is_moderate`."""
    return np.abs(ignore_derivatives(x)) > 1
