"""Taking a value from SciPy, and only its derivatives from a formula.

SciPy then checks the arguments, and settles what doesn't bear on the derivative: rounding, dtype, signs and branches.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import as_array, ignore_derivatives, scalar_rule
from ._mirrors import Array, Function, opaque, opaque_constant


@opaque_constant
def constant_call(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The result of `f` on the plain values of the arguments."""
    return f(*args, **kwargs)


@opaque
def _second(formula: Array, value: Array) -> Array:
    return np.array(value)[()]


scalar_rule(_second, lambda y, formula, value: 1, None)


def valued(formula: Array, value: Array) -> Array:
    """The constant `value`, with the derivatives of `formula`."""
    return _second(formula if np.shape(formula) == np.shape(value) else np.reshape(formula, np.shape(value)), value)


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
