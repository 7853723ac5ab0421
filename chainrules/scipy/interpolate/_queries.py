"""What the functions of one variable share: finding a point's interval, and arranging the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import constant_call, ignore_derivatives
from .._mirrors import Array, Function
from .._values import in_double


def check(cls: Function, /, *args: Any, **kwargs: Any) -> None:
    """Have SciPy raise its errors for these arguments."""
    constant_call(_accepts, cls, *args, **kwargs)


def _accepts(cls: Function, /, *args: Any, **kwargs: Any) -> bool:
    return cls(*args, **kwargs) is not None


def as_query(x: Any) -> Array:
    """SciPy's splines drop the imaginary part of a point."""
    x = in_double(x)
    return x.real if x.dtype.kind == "c" else x


def interval_of(knots: Array, at: Array, side: Any = "right") -> Array:
    """The first and the last interval reach to infinity."""
    return np.searchsorted(ignore_derivatives(knots)[1:-1], ignore_derivatives(at), side)


def column(vector: Array, ndim: int) -> Array:
    """The vector, shaped to go with the first of `ndim` axes."""
    return vector if ndim == 1 else np.reshape(vector, (len(vector),) + (1,) * (ndim - 1))


def arranged(y: Array, shape: tuple[int, ...], axis: int) -> Array:
    """From a row for each point to SciPy's result, which has the axes of the query in the place of `axis`."""
    y = np.reshape(y, shape + y.shape[1:])
    return np.moveaxis(y, range(len(shape)), range(axis, axis + len(shape))) if axis else y


def in_one_period(at: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    """The number of whole periods from `start` to the point, and the point without them."""
    laps, rest = np.divmod(at - start, stop - start)
    return laps, start + rest


def extrapolation(option: Any, default: Any = True) -> Any:
    return default if option is None else option if option == "periodic" else bool(option)
