"""What the bijectors accept, and the running sums that their pullbacks share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import Tracer, as_array

Array = Any
Function = Callable[..., Any]
Ruled = tuple[Array, Callable[[Any], tuple[Any, ...]]]
"""What an rrule returns: the value and its pullback."""

_KINDS = {0: "a scalar", 1: "a vector", 2: "a matrix"}


def as_rank(x: Any, ranks: tuple[int, ...], what: str) -> Array:
    """`x` as a plain or traced array with one of these numbers of axes. `what` names it in errors."""
    if type(x) is not np.ndarray or x.dtype.hasobject:
        x = as_array(x)
        if not isinstance(x, Tracer):
            if hasattr(x, "mask"):
                raise TypeError(f"{what} is a masked array, whose mask would be lost. Fill it first.")
            if isinstance(x, np.ndarray) or not hasattr(x, "shape"):
                x = np.asarray(x)
    if x.ndim not in ranks:
        raise ValueError(f"{what} must be {' or '.join(_KINDS[rank] for rank in ranks)}, but has shape {x.shape}.")
    return x


def as_real(x: Any, ranks: tuple[int, ...], what: str) -> Array:
    """`as_rank`, for real floats. Integers count as float64."""
    x = as_rank(x, ranks, what)
    if x.dtype.kind not in "fiub":
        raise TypeError(f"{what} must be real, but has dtype {x.dtype}.")
    return x if x.dtype.kind == "f" else x.astype(float)


def as_square(x: Any, what: str) -> Array:
    x = as_real(x, (2,), what)
    if x.shape[0] != x.shape[1]:
        raise ValueError(f"{what} must be a square matrix, but has shape {x.shape}.")
    return x


def row_like(x: Array, value: float) -> Array:
    """A row filled with `value`, to concatenate with `x`. It is empty if `x` is."""
    return np.full((min(len(x), 1), *x.shape[1:]), value, x.dtype)


def tail_sums(x: Array) -> Array:
    """Row `i` is the sum of `x[i:]`."""
    return x[::-1].cumsum(axis=0)[::-1]


def exp_minus_abs(x: Array) -> tuple[Array, Array]:
    """`exp(-|x|)`, which can't overflow, and the mask `x >= 0`.

    Unlike `abs`, a choice of sign has one branch's derivatives at 0, so smooth formulas stay right there to any order.
    """
    positive = x >= 0
    return np.exp(np.where(positive, -x, x)), positive
