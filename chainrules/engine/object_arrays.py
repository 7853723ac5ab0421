"""`np.array` and `np.asarray` of tracers, which NumPy never dispatches: they give an array of traced scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.tracer import lost_derivative
from .trace import Trace
from .traced import Traced


def unpack(x: Traced, dtype: Any, copy: bool | None) -> Any:
    """`x.__array__`. The result is read-only, because a write to it could not reach `x`."""
    value, link = x.held()
    if link is None:
        result = np.array(np.asarray(value, dtype))
    elif dtype is not None and np.dtype(dtype).kind != "O":
        raise lost_derivative(
            f"conversion to a plain array of {np.dtype(dtype)}, or a write into one,",
            "Make arrays to write to with np.zeros_like(x), write `a = a + x` for `a += x`, and drop the dtype of "
            "np.asarray. For code that you can't change, use chainrules.adapt, or make it a primitive with a rule.",
        )
    else:
        x.trace.require_live()
        x.trace.unpacked = True
        result = np.empty(x.shape, object)
        for index in np.ndindex(x.shape):
            result[index] = x[index]
    result.flags.writeable = bool(copy)
    return result


def check_against_plain(trace: Trace, f: Callable[..., Any], xs: Sequence[Any], y: Any) -> None:
    """Called when `y = f(*xs)` was computed with object arrays."""
