"""Definitions that give only the derivative, and leave the value and the checking of arguments to NumPy.

They serve functions whose value has details (rounding, dtype, clipping) that don't bear on the derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import ignore_derivatives, non_differentiable, primitive, scalar_rule


def is_traced(x: Any) -> bool:
    """Whether an engine follows the array `x`. Terms that exist only for its derivative can be skipped otherwise."""
    return ignore_derivatives(x) is not x


@primitive
def evaluate(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)` on plain values, as a constant."""
    return f(*args, **kwargs)


non_differentiable(evaluate)


@primitive
def replace_value(formula: Any, value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


scalar_rule(replace_value, lambda y, formula, value: 1, None)


def with_value(value: Any, formula: Any) -> Any:
    """The constant `value`, with the derivatives of `formula`, which equals it but for rounding and dtype."""
    if np.result_type(value).kind not in "fc" or not is_traced(formula):
        return value
    shape = np.shape(value)
    return replace_value(formula if np.shape(formula) == shape else np.reshape(formula, shape), value)
