"""The product in which zero beats infinity and NaN."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np

from ..dispatch.primitive import primitive
from ..values.aliases import Array, Value
from ..values.arrays import FLOAT64, TracerBase, deferred_kind

ndarray = np.ndarray
_NUMPY = (np.ndarray, np.generic, float, int, complex)


_mends = ContextVar("chainrules.mends", default=0)
count_mends = _mends.get
"""How many products in this thread or task a strong zero has changed. An engine compares it before and after a step."""

checked_later = ContextVar("chainrules.checked_later", default=False)
"""Set while an engine will look for NaN in its result: `compile` may then record a plain product for a strong one."""


def has_nan(x: Array) -> bool:
    """Whether a NumPy array or scalar may hold a NaN. A dot product tells in one pass, with no temporary."""
    if type(x) is not ndarray:
        return bool(np.any(x != x) if isinstance(x, np.ndarray) else x != x)
    flat = x if x.ndim == 1 else x.ravel("K")
    total = flat.dot(flat) if flat.dtype is FLOAT64 else np.vdot(flat, flat)
    return total != total  # type: ignore[no-any-return]


def count_a_mend() -> None:
    _mends.set(count_mends() + 1)


def mend_product(product: Array, a: Array, b: Array) -> Value:
    zero = (a == 0) | (b == 0)
    if isinstance(product, _NUMPY) and np.any(zero & (product != product)):
        count_a_mend()
    mended = np.where(zero, 0, product)
    return mended[()] if type(mended) is np.ndarray else mended


@primitive
def strong_multiply(a: Array, b: Array) -> Array:
    """`a * b`, but 0 wherever either factor is 0, even if the other is infinite or NaN.

    Use it for the product of a tangent and a partial derivative that may not be finite.
    """
    return _multiply(a, b)


@np.errstate(all="ignore")  # twice as quick as a `with`
def _multiply(a: Array, b: Array) -> Array:
    product = a * b
    if isinstance(product, _NUMPY):
        return mend_product(product, a, b) if has_nan(product) else product
    if not isinstance(product, TracerBase) and (kind := deferred_kind(product)):
        return kind.mended(product, a, b)
    return mend_product(product, a, b) if hasattr(product, "__array_function__") else product
