"""Tools for definitions that take their value from NumPy, and give only the derivative by a formula.

Such a definition computes `value = constant_call(f, ...)` and returns `with_value(formula, value)`. NumPy
then checks the arguments, and settles what doesn't bear on the derivative: rounding, dtype and clipping.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import ignore_derivatives, non_differentiable, primitive, scalar_rule
from .aliases import Array, Function


def is_traced(x: Array) -> bool:
    """Whether `x` may have a derivative. If not, terms that exist only for that derivative can be skipped."""
    return ignore_derivatives(x) is not x


def untraced(body: Function) -> Function:
    """Decorate a function that passes no derivative on. It runs on plain values, so it may branch and write."""
    f = primitive(body)
    non_differentiable(f)
    return f


@untraced
def constant_call(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)` on plain values, as a constant. It may be compiled code, also under `vmap` and `compile`."""
    return f(*args, **kwargs)


@primitive
def replace_value(formula: Array, value: Array) -> Array:
    return value.copy() if isinstance(value, np.ndarray) else value


scalar_rule(replace_value, lambda y, formula, value: 1, None)


def with_value(formula: Array, value: Array) -> Array:
    """The constant `value`, with the derivatives of `formula`, which has as many entries.

    Examples:
        >>> import chainrules
        >>> y, slope = chainrules.value_and_grad(lambda x: with_value(x * x, constant_call(np.round, x * x)))(1.5)
        >>> float(y), float(slope)
        (2.0, 3.0)
    """
    if np.result_type(value).kind not in "fc" or not is_traced(formula):
        return value
    shape = np.shape(value)
    return replace_value(formula if np.shape(formula) == shape else np.reshape(formula, shape), value)
