"""Keeping a derivative as accurate as NumPy's value, in floats that are narrower or wider than Python's."""

from __future__ import annotations

import numpy as np

from .aliases import Array, DType

PI = 4 * np.arctan(np.longdouble(1))
LN2, LN10 = np.log(np.longdouble(2)), np.log(np.longdouble(10))

# Adding one term after another loses up to half a unit in the last place each time.
_SAFE_TERMS = {"e": 4, "f": 4096, "F": 4096}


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
